"""Check which labels of a candidate can change places, and leave the posterior as it is.

Each line is taken apart into *invariants*: its distribution's arguments, its observations, and its thresholds. With x
for all that is hidden and k for the indexes that run over the labels, a permutation π must give

    invariant(π k, π x) = invariant(k, x).

That is tried at an arbitrary x. Unlike priors fail it, and so does a line that names one component. Arguments are
compared, and not densities, since a density at one point says nothing of where it is cut off.
"""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterator, Mapping
from typing import NamedTuple

import numpy as np

from ppl.distributions.densities import log_density
from ppl.infer.log_joint import seen
from ppl.infer.relabelling.candidates import Candidate
from ppl.infer.relabelling.lines import Line, Lines, Values
from ppl.infer.relabelling.order import label_classes, transposition
from ppl.infer.relabelling.symmetry import permuted_point
from ppl.ir import expr as ir
from ppl.ir.branching import branches, map_branches
from ppl.ir.evaluate import Scope
from ppl.ir.evidence import bound_reads
from ppl.ir.graph import Node
from ppl.ir.traversal import walk

#: An invariant with more cells than this is evaluated in a sample of them.
_MOST_CELLS = 1 << 19
#: Each cell of a hidden label is tried with all its values, or with this many.
_MOST_SHIFTS = 6
_TOLERANCE = 1e-9
#: One point cannot show what these do on the other side of a threshold, so their operands must be invariant too.
_THRESHOLDS = ("lt", "le", "min", "max")


class _Invariant(NamedTuple):
    expr: ir.Expr
    #: Its indexes that run over the labels.
    moved: frozenset[ir.Index]
    #: Whether it proves nothing unless it is finite somewhere.
    is_density: bool = False


def exchangeable_labels(lines: Lines, candidate: Candidate) -> list[list[int]]:
    """Find the classes of labels that may go in any order, leaving aside that some may have been observed."""
    if not all(_has_mirrored_support(lines.hidden[name]) for name in candidate.mirrored):
        return []
    size = candidate.size
    trial = _Trial(lines, candidate)

    def can_swap(a: int, b: int) -> bool:
        return trial.is_invariant(transposition(size, a, b))

    # One swap and one rotation generate every permutation.
    if can_swap(0, 1) and (size == 2 or trial.is_invariant(np.roll(np.arange(size), 1))):
        return [list(range(size))]
    return label_classes(size, can_swap)


def _has_mirrored_support(node: Node) -> bool:
    """Tell whether a probability's prior is smooth, and allows 1 - p wherever it allows p."""
    for branch in branches(node.expr):
        if not isinstance(branch, ir.Dist) or branch.family.name not in ("Beta", "Uniform"):
            return False
        ends = [end.value if isinstance(end, ir.Const) else math.nan for end in branch.args]
        low, high = (0, 1) if branch.family.name == "Beta" else ends[:2]
        if not math.isclose(np.maximum(low, ends[-2]) + np.minimum(high, ends[-1]), 1):
            return False
    return True


class _Trial:
    """The invariants of the lines that a candidate touches, with some cells in which to evaluate each."""

    def __init__(self, lines: Lines, candidate: Candidate) -> None:
        self._lines = lines
        self._candidate = candidate
        #: Each invariant, and the one whose place it takes. They differ only in the lines of partners.
        self._pairs: list[tuple[_Invariant, _Invariant]] = []
        self._has_unlike_partners = False
        for number in lines.touching(candidate.members):
            node = lines.all[number].node
            own = self._invariants(number)
            other = own
            if node is not None and node.name in candidate.partners:
                other = self._invariants(lines.own(candidate.partners[node.name]), like=node)
            if own.keys() == other.keys():
                self._pairs += [(own[key], other[key]) for key in own]
            else:
                self._has_unlike_partners = True

    def is_invariant(self, order: np.ndarray) -> bool:
        """Tell whether all stays as it was when label k takes what `order[k]` had."""
        if self._has_unlike_partners:
            return False
        for shift in range(min(self._candidate.size, _MOST_SHIFTS)):
            point = self._point(shift)
            before = {**self._lines.known, **point}
            after = {**before, **permuted_point(self._candidate, self._lines.hidden, point, order)}
            rng = np.random.default_rng(shift)
            for old, new in self._pairs:
                is_new_test = shift == 0 or not old.expr.names.isdisjoint(self._candidate.valued)
                if is_new_test and not _agree(old, before, new, after, order, rng):
                    return False
        return True

    def _point(self, shift: int) -> Values:
        """The arbitrary point, with each hidden label moved on by some places."""
        point = dict(self._lines.trial)
        for name in self._candidate.valued:
            domain = self._lines.hidden[name].domain
            assert domain is not None
            point[name] = np.asarray(domain.value_at((domain.find(point[name]) + shift) % domain.size), dtype=float)
        return point

    def _invariants(self, number: int, like: Node | None = None) -> dict[Hashable, _Invariant]:
        """Take a line apart. With `like`, it is written in that node's indexes."""
        line = self._lines.all[number]
        moved = frozenset(index for of_line, index in self._candidate.indexes if of_line == number)
        if line.node is None:
            invariants: dict[Hashable, _Invariant] = {"event": _Invariant(line.expr, moved)}
        else:
            invariants = self._of_node(line.node, moved)
        for place, operand in enumerate(self._operands_of_thresholds(line)):
            invariants["threshold", place] = _Invariant(operand, moved)
        if like is None or line.node is None:
            return invariants
        renamed: dict[ir.Index, ir.Expr] = dict(zip(line.node.axes, like.axes, strict=True))
        return {key: _renamed(invariant, renamed) for key, invariant in invariants.items()}

    def _of_node(self, node: Node, moved: frozenset[ir.Index]) -> dict[Hashable, _Invariant]:
        candidate = self._candidate
        moved |= {node.axes[axis] for axis in candidate.axes.get(node.name, ())}
        if node.name in candidate.valued:
            assert node.domain is not None
            label = ir.counter(candidate.size)
            probability = log_density(node.expr, ir.value_at(node.domain, label))
            return {"density": _Invariant(probability, moved | {label}, is_density=True)}
        if node.name in candidate.mirrored:
            return {"density": _Invariant(log_density(node.expr, node.cell), moved, is_density=True)}

        exprs = _arguments(node)
        if node.name in self._lines.evidence.values:
            exprs["observed"] = ir.Read(seen(node.name), node.axes)
        if node.name in self._lines.evidence.bounds:
            exprs["least"], exprs["greatest"] = bound_reads(node)
        return {key: _Invariant(expr, moved) for key, expr in exprs.items()}

    def _operands_of_thresholds(self, line: Line) -> Iterator[ir.Expr]:
        for part in walk(line.expr):
            if (
                isinstance(part, ir.Apply)
                and part.op in _THRESHOLDS
                and any(map(self._lines.is_continuous, part.names))
            ):
                yield from part.args


