"""SQUAREM (Varadhan and Roland 2008): extrapolate along the curve that two steps of EM trace.

Every array of values here has a first axis over the starts, and each start is extrapolated by itself.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from ppl.learning.parameters.floors import floored, variances_of
from ppl.learning.parameters.records import Parameter, Values


def extrapolate(
    parameters: Mapping[str, Parameter], path: Sequence[Values], longest_steps: np.ndarray
) -> tuple[Values, np.ndarray]:
    """Give the values that three in a row lead to, and the length of each start's step.

    With r and v the first and second differences of the path, it goes to first + 2 s r + s² v, for s = |r| / |v|.
    At s = 1 that is where EM already stands, and it stays there if the path is not seen to be slow.
    """
    present = path[-1]
    first, second, third = (_as_matrix(values, present) for values in path)
    r = second - first
    v = third - second - r
    # A change is measured with each parameter in units of its largest cell.
    sizes = [value[0].size for value in present.values()]
    firsts = [0, *itertools.accumulate(sizes[:-1])]
    units = np.maximum.reduceat(np.abs(third), firsts, axis=1).repeat(sizes, axis=1)
    units[units == 0] = 1
    r_squared = np.square(r / units).sum(axis=1)
    v_squared = np.square(v / units).sum(axis=1)
    is_slow = (r_squared > v_squared) & (v_squared > 0)
    steps = np.sqrt(np.divide(r_squared, v_squared, out=np.ones(len(is_slow)), where=is_slow))
    steps = np.minimum(steps, longest_steps)
    extrapolated = first + steps[:, None] * (2 * r + steps[:, None] * v)

    proposal = {}
    for (name, near), start, size in zip(present.items(), firsts, sizes, strict=True):
        proposal[name] = feasible(parameters[name], extrapolated[:, start : start + size].reshape(near.shape), near)
    return proposal, steps


def _as_matrix(values: Values, names: Iterable[str]) -> np.ndarray:
    """Put the cells of all the parameters end to end, in a row for each start."""
    return np.concatenate([values[name].reshape(len(values[name]), -1) for name in names], axis=1)


def feasible(parameter: Parameter, value: np.ndarray, near: np.ndarray) -> np.ndarray:
    """Bring a value within the parameter's type, and at most ten times closer to an edge than `near` is."""
    if parameter.kind == "simplex":
        value = np.maximum(value, near / 10) * (near > 0)
        return value / value.sum(axis=-1, keepdims=True)
    if parameter.kind == "covariance":
        is_inside = _is_positive_definite(value - near / 10)
        value = np.where(is_inside[..., None, None], value, near)
    elif parameter.is_probability:
        value = np.clip(value, near / 10, 1 - (1 - near) / 10)
    elif parameter.is_positive:
        value = np.maximum(value, near / 10)
    if parameter.spread is not None:
        value = floored(parameter, variances_of(parameter, value)).reshape(value.shape)
    return value


def _is_positive_definite(matrices: np.ndarray) -> np.ndarray:
    if matrices.shape[-1] == 1:
        return matrices[..., 0, 0] > 0
    scales = np.sqrt(np.abs(matrices.diagonal(axis1=-2, axis2=-1))) + 1e-150
    correlations = matrices / scales[..., None] / scales[..., None, :]
    return np.linalg.eigvalsh(correlations)[..., 0] > 0
