"""The format of a schedule's steps, which `schedule.py` writes and `sum_product.py` runs.

A step is one row of integers. It names three tables, C, A and B, and most steps are contractions:

    for each position of the outer loops, and then of the middle loop:
        for j in range(INNER):  C[j] = sum(A[j, k] * B[j, k] for k in range(REDUCE))

Each loop has a stride in each table. A table's address may advance with each iteration.
"""

from enum import IntEnum
from typing import NamedTuple


class Semiring(IntEnum):
    """What "sum" and "product" mean."""

    LINEAR = 0  # sums of products
    MAX = 1  # maxima of sums of logarithms
    LOG = 2  # logarithms of sums, or maxima in the steps that ask for them


class Loop(NamedTuple):
    """A loop's length, and its stride in each of a step's tables."""

    length: int
    c: int
    a: int
    b: int

    def swapped(self) -> "Loop":
        """The same loop, once A and B have changed places."""
        return Loop(self.length, self.c, self.b, self.a)


ONCE = Loop(1, 0, 0, 0)

# The kinds of step. The three contractions differ only in how the inner loop is run.
VECTOR = 0  # C and A are contiguous in it, and B is contiguous or constant
DOT = 1  # A and B are contiguous in it, and it is summed over
SCALAR = 2  # any strides
SCALE = 3  # C = A / B, where B becomes the sum of each row of A
UNSCALE = 4  # C = A / B, but zero where the OTHER table is

# The columns of every step.
KIND = 0
TABLES = 1  # three columns: C, A and B. A schedule has their numbers, and a layout their addresses.
C, A, B = TABLES, TABLES + 1, TABLES + 2
ADVANCES = 4  # three columns: how far each address moves with each iteration
MAXIMISE = 7  # whether a step in logarithms takes maxima
WIDTH = 23

# The further columns of a contraction.
INNER = 8  # four columns: a `Loop`
REDUCE = 12  # likewise
MIDDLE = 16  # likewise
FIRST_LOOP = 20  # its outer loops are a run of rows in the schedule's `loops`
LAST_LOOP = 21
CLEAR = 22  # how many cells of C to clear before adding to it; or 0 to overwrite C; or KEEP to add to what it holds
KEEP = -1

# The further columns of SCALE and UNSCALE, whose A and C have the axes (row, cell, lane).
ROWS = 8
CELLS = 9
LANES = 10
OTHER = 11  # a fourth table, which SCALE watches for underflow
OTHER_ADVANCE = 12
WATCHED_CELLS = 13
CHAINED = 14  # whether to note the smallest scale, which magnifies any underflow in the next slice
LEAST_SCALE = 1  # the address where that is noted
LAZY = 15  # whether a row keeps the scale 1 while its total stays within these bounds, until the run's last iteration
UNSCALED = (1e-10, 1e10)
UNSCALED_LOGS = (-1e3, 1e3)

# Every table lies between 0 and 1, so underflow costs a result at most about FLUSHED. One above TINY is accurate.
FLUSHED = 1e-250
TINY = 1e-200
# The signs of underflow that a run reports, as bits.
SAW_TINY = 1
SAW_ZERO = 2
