"""The names that can be reached from some others, along any kind of link."""

from __future__ import annotations

from collections.abc import Callable, Iterable


def reachable(names: Iterable[str], neighbours: Callable[[str], Iterable[str]]) -> set[str]:
    """Some names, their neighbours, the neighbours of those, and so on."""
    reached: set[str] = set()
    stack = list(names)
    while stack:
        name = stack.pop()
        if name not in reached:
            reached.add(name)
            stack += neighbours(name)
    return reached
