"""Fill in nodes' cells in an order that `ir/order.py` found, as many at a time as that order allows."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterator, Mapping, MutableMapping, Sequence
from typing import Any

import numpy as np

from ppl.errors import TooLarge
from ppl.ir import expr as ir
from ppl.ir.evaluate import Scope
from ppl.ir.faults import checked
from ppl.ir.graph import Loop, Node, Step, Waves, names_in
from ppl.ir.placeholders import derive, is_open

MOST_COMPUTED = 1 << 28  # values of one deterministic node
SHORTEST_NATIVE = 500  # steps: fewer take less time than compiling them would

#: Gives the values of a node's cells in a scope.
Producer = Callable[[Node, Scope], Any]
#: Some cells of a node that can be made together.
Batch = tuple[Node, Scope]


def compute(step: Step, nodes: Mapping[str, Node], arrays: MutableMapping[str, Any], lenient: bool = False) -> None:
    """Put in `arrays` the values of deterministic nodes whose parents are all there. If `lenient`, faults stay NaN."""

    def produce(node: Node, scope: Scope) -> Any:
        if lenient or node.is_inner_value:
            return scope.evaluate(node.expr)
        values = checked(ir.select(node.defined, node.expr, 0), scope, nodes, node.span)
        if node.defined is ir.TRUE:
            return values
        return np.where(scope.evaluate(node.defined), values, np.nan)

    for name in names_in(step):
        node = nodes[name]
        stored_axes = node.expr.free if isinstance(step, str) else node.axes  # a lone node is broadcast along the rest
        if math.prod(index.size for index in stored_axes) > MOST_COMPUTED:
            raise TooLarge(f"`{node.name}` has more values than the limit of {MOST_COMPUTED:,}", node.span)
    generate(step, nodes, arrays, produce, lambda node: node.expr, Scope(arrays))


def compute_or_derive(
    step: Step, nodes: Mapping[str, Node], arrays: MutableMapping[str, Any], lenient: bool = False
) -> None:
    """As `compute`, for work that may be on placeholders. The values are then computed again for each set of data."""
    own = {name: nodes[name] for name in names_in(step)}
    read = {name: arrays[name] for node in own.values() for name in node.parents if name in arrays}
    if not is_open(own, read):
        compute(step, nodes, arrays, lenient)
        return
    computed = derive(_computed, step, own, read, lenient)
    for name, node in own.items():
        arrays[name] = derive(operator.getitem, computed, name, shape=node.shape)


def _computed(step: Step, nodes: Mapping[str, Node], read: Mapping[str, Any], lenient: bool) -> dict[str, Any]:
    arrays = dict(read)
    compute(step, nodes, arrays, lenient)
    return arrays


def generate(
    step: Step,
    nodes: Mapping[str, Node],
    arrays: MutableMapping[str, Any],
    produce: Producer,
    formula: Callable[[Node], ir.Expr],
    outer: Scope,
    rng: np.random.Generator | None = None,
) -> None:
    """Put the step's nodes in `arrays`. Their first axes are those of `outer`, such as a sample's draws.

    `produce` gives many cells of a node at once. A long recurrence is compiled from `formula` instead.
    """
    lead = tuple(outer.indexes)
    scope = Scope(arrays, noise=outer.noise)
    if isinstance(step, str):
        node = nodes[step]
        values = produce(node, scope.over([*lead, *node.plates]))
        arrays[step] = np.broadcast_to(values, outer.shape + node.shape)
        return

    for name in names_in(step):
        arrays[name] = np.full(outer.shape + nodes[name].shape, np.nan)
    if isinstance(step, Loop) and step.index.size >= SHORTEST_NATIVE:
        from ppl.native.instructions import NotNative  # a small model starts without the writers of code
        from ppl.native.recurrences import run_natively

        try:
            first_fault = run_natively(step, nodes, arrays, formula, lead, rng)
        except NotNative:
            pass
        else:
            if first_fault is None:
                return
            # Making that step again raises the error that the fault stands for, if it is one.
            for node, cells in _batches_at(first_fault, step, nodes, scope, lead):
                produce(node, cells)

    for node, cells in batches(step, nodes, scope, lead):
        positions = tuple(cells.indexes[index] for index in (*lead, *node.plates))
        arrays[node.name][positions] = produce(node, cells)


def batches(step: Step, nodes: Mapping[str, Node], scope: Scope, lead: Sequence[ir.Index]) -> Iterator[Batch]:
    """Give the cells of a step in order, as many at a time as can be made together."""
    if isinstance(step, Loop):
        positions = range(step.index.size)
        for position in reversed(positions) if step.backwards else positions:
            yield from _batches_at(position, step, nodes, scope, lead)
    elif isinstance(step, Waves):
        for node, cells in _in_order_of_waves(step, nodes):
            if node.plates:
                subscripts = np.unravel_index(cells, node.shape[: len(node.plates)])
                indexes = dict(zip(node.plates, subscripts, strict=True))
                yield node, scope.at(indexes, cells.shape).over(lead)
            else:
                yield node, scope.over(lead)
    else:
        node = nodes[step]
        unbound = [index for index in node.plates if index not in scope.indexes]
        yield node, scope.over([*lead, *unbound])


def _batches_at(
    position: int, loop: Loop, nodes: Mapping[str, Node], scope: Scope, lead: Sequence[ir.Index]
) -> Iterator[Batch]:
    for inner in loop.steps:
        yield from batches(inner, nodes, scope.at({loop.index: position}), lead)


def _in_order_of_waves(waves: Waves, nodes: Mapping[str, Node]) -> Iterator[tuple[Node, np.ndarray]]:
    """Wave by wave, give each node that has cells in it, with their numbers in C order."""
    by_wave: dict[int, list[tuple[Node, np.ndarray]]] = {}
    for name, wave_numbers in waves.numbers.items():
        node = nodes[name]
        first_element = (...,) + (0,) * node.event_rank  # all of a vector or a matrix is in one wave
        wave_of_cell = wave_numbers[first_element].ravel()
        order = np.argsort(wave_of_cell, kind="stable")
        numbers, starts = np.unique(wave_of_cell[order], return_index=True)
        for wave, cells in zip(numbers.tolist(), np.split(order, starts[1:]), strict=True):
            by_wave.setdefault(wave, []).append((node, cells))
    for wave in sorted(by_wave):
        yield from by_wave[wave]
