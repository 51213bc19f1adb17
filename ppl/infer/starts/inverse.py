"""Turn values of the unknowns into a density's unconstrained numbers. This is the inverse of `Coordinates.values`."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from ppl.distributions.bijectors import JOINT_TYPES, Interval
from ppl.errors import Error
from ppl.infer.density.coordinates import Coordinates
from ppl.infer.density.transforms import Unknown
from ppl.infer.forward.ancestral import in_draws
from ppl.infer.starts.init import joint_type
from ppl.ir import expr as ir
from ppl.ir.evaluate import Scope
from ppl.ir.graph import names_in
from ppl.ir.traversal import walk

_AS_GOOD_AS_INFINITE = 1e300
_MOST_SOLVED = 2000  # numbers of one unknown


def positions_of(
    coordinates: Coordinates, values: Mapping[str, np.ndarray], others: np.ndarray | None = None
) -> np.ndarray:
    """Give the numbers for each row of values. They are NaN where a value is not given, or lies outside its support.

    Where one unknown is an end of another's support and has no value, it is taken to be as it is at `others`.
    """
    count = len(next(iter(values.values())))
    positions = np.full((count, coordinates.size), np.nan)
    others = np.zeros(positions.shape) if others is None else others
    for unknown in _parents_first(coordinates):
        part = coordinates.parts.get(unknown.raw.name)
        if part is None or unknown.node.name not in values:
            continue
        so_far = np.where(np.isnan(positions), others, positions)
        try:
            with np.errstate(all="ignore"):
                positions[:, part] = _numbers(coordinates, unknown, values[unknown.node.name], so_far)
        except Error:  # the other unknowns are where some line cannot be computed
            continue
    return np.where(np.isfinite(positions), positions, np.nan)


def plain_coordinates(coordinates: Coordinates) -> np.ndarray:
    """Find the unconstrained numbers that are the cells of an unknown themselves, with no transformation."""
    point = np.random.default_rng(0).uniform(-1, 1, coordinates.size)
    values = coordinates.values(point[None])
    return np.isin(point, np.concatenate([np.ravel(cells) for cells in values.values()]))


def numbers_within(values: np.ndarray, low: Any, high: Any) -> np.ndarray:
    """Invert the bijector `Interval`. A value on an end is moved just inside, and one beyond it gives NaN."""
    is_inside = (low <= values) & (values <= high)
    return np.where(is_inside, Interval(values, low, high).start, np.nan)


def _parents_first(coordinates: Coordinates) -> list[Unknown]:
    names = [name for step in coordinates.problem.graph.steps for name in names_in(step)]
    places = {name: place for place, name in enumerate(names)}
    return sorted(coordinates.unknowns, key=lambda unknown: places.get(unknown.node.name, -1))


def _numbers(coordinates: Coordinates, unknown: Unknown, values: np.ndarray, so_far: np.ndarray) -> np.ndarray:
    """Give one unknown's numbers, over (row, number)."""
    node = coordinates.problem.graph.nodes[unknown.node.name]
    size = int(np.prod(unknown.raw.shape))
    type_name = joint_type(node)
    if type_name is not None:
        numbers = _of_joint_type(type_name, values)
    elif is_mixed(unknown):
        return _solved(coordinates, unknown, values, so_far)
    else:
        numbers = _of_intervals(coordinates, unknown, values, so_far)

    observed = coordinates.problem.evidence.values.get(node.name)
    is_free = Scope(coordinates.problem.graph.constants).over(node.axes).full(node.defined) == 1
    if observed is not None:
        is_free = is_free & np.isnan(observed)
    if type_name is not None:
        is_free = is_free & JOINT_TYPES[type_name].free_elements(node.shape[-1])
    if is_free.sum() != size:  # some cells are not drawn, but computed
        return _solved(coordinates, unknown, values, so_far)
    return numbers[:, is_free].reshape(len(values), size)


def is_mixed(unknown: Unknown) -> bool:
    """Tell whether each cell reads many numbers, as those of a non-centred vector or a field do."""
    sums = [part for part in walk(unknown.node.expr) if isinstance(part, ir.Reduce | ir.Call)]
    return bool(unknown.helpers) or any(unknown.raw.name in part.names for part in sums)


def _of_intervals(coordinates: Coordinates, unknown: Unknown, values: np.ndarray, so_far: np.ndarray) -> np.ndarray:
    """Find each cell's interval from where its map goes at either infinity, and the value's place in that."""
    node = unknown.node
    arrays = {**coordinates.problem.evidence.values, **coordinates.problem.graph.constants}
    computed = {*coordinates.names, *coordinates.problem.graph.variables} - (arrays.keys() - set(coordinates.names))
    read = (node.expr.names & computed) - {node.name}
    by_row = coordinates.values(so_far, sorted(read)) if read else {}
    by_row[node.name] = values  # an ordered vector reads its own last element

    row = ir.counter(len(values))
    value = in_draws(node.expr, by_row, row)
    ends = []
    for infinity in (-np.inf, np.inf):
        numbers = {unknown.raw.name: np.full(unknown.raw.shape, infinity)}
        end = Scope(arrays | by_row | numbers).over([row, *node.axes]).evaluate(value)
        is_open = np.isnan(end) | (np.abs(end) > _AS_GOOD_AS_INFINITE)  # an angle has no end
        ends.append(np.where(is_open, np.where(np.isnan(end), infinity, np.sign(end) * np.inf), end))
    return numbers_within(values, np.minimum(*ends), np.maximum(*ends))


def _of_joint_type(type_name: str, values: np.ndarray) -> np.ndarray:
    """Invert the `expression` of a joint type's bijector. Each element that has a number gets it in its own place."""
    if type_name == "simplex":
        logarithms = np.log(np.maximum(values, 1e-12))
        return logarithms - logarithms[..., -1:]
    identity = np.eye(values.shape[-1], dtype=bool)
    is_finite = np.isfinite(values).all(axis=(-2, -1), keepdims=True)
    eigenvalues = np.linalg.eigvalsh(np.where(is_finite, values, identity))
    is_definite = is_finite & (eigenvalues[..., :1] > 1e-14 * np.abs(eigenvalues[..., -1:]))[..., None]
    factor = np.linalg.cholesky(np.where(is_definite, values, identity))
    if type_name == "covariance":
        numbers = np.where(identity, np.log(factor), factor)
    else:
        numbers = factor / np.einsum("...ii->...i", factor)[..., None]
    return np.where(is_definite, numbers, np.nan)


def _solved(coordinates: Coordinates, unknown: Unknown, values: np.ndarray, so_far: np.ndarray) -> np.ndarray:
    """Invert a map that is affine in the unknown's own numbers, by least squares. It is done for one row only."""
    part = coordinates.parts[unknown.raw.name]
    size = part.stop - part.start
    name = unknown.node.name
    is_given = ~np.isnan(values[0]).ravel()
    if len(values) > 1 or size > _MOST_SOLVED or not is_given.any():
        return np.full((len(values), size), np.nan)
    points = np.repeat(so_far, 1 + size, axis=0)
    points[:, part] = np.eye(1 + size, size, k=-1)
    origin, *moved = np.nan_to_num(coordinates.values(points, [name])[name].reshape(1 + size, -1)[:, is_given])
    numbers, *_ = np.linalg.lstsq((moved - origin).T, values[0].ravel()[is_given] - origin)
    return numbers[None]
