"""The tilted moments of any likelihood of one number, by quadrature, for many sites at once.

Most likelihoods are smooth over the width of their cavity, and Gauss-Hermite rules of two orders agree on them. The
others are integrated on panels, which are halved until two nested rules agree. Halving can refine only what some node
has seen, so the first panels end at each kink, each jump and each peak, however narrow or far from the cavity.

In every array over points and sites, the sites are the last axis.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from ppl.infer.expectation_propagation.kernels.moments import Moments, Normals, of_points, pooled

#: From the numbers of some sites, and some values of each one's predictor, to a logarithm at each value.
Curve = Callable[[np.ndarray, np.ndarray], np.ndarray]

#: The coarser rule may err by this share of the mass. The finer rule, which is the one used, errs by far less.
_TOLERANCE = 1e-6
_SITES_AT_ONCE = 2048
_MOST_HALVINGS = 100
_MOST_PANELS = 2000  # for each site

#: In standard deviations of the cavity: how far its mass reaches, and where panels end on either side of its mean.
_REACH = 8.0
_EDGES = np.array([-40, -_REACH, -4, -2, 0, 2, 4, _REACH, 40])[:, None]
#: Past that reach, a likelihood must be this much higher, in logarithms, than on average for its mass to count.
_NOTABLE_RISE = 12.0
#: The search for a peak starts on this ladder, which goes out to 10^10 standard deviations.
_LADDER = np.sinh(1.5 * np.arange(-16, 17))[:, None]
_ZOOM = np.linspace(0, 1, 17)[:, None]
_MOST_ZOOMS = 20

_COARSE_HERMITE = np.polynomial.hermite_e.hermegauss(9)
_FINE_HERMITE = np.polynomial.hermite_e.hermegauss(14)


def _clenshaw_curtis(count: int) -> tuple[np.ndarray, np.ndarray]:
    """Give the nodes on [-1, 1] and the weights that integrate polynomials of degree below `count`."""
    nodes = -np.cos(np.linspace(0, np.pi, count))
    integrals = np.zeros(count)  # of the Legendre polynomials
    integrals[0] = 2
    return nodes, np.linalg.solve(np.polynomial.legendre.legvander(nodes, count - 1).T, integrals)


#: The coarse rule has every second node of the fine one. The end nodes lie just inside, so as to keep off a jump.
_PANEL_NODES, _FINE_WEIGHTS = _clenshaw_curtis(17)
_PANEL_NODES *= 1 - 1e-10
_, _COARSE_WEIGHTS = _clenshaw_curtis(9)


class Panels(NamedTuple):
    """Some intervals, each of one site's predictor."""

    owners: np.ndarray
    lower: np.ndarray
    upper: np.ndarray

    def halves(self, chosen: np.ndarray) -> Panels:
        lower = self.lower[chosen]
        upper = self.upper[chosen]
        middle = 0.5 * (lower + upper)
        return Panels(np.tile(self.owners[chosen], 2), np.append(lower, middle), np.append(middle, upper))


class Quadrature(NamedTuple):
    """The likelihoods of some sites, with what is known of their shape."""

    log_likelihood: Curve
    #: Where a likelihood may have a kink, a jump or a spike. NaN fills the places that a site does not need.
    landmarks: np.ndarray
    #: If it is a mixture: the logarithm of each component, whose peak the others could hide.
    components: Sequence[Curve] = ()

    def tilt(self, cavity: Normals) -> Moments:
        """A site whose integral does not settle gets NaN."""
        count = len(cavity.mean)
        moments = Moments.blank(count)
        for start in range(0, count, _SITES_AT_ONCE):
            sites = np.arange(start, min(start + _SITES_AT_ONCE, count))
            by_hermite, is_smooth = _gauss_hermite(self.log_likelihood, sites, cavity.at(sites))
            is_smooth &= ~self._may_hide_mass(sites, cavity.at(sites), by_hermite.log_mass)
            moments.put(sites, by_hermite)
            rough = sites[~is_smooth]
            if len(rough):
                moments.put(rough, self._adaptive(rough, cavity.at(rough)))
        return moments

    def _may_hide_mass(self, sites: np.ndarray, cavity: Normals, log_mass: np.ndarray) -> np.ndarray:
        """Mark the sites in which something may lie between the nodes of a Gauss-Hermite rule, or beyond them."""
        landmarks = self.landmarks[:, sites]
        is_near = np.abs(landmarks - cavity.mean) < _REACH * np.sqrt(cavity.variance)
        is_high = self.log_likelihood(sites, landmarks) > log_mass + _NOTABLE_RISE
        may_hide = (is_near | is_high).any(axis=0)
        for component in self.components:
            _, is_smooth = _gauss_hermite(component, sites, cavity)
            may_hide |= ~is_smooth
        return may_hide

    def _adaptive(self, sites: np.ndarray, cavity: Normals) -> Moments:
        """Halve each panel on which the two rules differ by a share of its site's mass or variance that counts."""
        count = len(sites)
        answer = Moments.blank(count)
        panels = self._first_panels(sites, cavity)
        parts, log_errors = self._integrate(panels, sites, cavity)
        for _ in range(_MOST_HALVINGS):
            whole = pooled(parts, panels.owners, count)
            is_rough = _is_rough(panels, log_errors, whole.at(panels.owners))
            panels_of_site = np.bincount(panels.owners, minlength=count)
            is_open = np.bincount(panels.owners, is_rough, count) > 0
            (settled,) = np.nonzero((panels_of_site > 0) & ~is_open)
            answer.put(settled, whole.at(settled))

            goes_on = (is_open & (panels_of_site < _MOST_PANELS))[panels.owners]
            if not goes_on.any():
                break
            kept = goes_on & ~is_rough
            halves = panels.halves(goes_on & is_rough)
            new_parts, new_errors = self._integrate(halves, sites, cavity)
            panels = Panels(*_joined(panels, kept, halves))
            parts = Moments(*_joined(parts, kept, new_parts))
            log_errors = np.append(log_errors[kept], new_errors)
        return answer

    def _first_panels(self, sites: np.ndarray, cavity: Normals) -> Panels:
        sd = np.sqrt(cavity.variance)
        landmarks = self.landmarks[:, sites]
        landmarks = np.where(np.isnan(landmarks), cavity.mean, landmarks)
        peaks = [_peak(curve, sites, cavity, landmarks) for curve in (self.log_likelihood, *self.components)]
        edges = np.vstack([cavity.mean + sd * _EDGES, landmarks, *peaks])
        edges = np.vstack([edges, edges.min(axis=0) - _REACH * sd, edges.max(axis=0) + _REACH * sd])
        edges.sort(axis=0)
        places, owners = np.nonzero(edges[:-1] < edges[1:])
        return Panels(owners, edges[places, owners], edges[places + 1, owners])

    def _integrate(self, panels: Panels, sites: np.ndarray, cavity: Normals) -> tuple[Moments, np.ndarray]:
        """Give each panel's moments by the fine rule, and the log of the difference between the two rules' masses."""
        half = 0.5 * (panels.upper - panels.lower)
        eta = panels.lower + half * (1 + _PANEL_NODES[:, None])
        log_tilted = self.log_likelihood(sites[panels.owners], eta) + cavity.at(panels.owners).log_density(eta)
        largest = np.nan_to_num(log_tilted.max(axis=0))
        heights = np.exp(log_tilted - largest)
        error = half * np.abs(_FINE_WEIGHTS @ heights - _COARSE_WEIGHTS @ heights[::2])
        with np.errstate(divide="ignore"):
            return of_points(eta, log_tilted + np.log(half * _FINE_WEIGHTS[:, None])), largest + np.log(error)


