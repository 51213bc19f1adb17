"""Each observation's log likelihood, against the same sum or conditional written out with SciPy."""

import itertools

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import logsumexp

import ppl

pytest.importorskip("arviz")
pytestmark = pytest.mark.filterwarnings("ignore::ppl.ModelWarning")
NAN = np.nan


def exported(model, leave_out=None, method="importance", **options):
    """The log likelihoods and the draws, with the chains end to end. Any draws will do, so they are few."""
    if isinstance(model, ppl.Model):
        model = model.infer(method=method, draws=20, seed=0, **options)
    data = model.to_arviz(prior=False, predictive=False, leave_out=leave_out)

    def flat(group):
        return {name: array.values.reshape(-1, *array.shape[2:]) for name, array in data[group].data_vars.items()}

    return flat("log_likelihood"), flat("posterior")


def assert_close(actual, expected):
    np.testing.assert_allclose(actual, np.broadcast_to(expected, actual.shape), rtol=1e-9, atol=1e-8)


def test_a_mixture_with_an_outlier_and_a_missing_cell():
    y = np.array([-1.0, 0.3, NAN, 2.0, 300.0])
    model = ppl.model("m ~ Normal(1, 1); w ~ Beta(2, 2); z[i] ~ Bernoulli(w); y[i] ~ Normal(m * z[i], 1)")
    terms, draws = exported(model.given(y=y))
    w, m, seen = draws["w"][:, None], draws["m"][:, None], y[~np.isnan(y)]
    expected = np.logaddexp(np.log(w) + stats.norm.logpdf(seen, m), np.log1p(-w) + stats.norm.logpdf(seen))
    assert_close(terms["y"], expected)


@pytest.mark.parametrize(
    "lines",
    [
        "z[i] ~ Bernoulli(psi); y[i] ~ Poisson(z[i] * m)",
        "z[i] ~ Bernoulli(psi); y[i] ~ if z[i] then Poisson(m) else 0",
        "def Z(p, r) { z ~ Bernoulli(p); n ~ Poisson(z * r); return n }; y[i] ~ Z(psi, m)",
        "a[i] ~ Bernoulli(psi^0.3); b[i] ~ Bernoulli(psi^0.7); z[i] = a[i] and b[i]; y[i] ~ Poisson(z[i] * m)",
    ],
)
def test_zero_inflation_however_it_is_written(lines):
    y = np.array([0, 3, 0, 1])
    terms, draws = exported(ppl.model("psi ~ Beta(2, 2); m ~ Gamma(2, 1); " + lines).given(y=y))
    psi, m = draws["psi"][:, None], draws["m"][:, None]
    assert_close(terms["y"], np.log(psi * stats.poisson.pmf(y, m) + (1 - psi) * (y == 0)))


def test_occupancy_by_visit_and_by_site():
    y = np.array([[0, 0, 0], [0, 1, NAN], [1, 1, 0]])
    model = ppl.model("psi ~ Beta(2, 2); p ~ Beta(2, 2); z[i] ~ Bernoulli(psi); y[i, j] ~ Bernoulli(z[i] * p)")
    post = model.given(y=y).infer(method="importance", draws=20, seed=0)
    by_visit, draws = exported(post)
    by_site, _ = exported(post, leave_out="i")

    def site(visits):
        visits = visits[~np.isnan(visits)]
        if_there = stats.bernoulli.pmf(visits, draws["p"][:, None]).prod(axis=1)
        return np.log(draws["psi"] * if_there + (1 - draws["psi"]) * (visits.sum() == 0))

    assert_close(by_site["y"].T, [site(visits) for visits in y])
    assert_close(by_visit["y"].T, [site(y[i]) - site(np.delete(y[i], j)) for i, j in np.argwhere(~np.isnan(y))])


