"""Remember what was computed from some arrays, for as long as the very same arrays come again."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Sequence
from typing import Any, Generic, TypeVar

import numpy as np

T = TypeVar("T")


class Latest(Generic[T]):
    """The latest result. Nobody may write to the arrays that it came from, and it does not keep them alive."""

    def __init__(self) -> None:
        self._entry: tuple[list[Callable[[], Any]], T] | None = None

    def get(self, arrays: Sequence[Any]) -> T | None:
        entry = self._entry  # another thread may replace it
        if entry is None:
            return None
        references, result = entry
        for n, array in enumerate(arrays):
            if references[n]() is not array:
                return None
        return result

    def put(self, arrays: Sequence[Any], result: T) -> None:
        self._entry = ([_reference(array) for array in arrays], result)


def _reference(array: Any) -> Callable[[], Any]:
    if isinstance(array, np.ndarray):
        return weakref.ref(array)
    return lambda: array  # a single number, or something else that is small
