"""Edges that known values make idle, and switches in whose contexts the graph is sparse."""

import itertools

import numpy as np
import pytest
from local_paths import condition_on_switches
from scipy import special, stats

import ppl
from ppl.infer.elimination import conflict

PRIOR = "x[d] ~ Bernoulli(prior[d])\n"
#: Each line, with P(y[f] = 1) where its one weight is `w` and its one parent is `x`.
LINES = {
    "y[f] ~ NoisyOr(x, W[f], 0.1)": lambda w, x: 1 - 0.9 * (1 - w * x),
    "y[f] ~ Bernoulli(1 - 0.9 * prod((1 - W[f, d])^x[d] for d))": lambda w, x: 1 - 0.9 * (1 - w * x),
    "y[f] ~ Bernoulli(logit=W[f] . x - 1)": lambda w, x: special.expit(w * x - 1),
    "s[f] = W[f] . (2 * x - 1)\ny[f] ~ Bernoulli(normal_cdf(s[f]))": lambda w, x: special.ndtr(w * (2 * x - 1)),
    "y[f] ~ Bernoulli(0.1 + max(if x[d] then W[f, d] else 0 for d))": lambda w, x: 0.1 + w * x,
    "y[f] ~ Bernoulli(0.2 + 0.5 * any(x[d] and W[f, d] > 0 for d))": lambda w, x: 0.2 + 0.5 * x + 0 * w,
}


def pairs(seed, count=40):
    rng = np.random.default_rng(seed)
    return rng.uniform(0.1, 0.5, count), rng.uniform(0.2, 0.8, count), rng.integers(0, 2, count), rng.permutation(count)


@pytest.mark.parametrize("line", LINES)
def test_unrelated_pairs_are_exact_for_each_new_matrix(line):
    """The text is the same for both matrices, so a plan that was kept too long would show."""
    model = ppl.model(PRIOR + line)
    for seed in range(2):
        prior, w, y, parents = pairs(seed)
        matrix = np.zeros((40, 40))
        matrix[np.arange(40), parents] = w
        post = model.given(prior=prior, W=matrix, y=y).infer(method="exact")
        joint = [stats.bernoulli.pmf(x, prior[parents]) * stats.bernoulli.pmf(y, LINES[line](w, x)) for x in (0, 1)]
        assert post["x"].prob(1)[parents] == pytest.approx(joint[1] / sum(joint))
        assert post.log_evidence == pytest.approx(np.log(sum(joint)).sum())


def test_explain_says_what_was_simplified():
    prior, w, y, _ = pairs(0)
    plan = ppl.model(PRIOR + "y[f] ~ Bernoulli(logit=W[f] . x)").given(prior=prior, W=np.diag(w), y=y).explain()
    assert "known values make 1,560 edges idle" in plan.reason
    assert plan.width == 0


def test_a_sparse_coupling_matrix_is_a_chain():
    couplings = np.diag(np.linspace(-1, 1, 79), k=1)
    model = ppl.model("var s[i]: {-1, 1}\nplate j in i\nfactor J[i, j] * s[i] * s[j]").given(J=couplings)
    assert model.log_partition() == pytest.approx(np.log(2) + np.log(2 * np.cosh(np.diag(couplings, 1))).sum())


def test_zeros_and_observations_leave_few_parents_of_a_dense_matrix():
    rng = np.random.default_rng(1)
    matrix = rng.normal(size=(5, 60))
    y = rng.normal(size=5)
    prior = np.where(np.arange(60) < 30, 0, 0.4)
    x = np.where(np.arange(60) < 33, np.nan, 1)
    model = ppl.model(PRIOR + "y[f] ~ Normal(W[f] . x, 9)").given(prior=prior, W=matrix, y=y, x=x)
    assert "zeros leave 30 cells with one value" in model.explain().reason

    free = np.array(list(itertools.product([0, 1], repeat=3)))
    means = free @ matrix[:, 30:33].T + matrix[:, 33:].sum(axis=1)
    weights = stats.bernoulli.pmf(free, 0.4).prod(axis=1) * stats.norm.pdf(y, means, 9).prod(axis=1)
    post = model.infer()
    assert post.log_evidence == pytest.approx(np.log(weights.sum() * 0.4**27))
    assert post["x"].prob(1)[:33] == pytest.approx([0] * 30 + list(weights @ free / weights.sum()))


def test_an_idle_read_outside_its_plate_is_still_an_error():
    model = ppl.model("plate d in 40\nx[d] ~ Bernoulli(0.5)\ny[f] ~ Normal(sum(W[f, e] * x[at[e]] for e), 1)")
    with pytest.raises(ppl.ModelError, match="40"):
        model.given(W=np.eye(41)[:40], at=np.arange(41), y=np.zeros(40)).infer(method="exact")


