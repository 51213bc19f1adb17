"""The nested approximation for a hierarchy that is no latent Gaussian block: of Student's t, say, or a field.

The joint density of a scale and of what it spreads is a funnel. That rises without end as the scale goes to zero, or
has a peak that stands for little of its mass. So the other coordinates are integrated out given the scales, as a block
is, but by a dense Hessian of the compiled density.
"""

from __future__ import annotations

import math

import numpy as np

from ppl.infer.density.starts import find_start
from ppl.infer.density.target import Target
from ppl.infer.laplace.approximation import Approximation
from ppl.infer.laplace.dense_integral import MOST_INTEGRATED, DenseIntegral
from ppl.infer.laplace.normals import as_student, centred
from ppl.infer.laplace.peaks import without_peak
from ppl.infer.laplace.proposal import adaptive_importance_sample
from ppl.infer.laplace.scales import MOST_SCALES, by_weights, explored, rounds_for
from ppl.infer.options import INDEPENDENT_DRAWS
from ppl.infer.starts.inverse import plain_coordinates
from ppl.infer.starts.scales import scales_of
from ppl.native.gradient import Evaluator


def funnel_scales(target: Target) -> list[str]:
    """Name the scales that spread other unknowns, with any further ones. There are none if the rest is too large."""
    graph = target.problem.graph
    scales = list(dict.fromkeys(scale.node.name for scale in scales_of(target)))
    others = [name for name in target.names if name not in scales]
    outer = int(target.mask(scales).sum())
    is_funnel = not graph.ancestors(others).isdisjoint(scales)
    return scales if is_funnel and outer <= MOST_SCALES and 0 < target.size - outer <= MOST_INTEGRATED else []


def approximate_funnel(target: Target, count: int, rng: np.random.Generator) -> Approximation:
    """Give `count` draws of a density that has some `funnel_scales`."""
    density = Evaluator(target.function)
    names = funnel_scales(target)
    is_scale = target.mask(names)
    plain = plain_coordinates(target)
    start = find_start(target, density, np.random.default_rng(0))
    integral = DenseIntegral(density, start, is_scale, plain)
    if not integral.has_peak:
        raise without_peak(target.owners()[integral.widths.argmax()])
    # The plain approximation has scanned these scales already.
    proposal, warnings = explored(integral, integral.start, plain[is_scale], target.owners(names), work=math.inf)

    inner = _Inner(density, integral, max(count, INDEPENDENT_DRAWS), rng)
    rounds = rounds_for(int(is_scale.sum()), work=target.size**2)
    scales = adaptive_importance_sample(proposal, inner, rounds, rng)

    def values_of(chosen: np.ndarray) -> dict[str, np.ndarray]:
        rows, draws = np.divmod(rng.permutation(chosen), inner.log_weights.shape[1])
        positions = inner.positions[rows, draws]
        positions[:, is_scale] = scales.nearby(rows, rng)
        return target.all_values(positions, rng)

    found = by_weights(scales, inner.log_weights, values_of, count, rng)
    return found._replace(warnings=[*warnings, *found.warnings])


class _Inner:
    """A function from positions of the scales to their log densities, which draws the rest at each on the way."""

    def __init__(self, density: Evaluator, integral: DenseIntegral, count: int, rng: np.random.Generator) -> None:
        self._density = density
        self._integral = integral
        self._count = count
        self._rng = rng

    def __call__(self, scales: np.ndarray) -> np.ndarray:
        each = math.ceil(self._count / len(scales))
        integral = self._integral
        #: Those of the latest call, with the axes (position of the scales, draw) first.
        self.positions = np.zeros((len(scales), each, len(integral.position)))
        self.log_weights = np.zeros((len(scales), each))
        log_values = np.empty(len(scales))
        for row in np.lexsort(scales.T):  # so that each search starts nearby
            log_values[row] = integral.log_density(scales[row])
            offsets, log_ratios = as_student(centred(self._rng.normal(size=(each, integral.basis.shape[1]))), self._rng)
            self.positions[row] = integral.position + offsets @ integral.basis.T
            heights = np.array([self._density(position)[0] for position in self.positions[row]])
            of_normal = self._density(integral.position)[0] - np.square(offsets).sum(axis=1) / 2
            self.log_weights[row] = heights - of_normal + log_ratios
        return log_values
