"""Cut a Gaussian field into independent blocks, solve the constraints of each, and factorise its precision.

The free cells are measured from an *origin* that meets the constraints. What they then add to the log weight is
`b . x - x . Q . x / 2`, on a plane through zero.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from ppl.errors import Error, ModelError, TooLarge, Unsupported
from ppl.infer.elimination.partition import unsatisfiable
from ppl.infer.real_fields.cells import Cells
from ppl.infer.real_fields.expansion import Entries, Expansion, joined
from ppl.infer.real_fields.forms import (
    LARGEST_GENERAL,
    LARGEST_SPECTRAL,
    NEGLIGIBLE,
    Form,
    General,
    Precision,
    factorise,
)
from ppl.infer.real_fields.weights import UNIT
from ppl.ir.graph import Field

_MOST_LINEAR = LARGEST_SPECTRAL**2  # a block's cells times the weights of its linear terms
_CANCELLED = 1e-13  # a sum that is a smaller share of its terms is only rounding
_UNMET = 1e-7  # the share of its terms by which an equation may miss


class Block(NamedTuple):
    """Some free cells that no potential joins to any other."""

    #: Their places among the free cells.
    places: np.ndarray
    #: The constraints, as orthonormal rows.
    normals: np.ndarray
    form: Form
    #: Which of the field's weights the precision has, and the trace of the matrix of each.
    weights: np.ndarray
    traces: np.ndarray
    #: Which of them b has, and b with the axes (cell, weight).
    linear_weights: np.ndarray
    linear: np.ndarray


class Plane(NamedTuple):
    """The solutions of some linear equations: the one nearest to zero, and orthonormal rows that span the equations."""

    origin: np.ndarray
    normals: np.ndarray


def solutions(coefficients: np.ndarray, known: np.ndarray, values: np.ndarray) -> Plane | None:
    """Solve `coefficients @ x + known @ values = 0`. There is no result if nothing does."""
    size = coefficients.shape[1]
    if not len(coefficients):
        return Plane(np.zeros(size), coefficients)
    targets = -known @ values
    left, singular, right = np.linalg.svd(coefficients, full_matrices=False)
    rank = np.count_nonzero(singular > NEGLIGIBLE)
    origin = right[:rank].T @ (left[:, :rank].T @ targets / singular[:rank])
    sizes = np.abs(coefficients) @ np.abs(origin) + np.abs(known) @ np.abs(values)
    if (np.abs(coefficients @ origin - targets) > _UNMET * sizes.max()).any():
        return None
    return Plane(origin, right[:rank])


class Blocks:
    """A field's blocks, with its origin."""

    def __init__(self, field: Field, expansion: Expansion) -> None:
        self._field = field
        self._cells = cells = expansion.cells
        #: For every cell. That of one which is not free is its value.
        self.origin = np.where(cells.is_free, 0, np.nan_to_num(cells.values))
        self._forms: dict[Hashable, Form] = {}

        matrix = expansion.multiplied_out()
        doubled = joined([matrix, matrix._replace(rows=matrix.columns, columns=matrix.rows)])  # M + M'
        doubled = doubled.at(cells.is_free[doubled.rows])
        precision = _precision(doubled, cells)
        constraints = _with_unit_rows(expansion.constraints, cells)
        labels = _components(precision, constraints[:, cells.free])

        members = list(_grouped(labels, labels.max() + 1))
        normals = self._solve(constraints, labels, members)
        #: With the axes (place, weight).
        self.linear = _linear(doubled, cells, self.origin)
        in_precision = _grouped(labels[precision.rows], len(members))
        in_linear = _grouped(labels[self.linear.rows], len(members))
        self.blocks = [
            self._block(places, own_normals, precision.at(quadratic), self.linear.at(linear))
            for places, own_normals, quadratic, linear in zip(members, normals, in_precision, in_linear, strict=True)
        ]

    def _solve(self, constraints: sparse.csr_array, labels: np.ndarray, members: list[np.ndarray]) -> list[np.ndarray]:
        """Move the origin onto the constraints, and give each block's normals."""
        on_free = sparse.csr_array(constraints[:, self._cells.free])
        known = (constraints @ self.origin)[:, None]
        has_free = np.diff(on_free.indptr) > 0
        if (np.abs(known[~has_free, 0]) > _UNMET * (abs(constraints) @ np.abs(self.origin))[~has_free]).any():
            raise unsatisfiable(self._field)
        equations = np.flatnonzero(has_free)
        owners = labels[on_free.indices[on_free.indptr[equations]]]

        normals = []
        for places, own in zip(members, _grouped(owners, len(members)), strict=True):
            rows = equations[own]
            coefficients = on_free[rows][:, places].toarray() if len(rows) else np.zeros((0, len(places)))
            plane = solutions(coefficients, known[rows], np.ones(1))
            if plane is None:
                raise unsatisfiable(self._field)
            self.origin[self._cells.free[places]] = plane.origin
            normals.append(plane.normals)
        return normals

    def _block(self, places: np.ndarray, normals: np.ndarray, quadratic: Entries, linear: Entries) -> Block:
        weights, own_weights = np.unique(quadratic.weights, return_inverse=True)
        rows = np.searchsorted(places, quadratic.rows)
        columns = np.searchsorted(places, quadratic.columns)
        precision = Precision(len(places), len(weights), rows, columns, own_weights, quadratic.values)
        form = self._form(precision, normals)
        if len(weights) == 1:
            self._require_definite(form, is_known=weights[0] == UNIT)

        linear_weights, own_weights = np.unique(linear.weights, return_inverse=True)
        if max(len(places), len(linear_weights)) * len(linear_weights) > _MOST_LINEAR:
            raise self._refusal(TooLarge, "its mean rests on too many unknowns", "add the mean where the field is read")
        terms = np.zeros((len(places), len(linear_weights)))
        terms[np.searchsorted(places, linear.rows), own_weights] = linear.values
        if (np.abs(form.flat @ terms) > NEGLIGIBLE**0.5 * np.linalg.norm(terms, axis=0)).any():
            reason = "it is infinite, since the factors rise for ever in some direction"
            raise self._refusal(Unsupported, reason, "add a factor that holds each cell, such as `-x^2 / 2`")
        return Block(places, normals, form, weights, precision.traces, linear_weights, terms)

    def _form(self, precision: Precision, normals: np.ndarray) -> Form:
        """The copies of a field along a plate are alike, and share one factorisation."""
        key = tuple(np.asarray(part).tobytes() for part in (*precision, normals))
        if key not in self._forms:
            form = factorise(precision, normals)
            if form is None:
                reason = (
                    f"{precision.size:,} of its cells are joined, and the limit is {LARGEST_SPECTRAL:,} for a "
                    f"precision that is made of one or two known matrices, or else {LARGEST_GENERAL}"
                )
                raise self._refusal(TooLarge, reason, "write it with `~` lines, or give some of its unknowns values")
            self._forms[key] = form
        return self._forms[key]

    def _require_definite(self, form: Form, is_known: bool) -> None:
        """One matrix is of the general form only if no multiple of it is positive definite."""
        if isinstance(form, General) or (is_known and (form.determinant().spectrum < 0).any()):
            name = self._field.names[0]
            message = f"the field of `{name}` is improper: its factors rise for ever in some direction"
            hint = "check their signs, and that each precision is positive"
            raise ModelError(message, self._cells.nodes[name].span, hint)

    def _refusal(self, kind: Callable[..., Error], reason: str, hint: str) -> Error:
        name = self._field.names[0]
        message = f"the partition function of `{name}` is out of reach: {reason}"
        return kind(message, self._cells.nodes[name].span, hint)


