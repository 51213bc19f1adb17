"""Parallel expectation propagation: every site is updated from the same q, which is then found afresh.

A sweep so costs one sparse factorisation, where the textbook's costs a dense update for each site. It needs three
safeguards that the textbook's can often do without:

- Sites that all answer the same error overshoot together, so the steps are damped.
- A likelihood that is not log-concave can ask for a negative precision, so a step is halved until q and each cavity
  are proper.
- With many sites for each cell, a sweep is a step of Newton's method, and can diverge as that can. So a leap of the
  mean that worsens the fit is shortened.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property
from typing import Generic, NamedTuple, Protocol, TypeVar

import numpy as np

from ppl.infer.expectation_propagation.kernels.moments import Moments, Normals, Tilt

_SHORTEST_STEP = 1 / 32
_MOST_HALVINGS = 8
#: A mean that moves by more standard deviations than this has leapt.
_LEAP = 3.0
#: A cavity that has less than this share of its predictor's precision is lost in rounding, and is as good as flat.
_LEAST_SHARE = 1e-10
_ROUNDING = 1e-7
_QUADRATURE_ERROR = 1e-5


class SiteParameters(NamedTuple):
    """Site i is exp(shift[i] * eta - precision[i] * eta^2 / 2). The book calls those nu and tau."""

    precision: np.ndarray
    shift: np.ndarray

    def towards(self, target: SiteParameters, step: float) -> SiteParameters:
        precision = self.precision + step * (target.precision - self.precision)
        return SiteParameters(precision, self.shift + step * (target.shift - self.shift))


class Approximation(Protocol):
    """A normal distribution q, as far as the sweeps need to know it."""

    @property
    def predictors(self) -> Normals: ...

    @property
    def log_prior_over_q(self) -> float: ...


Q = TypeVar("Q", bound=Approximation)


class Options(NamedTuple):
    iterations: int = 200
    #: The share of its old value that a site keeps. With None, that is chosen afresh in each sweep.
    damping: float | None = None
    #: In standard deviations of the predictors.
    tolerance: float = 1e-4


class NoMoments(Exception):
    """A site's tilted distribution has no mass, or its integral did not settle."""

    def __init__(self, site: int, cavity: Normals, has_no_mass: bool) -> None:
        self.site = site
        self.cavity = cavity
        self.has_no_mass = has_no_mass


class State(Generic[Q]):
    """Some sites and their q, with each site's cavity and tilted distribution."""

    def __init__(self, sites: SiteParameters, q: Q, tilt: Tilt) -> None:
        self.sites = sites
        self.q = q
        self._tilt = tilt
        predictors = q.predictors
        #: The share of each predictor's precision that does not come from its own site.
        share = 1 - sites.precision * predictors.variance
        self.has_proper_cavities = bool(np.all(share > -_ROUNDING))
        variance = predictors.variance / np.maximum(share, _LEAST_SHARE)
        pull = sites.shift - sites.precision * predictors.mean
        self.cavity = Normals(predictors.mean - variance * pull, variance)

    @cached_property
    def tilted(self) -> Moments:
        tilted = self._tilt(self.cavity)
        (lacking,) = np.nonzero(~(np.isfinite(tilted.log_mass) & (tilted.variance > 0)))
        if len(lacking):
            raise NoMoments(int(lacking[0]), self.cavity, tilted.log_mass[lacking[0]] == -np.inf)
        return tilted

    def target(self, is_restricted: bool) -> Normals:
        """Give what each predictor should be under q. A restricted site matches the mean alone, if it would widen."""
        if is_restricted:
            return Normals(self.tilted.mean, np.minimum(self.tilted.variance, self.cavity.variance))
        return Normals(self.tilted.mean, self.tilted.variance)

    def matching_sites(self, is_restricted: bool) -> SiteParameters:
        """Divide each target by its cavity."""
        target = self.target(is_restricted)
        precision = 1 / target.variance - 1 / self.cavity.variance
        shift = precision * target.mean + (target.mean - self.cavity.mean) / self.cavity.variance
        return SiteParameters(precision, shift)

    @property
    def widening_sites(self) -> int:
        """How many sites ask for a negative precision, by more than the error of quadrature."""
        return int(np.count_nonzero(self.tilted.variance > (1 + _QUADRATURE_ERROR) * self.cavity.variance))

    @cached_property
    def fit(self) -> float:
        """About the log posterior mass around q's mean. Unlike the evidence, it makes sense far from a fixed point."""
        return self.q.log_prior_over_q + float(self._tilt(self.q.predictors).log_mass.sum())

    @cached_property
    def log_evidence(self) -> float:
        """EP's estimate: the integral of the prior times the sites, each scaled to have its likelihood's tilted mass.

        That product is proportional to q, so the integral is its value at q's mean, over q's density there.
        """
        predictors = self.q.predictors
        mean = predictors.mean
        log_sites = self.tilted.log_mass + predictors.log_density(mean) - self.cavity.log_density(mean)
        return self.q.log_prior_over_q + float(log_sites.sum())


