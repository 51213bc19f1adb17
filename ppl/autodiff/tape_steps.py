"""The kinds of step on a tape. Each computes an array from others, and passes its adjoint back to them.

A rule for an adjoint takes the step's own adjoint, its result, and then its operands.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from ppl.distributions.densities import FAMILIES
from ppl.ir import expr as ir
from ppl.ir.evaluate import Scope
from ppl.ir.expr import Index
from ppl.ir.ops import MATRIX_OPS, OPS, Operations, poison, real, reduce_first_axis

Axes = tuple[Index, ...]
Rule = Callable[..., Any]


class Operation(NamedTuple):
    compute: Callable[..., Any]
    #: For each operand, the rule for its adjoint, or None if the result is flat in it.
    rules: tuple[Rule | None, ...]
    #: Whether it acts on each cell by itself.
    is_elementwise: bool = False


def shape_of(axes: Axes) -> tuple[int, ...]:
    return tuple(index.size for index in axes)


# Arithmetic


def _same(adjoint: Any, *_: Any) -> Any:
    return adjoint


def _opposite(adjoint: Any, *_: Any) -> Any:
    return -adjoint


_PLAIN = {
    "add": Operation(operator.add, (_same, _same), True),
    "sub": Operation(operator.sub, (_same, _opposite), True),
    "neg": Operation(operator.neg, (_opposite,), True),
    "mul": Operation(operator.mul, (lambda g, y, a, b: g * b, lambda g, y, a, b: g * a), True),
    "div": Operation(operator.truediv, (lambda g, y, a, b: g / b, lambda g, y, a, b: -g * y / b), True),
    "square": Operation(np.square, (lambda g, y, x: 2 * g * x,), True),
    "exp": Operation(np.exp, (lambda g, y, x: g * y,), True),
}


class _Numbers(Operations):
    """The `f` with which the rules in the table of operations compute."""

    select = staticmethod(np.where)

    def density(self, family: str, *args: Any) -> Any:
        arrays = {str(n): arg for n, arg in enumerate(args)}
        log_density = FAMILIES[family].log_density(*[ir.Read(name, ()) for name in arrays])
        return np.exp(Scope(arrays).evaluate(log_density))


_NUMBERS = _Numbers(lambda op, *args: OPS[op].compute(*args))


@cache
def elementwise(op: str, arity: int) -> Operation:
    """One of the table's operations. An associative one has two operands."""
    if op in _PLAIN:
        return _PLAIN[op]
    compute = OPS[op].compute

    def chained(partial: Rule | None) -> Rule | None:
        if partial is None:
            return None
        return lambda adjoint, *result_and_operands: adjoint * partial(_NUMBERS, *result_and_operands)

    rules = tuple(map(chained, OPS[op].partials)) or (None,) * arity
    return Operation(lambda *operands: real(compute(*operands)), rules, True)


def _where_true(adjoint: Any, result: Any, condition: Any, *_: Any) -> Any:
    return np.where(condition, adjoint, 0.0)


def _where_false(adjoint: Any, result: Any, condition: Any, *_: Any) -> Any:
    return np.where(condition, 0.0, adjoint)


#: The operands are a condition and two values. The first of these is for a condition that cannot be a fault.
SOUND_CHOICE = Operation(np.where, (None, _where_true, _where_false))
CHOICE = SOUND_CHOICE._replace(compute=lambda condition, a, b: poison(np.where(condition, a, b), condition))
#: The operands are a value, and the condition on which it is not a fault.
CHECK = Operation(lambda value, is_valid: np.where(is_valid, value, np.nan), (_same, None))
#: These give truth values, and not numbers. A fault is false.
HOLDS = Operation(OPS["holds"].compute, (None,))
TESTS = {
    "lt": Operation(operator.lt, (None, None)),
    "le": Operation(operator.le, (None, None)),
    "and": Operation(operator.and_, (None, None)),
}


# Axes


def alignment(old: Axes, new: Axes) -> Operation:
    """Lay an array along more axes, so that it broadcasts. Its adjoint is summed over those."""
    order = [old.index(index) for index in new if index in old]
    spacing = tuple(slice(None) if index in old else None for index in new)
    added = tuple(axis for axis, index in enumerate(new) if index not in old)
    if not old:
        return Operation(lambda value: value, (lambda adjoint, *_: np.add.reduce(adjoint, None),))
    if all(new[axis].size == 1 for axis in added) and order == sorted(order):
        return Operation(operator.itemgetter(spacing), (lambda adjoint, *_: adjoint.squeeze(added),))
    if order == sorted(order):
        return Operation(operator.itemgetter(spacing), (lambda adjoint, *_: np.add.reduce(adjoint, added),))
    inverse = [order.index(axis) for axis in range(len(order))]
    return Operation(
        lambda value: value.transpose(order)[spacing],
        (lambda adjoint, *_: np.add.reduce(adjoint, added).transpose(inverse),),
    )


