"""Noisy-or networks, however they are written, against brute force and against Quickscore in many digits."""

import itertools
import pickle

import mpmath
import numpy as np
import pytest
from local_paths import sweep_noisy_ors

import ppl
from ppl.infer.noisy_or.kernels import explanations, order, predicting

PRIOR = "x[d] ~ Bernoulli(prior[d])\n"
#: Each has P(y[f] = 0 | x) = (1 - leak[f]) * prod over d of (1 - q[f, d])^x[d].
FORMS = {
    "def": "y[f] ~ NoisyOr(x, q[f], leak[f])",
    "powers": "y[f] ~ Bernoulli(1 - (1 - leak[f]) * prod((1 - q[f, d])^x[d] for d))",
    "products": "y[f] ~ Bernoulli(1 - (1 - leak[f]) * prod(1 - q[f] * x))",
    "exponential": "y[f] ~ Bernoulli(1 - exp(-(b[f] + w[f] . x)))",
    "expm1": "y[f] ~ Bernoulli(-expm1(-b[f] - sum(x[d] * w[f, d] for d)))",
    "leak first": "y[f] ~ Bernoulli(leak[f] + (1 - leak[f]) * (1 - prod(if x[d] then 1 - q[f, d] else 1 for d)))",
    "where": "y[f] ~ Bernoulli(1 - (1 - leak[f]) * prod(1 - q[f, d] for d where x[d]))",
    "no links": """p[f] = if sum(q[f]) > 0 then 1 - (1 - leak[f]) * prod(1 - q[f] * x) else leak[f]
        y[f] ~ Bernoulli(p[f])""",
    "named": "fail[f, d] = 1 - q[f, d] * x[d]\np[f] = 1 - (1 - leak[f]) * prod(fail[f])\ny[f] ~ Bernoulli(p[f])",
    "inhibitors": """blocked[f, d] ~ Bernoulli(1 - q[f, d])
        leaked[f] ~ Bernoulli(leak[f])
        active[f, d] = x[d] and not blocked[f, d]
        y[f] = leaked[f] or sum(active[f]) > 0""",
    "edges": """plate f in size
        y[f] ~ Bernoulli(1 - (1 - leak[f]) * prod(1 - strength[e] * x[cause[e]] for e where effect[e] == f))""",
    "hidden edges": """plate f in size
        fired[e] ~ Bernoulli(strength[e] * x[cause[e]])
        leaked[f] ~ Bernoulli(leak[f])
        y[f] = any(fired[e] for e where effect[e] == f) or leaked[f]""",
}


@pytest.fixture
def forced(monkeypatch):
    sweep_noisy_ors(monkeypatch)


def network(seed, diseases=6, findings=9, density=0.6):
    rng = np.random.default_rng(seed)
    q = rng.uniform(0.05, 0.95, (findings, diseases)) * (rng.random((findings, diseases)) < density)
    y = rng.choice([0, 1, 1, np.nan], findings)
    return {"prior": rng.uniform(0.05, 0.6, diseases), "q": q, "leak": rng.uniform(0.01, 0.2, findings), "y": y}


def written(form, data, prior=PRIOR):
    q = data["q"]
    effect, cause = np.nonzero(q)
    with np.errstate(all="ignore"):
        inputs = {"w": -np.log1p(-q), "b": -np.log1p(-data["leak"]), "size": len(q)}
    inputs |= {"strength": q[effect, cause], "cause": cause, "effect": effect} | data
    text = prior + FORMS[form].replace("in size", f"in {len(q)}")
    words = set("".join(c if c.isalnum() else " " for c in text).split())
    return ppl.model(text).given({name: value for name, value in inputs.items() if name in words})


