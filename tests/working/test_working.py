"""The working that `steps=True` shows: against tables worked by hand, and against `infer` on random models."""

import itertools
import json
import os
import pickle
import re
import tracemalloc

import numpy as np
import pytest
from conftest import ROOT
from generator import RandomModel
from numpy.testing import assert_allclose

import ppl
from ppl.cli import main

STUDENT_FILE = str(ROOT / "examples" / "student.ppl")
STUDENT = ppl.load(STUDENT_FILE)
BOOKS_ORDER = list("CDIHGSL")
UMBRELLA = ppl.model("""
    rain[0] ~ Bernoulli(0.5)
    rain[t] ~ Table(rain[t-1]) {0: 0.3; 1: 0.7}
    umbrella[t] ~ Table(rain[t]) {0: 0.2; 1: 0.9}
""")
WALK = ppl.model("x[0] ~ Normal(0, 1); x[t] ~ Normal(x[t-1], 1); y[t] ~ Normal(x[t], 1)")
SEEDS = range(*map(int, os.environ.get("PPL_TEST_SEEDS", "0:6").split(":")))


def blocks(result, title=""):
    """The tables and the quantities of the sections whose titles start in some way."""
    sections = [section for section in result.steps.sections if section["title"].startswith(title)]
    return [block for section in sections for block in section["blocks"] if "name" in block]


def numbers(block):
    return np.array(block["values"] if block["kind"] == "table" else block["value"])


def check(result, expected, title="", **tolerance):
    by_name = {block["name"]: block for block in blocks(result, title)}
    for name, values in expected.items():
        assert_allclose(numbers(by_name[name]).ravel(), np.ravel(values), **tolerance, err_msg=name)


def test_the_student_network_by_hand():
    plan = STUDENT.explain("J", steps=True, order=BOOKS_ORDER)
    assert [f"{block['name']} = {block['formula']}" for block in blocks(plan, "Step")] == [
        "tau_1(D) = sum_C P(C) P(D | C)",
        "tau_2(I, G) = sum_D P(G | I, D) tau_1(D)",
        "tau_3(S, G) = sum_I P(I) P(S | I) tau_2(I, G)",
        "tau_4(G, J) = sum_H P(H | G, J)",
        "tau_5(L, S, J) = sum_G P(L | G) tau_3(S, G) tau_4(G, J)",
        "tau_6(L, J) = sum_S P(J | L, S) tau_5(L, S, J)",
        "tau_7(J) = sum_L tau_6(L, J)",
    ]
    by_hand = {
        "tau_1(D)": [0.6, 0.4],
        "tau_2(I, G)": [[0.2, 0.34, 0.46], [0.74, 0.168, 0.092]],
        "tau_3(S, G)": [[0.1774, 0.23618, 0.31142], [0.1846, 0.05222, 0.03818]],
        "tau_4(G, J)": np.ones(6),
        "tau_5(L, S, J)": np.repeat([0.4205178, 0.0771462, 0.3044822, 0.1978538], 2),
        "tau_6(L, J)": [[0.41703912, 0.08062488], [0.14157826, 0.36075774]],
        "P(J)": [0.55861738, 0.44138262],
    }
    check(plan, by_hand)
    assert "tau_1(D = 0) = 0.5 * 0.4 + 0.5 * 0.8 = 0.6" in str(plan)


def test_evidence_is_reduced_first_and_normalised_last():
    plan = STUDENT.given(G=3).explain("I", steps=True)
    by_hand = {
        "P(G = 3 | I, D)": [[0.3, 0.7], [0.02, 0.2]],
        "P(I, G = 3)": [0.322, 0.0276],
        "P(G = 3)": 0.3496,
        "P(I | G = 3)": [0.322 / 0.3496, 0.0276 / 0.3496],  # the book's 0.079
    }
    check(plan, by_hand)
    assert re.search("barren.*`S`, `L`, `J` and `H`", str(plan))


def test_the_students_junction_tree_is_the_books_and_is_the_one_drawn():
    plan = STUDENT.given(I=1, H=0).explain(steps=True, order=BOOKS_ORDER)
    assert cliques(plan) == [set("CD"), set("DIG"), set("GIS"), set("GHJ"), set("GJLS")]
    by_hand = {
        "delta_1->2(D)": [0.6, 0.4],
        "delta_2->3(G)": [0.74, 0.168, 0.092],
        "delta_3->5(G, S)": np.outer([0.74, 0.168, 0.092], [0.06, 0.24]),
        "delta_5->3(G, S)": [[0.28, 0.156], [0.5, 0.33], [0.8475, 0.648]],
        "delta_3->2(G)": [0.05424, 0.1092, 0.20637],
    }
    check(plan, by_hand)


