"""Stand-ins for what changes from one set of data to the next: the lengths of plates, and the values of arrays.

Work that is done on placeholders holds for any data, since it cannot have looked at any. There are three ways to look
all the same, and the trace in hand records each, so that it can be repeated on new data:

    comparing a `Length`    as in `size >= 64`; the outcome must be the same again
    `decide`                a fact about some data, which must be the same again
    `derive`                an array that is computed from some data, and is a placeholder itself

Any other use raises `Needed`, and the work is then done on the real data each time. So code that knows nothing of
placeholders can be slow, but not wrong. `templates.py` has the traces.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence, Sized
from contextvars import ContextVar
from typing import Any, ClassVar, NoReturn, Protocol, TypeVar

import numpy as np

T = TypeVar("T")

#: For one set of data: what takes the place of each placeholder, and of each object that holds one, by its `id`.
Copies = dict[int, Any]

_LONGEST_FORMULA = 2000  # characters
_IDENTITIES = {("+", 0), ("-", 0), ("*", 1)}  # operations that a formula can do without


class Needed(Exception):
    """Some work cannot be done without the real data."""


class Recorder(Protocol):
    """What placeholders need of a trace."""

    #: Whether `Needed` has been raised. NumPy may swallow an error, and so may any other code.
    is_spoilt: bool

    def compare(self, comparison: str) -> bool: ...

    def decide(self, function: Callable[..., T], args: Sequence[Any]) -> T: ...

    def derive(self, function: Callable[..., Any], args: Sequence[Any], shape: Sequence[int] | None) -> Any: ...

    def is_open(self, value: Any) -> bool: ...

    def as_length(self, number: Any) -> Length: ...


recorder: ContextVar[Recorder | None] = ContextVar("recorder", default=None)


def decide(function: Callable[..., T], *args: Any) -> T:
    """`function(*args)`, a small fact that `==` compares. The function must read nothing but its arguments."""
    trace = recorder.get()
    return function(*args) if trace is None else trace.decide(function, args)


def derive(function: Callable[..., T], *args: Any, shape: Sequence[int] | None = None) -> T:
    """`function(*args)`, or a placeholder for it if the arguments hold one. An array's `shape` stays known."""
    trace = recorder.get()
    return function(*args) if trace is None else trace.derive(function, args, shape)


def derive_each(kind: type[T], function: Callable[..., T], *args: Any) -> T:
    """As `derive`, for a function that gives a named tuple of some `kind`. Each field is a placeholder of its own."""
    result = derive(function, *args)
    if type(result) is not Placeholder:
        return result
    fields = kind._fields  # type: ignore[attr-defined]
    return kind(*[derive(getattr, result, name) for name in fields])


def is_open(*values: Any) -> bool:
    """Whether there is a placeholder anywhere in some values."""
    trace = recorder.get()
    return trace is not None and trace.is_open(values)


def as_length(number: np.ndarray) -> Any:
    """The `Length` that the placeholder for a single number is equal to, as the `n` of `plate i in n` may be."""
    trace = recorder.get()
    if trace is None:
        refuse()
    return trace.as_length(number)


def refuse(*_: Any, **__: Any) -> NoReturn:
    """Give up the trace in hand."""
    trace = recorder.get()
    if trace is not None:
        trace.is_spoilt = True
    raise Needed


class AlwaysCopied:
    """Marks a class whose objects change as they are used. Each set of data has its own, placeholders or none."""

    #: In a copy, the object of the template that it was made from.
    original: Any = None
    #: The cached properties to work out for the template, so that its copies need not.
    worked_out: ClassVar[tuple[str, ...]] = ()

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"original": None}


class Placeholder:
    """A value of which nothing may be asked."""

    __getattr__ = __getitem__ = __iter__ = __len__ = __contains__ = refuse
    __bool__ = __index__ = __float__ = __array__ = __repr__ = __format__ = refuse
    __eq__ = __ne__ = __hash__ = __reduce_ex__ = refuse
    __array_ufunc__ = None  # so that a NumPy scalar on the left defers to the operators of a `Length`


class OpenArray(Placeholder):
    """An array of which only the shape is known."""

    __class__ = np.ndarray  # type: ignore[assignment]  # so that `isinstance` answers as it would for the real one

    def __init__(self, shape: Sequence[int]) -> None:
        self.shape = tuple(shape)
        self.ndim = len(shape)

    def all(self) -> bool:
        return bool(decide(np.all, self))

    def any(self) -> bool:
        return bool(decide(np.any, self))


