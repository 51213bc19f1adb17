"""Summaries of the old rows, such as `mean(x)`, keep their values when new rows come."""

import pickle

import numpy as np
import pytest

import ppl
from ppl.api.summaries import with_summaries_frozen

X = np.array([1.0, 2, 4, 9])
NEW = np.array([20.0, 30])
M = np.array([[1.0, 10], [2, 30], [6, 20], [3, 0]])
NEW_M = np.array([[5.0, 6], [7, 8], [9, 1]])
CENTRED = NEW - X.mean()
SCALED_M = ((NEW_M - M.mean(axis=0)) / M.max(axis=0)).sum(axis=1)
Z = "def z(v) = (v - mean(v)) / max(v)\n"

#: Lines that define `m[i]`, with what that is for the new rows.
OF_A_COLUMN = {
    "m[i] = x[i] - mean(x)": CENTRED,
    "c = mean(x); m[i] = x[i] - c": CENTRED,
    "m[i] = x[i] - mean(x[r] for r)": CENTRED,
    "m[i] = x[i] - mean(x[i] for i)": CENTRED,
    "m[i] = (x - mean(x))[i]": CENTRED,
    "m[i] = x[i] - sum(x) / size(x)": CENTRED,
    "plate i in n; total = sum(x); m[i] = x[i] - total / n": CENTRED,
    "data c = mean(x); m[i] = x[i] - c": CENTRED,
    "m[i] = x[i] / max(x) + min(-x)^2": NEW / 9 + 81,
    "m[i] = x[i] / sqrt(x . x)": NEW / np.sqrt(102),
    "start = x[0]; m[i] = x[i] - start": NEW - 1,
    "l[i] = log(x[i]); m[i] = l[i] - mean(l)": np.log(NEW) - np.log(X).mean(),
    "m[i] = x[i] - mean(x[r] for r where x[r] > mean(x) - 1)": NEW - 6.5,
    "m[i] = x[i] + mean(r for r in i)": NEW + 1.5,
    Z + "m[i] = z(x)[i] + z(x^2)[i]": CENTRED / 9 + (NEW**2 - 25.5) / 81,
    "def c(v, all) { centre = mean(all); return v - centre }\nm[i] = c(x[i], x)": CENTRED,
    "m[i] = x[i] - mean(x[r] for r where r <= i)": np.array([0, 5]),
}
OF_A_MATRIX = {
    "m[i] = sum((x[i, j] - mean(x[:, j])) / max(x[:, j]) for j)": SCALED_M,
    "m[i] = sum((x[i] - mean(x[r] for r)) / max(x[r] for r))": SCALED_M,
    Z + "w[i, j] = z(x[:, j])[i]; m[i] = sum(w[i])": SCALED_M,
    Z + "def col(A, n) = z(A[:, n])\nm[i] = sum(col(x, j)[i] for j)": SCALED_M,
    Z + "def all_z(A) { w[r, k] = z(A[:, k])[r]; return w }\nw = all_z(x); m[i] = sum(w[i])": SCALED_M,
    "m[i] = x[i, 0] - mean(x[i])": (NEW_M[:, 0] - NEW_M[:, 1]) / 2,
}
LINES = [(lines, X, NEW, wanted) for lines, wanted in OF_A_COLUMN.items()]
LINES += [(lines, M, NEW_M, wanted) for lines, wanted in OF_A_MATRIX.items()]


def frozen(model):
    state = model._state
    return ppl.Model(with_summaries_frozen(state, [state.require_graph().nodes["y"].shown_axes[0].domain]))


@pytest.mark.parametrize(("lines", "old", "new", "wanted"), LINES, ids=[case[0] for case in LINES])
def test_a_summary_keeps_its_value(lines, old, new, wanted):
    model = ppl.model(lines + "\ny[i] ~ Normal(m[i], 1)").given(x=old)
    kept = frozen(model)
    assert kept.infer("y")["y"].mean == pytest.approx(model.infer("y")["y"].mean)
    assert frozen(kept)._state is kept._state
    for copy in (kept, ppl.model(str(kept)), pickle.loads(pickle.dumps(kept))):
        assert copy.given(x=new).infer("y")["y"].mean == pytest.approx(wanted)


def test_a_model_with_no_summary_is_left_alone():
    model = ppl.model("w[j] ~ Normal(0, 1); y[i] ~ Normal(w . x[i] + sum(x[i]), 1)").given(x=M)
    assert frozen(model)._state is model._state


@pytest.mark.parametrize("groups", [("a", "b", "c"), (0, 1, 2)])
def test_a_summary_by_group_goes_by_label(groups):
    a, b, c = groups
    text = "centre[c] = mean(x[e] for e where g[e] == c); y[i] ~ Normal(x[i] - centre[g[i]], 1)"
    kept = frozen(ppl.model(text).given(x=X, g=[a, b, a, b]))
    assert kept.given(x=NEW, g=[b, b]).infer("y")["y"].mean == pytest.approx(NEW - 5.5)
    more = ppl.model(f"{kept}plate c in {{{', '.join(map(repr, groups))}}}".replace("'", '"'))
    assert more.given(x=[20, 30, 50], g=[a, c, c]).infer("y")["y"].mean == pytest.approx([17.5, -10, 10])


def test_a_summary_of_an_observed_covariate_keeps_its_value():
    text = "x[i] ~ Normal(0, 1); l[i] = 2 * x[i]; y[i] ~ Normal(x[i] - mean(l), 1); total = sum(x)"
    post = frozen(ppl.model(text).given(x=X)).given(x=NEW).infer("y", "total")
    assert post["y"].mean == pytest.approx(NEW - 8)
    assert post["total"].mean == pytest.approx(50)


def test_each_new_sequence_has_its_own_mean():
    model = ppl.model("y[s, t] ~ Normal(mean(x[s]) + mean(x) + 0 * x[s, t], 1)").given(x=[[1, 2, 3], [6]])
    assert frozen(model).given(x=[[10, 20]]).infer("y")["y"].mean == pytest.approx(np.array([[18, 18]]))


def test_an_input_that_only_a_summary_reads_can_still_be_given():
    model = ppl.model("y[i] ~ Normal(mean(x[i] for i), 1)").given(x=X)
    assert frozen(model).given(x=NEW).infer("y")["y"].mean == pytest.approx([4, 4])
