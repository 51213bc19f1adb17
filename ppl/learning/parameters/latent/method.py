"""Maximise a likelihood in which a block of normal unknowns is integrated out, by the Laplace integral.

A short search by BFGS usually ends at a plain peak. If it does not, as with collinear inputs or separable classes, the
general search takes over, and says what is wrong. A group that is all Gaussian has an exact likelihood, which
`gradient_ascent.py` can compile. It comes here only if it is small and tame, where compiling would be most of the work.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from ppl.errors import TooLarge, Unsupported
from ppl.infer.latent_gaussian.lowering.lines import sorted_lines
from ppl.infer.latent_gaussian.model import LatentGaussian
from ppl.infer.log_joint import log_joint
from ppl.infer.problem import count_cells
from ppl.infer.starts.concavity import is_tame
from ppl.learning.parameters.groups import Group
from ppl.learning.parameters.latent.accuracy import Accuracy
from ppl.learning.parameters.latent.edges import mark_edges
from ppl.learning.parameters.latent.framing import (
    are_tied_by_hand,
    lost_in_rounding,
    require_plain_peak,
    unframed_remoteness,
    warn_of_rounding,
    with_frames,
)
from ppl.learning.parameters.latent.general_search import MOST_FOR_BFGS, fit_by_general_search
from ppl.learning.parameters.latent.likelihoods import LaplaceLikelihood
from ppl.learning.parameters.latent.ridges import absorbed_cells
from ppl.learning.parameters.latent.search import Peak, Search
from ppl.learning.parameters.latent.stand_ins import StandIns
from ppl.learning.parameters.latent.starts import guessed_starts, wide_start
from ppl.learning.parameters.latent.unbounding import unbounded
from ppl.learning.parameters.likelihood import CompiledLikelihood
from ppl.learning.parameters.records import Estimate, Options, Values
from ppl.learning.parameters.search.restarts import Best, best_of
from ppl.learning.parameters.search.surveying import positive_names
from ppl.learning.parameters.search.ties import Ties

_MOST_UNCOMPILED = 20_000  # cells of a group that is all Gaussian
_EQUAL = 1e-4  # a difference between two log likelihoods that counts as none
_VERY_REMOTE = 100.0  # standard deviations of an input, past which a search may stall
_FEW_STEPS = 50  # of a search that rounding will not let converge


def fit_with_hidden_reals(group: Group, options: Options) -> Estimate:
    """Fit a group that has continuous hidden variables, or raise `Unsupported` to say what stands in the way."""
    if group.events:
        log_joint(group.problem.graph, group.problem.evidence).require_densities()
    try:
        lines = sorted_lines(unbounded(group).problem, (), list(group.parameters), smooth=True)
    except Unsupported as obstacle:
        return fit_by_general_search(group, _compiled(group, obstacle), options)
    tame = is_tame(group.problem, [*group.parameters, *lines.hidden], positive_names(group))
    is_small = count_cells(group.problem.graph, group.members) <= _MOST_UNCOMPILED
    try:
        model = LatentGaussian(lines)
    except TooLarge:
        if lines.sites:
            raise
        return fit_by_general_search(group, _compiled(group), options)

    group = with_frames(group, model)
    if lost := lost_in_rounding(group, model):
        briefly = options._replace(max_iterations=min(options.max_iterations, _FEW_STEPS), restarts=1)
        estimate = _estimate_from(_best_search(group, model, tame, briefly), tame=True)
        warn_of_rounding(lost, estimate)
        return estimate
    if remoteness := unframed_remoteness(group, model):
        return _fit_remote_slopes(group, model, tame, options, remoteness)
    if lines.sites or (tame and is_small and _suits_bfgs(group)):
        return _fit_uncompiled(group, model, tame, options)
    likelihood = _compiled(group)
    return fit_by_general_search(group, likelihood, options, absorbed_cells(group, model, likelihood))


def _fit_remote_slopes(
    group: Group, model: LatentGaussian, tame: bool, options: Options, remoteness: float
) -> Estimate:
    """Fit random slopes whose inputs are far from 0, and whose covariance is no one parameter."""
    stand_ins = StandIns(group)
    with_stand_ins = stand_ins.group()
    if with_stand_ins is None:
        start = wide_start(group, remoteness)
    else:
        best = fit_with_hidden_reals(with_stand_ins, options)
        start = stand_ins.solved(best.values)
        if best.converged and abs(LaplaceLikelihood(group, model).value(start) - best.log_likelihood) < _EQUAL:
            if best.is_singular:
                return stand_ins.on_edge(best, start)
            return _fit_uncompiled(group.with_start(start), model, False, options._replace(restarts=1), [])
    estimate = _fit_uncompiled(group, model, tame, options, [start])
    if remoteness > _VERY_REMOTE and are_tied_by_hand(group, model):
        require_plain_peak(estimate)
    return estimate


def _compiled(group: Group, obstacle: Unsupported | None = None) -> CompiledLikelihood:
    """Compile the exact likelihood. If there is none, `obstacle` says why the Laplace integral will not do either."""
    try:
        return CompiledLikelihood(group)
    except Unsupported as error:
        if obstacle is None or obstacle.span is None:
            raise
        message = f"{error.message}, nor a Laplace approximation: {obstacle.message}"
        raise Unsupported(message, obstacle.span, error.hint) from None


def _fit_uncompiled(
    group: Group, model: LatentGaussian, tame: bool, options: Options, starts: list[Values] | None = None
) -> Estimate:
    """Fit by BFGS, and if that ends at no plain peak, by the general search.

    `starts` are for a peak that is hard to find. With those, the general search goes on from where BFGS has got to.
    """
    likelihood = LaplaceLikelihood(group, model)
    absorbed = absorbed_cells(group, model, likelihood)
    start = group
    if group.freedom <= MOST_FOR_BFGS and not absorbed:
        best = _best_search(group, model, tame, options, starts or ())
        search = best.search
        if _suits_bfgs(group) and search.settle(options):
            return _finished(_estimate_from(best, tame), search.likelihood, search.peak, options)
        start = group.with_start(search.start if tame and starts is None else search.values)
    if not model.site_count and starts is None:
        return fit_by_general_search(group, _compiled(group), options, absorbed)
    return fit_by_general_search(start, likelihood, options._replace(restarts=1), absorbed)


def _suits_bfgs(group: Group) -> bool:
    return group.freedom <= MOST_FOR_BFGS and not any(parameter.l1 for parameter in group.parameters.values())


def _best_search(
    group: Group, model: LatentGaussian, tame: bool, options: Options, further: Sequence[Values] = ()
) -> Best[Search]:
    """A tame likelihood needs one start, unless that is the user's."""
    parameters = group.parameters.values()
    has_values = any(parameter.value is not None for parameter in parameters)
    has_init = any(parameter.init is not None for parameter in parameters)
    others = []
    if not has_init and options.restarts != 1:
        others = [*further, *([] if tame else guessed_starts(group, model))]
    starts = 1 if has_init or (tame and not has_values) else 3
    return best_of(group, options, partial(Search, group, model, tame), starts, others)


def _estimate_from(best: Best[Search], tame: bool) -> Estimate:
    search = best.search
    likelihood = search.likelihood
    group = likelihood.group
    values = search.values
    method = "BFGS on the Laplace approximation" if likelihood.model.site_count else "BFGS"
    estimate = Estimate(best.describe(method), values, search.bfgs.value - group.penalty(values), search.history)
    estimate.is_exact = not likelihood.model.site_count
    if not tame:
        Ties(group, estimate, likelihood.value).settle(best.rivals, best.finish)
    return estimate


def _finished(estimate: Estimate, likelihood: LaplaceLikelihood, peak: Peak, options: Options) -> Estimate:
    """Check an approximation at its peak, and say what is on an edge."""
    estimate.standard_errors = peak.standard_errors
    if not estimate.is_exact:
        Accuracy(likelihood, peak, estimate, options).check()
    if peak.basis.shape[1] < len(peak.point):
        mark_edges(likelihood.group, estimate, likelihood.value)
    return estimate
