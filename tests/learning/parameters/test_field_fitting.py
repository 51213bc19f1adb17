"""Fitted fields, against sums over every configuration, closed forms and scikit-learn."""

import itertools
import json
import math
import pickle
from unittest import mock

import numpy as np
import pytest
from scipy import optimize, special, stats

import ppl
from ppl.cli import main
from ppl.learning.parameters.fields import methods

GRID = """
var s[i, r, c]: {-1, 1}
param h
param J
factor h * s[i, r, c]
factor J * s[i, r, c] * s[i, r+1, c]
factor J * s[i, r, c] * s[i, r, c+1]
"""
CHAIN = """
plate k in 3, l in 3
var y[i, t]: k
param w[k, j]
param A[k, l]
factor w[y[i, t]] . x[i, t]
factor A[y[i, t], y[i, t+1]]
"""
LABELS = """
var y[i, k]: bool
plate l in k
param b[k]
param w[k, j]
param J[k, l]
factor y[i, k] * (b[k] + w[k] . x[i])
factor J[k, l] * y[i, k] * y[i, l] where k < l
"""
GAUSSIAN_CHAIN = """
var x[i, t]
param m
param a: positive
param b: positive
factor -a * (x[i, t] - m)^2 / 2
factor -b * (x[i, t] - x[i, t+1])^2 / 2
"""


@pytest.fixture(params=["eliminated", pytest.param("native", marks=pytest.mark.slow)])
def either(request, monkeypatch):
    """Each general way to the exact likelihood of a finite field. That by sparse features has its own tests."""
    monkeypatch.setattr(methods, "LogLinearLikelihood", mock.Mock(side_effect=ppl.Unsupported("not here")))
    if request.param == "eliminated":
        monkeypatch.setattr(methods, "_WIDEST_COMPILED", -1)


@pytest.fixture
def eliminated(monkeypatch):
    monkeypatch.setattr(methods, "_WIDEST_COMPILED", -1)


def states(labels, *shape):
    return np.array(list(itertools.product(labels, repeat=math.prod(shape)))).reshape(-1, *shape)


def peak(objective, size, start=0.0):
    found = optimize.minimize(lambda x: -objective(x), np.full(size, start), method="BFGS", jac="3-point")
    return found.x, -found.fun


def grid_features(s):
    pairs = (s[:, 1:] * s[:, :-1]).sum(axis=(1, 2)) + (s[:, :, 1:] * s[:, :, :-1]).sum(axis=(1, 2))
    return np.stack([s.sum(axis=(1, 2)), pairs], axis=1)


def grids(count, shape=(3, 3)):
    every = states([-1, 1], *shape)
    chances = special.softmax(grid_features(every) @ [0.1, 0.3])
    return every[np.random.default_rng(0).choice(len(every), count, p=chances)], every


def neighbours(s):
    padded = np.pad(s, [(0, 0), (1, 1), (1, 1)])
    return padded[:, :-2, 1:-1] + padded[:, 2:, 1:-1] + padded[:, 1:-1, :-2] + padded[:, 1:-1, 2:]


def test_a_grid_matches_its_expected_features_to_the_data(either):
    s, every = grids(200)
    fit, features = ppl.model(GRID).given(s=s).fit(), grid_features(every)
    theta = np.array([fit.params["h"], fit.params["J"]])
    chances = special.softmax(features @ theta)
    assert fit.method == "exact likelihood by L-BFGS" and fit.converged and not fit.warnings
    assert chances @ features == pytest.approx(grid_features(s).mean(axis=0), abs=1e-6)
    assert fit.log_likelihood == pytest.approx(
        (grid_features(s) @ theta).sum() - 200 * special.logsumexp(features @ theta)
    )
    errors = np.sqrt(np.diag(np.linalg.inv(200 * np.cov(features.T, aweights=chances, bias=True))))
    assert [fit.standard_errors["h"], fit.standard_errors["J"]] == pytest.approx(errors, rel=1e-4)
    assert fit.bic == pytest.approx(2 * math.log(s.size) - 2 * fit.log_likelihood)
    assert np.all(np.diff(fit.history) >= 0)


