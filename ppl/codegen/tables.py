"""Compute a factor's tables for a run of steps, straight into the layout that the kernel reads.

What does not depend on the step, such as the log of each state's scale, is left to NumPy and computed
once. The native loop does the rest in one pass, with no arrays in between.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from ppl.codegen.emit import REAL, WHOLE, Emitter, Value
from ppl.engines.jit import Function
from ppl.ir import expr as ir
from ppl.ir.evaluate import Scope

Writer = Callable[[np.ndarray, range], None]


def table_writer(expr: ir.Expr, time: ir.Index, cells: Scope) -> Writer:
    """`cells` is the scope of one step's cells. The writer fills an array with the axes (step, cell)."""
    function = Function()
    target, emitter = function.array(), Emitter(function, cells.arrays)
    expr = _with_logs_stored(expr, cells)
    fixed = {part: cells.evaluate(part) for part in _timeless_parts(expr, time, cells)}
    count = int(np.prod(cells.shape))
    each = ir.Index("_", ir.Domain(range(count)))
    flat = {
        part: ir.lookup(np.broadcast_to(x, cells.shape).ravel(), each)
        if np.size(x) > 1
        else ir.Lookup(np.ravel(x), [ir.ZERO])
        for part, x in fixed.items()
    }
    expr = _replaced(expr, flat)
    with function.loop("%stop", "%start") as step:
        emitter.bind(time, Value(step, WHOLE))
        emitter.hoist(expr, {each})
        first = function.offset(0, (function.let(f"sub i64 {step}, %start"), count))
        with function.loop(count, vectorise=count % 4 == 0) as cell:
            emitter.bind(each, Value(cell, WHOLE))
            value = emitter.real(emitter.value(expr)).name
            function.store(REAL, value, function.element(REAL, target, function.offset(first, (cell, 1))))
    native = function.compiled()

    def write(tables: np.ndarray, steps: range) -> None:
        assert tables.flags.c_contiguous and tables.size == len(steps) * count
        native([tables, *emitter.arguments], steps.start, steps.stop)

    return write


def _timeless_parts(expr: ir.Expr, time: ir.Index, cells: Scope) -> list[ir.Expr]:
    """The largest subexpressions that the scope can evaluate."""

    def known(part: ir.Expr) -> bool:
        return time not in part.free and part.free <= cells.indexes.keys() and not isinstance(part, ir.Array)

    parts = [expr, *[arg for part in ir.walk(expr) if not known(part) for arg in part.args]]
    return [part for part in dict.fromkeys(parts) if known(part) and not isinstance(part, ir.Const)]


def _replaced(expr: ir.Expr, changes: dict[ir.Expr, ir.Expr]) -> ir.Expr:
    if expr not in changes:
        changes[expr] = expr.with_args([_replaced(arg, changes) for arg in expr.args]) if expr.args else expr
    return changes[expr]


def _with_logs_stored(expr: ir.Expr, cells: Scope) -> ir.Expr:
    """The log of an entry of a small table is an entry of the table's log."""

    def stored(part: ir.Expr) -> ir.Expr:
        read = part.args[0] if isinstance(part, ir.Apply) and part.op == "log" else None
        if type(read) is not ir.Read or np.size(table := cells.arrays[read.name]) > 1 << 16:
            return part
        with np.errstate(all="ignore"):
            return ir.lookup(np.log(table), *read.args)

    return ir.rewrite(expr, stored, lambda part: part.names)
