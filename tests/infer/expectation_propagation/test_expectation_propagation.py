"""Expectation propagation on whole models, against hand-worked values, an independent EP, grids and sampling."""

import pickle

import numpy as np
import pytest
from scipy import sparse, stats
from scipy.special import expit, log_ndtr, ndtr

import ppl
from ppl.api.records import draws as recorded_draws
from ppl.infer import standing_in
from ppl.infer.expectation_propagation import drawing, fitting, textbook
from ppl.infer.expectation_propagation.kernels.fill import fills_in

SIGMA = 25 / 3
BETA = 25 / 6
PERFORMANCES = """
skill[p] ~ Normal(25, 25/3)
a[g] ~ Normal(skill[winner[g]], 25/6)
b[g] ~ Normal(skill[loser[g]], 25/6)
"""
TRUESKILL = PERFORMANCES + "observe a[g] > b[g]"
DRIFTING = """
plate t in 3
skill[p, 0] ~ Normal(25, 25/3)
skill[p, t] ~ Normal(skill[p, t-1], 1)
a[g] ~ Normal(skill[winner[g], when[g]], 25/6)
b[g] ~ Normal(skill[loser[g], when[g]], 25/6)
observe a[g] > b[g]
"""
PROCESS = "K[i, j] = 4 * exp(-(x[i] - x[j])^2 / 2) + 1e-4 * (i == j); f ~ MvNormal(0, K)\n"
TIGHT = {"method": "ep", "tolerance": 1e-9}

not_normal = pytest.mark.filterwarnings("ignore:the posterior is not near normal")
quietly = pytest.mark.filterwarnings("ignore::ppl.ModelWarning")


def league(players, games, seed=0):
    rng = np.random.default_rng(seed)
    skill = rng.normal(25, SIGMA, players)
    first = np.arange(games) % players
    second = (first + rng.integers(1, players, games)) % players
    first_wins = rng.normal(skill[first], BETA) > rng.normal(skill[second], BETA)
    return {"winner": np.where(first_wins, first, second), "loser": np.where(first_wins, second, first)}


def on_grid(log_likelihood, mean, sd):
    """The log evidence, the mean and the standard deviation of one unknown with a normal prior."""
    x = mean + sd * (np.arange(-90_000, 90_000) + 0.5) / 10_000
    with np.errstate(divide="ignore"):
        weights = np.exp(log_likelihood(x)) * stats.norm.pdf(x, mean, sd) * (x[1] - x[0])
    centre = np.average(x, weights=weights)
    return np.log(weights.sum()), centre, np.sqrt(np.average((x - centre) ** 2, weights=weights))


@pytest.fixture
def factorised(monkeypatch):
    return lambda: monkeypatch.setattr(fitting, "_joint", lambda *_: None)


# Where it is exact


ONE_SITE = {
    "observe m > 2": lambda m: np.log(1.0 * (m > 2)),
    "observe -1 <= m <= 2": lambda m: np.log(1.0 * ((m > -1) & (m < 2))),
    "observe m > -1; observe 4 - 2 * m > 0": lambda m: np.log(1.0 * ((m > -1) & (m < 2))),
    "observe abs(m - 1) > 2": lambda m: np.log(1.0 * (abs(m - 1) > 2)),
    "observe m^2 < 4": lambda m: np.log(1.0 * (abs(m) < 2)),
    "y ~ Bernoulli(if m > 0 then 0.9 else 0.2); observe y = 0": lambda m: np.log(np.where(m > 0, 0.1, 0.8)),
    "y ~ Bernoulli(normal_cdf(3 - 2 * m)); observe y = 0": lambda m: log_ndtr(2 * m - 3),
    "y ~ Bernoulli(sigmoid(5 * m)); observe y = 0": lambda m: np.log(expit(-5 * m)),
    "y ~ Poisson(exp(m)); observe y = 20000": lambda m: stats.poisson.logpmf(20000, np.exp(m)),
    "y ~ StudentT(3, m, 0.01); observe y = 7": lambda m: stats.t.logpdf(7, 3, m, 0.01),
    "y ~ Laplace(m, 0.5); observe y = 2": lambda m: stats.laplace.logpdf(2, m, 0.5),
    "y ~ Normal(m, 0.5); observe y > 3": lambda m: stats.norm.logsf(3, m, 0.5),
    "y ~ Normal(0, exp(m)); observe y = 2": lambda m: stats.norm.logpdf(2, 0, np.exp(m)),
    "z ~ Bernoulli(0.4); y ~ if z then Normal(0, 3) else Normal(m, 0.01); observe y = 2": lambda m: np.log(
        0.4 * stats.norm.pdf(2, 0, 3) + 0.6 * stats.norm.pdf(2, m, 0.01)
    ),
}


