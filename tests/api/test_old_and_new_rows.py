"""Which rows a reduction is of, once there are new ones; and a saved fit's inputs for its groups."""

import pickle

import numpy as np
import pandas as pd
import pytest

import ppl
from ppl.cli import main

#: With a tiny noise and a wide prior, `b` is what the outcomes make it, to six digits.
SLOPES = {"fit": "param b; ", "infer": "b ~ Normal(0, 100); "}


@pytest.fixture(params=SLOPES)
def learn(request):
    def learned(lines, **data):
        return getattr(ppl.model(SLOPES[request.param] + lines).given(data), request.param)()

    return learned


def near(values):
    return pytest.approx(np.array(values, dtype=float), abs=1e-4)


# Questions

OLD = {"x": [1, 2], "N": [5, 5], "y": [1, 2]}
NEW = {"x": [1, 2, 6], "N": [100, 100, 200]}
LINE = "m[i] = b * x[i]; y[i] ~ Normal(m[i], 0.01); "
WEIGHTED = "m[i] = b * x[i]; y[i] ~ Normal(m[i], 0.02 * N[i] / total); total = sum(N); "
CENTRED = "m[i] = b * (x[i] - mean(x)); y[i] ~ Normal(m[i] + 1.5, 0.01); "


@pytest.mark.parametrize(
    ("lines", "wanted"),
    [
        (LINE + "q = sum(N[i] * m[i] for i) / sum(N)", 3.75),
        (LINE + "total = sum(N); q = N . m / total", 3.75),
        (LINE + "q = sum(N[i] / sum(N) * m[i] for i)", 3.75),
        (LINE + "q = sum(N * m) / sum(N); off[i] = m[i] - q", 3.75),
        (LINE + "def average(v, w) = sum(v * w) / sum(w); q = average(m, N)", 3.75),
        (LINE + "q = b * sum(x) / size(x)", 3),
        (WEIGHTED + "q = sum(N * m) / sum(N)", 3.75),
        (CENTRED + "q = mean(m)", 1.5),
        (CENTRED + "q = b * (10 - mean(x[r] for r))", 8.5),
    ],
)
def test_a_line_that_no_row_reads_is_about_the_new_rows(learn, lines, wanted):
    data = {name: NEW[name] for name in NEW if name in lines.replace("Normal", "")}
    learned = learn(lines, y=OLD["y"], **{name: OLD[name] for name in data})
    assert learned.predict("q", **data)["q"].mean == near(wanted)


@pytest.mark.parametrize(
    "lines",
    [
        WEIGHTED + "q = sum(N * m) / total",
        WEIGHTED + "top = sum(N * m); q = top / total",
        LINE + "w[i] = N[i] / sum(N); q = sum(w * m)",
    ],
)
def test_an_old_total_under_a_new_one_is_an_error(learn, lines):
    learned = pickle.loads(pickle.dumps(learn(lines, **OLD)))
    with pytest.raises(ppl.ModelError, match=r"(?s)`sum\(N\)` in .* old ones.*write `10.0`"):
        learned.predict("q", **NEW)
    assert learned.predict("y", **NEW)["y"].mean == near(NEW["x"])


def test_an_expression_says_which_rows_its_summary_is_of(learn):
    learned = learn(CENTRED, x=OLD["x"], y=OLD["y"])
    prediction = learned.predict("y", x=NEW["x"])
    for ask, text in [
        (lambda text: learned.predict(text, x=NEW["x"]), "b * (x - mean(x))"),
        (lambda text: learned.predict(text, x=NEW["x"]), "b * (10 - mean(x))"),
        (prediction.__getitem__, "b * (x - mean(x))"),
        (prediction.__getitem__, "mean(b * (x - mean(x)))"),
        (prediction.query, "E(y[0] - b * mean(x))"),
    ]:
        with pytest.raises(ppl.ModelError, match=r"(?s)old rows, write `1.5`.*new rows, write `3.0`"):
            ask(text)
    with pytest.raises(ppl.ModelError, match=r"`max\(x\)` could be"):
        prediction["m / max(x)"]
    assert prediction["mean(y)"].mean == near(3)
    assert prediction["y - mean(y)"].mean == near([-2, -1, 3])
    assert prediction["max(x)"].mean == near(6)


def test_a_def_that_is_called_again_has_no_summary_of_its_first_call(learn):
    learned = learn("def centred(v) = v - mean(v); y[i] ~ Normal(b * centred(x)[i], 0.01)", x=[1, 3], y=[-1, 1])
    prediction = learned.predict("y", x=[10, 20])
    assert prediction["centred(y)"].mean == near([-5, 5])
    with pytest.raises(ppl.ModelError, match=r"(?s)write `2.0`.*write `15.0`"):
        prediction["b * centred(x)"]