class Enumeration:
    """Every assignment of the diseases, with its weight."""

    def __init__(self, data, prior_of=None):
        self.x = x = np.array(list(itertools.product([0, 1], repeat=data["q"].shape[1])))
        priors = prior_of(x) if prior_of else np.where(x, data["prior"], 1 - data["prior"]).prod(axis=1)
        self.positive = 1 - (1 - data["leak"]) * (1 - data["q"] * x[:, None]).prod(axis=2)
        y = data["y"]
        self.weights = priors * np.where(y == 1, self.positive, np.where(y == 0, 1 - self.positive, 1)).prod(axis=1)
        self.posterior = self.weights / self.weights.sum()
        self.findings = np.where(np.isnan(y), self.posterior @ self.positive, y)

    def check(self, post):
        assert post.method == "noisy-or elimination" and post.exact
        assert post.log_evidence == pytest.approx(np.log(self.weights.sum()), rel=1e-12)
        assert post["x"].prob(1) == pytest.approx(self.posterior @ self.x, rel=1e-11)
        assert post["y"].prob(1) == pytest.approx(self.findings, rel=1e-11)


@pytest.mark.usefixtures("forced")
@pytest.mark.parametrize("form", FORMS)
def test_each_way_of_writing_agrees_with_enumeration(form):
    data = network(list(FORMS).index(form))
    Enumeration(data).check(written(form, data).infer("x", "y"))


@pytest.mark.usefixtures("forced")
def test_many_unobserved_findings_by_halving(monkeypatch):
    monkeypatch.setattr(predicting._Component, "_work_of_halving", lambda _: 0)
    data = network(2, diseases=9, findings=40, density=0.25)
    data["y"][10:] = np.nan
    Enumeration(data).check(written("powers", data).infer())


@pytest.mark.usefixtures("forced")
@pytest.mark.parametrize("as_list", [False, True])
def test_scalar_lines(as_list):
    data = network(3, diseases=4, findings=5, density=1)
    lines = [f"x{d} ~ Bernoulli({p})" for d, p in enumerate(data["prior"])]
    for f, row in enumerate(data["q"]):
        product = " * ".join(f"(1 - {q} * x{d})" for d, q in enumerate(row))
        written_out = f"Bernoulli(1 - {1 - data['leak'][f]} * {product})"
        listed = f"NoisyOr([x0, x1, x2, x3], {row.tolist()}, {data['leak'][f]})"
        lines.append(f"y{f} ~ {listed if as_list else written_out}")
    seen = {f"y{f}": int(y) for f, y in enumerate(data["y"]) if not np.isnan(y)}
    post = ppl.model("\n".join(lines)).given(seen).infer()
    truth = Enumeration(data)
    assert post.method == "noisy-or elimination"
    assert [post[f"x{d}"].prob(1) for d in range(4)] == pytest.approx(truth.posterior @ truth.x)
    assert [post[f"y{f}"].prob(1) for f in range(5)] == pytest.approx(truth.findings)


@pytest.mark.usefixtures("forced")
@pytest.mark.parametrize("line", ["Bernoulli((1 - leak[f]) * prod(1 - q[f] * x))", "Bernoulli(exp(-b[f] - w[f] . x))"])
def test_a_noisy_and_is_a_noisy_or_of_the_other_value(line, monkeypatch):
    monkeypatch.setitem(FORMS, "and", f"y[f] ~ {line}")
    data = network(4)
    post = written("and", data | {"y": 1 - data["y"]}).infer()
    assert post.method == "noisy-or elimination"
    assert post["y"].prob(0) == pytest.approx(Enumeration(data).findings)


@pytest.mark.usefixtures("forced")
@pytest.mark.parametrize("one_link_at_a_time", [False, True])
def test_diseases_with_parents_of_their_own(one_link_at_a_time, monkeypatch):
    if one_link_at_a_time:
        monkeypatch.setattr(order, "MOST_FIRED_AT_ONCE", 1)
    prior = """age ~ Categorical([0.2, 0.5, 0.3])
        x[0] ~ Bernoulli(prior[0])
        x[d] ~ Bernoulli(prior[d] * (1 + age) / 3 + 0.3 * x[d-1])
    """
    data = network(5)

    def prior_of(x):
        total = 0
        for age, share in enumerate([0.2, 0.5, 0.3]):
            p = np.column_stack(
                [np.full(len(x), data["prior"][0]), data["prior"][1:] * (1 + age) / 3 + 0.3 * x[:, :-1]]
            )
            total = total + share * np.where(x, p, 1 - p).prod(axis=1)
        return total

    Enumeration(data, prior_of).check(written("powers", data, prior).infer())


