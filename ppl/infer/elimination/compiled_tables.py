"""Compute a factor's tables for a tile, straight into the layout that the kernel reads; and add up its marginals.

What does not depend on the step or row, such as the log of each state's scale, is left to NumPy and computed
once. The native loop does the rest in one pass, with no arrays in between. Its code holds no value of an array, and no
length of the plate that it runs along, so new data only binds other arrays to it.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from ppl.ir import expr as ir
from ppl.ir.evaluate import Scope
from ppl.ir.expr import Expr, Index
from ppl.ir.ops import OPS
from ppl.ir.traversal import rewrite, walk
from ppl.native.emit import Emitter
from ppl.native.instructions import REAL, WHOLE, NotNative, Value
from ppl.native.llvm import Function, Native, address_of, address_table
from ppl.runtime.latest import Latest

#: Fills an array with the axes (iteration, cell, lane) with the log tables of a run of steps or rows.
Writer = Callable[[np.ndarray, range], None]
#: Turns the marginals of a run of steps or rows, as (iteration, column, lane), into totals.
Adder = Callable[[np.ndarray, range], np.ndarray]

LONGEST_UNROLLED = 8
_LARGEST_LOG_TABLE = 1 << 16
#: The operations on numbers whose every bit IEEE 754 fixes.
_EXACT_OPS = {"add", "sub", "mul", "div", "neg", "square", "times", "abs", "floor", "after"}


class Cells(NamedTuple):
    """What native code for a block loops over."""

    #: The cells of the tables of one step or row.
    scope: Scope
    #: The index that a tile runs along, and how many of its positions lie side by side.
    along: Index
    lanes: int

    @property
    def size(self) -> int:
        return math.prod(self.scope.shape)

    def on(self, arrays: Mapping[str, Any]) -> Cells:
        """The same cells, with other values of the nodes."""
        scope = self.scope
        return self._replace(scope=Scope(arrays, scope.indexes, scope.shape, scope.slots))

    def flat(self, values: np.ndarray) -> np.ndarray:
        """Values that broadcast to the scope, with one for each cell."""
        return np.broadcast_to(values, self.scope.shape).ravel()


class _Position(NamedTuple):
    """The LLVM values that say where the innermost loop is."""

    #: How many of the tile's steps or rows come before this iteration.
    before: str
    cell: str
    lane: str


class _Operands:
    """Some expressions as native code computes them: with each part that NumPy works out beforehand read by name."""

    def __init__(self, exprs: Sequence[Expr], cells: Cells) -> None:
        self._cells = cells
        #: The index of the loop over the cells.
        self.cell = ir.counter(cells.size)
        #: The parts that are the same all along the tile, and the small tables whose logs are stored, by their names.
        self._timeless: dict[str, Expr] = {}
        self._logged: dict[str, str] = {}
        exprs = [_unrolled(expr, cells.along) for expr in exprs]
        parts = dict.fromkeys(part for expr in exprs for part in _timeless_parts(expr, cells))
        reads = {part: self._stored(part) for part in parts}
        self.exprs = [rewrite(_replaced(expr, reads), self._with_log_stored, lambda part: part.names) for expr in exprs]
        self._cells = cells.on({})
        #: The names that those are computed from.
        names = {name for part in parts for name in part.names} - {ir.Variable.NAME}
        self._sources = sorted(names.union(self._logged.values()))
        self._latest: Latest[dict[str, np.ndarray]] = Latest()

        #: For each name that is read: how many of its first axes have strides that may depend on the plate's length.
        self.open_axes: dict[str, int] = {}
        for read in (part for expr in self.exprs for part in walk(expr) if type(part) is ir.Read):
            self.open_axes[read.name] = max([self.open_axes.get(read.name, 0), *_axes_along(read, cells.along)])
        self._as_given = [name for name in self.open_axes if name not in self._timeless and name not in self._logged]

    def _stored(self, part: Expr) -> Expr:
        name = f"`part {len(self._timeless)}"
        self._timeless[name] = part
        return ir.Read(name, [self.cell if self._cells.scope.size_of(part) > 1 else ir.ZERO])

    def _with_log_stored(self, part: Expr) -> Expr:
        """Write the log of an entry of a small table as an entry of the table's log."""
        if not isinstance(part, ir.Apply) or part.op != "log":
            return part
        read = part.args[0]
        if type(read) is not ir.Read or _axes_along(read, self._cells.along):
            return part
        if np.size(self._cells.scope.arrays[read.name]) > _LARGEST_LOG_TABLE:
            return part
        name = f"`log {read.name}"
        self._logged[name] = read.name
        return ir.Read(name, read.args)

    def arrays(self, given: Mapping[str, Any]) -> dict[str, np.ndarray]:
        """An array of its own for each name that the expressions read, in the form that native code takes."""
        return self.as_given(given) | self.worked_out(given, ())

    def as_given(self, given: Mapping[str, Any]) -> dict[str, np.ndarray]:
        """The arrays that are read as they are."""
        return {name: _native(given[name]) for name in self._as_given}

    def worked_out(self, given: Mapping[str, Any], constants: Container[str]) -> dict[str, np.ndarray]:
        """The others. If they come from `constants` alone, they are kept for as long as those are the same arrays."""
        sources = [given[name] for name in self._sources]
        arrays = self._latest.get(sources)
        if arrays is None:
            arrays = self._work_out(given)
            if all(name in constants for name in self._sources):
                self._latest.put(sources, arrays)
        return arrays

    def _work_out(self, given: Mapping[str, Any]) -> dict[str, np.ndarray]:
        cells = self._cells.on(given)
        arrays = {}
        for name in self.open_axes:
            if name in self._timeless:
                arrays[name] = _native(cells.flat(cells.scope.evaluate(self._timeless[name])).copy())
            elif name in self._logged:
                with np.errstate(all="ignore"):
                    arrays[name] = _native(np.log(np.asarray(given[self._logged[name]], dtype=float)))
        return arrays

    def form(self, arrays: Mapping[str, np.ndarray]) -> tuple[Any, ...]:
        """All that the code takes for granted about some arrays."""
        return tuple((array.dtype, array.shape[self.open_axes[name] + 1 :]) for name, array in arrays.items())


