"""Choose between the plain and the nested approximation, and turn what either gives into a result."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from ppl.errors import TooLarge, Unsupported, as_written, plural
from ppl.infer.continuous import continuous_unknowns
from ppl.infer.density.coordinates import Coordinates
from ppl.infer.density.target import Target, collapsed_target, has_unknown_spread, target_for
from ppl.infer.elimination.completion import Completion
from ppl.infer.estimates import slabbed
from ppl.infer.laplace.approximation import Approximation
from ppl.infer.laplace.dense_integral import MOST_INTEGRATED
from ppl.infer.laplace.funnels import approximate_funnel, funnel_scales
from ppl.infer.laplace.nested import Nested, work_of
from ppl.infer.laplace.peaks import ADVICE
from ppl.infer.laplace.plain import approximate_plainly
from ppl.infer.laplace.scale_density import ScaleDensity
from ppl.infer.laplace.scales import MOST_SCALES, rounds_for
from ppl.infer.latent_gaussian.model import LatentGaussian, latent_gaussian
from ppl.infer.mcmc.method import directed_for_gradients, unknowns_at_jumps
from ppl.infer.mcmc.nuts.sampler import sampled_names
from ppl.infer.mode_search.search import ordering_warnings
from ppl.infer.notices import Caveat, PeaksUnweighed
from ppl.infer.options import INDEPENDENT_DRAWS, Options
from ppl.infer.plan import Declined, Description, Plan, shown
from ppl.infer.problem import BYTES_PER_DRAWN_CELL, Problem, count_cells, require_room
from ppl.infer.query import DrawsQuery
from ppl.infer.relabelling.matching import Relabelling
from ppl.infer.result import DrawsResult, approximate_method
from ppl.infer.starts.concavity import is_tame
from ppl.infer.starts.init import Init
from ppl.infer.starts.survey import Survey
from ppl.ir.graph import Graph

LAPLACE = approximate_method("Laplace")

#: The coordinates of a density whose Hessian is measured.
MOST_PLAIN = 1000
#: A model that may have several peaks is searched as a whole if it has no funnel, and no more cells than this.
_MOST_SEARCHED = 100
#: A normal block of no more cells than this, with its children's, is integrated out at each of some thousands of draws.
_MOST_COMPILED = 5000
#: Unless the user names `draws`, there are as many as have this many cells, but no fewer than so many.
_MOST_DRAWN_CELLS = 1 << 24
_FEWEST_DRAWS = 500
#: How far below the highest another peak of the log density may lie, and still have some mass.
_RIVAL = 9.0


class _Form(NamedTuple):
    """One of the two forms of the approximation, for some problem."""

    #: It takes the number of draws.
    run: Callable[[int, Init, np.random.Generator], Approximation]
    reason: str


def plan_laplace(problem: Problem, query: DrawsQuery, options: Options) -> Plan | Declined:
    if not continuous_unknowns(problem, query.names):
        return Declined("Laplace's approximation needs a continuous unknown", 'use the method "auto"')
    require_no_jump(problem, query.names)
    fields = directed_for_gradients(problem, query.names)
    flat = slabbed(fields.problem)
    names = sampled_names(flat, query.names)
    count = _draw_count(flat, names, options)
    cells = require_room(flat, names, count, "draw fewer, or raise `memory`")
    form = _form_for(flat, names)
    relabelling = Relabelling(flat)

    def run() -> DrawsResult:
        own_seed, completion_seed = np.random.SeedSequence(options.seed).spawn(2)
        with np.errstate(all="ignore"):  # the searches go where a density is 0, or no number
            found = form.run(count, options.init, np.random.default_rng(own_seed))
        draws = Completion(flat, relabelling.matched(found.values), count, completion_seed, query.names)
        result = DrawsResult(
            LAPLACE,
            draws,
            found.warnings,
            stats={},
            diagnostics=found.diagnostics,
            worth=found.diagnostics["ess"],
            source="Laplace's approximation",
            notes=relabelling.notes,
        )
        obstacle = _obstacle_to_evidence(flat, names, relabelling)
        if obstacle is not None:
            return result._replace(warnings=[*found.warnings, Caveat(f"no log evidence is given: {obstacle}")])
        of_evidence = {
            "log_evidence_se": found.log_evidence_se,
            "log_evidence_at_mode": fields.normalised(found.log_evidence_at_mode),
        }
        log_evidence = fields.normalised(found.log_evidence)
        return result._replace(log_evidence=log_evidence, diagnostics={**found.diagnostics, **of_evidence})

    size = BYTES_PER_DRAWN_CELL * count * cells
    return Plan(LAPLACE, run, lambda: Description(relabelling.explained(form.reason), size))


def _obstacle_to_evidence(problem: Problem, names: Sequence[str], relabelling: Relabelling) -> str | None:
    """Say why the integral of the density about its peaks is not the evidence, if it is not."""
    if relabelling:
        return "it would be that of one order of the components"
    if problem.graph.case is not None:
        return "it would be that of all the cases together"
    if ordering_warnings(problem, names):
        return "the chance that unlike elements fall in order has no formula"
    return None


def require_no_jump(problem: Problem, names: Sequence[str]) -> None:
    jumping = unknowns_at_jumps(problem, names)
    if jumping:
        message = f"Laplace's approximation needs a smooth density, and this has a jump in `{as_written(jumping[0])}`"
        raise Unsupported(message, problem.graph.nodes[jumping[0]].span, 'use the method "auto", or "ep"')


def require_no_angle(coordinates: Coordinates) -> None:
    for unknown in coordinates.unknowns:
        if unknown.is_wound:
            message = f"`{as_written(unknown.node.name)}` is an angle, which Laplace's approximation does not take"
            raise Unsupported(message, unknown.node.span, ADVICE)


def _draw_count(problem: Problem, names: Sequence[str], options: Options) -> int:
    affordable = max(_FEWEST_DRAWS, _MOST_DRAWN_CELLS // max(1, count_cells(problem.graph, names)))
    return options.draws or max(min(INDEPENDENT_DRAWS, affordable), options.enough or 0)


def _form_for(problem: Problem, names: list[str]) -> _Form:
    """Nest the approximation if there is a latent Gaussian block under a few scales, unless the plain one is better."""
    try:
        model = latent_gaussian(problem, names)
        density = scale_density(problem, model)
    except (Unsupported, TooLarge) as obstacle:
        return _plain(collapsed_target(problem, names), obstacle.message)

    graph = problem.graph
    if model.hyperparameters and not model.site_count:
        target = collapsed_target(problem, names)
        if target.block and (target.block.reduced or count_cells(graph, target.block.nodes) <= _MOST_COMPILED):
            return _plain(target)
    has_one_peak = is_tame(problem, names)
    has_funnel = any(has_unknown_spread(graph, name) for name in model.hidden)
    if not (has_one_peak or has_funnel) and count_cells(graph, names) <= _MOST_SEARCHED:
        return _plain(collapsed_target(problem, names))
    return _nested(problem, density, has_one_peak)


def scale_density(problem: Problem, model: LatentGaussian, maximised: Sequence[str] = ()) -> ScaleDensity:
    """The density of a block's scales. It raises if those do not suit, or the block does not fit in memory."""
    density = ScaleDensity(problem, model, maximised)
    require_no_angle(density.coordinates)
    if density.coordinates.size - density.coordinates.mask(maximised).sum() > MOST_SCALES:
        raise Unsupported(f"{shown(model.hyperparameters)} are not normal, and have over {MOST_SCALES} numbers")
    is_small = density.coordinates.size + model.solver.size <= MOST_INTEGRATED
    if is_small and _has_funnel(problem.graph, [name for name in model.hyperparameters if name not in maximised]):
        raise Unsupported(f"{shown(model.hyperparameters)} are a hierarchy of their own")
    return density


