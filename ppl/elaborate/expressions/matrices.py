"""The builtin functions of vectors and matrices. Each gives a term that builds one element of its result."""

from __future__ import annotations

from ppl.distributions import constraints
from ppl.distributions.densities import constrained
from ppl.distributions.discrete import softmax
from ppl.elaborate.context import Context
from ppl.elaborate.domains.label_order import require_order
from ppl.elaborate.domains.reader import is_domain, read_domain, whole_number
from ppl.elaborate.expressions.own_cells import runs_along_a_sequence, size_along
from ppl.elaborate.expressions.reductions import Bound, reduce_over
from ppl.elaborate.expressions.sparse_sums import sum_over_entries
from ppl.elaborate.plates.axes import Axis, Kind, anonymous
from ppl.elaborate.terms import Term
from ppl.errors import ModelError, Span
from ppl.ir import expr as ir
from ppl.ir.expr import Expr
from ppl.syntax import tree as t


def dot(context: Context, left: Term, right: Term, span: Span) -> Term:
    """`left . right`, which sums over the last axis of the one and the first of the other."""
    for side in (left, right):
        if len(side.axes) not in (1, 2):
            message = "` . ` multiplies vectors and matrices, and this is neither"
            raise ModelError(message, side.span, "write `*` for numbers")
    *row_axes, left_inner = left.axes
    inner, *column_axes = right.axes
    inner.unify(left_inner)

    def build(*positions: Expr) -> Expr:
        k = ir.Index("_", inner.domain)
        row = positions[: len(row_axes)]
        column = positions[len(row_axes) :]
        factors = [left.number(*row, k), right.number(k, *column)]
        product = ir.apply("mul", *factors)
        if context.sequences and all(runs_along_a_sequence(context, k, factor) for factor in factors):
            return reduce_over(context, "add", [Bound(k, inner)], ir.TRUE, product, product, span)
        return sum_over_entries(context, k, ir.TRUE, product) or ir.Reduce("add", k, ir.TRUE, product)

    return Term(span, build, (*row_axes, *column_axes))


def _argument(context: Context, call: t.Call, rank: int, number: int = 0) -> Term:
    return context.term(call.args[number]).expect(rank, f"the argument of `{call.function}`")


def _square_argument(context: Context, call: t.Call) -> Term:
    matrix = _argument(context, call, 2)
    rows, columns = matrix.axes
    rows.unify(columns)
    return matrix


# Vectors


def _softmax(context: Context, call: t.Call) -> Term:
    scores = _argument(context, call, 1)
    return Term(call.span, lambda k: softmax(scores.array())[k], scores.axes)


def _cumsum(context: Context, call: t.Call) -> Term:
    vector = _argument(context, call, 1)
    (axis,) = vector.axes

    def build(k: Expr) -> Expr:
        require_order(context, axis, "`cumsum`", call.span)
        j = ir.Index("_", axis.domain)
        element = vector.number(j)
        return reduce_over(context, "add", [Bound(j, axis)], j <= k, element, element, call.span)

    return Term(call.span, build, vector.axes)


def _outer(context: Context, call: t.Call) -> Term:
    column = _argument(context, call, 1)
    row = _argument(context, call, 1, number=1)

    def build(i: Expr, j: Expr) -> Expr:
        return column.number(i) * row.number(j)

    return Term(call.span, build, column.axes + row.axes)


# Matrices


def _transpose(context: Context, call: t.Call) -> Term:
    return transposed(context.term(call.args[0]), call.span)


def transposed(matrix: Term, span: Span) -> Term:
    if len(matrix.axes) == 1:
        hint = "write `w^T x` or `w . x` for a dot product, and `outer(u, v)` for the matrix of all products"
        raise ModelError("a vector is transposed only on the left of a dot product", span, hint)
    rows, columns = matrix.expect(2, "what is transposed").axes
    return Term(span, lambda i, j: matrix.at(j, i), (columns, rows), matrix.labels, matrix.origin)


