"""Compute a stage's tables for some of its rows and steps, in the form that the kernel takes.

Densities are computed as logarithms. For sums of products each table is divided by its largest cell,
whose logarithm is kept aside, so that every number in the kernel lies between 0 and 1.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from ppl.engines.steps import FLUSHED
from ppl.errors import Error, ModelError
from ppl.ir.evaluate import BLOCK, Scope, with_rank
from ppl.ir.faults import blame
from ppl.ir.graph import Graph
from ppl.ir.ops import faults
from ppl.lower.unrolling import Block


class Faults:
    """A cell that cannot be computed is an error only if it has some probability.

    Such cells are given one log value in a first run and another in a second. If the two runs agree, the
    cells were out of reach.
    """

    def __init__(self, graph: Graph, stand_in: float) -> None:
        self.graph, self.stand_in = graph, stand_in
        self.first: Error | None = None


class Tables(NamedTuple):
    #: With the axes (table, cell), and then those of the scope, each of length 1 if nothing varies along it.
    values: np.ndarray
    #: The logarithm of what they were divided by, over the axes of the scope.
    shift: np.ndarray | float
    #: The logarithms, if `values` are not those.
    logs: np.ndarray | None = None


def log_tables(block: Block, outer: Scope, noted: Faults) -> np.ndarray:
    distinct, which = block.tables
    cells, rank = math.prod(map(len, block.states)), len(block.states)
    if block.factor.probe is not None:
        return np.zeros((len(distinct), cells, *[1] * len(outer.shape)))
    length = max(1, 4 * BLOCK // (cells * math.prod(outer.shape)))
    parts = []
    for start in range(0, len(block.slots), length):
        scope = block.scope(outer, slice(start, start + length))
        values = with_rank(scope.evaluate(block.factor.expr), len(scope.shape))
        if (mask := faults(values)) is not None:
            noted.first = noted.first or blame(
                block.factor.expr, scope, mask, noted.graph.nodes, block.factor.span
            )
            values = np.where(mask, noted.stand_in, values)
        rest = values.shape[rank + 1 :] if len(block.slots) <= length else outer.shape
        values = (
            np.broadcast_to(values, scope.shape[: rank + 1] + rest).reshape(cells, -1, *rest).swapaxes(0, 1)
        )
        if which is None:
            parts.append(values)
        else:
            parts = parts or [np.zeros((len(distinct), *values.shape[1:]))]
            np.add.at(parts[0], which[start : start + length], values)
    return parts[0] if len(parts) == 1 else np.concatenate(parts)


def block_tables(block: Block, outer: Scope, noted: Faults, linear: bool) -> Tables:
    values = log_tables(block, outer, noted)
    if block.factor.linear:
        return Tables(values if linear else np.where(values, 0.0, -np.inf), 0.0)
    conditional = block.factor.owner is not None and block.tables[1] is None and bool(block.states)
    tables = from_logs(values, linear, scale=not conditional)
    if np.max(tables.shift if linear else values) == np.inf:
        hint = "the data lies on an edge of the support where the density has no bound; move it just inside"
        raise ModelError("this has an infinite density", block.factor.span, hint)
    return tables


def from_logs(logs: np.ndarray, linear: bool, scale: bool = True) -> Tables:
    """Conditional probabilities need no scaling, and are better without: their sums then stay at most 1."""
    if not linear:
        return Tables(logs, 0.0)
    shift: np.ndarray | float = 0.0
    with np.errstate(invalid="ignore"):
        if scale:
            peaks = logs.max(axis=1, keepdims=True)
            peaks = np.where(peaks == -np.inf, 0.0, peaks)
            logs, shift = logs - peaks, peaks.sum(axis=(0, 1))
        values = np.exp(np.maximum(logs, math.log(FLUSHED) - 1))
    values[values < FLUSHED] = 0
    return Tables(values, shift, logs)


def depth(tables: Tables) -> float:
    """The logarithm of the smallest product that one nonzero cell from each table can make."""
    if tables.logs is None:
        return 0.0
    least = np.where(tables.logs == -np.inf, 0.0, tables.logs).min(axis=1)
    return float(least.sum(axis=0).min())
