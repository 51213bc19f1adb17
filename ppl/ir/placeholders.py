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

import operator
from collections.abc import Callable, Sequence, Sized
from contextvars import ContextVar
from typing import Any, NoReturn, Protocol, TypeVar

import numpy as np

T = TypeVar("T")

#: For one set of data: what takes the place of each placeholder, and of each object that holds one, by its `id`.
Copies = dict[int, Any]
Formula = Callable[[Copies], Any]


class Needed(Exception):
    """Some work cannot be done without the real data."""


class Recorder(Protocol):
    """What placeholders need of a trace."""

    #: Whether `Needed` has been raised. NumPy may swallow an error, and so may any other code.
    is_spoilt: bool

    def compare(self, comparison: Formula) -> bool: ...

    def decide(self, function: Callable[..., T], args: Sequence[Any]) -> T: ...

    def derive(self, function: Callable[..., Any], args: Sequence[Any], shape: Sequence[int] | None) -> Any: ...

    def is_open(self, value: Any) -> bool: ...


recorder: ContextVar[Recorder | None] = ContextVar("recorder", default=None)


def decide(function: Callable[..., T], *args: Any) -> T:
    """`function(*args)`, a small fact that `==` compares. The function must read nothing but its arguments."""
    trace = recorder.get()
    return function(*args) if trace is None else trace.decide(function, args)


def derive(function: Callable[..., T], *args: Any, shape: Sequence[int] | None = None) -> T:
    """`function(*args)`, or a placeholder for it if the arguments hold one. An array's `shape` stays known."""
    trace = recorder.get()
    return function(*args) if trace is None else trace.derive(function, args, shape)


def is_open(*values: Any) -> bool:
    """Whether there is a placeholder anywhere in some values."""
    trace = recorder.get()
    return trace is not None and trace.is_open(values)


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


def _formula(operation: Callable[[Any, Any], Any], left: Any, right: Any) -> Formula:
    """An operation on a `Length` and either a number or another `Length`."""
    if type(left) is Length and type(right) is Length:
        first = left.formula
        second = right.formula
        return lambda copies: operation(first(copies), second(copies))
    if type(left) is Length:
        first = left.formula
        return lambda copies: operation(first(copies), right)
    second = right.formula
    return lambda copies: operation(left, second(copies))


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float | np.number)


def _arithmetic(operation: Callable[[Any, Any], Any], reflected: bool = False) -> Callable[[Length, Any], Any]:
    def method(length: Length, other: Any) -> Any:
        if not _is_number(other):
            refuse()
        if reflected:
            return Length(_formula(operation, other, length))
        return Length(_formula(operation, length, other))

    return method


def _comparison(operation: Callable[[Any, Any], bool]) -> Callable[[Length, Any], bool]:
    def method(length: Length, other: Any) -> bool:
        trace = recorder.get()
        if trace is None or not _is_number(other):
            refuse()
        if other is length:
            return operation(0, 0)
        return trace.compare(_formula(operation, length, other))

    return method


class Length(Placeholder):
    """The length of a plate, or a number that is computed from such lengths."""

    __class__ = int  # type: ignore[assignment]

    def __init__(self, formula: Formula | None = None) -> None:
        """With no formula, it is a length that the data gives."""
        self.formula: Formula = formula or operator.itemgetter(id(self))

    __add__ = __radd__ = _arithmetic(operator.add)
    __mul__ = __rmul__ = _arithmetic(operator.mul)
    __sub__ = _arithmetic(operator.sub)
    __rsub__ = _arithmetic(operator.sub, reflected=True)
    __truediv__ = _arithmetic(operator.truediv)
    __floordiv__ = _arithmetic(operator.floordiv)
    __mod__ = _arithmetic(operator.mod)

    __eq__ = _comparison(operator.eq)  # type: ignore[assignment]
    __ne__ = _comparison(operator.ne)  # type: ignore[assignment]
    __lt__ = _comparison(operator.lt)
    __le__ = _comparison(operator.le)
    __gt__ = _comparison(operator.gt)
    __ge__ = _comparison(operator.ge)
    __hash__ = refuse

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
    return number if type(number) is Length and decide(_is_int, number) else int(number)


def _is_int(number: float) -> bool:
    return type(number) is int
