"""Refuse a posterior that is improper because the evidence does not hold an intrinsic field along a flat direction.

The field's level may have no data, or may be traded against an intercept with a flat prior. Either way the density is
constant along some line. Its slope along that line is then zero everywhere, which the gradients at a few points show.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from ppl.distributions.continuous import FLAT
from ppl.errors import ModelError, as_written
from ppl.infer.density.target import Target
from ppl.infer.density.transforms import RAW
from ppl.ir import expr as ir
from ppl.ir.graph import Node

Density = Callable[[np.ndarray], tuple[float, np.ndarray]]

#: The steps that are tried, in any units, until one changes a slope by this share of its terms.
_STEPS = [sign * 10.0**power for power in range(-8, 13, 2) for sign in (1, -1)]
_CHANGED = 1e-3
_SINGULAR = 1e-10
_FAR = 1e3
_MOST_DIRECTIONS = 2000


class _Direction(NamedTuple):
    """A direction among the unconstrained numbers in which a prior is flat."""

    node: Node
    places: np.ndarray
    values: np.ndarray
    #: For that of a field: the cell that it moves most.
    cell: int | None = None

    def moved(self, point: np.ndarray, step: float) -> np.ndarray:
        moved = point.copy()
        moved[self.places] += step * self.values
        return moved


def require_held(target: Target, density: Density, start: np.ndarray) -> None:
    """`start` is a point at which the density is finite."""
    of_fields = [*_of_fields(target), *_of_other_fields(target)]
    if not of_fields:
        return
    directions = [*of_fields, *_of_flat_priors(target)][:_MOST_DIRECTIONS]
    point = start.copy()
    for name in {direction.node.name for direction in directions}:
        point[target.function.parts[name + RAW]] = 0

    value, gradient = density(point)
    if not np.isfinite(value) or not np.isfinite(gradient).all():  # nothing can be told from there
        return
    with np.errstate(all="ignore"):
        unheld = _level_line(density, point, directions)
        unheld = unheld or [direction for direction in of_fields if _levels_off(density, point, direction)][:1]
    if unheld:
        raise _improper(unheld)


def _of_fields(target: Target) -> Iterator[_Direction]:
    for unknown in target.unknowns:
        for places, values, cell in unknown.flat:
            first = target.function.parts[unknown.raw.name].start
            yield _Direction(unknown.node, first + places, values / np.abs(values).max(), cell)


def _of_other_fields(target: Target) -> Iterator[_Direction]:
    """A field that is not Gaussian has become flat cells with soft evidence. Its level is what may be left open."""
    for node, part in _flat_nodes(target):
        if _has_factors(target, node):
            yield _Direction(node, np.arange(part.start, part.stop), np.ones(part.stop - part.start), cell=0)


def _of_flat_priors(target: Target) -> Iterator[_Direction]:
    for node, part in _flat_nodes(target):
        if not _has_factors(target, node):
            yield from (_Direction(node, np.array([place]), np.ones(1)) for place in range(part.start, part.stop))


def _has_factors(target: Target, node: Node) -> bool:
    events = target.problem.evidence.events
    return bool(node.axes) and any(event.soft and node.name in event.expr.names for event in events)


def _flat_nodes(target: Target) -> Iterator[tuple[Node, slice]]:
    """Go through the unknowns that have a flat prior with no bounds, each with the place of its numbers."""
    for name in target.names:
        node = target.problem.graph.nodes[name]
        part = target.function.parts.get(name + RAW)
        if part and isinstance(node.body, ir.Dist) and node.body.family is FLAT and not node.body.truncated:
            yield node, part


def _level_line(density: Density, point: np.ndarray, directions: list[_Direction]) -> list[_Direction]:
    """Find a line along which the density is constant, and give the directions of which it is a sum."""
    owners = np.repeat(np.arange(len(directions)), [len(direction.places) for direction in directions])
    places = np.concatenate([direction.places for direction in directions])
    values = np.concatenate([direction.values for direction in directions])

    def slopes(at: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Give the slope along each direction, and the size of the terms that it sums."""
        terms = density(at)[1][places] * values
        return np.bincount(owners, terms), np.bincount(owners, np.abs(terms))

    here, size_here = slopes(point)
    changes = np.zeros((len(directions), len(directions)))  # (slope, step)
    for n, direction in enumerate(directions):
        for step in _STEPS:
            there, size_there = slopes(direction.moved(point, step))
            if np.isfinite(there).all() and abs(there[n] - here[n]) > _CHANGED * (size_here[n] + size_there[n]):
                changes[:, n] = (there - here) / step
                break

    curvatures = np.abs(changes.diagonal())
    widths = np.where(curvatures > 0, curvatures, 1) ** -0.5
    left, singular, _ = np.linalg.svd(widths[:, None] * changes * widths)
    if singular[-1] > _SINGULAR * singular[0]:
        return []
    line = np.bincount(places, (left[:, -1] * widths)[owners] * values, len(point))
    level = density(point)[0]
    is_level = all(abs(density(point + step * line)[0] - level) < 1e-9 * (1 + abs(level)) for step in (-10, 10))
    shares = np.abs(left[:, -1])
    return [direction for direction, share in zip(directions, shares, strict=True) if is_level and share > 1e-4]


def _levels_off(density: Density, point: np.ndarray, direction: _Direction) -> bool:
    """Tell whether the density tends to a constant on one side, as it does below counts that are all zero."""
    here = density(point)[0]
    for step in (-_FAR, _FAR):
        far, further = (density(direction.moved(point, length))[0] for length in (step, 2 * step))
        if far > here and abs(further - far) < 1e-7 * (far - here):
            return True
    return False


def _improper(unheld: list[_Direction]) -> ModelError:
    first = unheld[0]
    name = as_written(first.node.name)
    flat_priors = [direction.node.name for direction in unheld if direction.cell is None]
    if first.cell is None:
        message = f"there is a flat prior, and the evidence does not determine `{name}`"
        hint = "give it a proper prior, or remove inputs that repeat each other"
    elif flat_priors:
        message = f"the field of `{name}` is flat in a direction that the evidence cannot tell from `{flat_priors[0]}`"
        hint = f"drop `{flat_priors[0]}`, add a line such as `require sum({name}) == 0`, or use `ICAR`"
    else:
        cell = first.node.show_cell(np.unravel_index(first.cell, first.node.shape))
        message = f"the factors of `{name}` leave the level of `{cell}` open, and the evidence does not hold it"
        hint = "use `ICAR`, which holds each island and each connected part, or add a factor such as `-x^2 / 2`"
    return ModelError(f"the posterior is improper: {message}", first.node.span, hint)
