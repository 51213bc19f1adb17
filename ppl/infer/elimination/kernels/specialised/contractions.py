"""Write the code of a step that multiplies two tables and sums some variables out.

Vectors run along the result wherever they can, since a sum across a vector is slow. A small step is written out in
full, and shuffles its operands into place. A larger one keeps its loops, and reads a fixed operand from a copy that is
packed for it, as matrix products do.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import NamedTuple

from ppl.infer.elimination.kernels import steps as s
from ppl.infer.elimination.kernels.specialised.vectors import QUAD, Vector, VectorCode, pieces, quads_in
from ppl.infer.elimination.kernels.specialised.views import Memory, Table, View, in_runs
from ppl.infer.elimination.kernels.steps import ONCE, Loop

_REGISTERS = 12  # that running totals may fill
_MOST_TOTALS = 4  # that are interleaved
_LARGEST_UNROLLED = 48  # products of quads
_MOST_PACKED = 1 << 14  # numbers, which lie on the stack


class _Views(NamedTuple):
    """A place in each of a step's tables."""

    c: View
    a: View
    b: View

    def moved(self, loop: Loop, position: str) -> _Views:
        return _Views(self.c.moved(position, loop.c), self.a.moved(position, loop.a), self.b.moved(position, loop.b))


@contextmanager
def _nested(code: VectorCode, start: _Views, loops: Sequence[Loop]) -> Iterator[_Views]:
    """Open some loops, of which the first is outermost, and give the places that they have come to."""
    with ExitStack() as nest:
        for loop in loops:
            start = start.moved(loop, nest.enter_context(code.loop(loop.length)))
        yield start


def _all_positions(loops: Sequence[Loop]) -> list[Loop]:
    """The offsets in each table at every position of some loops, as loops of one turn."""
    positions = [ONCE]
    for loop in loops:
        turns = itertools.product(positions, range(loop.length))
        positions = [Loop(1, at.c + n * loop.c, at.a + n * loop.a, at.b + n * loop.b) for at, n in turns]
    return positions


class Packer:
    """Copies fixed tables to the stack before the first iteration, in the order in which a step will read them."""

    def __init__(self, code: VectorCode, memory: Memory) -> None:
        self._code = code
        self._memory = memory
        self._room = _MOST_PACKED

    def pack(self, table: Table, loops: Sequence[Loop]) -> tuple[View, list[Loop]] | None:
        """Copy a step's A, if there is room. Return the copy, and the loops with their strides in it.

        Along the last loop the copy has rows of whole quads, which start where a quad is quickest to load.
        """
        code = self._code
        *outer, inner = loops
        size = QUAD * quads_in(inner.length)
        repacked = [inner._replace(a=1)]
        for loop in reversed(outer):
            repacked.insert(0, loop._replace(a=size) if loop.a else loop)
            size *= loop.length if loop.a else 1
        if size > self._room:
            return None
        self._room -= size

        scratch = code.scratch(size)
        copy = View(code, scratch)
        _fill(code, copy, size, 0.0)  # a load may take the padding along, and stray bits can slow arithmetic down
        original = self._memory.view(table)
        copying = [Loop(old.length, new.a, old.a, 0) for old, new in zip(loops, repacked, strict=True) if old.a]
        with _nested(code, _Views(copy, original, original), copying) as at:
            at.c.write(range(1), at.a.read(range(1)))
        return View(code, scratch), repacked


def _fill(code: VectorCode, view: View, size: int, value: float) -> None:
    with code.loop(size) as cell:
        view.moved(cell, 1).write(range(1), code.constant(value, 1))


