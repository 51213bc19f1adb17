"""The functions that a kernel calls. Each is written once, in Python, and each tier makes a version of its own.

The decorators here only mark a function. `translated` then copies a kernel, and gives the names that it uses the
meanings that they have in one tier.
"""

from __future__ import annotations

import enum
from collections.abc import Callable
from types import CellType, CodeType, FunctionType, ModuleType
from typing import Any

PythonFunction = Callable[..., Any]


class Role(enum.Enum):
    SUBROUTINE = enum.auto()
    INLINED = enum.auto()
    STEP = enum.auto()
    PRIMITIVE = enum.auto()


class unsigned(int):
    """An index that is known not to be negative, so that compiled code spends nothing on counting from the end."""


def subroutine() -> Callable[[PythonFunction], Any]:
    """Decorate a function that only kernels call. It is compiled with them, for the types that they pass."""
    return lambda function: _marked(function, Role.SUBROUTINE)


def inlined(function: PythonFunction) -> Any:
    """Decorate a function whose body is copied into each kernel that calls it, so that the call costs nothing."""
    return _marked(function, Role.INLINED)


def step(function: PythonFunction) -> Any:
    """Decorate a step of a kernel. It must neither make an array nor return one, even inside a tuple.

    Like an `inlined` function it costs no call. It also counts no references to the arrays that it is given, which in
    an inner loop would take longer than the arithmetic.
    """
    return _marked(function, Role.STEP)


def primitive(function: PythonFunction) -> Any:
    """Decorate the Python form of a function whose compiled form, of the same name, is in `compiler/intrinsics.py`."""
    return _marked(function, Role.PRIMITIVE)


def _marked(function: Any, role: Role) -> Any:
    function.role = role
    return function


def role_of(value: object) -> Role | None:
    return getattr(value, "role", None) if isinstance(value, FunctionType) else None


def translated(function: Any, meaning: Callable[[Any], Any], builtins: dict[str, Any] | None = None) -> PythonFunction:
    """Copy a function, with `meaning(value)` in the place of each outside value that it uses, and other `builtins`."""
    used = _names_in(function.__code__)
    package = function.__module__.partition(".")[0]

    def translate(value: Any) -> Any:
        if not isinstance(value, ModuleType) or value.__name__.partition(".")[0] != package:
            return meaning(value)
        module = ModuleType(value.__name__)  # a step may be named through its module, as in `simd.get`
        for name in used.intersection(vars(value)):
            member = getattr(value, name)
            setattr(module, name, member if isinstance(member, ModuleType) else meaning(member))
        return module

    names = (builtins or {}) | function.__globals__
    names.update({name: translate(names[name]) for name in used.intersection(function.__globals__)})
    closure = tuple(CellType(translate(cell.cell_contents)) for cell in function.__closure__ or ())
    return FunctionType(function.__code__, names, function.__name__, function.__defaults__, closure)


def _names_in(code: CodeType) -> set[str]:
    """The global names and the attributes that some code mentions, in its inner functions too."""
    inner = [_names_in(constant) for constant in code.co_consts if isinstance(constant, CodeType)]
    return set(code.co_names).union(*inner)