class Matchings:
    """Each value of a switch pairs the cells of `x` off in another way. Together the pairs make a tangle."""

    TEXT = """
        s ~ Categorical(share)
        x[d] ~ Bernoulli(0.4)
        mean[f] = W[s, f] . x
        y[f] ~ Normal(mean[f], 1)
    """

    def __init__(self, contexts=5, count=120):
        rng = np.random.default_rng(0)
        self.pairs = np.array([rng.permutation(count).reshape(-1, 2) for _ in range(contexts)])
        weights = np.zeros((contexts, count // 2, count))
        np.put_along_axis(weights, self.pairs, [0.6, -0.4], axis=2)
        y = rng.normal(size=count // 2)
        share = np.array([0.0, *rng.dirichlet(np.ones(contexts - 1))])
        self.model = ppl.model(self.TEXT).given(W=weights, y=y, share=share)

        # The weight of each finding's pair is the same in each context, over (finding, first, second).
        self.means = np.array([[0, -0.4], [0.6, 0.2]])
        self.tables = np.outer([0.6, 0.4], [0.6, 0.4]) * stats.norm.pdf(y[:, None, None], self.means)
        self.log_evidence = np.log(self.tables.sum(axis=(1, 2))).sum()
        self.posterior = self.tables / self.tables.sum(axis=(1, 2), keepdims=True)
        on = np.column_stack([self.posterior[:, 1].sum(axis=1), self.posterior[:, :, 1].sum(axis=1)])
        self.given_switch = np.array([on.ravel()[np.argsort(pairs.ravel())] for pairs in self.pairs])
        self.share = share


@pytest.mark.slow
def test_a_switch_picks_the_live_edges():
    truth = Matchings()
    model = truth.model
    assert "in each of 5 contexts of `s`" in model.explain().reason
    post = model.infer()
    assert post.exact
    assert post.log_evidence == pytest.approx(truth.log_evidence)
    assert post["s"].probs == pytest.approx(truth.share)
    assert post["x"].prob(1) == pytest.approx(truth.share @ truth.given_switch)
    assert post["mean"].mean == pytest.approx((truth.posterior * truth.means).sum(axis=(1, 2)))

    mode = model.map(method="exact")
    assert mode["s"] == truth.share.argmax()
    assert mode.log_prob == pytest.approx(np.log(truth.share.max()) + np.log(truth.tables.max(axis=(1, 2))).sum())
    assert model.query("P(x[3])", method="exact") == pytest.approx(truth.share @ truth.given_switch[:, 3])

    draws = model.sample(2000, seed=0, method="exact")
    commonest = truth.share.argmax()
    in_context = draws["x"][draws["s"] == commonest]
    assert abs(len(in_context) / 2000 - truth.share[commonest]) < 4.5 * np.sqrt(0.25 / 2000)
    assert np.abs(in_context.mean(axis=0) - truth.given_switch[commonest]).max() < 4.5 * np.sqrt(0.25 / len(in_context))


@pytest.mark.parametrize("switch", ["s ~ Bernoulli(0.3)", "var s: bool\nfactor s * log(3 / 7)"])
def test_a_switch_between_the_edges_of_a_field(switch):
    """Each context is a chain through all the cells, so both have the same Z."""
    rng = np.random.default_rng(0)
    paths = np.array([rng.permutation(200), rng.permutation(200)])
    model = ppl.model(f"plate i in 200\n{switch}\nvar x[i]: {{-1, 1}}\nfactor 0.7 * x[a[s, e]] * x[b[s, e]]")
    first, second = paths[1, :2]
    post = model.given(a=paths[:, :-1], b=paths[:, 1:]).given({f"x[{first}]": 1, f"x[{second}]": 1}).infer("s")
    distances = np.abs(np.argsort(paths)[:, first] - np.argsort(paths)[:, second])
    weights = np.array([0.7, 0.3]) * (1 + np.tanh(0.7) ** distances)
    assert post.exact
    assert post["s"].probs == pytest.approx(weights / weights.sum())


def test_a_joint_and_a_table_over_a_switch_with_an_impossible_value(monkeypatch):
    condition_on_switches(monkeypatch)
    text = "s ~ Categorical([0.2, 0.3, 0.5]); x[d] ~ Bernoulli(p[d]); y[f] ~ Bernoulli(W[s, f] . x)"
    weights = np.array([np.roll(np.eye(3), shift, axis=1) for shift in range(3)])
    model = ppl.model(text).given(W=weights, p=[0, 0.4, 0.8], y=[1, 0, 0])
    joint = np.array([[0, 0, 0.5 * 0.6 * 0.8], [0, 0.3 * 0.4 * 0.2, 0]])
    assert model.infer().joint("x[1]", "s").probs == pytest.approx(joint / joint.sum())

    monkeypatch.undo()
    tried = []
    evidence = conflict._Facts.evidence
    monkeypatch.setattr(conflict._Facts, "evidence", lambda *args: tried.append(args) or evidence(*args))
    assert model.query("P(x[1] = _ | s)").probs[:, 1] == pytest.approx([np.nan, 1, 0], nan_ok=True)
    assert len(tried) == 1  # the impossible row is not searched for its conflict
