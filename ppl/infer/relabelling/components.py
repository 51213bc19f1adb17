"""What tells a symmetry's components apart: the features by which they are matched, and the moments that order them."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator, Mapping
from typing import NamedTuple

import numpy as np

from ppl.infer.relabelling.assignment import Block
from ppl.infer.relabelling.lines import Line, Values, is_simplex
from ppl.infer.relabelling.order import Moments, finite, in_order, mean_and_variance
from ppl.infer.relabelling.symmetry import Symmetry
from ppl.ir import expr as ir
from ppl.ir.branching import map_branches
from ppl.ir.evaluate import Scope
from ppl.ir.traversal import walk

#: The moments of a line are averaged over a sample of its cells, whose arguments have about this many numbers in all.
_MOST_NUMBERS = 600_000
_SMALLEST = 1e-300


class _Source(NamedTuple):
    """A continuous variable that has a part for each component."""

    name: str
    #: "probability", "positive" or "real".
    scale: str
    #: For each group, its cells among those of one component.
    cells: list[np.ndarray | slice]


class Features:
    """The continuous unknowns of each component, on scales on which their draws are about normal."""

    def __init__(
        self, symmetry: Symmetry, sample: Mapping[str, np.ndarray], unmatched: Collection[tuple[str, int]]
    ) -> None:
        """`sample` shows which are positive. The `unmatched` axes run over other labels that are still in any order."""
        lines = symmetry.lines
        moves = self._moves = symmetry.moves
        self._unmatched = unmatched
        self._sources = []
        for name in moves.members:
            partner = moves.partners.get(name, name)
            if not lines.is_continuous(name) or name not in sample or partner not in sample or partner < name:
                continue
            if is_simplex(lines.hidden[name]) or name in moves.mirrored:
                scale = "probability"
            else:
                scale = "real" if np.any(sample[name] <= 0) or np.any(sample[partner] <= 0) else "positive"
            groups = np.broadcast_to(symmetry.groups.of_member[name], lines.hidden[name].shape)
            of_cells = self._by_component(name, dict.fromkeys([name, partner], groups[None]), are_groups=True)[0, 0]
            self._sources.append(_Source(name, scale, _cells_of_groups(of_cells, symmetry.groups.total)))

    def by_group(self, draws: Mapping[str, np.ndarray]) -> list[list[Block]]:
        """Give each group's blocks of features."""
        of_sources = []
        for name, scale, cells in self._sources:
            features = self._by_component(name, draws)
            if scale == "probability":  # whose distance is then Hellinger's
                features = np.sqrt(features)
            elif scale == "positive":
                features = np.log(np.maximum(features, _SMALLEST))
            if not np.isfinite(features.sum()):  # some cells are not defined
                features = finite(features)
            of_sources.append([Block(features[:, :, own], scale == "probability") for own in cells])
        return [[block for block in blocks if block.features.size] for blocks in zip(*of_sources, strict=True)]

    def _by_component(self, name: str, draws: Mapping[str, np.ndarray], are_groups: bool = False) -> np.ndarray:
        """Lay a variable out over (draw, component, feature), or else the numbers of its cells' groups."""
        moves = self._moves
        values = draws[name]
        axes = [1 + axis for axis in moves.axes.get(name, ())]
        if name in moves.partners or name in moves.mirrored:
            second = draws[moves.partners.get(name, name)]
            if name in moves.mirrored and not are_groups:
                second = 1 - values
            both = [_sorted_along(each, axes + self._other_axes(name), are_groups) for each in (values, second)]
            return _flat(np.stack(both, axis=1))

        # Along any other axis of labels, only what does not depend on their order can be used.
        parts = []
        for axis in axes:
            others = [other for other in axes if other != axis] + self._other_axes(name)
            parts.append(_flat(np.moveaxis(_sorted_along(values, others, are_groups), axis, 1)))
        if len(axes) == 2 and not self._other_axes(name):
            parts.append(_flat(np.moveaxis(np.diagonal(values, 0, *axes), -1, 1)))
        return parts[0] if len(parts) == 1 else np.concatenate(parts, axis=2)

    def _other_axes(self, name: str) -> list[int]:
        return [1 + axis for owner, axis in self._unmatched if owner == name]


def _flat(values: np.ndarray) -> np.ndarray:
    return values.reshape(*values.shape[:2], -1)


def _sorted_along(values: np.ndarray, axes: list[int], are_groups: bool) -> np.ndarray:
    for axis in [] if are_groups else axes:
        values = np.sort(values, axis=axis)
    return values


