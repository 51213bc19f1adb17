"""Improve a contraction tree by simulated annealing over rotations: (A B) C becomes (A C) B.

An elimination order says nothing of how a clique's tables are paired, and a poor pairing stores a table
as large as the clique. A rotation changes one table only, so its gain takes one look at each variable of the three.
"""

from __future__ import annotations

import math

import numpy as np

from ppl.infer.elimination.kernels.tree import Merge, Tree
from ppl.native.kernels import kernel, step

STORING = 4  # a cell that is stored takes as long as this many products
_CELLS_PER_MOVE = 150  # the search takes about as long as the arithmetic that it hopes to save
_FEWEST_MOVES = 2000
_MOST_ROUNDS = 1500  # in each of which every merge gets one move
_ROUNDS_PER_MERGE = 30
_HOPELESS = 1e13  # products
_HEAVIEST = 300  # merges: the others cost too little to matter
_FIRST_TEMPERATURE = 0.15

# The kernel has a row for each table. Those of the merges' products come first, and only they use the first columns.
_LEFT = 0
_RIGHT = 1
_MAXIMISE = 2
_RANK = 3
_SCOPE = 4  # and the columns after it

# A bit for each table of (A B) C, by which a variable is marked with those that hold it.
_A = 1
_B = 2
_C = 4
_INNER = 8
_OUT = 16

# Park and Miller's generator of random numbers.
_MULTIPLIER = 48271
_MODULUS = 2**31 - 1


def rotate(tree: Tree, repeats: float) -> bool:
    """Change the tree in place, if it is large enough to repay the search, and say whether it has. Its roots stay."""
    moves = tree.work * repeats / _CELLS_PER_MOVE
    if moves <= _FEWEST_MOVES or tree.work > _HOPELESS:
        return False
    by_work = sorted(tree.merges, key=lambda merge: -tree.cells(tree.union(merge)))
    heavy = by_work[:_HEAVIEST]
    operands = [table for merge in heavy for table in (merge.a, merge.b)]
    tables = list(dict.fromkeys([merge.out for merge in heavy] + operands))
    rows = _rows(tree, heavy, tables)
    rounds = min(int(moves / len(heavy)), _MOST_ROUNDS, _ROUNDS_PER_MERGE * len(heavy))
    if not _anneal.call(rows, len(heavy), np.array(tree.sum_product.sizes, float), rounds):
        return False

    rotated = {}
    for merge, row in zip(heavy, rows.tolist(), strict=False):
        rotated[merge.out] = Merge(tables[row[_LEFT]], tables[row[_RIGHT]], merge.out, merge.maximise)
        tree.scopes[merge.out] = tuple(sorted(row[_SCOPE : _SCOPE + row[_RANK]]))
    tree.merges = [rotated.get(merge.out, merge) for merge in tree.merges]
    tree.cliques = [tuple(sorted(tree.union(merge))) for merge in tree.merges]
    tree.work = sum(tree.cells(clique) for clique in tree.cliques)
    return True


def _rows(tree: Tree, merges: list[Merge], tables: list[int]) -> np.ndarray:
    """The kernel's row for each of some tables, with room for a scope twice as long as the longest."""
    place = {table: n for n, table in enumerate(tables)}
    scopes = [tree.scopes[table] for table in tables]
    rows = np.zeros((len(tables), _SCOPE + 2 * max(map(len, scopes))), np.int64)
    rows[: len(merges), :_RANK] = [(place[merge.a], place[merge.b], merge.maximise) for merge in merges]
    for row, scope in zip(rows, scopes, strict=True):
        row[_RANK : _SCOPE + len(scope)] = len(scope), *scope
    return rows


