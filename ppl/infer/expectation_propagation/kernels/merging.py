"""Join the intervals that bound one and the same predictor.

`-1 <= a - b <= 1` is two conditions. As two sites they would each cut a tail off a normal that has no such tail left,
and EP would err. As one interval, their tilted moments are exact.
"""

from __future__ import annotations

import numpy as np

from ppl.infer.expectation_propagation.kernels.block import Forms
from ppl.infer.expectation_propagation.kernels.moments import Steps


def merged(intervals: Steps, predictors: Forms) -> tuple[Steps, np.ndarray]:
    """Give the intersection of each set of sites that are alike, as a site of its first. Give the others' numbers too.

    Each site among `intervals` has just one. Sites are alike if their predictors are, but for a factor and an offset.
    """
    matrix, offset = predictors.rows(intervals.owners)
    matrix.sort_indices()
    factor = matrix.data[matrix.indptr[:-1]]
    matrix.data = matrix.data / np.repeat(factor, np.diff(matrix.indptr))
    real, imaginary = np.random.default_rng(0).random((2, matrix.shape[1]))
    fingerprints = matrix @ real + 1j * (matrix @ imaginary)
    _, first, kind, counts = np.unique(fingerprints, return_index=True, return_inverse=True, return_counts=True)

    # Each interval is written in terms of the predictor of the first site that is like it.
    leader = first[kind]
    ends = (np.array([intervals.lower, intervals.upper]) - offset) * (factor[leader] / factor) + offset[leader]
    lower = np.full(len(first), -np.inf)
    upper = np.full(len(first), np.inf)
    np.maximum.at(lower, kind, ends.min(axis=0))
    np.minimum.at(upper, kind, ends.max(axis=0))

    joined = Steps(intervals.owners[first], lower, upper, np.bincount(kind, intervals.log_height, len(first)))
    return Steps(*[array[counts > 1] for array in joined]), intervals.owners[leader != np.arange(len(leader))]
