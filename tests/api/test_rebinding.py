"""New values and new lengths are only bound to a kept plan, and that changes no answer."""

import collections
import gc
import pickle
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from differential import close
from rebinding import CHAIN, EMIT, PARAMETERS, check, counting_work, without_templates
from scipy import stats
from textbook import Textbook

import ppl
from ppl.elaborate import graph as assembly
from ppl.infer.elimination import loading, short_chains, tiling
from ppl.ir import templates

HMM = CHAIN + EMIT
LENGTHS = range(130, 136)


def parameters(rng, names="start A mu sd"):
    return {name: PARAMETERS[name](rng) for name in names.split()}


def textbook(values, x):
    logs = stats.norm.logpdf(x[:, None], values["mu"], values["sd"])
    return Textbook(values["start"], values["A"], np.nan_to_num(logs))


def with_gap(x):
    return np.where(np.arange(len(x)) == 7, np.nan, x)


def test_the_law_holds_on_some_histories():
    work = [check(seed) for seed in (0, 1, 13, 56)]
    assert any(counts["rebound"]["lowerings"] < counts["fresh"]["lowerings"] for counts in work)


@pytest.mark.slow
@pytest.mark.parametrize("first", range(0, 640, 160))
def test_the_law_holds_and_is_really_checked(first):
    work = [check(seed) for seed in range(first, first + 160)]
    spared = sum((counts["fresh"] - counts["rebound"] for counts in work), collections.Counter())
    assert spared["elaborations"] > 1000 and spared["lowerings"] > 100


@pytest.mark.slow
def test_the_law_finds_a_fact_that_is_not_checked_again(monkeypatch):
    monkeypatch.setattr(templates.Trace, "decide", lambda trace, function, args: function(*copied(trace, args)))

    def copied(trace, args):
        return templates.Recipe(args, trace.copies).follow(trace.copies)

    with pytest.raises(AssertionError):
        for seed in range(160):
            check(seed)


# Reuse happens


def fitted(rng):
    text = "param mu: vector[2]; z[i] ~ Bernoulli(0.5); x[i] ~ Normal(mu[z[i]], 1)"
    return ppl.model(text).given(x=3 * rng.normal(size=30)).fit(seed=0, restarts=1, tolerance=1e-3).model


def hmm(rng):
    return ppl.model(HMM).given(parameters(rng))


def normal(rng, n):
    return {"x": rng.normal(size=n)}


WORDS = CHAIN + 'x[t]: {"a", "b", "c"} ~ Categorical(B[z[t]])'
SEQUENCES = HMM.replace("z[", "z[s, ").replace("x[", "x[s, ")
DBN = CHAIN + "y[0] ~ Bernoulli(0.5); y[t] ~ Bernoulli(0.2 + 0.3 * y[t-1] + 0.1 * z[t]); x[t] ~ Normal(y[t], 1)"
MIXTURE = "z[t] ~ Categorical(start)\n" + EMIT
#: A model, its new data, and a question.
USES = {
    "marginals": (hmm, normal, lambda model: model.infer("z")),
    "mode": (hmm, normal, lambda model: model.map("z")),
    "evidence": (hmm, normal, ppl.Model.log_evidence),
    "draws": (hmm, normal, lambda model: model.sample(2, seed=0)),
    "filtered": (hmm, normal, lambda model: model.infer("z", filter="t")),
    "query": (hmm, normal, lambda model: model.query("P(z[last] = 1 | z[0] = 2)")),
    "missing cells": (hmm, lambda rng, n: {"x": with_gap(rng.normal(size=n))}, ppl.Model.infer),
    "a size that is given": (
        lambda rng: ppl.model(HMM + "plate t in T").given(parameters(rng)),
        lambda rng, n: normal(rng, n) | {"T": n},
        ppl.Model.infer,
    ),
    "a frame": (hmm, lambda rng, n: pd.DataFrame(normal(rng, n)), ppl.Model.infer),
    "parameters": (lambda _: ppl.model(HMM), lambda rng, n: parameters(rng) | normal(rng, n), ppl.Model.infer),
    "a fitted model": (fitted, normal, ppl.Model.infer),
    "its prior": (lambda rng: fitted(rng).prior(), normal, ppl.Model.infer),
    "words": (
        lambda rng: ppl.model(WORDS).given(parameters(rng, "start A B")),
        lambda rng, n: {"x": rng.choice(["a", "b", "c"], n)},
        ppl.Model.infer,
    ),
    "sequences": (
        lambda rng: ppl.model(SEQUENCES).given(parameters(rng)),
        lambda rng, n: {"x": rng.normal(size=(n - 90, n))},
        ppl.Model.infer,
    ),
    "sequences of unequal length": (
        lambda rng: ppl.model(SEQUENCES).given(parameters(rng)),
        lambda rng, n: {"x": [rng.normal(size=n - row) for row in range(n - 90)]},
        ppl.Model.infer,
    ),
    "two chains": (lambda rng: ppl.model(DBN).given(parameters(rng, "start A")), normal, ppl.Model.map),
    "a mixture": (lambda rng: ppl.model(MIXTURE).given(parameters(rng, "start mu sd")), normal, ppl.Model.infer),
}


