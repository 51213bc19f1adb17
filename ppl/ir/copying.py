"""Copy a structure that holds placeholders, with real data in their places.

The structure is walked once. That gives a list of small operations, which make anew just the objects that lead to a
placeholder, from the leaves up. All else is shared between the copies.
"""

from __future__ import annotations

import gc
from collections.abc import Callable, Container, Hashable, Iterable, Mapping, Sequence
from contextlib import suppress
from types import FunctionType, ModuleType
from typing import Any

import numpy as np

from ppl.errors import Error, Span
from ppl.ir.expr import Check, Expr, Index
from ppl.ir.placeholders import AlwaysCopied, Copies, Formula, Length, OpenRange, Placeholder, refuse

_BYTES_PER_OBJECT = 200
_ATOMS = {type(None), bool, int, float, str, bytes, range, slice, Span}
_MUTABLE = (list, dict, set)
#: The attributes of an expression that follow from its others.
_SUMMARIES = ("free", "names", "depth")
#: The packages whose objects may hold one of ours. Those of NumPy, Numba and so on do not.
_LOOKED_INTO = ("ppl", "builtins", "collections", "functools")


class Shared(dict[Any, Any]):
    """A store that all the copies of a structure have in common. It is not looked into."""


class Recipe:
    """How to copy some values. The objects whose ids are `known` have their copies already."""

    def __init__(self, values: Sequence[Any], known: Container[int]) -> None:
        self._known = known
        self._operations: list[tuple[int, Formula]] = []
        #: Each object that was met, by its id, which no other may take while this is in use.
        self._met: dict[int, Any] = {}
        self._open: set[int] = set()
        self._unfinished: set[int] = set()
        self._in_cycles: set[int] = set()
        #: The ids of the known objects that it reads.
        self.inputs: list[int] = []
        self.reads_lengths = False
        #: About how much memory the values take.
        self.bytes = 0

        self._values = values
        self._keys = [self._key(value) for value in values]
        if not self._open.isdisjoint(self._in_cycles):
            refuse()

    @property
    def is_open(self) -> bool:
        """Whether a copy differs from the values at all."""
        return bool(self._open)

    @property
    def open_parts(self) -> dict[int, Any]:
        """By id: the placeholders among the values, and all that leads to one."""
        return {key: self._met[key] for key in self._open}

    def follow(self, copies: Copies) -> list[Any]:
        """The copy of each value. `copies` gains those of all their parts."""
        for key, make in self._operations:
            copies[key] = make(copies)
        return list(map(copies.get, self._keys, self._values))

    def _key(self, value: Any) -> int:
        """Where a value's copy will be found, or 0 if it needs none."""
        if type(value) in _ATOMS:
            return 0
        key = id(value)
        if key in self._unfinished:
            self._in_cycles.add(key)
        elif key not in self._met:
            self._met[key] = value
            self._unfinished.add(key)
            self._visit(value)
            self._unfinished.remove(key)
        return key if key in self._open else 0

    def _visit(self, value: Any) -> None:
        self.bytes += _BYTES_PER_OBJECT
        self.reads_lengths |= type(value) is Length
        if id(value) in self._known and type(value) not in _MUTABLE:  # which may have changed since it was copied
            self.inputs.append(id(value))
            self._open.add(id(value))
            return
        make = self._maker(value)
        if make is not None:
            self._add(value, make)

    def _add(self, value: Any, make: Formula) -> None:
        self._operations.append((id(value), make))
        self._open.add(id(value))

    def _maker(self, value: Any) -> Formula | None:
        """What makes a value's copy, if it needs one."""
        kind = type(value)
        if kind is Length:
            return value.formula
        if kind is OpenRange:
            return self._from_parts(lambda ends: range(*ends), [value.start, value.stop])
        if issubclass(kind, Placeholder):
            refuse()  # it belongs to another trace
        if kind is Index:  # which is among its own free indexes
            return self._from_parts(lambda parts: Index(*parts), [value.name, value.domain])
        if kind in (tuple, list, set, frozenset):
            return self._from_parts(kind, list(value))
        if issubclass(kind, tuple) and hasattr(kind, "_make"):
            return self._from_parts(kind._make, value)
        if kind is dict:
            return self._of_dict(value)
        if isinstance(value, np.ndarray):
            self.bytes += value.nbytes
        elif _is_plain_object(value):
            return self._of_object(value)
        elif any(map(self._key, _held_by(value))):
            refuse()  # there is no way to copy a closure, say
        return None

    def _from_parts(self, build: Callable[[Iterable[Any]], Any], parts: Sequence[Any]) -> Formula | None:
        keys = [self._key(part) for part in parts]
        if not any(keys):
            return None
        return lambda copies: build(map(copies.get, keys, parts))

    def _of_dict(self, mapping: dict[Any, Any]) -> Formula | None:
        names = list(mapping)
        values = list(mapping.values())
        name_keys = [self._key(name) for name in names]
        keys = [self._key(value) for value in values]
        if not any(name_keys) and not any(keys):
            return None

        def make(copies: Copies) -> dict[Any, Any]:
            return dict(zip(map(copies.get, name_keys, names), map(copies.get, keys, values), strict=False))

        return make

    def _of_object(self, original: Any) -> Formula | None:
        """A copy has lists, dicts and sets of its own."""
        kind = type(original)
        attributes = dict(vars(original))
        walked = dict(attributes)
        if kind is Check:
            _try_error(original)
            del walked["error"]
        keys = [self._key(value) for value in walked.values()]
        if not any(keys) and not isinstance(original, AlwaysCopied):
            return None
        for value in walked.values():
            if type(value) in _MUTABLE and id(value) not in self._open:
                self._add(value, _copier(value))
        changed = [(name, id(value)) for name, value in walked.items() if id(value) in self._open]

        def make(copies: Copies) -> Any:
            twin = object.__new__(kind)
            own = twin.__dict__
            own.update(attributes)
            for name, key in changed:
                own[name] = copies[key]
            return twin

        return make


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


def _copier(container: Any) -> Formula:
    snapshot = container.copy()
    return lambda _: snapshot.copy()


def _is_plain_object(value: Any) -> bool:
    """Whether it is of one of ppl's classes, and is no more than its attributes."""
    kind = type(value)
    is_ours = kind.__module__.startswith("ppl.")
    return is_ours and kind.__new__ is object.__new__ and hasattr(value, "__dict__") and not hasattr(kind, "__slots__")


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