@not_normal
@pytest.mark.parametrize("lines", ONE_SITE)
def test_one_site_has_the_exact_moments_and_evidence(lines):
    post = ppl.model("m ~ Normal(1, 2); " + lines).infer("m", method="ep")
    assert not post.exact and post.method == "expectation propagation"
    expected = on_grid(ONE_SITE[lines], 1, 2)
    assert (post.log_evidence, post["m"].mean, post["m"].sd) == pytest.approx(expected, abs=1e-6)


def test_with_no_site_it_is_the_gaussian_answer():
    walk = ppl.model("x[0] = 0; x[t] ~ Normal(x[t-1], 1); y[t] ~ Normal(x[t], 2)").given(y=[1, None, 3, 2])
    post, exact = walk.infer(method="ep"), walk.infer()
    np.testing.assert_allclose(post["x"].cov, exact["x"].cov, atol=1e-12)
    assert post.log_evidence == pytest.approx(exact.log_evidence)


@pytest.mark.parametrize("is_draw", [False, True])
def test_one_game_is_the_trueskill_update(is_draw):
    """The functions v and w are those of Herbrich, Minka and Graepel (2006)."""
    mu, sigma, margin = np.array([22.0, 30.0]), np.array([6.0, 3.0]), 0.74
    c = np.sqrt(2 * BETA**2 + sigma @ sigma)
    t, e = (mu[0] - mu[1]) / c, margin / c
    pdf = stats.norm.pdf
    if is_draw:
        mass = ndtr(e - t) - ndtr(-e - t)
        v = (pdf(-e - t) - pdf(e - t)) / mass
        w = v**2 + ((e - t) * pdf(e - t) + (e + t) * pdf(e + t)) / mass
    else:
        mass = ndtr(t - e)
        v = pdf(t - e) / mass
        w = v * (v + t - e)

    game = ppl.model("""
        skill[p] ~ Normal(mu[p], sigma[p]); performance[p] ~ Normal(skill[p], 25/6)
        gap = performance[0] - performance[1]
        observe if drawn then abs(gap) <= 0.74 else gap > 0.74
    """)
    post = game.given(mu=mu, sigma=sigma, drawn=is_draw).infer(method="ep")
    for name, variance in (("skill", sigma**2), ("performance", sigma**2 + BETA**2)):
        np.testing.assert_allclose(post[name].mean, mu + [1, -1] * variance / c * v)
        np.testing.assert_allclose(post[name].sd ** 2, variance * (1 - variance / c**2 * w))
    assert (post["gap"].mean, post["gap"].sd) == pytest.approx((c * (t + v), c * np.sqrt(1 - w)))
    assert post.log_evidence == pytest.approx(np.log(mass))


# Against other forms of EP


def algorithm_3_5(K, y):
    """Rasmussen and Williams' EP for probit classification, with the evidence of their equation 3.65."""
    n = len(y)
    tau, nu, mu, cov = np.zeros(n), np.zeros(n), np.zeros(n), K.copy()
    for _ in range(25):
        for i in range(n):
            cavity_tau, cavity_nu = 1 / cov[i, i] - tau[i], mu[i] / cov[i, i] - nu[i]
            mean, variance = probit_moments(y[i], cavity_nu / cavity_tau, 1 / cavity_tau)
            change = 1 / variance - cavity_tau - tau[i]
            tau[i] += change
            nu[i] = mean / variance - cavity_nu
            cov = cov - np.outer(cov[i], cov[i]) / (1 / change + cov[i, i]) if change else cov
            mu = cov @ nu
    v = 1 / (1 / np.diag(cov) - tau)
    m = v * (mu / np.diag(cov) - nu)
    log_evidence = stats.multivariate_normal.logpdf(nu / tau, cov=K + np.diag(1 / tau))
    log_evidence += np.sum(log_ndtr(y * m / np.sqrt(1 + v)) - stats.norm.logpdf(m, nu / tau, np.sqrt(v + 1 / tau)))
    return tau, nu, mu, cov, log_evidence


def probit_moments(y, mean, variance, noise=1.0):
    total = variance + noise
    z = y * mean / np.sqrt(total)
    ratio = np.exp(-z * z / 2) / np.sqrt(2 * np.pi) / ndtr(z)
    return mean + y * variance * ratio / np.sqrt(total), variance - variance**2 * ratio * (z + ratio) / total


