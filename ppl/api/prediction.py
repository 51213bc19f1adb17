"""Predictions for new rows, and replicates of the observations.

Each draw of what was learned is carried over to the model with its new data, and the rest is drawn given it.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from ppl.api.state import State, checked_keys
from ppl.data.arrays import Data, as_data
from ppl.errors import DataError, ModelError, Unsupported, did_you_mean
from ppl.infer.completion import Completion
from ppl.infer.density import continuous_unknowns
from ppl.infer.estimates import Estimate
from ppl.infer.queries import Setting, defined_cells, is_unknown
from ppl.ir import expr as ir
from ppl.ir.graph import Evidence, Graph, Node

#: Gives draws of some names from the posterior that is predicted from.
Source = Callable[[list[str]], Estimate]


def predict(
    state: State, old: Setting, names: Sequence[str], data: Mapping[str, Any], source: Source, seed: int | None
) -> tuple[State, Setting, list[str], Estimate]:
    graph = old.graph
    random = [name for name in graph.variables if graph.nodes[name].role == "random"]
    if data:
        new = {key: as_data(key, x) for key, x in checked_keys(state.text.outline, data).items()}
        plates = _replaced_plates(old, new, state.require()[0].sizes)
        state = _with_new_rows(state, graph, new, plates)
        program, evidence = state.require()
        setting = Setting(program.graph, evidence, old.memory)
        kept = [name for name in random if is_unknown(old, name) and not _is_along(graph.nodes[name], plates)]
        default = [x for x in graph.visible if _is_along(graph.nodes[x], plates) and is_unknown(setting, x)]
    else:
        observed = old.evidence.values
        inputs = {x: np.where(defined_cells(graph, graph.nodes[x]), np.nan, observed[x]) for x in observed}
        setting = Setting(
            graph, Evidence({x: cells for x, cells in inputs.items() if not np.isnan(cells).all()}, {}, ()), old.memory
        )
        default = [name for name in graph.visible if name in observed or name in old.evidence.bounds]
        redrawn = {source for name in default for source in _own_noise(graph, graph.nodes[name])}
        kept = [name for name in random if name not in redrawn]
    for name in names:
        if name not in setting.graph.nodes:
            raise ModelError(f"the model has no variable `{name}`", hint=did_you_mean(name, graph.visible))
    if not (wanted := list(names) or default):
        raise ModelError("there is nothing to predict", hint="give new data, or name a variable")
    needed = setting.graph.ancestors(
        [*wanted, *setting.evidence.values, *[x for event in setting.evidence.events for x in event.expr.names]]
    )
    kept = [name for name in kept if name in needed]
    if data and (local := [name for name in continuous_unknowns(setting) if name not in kept]):
        hint = "add the new rows to the data, with their outcomes missing, and infer again"
        message = f"the new data is evidence on `{local[0]}`, which is continuous and has no draws to carry over"
        raise Unsupported(message, setting.graph.nodes[local[0]].span, hint)
    return state, setting, wanted, carried_over(setting, wanted, kept, source, seed)


def carried_over(
    setting: Setting, wanted: list[str], kept: list[str], source: Source, seed: int | None, forwards: bool = False
) -> Estimate:
    """With `forwards`, no evidence is new, but a kept variable may have grown along a plate, as in a forecast."""
    found = source(kept or [next(iter(setting.graph.variables))])
    count = len(found.draws[kept[0] if kept else next(iter(setting.graph.variables))])
    fixed: dict[str, np.ndarray] = {}
    partial: dict[str, np.ndarray] = {}
    for name in kept:
        values = np.asarray(found.draws[name], dtype=float)
        widths = [
            (0, size - before)
            for size, before in zip((count, *setting.graph.nodes[name].shape), values.shape, strict=True)
        ]
        (partial if np.any(widths) else fixed)[name] = np.pad(values, widths, constant_values=np.nan)
    draws = Completion(
        setting, fixed, count, np.random.SeedSequence(seed, spawn_key=(1, 1)), wanted, partial if forwards else None
    )
    return found._replace(draws=draws, log_evidence=None)


def _own_noise(graph: Graph, node: Node) -> set[str]:
    """What a replicate draws afresh: a random node itself or, for `y[i] = z[i] > 0`, the `z` in its own plates."""
    if node.role == "random":
        return {node.name}
    found, stack, seen = set(), [node], {node.name}
    while stack:
        for parent in (graph.nodes[name] for name in stack.pop().parents - seen if name not in graph.constants):
            seen.add(parent.name)
            stack += [parent] * (parent.role != "random")
            if parent.role == "random" and all(_is_along(parent, [index.domain]) for index in node.axes):
                found.add(parent.name)
    return found


def _is_along(node: Node, plates: Sequence[Any]) -> bool:
    return any(index.domain is plate for index in node.axes for plate in plates)


def _replaced_plates(old: Setting, new: Mapping[str, Data], sizes: Mapping[str, Any]) -> list[Any]:
    """For each new array, the plate of its rows: the one that changes length, or else the first with evidence."""
    graph, plates = old.graph, []
    observed = [graph.nodes[name] for name in (*old.evidence.values, *old.evidence.bounds)]
    for name, data in new.items():
        if name in sizes:
            plates.append(sizes[name])
            continue
        if (node := graph.nodes.get(name)) is None or len(data.shape) != len(node.axes):
            raise DataError(f"new data for `{name}` must have as many axes as the old had")
        if not node.axes and name in graph.variables:
            raise DataError(f"`{name}` is not along a plate, so it has no new rows", hint="set it with `do`, and infer")
        along = [x for x in node.axes if any(_is_along(other, [x.domain]) for other in observed)] or node.axes
        changed = [x for x, size in zip(node.axes, data.shape, strict=True) if x in along and x.size != size]
        plates += [index.domain for index in (changed or along)[:1]]
    return plates


def _with_new_rows(state: State, graph: Graph, new: Mapping[str, Data], plates: Sequence[Any]) -> State:
    if state.cases is not None:
        raise Unsupported("cases cannot be given new rows", hint="write the rows as a plate, as in `y[i]`")
    on = {name for name, node in graph.nodes.items() if _is_along(node, plates)}
    for node in (graph.nodes[name] for name in sorted(on)):
        if node.role == "random" and any(x.domain is plate for x in node.axes[len(node.plates) :] for plate in plates):
            hint = "add the new rows to the data, with their outcomes missing, and infer again"
            raise Unsupported(f"`{node.name}` ties all rows together, so new rows cannot replace them", node.span, hint)
        for part in ir.walk(node.expr):
            whole = isinstance(part, ir.Reduce) and any(part.index.domain is plate for plate in plates)
            if whole and not any(index.domain is plate for index in part.free for plate in plates):
                message = f"`{node.name}` reduces over all rows, so new rows would change what it means"
                raise Unsupported(message, node.span, "give that reduction a line of its own, which keeps its value")
    # What was computed from the old rows, such as a column's mean, keeps its value.
    summaries = {
        name: Data(np.asarray(graph.constants[name], dtype=float))
        for name in state.text.outline.descendants(on) - on
        if name in graph.constants and name in state.text.outline.lines and graph.nodes[name].domain is None
    }

    def without_old(values: Mapping[str, Any]) -> dict[str, Any]:
        return {key: x for key, x in values.items() if key not in on and key.partition("[")[0] not in on}

    withdrawn = {name: None for name in on if name in state.text.outline.written or name in state.text.outline.lines}
    sizes = {name for name, domain in state.require()[0].sizes.items() if any(domain is plate for plate in plates)}
    return state._replace(
        values={key: x for key, x in (without_old(state.values) | withdrawn).items() if key not in sizes} | dict(new),
        interventions=without_old(state.interventions) | summaries,
        frozen={name: graph.nodes[name] for name in graph.variables if name not in on},
        program=None,
        evidence=None,
    ).settled()
