"""The posterior of the findings that were not observed.

Such a finding gets two rows of the table, for whether it has fired so far, so that a small probability is no
difference. In general those rows go through all the steps of each connected component that the finding has a link to.

But causes that are independent may be summed out in any order. The findings are then halved again and again, and each
half first sums out, once for all its findings, the causes that none of them has a link to. For a finding with k links
among n causes, that takes about k log(n / k) steps in place of n.
"""

from __future__ import annotations

import itertools
import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence, Set

import numpy as np

from ppl.infer.elimination.kernels.steps import TINY
from ppl.infer.noisy_or.kernels.order import Findings, Links, Sweep
from ppl.infer.noisy_or.kernels.passes import Passes, advance
from ppl.infer.noisy_or.kernels.steps import LOGS, PLAIN, Arithmetic, Fire, Open, Step, SumOut, log_fires

_MOST_CELLS_SIDE_BY_SIDE = 1 << 16
#: The most positive findings whose subsets are all kept while halving.
MOST_OPEN = 20
_WORK_PER_STEP = 3e4  # multiply-adds that take as long as NumPy's calls for one cause
_WORK_PER_CELL = 4


class _Component:
    """A connected component of a sweep, with its links to the findings that are asked about."""

    def __init__(self, sweep: Sweep, steps: slice, causes: Sequence[int], asked: Mapping[int, Links]) -> None:
        self.steps: Sequence[Step] = sweep.steps[steps]
        self.widest = max(sweep.cells[steps])
        self.causes = causes
        self.asked = {cause: asked[cause] for cause in causes if cause in asked}
        self.findings = np.unique(np.concatenate([links.findings for links in self.asked.values()]))
        own_links = [sweep.links_of[cause].findings for cause in causes if cause in sweep.links_of]
        self.positives = np.unique(np.concatenate([np.zeros(0, np.intp), *own_links]))

        work_in_order = 2 * len(self.findings) * _WORK_PER_CELL * float(sum(sweep.cells[steps]))
        are_leaves = all(cause in sweep.independent and cause in sweep.links_of for cause in causes)
        may_halve = are_leaves and len(self.positives) <= MOST_OPEN
        work_of_halving = self._work_of_halving() if may_halve else math.inf
        self.is_halved = work_of_halving < work_in_order
        self.work = min(work_in_order, work_of_halving)

    def _work_of_halving(self) -> float:
        links = sum(len(links.findings) for links in self.asked.values())
        levels = range(math.ceil(math.log2(len(self.findings))) + 1)
        steps = 2 * links + sum(min(links, len(self.causes) * 2**level) for level in levels)
        return steps * (_WORK_PER_STEP + _WORK_PER_CELL * 2.0 ** len(self.positives))


def _components(sweep: Sweep, asked: Findings) -> Iterator[_Component]:
    links_of = {cause: links for part in asked.links for cause, links in part.by_cause()}
    for start, stop in itertools.pairwise(sweep.ends):
        causes = [step.variable for step in sweep.steps[start:stop] if isinstance(step, SumOut)]
        if any(cause in links_of for cause in causes):
            yield _Component(sweep, slice(start, stop), causes, links_of)


def work_to_predict(sweep: Sweep, asked: Findings) -> float:
    """The multiply-adds of `predict`, or their worth in time."""
    return sum(component.work for component in _components(sweep, asked))


