"""A fitted model, in hand or saved, on new rows: it keeps its summaries and its groups, and never its old outcomes."""

import pickle
import warnings

import numpy as np
import pandas as pd
import pytest

import ppl
from ppl.cli import main

RNG = np.random.default_rng(0)
GROUPS = np.repeat(["A", "B", "C"], 4)
X = RNG.normal(5, 2, 12)
Y = np.repeat([20.0, 10, 0], 4) + np.repeat([1.0, -1, 2], 4) * (X - 5) + RNG.normal(size=12)
INTERCEPTS = "param mu; param tau: positive\na[c] ~ Normal(mu, tau)  # counties\ny[i] ~ Normal(a[g[i]], 1)"
KNOWN = ["C", "A"]


def reloaded(fit, tmp_path, **options):
    fit.save(tmp_path / "fit.ppl", **options)
    return ppl.load(tmp_path / "fit.ppl")


@pytest.fixture(autouse=True)
def no_other_warning():
    with warnings.catch_warnings():
        warnings.simplefilter("error", ppl.ModelWarning)
        yield


@pytest.fixture(scope="module")
def intercepts():
    return ppl.model(INTERCEPTS).given(g=GROUPS, y=Y).fit()


# Summaries


@pytest.mark.parametrize(
    "lines",
    [
        "m[i] = (x[i] - mean(x)) / sd(x)",
        "centre = mean(x); m[i] = (x[i] - centre) / sd(x)",
        "def z(v) = (v - mean(v)) / sd(v)\nm = z(x)",
    ],
)
def test_new_rows_are_scaled_as_the_old_were(lines, tmp_path):
    fit = ppl.model(f"param a; param b  # slope\n{lines}\ny[i] ~ Normal(a + b * m[i], 1)").given(x=X, y=Y).fit()
    wanted = np.polyval(np.polyfit(X, Y, 1), [0, 30])
    assert "# slope" in str(fit.model)
    for model in (reloaded(fit, tmp_path), fit.model.prior(), pickle.loads(pickle.dumps(fit)).model.prior()):
        assert model.given(x=[0, 30]).infer("y")["y"].mean == pytest.approx(wanted)
    assert fit.model.given(x=[0, 30], y=None).infer("y")["y"].mean == pytest.approx(wanted)
    assert fit.model.log_evidence() == pytest.approx(fit.log_likelihood)


@pytest.mark.parametrize(
    ("text", "x", "y"),
    [
        ("param b = 1; y[i] ~ Normal(b * x[i] - mean(b * x), 1)", X, Y),
        ("param b; y[i, j] ~ Normal(b * (x[i, j] - mean(x[:, j])), 1)", X.reshape(6, 2), Y.reshape(6, 2)),
        ("param m; x[i] ~ Normal(m, 1); y[i] ~ Normal(x[i] - mean(x), 1)", np.append(X[1:], np.nan), Y),
    ],
)
def test_a_summary_that_may_be_meant_for_any_rows_is_a_warning(text, x, y, tmp_path):
    fit = ppl.model(text).given(x=x, y=y).fit()
    with pytest.warns(ppl.ModelWarning, match="is worked out again from any new rows"):
        fit.save(tmp_path / "fit.ppl")
    with pytest.warns(ppl.ModelWarning, match="worked out again"):
        fit.model.prior().given(x=x[:2] + 1)


# Groups


@pytest.mark.parametrize("data", [None, False])
def test_a_saved_fit_knows_its_groups(intercepts, data, tmp_path):
    precision = 4 + intercepts.params["tau"] ** -2
    sums = Y.reshape(3, 4).sum(axis=1)[[2, 0]]
    means = (sums + intercepts.params["mu"] / intercepts.params["tau"] ** 2) / precision
    loaded = reloaded(intercepts, tmp_path, data=data)
    assert "# counties" in str(loaded)
    for model in (loaded.given(g=KNOWN), loaded.given(g=KNOWN, y=[None, None])):
        y = model.infer("y")["y"]
        assert y.mean == pytest.approx(means)
        assert y.sd == pytest.approx(np.sqrt(1 + 1 / precision))


def test_a_new_group_of_a_saved_fit_is_from_the_population(intercepts, tmp_path):
    loaded = reloaded(intercepts, tmp_path)
    with pytest.raises(ppl.Error, match='"D"'):
        loaded.given(g=["A", "D"]).infer("y")
    y = ppl.model(f'{loaded}plate c in {{"A", "B", "C", "D"}}').given(g=["D"]).infer("y")["y"]
    assert y.mean == pytest.approx([intercepts.params["mu"]])


