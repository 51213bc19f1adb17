"""Find out which arrays some work rests on. What has not read an array holds for any values of it."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from ppl.ir.graph import Graph


class Watched(dict[str, Any]):
    """Some arrays by name, which note the names that are read."""

    def __init__(self, arrays: dict[str, Any], read: set[str] | None = None) -> None:
        super().__init__(dict.items(arrays))
        self.read = set() if read is None else read

    def __getitem__(self, name: str) -> Any:
        self.read.add(name)
        return super().__getitem__(name)

    def __iter__(self) -> Iterator[str]:
        """With this defined, `dict(watched)` takes each array by its name, and so counts as reading them all."""
        return super().__iter__()

    def get(self, name: str, default: Any = None) -> Any:
        self.read.add(name)
        return super().get(name, default)

    def copy(self) -> Watched:
        """A copy, whose reads count as this one's."""
        return Watched(self, self.read)

    def relied_on(self, graph: Graph) -> set[str]:
        """The constants that have been read, and those that they were computed from."""
        reached = set()
        stack = list(self.read & self.keys() & graph.nodes.keys())
        while stack:
            name = stack.pop()
            if name not in reached:
                reached.add(name)
                stack += graph.nodes[name].parents
        return reached


@contextmanager
def unwatched(arrays: Mapping[str, Any]) -> Iterator[None]:
    """Leave out the reads of some work that will be done again for new values."""
    if not isinstance(arrays, Watched):
        yield
        return
    before = set(arrays.read)
    yield
    arrays.read &= before
