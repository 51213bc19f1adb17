"""Dynamic Bayes nets: hand-worked values, a plain forward-backward, and the stored earthquake models."""

import itertools
import json
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from conftest import force
from oracle import World
from scipy import special, stats
from textbook import HMM, MU, START, VALUES, A, Textbook, close, hmm, series, textbook

import ppl
from ppl.infer.elimination.strategies import STRATEGIES


@pytest.mark.parametrize(("steps", "tiled"), [(1, False), (2, False), (300, False), (300, True), (300, "compiled")])
def test_every_query_of_an_hmm(steps, tiled, monkeypatch):
    if tiled:
        force(monkeypatch, STRATEGIES[0], compiled=tiled == "compiled")
    x = series(steps)
    model, expected = hmm(x), textbook(x)
    post, mode = model.infer("z"), model.map("z")
    close(post["z"].probs, expected.smoothed)
    close([post.log_evidence, model.log_evidence(), mode.log_prob], [expected.log_evidence] * 2 + [expected.best])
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
    monkeypatch.setattr("ppl.infer.elimination.tiling.TILE", 1 << 11)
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


@pytest.mark.slow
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
    stored = json.loads((reference / "tables" / "answers.json").read_text())[f"poisson_hmm_earthquakes_{states}"]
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
    table["date"] = pd.Timestamp("2024-02-25") + pd.to_timedelta(table["date"], "D") if dates else table["date"] + 1990
    return table, {key: (runs[key][0], textbook(whole[key])) for key in sorted(runs)}


@pytest.mark.parametrize("dates", [False, True])
def test_sequences_of_unequal_length_from_one_table(dates):
    table, expected = long_table(dates)
    model = ppl.model(LONG).given(table, **VALUES)
    post, filtered, mode = model.infer("z"), model.infer("z", filter="t"), model.map("z")
    assert post["z"].coords["s"] == list("abcd") and post["z"].coords["t"][5] == ("2024-03-01" if dates else 1995)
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
    with pytest.raises(ppl.DataError, match="duplicate key: rows 1 and 3 both give `x` at id = a and date = 1"):
        ppl.model(LONG).given(table, **VALUES)


def test_uneven_dates_get_a_warning():
    table = pd.DataFrame({"day": ["2024-01-01", "2024-01-02", "2024-01-09"], "x": [0.1, 0.2, 0.3]})
    with pytest.warns(ppl.ModelWarning, match="unevenly spaced.*2024-01-02.*2024-01-09"):
        ppl.model(HMM.replace("z[0]", "z[first]") + "data x[t] by day").given(table, **VALUES)


def test_planning_does_not_depend_on_the_length():
    short, long = (
        ppl.model(HMM + f"plate t in {steps}").given(VALUES).explain("z", memory="1TB") for steps in (1000, 10**9)
    )
    assert short.cliques == long.cliques == (("z[t]", "z[t-1]"),) and long.cells == short.cells * 10**6


def test_log_evidence_needs_no_memory_for_the_steps(monkeypatch):
    monkeypatch.setenv("PPL_THREADS", "1")  # with more, the number of tiles in flight is a matter of chance
    peaks = []
    for steps in (200_000, 200_000, 2_000_000):
        model = hmm(series(steps))
        tracemalloc.start()
        model.log_evidence()
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < peaks[1] + 6e6  # a number for each step is 14e6


def test_the_markov_chain_template():
    model = ppl.model("z ~ MarkovChain(start, A); x[t] ~ Normal(mu[z[t]], sd)").given(VALUES, x=series(9))
    close(model.infer("z", filter="t")["z"].probs, textbook(series(9)).filtered)
    gaussian = ppl.model("x ~ GaussianHMM(start, A, mu, [0.8, 0.8, 0.8])").given(start=START, A=A, mu=MU)
    close(gaussian.given(x=series(9)).log_evidence(), textbook(series(9)).log_evidence)
    close(gaussian.online().update(x=0.3).update(x=1.0)["x.state"].probs, textbook([0.3, 1.0]).filtered[1])
    poisson = ppl.model("n ~ PoissonHMM(start, A, [1, 2, 5])").given(start=START, A=A, n=[0, 4, 2])
    close(poisson.log_evidence(), Textbook(START, A, stats.poisson.logpmf(np.c_[[0, 4, 2]], [1, 2, 5])).log_evidence)


@pytest.mark.parametrize(
    ("ask", "words"),
    [
        (lambda model: model.online("tt"), "no variable runs along a plate `tt`"),
        (lambda model: model.online().update(1.5), "each value by name"),
        (lambda model: model.given(x=[1, 2]).infer(filter=True), "name the index of the time plate"),
        (lambda model: model.given(x=[1, 2]).infer().predict(steps=1, new_labels="t"), "along one plate"),
        (lambda model: model.given(x=[1, 2]).infer().joint(), "needs some names"),
        (lambda model: model.given(x=[1, 2]).query(1), "a query is a string"),
    ],
)
def test_a_mistaken_argument_is_named(ask, words):
    with pytest.raises(ppl.Error, match=words):
        ask(ppl.model("z[0] ~ Bernoulli(0.5); z[t] ~ Table(z[t-1]) {0: 0.1; 1: 0.9}; x[t] ~ Normal(z[t], 1)"))


@pytest.mark.parametrize("rare", [0.2, 1e-60])
def test_the_evidence_of_a_long_chain_whose_every_step_is_unlikely(rare):
    """The states alternate, which each step has a small chance to do, so eight steps at once could underflow."""
    model = ppl.model("z[0] ~ Categorical([0.5, 0.5]); z[t] ~ Categorical(A[z[t-1]]); y[t] ~ Categorical(B[z[t]])")
    given = model.given(A=[[1 - rare, rare], [rare, 1 - rare]], B=np.eye(2), y=np.arange(5003) % 2)
    assert given.log_evidence() == pytest.approx(np.log(0.5) + 5002 * np.log(rare), rel=1e-12)