@pytest.mark.parametrize("use", USES)
def test_new_data_of_a_new_length_is_only_bound(use):
    make, data, ask = USES[use]
    rng = np.random.default_rng(0)
    model = make(rng)
    for length in LENGTHS[:3]:
        ask(model.given(data(rng, length)))
    with counting_work(work := collections.Counter()):
        for length in LENGTHS[3:]:
            ask(model.given(data(rng, length)))
    assert not work


def test_a_text_that_is_parsed_again_is_only_bound():
    rng = np.random.default_rng(0)
    text = "z ~ Categorical(start); x ~ Normal(mu[z], sd[z])"
    for length in LENGTHS:
        values = parameters(rng, "start mu sd")
        x = rng.normal(size=length)
        with counting_work(work := collections.Counter()):
            probs = ppl.model(text).given(values).cases({"x": x}).infer("z")["z"].probs
        joint = values["start"] * stats.norm.pdf(x[:, None], values["mu"], values["sd"])
        close(probs, joint / joint.sum(axis=1, keepdims=True))
    assert not work


def test_an_imported_file_is_read_again(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for chance, is_bound in [(0.25, False), (0.25, False), (0.25, True), (0.5, False)]:
        (tmp_path / "coin.ppl").write_text(f"def Coin() {{\n  side ~ Bernoulli({chance})\n  return side\n}}")
        with counting_work(work := collections.Counter()):
            model = ppl.model('import "coin.ppl"; x ~ Coin()')
        assert is_bound == (not work)
        close(model.infer("x")["x"].prob(1), chance)


@pytest.mark.parametrize("is_compiled", [False, True])
def test_a_short_chain_agrees_with_the_book_and_to_the_bit_with_a_fresh_plan(is_compiled, monkeypatch):
    monkeypatch.setattr(tiling, "FEWEST_COMPILED", 200 if is_compiled else 10**9)
    monkeypatch.setattr(loading, "_WORTH_OF_PAST", 1)
    answers = []
    answer = short_chains.ShortChain.answer
    monkeypatch.setattr(short_chains.ShortChain, "answer", lambda *args: answers.append(answer(*args)) or answers[-1])
    rng = np.random.default_rng(1)
    for length in LENGTHS:
        values = parameters(rng)
        x = with_gap(rng.normal(size=length).round())  # which makes ties
        model = ppl.model(HMM).given(values, x=x)
        close(model.infer("z")["z"].probs, textbook(values, x).smoothed)
        best = model.map("z")
        with without_templates():
            fresh = ppl.model(HMM).given(values, x=x).map("z")
        assert best.log_prob == fresh.log_prob and np.array_equal(best["z"], fresh["z"])
    assert len(answers) >= 8 and all(answers)


@pytest.mark.parametrize("is_compiled", [False, True])
def test_what_a_short_chain_keeps_of_its_parameters_serves_those_alone(is_compiled, monkeypatch):
    monkeypatch.setattr(tiling, "FEWEST_COMPILED", 200 if is_compiled else 10**9)
    monkeypatch.setattr(loading, "_WORTH_OF_PAST", 1)
    reloaded = []
    reload = loading.Loader.reload_sequence
    monkeypatch.setattr(loading.Loader, "reload_sequence", lambda *args: reloaded.append(reload(*args)) or reloaded[-1])
    rng = np.random.default_rng(2)
    chain = parameters(rng, "start A")
    for _ in range(3):
        values = chain | parameters(rng, "mu sd")
        model = ppl.model(HMM).given(values)
        for length in LENGTHS:
            x = rng.normal(size=length)
            close(model.given(x=x).infer("z")["z"].probs, textbook(values, x).smoothed)
            best = model.given(x=x).map("z")
        with without_templates():
            assert best.log_prob == ppl.model(HMM).given(values, x=x).map("z").log_prob
        with pytest.raises(ppl.Error):
            model.given(x=np.append(x, np.inf)).infer("z")
    assert any(reloaded) == is_compiled


# It is safe


def test_code_that_knows_nothing_of_placeholders_makes_reuse_stop_and_not_go_wrong(monkeypatch):
    def assemble_graph(context, observed, endless):
        context.warnings.append(f"the largest is {np.asarray(observed['x']).max()}")
        return assembly.assemble_graph(context, observed, endless)

    model = hmm(np.random.default_rng(0))
    monkeypatch.setattr("ppl.elaborate.program.assemble_graph", assemble_graph)
    for length in LENGTHS:
        with pytest.warns(ppl.ModelWarning, match=f"the largest is {length - 1}"):
            model.given(x=np.arange(length))


def test_a_budget_is_checked_for_each_length():
    model = hmm(np.random.default_rng(0))
    for length in (600, 601, 602):
        model.given(x=np.zeros(length)).infer("z", method="exact", memory=30_000)
    with pytest.raises(ppl.TooLarge):
        model.given(x=np.zeros(2000)).infer("z", method="exact", memory=30_000)


def test_later_calls_and_changes_to_an_array_change_no_earlier_result():
    rng = np.random.default_rng(0)
    values = parameters(rng)
    model = ppl.model(HMM).given(values)
    buffer = np.empty(200)
    earlier = []
    for length in LENGTHS:
        buffer[:] = rng.normal(size=200)
        bound = model.given(x=buffer[:length])
        earlier.append((buffer[:length].copy(), bound, bound.infer("z"), bound.map("z")))
    for x, bound, post, best in earlier:
        close(post["z"].probs, textbook(values, x).smoothed)
        close(pickle.loads(pickle.dumps(post))["z"].probs, bound.infer("z")["z"].probs)
        assert np.array_equal(best["z"], bound.map("z")["z"])


def test_no_template_keeps_large_data_alive():
    model = hmm(np.random.default_rng(0))
    references = []
    gc.disable()
    try:
        for length in range(5000, 5004):
            bound = model.given(x=np.zeros(length))
            bound.log_evidence()
            references.append(weakref.ref(bound._state.evidence.values["x"].base))
            del bound
        assert references[-1]() is None  # with no need of the collector
    finally:
        gc.enable()
    gc.collect()
    assert not any(reference() is not None for reference in references)


def test_threads_share_a_template():
    def error(seed):
        rng = np.random.default_rng(seed)
        values = parameters(rng)
        x = rng.normal(size=rng.integers(130, 200))
        return np.abs(ppl.model(HMM).given(values, x=x).infer("z")["z"].probs - textbook(values, x).smoothed).max()

    with ThreadPoolExecutor(4) as pool:
        assert max(pool.map(error, range(24))) < 1e-10
