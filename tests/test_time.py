"""Dynamic Bayes nets: hand-worked values, a plain forward-backward, and the stored earthquake models."""

import itertools
import json
import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from conftest import force
from oracle import World
from scipy import special, stats

import ppl
from ppl.infer.planner import STRATEGIES

HMM = """
z[0] ~ Categorical(start)
z[t] ~ Categorical(A[z[t-1]])
x[t] ~ Normal(mu[z[t]], sd)
"""
VALUES = {
    "start": [0.6, 0.3, 0.1],
    "A": [[0.7, 0.2, 0.1], [0.1, 0.8, 0.1], [0.3, 0.3, 0.4]],
    "mu": [-1, 0, 2],
    "sd": 0.8,
}
START, A, MU = (np.array(VALUES[key], dtype=float) for key in ("start", "A", "mu"))


def close(found, expected, tolerance=1e-9):
    np.testing.assert_allclose(found, expected, rtol=tolerance, atol=tolerance / 100)


class Textbook:
    """Forward, backward and Viterbi in logarithms."""

    def __init__(self, start, moves, emissions):
        with np.errstate(divide="ignore"):
            start, self.moves, self.emissions = (
                np.log(start),
                np.log(moves),
                np.nan_to_num(emissions, neginf=-np.inf),
            )
        alpha, beta, best = [start + self.emissions[0]], [np.zeros(len(start))], [start + self.emissions[0]]
        for row, later in zip(self.emissions[1:], self.emissions[:0:-1], strict=True):
            alpha.append(np.logaddexp.reduce(alpha[-1][:, None] + self.moves) + row)
            beta.append(np.logaddexp.reduce(self.moves + later + beta[-1], axis=1))
            best.append((best[-1][:, None] + self.moves).max(axis=0) + row)
        self.alpha, self.beta = np.array(alpha), np.array(beta[::-1])
        self.log_evidence, self.best = np.logaddexp.reduce(alpha[-1]), best[-1].max()
        self.filtered, self.smoothed = (
            special.softmax(self.alpha, 1),
            special.softmax(self.alpha + self.beta, 1),
        )
        self.path = [best[-1].argmax()]
        for row in best[-2::-1]:
            self.path.insert(0, (row + self.moves[:, self.path[0]]).argmax())

    def pairs(self):
        return np.exp(
            self.alpha[:-1, :, None] + self.moves + (self.emissions + self.beta)[1:, None] - self.log_evidence
        )


def series(steps, seed=0, gaps=0.1):
    rng = np.random.default_rng(seed)
    return np.where(rng.random(steps) < gaps, np.nan, rng.normal(size=steps) * 1.5)


def textbook(x):
    return Textbook(START, A, stats.norm.logpdf(np.asarray(x, dtype=float)[:, None], MU, 0.8))


def hmm(x=None):
    return ppl.model(HMM).given(VALUES, **({} if x is None else {"x": x}))


@pytest.mark.parametrize(
    ("steps", "tiled"), [(1, False), (2, False), (300, False), (300, True), (300, "compiled")]
)
def test_every_query_of_an_hmm(steps, tiled, monkeypatch):
    if tiled:
        force(monkeypatch, STRATEGIES[0], compiled=tiled == "compiled")
    x = series(steps)
    model, expected = hmm(x), textbook(x)
    post, mode = model.infer("z"), model.map("z")
    close(post["z"].probs, expected.smoothed)
    close(
        [post.log_evidence, model.log_evidence(), mode.log_prob],
        [expected.log_evidence] * 2 + [expected.best],
    )
    close(model.infer("z", filter="t")["z"].probs, expected.filtered)
    assert list(mode["z"]) == expected.path
    if steps > 1:
        close(post.joint("z[t-1]", "z[t]").probs, expected.pairs())
        paths = model.sample(4000, seed=0, names=["z"])["z"]
        stay = np.trace(expected.pairs(), axis1=1, axis2=2)
        assert np.abs((paths[:, 1:] == paths[:, :-1]).mean(axis=0) - stay).max() < 4.5 * 0.5 / np.sqrt(4000)