def cliques(plan):
    return [set(members.split(", ")) for members in re.findall(r"C_\d+ = \{(.*?)\}", str(plan))]


@pytest.mark.parametrize("order", [[], BOOKS_ORDER, ["G"], list("GISLHCD")])
@pytest.mark.parametrize("event", ["", "observe C + S + H > 1"])
def test_the_cliques_drawn_are_those_worked(order, event):
    model = ppl.model(f"{STUDENT}\n{event}")
    drawn = {
        frozenset(members.split(", "))
        for members in re.findall(r'"\{(.*?)\}"', model.draw(view="cliques", order=order).dot)
    }
    assert drawn == set(map(frozenset, cliques(model.explain(steps=True, order=order))))
    assert (set("GIDLJH") in drawn) == (order[:1] == ["G"])


def test_the_umbrella_by_hand():
    plan = UMBRELLA.given(umbrella=[1, 1]).explain(steps=True)
    by_hand = {
        "alpha_t(j)": [[0.1, 0.45], [0.041, 0.3105]],
        "P(umbrella[0] = 1, umbrella[1] = 1)": 0.3515,
        "beta_t(j)": [[0.41, 0.69], [1, 1]],
        "delta_t(j)": [[0.1, 0.45], [0.027, 0.2835]],
    }
    check(plan, by_hand)
    check(plan, {"P(rain = j | the evidence up to t)": [[0.182, 0.818], [0.117, 0.883]]}, atol=5e-4)
    assert_allclose(numbers(blocks(plan, "Smoothed")[0])[:, 1], [0.883, 0.883], atol=5e-4)


def test_viterbi_on_five_days_of_the_umbrella():
    plan = UMBRELLA.given(umbrella=[1, 1, 0, 1, 1]).explain(steps="map")
    delta, _, path, _ = blocks(plan, "Viterbi")
    assert_allclose(numbers(delta)[:, 1] / 0.55, [0.8182, 0.5155, 0.0361, 0.0334, 0.0210], atol=5e-5)
    assert numbers(path).ravel().tolist() == list("11011")
    assert not blocks(plan, "Forward")
    assert not blocks(UMBRELLA.given(umbrella=[1, 1]).explain(steps=True, filter="t"), "Backward")


def test_an_order_of_cells_and_of_whole_plates():
    model = UMBRELLA.given(umbrella=[1, 1, 0, 1])
    plan = model.explain("rain[1]", steps=True, order=["rain[last]", "rain"])
    assert re.findall(r"sum out (\S+)", str(plan)) == ["rain[3]", "rain[0]", "rain[2]"]
    assert_allclose(numbers(blocks(plan)[-1]).ravel(), model.infer()["rain"].probs[1])


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"order": ["K"]}, "which the model lacks"),
        ({"order": ["C", "D", "C"]}, "has `C` twice"),
        ({"order": ["J", "C"]}, "is asked about"),
        ({"order": ["C[1]"]}, "too many subscripts"),
        ({"order": ["J", "C"], "steps": "map"}, "before `C` is summed out"),
        ({"steps": "junction tree"}, "junction-tree"),
    ],
)
def test_a_bad_request_is_an_error(keywords, message):
    with pytest.raises(ppl.ModelError, match=message):
        STUDENT.explain("J", **{"steps": True} | keywords)


def test_impossible_evidence_is_the_error_that_infer_gives():
    with pytest.raises(ppl.ImpossibleEvidence):
        ppl.model("a ~ Bernoulli(0.5); b ~ Bernoulli(0); c = a and b").given(c=1).explain("a", steps=True)


def test_a_field_has_its_partition_function():
    ring = ppl.load(ROOT / "examples" / "potentials.ppl")
    check(ring.explain(steps="elimination"), {"Z": 82})
    check(ring.given(b=1).explain("a", steps=True), {"Z(a, b = 1)": [13, 28], "Z": 82, "P(b = 1)": 0.5})


