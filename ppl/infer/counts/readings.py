"""What is read off the posterior, and how small the cut-off mass must be for its moments to hold.

If the mass outside the windows is at most ε, then a probability is out by at most ε, and the mean of f by about
ε sup |f|. Where f has no bound, that supremum is taken over the reach of the prior, which `first_guess.py` finds.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from ppl.errors import Unsupported, as_written
from ppl.infer.counts.kernels.logarithms import log_sum
from ppl.infer.counts.kernels.potentials import Table
from ppl.infer.counts.kernels.window import Window
from ppl.infer.counts.lowering.cells import Place
from ppl.infer.counts.lowering.first_guess import moments_of
from ppl.infer.counts.lowering.formulas import Formula
from ppl.infer.counts.lowering.intervals import Box, Interval
from ppl.ir import expr as ir
from ppl.ir.branching import branches
from ppl.ir.evaluate import Scope
from ppl.ir.expr import Expr
from ppl.ir.traversal import walk

_LOG_LEAST_MOMENT = math.log(1e-300)
_EXPONENTIALS = ("exp", "expm1", "sinh", "cosh")
#: A function of these grows no faster than its arguments do.
_AT_MOST_LINEAR = ("add", "sub", "neg", "abs", "min", "max", "floor", "ceil", "round", "sqrt", "log", "log1p", "mod")


class Reading(NamedTuple):
    """Some values, or distributions, that are functions of a few cells."""

    formula: Formula
    place: Place
    #: The highest of their moments that must be accurate. Probabilities alone need none.
    order: int = 0
    #: Whether a moment below 1 must keep its relative accuracy too.
    is_relative: bool = False

    @property
    def cells(self) -> tuple[int, ...]:
        return self.formula.cells

    @property
    def parts(self) -> tuple[Expr, ...]:
        return self.formula.form.parts


class Posterior(NamedTuple):
    """The joint posterior of a reading's cells, within their windows."""

    reading: Reading
    windows: tuple[Window, ...]
    log_probs: np.ndarray

    @staticmethod
    def of(reading: Reading, log_probs: np.ndarray, windows: Mapping[int, Window]) -> Posterior:
        """From the log probabilities of all the states."""
        own = tuple(windows[cell] for cell in reading.cells)
        return Posterior(reading, own, log_probs[tuple(window.inner for window in own)])

    @property
    def probs(self) -> np.ndarray:
        """The probability of each assignment, along one axis."""
        probs = np.exp(self.log_probs).ravel()
        return probs / probs.sum()

    def scope(self) -> Scope:
        form, _, numbers = self.reading.formula
        return form.scope(np.ix_(*[window.values for window in self.windows]), numbers)

    def values(self, expr: Expr) -> np.ndarray:
        """An expression of the reading's form, in each assignment. It is 0 in those that are impossible."""
        is_bare = self.reading.formula.form.cells == (expr,)
        values = self.windows[0].values if is_bare else self.scope().full(expr)
        return np.where(self.log_probs > -np.inf, values, 0.0).ravel()

    def checked(self, expr: Expr) -> np.ndarray:
        """The same, for an expression that must have a value wherever it has any probability."""
        values = self.values(expr)
        if np.isnan(values).any():
            place = self.reading.place
            raise Unsupported(f"`{as_written(place.name)}` is not valid for every value of its counts", place.span)
        return values

    def mean(self) -> float:
        """That of the reading's one part. A tiny probability may go with a huge value, so they meet as logarithms."""
        (part,) = self.reading.parts
        values = self.checked(part)
        with np.errstate(divide="ignore"):
            terms = np.sign(values) * np.exp(self.log_probs.ravel() + np.log(np.abs(values)))
        return float(terms.sum())

    def as_table(self, weights: np.ndarray) -> Table:
        """A potential with some positive weight for each assignment, and none in the tails."""
        logs = np.full([window.size for window in self.windows], -np.inf)
        logs[tuple(window.inner for window in self.windows)] = np.log(weights).reshape(self.log_probs.shape)
        return Table(self.reading.cells, logs)

    def log_share_of_tolerance(self, reaches: Sequence[Interval]) -> float:
        """How much smaller than for a probability the cut-off mass must be: log(moment / supremum), at its least."""
        reading = self.reading
        log_share = 0.0
        if not reading.order:
            return log_share
        for part in reading.parts:
            is_distribution = any(isinstance(branch, ir.Dist) for branch in branches(part))
            size = _typical_size(part) if is_distribution else part
            with np.errstate(divide="ignore"):
                log_sizes = np.log(np.abs(self.values(size)))
            if is_distribution and not np.all(log_sizes < np.inf):  # it has no moments to be accurate in
                continue
            log_supremum = math.log(self._supremum(size, reaches))
            for power in range(1, reading.order + 1):
                log_moment = float(log_sum(self.log_probs.ravel() + power * np.fmax(log_sizes, -np.inf)))
                log_moment = max(log_moment, _LOG_LEAST_MOMENT if reading.is_relative else 0.0)
                log_share = min(log_share, log_moment - power * log_supremum)
        return log_share

    def _supremum(self, size: Expr, reaches: Sequence[Interval]) -> float:
        """The greatest size over all the cells' values or, if there is none, over their reach. It is at least 1."""
        form, cells, numbers = self.reading.formula
        far = [_far_range(window, reaches[cell]) for cell, window in zip(cells, self.windows, strict=True)]
        if form.cells == (size,):
            return max(-far[0].low, far[0].high, 1.0)
        supports = [Interval(window.least, window.greatest) for window in self.windows]
        supremum = float(Box(form, supports, numbers)(size).magnitude)
        if supremum == math.inf and not _outgrows_exponentials(size, form.cells):
            supremum = float(Box(form, far, numbers)(size).magnitude)
        if supremum == math.inf:
            place = self.reading.place
            message = f"`{as_written(place.name)}` may grow too fast for a cut-off to leave its mean as it is"
            raise Unsupported(message, place.span, "give its counts a finite type such as `0..50`")
        return max(supremum, 1.0)


def _typical_size(distribution: Expr) -> Expr:
    mean, variance = moments_of(distribution)
    return ir.apply("abs", mean) + ir.apply("sqrt", variance)


def _far_range(window: Window, reach: Interval) -> Interval:
    """The prior's reach, or some way past the window if the evidence has taken that further."""
    wider = window.widened(window.width // 4 + 1, window.width // 4 + 1)
    return Interval(min(wider.first, reach.low), max(wider.last, reach.high))


def _outgrows_exponentials(expr: Expr, cells: Sequence[ir.Index]) -> bool:
    """Whether some exponent may grow faster than the cells, as in `exp(n^2)`. No reach would be far enough then."""

    def varies(part: Expr) -> bool:
        return not part.free.isdisjoint(cells)

    def is_at_most_linear(part: Expr) -> bool:
        if not varies(part) or isinstance(part, ir.Index | ir.Read | ir.Lookup):
            return True
        if isinstance(part, ir.Select):
            return all(map(is_at_most_linear, part.values))
        if not isinstance(part, ir.Apply):
            return False
        is_scaling = part.op in ("mul", "div") and sum(map(varies, part.args)) == 1
        return (is_scaling or part.op in _AT_MOST_LINEAR) and all(map(is_at_most_linear, part.args))

    for part in walk(expr):
        if isinstance(part, ir.Apply) and part.op in _EXPONENTIALS and not is_at_most_linear(part.args[0]):
            return True
        if isinstance(part, ir.Apply) and part.op == "pow" and varies(part.args[1]):
            base, exponent = part.args
            if varies(base) or not is_at_most_linear(exponent):
                return True
    return False
