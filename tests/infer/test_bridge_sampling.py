"""`estimate_evidence`, against exact evidences and quadrature."""

import json
import math
import pickle

import numpy as np
import pytest
from scipy import integrate, signal, stats

import ppl
from ppl.cli import main
from ppl.infer.bridge.iteration import bridge

pytestmark = pytest.mark.filterwarnings("ignore:(the chains disagree somewhat|the draws are worth too few)")

Y = [0.3, -0.8, 0.5, 2.1]
SHORT = {"chains": 2, "warmup": 200, "draws": 500, "seed": 0}
NAN = np.nan


def assert_estimates(post, exact, most_error=0.06):
    log_evidence, se = post.estimate_evidence(seed=0)
    assert np.all(se > 0) and np.all(se < most_error)
    assert np.all(np.abs(log_evidence - exact) < 4.5 * se)


def log_integral(density, low, high, points=None):
    return math.log(integrate.quad(density, low, high, points=points)[0])


def test_the_error_of_a_bridge_is_honest_under_autocorrelation():
    """The chains are autoregressions with a standard normal as their posterior, which is scaled by e³."""
    rng = np.random.default_rng(0)
    scores = []
    for _ in range(100):
        chains = signal.lfilter([0.6], [1, -0.8], rng.normal(size=(2, 600)))[:, 100:]
        proposals = rng.normal(0.7, 1.3, 2000)
        log_ratios = [3 - x**2 / 2 + ((x - 0.7) / 1.3) ** 2 / 2 + math.log(1.3) for x in (chains, proposals)]
        log, se = bridge(*log_ratios)
        scores.append((log - 3) / se)
    assert abs(np.mean(scores)) < 0.4 and 0.75 < np.std(scores) < 1.25


#: Each has an exact evidence. The method is that of the sampler.
SOLVED = {
    "a simplex": ("nuts", "p ~ Dirichlet([1, 2, 0.5]); y[i] ~ Categorical(p)", {"y": [0, 2, 2, 1]}),
    "a mixture": (
        "gibbs",
        "plate k in 3; w: simplex[k] ~ Dirichlet(2); p[k] ~ Beta(1, 1); z[i] ~ Categorical(w)"
        "; y[i] ~ Binomial(20, p[z[i]])",
        {"y": [1, 2, 10, 11, 19]},
    ),
    "a field": ("gibbs", "var s[t]: {-1, 1}; factor 0.4 * s[t] * s[t+1]; y[t] ~ Normal(s[t], 1)", {"y": Y}),
}
SOLVED_SLOWLY = {
    "a covariance": (
        "nuts",
        "S ~ InverseWishart(5, [[1, 0.3], [0.3, 2]]); y[i] ~ MvNormal([0, 0], S)",
        {"y": [[1, 2], [0, -1]]},
    ),
    "a chain with gaps": (
        "nuts",
        "x[0] = 1; x[t] ~ Normal(x[t-1], 1); y[t] ~ Normal(x[t], 1)",
        {"y": [0.5, NAN, 2, 1]},
    ),
    "a partly observed vector": (
        "nuts",
        "x ~ MvNormal([0, 1], [[1, 0.5], [0.5, 2]]); y ~ Normal(x[1], 1)",
        {"x": [0.3, NAN], "y": 2},
    ),
    "topics": (
        "gibbs",
        "plate k in 2, v in 3; theta[d]: simplex[k] ~ Dirichlet(0.5); phi[k]: simplex[v] ~ Dirichlet(0.5)"
        "; z[d, n] ~ Categorical(theta[d]); w[d, n] ~ Categorical(phi[z[d, n]])",
        {"w": [[0, 0, 1, 0], [2, 2, 1]]},
    ),
    "components that change names": (
        "nuts",
        "a ~ Beta(1, 1); b ~ Beta(1, 1); q ~ Beta(2, 2); z[i] ~ Bernoulli(q)"
        "; y[i] ~ Binomial(20, if z[i] then a else b)",
        {"y": [1, 2, 15, 17, 19]},
    ),
    "a mixture in each group": (
        "nuts",
        "plate k in 2; mu[g, k] ~ Normal(0, 3); z[g, i] ~ Categorical([0.5, 0.5]); y[g, i] ~ Normal(mu[g, z[g, i]], 1)",
        {"y": [[-3, -2, 3], [0, 4, 5]]},
    ),
    "components that overlap": (
        "nuts",
        "plate k in 3; mu[k] ~ Normal(0, 1); z[i] ~ Categorical([1/3, 1/3, 1/3]); y[i] ~ Normal(mu[z[i]], 1)",
        {"y": Y},
    ),
    "a spike and a slab": (
        "gibbs",
        "used ~ Bernoulli(0.3); b ~ if used then Normal(0, 2) else 0; y[i] ~ Normal(b, 1)",
        {"y": Y},
    ),
    "a Gaussian field": (
        "nuts",
        "var x[t]: real; factor -(x[t] - x[t+1])^2; factor -x[t]^2 / 2; y[t] ~ Normal(x[t], 1)",
        {"y": Y},
    ),
    "a field with a parent": (
        "gibbs",
        "h ~ Bernoulli(0.3); var s[t]: bool; factor (1 + h) * (s[t] == s[t+1]); y[t] ~ Normal(s[t], 1)",
        {"y": Y},
    ),
    "soft evidence": (
        "gibbs",
        "a ~ Bernoulli(0.3); b ~ Categorical([0.2, 0.3, 0.5]); observe factor a * b; observe a + b > 0",
        {},
    ),
}