def test_gaussian_process_classification_is_algorithm_3_5():
    rng = np.random.default_rng(1)
    x = np.append(rng.uniform(-3, 3, 8), 0.5)
    y = np.sign(np.sin(x[:8]) + 0.5 * rng.normal(size=8))
    K = 4 * np.exp(-(np.subtract.outer(x, x) ** 2) / 2) + 1e-4 * np.eye(9)
    tau, nu, mean, cov, log_evidence = algorithm_3_5(K[:8, :8], y)
    weights = np.linalg.solve(K[:8, :8] + np.diag(1 / tau), K[8, :8])
    at_new_point = ndtr(weights @ (nu / tau) / np.sqrt(1 + K[8, 8] - weights @ K[8, :8]))

    model = ppl.model(PROCESS + "y[i] ~ Bernoulli(normal_cdf(f[i]))")
    post = model.given(x=x, y=[*(y > 0), None]).infer(**TIGHT, seed=0)
    np.testing.assert_allclose(post["f"].mean[:8], mean, atol=1e-7)
    np.testing.assert_allclose(post["f"].cov[:8, :8], cov, atol=1e-7)
    assert post.log_evidence == pytest.approx(log_evidence)
    assert post["y"].prob(1) == pytest.approx([*(y + 1) / 2, at_new_point])

    predicted = model.given(x=x[:8], y=y > 0).infer(method="ep", seed=0).predict(x=x[8:], seed=0)["y"]
    assert predicted.prob(1) == pytest.approx(at_new_point, abs=4 * 0.5 / np.sqrt(4000))


def by_textbook(cov, design, noise):
    prior = textbook.Normal(np.zeros(len(cov)), cov)
    return textbook.expectation_propagation(prior, design, lambda _, m, v: probit_moments(1, m, v, noise), 40)


