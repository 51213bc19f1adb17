"""The tables of one iteration, as compiled code reads and writes them.

A step of a chain waits for the step before, and most of that wait would be the way through memory and back. So a view
remembers the vectors that were written to it, and gives those cells from their registers.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from ppl.infer.elimination.kernels.specialised.vectors import Element, Vector, VectorCode, pieces

_MOST_UNROLLED = 4  # turns of a loop


class Table(NamedTuple):
    """A table's address in the first iteration, and how far that moves with each."""

    address: int
    advance: int


class View:
    """The memory from some pointer on."""

    def __init__(self, code: VectorCode, pointer: str) -> None:
        self._code = code
        self._pointer = pointer
        self._in_registers: dict[int, Element] = {}

    def moved(self, position: str, stride: int) -> View:
        """The view from some position of a loop. That may write any cell, so this view forgets its registers."""
        if position == "0" or stride == 0:
            return self
        self._in_registers.clear()
        return View(self._code, self._place(self._code.offset(0, (position, stride))))

    def read(self, cells: Sequence[int]) -> Vector:
        """A vector of any cells. It costs least if they are consecutive, or all the same."""
        code = self._code
        if all(cell in self._in_registers for cell in cells):
            return code.gathered([self._in_registers[cell] for cell in cells])
        if list(cells) == list(range(cells[0], cells[0] + len(cells))):
            return code.read(self._place(cells[0]), len(cells))
        singles = {cell: code.read(self._place(cell), 1) for cell in dict.fromkeys(cells)}
        return code.gathered([Element(singles[cell], 0) for cell in cells])

    def write(self, cells: range, vector: Vector) -> None:
        self._code.assign(self._place(cells.start), vector)
        self.remember(cells, vector)

    def remember(self, cells: range, vector: Vector) -> None:
        """Note that some cells hold what a vector does."""
        for position, cell in enumerate(cells):
            self._in_registers[cell] = Element(vector, position)

    def _place(self, cell: int | str) -> str:
        return self._code.element("double", self._pointer, cell)


class Memory:
    """A workspace's memory, which the function takes twice: LLVM can then tell that the fixed tables never change."""

    def __init__(self, code: VectorCode, written: Collection[Table]) -> None:
        self._code = code
        self._written = written
        self._changing = code.array()
        self._fixed = code.array()
        self.iteration = "%start"
        self._views: dict[Table, View] = {}

    def is_fixed(self, table: Table) -> bool:
        """Whether a table is the same in all iterations."""
        return not table.advance and table not in self._written

    def enter(self, iteration: str) -> None:
        """From now on, give the views of an iteration. Until then they are those of the first."""
        self.iteration = iteration
        self._views = {}

    def view(self, table: Table) -> View:
        if table not in self._views:
            code = self._code
            array = self._fixed if self.is_fixed(table) else self._changing
            address = code.offset(table.address, (self.iteration, table.advance))
            self._views[table] = View(code, code.element("double", array, address))
        return self._views[table]


def in_runs(code: VectorCode, length: int, width: int) -> Iterator[tuple[str, list[range]]]:
    """Go over some cells in runs of at most `width`. Yield each run's pieces, which count from a position of a loop.

    A few runs are written out one after another, so that their cells can stay in registers.
    """
    whole = length // width
    done = 0
    if whole > _MOST_UNROLLED:
        done = whole * width
        with code.loop(done, 0, width) as position:
            yield position, list(pieces(width))
    for start in range(done, length, width):
        yield "0", list(pieces(min(width, length - start), start))
