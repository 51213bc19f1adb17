"""Find the peaks of a density, and the normal approximation at each.

About a peak u*, the log density is log p(u*) - (u - u*)ᵀ H (u - u*) / 2 to second order, where -H is its Hessian. That
is a normal with the covariance H⁻¹, and the mass under it is p(u*) (2π)^(d/2) / √det H.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from ppl.distributions.saddle import LOG_ROOT_2PI
from ppl.errors import Unsupported, as_written
from ppl.infer.mode_search.search import highest, peak_of
from ppl.infer.notices import MassMayBeMissed
from ppl.infer.plan import shown
from ppl.ir.graph import Node
from ppl.optimise.ascent import Ascent
from ppl.optimise.objective import Function

ADVICE = 'try the method "nuts"'

_MOST_ITERATIONS = 2000
_TOLERANCE = 1e-9
#: A peak whose mass is less than the heaviest's by this much, in logarithms, is left out.
_NEGLIGIBLE = 9.0
#: How far above the highest peak the density may rise elsewhere, with no warning.
_LEAST_EXCESS = 0.5
#: In standard deviations: two searches that end so near together have found one peak.
_SAME_PLACE = 0.5
_FURTHEST_LOGARITHM = 20.0


class Peak(NamedTuple):
    """A local maximum of a log density, with the normal that has the same curvature."""

    position: np.ndarray
    height: float
    #: The normal is position + basis · t, where t is standard normal. So H⁻¹ = basis · basisᵀ.
    basis: np.ndarray

    @property
    def log_volume(self) -> float:
        """The log of 1 / √det H."""
        return float(np.linalg.slogdet(self.basis)[1])

    @property
    def log_mass(self) -> float:
        """Laplace's approximation to the log of the integral of the density."""
        return self.height + len(self.position) * LOG_ROOT_2PI + self.log_volume

    @property
    def sds(self) -> np.ndarray:
        return np.linalg.norm(self.basis, axis=1)

    def standardised(self, positions: np.ndarray) -> np.ndarray:
        """Give t for each row of positions."""
        return np.linalg.solve(self.basis, (positions - self.position).T).T


class Peaks(NamedTuple):
    """The distinct peaks of some weight, heaviest first, and what the user should know of them."""

    peaks: list[Peak]
    warnings: list[str]


def climbed(function: Function, start: np.ndarray, plain: np.ndarray) -> Ascent:
    ascent = Ascent(function, start, plain)
    ascent.run(_MOST_ITERATIONS, _TOLERANCE)
    return ascent


def peaks_of(
    owners: Sequence[Node],
    ascents: Sequence[Ascent],
    copy_near: Callable[[np.ndarray, np.ndarray], np.ndarray] = lambda positions, pivot: positions,
) -> Peaks:
    """Gather the peaks at which some ascents have ended. It raises if there is none.

    `owners` has the unknown of each coordinate. If the density has symmetries, `copy_near` gives the copy of each of
    some positions that is nearest to a point.
    """
    peaks: list[Peak] = []
    strays = []
    warnings = []
    for ascent in sorted(ascents, key=lambda ascent: -ascent.history[-1]):
        if any(_is_at(peak, copy_near(ascent.point[None], peak.position)) for peak in peaks):
            continue
        position = peak_of(ascent)
        if position is None or _is_at_overflow(ascent):
            strays.append(ascent)
            continue
        directions = ascent.measured_directions()
        peaks.append(Peak(position, ascent.function(position)[0], directions.basis))
        if np.any(directions.signs <= 0):
            along = shown([_culprit(owners, ascent).name])
            warnings.append(f"the peak is a kink along {along}, which no normal fits; {ADVICE}")

    if not peaks:
        raise without_peak(_culprit(owners, highest(strays)))
    if strays and highest(strays).history[-1] > peaks[0].height + _LEAST_EXCESS:
        along = shown([_culprit(owners, highest(strays)).name])
        cause = f"away from its peak the density rises higher along {along}, and that is left out"
        warnings.append(MassMayBeMissed(f"{cause}; {ADVICE}"))
    peaks.sort(key=lambda peak: -peak.log_mass)
    peaks = [peak for peak in peaks if peak.log_mass > peaks[0].log_mass - _NEGLIGIBLE]
    if len(peaks) > 1:
        warnings.append(_several_peaks(owners, peaks))
    return Peaks(peaks, list(dict.fromkeys(warnings)))


def _is_at(peak: Peak, positions: np.ndarray) -> bool:
    return bool(np.linalg.norm(peak.standardised(positions)) < _SAME_PLACE)


def _is_at_overflow(ascent: Ascent) -> bool:
    """A density that rises for ever with the logarithm of a scale seems to have a kink where the floats end."""
    is_far = np.any(np.abs(ascent.point[~ascent.plain]) > _FURTHEST_LOGARITHM)
    return bool(is_far and np.any(ascent.measured_directions().signs <= 0))


def _culprit(owners: Sequence[Node], ascent: Ascent) -> Node:
    """Find the unknown that moves most in the directions that do not curve down, or else the one furthest out."""
    directions = ascent.directions()
    if directions is None or np.all(directions.signs > 0):
        return owners[np.abs(ascent.point).argmax()]
    uncurved = directions.basis[:, directions.signs <= 0]
    return owners[(np.abs(uncurved).max(axis=1) / directions.widths).argmax()]


def without_peak(culprit: Node, advice: str = ADVICE) -> Unsupported:
    """The error for a density that has no normal approximation."""
    shape = f"along {shown([culprit.name])} the density is flat, is a bent ridge, or rises to an edge or for ever"
    message = f"Laplace's approximation needs a peak, but {shape}"
    return Unsupported(message, culprit.span, f"tighten its prior, or {advice}")


def _several_peaks(owners: Sequence[Node], peaks: Sequence[Peak]) -> str:
    first, second, *_ = peaks
    name = as_written(owners[(np.abs(second.position - first.position) / first.sds).argmax()].name)
    share = 1 / sum(math.exp(peak.log_mass - first.log_mass) for peak in peaks)
    return MassMayBeMissed(
        f"the posterior has {len(peaks)} peaks that differ in `{name}`, of which the heaviest has about {share:.0%} of "
        f"the mass; each has a normal of its own, but there may be more; {ADVICE}"
    )
