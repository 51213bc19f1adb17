"""Belief propagation: against enumeration on forests, and against the textbook's loops elsewhere."""

import json
import math
import os
import sys

import numpy as np
import pytest
from scipy.special import entr, expit, logsumexp, xlogy

import ppl
from ppl.cli import main

SEEDS = range(*map(int, os.environ.get("PPL_TEST_SEEDS", "0:24").split(":")))
FOREST, LOOPY = "belief propagation on a forest", "loopy belief propagation"
CODE = """
var x[n]: bool
require sum(x[bit[e]] for e where check[e] == c) % 2 == 0
y[n] ~ Bernoulli(if x[n] then 1 - eps else eps)
"""
HAMMING = dict(
    zip(
        ("check", "bit"), np.nonzero([[1, 1, 0, 1, 1, 0, 0], [1, 0, 1, 1, 0, 1, 0], [0, 1, 1, 1, 0, 0, 1]]), strict=True
    )
)
FRUSTRATED = "plate i in 4, j in 4; var s[i]: {-1, 1}; factor -2 * s[i] * s[j] where i < j; factor 0.1 * s[i]"


class Graph:
    """Random tables, sums, parities and disjunctions: as a model, and as a list of scopes with their tables."""

    def __init__(self, seed, loops, binary=False):
        rng = self.rng = np.random.default_rng(seed)
        self.sizes = [2 if binary else int(rng.integers(2, 4)) for _ in range(9)]
        self.lines, self.inputs, self.factors = [f"var x{v}: {n}" for v, n in enumerate(self.sizes)], {}, []
        for v in range(9):
            self._table([v], zeros=False)
        reached = 1
        while reached < 9:
            new = range(reached, reached := min(9, reached + int(rng.choice([1, 1, 2, 4]))))
            self._factor([int(rng.integers(new[0])), *new], binary)
        while loops:
            scope = rng.choice(9, rng.choice([2, 3, 5]), replace=False).tolist()
            if all({*scope} != {*other} for other, _ in self.factors):
                self._factor(scope, binary)
                loops -= 1
        self.model = ppl.model("\n".join(self.lines)).given(self.inputs)

    def _table(self, scope, zeros):
        table = np.exp(0.6 * self.rng.normal(size=[self.sizes[v] for v in scope]))
        table.flat[1:] *= self.rng.random(table.size - 1) > 0.15 * zeros
        self.inputs[name := f"T{len(self.factors)}"] = table
        self.lines.append(f"factor log({name}[{', '.join(f'x{v}' for v in scope)}])")
        self.factors.append((scope, table))

    def _factor(self, scope, binary):
        if len(scope) < (3 if binary else 4):
            return self._table(scope, zeros=not binary)
        x = np.indices([self.sizes[v] for v in scope])
        total, terms = x.sum(axis=0), " + ".join(f"x{v}" for v in scope)
        choices = [
            (f"require ({terms}) % 2 == 0", total % 2 == 0),
            (f"require ({terms}) % 2 == 1", total % 2 == 1),
            (f"factor 0.7 * (({terms}) % 2)", np.exp(0.7 * (total % 2))),
            (f"require ({terms}) % 3 != 1", total % 3 != 1),
            (f"require {terms} <= 2", total <= 2),
            (f"require {terms.replace('+', '- 2 *', 1)} >= 0", total - 3 * x[1] >= 0),
            (f"factor -({terms} - 2)^2 / 4", np.exp(-((total - 2) ** 2) / 4)),
            ("require " + " or ".join(f"x{v} == 0" for v in scope), (x == 0).any(axis=0)),
            ("require " + " xor ".join(f"(x{v} == 1)" for v in scope), (x == 1).sum(axis=0) % 2 == 1),
        ]
        line, table = choices[self.rng.integers(3 if binary else len(choices))]
        self.lines.append(line)
        self.factors.append((scope, table * 1.0))

    def joint(self):
        return np.einsum(*[x for scope, table in self.factors for x in (table, scope)], range(9))


