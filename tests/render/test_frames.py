"""Results as tidy data frames."""

import numpy as np
import pytest

import ppl

pytest.importorskip("pandas")
approx = pytest.approx
MODEL = """plate i in 1..2, label in {"u"}
w: {"sun", "NA"} ~ Bernoulli(0.25)
z[i] ~ Bernoulli(0.3 * i)
x[label] ~ Normal(z[1], 2)
"""


def test_a_posterior():
    frame = ppl.model(MODEL).infer().to_frame()
    assert list(frame.columns) == ["variable", "i", "label'", "label", "prob", "mean", "sd"]
    assert frame.attrs == {"method": "junction tree", "exact": True}
    assert frame["label"][:6].tolist() == ["sun", "NA", 0, 1, 0, 1] and frame["i"][2:6].tolist() == [1, 1, 2, 2]
    assert frame["prob"][:6].tolist() == approx([0.75, 0.25, 0.7, 0.3, 0.4, 0.6])
    assert frame.iloc[6].dropna().tolist() == ["x", "u", approx(0.3), approx(np.sqrt(4.21))]


def test_an_estimate_says_so():
    post = ppl.model("p ~ Beta(1, 1); y[i] ~ Bernoulli(p); plate i in 2").infer(method="nuts", seed=0)
    frame = post.to_frame()
    assert not frame.attrs["exact"] and frame["mcse"].notna().all()
    assert frame["mean"][0] == post["p"].mean and frame["prob"][1:].tolist() == post["y"].probs.ravel().tolist()


def test_a_mode():
    frame = ppl.model(MODEL).map("w", "z").to_frame()
    assert frame[["variable", "value"]].to_numpy().tolist() == [["w", "sun"], ["z", 0], ["z", 1]]


def test_draws_go_back_in_as_cases():
    model = ppl.model(MODEL)
    draws = model.sample(5, seed=0)
    frame = draws.to_frame()
    assert list(frame.columns) == ["w", "z[1]", "z[2]", 'x["u"]']
    assert model.cases(frame).log_evidence() == approx(model.cases(dict(draws)).log_evidence())


def test_each_row_has_its_own_distribution():
    model = ppl.model("p[k] ~ Beta(1, 1); y[k] ~ Binomial(5, p[k]); q ~ Dirichlet([1, 2]); z ~ Categorical(q)")
    first, second, *components = model.given(y=[1, 2], z=1).infer().to_frame()["distribution"]
    assert (first, second) == ({"family": "Beta", "a": 2, "b": 5}, {"family": "Beta", "a": 3, "b": 4})
    assert [list(component["alpha"]) for component in components] == [[1, 3], [1, 3]]
