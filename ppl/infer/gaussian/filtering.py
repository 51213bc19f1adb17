"""The posterior of a linear-Gaussian part's cells given only what has happened so far, by the Kalman filter."""

from __future__ import annotations

import math
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ppl.errors import TooLarge, Unsupported
from ppl.infer.continuous_parts import observations
from ppl.infer.gaussian.kernels.kalman import NOTHING, Filter, Moments, Watch
from ppl.infer.gaussian.kernels.ordering import parents_first
from ppl.infer.gaussian.lowering.linear_part import LinearPart
from ppl.infer.problem import MOST_WORK
from ppl.ir import expr as ir
from ppl.ir.evaluate import Scope
from ppl.ir.graph import Node


class Schedule(NamedTuple):
    """A system's factors in the order of time, and the timeline's key for each."""

    factors: np.ndarray
    keys: np.ndarray


class Filtering:
    def __init__(self, lowered: LinearPart) -> None:
        self._lowered = lowered
        self.timeline = lowered.timeline

    @cached_property
    def schedule(self) -> Schedule:
        """This raises `Unsupported` unless every cell has a prior that reads only the past."""
        lowered = self._lowered
        self._require_priors()
        factors, _ = parents_first(lowered.system, lowered.system.defining_factors())
        keys = lowered.layout.by_factor(lowered.block_keys)[factors]
        nodes = [block.node for block, _ in lowered.layout.blocks]
        late = [node for node in nodes if node.name in self.timeline.after_last_step]
        if (np.diff(keys) < 0).any() or any(map(self._is_observed, late)):
            message = "this model cannot be filtered, since a line reads a later step, or lies outside time"
            span = late[0].span if late else lowered.part.span
            raise Unsupported(message, span, "leave later observations missing")
        return Schedule(factors, keys)

    def _require_priors(self) -> None:
        lowered = self._lowered
        if lowered.part.events:
            span = lowered.part.events[0].span
            raise Unsupported("a factor on continuous unknowns cannot be filtered", span, "write it with `~`")
        flat = lowered.layout.flat(lowered.system)
        if flat.size:
            node, name = lowered.describe(flat[0])
            message = f"`{name}` has a flat prior, so it cannot be filtered"
            raise Unsupported(message, node.span, "give it a wide normal")

    def _is_observed(self, node: Node) -> bool:
        return not np.isnan(self._lowered.part.arrays[observations(node.name)]).all()

    @cached_property
    def cell_keys(self) -> np.ndarray:
        """Each cell's key, or -1 for a cell outside time."""

        def key(node: Node) -> ir.Expr:
            return self.timeline.key(node) if self.timeline.axis(node) else ir.Const(-1)

        return self._lowered.layout.by_cell(key, -1)

    def moments(self, node: Node) -> tuple[np.ndarray, np.ndarray]:
        """Give the mean and the variance of each cell of a node in time, given all up to its own step."""
        span = self._lowered.layout.spans[node.name]
        keys = Scope({}).over(node.axes).full(self.timeline.key(node)).ravel()
        filtered = self.joint(np.arange(span.start, span.stop)[:, None], keys)
        variances = filtered.cov[..., 0] + 0 * filtered.mean  # a cell that has no value keeps its NaN
        return filtered.mean.reshape(node.shape), variances.reshape(node.shape)

    def joint(self, cells: np.ndarray, keys: np.ndarray) -> Moments:
        """Give the moments of each row of `cells`, given all that happens up to the row's key."""
        schedule = self.schedule
        order = np.argsort(keys, kind="stable")
        when = np.searchsorted(schedule.keys, keys[order], side="right")
        seen, _ = self.run(self.planned(schedule.factors, Watch(cells[order], when)))
        back = np.argsort(order, kind="stable")
        return Moments(cells, seen.mean[back], seen.cov[back])

    def planned(self, factors: np.ndarray, watch: Watch, carried: np.ndarray = NOTHING.cells) -> Filter:
        """Give the filter that takes some factors in turn, if it is within the budget."""
        lowered = self._lowered
        kalman = Filter(lowered.system, factors, watch, carried)
        if 10 * len(factors) * kalman.widest**2 > MOST_WORK or 16 * kalman.widest**2 > lowered.memory:
            message = f"the filter would hold {kalman.widest:,} cells at once, which is too many"
            raise TooLarge(message, lowered.part.span)
        return kalman

    def run(self, kalman: Filter, start: Moments = NOTHING) -> tuple[Moments, float]:
        """Give the moments of the watched cells, and the log evidence of the filter's factors."""
        seen, by_group = kalman.run(start)
        log_evidence = float(np.add.reduce(by_group))
        if math.isnan(log_evidence):
            raise self._lowered.fault()
        return seen, log_evidence