@pytest.mark.parametrize("states", [2, 4, 5, 16, 37])
def test_compiled_slices_of_any_width(states, monkeypatch):
    force(monkeypatch, STRATEGIES[0], compiled=True)
    monkeypatch.setattr("ppl.infer.loading.TILE", 1 << 11)
    rng = np.random.default_rng(states)
    start, moves, emit = (
        rng.dirichlet(np.ones(n), size) for n, size in ((states, None), (states, states), (6, states))
    )
    y = rng.integers(6, size=400)
    model = ppl.model("y ~ HMM(start, A, B)").given(start=start, A=moves, B=emit, y=y)
    expected = Textbook(start, moves, np.log(emit.T[y]))
    close(model.infer("y.state")["y.state"].probs, expected.smoothed)
    close(model.map("y.state").log_prob, expected.best)
    path = model.map("y.state")["y.state"]
    close(np.log([start[path[0]], *moves[path[:-1], path[1:]], *emit[path, y]]).sum(), expected.best)


def test_ten_thousand_fair_coins():
    model = ppl.model("y ~ HMM([0.3, 0.7], [[0.9, 0.1], [0.4, 0.6]], [[0.5, 0.5], [0.5, 0.5]])")
    close(model.given(y=np.arange(10_000) % 3 == 0).log_evidence(), -10_000 * np.log(2), 1e-13)


@pytest.mark.parametrize("compiled", [False, True])
def test_left_to_right_chain_contradicted_for_a_stretch(compiled, monkeypatch):
    force(monkeypatch, STRATEGIES[0], compiled)
    moves = np.array([[0.9, 0.1, 0], [0, 0.9, 0.1], [0, 0, 1]])
    x = np.repeat([0.0, 20, 0, 10, 20], [5, 30, 60, 5, 5])
    model = ppl.model(HMM).given(start=[1, 0, 0], A=moves, mu=[0, 10, 20], sd=0.5, x=x)
    expected = Textbook(np.eye(3)[0], moves, stats.norm.logpdf(x[:, None], [0, 10, 20], 0.5))
    post = model.infer("z")
    close(post["z"].probs, expected.smoothed, 1e-8)
    close(post.log_evidence, expected.log_evidence)
    close(model.infer("z", filter="t")["z"].probs, expected.filtered, 1e-8)
    assert post["z"].probs[0].tolist() == [1, 0, 0] and post["z"].probs[1, 2] == 0
    assert list(model.map("z")["z"]) == expected.path


def test_each_pattern_of_evidence_on_three_slices():
    model = ppl.model("""
        plate t in 3
        a[0] ~ Bernoulli(0.3); a[t] ~ Bernoulli(0.2 + 0.7 * a[t-1])
        b[0] ~ Bernoulli(0.1 + 0.5 * a[0]); b[t] ~ Bernoulli(0.1 + 0.5 * a[t] + 0.3 * b[t-1])
    """)
    for pattern in itertools.product([None, 0, 1], repeat=6):
        world = World()
        for step in range(3):
            p = 0.2 + 0.7 * world["a", step - 1] if step else 0.3
            world.draw(("a", step), [0, 1], [1 - p, p])
            p = 0.1 + 0.5 * world["a", step] + (0.3 * world["b", step - 1] if step else 0)
            world.draw(("b", step), [0, 1], [1 - p, p])
        cells = list(itertools.product("ab", range(3)))
        for cell, seen in zip(cells, pattern, strict=True):
            world.weigh(1 if seen is None else world[cell] == seen)
        post = model.given(a=pattern[:3], b=pattern[3:]).infer("a", "b")
        close([post[name].prob(1)[step] for name, step in cells], [world.mean(world[cell]) for cell in cells])
        close(post.log_evidence, world.log_evidence())