@kernel("b1(i8[:, ::1], i8, f8[::1], i8)")
def _anneal(best: np.ndarray, merge_count: int, sizes: np.ndarray, rounds: int) -> bool:
    """Leave the cheapest tree that is seen in the rows `best`, and say whether it is cheaper than the first."""
    rows = best.copy()
    holders = np.zeros(len(sizes), np.int64)
    union = np.empty(len(sizes), np.int64)
    random = 1
    gain = 0.0
    best_gain = 0.0
    for n in range(rounds):
        remaining = 1 - n / rounds
        temperature = _FIRST_TEMPERATURE * remaining * remaining
        for out in range(merge_count):
            random = random * _MULTIPLIER % _MODULUS
            gain += _try_rotation(rows, merge_count, out, random, temperature, sizes, holders, union)
        if gain > best_gain:
            best_gain = gain
            for out in range(merge_count):
                for column in range(_SCOPE + rows[out, _RANK]):
                    best[out, column] = rows[out, column]
    return best_gain > 0


@step
def _try_rotation(
    rows: np.ndarray,
    merge_count: int,
    out: int,
    random: int,
    temperature: float,
    sizes: np.ndarray,
    holders: np.ndarray,
    union: np.ndarray,
) -> float:
    """Propose a rotation below one product, and return the work that it saves if it is accepted.

    The two lowest bits of `random` choose the rotation. `holders` and `union` are scratch.
    """
    side = random & 1
    if rows[out, side] >= merge_count:
        side = 1 - side
    inner = rows[out, side]
    if inner >= merge_count or rows[inner, _MAXIMISE] != rows[out, _MAXIMISE]:  # sums stay below maxima
        return 0.0
    c = rows[out, 1 - side]
    side_of_b = random >> 1 & 1
    b = rows[inner, side_of_b]

    count = 0
    for table, bit in ((rows[inner, 1 - side_of_b], _A), (b, _B), (c, _C), (inner, _INNER), (out, _OUT)):
        count = _mark(rows, table, bit, holders, union, count)
    old, new, rank = _costs(holders, union, count, sizes)
    is_accepted = new <= old or math.log(new / old) < -temperature * math.log(random / _MODULUS)
    is_accepted &= _SCOPE + rank <= rows.shape[1]
    if is_accepted:
        rows[inner, side_of_b] = c
        rows[out, 1 - side] = b
        rows[inner, _RANK] = 0
    for n in range(count):
        if is_accepted and _is_kept(holders[union[n]]):
            rows[inner, _SCOPE + rows[inner, _RANK]] = union[n]
            rows[inner, _RANK] += 1
        holders[union[n]] = 0
    return old - new if is_accepted else 0.0


@step
def _mark(rows: np.ndarray, table: int, bit: int, holders: np.ndarray, union: np.ndarray, count: int) -> int:
    """Mark a table's variables with its bit, and add the new ones to the `count` in the union. Return the new count."""
    for column in range(_SCOPE, _SCOPE + rows[table, _RANK]):
        variable = rows[table, column]
        if not holders[variable]:
            union[count] = variable
            count += 1
        holders[variable] |= bit
    return count


@step
def _is_kept(held_by: int) -> bool:
    """A C keeps the variables that B or the tables above still need."""
    return (held_by & (_A | _C) != 0) & (held_by & (_B | _OUT) != 0)


@step
def _costs(holders: np.ndarray, union: np.ndarray, count: int, sizes: np.ndarray) -> tuple[float, float, int]:
    """The work of (A B) C, that of (A C) B, and the number of variables that A C keeps."""
    old_first = old_second = old_stored = 1.0
    new_first = new_second = new_stored = 1.0
    rank = 0
    for n in range(count):
        held_by = holders[union[n]]
        size = sizes[union[n]]
        is_kept = _is_kept(held_by)
        old_first *= size if held_by & (_A | _B) else 1.0
        old_second *= size if held_by & (_INNER | _C) else 1.0
        old_stored *= size if held_by & _INNER else 1.0
        new_first *= size if held_by & (_A | _C) else 1.0
        new_second *= size if is_kept | (held_by & _B != 0) else 1.0
        new_stored *= size if is_kept else 1.0
        rank += int(is_kept)
    return old_first + old_second + STORING * old_stored, new_first + new_second + STORING * new_stored, rank
