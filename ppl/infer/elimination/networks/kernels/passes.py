"""Run a contraction tree on some evidence: up for its probability Z, and down for the marginals.

With T any table of the tree, T * dZ/dT is the unnormalised marginal over T's variables. For C = A * B the adjoints are
dA = dC * B and dB = dC * A, which are products again. Where T is zero its adjoint does not matter.

An observed variable has no axis in any table. The layout is therefore worked out in each run, which takes about as long
as multiplying a few hundred cells.
"""

from __future__ import annotations

import numpy as np

from ppl.infer.elimination.networks.kernels import layout as at
from ppl.infer.elimination.networks.kernels.layout import UNOBSERVED, A, B, C, arrange, cut_leaf, group_variables
from ppl.infer.elimination.networks.kernels.moving import most_offsets, restore, store
from ppl.infer.elimination.networks.kernels.products import EVERYWHERE, clear, multiply
from ppl.native.kernels import kernel, step, unsigned
from ppl.native.simd import get

UNWANTED = -1
_NO_TABLE = -1


@kernel("f8(i8[::1], i8[::1], i8[::1], i8[:, ::1], f8[::1], i8[::1], i8[::1], i8[::1], f8[::1], f8[::1])")
def propagate(
    sizes: np.ndarray,
    members: np.ndarray,
    starts: np.ndarray,
    merges: np.ndarray,
    entries: np.ndarray,
    origins: np.ndarray,
    observed: np.ndarray,
    columns: np.ndarray,
    memory: np.ndarray,
    marginals: np.ndarray,
) -> float:
    """Return Z, and add each wanted variable's marginal to `marginals`, from the place that `columns` gives.

    The variables of table t are `members[starts[t] : starts[t + 1]]`. The leaves come first, and their cells start at
    `origins` among the `entries`. `observed` has the position of each variable's value. The `memory` must hold every
    table, and the largest twice more. Each variable must be in two leaves at least, and the last product in none.
    """
    tables = np.zeros((len(starts) - 1, at.TABLE_COLUMNS), np.int64)
    axes = np.empty((len(members), at.AXIS_COLUMNS), np.int64)
    variables = np.zeros((len(sizes), at.VARIABLE_COLUMNS), np.int64)
    nests = np.empty((len(merges), at.GROUP_COUNT, at.LENGTH + 1), np.int64)
    for table in range(len(tables)):
        tables[table, at.FIRST_AXIS] = starts[table]
    for leaf in range(len(origins)):
        tables[leaf, at.ORIGIN] = origins[leaf]
        cut_leaf(leaf, members, starts, sizes, observed, tables, axes)
    for n in range(len(merges)):
        count = group_variables(merges[n], members, starts, tables, axes, variables)
        arrange(merges[n], count, sizes, variables, tables, axes, nests[n])
    largest = _place(tables)

    offsets = np.empty(most_offsets(sizes, largest), np.int64)
    _pass_up(merges, nests, sizes, tables, axes, entries, len(origins), offsets, memory)
    root = tables[-1, at.ADDRESS]
    evidence = memory[root]
    if len(marginals) and evidence > 0:
        sources = np.full(len(sizes), _NO_TABLE)
        _choose_sources(merges, columns, tables, axes, sources)
        memory[root] = 1 / evidence
        for n in range(len(merges) - 1, -1, -1):
            for role in (A, B):
                _find_adjoint(merges[n], role, nests[n], tables, memory, role * largest)
            for role in (A, B):
                table = merges[n, role]
                _read_marginals(table, role * largest, sizes, tables, axes, sources, columns, memory, marginals)
                if table >= len(origins) and tables[table, at.IS_NEEDED]:  # the adjoint takes its table's place
                    restore(memory, table, sizes, tables, axes, offsets, role * largest)
        _normalise(sizes, observed, columns, marginals)
    return evidence


@step
def _place(tables: np.ndarray) -> int:
    """Give each table its address, after room for two of the largest. Return the cells of that one."""
    largest = 1
    for table in range(len(tables)):
        largest = max(largest, tables[table, at.CELLS])
    address = 2 * largest
    for table in range(len(tables)):
        tables[table, at.ADDRESS] = address
        address += tables[table, at.CELLS]
    return largest