@pytest.mark.parametrize("states", [2, 3])
def test_earthquakes(states, reference):
    stored = json.loads((reference / "tables" / "answers.json").read_text())[
        f"poisson_hmm_earthquakes_{states}"
    ]
    table = pd.read_csv(reference / "tables" / "earthquakes.csv")
    model = ppl.model("""
        data count[t] by year
        z[first] ~ Categorical(initial)
        z[t] ~ Categorical(transition[z[t-1]])
        count[t] ~ Poisson(rates[z[t]])
    """).given(table, **{key: stored[key] for key in ("initial", "transition", "rates")})
    post, mode = model.infer("z"), model.map("z")
    close([post.log_evidence, mode.log_prob], [stored["loglik"], stored["viterbi_logprob"]])
    years = post["z"].coords["t"]
    for year, expected in stored["smoothed"].items():
        np.testing.assert_allclose(post["z"].probs[years.index(int(year))], expected, atol=1e-9)
    assert "".join(map(str, mode["z"])) == stored["viterbi_path"]


def test_an_unknown_change_point():
    counts = np.r_[np.random.default_rng(0).poisson(4, 40), np.random.default_rng(1).poisson(1, 60)]
    model = ppl.model("tau ~ DiscreteUniform(t); n[t] ~ Poisson(if t < tau then 4 else 1)").given(n=counts)
    logs = [stats.poisson.logpmf(counts, np.where(np.arange(100) < tau, 4, 1)).sum() for tau in range(100)]
    post = model.infer()
    close(post["tau"].probs, special.softmax(logs))
    ahead = post.predict("n", steps=2)
    close(ahead["n"].mean, [1, 1])
    close(ahead.log_evidence, post.log_evidence)


LONG = HMM.replace("[0]", "[s, first]").replace("[t", "[s, t") + "data x[s, t] by id, date"


def long_table(dates=False):
    runs = {"b": range(3, 9), "a": range(0, 4), "c": range(5, 6), "d": [1, 2, 5, 6]}
    rows = [(key, n, np.sin(n + ord(key))) for key, run in runs.items() for n in run]
    table = pd.DataFrame(rows, columns=["id", "date", "x"]).sample(frac=1, random_state=0)
    whole = {
        key: [np.sin(n + ord(key)) if n in run else np.nan for n in range(run[0], run[-1] + 1)]
        for key, run in runs.items()
    }
    table["date"] = (
        pd.Timestamp("2024-02-25") + pd.to_timedelta(table["date"], "D") if dates else table["date"] + 1990
    )
    return table, {key: (runs[key][0], textbook(whole[key])) for key in sorted(runs)}


@pytest.mark.parametrize("dates", [False, True])
def test_sequences_of_unequal_length_from_one_table(dates):
    table, expected = long_table(dates)
    model = ppl.model(LONG).given(table, **VALUES)
    post, filtered, mode = model.infer("z"), model.infer("z", filter="t"), model.map("z")
    assert post["z"].coords["s"] == list("abcd") and post["z"].coords["t"][5] == (
        "2024-03-01" if dates else 1995
    )
    close(post.log_evidence, sum(own.log_evidence for _, own in expected.values()))
    ahead, last = post.predict("z", steps=2)["z"], model.infer('z["b", last]')
    for n, (first, own) in enumerate(expected.values()):
        inside = slice(first, first + len(own.path))
        close(post["z"].probs[n, inside], own.smoothed)
        close(filtered["z"].probs[n, inside], own.filtered)
        close(ahead.probs[n], [own.filtered[-1] @ A, own.filtered[-1] @ A @ A])
        assert mode["z"][n, inside].tolist() == own.path
        assert np.isnan(np.delete(post["z"].probs[n], inside, axis=0)).all()
    close(last['z["b", last]'].probs, expected["b"][1].smoothed[-1])
    assert ahead.coords["ahead"] == [1, 2]


def test_keys_join_a_second_table():
    model = ppl.model("""
        data u[c] by county
        high[c] ~ Bernoulli(u[c])
        y[i] ~ Normal(high[county[i]], 1)
    """)
    homes = pd.DataFrame({"county": ["Pine", "Cook", "Pine"], "y": [1.0, 0.2, 0.4]})
    counties = pd.DataFrame({"county": ["Pine", "Lake", "Cook"], "u": [0.3, 0.9, 0.5]})
    high = model.given(counties).given(homes).infer("high")["high"]
    assert high.coords == {"c": ["Cook", "Lake", "Pine"]}
    close(high.prob(1), special.expit(special.logit([0.5, 0.9, 0.3]) + [0.2 - 0.5, 0, 1.4 - 1]))


