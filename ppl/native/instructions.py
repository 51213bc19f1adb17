"""Write the LLVM instructions for one operation, with the meaning that its NumPy form in `ppl.ir.ops` gives it.

A real value marks a fault by NaN, as there. A whole number or a truth value has a flag beside it instead, so that
subscripts and conditions stay integers.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ppl.ir.fraction import log_fraction
from ppl.ir.ops import OPS, CFunction, Formula, Operations, SciPyFunction
from ppl.ir.special import NEAR_ONE
from ppl.native import maths
from ppl.native.llvm import Function, literal
from ppl.native.symbols import scipy_symbol

REAL = "double"
WHOLE = "i64"
TRUTH = "i1"
_NAN = literal(math.nan)
_REAL_COMPARISONS = {"eq": "fcmp oeq", "ne": "fcmp one", "lt": "fcmp olt", "le": "fcmp ole"}
_WHOLE_COMPARISONS = {"eq": "icmp eq", "ne": "icmp ne", "lt": "icmp slt", "le": "icmp sle"}


class NotNative(Exception):
    """The expression has a part that only NumPy evaluates."""


class Value(NamedTuple):
    #: A register or a literal.
    name: str
    type: str = REAL
    #: The flag that is raised where it is a fault. That of a real value is never raised.
    fault: str = "false"


def constant(value: float) -> Value:
    if isinstance(value, bool | np.bool_):
        return Value("true" if value else "false", TRUTH)
    if isinstance(value, int | np.integer) and abs(int(value)) < 2**62:
        return Value(str(value), WHOLE)
    return Value(literal(value))


class Instructions:
    """Writes operations on values into a function. A *flag* is the name of a bare `i1`."""

    flags = ""  # the liberties that LLVM may take with floating-point instructions

    def __init__(self, function: Function) -> None:
        self.function = function
        #: Whether this code seldom runs. It is then written to compile fast, and not to run fast.
        self.is_seldom = False

    def load(self, place: str, type: str = REAL) -> Value:
        return Value(self.function.load(type, place), type)

    # Faults

    def either(self, *flags: str) -> str:
        """Give a flag that is raised where any of these is."""
        result = "false"
        for flag in flags:
            if result == "false":
                result = flag
            elif flag != "false":
                result = self.function.let(f"or i1 {result}, {flag}")
        return result

    def negated(self, flag: str) -> str:
        return self.function.let(f"xor i1 {flag}, true")

    def fault(self, x: Value) -> str:
        """Give the flag that is raised where a value is a fault."""
        if x.type == REAL:
            return self.function.let(f"fcmp uno double {x.name}, 0.0")
        return x.fault

    def spoilt(self, x: Value, *flags: str) -> Value:
        """Make a value a fault also where any of the flags is raised."""
        flag = self.either(x.fault, *flags)
        if flag == "false" or x.type != REAL:
            return x._replace(fault=flag)
        return Value(self.function.let(f"select i1 {flag}, double {_NAN}, double {x.name}"))

    def safe(self, position: Value) -> str:
        """Give a position that can be read, whatever the faults."""
        if position.fault == "false":
            return position.name
        return self.function.let(f"select i1 {position.fault}, i64 0, i64 {position.name}")

    # Conversions

    def real(self, x: Value) -> Value:
        if x.type == REAL:
            return x
        cast = "uitofp" if x.type == TRUTH else "sitofp"
        converted = Value(self.function.let(f"{cast} {x.type} {x.name} to double"))
        return self.spoilt(converted, x.fault)

    def whole(self, x: Value) -> Value:
        if x.type == WHOLE:
            return x
        if x.type == TRUTH:
            return Value(self.function.let(f"zext i1 {x.name} to i64"), WHOLE, x.fault)
        converted = self.function.call(WHOLE, "llvm.fptosi.sat.i64.f64", (REAL, x.name))
        return Value(converted, WHOLE, self.fault(x))

    def truth(self, x: Value) -> Value:
        if x.type == TRUTH:
            return x
        test = f"fcmp one double {x.name}, 0.0" if x.type == REAL else f"icmp ne i64 {x.name}, 0"
        return Value(self.function.let(test), TRUTH, self.fault(x))

    def _as_numbers(self, a: Value, b: Value) -> tuple[Value, Value]:
        """Convert two values to one type: real if either is, and otherwise whole."""
        if REAL in (a.type, b.type):
            return self.real(a), self.real(b)
        return self.whole(a), self.whole(b)

    # Operations

    def choose(self, condition: Value, a: Value, b: Value) -> Value:
        """Give `a` where the condition holds, and otherwise `b`. A fault in the other one does not matter."""
        test = self.truth(condition)
        if a.type != b.type:
            a, b = self._as_numbers(a, b)
        fault = a.fault
        if a.fault != b.fault:
            fault = self.function.let(f"select i1 {test.name}, i1 {a.fault}, i1 {b.fault}")
        chosen = self.function.let(f"select i1 {test.name}, {a.type} {a.name}, {b.type} {b.name}")
        return self.spoilt(Value(chosen, a.type, fault), test.fault)

    def apply(self, op: str, *operands: Value | float) -> Value:
        """Write an operation, in the native form that the table gives it."""
        args = [operand if isinstance(operand, Value) else constant(operand) for operand in operands]
        if OPS[op].identity is not None and len(args) > 2:
            return functools.reduce(functools.partial(self.apply, op), args)
        match OPS[op].native:
            case Formula(rule):
                return rule(Operations(self.apply), *args)
            case CFunction(symbol):
                return self._call_c(symbol, *args)
            case SciPyFunction(name):
                return self._call_scipy(name, *args)
        return self._primitive(op, args)

    def _primitive(self, op: str, args: Sequence[Value]) -> Value:
        """Write an operation that has no native form in the table."""
        match op, args:
            case (("add" | "sub"), [a, b]):
                return self._arithmetic(op, *self._as_numbers(a, b))
            case (("mul" | "div"), [a, b]):
                return self._arithmetic(op, self.real(a), self.real(b))
            case "neg", [x]:
                return self.apply("sub", -0.0 if x.type == REAL else 0, x)
            case "times", [a, b]:
                return self._times(a, b)
            case "gap", [a, b]:
                is_equal = self.apply("holds", self.apply("eq", a, b))
                return self.choose(is_equal, constant(0.0), self.apply("sub", a, b))
            case "pow", [a, b]:  # C gives 1 for both NaN^0 and 1^NaN
                return self.spoilt(self._call_c("llvm.pow.f64", a, b), self.fault(a), self.fault(b))
            case "min", [a, b]:
                return self.choose(self.apply("lt", a, b), a, b)
            case "max", [a, b]:
                return self.choose(self.apply("lt", a, b), b, a)
            case (("eq" | "ne" | "lt" | "le"), [a, b]):
                return self._compare(op, *self._as_numbers(a, b))
            case (("and" | "or" | "xor"), [a, b]):
                return self._logical(op, self.truth(a), self.truth(b))
            case "missing", [x]:
                return Value(self.fault(x), TRUTH)
            case "holds", [x]:
                is_sound = self.apply("not", self.apply("missing", x))
                return Value(self.apply("and", is_sound, x).name, TRUTH)
            case "after", [first, value]:
                return self.spoilt(value, self.fault(first))
            case (("exp" | "log" | "log1p"), [x]):
                return self._exp_or_log(op, self.real(x))
            case "decay", [x] if self.is_seldom:
                return self.apply("exp", self.apply("neg", self.apply("abs", x)))
            case "decay", [x]:
                return Value(maths.decay(self.function, self.real(x).name))
            case "log1p_of_share", [x]:
                return Value(maths.log1p_of_share(self.function, self.real(x).name))
            case "digamma", [x]:
                return Value(maths.digamma(self.function, self.real(x).name))
            case "beta_cdf", _:
                return self._beta_cdf(*args)
            case "log_fraction", _:
                return self._call_c(_log_fraction_symbol(), *args)
        raise NotNative

    def _arithmetic(self, op: str, a: Value, b: Value) -> Value:
        instruction = f"f{op} {self.flags}" if a.type == REAL else op
        result = self.function.let(f"{instruction} {a.type} {a.name}, {b.name}")
        return Value(result, a.type, self.either(a.fault, b.fault))

    def _times(self, a: Value, b: Value) -> Value:
        zero_flags = [self.function.let(f"fcmp oeq double {self.real(x).name}, 0.0") for x in (a, b)]
        is_zero = self.either(*zero_flags)
        product = self.apply("mul", a, b)
        return Value(self.function.let(f"select i1 {is_zero}, double 0.0, double {product.name}"))

    def _compare(self, op: str, a: Value, b: Value) -> Value:
        comparisons = _REAL_COMPARISONS if a.type == REAL else _WHOLE_COMPARISONS
        result = self.function.let(f"{comparisons[op]} {a.type} {a.name}, {b.name}")
        return Value(result, TRUTH, self.either(self.fault(a), self.fault(b)))

    def _logical(self, op: str, a: Value, b: Value) -> Value:
        let = self.function.let
        fault = self.either(a.fault, b.fault)
        if op != "xor" and fault != "false":  # one sound operand may settle the result
            a_leaves_open = self._leaves_open(op, a)
            b_leaves_open = self._leaves_open(op, b)
            is_open = let(f"and i1 {a_leaves_open}, {b_leaves_open}")
            fault = let(f"and i1 {fault}, {is_open}")
        return Value(let(f"{op} i1 {a.name}, {b.name}"), TRUTH, fault)

    def _leaves_open(self, op: str, x: Value) -> str:
        """Give the flag of an operand that does not settle an `and` or an `or` by itself."""
        is_neutral = x.name if op == "and" else self.negated(x.name)
        return self.either(x.fault, is_neutral)

    def _exp_or_log(self, op: str, x: Value) -> Value:
        if self.is_seldom:
            return self._call_c(op, x)
        if op != "log1p" and not self.function.depth:  # there is no loop to vectorise, and a call compiles sooner
            return self._call_c(f"llvm.{op}.f64", x)
        vectorisable = {"exp": maths.exp, "log": maths.log, "log1p": maths.log1p}[op]
        return Value(vectorisable(self.function, x.name))

    def _beta_cdf(self, a: Value, b: Value, p: Value, q: Value) -> Value:
        function = self.function
        near_one = self.apply("lt", q, NEAR_ONE).name
        result = function.variable(REAL, _NAN)
        with function.when(near_one):
            function.store(REAL, self._call_scipy("betaincc", b, a, q).name, result)
        with function.when(self.negated(near_one)):
            function.store(REAL, self._call_scipy("betainc", a, b, p).name, result)
        return self.load(result)

    def _call_c(self, symbol: str, *args: Value) -> Value:
        operands = [(REAL, self.real(x).name) for x in args]
        return Value(self.function.call(REAL, symbol, *operands))

    def _call_scipy(self, name: str, *args: Value) -> Value:
        symbol = scipy_symbol("scipy.special.cython_special", name, *["double"] * len(args))
        operands = [(REAL, self.real(x).name) for x in args]
        skip_dispatch = ("i32", "0")  # Cython's own last argument
        return Value(self.function.call(REAL, symbol, *operands, skip_dispatch))


@functools.cache
def _log_fraction_symbol() -> str:
    from ppl.native.kernels import c_symbol  # few models need it

    return c_symbol(log_fraction, "f8(f8, f8, f8, f8)")
