"""Adaptive quadrature of a density over the whole line, for many rows of arguments at once.

The line is cut into panels of eight pieces each. A panel is split in four until straight lines between its nodes follow
the density. That is judged against the mass found so far, so the splitting closes in on a peak of any width, wherever
it is. The result is a polygon for each row, which gives both its integral and its draws.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ppl.distributions.rows import Rows

#: The error that one panel's straight lines may make, as a share of the row's mass. That of the integral is far less.
_TOLERANCE = 1e-5
_NEGLIGIBLE = 1e-12
_MOST_ROUNDS = 60
_DEEP_VALLEY = 7  # in the log of the density
#: With more open panels than these, a row's peaks are taken for ripples, and then its formula for noise.
_MANY_PANELS = 300
_MOST_PANELS = 3000

_PIECES = 8
#: Where a panel's nodes lie in it. One more lies beyond each end, so that a peak at an end can be told.
_NODES = np.arange(-1, _PIECES + 2)[:, None] / _PIECES
_DISTANCES = 10.0 ** np.array([-300, -100, -30, -10, -3, -1, 0, 1, 2, 3, 10, 30, 100, 300, 307])
_KNOTS = np.concatenate([-_DISTANCES[::-1], [0], _DISTANCES])
#: A count's first values are taken one by one. Every later panel can be split into those too.
_COUNT_KNOTS = np.concatenate([np.arange(0, 512, _PIECES), np.outer(512 * 4.0 ** np.arange(22), [1, 2, 3]).ravel()])


class Panels(NamedTuple):
    """Some intervals, each with the number of its row."""

    row: np.ndarray
    start: np.ndarray
    stop: np.ndarray


class Polygons(NamedTuple):
    """Each row's density as straight pieces, in the order of the rows."""

    rows: Rows
    #: For each row: the log of its integral, and whether floats are fine enough for that to be trusted.
    log_mass: np.ndarray
    is_resolved: np.ndarray
    pieces: Panels
    #: For each piece: the log density at its two ends, and its share of the row's mass.
    at_start: np.ndarray
    at_stop: np.ndarray
    share: np.ndarray

    def has_valley(self, row: int) -> bool:
        """Whether a row's density falls far below what it reaches on both sides."""
        pieces = np.flatnonzero(self.pieces.row == row)
        pieces = pieces[np.argsort(self.pieces.start[pieces])]
        heights = np.where(self.share[pieces] > _TOLERANCE / 100, self.at_start[pieces], -np.inf)
        on_left = np.maximum.accumulate(heights)
        on_right = np.maximum.accumulate(heights[::-1])[::-1]
        lowest = np.minimum(self.at_start, self.at_stop)[pieces]
        return bool(np.any(np.minimum(on_left[:-1], on_right[1:]) > lowest[:-1] + _DEEP_VALLEY))

    def draw(self, numbers: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Draw a position in each of some rows, or NaN in one that has no mass."""
        if not len(self.share):
            return np.full(len(numbers), np.nan)
        cumulative = np.concatenate([[0], np.cumsum(self.share)])
        edges = np.searchsorted(self.pieces.row, np.arange(self.rows.count + 1))
        first = edges[numbers]
        after_last = edges[numbers + 1]
        target = rng.uniform(cumulative[first], cumulative[after_last])
        piece = np.minimum(np.searchsorted(cumulative, target, side="right"), after_last) - 1

        # A trapezoid is a mixture of two triangles, which are those of the least and the greatest of two uniforms.
        with np.errstate(all="ignore"):
            rises = rng.random(len(piece)) * (1 + np.exp(self.at_start[piece] - self.at_stop[piece])) < 1
        greatest = np.sqrt(rng.random(len(piece)))
        start = self.pieces.start[piece]
        width = self.pieces.stop[piece] - start
        positions = start + width * np.where(rises, greatest, 1 - greatest)
        return np.where(after_last > first, positions, np.nan)


class _Nodes(NamedTuple):
    """The density in some panels. The arrays of nodes have the axes (node, panel)."""

    row: np.ndarray
    positions: np.ndarray
    log_density: np.ndarray

    def where(self, mask: np.ndarray) -> _Nodes:
        return _Nodes(self.row[mask], self.positions[:, mask], self.log_density[:, mask])

    @property
    def widths(self) -> np.ndarray:
        return np.diff(self.positions, axis=0)

    def log_sum(self, pick: np.ufunc) -> np.ndarray:
        """About the lower or the upper Riemann sum of each panel, as `pick` takes the lesser or the greater end."""
        heights = pick(self.log_density[:-1], self.log_density[1:])
        return np.max(np.log(self.widths) + heights, axis=0) + 1


def polygons(rows: Rows) -> Polygons:
    """Follow the density of each row."""
    with np.errstate(all="ignore"):
        nodes, is_unsettled = _refine(rows)
        return _assemble(rows, nodes, is_unsettled)


def _refine(rows: Rows) -> tuple[_Nodes, np.ndarray]:
    """Split panels until none needs it. Give those that have mass, and mark the rows in which it had to stop."""
    panels = _first_panels(rows)
    settled = []
    log_settled_mass = np.full(rows.count, -np.inf)
    is_unsettled = np.zeros(rows.count, dtype=bool)
    for rounds_left in reversed(range(_MOST_ROUNDS)):
        in_panels = rows.take(panels.row)
        is_wide = _is_wide(rows, panels)
        positions = _positions(panels, is_wide)
        log_density = in_panels.log_density(positions, is_careful=True)
        nodes = _Nodes(panels.row, positions[1:-1], log_density[1:-1])

        lower_sums = nodes.log_sum(np.minimum)
        log_mass = log_settled_mass.copy()
        np.logaddexp.at(log_mass, nodes.row, lower_sums)
        upper_shares = np.exp(nodes.log_sum(np.maximum) - log_mass[nodes.row])
        is_curved = np.exp(_log_error(nodes) - log_mass[nodes.row]) > _TOLERANCE
        open_panels = np.bincount(nodes.row, minlength=rows.count)[nodes.row]

        needs_split = np.where(is_wide, upper_shares > _NEGLIGIBLE, is_curved)
        needs_split |= _has_peak(log_density) & (open_panels < _MANY_PANELS)
        if rows.formula.is_discrete:
            needs_split |= panels.stop > in_panels.high  # the last value may have a share of its own
        needs_split &= _can_split(rows, panels)
        must_stop = (open_panels > _MOST_PANELS) | (rounds_left == 0)
        is_unsettled[nodes.row[needs_split & must_stop]] = True
        needs_split &= ~must_stop

        is_kept = ~needs_split & (upper_shares > _NEGLIGIBLE)
        settled.append(nodes.where(is_kept))
        np.logaddexp.at(log_settled_mass, nodes.row[is_kept], lower_sums[is_kept])
        if not needs_split.any():
            break
        panels = _quarters(rows, nodes.where(needs_split))
    joined = _Nodes(*[np.concatenate(parts, axis=-1) for parts in zip(*settled, strict=True)])
    return joined.where(np.argsort(joined.row, kind="stable")), is_unsettled


# Panels


def _first_panels(rows: Rows) -> Panels:
    if rows.formula.is_discrete:
        knots = rows.low[:, None] + _COUNT_KNOTS
    else:
        fixed = np.broadcast_to(_KNOTS, (rows.count, len(_KNOTS)))
        landmarks = [np.where(np.abs(at) < _KNOTS[-1], at, 0) for at in map(rows.position_of, rows.landmarks)]
        knots = np.sort(np.column_stack([fixed, *landmarks]))
    return _between(rows, np.arange(rows.count), knots.T)


def _quarters(rows: Rows, nodes: _Nodes) -> Panels:
    return _between(rows, nodes.row, nodes.positions[::2])


def _between(rows: Rows, row: np.ndarray, knots: np.ndarray) -> Panels:
    """The panels between some knots, whose axes are (knot, row), but for those that can hold nothing."""
    start = knots[:-1]
    stop = knots[1:]
    is_needed = (start < stop) & (rows.low <= rows.high)[row]
    if rows.formula.is_discrete:
        is_needed &= start <= rows.high[row]
    return Panels(np.broadcast_to(row, start.shape)[is_needed], start[is_needed], stop[is_needed])


def _is_wide(rows: Rows, panels: Panels) -> np.ndarray:
    """Mark the panels that span orders of magnitude."""
    ratio = np.abs(np.log(panels.stop / panels.start))
    has_no_zero = (panels.start > 0) | (panels.stop < 0)
    return (ratio > 3) & has_no_zero & (not rows.formula.is_discrete)


def _positions(panels: Panels, is_wide: np.ndarray) -> np.ndarray:
    """The nodes are evenly spaced or, in a wide panel, their logarithms are."""
    _, start, stop = panels
    positions = start + (stop - start) * _NODES
    positions[:, is_wide] = start[is_wide] * (stop[is_wide] / start[is_wide]) ** _NODES
    positions[-2] = stop
    return positions


def _can_split(rows: Rows, panels: Panels) -> np.ndarray:
    finest_piece = 1 if rows.formula.is_discrete else 2 * np.spacing(np.abs(panels.start))
    return panels.stop - panels.start > _PIECES * finest_piece


def _log_error(nodes: _Nodes) -> np.ndarray:
    """The error of the trapezoid rule, which is a twelfth of the second differences."""
    highest = nodes.log_density.max(axis=0)
    second_differences = np.diff(np.exp(nodes.log_density - highest), n=2, axis=0)
    return highest + np.log(nodes.widths[0] * np.abs(second_differences).sum(axis=0) / 12)


def _has_peak(log_density: np.ndarray) -> np.ndarray:
    """Mark the panels with a node that stands above its neighbours, beside which the density may be far higher."""
    before = log_density[:-2]
    middle = log_density[1:-1]
    after = log_density[2:]
    rounding = 1e-9 * np.abs(middle)
    is_highest = middle >= np.maximum(before, after)
    stands_out = middle - np.minimum(before, after) > 1 + rounding
    return np.any(is_highest & stands_out, axis=0)


# The result


def _assemble(rows: Rows, nodes: _Nodes, is_unsettled: np.ndarray) -> Polygons:
    log_unit = np.full(rows.count, -np.inf)
    np.maximum.at(log_unit, nodes.row, nodes.log_sum(np.maximum))
    heights = np.exp(nodes.log_density - log_unit[nodes.row])
    is_discrete = rows.formula.is_discrete
    fine = _trapezoids(nodes.positions, heights, is_discrete)
    coarse = _trapezoids(nodes.positions[::2], heights[::2], is_discrete)
    # Richardson's extrapolation, which is Simpson's rule. A count that was taken value by value needs none.
    weight = (1 - nodes.widths[0] ** -2) / 3 if is_discrete else 1 / 3
    by_panel = fine.sum(axis=0)
    extrapolated = by_panel + weight * (by_panel - coarse.sum(axis=0))

    def by_row(masses: np.ndarray) -> np.ndarray:
        return np.bincount(nodes.row, masses, rows.count)

    shares = fine / by_row(by_panel)[nodes.row]
    blurred_share = by_row(shares.sum(axis=0) * _is_blurred(rows, nodes))
    log_mass = log_unit + np.log(by_row(extrapolated))
    is_resolved = np.isfinite(log_mass) & ~is_unsettled & (blurred_share < _TOLERANCE / 10)

    has_mass = (shares > 0).T

    def listed(values: np.ndarray) -> np.ndarray:
        return np.broadcast_to(values, shares.shape).T[has_mass]

    pieces = Panels(listed(nodes.row), listed(nodes.positions[:-1]), listed(nodes.positions[1:]))
    at_start = listed(nodes.log_density[:-1])
    at_stop = listed(nodes.log_density[1:])
    return Polygons(rows, log_mass, is_resolved, pieces, at_start, at_stop, listed(shares))


def _trapezoids(positions: np.ndarray, heights: np.ndarray, is_discrete: bool) -> np.ndarray:
    """The mass of each piece. For a count, that is a sum which has the piece's first value and not its last."""
    masses = np.diff(positions, axis=0) * (heights[:-1] + heights[1:]) / 2
    if is_discrete:
        masses += (heights[:-1] - heights[1:]) / 2
    return masses


def _is_blurred(rows: Rows, nodes: _Nodes) -> np.ndarray:
    """Mark the panels at the limits of the floats, where the values are too large, too small or too few."""
    in_panels = rows.take(nodes.row)
    start = nodes.positions[0]
    size = np.abs(in_panels.values(start))
    if rows.formula.is_discrete:
        return size > 1e10
    width = nodes.widths[0] * np.exp(in_panels.log_jacobian(start))
    return (size > 1e290) | (width < 1e-290) | (width < 100 * np.spacing(size))
