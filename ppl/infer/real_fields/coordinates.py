"""The unconstrained numbers from which NUTS makes a Gaussian field's vector.

A block with k constraints has k numbers fewer than cells. They are padded with zeros, and a Householder reflection
turns them onto the plane of the constraints. That keeps lengths, so it has no Jacobian and distorts nothing.

They are then multiplied by the block's spread, which is *non-centring*: the numbers keep their size when the precision
changes, so there is no funnel between the two. A flat direction has no spread, and is left as it is.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from scipy import linalg, sparse

from ppl.errors import ImpossibleEvidence
from ppl.infer.real_fields.blocks import Block, solutions
from ppl.infer.real_fields.cells import FieldVector, FlatDirection
from ppl.infer.real_fields.distribution import GaussianField
from ppl.infer.real_fields.products import placed, times
from ppl.infer.real_fields.sites import PRIOR_PRECISION, FieldSites
from ppl.infer.sites import setting
from ppl.ir import expr as ir
from ppl.ir.expr import Expr
from ppl.ir.graph import Node


class _OpenCells(NamedTuple):
    """The cells of a block that are not observed."""

    places: np.ndarray
    #: The point nearest to zero that meets the constraints.
    origin: np.ndarray
    #: The reflection is I - 2 V'V, for these orthonormal rows V. It has one for each constraint.
    mirrors: np.ndarray
    #: The directions in which the density is flat, as rows.
    flat: np.ndarray


def open_cells(field: GaussianField, block: Block, observed: np.ndarray) -> _OpenCells:
    """`observed` has a value for each free cell of the field, or else NaN."""
    values = observed[block.places]
    is_open = np.isnan(values)
    plane = solutions(block.normals[:, is_open], block.normals[:, ~is_open], values[~is_open])
    if plane is None:
        hint = "if they must sum to zero, as those of `ICAR` do in each connected part, subtract their mean"
        raise ImpossibleEvidence(f"the values of `{field.name}` break a `require` of its field", field.span, hint)
    flat = block.form.flat
    if len(flat) and not is_open.all():
        flat = linalg.null_space(flat[:, ~is_open].T, rcond=1e-9).T @ flat
    return _OpenCells(block.places[is_open], plane.origin, _mirrors(plane.normals), flat[:, is_open])


def _mirrors(normals: np.ndarray) -> np.ndarray:
    """Find the reflection that swaps the span of the first k axes with that of k orthonormal rows.

    The rows are first turned among themselves to lie nearest to those axes. Each mirror is then an axis plus its row.
    """
    count, size = normals.shape
    if not count:
        return normals
    left, _, right = np.linalg.svd(normals[:, :count])
    halfway = (left @ right).T @ normals + np.eye(count, size)
    return np.linalg.qr(halfway.T)[0].T


def _shrinks_to_zero(block: Block, part: _OpenCells) -> bool:
    """A block with a mean or an observed cell does not, as its precision grows. It is left centred."""
    return bool(block.form.rank) and len(part.places) == len(block.places) and not len(block.linear_weights)


class Coordinates:
    """The map from `count` numbers, which are read under the name `raw`, to a field's vector."""

    def __init__(
        self, node: FieldVector, observed: np.ndarray | None, raw: str, weights: ir.Array | None, tuning: bool
    ) -> None:
        """With the field's `weights`, the numbers are non-centred. With `tuning`, a chain chooses how far."""
        self._node = node
        field: GaussianField = node.distribution
        (self._cell,) = node.axes
        size = self._cell.size
        origin = np.full(size, np.nan) if observed is None else np.array(observed)
        parts = [open_cells(field, block, origin) for block in field.blocks]
        has_number = np.zeros(size, bool)
        for part in parts:
            origin[part.places] = part.origin
            has_number[part.places[len(part.mirrors) :]] = True
        self.count = int(has_number.sum())
        #: The nodes that hold the steps on the way.
        self.helpers: list[Node] = []
        self.jacobian: Expr = ir.ZERO
        self.tunable: FieldSites | None = None

        mirrors = placed([(part.mirrors, part.places) for part in parts], size)
        flat = placed([(part.flat, part.places) for part in parts], size)
        reflected_flat = flat - 2 * (flat @ mirrors.T) @ mirrors
        among_numbers = sparse.csr_array(reflected_flat[:, np.flatnonzero(has_number)])
        self.flat = []
        for row, cell in enumerate(int(part.places[np.abs(each).argmax()]) for part in parts for each in part.flat):
            entries = slice(*among_numbers.indptr[row : row + 2])
            self.flat.append(FlatDirection(among_numbers.indices[entries], among_numbers.data[entries], cell))

        padded = self._padded(raw, has_number)
        value = padded(self._cell) - 2 * self._through(mirrors, mirrors, padded, "reflected")
        if weights is not None:
            along_flat = self._through(flat, reflected_flat, padded, "flat")
            scaled = [block for block, part in zip(field.blocks, parts, strict=True) if _shrinks_to_zero(block, part)]
            if tuning and scaled and self.count:
                self.tunable = FieldSites(node, [block.places for block in scaled], has_number, among_numbers)
            value = along_flat + self._spread(field, scaled, weights) * (value - along_flat)
        self.value = value + ir.lookup(origin, self._cell) if origin.any() else value

        #: The vector as its prior reads it. If that is a copy, the gradient in the vector itself is the evidence's.
        self.for_prior: Expr = node.cell
        if self.tunable:
            self.value = self.for_prior = self._helper("for prior", self._cell, self.value)(self._cell)

    def _helper(self, word: str, index: ir.Index, value: Expr) -> Callable[[Expr], Expr]:
        name = f"{self._node.name}`{word}"
        self.helpers.append(Node(name, "deterministic", (index,), self._node.span, value))
        return lambda position: ir.Read(name, [position])

    def _padded(self, raw: str, has_number: np.ndarray) -> Callable[[Expr], Expr]:
        """Give the vector of the numbers, with a zero in each cell that has none."""
        if has_number.all():
            return lambda position: ir.Read(raw, [position])
        if not has_number.any():
            return lambda _: ir.ZERO
        number = ir.Read(raw, [ir.lookup(np.maximum(np.cumsum(has_number) - 1, 0), self._cell)])
        return self._helper("padded", self._cell, ir.lookup(has_number.astype(float), self._cell) * number)

    def _through(self, outer: sparse.sparray, inner: sparse.sparray, vector: Callable[[Expr], Expr], word: str) -> Expr:
        """Give an element of `outer' @ inner @ vector`, for two matrices of few rows."""
        if not inner.shape[0]:
            return ir.ZERO
        row = ir.counter(inner.shape[0])
        return times(outer.T, self._helper(word, row, times(inner, vector, row)), self._cell)

    def _spread(self, field: GaussianField, scaled: Sequence[Block], weights: ir.Array) -> Expr:
        """Give each cell its block's spread, which is that of a typical cell given its neighbours and its evidence."""
        diagonals = [(np.ones((1, 1)), np.zeros(1, np.intp))]  # the first weight is 1
        which = np.zeros(self._cell.size, np.intp)
        scaled_shares = np.zeros(self._cell.size)
        for block in scaled:
            size = len(block.places)
            which[block.places] = len(diagonals)
            scaled_shares[block.places] = block.form.rank / size
            diagonals.append((block.traces[None] / size, block.weights))

        row = ir.counter(len(diagonals))
        precision = times(placed(diagonals, field.weight_count), weights.__getitem__, row)
        if self.tunable:
            precision = self._helper(PRIOR_PRECISION, row, precision)(row) + setting(self.tunable.information, row)
        log_spread = self._helper("log spread", row, -ir.apply("log", precision) / 2)
        spread = self._helper("spread", row, ir.apply("exp", log_spread(row)))
        own = ir.lookup(which, self._cell)
        self.jacobian = ir.lookup(scaled_shares, self._cell) * log_spread(own)
        return spread(own)
