"""SciPy's sparse matrices as data, against the same arrays given dense."""

import pickle
from unittest import mock

import numpy as np
import pytest
from scipy import sparse

import ppl
from ppl.data.sparse import SparseArray
from ppl.elaborate.expressions import sparse_sums
from ppl.learning.parameters import design

X = np.array([[0, 2, 0, 0], [0, 0, 0, 0], [1, 0, 0, -3], [0, 0, 0, 1.5]])
W = np.array([1.0, 10, 100, 1000])
TAGGER = """
plate k in 2, l in 2
var y[s, t]: k
param w[k, j]
param A[k, l]
factor w[y[s, t]] . x[s, t]
factor A[y[s, t], y[s, t+1]]
"""


@pytest.fixture
def never_dense(monkeypatch):
    monkeypatch.setattr(SparseArray, "dense", property(lambda self: pytest.fail("it was made dense")))


def means(expression, **data):
    return ppl.model(f"y[i] ~ Normal({expression}, 1)").given(data).infer("y")["y"].mean


@pytest.mark.parametrize("layout", ["csr", "csc", "coo", "lil", "dok", "dia", "bsr"])
@pytest.mark.parametrize("kind", [sparse.csr_matrix, sparse.csr_array])
def test_every_format_is_read_in_a_dot_product(kind, layout, never_dense):
    assert means("w . x[i]", w=W, x=kind(X).asformat(layout)) == pytest.approx(X @ W)


def test_other_sums_along_a_row_stay_sparse(never_dense):
    x = sparse.csr_array(X)
    assert means("(x . w)[i]", w=W, x=x) == pytest.approx(X @ W)
    assert means("sum(x[i])", x=x) == pytest.approx(X.sum(axis=1))
    assert means("mean(x[i, j] * w[j] for j where j > 0)", w=W, x=x) == pytest.approx(X[:, 1:] @ W[1:] / 3)
    assert means("w . x[row[i]]", w=W, x=x, row=[2, 2, 0]) == pytest.approx(X[[2, 2, 0]] @ W)
    assert means("w . x[i]", w=W, x=0 * x) == pytest.approx(np.zeros(4))


@pytest.mark.parametrize("expression", ["max(x[i])", "w . x[:, i]", "x[i] . x[i]", "w . (x[i] - 1)", "x[i, 1]"])
def test_any_other_use_sees_the_zeros(expression):
    data = {"w": W} if "w" in expression else {}
    assert means(expression, x=sparse.csr_array(X), **data) == pytest.approx(means(expression, x=X, **data))


def test_observations_may_be_sparse():
    model = ppl.model("rate ~ Gamma(1, 1); n[i, j] ~ Poisson(rate)")
    assert model.given(n=sparse.csr_array(np.eye(3, dtype=int))).infer()["rate"].mean == pytest.approx(4 / 10)


def test_entries_are_copied_and_repeats_are_added():
    x = sparse.csr_array(([1.0, 2.0, 4.0], [1, 0, 1], [0, 3]), (1, 4))
    model = ppl.model("y[i] ~ Normal(w . x[i], 1)").given(x=x)
    assert x.nnz == 3
    x.data[:] = 0
    assert model.given(w=W).infer()["y"].mean == pytest.approx([52])


def test_bad_matrices_are_refused():
    with pytest.raises(ppl.Error, match=r"`x\[0, 1\]` is missing"):
        means("w . x[i]", w=W, x=sparse.csr_array(np.where(X == 2, np.nan, X)))
    with pytest.raises(ppl.DataError, match="does not hold real numbers"):
        means("w . x[i]", w=W, x=sparse.csr_array(X * 1j))
    for items in ([sparse.csr_array(X), X], [X, sparse.csr_array(X)], [sparse.csr_array(X), sparse.eye_array(2)]):
        with pytest.raises(ppl.DataError, match="not all sparse matrices of one width"):
            ppl.model(TAGGER).given(x=items)
    with pytest.raises(ppl.TooLarge, match="`x` is needed as a dense array"):
        means("max(x[i])", x=sparse.eye_array(100_000))


@pytest.mark.parametrize("ends", [2, 1])
def test_a_tagger_is_fitted_used_and_saved_with_no_dense_array(ends, never_dense, tmp_path):
    x = np.split(X, [ends])
    y = np.split([0, 1, 1, 0], [ends])
    new = [X[:3], X[::-1], X[2:]]
    dense = ppl.model(TAGGER).given(x=x, y=y).fit(l2=1)
    fit = pickle.loads(pickle.dumps(ppl.model(TAGGER).given(x=list(map(sparse.csr_array, x)), y=y).fit(l2=1)))
    expected = pytest.approx(dense.predict("y", x=new)["y"].probs, nan_ok=True)
    new = list(map(sparse.csr_array, new))
    assert fit.predict("y", x=new)["y"].probs == expected
    fit.model.prior().given(x=new).infer().save(tmp_path / "tags.npz")
    assert ppl.load_posterior(tmp_path / "tags.npz")["y"].probs == expected
    with pytest.raises(ppl.DataError, match="the old data for `y` is still bound"):
        fit.model.given(x=[sparse.csr_array(2 * part) for part in x])


def test_a_dense_array_that_is_mostly_zeros_is_summed_by_its_entries():
    rng = np.random.default_rng(0)
    x = [rng.normal(size=(length, 200)) * (rng.random((length, 200)) < 0.02) for length in (3, 1, 4)]
    data = {"x": x, "w": rng.normal(size=(2, 200)), "A": rng.normal(size=(2, 2))}
    expected = ppl.model(TAGGER).given(data).infer()["y"].probs
    compress = mock.Mock(wraps=sparse_sums.compress)
    with mock.patch.multiple(sparse_sums, _FEWEST_CELLS=0, compress=compress):
        probs = ppl.model(TAGGER + "# again").given(data).infer()["y"].probs
    assert compress.called and probs == pytest.approx(expected, nan_ok=True)


def test_a_wide_regression_has_no_dense_design(never_dense):
    x = sparse.random_array((40, 200), density=0.02, random_state=0).tocsr()
    y = np.arange(40) % 2
    model = ppl.model("param w[j]; y[i] ~ Bernoulli(logit=w . x[i])")
    dense = [model.given(x=times * x.toarray(), y=y).fit(l2=1) for times in (3, 2, 1)][-1]  # its plan is kept by now
    with mock.patch.object(design, "_LARGEST_SPARSE_DESIGN", 0):
        fit = model.given(x=x, y=y).fit(l2=1)
    assert (dense.method, fit.method) == ("Newton's method", "L-BFGS")
    assert fit.params["w"] == pytest.approx(dense.params["w"], abs=1e-5)


def test_a_true_entry_that_is_stored_twice_is_true():
    twice = sparse.csr_array(([True] * 3, [0, 0, 1], [0, 3]), shape=(1, 2))
    model = ppl.model("y[i] ~ Normal(w . x[i], 1)").given(w=[10, 1], x=twice)
    assert model.infer("y")["y"].mean == pytest.approx([11])
    assert twice.nnz == 3
