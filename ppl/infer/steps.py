"""What the methods share in taking the steps of an online filter."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from ppl.infer.marginals import Marginal
from ppl.ir import expr as ir
from ppl.ir.graph import Node


class LazyMarginals(Mapping[str, Marginal]):
    """The marginals after a step. Each is made from the step's `numbers` when it is first read."""

    __slots__ = ("_made", "_numbers", "_readers")

    def __init__(self, readers: Mapping[str, Callable[[Any], Marginal]], numbers: Any) -> None:
        self._readers = readers
        self._numbers = numbers
        self._made: dict[str, Marginal] = {}

    def __getitem__(self, name: str) -> Marginal:
        if name not in self._made:
            self._made[name] = self._readers[name](self._numbers)
        return self._made[name]

    def __contains__(self, name: object) -> bool:
        return name in self._readers

    def __iter__(self) -> Iterator[str]:
        return iter(self._readers)

    def __len__(self) -> int:
        return len(self._readers)


def without_time(node: Node, time: ir.Index) -> Node:
    """A node as a filter reports it: one step of it, and no line."""
    axes = tuple(index for index in node.axes if index.domain is not time.domain)
    return replace(node, axes=axes, body=None, defined=ir.TRUE)


def at_position(array: np.ndarray, node: Node, time: ir.Index, position: int) -> np.ndarray:
    """One step of an array whose first axes are a node's, if the node runs along time."""
    for axis, index in enumerate(node.axes):
        if index.domain is time.domain:
            return array.take(position, axis)
    return array
