"""The tables that are the same in every tile of a sweep. Those that read only constants are kept for later sweeps."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from ppl.errors import ModelError
from ppl.infer.elimination.kernels.steps import FLUSHED
from ppl.infer.elimination.kernels.workspace import Workspace
from ppl.infer.elimination.lowering.unrolling import Block
from ppl.infer.elimination.tables import Faults, Inputs, log_tables
from ppl.ir import expr as ir
from ppl.ir.evaluate import Scope
from ppl.runtime.latest import Latest


class Fixed(NamedTuple):
    """The tables of some blocks, as a workspace holds them, with their part of a tile's shift and depth."""

    tables: dict[int, np.ndarray]
    shifts: dict[int, float]
    shift: float
    depth: float

    def copy_to(self, workspace: Workspace) -> None:
        for n, tables in self.tables.items():
            workspace.block(n)[:] = tables


_NOTHING = Fixed({}, {}, 0.0, 0.0)


class FixedBlocks:
    """Some blocks, by their places in a sum-product, that read neither the row nor the step."""

    def __init__(self, blocks: Mapping[int, Block]) -> None:
        self.blocks = blocks
        self._names = sorted({name for block in blocks.values() for name in names_read(block)})
        #: The logarithms, and then the linear tables.
        self._latest: tuple[Latest[Fixed], ...] = (Latest(), Latest())

    def tables(self, inputs: Inputs, linear: bool) -> Fixed:
        """A block with a fault is left out, since the stand-in for that changes from run to run."""
        if not self.blocks:
            return _NOTHING
        constants = inputs.faults.graph.constants
        arrays = [constants.get(name) for name in self._names]
        fixed = self._latest[linear].get(arrays) or inputs.shared.get((self, linear))
        if fixed is None:
            fixed = inputs.shared[self, linear] = self._computed(inputs, linear)
            if all(name in constants for name in self._names):
                self._latest[linear].put(arrays, fixed)
        return fixed

    def _computed(self, inputs: Inputs, linear: bool) -> Fixed:
        tables = {}
        shifts = {}
        depth = 0.0
        for n, block in self.blocks.items():
            noted = Faults(inputs.faults.graph, 0.0)
            logs = log_tables(block, Scope(inputs.arrays), noted, None)
            if noted.first is not None:
                continue
            if logs.max() == np.inf:
                raise infinite_density(block)
            shifts[n] = 0.0
            if linear and needs_scaling(block):
                peaks = _finite_or_zero(logs.max(axis=1, keepdims=True))
                logs = logs - peaks
                shifts[n] = float(peaks.sum())
            if linear:
                depth += float(_finite_or_zero(logs).min(axis=1).sum())
            tables[n] = (_probabilities(logs) if linear else logs).reshape(1, -1, 1)
        return Fixed(tables, shifts, sum(shifts.values()), depth)


def table_expr(block: Block) -> ir.Expr:
    """The logarithm of a block's tables. Those of a probe are all ones, whatever it reads."""
    return block.factor.expr if block.factor.probe is None else ir.ZERO


def names_read(block: Block) -> frozenset[str]:
    """The arrays that a block's tables are computed from."""
    return table_expr(block).names - {ir.Variable.NAME}


def needs_scaling(block: Block) -> bool:
    """Whether to divide a block's tables by their largest cells.

    Conditional probabilities are better left alone, since their sums then stay at most 1.
    """
    return block.factor.owner is None or block.tables.which is not None or not block.states


def infinite_density(block: Block) -> ModelError:
    hint = "the data lies on an edge of the support where the density has no bound; move it just inside"
    return ModelError("this has an infinite density", block.factor.span, hint)


def _probabilities(logs: np.ndarray) -> Any:
    return np.where(logs > math.log(FLUSHED), np.exp(logs), 0.0)


def _finite_or_zero(logs: np.ndarray) -> np.ndarray:
    return np.where(logs == -np.inf, 0.0, logs)