def _native(values: Any) -> np.ndarray:
    values = np.asarray(values)
    return np.asarray(values, float if values.dtype.kind == "f" else np.int64, "C").view()


class _Emitter(Emitter):
    """An emitter whose first arguments are the named arrays and then their open strides, which it reads as it runs."""

    def __init__(self, function: Function, operands: _Operands, arrays: Mapping[str, np.ndarray]) -> None:
        super().__init__(function, arrays)
        self._open_axes = operands.open_axes
        for array in arrays.values():
            self.address(array)
        given = self.add_argument(None)
        places = (function.element(WHOLE, given, n) for n in itertools.count())
        self._open_strides = {
            id(array): [function.load(WHOLE, next(places)) for _ in range(self._open_axes[name])]
            for name, array in arrays.items()
        }

    def strides(self, array: Any) -> list[Any]:
        loaded = self._open_strides.get(id(array), [])
        return loaded + super().strides(array)[len(loaded) :]


class _Code(NamedTuple):
    """A compiled function of some arrays of its own, and then of its operands."""

    native: Native
    operands: _Operands
    #: The constant arrays in the expressions.
    lookups: list[np.ndarray]

    def arguments(self, arrays: Mapping[str, np.ndarray]) -> list[np.ndarray]:
        """The arguments that follow the function's own arrays."""
        strides = []
        for name, array in arrays.items():
            strides += [math.prod(array.shape[axis + 1 :]) for axis in range(self.operands.open_axes[name])]
        return [*arrays.values(), np.array(strides, dtype=np.int64), *self.lookups]


