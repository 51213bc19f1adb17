"""The least value of a variance.

A component of a mixture that closes in on a few equal points has a likelihood with no bound, so its variance needs a
floor. A floor that is a share of the data's variance would also hold up a real component that is narrow, or far from
the others. So a fit first has a floor only at the level of rounding. If a component does collapse, the fit is made
again with a floor that the arithmetic can bear, which is still far below every component that did not collapse.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from ppl.ir.placeholders import derive
from ppl.learning.parameters.records import Parameter, Spread, Values

_ROUNDING = 1e-13  # of a number's size: a standard deviation this small is left by rounding alone
_RUN = 4  # gaps between neighbouring values, which are too many in a row to come from rounding
_HELD = 1e-8  # of the narrowest real variance, at which a collapsed one is held
_STALLED = 100.0  # a search that is collapsing may stall at this multiple of a variance that is left by rounding


def variance_of(rows: np.ndarray) -> np.ndarray:
    """Give each column's variance. One that is constant has its square, or 1."""
    variance = rows.var(axis=0)
    mean_square = np.square(rows).mean(axis=0)
    if_constant = np.where(mean_square > 0, mean_square, 1.0)
    return np.where(variance > 1e-28 * mean_square, variance, if_constant)


def rounding_floor(rows: np.ndarray) -> np.ndarray:
    """Give for each column a variance that is zero but for rounding, and is far below that of any cluster in it."""
    size = np.abs(rows).max(axis=0, initial=0)
    size = np.where(size > 0, size, 1)
    sd = np.minimum(_ROUNDING * size, 1e-3 * _narrowest_cluster(rows))
    return np.asarray(np.maximum(np.square(sd), 1e-290))


def _narrowest_cluster(rows: np.ndarray) -> np.ndarray:
    """Give for each column the least span of a run of neighbouring values that all differ."""
    ordered = np.sort(rows, axis=0)
    gaps = np.diff(ordered, axis=0, prepend=ordered[:1])
    ranks = np.cumsum(gaps > 0, axis=0)
    all_differ: np.ndarray = ranks[_RUN:] - ranks[:-_RUN] == _RUN
    spans = ordered[_RUN:] - ordered[:-_RUN]
    return np.min(spans, axis=0, where=all_differ, initial=np.inf)


def first_spread(power: int, rows: np.ndarray, is_hidden: bool, share: float | None) -> Spread:
    """Describe a width of some data. `share` is the user's own floor, which counts only if something is hidden."""
    if not is_hidden:
        return Spread(power, derive(rounding_floor, rows))
    variance = derive(variance_of, rows)
    if share is not None:
        return Spread(power, derive(np.multiply, share, variance))
    return Spread(power, derive(rounding_floor, rows), _STALLED, variance)


def with_raised_floor(parameter: Parameter, value: np.ndarray) -> Parameter | None:
    """Give a width that has collapsed in some cells a floor that suits its other cells. None if its floor is final."""
    spread = parameter.spread
    if spread is None or spread.data_variance is None:
        return None
    variances = value**spread.power
    if parameter.rank:
        variances = np.einsum("...ii->...i", variances)
    sound = np.where(variances > spread.margin * spread.floor, variances, np.inf)
    axes_with_one_floor = tuple(axis for axis, size in enumerate(spread.floor.shape) if size == 1)
    narrowest = sound.min(axis=axes_with_one_floor, keepdims=True)
    floor = _HELD * np.minimum(narrowest, spread.data_variance)
    return replace(parameter, spread=Spread(spread.power, np.maximum(floor, spread.floor)))


def variances_of(parameter: Parameter, value: np.ndarray) -> np.ndarray:
    """Give a width as a stack of covariance matrices, which for a scalar are 1 by 1."""
    assert parameter.spread is not None
    length = parameter.shape[-1] if parameter.rank else 1
    variances = value if parameter.spread.power == 1 else value**parameter.spread.power
    return np.asarray(variances).reshape(-1, length, length)


def _floors(parameter: Parameter, variances: np.ndarray) -> np.ndarray:
    """Give the floor of each entry on the diagonals of a stack of variances."""
    assert parameter.spread is not None
    length = variances.shape[-1]
    shape = parameter.shape[:-1] if parameter.rank else parameter.shape
    # A matrix whose correlations are any nearer to singular would be made so by rounding.
    diagonals = variances.diagonal(axis1=1, axis2=2).reshape(-1, *shape)
    return np.maximum(parameter.spread.floor, _ROUNDING * length * diagonals).reshape(-1, length)


def _units(floors: np.ndarray) -> np.ndarray:
    """Give what to divide a stack of variances by, so that the floor is the identity matrix."""
    roots = np.sqrt(floors)
    return roots[:, :, None] * roots[:, None]


def _are_all_above(variances: np.ndarray, floors: np.ndarray) -> bool:
    """Tell whether each matrix less its floor is positive definite. This is quicker than finding eigenvalues."""
    length = variances.shape[-1]
    if length == 1:
        return bool((variances[:, 0] > floors).all())
    lowered = variances.copy()
    lowered.reshape(-1, length * length)[:, :: length + 1] -= floors
    try:
        np.linalg.cholesky(lowered)
    except np.linalg.LinAlgError:
        return False
    return True


def floored(parameter: Parameter, variances: np.ndarray) -> np.ndarray:
    """Turn a stack of the most likely variances into one of the most likely widths that keep to the floor.

    In units of the floor, those have the same eigenvectors, and each eigenvalue below 1 raised to 1.
    """
    assert parameter.spread is not None
    floors = _floors(parameter, variances)
    if not _are_all_above(variances, floors):
        units = _units(floors)
        eigenvalues, vectors = np.linalg.eigh(variances / units)
        raised_values = np.maximum(eigenvalues, 1)
        raised = (vectors * raised_values[:, None]) @ vectors.swapaxes(1, 2) * units
        is_below = eigenvalues[:, 0] < 1
        variances = np.where(is_below[:, None, None], raised, variances)
    if variances.shape[-1] > 1:
        return (variances + variances.swapaxes(1, 2)) / 2
    return variances ** (1 / parameter.spread.power)


def collapsed(parameters: Mapping[str, Parameter], values: Values) -> Values:
    """Mark the cells, or the matrices, that lie on their floor, for each width that has any."""
    masks = {}
    for name, parameter in parameters.items():
        if parameter.spread is None:
            continue
        variances = variances_of(parameter, values[name])
        floors = _floors(parameter, variances)
        if _are_all_above(variances, parameter.spread.margin * floors):
            continue
        on_floor = np.linalg.eigvalsh(variances / _units(floors))[:, 0] < parameter.spread.margin
        if on_floor.any():
            plates = len(parameter.shape) - parameter.rank
            masks[name] = on_floor.reshape(parameter.shape[:plates])
    return masks
