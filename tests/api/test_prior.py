"""`Model.prior`: no evidence is left, the cells keep their labels, and new rows take the place of the old."""

import pickle

import numpy as np
import pandas as pd
import pytest

import ppl

MEAN = "mu ~ Normal(1, 2); y[i] ~ Normal(mu, 1)"
LINE = "b ~ Normal(1, 2); y[i] ~ Normal(b * x[i], 1)"
CHAIN = """
z[s, 0] ~ Bernoulli(0.2); z[s, t] ~ Bernoulli(0.1 + 0.6 * z[s, t-1]); y[s, t] ~ Normal(z[s, t], 1)
"""
DAYS = pd.date_range("2024-01-01", periods=3)
LONG = pd.DataFrame({"id": list("aaab"), "day": [1, 2, 3, 2], "y": [1.0, 2, 3, 4]})

OBSERVED = {
    "values": lambda: ppl.model(MEAN).given(y=[5, 6, 7]),
    "labelled rows": lambda: ppl.model(MEAN).given(y={"b": 5, "a": 6}),
    "an open size": lambda: ppl.model(MEAN + "; plate i in 1..n").given(y=[5, 6, 7]),
    "written": lambda: ppl.model(MEAN + "; observe y = [5, missing, 7]"),
    "cells": lambda: ppl.model(MEAN + "; plate i in 3; observe y[0] = 4").given({"y[1]": 5}),
    "a formula": lambda: ppl.model(MEAN + "; observe y[i] = u[i] - v[i]").given(u={"p": 3, "q": 4}, v=[1, 1]),
    "censored": lambda: ppl.model(MEAN + "; observe y[i] > c[i] where c[i] > 0").given(c=[0, 9], y=[5, None]),
    "a factor": lambda: ppl.model(MEAN + "; observe factor -mu^2").given(y=[5]),
    "in a def": lambda: ppl.model(
        "def Seen(m, v) { e ~ Normal(m, 1); observe e = v; return e }\nmu ~ Normal(1, 2); y[i] ~ Seen(mu, v[i])"
    ).given(v=[5, 6]),
    "dates": lambda: ppl.model(MEAN + "; d[i] = y[i] - y[i-1] where i > first").given(y=pd.Series([5, 6, 7], DAYS)),
    "cases": lambda: ppl.model(MEAN.replace("[i]", "")).cases({"y": [5, 6, 7]}, shared=["mu"]),
    "a key beside": lambda: ppl.model(MEAN + "; data u[i] by id").given(id=["b", "a"], u=[1, 2], y=[5, 6]),
}


@pytest.mark.parametrize("kind", OBSERVED)
def test_no_evidence_is_left_and_the_cells_stay(kind):
    observed = OBSERVED[kind]()
    cells = observed._state.require_graph().nodes["y"].axes
    for prior in (observed.prior(), observed.prior().prior(), pickle.loads(pickle.dumps(observed.prior()))):
        post = prior.infer("mu", "y")
        assert (post["mu"].mean, post["mu"].sd) == pytest.approx((1, 2))
        assert post["y"].sd == pytest.approx(np.full(cells[0].size, 5**0.5))
        assert [index.domain for index in prior._state.require_graph().nodes["y"].axes] == [cells[0].domain]
        assert "observe" not in str(prior)
        assert prior.draw().dot


@pytest.mark.parametrize("kind", [kind for kind in OBSERVED if kind != "cases"])
def test_a_saved_prior_has_the_same_cells(kind, tmp_path):
    prior = OBSERVED[kind]().prior()
    prior.save(tmp_path / "prior.ppl")
    assert ppl.load(tmp_path / "prior.ppl").infer("y")["y"].sd == pytest.approx(prior.infer("y")["y"].sd)


def test_inputs_pins_interventions_and_potentials_stay():
    text = "param m; var a: bool; factor m * a; b ~ Bernoulli(0.5); y[i] ~ Normal(a + b * x[i], 1)"
    prior = ppl.model(text).given(m=np.log(3), x=[1, 2], y=[9, 9]).do(b=1).prior()
    assert prior.infer("y")["y"].mean == pytest.approx([1.75, 2.75])


def test_a_factor_that_makes_a_defs_distribution_stays():
    text = "def Tilted(p) { v ~ Bernoulli(0.5); w = 1 - v; observe factor log(w + 3 * (1 - w)) - log(2); return v }"
    prior = ppl.model(text + "\ny[i] ~ Tilted(0)").given(y=[0, 0]).prior()
    assert prior.infer("y")["y"].prob(1) == pytest.approx([0.75, 0.75])


def test_cells_that_no_line_defines_are_inputs():
    text = "y[t] ~ Normal(y[t-1], 1) where t > 0"
    for observed in (ppl.model(text).given(y=[10, 0, 0]), ppl.model(text + "; plate t in 3; observe y[0] = 10")):
        y = observed.prior().infer("y")["y"]
        assert y.mean == pytest.approx([10, 10, 10])
        assert y.sd == pytest.approx([0, 1, 2**0.5])


