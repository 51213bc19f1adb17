"""What Laplace's integral leaves out, as a smooth function of the coordinates that are not integrated.

The integral is poor where the data leaves each cell far from normal, as three trials in a group do. Its error grows
with the number of groups, and so can move a marginal mode by many standard deviations. The best remedy that fits is:

    quadrature           for a block that falls into small independent groups
    an expansion         for any other block, as in `expansion.py`
    importance weights   for some numbers that are no block

The scales that are integrated out beside a block get quadrature along each axis of their normal.

Each comes with some *doubts*, which are about as large as the terms that it still leaves out.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.polynomial import hermite_e
from scipy.special import logsumexp

from ppl.infer.laplace.dense_integral import DenseIntegral
from ppl.infer.laplace.expansion import expanded, refits_needed
from ppl.infer.laplace.nested import work_of
from ppl.infer.laplace.normals import as_student, with_exact_moments
from ppl.infer.laplace.scale_density import ScaleDensity
from ppl.infer.latent_gaussian.integral import Integral
from ppl.infer.latent_gaussian.model import LatentGaussian
from ppl.infer.latent_gaussian.quadrature import Quadrature, Rule, groups_of, points_for
from ppl.optimise.objective import Function

#: The draws from which an expansion finds the variance of a log weight have about this many cells in all.
_PROBED_CELLS = 20_000
_FEWEST_PROBES, _MOST_PROBES = 4, 64
#: Likewise for the pairs of draws that are weighed, and the cells of the model.
_WEIGHED_CELLS = 1e7
_FEWEST_PAIRS, _MOST_PAIRS = 100, 1000
#: A quadrature has as many nodes as make this many terms, and no fewer points for that than so many.
_USUAL_TERMS = 3e5
_FEWEST_POINTS = 13
_AXIS_RULES = [hermite_e.hermegauss(points) for points in (8, 6)]
_WORK_PER_CALL = 2000
_WORK_PER_REFIT = 10  # times that of an integral


class Correction(NamedTuple):
    """What is to be added to the log of Laplace's integral."""

    #: From a position to the correction, followed by two doubts. They are NaN where they cannot be found.
    at: Callable[[np.ndarray], np.ndarray]
    #: Marks the coordinates that it depends on.
    reads: np.ndarray
    #: About how many cells one call computes.
    work: float
    how: str


def has_quadrature(model: LatentGaussian) -> bool:
    return points_for(model, groups_of(model)) > 0


def of_nested(density: ScaleDensity, integral: DenseIntegral) -> list[Correction]:
    """Choose for a latent Gaussian block and the scales that are integrated out. A block with no sites is exact."""
    near = density.integral_at(integral.position) if density.model.site_count else None
    corrections = [] if near is None else [_of_block(density, near)]
    return corrections if integral.is_outer.all() else [*corrections, _of_scales(density, integral)]


def _of_block(density: ScaleDensity, near: Integral) -> Correction:
    by_quadrature = has_quadrature(density.model) and bool(near.solution.noise.all())
    terms, work = _by_quadrature(density.model) if by_quadrature else _by_expansion(near)

    def at(position: np.ndarray) -> np.ndarray:
        integral = density.integral_at(position)
        return np.full(3, np.nan) if integral is None else terms(integral)

    reads = np.ones(density.coordinates.size, bool)
    return Correction(at, reads, work, "quadrature" if by_quadrature else "an expansion")


def _by_quadrature(model: LatentGaussian) -> tuple[Callable[[Integral], np.ndarray], float]:
    """The doubt is how far a rule with fewer points differs."""
    groups = groups_of(model)
    most = points_for(model, groups)
    points = min(most, max(_FEWEST_POINTS, int(_USUAL_TERMS / model.rows.count)))

    def terms(integral: Integral) -> np.ndarray:
        fine = Quadrature(integral, groups, Rule(points)).log_value(integral.block)
        coarse = Quadrature(integral, groups, Rule(math.ceil(2 * points / 3))).log_value(integral.block)
        return np.array([fine - integral.log_value, fine - coarse, 0.0])

    return terms, points**groups.dimension * model.rows.count


def _by_expansion(near: Integral) -> tuple[Callable[[Integral], np.ndarray], float]:
    model = near.block.model
    count = refits_needed(near)
    size = model.solver.size
    probes = np.clip(_PROBED_CELLS // size, _FEWEST_PROBES, _MOST_PROBES)
    normals = np.random.default_rng(0).standard_normal((size, probes))

    def terms(integral: Integral) -> np.ndarray:
        expansion = expanded(integral, count, normals)
        if expansion is None:
            return np.full(3, np.nan)
        return np.array([expansion.log_value - integral.log_value, expansion.gain, expansion.doubt])

    return terms, _WORK_PER_REFIT * count * work_of(model)


def _of_scales(density: ScaleDensity, integral: DenseIntegral) -> Correction:
    """Each axis counts as independent of the others. The doubt is how far a rule with fewer points differs."""

    def along(axis: np.ndarray, points: np.ndarray, weights: np.ndarray) -> float:
        heights = np.array([density.log_density(integral.position + z * axis) for z in points])
        return logsumexp(heights + points**2 / 2, b=weights / weights.sum()) - density(integral.position)[0]

    def at(position: np.ndarray) -> np.ndarray:
        axes = _axes_at(integral, position)
        if axes is None:
            return np.full(3, np.nan)
        fine, coarse = [sum(along(axis, *rule) for axis in axes) for rule in _AXIS_RULES]
        return np.array([fine, fine - coarse, 0.0])

    integrals = np.sum(~integral.is_outer) * sum(len(points) for points, _ in _AXIS_RULES)
    return Correction(at, integral.is_outer, integrals * work_of(density.model), "quadrature")


def _axes_at(integral: DenseIntegral, position: np.ndarray) -> np.ndarray | None:
    """Move an integral to some outer coordinates, and give axes of its normal that change smoothly with those."""
    if not math.isfinite(integral.log_density(position[integral.is_outer])):
        return None
    inner = ~integral.is_outer
    axes = np.zeros(integral.basis.shape)
    axes[inner] = np.linalg.cholesky(integral.basis[inner] @ integral.basis[inner].T)
    return axes.T


def of_dense(function: Function, integral: DenseIntegral, cells: int) -> Correction:
    """Weigh draws about the inner peak, each with its mirror image. A doubt is how far half of the pairs differ."""
    rng = np.random.default_rng(0)
    size = int(np.sum(~integral.is_outer))
    pairs = int(np.clip(_WEIGHED_CELLS / cells, _FEWEST_PAIRS, _MOST_PAIRS))
    scores, log_ratios = as_student(with_exact_moments(rng.standard_normal((pairs, size))), rng)
    log_ratios += np.square(scores).sum(axis=1) / 2

    def at(position: np.ndarray) -> np.ndarray:
        axes = _axes_at(integral, position)
        if axes is None:
            return np.full(3, np.nan)
        peak = integral.position
        heights = np.array([[function(peak + move)[0], function(peak - move)[0]] for move in scores @ axes])
        log_weights = np.where(np.isnan(heights), -np.inf, heights) - function(peak)[0] + log_ratios[:, None]
        parts = (log_weights, log_weights[::2], log_weights[: pairs // 2])
        whole, *halves = [logsumexp(part) - math.log(part.size) for part in parts]
        return np.array([whole, *(whole - half for half in halves)])

    return Correction(at, integral.is_outer, 2 * pairs * (cells + _WORK_PER_CALL), "importance weights")
