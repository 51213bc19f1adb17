"""Let a kernel reach native functions and arrays by their addresses, so that its cached code serves every model.

As in `simd.py`, these are the Python forms. `compiler/intrinsics.py` has the instructions for each.
"""

from __future__ import annotations

import ctypes
import math

import numpy as np

from ppl.native.parts import primitive

_EMITTED = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_int64, ctypes.c_int64, ctypes.c_int64)
_SAMPLER = ctypes.CFUNCTYPE(ctypes.c_double, ctypes.c_int64)


@primitive
def run(function: int, arrays: int, start: int) -> float:
    """Call a compiled `llvm.Function` on a table of arrays, and take the bits of its result as a float."""
    bits = _EMITTED(int(function))(int(arrays), int(start), 0)
    return np.int64(bits).view(np.float64)


@primitive
def draw(function: int, generator: int) -> float:
    """Draw a random number from NumPy, in a `native` kernel. `symbols.noise_addresses` gives both arguments."""
    return np.float64(_SAMPLER(int(function))(int(generator)))


@primitive
def array_at(address: int, shape: int | tuple[int, ...], dtype: type) -> np.ndarray:
    """The array that starts at an address. It shares that memory."""
    size = math.prod(np.atleast_1d(shape).tolist()) * np.dtype(dtype).itemsize
    memory = (ctypes.c_char * size).from_address(address)
    return np.ndarray(shape, dtype, memoryview(memory))