HMM = """
    m ~ Normal(1, 1)
    z[s, 0] ~ Bernoulli(0.5)
    z[s, t] ~ Bernoulli(if z[s, t-1] then 0.9 else 0.2)
    y[s, t] ~ Normal(m * z[s, t], 1)
"""


def hmm_log_evidence(y, m):
    paths = np.array(list(itertools.product([0, 1], repeat=len(y))))
    log_prior = stats.bernoulli.logpmf(paths[:, 1:], np.where(paths[:, :-1], 0.9, 0.2)).sum(axis=1) + np.log(0.5)
    return logsumexp(log_prior + np.nansum(stats.norm.logpdf(y, m[:, None, None] * paths), axis=2), axis=1)


@pytest.mark.parametrize("lengths", [(4, 4), (5, 2), (9, 1, 2, 1, 1, 2, 1, 1)])
def test_hidden_markov_chains_by_step_and_by_sequence(lengths):
    rng = np.random.default_rng(0)
    sequences = [rng.normal(size=length) for length in lengths]
    post = ppl.model(HMM).given(y=[list(y) for y in sequences]).infer("m", method="importance", draws=10, seed=0)
    by_step, draws = exported(post)
    by_sequence, _ = exported(post, leave_out="s")
    m = draws["m"]
    expected = [
        hmm_log_evidence(y, m) - hmm_log_evidence(np.where(np.arange(len(y)) == t, NAN, y), m)
        for y in sequences
        for t in range(len(y))
    ]
    assert_close(by_step["y"].reshape(len(m), -1).T, expected)
    assert_close(by_sequence["y"].T, [hmm_log_evidence(y, m) for y in sequences])


def test_a_missing_finite_covariate():
    model = ppl.model("p ~ Beta(2, 2); b ~ Normal(0, 1); x[i] ~ Bernoulli(p); y[i] ~ Normal(b * x[i], 1)")
    terms, draws = exported(model.given(x=[1, None, 0], y=[0.5, 1.5, -1]))
    p, b = draws["p"], draws["b"]
    summed = np.log(p * stats.norm.pdf(1.5, b) + (1 - p) * stats.norm.pdf(1.5))
    assert_close(terms["y"].T, [stats.norm.logpdf(0.5, b), summed, stats.norm.logpdf(-1 + 0 * b)])
    assert_close(terms["x"].T, [np.log(p), np.log1p(-p)])


def test_a_covariate_with_a_fixed_distribution_has_no_terms():
    model = ppl.model("b ~ Normal(0, 1); x[i] ~ Normal(0, 1); y[i] ~ Normal(b * x[i], 1)")
    terms, draws = exported(model.given(x=[1, None], y=[0.5, 1.5]))
    assert list(terms) == ["y"]
    assert_close(terms["y"], stats.norm.logpdf([0.5, 1.5], draws["b"][:, None] * draws["x"]))


def test_a_class_is_weighed_by_the_draws_of_its_continuous_children():
    model = ppl.model("z[i] ~ Bernoulli(0.3); u[i] ~ Normal(z[i], 1); y[i] ~ Normal(u[i] + 2 * z[i], 1)")
    y = np.array([0.5, 2.5])
    terms, draws = exported(model.given(y=y))
    u = draws["u"]
    weights = np.array([0.7 * stats.norm.pdf(u), 0.3 * stats.norm.pdf(u, 1)])
    joint = weights[0] * stats.norm.pdf(y, u) + weights[1] * stats.norm.pdf(y, u + 2)
    assert_close(terms["y"], np.log(joint / weights.sum(axis=0)))


