"""A symmetry of a posterior, and how it permutes draws.

An *order* is a permutation of the labels, in which label k takes what `order[k]` had. `orders` has one for each draw
and each group, with the axes (draw, group, label).
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from ppl.infer.relabelling.candidates import Candidate
from ppl.infer.relabelling.groups import Groups
from ppl.infer.relabelling.lines import Lines, Values
from ppl.ir.domain import Domain
from ppl.ir.graph import Node

_CELLS_AT_ONCE = 1 << 21


class Symmetry(NamedTuple):
    lines: Lines
    moves: Candidate
    groups: Groups
    #: With the axes (group, label). Two labels can change places if they have the same number here.
    classes: np.ndarray

    def applied(self, draws: Values, orders: np.ndarray) -> Values:
        """Give all of some draws, with the members among them permuted."""
        return draws | _permuted(self.moves, self.lines.hidden, self.groups.of_member, draws, orders)


def permuted_point(moves: Candidate, nodes: Mapping[str, Node], point: Values, order: np.ndarray) -> Values:
    """Permute the members' values at one point, in all groups alike."""
    draws = {name: point[name][None] for name in moves.members}
    groups = {name: np.zeros((1,) * point[name].ndim, dtype=int) for name in draws}
    return {name: values[0] for name, values in _permuted(moves, nodes, groups, draws, order[None, None]).items()}


def _permuted(
    moves: Candidate, nodes: Mapping[str, Node], groups: Values, draws: Mapping[str, np.ndarray], orders: np.ndarray
) -> Values:
    """Permute the members that are among some draws. The cells that are in no group stay as they are."""
    count, _, size = orders.shape
    unmoved = np.broadcast_to(np.arange(size), (count, 1, size))
    orders = np.concatenate([orders, unmoved], axis=1)
    result = {}
    for name in moves.members:
        if name not in draws or moves.partners.get(name, name) not in draws:
            continue
        result[name] = np.empty_like(draws[name])
        length = max(1, _CELLS_AT_ONCE // max(1, draws[name][0].size))
        for start in range(0, count, length):
            some = slice(start, start + length)
            own = draws[name][some]
            partners = draws[moves.partners.get(name, name)][some]
            result[name][some] = _permuted_node(moves, nodes[name], _compact(groups[name]), own, partners, orders[some])
    return result


def _compact(groups: np.ndarray) -> np.ndarray:
    """Give just one number if all cells are in one group."""
    if groups.size > 1 and groups.min() == groups.max():
        return groups.ravel()[:1].reshape((1,) * groups.ndim)
    return groups


def _permuted_node(
    moves: Candidate, node: Node, groups: np.ndarray, values: np.ndarray, partners: np.ndarray, orders: np.ndarray
) -> np.ndarray:
    draw = np.arange(len(values)).reshape(-1, *[1] * groups.ndim)
    is_swapped = orders[draw, groups, 0] == 1  # if there are two labels
    if node.name in moves.partners:
        values = np.where(is_swapped, partners, values)
    if node.name in moves.mirrored:
        values = np.where(is_swapped, 1 - values, values)
    for axis in moves.axes.get(node.name, ()):
        values = _along_axis(values, 1 + axis, groups, orders)
    if node.name in moves.valued:
        assert node.domain is not None
        values = _renamed(values, node.domain, draw, groups, orders)
    return values


def _along_axis(values: np.ndarray, axis: int, groups: np.ndarray, orders: np.ndarray) -> np.ndarray:
    if groups.size == 1:  # whole slices move, which is much quicker
        draw = np.arange(len(values))[:, None]
        return np.moveaxis(np.moveaxis(values, axis, 1)[draw, orders[:, groups.item()]], 1, axis)
    of_cells = orders[:, groups]  # its last axis is the label, and its own `axis` has length 1
    return np.take_along_axis(values, of_cells.swapaxes(axis, -1)[..., 0], axis)


def _renamed(
    values: np.ndarray, domain: Domain, draw: np.ndarray, groups: np.ndarray, orders: np.ndarray
) -> np.ndarray:
    """Give each cell the label that has taken over its component. A cell with no value keeps none."""
    new_values = np.asarray(domain.value_at(np.argsort(orders, axis=-1))).astype(values.dtype)
    if values.dtype.kind == "i" and domain.origin is not None:
        return new_values[draw, groups, values.astype(np.intp) - domain.origin]
    positions = domain.find(values)
    return np.where(positions < 0, values, new_values[draw, groups, positions])
