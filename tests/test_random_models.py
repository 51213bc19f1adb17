"""A few random models through `differential.py`, and the smallest models that show the faults it has found."""

import collections
import os
import tracemalloc

import numpy as np
import pytest
from conftest import force
from differential import CHECKS, LEAST_COMPARED, RECIPES, Trial, close
from scipy import stats

import ppl
from ppl.infer.elimination.strategies import STRATEGIES

SEEDS = range(*map(int, os.environ.get("PPL_TEST_SEEDS", f"0:{3 * len(RECIPES)}").split(":")))
#: These run on every fourth model only.
COSTLY = ("gibbs", "nuts", "unrolling", "cases", "conditioning", "mean_field", "local_structure")


def is_due(seed, n, name):
    return name not in COSTLY or (seed + n) % 4 == 0


@pytest.mark.parametrize("seed", SEEDS)
def test_every_method_agrees_with_the_oracle(seed):
    trial = Trial(seed)
    for n, name in enumerate(CHECKS):
        if name not in LEAST_COMPARED and is_due(seed, n, name):
            trial.run(name)


@pytest.mark.parametrize("name", LEAST_COMPARED)
def test_a_sampler_agrees_with_the_oracle_and_seldom_warns(name):
    n = list(CHECKS).index(name)
    outcomes = collections.Counter(Trial(seed).run(name) for seed in SEEDS if is_due(seed, n, name))
    assert outcomes["compared"] >= max(1, LEAST_COMPARED[name] * (outcomes["compared"] + outcomes["warned"]))


def test_a_joint_with_an_observed_autoregression():
    model = ppl.model("x[t] ~ Normal(0, 1); y[0] ~ Normal(0, 1); y[t] ~ Normal(0.5 * y[t-1] + x[t], 1)")
    post = model.given(y=(y := np.sin(np.arange(40)))).infer()
    joint = post.joint("x[30]", "y[29]")
    close(joint.mean, [(y[30] - 0.5 * y[29]) / 2, y[29]])
    close(joint.cov, [[0.5, 0], [0, 0]])
    close(post["y"].cov, np.zeros((40, 40)))


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_finite_children_of_a_conjugate_prior_that_other_lines_read(strategy, monkeypatch):
    force(monkeypatch, strategy)
    model = ppl.model(
        "plate t in 4; p ~ Beta(1, 1); z[t] ~ Bernoulli(p); w[t] ~ Bernoulli(0.5); n ~ Poisson(1 + sum(z))"
    )
    weights = stats.poisson(1 + np.arange(5)).pmf(2) / 5  # the total is uniform
    post = model.given(n=2).infer("p", method="exact")
    close([post.log_evidence, post["p"].mean], [np.log(weights.sum()), weights @ np.arange(1, 6) / 6 / weights.sum()])


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_many_switches_of_one_gaussian(strategy, monkeypatch):
    force(monkeypatch, strategy)
    model = ppl.model("plate i in 5; z[i] ~ Bernoulli(0.3); x ~ Normal(sum(z), 3); y ~ Normal(x, 4)")
    close(model.given(y=1).log_evidence(), np.log(stats.binom(5, 0.3).pmf(range(6)) @ stats.norm(range(6), 5).pdf(1)))


def test_draws_where_nothing_reads_the_last_switch(monkeypatch):
    force(monkeypatch, STRATEGIES[-1])
    model = ppl.model("""
        z[0] ~ Bernoulli(0.5); z[t] ~ Bernoulli(0.2 + 0.6 * z[t-1]); x[t] ~ Normal(0, 1)
        y[t] ~ Normal(x[t] + (if t >= 1 then 3 * z[t-1] else 0), 1)
    """).given(y=[0, 0, 3])
    chance, draws = model.query("P(z[2] = 1)"), model.sample(2000, seed=0, method="exact")
    assert abs(draws["z"][:, 2].mean() - chance) < 4.5 * np.sqrt(0.25 / 2000)


def test_an_inequality_on_an_observed_cell_is_true_or_false():
    model = ppl.model("x ~ Normal(0, 1); z ~ Bernoulli(0.3); y ~ Normal(x, 1)").given(y=1)
    asked = ["P(y > 0, z = 1)", "P(y >= 1, z = 1)", "P(y > 1, z = 1)", "P(y < 0)", "E(x | y > 0)"]
    close([model.query(text, method="exact") for text in asked], [0.3, 0.3, 0, 0, 0.5])
    assert ppl.model("y ~ Normal(0, 1)").given(y=1).query("P(y > 1)") == 0


def test_the_mean_of_a_function_of_switches_is_exact():
    model = ppl.model("plate i in 2; z[i] ~ Bernoulli(0.5); x ~ Normal(sum(z), 3); y ~ Normal(x, 4)").given(y=1)
    weights = np.array([1, 2, 1]) * stats.norm(range(3), 5).pdf(1)
    close(model.query("E(if any(z) then 2 else 0)", method="exact"), 2 * weights[1:].sum() / weights.sum())


