"""Sum-product on a forest with a table for each edge. On a chain it is the forward-backward algorithm.

`collect` sends messages from the leaves to the roots. `distribute` then goes back, and gets each edge's marginal from
its parent's by Bayes' rule:

    p(child = i, parent = j) = belief[i] * table[i, j] / message[j] * p(parent = j)

All arrays are flat. A node's belief, and the message that it sends, have `width` numbers, which is a multiple of 4.
"""

from __future__ import annotations

import math

import numpy as np

from ppl.native.kernels import kernel, step
from ppl.native.simd import across, at_least, get, get4, masked, multiply_add, plus, put, splat, times

#: With no table's entry below e to this power, and no belief below the share after it, nothing underflows.
LEAST_LOG = -200.0
_LEAST_BELIEF = 1e-90
_LEAST_PRODUCT = 1e-30

_FOREST = "i8, i8[::1], i8[::1], i8"


@step
def _vector_times_matrix(vectors: np.ndarray, vector: int, matrices: np.ndarray, column: int, width: int) -> np.ndarray:
    """Give four neighbouring elements of the product. `column` is where the first of their columns starts."""
    even = splat(0.0)
    odd = splat(0.0)
    for i in range(0, width, 2):
        even = multiply_add(splat(get(vectors, vector + i)), get4(matrices, column + i * width), even)
        odd = multiply_add(splat(get(vectors, vector + i + 1)), get4(matrices, column + (i + 1) * width), odd)
    return plus(even, odd, False)


@step
def _normalise(beliefs: np.ndarray, first: int, width: int) -> float:
    """Make one belief sum to 1, and give what it summed to. That is NaN if a state is nearly lost."""
    sums = splat(0.0)
    for k in range(first, first + width, 4):
        sums = plus(sums, get4(beliefs, k), False)
    total = across(sums, False)
    scale = splat(1 / total)
    for k in range(first, first + width, 4):
        shares = times(get4(beliefs, k), scale, False)
        put(beliefs, k, shares)
        if not at_least(shares, masked(splat(_LEAST_BELIEF), shares, splat(0.0))):  # an exact zero loses nothing
            return math.nan
    return total


@kernel(f"f8({_FOREST}, f8[::1], f8[::1], f8[::1])")
def collect(
    roots: int,
    parents: np.ndarray,
    edge_tables: np.ndarray,
    width: int,
    tables: np.ndarray,
    beliefs: np.ndarray,
    messages: np.ndarray,
) -> float:
    """Multiply each node's belief by its children's messages, and give log Z, or NaN if logarithms are needed."""
    log_z = 0.0
    product = 1.0  # of the totals whose logarithm is yet to be taken
    for node in range(len(parents) - 1, roots - 1, -1):
        child = node * width
        parent = parents[node] * width
        table = edge_tables[node] * width * width
        for j in range(0, width, 4):
            message = _vector_times_matrix(beliefs, child, tables, table + j, width)
            put(messages, child + j, message)
            put(beliefs, parent + j, times(get4(beliefs, parent + j), message, False))
        product *= _normalise(beliefs, parent, width)
        if not _LEAST_PRODUCT < product < 1 / _LEAST_PRODUCT:
            log_z += math.log(product)
            product = 1.0
    for root in range(roots):
        log_z += math.log(_normalise(beliefs, root * width, width))
    return log_z + math.log(product)


@kernel(f"void({_FOREST}, f8[::1], f8[::1], f8[::1], f8[::1])")
def distribute(
    roots: int,
    parents: np.ndarray,
    edge_tables: np.ndarray,
    width: int,
    transposed: np.ndarray,
    beliefs: np.ndarray,
    messages: np.ndarray,
    pairs: np.ndarray,
) -> None:
    """Turn the beliefs into marginals. `pairs` gains each edge's marginal, but for the factor of its table."""
    for node in range(roots, len(parents)):
        child = node * width
        parent = parents[node] * width
        table = edge_tables[node] * width * width
        for j in range(width):  # the message gives way to the ratio of the parent's marginal to it
            message = get(messages, child + j)
            put(messages, child + j, get(beliefs, parent + j) / (message if message > 0 else 1.0))
        for j in range(0, width, 4):
            ratios = get4(messages, child + j)
            for i in range(width):
                entry = table + i * width + j
                put(pairs, entry, multiply_add(splat(get(beliefs, child + i)), ratios, get4(pairs, entry)))
        for i in range(0, width, 4):
            from_above = _vector_times_matrix(messages, child, transposed, table + i, width)
            put(beliefs, child + i, times(get4(beliefs, child + i), from_above, False))


@step
def _log_add(a: float, b: float) -> float:
    if a == -math.inf:
        return b
    return max(a, b) + math.log1p(math.exp(-abs(a - b)))


@kernel(f"f8({_FOREST}, f8[::1], f8[::1], f8[::1], f8[::1])")
def in_logarithms(
    roots: int,
    parents: np.ndarray,
    edge_tables: np.ndarray,
    width: int,
    tables: np.ndarray,
    beliefs: np.ndarray,
    messages: np.ndarray,
    pairs: np.ndarray,
) -> float:
    """Make both passes with all in logarithms but `pairs`, which gains each edge's whole marginal. Give log Z."""
    for node in range(len(parents) - 1, roots - 1, -1):
        table = edge_tables[node] * width * width
        for j in range(width):
            message = -math.inf
            for i in range(width):
                message = _log_add(message, beliefs[node * width + i] + tables[table + i * width + j])
            messages[node * width + j] = message
            beliefs[parents[node] * width + j] += message

    log_z = 0.0
    for root in range(roots):
        total = -math.inf
        for k in range(root * width, (root + 1) * width):
            total = _log_add(total, beliefs[k])
        for k in range(root * width, (root + 1) * width):
            beliefs[k] -= total
        log_z += total

    for node in range(roots, len(parents)):
        table = edge_tables[node] * width * width
        for i in range(width):
            marginal = -math.inf
            for j in range(width):
                message = messages[node * width + j]
                if message > -math.inf:
                    given_parent = beliefs[node * width + i] + tables[table + i * width + j] - message
                    joint = given_parent + beliefs[parents[node] * width + j]
                    pairs[table + i * width + j] += math.exp(joint)
                    marginal = _log_add(marginal, joint)
            beliefs[node * width + i] = marginal
    return log_z
