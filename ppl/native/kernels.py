"""A kernel is a Python function that runs in two tiers: as it is, or as machine code that Numba compiles from it.

Machine code has a price: some hundredths of a second to load it from disk, or seconds to compile it. So Python runs a
kernel until the time that this has taken, in one call or in many, reaches that price. A skier who rents until the
rent equals the price of skis likewise pays at most twice what hindsight would.

Which tier runs thus depends on the clock and the disk, and no result may. The two agree to the bit, since arithmetic
is compiled just as it is written. A kernel that leaves more to the compiler is always native.

With `PPL_KERNELS=native` in the environment, all are. With `NUMBA_DISABLE_JIT=1` none is, and a debugger can step
through every kernel.
"""

from __future__ import annotations

import ctypes
import os
import sys
import threading
from collections.abc import Callable
from functools import cache
from time import perf_counter
from typing import Any

from ppl.native.cache import CodeFile, ObjectCode
from ppl.native.interpreter import BeyondPython, Call, OutOfTime, interpreted, mismatch
from ppl.native.parts import PythonFunction, inlined, step, subroutine, unsigned
from ppl.native.signatures import REAL, VOID, parse
from ppl.runtime.threads import shielded

__all__ = ["Kernel", "c_symbol", "inlined", "kernel", "step", "subroutine", "unsigned"]

_ALWAYS_PYTHON = os.environ.get("NUMBA_DISABLE_JIT", "0") not in ("", "0")
_ALWAYS_NATIVE = os.environ.get("PPL_KERNELS") == "native"

# These are in seconds.
_PRICE_OF_LINKER = 0.04  # importing llvmlite, after which any kernel that is on disk loads in about a millisecond
_PRICE_OF_FIRST_COMPILATION = 1.5  # most of which is importing Numba
_PRICE_OF_COMPILATION = 0.3
_TIME_PER_CELL = 1e-6  # about the least that Python takes for each number in a kernel's arrays

# The ways in which the compiler may change arithmetic, as LLVM's flags.
_FUSING = ("contract",)
_FUSING_AND_REORDERING = ("contract", "reassoc")

_c_functions: list[object] = []  # machine code lives only as long as its object does


class Kernel:
    """A function of one signature, which Python calls as `call(...)`. While it runs natively, other threads run too."""

    #: The time that Python has spent in all kernels together.
    _time_interpreted = 0.0

    def __init__(self, function: PythonFunction, signature: str, reorder: bool = False, native: bool = False) -> None:
        """A `native` kernel never runs in Python, and may fuse a multiplication with an addition.

        One that draws random numbers has to be native, since a draw cannot be taken back. With `reorder` it is native
        too, and its sums may be taken in any order, which lets them vectorise.
        """
        self.function = function
        self.signature = signature
        #: Only a kernel with none has a Python tier.
        self.liberties: tuple[str, ...] = ()
        if native or reorder:
            self.liberties = _FUSING_AND_REORDERING if reorder else _FUSING
        self._file = CodeFile(function, signature, self.liberties)
        self._lock = threading.Lock()
        self._native: PythonFunction | None = None
        self.call: PythonFunction = self._in_either_tier

    def as_callee(self) -> Any:
        """Give the function in the form that other kernels can call."""
        return subroutine()(self.function)

    def native(self) -> PythonFunction:
        """Give the function as machine code, which is loaded or compiled if need be."""
        return self._native or shielded(self._link)

    def expect_much_work(self) -> None:
        """Skip the Python tier from now on, which would only spend the price of machine code before paying it."""
        if not _ALWAYS_PYTHON:
            self.native()

    def _in_either_tier(self, *args: Any) -> Any:
        call = Call(self.function, parse(self.signature), args)
        if _ALWAYS_PYTHON:
            return call.run()
        if self._native or self.liberties or _ALWAYS_NATIVE:
            return self.native()(*args)

        least_time = call.cells * _TIME_PER_CELL
        while (allowance := self._allowance(least_time)) > least_time:
            start = perf_counter()
            try:
                return call.attempt(allowance)
            except OutOfTime:
                continue  # if there is nothing on disk to load, the price is higher
            except BeyondPython:
                break
            finally:
                self._charge(perf_counter() - start)
        return self.native()(*args)

    def _allowance(self, least_time: float) -> float:
        """How much longer Python may run the kernel before machine code would have been cheaper."""
        before_linker = Kernel._time_before_linker()
        if before_linker > least_time:
            return before_linker
        if self._file.exists():
            return 0.0
        has_compiler = "ppl.native.compiler.build" in sys.modules
        price = _PRICE_OF_COMPILATION if has_compiler else _PRICE_OF_FIRST_COMPILATION
        return price - self._file.time_lost()

    @staticmethod
    def _time_before_linker() -> float:
        if "llvmlite.binding" in sys.modules:
            return 0.0
        return _PRICE_OF_LINKER - Kernel._time_interpreted

    def _charge(self, seconds: float) -> None:
        """Count time in Python. Any that a file of machine code would have saved counts towards compiling one."""
        lost = seconds - max(0.0, Kernel._time_before_linker())
        Kernel._time_interpreted += seconds
        if lost > 0:
            self._file.add_time_lost(lost)

    def _link(self) -> PythonFunction:
        from ppl.native import linker

        with self._lock:
            if self._native is None:  # unless another thread came first
                code = _object_code(self._file, self.function, self.signature, self.liberties, for_python=True)
                self._native = linker.python_function(code, self.function.__name__, lambda: mismatch(self.function))
                self.call = self._native
            return self._native


