"""Variable elimination as a tree of pairwise contractions.

Eliminating a variable multiplies the tables that hold it, two at a time, and sums it out in the last
product. So only separators are stored, never cliques. This is a junction tree with binary nodes:
running it backwards, as reverse-mode differentiation does, gives every marginal.

This file does what `textbook/variable_elimination.py` does, but with scopes alone. The numbers come later.
"""

from __future__ import annotations

import itertools
import math
from collections import defaultdict
from collections.abc import Sequence

from ppl.infer.elimination.kernels.axes import order_axes
from ppl.infer.elimination.kernels.ordering import elimination_order
from ppl.infer.elimination.kernels.rotation import rotate
from ppl.infer.elimination.kernels.tree import UNIT, Merge, Scope, SumProduct, Tree

#: The multiply-adds of all a tree's runs, past which the search for it gets no longer.
MOST_AT_STAKE = 3e8
_VAST = 1 << 30  # cells
_LARGEST_SEARCHED_BUCKET = 20  # tables
_SMALLEST_TRIED = 6  # tables of a bucket, among which the cheapest pair is sought


def contract(sum_product: SumProduct, repeats: int = 1, limit: float = math.inf, first: Sequence[int] = ()) -> Tree:
    """The tree that `search_tree` finds, with its merges and its axes in the order that a schedule wants."""
    tree = search_tree(sum_product, repeats, limit, first)
    if not math.isinf(tree.work):
        _renumber(tree)
        order_axes(tree)
    return tree


def search_tree(sum_product: SumProduct, repeats: float, limit: float, first: Sequence[int] = ()) -> Tree:
    """Search for an elimination order that starts with the variables in `first`, and build its tree.

    The search takes about as long as the tree's `repeats` would. If a clique has more than `limit` cells, the tree
    ends with that clique and has infinite work.
    """
    tree = _given_tables(sum_product)
    scopes = [*tree.scopes, sum_product.result]
    widest = max(scopes, key=tree.cells)
    if tree.cells(widest) > limit:
        tree.cliques = [widest]
        tree.work = math.inf
        return tree
    if tree.cells(widest) >= _VAST:
        repeats = 0  # no order makes that table smaller, so the first will do

    pool = _Pool(tree)
    for variable in elimination_order(sum_product.sizes, scopes, pool.phases(first), repeats, limit):
        bucket = pool.bucket(variable)
        if not bucket:  # it was summed out along with another
            continue
        clique = _joint_scope(tree, bucket)
        tree.cliques.append(clique)
        if tree.cells(clique) > limit:
            tree.work = math.inf
            return tree
        pool.eliminate(variable, bucket)

    is_rotated = not first and rotate(tree, repeats)
    pool.multiply_rest()
    _end_with_result(tree)
    if is_rotated:  # a product may now come before its operand
        _renumber(tree)
    return tree


def _given_tables(sum_product: SumProduct) -> Tree:
    """A tree with no merges yet."""
    tree = Tree(sum_product, [(), *sum_product.leaves])
    if sum_product.chained:
        tree.incoming = len(tree.scopes)
        tree.scopes.append(sum_product.kept + sum_product.carried_in)
    return tree


def _joint_scope(tree: Tree, tables: Sequence[int]) -> Scope:
    return tuple(sorted({variable for table in tables for variable in tree.scopes[table]}))


