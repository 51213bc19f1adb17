"""The mass matrix of NUTS, as the kernel applies it: a scale for each coordinate, and a stretch in a few directions."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ppl.native.kernels import step
from ppl.native.simd import accumulate, across, get, get4, put, splat


class MassMatrix(NamedTuple):
    """The map A = diag(scale) (I + U' diag(stretch) U). The inverse of the mass matrix is A A'."""

    scale: np.ndarray
    #: U, whose rows are orthonormal, as (direction, coordinate).
    directions: np.ndarray
    stretch: np.ndarray


@step
def set_force(mass: MassMatrix, gradient: np.ndarray, force: np.ndarray) -> None:
    """Set `force` to A' times the gradient."""
    for d in range(len(force)):
        force[d] = mass.scale[d] * gradient[d]
    stretch_vector(mass, force)


@step
def stretch_vector(mass: MassMatrix, vector: np.ndarray) -> None:
    """Multiply a vector in place by I + U' diag(stretch) U, the part of A that is not diagonal.

    The directions are orthogonal, so none changes the vector's share of another, and four can go at once.
    """
    rank = len(mass.stretch)
    for first in range(0, rank, 4):
        last = rank - 1
        a, b, c, d = first, min(first + 1, last), min(first + 2, last), min(first + 3, last)
        rows = (mass.directions[a], mass.directions[b], mass.directions[c], mass.directions[d])
        along_a, along_b, along_c, along_d = _products(rows, vector)
        # Past the last direction, that one is repeated with no stretch.
        multiples = (
            along_a * mass.stretch[a],
            along_b * mass.stretch[b] * (b > a),
            along_c * mass.stretch[c] * (c > b),
            along_d * mass.stretch[d] * (d > c),
        )
        _add_multiples(rows, multiples, vector)


@step
def _products(rows: tuple[np.ndarray, ...], vector: np.ndarray) -> tuple[float, float, float, float]:
    """Give the dot products of four rows with a vector."""
    whole = len(vector) // 4 * 4
    first = second = third = fourth = splat(0.0)
    for n in range(0, whole, 4):
        quad = get4(vector, n)
        first = accumulate(first, get4(rows[0], n), quad, False)
        second = accumulate(second, get4(rows[1], n), quad, False)
        third = accumulate(third, get4(rows[2], n), quad, False)
        fourth = accumulate(fourth, get4(rows[3], n), quad, False)
    a, b, c, d = across(first, False), across(second, False), across(third, False), across(fourth, False)
    for n in range(whole, whole + len(vector) % 4):
        a += get(rows[0], n) * get(vector, n)
        b += get(rows[1], n) * get(vector, n)
        c += get(rows[2], n) * get(vector, n)
        d += get(rows[3], n) * get(vector, n)
    return a, b, c, d


@step
def _add_multiples(rows: tuple[np.ndarray, ...], multiples: tuple[float, ...], vector: np.ndarray) -> None:
    """Add a multiple of each of four rows to a vector."""
    whole = len(vector) // 4 * 4
    for n in range(0, whole, 4):
        quad = get4(vector, n)
        for r in range(4):
            quad = accumulate(quad, get4(rows[r], n), splat(multiples[r]), False)
        put(vector, n, quad)
    for n in range(whole, whole + len(vector) % 4):
        entry = get(vector, n)
        for r in range(4):
            entry += get(rows[r], n) * multiples[r]
        put(vector, n, entry)