def test_outcomes_take_the_place_of_the_saved_posterior(intercepts, tmp_path):
    loaded = reloaded(intercepts, tmp_path)
    assert loaded.given(g=GROUPS, y=Y).log_evidence() == pytest.approx(intercepts.log_likelihood)
    assert loaded.given(g=GROUPS).given(y=Y).log_evidence() == pytest.approx(intercepts.log_likelihood)
    assert loaded.given(g=["D"], y=[3]).infer("a")["a"].coords == {"c": ["D"]}


EXACT = {
    "slopes": "a[c] ~ Normal(mu, 5); b[k] ~ Normal(0, 2); y[i] ~ Normal(a[g[i]] + b[g[i]] * x[i], 1)",
    "vectors": "u[c] ~ MvNormal([mu, 0], [[25, 1], [1, 4]]); y[i] ~ Normal(u[g[i], 0] + u[g[i], 1] * x[i], 1)",
    "not centred": "z[c] ~ Normal(0, 1); a[c] = mu + 5 * z[c]; y[i] ~ Normal(a[g[i]] + x[i], 1)",
    "finite": 'k[c]: {"lo", "hi"} ~ Bernoulli(0.4); y[i] ~ Normal(mu + x[i] + 3 * (k[g[i]] == "hi"), 9)',
    "scalars": 'a ~ Normal(0, 1); b ~ Normal(a, 1); y[i] ~ Normal(mu * (g[i] == "A") + a + b * x[i], 1)',
}


def appended(fit, g, x):
    """The independent answer: the old rows with the new ones after them."""
    more = ppl.model(str(fit.model)).given(g=[*GROUPS, *g], x=[*X, *x], y=[*Y, *[None] * len(x)]).infer("y")["y"]
    return np.stack([more.mean[len(X) :], more.sd[len(X) :]])


@pytest.mark.parametrize("kind", EXACT)
def test_a_saved_fit_predicts_as_its_data_would(kind, tmp_path):
    fit = ppl.model("param mu; " + EXACT[kind]).given(g=GROUPS, x=X, y=Y).fit()
    loaded = reloaded(fit, tmp_path)
    y = loaded.given(g=KNOWN, x=[1, 9]).infer("y")["y"]
    assert np.stack([y.mean, y.sd]) == pytest.approx(appended(fit, KNOWN, [1, 9]))
    assert loaded.given(g=GROUPS, x=X, y=Y).log_evidence() == pytest.approx(fit.log_likelihood)


def test_unknowns_that_cases_share_are_saved_too(intercepts, tmp_path):
    cases = {"g": GROUPS, "y": Y}
    fit = ppl.model(INTERCEPTS.replace("[i]", "")).cases(cases, shared=["a"]).fit()
    loaded = reloaded(fit, tmp_path)
    assert loaded.given(g="C").infer("y")["y"].mean == pytest.approx(intercepts.model.infer("a")["a"].mean[2], abs=1e-4)
    assert loaded.cases(cases, shared=["a"]).log_evidence() == pytest.approx(fit.log_likelihood)


def test_the_command_line_keeps_what_the_cases_share(intercepts, tmp_path, capsys):
    (tmp_path / "model.ppl").write_text(INTERCEPTS.replace("[i]", ""))
    pd.DataFrame({"g": GROUPS, "y": Y}).to_csv(tmp_path / "cases.csv", index=False)
    fitting = [str(tmp_path / "model.ppl"), "--cases", str(tmp_path / "cases.csv"), "--shared", "a"]
    wanted = intercepts.model.infer("a")["a"].mean[0]
    assert main(["run", *fitting, "--fit", "--given", "g=A", "--query", "E(y)"]) == 0
    assert f"{wanted:.2f}"[:-1] in capsys.readouterr().out
    assert main(["fit", *fitting, "-o", str(tmp_path / "fit.ppl")]) == 0
    assert ppl.load(tmp_path / "fit.ppl").given(g="A").query("E(y)") == pytest.approx(wanted, abs=1e-4)


def test_groups_that_the_data_ties_together_keep_the_data(tmp_path):
    text = "param mu; b ~ Normal(0, 1); a[c] ~ Normal(mu, 5); y[i] ~ Normal(a[g[i]] + b * x[i], 1)"
    fit = ppl.model(text).given(g=GROUPS, x=X, y=Y).fit()
    with pytest.warns(ppl.ModelWarning, match="the file holds the data too"):
        loaded = reloaded(fit, tmp_path)
    y = loaded.infer().predict("y", g=KNOWN, x=[1, 9])["y"]
    assert np.stack([y.mean, y.sd]) == pytest.approx(appended(fit, KNOWN, [1, 9]))
    with pytest.warns(ppl.ModelWarning, match="does not hold what the data said of `b`"):
        assert "observe" not in str(reloaded(fit, tmp_path, data=False))


