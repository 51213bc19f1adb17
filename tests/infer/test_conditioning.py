"""Cutsets and the search with cached components, against brute force and on models that elimination cannot afford."""

import math
import pickle
import tracemalloc

import numpy as np
import pytest
from past_budget import WAYS, condition
from scipy import special

import ppl
from ppl.infer.conditioning import choosing, method, searching
from ppl.infer.conditioning.cutset import Cutset
from ppl.infer.conditioning.residual import Residual
from ppl.infer.elimination.kernels.workspace import Workspace
from ppl.infer.elimination.method import VariableElimination
from ppl.infer.ground.tables import FactorTables, Tables

METHODS = {
    "propagation": "constraint propagation and junction tree",
    "search": "search with cached components",
    "cutset": "cutset conditioning",
}
QUEENS = "plate i in n, j in n; var q[i]: 0..n-1; require q[i] != q[j] and abs(q[i] - q[j]) != j - i where i < j"
DENSE = "plate i in n, j in n; var x[i]: bool; factor h[i] * x[i]; factor J[i, j] * (x[i] == x[j]) where i < j"


def random_tables(rng):
    """Seven variables, whose tables have many zeros and many equal entries."""
    sizes = rng.integers(1, 4, 7)
    scopes = [np.sort(rng.choice(7, rng.integers(1, 4), replace=False)) for _ in range(rng.integers(3, 10))]
    scale = rng.choice([1, 300])  # which would underflow outside logarithms
    groups = []
    for scope in scopes:
        logs = rng.choice(
            [-np.inf, 0, scale * rng.normal(), scale * rng.normal()], sizes[scope].prod(), p=[0.2, 0.5, 0.2, 0.1]
        )
        groups.append(Tables(scope[None], logs[None]))
    return FactorTables(sizes, groups, rng.normal(), np.zeros(7, dtype=bool))


def log_joint(tables):
    joint = np.full(tables.sizes, tables.constant)
    for (scope,), (logs,) in tables.groups:
        joint = joint + logs.reshape([size if n in scope else 1 for n, size in enumerate(tables.sizes)])
    return joint


def solver_for(tables, way):
    residual = Residual(tables)
    if not residual.is_possible:
        return choosing._Settled(tables, -math.inf)
    tree = residual.tree(repeats=0)
    if way == "search":
        return searching.ComponentSearch(residual, tree, math.inf, math.inf)
    whole = Cutset(residual, tree, 1e12, math.inf)
    try:
        return Cutset(residual, tree, 1e12, 0.7 * whole._bytes) if way == "cutset" else whole
    except ppl.TooLarge:
        return whole


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("seeds", [range(25), pytest.param(range(25, 1500), marks=pytest.mark.slow)])
def test_random_tables_agree_with_brute_force(way, seeds):
    methods = set()
    for seed in seeds:
        rng = np.random.default_rng(seed)
        tables = random_tables(rng)
        joint = log_joint(tables)
        solver = solver_for(tables._replace(watched=[np.array([[2]]), np.array([[0, 5]])]), way)
        methods.add(str(solver.method))
        answer = solver.solve(1, None)
        assert answer.log_total == pytest.approx(special.logsumexp(joint), rel=1e-12)
        if answer.log_total == -np.inf:
            continue
        posterior = np.exp(joint - answer.log_total)
        expected = np.concatenate([np.einsum("abcdefg->c", posterior), np.einsum("abcdefg->af", posterior)], axis=None)
        np.testing.assert_allclose(answer.marginals, expected, rtol=1e-9, atol=1e-100)

        maximised = rng.random(7) < rng.choice([0.5, 1])
        maximised[0] = True
        best = solver_for(tables._replace(maximised=maximised), way).solve(1, None)
        totals = special.logsumexp(joint, axis=tuple(np.flatnonzero(~maximised)))
        assert [best.log_total, totals[tuple(best.states[0, maximised])]] == pytest.approx([totals.max()] * 2)

        count = 300
        states = solver_for(tables, way).solve(count, rng).states
        assert (joint[tuple(states.T)] > -np.inf).all()
        halves = rng.random(joint.shape) < 0.5
        chance = posterior[halves].sum()
        error = math.sqrt(abs(chance * (1 - chance)) / count)
        assert abs(halves[tuple(states.T)].mean() - chance) <= 4.5 * error + 2 / count
    assert METHODS[way] in methods


@pytest.mark.parametrize("way", WAYS)
def test_every_question_is_answered_as_elimination_does(way, monkeypatch):
    text = """
        plate i in 4
        a[i] ~ Bernoulli(0.3)
        b[i] = a[i] xor a[(i + 1) % 4]
        c[i] ~ Bernoulli(0.9 * b[i] * a[(i + 2) % 4] + 0.05 * b[i])
        y ~ Normal(a[0] + b[2], 1)
    """
    model = ppl.model(text).given(c=[1, None, 0, None])
    rows = ppl.model(text).cases({"c": np.array([[1, None, 0, None], [1, 1, 1, 0], [1, 1, 1, None]], dtype=object)})

    def answers():
        post = model.infer()
        by_case = rows.infer("a")
        return [
            *[post[name].probs for name in "abc"],
            [post["y"].mean, post["y"].sd, post.log_evidence, model.log_evidence()],
            post.joint("a[0]", "b[2]").probs,
            [model.query("P(a[0] and b[1] | c[3] = 0)"), model.query("E(sum(b))"), model.map("c").log_prob],
            by_case["a"].probs,
            by_case.log_evidence,
        ]

    expected = answers()
    condition(monkeypatch, way)
    for ours, theirs in zip(answers(), expected, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-10)
    post = pickle.loads(pickle.dumps(model.infer()))
    assert post.exact and post.method == model.explain().method == METHODS[way]
    draws = model.sample(5, seed=1)
    assert (draws["b"] == draws["a"] ^ np.roll(draws["a"], -1, axis=1)).all() and draws["b"][:, 0].all()
    assert np.array_equal(draws["a"], model.sample(5, seed=1)["a"])