@pytest.mark.parametrize("is_too_costly", [False, True])
def test_a_change_point_is_summed_out_or_keeps_its_draws(is_too_costly, monkeypatch):
    if is_too_costly:
        monkeypatch.setattr("ppl.infer.pointwise.summing._MOST_WORK_FOR_SHARED", 0)
    y = np.array([0.1, -0.3, 1.2, 0.9])
    model = ppl.model("m ~ Normal(1, 1); c ~ Categorical([0.25, 0.25, 0.25, 0.25]); y[t] ~ Normal(m * (t > c), 1)")
    terms, draws = exported(model.given(y=y))
    each = stats.norm.logpdf(y, draws["m"][:, None, None] * (np.arange(4) > np.arange(4)[:, None]))  # (draw, c, t)
    whole = each.sum(axis=2, keepdims=True)
    summed = logsumexp(whole, axis=1) - logsumexp(whole - each, axis=1)
    assert_close(terms["y"], each[np.arange(len(each)), draws["c"]] if is_too_costly else summed)


def test_a_class_that_is_nearly_ruled_out_by_its_prior():
    model = ppl.model("m ~ Normal(0, 0.1); z[i] ~ Bernoulli(1e-40); y[i, j] ~ Normal(m + 30 * z[i], 1)")
    y = np.array([[30.0, 15.0], [0.0, 0.5]])
    terms, draws = exported(model.given(y=y), method="nuts", warmup=20, chains=1)
    each = np.array([stats.norm.logpdf(y, draws["m"][:, None, None] + shift) for shift in (0, 30)])
    whole = each.sum(axis=3, keepdims=True) + np.log([1, 1e-40]).reshape(2, 1, 1, 1)
    assert_close(terms["y"], logsumexp(whole, axis=0) - logsumexp(whole - each, axis=0))


@pytest.mark.parametrize(
    ("lines", "name"),
    [
        ("z[i] ~ Normal(m, 1); y[i] = z[i] > 0", "y"),
        ("e[i] ~ Normal(0, 1); y[i] = m - e[i] > 0", "y"),
        ("z[i] ~ Normal(0, 1); observe z[i] < m where y[i] == 1; observe z[i] > m where y[i] == 0", "observe"),
        ("z[i] ~ Categorical([1 - normal_cdf(m), normal_cdf(m) / 2, normal_cdf(m) / 2]); y[i] = z[i] > 0", "y"),
        ("z[i] ~ Bernoulli(normal_cdf(m)); w[i] ~ Bernoulli(0); observe z[i] + w[i] == y[i]", "observe"),
    ],
)
def test_a_probit_however_it_is_written(lines, name):
    post = ppl.model("m ~ Normal(0, 1); " + lines).given(y=[1, 0, 1]).infer(method="importance", draws=50, seed=0)
    terms, draws = exported(post)
    assert_close(terms[name], stats.norm.logcdf(draws["m"][:, None] * [1, -1, 1]))


def test_censored_truncated_and_interval_censored_cells_in_a_mixture():
    model = ppl.model("""
        r ~ Gamma(2, 2); z[i] ~ Bernoulli(0.4)
        T[i]: real(1, inf) ~ Exponential(r * (1 + z[i]))
        observe T[i] > 2 where kind[i] > 0; observe T[i] < 3 where kind[i] == 2
    """)
    terms, draws = exported(model.given(T=[1.5, None, None, None], kind=[0, 1, 0, 2]))

    def given(rate):
        return np.array([rate * np.exp(-0.5 * rate), np.exp(-rate), np.exp(-rate) - np.exp(-2 * rate)])

    assert_close(terms["T"].T, np.log(0.6 * given(draws["r"]) + 0.4 * given(2 * draws["r"])))


def test_a_censored_finite_variable():
    model = ppl.model("p ~ Beta(2, 2); y[i] ~ Binomial(4, p); observe y[i] >= 3 where high[i]")
    terms, draws = exported(model.given(y=[1, None], high=[0, 1]))
    assert_close(terms["y"].T, [stats.binom.logpmf(1, 4, draws["p"]), stats.binom.logsf(2, 4, draws["p"])])


GUMBEL = "(m - y[i]) - exp(m - y[i])"


