"""Draw from a density that a `def` writes out.

A polygon follows any density, but takes thousands of evaluations for each row of arguments. So where the rows are
many, only a pilot sample of them gets polygons. Those show which quicker method suits the density: inversion for a
small count, and otherwise the ratio of uniforms. The cells that it leaves over get polygons after all.
"""

from __future__ import annotations

import numpy as np

from ppl.distributions.own import OwnNoise
from ppl.distributions.polygons import Polygons, polygons
from ppl.distributions.rows import Rows, rows_in
from ppl.errors import Unsupported
from ppl.infer.forward.ratio_of_uniforms import draw_by_ratio
from ppl.ir import expr as ir
from ppl.ir.evaluate import Scope

_PILOT_ROWS = 24
#: Up to so many rows, polygons are the quickest way.
_FEW_ROWS = 64
_ROWS_AT_ONCE = 512
_MASS_TOLERANCE = 1e-3
#: The mean count up to which inversion is the first choice, and the most values that it goes through.
_SMALL_COUNT = 20
_MOST_STEPS = 2000
#: With a smaller share of its draws between the bounds, rejection is slower than polygons.
_LEAST_ACCEPTANCE = 0.02


def draw_own(noise: OwnNoise, scope: Scope, rng: np.random.Generator) -> np.ndarray:
    """Draw in each cell of a scope. A cell whose arguments are invalid is NaN."""
    *args, low, high = noise.args
    rows, grid = rows_in(scope, noise.formula, args, (low, high))
    numbers = np.broadcast_to(grid, scope.shape).ravel()
    if not len(numbers):
        return np.zeros(scope.shape)

    def by_row(bound: ir.Expr) -> np.ndarray:
        return np.broadcast_to(scope.evaluate(bound), grid.shape).ravel()

    with np.errstate(all="ignore"):
        if ir.is_const(low, -np.inf) and ir.is_const(high, np.inf):
            values = _draw(rows, numbers, rng)
        else:
            values = _draw_between(rows, rows.between(by_row(low), by_row(high)), numbers, rng)
    return values.reshape(scope.shape)


def _draw(rows: Rows, numbers: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Draw a value for each of `numbers`, from the density of that row."""
    if rows.count <= _FEW_ROWS:
        return _values_from(_checked(polygons(rows)), numbers, rng)
    pilot = _checked(polygons(rows.take(rows.sample(rng, _PILOT_ROWS))))
    if rows.formula.is_discrete:
        values = _draw_counts(rows, numbers, pilot, rng)
    else:
        values = rows.take(numbers).values(draw_by_ratio(rows, numbers, pilot, rng))
    return _completed(values, rows, numbers, rng)


def _draw_between(rows: Rows, cut: Rows, numbers: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Draw from the `cut` rows, by rejection from the whole ones for as long as that pays."""
    values = np.full(len(numbers), np.nan)
    waiting = np.arange(len(numbers))
    while min(rows.count, len(waiting)) > _FEW_ROWS:
        open_rows = numbers[waiting]
        proposed = _draw(rows.take(open_rows), np.arange(len(waiting)), rng)
        is_inside = (proposed >= cut.low[open_rows]) & (proposed <= cut.high[open_rows])
        values[waiting[is_inside]] = proposed[is_inside]
        waiting = waiting[~is_inside]
        if is_inside.mean() < _LEAST_ACCEPTANCE:
            break
    return _completed(values, cut, numbers, rng)


# By polygons


def _checked(outlines: Polygons) -> Polygons:
    """Refuse a def whose density does not integrate to 1. Every method but drawing has counted on that."""
    formula = outlines.rows.formula
    is_wrong = outlines.is_resolved & (np.abs(outlines.log_mass) > _MASS_TOLERANCE)
    if is_wrong.any():
        mass = np.exp(outlines.log_mass[is_wrong][0])
        message = f"`{formula.name}` cannot be drawn from, since for some arguments it integrates to {mass:.4g}, not 1"
        hint = "add the normalising constant to its factor; for a soft constraint, put the `observe` outside the def"
        raise Unsupported(message, formula.span, hint)
    return outlines


def _values_from(outlines: Polygons, numbers: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    return outlines.rows.take(numbers).values(outlines.draw(numbers, rng))


def _completed(values: np.ndarray, rows: Rows, numbers: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """The values with a draw by polygons in the place of each NaN."""
    values = np.array(values)
    cells = np.flatnonzero(np.isnan(values))
    needed, places = np.unique(numbers[cells], return_inverse=True)
    for start in range(0, len(needed), _ROWS_AT_ONCE):
        outlines = polygons(rows.take(needed[start : start + _ROWS_AT_ONCE]))
        is_here = (places >= start) & (places < start + _ROWS_AT_ONCE)
        values[cells[is_here]] = _values_from(outlines, places[is_here] - start, rng)
    return values


# Counts


def _draw_counts(rows: Rows, numbers: np.ndarray, pilot: Polygons, rng: np.random.Generator) -> np.ndarray:
    """The least value is drawn apart from the others, since it often has a share of its own."""
    steps = np.minimum(pilot.pieces.start - pilot.rows.low[pilot.pieces.row], _MOST_STEPS)
    mean_steps = pilot.share @ steps / pilot.rows.count
    if mean_steps <= _SMALL_COUNT:
        return _draw_by_inversion(rows.take(numbers), rng)
    others = _without_least(rows)
    positions = draw_by_ratio(others, numbers, polygons(_without_least(pilot.rows)), rng)
    if np.isnan(positions).all() and mean_steps < _MOST_STEPS / 2:
        return _draw_by_inversion(rows.take(numbers), rng)
    is_least = rng.random(len(numbers)) < np.exp(rows.log_density(rows.low))[numbers]
    values = np.where(is_least, rows.low[numbers], np.floor(positions))
    return _completed(values, others, numbers, rng)


def _without_least(rows: Rows) -> Rows:
    return rows.between(rows.low + 1, np.inf)


def _draw_by_inversion(rows: Rows, rng: np.random.Generator) -> np.ndarray:
    """Draw once from each row, by taking the probability of one value after another off a uniform draw."""
    values = np.full(rows.count, np.nan)
    waiting = np.arange(rows.count)
    uniform = rng.random(rows.count)
    for step in range(_MOST_STEPS):
        value = rows.low + step
        uniform -= np.exp(rows.log_density(value))
        is_reached = uniform < 0
        values[waiting[is_reached]] = value[is_reached]
        going_on = np.flatnonzero(~is_reached & (value < rows.high))
        rows = rows.take(going_on)
        waiting = waiting[going_on]
        uniform = uniform[going_on]
        if len(waiting) <= _FEW_ROWS:
            break
    far_tails = rows.between(rows.low + step + 1, np.inf)
    values[waiting] = _completed(values[waiting], far_tails, np.arange(rows.count), rng)
    return values
