"""Choose how each site's tilted moments are found, from the form of its log likelihood.

a step function of the predictor      a mixture of truncated normals      `observe abs(a - b) <= margin`
log Phi of an affine function         the same, through normal noise      `y ~ Bernoulli(normal_cdf(f))`
anything else                         quadrature                          `y ~ Poisson(exp(f))`
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ppl.infer.expectation_propagation.kernels.moments import Moments, Normals, Steps, Tilt, through_noise
from ppl.infer.expectation_propagation.kernels.quadrature import Quadrature
from ppl.infer.expectation_propagation.lowering.curves import (
    AFFINE,
    CONSTANT,
    ETA,
    Curves,
    inside,
    kind_of,
    mixture_components,
    pieces,
)
from ppl.infer.latent_gaussian.lowering.sites import PREDICTOR, Sites
from ppl.ir import expr as ir
from ppl.ir.expr import Expr
from ppl.ir.faults import checked
from ppl.ir.graph import Node
from ppl.ir.traversal import replace_reads

_NO_STEPS = Steps(np.zeros(0, int), *np.zeros((3, 0)))


class FarPeaks(NamedTuple):
    """For each site, a far place that its likelihood favours, or NaN, and whether the likelihood dips on the way."""

    places: np.ndarray
    is_past_valley: np.ndarray


class Group:
    """The sites of one line whose log likelihoods have one formula."""

    def __init__(self, line: Sites, numbers: np.ndarray, curves: Curves, log_likelihood: Expr) -> None:
        self.line = line
        #: Their numbers among all the sites.
        self.numbers = numbers
        self.curves = curves
        self.log_likelihood = log_likelihood
        self.steps = _step_function(curves, log_likelihood)
        closed_form = _probit(curves, log_likelihood) if self.steps is None else self.steps.tilt
        self.is_closed_form = closed_form is not None
        self.tilt = closed_form or _quadrature(curves, log_likelihood)

    @property
    def is_log_concave(self) -> bool:
        """Whether that is known, as it is of a probit and of a single interval."""
        if self.steps is None:
            return self.is_closed_form
        return len(self.steps.owners) == len(self.numbers)

    def far_peaks(self, centres: np.ndarray, reach: np.ndarray) -> FarPeaks:
        sites = np.arange(len(centres))
        height = partial(_logarithm, self.curves, self.log_likelihood, sites)
        landmarks = self.curves.landmarks(self.log_likelihood)
        candidates = np.vstack([landmarks, inside(*pieces(landmarks), 1 / 2)])
        heights = np.where(np.abs(candidates - centres) > reach, height(candidates), -np.inf)
        places = candidates[heights.argmax(axis=0), sites]

        highest = heights.max(axis=0)
        at_centre = height(centres)
        is_past_valley = height((centres + places) / 2) < np.minimum(highest, at_centre) - 1e-6
        return FarPeaks(np.where(is_past_valley | (highest > at_centre), places, np.nan), is_past_valley)


class Likelihoods:
    """The likelihoods of some sites."""

    def __init__(
        self, lines: Sequence[Sites], chosen: np.ndarray, arrays: Mapping[str, Any], replaced: Steps = _NO_STEPS
    ) -> None:
        """`chosen` marks the sites among all those of the lines. They are numbered without the others.

        Each site that has an interval in `replaced` takes that in the place of its own likelihood.
        """
        numbers = np.cumsum(chosen) - 1
        self._count = int(np.count_nonzero(chosen))
        self._replaced = replaced
        self.groups: list[Group] = []
        for line in lines:
            live = Curves(line.index, np.flatnonzero(chosen[line.part]), arrays)
            for curves, formula in _known_branches(live, in_eta(line)):
                self.groups.append(Group(line, numbers[line.part][curves.cells], curves, formula))

    def tilt(self, cavity: Normals) -> Moments:
        moments = Moments.blank(len(cavity.mean))
        for group in self.groups:
            moments.put(group.numbers, group.tilt(cavity.at(group.numbers)))
        sites = self._replaced.owners
        if len(sites):
            moments.put(sites, self._replaced._replace(owners=np.arange(len(sites))).tilt(cavity.at(sites)))
        return moments

    def intervals(self) -> Steps:
        """Give the likelihoods that are zero but for one interval."""
        parts = [_NO_STEPS]
        for group in self.groups:
            if group.steps is not None:
                owners, *bounds = group.steps
                is_alone = np.bincount(owners)[owners] == 1
                parts.append(Steps(*[array[is_alone] for array in (group.numbers[owners], *bounds)]))
        return Steps(*map(np.concatenate, zip(*parts, strict=True)))

    def far_peaks(self, centres: np.ndarray, reach: np.ndarray) -> FarPeaks:
        """Find where each likelihood is highest, among the places that it marks out beyond some reach of a centre."""
        peaks = FarPeaks(np.full(self._count, np.nan), np.zeros(self._count, bool))
        for group in self.groups:
            if not group.is_log_concave:
                sites = group.numbers
                peaks.places[sites], peaks.is_past_valley[sites] = group.far_peaks(centres[sites], reach[sites])
        return peaks

    def logarithms(self, predictors: np.ndarray, nodes: Mapping[str, Node]) -> np.ndarray:
        """Evaluate at predictors whose last axis is over the sites. A likelihood that has no value is an error."""
        values = np.empty(predictors.shape)
        for group in self.groups:
            scope = group.curves.scope(predictors[..., group.numbers])
            values[..., group.numbers] = checked(group.log_likelihood, scope, nodes, group.line.span)
        return values

    def of_sites(self, sites: np.ndarray) -> Iterator[tuple[np.ndarray, Curves, Expr]]:
        """Go through some sites by group: their places in `sites`, and their log likelihoods along a new index."""
        bounds = np.tile([[-np.inf], [np.inf]], self._count)
        bounds[:, self._replaced.owners] = self._replaced.lower, self._replaced.upper
        for group in self.groups:
            (places,) = np.nonzero(np.isin(sites, group.numbers))
            if not len(places):
                continue
            index = ir.counter(len(places))
            cells = group.curves.cells[np.searchsorted(group.numbers, sites[places])]
            formula = ir.substitute(group.log_likelihood, {group.curves.plate: ir.Lookup(cells, [index])})
            if np.isin(sites[places], self._replaced.owners).any():
                lower, upper = (ir.Lookup(bound[sites[places]], [index]) for bound in bounds)
                formula = formula + ir.log_indicator((lower < ETA) & (upper > ETA))
            yield places, Curves(index, np.arange(len(places)), group.curves.arrays), formula

    def line_of(self, site: int) -> Sites:
        return next(group.line for group in self.groups if site in group.numbers)


def log_masses(line: Sites, curves: Curves, log_likelihood: Expr, normals: Normals) -> np.ndarray:
    """Integrate a likelihood in each cell of a plate, against a normal for each."""
    masses = np.empty(len(curves.cells))
    for part, formula in _known_branches(curves, log_likelihood):
        masses[part.cells] = Group(line, part.cells, part, formula).tilt(normals.at(part.cells)).log_mass
    return masses


def in_eta(line: Sites) -> Expr:
    """Give a line's log likelihood with `ETA` in the place of its predictor."""
    return replace_reads(line.log_likelihood, [PREDICTOR], lambda _: ETA)


