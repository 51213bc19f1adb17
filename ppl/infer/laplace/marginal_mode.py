"""The mode of some continuous unknowns, with the others integrated out by Laplace's approximation.

A latent Gaussian block is integrated out by `latent_gaussian/`. Any others, b, are few, and for the named ones, a,

    log p(a, y) ≈ max over b of log p(a, b, y) + log (2π) d / 2 - log det H / 2,

where b has d unconstrained numbers, and -H is the Hessian in those at that maximum.
"""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable

import numpy as np

from ppl.distributions.saddle import LOG_ROOT_2PI
from ppl.errors import TooLarge, Unsupported
from ppl.infer.density.coordinates import Coordinates
from ppl.infer.density.target import Target
from ppl.infer.laplace.peaks import climbed, without_peak
from ppl.infer.laplace.planning import LAPLACE, require_no_angle, require_no_jump, scale_density
from ppl.infer.latent_gaussian.model import latent_gaussian
from ppl.infer.mode_search.method import directed_for_mode
from ppl.infer.mode_search.search import Roles, ascents, highest, no_peak_warning, peak_of, roles_of, values_at
from ppl.infer.notices import Caveat
from ppl.infer.options import Options
from ppl.infer.plan import Description, Plan, shown
from ppl.infer.problem import Problem
from ppl.infer.query import ModeQuery
from ppl.infer.result import ModeResult
from ppl.infer.starts.init import Init
from ppl.infer.starts.inverse import plain_coordinates
from ppl.infer.starts.survey import Survey
from ppl.native.gradient import Evaluator
from ppl.optimise.objective import Function, is_finite, restricted

_MOST_INTEGRATED = 200  # numbers outside a block
_MOST_NEWTON_STEPS = 50
_MOST_HALVINGS = 30
_PROBE_STEP = 0.02  # of a width
#: Newton's method ends when its decrement is below the first, and its curvatures are within the second of 1.
_SETTLED = 1e-10
_WHITENED = 1e-3
#: One step changes the width of a direction by no more than the root of this.
_MOST_RESCALING = 1e4
_MOST_STARTS = 3


def plan_marginal_mode(problem: Problem, query: ModeQuery, options: Options) -> Plan | None:
    fields = directed_for_mode(problem, query)
    flat = fields.problem
    roles = roles_of(flat, query.names)
    if roles.finite or not (roles.continuous and roles.integrated):
        return None
    require_no_jump(flat, query.names)
    coordinates, function, find_starts = _in_block(flat, roles) or _compiled(flat, roles)
    is_named = coordinates.mask(roles.continuous)
    how = f"{shown(roles.integrated)} integrated out by Laplace's approximation"

    def name_of_largest(sizes: np.ndarray) -> str:
        of_all = np.full(coordinates.size, -np.inf)
        of_all[is_named] = sizes
        return coordinates.name_of_largest(of_all)

    def run() -> ModeResult:
        plain = plain_coordinates(coordinates)
        with np.errstate(all="ignore"):  # the searches go where a density is 0, or no number
            marginals = [Marginal(function, start, is_named, plain) for start in find_starts(options.init)]
            searches = [climbed(each, each.start, plain[is_named]) for each in marginals if each.has_peak]
            if not searches:
                raise without_peak(coordinates, coordinates.name_of_largest(marginals[0].widths))
            best = highest(searches)
            peak = peak_of(best)
            point = best.point if peak is None else peak
            log_prob, _ = best.function(point)

        position = marginals[0].position.copy()
        position[is_named] = point
        values = values_at(flat, coordinates.values(position[None], roles.continuous), (), roles.wanted)
        warnings: list[str] = [Caveat(f"this mode is approximate, with {how}")]
        if peak is None:
            warnings.append(no_peak_warning(best, name_of_largest))
        return ModeResult(LAPLACE, values, fields.normalised(log_prob), warnings)

    return Plan(LAPLACE, run, lambda: Description(f"the density of {shown(roles.continuous)} is climbed, with {how}"))


#: The coordinates of the unknowns outside any block, their log density, and a function that gives some starts.
_Density = tuple[Coordinates, Function, Callable[[Init], list[np.ndarray]]]


def _in_block(problem: Problem, roles: Roles) -> _Density | None:
    """Integrate out the largest latent Gaussian block that has none of the names, if there is one."""
    with contextlib.suppress(Unsupported, TooLarge):
        outside = {*latent_gaussian(problem, roles.continuous).hyperparameters, *roles.continuous}
        model = latent_gaussian(problem, roles.continuous, sorted(outside))
        density = scale_density(problem, model, roles.continuous)
        return density.coordinates, density, lambda init: [density.start(init)]
    return None