def _renamed(invariant: _Invariant, indexes: Mapping[ir.Index, ir.Expr]) -> _Invariant:
    moved = [indexes.get(index, index) for index in invariant.moved]
    kept = frozenset(index for index in moved if isinstance(index, ir.Index))
    return invariant._replace(expr=ir.substitute(invariant.expr, indexes), moved=kept)


def _arguments(node: Node) -> dict[Hashable, ir.Expr]:
    """Give each argument of each family that a line has, as one number. It is a fault in another family's cells."""
    counters: dict[tuple[int, int], ir.Index] = {}

    def element(arg: ir.Expr) -> ir.Expr:
        """A vector's argument runs along the node's own last axis, so that the two are permuted together."""
        if not isinstance(arg, ir.Array):
            return arg
        own = node.axes[len(node.plates) :]
        if len(own) == len(arg.binds):
            return arg[own]
        indexes = [counters.setdefault((n, index.size), ir.counter(index.size)) for n, index in enumerate(arg.binds)]
        return arg[tuple(indexes)]

    def of_branch(branch: ir.Expr) -> dict[Hashable, ir.Expr]:
        if isinstance(branch, ir.Dist):
            return {(branch.family.name, place): element(arg) for place, arg in enumerate(branch.args)}
        return {"sure": element(branch)}

    by_branch = {branch: of_branch(branch) for branch in branches(node.expr)}

    def across_branches(key: Hashable) -> ir.Expr:
        return map_branches(node.expr, lambda branch: by_branch[branch].get(key, ir.FAULT))

    return {key: across_branches(key) for arguments in by_branch.values() for key in arguments}


def _agree(
    old: _Invariant, before: Values, new: _Invariant, after: Values, order: np.ndarray, rng: np.random.Generator
) -> bool:
    """Tell whether `new` has in each cell, after the permutation, what `old` had in the cell that it came from."""
    cells, shape = _cells(sorted(old.expr.free | new.expr.free, key=lambda index: (-index.size, index.name)), rng)
    origins = {index: order[at] if index in old.moved else at for index, at in cells.items()}
    wanted = Scope(before, origins, shape).evaluate(old.expr)
    actual = Scope(after, cells, shape).evaluate(new.expr)
    if old.is_density and not np.isfinite(wanted).any():
        return False
    wanted = np.asarray(wanted, dtype=float)
    typical = np.abs(wanted[np.isfinite(wanted)]).min(initial=1.0) if wanted.size else 0.0
    margin = _TOLERANCE if old.is_density else _TOLERANCE * max(typical, _TOLERANCE)
    return np.allclose(actual, wanted, rtol=_TOLERANCE, atol=margin, equal_nan=True)


def _cells(indexes: list[ir.Index], rng: np.random.Generator) -> tuple[dict[ir.Index, np.ndarray], tuple[int, ...]]:
    """Give every cell over some indexes or, of too many, a sample that has every position of each."""
    shape = tuple(index.size for index in indexes)
    if math.prod(shape) <= _MOST_CELLS:
        return dict(zip(indexes, np.indices(shape, sparse=True), strict=True)), shape
    count = max(_MOST_CELLS // 8, *shape)
    return {index: rng.permutation(count) % index.size for index in indexes}, (count,)