def textbook(sizes, factors, sweeps, damping=0.0, combine=np.sum):
    """Flooding, with a loop for everything. Gives the beliefs, and the Bethe estimate from their entropies."""
    sent = {(f, v): np.full(sizes[v], 1 / sizes[v]) for f, (scope, _) in enumerate(factors) for v in scope}
    sent |= {(f, scope[0]): table / table.sum() for f, (scope, table) in enumerate(factors) if len(scope) == 1}

    def product(v, skip=None):
        return np.prod([np.ones(sizes[v]), *[m for (f, w), m in sent.items() if w == v and f != skip]], axis=0)

    def weighted(f, skip=None):
        scope, table = factors[f]
        for n, v in enumerate(scope):
            table = table * (1 if v == skip else product(v, f).reshape(-1, *[1] * (len(scope) - n - 1)))
        return table

    for _ in range(sweeps):
        new = {
            (f, v): combine(np.moveaxis(weighted(f, v), factors[f][0].index(v), 0).reshape(sizes[v], -1), 1)
            for f, v in sent
        }
        sent = {key: (1 - damping) * m / m.sum() + damping * sent[key] * (m > 0) for key, m in new.items()}
    beliefs = [product(v) / product(v).sum() for v in range(len(sizes))]
    bethe = sum((1 - sum(w == v for _, w in sent)) * entr(b).sum() for v, b in enumerate(beliefs))
    for f, (_, table) in enumerate(factors):
        b = weighted(f) / weighted(f).sum()
        bethe += (xlogy(b, table) + entr(b)).sum()
    return beliefs, bethe


def beliefs_of(posterior):
    return np.concatenate([posterior[f"x{v}"].probs for v in range(9)])


@pytest.mark.parametrize("seed", SEEDS)
def test_a_forest_is_exact_after_one_pass_each_way(seed):
    graph = Graph(seed, loops=0)
    joint, posterior = graph.joint(), graph.model.infer(method="bp")
    assert (posterior.method, posterior.exact, posterior.diagnostics["iterations"]) == (FOREST, True, 2)
    assert graph.model.explain(method="bp").method == FOREST
    expected = [np.einsum(joint, range(9), [v]) / joint.sum() for v in range(9)]
    assert beliefs_of(posterior) == pytest.approx(np.concatenate(expected), abs=1e-12)
    assert graph.model.log_partition(method="bp") == pytest.approx(math.log(joint.sum()))
    mode = graph.model.map(method="bp")
    assert mode.exact and joint[tuple(mode[f"x{v}"] for v in range(9))] == pytest.approx(joint.max())
    assert mode.log_prob == pytest.approx(math.log(joint.max() / joint.sum()))


@pytest.mark.parametrize("seed", SEEDS)
def test_each_sweep_is_the_textbooks(seed):
    graph, damping = Graph(seed, loops=3, binary=seed % 2), 0.3 * (seed % 4 > 1)
    with pytest.warns(ppl.ModelWarning, match="did not converge within 3 iterations"):
        posterior = graph.model.infer(method="bp", iterations=3, damping=damping)
    assert (posterior.method, posterior.exact, posterior.diagnostics["converged"]) == (LOOPY, False, False)
    assert graph.model.explain(method="bp").method == LOOPY
    expected = textbook(graph.sizes, graph.factors, 3, damping)[0]
    assert beliefs_of(posterior) == pytest.approx(np.concatenate(expected), abs=1e-12)


@pytest.mark.parametrize("seed", SEEDS[:8])
def test_both_schedules_reach_the_textbooks_fixed_point_and_bethe_estimate(seed):
    graph = Graph(seed, loops=2, binary=seed % 2)
    expected, bethe = textbook(graph.sizes, graph.factors, 60)
    for options in ({}, {"schedule": "sequential"}, {"damping": 0.5}, {"schedule": "sequential", "damping": 0.2}):
        posterior = graph.model.infer(method="bp", **options)
        assert beliefs_of(posterior) == pytest.approx(np.concatenate(expected), abs=1e-6)
        assert posterior.diagnostics["converged"] and posterior.diagnostics["bethe"] == pytest.approx(bethe, abs=1e-6)
    with pytest.warns(ppl.ModelWarning, match="Bethe estimate"):
        assert graph.model.log_partition(method="bp") == pytest.approx(bethe, abs=1e-6)


@pytest.mark.filterwarnings("ignore:.*(did not converge|probability zero)")
@pytest.mark.parametrize("seed", SEEDS[:8])
def test_each_sweep_of_max_product_is_the_textbooks(seed):
    graph, sweeps = Graph(seed, loops=3), []
    graph.model.map(method="bp", iterations=3, watch=sweeps.append)
    expected = textbook(graph.sizes, graph.factors, len(sweeps), combine=np.max)[0]
    for v in range(9):
        assert sweeps[-1].beliefs[f"x{v}"] == pytest.approx(expected[v], abs=1e-12)