def test_skills_over_time_agree_with_the_textbook_form():
    games = league(3, 9) | {"when": np.arange(9) // 3}
    post = ppl.model(DRIFTING).given(games).infer(**TIGHT)
    cov = np.kron(np.eye(3), SIGMA**2 + np.minimum.outer(range(3), range(3)))
    design = np.eye(9)[3 * games["winner"] + games["when"]] - np.eye(9)[3 * games["loser"] + games["when"]]
    q = by_textbook(cov, design, 2 * BETA**2)
    np.testing.assert_allclose(post["skill"].mean.ravel(), 25 + q.mean, atol=1e-6)
    np.testing.assert_allclose(post["skill"].cov.reshape(9, 9), q.cov, atol=1e-6)


def test_teams_and_their_performances_agree_with_the_textbook_form():
    who = np.array([[[0, 1], [2, 3]], [[0, 2], [1, 3]], [[3, 1], [0, 2]]])
    teams = ppl.model("""
        skill[p] ~ Normal(0, 2); performance[g, side, k] ~ Normal(skill[who[g, side, k]], 1)
        team[g, side] = sum(performance[g, side, k] for k)
        observe team[g, 0] > team[g, 1]
    """)
    post = teams.given(who=who).infer(**TIGHT, seed=0)
    reads = np.eye(4)[who.ravel()]
    q = by_textbook(4 * reads @ reads.T + np.eye(12), np.kron(np.eye(3), [1, 1, -1, -1]), 0)
    performance = post["performance"]
    np.testing.assert_allclose(performance.mean.ravel(), q.mean, atol=1e-6)
    np.testing.assert_allclose(performance.sd.ravel() ** 2, np.diag(q.cov), atol=1e-6)
    np.testing.assert_allclose(performance.cov.reshape(12, 12), q.cov, atol=1e-6)
    errors = np.sqrt((np.outer(np.diag(q.cov), np.diag(q.cov)) + q.cov**2) / 4000)
    assert np.all(np.abs(np.cov(performance.draws.reshape(-1, 12).T) - q.cov) < 4.5 * errors)


@pytest.mark.parametrize(
    "lines",
    [
        "observe a[g] > b[g] + 1 where not drawn[g]; observe abs(a[g] - b[g]) <= 1 where drawn[g]",
        "d[g] = a[g] - b[g]; observe d[g] > 1 where not drawn[g]; observe -1 <= d[g] <= 1 where drawn[g]",
        "observe (drawn[g] and abs(b[g] - a[g]) <= 1) or (not drawn[g] and b[g] < a[g] - 1)",
        "sign_[g] = if a[g] - b[g] > 1 then 1 else if b[g] - a[g] > 1 then -1 else 0; observe sign_[g] == 1 - drawn[g]",
    ],
)
def test_each_way_to_write_a_draw_gives_one_answer(lines):
    games = {"winner": [0, 1, 2, 0], "loser": [1, 2, 0, 2], "drawn": [0, 1, 0, 0]}
    plainly = "observe if drawn[g] then abs(a[g] - b[g]) <= 1 else a[g] - b[g] > 1"
    first, second = (ppl.model(PERFORMANCES + end).given(games).infer("skill", method="ep") for end in (plainly, lines))
    np.testing.assert_allclose(second["skill"].sd, first["skill"].sd)
    assert second.log_evidence == pytest.approx(first.log_evidence)


# Against the posterior itself


def test_trueskill_is_within_a_twentieth_of_a_standard_deviation():
    """The reference is importance sampling from a wide Student's t, with the performances integrated out."""
    games = league(12, 100)
    post = ppl.model(TRUESKILL).given(games).infer("skill", method="ep")
    skill = post["skill"]
    proposal = stats.multivariate_t(skill.mean, skill.cov, df=10, seed=0)
    draws = proposal.rvs(30_000)
    gaps = draws[:, games["winner"]] - draws[:, games["loser"]]
    log_joint = stats.norm.logpdf(draws, 25, SIGMA).sum(axis=1) + log_ndtr(gaps / BETA / np.sqrt(2)).sum(axis=1)
    weights = np.exp(log_joint - proposal.logpdf(draws))
    assert weights.sum() ** 2 / (weights @ weights) > 15_000
    mean = np.average(draws, axis=0, weights=weights)
    sd = np.sqrt(np.average((draws - mean) ** 2, axis=0, weights=weights))
    assert np.all(np.abs(skill.mean - mean) < 0.05 * sd) and np.all(np.abs(skill.sd - sd) < 0.05 * sd)
    assert post.log_evidence == pytest.approx(np.log(weights.mean()), abs=0.1)


@pytest.mark.slow
def test_trueskill_agrees_with_long_chains():
    games = league(12, 100, seed=3)
    skill = ppl.model(TRUESKILL).given(games).infer("skill", method="ep")["skill"]
    probit = "skill[p] ~ Normal(25, 25/3); y[g] ~ Bernoulli(normal_cdf((skill[winner[g]] - skill[loser[g]]) / scale))"
    model = ppl.model(probit).given(games, y=np.ones(100), scale=BETA * np.sqrt(2))
    sampled = model.infer("skill", method="nuts", draws=20_000, seed=0)["skill"]
    assert np.all(np.abs([skill.mean - sampled.mean, skill.sd - sampled.sd]) < 0.05 * sampled.sd)


def test_the_clutter_problem_and_its_switches():
    y = np.array([2.2, 1.1, -4.0, 2.9, 1.7, 6.5, 2.4, 0.8, 3.1, -1.5])
    clutter = ppl.model("m ~ Normal(0, 10); z[i] ~ Bernoulli(0.3); y[i] ~ Normal(if z[i] then 0 else m, 1 + 2 * z[i])")
    post, exact = clutter.given(y=y).infer(method="ep", seed=0), clutter.given(y=y).infer(method="exact")
    assert (post["m"].mean, post["m"].sd) == pytest.approx((exact["m"].mean, exact["m"].sd), abs=0.02)
    assert post.log_evidence == pytest.approx(exact.log_evidence, abs=0.02)
    np.testing.assert_allclose(post["z"].probs, exact["z"].probs, atol=0.04)


def test_a_flat_prior_is_held_by_the_sites():
    post = ppl.model("m ~ Flat(); y[i] ~ Poisson(exp(m))").given(y=[30, 41, 29]).infer(method="ep")
    log_gamma = stats.loggamma(100, -np.log(3))
    assert (post["m"].mean, post["m"].sd) == pytest.approx((log_gamma.mean(), log_gamma.std()), abs=1e-3)


def test_many_rows_under_a_vague_prior_do_not_make_it_diverge():
    """Whole steps would, as those of Newton's method do on a logistic regression."""
    model = ppl.model("m ~ Normal(0, 30); y[i] ~ Bernoulli(sigmoid(m))")
    post = model.given(y=np.arange(200) < 150).infer(method="ep")
    expected = on_grid(lambda m: -150 * np.logaddexp(0, -m) - 50 * np.logaddexp(0, m), 0, 30)
    assert (post.log_evidence, post["m"].mean, post["m"].sd) == pytest.approx(expected, abs=3e-3)
    assert post.diagnostics["iterations"] < 12


# The factorised form


def test_factorising_changes_nothing_on_a_tree(factorised):
    model = ppl.model(DRIFTING).given(winner=[0, 2, 3], loser=[1, 1, 2], when=[0, 2, 1])
    names = ("skill", "a", "skill[0, 2] - skill[0, 0]")
    joint = model.infer(*names, **TIGHT)
    expected = [(joint[name].mean, joint[name].sd) for name in names]
    factorised()
    post = model.infer(*names, **TIGHT)
    assert post.diagnostics["factorised"] and any("factorised" in warning for warning in post.warnings)
    for name, moments in zip(names, expected, strict=True):
        np.testing.assert_allclose((post[name].mean, post[name].sd), moments, atol=1e-3)
    assert post.log_evidence == pytest.approx(joint.log_evidence)


def test_the_factorised_form_keeps_the_vague_level_of_all_skills(factorised):
    model = ppl.model(TRUESKILL).given(league(10, 80))
    joint = model.infer("skill", method="ep")["skill"]
    factorised()
    skill = model.infer("skill", method="ep", seed=0)["skill"]
    assert np.all(np.abs([skill.mean - joint.mean, skill.sd - joint.sd]) < 0.1 * joint.sd)
    np.testing.assert_allclose(skill.draws[0].std(axis=0), skill.sd, rtol=4 / np.sqrt(2 * 4000))


def test_a_factorised_form_that_is_wrong_gives_way_or_says_so(factorised, monkeypatch):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(12, 1)) + 0.6 * rng.normal(size=(12, 3))
    model = ppl.model("w[k] ~ Normal(0, 3); y[i] ~ Bernoulli(normal_cdf(w . x[i]))").given(x=x, y=rng.random(12) < 0.5)
    monkeypatch.setattr(fitting, "_CHEAP_WORK", -1e9)
    monkeypatch.setattr("ppl.infer.expectation_propagation.kernels.lanczos._LARGEST_EIGENVALUE", 0)
    assert not model.infer(method="ep").diagnostics["factorised"]
    factorised()
    with pytest.warns(ppl.ModelWarning, match="factorising has put some standard deviations out"):
        model.infer(method="ep")


