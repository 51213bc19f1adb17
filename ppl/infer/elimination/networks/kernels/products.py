"""The arithmetic of one merge, by the nest of loops that `layout.py` has written.

All the tables lie in one array, and are known by their addresses there. Networks have many zeros, and evidence makes
more. A zero spares the whole inner loop that it would multiply.
"""

from __future__ import annotations

import numpy as np

from ppl.infer.elimination.networks.kernels.layout import LENGTH
from ppl.native.kernels import step
from ppl.native.simd import accumulate, dot, get, get4, put, splat

EVERYWHERE = -1
_QUAD = 4


@step
def multiply(
    memory: np.ndarray, nest: np.ndarray, roles: tuple[int, int, int], addresses: tuple[int, int, int], support: int
) -> None:
    """Add the product of two tables to a third. `roles` has the columns of the nest for the third and for those two.

    The result is wanted only where the table at `support`, which has its shape, is not zero; or else `EVERYWHERE`.
    """
    in_out, in_x, in_y = roles
    out, x, y = addresses
    if not nest[0, in_y]:  # let x be the one that is constant in the inner loop, if either is
        in_x, in_y = in_y, in_x
        x, y = y, x
    length = nest[0, LENGTH]
    is_summed = not nest[0, in_out]
    is_scaled = not nest[0, in_x]
    count = nest[1, LENGTH]
    out_stride = nest[1, in_out]
    x_stride = nest[1, in_x]
    y_stride = nest[1, in_y]

    for i in range(nest[3, LENGTH]):
        for j in range(nest[2, LENGTH]):
            cell = i * nest[3, in_out] + j * nest[2, in_out]
            x_at = x + i * nest[3, in_x] + j * nest[2, in_x]
            y_at = y + i * nest[3, in_y] + j * nest[2, in_y]
            for _ in range(count):
                if is_scaled:
                    _add_scaled(memory, out + cell, get(memory, x_at), y_at, length)
                elif not is_summed:
                    _add_products(memory, out + cell, x_at, y_at, length)
                elif support == EVERYWHERE or get(memory, support + cell):
                    put(memory, out + cell, get(memory, out + cell) + dot(memory, x_at, memory, y_at, length))
                cell += out_stride
                x_at += x_stride
                y_at += y_stride


@step
def _add_scaled(memory: np.ndarray, out: int, scale: float, y: int, length: int) -> None:
    """out[k] += scale * y[k]"""
    if not scale:
        return
    scales = splat(scale)
    k = 0
    while k + _QUAD <= length:
        put(memory, out + k, accumulate(get4(memory, out + k), scales, get4(memory, y + k), False))
        k += _QUAD
    while k < length:
        put(memory, out + k, accumulate(get(memory, out + k), scale, get(memory, y + k), False))
        k += 1


@step
def _add_products(memory: np.ndarray, out: int, x: int, y: int, length: int) -> None:
    """out[k] += x[k] * y[k]"""
    k = 0
    while k + _QUAD <= length:
        put(memory, out + k, accumulate(get4(memory, out + k), get4(memory, x + k), get4(memory, y + k), False))
        k += _QUAD
    while k < length:
        put(memory, out + k, accumulate(get(memory, out + k), get(memory, x + k), get(memory, y + k), False))
        k += 1


@step
def clear(memory: np.ndarray, address: int, cells: int) -> None:
    for cell in range(address, address + cells):
        put(memory, cell, 0.0)
