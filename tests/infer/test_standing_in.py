"""When "auto" takes a deterministic approximation. A made-up one shows the rule apart from any method."""

import sys
import types

import numpy as np
import pytest

import ppl
from ppl.infer import planner, standing_in
from ppl.infer.marginals import Sampled
from ppl.infer.notices import Failure
from ppl.infer.plan import Description, Method, Plan
from ppl.infer.result import MarginalsResult, approximate_method

GUESS = approximate_method("guessing")
ROBUST = "m ~ Normal(0, 1); y[i] ~ StudentT(4, m, 1)"


@pytest.fixture
def guessing(monkeypatch):
    """Makes the only approximation one that says N(0, 0.01²), with the warnings in the list that is returned."""
    warnings = []

    class Guessing(Method):
        title = "guessing"
        is_approximation = True

        def could_take_over(self, problem, query):
            return True

        def plan(self, problem, query, context):
            def marginal(name):
                return Sampled(problem.graph.nodes[name], np.array([-0.01, 0.01]))

            return Plan(GUESS, lambda: MarginalsResult(GUESS, marginal, None, warnings), lambda: Description("a guess"))

    monkeypatch.setitem(sys.modules, "ppl.infer.guessing", types.SimpleNamespace(Guessing=Guessing))
    monkeypatch.setattr(planner, "_STAND_INS", [planner.Listed("guess", "guessing:Guessing", stands_in=True)])
    yield warnings
    planner.load.cache_clear()


@pytest.fixture
def small(monkeypatch):
    """A small model, and a budget that it is past."""
    monkeypatch.setattr(standing_in, "MOST_SAMPLING_WORK", 1e5)
    return ppl.model(ROBUST).given(y=[1.0, 2.0, 1.5])


def test_the_budget_lies_between_ordinary_and_large_data(guessing):
    assert ppl.model(ROBUST).given(y=np.zeros(20_000)).explain().method == "NUTS"
    plan = ppl.model(ROBUST).given(y=np.zeros(200_000)).explain()
    assert plan.method == "guessing" and "past the budget of 20 billion" in plan.reason and "NUTS" in plan.declined
    assert plan.reason.endswith('unless its check passes, "auto" runs NUTS')


def test_an_approximation_that_passes_is_taken_with_a_warning(guessing, small):
    with pytest.warns(ppl.ModelWarning, match="guessing was used, since NUTS would compute"):
        assert small.infer().method == "guessing"


@pytest.mark.parametrize("kind", [Failure, str])
def test_the_sampler_runs_if_the_check_fails_or_falls_short(guessing, small, kind):
    guessing.append(kind("it is a wild guess; think"))
    post = small.infer(seed=0)
    assert post.method == "NUTS" and post.warnings == ["guessing was tried first, but it is a wild guess"]


@pytest.mark.slow
def test_whoever_sets_up_chains_gets_them(guessing, small):
    assert small.explain(chains=2).method == "NUTS"


def test_an_approximation_stands_in_for_chains_that_do_not_fit_in_memory(guessing):
    assert ppl.model(ROBUST).given(y=[1.0]).explain(memory="100kB").method == "guessing"


def test_after_a_failure_an_approximation_must_reach_where_the_chains_went(guessing):
    ridge = ppl.model("a ~ Flat(); b ~ Flat(); y ~ Logistic(a + b, 1)").given(y=1)
    with pytest.raises(ppl.Unreliable) as caught:
        ridge.infer(seed=0, max_depth=4, draws=200)
    assert caught.value.result.method == "NUTS"


def test_slice_sampling_counts_each_evaluation_and_its_later_rounds(guessing):
    games = ppl.model("s[p] ~ Normal(0, 2); a[g] ~ Normal(s[w[g]], 1); b[g] ~ Normal(s[l[g]], 1); observe a[g] > b[g]")
    for count, method in ((500, "Gibbs sampling"), (8000, "guessing")):
        assert games.given(w=np.arange(count) % 100, l=np.arange(1, count + 1) % 100).explain().method == method


@pytest.mark.slow
def test_a_row_counts_for_more_if_it_has_a_special_function(guessing):
    for link, method in (("sigmoid", "NUTS"), ("normal_cdf", "guessing")):
        model = ppl.model(f"m ~ Normal(0, 1); y[i] ~ Bernoulli({link}(m * x[i]))")
        assert model.given(x=np.linspace(0, 1, 30_000), y=np.ones(30_000)).explain().method == method