def test_a_weighted_mean_is_asked_of_the_new_rows(learn):
    prediction = learn(WEIGHTED, **OLD).predict("y", **NEW)
    assert prediction["sum(N * m) / sum(N)"].mean == near(3.75)
    with pytest.raises(ppl.ModelError, match="is that of the old ones"):
        prediction["sum(N * m) / total"]


# Rows that read other rows

GROUPED = {"g": list("aabb"), "x": [0, 2, 10, 12], "y": [-2, 2, -2, 2]}
WITHIN = "y[i] ~ Normal(b * (x[i] - mean(x[e] for e where g[e] == g[i])), 0.01)"
RUNNING = "y[t] ~ Normal(b * cumsum(x)[t], 0.01)"


def test_an_old_group_is_not_centred_on_its_new_rows(learn):
    learned = learn(WITHIN, **GROUPED)
    with pytest.raises(ppl.ModelError, match='old rows of "a"'):
        learned.predict("y", g=["a", "n"], x=[5, 20])
    assert learned.predict("y", g=["n", "n"], x=[3, 5])["y"].mean == near([-2, 2])
    assert learned.predict("y", g=["a", "a"], x=[3, 5], along="i")["y"].mean == near([-2, 2])


def test_choice_sets_may_be_numbered_again():
    text = "param b = 1; y[i] ~ Poisson(log_rate=b * x[i] - logsumexp(b * x[e] for e where s[e] == s[i]))"
    fit = ppl.model(text).given(s=[0, 0, 1, 1, 2, 2], x=[0, 1] * 3, y=[0, 1, 0, 1, 1, 0]).fit()
    assert fit.predict("y", s=[0, 0], x=[1, 0])["y"].mean == near([2 / 3, 1 / 3])


@pytest.mark.parametrize(
    ("line", "y", "anew", "next_steps"),
    [
        (RUNNING, [1, 3, 6], [4, 9], [10, 15]),
        ("y[t] ~ Normal(b * sum(x[e] for e in t where e < t), 0.01)", [0, 1, 3], [0, 4], [6, 10]),
        ("y[t] ~ Normal(b * sum(x[e] < x[t] for e), 0.01)", [0, 1, 2], [0, 1], None),
    ],
)
def test_a_row_that_reads_others_goes_on_or_starts_again(learn, line, y, anew, next_steps):
    learned = learn(line, x=[1, 2, 3], y=y)
    with pytest.raises(ppl.ModelError, match=r'steps=2.*along="t"'):
        learned.predict("y", x=[4, 5])
    assert learned.predict("y", x=[4, 5], along="t")["y"].mean == near(anew)
    if next_steps:
        assert learned.predict("y", x=[4, 5], steps=2)["y"].mean == near(next_steps)


@pytest.mark.parametrize(
    "line",
    [
        WITHIN,
        RUNNING,
        "y[i] ~ Normal(b * softmax(x)[i], 1)",
        "y[i] ~ Normal(b * (x[i] - x[0]), 1)",
        "total = sum(x); y[i] ~ Normal(b * x[i] / total, 1); q = sum(x * y) / total",
    ],
)
def test_a_fitted_model_warns_of_what_new_rows_change(line, tmp_path):
    data = {name: values for name, values in GROUPED.items() if name != "g" or line == WITHIN}
    fit = ppl.model("param b; " + line).given(data).fit()
    with pytest.warns(ppl.ModelWarning, match="new rows"):
        fit.save(tmp_path / "fit.ppl")
    assert "# Warning" in (tmp_path / "fit.ppl").read_text()
    with pytest.warns(ppl.ModelWarning, match="new rows"):
        fit.model.prior().given({name: values[:2] for name, values in data.items() if name != "y"})


def test_an_index_that_is_only_compared_with_the_rows_is_an_error(learn):
    learned = learn("y[t] ~ Normal(b * sum(x[e] for e where e < t), 0.01)", x=[1, 2, 3], y=[0, 1, 3])
    with pytest.raises(ppl.ModelError, match="for e in t"):
        learned.predict("y", x=[4, 5])


def test_a_forecast_keeps_the_old_mean(learn):
    learned = learn("y[t] ~ Normal(b * (x[t] - mean(x)), 0.01)", x=[1, 2, 3], y=[-2, 0, 2])
    assert learned.predict("y", steps=1, x=[5])["y"].mean == near([6])


# Groups

MEAN = "mean(x[e] for e where g[e] == c)"