def test_random_pairs_fill_in_and_a_grid_does_not():
    def pairs(first, second):
        cells = sparse.eye_array(1600, format="csr")
        return cells[first.ravel()] + cells[second.ravel()]

    grid = np.arange(1600).reshape(40, 40)
    assert not fills_in(sparse.vstack([pairs(grid[1:], grid[:-1]), pairs(grid[:, 1:], grid[:, :-1])]), 3e6)
    assert fills_in(pairs(*np.random.default_rng(0).integers(1600, size=(2, 8000))), 3e6)


@pytest.mark.slow
@quietly
def test_a_hundred_thousand_games_are_rated_by_default():
    post = ppl.model(TRUESKILL).given(league(10_000, 100_000)).infer()
    assert post.method == "expectation propagation" and post.diagnostics["factorised"]
    assert post.diagnostics["iterations"] < 20 and post["a"].sd.shape == (100_000,)


# Its checks


def test_failure_to_converge_is_told():
    with pytest.warns(ppl.ModelWarning, match="did not converge in 2 iterations"):
        post = ppl.model(TRUESKILL).given(league(4, 12)).infer(method="ep", iterations=2)
    assert not post.diagnostics["converged"]


def test_it_knows_the_skewness_that_it_leaves_out():
    with pytest.warns(ppl.ModelWarning, match="not near normal"):
        post = ppl.model("m ~ Normal(0, 1); observe m > 0").infer(method="ep")
    shape = (post.diagnostics["skewness"], post.diagnostics["excess_kurtosis"])
    assert shape == pytest.approx(stats.halfnorm.stats(moments="sk"))


@pytest.mark.parametrize(
    ("text", "y", "share"),
    [
        ("m ~ Normal(0, 10); y[i] ~ StudentT(2, m, 0.3)", [-3, -3.1, 3, 3.2], "4."),
        ("m ~ Normal(0.5, 1); y[i] ~ Normal(m^2, 0.3)", [4, 4.1, 3.9, 4], "12"),  # the prior's odds are exp(-2)
    ],
)
def test_a_second_peak_is_found(text, y, share):
    with pytest.warns(ppl.ModelWarning, match=f"several peaks, and about {share}%"):
        ppl.model(text).given(y=y).infer(method="ep")