def _precision(doubled: Entries, cells: Cells) -> Entries:
    """Give Q = -(M + M'), between the places of the free cells."""
    rows, columns, weights, values = doubled.at(cells.is_free[doubled.columns])
    return _merged(Entries(cells.places[rows], cells.places[columns], weights, -values))


def _linear(doubled: Entries, cells: Cells, origin: np.ndarray) -> Entries:
    """Give b = (M + M') origin, as one column."""
    rows, columns, weights, values = doubled.at(origin[doubled.columns] != 0)
    return _merged(Entries(cells.places[rows], np.zeros_like(columns), weights, values * origin[columns]))


def _merged(entries: Entries) -> Entries:
    """Add up the entries that have the same place and weight, and drop those that cancel."""
    keys = entries[:3]
    shape = [key.max(initial=0) + 1 for key in keys]
    _, first, which = np.unique(np.ravel_multi_index(keys, shape), return_index=True, return_inverse=True)
    sums = np.bincount(which, entries.values)
    merged = entries.at(first)._replace(values=sums)
    return merged.at(np.abs(sums) > _CANCELLED * np.bincount(which, np.abs(entries.values)))


def _with_unit_rows(constraints: sparse.csr_array, cells: Cells) -> sparse.csr_array:
    """Scale each equation so that its coefficients of the free cells have the length 1."""
    constraints.eliminate_zeros()
    lengths = np.sqrt(constraints.power(2) @ cells.is_free.astype(float))
    return sparse.csr_array(constraints.multiply(1 / np.where(lengths > 0, lengths, 1)[:, None]))


def _components(precision: Entries, constraints: sparse.sparray) -> np.ndarray:
    """Give each free cell the number of its block. An equation joins all its cells to its first."""
    equations = sparse.csr_array(constraints)
    size = equations.shape[1]
    firsts = equations.indices[np.repeat(equations.indptr[:-1], np.diff(equations.indptr))]
    ends = (np.concatenate([precision.rows, firsts]), np.concatenate([precision.columns, equations.indices]))
    _, labels = connected_components(sparse.csr_array((np.ones(len(ends[0])), ends), (size, size)), directed=False)
    return labels


def _grouped(labels: np.ndarray, count: int) -> Iterator[np.ndarray]:
    """Give the positions at which each label stands, in order."""
    ends = np.cumsum(np.bincount(labels, minlength=count))
    return iter(np.split(np.argsort(labels, kind="stable"), ends[:-1]))