def _known_branches(curves: Curves, expr: Expr) -> Iterator[tuple[Curves, Expr]]:
    """Split the cells by the branch that the data picks for each, as `y` picks between log p and log (1 - p)."""
    if not len(curves.cells):
        return
    if not isinstance(expr, ir.Select):
        yield curves, expr
        return
    condition, value, *others = expr.args
    holds = None if ETA in condition.free else curves.at(condition, 0.0)
    if holds is None or np.isnan(holds).any():
        yield curves, expr
        return
    yield from _known_branches(curves.only(holds == 1), value)
    yield from _known_branches(curves.only(holds != 1), ir.select(*others))


def _step_function(curves: Curves, expr: Expr) -> Steps | None:
    if kind_of(expr) != CONSTANT:
        return None
    lower, upper = pieces(curves.landmarks(expr))
    log_height = curves.at(expr, inside(lower, upper, 1 / 2))

    # Neighbours of one height are one interval, which runs from where that height starts to where it ends.
    changes = log_height[1:] != log_height[:-1]
    changes |= lower[1:] == np.inf
    ends = np.ones((1, len(curves.cells)), bool)
    counts = (log_height > -np.inf) & (lower < upper)
    owners, first = np.nonzero((counts & np.vstack([ends, changes])).T)
    _, last = np.nonzero((counts & np.vstack([changes, ends])).T)
    return Steps(owners, lower[first, owners], upper[last, owners], log_height[first, owners])


def _probit(curves: Curves, expr: Expr) -> Tilt | None:
    """Phi(slope * eta + intercept) is the chance that eta, plus noise of the variance 1 / slope^2, is past a bound."""
    if not isinstance(expr, ir.Apply) or expr.op != "log_normal_cdf":
        return None
    (score,) = expr.args
    if kind_of(score) != AFFINE or len(curves.landmarks(score)):
        return None
    intercept = curves.at(score, 0.0)
    unit = 1 + np.abs(intercept)
    slope = (curves.at(score, unit) - intercept) / unit
    if not np.all(np.abs(slope) > 0):
        return None
    bound = -intercept / slope
    lower = np.where(slope > 0, bound, -np.inf)
    upper = np.where(slope > 0, np.inf, bound)
    threshold = Steps(np.arange(len(bound)), lower, upper, np.zeros(len(bound)))
    return partial(through_noise, threshold.tilt, noise=1 / slope**2)


def _quadrature(curves: Curves, expr: Expr) -> Tilt:
    components = filter(curves.is_function, mixture_components(expr))
    log_components = [partial(_logarithm, curves, component) for component in components]
    return Quadrature(partial(_logarithm, curves, expr), curves.landmarks(expr), log_components).tilt


def _logarithm(curves: Curves, expr: Expr, sites: np.ndarray, eta: np.ndarray) -> np.ndarray:
    """Far out, a formula may overflow or be invalid, and then counts as zero. `logarithms` raises on it."""
    values = curves.only(sites).at(expr, eta)
    return np.where(values < np.inf, values, -np.inf)
