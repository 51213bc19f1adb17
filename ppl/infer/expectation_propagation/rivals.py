"""Look for other fixed points of EP.

With log-concave likelihoods the posterior has one peak. With others, such as Student's t, EP may settle on one peak and
take the observations that belong to another for outliers. Nothing near that peak shows it. So q is moved over to a few
of its outliers, and EP is run again from there. That is done if some site has a negative precision, or if a likelihood
has two peaks by itself, as that of `y ~ Normal(x^2, 1)` has.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any

import numpy as np

from ppl.infer.expectation_propagation.kernels.sweeps import NoMoments, Options, SiteParameters, State, Sweeper
from ppl.infer.expectation_propagation.lowering.matrices import Lowered

#: In standard deviations: how far off an outlier lies, and how far apart two peaks do.
_APART = 3.0
#: The outliers are put in order of their signed distance, and those at these quantiles are tried.
_QUANTILES = np.array([0.0, 0.25, 0.75, 1.0])
#: A start whose fit is worse than the first's by more than this is not near any peak that matters.
_SLACK = 20.0
_SLACK_PER_SITE = 0.5
_ROUGH = Options(iterations=20, tolerance=0.1)


def peaks(lowered: Lowered, sweeper: Sweeper[Any], first: State[Any]) -> list[State[Any]]:
    """Give `first` and the states at which EP has settled elsewhere, with the greatest evidence first."""
    states = [first]
    for sites in _starts(lowered, first):
        start = sweeper.state_of(sites, first.q)
        if start is None or not start.fit > first.fit - _SLACK - _SLACK_PER_SITE * len(sites.shift):
            continue
        with contextlib.suppress(NoMoments):
            run = sweeper.run(start, _ROUGH, is_restricted=True)
            if run.converged and all(_are_apart(run.state, other) for other in states):
                states.append(run.state)
    return sorted(states, key=lambda state: -state.log_evidence)


def _starts(lowered: Lowered, first: State[Any]) -> Iterator[SiteParameters]:
    """Slide all the sites along, as far as their predictors would follow if an outlier's were moved to its peak."""
    predictors = first.q.predictors
    sd = np.sqrt(predictors.variance + lowered.block.noise)
    places, is_past_valley = lowered.likelihoods.far_peaks(predictors.mean, _APART * sd)
    gaps = places - predictors.mean
    (outliers,) = np.nonzero(np.isfinite(gaps) & (is_past_valley | (first.widening_sites > 0)))
    if not len(outliers):
        return
    in_order = outliers[np.argsort((gaps / sd)[outliers])]
    matrix = lowered.block.predictors.matrix
    for site in np.unique(in_order[np.round(_QUANTILES * (len(in_order) - 1)).astype(int)]):
        covariances = matrix @ first.q.covariances(matrix[[site]].toarray()[0])
        moves = covariances * gaps[site] / predictors.variance[site]
        yield first.sites._replace(shift=first.sites.shift + first.sites.precision * moves)


def _are_apart(one: State[Any], other: State[Any]) -> bool:
    a = one.q.predictors
    b = other.q.predictors
    return bool(np.any((a.mean - b.mean) ** 2 > _APART**2 * np.maximum(a.variance, b.variance)))
