"""A stand-in for `np.unique`, whose first call imports `numpy.ma`. That takes longer than a small query does."""

from __future__ import annotations

import numpy as np


def distinct(values: np.ndarray) -> np.ndarray:
    """The different values of an array that has no NaN, in order."""
    in_order = np.sort(values, axis=None)
    is_first = np.ones(len(in_order), bool)
    is_first[1:] = in_order[1:] != in_order[:-1]
    return in_order[is_first]
