"""Lay out a tree's tables for one run, without the axes of the variables that are observed.

Each variable of a merge C = A B is held by two of those tables, or by all three. That makes four *groups*. If the axes
of each group lie side by side, then any merge is a batch of matrix products:

    C[batch, row, column] = sum over `summed` of A[batch, row, summed] * B[batch, summed, column]

So each table is stored as the one merge that reads it wants it. The longest group comes last, to fill vectors.
"""

from __future__ import annotations

import numpy as np

from ppl.native.kernels import step

UNOBSERVED = -1

# The three tables of a merge, as columns of `merges` and of a nest.
A = 0
B = 1
C = 2
#: A *nest* has a row for each group, from the innermost loop out: its stride in each table, and then its length.
LENGTH = 3

# A group is known by the tables that hold it, with a bit for each.
_SUMMED = 1 << A | 1 << B
_ROWS = 1 << A | 1 << C
_COLUMNS = 1 << B | 1 << C
_BATCH = 1 << A | 1 << B | 1 << C
_GROUPS = (_SUMMED, _COLUMNS, _ROWS, _BATCH)
GROUP_COUNT = 4

# The columns of `tables`.
FIRST_AXIS = 0  # its axes are a run of rows in `axes`, from the last axis to the first
RANK = 1
CELLS = 2
ADDRESS = 3  # where it is stored in the memory
ORIGIN = 4  # for a leaf: where its first cell is among the entries
IS_NEEDED = 5  # whether the pass down must reach it
TABLE_COLUMNS = 6

# The columns of `axes`.
VARIABLE = 0
STRIDE = 1  # in the table as it is given or computed, before it is stored
AXIS_COLUMNS = 2

# The columns of `variables`, which are scratch for one merge. The first two have the strides in A and in B.
_GROUP = 2
_UNION = 3  # a list of the merge's variables
VARIABLE_COLUMNS = 4


@step
def cut_leaf(
    leaf: int,
    members: np.ndarray,
    starts: np.ndarray,
    sizes: np.ndarray,
    observed: np.ndarray,
    tables: np.ndarray,
    axes: np.ndarray,
) -> None:
    """Give a leaf the axes of its variables that are not observed, and move its origin to the values of the others."""
    axis = tables[leaf, FIRST_AXIS]
    stride = 1
    for member in range(starts[leaf + 1] - 1, starts[leaf] - 1, -1):
        variable = members[member]
        if observed[variable] == UNOBSERVED:
            axes[axis, VARIABLE] = variable
            axes[axis, STRIDE] = stride
            axis += 1
        else:
            tables[leaf, ORIGIN] += observed[variable] * stride
        stride *= sizes[variable]
    tables[leaf, RANK] = axis - tables[leaf, FIRST_AXIS]


@step
def group_variables(
    merge: np.ndarray,
    members: np.ndarray,
    starts: np.ndarray,
    tables: np.ndarray,
    axes: np.ndarray,
    variables: np.ndarray,
) -> int:
    """List a merge's variables, note the group of each and its strides in the operands, and return their number."""
    count = 0
    for role in (A, B):
        first = tables[merge[role], FIRST_AXIS]
        for axis in range(first, first + tables[merge[role], RANK]):
            variable = axes[axis, VARIABLE]
            if not variables[variable, _GROUP]:
                variables[count, _UNION] = variable
                count += 1
            variables[variable, _GROUP] |= 1 << role
            variables[variable, role] = axes[axis, STRIDE]
    for member in range(starts[merge[C]], starts[merge[C] + 1]):
        if variables[members[member], _GROUP]:  # an observed variable is in no group
            variables[members[member], _GROUP] |= 1 << C
    return count


@step
def arrange(
    merge: np.ndarray,
    count: int,
    sizes: np.ndarray,
    variables: np.ndarray,
    tables: np.ndarray,
    axes: np.ndarray,
    nest: np.ndarray,
) -> None:
    """Order the axes of a merge's tables by their groups, and write its nest of loops."""
    for role in (A, B, C):
        tables[merge[role], RANK] = 0
        tables[merge[role], CELLS] = 1
    innermost = _innermost_group(count, sizes, variables)
    loop = 0
    for turn in range(GROUP_COUNT + 1):
        group = _GROUPS[turn - 1] if turn else innermost
        if turn and group == innermost:
            continue
        for role in (A, B, C):
            nest[loop, role] = tables[merge[role], CELLS] if group & 1 << role else 0
        nest[loop, LENGTH] = 1
        for n in range(count):
            variable = variables[n, _UNION]
            if variables[variable, _GROUP] == group:
                nest[loop, LENGTH] *= sizes[variable]
                _add_axis(merge, variable, sizes[variable], variables, tables, axes)
                variables[variable, _GROUP] = 0
        loop += 1


@step
def _innermost_group(count: int, sizes: np.ndarray, variables: np.ndarray) -> int:
    """The longest group. Rows and columns count double, since a zero in the other operand spares all of one."""
    best = _SUMMED
    best_merit = 0
    for group in _GROUPS:
        merit = 2 if group in (_ROWS, _COLUMNS) else 1
        for n in range(count):
            variable = variables[n, _UNION]
            if variables[variable, _GROUP] == group:
                merit *= sizes[variable]
        if merit > best_merit:
            best = group
            best_merit = merit
    return best


@step
def _add_axis(
    merge: np.ndarray, variable: int, size: int, variables: np.ndarray, tables: np.ndarray, axes: np.ndarray
) -> None:
    """Make a variable the first axis so far of each table that holds it."""
    for role in (A, B, C):
        if variables[variable, _GROUP] & 1 << role:
            table = merge[role]
            axis = tables[table, FIRST_AXIS] + tables[table, RANK]
            axes[axis, VARIABLE] = variable
            axes[axis, STRIDE] = tables[table, CELLS] if role == C else variables[variable, role]
            tables[table, RANK] += 1
            tables[table, CELLS] *= size
