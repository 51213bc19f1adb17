"""Timing, and running a peer where it cannot take the machine down with it."""

from __future__ import annotations

import math
import multiprocessing
import resource
import time
from collections.abc import Callable, Sequence
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor
from typing import Any, NamedTuple

MEMORY = 6 * 10**9


class Row(NamedTuple):
    """Seconds for each side. Where the peer has none, `failure` says why."""

    work: str
    ours: float
    theirs: float | None
    peer: str
    #: The greatest difference between the two sides' answers, in words.
    agreement: str
    #: What its summary starts with, if a table has several.
    group: str = ""
    failure: str = f"over {MEMORY / 1e9:g} GB"

    @property
    def ratio(self) -> float | None:
        return self.theirs and self.theirs / self.ours


def timed(function: Callable[[Any], Any], inputs: Sequence[Any]) -> tuple[float, list[Any]]:
    """The mean time over all inputs but the first, which warms up; and the results for those."""
    function(inputs[0])
    start = time.perf_counter()
    results = [function(x) for x in inputs[1:]]
    return (time.perf_counter() - start) / len(results), results


def side_by_side(rounds: int, *sides: Callable[[], Any]) -> list[tuple[float, Any]]:
    """Each side's best time, and a result. They take turns, so that a slow spell of the machine hits all."""
    times, results = [math.inf] * len(sides), [side() for side in sides]
    for _ in range(rounds):
        for n, side in enumerate(sides):
            results[n] = None
            start = time.perf_counter()
            results[n] = side()
            times[n] = min(times[n], time.perf_counter() - start)
    return list(zip(times, results, strict=True))


def _cap_memory() -> None:
    resource.setrlimit(resource.RLIMIT_AS, (MEMORY, MEMORY))


def capped(function: Callable[..., Any], *args: Any) -> Any:
    """The result of a call in a fresh process with `MEMORY` bytes, or None if those were too few."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), _cap_memory) as pool:
        try:
            return pool.submit(function, *args).result()
        except (MemoryError, BrokenExecutor):
            return None
        except Exception as error:
            if "bad_alloc" not in str(error):
                raise
            return None


def require_close(work: str, difference: float, tolerance: float) -> str:
    if not difference <= tolerance:
        raise SystemExit(f"{work}: the answers differ by {difference:g}, so the times mean nothing")
    return f"{difference:.0e}"
