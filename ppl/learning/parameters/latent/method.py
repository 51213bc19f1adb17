"""Maximise a likelihood in which a block of normal unknowns is integrated out, by the Laplace integral.

A short search by BFGS usually ends at a plain peak. If it does not, as with collinear inputs or separable classes, the
general search takes over, and says what is wrong. A group that is all Gaussian has an exact likelihood, which
`gradient_ascent.py` can compile. It comes here only if it is small and tame, where compiling would be most of the work.
"""

from __future__ import annotations

from functools import partial

import numpy as np

from ppl.errors import Unsupported
from ppl.infer.latent_gaussian.lowering.lines import sorted_lines
from ppl.infer.latent_gaussian.model import LatentGaussian
from ppl.infer.problem import count_cells
from ppl.infer.starts.concavity import is_tame
from ppl.learning.parameters.coordinates import Coordinates
from ppl.learning.parameters.groups import Group
from ppl.learning.parameters.latent.accuracy import Accuracy
from ppl.learning.parameters.latent.edges import mark_edges
from ppl.learning.parameters.latent.likelihoods import LaplaceLikelihood
from ppl.learning.parameters.latent.search import Peak, Search
from ppl.learning.parameters.latent.starts import guessed_starts
from ppl.learning.parameters.latent.unbounding import unbounded
from ppl.learning.parameters.likelihood import WIDEST_INSIDE, CompiledLikelihood, errors_from_hessian
from ppl.learning.parameters.methods.gradient_ascent import fit_by_gradient_ascent
from ppl.learning.parameters.records import Estimate, Options
from ppl.learning.parameters.search.restarts import Best, best_of
from ppl.learning.parameters.search.surveying import positive_names
from ppl.learning.parameters.search.ties import Ties
from ppl.optimise.hessian import MOST_CONJUGATED, Probe

_MOST_UNCOMPILED = 20_000  # cells of a group that is all Gaussian
_MOST_FOR_BFGS = 300  # numbers to estimate, each of which takes it two gradients


def fit_with_hidden_reals(group: Group, options: Options) -> Estimate:
    """Fit a group that has continuous hidden variables, or raise `Unsupported` to say what stands in the way."""
    try:
        lines = sorted_lines(unbounded(group).problem, (), list(group.parameters), smooth=True)
    except Unsupported as obstacle:
        return _fit_exactly(group, options, obstacle)
    tame = is_tame(group.problem, [*group.parameters, *lines.hidden], positive_names(group))
    if lines.sites:
        return _fit_approximately(group, LatentGaussian(lines), tame, options)
    if tame and count_cells(group.problem.graph, group.members) <= _MOST_UNCOMPILED and _suits_bfgs(group):
        best = _best_search(group, LatentGaussian(lines), tame, options)
        if best.search.settle(options):
            return _finished(_estimate_from(best, "BFGS", tame), best.search.likelihood, best.search.peak, options)
    return _fit_exactly(group, options)


def _fit_exactly(group: Group, options: Options, obstacle: Unsupported | None = None) -> Estimate:
    """Fit by the compiled likelihood. If there is none, `obstacle` says why the Laplace integral will not do either."""
    try:
        likelihood = CompiledLikelihood(group)
    except Unsupported as error:
        if obstacle is None or obstacle.span is None:
            raise
        message = f"{error.message}, nor a Laplace approximation: {obstacle.message}"
        raise Unsupported(message, obstacle.span, error.hint) from None
    estimate = fit_by_gradient_ascent(group, options, likelihood)
    if estimate.converged and not likelihood.not_integrated:
        estimate.standard_errors = partial(errors_from_hessian, group, estimate.values)
        mark_edges(group, estimate, likelihood.value)
    return estimate


def _fit_approximately(group: Group, model: LatentGaussian, tame: bool, options: Options) -> Estimate:
    start = group
    if group.freedom <= _MOST_FOR_BFGS:
        best = _best_search(group, model, tame, options)
        search = best.search
        if _suits_bfgs(group) and search.settle(options):
            estimate = _estimate_from(best, "BFGS on the Laplace approximation", tame)
            return _finished(estimate, search.likelihood, search.peak, options)
        start = group.with_start(search.start if tame else search.values)

    likelihood = LaplaceLikelihood(group, model)
    estimate = fit_by_gradient_ascent(start, options._replace(restarts=1), likelihood)
    estimate.method += " on the Laplace approximation"
    estimate.is_exact = False
    if not estimate.converged:
        return estimate
    estimate.standard_errors = partial(errors_from_hessian, group, estimate.values, likelihood)
    if group.freedom > MOST_CONJUGATED:
        estimate.cautions.append(f"the Laplace approximation is not checked with over {MOST_CONJUGATED:,} parameters")
    else:
        Accuracy(likelihood, _measured_peak(likelihood, estimate), estimate, options).check()
    mark_edges(group, estimate, likelihood.value)
    return estimate


def _suits_bfgs(group: Group) -> bool:
    return group.freedom <= _MOST_FOR_BFGS and not any(parameter.l1 for parameter in group.parameters.values())


def _best_search(group: Group, model: LatentGaussian, tame: bool, options: Options) -> Best[Search]:
    """A tame likelihood needs one start, unless that is the user's."""
    parameters = group.parameters.values()
    has_values = any(parameter.value is not None for parameter in parameters)
    has_init = any(parameter.init is not None for parameter in parameters)
    guessed = [] if tame or has_init or options.restarts == 1 else guessed_starts(group, model)
    starts = 1 if has_init or (tame and not has_values) else 3
    return best_of(group, options, partial(Search, group, model, tame), starts, guessed)


def _estimate_from(best: Best[Search], method: str, tame: bool) -> Estimate:
    search = best.search
    likelihood = search.likelihood
    group = likelihood.group
    values = search.values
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


def _measured_peak(likelihood: LaplaceLikelihood, estimate: Estimate) -> Peak:
    """Measure the directions in which the likelihood curves down, at an estimate that has others too."""
    coordinates = Coordinates(likelihood.group.parameters, estimate.values)
    longest = np.where(coordinates.plain, np.inf, WIDEST_INSIDE)
    probe = Probe(partial(likelihood.objective, coordinates), coordinates.start)
    directions = probe.conjugate_directions(np.ones(len(longest)), longest, checked=True)
    return Peak(coordinates, coordinates.start, directions.basis[:, directions.signs > 0])