@pytest.mark.parametrize("form", ["def", "hidden edges"])
def test_hidden_causes_agree_with_the_junction_tree(form, request):
    data = network(6, diseases=4, findings=5) | {"x": [None, 1, None, None]}
    data["q"][0, :2] = 1
    expected = written(form, data).infer()
    request.getfixturevalue("forced")
    post = written(form, data).infer()
    assert (expected.method, post.method) == ("junction tree", "noisy-or elimination")
    for name in expected:
        assert pickle.loads(pickle.dumps(post))[name].probs == pytest.approx(expected[name].probs, abs=1e-12)


@pytest.mark.usefixtures("forced")
def test_queries():
    data = network(7) | {"y": np.array([1, 1, 0, 0, np.nan, 1, 0, 0, 0])}
    model = written("products", data)
    truth = Enumeration(data)
    assert model.log_evidence() == pytest.approx(np.log(truth.weights.sum()))
    assert model.query("P(x[0] or x[3])") == pytest.approx(truth.posterior @ (truth.x[:, 0] | truth.x[:, 3]))
    assert model.query("P(y[4] = 1)") == pytest.approx(truth.findings[4])
    assert model.query("E(sum(x))") == pytest.approx(truth.posterior @ truth.x.sum(axis=1))
    both = model.infer("x").joint("x[1]", "x[2]").prob(1, 0)
    assert both == pytest.approx(truth.posterior @ (truth.x[:, 1] > truth.x[:, 2]))


@pytest.mark.usefixtures("forced")
@pytest.mark.parametrize("seed", range(12))
def test_the_mode_by_search_and_by_dead_ends(seed, monkeypatch):
    if seed % 2:
        monkeypatch.setattr(explanations, "MOST_WORK", 0)
    data = network(seed, diseases=9, findings=12)
    data["leak"] *= seed % 4 < 2
    data["prior"] /= 10 ** (seed % 3)
    truth = Enumeration(data)
    mode = written("def", data).map("x")
    assert mode["x"].tolist() == truth.x[truth.weights.argmax()].tolist()
    assert mode.log_prob == pytest.approx(np.log(truth.weights.max()))


@pytest.mark.usefixtures("forced")
@pytest.mark.parametrize("form", ["def", "powers"])
def test_draws_have_the_posterior(form):
    data = network(8, diseases=4, findings=8) | {"y": np.array([1, 1, 0, 1, np.nan, 1, 1, 1])}
    truth = Enumeration(data)
    count = 4000
    draws = written(form, data).sample(count, seed=1)
    shares = np.bincount(draws["x"] @ [8, 4, 2, 1], minlength=16) / count
    assert (np.abs(shares - truth.posterior) <= 4.5 * np.sqrt(truth.posterior / count) + 1 / count).all()
    assert np.abs(draws["y"].mean(axis=0) - truth.findings).max() <= 4.5 * np.sqrt(0.25 / count)
    if form == "def":
        assert ((draws["y.fired"].any(axis=2) | draws["y.leaked"]) == draws["y"]).all()