def test_a_duplicate_key_is_named():
    table = pd.DataFrame({"id": ["a", "a", "a"], "date": [1, 2, 1], "x": [0.1, 0.2, 0.3]})
    with pytest.raises(
        ppl.DataError, match="duplicate key: rows 1 and 3 both give `x` at id = a and date = 1"
    ):
        ppl.model(LONG).given(table, **VALUES)


def test_uneven_dates_get_a_warning():
    table = pd.DataFrame({"day": ["2024-01-01", "2024-01-02", "2024-01-09"], "x": [0.1, 0.2, 0.3]})
    with pytest.warns(ppl.ModelWarning, match="unevenly spaced.*2024-01-02.*2024-01-09"):
        ppl.model(HMM.replace("z[0]", "z[first]") + "data x[t] by day").given(table, **VALUES)


def test_a_forecast_is_exact():
    x = series(30)
    ahead, now = hmm(x).infer().predict(steps=3), textbook(x).filtered[-1]
    states = np.array([now @ np.linalg.matrix_power(A, n) for n in (1, 2, 3)])
    assert ahead.exact and list(ahead) == ["z", "x"] and ahead["x"].coords == {"t": [30, 31, 32]}
    close(ahead["z"].probs, states)
    close(ahead["x"].mean, states @ MU)
    close(ahead["x"].sd ** 2, 0.64 + states @ MU**2 - (states @ MU) ** 2)
    close((states * stats.norm.cdf(ahead["x"].quantile(0.9)[:, None], MU, 0.8)).sum(axis=1), 0.9)


@pytest.mark.parametrize(
    ("past", "future"),
    [
        (["2023-12-30", "2023-12-31"], ["2024-01-01", "2024-01-02"]),
        (["2023-10", "2023-11", "2023-12"], ["2024-01", "2024-02"]),
        (["2023-11-30", "2023-12-31"], ["2024-01-31", "2024-02-29"]),
        ([0.5, 1.0, 1.5], [2, 2.5]),
    ],
)
def test_a_forecast_continues_the_labels(past, future):
    model = ppl.model(HMM.replace("z[0]", "z[first]") + "data x[t] by when")
    post = model.given({"when": past, "x": [0.0] * len(past)}, **VALUES).infer()
    assert post.predict("z", steps=2)["z"].coords == {"t": future}


def test_a_forecast_takes_future_inputs_and_keeps_the_past():
    model = ppl.model("""
        pull[t] = 0.5 * u[t]
        z[0] ~ Bernoulli(0.5); z[t] ~ Bernoulli(0.1 + 0.3 * z[t-1] + pull[t])
        observe z[last] = 1; observe factor z[t]
    """).given(u=[0, 1, 0])
    post = model.infer()
    ahead = post.predict(steps=2, u=[1, 0])
    close(ahead["z"].prob(1), [0.9, 0.1 + 0.3 * 0.9])
    close(ahead.log_evidence, post.log_evidence)
    with pytest.raises(ppl.DataError, match=r"(?s)`u\[3\]` is missing.*predict\(steps=2, u="):
        post.predict(steps=2)
    with pytest.raises(ppl.DataError, match=r"needs shape \(2,\)"):
        post.predict(steps=2, u=[1])


@pytest.mark.parametrize("line", ["observe sum(z) > 1", "y[t] ~ Normal([1, 2, 3][t], 1)", "k: t ~ Flat()"])
def test_a_forecast_refuses_to_change_the_past(line):
    post = ppl.model(HMM + line).given(VALUES, x=[0.1, 0.2, 0.3]).infer("z")
    with pytest.raises(ppl.Unsupported, match="steps"):
        post.predict("z", steps=1)


