"""The mode of some continuous unknowns, with the others integrated out by Laplace's approximation.

A latent Gaussian block is integrated out by `latent_gaussian/`, and any other unknowns by `dense_integral.py`. The
mode of that approximation is then moved by one of the `corrections.py`.
"""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from ppl.errors import TooLarge, Unsupported, as_written
from ppl.infer.density.coordinates import Coordinates
from ppl.infer.density.target import Target
from ppl.infer.laplace.corrections import Correction, has_quadrature, of_dense, of_nested
from ppl.infer.laplace.dense_integral import MOST_INTEGRATED, DenseIntegral
from ppl.infer.laplace.mending import Mending, are_affordable, summit_of
from ppl.infer.laplace.nested import FAILING_ERROR, PASSING_ERROR
from ppl.infer.laplace.peaks import climbed, without_peak
from ppl.infer.laplace.planning import LAPLACE, require_no_angle, require_no_jump, scale_density
from ppl.infer.latent_gaussian.model import LatentGaussian, latent_gaussian
from ppl.infer.mcmc.extending import gradient_cost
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
from ppl.infer.notices import Caveat, Failure
from ppl.infer.options import Options
from ppl.infer.plan import Description, Plan, shown
from ppl.infer.problem import Problem, count_cells
from ppl.infer.query import ModeQuery
from ppl.infer.result import ModeResult
from ppl.infer.starts.init import Init
from ppl.infer.starts.inverse import plain_coordinates
from ppl.infer.starts.survey import Survey
from ppl.ir.graph import Node
from ppl.native.gradient import Evaluator
from ppl.optimise.objective import Function

_MOST_STARTS = 3
#: With more named cells than this, only a compiled density has a gradient that is cheap enough.
_MOST_NAMED = 500
#: So many normal cells may leave a block, if the rest then falls into groups that quadrature can take.
_MOST_SHARED = 4
_ADVICE = "use `infer`, and read the peak from its draws"


class _Density(NamedTuple):
    """The log density of the unknowns outside any block."""

    coordinates: Coordinates
    function: Function
    find_starts: Callable[[Init], list[np.ndarray]]
    #: It is given an integral of the function that stands at its peak.
    corrections: Callable[[DenseIntegral], list[Correction]]


def plan_marginal_mode(problem: Problem, query: ModeQuery, options: Options) -> Plan | None:
    fields = directed_for_mode(problem, query)
    flat = fields.problem
    roles = roles_of(flat, query.names)
    if roles.finite or not (roles.continuous and roles.integrated):
        return None
    require_no_jump(flat, query.names)
    coordinates, function, find_starts, corrections_for = _in_block(flat, roles) or _compiled(flat, roles)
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
            integral = next(each for each in integrals if each is best.function)
            directions = best.directions()
            basis = np.diag(best.widths) if directions is None else directions.basis
            summit = summit_of(integral, best.point if peak is None else peak, basis)

            warnings: list[str] = [Caveat(f"this mode is approximate, with {how}")]
            if peak is None:
                warnings.append(no_peak_warning(best, coordinates.owners(roles.continuous)))
            elif not are_affordable(corrections := corrections_for(integral)):
                warnings.append(
                    f"there are too many numbers to correct that approximation, or to measure its error; {_ADVICE}"
                )
            elif corrections:
                summit, errors = Mending(integral, corrections, plain).run(summit)
                warnings = [_verdict(f"{how} and corrected by {corrections[0].how}", errors, coordinates.owners())]

        values = values_at(flat, coordinates.values(summit.position[None], roles.continuous), (), roles.wanted)
        warnings += ordering_warnings(flat, coordinates.names)
        return ModeResult(LAPLACE, values, fields.normalised(summit.log_prob), warnings)

    return Plan(LAPLACE, run, lambda: Description(f"the density of {shown(roles.continuous)} is climbed, with {how}"))


def _verdict(how: str, errors: np.ndarray, owners: Sequence[Node]) -> str:
    """Judge a corrected mode by the worst of its coordinates' errors."""
    error = errors.max()
    cause = f"this mode is approximate, with {how}"
    if error <= PASSING_ERROR:
        return Caveat(f"{cause}, which seems to leave an error of about {max(error, 0.01):.2f} sd")
    size = f"an error of about {error:.2g} sd" if math.isfinite(error) else "an error of unknown size"
    text = f"{cause}, which leaves {size} in `{as_written(owners[int(errors.argmax())].name)}`; {_ADVICE}"
    return text if error <= FAILING_ERROR else Failure(text)


def _in_block(problem: Problem, roles: Roles) -> _Density | None:
    """Integrate out the largest latent Gaussian block that has none of the names, if there is one."""
    if count_cells(problem.graph, roles.continuous) > _MOST_NAMED:
        return None
    with contextlib.suppress(Unsupported, TooLarge):
        outside = {*latent_gaussian(problem, roles.continuous).hyperparameters, *roles.continuous}
        model = latent_gaussian(problem, roles.continuous, sorted(outside))
        density = scale_density(problem, _in_groups(model, roles) or model, roles.continuous)
        return _Density(density.coordinates, density, lambda init: [density.start(init)], partial(of_nested, density))
    return None


def _in_groups(model: LatentGaussian, roles: Roles) -> LatentGaussian | None:
    """Take the few cells that all the groups share, such as their mean, out of a block, if quadrature then suits it."""
    if not model.site_count or has_quadrature(model):
        return None
    problem = model.problem
    *smaller, _ = sorted(model.hidden, key=lambda name: count_cells(problem.graph, [name]))
    for count in range(1, len(smaller) + 1):
        if count_cells(problem.graph, smaller[:count]) > _MOST_SHARED:
            break
        with contextlib.suppress(Unsupported, TooLarge):
            grouped = latent_gaussian(problem, roles.continuous, sorted([*model.hyperparameters, *smaller[:count]]))
            scale_density(problem, grouped, roles.continuous)
            if has_quadrature(grouped):
                return grouped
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

    cells = int(gradient_cost(problem, target.names))
    return _Density(target, density, find_starts, lambda integral: [of_dense(density, integral, cells)])
