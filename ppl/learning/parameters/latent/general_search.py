"""Fit by L-BFGS, where BFGS has found no plain peak or does not suit, and say what there is in the place of a peak."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

from ppl.learning.parameters.groups import Group
from ppl.learning.parameters.latent.accuracy import Accuracy
from ppl.learning.parameters.latent.edges import mark_edges
from ppl.learning.parameters.latent.likelihoods import LaplaceLikelihood
from ppl.learning.parameters.latent.ridges import Curvature, WithoutAbsorbed, inland, note_absorbed
from ppl.learning.parameters.likelihood import CompiledLikelihood, Likelihood, errors_from_hessian
from ppl.learning.parameters.methods.gradient_ascent import fit_by_gradient_ascent
from ppl.learning.parameters.records import Estimate, Options, Values
from ppl.optimise.hessian import MOST_CONJUGATED

#: Numbers to estimate, each of which takes BFGS two gradients.
MOST_FOR_BFGS = 300
_CLEARLY_HIGHER = 1e-4


def fit_by_general_search(
    start: Group, likelihood: Likelihood, options: Options, absorbed: Values | None = None
) -> Estimate:
    """Fit by L-BFGS from the values in `start`. Check any approximation, and say what is on an edge or a ridge."""
    group = likelihood.group
    searched = WithoutAbsorbed(likelihood, absorbed) if absorbed else likelihood
    estimate = fit_by_gradient_ascent(start, options, searched)
    if estimate.converged and not likelihood.not_integrated and group.freedom <= MOST_FOR_BFGS:
        estimate = _off_edges(estimate, searched, options)
    if isinstance(likelihood, LaplaceLikelihood) and likelihood.model.site_count:
        estimate.method += " on the Laplace approximation"
        estimate.is_exact = False
    if estimate.converged and not likelihood.not_integrated:
        is_plain = isinstance(searched, CompiledLikelihood)  # it is compiled again if need be, and so is not kept
        estimate.standard_errors = partial(errors_from_hessian, group, estimate.values, None if is_plain else searched)
        _examine(estimate, likelihood, searched, options)
    note_absorbed(group, absorbed or {}, estimate)
    return estimate


def _off_edges(estimate: Estimate, likelihood: Likelihood, options: Options) -> Estimate:
    """Prefer values that are on no edge, if they are as good. If they are better, search on from them."""
    inside = inland(likelihood, estimate, options)
    if inside is None:
        return estimate
    height = likelihood.value(inside)
    if height > estimate.log_likelihood + _CLEARLY_HIGHER:
        return fit_by_gradient_ascent(likelihood.group.with_start(inside), options._replace(restarts=1), likelihood)
    return replace(estimate, values=inside, log_likelihood=height)


def _examine(estimate: Estimate, likelihood: Likelihood, searched: Likelihood, options: Options) -> None:
    """Measure the curvature at the end of a general search, where that can be afforded, and say what it shows."""
    group = likelihood.group
    most = MOST_FOR_BFGS if estimate.is_exact else MOST_CONJUGATED
    curvature = Curvature(searched, estimate) if group.freedom <= most else None
    if isinstance(likelihood, LaplaceLikelihood) and likelihood.model.site_count:
        if curvature is None:
            estimate.cautions.append(f"the Laplace approximation is not checked with over {most:,} parameters")
        else:
            Accuracy(likelihood, curvature.peak, estimate, options).check()
    mark_edges(group, estimate, searched.value)
    if curvature is not None:
        curvature.mark_ridges()