def predict(sweep: Sweep, asked: Findings) -> np.ndarray:
    """The posterior of some findings, as (finding, negative or positive)."""
    arithmetic = Passes(sweep).arithmetic
    with np.errstate(all="ignore"):
        logs = np.column_stack([asked.log_no_leak, log_fires(asked.log_no_leak)])
        for component in _components(sweep, asked):
            if component.is_halved:
                _Halving(sweep, component, logs).run()
                continue
            length = max(1, _MOST_CELLS_SIDE_BY_SIDE // (2 * component.widest))
            for findings in np.split(component.findings, range(length, len(component.findings), length)):
                logs[findings] = _in_order(component, findings, logs[findings], arithmetic)
    return np.exp(logs)


def _normalised(pairs: np.ndarray, arithmetic: Arithmetic) -> np.ndarray:
    logs = arithmetic.to_logs(pairs)
    return logs - np.logaddexp.reduce(logs, axis=-1, keepdims=True)


def _in_order(component: _Component, findings: np.ndarray, logs: np.ndarray, arithmetic: Arithmetic) -> np.ndarray:
    """Some findings' log probabilities, of not having fired and of having fired, after all a component's steps."""
    table = arithmetic.from_logs(logs.reshape(-1, 1))
    for step in component.steps:
        if isinstance(step, SumOut) and step.variable in component.asked:
            links = component.asked[step.variable]
            links = links.where((links.findings >= findings[0]) & (links.findings <= findings[-1]))
            shape = [1] * table.ndim
            shape[0] = len(links.findings)
            shape[step.axis] = step.size
            rows = 2 * np.searchsorted(findings, links.findings)
            table[rows], table[rows + 1] = _with_link(
                table[rows], table[rows + 1], links.logs.reshape(shape), arithmetic
            )
        table, _ = advance(step, table, arithmetic)
    return _normalised(table.reshape(-1, 2), arithmetic)


def _with_link(
    not_yet: np.ndarray, already: np.ndarray, log_silent: np.ndarray, arithmetic: Arithmetic
) -> tuple[np.ndarray, np.ndarray]:
    """A finding's two rows, once one more link has had its chance."""
    newly = arithmetic.times(not_yet, arithmetic.from_logs(log_fires(log_silent)))
    return arithmetic.times(not_yet, arithmetic.from_logs(log_silent)), arithmetic.plus(already, newly)


class _Halving:
    """Updates the log probabilities of a component's findings in place. Its table sums to 1 over the subsets."""

    def __init__(self, sweep: Sweep, component: _Component, logs: np.ndarray) -> None:
        self._component = component
        self._logs = logs
        self._opens = [Open(log) for log in sweep.positive.log_no_leak[component.positives].tolist()]
        #: For each cause and each of its values: its log prior, and how it fires the positive findings.
        self._values: dict[int, list[tuple[np.ndarray, Fire]]] = {}
        for cause in component.causes:
            log_priors = _normalised(sweep.independent[cause], LOGS)
            log_silent = np.zeros((len(log_priors), len(component.positives)))
            links = sweep.links_of[cause]
            log_silent[:, np.searchsorted(component.positives, links.findings)] = links.logs.T
            self._values[cause] = [(log_priors[value], Fire(0, value, row)) for value, row in enumerate(log_silent)]
        #: For each asked finding: the logs of its link to each cause.
        self._links: dict[int, dict[int, np.ndarray]] = defaultdict(dict)
        for cause, links in component.asked.items():
            for finding, row in zip(links.findings.tolist(), links.logs, strict=True):
                self._links[finding][cause] = row

    def run(self) -> None:
        causes = set(self._component.causes)
        self._arithmetic = PLAIN
        if self._without(self._leaks(), causes)[0, -1] < TINY:
            self._arithmetic = LOGS
        self._halve(self._leaks(), self._component.findings.tolist(), causes)

    def _leaks(self) -> np.ndarray:
        table = self._arithmetic.from_logs(np.zeros((1, 1)))
        for step in self._opens:
            table = step.forwards(table, self._arithmetic)
        return table

    def _halve(self, table: np.ndarray, findings: Sequence[int], causes: Set[int]) -> None:
        """`causes` are those that have not been summed out of the table."""
        linked = set().union(*[self._links[finding] for finding in findings])
        table = self._without(table, causes - linked)
        if len(findings) > 1:
            middle = len(findings) // 2
            self._halve(table, findings[:middle], linked)
            self._halve(table, findings[middle:], linked)
            return
        (finding,) = findings
        arithmetic = self._arithmetic
        rows = arithmetic.times(table, arithmetic.from_logs(self._logs[finding, :, None]))
        for cause, log_silent in self._links[finding].items():
            rows = self._summed_out(rows, cause, log_silent)
        self._logs[finding] = _normalised(rows[:, -1], arithmetic)

    def _without(self, table: np.ndarray, causes: Set[int]) -> np.ndarray:
        for cause in sorted(causes):
            table = self._summed_out(table, cause)
        return table

    def _summed_out(self, table: np.ndarray, cause: int, log_silent: np.ndarray | None = None) -> np.ndarray:
        """The mean of the tables that a cause's values lead to. It may have a link to the finding of the two rows."""
        arithmetic = self._arithmetic
        total = None
        for log_prior, fire in self._values[cause]:
            term = arithmetic.times(fire.fired(table, arithmetic), arithmetic.from_logs(log_prior))
            if log_silent is not None and log_silent[fire.value]:
                term[0], term[1] = _with_link(term[0], term[1], log_silent[fire.value], arithmetic)
            total = term if total is None else arithmetic.plus(total, term, out=total)
        assert total is not None
        return total
