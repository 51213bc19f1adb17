"""Parallel expectation propagation: every site is updated from the same q, which is then found afresh.

A sweep so costs one sparse factorisation, where the textbook's costs a dense update for each site (van Gerven and
others, 2009). Sites that all answer the same error can overshoot together, so the steps are damped. A likelihood that
is not log-concave can ask for a site of negative precision, and a step is halved until q and each cavity stay proper.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Generic, NamedTuple, Protocol, TypeVar

import numpy as np

from ppl.infer.expectation_propagation.kernels.moments import Moments, Normals, Tilt

_SHORTEST_STEP = 1 / 32
_MOST_HALVINGS = 8
#: A cavity that has less than this share of its predictor's precision is lost in rounding, and is as good as flat.
_LEAST_SHARE = 1e-10
_ROUNDING = 1e-7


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


class Sweeps(Generic[Q]):
    """A run of EP. `combine` gives the q of some sites from one that is near, or None if it is not proper."""

    def __init__(
        self,
        combine: Callable[[SiteParameters, Q], Q | None],
        tilt: Tilt,
        sites: SiteParameters,
        q: Q,
        is_restricted: bool,
    ) -> None:
        """`q` is that of the first `sites`. If the run `is_restricted`, no site takes a negative precision."""
        self._combine = combine
        self._tilt = tilt
        self.is_restricted = is_restricted
        self.iterations = 0
        #: How far an undamped sweep would have moved q, when that was last known.
        self.change = np.inf
        self._move_to(sites, q)

    def restarted(self, sites: SiteParameters) -> Sweeps[Q] | None:
        """Give another run, from some sites whose precisions are known to suit."""
        q = self._combine(sites, self.q)
        return None if q is None else Sweeps(self._combine, self._tilt, sites, q, self.is_restricted)

    def run(self, options: Options) -> bool:
        """Sweep until q has settled, or no step keeps it proper, or the iterations are spent. Say if it has settled."""
        step = 1 - (options.damping or 0.0)
        earlier = None
        while self.iterations < options.iterations and not self.change <= options.tolerance:
            before = self.q.predictors
            taken = self._step_towards(self._matching_sites(), step)
            if taken is None:
                return False
            self.iterations += 1
            movement = _difference(before, self.q.predictors) / taken
            self.change = float(np.abs(movement).max(initial=0))
            if self.change <= options.tolerance:
                self.change = max(self.change, self._mismatch())
            if options.damping is None and earlier is not None:
                step = _relaxed(*earlier, movement)
            earlier = taken, movement
        return self.change <= options.tolerance

    @property
    def has_negative_sites(self) -> bool:
        """Whether some site has a negative precision, or would take one, that is more than rounding."""
        precision = np.minimum(self.sites.precision, self._matching_sites().precision)
        return bool(np.any(precision * self.q.predictors.variance < -_ROUNDING))

    def _move_to(self, sites: SiteParameters, q: Q) -> None:
        self.sites = sites
        self.q = q
        self.cavity = cavities(q.predictors, sites)
        self.tilted: Moments = self._tilt(self.cavity)
        (lacking,) = np.nonzero(~(np.isfinite(self.tilted.log_mass) & (self.tilted.variance > 0)))
        if len(lacking):
            raise NoMoments(int(lacking[0]), self.cavity, self.tilted.log_mass[lacking[0]] == -np.inf)

    def _target(self) -> Normals:
        """Give what each predictor should be under q. A restricted site matches the mean alone, if it would widen."""
        if self.is_restricted:
            return Normals(self.tilted.mean, np.minimum(self.tilted.variance, self.cavity.variance))
        return Normals(self.tilted.mean, self.tilted.variance)

    def _matching_sites(self) -> SiteParameters:
        """Divide each target by its cavity."""
        target = self._target()
        precision = 1 / target.variance - 1 / self.cavity.variance
        shift = precision * target.mean + (target.mean - self.cavity.mean) / self.cavity.variance
        return SiteParameters(precision, shift)

    def _mismatch(self) -> float:
        return float(np.abs(_difference(self.q.predictors, self._target())).max(initial=0))

    def _step_towards(self, target: SiteParameters, step: float) -> float | None:
        """Take the step, or a half of it, or a quarter. Give the one that was taken."""
        for _ in range(_MOST_HALVINGS):
            sites = self.sites.towards(target, step)
            q = self._combine(sites, self.q)
            if q is not None and np.all(_share_of_cavity(q.predictors, sites) > -_ROUNDING):
                self._move_to(sites, q)
                return step
            step /= 2
        return None

    @property
    def log_evidence(self) -> float:
        """EP's estimate: the integral of the prior times the sites, each scaled to have its likelihood's tilted mass.

        That product is proportional to q, so the integral is its value at q's mean, over q's density there.
        """
        predictors = self.q.predictors
        mean = predictors.mean
        log_sites = self.tilted.log_mass + predictors.log_density(mean) - self.cavity.log_density(mean)
        return self.q.log_prior_over_q + float(log_sites.sum())


def _share_of_cavity(predictors: Normals, sites: SiteParameters) -> np.ndarray:
    """Give the share of each predictor's precision that does not come from its own site."""
    return 1 - sites.precision * predictors.variance


def cavities(predictors: Normals, sites: SiteParameters) -> Normals:
    """Divide each predictor's distribution by its site."""
    variance = predictors.variance / np.maximum(_share_of_cavity(predictors, sites), _LEAST_SHARE)
    pull = sites.shift - sites.precision * predictors.mean
    return Normals(predictors.mean - variance * pull, variance)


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
    return float(np.clip(best, _SHORTEST_STEP, 1.0))