class _Pool:
    """The tables that have not been multiplied into another yet. Each product is added to the tree."""

    def __init__(self, tree: Tree) -> None:
        self._tree = tree
        self._result = set(tree.sum_product.result)
        self._maximised = set(tree.sum_product.maximised)
        self._first_product = len(tree.scopes)
        self._tables = set(range(1, len(tree.scopes)))
        #: For each variable, the tables of the pool that hold it.
        self._holders: dict[int, set[int]] = defaultdict(set)
        for table, scope in enumerate(tree.scopes):
            for variable in scope:
                self._holders[variable].add(table)

    def phases(self, first: Sequence[int]) -> list[set[int]]:
        """The variables to eliminate, as sets that go one after another. Sums must come before maxima."""
        eliminated = self._holders.keys() - self._result
        phases = []
        for variables in (eliminated - self._maximised, eliminated & self._maximised):
            phases += [{variable} for variable in first if variable in variables]
            phases.append(variables - set(first))
        return phases

    def bucket(self, variable: int) -> list[int]:
        """The tables that hold a variable."""
        return sorted(self._holders[variable])

    def eliminate(self, variable: int, bucket: list[int]) -> None:
        """Multiply the tables of a variable's bucket, the cheapest pair first. The last product lacks the variable."""
        bucket.sort(key=self._tree.table_cells, reverse=True)
        if len(bucket) == 1:
            bucket.append(UNIT)
        while len(bucket) > 1:
            earlier, later = _cheapest_pair(self._tree, bucket)
            b = bucket.pop(later)
            a = bucket.pop(earlier)
            bucket.append(self._multiply(a, b, variable in self._maximised))

    def multiply_rest(self) -> None:
        """Multiply into the root what elimination has left, which holds only variables of the result."""
        tree = self._tree
        last_leaf = len(tree.sum_product.leaves)
        left = sorted(sorted(self._tables), key=tree.table_cells)
        for table in left:
            if table >= self._first_product and tree.root == UNIT:
                tree.root = table
            elif table > last_leaf:
                tree.root = self._multiply(tree.root, table, maximise=False)
        before_leaves = tree.root
        for table in left:
            if table <= last_leaf:
                tree.root = self._multiply(tree.root, table, maximise=False)
        tree.watched = before_leaves if tree.sum_product.chained else tree.root

    def _multiply(self, a: int, b: int, maximise: bool) -> int:
        """Put the product of two tables in their place, less the variables that no other table holds."""
        tree = self._tree
        union = {*tree.scopes[a], *tree.scopes[b]}
        operands = {a, b}
        out = len(tree.scopes)
        scope = []
        for variable in sorted(union):
            holders = self._holders[variable]
            holders -= operands
            out_of_turn = (variable in self._maximised) != maximise  # a merge takes sums or maxima, never both
            if holders or out_of_turn or variable in self._result:
                scope.append(variable)
                holders.add(out)
        tree.scopes.append(tuple(scope))
        tree.merges.append(Merge(a, b, out, maximise))
        tree.work += tree.cells(union)
        self._tables -= operands
        self._tables.add(out)
        return out


def _cheapest_pair(tree: Tree, bucket: list[int]) -> tuple[int, int]:
    """The places of the two tables with the smallest product, among the last few, which are the small ones."""
    count = len(bucket)
    if count == 2 or count > _LARGEST_SEARCHED_BUCKET:
        return count - 2, count - 1

    def product_cells(pair: tuple[int, int]) -> int:
        earlier, later = pair
        return tree.cells({*tree.scopes[bucket[earlier]], *tree.scopes[bucket[later]]})

    places = range(count)[-_SMALLEST_TRIED:]
    return min(itertools.combinations(places, 2), key=product_cells)


def _end_with_result(tree: Tree) -> None:
    """Make the root a product whose axes are exactly those of the result."""
    result = tree.sum_product.result
    if tree.root == UNIT or set(tree.scopes[tree.root]) != set(result):
        out = len(tree.scopes)
        tree.merges.append(Merge(tree.root, UNIT, out, maximise=False))
        tree.scopes.append(result)
        tree.root = out
    tree.scopes[tree.root] = result


def _renumber(tree: Tree) -> None:
    """Put the merges in depth-first order, in which a product is used while it is still in the cache."""
    making = {merge.out: merge for merge in tree.merges}
    order = []
    stack = [tree.root]
    while stack:
        merge = making[stack.pop()]
        order.append(merge)
        stack += [table for table in (merge.a, merge.b) if table in making]
    order.reverse()

    first_product = len(tree.scopes) - len(order)
    number = {table: table for table in range(first_product)}
    number |= {merge.out: n for n, merge in enumerate(order, first_product)}
    tree.merges = [Merge(number[a], number[b], number[out], maximise) for a, b, out, maximise in order]
    tree.scopes[first_product:] = [tree.scopes[merge.out] for merge in order]
    tree.root = number[tree.root]
    tree.watched = number[tree.watched]