@pytest.mark.slow
def test_missing_cells_and_noisy_readings_are_summed_out(either):
    s, every = grids(60, (2, 2))
    rng = np.random.default_rng(1)
    pixel, s = s + rng.normal(0, 0.8, s.shape), np.where(rng.random(s.shape) < 0.6, np.nan, s)
    fit = ppl.model(GRID + "param sd: positive\npixel[i, r, c] ~ Normal(s[i, r, c], sd)").given(s=s, pixel=pixel).fit()
    fits = (np.isnan(s[:, None]) | (s[:, None] == every)).all(axis=(2, 3))

    def log_likelihood(x):
        noise = stats.norm.logpdf(pixel[:, None], every, np.exp(x[2])).sum(axis=(2, 3))
        return special.logsumexp(special.log_softmax(grid_features(every) @ x[:2]) + noise, axis=1, b=fits).sum()

    best, height = peak(log_likelihood, 3)
    assert [fit.params["h"], fit.params["J"], np.log(fit.params["sd"])] == pytest.approx(best, abs=1e-4)
    assert fit.log_likelihood == pytest.approx(height)


WORDS = ["baba", "anna", "tata", "nana", "abba", "bant", "anta", "tant", "bata", "anna"]


def spelling(words):
    """A field with a weight for each triple of the words' letters."""
    letters = ", ".join(f'"{letter}"' for letter in sorted(set("".join(words))))
    text = f"domain L = {{{letters}}}\nplate a in L, b in L, c in L\nvar x[i, t]: L\nparam w[a, b, c]\n"
    return ppl.model(text + "factor w[x[i, t], x[i, t+1], x[i, t+2]]").given(x=[[*word] for word in words])


def test_spelling_over_letter_triples(eliminated, tmp_path):
    letters = "abnt"
    fit, every = spelling(WORDS).fit(l2=0.5), states(range(4), 4)

    def triples(x):
        return np.eye(64)[x[:, :2] * 16 + x[:, 1:3] * 4 + x[:, 2:]].sum(axis=1)

    w, seen = fit.params["w"].ravel(), triples(np.array([[letters.index(c) for c in word] for word in WORDS]))
    chances = special.softmax(triples(every) @ w)
    assert seen.sum(axis=0) - len(WORDS) * chances @ triples(every) == pytest.approx(0.5 * w, abs=1e-5)
    guess = fit.predict("x", x=[["a", None, "n", "a"]])["x"].probs[0, 1]
    own = chances.reshape([4] * 4)[0, :, 2, 0]
    assert guess == pytest.approx(own / own.sum())
    fit.save(tmp_path / "spelling.ppl")
    loaded = ppl.load(tmp_path / "spelling.ppl").given(x=[["a", None, "n", "a"]])
    assert loaded.infer("x")["x"].probs[0, 1] == pytest.approx(guess, rel=1e-12)


@pytest.mark.parametrize("words", [["baba", "abba", "abab"], pytest.param(WORDS, marks=pytest.mark.slow)])
@pytest.mark.slow
def test_triples_that_never_occur_leave_no_peak(words, eliminated):
    with pytest.warns(ppl.ModelWarning, match="no peak"):
        assert not spelling(words).fit().converged


def chain_scores(w, A, x, y):
    return np.einsum("...tj,...tj->...", w[y], x) + A[y[..., :-1], y[..., 1:]].sum(axis=-1)


def test_a_linear_chain_crf(either):
    rng = np.random.default_rng(2)
    x, every = rng.normal(size=(30, 4, 2)), states(range(3), 4)
    y = np.argmax(x @ rng.normal(size=(2, 3)) + rng.gumbel(size=(30, 4, 3)), axis=-1)
    fit = ppl.model(CHAIN).given(x=x, y=y).fit(l2=1)

    def objective(theta):
        w, A = theta[:6].reshape(3, 2), theta[6:].reshape(3, 3)
        totals = special.logsumexp(chain_scores(w, A, x[:, None], every), axis=1)
        return (chain_scores(w, A, x, y) - totals).sum() - theta @ theta / 2

    best, height = peak(objective, 15)
    assert np.append(fit.params["w"], fit.params["A"]) == pytest.approx(best, abs=1e-4)
    assert fit.log_likelihood == pytest.approx(height + best @ best / 2, abs=1e-3)

    new, every = rng.normal(size=(2, 6, 2)), states(range(3), 6)  # longer than any that it was fitted to
    chances = special.softmax(chain_scores(fit.params["w"], fit.params["A"], new[:, None], every), axis=1)
    posterior = fit.predict("y", x=new)
    assert posterior.exact and posterior["y"].probs == pytest.approx(np.tensordot(chances, np.eye(3)[every], 1))


