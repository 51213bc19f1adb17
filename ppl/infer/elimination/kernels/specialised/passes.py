"""Compile the steps of a pass as one loop over the iterations."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np

from ppl.infer.elimination.kernels import steps as s
from ppl.infer.elimination.kernels.specialised.contractions import Contraction, Packer
from ppl.infer.elimination.kernels.specialised.scaling import Scaling
from ppl.infer.elimination.kernels.specialised.vectors import VectorCode, pieces
from ppl.infer.elimination.kernels.specialised.views import Memory, Table
from ppl.infer.elimination.kernels.steps import Loop
from ppl.native.llvm import Native

_LARGEST_CARRIED = 32  # cells that stay in registers from one iteration to the next


class Recurrence(NamedTuple):
    """The table that each iteration of a chain reads from the one before: alpha forwards, and beta backwards."""

    table: Table
    size: int


def specialise(
    steps: np.ndarray, loops: np.ndarray, tropical: bool, backwards: bool, recurrence: Recurrence | None
) -> Native:
    """Compile a function of the memory, given twice, of the first iteration and of the one to stop at."""
    rows = steps.tolist()
    code = VectorCode(tropical)
    memory = Memory(code, _written_tables(rows))
    seen = code.variable("i64", "0")
    packer = Packer(code, memory)
    writers: list[Contraction | Scaling] = []
    for step in rows:
        if step[s.KIND] >= s.SCALE:
            writers.append(Scaling(code, memory, step, _tables(step), seen))
        else:
            outer = [Loop(*loop) for loop in loops[step[s.FIRST_LOOP] : step[s.LAST_LOOP]].tolist()]
            writers.append(Contraction(code, memory, step, _tables(step), outer, packer))

    with _iterations(code, memory, -1 if backwards else 1, recurrence):
        for writer in writers:
            writer.write()
    return code.compiled(code.load("i64", seen))


def _tables(step: list[int]) -> list[Table]:
    """A step's C, A and B."""
    return [Table(step[s.TABLES + n], step[s.ADVANCES + n]) for n in range(3)]


def _written_tables(steps: list[list[int]]) -> set[Table]:
    written = {Table(s.LEAST_SCALE, 0)}
    for step in steps:
        result, _, scales = _tables(step)
        written.add(result)
        if step[s.KIND] == s.SCALE:
            written.add(scales)
    return written


@contextmanager
def _iterations(code: VectorCode, memory: Memory, direction: int, recurrence: Recurrence | None) -> Iterator[None]:
    """Open the loop over the iterations, each of which hands a small recurrence on in variables."""
    if recurrence is None or recurrence.size > _LARGEST_CARRIED:
        recurrence = Recurrence(Table(0, 0), size=0)
    table = recurrence.table
    next_table = Table(table.address + direction * table.advance, table.advance)
    variables = {cells: code.new_variable(memory.view(table).read(cells)) for cells in pieces(recurrence.size)}
    with code.loop("%stop", "%start", direction) as iteration:
        memory.enter(iteration)
        for cells, variable in variables.items():
            memory.view(table).remember(cells, code.read(variable, len(cells)))
        yield
        for cells, variable in variables.items():
            code.assign(variable, memory.view(next_table).read(cells))
