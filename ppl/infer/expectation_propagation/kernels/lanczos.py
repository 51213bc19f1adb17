"""The directions in which a normal distribution is far wider than a stand-in for it, by the Lanczos iteration.

Games tell only the differences of skills, so the level of all the skills together stays vague. No message shows that,
since the vagueness is spread over every cell. In general, let A be the true precision and M the stand-in's. If
A z = lambda M z and z' M z = 1, the stand-in's covariance lacks (1 / lambda - 1) z z'.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
from scipy.linalg import eigh_tridiagonal

Operator = Callable[[np.ndarray], np.ndarray]

_STEPS = 40
#: Nearer to 1, the eigenvalues on either side make up for each other.
_LARGEST_EIGENVALUE = 0.2


def missing_spread(precision: Operator, stand_in: Operator, solve: Operator, start: np.ndarray) -> np.ndarray:
    """Give a thin matrix W, so that the stand-in's covariance lacks about W W'. `solve` undoes `stand_in`."""
    basis = np.empty((min(_STEPS, len(start)), len(start)))
    diagonal = []
    beside = []
    vector = start
    for step in range(len(basis)):
        length = np.sqrt(vector @ stand_in(vector))
        if step and not length > 1e-6:  # the basis already holds all that the start leads to
            break
        basis[step] = vector / length
        image = precision(basis[step])
        diagonal.append(basis[step] @ image)
        beside.append(length)
        vector = solve(image)
        earlier = basis[: step + 1]
        for _ in range(2):  # the second time mends the rounding of the first
            vector -= (earlier @ stand_in(vector)) @ earlier

    values, vectors = eigh_tridiagonal(diagonal, beside[1:])
    is_wide = (values > 0) & (values < _LARGEST_EIGENVALUE)
    return basis[: len(values)].T @ (vectors[:, is_wide] * np.sqrt(1 / values[is_wide] - 1))
