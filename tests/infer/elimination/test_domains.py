"""Domains of any size, in compiled code and in the kernel, against a plain forward-backward and against each other."""

import numpy as np
import pytest
from scipy import stats
from textbook import Textbook, close

import ppl
from ppl.infer.elimination import chains, loading, tiling
from ppl.infer.elimination.kernels.transfer import normalise
from ppl.native import llvm

HMM = """
z[0] ~ Categorical(start)
z[t] ~ Categorical(A[z[t-1]])
x[t] ~ Normal(mu[z[t]], 1)
"""
FACTORIAL = """
a[0] ~ Categorical(p)
b[0] ~ Categorical(q)
a[t] ~ Categorical(A[a[t-1]])
b[t] ~ Categorical(B[b[t-1]])
x[t] ~ Normal(m[a[t]] + n[b[t]], 1)
"""


@pytest.fixture
def tiles(monkeypatch):
    """Sets how many numbers a tile has, and whether its steps are compiled."""

    def use(numbers, compiled):
        monkeypatch.setattr(tiling, "TILE", numbers)
        monkeypatch.setattr(tiling, "FEWEST_COMPILED", 1 if compiled else 10**9)
        monkeypatch.setattr(chains, "TILES_KEPT", 1)

    return use


@pytest.fixture
def loaded(monkeypatch):
    """The steps of each tile that is loaded."""
    runs = []
    load = chains.ChainSweeper.load

    def noting(self, request, rows, run, mode):
        runs.append(run.steps)
        return load(self, request, rows, run, mode)

    monkeypatch.setattr(chains.ChainSweeper, "load", noting)
    return runs


def random_hmm(states, steps, seed=0):
    rng = np.random.default_rng([states, seed])
    start = rng.dirichlet(np.ones(states))
    moves = rng.dirichlet(np.ones(states), states)
    return {"start": start, "A": moves, "mu": rng.normal(size=states), "x": rng.normal(size=steps)}


def textbook(start, A, mu, x):
    return Textbook(start, A, stats.norm.logpdf(x[:, None], mu))


def check(values):
    model = ppl.model(HMM).given(values)
    expected = textbook(**values)
    post = model.infer("z")
    close(post["z"].probs, expected.smoothed)
    close(post.log_evidence, expected.log_evidence)
    assert list(model.map("z")["z"]) == expected.path


@pytest.mark.parametrize("states", [3, 6, 7, 9, 13, 17, 19, 35])
def test_the_kernel_on_any_number_of_states(states, tiles):
    tiles(100 * states, compiled=False)
    check(random_hmm(states, 100))


@pytest.mark.parametrize(
    "states", [3, 11, *[pytest.param(n, marks=pytest.mark.slow) for n in (*range(12, 70), 150, 300)]]
)
def test_compiled_code_on_any_number_of_states(states, tiles):
    tiles(100 * states, compiled=True)
    check(random_hmm(states, 100))


@pytest.mark.parametrize(
    "sizes", [(3, 5), *[pytest.param(s, marks=pytest.mark.slow) for s in ((7, 11), (13, 2), (2, 19))]]
)
def test_a_factorial_chain_is_the_chain_of_its_pairs(sizes, tiles):
    tiles(2000, compiled=True)
    first, second = random_hmm(sizes[0], 100), random_hmm(sizes[1], 100)
    x = first["x"]
    model = ppl.model(FACTORIAL).given(
        p=first["start"], q=second["start"], A=first["A"], B=second["A"], m=first["mu"], n=second["mu"], x=x
    )
    means = np.add.outer(first["mu"], second["mu"]).ravel()
    expected = textbook(np.kron(first["start"], second["start"]), np.kron(first["A"], second["A"]), means, x)
    close(model.infer("a")["a"].probs, expected.smoothed.reshape(-1, *sizes).sum(axis=2))
    mode = model.map("a", "b")
    assert list(mode["a"] * sizes[1] + mode["b"]) == expected.path


@pytest.mark.parametrize("states", [3, 11])
def test_compiled_code_breaks_ties_as_the_kernel_does(states, tiles):
    values = random_hmm(states, 100)
    values["A"] = np.full((states, states), 1 / states)
    values["start"] = values["A"][0]
    values["mu"] = np.arange(states) // 2 * 1.0  # the states come in like pairs, of which the first is to win
    for compiled in (False, True):
        tiles(100 * states, compiled)
        path = ppl.model(HMM).given(values).map("z")["z"]
        assert list(path) == list(np.abs(values["x"][:, None] - values["mu"]).argmin(axis=1))


