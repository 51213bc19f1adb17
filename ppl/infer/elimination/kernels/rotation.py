"""Improve a contraction tree by simulated annealing over rotations: (A B) C becomes (A C) B.

An elimination order says nothing of how a clique's tables are paired, and a poor pairing stores a table
as large as the clique. A rotation changes one table only, so its gain takes a few operations on bit sets.
"""

from __future__ import annotations

import math
import random
from collections.abc import Sequence
from functools import cache

from ppl.infer.elimination.kernels.tree import Merge, Tree

STORING = 4  # a cell that is stored takes as long as this many products
_CELLS_PER_MOVE = 1500  # the search takes about as long as the arithmetic that it hopes to save
_FEWEST_MOVES = 2000
_MOST_MOVES = 150_000
_MOST_ROUNDS = 1500  # in each of which every merge gets one move
_ROUNDS_PER_MERGE = 30
_HOPELESS = 1e13  # products
_HEAVIEST = 300  # merges: the others cost too little to matter
_FIRST_TEMPERATURE = 0.15


def rotate(tree: Tree, repeats: float) -> bool:
    """Change the tree in place, if it is large enough to repay the search, and say whether it has. Its roots stay."""
    moves = int(min(_MOST_MOVES, tree.work * repeats / _CELLS_PER_MOVE))
    if moves <= _FEWEST_MOVES or tree.work > _HOPELESS:
        return False
    by_work = sorted(tree.merges, key=lambda merge: -tree.cells(tree.union(merge)))
    heavy = by_work[:_HEAVIEST]
    variables = sorted({variable for merge in heavy for variable in tree.union(merge)})
    bit = {variable: 1 << n for n, variable in enumerate(variables)}
    masks = {}
    for merge in heavy:
        for table in (merge.a, merge.b, merge.out):
            masks[table] = sum(bit[variable] for variable in tree.scopes[table])
    merges = {merge.out: merge for merge in heavy}
    sizes = [tree.sum_product.sizes[variable] for variable in variables]
    rounds = min(moves // len(heavy), _MOST_ROUNDS, _ROUNDS_PER_MERGE * len(heavy))
    if not _anneal(merges, masks, sizes, rounds):
        return False

    for out in merges:
        tree.scopes[out] = tuple(variable for variable in variables if masks[out] & bit[variable])
    tree.merges = [merges.get(merge.out, merge) for merge in tree.merges]
    tree.cliques = [tuple(sorted(tree.union(merge))) for merge in tree.merges]
    tree.work = sum(tree.cells(clique) for clique in tree.cliques)
    return True


def _anneal(merges: dict[int, Merge], masks: dict[int, int], sizes: Sequence[int], rounds: int) -> bool:
    """Leave the cheapest tree that is seen in `merges` and `masks`, and say whether it is cheaper than the first.

    `merges` has the merge that makes each product, and `masks` each table's scope, with a bit for each of `sizes`.
    """

    @cache
    def cells(mask: int) -> int:
        if not mask:
            return 1
        highest = mask.bit_length() - 1
        return sizes[highest] * cells(mask ^ (1 << highest))

    def cost(a: int, b: int, c: int, product: int) -> int:
        """The work of (A B) C, from the masks of those tables and of A B."""
        return cells(a | b) + cells(product | c) + STORING * cells(product)

    rng = random.Random(0)
    gain = best_gain = 0
    best_merges = dict(merges)
    best_masks = dict(masks)
    for n in range(rounds):
        temperature = _FIRST_TEMPERATURE * (1 - n / rounds) ** 2
        for out in merges:
            inner, c, _, maximise = merges[out]
            if inner not in merges or (c in merges and rng.random() < 0.5):
                inner, c = c, inner
            if inner not in merges or merges[inner].maximise != maximise:  # sums stay below maxima
                continue
            a, b, _, _ = merges[inner]
            if rng.random() >= 0.5:
                a, b = b, a
            # A C keeps the variables that B or the tables above still need.
            rotated = (masks[a] | masks[c]) & (masks[b] | masks[out])
            old = cost(masks[a], masks[b], masks[c], masks[inner])
            new = cost(masks[a], masks[c], masks[b], rotated)
            if new <= old or math.log(new / old) < temperature * rng.expovariate(1):
                merges[inner] = Merge(a, c, inner, maximise)
                merges[out] = Merge(inner, b, out, maximise)
                masks[inner] = rotated
                gain += old - new
        if gain > best_gain:
            best_gain = gain
            best_merges = dict(merges)
            best_masks = dict(masks)
    merges.update(best_merges)
    masks.update(best_masks)
    return best_gain > 0