def test_a_crf_over_sentences_of_many_lengths(either):
    sentences = ["the/D dog/N runs/V", "dog/N runs/V", "the/D runs/N", "the/D dog/N dog/V the/D dog/N", "runs/V"]
    rows = [(n, t, *x.split("/")) for n, text in enumerate(sentences) for t, x in enumerate(text.split())]
    table = dict(zip(["sentence", "place", "word", "tag"], map(list, zip(*rows, strict=True)), strict=True))
    model = ppl.model("""
        data word[s, t] by sentence, place
        data tag[s, t] by sentence, place
        domain Tag = {"D", "N", "V"}
        plate k in Tag, l in Tag
        var tag[s, t]: Tag
        param emit[v, k]
        param follow[k, l]
        factor emit[word[s, t], tag[s, t]]
        factor follow[tag[s, t], tag[s, t+1]]
    """)
    fit = model.given(table).fit(l2=1)

    def objective(theta):
        total, (emit, follow) = -theta @ theta / 2, theta.reshape(2, 3, 3)
        for text in sentences:
            words, tags = zip(*[x.split("/") for x in text.split()], strict=True)
            x, y = np.eye(3)[[["dog", "runs", "the"].index(word) for word in words]], [*map("DNV".index, tags)]
            total += chain_scores(emit.T, follow, x, np.array(y))
            total -= special.logsumexp(chain_scores(emit.T, follow, x, states(range(3), len(y))))
        return total

    assert np.append(fit.params["emit"], fit.params["follow"]) == pytest.approx(peak(objective, 18)[0], abs=1e-4)
    new = {"sentence": [0] * 3, "place": [0, 1, 2], "word": ["the", "dog", "runs"]}
    assert fit.predict("tag", new)["tag"].probs.argmax(axis=-1).tolist() == [[0, 1, 2]]
    with pytest.raises(ppl.DataError, match="cat"):
        fit.predict("tag", new | {"word": ["the", "cat", "runs"]})


def label_gradient(fit, x, y):
    """By enumeration: the gradient of the log likelihood, and the marginals."""
    b, w, J = (fit.params[name] for name in "bwJ")
    every = states([0, 1], y.shape[1])
    chances = special.softmax((b + x @ w.T) @ every.T + ((every @ np.triu(J, 1)) * every).sum(axis=1), axis=1)
    errors, pairs = y - chances @ every, y.T @ y - every.T @ (chances.sum(axis=0)[:, None] * every)
    return {"b": errors.sum(axis=0), "w": errors.T @ x, "J": np.triu(pairs, 1)}, chances @ every


def test_a_multi_label_crf():
    rng = np.random.default_rng(3)
    x = rng.normal(size=(150, 2))
    y = (x @ rng.normal(size=(2, 3)) + rng.normal(size=(150, 1)) + rng.normal(size=(150, 3)) > 0).astype(int)
    with pytest.warns(ppl.ModelWarning, match=r"no data reaches `J\[0, 0\]`"):
        fit = ppl.model(LABELS).given(x=x, y=y).fit()
    slopes, marginals = label_gradient(fit, x, y)
    assert max(np.abs(x).max() for x in slopes.values()) < 1e-4
    assert fit.degrees_of_freedom == 3 + 6 + 3 and fit.observations == 150
    assert fit.predict("y", x=x[:7])["y"].prob(1) == pytest.approx(marginals[:7])


