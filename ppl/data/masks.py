"""NumPy's masked arrays, whose masks are lost wherever NumPy makes one array of several."""

from __future__ import annotations

import itertools
import sys
from typing import Any

from ppl.data.arrays import MOST_AXES

_CONTAINERS = {list, tuple, dict}


def without_masks(value: Any) -> Any:
    """A value in which each masked array, at any depth of lists and dicts, is a list with None for what it hides."""
    masked = sys.modules.get("numpy.ma")
    if masked is None or not _holds(value, masked.MaskedArray):
        return value
    return _unmasked(value, masked)


def _holds(value: Any, kind: type) -> bool:
    """It looks at a whole level at a time, which is quick for many short lists."""
    level = [value]
    for _ in range(MOST_AXES):
        kinds = set(map(type, level))
        if any(issubclass(other, kind) for other in kinds):
            return True
        if kinds.isdisjoint(_CONTAINERS):
            return False
        containers = {id(item): item for item in level if type(item) in _CONTAINERS}
        contents = (item.values() if type(item) is dict else item for item in containers.values())
        level = list(itertools.chain.from_iterable(contents))
    return False


def _unmasked(value: Any, masked: Any) -> Any:
    """Cells keep their own types, so that a short float is still read as the decimal that it prints as."""
    if isinstance(value, masked.MaskedArray):
        if not masked.is_masked(value):
            return value.data[()]
        if not value.ndim:
            return None
    elif type(value) is dict:
        return {key: _unmasked(item, masked) for key, item in value.items()}
    elif type(value) not in _CONTAINERS:
        return value
    return [_unmasked(item, masked) for item in value]