def test_a_field_with_an_unknown_parent_is_divided_by_its_z():
    model = ppl.model("p ~ Bernoulli(0.5); var a: bool; var b: bool; factor log(3) * p * (a == b)")
    check(model.given(a=1, b=1).explain("p", steps=True), {"1/Z_1(p)": [1 / 4, 1 / 8], "P(a = 1, b = 1)": 5 / 16})


def test_the_kalman_filter_by_hand():
    plan = WALK.given(y=[2.0, 6.0]).explain(steps=True)
    second = {"prediction: m-": 1, "prediction: P-": 1.5, "gain: K": 0.6, "update: m": 4, "update: P": 0.6}
    check(plan, second, "Filter at t = 1")
    check(plan, {"gain: G": 1 / 3, "smoothed: m*": 2, "smoothed: P*": 0.4}, "Smooth at t = 0")


def test_conjugate_updates_by_hand():
    coin = ppl.model("p ~ Beta(2, 3); x[i] ~ Bernoulli(p)").given(x=[1, 1, None, 0, 1])
    check(coin.explain(steps=True), {"a": [2, 3, 5], "b": [3, 1, 4]})
    die = ppl.model("p ~ Dirichlet([1, 1, 2]); x[i] ~ Categorical(p)").given(x=[0, 2, 2])
    assert numbers(blocks(die.explain(steps=True))[0]).tolist() == [[1, 1, 2], [1, 0, 1], [2, 2, 4]]
    mean = ppl.model("mu ~ Normal(1, 1); y[i] ~ Normal(mu, 2)").given(y=[2, 4, 6, 8])
    check(mean.explain(steps=True), {"statistic: J": 1, "statistic: h": 5, "posterior: P": 0.5, "posterior: m": 3})
    both = ppl.model("v ~ InverseGamma(2, 1); mu ~ Normal(0, sqrt(v)); y[i] ~ Normal(mu, sqrt(v))").given(y=[1, 2, 5])
    by_hand = {"weight": [1, 3, 4], "mean": [0, 8, 2], "shape": [2, 1.5, 3.5], "scale": [1, 7, 8]}
    check(both.explain(steps=True), by_hand)


def test_counting_by_hand():
    model = ppl.model("param p: unit; param m: real; param s: positive; x[i] ~ Bernoulli(p); y[i] ~ Normal(m, s)")
    fit = model.given(x=[1, 0, 1, 1], y=[1, 3, 5, 7]).fit(steps=True, pseudocount=1)
    check(fit, {"p": [3, 4, 4 / 6], "m": [4, 16, 4], "s": [4, 5**0.5]})
    assert "(successes + 1) / (trials + 2)" in repr(fit)


def test_em_by_hand_and_against_its_history():
    model = ppl.model("param p: unit = 0.5; z[i] ~ Bernoulli(p); x[i] ~ Table(z[i]) {0: 0.2; 1: 0.6}")
    fit = model.given(x=[1, 1, 0, 0, 0, 0]).fit("p", steps=True, restarts=1)
    # A 1 is 3/4 of a success, and a 0 is 1/3.
    assert_allclose(numbers(blocks(fit, "Iteration")[1]).ravel(), [17 / 6, 6, 17 / 36])
    logs = [block["value"] for block in blocks(fit, "Iteration") if block["name"] == "log likelihood"]
    assert_allclose(logs, fit.history[:10])
    assert "Cut short" in repr(fit)


def test_em_for_a_mixture_shows_the_run_that_won():
    model = ppl.model("""
        plate k in 2; param w: simplex[k]; param mu[k]: real
        z[i] ~ Categorical(w); x[i] ~ Normal(mu[z[i]], 2)
    """)
    fit = model.given(x=[-3, -2, -2.5, 1, 4, 5, 6.0]).fit(steps=True, seed=1)
    logs = [block["value"] for block in blocks(fit, "Iteration") if block["name"] == "log likelihood"]
    assert_allclose(logs, fit.history[: len(logs)])
    for block in blocks(fit, "Iteration"):
        if block["name"] == "mu":
            count, total, mean = numbers(block).T
            assert_allclose([count.sum(), *total / count], [7, *mean])