@pytest.mark.slow
def test_the_emotions_of_music(reference):
    table = np.loadtxt(reference / "tables" / "emotions.csv.gz", delimiter=",", skiprows=1)
    x, y = stats.zscore(table[:, :72]), table[:, 72:].astype(int)
    fit = ppl.model(LABELS).given(x=x[:400], y=y[:400]).fit(l2=5)
    for name, slope in label_gradient(fit, x[:400], y[:400])[0].items():
        assert slope == pytest.approx(5 * fit.params[name], abs=1e-2)
    assert fit.predict("y", x=x[400:])["y"].prob(1) == pytest.approx(label_gradient(fit, x[400:], y[400:])[1])


@pytest.mark.slow
def test_a_field_with_a_hidden_parent_has_a_normaliser_for_each_setting():
    rng, every = np.random.default_rng(4), states([-1, 1], 3)
    pairs, z = (every[:, 1:] * every[:, :-1]).sum(axis=1), rng.random(300) < 0.3
    picks = np.array([rng.choice(8, p=special.softmax((0.9 if x else -0.4) * pairs)) for x in z])
    z = np.where(rng.random(300) < 0.7, np.nan, z)
    text = "param p: unit\nz[i] ~ Bernoulli(p)\nvar s[i, t]: {-1, 1}\nparam J[k]\nfactor J[z[i]] * s[i, t] * s[i, t+1]"
    fit = ppl.model(text).given(z=z, s=every[picks]).fit(restarts=1)

    def log_likelihood(x):
        joint = special.softmax(x[:2, None] * pairs, axis=1)[:, picks].T * special.softmax([0, x[2]])
        return np.log((joint * (z[:, None] != [1, 0])).sum(axis=1)).sum()

    best, height = peak(log_likelihood, 3)
    assert [*fit.params["J"], special.logit(fit.params["p"])] == pytest.approx(best, abs=1e-4)
    assert fit.log_likelihood == pytest.approx(height)


def test_constraints_and_potentials_that_are_not_log_linear(either):
    text = "var a: 3\nvar b: 3\nrequire a != b\nparam p: positive\nq = log(p)\nfactor q * a\nfactor -q^2 * (b == 0)"
    a, b = np.array([[0, 1, 2, 2, 2, 1, 2, 0], [1, 0, 0, 1, 1, 2, 1, 2]])
    model, every = ppl.model(text), np.array([x for x in states(range(3), 2) if x[0] != x[1]]).T
    (q,), height = peak(
        lambda q: (q * a - q**2 * (b == 0)).sum() - 8 * special.logsumexp(q * every[0] - q**2 * (every[1] == 0)), 1
    )
    fit = model.cases({"a": a, "b": b}).fit()
    assert (fit.params["p"], fit.log_likelihood) == pytest.approx((math.exp(q), height), rel=1e-5)
    for likelihood in ("exact", "pseudo"):
        with pytest.raises(ppl.ImpossibleEvidence, match="breaks this `require`, at row 1"):
            model.cases({"a": [0, 1, 2], "b": [1, 1, 0]}).fit(likelihood=likelihood)


def test_a_large_grid_falls_back_to_pseudo_likelihood_and_says_so():
    """Each spin's conditional is a logistic regression on the sum of its neighbours."""
    from scipy.ndimage import gaussian_filter
    from sklearn.linear_model import LogisticRegression

    s = np.where(gaussian_filter(np.random.default_rng(5).normal(size=(2, 120, 110)), (0, 0.5, 0.5)) > -0.1, 1, -1)
    model = ppl.model(GRID).given(s=s)
    with pytest.warns(ppl.ModelWarning, match="fitted by pseudo-likelihood, and not by its likelihood"):
        fit = model.fit()
    peer = LogisticRegression(C=np.inf, tol=1e-10).fit(2 * neighbours(s).reshape(-1, 1), s.ravel())
    assert [2 * fit.params["h"], fit.params["J"]] == pytest.approx([peer.intercept_[0], peer.coef_[0, 0]], abs=1e-5)
    assert fit.method == "pseudo-likelihood by L-BFGS" and "log likelihood" not in fit.summary()
    assert np.isnan([fit.log_likelihood, fit.bic, fit.standard_errors["J"]]).all()
    assert pickle.loads(pickle.dumps(fit)).params["J"] == fit.params["J"]
    noisy = ppl.model(GRID + "pixel[i, r, c] ~ Normal(s[i, r, c], 1)").given(pixel=s)
    with pytest.raises(ppl.TooLarge, match="for pseudo-likelihood, `s` is hidden"):
        noisy.fit()