@pytest.mark.parametrize("way", ["search", "cutset"])
def test_faults_and_impossible_evidence_are_named(way, monkeypatch):
    condition(monkeypatch, way)
    text = "a ~ Bernoulli(0.5); b ~ Bernoulli(0.5 * a); c ~ Bernoulli(0.2 + 0.3 * a + b); d ~ Bernoulli(0.5)"
    assert ppl.model(text + "; observe not (a and b)").infer()["c"].prob(1) == pytest.approx(0.3)
    with pytest.raises(ppl.ModelError, match="1.5"):
        ppl.model(text).infer()
    with pytest.raises(ppl.ImpossibleEvidence, match="a = 0 and b = 1 cannot all hold"):
        ppl.model(text).given(a=0, b=1, d=1).infer("d")
    with pytest.raises(ppl.ImpossibleEvidence, match="this field is impossible"):
        ppl.model(QUEENS).given(n=3).infer()


def test_nine_queens_are_counted_though_their_clique_is_past_the_memory():
    model = ppl.model(QUEENS).given(n=9)
    post = model.infer(memory="20MB")
    assert post.exact and post.method == METHODS["search"]
    np.testing.assert_allclose(post["q"].probs[0] * 352, [28, 30, 47, 44, 54, 44, 47, 30, 28])
    assert math.exp(model.log_partition(memory="20MB")) == pytest.approx(352)


def test_a_cutset_keeps_within_the_memory():
    rng = np.random.default_rng(0)
    model = ppl.model(DENSE).given(n=19, h=rng.normal(size=19), J=rng.normal(0, 0.3, (19, 19)))
    expected = model.infer()["x"].probs
    assert model.explain().bytes > 3e6
    assert "once for each of the" in model.explain(memory="1MB").reason
    tracemalloc.start()
    post = model.infer(memory="1MB")
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert post.exact and post.method == METHODS["cutset"] and peak < 1.5e6
    np.testing.assert_allclose(post["x"].probs, expected)


def test_a_dense_model_past_the_budget_of_work_is_declined_with_no_search(monkeypatch):
    monkeypatch.setattr(choosing, "Residual", None)
    rng = np.random.default_rng(0)
    plan = (
        ppl.model(DENSE + "; y[i] = x[i] and x[0]")
        .given(n=45, h=np.zeros(45), J=rng.normal(0, 0.01, (45, 45)))
        .explain()
    )
    assert not plan.exact and "too few tables have zeros" in plan.declined["conditioning"]


def test_a_search_gives_up_at_its_budgets(monkeypatch):
    model = ppl.model(QUEENS).given(n=14)
    assert "the trace of the search passes" in model.explain(memory="1.1MB").declined["conditioning"]
    monkeypatch.setattr(method, "_SEARCH_WORK", 1e5)
    assert "does not end within 5,000 steps" in model.explain().declined["conditioning"]


def test_a_dear_elimination_gives_way():
    plan = ppl.model(QUEENS).given(n=9).explain(memory="100GB")
    assert plan.method == METHODS["search"] and "it would take" in plan.declined["junction tree"]


def test_a_dear_query_gives_way_before_it_is_run(monkeypatch):
    monkeypatch.setattr(Workspace, "run", lambda *_: pytest.fail("an elimination was run"))
    model = ppl.model(QUEENS).given(n=10)
    assert model.query("E(q[0] * (q[0] == 4))", memory="100GB") == pytest.approx(4 * 92 / 724)
    assert math.exp(model.log_partition(memory="100GB")) == pytest.approx(724)


def test_a_dear_query_that_nothing_beats_is_run_or_estimated(monkeypatch):
    for module in ("asking", "elimination.budget", "elimination.method"):
        monkeypatch.setattr(f"ppl.infer.{module}.DEAR_WORK", -1)
    model = ppl.model("plate i in 40; x[i] ~ Bernoulli(0.5); y ~ Bernoulli(0.2 + 0.6 * x[0]); observe y = 1")
    assert model.query("P(x[0])") == pytest.approx(0.8)
    with pytest.warns(ppl.ModelWarning, match="estimated"):
        assert model.query("P(sum(x[i] * sqrt(i + 2) for i) > 0.5)", seed=0) == pytest.approx(1)


def test_a_deterministic_grid_is_propagated_before_any_long_search_for_an_order(reference, monkeypatch):
    monkeypatch.setattr(VariableElimination, "_plan_stages", lambda *_: pytest.fail("an order was searched for"))
    post = ppl.load(reference / "hard" / "grid_90_24.uai.gz").infer()
    assert post.exact and post.log_evidence / math.log(10) == pytest.approx(-2.876192, abs=1e-6)


@pytest.mark.slow
def test_a_pedigree_whose_rows_do_not_sum_to_one_has_its_weight(reference):
    model = ppl.load(reference / "hard" / "pedigree1.uai.gz")
    assert model.log_partition() + model.log_evidence() == pytest.approx(-41.290, abs=1e-3)