def _compiled(problem: Problem, roles: Roles) -> _Density:
    """The density of all the continuous unknowns. The searches start from its own peaks."""
    target = Target(problem, [*roles.continuous, *roles.integrated], maximise=(), integrated=roles.integrated)
    require_no_angle(target)
    if target.mask(roles.integrated).sum() > _MOST_INTEGRATED:
        message = f"`map` integrates out {_MOST_INTEGRATED} numbers that are no latent Gaussian block"
        hint = "name some of them too, or use `infer`"
        span = problem.graph.nodes[roles.integrated[0]].span
        raise Unsupported(f"{message}, and {shown(roles.integrated)} have more", span, hint)
    density = Evaluator(target.function)

    def find_starts(init: Init) -> list[np.ndarray]:
        searches = ascents(target, density, Survey(target, np.random.default_rng(0)), init)
        at_peaks = [search.point for search in searches if peak_of(search) is not None]
        return at_peaks[:_MOST_STARTS] or [search.start for search in searches]  # a funnel has no joint peak

    return target, density, find_starts


class Marginal:
    """A log density as a function of the named coordinates. Each search over the others starts from the one before."""

    def __init__(self, function: Function, start: np.ndarray, is_named: np.ndarray, plain: np.ndarray) -> None:
        self._function = function
        self._is_named = is_named
        self.start = start[is_named]
        self.position = start.copy()
        others = ~is_named
        #: Each column is a direction among the other coordinates. At a peak, H⁻¹ = basis · basisᵀ.
        self._basis = np.eye(len(start))[:, others]
        if others.any():
            first = climbed(restricted(function, start, others), start[others], plain[others])
            self.position[others] = first.point
            self._basis *= first.widths
        self.has_peak = math.isfinite(self(self.start)[0])

    @property
    def widths(self) -> np.ndarray:
        """About how widely each of the other coordinates is spread."""
        return np.linalg.norm(self._basis, axis=1)

    def __call__(self, named: np.ndarray) -> tuple[float, np.ndarray]:
        """Give the value and the gradient, by Newton's method in the other coordinates."""
        position = self.position.copy()
        position[self._is_named] = named
        basis = self._basis
        value, gradient = self._function(position)
        if self._is_named.all():
            return value, gradient

        for _ in range(_MOST_NEWTON_STEPS if is_finite(value, gradient) else 0):
            changes, bending = self._differences(position, gradient, basis)
            if not np.isfinite(changes).all():
                basis = basis / math.sqrt(_MOST_RESCALING)
                continue
            curvatures, directions = np.linalg.eigh((basis.T @ changes + changes.T @ basis) / 2)
            whitening = directions / np.sqrt(np.clip(np.abs(curvatures), 1 / _MOST_RESCALING, _MOST_RESCALING))
            basis = basis @ whitening
            distances = gradient @ basis
            if distances @ distances < _SETTLED and np.abs(curvatures - 1).max() < _WHITENED:
                self.position = position
                self._basis = basis
                # The peak in b moves with a by -H⁻¹ times their mixed derivative, and det H changes along that path.
                of_volume = (bending - changes @ whitening @ (bending @ basis)) / 2
                log_volume = np.linalg.slogdet(basis[~self._is_named])[1] + len(curvatures) * LOG_ROOT_2PI
                return float(value + log_volume), (gradient + of_volume)[self._is_named]
            position, value, gradient = self._stepped(position, value, gradient, basis @ distances)
        return -math.inf, np.zeros(len(named))

    def _differences(
        self, position: np.ndarray, gradient: np.ndarray, basis: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Give minus the Hessian times each direction, and the gradient of the second derivatives' sum along them."""
        above = np.array([self._function(position + _PROBE_STEP * direction)[1] for direction in basis.T]).T
        below = np.array([self._function(position - _PROBE_STEP * direction)[1] for direction in basis.T]).T
        bending = (above + below - 2 * gradient[:, None]).sum(axis=1) / _PROBE_STEP**2
        return (below - above) / (2 * _PROBE_STEP), bending

    def _stepped(
        self, position: np.ndarray, value: float, gradient: np.ndarray, step: np.ndarray
    ) -> tuple[np.ndarray, float, np.ndarray]:
        """Halve a step until it loses no more than rounding could, or else stay."""
        for _ in range(_MOST_HALVINGS):
            new_value, new_gradient = self._function(position + step)
            if is_finite(new_value, new_gradient) and new_value > value - _SETTLED * (1 + abs(value)):
                return position + step, new_value, new_gradient
            step = step / 2
        return position, value, gradient
