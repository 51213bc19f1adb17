"""Write the statements about matrices as calls of LAPACK and BLAS.

Those take our matrices for their transposes. So their upper triangle is our lower one, and their left is our right.
"""

from __future__ import annotations

import math

from ppl.autodiff.statements import Factorise, Inversion, Triangular
from ppl.ir import expr as ir
from ppl.native.instructions import REAL, TRUTH, Value, constant
from ppl.native.llvm import Function, literal
from ppl.native.storing import Storer
from ppl.native.symbols import scipy_symbol

#: For each product with a factor: the routine, its side, and whether it takes the transpose.
_TRIANGULAR = {"Lᵀ X": ("dtrmm", "R", "T"), "L⁻ᵀ X": ("dtrsm", "R", "T"), "X L⁻¹": ("dtrsm", "L", "N")}


def factorise(writer: Storer, statement: Factorise) -> None:
    function = writer.function
    matrix = statement.matrices
    size = writer.storage[matrix.name].shape[-1]
    entries = writer.cell(matrix, "0", "0")
    order = function.variable("i32", str(size))
    status = function.variable("i32", "0")
    if statement.inversion is None:
        _call(function, "lapack", "dpotrf", _letter(function, "U"), order, entries, order, status)
        _spoil_on_failure(function, status, entries, size**2)
    elif statement.is_factored:
        _invert_from_factor(writer, matrix, size, statement.inversion)
    else:
        pivots = function.variable(f"[{size} x i32]", "poison")
        inverse = writer.cell(ir.Read(statement.inversion.inverse, matrix.args), "0", "0")
        _call(function, "lapack", "dgesv", order, order, entries, order, pivots, inverse, order, status)
        _spoil_on_failure(function, status, inverse, size**2)
        _determinant(writer, matrix, size, pivots, statement.inversion)


def multiply(writer: Storer, statement: Triangular) -> None:
    function = writer.function
    routine, side, transposed = _TRIANGULAR[statement.product]
    letters = [_letter(function, letter) for letter in (side, "U", transposed, "N")]
    order = function.variable("i32", str(writer.storage[statement.factors.name].shape[-1]))
    one = function.variable(REAL, literal(1.0))
    factor = writer.cell(statement.factors, "0", "0")
    matrix = writer.cell(statement.matrices, "0", "0")
    _call(function, "blas", routine, *letters, order, order, one, factor, order, matrix, order)


def _letter(function: Function, letter: str) -> str:
    return function.variable("i8", str(ord(letter)))


def _call(function: Function, library: str, routine: str, *pointers: str) -> None:
    symbol = scipy_symbol(f"scipy.linalg.cython_{library}", routine)
    function.call("void", symbol, *[("ptr", pointer) for pointer in pointers])


def _spoil_on_failure(function: Function, status: str, entries: str, count: int) -> None:
    failed = function.let(f"icmp ne i32 {function.load('i32', status)}, 0")
    with function.when(failed), function.loop(count) as n:
        function.store(REAL, literal(math.nan), function.element(REAL, entries, n))


def _invert_from_factor(writer: Storer, factors: ir.Read, size: int, inversion: Inversion) -> None:
    """The inverse of L Lᵀ is L⁻ᵀ L⁻¹, and its determinant is the square of the product of L's diagonal."""
    function = writer.function
    inverses = ir.Read(inversion.inverse, factors.args)
    order = function.variable("i32", str(size))
    status = function.variable("i32", "0")
    with function.loop(size) as row, function.loop(size, vectorise=True) as column:
        entry = writer.load(writer.cell(factors, row, column))
        function.store(REAL, entry.name, writer.cell(inverses, row, column))
    _call(function, "lapack", "dpotri", _letter(function, "U"), order, writer.cell(inverses, "0", "0"), order, status)
    with function.loop(size) as row, function.loop(function.offset(1, (row, 1))) as column:  # it fills one triangle
        entry = writer.load(writer.cell(inverses, row, column))
        function.store(REAL, entry.name, writer.cell(inverses, column, row))
    with function.loop(size, vectorise=True) as k:
        log_diagonal = writer.apply("log", writer.load(writer.cell(factors, k, k)))
        log_determinant = writer.cell(ir.Read(inversion.log_determinant, factors.args))
        writer.update(log_determinant, writer.apply("mul", 2.0, log_diagonal), "add")


def _determinant(writer: Storer, factors: ir.Read, size: int, pivots: str, inversion: Inversion) -> None:
    """It is the product of U's diagonal, with a change of sign for each swap of rows."""
    function = writer.function
    log_determinant = ir.Read(inversion.log_determinant, factors.args)
    determinant_sign = ir.Read(inversion.sign, factors.args)
    with function.loop(size, vectorise=True) as k:
        diagonal = writer.load(writer.cell(factors, k, k))
        pivot = function.load("i32", function.element("i32", pivots, k))
        pivot_row = function.let(f"sext i32 {pivot} to i64")
        own_row = function.offset(1, (k, 1))  # LAPACK counts from 1
        unswapped = Value(function.let(f"icmp eq i64 {pivot_row}, {own_row}"), TRUTH)
        swap_sign = writer.choose(unswapped, constant(1.0), constant(-1.0))
        sign = writer.apply("mul", writer.apply("sign", diagonal), swap_sign)
        log_size = writer.apply("log", writer.apply("abs", diagonal))
        writer.update(writer.cell(log_determinant), log_size, "add")
        writer.update(writer.cell(determinant_sign), sign, "mul")
