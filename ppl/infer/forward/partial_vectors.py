"""Draw the missing entries of normal vectors, given the others.

With o for the known entries and m for the missing, x[m] given x[o] is normal, with

    mean    μ[m] + Σ[m, o] Σ[o, o]⁻¹ (x[o] - μ[o])
    cov     Σ[m, m] - Σ[m, o] Σ[o, o]⁻¹ Σ[o, m]

That covariance may be singular, as that of a smooth Gaussian process on a fine grid is.
"""

from __future__ import annotations

import numpy as np


def completed_normals(rng: np.random.Generator, values: np.ndarray, mean: np.ndarray, cov: np.ndarray) -> np.ndarray:
    """Fill in each NaN of some vectors, which lie along the last axis. The mean and the covariance broadcast."""
    size = values.shape[-1]
    is_missing = np.isnan(values)
    completed = np.array(values)
    for pattern in np.unique(is_missing.reshape(-1, size), axis=0):
        has_pattern = (is_missing == pattern).all(axis=-1, keepdims=True)
        drawn = _given_the_rest(rng, np.nan_to_num(values), mean, cov, pattern)
        completed[..., pattern] = np.where(has_pattern, drawn, completed[..., pattern])
    return completed


def _given_the_rest(
    rng: np.random.Generator, values: np.ndarray, mean: np.ndarray, cov: np.ndarray, is_missing: np.ndarray
) -> np.ndarray:
    m = np.flatnonzero(is_missing)
    o = np.flatnonzero(~is_missing)
    cross = cov[..., m[:, None], o]
    gain = np.linalg.solve(cov[..., o[:, None], o], cross.mT).mT
    centre = mean[..., m] + _times(gain, (values - mean)[..., o])
    root = _square_root(cov[..., m[:, None], m] - gain @ cross.mT)
    return centre + _times(root, rng.standard_normal(centre.shape))


def _times(matrices: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    return (matrices @ vectors[..., None])[..., 0]


def _square_root(cov: np.ndarray) -> np.ndarray:
    """Some L with L Lᵀ = cov."""
    try:
        return np.linalg.cholesky(cov)
    except np.linalg.LinAlgError:
        variances, directions = np.linalg.eigh(cov)
        return directions * np.sqrt(variances.clip(min=0))[..., None, :]
