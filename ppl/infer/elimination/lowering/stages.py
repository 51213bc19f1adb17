"""Turn each region into a sum of products for the eliminator, and cost it."""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from ppl.infer.elimination.kernels.contraction import contract
from ppl.infer.elimination.kernels.tree import Scope, SumProduct, Tree
from ppl.infer.elimination.lowering.factors import Factor, FactorGraph, Goal, Variable
from ppl.infer.elimination.lowering.regions import Region
from ppl.infer.elimination.lowering.unrolling import Block, Numbering, Unrolling
from ppl.infer.elimination.lowering.width import require_narrow
from ppl.infer.log_joint import seen
from ppl.ir import expr as ir
from ppl.ir.layout import labels_at
from ppl.ir.placeholders import AlwaysCopied
from ppl.ir.traversal import walk
from ppl.runtime.sorting import distinct

_EVALUATION = 30  # a cell of a table takes about as long to compute as this many products
_MOST_REPEATS = 4**7  # more would not make a longer search for an order pay


class PresentCells(NamedTuple):
    """Those of a model variable's unrolled cells that were neither sliced out nor pruned."""

    #: Their places among all its unrolled cells, in C order.
    present: np.ndarray
    #: The variable of the sum-product that each of them is.
    variables: np.ndarray


@dataclass(eq=False)
class Stage(AlwaysCopied):
    """One row, or one step of one row, of a region, as a sum of products.

    The blocks of its `sum_product` are those of the factors, then one for each child's message, and then the marks.
    """

    region: Region
    numbering: Numbering
    blocks: list[Block]
    children: list[Stage]
    #: Single variables whose evidence is marked straight into a block of indicators.
    marked: list[Variable]
    #: The number that `numbering` gives each variable of the sum-product.
    numbers: np.ndarray
    sum_product: SumProduct
    #: For each of the region's own variables, by name.
    cells: dict[str, PresentCells]
    tree: Tree = field(init=False)

    #: The scopes whose marginals are wanted. Their cells lie end to end, in `width` columns.
    wanted: list[Scope] = field(default_factory=list)
    width: int = 0
    #: The first column of each variable's name, of each probe's block, and of each child.
    columns: dict[Hashable, int] = field(default_factory=dict)
    #: The probes whose marginals are only added up, with the scope of each table. Those scopes are wanted last.
    statistics: dict[Block, Sequence[Scope]] = field(default_factory=dict)
    #: In a plan that holds for any values: the normaliser of each field, and how many times it divides the result.
    divisors: list[tuple[Stage, int]] = field(default_factory=list)

    @cached_property
    def rows(self) -> int:
        return math.prod(index.size for index in self.region.batch)

    @cached_property
    def steps(self) -> int:
        return self.region.time.size if self.region.time else 1

    @property
    def repeats(self) -> int:
        """How often the tree is run, to within a factor of two, so that one tree serves for many lengths."""
        runs = self.rows * self.steps
        rounded = _MOST_REPEATS
        while rounded > 2 * runs:
            rounded //= 4
        return rounded

    @property
    def work(self) -> float:
        """The multiply-adds of contracting the tables, and the worth in time of computing them."""
        entries = 0.0
        for block in self.blocks:
            expr = block.factor.expr
            terms = max((part.index.size for part in walk(expr) if isinstance(part, ir.Reduce)), default=1)
            copies = math.prod(index.size for index in self.region.folded if index in expr.free)
            entries += min(block.entries * terms, 1e300) * copies
        passes = 3 if self.wanted else 1  # the pass back has two contractions for each that goes forwards
        return passes * self.tree.work * self.rows * self.steps + _EVALUATION * entries

    @property
    def only_multiplies(self) -> bool:
        """Whether it has no table of its own, and each of its children sends it one number."""
        return bool(self.children) and not (self.blocks or self.sum_product.sizes or self.region.folded)

    def all(self) -> Iterator[Stage]:
        """This stage and all below it, parents first."""
        yield self
        for child in self.children:
            yield from child.all()

    def factor_scopes(self) -> Iterator[tuple[Block, Sequence[Scope]]]:
        """Each block of a factor, with the scopes of its tables."""
        return zip(self.blocks, self.sum_product.blocks, strict=False)

    def child_scopes(self) -> Iterator[tuple[Stage, Scope]]:
        """Each child, with the scope of its message."""
        for n, child in enumerate(self.children, len(self.blocks)):
            (scope,) = self.sum_product.blocks[n]
            yield child, scope

    def probe_blocks(self, probe: int) -> list[Block]:
        return [block for block in self.blocks if block.factor.probe == probe]

    def want(self, key: Hashable, scopes: Sequence[Scope]) -> None:
        """Ask for the marginals over some scopes, in the next columns."""
        self.columns[key] = self.width
        self.wanted += scopes
        for scope in scopes:
            self.width += math.prod(self.sum_product.sizes[variable] for variable in scope)

    def want_nothing(self) -> None:
        self.wanted = []
        self.columns = {}
        self.width = 0

    def owner(self, variable: int) -> Variable:
        """The model's variable, of which one of the sum-product's is a cell."""
        return self.numbering.describe(int(self.numbers[variable])).variable

    def label(self, variable: int) -> str:
        """A variable of the sum-product, as the user would write its cell."""
        owner, cell, lag = self.numbering.describe(int(self.numbers[variable]))
        unrolled = self.numbering.axes(owner)
        positions = np.unravel_index(cell, [index.size for index in unrolled])
        labels = dict(zip(unrolled, labels_at(unrolled, positions), strict=True))
        subscripts = []
        for index in owner.axes:
            if index in labels:
                subscripts.append(str(labels[index]))
            elif not index.name.startswith("`"):  # which is the mark of a name that the user did not write
                plate = index.name.partition("`")[0]
                subscripts.append(f"{plate}-{lag}" if lag and index is self.region.time else plate)

        text, _, role = owner.name.removeprefix("`").partition("`")
        if role:
            text += f"<{role.rstrip('0123456789')}>"
        if subscripts:
            text += f"[{', '.join(subscripts)}]"
        return text


