"""Climb a smooth function of a vector by SciPy's L-BFGS-B, and measure how it curves."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from ppl.threads import interruptible

#: The value and the gradient. The value is not finite where the point is not allowed.
Function = Callable[[np.ndarray], tuple[float, np.ndarray]]


def climb(
    function: Function,
    start: np.ndarray,
    basis: np.ndarray,
    l1: np.ndarray,
    iterations: int,
    tolerance: float,
    record: Callable[[float], None] = lambda height: None,
) -> np.ndarray:
    """A point at which the function, less `l1` times each coordinate's size, is at least as high as at the start.

    It moves along the columns of `basis`, or along the axes in those units if that is a vector, as it must be with
    `l1`. Each such coordinate is the difference of two that are not negative, so that it can be exactly zero.
    """
    from scipy import optimize

    size, split = len(start), np.flatnonzero(l1)
    origin, costs = np.where(l1 > 0, 0, start), np.zeros(size + len(split))
    first = np.zeros(len(costs))
    if len(split):
        costs[split] = costs[size:] = l1[split] * basis[split]
        first[split], first[size:] = np.maximum(np.outer([1, -1], start[split] / basis[split]), 0)

    def point(numbers: np.ndarray) -> np.ndarray:
        moves = numbers[:size].copy()
        moves[split] -= numbers[size:]
        return origin + (basis * moves if basis.ndim == 1 else basis @ moves)

    lowest = costs @ first - function(start)[0]
    best, wall = start, lowest + abs(lowest) + 1e3

    def loss(numbers: np.ndarray) -> tuple[float, np.ndarray]:
        value, gradient = function(point(numbers))
        if not np.isfinite(value + gradient.sum()):
            return float(wall), np.zeros(len(numbers))
        slopes = basis * gradient if basis.ndim == 1 else gradient @ basis
        return float(costs @ numbers - value), costs - np.concatenate([slopes, -slopes[split]])

    def note(intermediate_result: optimize.OptimizeResult) -> None:
        nonlocal lowest, best
        if intermediate_result.fun < lowest:
            lowest, best = intermediate_result.fun, point(intermediate_result.x)
            record(-lowest)

    bounds = optimize.Bounds(np.where(costs > 0, 0, -np.inf), np.inf) if len(split) else None
    options = {
        "maxiter": iterations,
        "maxfun": 50 * iterations,
        "ftol": tolerance,
        "gtol": 0,
        "maxcor": 20,
        "maxls": 50,
    }
    optimize.minimize(loss, first, jac=True, method="L-BFGS-B", bounds=bounds, callback=note, options=options)
    return best


def curvature(function: Function, point: np.ndarray) -> np.ndarray:
    """Minus the Hessian, by differences of the gradient. Each step is a small share of the width that it finds."""
    rows = np.zeros((len(point), len(point)))
    for n, size in enumerate(np.abs(point)):
        step, move = 1e-5 * max(size, 1), np.zeros(len(point))
        for _ in range(5):
            move[n] = step
            (below, down), (above, up) = function(point - move), function(point + move)
            if not np.isfinite(below + above + down.sum() + up.sum()):
                step /= 100
                continue
            rows[n] = (down - up) / (2 * step)
            if abs(rows[n, n]) * step**2 < 1e-4 or step < 1e-11 * size:
                break
            step = 1e-3 / abs(rows[n, n]) ** 0.5
    return (rows + rows.T) / 2


@interruptible(lambda matrix: len(matrix) ** 3)
def decomposed(matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The eigenvalues of a symmetric matrix scaled to a unit diagonal, and the eigenvectors scaled back."""
    diagonal = np.abs(np.diag(matrix))
    units = 1 / np.sqrt(np.where(diagonal > 1e-200, diagonal, 1))
    sizes, axes = np.linalg.eigh(matrix * units * units[:, None])
    return sizes, axes * units[:, None]


def deviations(information: np.ndarray, jacobian: np.ndarray, flat: float) -> np.ndarray:
    """The standard error of each of some functions of the coordinates, or NaN if it changes in a flat direction."""
    sizes, axes = decomposed(information)
    shares, curved = np.square(jacobian @ axes), sizes > flat
    defined = shares[:, ~curved].sum(axis=1) < 1e-6 * shares.sum(axis=1)
    return np.where(defined, np.sqrt(shares[:, curved] @ (1 / sizes[curved])), np.nan)