def test_insisting_on_the_exact_likelihood(monkeypatch, eliminated):
    model = ppl.model(GRID).given(s=grids(50)[0])
    with pytest.raises(ppl.TooLarge):
        model.fit(likelihood="exact", memory=100)
    monkeypatch.setattr(methods, "MOST_WORK", 1)
    monkeypatch.setattr(methods, "_WORK_PER_CELL", 1)
    with pytest.warns(ppl.ModelWarning, match='to wait for it, pass `likelihood="exact"`'):
        model.fit()
    assert model.fit(likelihood="exact").method.startswith("exact")
    with pytest.raises(ppl.ModelError, match="`likelihood` is"):
        model.fit(likelihood="quasi")


def test_pseudo_likelihood_counts_the_cells_that_a_missing_neighbour_costs():
    s = grids(100)[0].astype(float)
    s[np.random.default_rng(6).random(s.shape) < 0.1] = np.nan
    used = ~np.isnan(s + neighbours(s))
    with pytest.warns(ppl.ModelWarning, match=f"no term for {(~np.isnan(s)).sum() - used.sum()} observed cells"):
        fit = ppl.model(GRID).given(s=s).fit(likelihood="pseudo")
    best, height = peak(lambda x: special.log_expit(2 * s[used] * (x[0] + x[1] * neighbours(s)[used])).sum(), 2)
    assert [fit.params["h"], fit.params["J"], fit.history[-1]] == pytest.approx([*best, height], abs=1e-5)


def test_pseudo_likelihood_of_a_crf_with_a_constraint():
    rng = np.random.default_rng(7)
    x, y = rng.normal(size=(60, 4, 2)), rng.integers(3, size=(60, 4))

    def allowed(y):
        return (y[:, :-1] + y[:, 1:] != 4).all(axis=1)

    x, y = x[allowed(y)], y[allowed(y)]
    fit = ppl.model(CHAIN + "require y[i, t] + y[i, t+1] != 4").given(x=x, y=y).fit(l2=1, likelihood="pseudo")

    def objective(theta):
        w, A, total = theta[:6].reshape(3, 2), theta[6:].reshape(3, 3), -theta @ theta / 2
        for t in range(4):
            others = [np.where(np.arange(4) == t, k, y) for k in range(3)]
            scores = [np.where(allowed(other), chain_scores(w, A, x, other), -np.inf) for other in others]
            total += (chain_scores(w, A, x, y) - special.logsumexp(scores, axis=0)).sum()
        return total

    assert np.append(fit.params["w"], fit.params["A"]) == pytest.approx(peak(objective, 15)[0], abs=1e-4)


def chain_precision(a, b, size=5):
    steps = np.diff(np.eye(size), axis=0)
    return a * np.eye(size) + b * steps.T @ steps


@pytest.mark.parametrize("likelihood, blank", [("exact", 0), ("exact", 0.2), ("pseudo", 0)])
def test_a_gaussian_field(likelihood, blank):
    rng = np.random.default_rng(8)
    x = rng.multivariate_normal(np.full(5, 3.0), np.linalg.inv(chain_precision(0.5, 2)), 25)
    x[:, 1:][rng.random((25, 4)) < blank] = np.nan
    fit = ppl.model(GAUSSIAN_CHAIN).given(x=x).fit(likelihood=likelihood)

    def objective(theta):
        precision, centred = chain_precision(*np.exp(theta[1:])), x - theta[0]
        if likelihood == "pseudo":
            return stats.norm.logpdf(centred @ precision / np.diag(precision), 0, np.diag(precision) ** -0.5).sum()
        cov, seen = np.linalg.inv(precision), ~np.isnan(x)
        return sum(
            stats.multivariate_normal.logpdf(centred[(seen == own).all(axis=1)][:, own], cov=cov[own][:, own]).sum()
            for own in np.unique(seen, axis=0)
        )

    best, height = peak(objective, 3)
    assert [fit.params["m"], *np.log([fit.params["a"], fit.params["b"]])] == pytest.approx(best, abs=1e-4)
    assert fit.method.startswith(likelihood) and fit.history[-1] == pytest.approx(height)