@pytest.mark.usefixtures("forced")
def test_each_case_is_solved_by_itself():
    data = network(9)
    data["leak"][0] = data["q"][0] = 0
    rows = np.array([network(seed)["y"] for seed in range(3)])
    rows[:, 0] = [0, 1, np.nan]
    inputs = {name: data[name] for name in ("prior", "q", "leak")}
    post = written("powers", inputs).cases({"y": rows}).infer()
    assert "impossible" in post.warnings[0]
    assert post.method == "noisy-or elimination"
    assert np.isnan(post["x"].probs[1]).all()
    for row in (0, 2):
        truth = Enumeration(data | {"y": rows[row]})
        assert post.log_evidence[row] == pytest.approx(np.log(truth.weights.sum()))
        assert post["x"].prob(1)[row] == pytest.approx(truth.posterior @ truth.x)
        assert post["y"].prob(1)[row] == pytest.approx(truth.findings)


@pytest.mark.usefixtures("forced")
def test_faults_and_impossible_evidence_are_errors():
    data = network(10) | {"y": np.ones(9)}
    data["leak"][2] = data["q"][2] = 0
    with pytest.raises(ppl.ImpossibleEvidence, match=r"y\[2\] = 1 has probability zero"):
        written("powers", data).infer()
    data["q"][2, 0] = 1.5
    with pytest.raises(ppl.ModelError, match="between 0 and 1"):
        written("def", data).infer()


def quickscore(data, extra=None):
    """P(evidence), and P(x[d] = 1, evidence), by the alternating sum over subsets. `extra` is one more positive."""
    prior, q, leak = (np.vectorize(mpmath.mpf)(data[name]) for name in ("prior", "q", "leak"))
    positives = [*np.flatnonzero(data["y"] == 1), *([] if extra is None else [extra])]
    negatives = np.flatnonzero(data["y"] == 0)
    present = prior * (1 - q[negatives]).prod(axis=0)
    total = joint = 0
    for size in range(len(positives) + 1):
        for subset in map(list, itertools.combinations(positives, size)):
            on = present * (1 - q[subset]).prod(axis=0)
            term = (-1) ** size * (1 - leak[[*negatives, *subset]]).prod() * (1 - prior + on).prod()
            total += term
            joint += term * on / (1 - prior + on)
    return total, joint


@pytest.mark.parametrize("halving", [False, True])
@pytest.mark.parametrize("tiny", [1e-14, 1e-90])
@pytest.mark.usefixtures("forced")
def test_no_digits_are_lost_with_tiny_leaks_and_priors(tiny, halving, monkeypatch):
    """The smaller of these underflows, and is run again in logarithms."""
    monkeypatch.setattr(predicting._Component, "_work_of_halving", lambda _: 0 if halving else np.inf)
    data = network(11, diseases=12, findings=12, density=0.7)
    data["y"] = np.array([1] * 4 + [0] * 7 + [np.nan])
    data["prior"] *= tiny**3
    data["leak"] *= tiny
    data["q"][-1] *= tiny
    with mpmath.workdps(450):
        total, joint = quickscore(data)
        with_last, _ = quickscore(data, extra=11)
    for form in ("def", "powers", "exponential"):
        post = written(form, data).infer("x", "y")
        assert post.method == "noisy-or elimination"
        assert post.log_evidence == pytest.approx(float(mpmath.log(total)), rel=1e-14)
        assert post["x"].prob(1) == pytest.approx(np.array(joint / total, dtype=float), rel=1e-11, abs=0)
        assert post["y"].prob(1)[-1] == pytest.approx(float(with_last / total), rel=1e-11, abs=0)


def test_the_cost_is_in_the_positive_findings_and_is_held_to_the_budget():
    data = network(12, diseases=60, findings=300, density=1)
    data["y"] = np.arange(300) < 12
    model = written("products", data)
    plan = model.explain()
    assert (plan.method, plan.width) == ("noisy-or elimination", 12)
    assert "288 negative findings factorise" in plan.reason
    with pytest.raises(ppl.TooLarge):
        model.given(y=np.arange(300) < 40).infer(method="exact")
    named = written("named", network(12, diseases=40, density=1))
    assert named.explain().method == "noisy-or elimination"
    with pytest.raises(ppl.TooLarge):
        named.infer(method="exact")