def _cells_of_groups(groups: np.ndarray, count: int) -> list[np.ndarray | slice]:
    if count == 1 and not groups.any():
        return [slice(None)]
    by_group = np.argsort(groups, kind="stable")
    return list(np.split(by_group, np.cumsum(np.bincount(groups, minlength=count + 1)))[:count])


def stated_orders(symmetry: Symmetry, means: Values) -> np.ndarray:
    """Give the order of each group's components, over (group, label), from the means of their matched draws."""
    count, size = symmetry.classes.shape
    if symmetry.moves.valued:
        moments = _moments_of_lines(symmetry, means)
    else:
        moments = _moments_of_member(symmetry, means)
    orders = np.tile(np.arange(size), (count, 1))
    for group, classes in enumerate(symmetry.classes):
        for number in np.unique(classes):
            labels = np.flatnonzero(classes == number)
            of_labels = [[Moments(*pair) for pair in moments[group, label].tolist()] for label in labels]
            orders[group, labels] = labels[in_order(of_labels)]
    return orders


def leading_member(symmetry: Symmetry) -> str:
    """Name the variable that orders components which no hidden label picks: the first that is not their weights."""
    lines = symmetry.lines
    axes = symmetry.moves.axes

    def is_weight(name: str) -> bool:
        node = lines.hidden[name]
        return is_simplex(node) and len(node.axes) - 1 in axes[name]

    return min((name for name in lines.hidden if name in axes and lines.is_continuous(name)), key=is_weight)


def _moments_of_member(symmetry: Symmetry, means: Values) -> np.ndarray:
    """The leading member's first cell in each group and component, over (group, label, 1, moment)."""
    count, size = symmetry.classes.shape
    name = leading_member(symmetry)
    moments = np.zeros((count + 1, size, 1, 2))
    if name in means:
        axis = symmetry.moves.axes[name][0]
        of_cells = np.broadcast_to(symmetry.groups.of_member[name], means[name].shape).take(0, axis).ravel()
        groups, first = np.unique(of_cells, return_index=True)
        moments[groups, :, 0, 0] = np.moveaxis(means[name], axis, -1).reshape(-1, size)[first]
    return moments


def _moments_of_lines(symmetry: Symmetry, means: Values) -> np.ndarray:
    """The moments of each variable that reads the labels, if all have one, over (group, label, variable, moment)."""
    count, size = symmetry.classes.shape
    readers = list(_readers(symmetry))
    moments = np.zeros((count + 1, size, len(readers), 2))
    for place, number in enumerate(readers):
        line = symmetry.lines.all[number]
        cells = _sample_cells(line, symmetry.groups.of_line[number], size)
        groups = symmetry.groups.of_line[number][cells]
        shape = [index.size for index in line.plates]
        positions = dict(zip(line.plates, np.unravel_index(cells, shape or [1]), strict=False))
        sizes = np.maximum(1, np.bincount(groups, minlength=count + 1))
        exprs = [_moment(line, 0), _moment(line, 1)]
        for label in range(size):
            arrays = {**symmetry.lines.known, **symmetry.lines.trial, **means, **_all_with(symmetry, label)}
            scope = Scope(arrays, positions, cells.shape)
            for which, expr in enumerate(exprs):
                moments[:, label, place, which] = np.bincount(groups, finite(scope.full(expr)), count + 1) / sizes
    return moments


def _moment(line: Line, which: int) -> ir.Expr:
    return map_branches(line.expr, lambda branch: mean_and_variance(branch)[which])


def _readers(symmetry: Symmetry) -> Iterator[int]:
    """Give the lines of the other variables that read the labels, with the observed ones first."""
    valued = symmetry.moves.valued
    nodes = {number: symmetry.lines.all[number].node for number in symmetry.lines.touching(valued)}
    others = {number: node.name for number, node in nodes.items() if node is not None and node.name not in valued}
    yield from sorted(others, key=lambda number: others[number] not in symmetry.lines.evidence.values)


def _all_with(symmetry: Symmetry, label: int) -> Values:
    values = {}
    for name in symmetry.moves.valued:
        node = symmetry.lines.hidden[name]
        assert node.domain is not None
        values[name] = np.broadcast_to(node.domain.values[label], node.shape)
    return values


def _sample_cells(line: Line, groups: np.ndarray, labels: int) -> np.ndarray:
    """Choose some cells of a line, evenly spaced, and the first of each group."""
    widest = max(math.prod(index.size for index in part.binds) for part in walk(line.expr))
    stride = 1 + len(groups) * widest * labels // _MOST_NUMBERS
    _, firsts = np.unique(groups, return_index=True)
    return np.union1d(np.arange(0, len(groups), stride), firsts)
