"""Expressions in the predictors of some sites, and the places at which they break.

`abs(eta) <= margin` has a kink where eta is 0, and jumps where `abs(eta) - margin` is 0. In general, each operation
that is not smooth has a *switch*: an expression at whose roots it breaks. Those are found from the inside out, since
between the breaks of its own parts a switch is usually affine.

In every array over points and sites, the sites are the last axis.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from ppl.infer.forward.truncated import least_where
from ppl.ir import expr as ir
from ppl.ir.evaluate import Scope
from ppl.ir.expr import Expr, Index
from ppl.ir.traversal import memoised, walk

#: Stands for the predictor.
ETA = ir.counter(1)

_COMPARISONS = ("lt", "le", "eq", "ne")
#: These have a kink, a jump or a pole where their first argument is 0, or else make a spike there.
_TURNING_AT_ZERO = ("abs", "sign", "square", "pow", "sqrt")
_LINEAR = ("add", "sub", "neg")
_PIECEWISE_LINEAR = ("abs", "min", "max")
#: A root is sought within this of 0, so that its powers do not overflow.
_FURTHEST = 1e30

#: What an expression is between its breaks. Each kind includes those before it.
CONSTANT, AFFINE, CURVED = range(3)


class Curves(NamedTuple):
    """Some of the cells of one plate, in each of which an expression is a function of `ETA`."""

    plate: Index
    cells: np.ndarray
    arrays: Mapping[str, Any]

    def only(self, chosen: np.ndarray) -> Curves:
        return self._replace(cells=self.cells[chosen])

    def scope(self, eta: np.ndarray) -> Scope:
        shape = np.broadcast_shapes(eta.shape, self.cells.shape)
        return Scope(self.arrays, {self.plate: self.cells, ETA: eta}, shape)

    def at(self, expr: Expr, eta: np.ndarray | float) -> np.ndarray:
        return np.asarray(self.scope(np.asarray(eta)).full(expr), dtype=float)

    def is_function(self, expr: Expr) -> bool:
        """Tell whether an expression reads the predictor, and has one value for each site."""
        return ETA in expr.free and expr.free <= {ETA, self.plate} and not isinstance(expr, ir.Array)

    def landmarks(self, expr: Expr) -> np.ndarray:
        """Give the places at which an expression may break, in increasing order, and then NaN."""
        places = [np.empty((0, len(self.cells)))]
        for part in _usual_parts(expr):
            for switch in filter(self.is_function, _switches(part)):
                places.append(self._roots(switch, _distinct(places)))
        return _distinct(places)

    def _roots(self, switch: Expr, breaks: np.ndarray) -> np.ndarray:
        """Find a root in each piece between some breaks, or NaN."""
        lower, upper = pieces(breaks)
        with np.errstate(all="ignore"):
            if kind_of(switch) == CURVED:
                roots = self._by_bisection(switch, np.maximum(lower, -_FURTHEST), np.minimum(upper, _FURTHEST))
            else:
                roots = self._by_secant(switch, inside(lower, upper, 1 / 3), inside(lower, upper, 2 / 3))
        return np.where((lower < roots) & (roots < upper), roots, np.nan)

    def _by_secant(self, switch: Expr, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """The line through two points has the root. A second step mends what rounding did to the first."""
        at_first = self.at(switch, first)
        slope = (self.at(switch, second) - at_first) / (second - first)
        root = first - at_first / slope
        return root - self.at(switch, root) / slope

    def _by_bisection(self, switch: Expr, lower: np.ndarray, upper: np.ndarray) -> np.ndarray:
        ends_positive = self.at(switch, upper) > 0
        return least_where(lambda eta: (self.at(switch, eta) > 0) == ends_positive, lower, upper)


def pieces(breaks: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Give the ends of the intervals into which some breaks cut the line. Those that a site does not need are empty."""
    infinity = np.full((1, breaks.shape[1]), np.inf)
    edges = np.vstack([-infinity, np.where(np.isnan(breaks), np.inf, breaks), infinity])
    return edges[:-1], edges[1:]


def inside(lower: np.ndarray, upper: np.ndarray, share: float) -> np.ndarray:
    """Give a point some share of the way along each interval. An endless one counts as ending not far off."""
    with np.errstate(invalid="ignore"):
        end = np.where(np.isinf(upper), np.where(np.isinf(lower), 3.0, lower + 3 * (1 + np.abs(lower))), upper)
        start = np.where(np.isinf(lower), end - 3 * (1 + np.abs(end)), lower)
        return start + share * (end - start)


def _distinct(places: list[np.ndarray]) -> np.ndarray:
    """Sort each site's places, without repeats."""
    ordered = np.sort(np.vstack(places), axis=0)
    ordered[1:][ordered[1:] == ordered[:-1]] = np.nan
    ordered.sort(axis=0)
    return ordered[~np.isnan(ordered).all(axis=1)]


def _usual_parts(expr: Expr) -> Iterator[Expr]:
    """Go through the parts that read the predictor, leaves first, but not those that only guard against overflow."""
    return ir.leaves_first(expr, lambda part: ETA in part.free and getattr(part, "op", None) != "rarely")


def _switches(part: Expr) -> list[Expr]:
    if not isinstance(part, ir.Apply):
        return []
    if part.op in _TURNING_AT_ZERO:
        return [part.args[0]]
    if part.op in (*_COMPARISONS, "min", "max"):
        pairs = [(left, right) for n, right in enumerate(part.args) for left in part.args[:n]]
        return [left - right for left, right in pairs if kind_of(left - right) != CONSTANT]
    varying = [arg for arg in part.args if kind_of(arg) != CONSTANT]
    return varying if part.op == "mul" and len(varying) > 1 else []


def kind_of(expr: Expr) -> int:
    """Tell what an expression is between the `landmarks`. It counts as curved unless those surely hold every break."""

    @memoised
    def kind(part: Expr) -> int:
        if ETA not in part.free:
            return CONSTANT
        if part is ETA:
            return AFFINE
        return _kind_from_arguments(part, [kind(arg) for arg in part.args])

    return kind(expr)


def _kind_from_arguments(part: Expr, kinds: list[int]) -> int:
    if isinstance(part, ir.Select):
        return max(kinds)
    if isinstance(part, ir.Check):
        return max(kinds[:2])
    if part.binds or CURVED in kinds:
        return CURVED
    op = getattr(part, "op", None)
    if AFFINE not in kinds or op in (*_COMPARISONS, "sign"):
        return CONSTANT
    is_multiple = (op == "mul" and kinds.count(AFFINE) == 1) or (op == "div" and kinds[1] == CONSTANT)
    return AFFINE if is_multiple or op in (*_LINEAR, *_PIECEWISE_LINEAR, "after") else CURVED


def mixture_components(expr: Expr) -> list[Expr]:
    """Give the logarithms of the terms of each sum of densities, whether `logaddexp` or `exp` writes that."""
    components: list[Expr] = []
    for part in walk(expr):
        if isinstance(part, ir.Apply) and part.op in ("logaddexp", "exp"):
            components += [arg for arg in part.args if kind_of(arg) == CURVED]
    return components
