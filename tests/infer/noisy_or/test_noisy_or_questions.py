"""Named probabilities, questions about single findings, and the other things that users add to a noisy-or network."""

import itertools
import pickle

import numpy as np
import pytest
from local_paths import sweep_noisy_ors

import ppl
from ppl.infer.noisy_or import method, named_values

RNG = np.random.default_rng(0)
Q = RNG.uniform(0.05, 0.6, (6, 5))
Y = np.array([1, 0, 1, np.nan, np.nan, 1])
PRIOR = "x[d] ~ Bernoulli(0.3)\n"
PRODUCT = "y[f] ~ Bernoulli(1 - 0.9 * prod(1 - q[f] * x))"
NAMED = "fails[f, d] = 1 - q[f, d] * x[d]\np[f] = 1 - 0.9 * prod(fails[f])\ny[f] ~ Bernoulli(p[f])"

X = np.array(list(itertools.product([0, 1], repeat=5)))
CHANCES = 1 - 0.9 * (1 - Q * X[:, None]).prod(axis=2)


def weights(y):
    """P(x, y) for each row of X."""
    likelihoods = np.where(np.isnan(y), 1, np.where(y == 1, CHANCES, 1 - CHANCES))
    return np.where(X, 0.3, 0.7).prod(axis=1) * likelihoods.prod(axis=1)


POSTERIOR = weights(Y) / weights(Y).sum()


@pytest.fixture(autouse=True)
def forced(monkeypatch):
    sweep_noisy_ors(monkeypatch)


def clinic(text=PRODUCT):
    return ppl.model(PRIOR + text).given(q=Q, y=Y)


@pytest.mark.parametrize("text", [PRODUCT, "y[f] ~ NoisyOr(x, q[f], 0.1)"])
def test_questions_about_missing_findings(text):
    model = clinic(text)
    post = model.infer("y[3]")
    assert post.method == "noisy-or elimination"
    assert post["y[3]"].prob(1) == pytest.approx(POSTERIOR @ CHANCES[:, 3])
    neither = POSTERIOR @ ((1 - CHANCES[:, 3]) * (1 - CHANCES[:, 4]))
    assert model.query("P(y[3] or y[4] or y[1])") == pytest.approx(1 - neither)
    assert model.infer().joint("x[0]", "y[3]").prob(1, 1) == pytest.approx(POSTERIOR @ (X[:, 0] * CHANCES[:, 3]))


def test_an_event_about_missing_findings():
    post = clinic(PRODUCT + "\nobserve y[3] or y[4]").infer("x")
    either = weights(Y) * (1 - (1 - CHANCES[:, 3]) * (1 - CHANCES[:, 4]))
    assert post.method == "noisy-or elimination"
    assert post.log_evidence == pytest.approx(np.log(either.sum()))
    assert post["x"].prob(1) == pytest.approx(either @ X / either.sum())


def test_an_intervention_on_one_finding():
    post = clinic().do({"y[3]": 1}).infer()
    assert post.method == "noisy-or elimination"
    assert post["x"].prob(1) == pytest.approx(POSTERIOR @ X)
    assert post["y"].prob(1)[3:5] == pytest.approx([1, POSTERIOR @ CHANCES[:, 4]])


@pytest.mark.parametrize("labels", ["{true, false}", "{false, true}"])
def test_findings_with_a_type(labels):
    post = clinic(PRODUCT.replace("y[f]", f"y[f]: {labels}")).infer()
    assert post.method == "noisy-or elimination"
    assert post["x"].prob(1) == pytest.approx(POSTERIOR @ X)
    assert post["y"].prob(1)[3] == pytest.approx(POSTERIOR @ CHANCES[:, 3])


def test_the_mode_fills_in_missing_findings():
    filled = [np.array([1, 0, 1, *pair, 1.0]) for pair in itertools.product([0, 1], repeat=2)]
    table = np.array([weights(y) for y in filled])
    best_y, best_x = np.unravel_index(table.argmax(), table.shape)
    mode = clinic().map()
    assert mode.exact and mode.log_prob == pytest.approx(np.log(table.max()))
    assert mode["x"].tolist() == X[best_x].tolist()
    assert mode["y"].tolist() == filled[best_y].tolist()


def test_a_mode_with_many_missing_findings_says_what_to_ask():
    model = ppl.model(PRIOR + PRODUCT).given(q=RNG.uniform(0, 0.1, (12, 60)), y=[1, 0] + [None] * 10)
    with pytest.raises(ppl.TooLarge, match=r'map\("x"\)') as refusal:
        model.map()
    assert "time_limit" not in str(refusal.value)


def test_named_values_that_are_too_many_to_list(monkeypatch):
    monkeypatch.setattr(named_values, "_MOST_READS", 1)
    monkeypatch.setattr(named_values, "_MOST_PROBED", 1)
    model = clinic(NAMED)
    mean = POSTERIOR @ CHANCES
    assert model.infer()["p"].mean == pytest.approx(mean)

    monkeypatch.setattr(method, "_MOST_LISTED", 1)
    with pytest.warns(ppl.ModelWarning, match="`p` are estimated"):
        post = model.infer(seed=0)
    assert post["x"].prob(1) == pytest.approx(POSTERIOR @ X)
    assert post["fails"].mean == pytest.approx(1 - Q * (POSTERIOR @ X))
    assert (np.abs(post["p"].mean - mean) < 4.5 * post["p"].mcse).all()
    assert post["p"].sd == pytest.approx(np.sqrt(POSTERIOR @ CHANCES**2 - mean**2), rel=0.1)
    assert pickle.loads(pickle.dumps(post))["p"].mean == pytest.approx(post["p"].mean)
    assert model.query("E(p[2])") == pytest.approx(mean[2])