class Run(NamedTuple, Generic[Q]):
    """Where some sweeps have ended."""

    state: State[Q]
    converged: bool
    iterations: int
    #: How far the last sweep would have moved a predictor, had it not been damped.
    change: float
    #: Whether its sites were kept from negative precisions.
    is_restricted: bool


class Sweeper(Generic[Q]):
    """EP for one model. `combine` gives the q of some sites from one that is near, or None if it is not proper."""

    def __init__(self, combine: Callable[[SiteParameters, Q | None], Q | None], tilt: Tilt) -> None:
        self._combine = combine
        self._tilt = tilt

    def state_of(self, sites: SiteParameters, near: Q | None = None) -> State[Q] | None:
        """It is None unless q and every cavity are proper."""
        q = self._combine(sites, near)
        if q is None:
            return None
        state = State(sites, q, self._tilt)
        return state if state.has_proper_cavities else None

    def run(self, state: State[Q], options: Options, is_restricted: bool) -> Run[Q]:
        """Sweep until q has settled, or no step keeps it proper, or the iterations are spent."""
        step = 1 - (options.damping or 0.0)
        change = np.inf
        earlier = None
        iterations = 0
        while iterations < options.iterations and not change <= options.tolerance:
            after, taken = self._step(state, state.matching_sites(is_restricted), step)
            if after is None:
                break
            movement = _difference(state.q.predictors, after.q.predictors) / taken
            state = self._shortened(state, after)
            iterations += 1

            mismatch = _difference(state.q.predictors, state.target(is_restricted))
            change = float(max(np.abs(movement).max(initial=0), np.abs(mismatch).max(initial=0)))
            if options.damping is None and earlier is not None:
                step = _relaxed(*earlier, movement)
            earlier = (taken, movement) if state is after else None
        return Run(state, change <= options.tolerance, iterations, change, is_restricted)

    def _step(self, state: State[Q], target: SiteParameters, step: float) -> tuple[State[Q] | None, float]:
        """Take a step towards some sites, or a half of it, or a quarter. Give the one that was taken too."""
        for _ in range(_MOST_HALVINGS):
            after = self.state_of(state.sites.towards(target, step), state.q)
            if after is not None:
                return after, step
            step /= 2
        return None, step

    def _shortened(self, before: State[Q], after: State[Q]) -> State[Q]:
        """Keep the new precisions, and halve a leap of the mean that has worsened the fit, while that helps."""
        start = before.q.predictors.mean
        precision = after.sites.precision
        staying = SiteParameters(precision, before.sites.shift + (precision - before.sites.precision) * start)
        while _has_leapt(start, after.q.predictors) and after.fit < before.fit:
            nearer = self.state_of(after.sites.towards(staying, 0.5), after.q)
            if nearer is None or not nearer.fit > after.fit:
                break
            after = nearer
        return after


def _has_leapt(start: np.ndarray, end: Normals) -> bool:
    return bool(np.any((end.mean - start) ** 2 > _LEAP**2 * end.variance))


def _difference(old: Normals, new: Normals) -> np.ndarray:
    """Give the changes of the means, and then of the standard deviations, in units of the wider of those."""
    old_sd = np.sqrt(old.variance)
    new_sd = np.sqrt(new.variance)
    unit = np.maximum(old_sd, new_sd)
    return np.concatenate([(new.mean - old.mean) / unit, (new_sd - old_sd) / unit])


def _relaxed(step: float, before: np.ndarray, after: np.ndarray) -> float:
    """Give the step that would have left the least movement, were that linear in the step: Aitken's relaxation."""
    decline = before - after
    best = step * (before @ decline) / max(decline @ decline, np.finfo(float).tiny)
    if best <= 0:  # the movement has grown in the same direction, so the step was not too long
        best = 2 * step
    return float(np.clip(best, max(step / 2, _SHORTEST_STEP), 1.0))
