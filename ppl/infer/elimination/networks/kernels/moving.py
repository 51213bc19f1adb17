"""Copy a table between the order in which it is given or computed, and the order in which it is stored.

A table may have twenty short axes. So the offsets of its last few axes are listed once, and so are those of the others.
A cell's place is then the sum of one from each list.
"""

from __future__ import annotations

import numpy as np

from ppl.infer.elimination.networks.kernels.layout import ADDRESS, CELLS, FIRST_AXIS, RANK, STRIDE, VARIABLE
from ppl.native.kernels import step, unsigned
from ppl.native.simd import get, put

#: The inner list is at least this long, if the table is.
SHORTEST_RUN = 32


@step
def list_offsets(table: int, sizes: np.ndarray, tables: np.ndarray, axes: np.ndarray, offsets: np.ndarray) -> int:
    """Write the inner list and then the outer. Return the length of the inner."""
    axis = tables[table, FIRST_AXIS]
    end = axis + tables[table, RANK]
    offsets[0] = 0
    run = 1
    while axis < end and run < SHORTEST_RUN:
        run = _extend(offsets, 0, run, sizes[axes[axis, VARIABLE]], axes[axis, STRIDE])
        axis += 1
    offsets[run] = 0
    runs = 1
    while axis < end:
        runs = _extend(offsets, run, runs, sizes[axes[axis, VARIABLE]], axes[axis, STRIDE])
        axis += 1
    return run


@step
def _extend(offsets: np.ndarray, start: int, length: int, size: int, stride: int) -> int:
    """Repeat a list for each further value of an axis, and return its new length."""
    for n in range(start + length, start + length * size):
        offsets[unsigned(n)] = offsets[unsigned(n - length)] + stride
    return length * size


@step
def gather(
    memory: np.ndarray, table: int, tables: np.ndarray, source: np.ndarray, origin: int, offsets: np.ndarray, run: int
) -> None:
    """Store a table that lies in `source`."""
    address = tables[table, ADDRESS]
    for outer in range(tables[table, CELLS] // run):
        start = origin + offsets[unsigned(run + outer)]
        for inner in range(run):
            put(memory, address + inner, get(source, start + offsets[unsigned(inner)]))
        address += run


@step
def scatter(memory: np.ndarray, table: int, tables: np.ndarray, address: int, offsets: np.ndarray, run: int) -> None:
    """Put what lies at an address, in a table's stored order, in that table's place and in its computed order."""
    for outer in range(tables[table, CELLS] // run):
        start = tables[table, ADDRESS] + offsets[unsigned(run + outer)]
        for inner in range(run):
            put(memory, start + offsets[unsigned(inner)], get(memory, address + inner))
        address += run
