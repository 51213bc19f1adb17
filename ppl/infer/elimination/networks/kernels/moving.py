"""Copy a table between the order in which it is given or computed, and the order in which it is stored.

A table may have twenty short axes. So the offsets of its last few axes are listed once, and so are those of the others.
A cell's place is then the sum of one from each list. Last axes that lie alike in both orders are copied whole.
"""

from __future__ import annotations

import numpy as np

from ppl.infer.elimination.networks.kernels.layout import ADDRESS, CELLS, FIRST_AXIS, ORIGIN, RANK, STRIDE, VARIABLE
from ppl.native.kernels import step, unsigned
from ppl.native.simd import get, get4, put

_SHORTEST_COPIED = 8  # cells
_LISTED_RUN = 32  # cells: the inner list is at least this long, if the table is
_QUAD = 4


@step
def store(
    memory: np.ndarray,
    table: int,
    sizes: np.ndarray,
    tables: np.ndarray,
    axes: np.ndarray,
    offsets: np.ndarray,
    source: np.ndarray,
) -> None:
    """Store a table that lies in `source`, from its origin on."""
    run, is_in_order = _list_offsets(table, sizes, tables, axes, offsets)
    address = tables[table, ADDRESS]
    for outer in range(tables[table, CELLS] // run):
        start = tables[table, ORIGIN] + offsets[unsigned(outer if is_in_order else run + outer)]
        if is_in_order:
            _copy(memory, address, source, start, run)
        else:
            for inner in range(run):
                put(memory, address + inner, get(source, start + offsets[unsigned(inner)]))
        address += run


@step
def restore(
    memory: np.ndarray,
    table: int,
    sizes: np.ndarray,
    tables: np.ndarray,
    axes: np.ndarray,
    offsets: np.ndarray,
    address: int,
) -> None:
    """Put what lies at an address, in a table's stored order, in that table's place and in its computed order."""
    run, is_in_order = _list_offsets(table, sizes, tables, axes, offsets)
    for outer in range(tables[table, CELLS] // run):
        start = tables[table, ADDRESS] + offsets[unsigned(outer if is_in_order else run + outer)]
        if is_in_order:
            _copy(memory, start, memory, address, run)
        else:
            for inner in range(run):
                put(memory, start + offsets[unsigned(inner)], get(memory, address + inner))
        address += run


@step
def _list_offsets(
    table: int, sizes: np.ndarray, tables: np.ndarray, axes: np.ndarray, offsets: np.ndarray
) -> tuple[int, bool]:
    """Write the inner list and then the outer. Return the cells of the inner axes, and whether they need no list."""
    first = tables[table, FIRST_AXIS]
    end = first + tables[table, RANK]
    axis = first
    run = 1
    while axis < end and axes[axis, STRIDE] == run:
        run *= sizes[axes[axis, VARIABLE]]
        axis += 1
    is_in_order = run >= _SHORTEST_COPIED or axis == end

    outer = 0
    offsets[0] = 0
    if not is_in_order:
        axis = first
        run = 1
        while axis < end and run < _LISTED_RUN:
            run = _extend(offsets, 0, run, sizes[axes[axis, VARIABLE]], axes[axis, STRIDE])
            axis += 1
        outer = run
        offsets[outer] = 0
    runs = 1
    while axis < end:
        runs = _extend(offsets, outer, runs, sizes[axes[axis, VARIABLE]], axes[axis, STRIDE])
        axis += 1
    return run, is_in_order


@step
def _extend(offsets: np.ndarray, start: int, length: int, size: int, stride: int) -> int:
    """Repeat a list for each further value of an axis, and return its new length."""
    for n in range(start + length, start + length * size):
        offsets[unsigned(n)] = offsets[unsigned(n - length)] + stride
    return length * size


@step
def most_offsets(sizes: np.ndarray, largest: int) -> int:
    """The room that the two lists may need, for a table of up to `largest` cells."""
    longest_axis = 1
    for size in sizes:
        longest_axis = max(longest_axis, size)
    return min(largest, _LISTED_RUN * longest_axis) + largest // _SHORTEST_COPIED + 1


@step
def _copy(memory: np.ndarray, address: int, source: np.ndarray, start: int, length: int) -> None:
    k = 0
    while k + _QUAD <= length:
        put(memory, address + k, get4(source, start + k))
        k += _QUAD
    while k < length:
        put(memory, address + k, get(source, start + k))
        k += 1