def _has_funnel(graph: Graph, names: Sequence[str]) -> bool:
    """Whether some unknowns have an array among them whose prior rests on another."""
    arrays = [graph.nodes[name] for name in names if graph.nodes[name].axes]
    return any(not graph.ancestors(node.parents - {node.name}).isdisjoint(names) for node in arrays)


def _plain(target: Target, obstacle: str | None = None) -> _Form:
    """The `obstacle` says why there is no latent Gaussian block."""
    require_no_angle(target)
    if target.size > MOST_PLAIN:
        name = max(target.names, key=lambda name: count_cells(target.problem.graph, [name]))
        message = f"Laplace's approximation takes {MOST_PLAIN:,} numbers outside a latent Gaussian block"
        message += f", and with `{as_written(name)}` there are {target.size:,}"
        hint = f"{obstacle}; {ADVICE}" if obstacle else ADVICE
        raise Unsupported(message, target.problem.graph.nodes[name].span, hint)

    reason = f"a normal is put at the peak of the {plural(target.size, 'number')} of {shown(target.names)}"
    if target.block:
        reason = f"the normal cells of {shown(target.block.hidden)} are integrated out exactly, and {reason}"
    reason += "; its draws are corrected by Pareto-smoothed weights"
    scales = funnel_scales(target)
    if not scales:
        return _Form(partial(approximate_plainly, target), reason)
    reason += f"; if there is no peak or the weights fail, the rest is integrated out at each value of {shown(scales)}"
    return _Form(partial(_plain_or_funnel, target), reason)


def _plain_or_funnel(target: Target, count: int, init: Init, rng: np.random.Generator) -> Approximation:
    """Where the data holds a hierarchy firmly, the plain approximation will do. It also knows of several peaks."""
    try:
        plain = approximate_plainly(target, count, init, rng)
    except Unsupported:
        return approximate_funnel(target, count, rng)
    if plain.warnings and plain.peak_count == 1:
        with contextlib.suppress(Unsupported):
            return approximate_funnel(target, count, rng)
    return plain


def _nested(problem: Problem, density: ScaleDensity, has_one_peak: bool) -> _Form:
    model = density.model

    def run(count: int, init: Init, rng: np.random.Generator) -> Approximation:
        found = Nested(ScaleDensity(problem, model), count, init, rng).run()
        return found if has_one_peak else found._replace(warnings=[*_other_peaks(problem, model), *found.warnings])

    reason = f"a normal is put at the peak of the {plural(model.solver.size, 'cell')} of {shown(model.hidden)}"
    if model.hyperparameters:
        positions, *_ = rounds_for(density.coordinates.size, work_of(model))
        reason += f", at each of {positions} or more values of {shown(model.hyperparameters)}"
    return _Form(run, f"{reason}; it is corrected by Pareto-smoothed weights or, if those are uneven, by an expansion")


def _other_peaks(problem: Problem, model: LatentGaussian) -> list[str]:
    """Newton's method finds one peak of the block. Where the likelihood allows for several, search for a second."""
    peaks = []
    with contextlib.suppress(Unsupported):
        target = target_for(problem, [*model.hyperparameters, *model.hidden])
        peaks = Survey(target, np.random.default_rng(0)).peaks
    if len(peaks) < 2 or peaks[1].height < peaks[0].height - _RIVAL:
        return []
    name = as_written(target.owners()[np.abs(peaks[1].position - peaks[0].position).argmax()].name)
    return [PeaksUnweighed(f"the posterior has several peaks in `{name}`, and the block has only one normal; {ADVICE}")]