def lower_region(
    model: FactorGraph, region: Region, goal: Goal, arrays: Mapping[str, Any] | None, limit: float
) -> Stage:
    """The stage of the outermost region, with those inside it as its children. No clique may pass `limit` cells.

    With `arrays`, the stage may rely on this very evidence: it slices observed cells out and prunes by cell.
    """
    return _Lowering(model, region, goal, arrays, limit).stage(region)


def indicator(variable: Variable) -> Factor:
    """The factor that is 1 where a variable agrees with its observations, and 0 elsewhere."""
    cell = ir.Read(variable.name, variable.axes)
    observed = ir.Read(seen(variable.name), variable.axes)
    return Factor(variable.axes, ir.log_indicator(ir.Apply("matches", [observed, cell])), None)


class _Lowering:
    """What the stages of one plan share while they are made."""

    def __init__(
        self, model: FactorGraph, outermost: Region, goal: Goal, arrays: Mapping[str, Any] | None, limit: float
    ) -> None:
        self._model = model
        self._goal = goal
        self._limit = limit
        self._arrays: Mapping[str, Any] = model.graph.constants
        self._sliced: set[str] = set()
        self._pruned_region = None
        if arrays is not None:
            self._arrays = arrays
            self._sliced = set(model.observed).intersection(outermost.variables)
            self._pruned_region = outermost

    def stage(self, region: Region) -> Stage:
        """Lower a region, after those inside it."""
        children = [self.stage(child) for child in region.children]
        observed = self._observed(region)
        marked = [variable for variable in observed if not variable.axes]
        region.factors += [indicator(variable) for variable in observed if variable.axes]

        numbering = self._numbering(region, children)
        interfaces = [_interface(child, numbering) for child in children]
        blocks = self._blocks(region, numbering, interfaces)
        # For each block of the sum-product, the numbers of its tables' variables, with a row for each table.
        scopes = [block.tables.distinct for block in blocks] + [interface[None] for interface in interfaces]
        if marked:
            scopes.append(np.array([[numbering.first[variable.name]] for variable in marked]))
        numbers = _numbers_in_use(scopes, numbering, region)

        sum_product = _sum_product(region, numbering, numbers, scopes)
        variables = self._model.variables
        cells = {name: _present_cells(numbering.numbers(variables[name]), numbers) for name in region.variables}
        stage = Stage(region, numbering, blocks, children, marked, numbers, sum_product, cells)
        self._want_marginals(stage)
        stage.tree = contract(sum_product, stage.repeats, self._limit, self._first_in_order(stage))
        return stage

    def _observed(self, region: Region) -> list[Variable]:
        """The region's variables whose evidence enters as an indicator."""
        names = set(region.variables) - self._sliced
        return [self._model.variables[name] for name in self._model.observed if name in names]

    def _numbering(self, region: Region, children: Sequence[Stage]) -> Numbering:
        """Number the region's own variables, and those further out that it or its children read."""
        read = set(region.variables)
        for factor in region.factors:
            read |= factor.expr.names
        for child in children:
            read.update(child.owner(variable).name for variable in child.sum_product.kept)
        return Numbering(self._model, region, [name for name in self._model.variables if name in read])

    def _blocks(self, region: Region, numbering: Numbering, interfaces: Sequence[np.ndarray]) -> list[Block]:
        """Unroll the region's factors. A corner of large plates goes first, since it may be too wide by itself."""
        variables = self._model.variables
        asked = {*self._goal.marginals, *self._goal.maximise}
        needed = None
        if region is self._pruned_region and any(variables[name].axes for name in set(region.variables) - asked):
            needed = [numbering.numbers(variables[name]) for name in region.variables if name in asked]
            needed += interfaces

        unrolling = Unrolling(self._model, region, numbering, self._sliced, self._arrays)
        for corner in (True, False) if unrolling.has_corner else (False,):
            blocks = list(unrolling.blocks(needed, corner))
            if not self._goal.order:  # the user's order may beat any that a search finds
                require_narrow(self._model, numbering, blocks, self._limit)
        return blocks

    def _want_marginals(self, stage: Stage) -> None:
        """Ask for the marginals of the goal's variables and probes, and of what a child needs in order to find its."""
        for name in self._goal.marginals:
            if name in stage.cells:
                stage.want(name, [(variable,) for variable in stage.cells[name].variables.tolist()])
        for block, scopes in stage.factor_scopes():
            if block.factor.probe is not None:
                stage.want(block, scopes)
        for child, scope in stage.child_scopes():
            if child.wanted and scope:
                stage.want(child, [scope])

    def _first_in_order(self, stage: Stage) -> list[int]:
        """The variables that the user's order names: all the cells of `x`, or the one of `x[2]`."""
        first = []
        for name in self._goal.order:
            for variable in range(len(stage.numbers)):
                is_the_cell = name.endswith("]") and name.replace('"', "") == stage.label(variable)
                if is_the_cell or name == stage.owner(variable).name:
                    first.append(variable)
        return first


