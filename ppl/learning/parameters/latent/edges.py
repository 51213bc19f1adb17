"""Find the scales whose most likely value is 0, and the matrices that are most likely singular.

The groups of a mixed model may differ by less than chance alone would make them. The likelihood is then highest where
their standard deviation is 0. A search in its logarithm only comes near that, so each scale is tried much nearer still.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator

import numpy as np

from ppl.learning.parameters.floors import collapsed
from ppl.learning.parameters.groups import Group
from ppl.learning.parameters.likelihood import Likelihood
from ppl.learning.parameters.records import Estimate, Parameter, Values

_SHRINKING = 1e-4
#: Shares of a covariance's size: one that keeps the gradient's digits, and some to add in the direction of ascent.
_INSIDE = 1e-6
_SHARES = (1e-5, 1e-4, 1e-3, 1e-2, 0.1, 1.0)
_CLEARLY_HIGHER = 1e-4
_LEVEL = 1e-7  # a fall in the log likelihood that counts as none
_ROUNDED = 100.0  # the fall that the rounding of a covariance can cause, over that rounding
_MOST_TRIED = 50  # cells of one parameter, the smallest first


def mark_edges(group: Group, estimate: Estimate, log_likelihood: Callable[[Values], float]) -> None:
    """Say in an estimate which values are on an edge. A zero is left as a tiny number, which a model can hold."""
    peak = log_likelihood(estimate.values)
    level = peak - _LEVEL - 1e-12 * abs(peak)

    def is_level(name: str, value: np.ndarray) -> bool:
        frame = group.parameters[name].frame
        rounding = _ROUNDED * frame.rounding if frame else 0.0
        return log_likelihood(estimate.values | {name: value}) >= level - rounding

    for name, parameter in group.parameters.items():
        if parameter.rank == 2:
            if any(is_level(name, value) for value in _nearer_to_singular(parameter, estimate.values[name])):
                estimate.is_singular = True
                estimate.notes.append(
                    f"the likelihood is highest where `{parameter.title}` is singular, so some of the effects that it "
                    "describes are fixed by the others, or do not vary; the standard errors take that as known"
                )
        elif parameter.kind == "real" and np.all(parameter.low == 0):
            _mark_zeros(parameter, estimate, is_level)


def _mark_zeros(parameter: Parameter, estimate: Estimate, is_level: Callable[[str, np.ndarray], bool]) -> None:
    name = parameter.name
    value = estimate.values[name]
    is_zero = np.zeros(parameter.shape, bool)
    if collapsed({name: parameter}, {name: value}):  # the likelihood has no bound there, and a warning says so
        return
    for place in np.argsort(value, axis=None)[:_MOST_TRIED]:
        cell = (np.arange(value.size) == place).reshape(parameter.shape)
        if is_level(name, np.where(cell, value * _SHRINKING, value)):
            is_zero |= cell
    is_zero &= ~estimate.unreached.get(name, np.False_)
    if not is_zero.any():
        return
    tiny = np.where(is_zero, value * _SHRINKING, value)
    if not collapsed({name: parameter}, {name: tiny}):
        estimate.values = estimate.values | {name: tiny}
    estimate.zeros[name] = is_zero
    estimate.notes.append(
        f"the likelihood is highest where {parameter.show(is_zero)} is 0, which has no standard error; "
        "those of the other estimates take it as known"
    )


def _nearer_to_singular(parameter: Parameter, matrices: np.ndarray) -> Iterator[np.ndarray]:
    """Shrink each entry on the diagonal of each matrix's Cholesky factor, in turn."""
    frame = parameter.frame
    try:
        factors = np.linalg.cholesky(frame.whitened(matrices) if frame else matrices)
    except np.linalg.LinAlgError:  # it is singular to the last digit
        yield matrices
        return
    for *matrix, row in list(np.ndindex(matrices.shape[:-1]))[:_MOST_TRIED]:
        shrunk = factors.copy()
        shrunk[(*matrix, row, row)] /= 10
        if parameter.kind == "correlation":
            if row == 0:
                continue
            shrunk /= np.linalg.norm(shrunk, axis=-1, keepdims=True)
        nearer = shrunk @ shrunk.swapaxes(-1, -2)
        yield frame.restored(nearer) if frame else nearer


def off_the_edge(likelihood: Likelihood, values: Values) -> Values | None:
    """Give clearly better values, if some covariance gains by more variance in any direction.

    A Cholesky factor with a 0 on its diagonal may have no gradient, though the matrix has one. At a true peak, the
    gradient G by the matrix has no positive eigenvalue. If v is the eigenvector of one, then adding t v vᵀ gains.
    """
    best = None
    to_beat = likelihood.value(values) + _CLEARLY_HIGHER
    for name, parameter in likelihood.group.parameters.items():
        frame = parameter.frame
        if frame is None or parameter.penalised:
            continue
        whitened = frame.whitened(values[name])
        size = np.einsum("...ii", whitened).max()
        inside = frame.restored(whitened + _INSIDE * size * np.eye(parameter.shape[-1]))
        gradient = frame.pull_back(likelihood.gradient(values | {name: inside})[name])
        if not np.isfinite(gradient).all():
            continue
        eigenvalues, vectors = np.linalg.eigh(gradient + gradient.swapaxes(-1, -2))
        uphill = (vectors * (eigenvalues > 0)[..., None, :]) @ vectors.swapaxes(-1, -2)
        for share in _SHARES if uphill.any() else ():
            trial = values | {name: inside + frame.restored(share * size * uphill)}
            height = likelihood.value(trial)
            if height > to_beat:
                best = trial
                to_beat = height
    return best