def _diag(context: Context, call: t.Call) -> Term:
    """The diagonal of a matrix, or the matrix with a given diagonal."""
    if len(context.term(call.args[0]).axes) == 2:
        matrix = _square_argument(context, call)
        return Term(call.span, lambda k: matrix.number(k, k), (matrix.axes[0],))
    vector = _argument(context, call, 1)
    (axis,) = vector.axes

    def build(i: Expr, j: Expr) -> Expr:
        return ir.select(ir.equal(i, j), vector.number(i), 0)

    return Term(call.span, build, (axis, axis))


def _trace(context: Context, call: t.Call) -> Term:
    matrix = _square_argument(context, call)

    def build() -> Expr:
        k = ir.Index("_", matrix.axes[0].domain)
        return ir.Reduce("add", k, ir.TRUE, matrix.number(k, k))

    return Term(call.span, build)


def _by_factorising(context: Context, call: t.Call) -> Term:
    """`cholesky`, `inverse`, `det` and `logdet`, which the IR computes for a whole matrix at once."""
    matrix = _square_argument(context, call)

    def build(*positions: Expr) -> Expr:
        array = matrix.array()
        if call.function == "cholesky":
            array = constrained(array, constraints.COVARIANCE, "the argument of `cholesky`", matrix.span)
        return _matrix_call(call, array, *positions)

    gives_a_number = call.function in ("det", "logdet")
    return Term(call.span, build, () if gives_a_number else matrix.axes)


def _solve(context: Context, call: t.Call) -> Term:
    matrix = _square_argument(context, call)
    right_side = context.term(call.args[1])
    is_vector = len(right_side.axes) < 2
    right_side.expect(1 if is_vector else 2, "the second argument of `solve`")
    right_side.axes[0].unify(matrix.axes[0])

    def build(i: Expr, j: Expr = ir.ZERO) -> Expr:
        columns = right_side.array()
        if is_vector:
            columns = ir.Array([*columns.binds, ir.counter(1)], columns.args[0])
        return _matrix_call(call, matrix.array(), columns, i, j)

    return Term(call.span, build, right_side.axes)


def _matrix_call(call: t.Call, *args: Expr) -> Expr:
    result = ir.Call(call.function, args)
    result.span = call.span
    return result


# Sizes


def _extent(context: Context, node: t.Expr) -> Axis:
    """The axis of `eye(k)`. A plain number gives a length, and leaves the labels to other uses."""
    is_ungiven = isinstance(node, t.Name) and context.lacks_data(node.id)
    if is_ungiven or is_domain(context, node) or context.is_index(node):
        return read_domain(context, node, "this array", anonymous=True)
    return Axis.of(anonymous(Kind.LENGTH, whole_number(context, node, "a size"), "array", node.span))


def _eye(context: Context, call: t.Call) -> Term:
    axis = _extent(context, call.args[0])
    return Term(call.span, ir.equal, (axis, axis))


def _filled(context: Context, call: t.Call) -> Term:
    value = 1 if call.function == "ones" else 0
    axis = _extent(context, call.args[0])
    return Term(call.span, lambda _: ir.Const(value), (axis,))


def _size(context: Context, call: t.Call) -> Term:
    (subject,) = call.args
    if is_domain(context, subject) or context.is_index(subject):
        plate = _extent(context, subject)
        return Term(call.span, lambda: ir.Const(plate.past.size))
    vector = _argument(context, call, 1)
    (axis,) = vector.axes

    def build() -> Expr:
        index = ir.Index("_", axis.domain)
        return size_along(context, index, axis, vector.at(index))

    return Term(call.span, build)


ARRAY_FUNCTIONS = {
    "softmax": _softmax,
    "cumsum": _cumsum,
    "outer": _outer,
    "transpose": _transpose,
    "diag": _diag,
    "trace": _trace,
    "solve": _solve,
    "size": _size,
    "cholesky": _by_factorising,
    "inverse": _by_factorising,
    "det": _by_factorising,
    "logdet": _by_factorising,
    "eye": _eye,
    "zeros": _filled,
    "ones": _filled,
}
