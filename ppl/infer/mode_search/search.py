"""The mode of a model with continuous unknowns, by a local search from several starts.

L-BFGS climbs the density of the continuous unknowns, in which the finite ones that were asked about are maximised
out exactly. The eliminator then finds the values of those at the peak.
"""

from __future__ import annotations

import contextlib
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ppl.errors import ModelError, Unsupported, listing
from ppl.infer.continuous import continuous_unknowns
from ppl.infer.density.starts import find_start, require_proper
from ppl.infer.density.target import Target, marginal_target
from ppl.infer.elimination.completion import Completion
from ppl.infer.elimination.queries import most_probable
from ppl.infer.problem import Problem, is_unknown, unknowns
from ppl.infer.rewriting.conditioning import conditioned
from ppl.infer.starts.init import Init
from ppl.infer.starts.inverse import plain_coordinates
from ppl.infer.starts.survey import Survey
from ppl.ir.graph import Node
from ppl.native.gradient import Evaluator
from ppl.optimise.ascent import Ascent
from ppl.optimise.hessian import Directions
from ppl.optimise.starts import scaled_start

OPTIMISED = "L-BFGS"
_STARTS = 4
_MOST_ITERATIONS = 5000
_TOLERANCE = 1e-12
_TIED = 1e-11  # as a share of the log density
_RIVAL = 2.0  # a short ascent that ends further below the best will not overtake it


class Optimum(NamedTuple):
    """The best values that the search found, and the log of their density with the evidence."""

    values: dict[str, np.ndarray]
    log_prob: float
    warnings: list[str]


class Roles(NamedTuple):
    """What a mode does with each of the unknowns that it rests on."""

    #: The names whose values it gives.
    wanted: list[str]
    #: The random ones among those, which are maximised.
    continuous: list[str]
    finite: tuple[str, ...]
    #: The other continuous unknowns.
    integrated: list[str]


def roles_of(problem: Problem, asked: Sequence[str]) -> Roles:
    """For the joint mode of the names that are `asked` or, if there are none, of all unknowns."""
    wanted = list(asked) or unknowns(problem)
    all_continuous = continuous_unknowns(problem, wanted)
    continuous = [name for name in all_continuous if name in wanted]
    integrated = [name for name in all_continuous if name not in wanted]
    random = [name for name in wanted if is_unknown(problem, name) and problem.graph.nodes[name].role == "random"]
    finite = tuple(name for name in random if name not in continuous)
    return Roles(wanted, continuous, finite, integrated)


def exact_target(problem: Problem, roles: Roles) -> Target | None:
    """Make the density to climb. It is None if the unknowns that are integrated out have no closed form."""
    if not roles.integrated:
        return marginal_target(problem, roles.continuous, roles.finite)
    if roles.finite or not roles.continuous:
        message = f"`{roles.integrated[0]}` is continuous, so `map` cannot sum it out"
        hint = f"name {listing(f'`{name}`' for name in roles.integrated)} too, or use `infer`"
        raise Unsupported(message, problem.graph.nodes[roles.integrated[0]].span, hint)
    with contextlib.suppress(Unsupported):
        return marginal_target(problem, roles.continuous)
    return None


def optimise(target: Target, asked: Sequence[str], init: Init) -> Optimum:
    """Search the `exact_target` of the names that are `asked` for its highest peak."""
    problem = target.problem
    wanted, continuous, finite, _ = roles_of(problem, asked)
    density = Evaluator(target.function)
    survey = Survey(target, np.random.default_rng(0))
    best = highest(ascents(target, density, survey, init))
    peak = peak_of(best)
    point = best.point if peak is None else peak
    log_prob, _ = density(point)
    values = values_at(problem, target.values(point[None]), finite, wanted)

    warnings = [] if asked else _missing_cell_warnings(problem, continuous)
    if peak is None:
        warnings.append(no_peak_warning(best, target.owners()))
    elif survey.is_doubtful:
        warnings.append("the searches ended at different peaks; this is the highest, but there may be a higher one")
    return Optimum(values, log_prob, warnings + ordering_warnings(problem, continuous))


def ascents(target: Target, density: Evaluator, survey: Survey, init: Init) -> list[Ascent]:
    """Climb from `init` or, if there is none or it leads to no peak, from the survey's best ends, or else at random."""
    plain = plain_coordinates(target)
    rng = np.random.default_rng(0)

    def climbed(start: np.ndarray) -> Ascent:
        ascent = Ascent(density, start, plain)
        ascent.run(_MOST_ITERATIONS, _TOLERANCE)
        return ascent

    searches = []
    if not init.keys().isdisjoint(target.names):
        searches.append(climbed(survey.summit_at(init).position))
        if peak_of(searches[0]) is not None:
            return searches
    if not survey.summits:
        searches += [climbed(_start(target, density, plain, rng)) for _ in range(_STARTS)]
        along_scales = [climbed(peak.position) for peak in survey.peaks]
        return searches + [search for search in along_scales if peak_of(search) is not None]

    best, *others = survey.summits[: _STARTS - 1]
    require_proper(target, density, best.position)
    rivals = [summit for summit in others if summit.height > best.height - _RIVAL]
    searches += [climbed(summit.position) for summit in (best, *rivals)]
    if peak_of(highest(searches)) is None:
        with contextlib.suppress(ModelError):  # the density is not finite near zero
            searches.append(climbed(_start(target, density, plain, rng)))
    return searches


