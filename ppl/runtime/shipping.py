"""Turn work into bytes for another process, and back.

Expressions, data and closures travel. Compiled code does not, since its addresses mean nothing elsewhere: what owns
some is a `Rebuilt`, which travels as the arguments that made it. A module's constants, such as `ir.TRUE` and the
families, are compared by identity, so they travel by name.
"""

from __future__ import annotations

import importlib
import io
import pickle
import sys
from collections.abc import Callable
from functools import partial
from typing import Any, Self

from ppl.errors import TooLarge, Unsupported

#: The modules whose objects hold addresses of machine code.
_COMPILED = (
    "ppl.native.llvm",
    "ppl.native.linker",
    "ppl.native.kernels",
    "ppl.infer.elimination.kernels.workspace",
    "ppl.native.gradient",
)


class Rebuilt:
    """An object that is pickled as the call that made it. Its results must not depend on how it has been used."""

    _call: tuple[Any, ...]

    def __new__(cls, *args: Any, **keywords: Any) -> Self:
        instance = super().__new__(cls)
        instance._call = partial(cls, **keywords), args
        return instance

    def __reduce__(self) -> tuple[Any, ...]:
        return self._call


class Recipe:
    """An object that is unpickled as the value of `build(*args)`."""

    def __init__(self, build: Callable[..., Any], *args: Any) -> None:
        self._call = build, args

    def __reduce__(self) -> tuple[Any, ...]:
        return self._call


def pack(value: Any) -> bytes:
    """The bytes that `pickle.loads` turns back into the value."""
    import cloudpickle  # only work with an executor needs it

    homes = _homes_of_constants()

    class Packer(cloudpickle.Pickler):
        def reducer_override(self, part: Any) -> Any:
            if id(part) in homes:
                return _constant, homes[id(part)]
            if type(part).__module__ in _COMPILED:
                raise pickle.PicklingError(f"a {type(part).__name__} holds compiled code")
            return super().reducer_override(part)

    packed = io.BytesIO()
    try:
        Packer(packed, protocol=5).dump(value)
    except (pickle.PicklingError, RecursionError, TypeError, ValueError) as error:
        if isinstance(error, RecursionError) or isinstance(error.__cause__, RecursionError):
            hint = "break it up into several lines, or leave `executor` out"
            raise TooLarge("an expression is nested too deeply to be sent to a worker", hint=hint) from None
        hint = "an estimator or a function that you give must be picklable; or leave `executor` out"
        raise Unsupported(f"this work cannot be sent to a worker: {error}", hint=hint) from error
    return packed.getvalue()


def _homes_of_constants() -> dict[int, tuple[str, str]]:
    """The module and the name of each constant that is an object of one of ppl's classes, by its `id`."""
    homes = {}
    for title, module in list(sys.modules.items()):  # a copy, since another thread may import meanwhile
        if not title.startswith("ppl."):
            continue
        for name, value in list(vars(module).items()):
            if name.isupper() and type(value).__module__.startswith("ppl."):
                homes[id(value)] = title, name
    return homes


def _constant(module: str, name: str) -> Any:
    return getattr(importlib.import_module(module), name)