@step
def _pass_up(
    merges: np.ndarray,
    nests: np.ndarray,
    sizes: np.ndarray,
    tables: np.ndarray,
    axes: np.ndarray,
    entries: np.ndarray,
    leaf_count: int,
    offsets: np.ndarray,
    memory: np.ndarray,
) -> None:
    """Compute each product at the start of the memory, and then store it."""
    for n in range(len(merges)):
        for role in (A, B, C):
            table = merges[n, role]
            source = entries
            if role == C:
                source = memory
                operands = tables[merges[n, A], at.ADDRESS], tables[merges[n, B], at.ADDRESS]
                clear(memory, 0, tables[table, at.CELLS])
                multiply(memory, nests[n], (C, A, B), (0, *operands), EVERYWHERE)
            elif table >= leaf_count:
                continue
            store(memory, table, sizes, tables, axes, offsets, source)


@step
def _choose_sources(
    merges: np.ndarray, columns: np.ndarray, tables: np.ndarray, axes: np.ndarray, sources: np.ndarray
) -> None:
    """Find the smallest table that holds each wanted variable, and mark the tables from those to the root as needed."""
    for table in range(len(tables)):
        first = tables[table, at.FIRST_AXIS]
        for axis in range(first, first + tables[table, at.RANK]):
            variable = axes[axis, at.VARIABLE]
            best = sources[variable]
            if columns[variable] != UNWANTED and (
                best == _NO_TABLE or tables[table, at.CELLS] <= tables[best, at.CELLS]
            ):
                sources[variable] = table
    for table in sources:
        if table != _NO_TABLE:
            tables[table, at.IS_NEEDED] = True
    for n in range(len(merges)):
        for role in (A, B):
            tables[merges[n, C], at.IS_NEEDED] |= tables[merges[n, role], at.IS_NEEDED]


@step
def _find_adjoint(
    merge: np.ndarray, role: int, nest: np.ndarray, tables: np.ndarray, memory: np.ndarray, adjoint: int
) -> None:
    """Put the adjoint of one operand at an address, if it is needed. The product's is in the product's place."""
    table = merge[role]
    if not tables[table, at.IS_NEEDED]:
        return
    other = A + B - role
    addresses = adjoint, tables[merge[C], at.ADDRESS], tables[merge[other], at.ADDRESS]
    clear(memory, adjoint, tables[table, at.CELLS])
    multiply(memory, nest, (role, C, other), addresses, tables[table, at.ADDRESS])


@step
def _read_marginals(
    table: int,
    adjoint: int,
    sizes: np.ndarray,
    tables: np.ndarray,
    axes: np.ndarray,
    sources: np.ndarray,
    columns: np.ndarray,
    memory: np.ndarray,
    marginals: np.ndarray,
) -> None:
    """Sum a table times its adjoint down to each variable that it is the source of."""
    address = tables[table, at.ADDRESS]
    first = tables[table, at.FIRST_AXIS]
    stride = 1
    for axis in range(first, first + tables[table, at.RANK]):
        variable = axes[axis, at.VARIABLE]
        cell = 0
        while sources[variable] == table and cell < tables[table, at.CELLS]:
            for column in range(columns[variable], columns[variable] + sizes[variable]):
                total = 0.0
                for _ in range(stride):
                    total += get(memory, address + cell) * get(memory, adjoint + cell)
                    cell += 1
                marginals[unsigned(column)] += total
        stride *= sizes[variable]


@step
def _normalise(sizes: np.ndarray, observed: np.ndarray, columns: np.ndarray, marginals: np.ndarray) -> None:
    """Make each marginal sum to 1 again, so that a sure value has exactly 1. An observed value is sure."""
    for variable in range(len(sizes)):
        start = columns[variable]
        if start == UNWANTED:
            continue
        if observed[variable] != UNOBSERVED:
            marginals[start + observed[variable]] = 1
        total = 0.0
        for column in range(start, start + sizes[variable]):
            total += marginals[column]
        for column in range(start, start + sizes[variable]):
            marginals[column] /= total