class _Loops:
    """A function that loops over a tile's iterations, cells and lanes, and computes some expressions in each."""

    def __init__(self, operands: _Operands, arrays: Mapping[str, np.ndarray], cells: Cells, array_count: int) -> None:
        self._operands = operands
        self._cells = cells
        self.function = Function()
        self.arrays = [self.function.array() for _ in range(array_count)]
        self.emitter = _Emitter(self.function, operands, arrays)
        self._first_lookup = len(self.emitter.arguments)
        self.cell = operands.cell
        self.exprs = operands.exprs

    def compiled(self) -> _Code:
        return _Code(self.function.compiled(), self._operands, self.emitter.arguments[self._first_lookup :])

    @contextmanager
    def inside(self, vectorise: bool = True) -> Iterator[_Position]:
        """Open the three loops. With one lane that over the cells is vectorised, and otherwise that over the lanes."""
        function = self.function
        emitter = self.emitter
        cells = self._cells
        with function.loop("%stop", "%start", cells.lanes) as first:
            if cells.lanes == 1:
                emitter.bind(cells.along, Value(first, WHOLE))
                for expr in self.exprs:
                    emitter.hoist(expr, {self.cell})
            before = function.let(f"sub i64 {first}, %start")
            along_cells = vectorise and cells.lanes == 1 and cells.size % 4 == 0
            with function.loop(cells.size, vectorise=along_cells) as cell:
                emitter.bind(self.cell, Value(cell, WHOLE))
                with function.loop(cells.lanes, vectorise=vectorise) as lane:
                    emitter.bind(cells.along, Value(function.offset(first, (lane, 1)), WHOLE))
                    yield _Position(before, cell, lane)

    def real(self, expr: Expr) -> str:
        return self.emitter.real(self.emitter.value(expr)).name

    def whole(self, expr: Expr) -> Value:
        return self.emitter.whole(self.emitter.value(expr))

    def add_product(self, array: str, offset: str, a: str, b: str) -> None:
        """Write `array[offset] += a * b`."""
        function = self.function
        place = function.element(REAL, array, offset)
        product = function.let(f"fmul contract double {a}, {b}")
        total = function.let(f"fadd contract double {function.load(REAL, place)}, {product}")
        function.store(REAL, total, place)


class _Call(NamedTuple):
    """The code and its later arguments, which serve while the arrays that are read as given differ in length only."""

    worked_out: dict[str, np.ndarray]
    shapes: list[tuple[np.dtype, tuple[int, ...]]]
    native: Native
    arguments: list[np.ndarray]
    addresses: list[int]


class TableWriter:
    """A factor's expression, compiled. It keeps none of the arrays that it is run on."""

    def __init__(self, expr: Expr, cells: Cells) -> None:
        self._operands = _Operands([expr], cells)
        self._cells = cells.on({})
        self._codes: dict[tuple[Any, ...], _Code] = {}
        self._size = cells.size
        self._call: _Call | None = None
        #: Whether it gives the very bits that NumPy does.
        self.is_exact = all(_is_exact(part) for part in walk(self._operands.exprs[0]))

    def bound(self, given: Mapping[str, Any], constants: Container[str]) -> Writer | None:
        """The writer of the tables for some values of the nodes, of which nobody writes to the `constants`.

        There is none if some operation has no native form.
        """
        as_given = self._operands.as_given(given)
        worked_out = self._operands.worked_out(given, constants)
        shapes = [(array.dtype, array.shape[1:]) for array in as_given.values()]
        call = self._call
        if call is None or call.worked_out is not worked_out or call.shapes != shapes:
            arrays = as_given | worked_out
            try:
                code = self._code(arrays)
            except NotNative:
                return None
            later = code.arguments(arrays)[len(as_given) :]
            call = self._call = _Call(worked_out, shapes, code.native, later, list(map(address_of, later)))

        def write(tables: np.ndarray, run: range) -> None:
            assert tables.flags.c_contiguous and tables.size == len(run) * self._size
            addresses = address_table(address_of(tables), *map(address_of, as_given.values()), *call.addresses)
            call.native.call(addresses, run.start, run.stop)

        return write

    def _code(self, arrays: Mapping[str, np.ndarray]) -> _Code:
        form = self._operands.form(arrays)
        if form not in self._codes:
            self._codes[form] = self._compile(arrays)
        return self._codes[form]

    def _compile(self, arrays: Mapping[str, np.ndarray]) -> _Code:
        cells = self._cells
        loops = _Loops(self._operands, arrays, cells, array_count=1)
        function = loops.function
        with loops.inside() as (before, cell, lane):
            offset = function.offset(0, (before, cells.size), (cell, cells.lanes), (lane, 1))
            value = loops.real(loops.exprs[0])
            function.store(REAL, value, function.element(REAL, loops.arrays[0], offset))
        return loops.compiled()


def _is_exact(part: Expr) -> bool:
    """A sum may be added up in another order, and each library rounds `exp` or `log` in its own way."""
    if isinstance(part, ir.Apply):
        return part.op in _EXACT_OPS or OPS[part.op].result == "bool"
    return not isinstance(part, ir.Reduce)