@pytest.mark.parametrize("kind", [*SOLVED, *(pytest.param(kind, marks=pytest.mark.slow) for kind in SOLVED_SLOWLY)])
def test_a_bridge_finds_the_exact_evidence(kind):
    method, text, data = (SOLVED | SOLVED_SLOWLY)[kind]
    model = ppl.model(text).given(data)
    post = model.infer(method=method, **SHORT)
    assert_estimates(post, model.log_evidence(), most_error=0.1)
    assert_estimates(pickle.loads(pickle.dumps(post)), model.log_evidence(), most_error=0.1)


def likelihood(mean, sd=1):
    return stats.norm.pdf(Y, mean, sd).prod()


def _with_a_scale_of_effects(tau):
    return stats.lognorm.pdf(tau, 1) * stats.multivariate_normal.pdf(Y, cov=4 + (1 + tau**2) * np.eye(4))


def _with_a_process(length):
    cov = np.exp(-np.abs(np.subtract.outer(range(4), range(4))) / length)
    return stats.gamma.pdf(length, 3) * stats.multivariate_normal.pdf(Y, cov=cov + np.eye(4))


def _in_order():
    a, b = np.meshgrid(*[np.linspace(-8, 8, 1601)] * 2, indexing="ij")
    prior = stats.norm.pdf(a, 1) * stats.norm.pdf(b) * (np.sign(b - a) + 1)
    return math.log(np.average(stats.norm.pdf(Y[0], a) * stats.norm.pdf(Y[3], b), weights=prior))


def _with_a_change():
    each = [
        np.exp(stats.multivariate_normal.logpdf(Y, cov=np.eye(4) + np.outer(late, late))) for late in np.tri(4).T[1:]
    ]
    return math.log(np.mean(each))


#: These have no closed form in ppl.
UNSOLVED = {
    "truncation": (
        "m: real(0.5, 3) ~ Cauchy(0, 1); y[i] ~ Normal(m, 1)",
        lambda: (
            log_integral(lambda m: stats.cauchy.pdf(m) * likelihood(m), 0.5, 3)
            - math.log(stats.cauchy.cdf(3) - stats.cauchy.cdf(0.5))
        ),
    ),
    "a count with no bound": (
        "r ~ Gamma(3, 1); n ~ Poisson(r); y[i] ~ Normal(n, 2)",
        lambda: math.log(sum(stats.nbinom.pmf(n, 3, 0.5) * likelihood(n, 2) for n in range(40))),
    ),
}
UNSOLVED_SLOWLY = {
    "a bound that is evidence": (
        "m ~ Laplace(0, 1); observe m < 0.2; y[i] ~ Normal(m, 1)",
        lambda: log_integral(lambda m: stats.laplace.pdf(m) * likelihood(m), -9, 0.2),
    ),
    "two peaks": (
        "m ~ Normal(0.2, 1); y[i] ~ Normal(m^2 - 4, 1)",
        lambda: log_integral(lambda m: stats.norm.pdf(m, 0.2) * likelihood(m**2 - 4), -5, 5, [-2, 2]),
    ),
    "a normal block": (
        "t ~ LogNormal(0, 1); m ~ Normal(0, 2); a[i] ~ Normal(m, t); y[i] ~ Normal(a[i], 1)",
        lambda: log_integral(_with_a_scale_of_effects, 0, 60),
    ),
    "a Gaussian process": (
        "l ~ Gamma(3, 1); K[i, j] = exp(-abs(i - j) / l); plate j in 4; f ~ MvNormal(0, K)"
        "; y[i] ~ StudentT(1e7, f[i], 1)",
        lambda: log_integral(_with_a_process, 0, 40),
    ),
    "an angle": (
        "a ~ VonMises(3, 1); y[i] ~ Normal(-cos(a), 1)",
        lambda: log_integral(lambda a: stats.vonmises.pdf(a, 1, 3) * likelihood(-math.cos(a)), 0, 2 * math.pi),
    ),
    "an order of unlike elements": (
        "plate k in 2; m: ordered[k] ~ Normal(1 - k, 1)"
        "; y[i] ~ Normal(if i == 0 then m[0] else m[1], 1) where i == 0 or i == 3",
        _in_order,
    ),
    "a change point": (
        "tau ~ Uniform(0, 3); b ~ Normal(0, 1); y[i] ~ Normal(if i < tau then 0 else b, 1)",
        _with_a_change,
    ),
}


