"""Ordered outcomes: their probabilities, and how their labels and cutpoints find each other."""

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from scipy import optimize, special, stats

import ppl

RNG = np.random.default_rng(0)
X = RNG.normal(size=120)
CODES = np.digitize(1.2 * X + RNG.logistic(size=120), [-1, 0.3, 1.5])
WORDS = np.array(["poor", "fair", "good", "best"])
REGRESSION = "param b; param c: ordered[{size}]; y[i]{type} ~ OrderedLogistic(b * x[i], c)"
CODINGS = {
    "from 0": (CODES, "", [0, 1, 2, 3]),
    "from 1": (CODES + 1, "", [1, 2, 3, 4]),
    "other numbers": (10 * CODES - 20, "", [-20, -10, 0, 10]),
    "declared": (WORDS[CODES], ': {"poor", "fair", "good", "best"}', list(WORDS)),
    "categorical": (pd.Categorical(WORDS[CODES], WORDS, ordered=True), "", list(WORDS)),
}


def probabilities(score, cutpoints):
    below = special.expit(np.array([-np.inf, *cutpoints, np.inf]) - np.asarray(score)[..., None])
    return np.diff(below)


@pytest.fixture(scope="module")
def peak():
    def loss(point):
        return -np.log(probabilities(point[0] * X, point[1:])[np.arange(X.size), CODES]).sum()

    return optimize.minimize(loss, [1, -1, 0.3, 1.5], method="Nelder-Mead", tol=1e-7).x


@pytest.mark.parametrize("size", ["k", "3"])
@pytest.mark.parametrize("coding", CODINGS)
def test_every_coding_gives_one_fit_which_keeps_its_labels(coding, size, peak, tmp_path):
    y, type, labels = CODINGS[coding]
    fit = ppl.model(REGRESSION.format(size=size, type=type)).given(x=X, y=y).fit()
    assert [fit.params["b"], *fit.params["c"]] == approx(peak, abs=1e-4)
    fit.save(tmp_path / "fit.ppl")
    for prediction in (fit.predict("y", x=[2.0]), ppl.load(tmp_path / "fit.ppl").given(x=[2.0]).infer()):
        chances = [prediction["y"].prob(label)[0] for label in labels]
        assert chances == approx(probabilities(2 * peak[0], peak[1:]), abs=1e-4)


def test_far_tails_keep_their_digits():
    def logs(family, score):
        return ppl.model(f"y ~ {family}({score}, [-1, 0, 1])").cases({"y": [0, 1, 2, 3]}).log_evidence()

    edges = np.array([-41.0, -40, -39])
    for family, noise in [("OrderedLogistic", stats.logistic), ("OrderedProbit", stats.norm)]:
        below = noise.logcdf(edges)
        expected = [below[0], *(below[1:] + np.log1p(-np.exp(-np.diff(below)))), noise.logsf(-39)]
        assert logs(family, 40) == approx(expected, rel=1e-12, abs=1e-15)
        assert logs(family, -40) == approx(expected[::-1], rel=1e-12, abs=1e-15)


@pytest.mark.parametrize(
    ("size", "y", "message"),
    [
        ("3", np.clip(CODES, 1, 3), "neither 0 nor 4"),
        ("2", CODES, "gives one of 3 labels, but here there are 4"),
        ("k", WORDS[CODES], "needs an order"),
        ("3", pd.Categorical(WORDS[CODES]), "needs an order"),
        ("k", 0 * CODES, "two labels or more"),
    ],
)
def test_neither_an_order_nor_a_first_code_is_guessed(size, y, message):
    with pytest.raises(ppl.Error, match=message):
        ppl.model(REGRESSION.format(size=size, type="")).given(x=X, y=y).fit()


def test_a_plate_of_known_size_does_not_let_doubtful_codes_through():
    model = ppl.model("plate i in 2; y[i] ~ OrderedLogistic(0, [-1, 0, 1])")
    with pytest.raises(ppl.DataError, match="neither 0 nor 4"):
        model.given(y=[1, 2])
    expected = np.log(probabilities(0, [-1, 0, 1])[:2]).sum()
    assert model.given(y=[1, 4]).given(y=[1, 2]).log_evidence() == approx(expected)


def test_the_type_of_cutpoints_needs_an_axis():
    with pytest.raises(ppl.ModelError, match=r"`ordered\[k\]`"):
        ppl.model("c: ordered ~ Normal(0, 1); y ~ OrderedLogistic(0, c)").infer()


def test_cutpoints_must_increase():
    with pytest.raises(ppl.ModelError, match="OrderedProbit's `cutpoints` must be finite and increasing"):
        ppl.model("y ~ OrderedProbit(0, [1, 0])")


def test_in_a_mixture_and_in_logpdf():
    y = np.array([1, 3, 2])
    first = probabilities(0, [0, 1])[y - 1]
    second = probabilities(2, [0, 1])[y - 1]
    text = "z[i] ~ Bernoulli(0.3); y[i] ~ if z[i] then OrderedLogistic(0, [0, 1]) else OrderedLogistic(2, [0, 1])"
    assert ppl.model(text).given(y=y).log_evidence() == approx(np.log(0.3 * first + 0.7 * second).sum())
    factor = ppl.model("observe factor logpdf(OrderedLogistic(0, [0, 1]), y[i])")
    assert factor.given(y=y).log_evidence() == approx(np.log(first).sum())


@pytest.mark.filterwarnings("ignore:the chains disagree")
@pytest.mark.parametrize("coding", ["from 1", "categorical"])
def test_sampled_cutpoints(coding):
    """With a score of 0 and a logistic prior, the probabilities of the labels are uniform on the simplex."""
    y, _, labels = CODINGS[coding]
    model = ppl.model("c: ordered[k] ~ Logistic(0, 1); y[i] ~ OrderedLogistic(0, c); first = sigmoid(c[0])").given(y=y)
    first = model.infer(draws=500, chains=2, seed=0)["first"]
    assert first.mean == approx((np.sum(CODES == 0) + 1) / (CODES.size + 4), abs=4 * first.mcse)
    assert set(model.prior().sample(20, seed=0)["y"].ravel()) == set(labels)