def test_text_labels_stay_beside_new_data_that_lacks_one():
    model = ppl.model("p ~ Dirichlet(ones(k)); y[i] ~ Categorical(p)")
    prior = model.given(y=["a", "b", "c", "c"]).prior()
    assert prior.infer("p")["p"].mean == pytest.approx([1 / 3] * 3)
    assert prior.given(y=["c", "a"]).infer("p")["p"].mean == pytest.approx([2 / 5, 1 / 5, 2 / 5])


@pytest.mark.parametrize("new", [[3.0], [3.0, 4.0], [3.0, 4.0, 5.0], {"u": 3.0, "v": 4.0}])
def test_new_rows_take_the_place_of_the_old(new):
    prior = ppl.model(LINE).given(x=[1, 2], y={"a": 5, "b": 6}).prior()
    fresh = ppl.model(LINE).given(x=new).infer("y")["y"]
    for model in (prior.given(x=new), pickle.loads(pickle.dumps(prior.given(x=new))), prior.given(x=new).prior()):
        y = model.infer("y")["y"]
        assert y.mean == pytest.approx(fresh.mean)
        assert y.coords == fresh.coords


def test_other_outcomes_and_sizes_take_the_place_of_the_old():
    prior = ppl.model(MEAN + "; w[i] ~ Normal(mu, 1); plate i in n").given(y=[5, 6, 7], w=[1, 1, 1]).prior()
    assert prior.given(y=[6]).infer("mu")["mu"].mean == pytest.approx(5)
    assert prior.given(n=5).sample(2)["w"].shape == (2, 5)


def test_a_plate_that_the_new_rows_lack_keeps_its_labels():
    model = ppl.model("a[p] ~ Normal(0, 1); y[p, g] ~ Normal(a[p] + x[g], 1)")
    prior = model.given(x=[0, 1], y={"ann": [1, 2], "bo": [3, 4]}).prior()
    y = prior.given(x=[1, 2, 3]).infer("y")["y"]
    assert list(y.coords["p"]) == ["ann", "bo"]
    assert y.mean == pytest.approx(np.array([[1, 2, 3]] * 2))


def test_sequences_keep_their_lengths():
    lists = ppl.model(CHAIN).given(y=[[1, 2, 3], [4]]).prior()
    keyed = ppl.model(CHAIN.replace("0]", "first]") + "data y[s, t] by id, day").given(LONG).prior()
    nan = np.nan
    assert lists.infer("y")["y"].mean == pytest.approx(np.array([[0.2, 0.22, 0.232], [0.2, nan, nan]]), nan_ok=True)
    assert keyed.infer("y")["y"].mean == pytest.approx(np.array([[0.2, 0.22, 0.232], [nan, 0.2, nan]]), nan_ok=True)
    for new in ([[1], [2, 3], [4]], [[1, 2, 3], [4, 5, 6]], [[1], [2, 3, 4]]):
        assert lists.given(y=new).log_evidence() == pytest.approx(ppl.model(CHAIN).given(y=new).log_evidence())


def test_cases_give_way_to_new_ones():
    prior = ppl.model("b ~ Normal(1, 2); y ~ Normal(b * x, 1)").cases({"x": [1, 2], "y": [9, 9]}, shared=["b"]).prior()
    assert prior.infer("y")["y"].mean == pytest.approx([1, 2])
    assert prior.cases({"x": [3, 4, 5]}).infer("y")["y"].mean == pytest.approx([3, 4, 5])
    assert prior.given(x=[3, 4, 5]).infer("y")["y"].mean == pytest.approx([3, 4, 5])
    assert prior.given(x=3).infer("y")["y"].mean == pytest.approx(3)
    assert prior.given(y=[2, 4]).infer("b")["b"].mean == pytest.approx((0.25 + 10) / 5.25)
    assert prior.cases({"x": [1, 2], "y": [2, 4]}).infer("b")["b"].mean == pytest.approx((0.25 + 10) / 5.25)


def test_a_fitted_network_answers_for_one_new_case(tmp_path):
    table = {"a": ["u", "u", "u", "v"], "b": ["no", "yes", "yes", "no"]}
    prior = ppl.model("a ~ Table(); b ~ Table(a)").cases(table).fit().model.prior()
    assert prior.sample(5)["b"].shape == (5, 4)
    assert prior.given(b="no").query('P(a = "u")') == pytest.approx(0.5)
    assert prior.to_markov().query('P(b = "no")') == pytest.approx([0.5] * 4)
    prior.save(tmp_path / "net.ppl")
    assert ppl.load(tmp_path / "net.ppl").query('P(b = "no")') == pytest.approx(0.5)


def test_a_model_that_still_lacks_data_has_a_prior():
    prior = ppl.model("param m; y[i] ~ Normal(m, 1)").given(y=[1, 2, 3]).prior()
    assert prior.given(m=4).infer("y")["y"].mean == pytest.approx([4, 4, 4])
