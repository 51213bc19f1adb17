"""The first tier: Python runs a kernel itself, and gets the very bits that its machine code would.

An *attempt* runs against a clock, which the kernel's loops read through `range`. If time runs out, or Python cannot go
on as machine code would, the arrays are put back as they were. The call can then be made natively.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextvars import ContextVar
from functools import cache
from time import perf_counter
from typing import Any

import numpy as np

from ppl.native.arithmetic import QuietMath
from ppl.native.parts import PythonFunction, Role, role_of, translated, unsigned
from ppl.native.signatures import REAL, TRUTH, WHOLE, Array, Scalar, Signature

_QUIET_MATH = QuietMath()
_AS_ARGUMENT = {TRUTH: bool, WHOLE: int, REAL: np.float64}  # NumPy's floats can be divided by zero
_AS_RESULT = {TRUTH: bool, WHOLE: int, REAL: float}

_deadline: ContextVar[float] = ContextVar("deadline")


class OutOfTime(Exception):
    """An attempt has passed its deadline."""


class BeyondPython(Exception):
    """An attempt has met something, such as an overflow, after which Python would differ from machine code."""


class Call:
    """One call of a kernel. It refuses the arguments that machine code would."""

    def __init__(self, function: PythonFunction, signature: Signature, args: tuple[Any, ...]) -> None:
        self._function = function
        self._result = signature.result
        self._arrays: list[np.ndarray] = []
        self._args = self._converted(args, signature.parameters)
        #: The size of all its arrays.
        self.cells = sum(array.size for array in self._arrays)

    def _converted(self, value: Any, declared: Any) -> Any:
        if isinstance(declared, Scalar):
            return _AS_ARGUMENT[declared](value)
        if isinstance(declared, Array) and declared.admits(value):
            self._arrays.append(value)
            return np.asarray(value)
        if isinstance(declared, tuple) and isinstance(value, tuple) and len(value) == len(declared):
            return tuple(map(self._converted, value, declared))
        raise mismatch(self._function)

    def run(self) -> Any:
        """Make the call, however long it takes."""
        return self._returned(interpreted(self._function)(*self._args))

    def attempt(self, seconds: float) -> Any:
        """Make the call. If that raises anything, it has changed nothing."""
        originals = [(array, array.copy()) for array in self._arrays if array.flags.writeable]
        _deadline.set(perf_counter() + seconds)
        try:
            with np.errstate(all="ignore", over="raise"):  # machine code has wider integers than NumPy's scalars
                return self._returned(_python_form(self._function, timed=True)(*self._args))
        except BaseException as error:
            for array, original in originals:
                array[...] = original
            if isinstance(error, OutOfTime) or not isinstance(error, Exception):  # the latter is Ctrl-C
                raise
            raise BeyondPython from error

    def _returned(self, value: Any) -> Any:
        return _AS_RESULT[self._result](value) if self._result in _AS_RESULT else value


def mismatch(function: PythonFunction) -> TypeError:
    return TypeError(f"the arguments of the kernel `{function.__name__}` do not match its signature")


def interpreted(function: PythonFunction) -> PythonFunction:
    """Give a function with the arithmetic of machine code, and no clock."""
    return np.errstate(all="ignore")(_python_form(function, timed=False))


@cache
def _python_form(function: PythonFunction, timed: bool) -> PythonFunction:
    def meaning(value: Any) -> Any:
        if value is math:
            return _QUIET_MATH
        if value is unsigned:
            return int
        if role_of(value) in (None, Role.PRIMITIVE):
            return value
        return _python_form(value, timed)

    return translated(function, meaning, {"range": _timed_range} if timed else None)


def _timed_range(*bounds: int) -> Iterator[int]:
    deadline = _deadline.get()
    for position in range(*bounds):
        if perf_counter() > deadline:
            raise OutOfTime
        yield position