def test_copies_fool_it_and_it_says_so():
    model = ppl.model("a ~ Bernoulli(0.5); b = a; c = a; d = b xor c")
    assert model.infer()["d"].prob(1) == 0
    posterior = model.infer(method="bp")
    assert posterior["d"].prob(1) == pytest.approx(0.5) and not posterior.exact and "approximate" in posterior.summary()
    with pytest.warns(ppl.ModelWarning, match="approximate"):
        assert model.query("P(d = 1)", method="bp") == pytest.approx(0.5)


def test_a_deep_chain_takes_two_passes():
    model = ppl.model("z[0] ~ Bernoulli(0.5); z[t] ~ Table(z[t-1]) {0: 0.01; 1: 0.99}; x[t] ~ Normal(z[t], 2)")
    model = model.given(x=np.random.default_rng(0).normal(size=20_000))
    found, exact = model.infer(method="bp"), model.infer()
    assert found.exact and found.diagnostics["iterations"] == 2
    assert np.abs(found["z"].probs - exact["z"].probs).max() < 1e-9
    assert found.log_evidence == pytest.approx(exact.log_evidence)
    assert np.array_equal(model.map(method="bp")["z"], model.map()["z"])


def test_wide_constraints_need_no_table():
    h = np.random.default_rng(0).normal(-9, 1, 3000)
    p, text = expit(h), "var x[n]: bool; factor h[n] * x[n]; require "

    def found(constraint):
        return ppl.model(text + constraint).given(h=h).infer(method="bp")["x"].prob(1)

    bias = np.prod(1 - 2 * p)
    assert found("sum(x) % 2 == 1") == pytest.approx(p * (1 + bias / (1 - 2 * p)) / (1 - bias))
    assert found("any(x)") == pytest.approx(p / (1 - np.prod(1 - p)))
    assert found("sum(x) == 1") == pytest.approx(np.exp(h - logsumexp(h)))


@pytest.mark.parametrize("strength", [30, 300, 3000])
def test_sharp_potentials_do_not_overflow(strength):
    text = "plate i in 3, j in 3; var s[i]: bool; factor a * (s[i] == s[j]) where i < j; factor 5 * a * s[0]"
    posterior = ppl.model(text).given(a=strength).infer(method="bp")
    assert posterior["s"].prob(1) == pytest.approx([1, 1, 1])
    assert posterior.diagnostics["bethe"] == pytest.approx(8 * strength)


def test_ties_are_broken_consistently():
    mode = ppl.model("plate i in 6; var x[i]: 2; require x[i] != x[i+1]").map(method="bp")
    assert np.diff(mode["x"]).all() and mode.log_prob == pytest.approx(math.log(0.5))


def test_cases_are_as_one_at_a_time():
    model = ppl.model(CODE).given(HAMMING, eps=0.2)
    received = np.array([[0, 0, 0, 0, 1, 0, 0], [1, 1, 1, 0, 0, 0, 0], [1, np.nan, 0, 0, 1, 1, 0]])
    together = model.cases({"y": received}).infer("x", method="bp", damping=0.3)
    for n, y in enumerate(received):
        alone = model.given(y=y).infer("x", method="bp", damping=0.3)
        assert together["x"].probs[n] == pytest.approx(alone["x"].probs, abs=1e-12)
        assert together.diagnostics["iterations"][n] == alone.diagnostics["iterations"]
        assert together.diagnostics["bethe"][n] == pytest.approx(alone.diagnostics["bethe"])


def test_impossible_evidence_is_named_and_spares_the_other_cases():
    model = ppl.model("a ~ Bernoulli(0.5); b ~ Bernoulli(0.2); c = a or b")
    with pytest.raises(ppl.ImpossibleEvidence, match="a = 1 and c = 0"):
        model.given(a=1, c=0).infer(method="bp")
    with pytest.warns(ppl.ModelWarning, match="impossible in 1 case"):
        probs = model.cases({"a": [1, None], "c": [0, 1]}).infer("b", method="bp")["b"].prob(1)
    assert np.isnan(probs[0]) and probs[1] == pytest.approx(0.2 / 0.6)
    with pytest.raises(ppl.ImpossibleEvidence, match="this field is impossible"):
        ppl.model("plate i in 4; var x[i]: 3; require x[i] < x[i+1]").infer(method="bp")


def test_oscillation_is_a_warning_and_damping_cures_it():
    model = ppl.model(FRUSTRATED)
    with pytest.warns(ppl.ModelWarning, match="did not converge within 200 iterations.*damping"):
        assert "did not converge" in model.infer(method="bp").warnings[-1]
    assert model.infer(method="bp", damping=0.7, iterations=1000).diagnostics["converged"]