def test_an_autoregressive_forecast_is_sampled_and_says_so():
    post = ppl.model("y ~ Autoregression(1, [0.5, 0.2], 2)").given(y=[0.0, 3.0, 2.0]).infer()
    close(post.log_evidence, stats.norm.logpdf([0, 3, 2], [1, 0.5, 1 + 0.5 * 2 - 0.2], 2).sum())
    ahead = post.predict(steps=2, seed=0, draws=20_000)
    assert not ahead.exact and "not exact" in ahead.warnings[0]
    assert np.abs(ahead["y"].mean - [1.9, 1 + 0.5 * 0.9 + 0.2]).max() < 4 * 2.3 / np.sqrt(20_000)


def test_online_filtering_gives_what_the_batch_does():
    x = series(60)
    expected, stream = textbook(x), hmm().online()
    for step, value in enumerate(x):
        stream = (
            stream.update(x=value) if step % 20 else pickle.loads(pickle.dumps(stream)).update({"x": value})
        )
        close(stream["z"].probs, expected.filtered[step])
        close(stream.log_evidence, special.logsumexp(expected.alpha[step]))
        assert stream.step == step


def test_online_with_inputs_lags_sequences_and_a_static_unknown():
    model = ppl.model("""
        plate s in 3
        regime ~ Bernoulli(0.3)
        change[t] = u[t] - u[t-1] where t > first
        z[s, first] ~ Bernoulli(0.5); z[s, 2005] ~ Bernoulli(0.9)
        z[s, t] ~ Bernoulli(logit = z[s, t-1] + change[t] * regime + (t - 2000) / 10)
        y[s, t] ~ Normal(z[s, t] + 0.5 * y[s, t-2], 1) where t >= first + 2
    """)
    rng, stream = np.random.default_rng(0), model.online(start=2000)
    u, y = rng.normal(size=12), rng.normal(size=(3, 12))
    for step in range(12):
        stream = stream.update(u=u[step], y=y[:, step])
        if step >= 5:
            batch = ppl.model(f"{model}plate t in 2000..{2000 + step}").given(
                u=u[: step + 1], y=y[:, : step + 1]
            )
            post = batch.infer("z", "regime")
            close(stream["z"].probs, post["z"].probs[:, -1])
            close(stream["regime"].probs, post["regime"].probs)
            close(stream.log_evidence, post.log_evidence)


def test_an_online_filter_does_not_grow():
    stream, sizes = hmm().online(), []
    for value in series(300):
        stream = stream.update(x=value)
        sizes.append(len(pickle.dumps(stream)))
    assert max(sizes[10:]) - min(sizes[10:]) < 20


def test_online_mistakes():
    stream = (
        ppl.model("z[0] ~ Bernoulli(0.5); z[t] ~ Bernoulli(z[t-1])").online().update(z=1).update().update()
    )
    with pytest.raises(ppl.ImpossibleEvidence, match="z = 0 cannot hold at step 3"):
        stream.update(z=0)
    with pytest.raises(ppl.DataError, match=r"`z\[3\]` the value 7"):
        stream.update(z=7)
    assert stream.update(z=1).log_evidence == pytest.approx(np.log(0.5))
    with pytest.raises(ppl.DataError, match="given already"):
        hmm([0.1]).online()
    for line in [
        "y[t] ~ Normal(x[first], 1)",
        "observe z[last] = 1",
        "y[t] ~ Normal(mean(x), 1)",
        "n[0] = 0; n[t] = n[t-1] + 1",
    ]:
        with pytest.raises(ppl.Unsupported):
            ppl.model(HMM + line).given(VALUES).online().update(x=0.0)


def test_planning_does_not_depend_on_the_length():
    short, long = (
        ppl.model(HMM + f"plate t in {steps}").given(VALUES).explain("z", memory="1TB")
        for steps in (1000, 10**9)
    )
    assert short.cliques == long.cliques == (("z[t]", "z[t-1]"),) and long.cells == short.cells * 10**6


def test_log_evidence_needs_no_memory_for_the_steps():
    peaks = []
    for steps in (200_000, 200_000, 2_000_000):
        model = hmm(series(steps))
        tracemalloc.start()
        model.log_evidence()
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < peaks[1] + 6e6  # a few more tiles may be in flight, but a number for each step is 14e6