def kernel(signature: str, reorder: bool = False, native: bool = False) -> Callable[[PythonFunction], Kernel]:
    """Decorate a function that Python calls, as `name.call(...)`. The signature is in Numba's notation.

    It takes arrays, tuples, and the scalars `b1`, `i8` and `f8`. It gives one such scalar, a new array, or nothing.
    For the tiers to agree it takes its functions from `math`, and writes a square as a product.
    """
    return lambda function: Kernel(function, signature, reorder, native)


def c_symbol(function: PythonFunction, signature: str, reorder: bool = False) -> str:
    """Compile a function for C's calling convention, and give the symbol by which emitted code can call it.

    It takes floats or a table of addresses, and gives a float or nothing.
    """
    symbol = f"{function.__module__}.{function.__name__}"
    shielded(_export, function, signature, _FUSING_AND_REORDERING if reorder else (), symbol)
    return symbol


def _export(function: PythonFunction, signature: str, liberties: tuple[str, ...], symbol: str) -> None:
    from ppl.native import linker

    if _ALWAYS_PYTHON:
        callback = _prototype(signature)(interpreted(function))
        _c_functions.append(callback)
        linker.add_symbol(symbol, ctypes.cast(callback, ctypes.c_void_p).value or 0)
        return
    code = _object_code(CodeFile(function, signature, liberties), function, signature, liberties, for_python=False)
    linked = linker.link_kernel(code)
    _c_functions.append(linked)
    linker.add_symbol(symbol, linked.address)


def _prototype(signature: str) -> Any:
    types = parse(signature)
    addresses = ctypes.POINTER(ctypes.c_void_p)
    parameters = [ctypes.c_double if parameter == REAL else addresses for parameter in types.parameters]
    return ctypes.CFUNCTYPE(None if types.result == VOID else ctypes.c_double, *parameters)


def _object_code(
    file: CodeFile, function: PythonFunction, signature: str, liberties: tuple[str, ...], for_python: bool
) -> ObjectCode:
    """Read a function's machine code from disk, or else compile it and keep it there."""
    from ppl.native import linker

    code = file.read(linker.processor())
    if code is None:
        _announce_wait()
        from ppl.native.compiler.build import compiled

        code = compiled(function, signature, liberties, for_python)
        file.write(linker.processor(), code)
    return code


@cache
def _announce_wait() -> None:
    print("ppl: compiling native kernels, which takes a few seconds the first time only", file=sys.stderr)
