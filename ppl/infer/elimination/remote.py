"""Sweep a stage's rows on an executor's workers: blocks of cases or sequences, and EM's statistics of them.

A worker runs the very tiles that this process would, and they are added up in the same order, so the results are the
same. It keeps the stage and the evidence. A later sweep sends only the values that have changed, such as parameters.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ppl.errors import Error
from ppl.infer.elimination.lowering.factors import FactorGraph
from ppl.infer.elimination.sweeps import Accumulator, Contribution, Outcome, Request, Sweeper
from ppl.infer.elimination.tables import Faults, Inputs
from ppl.ir.graph import Evidence
from ppl.runtime.workers import Job, Workers

_MOST_BLOCKS = 16


class _Task(NamedTuple):
    """A `Request` for some rows only. Each array has the rows first, and may have one that stands for all."""

    rows: slice
    #: The observed values that differ from those that the worker has.
    changed: Mapping[str, Any]
    stand_in: float
    messages: list[np.ndarray]
    weights: np.ndarray | None
    given: np.ndarray | None
    filtering: bool
    seed: np.random.SeedSequence | None


class _Reply(NamedTuple):
    """A task's part of the `Outcome`."""

    contributions: list[Contribution]
    marginals: np.ndarray | None
    states: np.ndarray | None
    totals: dict[int, Any]
    fault: Error | None


def sweep_on_workers(
    workers: Workers, sweeper: Sweeper, request: Request, model: FactorGraph, evidence: Evidence
) -> Outcome:
    """Do what `sweeper.sweep` would. A worker makes the request's arrays anew, from the model and the evidence."""
    job, sent = workers.jobs.get(sweeper, (None, evidence))
    if job is None or sent.values.keys() != evidence.values.keys() or sent.bounds is not evidence.bounds:
        job = Job(partial(_work, sweeper, request.accumulator, model, evidence))
        sent = evidence
        workers.jobs[sweeper] = (job, sent)
    changed = {name: values for name, values in evidence.values.items() if values is not sent.values[name]}
    tasks = [_task(request, rows, changed) for rows in _blocks(sweeper.starts)]
    result = sweeper.room_for(request)

    def contributions() -> Iterator[Contribution]:
        for task, reply in zip(tasks, job.map(tasks), strict=True):
            _take_reply(sweeper, request, task.rows, reply, result)
            yield from reply.contributions

    sweeper.gather(contributions(), result)
    return result


def _blocks(starts: range) -> list[slice]:
    """Cut the rows into a few blocks of whole tiles."""
    length = math.ceil(len(starts) / _MOST_BLOCKS) * starts.step
    return [slice(start, min(start + length, starts.stop)) for start in range(0, starts.stop, length)]


def _task(request: Request, rows: slice, changed: Mapping[str, Any]) -> _Task:
    """The part of a request that concerns some rows."""

    def cut(array: np.ndarray) -> np.ndarray:
        part = array[rows]
        return part[:1] if (part == part[:1]).all() else part

    weights = given = None
    if request.weights is not None:
        weights = cut(request.weights)
    if request.given is not None:
        given = cut(request.given.swapaxes(0, 1))
    messages = [cut(message) for message in request.inputs.messages]
    stand_in = request.inputs.faults.stand_in
    return _Task(rows, changed, stand_in, messages, weights, given, request.filtering, request.seed)


def _take_reply(sweeper: Sweeper, request: Request, rows: slice, reply: _Reply, result: Outcome) -> None:
    """Put all of a reply but its messages where the tiles would have put it, had they run here."""
    if result.marginals is not None:
        result.marginals[rows] = reply.marginals
    if result.states is not None:
        result.states[:, rows] = reply.states
    if request.accumulator is not None:
        for start, plain in reply.totals.items():
            result.totals[start] = request.accumulator.from_plain(sweeper.loaders, plain)
    faults = request.inputs.faults
    if faults.first is None:
        faults.first = reply.fault


def _work(
    sweeper: Sweeper, accumulator: Accumulator | None, model: FactorGraph, evidence: Evidence, task: _Task
) -> _Reply:
    """Run a task, on a worker."""

    def in_place(part: np.ndarray) -> np.ndarray:
        """The task's rows among all the stage's. The others are never touched, and so take no memory."""
        whole = np.zeros((sweeper.stage.rows, *part.shape[1:]), part.dtype)
        whole[task.rows] = part
        return whole

    arrays = model.arrays(evidence._replace(values={**evidence.values, **task.changed}))
    faults = Faults(model.graph, task.stand_in)
    inputs = Inputs(arrays, faults, [in_place(message) for message in task.messages], {})
    weights = given = None
    if task.weights is not None:
        weights = in_place(task.weights)
    if task.given is not None:
        given = in_place(task.given).swapaxes(0, 1)
    request = Request(inputs, weights, task.filtering, given, task.seed, accumulator)

    result = sweeper.room_for(request)
    contributions = list(sweeper.tiles(request, task.rows, result))
    marginals = None if result.marginals is None else result.marginals[task.rows]
    states = None if result.states is None else result.states[:, task.rows]
    totals = {}
    if accumulator is not None:
        totals = {start: accumulator.to_plain(sweeper.loaders, sums) for start, sums in result.totals.items()}
    return _Reply(contributions, marginals, states, totals, faults.first)
