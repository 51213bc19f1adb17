"""Fit the mass matrix of NUTS to a window of the warm-up.

Trajectories are shortest when the inverse of the mass matrix is the posterior's covariance. It is fitted here to both
the draws and their gradients. For a Gaussian these have inverse covariances, so the geometric mean of the one and the
other's inverse is right after very few draws.

Draws and gradients have the axes (draw, coordinate).
"""

from __future__ import annotations

import math

import numpy as np

from ppl.infer.mcmc.nuts.kernels.transition import MassMatrix

_GREATEST_RANK = 64
_TINY = 1e-30
_HUGE = 1e30


def diagonal(scale: np.ndarray) -> MassMatrix:
    return MassMatrix(scale, np.zeros((0, len(scale))), np.zeros(0))


def initial_mass_matrix(gradient: np.ndarray) -> MassMatrix:
    """Before there are any draws, a coordinate in which the density is steep takes short steps."""
    return diagonal(np.maximum(np.abs(gradient), 1) ** -0.5)


def fit_mass_matrix(draws: np.ndarray, gradients: np.ndarray, previous: MassMatrix, low_rank: bool) -> MassMatrix:
    """Fit a scale to each coordinate and, with `low_rank`, a stretch to each direction that the scales leave wrong."""
    count, size = draws.shape
    with np.errstate(all="ignore"):
        draws = draws - draws.mean(axis=0)
        gradients = gradients - gradients.mean(axis=0)
        scale = _fit_scale(draws, gradients, previous.scale)
        draws = draws / scale
        gradients = gradients * scale
    if not low_rank or size == 1 or not np.isfinite([draws, gradients]).all():
        return diagonal(scale)

    basis = _spanning_basis(draws, gradients)
    try:
        covariance = _geometric_mean(_covariance(draws @ basis), _covariance(gradients @ basis))
        variances, axes = np.linalg.eigh(covariance)
    except np.linalg.LinAlgError:
        return diagonal(scale)

    # With few draws for each coordinate, a variance must be further from 1 to be believed.
    least_ratio = 1.5 if count > 5 * size else 2
    kept = _furthest_from_one(variances, least_ratio)
    directions = np.ascontiguousarray((basis @ axes[:, kept]).T)
    stretch = np.sqrt(np.clip(variances[kept], 1e-12, 1e12)) - 1
    return MassMatrix(scale, directions, stretch)


def _fit_scale(draws: np.ndarray, gradients: np.ndarray, previous: np.ndarray) -> np.ndarray:
    """For each coordinate, (variance of the draws / variance of the gradients)^(1/4). Both come centred."""
    draw_variance = np.einsum("nd,nd->d", draws, draws) / len(draws)
    gradient_variance = np.einsum("nd,nd->d", gradients, gradients) / len(draws)
    scale = (draw_variance / gradient_variance) ** 0.25
    scale = np.where(np.isfinite(scale), scale, np.sqrt(draw_variance))  # a constant gradient says nothing
    return np.where((scale > _TINY) & (scale < _HUGE), scale, previous)


def _spanning_basis(draws: np.ndarray, gradients: np.ndarray) -> np.ndarray:
    """Orthonormal columns that span the draws and the gradients. Nothing can be learned of other directions.

    Among many directions, only the widest and the narrowest can be kept. The draws vary most along the former, and the
    gradients along the latter.
    """
    count, size = draws.shape
    if size <= 2 * min(count, _GREATEST_RANK):
        return np.eye(size)
    basis, _ = np.linalg.qr(np.hstack([_leading_directions(draws), _leading_directions(gradients)]))
    return basis


def _leading_directions(rows: np.ndarray) -> np.ndarray:
    """Columns that nearly span the directions in which some rows vary most, by one step of the power method."""
    if len(rows) <= _GREATEST_RANK:
        return rows.T
    some = rows[np.arange(_GREATEST_RANK) * len(rows) // _GREATEST_RANK]
    return rows.T @ (rows @ some.T)


def _covariance(centred: np.ndarray) -> np.ndarray:
    return centred.T @ centred / len(centred)


def _geometric_mean(of_draws: np.ndarray, of_gradients: np.ndarray) -> np.ndarray:
    """The geometric mean of a covariance C and the inverse of a covariance G, which is the S for which S G S = C.

    With G = L L', it is L'⁻¹ (L' C L)^(1/2) L⁻¹. A small ridge makes both positive definite.
    """
    size = len(of_draws)
    ridge = np.eye(size) * 1e-9 * max(of_draws.trace(), of_gradients.trace(), _TINY) / size
    root = np.linalg.cholesky(of_gradients + ridge)
    values, vectors = np.linalg.eigh(root.T @ (of_draws + ridge) @ root)
    half = np.linalg.solve(root.T, vectors * np.maximum(values, _TINY) ** 0.25)
    return half @ half.T


def _furthest_from_one(variances: np.ndarray, least_ratio: float) -> np.ndarray:
    """The places of the variances that differ from 1 by more than a ratio, the furthest first."""
    distances = np.abs(np.log(np.maximum(variances, _TINY)))
    count = int((distances > math.log(least_ratio)).sum())
    return np.argsort(-distances)[: min(_GREATEST_RANK, count)]