def test_queries():
    model = ppl.model("plate i in 4; var s[i]: {-1, 1}; factor 0.6 * s[i] * s[i+1]; factor 0.2 * i * s[i]")
    for text in ("P(s[0] = 1, s[3] = -1 | s[1] = 1)", "E(sum(s) / 4)", "P(s[0] = 1, s[0] = -1, s[1] = 1)"):
        assert model.query(text, method="bp") == pytest.approx(model.query(text))
    with pytest.raises(ppl.Unsupported, match="one at a time"):
        model.query("E(s[0] * s[3])", method="bp")


def test_watching():
    model, sweeps = ppl.model("var a: 2; var b: 2; factor log(1 + a); factor log([[1, 2], [3, 4]][a, b])"), []
    posterior = model.infer(method="bp", watch=sweeps.append)
    assert [sweep.iteration for sweep in sweeps] == [1, 2]
    assert sweeps[-1].messages["a", "f(a, b)"] == pytest.approx([1 / 3, 2 / 3])
    assert sweeps[-1].messages["f(a, b)", "b"] == pytest.approx([7 / 17, 10 / 17])
    assert sweeps[-1].beliefs["b"] == pytest.approx(posterior["b"].probs)
    assert "f(a, b) -> b: [0.4118 0.5882]" in repr(sweeps[-1])


def test_auto_falls_back_on_max_product(monkeypatch):
    monkeypatch.setitem(sys.modules, "pytoulbar2", None)
    text = "plate i in 40, j in 40; var s[i]: {-1, 1}; factor -0.001 * s[i] * s[j] where i < j; factor 0.3 * s[i]"
    with pytest.warns(ppl.ModelWarning, match="may not be the most probable"):
        mode = ppl.model(text).map()
    assert (mode["s"] == 1).all() and not mode.exact and mode.log_prob is None and LOOPY in mode.summary()
    with pytest.raises(ppl.TooLarge):
        ppl.model(text).map(method="exact")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"damping": 1}, "from 0 to below 1"),
        ({"iterations": 0}, "at least 1"),
        ({"schedule": "random"}, '"flooding" or "sequential"'),
        ({"watch": True}, "a function"),
        ({"dampng": 0.5}, "damping"),
        ({"draws": 10}, "draws nothing"),
        ({"until": "satisfied"}, "needs a hard constraint"),
        ({"method": "gibbs", "damping": 0.5}, "an option of belief propagation"),
        ({"memory": 10}, "past the budget"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(ppl.Error, match=message):
        ppl.model(FRUSTRATED).infer(**{"method": "bp", **options})


def test_the_command_line(tmp_path, capsys):
    (path := tmp_path / "m.ppl").write_text(FRUSTRATED)
    assert main(["run", str(path), "--method", "bp", "--iterations", "5", "--watch", "--json"]) == 0
    out, err = capsys.readouterr()
    record = json.loads(out)
    assert (record["method"], record["exact"], record["diagnostics"]["converged"]) == (LOOPY, False, False)
    assert "iteration 5" in err and "warning: belief propagation did not converge" in err
    assert main(["map", str(path), "--method", "bp", "--damping", "0.5", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["exact"] is False


@pytest.mark.filterwarnings("ignore:.*did not converge")
@pytest.mark.parametrize("run", [0, 1, pytest.param(2, marks=pytest.mark.slow), 3])
@pytest.mark.slow
def test_frame_error_rates_of_ldpc_codes(reference, run):
    expected = json.loads((reference / "tables" / "answers.json").read_text())["ldpc_bsc"]["runs"][run]
    check, bit = np.loadtxt(reference / "tables" / expected["file"], int, delimiter=",", skiprows=1).T
    eps = expected["flip_probability"]
    flips = np.random.default_rng(0).random((expected["frames"], bit.max() + 1)) < eps
    model = ppl.model(CODE).given(check=check, bit=bit, eps=eps).cases({"y": flips})
    posterior = model.infer("x", method="bp", iterations=50, until="satisfied")
    failed = np.flatnonzero((posterior["x"].prob(1) > 0.5).any(axis=1))
    assert failed[failed < 200].tolist() == expected["failed_frames_among_first_200"]
    assert len(failed) == pytest.approx(expected["frame_errors"], rel=0.01)  # rounding decides a few frames
    assert posterior.diagnostics["iterations"].mean() == pytest.approx(expected["mean_iterations"], rel=0.01)