@pytest.mark.parametrize(
    ("lines", "name"),
    [
        (f"observe factor {GUMBEL}", "factor"),
        (f"observe factor {GUMBEL}; observe m < 5", "factor"),
        (f"observe factor {GUMBEL} where y[i] > 1; observe factor {GUMBEL} where y[i] <= 1", "factor"),
        (f"y[i] ~ Flat(); observe factor {GUMBEL}", "y"),
    ],
)
def test_factors_on_rows(lines, name):
    terms, draws = exported(ppl.model("m ~ Normal(0, 1); " + lines).given(y=[0.5, 1.5]))
    assert list(terms) == [name]
    assert_close(terms[name], stats.gumbel_r.logpdf([0.5, 1.5], draws["m"][:, None]))


@pytest.mark.parametrize(
    ("body", "log_density"),
    [
        ("v ~ Flat(); observe factor (m - v) - exp(m - v)", stats.gumbel_r.logpdf),
        ("v ~ Normal(m, 1); observe factor log(2 * normal_cdf(3 * (v - m)))", stats.skewnorm(3).logpdf),
    ],
    ids=["Gumbel", "skew normal"],
)
def test_a_density_that_a_def_gives(body, log_density):
    model = ppl.model(f"def Own(m) {{ {body}; return v }}; m ~ Normal(0, 1); y[i] ~ Own(m)")
    terms, draws = exported(model.given(y=[0.5, 1.5]))
    assert list(terms) == ["y"]
    assert_close(terms["y"], log_density([0.5, 1.5] - draws["m"][:, None]))


def test_a_factor_completes_the_rows_that_a_variable_lacks():
    model = ppl.model("r ~ Gamma(2, 1); T[i] ~ Exponential(r); observe factor -r * c[i] where c[i] != missing")
    terms, draws = exported(model.given(T=[1, None], c=[None, 3]))
    assert list(terms) == ["T"]
    assert_close(terms["T"].T, [np.log(draws["r"]) - draws["r"], -3 * draws["r"]])


def test_normal_rows_with_missing_entries():
    cov = [[1, 0.5], [0.5, 4]]
    model = ppl.model(f"mu[k] ~ Normal(0, 3); y[i] ~ MvNormal(mu, {cov})")
    terms, draws = exported(model.given(y=[[1, 2], [NAN, 3], [NAN, NAN], [0.5, NAN]]).infer("mu"))
    mu = draws["mu"]
    whole = stats.multivariate_normal.logpdf([1, 2] - mu, cov=cov)
    assert_close(terms["y"].T, [whole, stats.norm.logpdf(3, mu[:, 1], 2), stats.norm.logpdf(0.5, mu[:, 0])])


def test_a_gaussian_process_has_a_term_for_each_entry():
    x, y = np.array([0, 0.5, 1, 2.5]), np.array([0.3, NAN, 1, -0.4])
    model = ppl.model("""
        m ~ Normal(0, 1); mean[i] = m * x[i]
        K[i, j] = exp(-(x[i] - x[j])^2) + 0.1 * (i == j)
        y ~ MvNormal(mean, K)
    """)
    terms, draws = exported(model.given(x=x, y=y).infer("m"))
    cov = np.exp(-((x - x[:, None]) ** 2)) + 0.1 * np.eye(4)

    def marginal(cells):
        return stats.multivariate_normal.logpdf((y - draws["m"][:, None] * x)[:, cells], cov=cov[np.ix_(cells, cells)])

    assert_close(terms["y"].T, [marginal([0, 2, 3]) - marginal(rest) for rest in ([2, 3], [0, 3], [0, 2])])


def test_multinomial_and_dirichlet_rows():
    counts, shares = [[1, 2, 2], [0, 5, 0]], [[0.2, 0.3, 0.5], [0.1, 0.1, 0.8]]
    model = ppl.model("p ~ Dirichlet([2, 2, 2]); n[i] ~ Multinomial(5, p); s[i] ~ Dirichlet(4 * p)")
    terms, draws = exported(model.given(n=counts, s=shares))
    assert_close(terms["n"], [stats.multinomial.logpmf(counts, 5, p) for p in draws["p"]])
    assert_close(terms["s"], [stats.dirichlet.logpdf(np.transpose(shares), 4 * p) for p in draws["p"]])