@pytest.mark.parametrize("compiled", [False, True])
def test_an_outlier_does_not_blur_the_best_path_after_it(compiled, tiles):
    tiles(300, compiled)
    values = random_hmm(3, 100)
    values["x"][10] = 1e4
    expected = textbook(**values).path
    values["x"][10] = 1e9  # beside its log density, those of the other steps are lost in rounding
    assert list(ppl.model(HMM).given(values).map("z")["z"][11:]) == expected[11:]


def test_a_chain_that_forgets_is_loaded_once(tiles, loaded):
    tiles(8000, compiled=False)
    values = random_hmm(3, 3000)
    values["A"] = 0.7 / 3 + 0.3 * values["A"]
    close(ppl.model(HMM).given(values).infer("z")["z"].probs, textbook(**values).smoothed)
    assert len(set(loaded)) >= 5 and len(loaded) == len(set(loaded))


@pytest.mark.parametrize("stay", [0.9, 0.999, 1.0])
def test_a_chain_that_remembers_is_smoothed_again(stay, tiles, loaded):
    tiles(1000, compiled=False)
    values = random_hmm(3, 600)
    values["A"] = stay * np.eye(3) + (1 - stay) * values["A"]
    values["mu"] *= 0.1
    close(ppl.model(HMM).given(values).infer("z")["z"].probs, textbook(**values).smoothed, 1e-11)
    assert len(loaded) > len(set(loaded))


def test_new_values_and_lengths_compile_nothing(tiles, monkeypatch):
    tiles(300, compiled=True)
    codes = set()
    compile_text = llvm._compile
    monkeypatch.setattr(llvm, "_compile", lambda code: codes.add(code) or compile_text(code))
    text = HMM.replace("x[t] ~ Normal(mu[z[t]], 1)", "x[d, t] ~ Normal(mu[z[t]], 1)")
    compiled = []
    for seed, steps in enumerate((100, 131, 77, 158)):
        values = random_hmm(3, 2 * steps, seed)
        x = values["x"].reshape(2, steps)
        model = ppl.model(text).given(values | {"x": x})
        expected = Textbook(values["start"], values["A"], stats.norm.logpdf(x[..., None], values["mu"]).sum(axis=0))
        close(model.infer("z")["z"].probs, expected.smoothed)
        compiled.append(len(codes))
    assert 0 < compiled[0] == compiled[-1]


def test_compiled_code_takes_over_after_many_calls(tiles, monkeypatch):
    tiles(300, compiled=False)
    monkeypatch.setattr(tiling, "FEWEST_COMPILED", 150)
    monkeypatch.setattr(loading, "_WORTH_OF_PAST", 1)
    kinds = []
    choose = loading.Loader._compiled
    monkeypatch.setattr(loading.Loader, "_compiled", lambda *args: kinds.append(choose(*args)) or kinds[-1])
    model = ppl.model(HMM).given(random_hmm(3, 100))
    first = model.map("z")
    assert not any(kind.steps for kind in kinds)
    for _ in range(4):
        later = model.map("z")
    assert any(kind.steps for kind in kinds) and not any(kind.may_round for kind in kinds)
    assert list(later["z"]) == list(first["z"])
    close(later.log_prob, first.log_prob, 0)


@pytest.mark.parametrize(("cells", "lanes"), [*[(cells, 1) for cells in range(1, 14)], (3, 4), (5, 12)])
def test_each_table_is_divided_by_its_largest_cell(cells, lanes):
    logs = np.random.default_rng(cells).uniform(-500, 50, (5, 2, cells, lanes))
    logs[3, 1] = -np.inf
    peaks = np.nan_to_num(logs.max(axis=2, keepdims=True), neginf=0)
    tables = logs.copy()
    shifts = np.ones((5, lanes))
    least = normalise.call(tables, shifts, True, True)
    np.testing.assert_allclose(tables, np.exp(logs - peaks), rtol=5e-16)
    np.testing.assert_allclose(shifts, 1 + peaks.sum(axis=(1, 2)))
    assert least == np.nan_to_num(logs - peaks, neginf=0).min()
