"""The sweep, as a solver of one case's ground factor graph together with its findings."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from ppl.errors import TooLarge, plural, show_bytes
from ppl.infer.ground.solution import Solver
from ppl.infer.ground.tables import IMPOSSIBLE, Answer, FactorTables
from ppl.infer.noisy_or.kernels.order import Findings, Sweep, TooWide
from ppl.infer.noisy_or.kernels.passes import Passes, cells_held
from ppl.infer.noisy_or.kernels.predicting import predict, work_to_predict
from ppl.infer.plan import Description
from ppl.infer.result import exact_method

NOISY_OR = exact_method("noisy-or elimination")
_BYTES = 8  # of a number
_BYTES_PER_WATCHED_CELL = 48  # for its posterior, and for the values of what is asked about
_PASSES = 3  # forwards, forwards again, and backwards


def _watched_cells(tables: FactorTables) -> float:
    return sum(len(scopes) * 2 ** min(np.log2(tables.sizes[scopes[0]]).sum(), 200) for scopes in tables.watched)


class NoisyOrSolver(Solver):
    """`tables` has the causes' own factors, and those of the negative findings."""

    method = NOISY_OR

    def __init__(self, tables: FactorTables, positive: Findings, asked: Findings, memory: float) -> None:
        self._tables = tables
        self._positive = positive
        self._asked = asked
        self._memory = memory
        watched_bytes = _BYTES_PER_WATCHED_CELL * _watched_cells(tables)
        if watched_bytes > memory:
            raise TooLarge("some value that is asked about reads too many causes", hint="ask for the causes by name")
        self._sweep = self._planned(tables, positive)
        self.bytes = _BYTES * cells_held(self._sweep) + watched_bytes
        if self.bytes > memory:
            raise self._too_wide()
        #: The work of the findings that were not observed.
        self.work_of_asked = work_to_predict(self._sweep, asked)
        self.work = _PASSES * self._sweep.work + self.work_of_asked

    def _planned(self, tables: FactorTables, positive: Findings) -> Sweep:
        try:
            return Sweep(tables, positive, self._memory / _BYTES)
        except TooWide:
            raise self._too_wide() from None

    def _too_wide(self) -> TooLarge:
        findings = plural(len(self._positive.log_no_leak), "positive finding")
        return TooLarge(f"a table over the causes of {findings} is past the budget of {show_bytes(self._memory)}")

    @property
    def least_work(self) -> float:
        """What no order could save: each cause's table over the subsets of its own findings."""
        counts = [np.bincount(links.causes) for links in self._positive.links]
        return _PASSES * sum(float(np.sum(count * 2.0**count)) for count in counts) + self.work_of_asked

    def solve(self, draws: int, rng: np.random.Generator | None) -> Answer:
        passes = Passes(self._sweep)
        if passes.log_total == -math.inf:
            return IMPOSSIBLE
        marginals = np.concatenate(passes.posteriors) if passes.posteriors else None
        return Answer(passes.log_total, marginals, None if rng is None else passes.draw(draws, rng))

    def predict(self) -> np.ndarray:
        """The posterior of each asked finding, as (finding, negative or positive)."""
        return predict(self._planned(self._tables._replace(watched=()), self._positive), self._asked)

    def without(self, finding: int) -> tuple[float, dict[int, np.ndarray]]:
        """The log total and each variable's posterior, had one of the positive findings not been observed."""
        log_no_leak = self._positive.log_no_leak.copy()
        log_no_leak[finding] = -math.inf  # which makes it sure to be positive
        links = [part.where(part.findings != finding) for part in self._positive.links]
        variables = np.flatnonzero(self._tables.sizes > 1)
        tables = self._tables._replace(watched=[variables[:, None]])
        passes = Passes(self._planned(tables, Findings(log_no_leak, links)))
        return passes.log_total, dict(zip(variables.tolist(), passes.posteriors, strict=True))

    def describe(self, label: Callable[[int], str]) -> Description:
        """`label` shows a variable. The positive findings come after those."""
        variables, findings = self._sweep.widest
        widest = tuple(map(label, [*variables, *[len(self._tables.sizes) + finding for finding in findings]]))
        reason = "the causes are summed out one by one"
        if findings:
            positives = plural(len(self._positive.log_no_leak), "positive finding")
            reason += f", with {len(findings):,} of {positives} open at once"
        cliques = (widest,) if widest else ()
        return Description(reason, self.bytes, cliques, max(0, len(widest) - 1), sum(self._sweep.cells))
