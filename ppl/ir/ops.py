"""The table of the IR's operations. Evaluation, differentiation, native code and the language all read it.

To add an elementwise function, add one entry to `OPS`:

    "sinh": _function(np.sinh, lambda f, y, x: (f.exp(x) + f.exp(-x)) / 2, CFunction("sinh")),

NaN marks a fault, such as a read outside a plate. Every operation passes it on unless its result
does not depend on that operand, so a fault shows exactly when it would change an answer.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any, Literal, NamedTuple

import numpy as np

from ppl.ir import special
from ppl.ir.fraction import log_fraction

#: A function of NumPy arrays, or of single numbers.
Compute = Callable[..., Any]
#: A formula in other operations. Its first argument `f` applies them: `f.exp(x)` is the operation "exp" of `x`.
Rule = Callable[..., Any]
ResultType = Literal["bool", "integer", "closed", "real"]


class CFunction(NamedTuple):
    """In native code, a call of a function of doubles: C's own, or one of LLVM's intrinsics."""

    symbol: str


class SciPyFunction(NamedTuple):
    """In native code, a call of a function of `scipy.special.cython_special`."""

    name: str


class Formula(NamedTuple):
    """In native code, other operations. The rule takes `f` and the operands, which have no Python operators."""

    rule: Rule


NativeForm = CFunction | SciPyFunction | Formula


class Op(NamedTuple):
    """All that is known of one operation."""

    compute: Compute
    #: "bool" and "integer" say what the result always is; "closed" is an integer if the operands are.
    result: ResultType = "real"
    #: The derivative in each operand, as a rule that takes `f`, the result `y`, and the operands. With none, the
    #: operation is flat, as `floor` is. Sums, products and divisors are part of the chain rule, in `ppl.autodiff`.
    partials: tuple[Rule | None, ...] = ()
    #: With none, `ppl.native.emit` has instructions for it.
    native: NativeForm | None = None
    #: Whether a model can call it by this name, on one argument.
    in_language: bool = False
    #: For an associative operation, which takes any number of operands: its value on none.
    identity: float | None = None
    ufunc: Any = None


class Operations:
    """The `f` of a rule. Each of its attributes is the operation of that name."""

    def __init__(self, apply: Callable[..., Any]) -> None:
        self.apply = apply

    def __getattr__(self, op: str) -> Callable[..., Any]:
        return functools.partial(self.apply, op)


# Numbers and faults in NumPy


def is_float(x: Any) -> bool:
    return isinstance(x, float) or getattr(x, "dtype", None) == np.float64


def faults(x: Any) -> np.ndarray | None:
    """Give a mask of where `x` is NaN, or None if it is nowhere."""
    if isinstance(x, float):
        return np.isnan(x) if math.isnan(x) else None
    if is_float(x) and x.size and math.isnan(np.minimum.reduce(x, axis=None)):
        return np.isnan(x)
    return None


def poison(result: Any, *operands: Any) -> Any:
    """Make a result a fault wherever one of the operands is."""
    for operand in operands:
        mask = faults(operand)
        if mask is not None:
            result = np.where(mask, np.nan, result)
    return result


def number(x: Any) -> Any:
    """Widen bools and narrow integers, so that sums neither saturate nor wrap round."""
    return x if is_float(x) else np.asarray(x, dtype=np.int64)


def real(x: Any) -> Any:
    return x if is_float(x) else np.asarray(x, dtype=np.float64)


def _on_reals(function: Compute) -> Compute:
    return lambda *args: function(*map(real, args))


# The kinds of entry


def _function(compute: Compute, derivative: Rule, native: NativeForm | None = None) -> Op:
    """A smooth function of one real number, which the language offers."""
    return Op(_on_reals(compute), "real", (derivative,), native, in_language=True)


def _step_function(compute: Compute, native: NativeForm) -> Op:
    return Op(_on_reals(compute), "integer", native=native, in_language=True)


def _scipy(name: str, *partials: Rule) -> Op:
    return Op(_on_reals(special.from_scipy(name)), "real", partials, SciPyFunction(name))


def _comparison(ufunc: np.ufunc) -> Op:
    return Op(lambda a, b: poison(ufunc(a, b), a, b), "bool")


def _associative(
    ufunc: np.ufunc,
    cast: Compute,
    identity: float,
    result: ResultType = "closed",
    partials: tuple[Rule, ...] = (),
    native: NativeForm | None = None,
) -> Op:
    """Its derivatives and its native form are for two operands."""

    def compute(*args: Any) -> Any:
        return functools.reduce(ufunc, map(cast, args))

    return Op(compute, result, partials, native, identity=identity, ufunc=ufunc)


def _logical(decisive: bool) -> Op:
    """In `or` and `and`, one decisive operand settles the result, whatever faults the others have."""

    def compute(*args: Any) -> Any:
        settled = functools.reduce(np.logical_or, (np.equal(arg, decisive) for arg in args))
        result = settled if decisive else ~settled
        marked = poison(result, *args)
        if marked is result:
            return result
        return np.where(settled, decisive, marked)

    return Op(compute, "bool", identity=not decisive)


# Forms that are too long for the table


def _holds(x: Any) -> Any:
    return np.not_equal(x, 0) & ~np.isnan(x)


def _times(a: Any, b: Any) -> Any:
    product = real(a) * b
    if faults(product) is None:
        return product
    return np.where(np.equal(a, 0) | np.equal(b, 0), 0.0, product)


def _sigmoid(x: Any) -> Any:
    return 1 / (1 + np.exp(-x))


def _softplus(x: Any) -> Any:
    return np.maximum(x, 0) + np.log1p(np.exp(-np.abs(x)))


def _gap(a: Any, b: Any) -> Any:
    return np.where(np.equal(a, b), 0.0, real(a) - b)


def _decay(x: Any) -> Any:
    return np.exp(-np.abs(x))


def _native_sigmoid(f: Operations, x: Any) -> Any:
    numerator = f.max(f.lt(0, x), f.decay(x))  # 1 for a positive x, and otherwise exp(x)
    return f.mul(numerator, f.div(1, f.add(1, f.decay(x))))


def _native_softplus(f: Operations, x: Any) -> Any:
    return f.add(f.max(x, 0), f.log1p_of_share(f.decay(x)))


def _native_logaddexp(f: Operations, a: Any, b: Any) -> Any:
    return f.add(f.max(a, b), f.log1p_of_share(f.decay(f.gap(a, b))))


def _where_first_is_less(f: Operations, y: Any, a: Any, b: Any) -> Any:
    return f.select(a < b, 1.0, 0.0)


def _unless_first_is_less(f: Operations, y: Any, a: Any, b: Any) -> Any:
    return f.select(a < b, 0.0, 1.0)


OPS: dict[str, Op] = {
    # Arithmetic
    "add": _associative(np.add, number, 0),
    "mul": _associative(np.multiply, real, 1),
    "sub": Op(lambda a, b: number(a) - number(b), "closed", (lambda *_: 1, lambda *_: -1)),
    "neg": Op(lambda a: -number(a), "closed", (lambda *_: -1,)),
    "div": Op(_on_reals(np.divide), partials=(lambda f, y, a, b: 1 / b, None)),
    "square": Op(_on_reals(np.square), "closed", (lambda f, y, x: 2 * x,), Formula(lambda f, x: f.mul(x, x))),
    "pow": Op(
        lambda a, b: poison(np.power(real(a), real(b)), a, b),
        partials=(lambda f, y, a, b: f.times(b, a ** (b - 1)), lambda f, y, a, b: f.times(y, f.log(a))),
    ),
    "mod": Op(
        _on_reals(np.mod),
        "closed",
        partials=(lambda *_: 1, lambda f, y, a, b: -f.floor(a / b)),
        native=Formula(lambda f, a, b: f.sub(a, f.mul(b, f.floor(f.div(a, b))))),
    ),
    # A product in which a zero always wins, even over an infinity or a fault.
    "times": Op(_times, partials=(lambda f, y, a, b: b, lambda f, y, a, b: a)),
    "min": _associative(np.minimum, number, np.inf, partials=(_where_first_is_less, _unless_first_is_less)),
    "max": _associative(np.maximum, number, -np.inf, partials=(_unless_first_is_less, _where_first_is_less)),
    "logaddexp": _associative(
        np.logaddexp,
        real,
        -np.inf,
        "real",
        # The value and both derivatives have the same gap, so that they need one `exp` between them.
        partials=(lambda f, y, a, b: f.sigmoid(f.gap(a, b)), lambda f, y, a, b: f.sigmoid(f.neg(f.gap(a, b)))),
        native=Formula(_native_logaddexp),
    ),
    # a - b, which is 0 for two equal infinities
    "gap": Op(_gap, partials=(lambda *_: 1, lambda *_: -1)),
    "atan2": Op(
        _on_reals(np.arctan2),
        partials=(lambda f, y, a, b: b / (b**2 + a**2), lambda f, y, a, b: -a / (b**2 + a**2)),
        native=CFunction("atan2"),
    ),
    # Comparisons and logic
    "eq": _comparison(np.equal),
    "ne": _comparison(np.not_equal),
    "lt": _comparison(np.less),
    "le": _comparison(np.less_equal),
    "and": _logical(decisive=False),
    "or": _logical(decisive=True),
    "xor": Op(lambda *args: sum(map(number, args)) % 2, "bool", identity=False),
    "not": Op(lambda x: poison(np.equal(x, 0), x), "bool", native=Formula(lambda f, x: f.eq(x, 0))),
    # Faults, which also stand for missing data
    "missing": Op(np.isnan, "bool"),
    "matches": Op(
        lambda observed, x: np.equal(observed, x) | np.isnan(observed),
        "bool",
        native=Formula(lambda f, observed, x: f.apply("or", f.missing(observed), f.eq(observed, x))),
    ),
    # The value, unless `first` is a fault.
    "after": Op(lambda first, value: poison(value, first), "closed", (None, lambda *_: 1)),
    # Whether a condition is true, and not a fault. `rarely` also tells the compiler that it seldom is.
    "holds": Op(_holds, "bool"),
    "rarely": Op(_holds, "bool", native=Formula(lambda f, x: f.holds(x))),
    # The value, with no derivative.
    "held": Op(lambda x: x, "closed", native=Formula(lambda f, x: x)),
    # The language's elementwise functions
    "exp": _function(np.exp, lambda f, y, x: y),
    "expm1": _function(np.expm1, lambda f, y, x: f.exp(x), CFunction("expm1")),
    "log": _function(np.log, lambda f, y, x: 1 / x),
    "log1p": _function(np.log1p, lambda f, y, x: 1 / (1 + x)),
    "log2": _function(np.log2, lambda f, y, x: 1 / math.log(2) / x, CFunction("llvm.log2.f64")),
    "log10": _function(np.log10, lambda f, y, x: 1 / math.log(10) / x, CFunction("llvm.log10.f64")),
    "sqrt": _function(np.sqrt, lambda f, y, x: 0.5 / y, CFunction("llvm.sqrt.f64")),
    "sin": _function(np.sin, lambda f, y, x: f.cos(x), CFunction("llvm.sin.f64")),
    "cos": _function(np.cos, lambda f, y, x: -f.sin(x), CFunction("llvm.cos.f64")),
    "tan": _function(np.tan, lambda f, y, x: 1 + y**2, CFunction("tan")),
    "atan": _function(np.arctan, lambda f, y, x: 1 / (1 + x**2), CFunction("atan")),
    "tanh": _function(np.tanh, lambda f, y, x: 1 - y**2, CFunction("tanh")),
    "sigmoid": _function(_sigmoid, lambda f, y, x: y * f.sigmoid(-x), Formula(_native_sigmoid)),
    "softplus": _function(_softplus, lambda f, y, x: f.sigmoid(x), Formula(_native_softplus)),
    "lgamma": _function(special.lgamma, lambda f, y, x: f.digamma(x), CFunction("lgamma")),
    "erf": _function(special.from_scipy("erf"), special.erf_derivative, CFunction("erf")),
    "normal_cdf": _function(special.from_scipy("ndtr"), special.normal_density, SciPyFunction("ndtr")),
    "abs": Op(
        lambda x: np.abs(number(x)),
        "closed",
        partials=(lambda f, y, x: f.select(x < 0, -1.0, 1.0),),
        native=CFunction("llvm.fabs.f64"),
        in_language=True,
    ),
    "floor": _step_function(np.floor, CFunction("llvm.floor.f64")),
    "ceil": _step_function(np.ceil, CFunction("llvm.ceil.f64")),
    "round": _step_function(np.round, CFunction("llvm.roundeven.f64")),
    "sign": _step_function(np.sign, Formula(lambda f, x: f.sub(f.lt(0, x), f.lt(x, 0)))),
    # For native forms: exp(-|x|), which LLVM computes once for a function and its derivative, and `log1p` of that.
    "decay": Op(_on_reals(_decay), partials=(lambda f, y, x: -y * f.sign(x),)),
    "log1p_of_share": Op(_on_reals(np.log1p), partials=(lambda f, y, x: 1 / (1 + x),)),
    # Special functions, for the distributions
    "digamma": Op(_on_reals(special.from_scipy("psi")), partials=(lambda f, y, x: f.zeta(2, x),)),
    # Hurwitz's zeta function. Only second derivatives have it, and those are not compiled.
    "zeta": Op(_on_reals(special.from_scipy("zeta")), partials=(None, lambda f, y, s, x: -s * f.zeta(s + 1, x))),
    "log_normal_cdf": _scipy("log_ndtr", special.inverse_mills_ratio),
    "erfcx": _scipy("erfcx", special.erfcx_derivative),
    "i0e": _scipy("i0e", special.i0e_derivative),
    "i1e": _scipy("i1e", lambda f, y, x: f.i0e(x) - y - y / x),
    "student_cdf": _scipy("stdtr", *special.STUDENT_CDF_PARTIALS),
    "gamma_cdf": _scipy("gammainc", *special.GAMMA_CDF_PARTIALS),
    "gamma_ccdf": _scipy("gammaincc", *special.GAMMA_CCDF_PARTIALS),
    "beta_cdf": Op(_on_reals(special.beta_cdf), partials=special.BETA_CDF_PARTIALS),
    "log_fraction": Op(
        _on_reals(lambda *args: log_fraction(*map(np.asarray, args))),
        partials=special.LOG_FRACTION_PARTIALS,
    ),
}


def reduce_first_axis(op: str, terms: np.ndarray) -> Any:
    """Apply an associative operation along the first axis of an array."""
    if op in ("and", "or"):
        return _reduce_logical(terms, decisive=op == "or")
    if op == "xor":
        return number(terms).sum(axis=0) % 2
    cast = number if op in ("add", "min", "max") else real
    return OPS[op].ufunc.reduce(cast(terms), axis=0)


def _reduce_logical(terms: np.ndarray, decisive: bool) -> Any:
    settled = (terms == decisive).any(axis=0)
    mask = faults(terms)
    if mask is None:
        return settled == decisive
    unsettled_result = np.where(mask.any(axis=0), np.nan, not decisive)
    return np.where(settled, decisive, unsettled_result)


# Functions of matrices, which are the last two axes of their arguments


def _or_faults(function: Compute) -> Compute:
    """Give NaN for each matrix on which a function fails. Its result has the shape of its last argument."""

    def compute(*stacks: np.ndarray) -> np.ndarray:
        try:
            return function(*stacks)
        except np.linalg.LinAlgError:
            if stacks[0].ndim == 2:
                return np.full(np.shape(stacks[-1]), np.nan)
            return np.array([compute(*matrices) for matrices in zip(*stacks, strict=True)])

    return compute


def _logdet(matrices: np.ndarray) -> np.ndarray:
    sign, log_size = np.linalg.slogdet(matrices)
    return np.log(sign) + log_size


MATRIX_OPS: dict[str, Compute] = {
    "cholesky": _or_faults(np.linalg.cholesky),
    "inverse": _or_faults(np.linalg.inv),
    "solve": _or_faults(np.linalg.solve),
    "det": np.linalg.det,
    "logdet": _logdet,
}
