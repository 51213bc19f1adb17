"""The mode of some continuous unknowns, with the others integrated out by Laplace's approximation.

A latent Gaussian block is integrated out by `latent_gaussian/`, and any other unknowns by `dense_integral.py`.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable

import numpy as np

from ppl.errors import TooLarge, Unsupported
from ppl.infer.density.coordinates import Coordinates
from ppl.infer.density.target import Target
from ppl.infer.laplace.dense_integral import MOST_INTEGRATED, DenseIntegral
from ppl.infer.laplace.peaks import climbed, without_peak
from ppl.infer.laplace.planning import LAPLACE, require_no_angle, require_no_jump, scale_density
from ppl.infer.latent_gaussian.model import latent_gaussian
from ppl.infer.mode_search.method import directed_for_mode
from ppl.infer.mode_search.search import (
    Roles,
    ascents,
    highest,
    no_peak_warning,
    ordering_warnings,
    peak_of,
    roles_of,
    values_at,
)
from ppl.infer.notices import Caveat
from ppl.infer.options import Options
from ppl.infer.plan import Description, Plan, shown
from ppl.infer.problem import Problem, count_cells
from ppl.infer.query import ModeQuery
from ppl.infer.result import ModeResult
from ppl.infer.starts.init import Init
from ppl.infer.starts.inverse import plain_coordinates
from ppl.infer.starts.survey import Survey
from ppl.native.gradient import Evaluator
from ppl.optimise.objective import Function

_MOST_STARTS = 3
#: With more named cells than this, only a compiled density has a gradient that is cheap enough.
_MOST_NAMED = 500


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

    def run() -> ModeResult:
        plain = plain_coordinates(coordinates)
        with np.errstate(all="ignore"):  # the searches go where a density is 0, or no number
            integrals = [DenseIntegral(function, start, is_named, plain) for start in find_starts(options.init)]
            searches = [climbed(each, each.start, plain[is_named]) for each in integrals if each.has_peak]
            if not searches:
                raise without_peak(coordinates.owners()[integrals[0].widths.argmax()], "name it too")
            best = highest(searches)
            peak = peak_of(best)
            point = best.point if peak is None else peak
            log_prob, _ = best.function(point)

        position = integrals[0].position.copy()
        position[is_named] = point
        values = values_at(flat, coordinates.values(position[None], roles.continuous), (), roles.wanted)
        warnings: list[str] = [Caveat(f"this mode is approximate, with {how}")]
        if peak is None:
            warnings.append(no_peak_warning(best, coordinates.owners(roles.continuous)))
        warnings += ordering_warnings(flat, coordinates.names)
        return ModeResult(LAPLACE, values, fields.normalised(log_prob), warnings)

    return Plan(LAPLACE, run, lambda: Description(f"the density of {shown(roles.continuous)} is climbed, with {how}"))


#: The coordinates of the unknowns outside any block, their log density, and a function that gives some starts.
_Density = tuple[Coordinates, Function, Callable[[Init], list[np.ndarray]]]


def _in_block(problem: Problem, roles: Roles) -> _Density | None:
    """Integrate out the largest latent Gaussian block that has none of the names, if there is one."""
    if count_cells(problem.graph, roles.continuous) > _MOST_NAMED:
        return None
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
    if target.mask(roles.integrated).sum() > MOST_INTEGRATED:
        message = f"`map` integrates out {MOST_INTEGRATED} numbers that are no latent Gaussian block"
        hint = "name some of them too, or use `infer`"
        span = problem.graph.nodes[roles.integrated[0]].span
        raise Unsupported(f"{message}, and {shown(roles.integrated)} have more", span, hint)
    density = Evaluator(target.function)

    def find_starts(init: Init) -> list[np.ndarray]:
        searches = ascents(target, density, Survey(target, np.random.default_rng(0)), init)
        at_peaks = [search.point for search in searches if peak_of(search) is not None]
        return at_peaks[:_MOST_STARTS] or [search.start for search in searches]  # a funnel has no joint peak

    return target, density, find_starts
