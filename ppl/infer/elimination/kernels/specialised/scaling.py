"""Write the code of a SCALE or UNSCALE step. With one lane its vectors run along a row, and else along the lanes."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from ppl.infer.elimination.kernels import steps as s
from ppl.infer.elimination.kernels.specialised.vectors import QUAD, WIDEST, Vector, VectorCode, pieces
from ppl.infer.elimination.kernels.specialised.views import Memory, Table, View, in_runs


class Scaling:
    """The writer of one step, which divides each row of A by its scale in B."""

    def __init__(self, code: VectorCode, memory: Memory, step: list[int], tables: Sequence[Table], seen: str) -> None:
        """`seen` is the variable that gathers the signs of underflow."""
        self._code = code
        self._memory = memory
        self._step = step
        self._tables = tables
        self._other = Table(step[s.OTHER], step[s.OTHER_ADVANCE])
        self._seen = seen
        self._lanes = step[s.LANES]
        self._finds_scales = step[s.KIND] == s.SCALE
        self._watches = self._finds_scales and not code.tropical

    def write(self) -> None:
        """Write the loop over the rows."""
        code = self._code
        step = self._step
        result, table, scales = map(self._memory.view, self._tables)
        other = self._memory.view(self._other)
        noted = self._memory.view(Table(s.LEAST_SCALE, 0))
        if self._watches:
            bound = code.binary("fdiv", code.constant(s.TINY, 1), noted.read(range(1)))
            self._watch_table(other, bound)

        self._least = code.new_variable(code.constant(1.0, 1))
        row_size = step[s.CELLS] * self._lanes
        with code.loop(step[s.ROWS]) as row:
            cells = table.moved(row, row_size)
            scale = scales.moved(row, self._lanes)
            for lanes in pieces(self._lanes):
                if self._finds_scales:
                    inverse = self._find_scale(cells, scale, lanes)
                else:
                    inverse = code.inverse(scale.read(lanes))
                self._multiply(result.moved(row, row_size), cells, other.moved(row, row_size), lanes, inverse)
        if self._watches and step[s.CHAINED]:
            noted.write(range(1), code.read(self._least, 1))

    def _along_row(self, lanes: range) -> Iterator[tuple[str, range]]:
        """Go along some lanes of a row. Yield the cells of each vector, which count from a position of a loop."""
        size = self._step[s.CELLS] * self._lanes
        if self._lanes == 1:
            for position, run in in_runs(self._code, size, WIDEST):
                yield from ((position, cells) for cells in run)
            return
        for position, run in in_runs(self._code, size, self._lanes):
            first = run[0].start
            yield position, range(first + lanes.start, first + lanes.stop)

    def _row_total(self, row: View, lanes: range) -> Vector:
        code = self._code
        width = QUAD if self._lanes == 1 else len(lanes)
        total = code.new_variable(code.constant(code.zero, width))
        for position, cells in self._along_row(lanes):
            code.add_to(total, code.folded([row.moved(position, 1).read(cells)], width))
        totals = code.read(total, width)
        return code.across([totals]) if self._lanes == 1 else totals

    def _find_scale(self, row: View, scales: View, lanes: range) -> Vector:
        """Write a row's scale, and give its inverse.

        A lazy step seldom takes the branch. The processor guesses as much, and goes on without waiting for the total.
        """
        code = self._code
        width = len(lanes)
        ones = code.constant(code.one, width)
        scale = code.new_variable(ones)
        inverse = code.new_variable(ones)
        total = self._row_total(row, lanes)
        is_due = self._is_due(total)
        with code.when(code.any_of(is_due, width)):
            chosen = code.choose(is_due, total, ones)
            code.assign(scale, chosen)
            code.assign(inverse, code.inverse(chosen))
            if self._watches:
                self._watch(chosen, code.constant(s.TINY, width))
                self._note_least(chosen)
        scales.write(lanes, code.read(scale, width))
        return code.read(inverse, width)

    def _is_due(self, total: Vector) -> str:
        """Whether each lane is to be scaled, as `steps.LAZY` says."""
        code = self._code
        truths = f"<{total.width} x i1>"
        always = f"<{', '.join(['i1 true'] * total.width)}>"
        if not self._step[s.LAZY]:
            return always
        low, high = s.UNSCALED_LOGS if code.tropical else s.UNSCALED
        below = code.compare("ult", total, code.constant(low, total.width))
        above = code.compare("ugt", total, code.constant(high, total.width))
        outside = code.let(f"or {truths} {below}, {above}")
        following = code.offset(1, (self._memory.iteration, 1))
        is_last = code.let(f"icmp eq i64 {following}, %stop")
        return code.let(f"select i1 {is_last}, {truths} {always}, {truths} {outside}")

    def _multiply(self, result: View, row: View, mask: View, lanes: range, inverse: Vector) -> None:
        """Write a row of A, times the inverse of its scale, to C."""
        code = self._code
        for position, cells in self._along_row(lanes):
            factor = code.splat(inverse, len(cells)) if self._lanes == 1 else inverse
            values = code.times(row.moved(position, 1).read(cells), factor)
            if not self._finds_scales:
                zeros = code.constant(code.zero, len(cells))
                is_impossible = code.compare("oeq", mask.moved(position, 1).read(cells), zeros)
                values = code.choose(is_impossible, zeros, values)
            result.moved(position, 1).write(cells, values)

    # Underflow

    def _note_least(self, scale: Vector) -> None:
        """Lower the least scale of this iteration to the smallest of these that is not zero."""
        code = self._code
        is_zero = code.compare("oeq", scale, code.constant(0.0, scale.width))
        nonzero = code.choose(is_zero, code.constant(1.0, scale.width), scale)
        name = f"llvm.vector.reduce.fmin.v{scale.width}f64"
        lowest = code.single(code.call("double", name, (nonzero.type, nonzero.name), flags="nnan nsz"))
        before = code.read(self._least, 1)
        code.assign(self._least, code.choose(code.compare("olt", lowest, before), lowest, before))

    def _watch_table(self, table: View, bound: Vector) -> None:
        for position, run in in_runs(self._code, self._step[s.WATCHED_CELLS], WIDEST):
            for cells in run:
                self._watch(table.moved(position, 1).read(cells), self._code.splat(bound, len(cells)))

    def _watch(self, values: Vector, bounds: Vector) -> None:
        """Note whether some values are zero, and whether others are below their bounds."""
        code = self._code
        width = values.width
        is_small = code.compare("ult", values, bounds)
        with code.when(code.any_of(is_small, width)):
            is_zero = code.compare("oeq", values, code.constant(0.0, width))
            is_tiny = code.let(f"xor <{width} x i1> {is_small}, {is_zero}")
            self._report(s.SAW_TINY, code.any_of(is_tiny, width))
            self._report(s.SAW_ZERO, code.any_of(is_zero, width))

    def _report(self, sign: int, condition: str) -> None:
        code = self._code
        bit = code.let(f"select i1 {condition}, i64 {sign}, i64 0")
        before = code.load("i64", self._seen)
        code.store("i64", code.let(f"or i64 {before}, {bit}"), self._seen)
