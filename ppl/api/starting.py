"""Read `init=`, which says where a search or the chains start: values by name, or a mode, or a fit."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from ppl.api.keys import normal
from ppl.api.values import Values
from ppl.data.conversion import as_data
from ppl.elaborate.binding.alignment import lay_out
from ppl.elaborate.binding.encoding import encode
from ppl.errors import DataError, ModelError, did_you_mean, listing, plural
from ppl.infer.problem import Problem, is_unknown
from ppl.infer.starts.init import Init, require_supported
from ppl.ir.expr import Index
from ppl.ir.graph import Node
from ppl.syntax import tree as t
from ppl.syntax.parser import parse_questions

_HOW_TO_WRITE = 'write `init={"k": 0.5}`, or pass the result of `map` or `fit`'


def init_of_unknowns(problem: Problem, init: Any) -> Init:
    """Give starting values for a problem's continuous unknowns. Finite ones are summed out, and need none."""
    graph = problem.graph
    unknowns = {}
    for name, node in graph.nodes.items():
        if node.role == "random" and "`" not in name and is_unknown(problem, name):
            unknowns[name] = node
    reasons = {name: _why_it_has_no_start(problem, node) for name, node in graph.nodes.items()}
    arrays = read_init(init, unknowns, reasons)
    continuous = {name: values for name, values in arrays.items() if not unknowns[name].discrete}
    for name, values in continuous.items():
        require_supported(graph, unknowns[name], values)
    return continuous


def _why_it_has_no_start(problem: Problem, node: Node) -> str:
    if node.role == "param":
        return "is a `param`, which only `fit` changes"
    if node.role == "deterministic":
        return "is computed from other names"
    return "is data"


def read_init(init: Any, nodes: Mapping[str, Node], reasons: Mapping[str, str]) -> dict[str, np.ndarray]:
    """Give an array for each of the `nodes` that `init` speaks of, with NaN in the cells that it leaves open.

    `reasons` says of other names why they take no start. A mode or a fit may have such names, which are passed over.
    """
    if isinstance(getattr(init, "params", None), Values):  # a fit
        init = init.params
    if isinstance(init, Values):
        return _from_result(init, nodes)
    if not hasattr(init, "keys") or hasattr(init, "to_arviz"):
        message = f"`init` takes names with their values, but this is of the type {type(init).__name__}"
        raise ModelError(message, hint=_HOW_TO_WRITE)

    arrays: dict[str, np.ndarray] = {}
    for key in sorted(init.keys(), key=lambda key: "[" in str(key)):  # single cells are laid over whole names
        name, labels = _name_and_labels(normal(str(key)), nodes)
        if name not in nodes:
            raise _not_wanted(name, nodes, reasons)
        if init[key] is not None:
            node = nodes[name]
            shown = arrays.setdefault(name, np.full([index.size for index in node.shown_axes], np.nan))
            shown[_cell(node, labels)] = _laid_out(name, node, node.shown_axes[len(labels) :], init[key])
    return {name: _as_kept(nodes[name], shown) for name, shown in arrays.items()}


def _name_and_labels(key: str, nodes: Mapping[str, Node]) -> tuple[str, list[Any]]:
    """Split a key such as `mu["a"]`."""
    if key in nodes or "[" not in key:
        return key, []
    match parse_questions(key):
        case (t.Subscript(base=t.Name(id=name), items=items),) if None not in map(t.literal, items):
            return name, [t.literal(item) for item in items]
    raise ModelError(f"`init` has the key `{key}`, which is no name or cell", hint='write `mu`, `mu[3]` or `mu["a"]`')


def _not_wanted(name: str, nodes: Mapping[str, Node], reasons: Mapping[str, str]) -> ModelError:
    choices = f"it can start {listing(f'`{other}`' for other in nodes)}" if nodes else "leave `init` out"
    if name in reasons:
        return ModelError(f"`init` names `{name}`, which {reasons[name]}", hint=choices)
    return ModelError(f"`init` names `{name}`, which the model lacks", hint=did_you_mean(name, nodes) or choices)


def _cell(node: Node, labels: list[Any]) -> tuple[int, ...]:
    if len(labels) > len(node.shown_axes):
        raise ModelError(f"`init` gives `{node.name}` more subscripts than it has axes", node.span)
    positions = []
    for label, index in zip(labels, node.shown_axes, strict=False):
        position = index.domain.position(label)
        if position is None:
            raise DataError(f"`init` names a cell of `{node.name}`, which has no label {label!r}", node.span)
        positions.append(position)
    return tuple(positions)


def _laid_out(name: str, node: Node, axes: tuple[Index, ...], value: Any) -> np.ndarray:
    """Arrange a value along some axes, by its labels if it has any. A single number stands for every cell."""
    data = as_data(name, value)
    shape = tuple(index.size for index in axes)
    is_labelled = any(data.axis(number) is not None for number in range(len(data.shape)))
    if data.shape and (len(data.shape) != len(shape) or not (is_labelled or data.places or data.shape == shape)):
        message = f"`init` gives `{name}` {_in_words(data.shape)}, but it has {_in_words(shape)}"
        raise DataError(message, node.span, "give a value for each cell, one for all, or a dict by label")
    if data.is_text and node.domain is None:
        raise DataError(f"`init` gives `{name}` text, but it is a number", node.span)
    values = lay_out(name, data, axes, encode(node, data, node.domain), node.span)
    if np.isinf(values).any():
        raise DataError(f"`init` gives `{name}` an infinite value", node.span)
    return values


def _in_words(shape: tuple[int, ...]) -> str:
    if len(shape) > 1:
        return f"{' x '.join(map(str, shape))} values"
    return plural(shape[0], "value") if shape else "a single value"


def _from_result(result: Values, nodes: Mapping[str, Node]) -> dict[str, np.ndarray]:
    """Take the cells that a result shares with the nodes, by their labels. It may have come from other data."""
    arrays = {}
    coords = result.coords
    for name in result:
        node = nodes.get(name)
        if node is None or node.discrete:
            continue
        values = np.asarray(result[name], dtype=float)
        axes = node.shown_axes
        if values.ndim != len(axes) or values.ndim != len(coords[name]):
            message = f"`init` gives `{name}` {_in_words(values.shape)}, but it has {_in_words(node.shape)}"
            raise DataError(message, node.span, _HOW_TO_WRITE)
        theirs = []
        ours = []
        for index, labels in zip(axes, coords[name].values(), strict=True):
            positions = [index.domain.position(label) for label in labels]
            theirs.append([number for number, position in enumerate(positions) if position is not None])
            ours.append([position for position in positions if position is not None])
        shown = np.full([index.size for index in axes], np.nan)
        shown[np.ix_(*ours)] = values[np.ix_(*theirs)]
        arrays[name] = _as_kept(node, shown)
    if nodes and nodes.keys().isdisjoint(result):
        message = f"`init` has values of {listing(f'`{name}`' for name in result)}, none of which needs a start here"
        raise ModelError(message, hint=f"it can start {listing(f'`{name}`' for name in nodes)}")
    return arrays


def _as_kept(node: Node, shown: np.ndarray) -> np.ndarray:
    """Move the cells of sequences of unequal length to where their node keeps them."""
    if node.layout is None:
        return shown
    cells = np.nonzero(~np.isnan(shown))
    kept_cells, exists = node.layout.locate(cells)
    kept = np.full(node.shape, np.nan)
    kept[tuple(along[exists] for along in kept_cells)] = shown[cells][exists]
    return kept
