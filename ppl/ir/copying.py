"""Copy a structure that holds placeholders, with real data in their places.

The structure is walked once. That writes a Python function with a line for each object that leads to a placeholder,
from the leaves up. All else is shared between the copies. For `z[t]`, with `t` of open length, it is about this:

    labels = range(0, copies[length])
    domain = a Domain with those labels, and its other attributes as they were
    t = Index("t", domain)
    read = a Read with the arguments (t,), and its other attributes as they were

The function holds no text but its own variables and the names of attributes. It is four times as quick as a loop over
the objects would be.
"""

from __future__ import annotations

import gc
import inspect
from collections.abc import Callable, Container, Hashable, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from types import FunctionType, ModuleType
from typing import Any

import numpy as np

from ppl.errors import Error, Span
from ppl.ir.expr import Check, Expr, Index
from ppl.ir.placeholders import AlwaysCopied, Copies, Length, OpenRange, Placeholder, compiled, refuse

_BYTES_PER_OBJECT = 200
_ATOMS = {type(None), bool, int, float, str, bytes, range, slice, Span}
_MUTABLE = (list, dict, set)
_COLLECTIONS = (tuple, frozenset, *_MUTABLE)
#: The attributes of an expression that follow from its others.
_SUMMARIES = ("free", "names", "depth")
#: The packages whose objects may hold one of ours. Those of NumPy, Numba and so on do not.
_LOOKED_INTO = ("ppl", "builtins", "collections", "functools")


class Shared:
    """A value that all the copies of a structure have in common, as it is, placeholders and all."""

    __slots__ = ("value",)

    def __init__(self, value: Any) -> None:
        self.value = value


class Recipe:
    """How to copy some values. The objects whose ids are `known` have their copies already."""

    def __init__(self, values: Sequence[Any], known: Container[int]) -> None:
        self._known = known
        self._lines: list[str] = []
        #: By id, each object that was met. Holding it keeps that id from being used again.
        self._met: dict[int, Any] = {}
        #: By id, the variable that has the copy of each object which needs one.
        self._variables: dict[int, str] = {}
        self._constants: dict[str, Any] = {"new": object.__new__, "assign": object.__setattr__, "Index": Index}
        self._unfinished: set[int] = set()
        self._in_cycles: set[int] = set()
        #: The variable for each expression that makes a frozen set, since most expressions have the same free indexes.
        self._frozen_sets: dict[str, str] = {}
        #: By id, the known objects that it reads.
        self.inputs: dict[int, Any] = {}
        self.reads_lengths = False
        #: About how much memory the values take.
        self.bytes = 0

        for value in values:
            self._needs_copy(value)
        if not self._in_cycles.isdisjoint(self._variables):
            refuse()
        self._lines.append(f"return [{self._listed(values)}]")
        self._known = ()  # which may hold the data at hand

    @property
    def is_open(self) -> bool:
        """Whether a copy differs from the values at all."""
        return bool(self._variables)

    @property
    def open_parts(self) -> dict[int, Any]:
        """By id: the placeholders among the values, and all that leads to one."""
        return {key: self._met[key] for key in self._variables}

    @cached_property
    def follow(self) -> Callable[[Copies], list[Any]]:
        """The function that gives the copy of each value. Its argument gains the copies of all their parts."""
        return compiled(self._lines, self._constants)

    # Walking

    def _needs_copy(self, value: Any) -> bool:
        """Whether a value leads to a placeholder. If so, the lines that copy it have been written."""
        if type(value) in _ATOMS:
            return False
        key = id(value)
        if key in self._unfinished:
            self._in_cycles.add(key)
        elif key not in self._met:
            self._met[key] = value
            self._unfinished.add(key)
            self._visit(value)
            self._unfinished.remove(key)
        return key in self._variables

    def _any_needs_copy(self, parts: Iterable[Any]) -> bool:
        """Every part is walked, and not only those up to the first."""
        return sum(map(self._needs_copy, parts)) > 0

    def _visit(self, value: Any) -> None:
        kind = type(value)
        self.bytes += _BYTES_PER_OBJECT
        self.reads_lengths |= kind is Length
        if id(value) in self._known:
            self.inputs[id(value)] = value
            self._variables[id(value)] = f"copies[{id(value)}]"
        elif issubclass(kind, Placeholder):
            self._visit_placeholder(value)
        elif kind is Index:  # which is among its own free indexes
            if self._needs_copy(value.domain):
                self._write(value, f"Index({self._listed([value.name, value.domain])})")
        elif kind in (tuple, list, set, frozenset) or (issubclass(kind, tuple) and hasattr(kind, "_make")):
            if self._any_needs_copy(value):
                self._write_collection(value)
        elif kind is dict:
            if self._any_needs_copy([*value, *value.values()]):
                self._write(value, f"{{{self._paired(value.items())}}}")
        elif isinstance(value, np.ndarray):
            self.bytes += value.nbytes
        elif _is_plain_object(value):
            self._visit_object(value)
        elif self._any_needs_copy(_held_by(value)):
            refuse()  # there is no way to copy a closure, say

    def _visit_placeholder(self, value: Any) -> None:
        if type(value) is Length:
            self._write(value, value.formula)
        elif type(value) is OpenRange:
            self._needs_copy(value.stop)
            self._write(value, f"range({self._listed([value.start, value.stop])})")
        else:
            refuse()  # it belongs to another trace

    def _visit_object(self, original: Any) -> None:
        """A copy has lists, dicts and sets of its own."""
        is_always_copied = isinstance(original, AlwaysCopied)
        for name in original.worked_out if is_always_copied else ():
            getattr(original, name)
        attributes = dict(vars(original))
        walked = dict(attributes)
        if type(original) is Check:
            _try_error(original)
            del walked["error"]
        if not self._any_needs_copy(walked.values()) and not is_always_copied:
            return
        if is_always_copied:
            attributes["original"] = original
        own = {}
        for name, value in walked.items():
            if id(value) in self._variables:
                own[name] = self._name(value)
            elif type(value) in _MUTABLE:
                own[name] = f"{self._constant(value.copy())}.copy()"
        self._write_object(original, attributes, own)

    # Writing

    def _write(self, original: Any, copy: str) -> str:
        """Write the line that copies an object, and give its variable.

        Later recipes share the copy, but for that of a plain collection, which may have changed by then.
        """
        variable = self._variables[id(original)] = f"copy{len(self._variables)}"
        if type(original) not in _COLLECTIONS:
            copy = f"copies[{id(original)}] = {copy}"
        self._lines.append(f"{variable} = {copy}")
        return variable

    def _write_object(self, original: Any, attributes: dict[str, Any], own: Mapping[str, str]) -> None:
        """`own` has the code for those of the attributes that the copy does not share."""
        kind = type(original)
        twin = self._write(original, f"new({self._constant(kind)})")
        if _takes_assignments(kind, attributes):  # which is quicker than to give it a dict
            for name, value in attributes.items():
                self._lines.append(f"{twin}.{name} = {own.get(name) or self._constant(value)}")
            return
        self._lines.append(f"own = {self._constant(attributes)}.copy()")
        self._lines += [f"own[{name!r}] = {code}" for name, code in own.items()]
        self._lines.append(f"assign({twin}, '__dict__', own)")

    def _write_collection(self, original: Any) -> None:
        kind = type(original)
        items = f"({self._listed(original)},)"
        if kind is tuple:
            self._write(original, items)
        elif kind is frozenset:
            if items not in self._frozen_sets:
                self._frozen_sets[items] = self._write(original, f"frozenset({items})")
            self._variables[id(original)] = self._frozen_sets[items]
        else:
            self._write(original, f"{self._constant(getattr(kind, '_make', kind))}({items})")

    def _name(self, value: Any) -> str:
        """What the function calls a value's copy, or the value itself if it needs none."""
        return self._variables.get(id(value)) or self._constant(value)

    def _constant(self, value: Any) -> str:
        name = f"constant{id(value)}"
        self._constants[name] = value
        return name

    def _listed(self, values: Iterable[Any]) -> str:
        return ", ".join(map(self._name, values))

    def _paired(self, pairs: Iterable[tuple[Any, Any]]) -> str:
        return ", ".join(f"{self._name(key)}: {self._name(value)}" for key, value in pairs)


