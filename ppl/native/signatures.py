"""The types of a kernel's arguments and result. They are written in Numba's notation, and read here without Numba."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple, NoReturn

import numpy as np


class Scalar:
    """A number, such as `f8`, or the result `void`. There is one object for each."""

    def __init__(self, name: str) -> None:
        self.name = name

    def __getitem__(self, axes: slice | tuple[slice, ...]) -> Array:
        """As in `f8[:, ::1]`, where the step of 1 says that the array is contiguous, in C's order."""
        if isinstance(axes, slice):
            axes = (axes,)
        return Array(self, len(axes), "C" if axes[-1].step == 1 else "A")

    def __call__(self, *parameters: Type) -> Signature:
        return Signature(self, parameters)


class Array:
    def __init__(self, cell: Scalar, rank: int, layout: str, readonly: bool = False) -> None:
        """The layout is `C` for a contiguous array in C's order, and `A` for any strides."""
        self.dtype = np.dtype(cell.name)
        self.rank = rank
        self.is_contiguous = layout == "C"
        self.is_writable = not readonly

    def __call__(self, *parameters: Type) -> Signature:
        return Signature(self, parameters)

    def admits(self, value: object) -> bool:
        """Say whether machine code could take a value for such an array."""
        if not isinstance(value, np.ndarray) or value.dtype != self.dtype or value.ndim != self.rank:
            return False
        if self.is_contiguous and not value.flags.c_contiguous:
            return False
        return value.flags.aligned and (value.flags.writeable or not self.is_writable)


class Pointer:
    """An address, which only a C function takes."""


Type = Scalar | Array | Pointer | tuple["Type", ...]


class Signature(NamedTuple):
    result: Scalar | Array
    parameters: tuple[Type, ...]


class Helpers(NamedTuple):
    """The Python objects that a kernel's entry needs. `compiler/entry.py` reads them by their positions."""

    none: None
    ndarray: type
    empty: Callable[..., np.ndarray]
    raise_mismatch: Callable[[], NoReturn]
    raise_pickled: Callable[[int, int], NoReturn]
    kept_alive: object


VOID = Scalar("void")
TRUTH = Scalar("b1")
WHOLE = Scalar("i8")
REAL = Scalar("f8")


@cache
def parse(text: str) -> Signature:
    """Read a signature such as `void(f8[:, ::1], i8)`, which is a Python expression."""
    return eval(text, dict(_NOTATION))


_NOTATION: dict[str, Any] = {
    **{name: Scalar(name) for name in ("i1", "i2", "i4", "u1", "u2", "u4", "u8", "f4")},
    **{scalar.name: scalar for scalar in (VOID, TRUTH, WHOLE, REAL)},
    "voidptr": Pointer(),
    "CPointer": lambda _: Pointer(),
    "Array": Array,
    "Tuple": tuple,
    "UniTuple": lambda part, count: (part,) * count,
}