def test_what_has_no_working_says_so():
    sampled = ppl.model("a ~ Normal(0, 1); y ~ Bernoulli(sigmoid(a))").given(y=1)
    assert "no working to show: the answer is an estimate" in str(sampled.explain(steps=True))
    regression = ppl.model("param w: real; y[i] ~ Bernoulli(sigmoid(w * x[i]))").given(x=[1, 2, -1], y=[1, 0, 0])
    assert "no working to show for `w`" in repr(regression.fit(steps=True))
    tiny = ppl.model("z ~ Bernoulli(0.5); x[i] ~ Normal(z, 1)").given(x=[30, 31, -30])
    assert "too small or too large" in str(tiny.explain(steps=True))


def test_lost_digits_are_never_shown_as_an_answer():
    vague = ppl.model("x[0] ~ Normal(0, 1e9); x[t] ~ Normal(x[t-1], 1); y[t] ~ Normal(x[t], 1)").given(y=[1, 2])
    assert "loses its digits" in str(vague.explain(steps=True))


def test_steps_is_no_number_of_iterations():
    with pytest.raises(ppl.ModelError, match="True or False"):
        ppl.load(ROOT / "examples" / "missing.ppl").fit(steps=5)


def test_what_is_large_is_cut_short():
    seen = np.random.default_rng(0).integers(0, 2, 1200)
    model = UMBRELLA.given(umbrella=seen)
    plan = model.explain(steps=True)
    assert "Cut short: 1,187 rows" in str(plan) and len(str(plan)) < 10_000
    check(plan, {"log P(evidence)": model.log_evidence()})
    assert "Nor is the smoother" in str(WALK.given(y=np.zeros(5000)).explain(steps=True))


def test_a_wide_order_is_refused_before_its_table_is_made():
    star = ppl.model("z ~ Bernoulli(0.5); x[i] ~ Bernoulli(0.2 + z / 2); plate i in 60")
    tracemalloc.start()
    plan = star.explain(steps="junction-tree", order=["z"], method="exact")
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert "too many to write out" in str(plan) and peak < 1e8


def test_labels_stay_text():
    labels = ["$$<b>x</b>", "\\end{array} & *y* _z_\x1b[0m"]
    model = ppl.model("a ~ Categorical(w); b[k] ~ Bernoulli(w[k])")
    plan = model.given(w=dict.fromkeys(labels, 0.5)).explain(steps="map")
    markdown = plan._repr_markdown_()
    assert "<b>" not in markdown and "\x1b" not in markdown + str(plan) and plan._repr_html_() is None
    assert markdown.count(r"\begin{array}") == markdown.count(r"\end{array}")
    for paragraph in markdown.split("\n\n"):
        assert paragraph.count("$$") == 2 * paragraph.startswith("$$")


def test_a_working_survives_a_pickle():
    plan = STUDENT.explain("G", steps=True)
    assert pickle.loads(pickle.dumps(plan)) == plan
    assert pickle.loads(pickle.dumps(plan.steps)) == plan.steps
    fit = ppl.load(ROOT / "examples" / "counting.ppl").fit(steps=True)
    assert pickle.loads(pickle.dumps(fit)).steps == fit.steps


def test_the_commands(capsys, tmp_path):
    def run(*words):
        assert main(words) == 0
        return capsys.readouterr().out

    record = json.loads(run("explain", STUDENT_FILE, "--steps", "--order", "C, D", "--json"))
    assert record["steps"] == STUDENT.explain("J", steps=True, order=["C", "D"]).steps.sections
    assert "steps" not in json.loads(run("explain", STUDENT_FILE, "--json"))
    assert "Trace back" in run("explain", STUDENT_FILE, "--steps-of", "map")
    assert run("draw", STUDENT_FILE, "--view", "cliques", "--order", "G") != run(
        "draw", STUDENT_FILE, "--view", "cliques"
    )
    assert json.loads(run("fit", str(ROOT / "examples" / "counting.ppl"), "--steps", "--json"))["steps"]

    grid = tmp_path / "grid.ppl"
    grid.write_text("plate r in 2, c in 2; var s[r, c]: bool; factor s[r, c] * s[r+1, c]")
    printed = run("explain", str(grid), "s[0, 0]", "--steps", "--order", "s[1, 1],s[1,0]")
    assert "The order: s[1, 1], s[1, 0], s[0, 1]" in printed


# Random models


def random_model(seed, **recipe):
    """A model whose evidence is possible."""
    for retry in itertools.count():
        case = RandomModel(seed + retry * 10**9, **recipe)
        model = ppl.model(case.text).given(case.data)
        if case.world().weight.any():
            return case, model