def test_unrolling_keeps_a_plate_of_simplexes_and_its_closed_form():
    model = ppl.model("plate i in 2, k in 3; p[i]: simplex[k] ~ Dirichlet(1); y[i] ~ Categorical(p[i])")
    post = model.given(y=[0, 2]).unroll().infer(method="exact")
    close([post["p[0]"].mean, post["p[1]"].mean], [[0.5, 0.25, 0.25], [0.25, 0.25, 0.5]])


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_an_unknown_subscript_on_a_partly_observed_variable(strategy, monkeypatch):
    force(monkeypatch, strategy)
    model = ppl.model("x[j] ~ Bernoulli(0.3); c ~ Bernoulli(0.4); y ~ Bernoulli(0.5 * x[c])").given(x=[None, 1], y=1)
    close([model.log_evidence(), model.infer()["c"].prob(1)], [np.log(0.3 * 0.5 * 0.58), 0.4 / 0.58])


def test_weighting_names_an_improper_prior_that_is_partly_observed():
    with pytest.raises(ppl.Unsupported, match="`x` has an improper prior"):
        ppl.model("x[i] ~ Flat(); y[i] ~ Normal(x[i], 1)").given(x=[1, None], y=[1, 2]).infer(method="importance")


def test_belief_propagation_below_an_observed_gaussian_field():
    model = ppl.model("var x[i]: real; factor -x[i]^2; z ~ Bernoulli(x[0])").given(x=[0.3, 1])
    close(model.infer(method="bp")["z"].prob(1), 0.3)


def test_draws_from_a_wide_chain_take_no_table_each(monkeypatch):
    force(monkeypatch, STRATEGIES[0])
    model = ppl.model(
        "plate k in 300; z[0] ~ DiscreteUniform(k); z[t] ~ Categorical(A[z[t-1]]); y[t] ~ Normal(z[t], 1)"
    )
    model = model.given(A=np.eye(300), y=[7, 7, 7])
    model.sample(1, seed=0)
    tracemalloc.start()
    draws = model.sample(20_000, seed=0)["z"]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert abs(draws.mean() - 7) < 0.02 and peak < 8 * 300 * 20_000


@pytest.mark.parametrize("read", ["s[0]", "s[1]", "s[c]", "s[0] * s[1]"])
def test_nested_plates_that_read_one_cell_of_a_variable_on_the_inner_plate(read):
    y = np.sin(np.arange(60.0)).reshape(30, 2)
    model = ppl.model(f"""
        s[j] ~ Bernoulli(0.4); c ~ Bernoulli(0.3)
        x[i, j] ~ Bernoulli(0.2 + 0.6 * {read}); y[i, j] ~ Normal(x[i, j], 1)
    """)
    on = {"s[0]": 0.4, "s[1]": 0.4, "s[c]": 0.4, "s[0] * s[1]": 0.16}[read]
    off_and_on = [((1 - p) * stats.norm.pdf(y) + p * stats.norm.pdf(y, 1)).prod() for p in (0.2, 0.8)]
    close(model.given(y=y).log_evidence(), np.log(np.dot([1 - on, on], off_and_on)))


@pytest.mark.parametrize("cells", [[["hi", "lo"], [None, None]], [[None, None], ["hi", None]], [[None] * 2] * 2])
def test_saving_labels_of_which_a_whole_row_is_missing(cells, tmp_path):
    text = 'plate i in 2, j in 2; v[i, j]: {"lo", "hi"} ~ Bernoulli(0.3)'
    ppl.model(text).given(v=np.array(cells, object)).save(tmp_path / "a.ppl")
    expected = [[{"lo": 0, "hi": 1, None: 0.3}[x] for x in row] for row in cells]
    close(ppl.load(tmp_path / "a.ppl").infer("v")["v"].prob("hi"), expected)


@pytest.mark.parametrize("test", ['v == "hi"', 'v in {"hi"}', 'match v {"hi": 1; _: 0}'])
def test_a_declared_input_is_compared_with_a_label_before_it_has_a_value(test):
    model = ppl.model(f"data v; y ~ Normal({test}, 1)")
    assert model.given(v="hi").infer()["y"].mean == 1
    with pytest.raises(ppl.ModelError, match="the input `v` has no value"):
        model.infer()


@pytest.mark.parametrize("head", ["", "data v[i]"])
def test_saving_an_input_that_lacks_a_label_which_the_text_names(head, tmp_path):
    with pytest.warns(ppl.ModelWarning, match='"hi" never occurs in the data for `v`') as caught:
        model = ppl.model(f'{head}\ny[i] ~ Normal(match v[i] {{ "hi": 1; "lo": 2; "mid": 0 }}, 1)')
        model.given(v=["lo", "mid"]).save(tmp_path / "a.ppl")
        close(ppl.load(tmp_path / "a.ppl").infer()["y"].mean, [2, 0])
    assert len(caught) == 2


def test_a_saved_model_that_names_a_label_outside_those_it_fixes_says_so(tmp_path):
    text = 'p ~ Dirichlet(1); v[i] ~ Categorical(p); y[i] ~ Normal(v[i] in {"lo", "hi"}, 1)'
    with pytest.warns(ppl.ModelWarning, match="never occurs"):
        model = ppl.model(text).given(v=["lo", "lo"])
    with pytest.warns(ppl.ModelWarning, match='needs mending before it can be used: "hi" is not a label'):
        model.save(tmp_path / "a.ppl")
