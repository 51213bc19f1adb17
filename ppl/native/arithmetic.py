"""The arithmetic of machine code, for Python: C's own mathematical functions, which raise nothing.

Python's `math.log(0)` raises an error, its `hypot` and `lgamma` round in their own ways, and so does NumPy's `exp`.
"""

from __future__ import annotations

import ctypes
import math
import sys
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from numpy._core._multiarray_umath import __cpu_features__

#: The instruction sets that this processor has.
FEATURES = [name for name, is_present in __cpu_features__.items() if is_present]
#: Whether it can multiply and add with one rounding. Only some x86 processors cannot.
CAN_FUSE = "FMA3" in FEATURES or "SSE2" not in FEATURES

C_LIBRARY = ctypes.PyDLL("ucrtbase" if sys.platform == "win32" else None)

_UNARY = "exp exp2 expm1 log log1p log2 log10 sqrt sin cos tan asin acos atan sinh cosh tanh erf erfc lgamma"
_ARITIES = dict.fromkeys(_UNARY.split(), 1) | {"hypot": 2, "atan2": 2, "pow": 2}


@cache
def c_function(name: str, arity: int) -> Callable[..., float]:
    """One of C's functions of doubles."""
    return ctypes.PYFUNCTYPE(ctypes.c_double, *[ctypes.c_double] * arity)((name, C_LIBRARY))


class QuietMath:
    """Stands in for the module `math`. Its results are NumPy's floats, which can be divided by zero."""

    def __getattr__(self, name: str) -> Any:
        if name in _ARITIES:
            function = c_function(name, _ARITIES[name])
            setattr(self, name, lambda *args: np.float64(function(*args)))
        else:
            setattr(self, name, getattr(math, name))
        return getattr(self, name)