@pytest.mark.filterwarnings("ignore::ppl.ModelWarning")
@pytest.mark.parametrize("seed", SEEDS)
def test_every_finite_working_ends_in_the_answer_of_infer(seed):
    recipes = [{}, {"sorts": ["finite", "field"]}, {"steps": 4, "causal": True}]
    case, model = random_model(seed, room=500, **recipes[seed % 3])
    names = [variable.name for variable in case.variables if variable.labels]
    graph = model.graph()
    cells = [cell for cell, marks in graph.nodes(data=True) if marks["name"] in names and not marks["observed"]]
    if not cells:
        return
    rng = np.random.default_rng(seed)
    asked, *order = rng.permutation(cells).tolist()[:4]
    posterior = model.infer(*cells)

    plan = model.explain(asked, steps="elimination", order=order)
    assert_allclose(numbers(blocks(plan)[-1]).ravel(), posterior[asked].probs, atol=1e-12)

    marginals = blocks(model.explain(*cells[:20], steps="junction-tree", order=order), "The marginals")
    for cell, block in zip(cells[:20], marginals[-len(cells[:20]) :], strict=True):
        assert_allclose(numbers(block).ravel(), posterior[cell].probs, atol=1e-12)

    summed = [cell for cell in cells if cell not in (asked, *order)]
    traceback = str(model.explain(asked, *order, steps="map", order=summed[:1])).partition("Trace back")[2]
    values = re.findall(r"^  (\w+(?:\[.*?\])?) = (\S+)", traceback, re.M)[: 1 + len(order)]
    chosen = {cell: value if value.isalpha() else float(value) for cell, value in values}
    if summed:  # or else it may be a whole chain, whose working is Viterbi's
        assert_allclose(model.given(chosen).log_evidence(), model.map(asked, *order).log_prob)


@pytest.mark.parametrize("seed", SEEDS)
def test_a_chains_working_ends_in_the_answer_of_infer(seed):
    rng = np.random.default_rng(seed)
    model = ppl.model("""
        a[0] ~ Bernoulli(0.3); a[t] ~ Bernoulli(p[a[t-1], b[t-1]])
        b[t] ~ Categorical(q[a[t]]); y[t] ~ Normal(a[t] + b[t], 1)
    """)
    y = np.where(rng.random(6) < 0.3, np.nan, rng.normal(1, 1, 6))
    known = np.where(np.arange(6) == seed % 6, 1, np.nan)
    model = model.given(p=rng.random((2, 3)), q=rng.dirichlet(np.ones(3), 2), y=y, b=known)
    plan = model.explain(steps=True)
    _, a, b = blocks(plan, "Smoothed")
    assert_allclose(numbers(a), model.infer()["a"].probs, atol=1e-12)
    assert_allclose(numbers(b), model.infer()["b"].probs, atol=1e-12)
    filtered = numbers(blocks(plan, "Forward")[1]).reshape(6, 2, 3).sum(axis=2)
    assert_allclose(filtered, model.infer("a", filter="t")["a"].probs, atol=1e-12)
    path = np.array([state.split(", ") for state in numbers(blocks(plan, "Viterbi")[2]).ravel()], dtype=int)
    of_path = model.given(a=path[:, 0], b=path[:, 1]).log_evidence()  # steps with no evidence can make paths tie
    assert_allclose(of_path, model.map("a", "b").log_prob)


@pytest.mark.filterwarnings("ignore::ppl.ModelWarning")
@pytest.mark.parametrize("seed", SEEDS)
def test_a_gaussian_working_ends_in_the_answer_of_infer(seed):
    _, model = random_model(seed, sorts=["gaussian"], **[{}, {"steps": 5, "causal": True}][seed % 2])
    plan = model.explain(steps=True)
    assert blocks(plan, "The answer") or re.search("starts from a normal prior|nothing that is asked", str(plan))
    for answer in blocks(plan, "The answer"):
        cells = [cell for (cell,) in answer["rows"]]
        posterior = model.infer(*cells) if cells else {}
        for cell, (mean, sd) in zip(cells, answer["values"], strict=True):
            assert_allclose([mean, sd], [posterior[cell].mean, posterior[cell].sd], atol=1e-6)