def test_a_full_gaussian_field_has_the_inverse_of_the_sample_covariance():
    x = np.random.default_rng(9).multivariate_normal([0, 0, 0], [[2, 1, 0], [1, 2, 1], [0, 1, 2]], 40)
    text = "var x[i, j]\nparam Q: covariance[j]\nfactor -x[i] . Q . x[i] / 2"
    assert ppl.model(text).given(x=x).fit().params["Q"] == pytest.approx(np.linalg.inv(x.T @ x / 40), abs=1e-5)


@pytest.mark.parametrize(
    "lines, words",
    [
        ("var x[i]\nfactor -a * abs(x[i])", "not quadratic"),
        ("var x[i]\nfactor -a * x[i]^4", "not quadratic"),
        ("var x[i]\nfactor -a * x[i]^2\nrequire x[i] > 0", "not quadratic"),
        ("var x[i]: positive\nfactor -a * x[i]^2", "bounds"),
    ],
)
def test_a_real_field_that_is_not_gaussian_is_refused(lines, words):
    with pytest.raises(ppl.Unsupported, match=words):
        ppl.model("param a: positive\n" + lines).given(x=[0.5, 1.0, 2.0]).fit()


def test_a_gaussian_field_with_no_normaliser_is_refused():
    model = ppl.model("var x[t]\nparam b: positive\nfactor -b * (x[t] - x[t+1])^2\nfactor x[t]")
    with pytest.raises(ppl.Error):
        model.given(x=np.random.default_rng(0).normal(size=20)).fit()


def test_a_field_that_is_out_of_reach_does_not_stop_the_fit_of_what_reads_it():
    s, noise = np.ones((1, 40, 40)), np.random.default_rng(10).normal(size=(1, 40, 40))
    model = ppl.model(GRID + "param sd: positive\npixel[i, r, c] ~ Normal(s[i, r, c], sd)")
    with pytest.warns(ppl.ModelWarning, match="the log likelihood is unknown"):
        fit = model.given(h=0, J=0.2, s=s, pixel=s + noise).fit()
    assert math.isnan(fit.log_likelihood) and fit.params["sd"] == pytest.approx(np.sqrt(np.mean(noise**2)))


def test_the_command_reports_pseudo_likelihood(tmp_path, capsys):
    """For one cell, that is the likelihood."""
    (tmp_path / "coin.ppl").write_text("var x[i]: bool\nparam w\nfactor w * x[i]\nobserve x = [1, 1, 1, 0]")
    assert main(["fit", str(tmp_path / "coin.ppl"), "--likelihood", "pseudo", "--json"]) == 0
    record = json.loads(capsys.readouterr().out)
    assert record["params"]["w"]["value"] == pytest.approx(math.log(3))
    assert record["method"].startswith("pseudo-likelihood") and record["log_likelihood"] is None


def test_features_of_triples_over_a_large_alphabet():
    text = "plate t in 5\nvar c[n, t]: letter\nparam w[f]\n"
    text += "factor w[f] * (c[n, t] == triple[f, 0] and c[n, t+1] == triple[f, 1] and c[n, t+2] == triple[f, 2])"
    data = {"letter": [*"abcdefghijklmnopqrstuvwxyz"], "triple": [[*"abc"]] * 6, "c": [[*"abcab"]] * 70}
    w, words = ppl.model(text).given(data).fit(l2=1).params["w"], 3 * 26**2  # so many words have "abc"
    chance = special.expit(w.sum() + np.log(words / (26**5 - words)))
    assert w == pytest.approx([70 * (1 - chance)] * 6, abs=1e-4)


def test_a_gaussian_field_may_be_written_with_logpdf():
    a, b = np.random.default_rng(0).normal(size=(2, 40))
    model = ppl.model("param s: positive; var a: real; var b: real; factor logpdf(Normal(b, s), a) - b * b")
    fit = model.cases({"a": a, "b": b}).fit()
    assert fit.params["s"] == pytest.approx(np.sqrt(np.mean((a - b) ** 2)), rel=1e-5)