@pytest.mark.parametrize(
    ("text", "data"),
    [
        ("y[i] ~ Normal(a[g[i]] - a[h[i]] / 2, 1)", {"g": GROUPS, "h": np.roll(GROUPS, 2)}),
        ("e[0] ~ Normal(0, 1); e[i] ~ Normal(e[i-1], 1); y[i] ~ Normal(a[g[i]] + e[i], 1)", {"g": GROUPS}),
    ],
)
def test_cells_that_are_not_independent_are_not_written_as_if_they_were(text, data, tmp_path):
    fit = ppl.model("param mu; a[c] ~ Normal(mu, 5); " + text).given(data, y=Y).fit()
    with pytest.warns(ppl.ModelWarning, match="the file holds the data too"):
        fit.save(tmp_path / "fit.ppl")


def test_groups_that_are_an_axis_of_the_outcome_are_a_warning(tmp_path):
    fit = ppl.model("param mu; a[p] ~ Normal(mu, 5); y[p, r] ~ Normal(a[p], 1)").given(y=Y.reshape(3, 4)).fit()
    with pytest.warns(ppl.ModelWarning, match="does not hold what the data said of `a`"):
        assert "does not hold" in str(reloaded(fit, tmp_path))


def test_dropping_the_outcomes_says_that_the_groups_are_forgotten(intercepts):
    with pytest.warns(ppl.ModelWarning, match="no longer knows what the fit's data said of `a`"):
        intercepts.model.given(g=KNOWN, y=None)
    with pytest.warns(ppl.ModelWarning, match="no longer knows"):
        intercepts.model.prior().given(g=KNOWN)
    intercepts.model.given(g=KNOWN, y=[1, 2])


# Old outcomes

CRF = """
plate k in {"N", "V"}, l in k
data word[s, t] by id, place
var tag[s, t]: k
param w[k, v]; param A[k, l]
factor w[tag[s, t], word[s, t]]
factor A[tag[s, t], tag[s, t+1]]
"""


def sentences(*words):
    rows = [(n, place, word) for n, sentence in enumerate(words) for place, word in enumerate(sentence)]
    return pd.DataFrame(rows, columns=["id", "place", "word"])


@pytest.fixture(scope="module")
def crf():
    return ppl.model(CRF).given(sentences("ab", "aba").assign(tag=list("NVNVN"))).fit(l2=1)


@pytest.mark.parametrize("words", [["ba"], ["ba", "bab"], ["ba", "ab", "a"], ["baba", "baba"]])
def test_a_fitted_crf_decodes_once_its_old_tags_are_gone(crf, words):
    new = sentences(*words)
    with pytest.raises(ppl.DataError, match=r"(?s)old data for `tag` is still bound.*prior\(\).*fit.predict"):
        crf.model.given(new)
    tags = crf.model.prior().given(new).map("tag")["tag"]
    assert ["".join(filter(None, row)) for row in tags] == [w.replace("a", "N").replace("b", "V") for w in words]


def test_a_loaded_crf_says_so_too(crf, tmp_path):
    bound = reloaded(crf, tmp_path).given(sentences("ab", "aba").assign(tag=list("NVNVN")))
    with pytest.raises(ppl.DataError, match="old data for `tag` is still bound"):
        bound.given(sentences("ba"))


def test_new_inputs_never_go_with_a_fits_old_outcomes():
    model = ppl.model("param b; y[i] ~ Normal(b * x[i] * dose, 1); later ~ Normal(b * at, 1)")
    fitted = model.given(x=X, y=Y, dose=1, at=0).fit().model
    for new in ({"x": X + 1}, {"x": X[:3]}, {"x": [*X, 1]}, {"dose": 2}):
        for copy in (fitted, pickle.loads(pickle.dumps(fitted))):
            with pytest.raises(ppl.DataError, match="old data for `y` is still bound"):
                copy.given(new)
    assert fitted.given(x=X, at=2).log_evidence() == pytest.approx(fitted.log_evidence())
    assert fitted.given(x=X + 1, y=Y).given(x=X).log_evidence() == pytest.approx(fitted.log_evidence())


def test_new_features_never_go_with_a_classifiers_old_classes():
    text = "param m[k]; kind[i] ~ Table(); x[i] ~ Normal(m[kind[i]], 1)"
    plated = ppl.model(text).given(kind=GROUPS, x=Y).fit().model
    in_cases = ppl.model(text.replace("[i]", "")).cases({"kind": GROUPS, "x": Y}).fit().model
    for fitted, x in ((plated, Y[::-1]), (plated, [0.0]), (in_cases, 0.0)):
        with pytest.raises(ppl.DataError, match="old data for `kind` is still bound"):
            fitted.given(x=x)
        assert np.ravel(fitted.prior().given(x=x).map("kind")["kind"])[0] == "C"
    plated.given(x=[None, *Y[1:]])  # which only leaves a cell out
