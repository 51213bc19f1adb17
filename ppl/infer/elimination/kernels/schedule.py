"""Write a contraction tree out as steps for the kernel: forwards for the sum, backwards for marginals.

With Z the sum and T any table of the tree, T * dZ/dT is the unnormalised marginal over T's variables.
For C = A * B the adjoints are dA = dC * B and dB = dC * A, which are contractions again.

One schedule runs many *iterations* (slices of a chain, or groups of independent rows), and each
iteration holds several rows side by side as *lanes*, the innermost axis of every table that varies.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from ppl.infer.elimination.kernels import steps as s
from ppl.infer.elimination.kernels.loops import nest
from ppl.infer.elimination.kernels.steps import Loop, Semiring
from ppl.infer.elimination.kernels.tree import UNIT, Merge, Scope, Tree

#: The axis of the lanes, which counts as one more variable.
LANE = -1


class Schedule:
    """The steps of a tree's passes, and the tables that they need. The tree's own tables keep their numbers."""

    def __init__(
        self,
        tree: Tree,
        semiring: Semiring,
        lanes: int,
        laned: Sequence[bool],
        wanted: Sequence[Scope],
        traced: bool,
        pooled: Sequence[int] = (),
    ) -> None:
        """`laned` says which blocks differ between lanes, and `wanted` has the scopes of the marginals.

        `traced` keeps what a trace back will need. `pooled` are leaves that never change, whose marginals are wanted
        only as a sum over the iterations.
        """
        self.tree = tree
        self.semiring = semiring
        self.lanes = lanes
        self.scopes = list(tree.scopes)
        #: Whether each table differs between lanes.
        self.laned = _laned_tables(tree, laned)
        self._steps: list[list[int]] = []
        self._loops: list[Loop] = []
        self._work: list[int] = []

        result = tree.scopes[tree.root]
        #: The result for each value of the kept variables. In a chain, the factor by which a slice changed it.
        self.scales = self._new_table(tree.sum_product.kept)
        #: The result divided by its scales. In a chain, that is what comes into the next slice.
        self.carry = self._new_table(result) if tree.incoming is None else tree.incoming
        #: How much each cell of the normalised result counts in the marginals.
        self.weights = self._new_table(result)
        self._forward()
        self.forward_steps = len(self._steps)

        self.marginals = [self._new_table(scope) for scope in wanted]
        #: For each pooled leaf, the sum of its adjoints.
        self.sums = {leaf: self._new_table(self.scopes[leaf]) for leaf in pooled}
        #: For each table that the backward pass reaches, the table that holds dZ/dT.
        self.adjoints: dict[int, int] = {}
        if wanted:
            self._backward(wanted)
        #: The tables that are kept for every iteration.
        self.taped = self._taped_tables(traced)

        self.steps = np.array(self._steps, dtype=np.int64)
        self.loops = np.array(self._loops, dtype=np.int64).reshape(-1, len(Loop._fields))
        #: The multiply-adds up to the end of each step.
        self.work = np.cumsum(self._work)
        self.sizes = np.array([self.size(table) for table in range(len(self.scopes))])

    def size(self, table: int) -> int:
        """The numbers that a table holds in one iteration."""
        cells = self.tree.cells(self.scopes[table])
        return cells * self.lanes if self.laned[table] else cells

    def strides(self, table: int) -> dict[int, int]:
        """A table's stride along each of its variables, and along LANE."""
        strides = {}
        stride = 1
        if self.laned[table]:
            strides[LANE] = 1
            stride = self.lanes
        sizes = self.tree.sum_product.sizes
        for variable in reversed(self.scopes[table]):
            strides[variable] = stride
            stride *= sizes[variable]
        return strides

    @cached_property
    def choices(self) -> list[Merge]:
        """The merges that remove a variable, at each of which a trace back must choose its value."""
        tree = self.tree
        return [merge for merge in tree.merges if not tree.union(merge).issubset(tree.scopes[merge.out])]

    def removed(self, merge: Merge) -> list[int]:
        """The variables that a merge sums or maximises out."""
        held = self.strides(merge.a) | self.strides(merge.b)
        return [variable for variable in held if variable != LANE and variable not in self.scopes[merge.out]]

    @property
    def links(self) -> list[tuple[int, int]]:
        """In a chain: each variable of the slice after, with the variable of this one that has the same value."""
        sum_product = self.tree.sum_product
        links = list(sum_product.carried)
        if sum_product.chained:
            links += [(variable, variable) for variable in sum_product.kept]
        return links

    def _forward(self) -> None:
        """Compute each product from the leaves to the root, and normalise the root."""
        tree = self.tree
        sum_product = tree.sum_product
        for a, b, out, maximise in tree.merges:
            self._contract(out, a, b, maximise)
        step = self._scale(s.SCALE, self.carry, tree.root, self.scales, len(sum_product.kept))
        step[s.OTHER] = tree.watched
        step[s.WATCHED_CELLS] = self.size(tree.watched)
        step[s.CHAINED] = sum_product.chained
        step[s.MAXIMISE] = any(variable in sum_product.maximised for variable in sum_product.carried_out)

    def _backward(self, wanted: Sequence[Scope]) -> None:
        """Pass adjoints from the root towards the leaves, and read each marginal off a table on the way."""
        tree = self.tree
        sources: dict[int, list[int]] = {}  # for some tables, the marginals to be read off them
        for marginal, table in zip(self.marginals, _smallest_holders(tree, wanted), strict=True):
            sources.setdefault(table, []).append(marginal)
        needed = self._needing_adjoints(sources)
        self._spare = self._new_table(())

        self.adjoints[tree.root] = self._new_table(tree.scopes[tree.root])
        step = self._scale(s.UNSCALE, self.adjoints[tree.root], self.weights, self.scales, len(tree.sum_product.kept))
        step[s.OTHER] = tree.root
        self._read_marginals(tree.root, sources)

        for a, b, out, _ in reversed(tree.merges):
            small, large = sorted((a, b), key=self.size)
            operands = ((small, large), (large, small))
            for table, other in operands:
                if table in self.sums:
                    step = self._contract(self.sums[table], self.adjoints[out], other)
                    step[s.CLEAR] = s.KEEP
            for table, other in operands:
                if table not in needed:
                    continue
                # The larger operand is not read again, so its adjoint can take its place.
                if table == large and table not in sources and self._may_overwrite(table):
                    self.adjoints[table] = table
                else:
                    self.adjoints[table] = self._new_table(self.scopes[table])
                self._contract(self.adjoints[table], self.adjoints[out], other)
                self._read_marginals(table, sources)

    def _needing_adjoints(self, sources: dict[int, list[int]]) -> set[int]:
        """The tables on the way from the root to a marginal's source, a pooled leaf or the slice before."""
        needed = set(sources)
        if self.tree.incoming is not None:
            needed.add(self.tree.incoming)
        for a, b, out, _ in self.tree.merges:
            if a in needed or b in needed or a in self.sums or b in self.sums:
                needed.add(out)
        return needed - {UNIT}

    def _may_overwrite(self, table: int) -> bool:
        """Whether a table is a product that each iteration computes afresh, with a cell for each lane."""
        is_product = table >= self.tree.merges[0].out
        return is_product and self.laned[table] and not self.tree.sum_product.chained

    def _read_marginals(self, table: int, sources: dict[int, list[int]]) -> None:
        """Sum a table times its adjoint down to each marginal that it is the source of."""
        # Where it is cheap, a marginal is normalised again, so that a sure value has exactly 1.
        normalise = self.semiring == Semiring.LOG if self.tree.sum_product.chained else not self.sums
        for marginal in sources.get(table, ()):
            self._contract(marginal, table, self.adjoints[table])
            if normalise:
                self._scale(s.SCALE, marginal, marginal, self._spare, 0)

    def _taped_tables(self, traced: bool) -> set[int]:
        """The results, and the products that are read once the forward pass has ended all its iterations."""
        tree = self.tree
        taped = {self.scales, *self.marginals}
        if self.marginals and tree.sum_product.chained:
            taped.add(tree.root)
            for step in self._steps[self.forward_steps :]:
                taped.update(table for table in (step[s.A], step[s.B]) if table < len(tree.scopes))
        if traced:
            for merge in self.choices:
                taped.update((merge.a, merge.b))
        last_leaf = len(tree.sum_product.leaves)
        return {table for table in taped if table > last_leaf}

    def _new_table(self, scope: Scope) -> int:
        self.scopes.append(scope)
        self.laned.append(True)
        return len(self.scopes) - 1

    def _new_step(self, kind: int, c: int, a: int, b: int, work: int) -> list[int]:
        step = [0] * s.WIDTH
        step[s.KIND] = kind
        step[s.C] = c
        step[s.A] = a
        step[s.B] = b
        self._steps.append(step)
        self._work.append(work)
        return step

    def _contract(self, out: int, a: int, b: int, maximise: bool = False) -> list[int]:
        """Add the step that multiplies `a` and `b`, and sums out the variables that `out` lacks."""
        in_out = self.strides(out)
        in_a = self.strides(a)
        in_b = self.strides(b)
        sizes = self.tree.sum_product.sizes
        axes = []
        work = 1
        for variable in in_out | in_a | in_b:
            length = self.lanes if variable == LANE else sizes[variable]
            axes.append((length, in_out.get(variable, 0), in_a.get(variable, 0), in_b.get(variable, 0)))
            work *= length
        loops = nest(tuple(axes), self.semiring != Semiring.LOG)
        if loops.swapped:
            a, b = b, a

        step = self._new_step(loops.kind, out, a, b, work)
        step[s.MAXIMISE] = maximise
        step[s.INNER : s.FIRST_LOOP] = loops.inner + loops.reduce + loops.middle
        step[s.FIRST_LOOP] = len(self._loops)
        self._loops += loops.outer
        step[s.LAST_LOOP] = len(self._loops)
        if loops.adds:
            step[s.CLEAR] = self.size(out)
        return step

    def _scale(self, kind: int, out: int, table: int, scales: int, row_variables: int) -> list[int]:
        """Add a step that divides each row of a table by its scale. The first few variables pick the row."""
        scope = self.scopes[out]
        step = self._new_step(kind, out, table, scales, self.size(out))
        step[s.ROWS] = self.tree.cells(scope[:row_variables])
        step[s.CELLS] = self.tree.cells(scope[row_variables:])
        step[s.LANES] = self.lanes
        return step


def _laned_tables(tree: Tree, laned_blocks: Sequence[bool]) -> list[bool]:
    """Whether each of a tree's tables differs between lanes. A product does if either operand does."""
    laned = [False]  # the unit
    for differs, block in zip(laned_blocks, tree.sum_product.blocks, strict=True):
        laned += [differs] * len(block)
    if tree.incoming is not None:
        laned.append(True)
    for a, b, out, _ in tree.merges:
        laned.append(laned[a] or laned[b] or out == tree.root)
    return laned


def _smallest_holders(tree: Tree, wanted: Sequence[Scope]) -> list[int]:
    """For each scope, the smallest table that has all its variables, and of those the nearest to the root."""
    root_first = reversed(range(len(tree.scopes)))
    holders: dict[int, list[int]] = {}
    for table in sorted(root_first, key=tree.table_cells):
        for variable in tree.scopes[table]:
            holders.setdefault(variable, []).append(table)

    def smallest(scope: Scope) -> int:
        if not scope:
            return tree.root
        candidates = min((holders[variable] for variable in scope), key=len)
        return next(table for table in candidates if set(scope).issubset(tree.scopes[table]))

    return [smallest(scope) for scope in wanted]