def _joined(old: Sequence[np.ndarray], kept: np.ndarray, new: Sequence[np.ndarray]) -> list[np.ndarray]:
    return [np.append(before[kept], after) for before, after in zip(old, new, strict=True)]


def _is_rough(panels: Panels, log_errors: np.ndarray, whole: Moments) -> np.ndarray:
    """An error counts for more the further it lies from the mean, since the variance weighs it by the square."""
    distance = np.maximum(panels.upper - whole.mean, whole.mean - panels.lower)
    rounding = 1e-14 * np.abs(whole.log_mass)
    with np.errstate(all="ignore"):
        leverage = 1 + distance * distance / np.maximum(whole.variance, 1e-300)
        share = np.exp(log_errors - whole.log_mass)
        return share * leverage > _TOLERANCE + rounding


def _gauss_hermite(log_likelihood: Curve, sites: np.ndarray, cavity: Normals) -> tuple[Moments, np.ndarray]:
    """Give the moments by the finer rule, and mark the sites on which the coarser one agrees."""
    sd = np.sqrt(cavity.variance)

    def standardised(nodes: np.ndarray, weights: np.ndarray) -> Moments:
        log_weights = np.log(weights / weights.sum())[:, None]
        return of_points(nodes[:, None], log_weights + log_likelihood(sites, cavity.mean + sd * nodes[:, None]))

    coarse = standardised(*_COARSE_HERMITE)
    fine = standardised(*_FINE_HERMITE)
    with np.errstate(invalid="ignore"):  # a likelihood that is zero at every node is left to the panels
        difference = np.abs(fine.log_mass - coarse.log_mass)
    difference += np.abs(fine.mean - coarse.mean) + np.abs(fine.variance - coarse.variance)
    return fine.rescaled(cavity.mean, sd), difference < _TOLERANCE


def _peak(curve: Curve, sites: np.ndarray, cavity: Normals, landmarks: np.ndarray) -> np.ndarray:
    """Find where a curve times the cavity is highest, by zooming in on the best point of a grid until it is flat."""
    grid = np.sort(np.vstack([cavity.mean + np.sqrt(cavity.variance) * _LADDER, landmarks]), axis=0)
    peaks = cavity.mean.copy()
    sought = np.arange(len(sites))
    for _ in range(_MOST_ZOOMS):
        heights = curve(sites[sought], grid) + cavity.at(sought).log_density(grid)
        columns = np.arange(len(sought))
        best = heights.argmax(axis=0)
        is_seen = heights[best, columns] > -np.inf
        place = grid[best, columns]
        peaks[sought[is_seen]] = place[is_seen]

        before = np.maximum((grid < place).sum(axis=0) - 1, 0)
        after = np.minimum((grid <= place).sum(axis=0), len(grid) - 1)
        is_sharp = np.minimum(heights[before, columns], heights[after, columns]) < heights[best, columns] - 1
        if not is_sharp.any():
            break
        sought = sought[is_sharp]
        lower = grid[before, columns][is_sharp]
        upper = grid[after, columns][is_sharp]
        grid = np.sort(np.vstack([lower + (upper - lower) * _ZOOM, place[is_sharp]]), axis=0)
    return peaks
