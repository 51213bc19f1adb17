"""The search for cut-offs: work on the windows, widen those whose tails may hold too much, and work again.

Each connected part of the network is widened by itself. Before anything is computed, a round is held to the budget.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import TypeVar

import numpy as np

from ppl.errors import Error, Unsupported, as_written, show_bytes
from ppl.infer.counts.kernels.passes import Propagation
from ppl.infer.counts.kernels.potentials import Table
from ppl.infer.counts.kernels.tree import Clique, Kind, Outline, TooWide, junction_tree
from ppl.infer.counts.lowering.cells import Factor, Network, Place
from ppl.infer.counts.lowering.first_guess import first_guesses
from ppl.infer.counts.lowering.formulas import is_fault
from ppl.infer.counts.lowering.tables import Tabulated, log_weight, outline, tabulate
from ppl.infer.counts.readings import Reading
from ppl.infer.counts.tasks import Leak, Part, Task
from ppl.infer.problem import Problem
from ppl.ir.faults import blame
from ppl.ir.order import linked
from ppl.ir.traversal import walk

AnyTask = TypeVar("AnyTask", bound=Task)

#: The work of all rounds, in entries of dense tables. That is a few seconds if an estimate would do, or else a minute.
MOST_WORK = 6e7
MOST_WORK_IF_INSISTED = 2e9
#: A plan that is long only because the data is large passes.
_WORK_PER_FACTOR = 2e4
_WIDEST_WINDOW = 1 << 21
_MOST_ROUNDS = 40
_BYTES_PER_KEPT_ENTRY = 16
_BYTES_PER_ENTRY_IN_USE = 80
_HINT = "give it a finite type such as `0..50`, or let `infer` sample it"


def connected_parts(network: Network, readings: Mapping[int, Reading]) -> list[Part]:
    """The parts that have cells. The readings come by their numbers."""
    scopes = {item.cells for item in (*network.factors, *readings.values()) if len(item.cells) > 1}
    groups = linked(range(len(network.cells)), scopes)
    parts = [Part(cells, share=len(cells) / len(network.cells)) for cells in groups]
    part_of = {cell: part for part in parts for cell in part.cells}
    prior = {id(cell.conditional) for cell in network.cells} if network.has_sparse_evidence() else set()
    for factor in network.factors:
        if factor.cells:
            part = part_of[factor.cells[0]]
            if id(factor) in prior:
                part.conditionals.add(len(part.factors))
            part.factors.append(factor)
    for number, reading in readings.items():
        if reading.cells:
            part_of[reading.cells[0]].readings[number] = reading
    return parts


class Search:
    """The windows of a network's cells, as they are widened."""

    def __init__(self, problem: Problem, network: Network) -> None:
        self._problem = problem
        self._network = network
        if not network.has_sparse_evidence():  # the prior's bound needs every value that the prior can give
            for cell, limits in network.limits:
                network.narrow(cell, limits)
        self.windows, self.reaches = first_guesses(network)
        #: The cliques of each part in its latest round, and the most memory that any round has taken.
        self.cliques: dict[Part, list[Clique]] = {}
        self.bytes = 0.0
        self._work = 0.0
        self._most_work = MOST_WORK if problem.limits_work else MOST_WORK_IF_INSISTED
        self._most_work += _WORK_PER_FACTOR * len(network.factors)

    def settle(self, tasks: Sequence[AnyTask]) -> Sequence[AnyTask]:
        """Attempt some tasks, each until it has no leak."""
        pending = tasks
        for _ in range(_MOST_ROUNDS):
            self._plan(pending)
            tables = iter(tabulate([factor for task in pending for factor in task.part.factors], self.windows))
            pending = [task for task in pending if not self._attempt(task, tables)]
            if not pending:
                return tasks
            if self._problem.limits_work and (heavy := [task for task in pending if task.has_heavy_tail]):
                raise self._past_budget(heavy, "as its tail falls too slowly")
        raise self._past_budget(pending, f"within {_MOST_ROUNDS} rounds of widening")

    def constant_factors(self) -> Iterator[tuple[Place, float]]:
        """The log weight of each factor that has no unknown cell."""
        factors = [factor for factor in self._network.factors if isinstance(factor, Factor) and not factor.cells]
        for factor, table in zip(factors, tabulate(factors, {}), strict=True):
            if table.faults is not None and table.faults.any():
                raise self._fault(factor, [])
            yield factor.place, float(table.potential.at({}))

    # The budget

    def _plan(self, tasks: Sequence[Task]) -> None:
        kept = 0.0
        largest = 0.0
        for task in tasks:
            outlines = [outline(factor, self.windows) for factor in task.part.factors]
            try:
                cliques = self.cliques[task.part] = task.plan(outlines, self.windows)
            except TooWide:
                raise self._past_budget([task], "as too many cells depend on each other") from None
            tables = sum(self._entries(each.cells) for each in outlines if each.kind is Kind.TABLE)
            self._work += tables + sum(clique.work(self.windows) for clique in cliques)
            kept += tables + sum(self._entries(clique.separator) for clique in set(cliques))
            largest = max(largest, *(clique.entries(self.windows) for clique in cliques))

        self.bytes = max(self.bytes, _BYTES_PER_KEPT_ENTRY * kept + _BYTES_PER_ENTRY_IN_USE * largest)
        widest = max((self.windows[cell].size for task in tasks for cell in task.part.cells), default=0)
        if self._work > self._most_work or (widest > _WIDEST_WINDOW and self._problem.limits_work):
            raise self._past_budget(tasks, "within the budget of work")
        if self.bytes > self._problem.memory:
            raise self._past_budget(tasks, f"within the budget of {show_bytes(self._problem.memory)}")

    def _entries(self, cells: Sequence[int]) -> float:
        return math.prod(float(self.windows[cell].size) for cell in cells)

    def _past_budget(self, tasks: Sequence[Task], limit: str) -> Unsupported:
        """The refusal, which names the random cell with the widest window."""
        cells = [cell for task in tasks for cell in task.part.cells]
        widest = max(cells, key=lambda cell: (self._network.cells[cell].is_random, self.windows[cell].size))
        place = self._network.cells[widest].place
        message = f"`{as_written(place.name)}` cannot be summed out to a known error {limit}"
        return Unsupported(message, place.span, _HINT)

    # One round

    def _attempt(self, task: Task, all_tables: Iterator[Tabulated]) -> bool:
        """Make one attempt with the next tables, and tell whether it stands."""
        tables = [next(all_tables) for _ in task.part.factors]
        leaks = list(self._unbounded_tails(task.part, tables))
        leaks = leaks or task.attempt([table.potential for table in tables], self.windows)
        if not leaks:
            self._require_no_fault(task.part, tables)
        growths: dict[tuple[int, bool], int] = {}
        for cell, is_upper, growth in leaks:
            growths[cell, is_upper] = max(growth, growths.get((cell, is_upper), 0))
        for (cell, is_upper), growth in growths.items():
            below, above = (0, growth) if is_upper else (growth, 0)
            self.windows[cell] = self.windows[cell].widened(below, above)
        return not leaks

    def _unbounded_tails(self, part: Part, tables: Sequence[Tabulated]) -> Iterator[Leak]:
        """Where a weight has no bound, only listing the whole of a tail can help."""
        for factor, table in zip(part.factors, tables, strict=True):
            if table.is_bounded:
                continue
            lengths = {}
            for cell in factor.cells:
                window = self.windows[cell]
                lengths[cell, False] = window.first - window.least
                lengths[cell, True] = window.greatest - window.last
            finite = [Leak(*tail, int(length)) for tail, length in lengths.items() if 0 < length < _WIDEST_WINDOW]
            if not finite:
                message = f"no bound is known on the weight of `{as_written(factor.place.name)}` beyond a cut-off"
                raise Unsupported(message, factor.place.span, "give the counts that it reads a finite type")
            yield from finite

    # Faults

    def _require_no_fault(self, part: Part, tables: Sequence[Tabulated]) -> None:
        """An invalid argument is an error if the rest of the model gives it any probability."""
        masks = {number: table.faults for number, table in enumerate(tables) if table.faults is not None}
        if not masks:
            return
        potentials = [table.potential for table in tables]
        for number, mask in masks.items():
            table = potentials[number]
            assert isinstance(table, Table)
            potentials[number] = table._replace(logs=np.where(mask, 0.0, table.logs))
        outlines: list[Outline] = [outline(factor, self.windows) for factor in part.factors]
        tree = junction_tree(outlines, [outlines[number].cells for number in masks])
        propagation = Propagation(tree, potentials, self.windows, inside=True)
        if propagation.log_total == -math.inf:
            return
        marginals = propagation.marginals()
        for number, mask in masks.items():
            factor = part.factors[number]
            assert isinstance(factor, Factor)
            for states in np.argwhere(mask & (marginals[factor.cells] > -np.inf))[:1]:
                origins = [self.windows[cell].origin for cell in factor.cells]
                raise self._fault(factor, states + origins)

    def _fault(self, factor: Factor, values: Sequence[float] | np.ndarray) -> Error:
        """The error of an invalid argument. What has gone wrong in a read is left for a sampler to trace."""
        form, _, numbers = factor.formula
        if any(is_fault(inner) for part in form.parts for inner in walk(part)):
            return Unsupported(f"`{as_written(factor.place.name)}` reads a cell that has no value", factor.place.span)
        scope = form.scope([float(value) for value in values], numbers)
        return blame(log_weight(form, factor.role), scope, True, self._problem.graph.nodes, factor.place.span)