def highest(searches: Sequence[Ascent]) -> Ascent:
    """Pick the first search that no later one clearly betters."""
    top = max(search.history[-1] for search in searches)
    return next(search for search in searches if search.history[-1] >= top - _TIED * max(1, abs(top)))


def _start(target: Target, density: Evaluator, plain: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Give a random start, with its plain coordinates brought to the density's own scale if that can be done."""
    try:
        start = find_start(target, density, rng)
    except ModelError:  # with a large input, every small slope may overflow
        scaled = scaled_start(density, rng.uniform(-1, 1, len(plain)), plain)
        if not _is_finite_at(density, scaled):
            raise
        return scaled
    scaled = scaled_start(density, start, plain)
    return scaled if _is_finite_at(density, scaled) else start


def _is_finite_at(density: Evaluator, point: np.ndarray) -> bool:
    value, gradient = density(point)
    return bool(np.isfinite(value) and np.isfinite(gradient).all())


def peak_of(ascent: Ascent) -> np.ndarray | None:
    """Give the peak that a search has reached, after one step of Newton's method, or None if it is at no peak."""
    if ascent.blocked.any():
        return None
    point = ascent.point
    value, gradient = ascent.function(point)
    directions = ascent.directions()
    if directions is None:  # there are too many coordinates to measure the curvature
        is_level = np.abs(gradient * ascent.widths).max() < 1e-3 * max(1, abs(value)) ** 0.5
        is_resolved = np.abs(point / ascent.widths).max() < 1e15  # by floats, within a width
        return point if is_level and is_resolved else None

    distances = gradient @ directions.basis  # to the peak of the quadratic, in widths
    decrement = distances @ distances
    is_near_peak = np.all(directions.signs > 0) and decrement < 1e-3
    if not is_near_peak:
        return point if ascent.converged and _is_at_kinks(ascent, directions) else None
    stepped = point + directions.basis @ distances
    stepped_value, stepped_gradient = ascent.function(stepped)
    stepped_decrement = np.square(stepped_gradient @ directions.basis).sum()
    is_closer = np.isfinite(stepped_value) and stepped_decrement < decrement
    return stepped if is_closer else point


def _is_at_kinks(ascent: Ascent, directions: Directions) -> bool:
    """Tell whether the density has a sharp ridge across each direction that does not curve down, as a hinge gives it.

    A move across a sharp ridge loses in proportion to its length, whereas one off a bent ridge loses its square.
    """
    height, _ = ascent.function(ascent.point)

    def fall(move: np.ndarray) -> float:
        return height - ascent.function(ascent.point + move)[0]

    uncurved = directions.basis[:, directions.signs <= 0].T
    moves = [sign * direction for direction in uncurved for sign in (-1, 1)]
    return bool(moves) and all(math.inf > fall(move / 10) > fall(move) / 30 > 1e-9 for move in moves)


def values_at(
    problem: Problem, fixed: dict[str, np.ndarray], finite: tuple[str, ...], wanted: Sequence[str]
) -> dict[str, np.ndarray]:
    """Give the `wanted` names at one draw of the `fixed` ones, with the `finite` ones at their most probable."""
    if finite:
        decoded = most_probable(conditioned(problem, fixed, 1), finite).values
        fixed |= decoded
    completion = Completion(problem, fixed, 1, np.random.SeedSequence(0), wanted)
    for name in wanted:
        if completion.is_random(name):
            span = problem.graph.nodes[name].span
            raise Unsupported(f"`{name}` depends on unknowns that are summed out", span, "name those too")
    return {name: completion[name][0] for name in wanted}


def _missing_cell_warnings(problem: Problem, names: Sequence[str]) -> list[str]:
    """Warn of observed nodes whose missing cells nothing reads, and which are maximised only since all unknowns are."""
    needed = continuous_unknowns(problem)
    return [
        f"the missing cells of `{name}` are maximised too, which can shrink scales; to sum them out, name the rest"
        for name in names
        if name in problem.evidence.values and name not in needed
    ]


def no_peak_warning(search: Ascent, owners: Sequence[Node]) -> str:
    """Say why a search is at no peak. `owners` has the unknown of each of its coordinates."""
    if search.blocked.any():
        blocked = owners[int(search.blocked.argmax())].name
        return (
            f"the search found no peak: the density rises further, but there its gradient by "
            f"`{blocked}` is not a number; look for a root, a power or a logarithm of 0"
        )
    furthest = owners[np.abs(search.point).argmax()].name
    return (
        f"the search found no peak: the density may be flat, or rise to an edge or without end, most of all along "
        f"`{furthest}`; tighten its prior, or use `infer`"
    )


def ordering_warnings(problem: Problem, names: Sequence[str]) -> list[str]:
    """Warn of ordered vectors of unlike elements, for which the chance of falling in order has no formula."""
    warnings = []
    for name in names:
        node = problem.graph.nodes[name]
        if node.ordered and node.axes[-1] in node.expr.free:
            warnings.append(f"`log_prob` leaves out the constant that orders `{name}`")
    return warnings