def filling(axes: Axes) -> Operation:
    """Repeat an aligned array until it has the full shape of its axes."""
    zeros = np.zeros(shape_of(axes))
    return Operation(zeros.__add__, (_same,))


def gathering(shape: tuple[int, ...], cells: np.ndarray) -> Operation:
    """Pick the cells of an array that have these numbers in C order."""
    flat = cells.ravel()
    size = int(np.prod(shape))
    return Operation(
        lambda array: array.take(cells),
        (lambda adjoint, *_: np.bincount(flat, adjoint.ravel(), size).reshape(shape),),
    )


def reduction(op: str, axes: Axes, index: Index) -> Operation:
    """Reduce along one axis. Only a sum has a derivative here."""
    axis = axes.index(index)
    if op != "add":
        return Operation(lambda terms: real(reduce_first_axis(op, np.moveaxis(terms, axis, 0))), (None,))
    spacing = (slice(None),) * axis + (None,)
    return Operation(
        lambda terms: np.add.reduce(terms, axis),
        (lambda adjoint, *_: np.asarray(adjoint)[spacing].repeat(index.size, axis),),
    )


def contraction(left: Axes, right: Axes, result: Axes) -> Operation:
    """Sum the products of two arrays over an axis that both have, without an array of all the products."""
    numbers = {index: n for n, index in enumerate(dict.fromkeys(left + right))}
    of_left, of_right, of_result = ([numbers[index] for index in axes] for axes in (left, right, result))

    def times(adjoint: Any, other: np.ndarray, of_other: list[int], wanted: list[int]) -> np.ndarray:
        share = np.einsum(adjoint, of_result, other, of_other, wanted)
        if np.isnan(share).any():  # a missing input, in a row that is not used, must not spoil the others
            return np.einsum(adjoint, of_result, np.where(np.isnan(other), 0.0, other), of_other, wanted)
        return share

    return Operation(
        lambda a, b: np.einsum(a, of_left, b, of_right, of_result),
        (lambda g, y, a, b: times(g, b, of_right, of_left), lambda g, y, a, b: times(g, a, of_left, of_right)),
    )


# Matrices, which are the last two axes of their arrays


def _transposed(matrices: np.ndarray) -> np.ndarray:
    return matrices.swapaxes(-1, -2)


_inverse = MATRIX_OPS["inverse"]


def _checked_cholesky(matrices: np.ndarray) -> np.ndarray:
    """Give faults for a matrix that is not a covariance. The factorisation itself reads only one triangle."""
    factors = MATRIX_OPS["cholesky"](matrices)
    asymmetry = matrices - _transposed(matrices)
    if not np.count_nonzero(asymmetry):
        return factors
    diagonal = matrices.diagonal(axis1=-2, axis2=-1)
    is_symmetric = np.abs(asymmetry) <= 1e-8 * np.abs(diagonal[..., None] + diagonal[..., None, :])
    return np.where(is_symmetric.all(axis=(-2, -1), keepdims=True), factors, np.nan)


def _through_cholesky(size: int) -> Rule:
    """With A = L L', the adjoint of A is the symmetric part of L^-T Φ(L' adjoint) L^-1 (Murray 2016).

    Φ takes the lower triangle, and halves the diagonal.
    """
    half_of_phi = (np.tri(size) - np.eye(size) / 2) / 2

    def rule(adjoint: np.ndarray, factor: np.ndarray, _: np.ndarray) -> np.ndarray:
        inverse = _inverse(factor)
        half = _transposed(inverse) @ (half_of_phi * (_transposed(factor) @ adjoint)) @ inverse
        return half + _transposed(half)

    return rule


def _through_log_determinant(adjoint: Any, _: Any, matrices: np.ndarray) -> np.ndarray:
    return np.asarray(adjoint)[..., None, None] * _transposed(_inverse(matrices))


def matrix_function(op: str, size: int, is_checked: bool) -> Operation:
    """Give a function of one square matrix. With `is_checked`, a Cholesky factor is only of a symmetric one."""
    if op == "cholesky":
        return Operation(_checked_cholesky if is_checked else MATRIX_OPS[op], (_through_cholesky(size),))
    rules: dict[str, Rule] = {
        "inverse": lambda g, y, a: -_transposed(y) @ g @ _transposed(y),
        "logdet": _through_log_determinant,
        "det": lambda g, y, a: _through_log_determinant(g * y, y, a),
    }
    return Operation(MATRIX_OPS[op], (rules[op],))


def opaque(expr: ir.Expr, axes: Axes, names: Sequence[str], arrays: Any) -> Operation:
    """Evaluate an expression for which there is no rule. Its derivative in each name that it reads is NaN."""

    def compute(*values: Any) -> Any:
        return real(Scope({**arrays, **dict(zip(names, values, strict=True))}).over(axes).full(expr))

    def unknown(n: int) -> Rule:
        return lambda adjoint, result, *values: np.full(np.shape(values[n]), np.nan)

    return Operation(compute, tuple(map(unknown, range(len(names)))))
