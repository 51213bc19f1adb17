"""Run several Markov chains at once, with a progress bar, so that Ctrl-C keeps what they have drawn so far."""

from __future__ import annotations

import sys
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from functools import partial
from typing import Any, Protocol

import numpy as np

from ppl.infer.mcmc.options import ChainOptions
from ppl.runtime.threads import thread_count
from ppl.runtime.workers import Job, abandoned, available

#: About how long a chain works before it pauses, and can be stopped.
SECONDS_AT_ONCE = 0.05

_SECONDS_BEFORE_BAR = 1
_SECONDS_BETWEEN_BARS = 0.2
_BAR_WIDTH = 30
_CLEAR_LINE = "\r\033[K"


class Chain(Protocol):
    """A Markov chain that runs a little at a time."""

    options: ChainOptions
    #: How many iterations it has made, with those of the warm-up.
    done: int

    def advance(self) -> None:
        """Work for about `SECONDS_AT_ONCE`."""

    def lengthen(self, draws: int) -> None:
        """Make room for this many draws in all. It then goes on as if that had always been its length."""

    def record(self) -> Any:
        """What it has drawn so far, in a form that can be pickled."""


class Chains:
    """Several chains, which can be run and then run further.

    On threads they go on from where they stopped. The workers of an executor keep no chain, so there each is run again
    from its seed. The draws are the same either way.
    """

    def __init__(
        self, title: str, new_chain: Callable[[Any, Any], Chain], model: Any, recipe: Any, origins: Sequence[Any]
    ) -> None:
        """Each chain is `new_chain(model, origin)`. A worker is sent `recipe`, which unpickles as the model."""
        self._title = title
        self._origins = origins
        self._job = None
        self._chains = []
        if available():
            self._job = Job(partial(_chain_on_worker, new_chain, recipe))
        else:
            self._chains = [new_chain(model, origin) for origin in origins]

    def run_to(self, draws: int) -> list[Any]:
        """Run until each chain has this many draws after its warm-up, or until Ctrl-C, and give their records."""
        if self._job is not None:
            return list(self._job.map([(origin, draws) for origin in self._origins]))
        for chain in self._chains:
            chain.lengthen(draws)
        run_on_threads(self._chains, self._title)
        return [chain.record() for chain in self._chains]


def _chain_on_worker(new_chain: Callable[[Any, Any], Chain], model: Any, piece: tuple[Any, int]) -> Any:
    origin, draws = piece
    chain = new_chain(model, origin)
    chain.lengthen(draws)
    run_on_worker(chain)
    return chain.record()


def with_rows(array: np.ndarray, count: int) -> np.ndarray:
    """An array with at least `count` rows, of which the new ones are zero."""
    if count <= len(array):
        return array
    longer = np.zeros((count, *array.shape[1:]), array.dtype)
    longer[: len(array)] = array
    return longer


def is_finished(chain: Chain) -> bool:
    return chain.done == chain.options.iterations


def run_on_worker(chain: Chain) -> None:
    """Run one chain to its end, unless whoever asked for it gives up."""
    while not (is_finished(chain) or abandoned()):
        chain.advance()


def run_on_threads(chains: Sequence[Chain], title: str) -> None:
    """Run chains to their ends. Ctrl-C stops them early, and is raised only if some chain has no draws yet."""
    stop = threading.Event()
    threads = min(thread_count(), len(chains))
    pool = ThreadPoolExecutor(threads)
    futures = [pool.submit(_take_turns, chains[first::threads], stop) for first in range(threads)]
    interrupt = None
    try:
        _wait_with_progress(futures, chains, title)
    except KeyboardInterrupt as error:
        interrupt = error
    finally:
        stop.set()
        pool.shutdown(wait=False)
    if interrupt and any(chain.done <= chain.options.warmup for chain in chains):
        raise interrupt  # with no draws to keep, a long step or a first compilation is not worth waiting for
    for future in futures:
        future.result()


def _take_turns(chains: Sequence[Chain], stop: threading.Event) -> None:
    """Always advance the chain that is furthest behind, so that all have come about as far when they are stopped."""
    while not stop.is_set():
        unfinished = [chain for chain in chains if not is_finished(chain)]
        if not unfinished:
            return
        min(unfinished, key=lambda chain: chain.done).advance()


def _wait_with_progress(futures: Sequence[Future[None]], chains: Sequence[Chain], title: str) -> None:
    began = time.monotonic()
    is_shown = False
    try:
        while wait(futures, _SECONDS_BETWEEN_BARS).not_done:
            if sys.stderr.isatty() and time.monotonic() - began > _SECONDS_BEFORE_BAR:
                is_shown = True
                print(f"\r{_progress_bar(chains, title)}", end="", file=sys.stderr, flush=True)
    finally:
        if is_shown:
            print(_CLEAR_LINE, end="", file=sys.stderr)


def _progress_bar(chains: Sequence[Chain], title: str) -> str:
    share = sum(chain.done for chain in chains) / sum(chain.options.iterations for chain in chains)
    bar = "#" * int(_BAR_WIDTH * share)
    is_warming_up = any(chain.done < chain.options.warmup for chain in chains)
    state = "warming up" if is_warming_up else "Ctrl-C keeps the draws so far"
    return f"{title} [{bar:{_BAR_WIDTH}}] {share:4.0%} {state}"