def _interface(child: Stage, numbering: Numbering) -> np.ndarray:
    """The numbers that a child's kept variables have in its parent."""
    numbers = []
    for kept in child.sum_product.kept:
        variable, cell, _ = child.numbering.describe(int(child.numbers[kept]))
        numbers.append(numbering.first[variable.name] + cell)
    return np.array(numbers, dtype=np.intp)


def _numbers_in_use(scopes: Sequence[np.ndarray], numbering: Numbering, region: Region) -> np.ndarray:
    """In order, the numbers that some table holds, or that a chain must carry."""
    numbers = distinct(np.concatenate([np.zeros(0, np.intp), *[block.ravel() for block in scopes]]))
    if region.time is None:
        return numbers
    # A cell that is read three steps on must be carried through the two steps between.
    with_lags_between: set[int] = set()
    for number in numbers.tolist():
        lag = numbering.describe(number).lag
        with_lags_between.update(range(number - lag, number + 1))
    return np.array(sorted(with_lags_between), dtype=np.intp)


def _sum_product(region: Region, numbering: Numbering, numbers: np.ndarray, scopes: Sequence[np.ndarray]) -> SumProduct:
    """The sum-product whose variables are the places in `numbers`."""
    owners = [numbering.variables[n] for n in numbering.owners(numbers)]
    inside = set(region.variables)
    carried = []
    if region.lag:
        # A cell's lags have consecutive numbers, and what has lag 0 in this step has lag 1 in the next.
        carried = [(n, n - 1) for n, number in enumerate(numbers.tolist()) if numbering.describe(number).lag]
    blocks = []
    for block in scopes:
        blocks.append([tuple(scope) for scope in np.searchsorted(numbers, block).tolist()])
    return SumProduct(
        sizes=[owner.domain.size for owner in owners],
        blocks=blocks,
        kept=tuple(n for n, owner in enumerate(owners) if owner.name not in inside),
        carried=carried,
        chained=region.time is not None,
        maximised={n for n, owner in enumerate(owners) if owner.maximised},
    )


def _present_cells(candidates: np.ndarray, numbers: np.ndarray) -> PresentCells:
    """Find the numbers of a variable's cells among those that are in use."""
    places = np.searchsorted(numbers, candidates)
    present = np.flatnonzero(np.append(numbers, -1)[places] == candidates)
    return PresentCells(present, places[present])
