"""Give the tables to toulbar2, and say how far from the mode its best assignment can be.

toulbar2 minimises a sum of whole numbers. An entry's cost is how far its logarithm lies below the greatest of its
table, in a small unit, and rounded down. So a lower bound on the cost gives a true upper bound on the log weight. The
*gap* is that bound less the log weight of the assignment, which is computed from the tables themselves.
"""

from __future__ import annotations

import math
import os
import pickle
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from ppl.errors import TooLarge, Unsupported, plural, show_bytes
from ppl.infer.ground.solution import Solver
from ppl.infer.ground.tables import IMPOSSIBLE, Answer, FactorTables
from ppl.infer.plan import Description
from ppl.infer.result import MethodName

#: The units in the greatest possible cost. Costs reach toulbar2 as floats, which hold whole numbers up to 2^53.
_UNITS = 2.0**50
_FORBIDDEN = _UNITS + 2
_ROUNDING = 1e-9  # of a log weight: a gap that is no larger is none
_FACTORS_PER_SECOND = 20_000  # that toulbar2 can take in, before its own clock starts
_BYTES_PER_FACTOR = 2000
_BYTES_PER_CELL = 100
_PATIENCE = 20  # times the time limit, which is of the processor: after that long the process is ended


class Toulbar2(Solver):
    """Making one runs the search, since only that can tell whether the result is exact.

    Half of the time goes to hybrid best-first search, which gives the bound. If that does not end, the rest goes to
    variable neighbourhood search, which proves nothing and finds better assignments sooner.
    """

    work = math.inf

    def __init__(self, time_limit: float, memory: float, tables: FactorTables, cases: int) -> None:
        if tables.sums_out:
            raise Unsupported("it cannot sum out the unknowns that are not asked about")
        seconds = time_limit / cases
        self._bytes = _require_room(tables, seconds, memory)
        self._tables = tables
        self._peaks = [group.logs.max(axis=1, keepdims=True) for group in tables.groups]
        #: The log weight if every table were at its greatest.
        self._top = tables.constant + sum(float(peaks.sum()) for peaks in self._peaks)
        self._bound = self._top
        self._log_weight = -math.inf
        self._states: np.ndarray | None = None

        first_seconds = np.ceil(seconds / 2)
        has_ended = self._top == -math.inf or self._search(first_seconds, is_local=False)
        if has_ended and not self._is_proved:  # some vast costs made the unit too coarse, and can be ruled out now
            self._search(first_seconds, is_local=False, most_cost=2 * (self._top - self._log_weight))
        elif not self._is_proved and seconds >= 2:
            self._search(seconds // 2, is_local=True)
        if self._states is None and not self._is_proved:
            raise TooLarge(f"it found no values that are possible within {time_limit:g} s")
        self.method = MethodName(("toulbar2",), exact=self._is_proved)

    @property
    def _is_proved(self) -> bool:
        if self._states is None:
            return self._bound == -math.inf
        return self._bound - self._log_weight <= _ROUNDING * max(1, abs(self._log_weight))

    def _search(self, seconds: float, is_local: bool, most_cost: float = math.inf) -> bool:
        """Run toulbar2, keep any better assignment or bound, and tell whether the search ended."""
        tables = self._tables
        costs = [peaks - group.logs for peaks, group in zip(self._peaks, tables.groups, strict=True)]
        allowed = [np.isfinite(table) & (table <= most_cost) for table in costs]
        greatest = sum(table.max(axis=1, where=at, initial=0).sum() for table, at in zip(costs, allowed, strict=True))
        unit = (greatest or 1.0) / _UNITS
        groups = []
        for group, table, is_allowed in zip(tables.groups, costs, allowed, strict=True):
            groups.append((group.scopes, np.where(is_allowed, np.floor(table / unit), _FORBIDDEN)))

        own_limit = int(seconds) if math.isfinite(seconds) else 0
        states, least_cost, has_ended = _in_worker(
            (tables.sizes.tolist(), groups, _FORBIDDEN, own_limit, is_local), seconds
        )
        if states is None and has_ended:
            self._bound = self._log_weight
            return True
        self._bound = min(self._bound, self._top - unit * least_cost)
        if states is not None and tables.log_weight(np.array(states)) > self._log_weight:
            self._states = np.array(states)
            self._log_weight = tables.log_weight(self._states)
        return has_ended

    def solve(self, draws: int, rng: np.random.Generator | None) -> Answer:
        if self._states is None:
            return IMPOSSIBLE
        gap = 0.0 if self._is_proved else self._bound - self._log_weight
        return Answer(self._log_weight, states=self._states[None], diagnostics={"gap": gap})

    def describe(self, label: Callable[[int], str]) -> Description:
        outcome = "has proved its values the best" if self._is_proved else "has stopped with no proof"
        return Description(f"toulbar2's branch and bound {outcome}", self._bytes)


def _require_room(tables: FactorTables, seconds: float, memory: float) -> float:
    """Refuse a network that is too large for the time or the memory. Return about how many bytes it takes."""
    factors = tables.factor_count
    if seconds < 1:
        raise TooLarge("`time_limit` is less than a second for each case")
    if factors > _FACTORS_PER_SECOND * seconds:
        raise TooLarge(f"`time_limit` is too short for it to take in {plural(factors, 'factor')}")
    size = _BYTES_PER_FACTOR * factors + _BYTES_PER_CELL * tables.entry_count
    if size > memory:
        raise TooLarge(f"it needs about {show_bytes(size)}, past the budget of {show_bytes(memory)}")
    return size


def _in_worker(arguments: tuple[Any, ...], seconds: float) -> tuple[list[int] | None, float, bool]:
    """Call `worker.solve` in another process, which Ctrl-C here ends. One that overstays has found nothing."""
    script = Path(__file__).with_name("worker.py")
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, sys.path))}
    with tempfile.TemporaryDirectory() as folder:
        result = Path(folder, "result")
        try:
            process = subprocess.run(
                [sys.executable, "-P", script, result],
                input=pickle.dumps(arguments),
                capture_output=True,
                env=environment,
                timeout=_PATIENCE * (1 + seconds) if math.isfinite(seconds) else None,
            )
        except subprocess.TimeoutExpired:
            return None, 0.0, False
        if process.returncode:
            last_words = process.stderr.decode(errors="replace").strip().rpartition("\n")[2]
            raise Unsupported(f"toulbar2 failed with the status {process.returncode}: {last_words}")
        return pickle.loads(result.read_bytes())
