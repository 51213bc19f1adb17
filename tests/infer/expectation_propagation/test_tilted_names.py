"""The names that belong to one site of EP, which follow its tilted distribution, against exact answers."""

import numpy as np
import pytest
from pytest import approx
from scipy import stats
from scipy.special import expit, ndtr

import ppl
from ppl.infer.expectation_propagation import fitting

pytestmark = pytest.mark.filterwarnings("ignore::ppl.ModelWarning")

GAMES = "s[p] ~ Normal(0, 2); a[g] ~ Normal(s[home[g]], 1); b[g] ~ Normal(s[away[g]], 1); won[g] = a[g] > b[g]\n"
#: Four standard errors of a probability, from 4,000 draws.
NOISE = 4 * 0.5 / np.sqrt(4000)


def by_ep(text, **data):
    return ppl.model(text).given(data).infer(method="ep", seed=0)


def test_names_that_read_an_observed_name_see_the_observation():
    data = {"home": [0, 1, 0], "away": [1, 0, 1], "won": [1, 0, None]}
    post = by_ep(GAMES + "prize[g] = 100 * won[g]; lost[g] = not won[g]", **data)
    won = post["won"].prob(1)
    assert post["prize"].mean == approx(100 * won) and post["lost"].prob(1) == approx(1 - won)
    assert won[:2] == approx([1, 0])

    with_reader = by_ep(GAMES + "cheers[g] ~ Normal(won[g], 0.1)", **data, cheers=[1, 0, None])
    assert with_reader["s"].mean == approx(post["s"].mean, abs=1e-3)


@pytest.mark.parametrize("method", ["ep", "laplace"])
def test_so_do_those_that_read_a_random_one(method):
    model = ppl.model("m ~ Normal(0, 1); y[i] ~ Bernoulli(sigmoid(m)); z[i] = 100 * y[i]").given(y=[1, 0, None])
    assert model.infer(method=method, seed=0)["z"].mean == approx([100, 0, 50], abs=100 * NOISE)


def test_performances_keep_to_the_result_of_their_game():
    post = by_ep(GAMES + "observe a[g] > b[g]; rout[g] = b[g] + 3 < a[g]", home=[0], away=[1])
    rout = 2 * ndtr(-3 / np.sqrt(10))
    assert (post["won"].prob(1)[0], post["rout"].prob(1)[0]) == approx((1, rout))
    assert post.query("P(a[0] > b[0])") == 1 and post.query("P(rout[0])") == approx(rout, abs=NOISE)


def test_a_cell_that_one_site_reads_has_the_tilted_shape():
    post = by_ep("m ~ Normal(0, 1); observe m > 0; observe m < 2; big = 2 * m > 1; y ~ Bernoulli(sigmoid(3 * m))")
    exact = stats.truncnorm(0, 2)
    assert (post["big"].prob(1), post["y"].prob(1)) == approx((exact.sf(0.5), exact.expect(lambda m: expit(3 * m))))
    assert stats.kstest(post["m"].draws.ravel(), exact.cdf).pvalue > 1e-3


@pytest.mark.parametrize(
    ("lines", "data"),
    [
        ("c[i] ~ Bernoulli(0.5); y[i] ~ if c[i] then Normal(0, 3) else Normal(m, 1)", {"y": [2, None]}),
        ("c ~ Bernoulli(0.5); y ~ if c then Normal(0, 30) else Normal(m, 0.1)", {"y": 0}),
        ("c: -1..1 ~ Categorical([0.2, 0.3, 0.5]); y ~ Normal(c * m, 1)", {"y": 2}),
        ("c[i, j] ~ Bernoulli(0.3); y[i, j] ~ Normal(c[i, j] * x[j] * m, 1)", {"y": [[2, 1]], "x": [1, 0]}),
    ],
)
def test_the_switch_of_a_single_site_is_exact(lines, data):
    model = ppl.model("m ~ Normal(0, 10); " + lines).given(data)
    switch = model.infer(method="ep", seed=0)["c"]
    exact = model.infer(method="exact")["c"].probs
    np.testing.assert_allclose(switch.probs, exact, atol=1e-6)
    np.testing.assert_allclose(np.mean(switch.draws[0, ..., None] == switch.labels, axis=0), exact, atol=NOISE)


def test_a_switch_is_drawn_with_the_values_that_suit_it():
    post = by_ep("m ~ Normal(0, 10); c ~ Bernoulli(0.5); y ~ if c then Normal(0, 3) else Normal(m, 1)", y=2)
    assert post.query("P(abs(m - 2) < 4 | c = 0)") > 0.95


def test_factorising_keeps_the_ties_of_frequent_opponents(monkeypatch):
    """Players 0 and 1 meet 40 times. Each pair of neighbours has a gap, and those are too many to solve one by one."""
    rng = np.random.default_rng(0)
    home = np.concatenate([np.zeros(40, int), np.arange(150) % 50])
    away = np.concatenate([np.ones(40, int), (np.arange(150) + rng.integers(1, 50, 150)) % 50])
    model = ppl.model("""
        s[p] ~ Normal(0, 1); y[g] ~ Bernoulli(normal_cdf(s[home[g]] - s[away[g]]))
        gap[p] = s[p] - s[(p + 1) % 50]
    """).given(home=home, away=away, y=np.arange(190) % 2)
    expected = model.infer(method="ep")["gap"].sd[0]
    monkeypatch.setattr(fitting, "_joint", lambda *_: None)
    post = model.infer(method="ep", seed=0, draws=2000)
    assert post.diagnostics["factorised"]
    assert (post["gap"].sd[0], post["s[0] - s[1]"].sd) == approx((expected, expected), rel=0.02)
    assert post["gap"].draws[0, :, 0].std() == approx(expected, rel=0.02 + 4 / np.sqrt(2 * 2000))