class Contraction:
    """The writer of one step. It is made before the loop over the iterations opens, and `write` is called inside."""

    def __init__(
        self,
        code: VectorCode,
        memory: Memory,
        step: list[int],
        tables: Sequence[Table],
        outer: Sequence[Loop],
        packer: Packer,
    ) -> None:
        self._code = code
        self._memory = memory
        self._adds = step[s.CLEAR] == s.KEEP
        self._c, self._a, self._b = tables
        inner, reduce, middle = (Loop(*step[first : first + 4]) for first in (s.INNER, s.REDUCE, s.MIDDLE))
        self._loops = [loop for loop in (*outer, middle, reduce, inner) if loop.length > 1]
        #: The loop that vectors run along.
        self._inner = ONCE if step[s.KIND] == s.SCALAR else inner
        self._packed: View | None = None

        if memory.is_fixed(self._b) and not memory.is_fixed(self._a):
            self._swap_operands()
        self._is_unrolled = self._is_small()
        if not self._is_unrolled:
            self._turn_along_result(packer)

    def _swap_operands(self) -> None:
        self._a, self._b = self._b, self._a
        self._loops = [loop.swapped() for loop in self._loops]
        self._inner = self._inner.swapped()

    @property
    def _summed(self) -> list[Loop]:
        return [loop for loop in self._loops if not loop.c]

    @property
    def _kept(self) -> list[Loop]:
        """The loops along the result, in the order of its axes."""
        return sorted((loop for loop in self._loops if loop.c), key=lambda loop: -loop.c)

    def _is_small(self) -> bool:
        """Whether to write the step out in full. Long dot products of changing tables would take too many shuffles."""
        if not self._inner.c and self._inner.length >= 2 * QUAD and not self._memory.is_fixed(self._a):
            return False
        cells = math.prod(loop.length for loop in self._kept)
        terms = math.prod(loop.length for loop in self._summed)
        return terms * quads_in(cells) <= _LARGEST_UNROLLED

    def _turn_along_result(self, packer: Packer) -> None:
        """Let vectors run along the result's last axis, if the operands are or can be made contiguous in it."""
        if not self._kept:
            return
        *others, last = self._kept
        if last.b > 1 or last.length < min(QUAD, self._inner.length):
            return
        packed = None
        if last.a and self._memory.is_fixed(self._a):
            packed = packer.pack(self._a, [*others, *self._summed, last])
        if packed is not None:
            self._packed, self._loops = packed
            self._inner = self._loops[-1]
        elif last.a <= 1:
            self._inner = last

    def write(self) -> None:
        """Write the step into the loop over the iterations."""
        view = self._memory.view
        start = _Views(view(self._c), self._packed or view(self._a), view(self._b))
        if self._is_unrolled:
            self._write_unrolled(start)
            return
        outer = [loop for loop in self._kept if loop != self._inner]
        with _nested(self._code, start, outer) as at:
            if self._inner.c:
                self._write_row(at)
            else:
                self._write_dot_product(at)

    def _write_unrolled(self, start: _Views) -> None:
        """Compute each piece of the result from the cells that its terms need, wherever those lie."""
        code = self._code
        positions = _all_positions(self._kept)
        terms = _all_positions(self._summed)
        for cells in pieces(len(positions)):
            products = []
            for term in terms:
                a = start.a.read([positions[cell].a + term.a for cell in cells])
                b = start.b.read([positions[cell].b + term.b for cell in cells])
                products.append(code.times(a, b))
            self._store(start.c, cells, code.total(products))

    def _write_row(self, start: _Views) -> None:
        """Compute the cells of C along the inner loop."""
        for at, run in self._along_inner(start):
            totals = self._sums_of_products(at, run, self._summed)
            for cells, total in zip(run, totals, strict=True):
                self._store(at.c, cells, total)

    def _write_dot_product(self, start: _Views) -> None:
        """Compute one cell of C, where the inner loop is summed over too."""
        code = self._code
        summed = [loop for loop in self._summed if loop != self._inner]
        width = min(QUAD, self._inner.length)
        total = code.new_variable(code.constant(code.zero, width))
        for at, run in self._along_inner(start):
            code.add_to(total, code.folded(self._sums_of_products(at, run, summed), width))
        cell = code.read(total, width)
        self._store(start.c, range(1), cell if width == 1 else code.across([cell]))

    def _along_inner(self, start: _Views) -> Iterator[tuple[_Views, list[range]]]:
        """Cut the inner loop into runs of about equal length, each of whose totals fit in the registers."""
        quads = quads_in(self._inner.length)
        runs = math.ceil(quads / _REGISTERS)
        for position, run in in_runs(self._code, self._inner.length, QUAD * math.ceil(quads / runs)):
            yield start.moved(self._inner, position), run

    def _sums_of_products(self, start: _Views, run: Sequence[range], summed: Sequence[Loop]) -> list[Vector]:
        """Run the summing loops. A short run goes into several interleaved totals, so that no sum waits."""
        code = self._code
        *outer, last = summed or [ONCE]
        registers = sum(quads_in(len(cells)) for cells in run)
        ways = min(last.length, _MOST_TOTALS, _REGISTERS // registers)
        rounds, rest = divmod(last.length, ways)
        totals = {
            cells: [code.new_variable(code.constant(code.zero, len(cells))) for _ in range(ways)] for cells in run
        }

        def add_terms(at: _Views, first: int, count: int) -> None:
            for way, cells in itertools.product(range(count), run):
                k = first + way
                a = at.a.read([k * last.a + j * self._inner.a for j in cells])
                b = at.b.read([k * last.b + j * self._inner.b for j in cells])
                code.add_to(totals[cells][way], code.times(a, b))

        with _nested(code, start, outer) as at:
            with _nested(code, at, [Loop(rounds, 0, ways * last.a, ways * last.b)]) as in_round:
                add_terms(in_round, 0, ways)
            add_terms(at, rounds * ways, rest)
        return [code.total(code.read(total, len(cells)) for total in totals[cells]) for cells in run]

    def _store(self, result: View, cells: range, total: Vector) -> None:
        if self._adds:
            total = self._code.plus(total, result.read(cells))
        result.write(cells, total)