def marginal_adder(
    terms: Sequence[Expr], place: Expr, bins: int, cells: Cells, columns: np.ndarray, width: int
) -> Adder:
    """Compile the sums of some terms times the marginal of their cell, each in the bin at `place`, as (bin, term).

    The marginals have `width` columns, of which `columns` are the cells'.
    """
    # Where a cell always has the same bin, each cell and lane keeps its own sums, so that the loop can be vectorised.
    steady = cells.along not in place.free
    sums_per_term = cells.size * cells.lanes if steady else bins
    place = ir.select((place >= ir.ZERO) & (place < bins), place, 0)  # outside the bins there is no probability
    operands = _Operands(terms if steady else [*terms, place], cells)
    arrays = operands.arrays(cells.scope.arrays)
    loops = _Loops(operands, arrays, cells, array_count=2)
    _write_sums(loops, len(terms), sums_per_term, cells.lanes, columns, width)
    code = loops.compiled()
    arguments = code.arguments(arrays)
    bin_of_cell = None
    if steady:
        bin_of_cell = np.nan_to_num(cells.flat(cells.scope.evaluate(place))).astype(np.intp)

    def add(marginals: np.ndarray, run: range) -> np.ndarray:
        assert marginals.flags.c_contiguous and marginals.size == len(run) * width
        sums = np.zeros((len(terms), sums_per_term))
        code.native([marginals, sums, *arguments], run.start, run.stop)
        if bin_of_cell is None:
            return sums.T
        by_cell = sums.reshape(len(terms), cells.size, cells.lanes).sum(axis=2)
        totals = np.zeros((bins, len(terms)))
        np.add.at(totals, bin_of_cell, by_cell.T)
        return totals

    return add


def _write_sums(loops: _Loops, terms: int, sums_per_term: int, lanes: int, columns: np.ndarray, width: int) -> None:
    """Write the loops of `marginal_adder`. An expression after the terms gives the bin, if that is not steady."""
    function = loops.function
    marginals, sums = loops.arrays
    steady = len(loops.exprs) == terms
    if np.array_equal(columns, columns[0] + np.arange(len(columns))):
        column = loops.cell + int(columns[0])
    else:
        column = ir.lookup(columns, loops.cell)
    with loops.inside(vectorise=steady) as (before, cell, lane):
        offset = function.offset(0, (before, width), (loops.whole(column).name, lanes), (lane, 1))
        probability = function.load(REAL, function.element(REAL, marginals, offset))
        if steady:
            slot = function.offset(0, (cell, lanes), (lane, 1))
        else:
            slot = loops.emitter.safe(loops.whole(loops.exprs[-1]))
        for n, term in enumerate(loops.exprs[:terms]):
            loops.add_product(sums, function.offset(n * sums_per_term, (slot, 1)), probability, loops.real(term))


def _axes_along(read: Expr, along: Index) -> list[int]:
    """The axes of an array that a read runs along the plate on, as that of `x[t - 1]` and not those of `B[z, x[t]]`."""
    return [axis for axis, subscript in enumerate(read.args) if along in subscript.free and not subscript.names]


def _unrolled(expr: Expr, along: Index) -> Expr:
    """Write out short sums over the elements of a matrix function, so that NumPy can work those out beforehand."""

    def written_out(part: Expr) -> Expr:
        if not isinstance(part, ir.Reduce) or part.index.size > LONGEST_UNROLLED:
            return part
        if not any(isinstance(inner, ir.Call) for inner in walk(part)):
            return part
        term = ir.select(*part.args, OPS[part.op].identity)  # type: ignore[arg-type]
        terms = [ir.substitute(term, {part.index: ir.Const(n)}) for n in range(part.index.size)]
        return ir.apply(part.op, *terms)

    return rewrite(expr, written_out, lambda part: along in part.free)


def _timeless_parts(expr: Expr, cells: Cells) -> list[Expr]:
    """The largest subexpressions, other than constants, that the scope of the cells can evaluate."""

    def is_known(part: Expr) -> bool:
        is_bound = cells.along not in part.free and part.free <= cells.scope.indexes.keys()
        return is_bound and not isinstance(part, ir.Array)

    candidates = [expr]
    for part in walk(expr):
        if not is_known(part):
            candidates += part.args
    return [part for part in candidates if is_known(part) and not isinstance(part, ir.Const)]


def _replaced(expr: Expr, changes: dict[Expr, Expr]) -> Expr:
    """The expression with some parts changed, from the outside in. `changes` also remembers each part that is met."""
    if expr not in changes:
        args = [_replaced(arg, changes) for arg in expr.args]
        changes[expr] = expr.with_args(args) if args else expr
    return changes[expr]
