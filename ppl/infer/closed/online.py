"""One more step of the Kalman filter, from the means and covariances that the step before carried out.

The model is a short *window* of time, just long enough for the furthest that a line looks back, which is its *reach*.
Each new step takes the next position in the window. Once the window is full, it slides on by one step each time.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence, Set
from functools import partial
from typing import NamedTuple

import numpy as np

from ppl.errors import Unsupported
from ppl.infer.closed.collapsed import Collapsed
from ppl.infer.elimination.lowering.factors import Goal
from ppl.infer.elimination.queries import solve
from ppl.infer.gaussian.filtering import Filtering
from ppl.infer.gaussian.kernels.kalman import NOTHING, Moments, Watch
from ppl.infer.gaussian.lowering.linear_part import LinearLines, LinearPart
from ppl.infer.gaussian.posterior import Gaussian
from ppl.infer.integration.splitting import find_parts
from ppl.infer.log_joint import relevant
from ppl.infer.marginals import Marginal
from ppl.infer.mixtures import Normals
from ppl.infer.problem import Problem, is_unknown
from ppl.infer.query import FilterStepQuery
from ppl.infer.result import RepeatedStep, StepResult
from ppl.infer.steps import LazyMarginals, without_time
from ppl.ir import expr as ir
from ppl.ir.evaluate import Scope
from ppl.ir.graph import Node
from ppl.ir.repeated import Repeated

#: Gives a node's marginal from the moments of each part's watched cells.
_Reader = Callable[[Sequence[Moments]], Marginal]


class KalmanBelief(NamedTuple):
    #: For each part: the cells that later steps read, numbered as the next window has them.
    carried: tuple[Moments, ...]
    log_evidence: float


def kalman_step(problem: Problem, query: FilterStepQuery) -> StepResult:
    """Take the step at a position of a window. Give the new belief, and the marginal of each name at that step."""
    hidden = _hidden(problem)
    model = Collapsed(problem, [*problem.graph.visible, *hidden], hidden, query.time)
    parts = [solved.lowered for solved in model.parts if isinstance(solved, Gaussian) and not solved.part.switches]
    if len(parts) < len(model.parts):
        raise Unsupported("online, the unknowns must be all finite or all linear-Gaussian", hint="use `filter=`")
    for part in parts:
        for node in part.constraints:
            raise Unsupported("online, an observation needs some noise", node.span, "give it some, or use `filter=`")
    before = query.belief or KalmanBelief((NOTHING,) * len(parts), _log_evidence_outside(model))
    step = _KalmanStep(problem, parts, query, frozenset()).take(before)
    return step._replace(repeat=partial(_repeat, query._replace(belief=step.belief)))


def _repeat(query: FilterStepQuery, problem: Problem, changing: Set[str]) -> RepeatedStep:
    """The step is planned with its observations all missing, so that the plan has room for whichever of them are."""
    graph = problem.graph
    hidden = _hidden(problem)
    names = [*graph.visible, *hidden]
    parts = find_parts(graph, problem.evidence, relevant(graph, problem.evidence, names), hidden, problem.memory)
    inputs = changing - problem.evidence.values.keys()
    lowered = [LinearPart(LinearLines(part, names, problem.memory, query.time, inputs)) for part in parts]
    return _KalmanStep(problem, lowered, query, changing).take


def _hidden(problem: Problem) -> list[str]:
    graph = problem.graph
    return [name for name in graph.variables if graph.nodes[name].role == "random" and is_unknown(problem, name)]


def _log_evidence_outside(model: Collapsed) -> float:
    """Give the log probability of the evidence that bears on no unknown."""
    rest = model.rest_without_parts()
    if not any(rest.evidence):
        return 0.0
    return float(solve(rest, Goal()).log_total)


class _KalmanStep:
    """The plan of a step, for data that is written over the `changing` arrays. It serves one thread at a time."""

    def __init__(
        self, problem: Problem, parts: Sequence[LinearPart], query: FilterStepQuery, changing: Set[str]
    ) -> None:
        self._parts = [_PartStep(part, query, problem.evidence.values, changing) for part in parts]
        self._readers: dict[str, _Reader] = {}
        for name in problem.graph.visible:
            node = problem.graph.nodes[name]
            for n, part in enumerate(self._parts):
                places = part.places_of(name)
                if places.size:
                    self._readers[name] = partial(_marginal, without_time(node, query.time), n, places)

    def take(self, before: KalmanBelief) -> StepResult:
        log_evidence = before.log_evidence
        watched = []
        carried = []
        for part, start in zip(self._parts, before.carried, strict=True):
            moments, log_likelihood = part.take(start)
            log_evidence += log_likelihood
            watched.append(moments)
            carried.append(part.carried(moments))
        belief = KalmanBelief(tuple(carried), log_evidence)
        return StepResult(belief, log_evidence, LazyMarginals(self._readers, watched))


class _PartStep:
    """One part's step. It watches the cells that are recent, or lie outside time."""

    def __init__(
        self, lowered: LinearPart, query: FilterStepQuery, observed: Mapping[str, np.ndarray], changing: Set[str]
    ) -> None:
        position = query.position
        reach = query.reach
        self._time = query.time
        self._layout = layout = lowered.layout
        self._filtering = Filtering(lowered)
        timeline = lowered.timeline
        schedule = self._filtering.schedule
        factor_steps = timeline.step_of(schedule.keys)
        steps = timeline.step_of(layout.by_cell(timeline.key, -1))
        if query.belief is None:  # the first step also takes the priors of what lies outside time, at the step -1
            due = factor_steps <= position
            carried_in = NOTHING.cells
        else:
            due = factor_steps == position
            carried_in = np.flatnonzero(layout.unknown & (steps < position))

        recent = (position - max(reach, 1) < steps) & (steps <= position)
        self._cells = np.flatnonzero(recent | (steps < 0))
        at_end = Watch(self._cells[None], np.array([due.sum()]))
        self._kalman = self._filtering.planned(schedule.factors[due], at_end, carried_in)

        steps = steps[self._cells]
        self._is_current = (steps < 0) | (steps == position)
        self._is_within_reach = (steps < 0) | (position - reach < steps)
        self._in_next_window = self._cells
        if position == reach:  # the window slides, so each cell moves one step back in it
            self._in_next_window = self._cells - layout.by_cell(self._time_stride, 0)[self._cells]

        self._may_be_unknown = layout.unknown.copy()
        #: Each array of observations that changes, and its place among the values of the cells.
        self._observations = []
        for name in changing & observed.keys() & layout.spans.keys():
            self._observations.append((observed[name], layout.values[layout.spans[name]].reshape(observed[name].shape)))
        #: Each of the system's numbers that reads an input which changes: its scope, its expression and its entries.
        self._numbers = []
        for piece in layout.pieces:
            if not lowered.lines.is_known(piece.value):
                scope = Repeated(Scope(lowered.arrays).over(list(piece.strides)), changing)
                self._numbers.append((scope, piece.value, piece.entries(lowered.system.numbers)))

    def _time_stride(self, node: Node) -> ir.Expr:
        """How far apart the numbers of a node's cells are from one step to the next."""
        stride = 0
        for axis, index in enumerate(node.axes):
            if index.domain is self._time.domain:
                stride += math.prod(node.shape[axis + 1 :])
        return ir.Const(stride)

    def places_of(self, name: str) -> np.ndarray:
        """Find a node's cells at this step among those that are watched."""
        span = self._layout.spans.get(name, slice(0, 0))
        return np.flatnonzero((span.start <= self._cells) & (self._cells < span.stop) & self._is_current)

    def take(self, start: Moments) -> tuple[Moments, float]:
        """Predict and update. Give the moments of the watched cells, and the log likelihood of the step's data."""
        layout = self._layout
        for observations, values in self._observations:
            values[...] = observations
        np.logical_and(np.isnan(layout.values), self._may_be_unknown, out=layout.unknown)
        for scope, expr, entries in self._numbers:
            entries[...] = scope.again(expr)
        seen, log_likelihood = self._filtering.run(self._kalman, start)
        return Moments(self._cells, seen.mean[0], seen.cov[0]), log_likelihood

    def carried(self, watched: Moments) -> Moments:
        """Give the unknown cells that a later step may read."""
        (kept,) = (self._layout.unknown[self._cells] & self._is_within_reach).nonzero()
        return Moments(self._in_next_window[kept], watched.mean[kept], _among(watched.cov, kept))


def _marginal(node: Node, part: int, places: np.ndarray, watched: Sequence[Moments]) -> Marginal:
    mean = watched[part].mean[places]
    cov = _among(watched[part].cov, places)
    variances = cov.diagonal() + 0 * mean  # a cell that has no value keeps its NaN
    return Normals(node, mean.reshape(node.shape), variances.reshape(node.shape), partial(_among, cov))


def _among(cov: np.ndarray, cells: np.ndarray) -> np.ndarray:
    return cov.take(cells, 0).take(cells, 1)
