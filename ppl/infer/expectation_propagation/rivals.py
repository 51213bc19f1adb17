"""Look for other fixed points of EP.

With log-concave likelihoods the posterior has one peak. With others, such as Student's t, EP may settle on one peak and
take the observations that belong to another for outliers. Nothing near that peak shows it. So q is moved over to a few
of its outliers, and EP is run again from there.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from ppl.infer.expectation_propagation.kernels.sweeps import NoMoments, Options, SiteParameters, Sweeps
from ppl.infer.expectation_propagation.lowering.matrices import Lowered

#: In standard deviations: how far off an outlier lies, and how far apart two peaks do.
_APART = 3.0
#: The outliers are put in order of their signed distance, and those at these quantiles are tried.
_QUANTILES = np.array([0.0, 0.25, 0.75, 1.0])
_ROUGH = Options(iterations=30, tolerance=0.01)


def peaks(lowered: Lowered, first: Sweeps[Any]) -> list[Sweeps[Any]]:
    """Give the runs that have settled in different places, with the greatest evidence first."""
    runs = [first]
    for start in _starts(lowered, first):
        try:
            run = first.restarted(start)
            if run is not None and run.run(_ROUGH) and all(_are_apart(run, other) for other in runs):
                runs.append(run)
        except NoMoments:
            continue
    return sorted(runs, key=lambda run: -run.log_evidence)


def _starts(lowered: Lowered, first: Sweeps[Any]) -> Iterator[SiteParameters]:
    """Slide all the sites along, as far as their predictors would follow if an outlier's were moved to its peak."""
    predictors = first.q.predictors
    gaps = lowered.likelihoods.peaks() - predictors.mean
    distances = gaps / np.sqrt(predictors.variance + lowered.block.noise)
    (outliers,) = np.nonzero(np.abs(distances) > _APART)
    if not len(outliers):
        return
    in_order = outliers[np.argsort(distances[outliers])]
    matrix = lowered.block.predictors.matrix
    for site in np.unique(in_order[np.round(_QUANTILES * (len(in_order) - 1)).astype(int)]):
        covariances = matrix @ first.q.covariances(matrix[[site]].toarray()[0])
        moves = covariances * gaps[site] / predictors.variance[site]
        yield first.sites._replace(shift=first.sites.shift + first.sites.precision * moves)


def _are_apart(one: Sweeps[Any], other: Sweeps[Any]) -> bool:
    a = one.q.predictors
    b = other.q.predictors
    return bool(np.any((a.mean - b.mean) ** 2 > _APART**2 * np.maximum(a.variance, b.variance)))