@pytest.mark.parametrize("kind", [*UNSOLVED, *(pytest.param(kind, marks=pytest.mark.slow) for kind in UNSOLVED_SLOWLY)])
def test_a_bridge_agrees_with_quadrature(kind):
    text, exact = (UNSOLVED | UNSOLVED_SLOWLY)[kind]
    method = "gibbs" if "count" in kind else "nuts"
    y = [Y[0], NAN, NAN, Y[3]] if "order" in kind else Y
    assert_estimates(ppl.model(text).given(y=y).infer(method=method, **SHORT), exact())


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["a simplex", "a mixture", "a field", "topics"])
def test_the_stated_error_is_that_among_seeds(kind):
    method, text, data = (SOLVED | SOLVED_SLOWLY)[kind]
    model = ppl.model(text).given(data)
    estimates = np.array([model.infer(method=method, **SHORT | {"seed": n}).estimate_evidence(n) for n in range(50)])
    scores = (estimates[:, 0] - model.log_evidence()) / estimates[:, 1]
    assert abs(scores.mean()) < 0.6 and 0.65 < scores.std() < 1.4


WALK = ppl.model("x[0] ~ Normal(0, 1); x[t] ~ Normal(x[t-1], 1); y[t] ~ Normal(x[t], 1)").given(y=Y)


def test_an_exact_posterior_has_no_error():
    estimate = WALK.infer().estimate_evidence()
    assert estimate == (WALK.log_evidence(), 0)
    assert str(estimate) == f"log evidence = {WALK.log_evidence():.4f} (exact)"


@pytest.mark.parametrize("method", ["importance", "particle"])
def test_samplers_with_estimates_of_their_own(method):
    post = WALK.infer(method=method, draws=10_000 if method == "importance" else 1500, seed=0)
    assert_estimates(post, WALK.log_evidence())


@pytest.mark.slow
def test_after_laplace():
    text, exact = UNSOLVED["truncation"]
    assert_estimates(ppl.model(text).given(y=Y).infer(method="laplace", seed=0), exact())


def test_no_evidence_is_vouched_for_where_there_may_be_more_peaks(tmp_path):
    text, exact = (UNSOLVED | UNSOLVED_SLOWLY)["two peaks"]
    with pytest.warns(ppl.ModelWarning, match="there may be more"):
        post = ppl.model(text).given(y=Y).infer(method="laplace", seed=0)
    post.save(tmp_path / "post.npz")
    for each in (post, pickle.loads(pickle.dumps(post)), ppl.load_posterior(tmp_path / "post.npz")):
        with pytest.raises(ppl.Unreliable, match="2 peaks") as caught:
            each.estimate_evidence(seed=0)
        assert caught.value.result.log_evidence == pytest.approx(exact(), abs=0.05)


def test_weights_that_all_agree_are_not_called_exact():
    model = ppl.model("z ~ Bernoulli(0.5); y ~ Normal(2 * z - 1, 1)").given(y=0)
    estimate = model.infer(method="importance", seed=0).estimate_evidence()
    assert estimate.log_evidence == pytest.approx(stats.norm.logpdf(1))
    assert estimate.se > 0 and "exact" not in str(estimate)


@pytest.mark.slow
def test_one_chain_does_not_give_the_evidence_of_its_own_optimum():
    """Two classes share out three kinds of row in six ways. The value is the sum over how many of each go to each."""
    model = ppl.model("""
        plate k in 2; w: simplex[k] ~ Dirichlet(1); p[k, j] ~ Beta(1, 1)
        z[i] ~ Categorical(w); x[i, j] ~ Bernoulli(p[z[i], j])
    """).given(x=np.repeat(np.kron(np.eye(3, dtype=int), [1, 1, 1]), 101, axis=0))
    assert_estimates(model.infer(method="gibbs", chains=1, seed=0), -1106.015)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::ppl.ModelWarning")