@quietly
def test_auto_takes_it_only_past_the_budget_of_sampling(monkeypatch):
    model = ppl.model(TRUESKILL).given(league(4, 30))
    assert model.explain().method == "Gibbs sampling"
    monkeypatch.setattr(standing_in, "MOST_SAMPLING_WORK", 0)
    assert model.infer().method == "expectation propagation"


@pytest.mark.parametrize(
    ("text", "error", "words"),
    [
        ("m ~ Normal(0, 1)\ns ~ Exponential(1)\nx ~ Normal(m, s); observe x > m", ppl.Unsupported, ":2:1: `s`"),
        ("a ~ Normal(0, 1); b ~ Normal(0, 1)\nobserve a * b > 1", ppl.Unsupported, ":2:9: .* more than one linear"),
        ("z ~ Bernoulli(0.5); y ~ Normal(z, 1); observe y = 1", ppl.Unsupported, ":1:1: neither `z`"),
        ("a ~ Normal(0, 1); observe a > 1\nobserve 2 * a < 1", ppl.ImpossibleEvidence, "contradicts|impossible"),
        ("a ~ Normal(0, 1)\nobserve abs(a) < -1", ppl.Unsupported, ":2:9: no value of the unknowns"),
        ("a ~ Normal(0, 1)\ny ~ Poisson(a); observe y = 0", ppl.ModelError, "`rate` must be zero or more"),
        ("a ~ Flat(); b ~ Flat(); y ~ Poisson(exp(a + b)); observe y = 3", ppl.ModelError, "improper"),
    ],
)
def test_what_it_cannot_take_is_refused_by_name_and_line(text, error, words):
    with pytest.raises(error, match=words):
        ppl.model(text).infer(method="ep")


# Further questions


@quietly
def test_further_questions_agree_with_the_normal():
    model = ppl.model(PERFORMANCES + "won[g] = a[g] > b[g]")
    model = model.given(winner=[0, 1, 0, 0], loser=[1, 2, 2, 2], won=[1, 1, 0, None])
    post = model.infer(method="ep", seed=0)
    gap = np.array([1, 0, -1])
    mean, variance = post["skill"].mean @ gap, gap @ post["skill"].cov @ gap
    wins = ndtr(mean / np.sqrt(variance + 2 * BETA**2))
    assert post["won"].prob(1) == pytest.approx([1, 1, 0, wins])

    estimates = [
        post.query("P(won[3])"),
        model.query("P(won[3])", method="ep", seed=0, draws=4000),
        model.sample(4000, method="ep", seed=0)["won"][:, 3].mean(),
        post.predict(winner=[0], loser=[2], seed=0)["won"].prob(1)[0],
    ]
    np.testing.assert_allclose(estimates, wins, atol=4 * 0.5 / np.sqrt(4000))
    assert post.joint("skill[0]", "skill[2]").cov == pytest.approx(post["skill"].cov[::2, ::2], rel=0.15)


def test_names_that_are_drawn_apart_keep_in_step(monkeypatch):
    monkeypatch.setattr(drawing, "_NUMBERS_AT_ONCE", 4000)
    model = ppl.model(TRUESKILL).given(winner=[0], loser=[1])
    first, second = (model.infer(method="ep", seed=0) for _ in range(2))
    skills, performances = first["skill"].draws, first["a"].draws
    np.testing.assert_array_equal(second["a"].draws, performances)
    np.testing.assert_array_equal(second["skill"].draws, skills)
    assert np.corrcoef(skills[0, :, 0], performances[0, :, 0])[0, 1] > 0.8


def test_a_saved_posterior_goes_without_the_draws_of_many_performances(monkeypatch):
    monkeypatch.setattr(recorded_draws, "MANY_NUMBERS", 100)
    post = ppl.model(TRUESKILL).given(league(3, 6)).infer(method="ep", seed=0)
    again = pickle.loads(pickle.dumps(post))
    np.testing.assert_array_equal(again["a"].sd, post["a"].sd)
    np.testing.assert_allclose(again["skill"].cov, post["skill"].cov, rtol=0.15)
    assert again.query("P(skill[0] > skill[1])") == post.query("P(skill[0] > skill[1])")
    assert again.diagnostics == post.diagnostics
    with pytest.raises(ppl.TooLarge, match="too many draws to be saved"):
        again.query("P(a[0] > 30)")