def signature(value: Any, names: Mapping[int, Hashable]) -> Hashable:
    """A key that is equal for values that are built alike. An object whose id is among `names` goes by that name."""
    parts: list[Any] = []
    numbers: dict[Expr, int] = {}
    stack = [value]
    while stack:
        part = stack.pop()
        kind = type(part)
        if id(part) in names:
            parts.append(names[id(part)])
        elif kind in _ATOMS:
            parts.append((kind, repr(part) if kind is float else part))  # in which NaN equals itself
        elif isinstance(part, tuple):
            parts.append((kind, len(part)))
            stack += part
        elif not isinstance(part, Expr) or kind is Index:
            parts.append(_Itself(part))
        elif part in numbers:
            parts.append((Expr, numbers[part]))
        else:
            numbers[part] = len(numbers)
            parts.append(kind)
            stack += [field for name, field in vars(part).items() if name not in _SUMMARIES]
    return tuple(parts)


class _Itself:
    """An object, to be compared by its identity."""

    def __init__(self, value: Any) -> None:
        self.value = value

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Itself) and other.value is self.value

    def __hash__(self) -> int:
        return id(self.value)


def _is_plain_object(value: Any) -> bool:
    """Whether it is of one of ppl's classes, and is no more than its attributes."""
    kind = type(value)
    is_ours = kind.__module__.startswith("ppl.")
    return is_ours and kind.__new__ is object.__new__ and hasattr(value, "__dict__") and not hasattr(kind, "__slots__")


def _takes_assignments(kind: type, names: Iterable[str]) -> bool:
    """Whether assigning to each of some attributes just stores the value, as it does not in a frozen dataclass."""
    if kind.__setattr__ is not object.__setattr__:
        return False
    return all(name.isidentifier() and not inspect.isdatadescriptor(getattr(kind, name, None)) for name in names)


def _held_by(value: Any) -> list[Any]:
    """What an object refers to, if it cannot be copied and yet might hold a placeholder."""
    if isinstance(value, type | ModuleType | Shared | Error):
        return []
    if isinstance(value, FunctionType):
        return [value.__closure__, value.__defaults__]
    if type(value).__module__.partition(".")[0] in _LOOKED_INTO:
        return gc.get_referents(value)
    return []


def _try_error(check: Check) -> None:
    """A check's error is worded long after the trace has ended. If that will read a placeholder, spoil it now."""
    with suppress(Exception):
        check.error(*[0.0] * len(check.args[2:]))