def predicted(path, table, capsys, *flags):
    """The means that the command writes, or else its error."""
    table.to_csv(path.with_name("new.csv"), index=False)
    output = path.with_name("out.csv")
    if main(["predict", str(path), "y", "--data", str(path.with_name("new.csv")), "-o", str(output), *flags]):
        return capsys.readouterr().err
    return pd.read_csv(output).filter(like="mean").to_numpy().ravel()


@pytest.mark.parametrize("prior", [f"xb[c] = {MEAN}; a[c] ~ Normal(b * xb[c], 1)", f"a[c] ~ Normal(b * {MEAN}, 1)"])
def test_a_new_group_has_the_mean_of_its_own_rows(learn, prior, tmp_path, capsys):
    learned = learn(prior + "; y[i] ~ Normal(a[g[i]], 0.01)", g=GROUPED["g"], x=GROUPED["x"], y=[2, 2, 22, 22])
    new = pd.DataFrame({"g": ["n", "b", "n"], "x": [3, 99, 5]})
    assert learned.predict("y", new, new_labels="c")["y"].mean == near([8, 22, 8])
    if isinstance(learned, ppl.Fit):
        learned.save(tmp_path / "fit.ppl")
        assert predicted(tmp_path / "fit.ppl", new, capsys, "--new-labels", "c") == near([8, 22, 8])


def test_a_new_group_has_no_summary_of_unknowns(learn):
    learned = learn("a[c] ~ Normal(sum(b * x[e] for e where g[e] == c), 1); y[i] ~ Normal(a[g[i]], 1)", **GROUPED)
    with pytest.raises(ppl.Unsupported, match="not of data alone"):
        learned.predict("y", g=["n"], x=[3], new_labels="c")


RADON = {
    "prior": "a[c] ~ Normal(k * u[c], 1); y[i] ~ Normal(a[county[i]] + b * x[i], 0.3)",
    "rows": "a[c] ~ Normal(0, 1); y[i] ~ Normal(a[county[i]] + k * u[county[i]] + b * x[i], 0.3)",
    "centred": "a[c] ~ Normal(0, 9); m[c] = a[c] + k * (u[c] - mean(u)); y[i] ~ Normal(m[county[i]] + b * x[i], 1)",
    "no effects": "y[i] ~ Normal(k * (u[county[i]] - mean(u)) + b * x[i], 0.3)",
}


@pytest.mark.parametrize(("kind", "labels"), [*[(kind, "abcde") for kind in RADON], ("centred", range(5))])
def test_a_saved_fit_keeps_the_keys_of_its_inputs(kind, labels, tmp_path, capsys):
    a, b, c, d, e = labels
    old = pd.DataFrame({"county": [a, a, b, b, c, c, d, d], "u": [1, 1, 2, 2, 3, 3, 4, 4], "x": [0, 1] * 4})
    text = "data u[c] by county; param k; param b\n" + RADON[kind]
    fit = ppl.model(text).given(old.assign(y=[12, 13.2, 19, 20.1, 32, 32.8, 39, 40.3])).fit()
    path = tmp_path / "fit.ppl"
    fit.save(path)
    known = pd.DataFrame({"county": [d, d, c, a], "x": [0, 1, 0, 0], "u": [4, 4, 3, 1]})
    wanted = near(fit.predict("y", known)["y"].mean)
    for table in (known, known.drop(columns="u")):
        assert ppl.load(path).given(table).infer("y")["y"].mean == wanted
        assert predicted(path, table, capsys) == wanted

    more = pd.DataFrame({"county": [e, c], "x": [1, 0], "u": [7, 3]})
    wanted = near(fit.predict("y", more, new_labels="c")["y"].mean)
    assert predicted(path, more, capsys, "--new-labels", "c") == wanted
    assert ppl.load(path).given(known).infer().predict("y", more, new_labels="c")["y"].mean == wanted
    if kind != "no effects":
        assert "--new-labels c" in predicted(path, more, capsys)
        with pytest.raises(ppl.DataError, match='new_labels="c"'):
            ppl.load(path).given(more)


def test_a_saved_model_keeps_the_keys_of_its_inputs(tmp_path):
    model = ppl.model("data u[c] by county; y[i] ~ Normal(u[county[i]] + x[i], 1)")
    model.given(pd.DataFrame({"county": ["a", "b", "b"], "u": [1, 2, 2], "x": 0})).save(tmp_path / "model.ppl")
    new = pd.DataFrame({"county": ["b", "a"], "u": [20, 10], "x": 0})
    assert ppl.load(tmp_path / "model.ppl").given(new).infer("y")["y"].mean == near([20, 10])
