"""A small posterior of each kind, and all that can be read from one.

`python tests/sample_posteriors.py FOLDER` writes the files of a new folder of `stored/`, with what they should answer.
"""

import json
import pickle
import sys
import warnings
from pathlib import Path

import numpy as np
import pandas as pd

import ppl

WEATHER = 'sky: {"sun", "rain"} ~ Categorical([0.7, 0.3]); wet ~ Table(sky) {"sun": 0.1; "rain": 0.8}'
CHAIN = "z[first] ~ Bernoulli(0.5); z[t] ~ Table(z[t-1]) {0: 0.1; 1: 0.8}; x[t] ~ Normal(z[t], 1)"
SEQUENCES = "z[s, 0] ~ Bernoulli(0.4); z[s, t] ~ Bernoulli(0.2 + 0.6 * z[s, t-1]); x[s, t] ~ Normal(z[s, t], 1)"
WALK = "x[0] ~ Normal(0, 1); x[t] ~ Normal(x[t-1], 0.5); y[t] ~ Normal(x[t], 1)"
WAVE = "x[0] ~ Normal(0, 1); x[t] ~ Normal(sin(x[t-1]), 0.5); y[t] ~ Normal(x[t], 1); above[t] ~ Normal(x[t], 1)"
LINE = "b ~ Normal(0, 2); m[i] = b * x[i]; y[i] ~ Normal(m[i], 1)"
GROUPS = """
    mu ~ Normal(0, 2); s ~ Exponential(1)
    a[c] ~ Normal(mu, 1)
    m[i] = a[county[i]] + x[i]
    y[i] ~ Normal(m[i], s)
"""
MIXED = "param m; a[c] ~ Normal(m, 1); y[i] ~ Normal(a[county[i]], 1); data x[i]"
MIXTURE = "w ~ Beta(2, 2); m ~ Normal(3, 1); z[i] ~ Bernoulli(w); y[i] ~ Normal(m * z[i], 1)"
LOOP = "var a: bool; var b: bool; var c: bool; factor a * b + a; factor 0.5 * b * c; factor -a * c"
ROWS = {"county": ["Åre", "1", "Åre", "東京", "1"], "x": [0, 1, 2, 1, 0], "y": [0.1, 1.2, 2.3, np.nan, -0.4]}
POINTS = {"x": [1, 2, 3], "y": [1.1, np.nan, 2.8]}
STEPS = [0.1, 1.2, np.nan, 0.7]
RAGGED = [[0.1, 0.9, 1.4, -0.3, 0.2, 0.8], [1.0, 0.3], [0.4], [0.0, 1.1]]
CHAINS = {"seed": 1, "draws": 30, "warmup": 60, "chains": 2}
FEW = {"seed": 1, "draws": 50}


def weather():
    return ppl.model(WEATHER).given(wet=1)


def line():
    return ppl.model(LINE).given(POINTS)


def groups():
    return ppl.model(GROUPS).given(pd.DataFrame(ROWS))


def by_dates():
    days = pd.date_range("2024-03-29", periods=4, tz="Europe/London")
    return ppl.model(CHAIN).given(x=pd.Series(STEPS, index=days))


def packed():
    """Sequences that skip some labels of time, and so are kept in lanes."""
    table = pd.DataFrame({"id": list("aaabbc"), "day": [0, 2, 5, 1, 2, 5], "x": RAGGED[0]})
    return ppl.model("data x[s, t] by id, day\n" + SEQUENCES.replace("s, 0", "s, first")).given(table)


def impossible_cases():
    model = ppl.model("a ~ Bernoulli(0.5); b ~ Bernoulli(0.5 * a); c ~ Bernoulli(0.5 * b); d = a + b")
    return model.cases({"a": [0, 1, 0], "c": [0, 1, 1]})


def two_parts():
    text = "p ~ Beta(1, 1); k ~ Binomial(10, p); u ~ Normal(0, 1); v ~ Normal(exp(u), 1)"
    return ppl.model(text).given(k=7, v=1.5)


def with_def():
    text = "def noisy(m) { e ~ Normal(m, 1); return Normal(exp(e), 1) }\nu ~ Normal(0, 1); y[i] ~ noisy(u)"
    return ppl.model(text).given(y=[0.3, 1.5])


def driven():
    text = "s ~ Exponential(1); x[0] ~ Normal(0, 1); x[t] ~ Normal(x[t-1] + u[t], s)"
    return ppl.model(text).given(x=[0, 1, 3], u=[0, 1, 1])


def rated_row():
    """New evidence on a new row's own unknown, for which the old rows are sampled again."""
    model = ppl.model("s ~ Exponential(1); u[i] ~ Normal(0, s); y[i] ~ Normal(exp(u[i]), 1)").given(y=[1, 2])
    return model.infer(**CHAINS).predict("u", y=[3], along="i", seed=2, draws=30)


def conjugate():
    text = """
        p[j] ~ Beta(1, 1); k[j] ~ Binomial(10, p[j]); next[j] ~ Binomial(n, p[j])
        r ~ Gamma(2, 1); wait[i] ~ Exponential(r)
        q: simplex[3] ~ Dirichlet(1); c[h] ~ Categorical(q)
    """
    return ppl.model(text).given(k={"A": 9, "B": 1}, n=20, wait=[0.5, np.nan], c=[0, 2, 2])


