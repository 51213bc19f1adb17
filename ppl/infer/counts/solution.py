"""A whole network with its cut-offs found: the evidence, the bound on the error, and the readings' posteriors."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from ppl.errors import Unsupported, as_written, listing
from ppl.infer.counts.filtering import Filtering, require_past_only
from ppl.infer.counts.kernels.tree import Layout
from ppl.infer.counts.lowering.cells import TIMELESS, Addition
from ppl.infer.counts.lowering.unrolling import Unrolling
from ppl.infer.counts.readings import Posterior, Reading
from ppl.infer.counts.search import Search, connected_parts
from ppl.infer.counts.tasks import Part, Summation, Task
from ppl.infer.elimination.conflict import explain_conflict
from ppl.infer.notices import ImpossibleRows
from ppl.infer.plan import Description
from ppl.infer.problem import Problem
from ppl.infer.result import exact_method
from ppl.ir.graph import Evidence

SUMMATION = exact_method("truncated summation")

_NAMES_SHOWN = 5
_FACTORS_TO_EXPLAIN_A_CONFLICT = 2000


class Solution:
    """Making one does all the work. The evidence may turn out to be impossible."""

    def __init__(self, unrolling: Unrolling, readings: Sequence[Reading] = (), task: type[Task] = Summation) -> None:
        self.problem = unrolling.problem
        self.network = unrolling.network
        self._readings = readings
        # A reading has a step only if its plate is filtered. One outside time is given all the evidence.
        whole = {number: reading for number, reading in enumerate(readings) if reading.place.step == TIMELESS}
        filtered = {number: reading for number, reading in enumerate(readings) if number not in whole}
        if filtered:
            steps = [cell.place.step for cell in self.network.cells]
            require_past_only([*self.network.factors, *filtered.values()], steps)

        self.search = Search(self.problem, self.network)
        self._constants = list(self.search.constant_factors())
        self.tasks = self._settled(task, connected_parts(self.network, whole))
        self._filters: Sequence[Task] = []
        if filtered:
            parts = connected_parts(self.network, filtered)
            self._filters = self._settled(Filtering, [part for part in parts if part.readings])
        #: The log evidence or, after `cases`, that of each row.
        self.log_evidence = self.log_total(self.tasks)
        self._posteriors: dict[int, Posterior] = {}
        for settled in (*self.tasks, *self._filters):
            self._posteriors |= settled.posteriors

    def _settled(self, task: type[Task], parts: Sequence[Part]) -> Sequence[Task]:
        return self.search.settle([task(part, self.search.reaches) for part in parts])

    def log_total(self, tasks: Sequence[Task]) -> Any:
        """The total of one task for each part, with the factors that are in none."""
        terms = [(place.case, log_weight) for place, log_weight in self._constants]
        terms += [(task.part.case, task.log_total) for task in tasks]
        case = self.problem.graph.case
        if case is None:
            return math.fsum(term for _, term in terms)
        return np.bincount([row for row, _ in terms], [term for _, term in terms], case.size)

    @property
    def error_bound(self) -> float:
        """The most that the posterior can have outside the windows. Every probability is right to within that."""
        return max(math.fsum(task.error for task in tasks) for tasks in (self.tasks, self._filters))

    @property
    def diagnostics(self) -> dict[str, float]:
        return {"error_bound": self.error_bound}

    def posterior(self, number: int) -> Posterior | None:
        """That of one reading, unless its case is impossible."""
        reading = self._readings[number]
        if not self.is_possible(reading.place.case):
            return None
        return self._posteriors[number] if reading.cells else Posterior(reading, (), np.zeros(()))

    # Impossible evidence

    def is_possible(self, case: int) -> bool:
        return bool(np.ravel(self.log_evidence)[case] > -np.inf)

    @property
    def warnings(self) -> list[str]:
        rows = np.flatnonzero(np.ravel(self.log_evidence) == -np.inf)
        return [ImpossibleRows.at(rows)] if rows.size else []

    def possible(self) -> Solution:
        """This solution. Impossible evidence is an error, unless it is so in single cases only."""
        problem = self.problem
        if problem.graph.case is not None or self.is_possible(0):
            return self

        def is_impossible(part: Evidence) -> bool:
            try:
                return log_evidence(problem._replace(evidence=part, limits_work=True)) == -math.inf
            except Unsupported:
                return False

        tries = min(50, _FACTORS_TO_EXPLAIN_A_CONFLICT // len(self.network.factors)) if problem.traces_conflicts else 0
        raise explain_conflict(problem.graph, problem.evidence, is_impossible, tries)

    # What `explain` shows

    def describe(self) -> Description:
        windows = self.search.windows
        cliques = [clique for of_part in self.search.cliques.values() for clique in of_part]
        reasons = [self._cut_offs()]
        if any(clique.layout is Layout.CONVOLUTION for clique in cliques):
            reasons.append("sums and binomials of counts are convolutions")
        return Description(
            "; ".join(reasons),
            self.search.bytes,
            tuple(dict.fromkeys(tuple(sorted(map(self._title, clique.cells))) for clique in cliques)),
            max((len(clique.cells) - 1 for clique in cliques), default=0),
            int(sum(clique.entries(windows) for clique in cliques)),
        )

    def _title(self, number: int) -> str:
        cell = self.network.cells[number]
        if cell.name is not None:
            return as_written(cell.name)
        return "a sum" if isinstance(cell.conditional, Addition) else "a result"

    def _cut_offs(self) -> str:
        ends: dict[str, list[int]] = defaultdict(list)
        for number, window in self.search.windows.items():
            if self.network.cells[number].is_random and window.tails:
                ends[self._title(number)] += [window.first, window.last]
        if not ends:
            return "every value of each count is summed over"
        ranges = listing((f"`{name}` in {min(own)}..{max(own)}" for name, own in ends.items()), _NAMES_SHOWN)
        return f"the sums are over {ranges}, which leaves out at most {self.error_bound:.1e} of the posterior"


def log_evidence(problem: Problem) -> Any:
    """It is minus infinity if the evidence is impossible."""
    return Solution(Unrolling(problem, ())).log_evidence