def test_cases_with_a_latent_class():
    model = ppl.model("p ~ Beta(2, 2); z ~ Bernoulli(p); a ~ Bernoulli(0.2 + 0.6 * z); b ~ Bernoulli(0.1 + 0.8 * z)")
    table = pd.DataFrame({"a": [1, 0, NAN], "b": [1, 1, 0]})
    post = model.cases(table, shared="p").infer("p", method="importance", draws=20, seed=0)
    by_cell, draws = exported(post)
    by_case, _ = exported(post, leave_out="case")
    p = draws["p"][:, None]
    rows = np.log(p * [0.8 * 0.9, 0.2 * 0.9, 0.1] + (1 - p) * [0.2 * 0.1, 0.8 * 0.1, 0.9])
    assert_close(by_case["a, b"], rows)
    assert_close(by_cell["b"], rows - np.log(p * [0.8, 0.2, 1] + (1 - p) * [0.2, 0.8, 1]))


def test_an_observed_field_has_each_cell_given_the_rest():
    s = np.array([1, 1, -1, 1])
    model = ppl.model("J ~ Normal(0, 1); var s[t]: {-1, 1}; factor J * s[t] * s[t+1]")
    terms, draws = exported(model.given(s=s), method="nuts", warmup=20, chains=1)
    neighbours = np.convolve(s, [1, 0, 1], "same")
    assert_close(terms["s"], -np.logaddexp(0, -2 * draws["J"][:, None] * s * neighbours))


def test_a_hidden_field_with_nothing_continuous_is_exact():
    y = np.array([0.5, -1, 2])
    model = ppl.model("var s[t]: {-1, 1}; factor 0.7 * s[t] * s[t+1]; y[t] ~ Normal(s[t], 1)")
    terms, _ = exported(model.given(y=y).infer())
    without = [model.given(y=np.where(np.arange(3) == t, NAN, y)).log_evidence() for t in range(3)]
    assert_close(terms["y"], model.given(y=y).log_evidence() - np.array(without))


def test_cells_that_a_line_fixes_or_leaves_as_inputs_are_no_observations():
    model = ppl.model("""
        b ~ Normal(0, 1); x[0] = 0; x[t] ~ Normal(x[t-1], 1)
        y[t] ~ Normal(b * y[t-1] + x[t], 1) where t > 0
    """)
    terms, draws = exported(model.given(y=[1, 2, 0.5]).infer())
    assert list(terms) == ["y"]
    assert_close(terms["y"], stats.norm.logpdf([2, 0.5], draws["b"][:, None] * [1, 2] + draws["x"][:, 1:]))


@pytest.mark.parametrize(
    ("lines", "reason"),
    [
        ("z[i] ~ Normal(m, 1); y[i] = abs(z[i]) > 1", "of `y` is decided by `z`"),
        ("z[i] ~ Normal(m, 1); y[i] = z[i] > 0; v[i] ~ Normal(z[i], 1); observe v = [1, 0]", "decided by `z`"),
        ("n[i] ~ Poisson(exp(m)); y[i] ~ Binomial(n[i], 0.5)", "`n` has no upper bound"),
    ],
)
def test_no_log_likelihood_is_better_than_part_of_one(lines, reason):
    model = ppl.model("m ~ Normal(0, 1); w ~ Normal(m, 1); " + lines).given(y=[1, 0], w=0.3)
    post = model.infer(method="importance", draws=50, seed=0)
    with pytest.warns(ppl.ModelWarning, match=reason):
        data = post.to_arviz(prior=False, predictive=False)
    assert not hasattr(data, "log_likelihood")