def test_chains_are_run_for_a_posterior_that_has_none():
    """Laplace's approximation is of one order of the components."""
    model = ppl.model("plate k in 2; mu[k] ~ Logistic(0, 2); z[i] ~ Bernoulli(0.5); y[i] ~ Normal(mu[z[i]], 0.3)")
    a, b = np.meshgrid(*[np.linspace(-25, 25, 1001)] * 2)
    each = sum(stats.norm.pdf(Y, mu[..., None], 0.3) for mu in (a, b)) / 2
    exact = math.log(np.sum(each.prod(-1) * stats.logistic.pdf(a, 0, 2) * stats.logistic.pdf(b, 0, 2)) * 0.05**2)
    assert_estimates(model.given(y=Y).infer(method="laplace", seed=0), exact)


@pytest.mark.filterwarnings("ignore::ppl.ModelWarning")
def test_an_approximation_does_not_lend_its_error_to_the_evidence():
    model = ppl.model(
        "plate i in 2, j in 2; var s[i, j]: bool; factor s[i, j] == s[i+1, j]; factor s[i, j] == s[i, j+1]"
        "; y[i, j] ~ Normal(s[i, j], 1)"
    ).given(y=np.reshape(Y, (2, 2)))
    assert model.infer(method="bp").estimate_evidence() == pytest.approx((model.log_evidence(), 0))


def test_independent_parts_add():
    text, exact = UNSOLVED["truncation"]
    model = ppl.model(f"{text}; p ~ Beta(1, 1); x ~ Binomial(4, p); c ~ Bernoulli(0.25)").given(y=Y, x=1, c=1)
    assert_estimates(model.infer(**SHORT), exact() + math.log(0.2 * 0.25))
    assert_estimates(model.infer("p"), exact() + math.log(0.2 * 0.25))


@pytest.mark.filterwarnings("ignore:each case has its own")
def test_each_case_has_its_own_evidence():
    model = ppl.model("a ~ Bernoulli(p); b ~ Bernoulli(0.2 + 0.5 * a); y ~ Normal(a + b, 1)")
    cases = model.cases({"y": [0.0, 2.0, 1.0], "b": [NAN, NAN, 1], "p": [0.1, 0.5, 0.7]})
    post = cases.infer(method="gibbs", **SHORT)
    assert_estimates(post, cases.log_evidence())
    assert str(post.estimate_evidence(0)).count("standard error") == 3


@pytest.mark.parametrize("prior", ["m ~ Flat()", "m: real(-1, 3) ~ Flat()"])
def test_an_improper_prior_is_named(prior):
    post = ppl.model(f"{prior}; y[i] ~ Normal(m, 1)").given(y=Y).infer(**SHORT)
    with pytest.raises(ppl.ModelError, match="`m` has an improper prior"):
        post.estimate_evidence()


@pytest.mark.filterwarnings("ignore::ppl.ModelWarning")
def test_too_few_draws_are_refused():
    model = ppl.model("r ~ Gamma(3, 1); n[i] ~ Poisson(r); y[i] ~ Normal(n[i], r)").given(y=np.ones(50))
    with pytest.raises(ppl.TooLarge, match="100 draws are too few for bridge sampling over the 51 numbers"):
        model.infer(method="gibbs", chains=2, warmup=20, draws=50, seed=0).estimate_evidence()


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::ppl.ModelWarning")
def test_one_optimum_is_not_passed_off_as_the_whole():
    doc = np.repeat(np.arange(32), 20)
    model = ppl.model("""
        plate k in 2, v in 4; theta[d]: simplex[k] ~ Dirichlet(0.1); phi[k]: simplex[v] ~ Dirichlet(0.1)
        z[n] ~ Categorical(theta[doc[n]]); word[n] ~ Categorical(phi[z[n]])
    """).given(doc=doc, word=doc % 4)
    with pytest.raises(ppl.Unreliable, match="one local optimum") as caught:
        model.infer(method="gibbs", warmup=100, draws=200, seed=0).estimate_evidence(0)
    assert math.isfinite(caught.value.result.log_evidence)


def test_the_command_line(tmp_path, capsys):
    (tmp_path / "coin.ppl").write_text("a ~ Bernoulli(0.3); y ~ Bernoulli(0.1 + 0.5 * a); observe y = 1")
    command = ["run", str(tmp_path / "coin.ppl"), "--method", "gibbs", "--seed", "0", "--estimate-evidence"]
    assert main([*command, "--json"]) == 0
    record = json.loads(capsys.readouterr().out)
    assert abs(record["log_evidence"] - math.log(0.25)) < 4.5 * record["log_evidence_se"] < 0.05
    assert main(command) == 0
    assert "(standard error" in capsys.readouterr().out