def compiled(lines: Sequence[str], constants: Mapping[str, Any]) -> Callable[[Copies], Any]:
    """The function of `copies` that has some lines for its body."""
    names = {"inf": math.inf, "nan": math.nan, **constants}
    exec("\n    ".join(["def function(copies):", *lines]), names)
    return names.pop("function")


def _formula(left: Any, symbol: str, right: Any) -> str:
    """An operation on numbers and `Length`s, in Python."""
    formula = f"({_operand(left)} {symbol} {_operand(right)})"
    if len(formula) > _LONGEST_FORMULA:
        refuse()
    return formula


def _operand(value: Any) -> str:
    if type(value) is Length:
        return value.formula
    if not _is_number(value):
        refuse()
    return f"({value.item() if isinstance(value, np.generic) else value!r})"


def _is_number(value: Any) -> bool:
    return type(value) in (Length, bool, int, float) or isinstance(value, np.integer | np.floating)


def _computed(left: Any, symbol: str, right: Any) -> Length:
    if type(right) is int and (symbol, right) in _IDENTITIES:
        return left
    is_whole = symbol not in ("/", "**") and isinstance(left, int) and isinstance(right, int)
    return Length(_formula(left, symbol, right), int if is_whole else float)


def _arithmetic(symbol: str) -> Callable[[Length, Any], Any]:
    return lambda length, other: _computed(length, symbol, other)


def _comparison(symbol: str) -> Callable[[Length, Any], bool]:
    def compare(length: Length, other: Any) -> bool:
        trace = recorder.get()
        if trace is None:
            refuse()
        return trace.compare(_formula(length, symbol, other))

    return compare


class Length(Placeholder):
    """The length of a plate, or a number that is computed from such lengths."""

    def __init__(self, formula: str | None = None, kind: type = int) -> None:
        #: A Python expression for it, in terms of `copies`. The data gives the lengths that have no other.
        self.formula = formula or f"copies[{id(self)}]"
        self._kind = kind

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """So that `isinstance` answers as it would for the real number."""
        return self._kind

    __add__ = __radd__ = _arithmetic("+")
    __mul__ = __rmul__ = _arithmetic("*")
    __sub__ = _arithmetic("-")
    __truediv__ = _arithmetic("/")
    __floordiv__ = _arithmetic("//")
    __mod__ = _arithmetic("%")

    __eq__ = _comparison("==")  # type: ignore[assignment]
    __ne__ = _comparison("!=")  # type: ignore[assignment]
    __lt__ = _comparison("<")
    __le__ = _comparison("<=")
    __gt__ = _comparison(">")
    __ge__ = _comparison(">=")
    __hash__ = refuse

    def __rsub__(self, other: Any) -> Any:
        return _computed(other, "-", self)

    def __rpow__(self, other: Any) -> Any:
        return _computed(other, "**", self)

    def __neg__(self) -> Any:
        return 0 - self

    def __bool__(self) -> bool:  # type: ignore[override]
        return self != 0


class OpenRange(Placeholder):
    """The whole numbers from `start` to just below a `Length`. There is at least one."""

    __class__ = range  # type: ignore[assignment]

    def __init__(self, start: int, stop: Any) -> None:
        self.start = start
        self.stop = stop

    def __getitem__(self, position: Any) -> Any:
        if not isinstance(position, int) or not 0 <= position < length_of(self):
            refuse()
        return self.start + position

    def __contains__(self, number: Any) -> bool:  # type: ignore[override]
        return _is_number(number) and number % 1 == 0 and self.start <= number < self.stop

    def __eq__(self, other: Any) -> bool:  # type: ignore[override]
        if not isinstance(other, range):
            return False
        if type(other) is range and other.step != 1:
            refuse()
        return self.start == other.start and self.stop == other.stop

    def __ne__(self, other: Any) -> bool:  # type: ignore[override]
        return not self == other

    __hash__ = refuse


def counting(start: int, stop: int) -> range:
    """`range(start, stop)`, where `stop` may be a `Length`."""
    if type(stop) is not Length:
        return range(start, stop)
    if stop <= start:
        refuse()
    return OpenRange(start, stop)


def length_of(items: Sized) -> int:
    """`len(items)`, which for an `OpenRange` is a `Length`."""
    if type(items) is not OpenRange:
        return len(items)
    return items.stop - items.start if items.start else items.stop


def whole(number: float) -> int:
    """`int(number)`, where that may be a `Length`."""
    return number if type(number) is Length and isinstance(number, int) else int(number)