#: Those that need no compiling, and so are quick.
QUICK = {
    "table": lambda: weather().infer(),
    "expressions": lambda: weather().infer("sky", 'sky == "sun"'),
    "dates": lambda: by_dates().infer(),
    "filtered": lambda: by_dates().infer("z", filter="t"),
    "ragged": lambda: ppl.model(SEQUENCES).given(x=RAGGED).infer(),
    "packed": lambda: packed().infer(),
    "impossible_cases": lambda: impossible_cases().infer(),
    "intervened": lambda: ppl.model(CHAIN).given(x=STEPS).do({"z[1]": 0}).infer(),
    "gaussian": lambda: line().infer(),
    "loopy": lambda: ppl.model(LOOP).infer(method="bp"),
    "ancestral": lambda: ppl.model("u ~ Normal(0, 1); v ~ Poisson(exp(u)); w = v * u").infer("v", "w", **FEW),
    "importance": lambda: groups().infer(method="importance", **FEW),
    "def": lambda: with_def().infer(method="importance", **FEW),
    "exact_prediction": lambda: line().infer().predict("y", x=[4, 5], **FEW),
    "exact_forecast": lambda: by_dates().infer().predict("z", "x", steps=2, **FEW),
    "prediction": lambda: groups().infer(method="importance", **FEW).predict("y", county=["1"], x=[3], seed=2),
}
SLOW = {
    "conjugate": lambda: conjugate().infer(),
    "nuts": lambda: groups().infer(**CHAINS),
    "one_name": lambda: ppl.model(MIXTURE).given(y=[0.1, 2.9, 3.3]).infer("w", method="nuts", **CHAINS),
    "gibbs": lambda: ppl.model(MIXTURE).given(y=[0.1, 2.9, 3.3]).infer(method="gibbs", **CHAINS),
    "apart": lambda: two_parts().infer(**CHAINS),
    "kalman": lambda: ppl.model(WALK).given(y=STEPS).infer("x", filter="t"),
    "gaussian_bp": lambda: ppl.model(WALK).given(y=[0.1, 1.2]).infer("x", method="bp"),
    "particle_filter": lambda: ppl.model(WAVE).given(y=STEPS).infer("x", method="particle", filter="t", **FEW),
    "particles": lambda: ppl.model(WAVE).given(y=STEPS).infer(method="particle", **FEW),
    "rejection": lambda: impossible_cases().infer(method="rejection", **FEW),
    "packed_draws": lambda: packed().infer(method="gibbs", **CHAINS),
    "forecast": lambda: ppl.model(WAVE).given(y=STEPS).infer(method="particle", **FEW).predict(steps=2, seed=2),
    "driven": lambda: driven().infer(method="importance", **FEW).predict("x", steps=2, u=[1, 2], seed=2),
    "ragged_forecast": lambda: ppl.model(SEQUENCES).given(x=RAGGED).infer().predict("z", steps=2, along="t", **FEW),
    "new_group": lambda: groups().infer(**CHAINS).predict("y", county=["Ely"], x=[0], new_labels="c", seed=2),
    "from_fit": lambda: ppl.model(MIXED).given(pd.DataFrame(ROWS)).fit(seed=0).predict("y", county=["1"], **FEW),
    "rated_row": rated_row,
    "replicates": lambda: groups().infer(**CHAINS).predict(seed=2),
}
KINDS = QUICK | SLOW


def made(kind):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ppl.ModelWarning)
        return KINDS[kind]()


def outcome(read):
    """What a call gives, or the message of its error."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", ppl.ModelWarning)
            return read()
    except ppl.Error as error:
        return error.message


def of_marginal(marginal):
    attributes = ["name", "coords", "labels", "probs", "mean", "sd", "cov", "draws", "rhat", "ess_bulk", "mcse"]
    readings = {name: outcome(lambda name=name: getattr(marginal, name)) for name in attributes}
    readings["quantiles"] = outcome(lambda: marginal.quantile([0.1, 0.5]))
    readings["distribution"] = repr(marginal.distribution)
    return readings


def of_posterior(post):
    readings = {
        name: getattr(post, name) for name in ("method", "exact", "log_evidence", "warnings", "notes", "diagnostics")
    }
    readings["summary"] = post.summary()
    readings["marginals"] = {name: of_marginal(post[name]) for name in post}
    return readings


def headline(post):
    """The numbers that a stored file must still give."""
    numbers = {name: (post[name].probs if post[name].finite else [post[name].mean, post[name].sd]) for name in post}
    return {
        "method": post.method,
        "coords": {name: post[name].coords for name in post},
        "numbers": {name: np.ravel(values)[:12].tolist() for name, values in numbers.items()},
    }


def write_stored(folder):
    folder.mkdir()
    headlines = {}
    for kind in KINDS:
        post = made(kind)
        post.save(folder / f"posterior_{kind}.npz")
        headlines[kind] = headline(post)
    (folder / "posteriors.json").write_text(json.dumps(headlines) + "\n", "utf-8")

    post = weather().infer()
    results = {
        "posterior": post,
        "marginal": post["sky"],
        "joint": ppl.model(WEATHER).infer().joint("sky", "wet"),
        "moments": line().infer().joint("b", "y[1]"),
        "mode": weather().map(),
        "draws": weather().sample(3, seed=0),
    }
    (folder / "results.pickle").write_bytes(pickle.dumps(results))


if __name__ == "__main__":
    write_stored(Path(sys.argv[1]))
