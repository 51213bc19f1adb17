"""A network with each cell's marginal in its node: bars for a finite variable, and otherwise the mean and spread.

Each node is a table in Graphviz's markup, with three columns: a label, a bar and a number.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Collection, Sequence
from typing import Any

import networkx as nx
import numpy as np

from ppl.infer.marginals import Marginal
from ppl.render.diagrams import markup
from ppl.render.diagrams.cells import cell_label, is_known, unrolled_sketch
from ppl.render.diagrams.lattice import Spots
from ppl.render.diagrams.painting import SHADE
from ppl.render.diagrams.sketch import Shape, Sketch
from ppl.render.ranking import FEW_LABELS, keeps_order, ranking

_MOST_ROWS = 8
_WIDTH = 70  # of a full bar, in points
_BAR_COLOUR = "#3b75af"
_TRACK_COLOUR = "#eceef1"


def bar_sketch(
    graph: nx.Graph, spots: Spots, marginal_of: Callable[[str], Marginal | None], ordinal: Collection[str], caption: str
) -> Sketch:
    """The unrolled graph with its marginals. A name for which `marginal_of` gives None keeps its plain node."""
    sketch = unrolled_sketch(graph, spots)
    sketch.caption = markup.text(caption)
    for name, cells in itertools.groupby(graph, key=lambda cell: graph.nodes[cell]["name"]):
        marginal = marginal_of(name)
        if marginal is None:
            continue
        summary = marginal.probs if marginal.finite else np.stack([marginal.mean, marginal.sd], axis=-1)
        for cell in cells:
            known = is_known(graph, cell)
            rows = _rows(marginal, summary, graph.nodes[cell]["labels"], known, name in ordinal)
            table = _table(cell_label(graph, cell), rows, known)
            sketch.shapes[cell] = Shape("bars", table, spot=spots.get(cell))
    return sketch


def _rows(marginal: Marginal, summary: np.ndarray, labels: Sequence[Any], known: bool, is_ordinal: bool) -> list[str]:
    """The rows of one cell. `summary` has the marginal's axes, and then the probabilities, or the mean and the sd."""
    axes = list(marginal.coords.values())
    position = tuple(axis.index(label) for axis, label in zip(axes, labels, strict=False))
    of_cell = summary[position]
    if marginal.finite:
        if of_cell.ndim == 1:
            return _rows_of_bars(marginal.labels, of_cell, known, is_ordinal)
        of_cell = _moments(marginal.labels, of_cell)  # The cell is a vector that is drawn whole.
    components = list(itertools.product(*axes[len(labels) :]))
    return _rows_of_moments(components, of_cell.reshape(-1, 2))


def _table(title: str, rows: Sequence[str], known: bool) -> str:
    fill = SHADE if known else "white"
    heading = f'<TD COLSPAN="3" BGCOLOR="{fill}" BORDER="1" SIDES="B">{title}</TD>'
    body = "".join(f"<TR>{row}</TR>" for row in (heading, *rows))
    return f'<TABLE BORDER="1" CELLBORDER="0" CELLSPACING="0" CELLPADDING="3">{body}</TABLE>'


def _entry(words: object, columns: int = 1) -> str:
    span = f' COLSPAN="{columns}"' if columns > 1 else ""
    return f'<TD ALIGN="RIGHT"{span}>{markup.small(words)}</TD>'


def _rows_of_bars(labels: Sequence[Any], probs: np.ndarray, known: bool, is_ordinal: bool) -> list[str]:
    """A row for each of a few labels. Of many, the likeliest have one each, and the rest share one."""
    most = FEW_LABELS if len(labels) <= FEW_LABELS else _MOST_ROWS
    if known:
        most = 1
    ranked = ranking(probs, most, keeps_order(labels, is_ordinal))
    rows = [_row_with_bar(labels[n], probs[n]) for n in ranked.shown]
    rest = probs[ranked.rest].sum()
    if rest > 0:
        rows.append(_row_with_bar(ranked.name_of_rest, rest))
    return rows


def _row_with_bar(label: object, prob: float) -> str:
    return f"{_entry(label)}<TD>{_bar(prob)}</TD>{_entry(_rounded(prob))}"


def _rounded(prob: float) -> str:
    """Three decimals. Only what is impossible or sure is shown as 0 or 1."""
    if 0 < prob < 5e-4:
        return "<0.001"
    if 1e-12 < 1 - prob <= 5e-4:
        return ">0.999"
    return f"{prob:.3f}"


def _bar(prob: float) -> str:
    filled = round(_WIDTH * float(np.nan_to_num(prob)))
    pieces = ""
    for width, colour in ((filled, _BAR_COLOUR), (_WIDTH - filled, _TRACK_COLOUR)):
        if width:
            pieces += f'<TD WIDTH="{width}" HEIGHT="11" FIXEDSIZE="TRUE" BGCOLOR="{colour}"></TD>'
    size = f'WIDTH="{_WIDTH}" HEIGHT="11" FIXEDSIZE="TRUE"'
    return f'<TABLE BORDER="0" CELLSPACING="0" CELLPADDING="0" {size}><TR>{pieces}</TR></TABLE>'


def _moments(labels: Sequence[Any], probs: np.ndarray) -> np.ndarray:
    """The mean and the sd along a last axis, in place of the probabilities of some numbers."""
    values = np.array(labels)
    mean = probs @ values
    deviations = values - mean[..., None]
    variance = (probs * deviations**2).sum(axis=-1)
    return np.stack([mean, np.sqrt(variance)], axis=-1)


def _rows_of_moments(components: Sequence[tuple[Any, ...]], moments: np.ndarray) -> list[str]:
    """A row for each component of a cell. A scalar has one, with no label."""
    rows = []
    for labels, (mean, sd) in zip(components[:_MOST_ROWS], moments, strict=False):
        estimate = f"{mean:.4g}"
        if sd:
            estimate += f" ± {sd:.3g}"
        rows.append(_entry(", ".join(map(str, labels))) + _entry(estimate, columns=2))
    if len(components) > _MOST_ROWS:
        rows.append(_entry(f"{len(components) - _MOST_ROWS:,} more", columns=3))
    return rows