BELL = "def Own(m, s) { v ~ Flat(); observe factor -((v - m) / s)^2 / 2 - log(s); return v }\n"


@pytest.mark.parametrize(
    ("definition", "family"),
    [(BELL, stats.norm), (BELL.replace("((v - m) / s)^2 / 2", "abs(v - m) / s"), stats.laplace)],
    ids=["normal", "Laplace"],
)
@pytest.mark.parametrize("where", ["", " where x[i] > 0; y[i] ~ Own(m, s) where x[i] <= 0"])
def test_a_density_that_lacks_its_constant_is_normalised(definition, family, where):
    model = ppl.model(f"{definition}m ~ Normal(0, 1); s ~ Gamma(9, 9); data x[i]; y[i] ~ Own(m, s){where}")
    terms, draws = exported(model.given(y=[0.5, NAN, 1.5], x=[1, 1, 0]))
    assert list(terms) == ["y"]
    expected = family.logpdf([0.5, 1.5], draws["m"][:, None], draws["s"][:, None])
    np.testing.assert_allclose(terms["y"], expected, atol=1e-3)


def test_a_density_with_no_constant_integral_has_no_terms():
    model = ppl.model(BELL.replace(" - log(s)", "") + "s ~ Gamma(9, 9); y[i] ~ Own(0, s)").given(y=[1, 2])
    with pytest.warns(ppl.ModelWarning, match="not known to integrate to a constant"):
        data = model.infer(method="importance", draws=20, seed=0).to_arviz()
    assert not hasattr(data, "log_likelihood")


def test_a_density_over_a_vector_is_said_to_be_taken_as_written():
    text = "def Own(m) { v: vector[k] ~ Flat(); observe factor -(v - m) . (v - m); return v }; m ~ Normal(0, 1)"
    with pytest.warns(ppl.ModelWarning, match="taken as written"):
        exported(ppl.model(text + "; y[i] ~ Own(m)").given(y=[[1, 2], [0, 1]]))


@pytest.mark.parametrize(
    "lines",
    [
        "observe y[i] >= 1 where i == 1; observe y[i] <= 1 where i == 3",
        "observe y[1] >= 1; observe y[3] <= 1",
        "row[j] = [3, 1][j]; observe y[row[j]] != [2, 0][j]",
    ],
)
def test_a_censored_label_is_a_cell_of_its_variable(lines):
    model = ppl.model(f"m ~ Normal(0, 1); y[i]: 0..2 ~ OrderedProbit(m, [-1, 1]); {lines}")
    terms, draws = exported(model.given(y=[0, None, 2, None]))
    assert list(terms) == ["y"]
    noise = stats.norm(draws["m"])
    assert_close(terms["y"].T, [noise.logcdf(-1), noise.logsf(-1), noise.logsf(1), noise.logcdf(1)])


def test_student_vectors_with_missing_entries():
    scale = np.array([[1, 0.5, 0.2], [0.5, 4, 1], [0.2, 1, 2]])
    y = np.array([[1, 2, 0], [NAN, 3, -1], [0.5, NAN, NAN]])
    line = f"~ MvStudentT(4, m, {scale.tolist()})"

    def marginal(row, cells, m):
        return stats.multivariate_t.logpdf(row[cells] - m[:, None], shape=scale[np.ix_(cells, cells)], df=4)

    short = {"method": "nuts", "warmup": 20, "chains": 1}
    terms, draws = exported(ppl.model(f"m ~ Normal(0, 1); y[i] {line}").given(y=y), **short)
    assert_close(terms["y"].T, [marginal(row, np.flatnonzero(~np.isnan(row)), draws["m"]) for row in y])
    terms, draws = exported(ppl.model(f"m ~ Normal(0, 1); y {line}").given(y=y[1]), **short)
    both = marginal(y[1], [1, 2], draws["m"])
    assert_close(terms["y"].T, [both - marginal(y[1], [other], draws["m"]) for other in (2, 1)])
