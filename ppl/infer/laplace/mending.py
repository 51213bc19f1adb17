"""Move a marginal mode to where a correction of Laplace's integral puts it, and measure the error that is left.

A correction is dear and has no gradient, but it bends less than the density does. So it is replaced by a tangent, and
the density is climbed with that added, in turn until the mode stays. The error is how far the mode moves when the slope
of a doubt is added as well.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ppl.infer.laplace.corrections import Correction
from ppl.infer.laplace.dense_integral import DenseIntegral
from ppl.optimise.bfgs import BFGS
from ppl.optimise.objective import Function

#: In standard deviations: the step of a difference, and a move that counts as none.
_STEP = 0.05
_SETTLED = 0.02
_MOST_ROUNDS = 12
_STEPS_PER_ROUND = 3
_LEAST_ALIGNMENT = 0.1
_MOST_CURVATURE = 0.3  # as a share of the density's own
#: The cells that one tangent may compute.
_MOST_WORK = 3e8


class Summit(NamedTuple):
    """The peak of the named coordinates, with the others at their own peak given those."""

    position: np.ndarray
    log_prob: float
    #: Of each coordinate.
    sds: np.ndarray
    #: The covariance of the named coordinates is this times its transpose.
    basis: np.ndarray


class Mended(NamedTuple):
    summit: Summit
    #: About how far off each coordinate may be, in its standard deviations.
    errors: np.ndarray


def summit_of(integral: DenseIntegral, point: np.ndarray, basis: np.ndarray) -> Summit:
    log_prob, _ = integral(point)
    sds = integral.widths
    sds[integral.is_outer] = np.linalg.norm(basis, axis=1)
    position = integral.position.copy()
    position[integral.is_outer] = point
    return Summit(position, log_prob, sds, basis)


def are_affordable(corrections: Sequence[Correction]) -> bool:
    return sum(2 * correction.reads.sum() * correction.work for correction in corrections) <= _MOST_WORK


class _Tangent(NamedTuple):
    """A quadratic that stands for the correction about some position."""

    position: np.ndarray
    value: float
    slope: np.ndarray
    hessian: np.ndarray

    def added_to(self, function: Function) -> Function:
        def total(position: np.ndarray) -> tuple[float, np.ndarray]:
            height, gradient = function(position)
            move = position - self.position
            bend = self.hessian @ move
            return height + self.value + move @ (self.slope + bend / 2), gradient + self.slope + bend

        return total

    def moved(self, position: np.ndarray, value: float, slope: np.ndarray) -> _Tangent:
        """The Hessian learns from the change in slope, by the symmetric update of rank one."""
        move = position - self.position
        surprise = slope - self.slope - self.hessian @ move
        along = surprise @ move
        if not abs(along) > _LEAST_ALIGNMENT * (np.abs(surprise) @ np.abs(move)):
            return _Tangent(position, value, slope, self.hessian)
        return _Tangent(position, value, slope, self.hessian + np.outer(surprise, surprise) / along)

    def tamed(self, sds: np.ndarray) -> _Tangent:
        """Flatten a tangent that bends up so far that it might leave the density no peak."""
        curvature = np.linalg.eigvalsh(self.hessian * np.outer(sds, sds)).max()
        return self._replace(hessian=self.hessian / max(1, curvature / _MOST_CURVATURE))


class Mending:
    """The search for the peak of one corrected density."""

    def __init__(self, integral: DenseIntegral, corrections: Sequence[Correction], plain: np.ndarray) -> None:
        self._integral = integral
        self._corrections = corrections
        self._is_named = integral.is_outer
        self._plain = plain[integral.is_outer]

    def run(self, start: Summit) -> Mended:
        """If the correction has no value, or the mode does not settle, that is left at the start, with no bound."""
        summit = start
        size = len(start.position)
        tangent = _Tangent(start.position, 0.0, np.zeros(size), np.zeros((size, size)))
        for _ in range(_MOST_ROUNDS):
            value, (slope, *doubts) = self._differenced(summit)
            if not np.isfinite([value, *slope]).all():
                break
            tangent = tangent.moved(summit.position, value, slope).tamed(summit.sds)
            further = self._climbed(summit, tangent)
            if further is None:
                break
            moves = _moves(summit, further)
            summit = further
            if moves.max() < _SETTLED:
                errors = moves + sum(self._moves_by(summit, tangent, doubt) for doubt in doubts)
                return Mended(summit, np.where(self._is_named, errors, 0.0))
        return Mended(start, np.where(self._is_named, np.inf, 0.0))

    def _differenced(self, summit: Summit) -> tuple[float, np.ndarray]:
        """Give the correction, and the slopes of it and its doubts over (term, coordinate), by central differences."""
        position = summit.position
        steps = np.diag(_STEP * summit.sds)
        value = 0.0
        slopes = np.zeros((3, len(position)))
        for at, reads, *_ in self._corrections:
            above = np.array([at(position + step) for step in steps[reads]])
            below = np.array([at(position - step) for step in steps[reads]])
            slopes[:, reads] += (above - below).T / (2 * steps.diagonal()[reads])
            value += np.mean(above[:, 0] + below[:, 0]) / 2
        return value, slopes

    def _climbed(self, near: Summit, tangent: _Tangent) -> Summit | None:
        """Take a few steps up the density with a tangent added. It holds only nearby, so more would be wasted."""
        integral = self._integral.of(tangent.added_to(self._integral.function), near.position)
        bfgs = BFGS(integral, near.position[self._is_named], self._plain, near.basis)
        if not bfgs.is_finite:
            return None
        bfgs.run(_STEPS_PER_ROUND, tolerance=0.0)
        is_stuck = len(bfgs.history) == 1 and bfgs.expected_gain > _SETTLED**2
        return None if is_stuck else summit_of(integral, bfgs.point, bfgs.basis)

    def _moves_by(self, summit: Summit, tangent: _Tangent, doubt: np.ndarray) -> np.ndarray:
        """No coordinate moves by more of its standard deviations than the slope's sum over all of those."""
        bound = np.abs(doubt) @ summit.sds
        if bound < _SETTLED:
            return np.full(len(doubt), bound)
        moved = self._climbed(summit, tangent._replace(slope=tangent.slope + doubt)) if np.isfinite(bound) else None
        return np.full(len(doubt), np.inf) if moved is None else _moves(summit, moved)


def _moves(before: Summit, after: Summit) -> np.ndarray:
    return np.abs(after.position - before.position) / np.minimum(before.sds, after.sds)
