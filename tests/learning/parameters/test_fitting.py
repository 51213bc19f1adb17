"""Fitted values against hand-worked ones, SciPy, and the likelihood that exact inference gives."""

import contextlib
import pickle

import numpy as np
import pytest
from conftest import force
from scipy import optimize, special, stats

import ppl
from ppl.infer.elimination.strategies import STRATEGIES
from ppl.learning.glm import steps
from ppl.learning.parameters import estimation
from ppl.learning.parameters.methods import e_step, gradient_ascent

approx = pytest.approx
rng = np.random.default_rng(0)
N = 120
X = rng.normal(size=(N, 3))
CLASS = rng.choice(["a", "b", "c"], N)
SHIFTED = X[:, :2] + 3 * (CLASS[:, None] == ["a", "b"])
BITS = 1.0 * (rng.random((N, 4)) < np.where(CLASS == "a", 0.85, 0.2)[:, None])
LINEAR = X @ [1.0, -0.5, 0.0] + 0.3
HEADS = 1 * (rng.random(N) < special.expit(LINEAR))
COUNTS = rng.poisson(np.exp(LINEAR))
NOISY = LINEAR + rng.normal(size=N)
STATES = np.repeat(rng.integers(2, size=N // 6), 6)
SIGNAL = 3 * STATES + rng.normal(size=N)
SYMBOLS = np.where(rng.random(N) < 0.8, 2 * STATES, 1)
EFFECT = 1 * (rng.random(N) > 0.8 * np.prod(1 - BITS[:, :2] * [0.6, 0.4], axis=1))
CHAIN = "plate k in 2\nparam start: simplex[k]\nparam A[k]: simplex[k]\n"
LOGISTIC = "param w[j]\nparam b\ny[i] ~ Bernoulli(sigmoid(b + w . x[i]))"
KALMAN = """
param a
param q
param r
z[s, 0] ~ Normal(0, 2)
z[s, t] ~ Normal(a * z[s, t-1], q)
y[s, t] ~ Normal(z[s, t], r)
"""
BELIEFS = """
plate k in j
param W[j, k]
param b[j]
x[i, j] ~ Bernoulli(sigmoid(b[j] + sum(W[j, k] * x[i, k] for k where k < j)))
"""


def with_gaps(values, share=0.2):
    return np.where(np.random.default_rng(1).random(np.shape(values)) < share, np.nan, values)


#: Each model, with the method that should fit it and its data.
MODELS = {
    "tables": ("y[i] ~ Table()\nx[i, j] ~ Table(j, y[i])", "counting", {"y": CLASS, "x": BITS}),
    "tied coins": ("param p\na[i] ~ Bernoulli(p)\nb[i] ~ Binomial(3, p)", "counting", {"a": HEADS, "b": COUNTS % 4}),
    "exposure": ("param r: positive\ny[i] ~ Poisson(r * t[i])", "counting", {"y": COUNTS, "t": np.exp(X[:, 0])}),
    "groups": ("param m[g]\nparam s[g]\ny[i] ~ Normal(m[c[i]], s[c[i]])", "closed form", {"y": NOISY, "c": CLASS}),
    "pooled mean": ("param m\nparam s[g]\ny[i] ~ Normal(m, s[c[i]])", "closed form", {"y": NOISY, "c": CLASS}),
    "precision": ("param m\nparam t\ny[i] ~ Normal(m, precision=t)", "closed form", {"y": with_gaps(NOISY)}),
    "linear": ("param w[j]\nparam s\ny[i] ~ Normal(w . x[i], s)", "least squares", {"y": NOISY, "x": X}),
    "autoregression": (
        "param a\nparam b\nparam s\ny[t] ~ Normal(a + b * y[t-1], s) where t >= 1",
        "least squares",
        {"y": SIGNAL},
    ),
    "logistic": (LOGISTIC, "Newton", {"y": with_gaps(HEADS), "x": X}),
    "poisson": ("param w[j]\ny[i] ~ PoissonRegression(w, x[i], 0.5)", "Newton", {"y": COUNTS, "x": X}),
    "beliefs": (BELIEFS, "Newton", {"x": BITS}),
    "softmax": (
        "param w[k]: vector[j]\ny[i] ~ Categorical(logits = w . x[i])",
        "L-BFGS",
        {"y": CLASS, "x": X[:, :2]},
    ),
    "gamma": ("param a\nparam b\ny[i] ~ Gamma(a, b)", "L-BFGS", {"y": np.exp(LINEAR)}),
    "truncated": ("param m\nparam s\ny[i]: positive ~ Normal(m, s)", "L-BFGS", {"y": SIGNAL[SIGNAL > 0]}),
    "censored": (
        "param r\nT[i] ~ Exponential(r)\nobserve T[i] > 2 where late[i]",
        "L-BFGS",
        {"T": np.where(LINEAR < 0.69, np.exp(LINEAR), np.nan), "late": LINEAR >= 0.69},
    ),
    "missing parents": (
        "a[i] ~ Table()\nb[i] ~ Table(a[i])\nc[i] ~ Table(a[i], b[i])",
        "EM",
        dict(zip("abc", with_gaps(BITS).T, strict=False)),
    ),
    "missing classes": ("y[i] ~ Table()\nx[i] ~ LinearDiscriminant(y[i])", "EM", {"y": with_gaps(HEADS), "x": X}),
    "normal mixture": ("x[i] ~ NormalMixture(2)", "EM", {"x": SIGNAL}),
    "gaussian mixture": ("x[i] ~ GaussianMixture(2)", "EM", {"x": SHIFTED}),
    "poisson mixture": ('x[i] ~ PoissonMixture({"few", "many"})', "EM", {"x": COUNTS}),
    "latent classes": ("x[i] ~ LatentClass(2)", "EM", {"x": with_gaps(BITS)}),
    "naive Bayes": ("y[i] ~ Table()\nx[i] ~ NaiveBayes(y[i])", "counting", {"y": CLASS, "x": with_gaps(BITS)}),
    "gaussian naive Bayes": ("x[i] ~ GaussianNaiveBayes(y[i])", "closed form", {"y": CLASS, "x": SHIFTED}),
    "quadratic": ("x[i] ~ QuadraticDiscriminant(y[i])", "closed form", {"y": CLASS, "x": SHIFTED}),
    "gaussian HMM": (CHAIN + "param m[k]\nparam s\nx ~ GaussianHMM(start, A, m, s + 0 * m)", "", {"x": SIGNAL}),
    "HMM": (CHAIN + "param B[k]: simplex[v]\nx ~ HMM(start, A, B)", "EM", {"x": with_gaps(SYMBOLS)}),
    "sequences": (
        CHAIN + "param m[k]\nz[s, 0] ~ Categorical(start)\nz[s, t] ~ Categorical(A[z[s, t-1]])\n"
        "x[s, t] ~ Normal(m[z[s, t]], 1)",
        "EM",
        {"x": SIGNAL.reshape(5, -1)},
    ),
    "noisy-or": ("param q[j]: unit\nparam leak\ny[i] ~ NoisyOr(x[i], q, leak)", "EM", {"y": EFFECT, "x": BITS[:, :2]}),
    "kalman": (KALMAN, "L-BFGS", {"y": with_gaps(SIGNAL).reshape(3, -1)}),
    "mixed regressions": (
        "plate k in 2\nparam w[k]\nz[i] ~ Bernoulli(0.4)\ny[i] ~ Normal(w[z[i]] * x[i], 1)",
        "L-BFGS",
        {"y": NOISY + 3 * HEADS * X[:, 0], "x": X[:, 0]},
    ),
}
HIDDEN = [name for name, (_, method, _) in MODELS.items() if method == "EM"]


def bound(name):
    return ppl.model(MODELS[name][0]).given(MODELS[name][2])


@pytest.mark.parametrize("name", MODELS)
def test_a_fit_has_the_likelihood_that_it_reports_and_loads_again(name, tmp_path):
    _, method, data = MODELS[name]
    fit = bound(name).fit(restarts=2)
    assert fit.method.startswith(method) and fit.converged
    assert (np.diff(fit.history) >= 0).all() and fit.history[-1] == approx(fit.log_likelihood, abs=1e-7)
    assert fit.model.log_evidence() == approx(fit.log_likelihood, abs=1e-8)
    fit.save(tmp_path / "fitted.ppl")
    assert ppl.load(tmp_path / "fitted.ppl").given(data).log_evidence() == approx(fit.log_likelihood, abs=1e-8)


@pytest.mark.slow
@pytest.mark.parametrize("name", [name for name, (_, method, _) in MODELS.items() if method not in ("L-BFGS", "")])
def test_gradients_cannot_better_a_special_method_and_agree_on_its_errors(name, monkeypatch):
    fit = bound(name).fit()
    by_gradients = gradient_ascent.fit_by_gradient_ascent
    monkeypatch.setattr(estimation, "_fit_by_first_method", lambda plan, options: by_gradients(plan.group, options))
    unread = pytest.warns(ppl.ModelWarning, match="no data reaches `W.* and 6 more")  # W's upper triangle
    with unread if name == "beliefs" else contextlib.nullcontext():
        general = fit.model.fit(restarts=1)
    assert general.log_likelihood == approx(fit.log_likelihood, abs=1e-5)
    for key, errors in fit.standard_errors.items():
        np.testing.assert_allclose(general.standard_errors[key], errors, rtol=0.02)


@pytest.mark.filterwarnings("ignore:the fit of")
@pytest.mark.parametrize("name", ["missing parents", "gaussian mixture", "latent classes", "HMM", "sequences"])
def test_large_data_takes_the_same_steps_of_em(name, monkeypatch):
    expected = bound(name).fit(restarts=1, max_iterations=2)
    force(monkeypatch, STRATEGIES[0], compiled=True)
    monkeypatch.setattr(e_step, "by_completions", lambda forms, lines: None)
    found = bound(name).fit(restarts=1, max_iterations=2)
    np.testing.assert_allclose(found.history, expected.history, rtol=1e-12)
    for key, values in expected.params.items():
        np.testing.assert_allclose(found.params[key], values, rtol=1e-9)


@pytest.mark.filterwarnings("ignore:the fit of")
@pytest.mark.parametrize("sd", [1.0, 0.02], ids=["sums", "logarithms"])
@pytest.mark.parametrize("by_elimination", [False, True])
def test_a_step_of_em_is_a_step_of_baum_welch(sd, by_elimination, monkeypatch):
    if by_elimination:
        monkeypatch.setattr(e_step, "by_completions", lambda forms, lines: None)
    moves, means = np.array([[0.9, 0.1], [0.0, 1.0]]), np.array([0.5, 2.5])
    text = f"param A[k]: simplex[k] = {moves.tolist()}\nparam m[k] = {means.tolist()}\n"
    text += f"z[0] ~ Bernoulli(0.5)\nz[t] ~ Categorical(A[z[t-1]])\nx[t] ~ Normal(m[z[t]], {sd})"
    fit = ppl.model(text).given(x=SIGNAL).fit(restarts=1, max_iterations=1)

    paths = np.array([np.arange(N) >= n for n in range(N + 1)], int)  # all that are possible
    logs = np.log(moves[paths[:, :-1], paths[:, 1:]]).sum(axis=1) + stats.norm.logpdf(SIGNAL, means[paths], sd).sum(1)
    weights, counts = special.softmax(logs)[:, None], np.zeros((2, 2))
    np.add.at(counts, (paths[:, :-1], paths[:, 1:]), weights)
    assert fit.history[0] == approx(special.logsumexp(logs) + np.log(0.5))
    assert fit.params["A"] == approx(counts / counts.sum(axis=1, keepdims=True))
    shares = [(weights * (paths == k)).sum(axis=0) for k in (0, 1)]
    assert fit.params["m"] == approx([np.average(SIGNAL, weights=share) for share in shares])


def test_counts_by_hand():
    model = ppl.model("a ~ Table()\nb ~ Table(a)").cases({"a": list("xxxyy"), "b": [1, 1, 0, 0, 0]})
    fit = model.fit()
    assert fit.coords["b"] == {"a": ["x", "y"], "b": [0, 1]}
    assert fit.params["b"] == approx(np.array([[1 / 3, 2 / 3], [1, 0]]))
    assert fit.standard_errors["a"] == approx([(0.6 * 0.4 / 5) ** 0.5] * 2)
    assert fit.bic == approx(3 * np.log(5) - 2 * np.log(0.6**3 * 0.4**2 * 4 / 27))
    smoothed = model.fit(pseudocount={"b": 1})
    assert smoothed.params["a"] == approx([0.6, 0.4]) and smoothed.params["b"][:, 1] == approx([3 / 5, 1 / 4])
    assert fit.predict({"b": [0, 1]})["a"].prob("x") == approx([1 / 3, 1])


def test_a_shared_covariance_pools_the_classes():
    fit = ppl.model("x[i] ~ LinearDiscriminant(y[i])").given(x=SHIFTED + 1e8, y=CLASS).fit()
    means = np.array([SHIFTED[label == CLASS].mean(axis=0) for label in "abc"])
    residuals = SHIFTED - means[np.searchsorted(["a", "b", "c"], CLASS)]
    assert fit.params["x.mean"] - 1e8 == approx(means, abs=1e-6)
    assert fit.params["x.cov"] == approx(residuals.T @ residuals / N, abs=1e-6)


def test_least_squares_with_its_errors():
    fit = bound("linear").fit()
    weights, (squares,), *_ = np.linalg.lstsq(X, NOISY)
    assert fit.params["w"] == approx(weights) and fit.params["s"] == approx((squares / N) ** 0.5)
    assert fit.standard_errors["w"] == approx(np.sqrt(np.diag(np.linalg.inv(X.T @ X)) * squares / N))
    assert fit.predict("y", x=np.eye(3))["y"].mean == approx(weights)


def test_the_scale_of_a_linear_child_is_a_standard_deviation():
    draws = ppl.model("x ~ Normal(0, 3)\ny ~ Normal(2 * x, 4)").sample(4000, seed=0)
    fit = ppl.model("param a\nparam s\nx ~ Normal(0, 3)\ny ~ Normal(a * x, s)").cases(dict(draws)).fit()
    assert fit.params["s"] == approx(4, abs=4 * 4 / 8000**0.5)


@pytest.mark.parametrize("l1, l2", [(0, 0), (0, 3), (6, 0), (6, 3)])
def test_penalised_logistic_regression_meets_the_conditions_for_a_peak(l1, l2):
    fit = ppl.model(LOGISTIC).given(x=X, y=HEADS).fit(l1={"w": l1}, l2={"w": l2})
    w, errors = fit.params["w"], HEADS - special.expit(X @ fit.params["w"] + fit.params["b"])
    slopes = X.T @ errors - l2 * w
    assert errors.sum() == approx(0, abs=1e-4) and slopes[w != 0] == approx(l1 * np.sign(w[w != 0]), abs=1e-4)
    assert (np.abs(slopes[w == 0]) <= l1).all() and (w == 0).any() == bool(l1)
    assert fit.degrees_of_freedom == 1 + np.count_nonzero(w)


def test_many_regressions_side_by_side_equal_each_alone(monkeypatch):
    monkeypatch.setattr(steps, "MOST_FACTORISED", 0)
    fit = bound("beliefs").fit(l2=1)
    for j in range(1, 4):
        alone = ppl.model(LOGISTIC).given(x=BITS[:, :j], y=BITS[:, j]).fit(l2=1)
        assert fit.params["W"][j] == approx(np.append(alone.params["w"], [0] * (4 - j)), abs=1e-4)


def test_gradients_reach_scipys_estimates():
    fit = bound("gamma").fit()
    shape, _, scale = stats.gamma.fit(np.exp(LINEAR), floc=0)
    assert [fit.params["a"], fit.params["b"]] == approx([shape, 1 / scale], rel=1e-5)
    information = N * np.array([[special.polygamma(1, shape), -scale], [-scale, shape * scale**2]])
    assert list(fit.standard_errors.values()) == approx(np.sqrt(np.diag(np.linalg.inv(information))), rel=1e-3)


def test_a_kalman_model_reaches_the_peak_of_its_dense_normal():
    def loss(p):
        steps = np.linalg.inv(np.eye(40) - p[0] * np.eye(40, k=-1)) * [2, *[p[1]] * 39]
        cov, seen = steps @ steps.T + p[2] ** 2 * np.eye(40), ~np.isnan(rows)
        return -sum(stats.multivariate_normal(cov=cov[x][:, x]).logpdf(y[x]) for y, x in zip(rows, seen, strict=True))

    rows, fit = MODELS["kalman"][2]["y"], bound("kalman").fit()
    best = optimize.minimize(loss, [0.5, 1, 1], bounds=[(-1, 1), (0.1, 5), (0.1, 5)], tol=1e-12)
    assert list(fit.params.values()) == approx(best.x, abs=1e-4) and fit.log_likelihood == approx(-best.fun)


def test_noisy_or_reaches_the_peak_of_its_formula():
    def loss(p):
        return -stats.bernoulli.logpmf(1 - EFFECT, (1 - p[2]) * np.prod(1 - BITS[:, :2] * p[:2], axis=1)).sum()

    best = optimize.minimize(loss, [0.5] * 3, bounds=[(0.01, 0.99)] * 3, tol=1e-12)
    fit = bound("noisy-or").fit(restarts=1)
    assert np.append(fit.params["q"], fit.params["leak"]) == approx(best.x, abs=1e-4)


def test_pinned_and_unnamed_parameters_stay_put(tmp_path):
    model = ppl.model("param m = 7\nparam s = 2\ny[i] ~ Normal(m, s)").given(y=NOISY)
    assert dict(model.fit("s").params) == approx({"s": np.mean((NOISY - 7) ** 2) ** 0.5})
    fit = model.given(m=0).fit()
    assert dict(fit.params) == approx({"s": np.mean(NOISY**2) ** 0.5})
    fit.save(tmp_path / "fitted.ppl")
    assert ppl.load(tmp_path / "fitted.ppl").given(y=NOISY).log_evidence() == approx(fit.log_likelihood)


def test_a_symmetric_start_is_left_and_a_seed_gives_one_result():
    text = "plate k in 2\nparam m[k] = 0\nz[i] ~ Bernoulli(0.5)\nx[i] ~ Normal(m[z[i]], 1)"
    first, second = (ppl.model(text).given(x=SIGNAL).fit(seed=3) for _ in range(2))
    assert sorted(first.params["m"]) == approx([0, 3], abs=0.5)
    assert (first.params["m"] == second.params["m"]).all()


def test_two_calls_of_a_def_have_their_own_parameters():
    fit = ppl.model("a[i] ~ NormalMixture(2)\nb[i] ~ NormalMixture(2)").given(a=SIGNAL, b=SIGNAL + 9).fit(restarts=2)
    assert sorted(fit.params["b.mean"] - 9) == approx(sorted(fit.params["a.mean"]), abs=1e-3)
    assert fit.model.log_evidence() == approx(fit.log_likelihood)


def test_a_forecast_follows_the_fitted_chain():
    fit = ppl.model("x[0] ~ Bernoulli(0.5)\nx[t] ~ Table(x[t-1])").given(x=STATES).fit()
    moves = fit.params["x"]
    assert fit.predict("x", steps=2)["x"].probs[-1] == approx((moves @ moves)[STATES[-1]])


def test_a_fit_can_be_pickled():
    fit = bound("linear").fit()
    copy = pickle.loads(pickle.dumps(fit))
    assert copy.summary() == fit.summary() and copy.model.log_evidence() == approx(fit.log_likelihood)


def test_saving_keeps_comments_labels_and_every_bit(tmp_path):
    text = "param m[g]  # by group\nc[i] ~ Table()\ny[i] ~ Normal(m[c[i]], 1)\n"
    labels = np.array(["None", "NA", "(0, 5]"])[np.searchsorted(["a", "b", "c"], CLASS)]
    fit = ppl.model(text).given(c=labels, y=NOISY).fit()
    fit.save(path := tmp_path / "fitted.ppl")
    means = ppl.load(path).given(c=["NA", "None", "(0, 5]"]).infer("y")["y"].mean
    assert "# by group" in path.read_text() and list(means) == list(fit.params["m"][[1, 2, 0]])


def test_a_failed_save_leaves_the_old_file(tmp_path):
    (path := tmp_path / "old.bif").write_text("old")
    with pytest.raises(ppl.Error):
        bound("linear").fit().save(path)
    assert [x.read_text() for x in tmp_path.iterdir()] == ["old"]


def test_a_row_that_no_case_has_is_uniform_with_a_warning():
    cases = {"a": [0, 0, 1], "b": [0, 1, 0], "c": ["x", "y", "z"]}
    with pytest.warns(UserWarning, match=r"no data reaches the row `c\[1, 1\]`, so it is uniform"):
        fit = ppl.model("a ~ Table()\nb ~ Table()\nc ~ Table(a, b)").cases(cases).fit()
    assert fit.params["c"][1, 1] == approx([1 / 3] * 3) and list(fit.params["c"][0, 1]) == [0, 1, 0]


def test_a_collapsing_mixture_stops_at_a_reported_floor():
    x = np.append(np.zeros(50), 5 + X[:50, 0])
    with pytest.warns(UserWarning, match=r"`x.sd\[.\]` is held at the variance floor"):
        fit = ppl.model("x[i] ~ NormalMixture(2)").given(x=x).fit()
    assert sorted(fit.params["x.sd"]) == approx([1e-4 * X[:50, 0].std(), X[:50, 0].std()], rel=1e-4)
    assert (np.diff(fit.history) >= 0).all() and np.isfinite(fit.log_likelihood)


@pytest.mark.parametrize(
    "text, data, options, words",
    [
        (LOGISTIC, {"x": X, "y": LINEAR > 0}, {}, "the classes of `y` are separable"),
        (LOGISTIC, {"x": np.c_[X, HEADS * STATES], "y": HEADS}, {}, "the classes of `y` are separable"),
        (BELIEFS, {"x": BITS * [1, 1, 0, 1]}, {"l2": {"W": 1}}, "`x` at j = 2 never varies.*penalise `b` too"),
        (*MODELS["softmax"][:1], {"x": X, "y": X.argmax(axis=1)}, {}, "classes are separable"),
        (*MODELS["normal mixture"][::2], {"max_iterations": 2}, "has not converged after 2 iterations"),
    ],
)
def test_a_fit_with_no_peak_or_no_time_says_so(text, data, options, words):
    with pytest.warns(UserWarning, match=words):
        fit = ppl.model(text).given(data).fit(**options)
    assert not fit.converged and "NOT converged" in fit.summary()


@pytest.mark.parametrize(
    "text, data, words",
    [
        (LOGISTIC, {"x": X[:, [0, 0]], "y": HEADS}, "the inputs of `y` are collinear"),
        (LOGISTIC, {"x": X * [1, 0, 1], "y": HEADS}, r"no data reaches `w\[1\]`"),
        ("param m\nparam u = 2\ny[i] ~ Normal(m, 1)\nz ~ Normal(u, 1)", {"y": NOISY}, "no data depends on `u`"),
        ("plate g in 3\nparam m[g]\ny[i] ~ Cauchy(m[c[i]], 1)", {"y": NOISY, "c": HEADS}, r"no data reaches `m\[2\]`"),
    ],
)
def test_what_the_data_leaves_open_is_named(text, data, words):
    with pytest.warns(UserWarning, match=words):
        fit = ppl.model(text).given(data).fit()
    assert fit.converged


@pytest.mark.parametrize(
    "call, words",
    [
        (lambda: bound("groups").fit().predict("y", c=["a", "d"]), '"d"'),
        (lambda: bound("tables").fit().predict("y", x=[[0, 1, 2, 0]]), "2"),
        (lambda: bound("linear").fit("ww"), "`ww` is neither a `param` nor drawn from a `Table`"),
        (lambda: bound("linear").given(s=1).fit("s"), "`s` is pinned"),
        (lambda: bound("linear").fit(pseudocount=1), "`pseudocount` is for tables and probabilities"),
        (lambda: bound("linear").fit(l2=-1), "`l2` is a number, zero or more"),
        (lambda: bound("linear").fit(l1={"v": 1}), "`l1` names `v`"),
        (lambda: ppl.model("a ~ Normal(0, 1)").fit(), "there is nothing to fit"),
        (lambda: ppl.model("param m\ny ~ Normal(m, 1)").fit(), "no data depends on `m`"),
        (lambda: ppl.model("param r\ny[i] ~ Exponential(r)").given(y=[1, -1.0]).fit(), r"`y\[1\]` is -1"),
        (lambda: ppl.model("param s\nz ~ Normal(0, s)\ny ~ Laplace(z, 1)").given(y=2).fit(), "`z` integrated out"),
        (lambda: bound("linear").given(x=with_gaps(X)).fit(), "missing"),
    ],
)
def test_bad_input_is_named(call, words):
    with pytest.raises(ppl.Error, match=words):
        call()


def test_regressions_that_share_inputs_keep_their_own_missing_rows():
    rng = np.random.default_rng(0)
    x = np.column_stack([np.ones(40), rng.normal(size=40), np.arange(40) >= 30])
    y = x @ rng.normal(0, 3, (3, 2)) + rng.normal(size=(40, 2))
    y[0], y[30:, 0] = np.nan, np.nan
    with pytest.warns(ppl.ModelWarning, match="no data reaches"):
        fit = ppl.model("param w[k, j]; y[i, k] ~ Normal(w[k] . x[i], 1)").given(x=x, y=y).fit()
    np.testing.assert_allclose(fit.params["w"][0, :2], np.linalg.lstsq(x[1:30, :2], y[1:30, 0], rcond=None)[0])
    np.testing.assert_allclose(fit.params["w"][1], np.linalg.lstsq(x[1:], y[1:, 1], rcond=None)[0])


def test_fitted_values_as_a_frame_have_a_row_for_each_cell():
    model = ppl.model("param m[g]; param s: positive; x[i] ~ Normal(m[kind[i]], s)")
    frame = model.given(x=[1, 3, 6, 8], kind=["a", "a", "b", "b"]).fit().params.to_frame()
    assert frame["variable"].tolist() == ["m", "m", "s"] and frame["g"].tolist()[:2] == ["a", "b"]
    assert frame["value"].tolist() == pytest.approx([2, 7, 1])
