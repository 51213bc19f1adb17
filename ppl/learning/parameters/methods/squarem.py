"""SQUAREM (Varadhan and Roland 2008): extrapolate along the curve that two steps of EM trace.

Every array of values here has a first axis over the starts, and each start is extrapolated by itself.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence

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
    first, second, third = path
    r = {name: second[name] - first[name] for name in third}
    v = {name: third[name] - second[name] - r[name] for name in third}
    r_squared, v_squared = _squared_lengths([r, v], units=third)
    is_slow = (r_squared > v_squared) & (v_squared > 0)
    steps = np.sqrt(np.divide(r_squared, v_squared, out=np.ones(len(is_slow)), where=is_slow))
    steps = np.minimum(steps, longest_steps)
    proposal = {}
    for name, present in third.items():
        step = steps.reshape((-1,) + (1,) * (present.ndim - 1))
        extrapolated = first[name] + step * (2 * r[name] + step * v[name])
        proposal[name] = feasible(parameters[name], extrapolated, present)
    return proposal, steps


def _squared_lengths(changes: Sequence[Values], units: Values) -> np.ndarray:
    """Measure some changes, with each parameter in units of its largest cell. The result is by change and start."""
    total = np.zeros(())
    for name, value in units.items():
        starts = len(value)
        unit = np.abs(value).reshape(starts, -1).max(axis=1, keepdims=True)
        cells = np.array([change[name] for change in changes]).reshape(len(changes), starts, -1)
        total = total + np.square(cells / np.where(unit > 0, unit, 1)).sum(axis=2)
    return total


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
    scales = np.sqrt(np.abs(matrices.diagonal(axis1=-2, axis2=-1))) + 1e-150
    correlations = matrices / scales[..., None] / scales[..., None, :]
    return np.linalg.eigvalsh(correlations)[..., 0] > 0