RECURRENCES = """
plate t in 600, s in 2, d in 2
z[s, 0] ~ Categorical([0.5, 0.5, 0]); z[s, t] ~ Categorical(A[z[s, t-1]])
n[0] = 1; n[t] ~ Poisson(1 + 0.5 * n[t-1])
k[0] = 5; k[t] ~ Binomial(10, 0.2 + 0.04 * k[t-1])
g[0] = 2; g[t] ~ Gamma(1 + 0.5 * g[t-1], 1)
b[0] = 0.5; b[t] ~ Beta(1 + b[t-1], 2 - b[t-1])
back[last] = 0; back[t] ~ StudentT(9, 1 + 0.5 * back[t+1], 1)
v[0] ~ MvNormal(0, S); v[t]: vector[d] ~ MvNormal(0.5 * v[t-1], S)
"""


@pytest.mark.parametrize("native", [True, False])
def test_long_recurrences_reach_their_stationary_moments(native, monkeypatch):
    monkeypatch.setattr("ppl.codegen.generate.SHORTEST_NATIVE", 500 if native else 10**9)
    cov = np.array([[1, 0.6], [0.6, 2]])
    draws = ppl.model(RECURRENCES).given(A=A, S=cov).sample(400, seed=0)
    stationary = np.linalg.matrix_power(A, 200)[0]
    v = draws["v"]
    checks = [
        (draws["z"][:, 1] == 2, stationary[2]),
        (v[..., 0] * v[..., 1], 0.6 / 0.75),
        (v[..., 1] ** 2, 2 / 0.75),
    ]
    checks += [
        (draws[name], mean) for name, mean in {"n": 2, "k": 2 / 0.6, "g": 2, "b": 0.5, "back": 2}.items()
    ]
    checks.append((draws["n"] ** 2, 4 + 2 / 0.75))
    for values, expected in checks:
        means = values[:, 50:-50].mean(axis=1)
        assert abs(means.mean() - expected) < 4.5 * means.std() / np.sqrt(len(means))


def test_a_native_recurrence_keeps_observed_cells_and_names_a_fault():
    y = np.r_[3.0, 4.0, np.full(998, np.nan)]
    draws = ppl.model("y ~ RandomWalk(0, 1e-9)").given(y=y).sample(2, seed=0)["y"]
    close(draws, [[3] + [4] * 999] * 2, 1e-6)
    with pytest.raises(ppl.ModelError, match=r"`sd` must be positive, but it is 0 \(at t = 700\)"):
        ppl.model("plate t in 1000; x[0] = 0; x[t] ~ Normal(x[t-1], 700 - t)").sample(seed=0)


def test_a_long_deterministic_recurrence():
    u = np.random.default_rng(0).normal(size=2000)
    model = ppl.model("total[0] = u[0]; total[t] = total[t-1] + u[t]").given(u=u)
    close(model.sample(names=["total"])["total"][0], np.cumsum(u))


def test_the_markov_chain_template():
    model = ppl.model("z ~ MarkovChain(start, A); x[t] ~ Normal(mu[z[t]], sd)").given(VALUES, x=series(9))
    close(model.infer("z", filter="t")["z"].probs, textbook(series(9)).filtered)
    gaussian = ppl.model("x ~ GaussianHMM(start, A, mu, [0.8, 0.8, 0.8])").given(start=START, A=A, mu=MU)
    close(gaussian.given(x=series(9)).log_evidence(), textbook(series(9)).log_evidence)
    close(gaussian.online().update(x=0.3).update(x=1.0)["x.state"].probs, textbook([0.3, 1.0]).filtered[1])
    poisson = ppl.model("n ~ PoissonHMM(start, A, [1, 2, 5])").given(start=START, A=A, n=[0, 4, 2])
    close(
        poisson.log_evidence(),
        Textbook(START, A, stats.poisson.logpmf(np.c_[[0, 4, 2]], [1, 2, 5])).log_evidence,
    )
