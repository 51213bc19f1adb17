"""What the cells of an array stand for: a variable's axes and labels, and where its ragged sequences are kept.

Each array is recorded with this description, and is matched to the model by it when it is reopened. So a version of
ppl that lays the same cells out in another way still reads it right.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ppl.api.records.states import domain_from, domain_record, unless_none
from ppl.api.stored import Damaged, Record
from ppl.infer.marginals import Pick
from ppl.ir.domain import Domain
from ppl.ir.expr import Index
from ppl.ir.graph import Node
from ppl.ir.layout import Layout, Listed, Positions


def node_record(node: Node) -> Record:
    record = {
        "name": node.name,
        "role": node.role,
        "axes": axes_record(node.shown_axes),
        "labels": unless_none(domain_record, node.domain),
        "discrete": bool(node.discrete),
    }
    if node.layout is not None:
        record["ragged"] = _layout_record(node.layout)
    return record


def node_from(record: Record) -> Node:
    """A node that belongs to no model, and has no definition."""
    axes = axes_from(record["axes"])
    layout = None
    if "ragged" in record:
        layout = _layout_from(record["ragged"], axes)
        axes = layout.kept_axes
    domain = unless_none(domain_from, record["labels"])
    return Node(record["name"], record["role"], axes, None, domain=domain, discrete=record["discrete"], layout=layout)


def axes_record(axes: Sequence[Index]) -> list[tuple[str, Any]]:
    return [(index.name, _axis_labels_record(index.domain)) for index in axes]


def axes_from(record: Sequence[tuple[str, Any]]) -> tuple[Index, ...]:
    return tuple(Index(name, _axis_labels_from(labels)) for name, labels in record)


def _axis_labels_record(domain: Domain) -> Any:
    if not isinstance(domain, Listed):
        return domain_record(domain)
    cells = []
    for n, index in enumerate(domain.axes):
        cells.append(np.array([index.domain.position(label[n]) for label in domain.labels], dtype=np.intp))
    return {"among": axes_record(domain.axes), "cells": tuple(cells)}


def _axis_labels_from(record: Any) -> Domain:
    if isinstance(record, dict) and "among" in record:
        return Listed(axes_from(record["among"]), record["cells"])
    return domain_from(record)


def _layout_record(layout: Layout) -> Record:
    return {
        "axes": layout.ragged,
        "packed_shape": layout.kept_shape if layout.is_packed else None,
        "shown": tuple(layout.shown_rows),
        "kept": tuple(layout.kept_rows),
    }


def _layout_from(record: Record, shown_axes: tuple[Index, ...]) -> Layout:
    kept_axes = list(shown_axes)
    if record["packed_shape"] is not None:
        for axis in record["axes"]:
            kept_axes[axis] = Index(shown_axes[axis].name, Domain(range(record["packed_shape"][axis])))
    return Layout(shown_axes, tuple(kept_axes), record["axes"], record["shown"], record["kept"])


def require_shape(array: np.ndarray, shape: Sequence[int], node: Node) -> None:
    if array.shape != tuple(shape):
        raise Damaged(f"an array of `{node.name}` has the shape {array.shape}, and not {tuple(shape)}")


# Matching cells by their labels


def is_laid_out_alike(first: Node, second: Node) -> bool:
    """Whether two nodes have the same labels along their axes, and keep each cell in the same place."""
    if first.shape != second.shape or _axis_domains(first) != _axis_domains(second):
        return False
    if first.layout is None or second.layout is None:
        return first.layout is second.layout
    first_rows = (*first.layout.shown_rows, *first.layout.kept_rows)
    second_rows = (*second.layout.shown_rows, *second.layout.kept_rows)
    return all(map(np.array_equal, first_rows, second_rows))


def _axis_domains(node: Node) -> list[Domain]:
    return [index.domain for index in node.shown_axes]


def rearrangement(recorded: Node, node: Node) -> Pick | None:
    """What moves the cells of a recorded array to where the model keeps them, or None if they are there already."""
    if recorded.domain != node.domain or len(recorded.axes) != len(node.axes):
        raise _other_labels(node)
    if is_laid_out_alike(recorded, node):
        return None

    shown, targets = _cells(node)
    as_recorded = []
    for old, new, positions in zip(_axis_domains(recorded), _axis_domains(node), shown, strict=True):
        old_positions = [old.position(label) for label in new.labels]
        if old.size != new.size or None in old_positions:
            raise _other_labels(node)
        as_recorded.append(np.array(old_positions, dtype=np.intp)[positions])

    sources = tuple(as_recorded)
    if recorded.layout is not None:
        sources, exists = recorded.layout.locate(as_recorded)
        sources = tuple(positions[exists] for positions in sources)
        targets = tuple(positions[exists] for positions in targets)

    def pick(array: np.ndarray) -> np.ndarray:
        moved = np.full((*node.shape, array.shape[-1]), np.nan)
        moved[targets] = array[sources]
        return moved

    return pick


def _cells(node: Node) -> tuple[Positions, Positions]:
    """Every cell of a node: as it is shown, and as it is kept."""
    if node.layout is not None:
        return node.layout.cells()
    positions = tuple(np.indices(node.shape).reshape(len(node.shape), -1))
    return positions, positions


def _other_labels(node: Node) -> Damaged:
    return Damaged(f"`{node.name}` has other labels in its model than in its answer")
