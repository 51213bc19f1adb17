"""Whole figures: a panel or more for each marginal of a posterior, and the history of a fit or of a bound."""

from __future__ import annotations

import io
import itertools
import math
import textwrap
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ppl.errors import DataError, ModelError, Unsupported, did_you_mean, listing, optional
from ppl.infer.marginals import Marginal
from ppl.render.plots import panels
from ppl.render.plots.panels import Axes
from ppl.render.plots.subjects import Subject, Summaries
from ppl.render.text import count_cells, plain
from ppl.runtime.resources import as_path, write_bytes

Figure = Any  # This is matplotlib's class, which cannot be imported here since it is optional.


class _Kind(NamedTuple):
    draw: Callable[[Axes, Subject], None]
    #: How many of a variable's axes one panel shows. None is any number.
    axes: int | None
    #: In inches, unless the panel is a list of rows.
    height: float = 2.6
    is_wide: bool = False


KINDS = {
    "bars": _Kind(panels.bars, axes=None),
    "density": _Kind(panels.density, axes=None),
    "trace": _Kind(panels.trace, axes=0, height=1.7, is_wide=True),
    "intervals": _Kind(panels.intervals, axes=None),
    "band": _Kind(panels.band, axes=1, is_wide=True),
    "image": _Kind(panels.image, axes=2, height=3.6),
}
_MOST_PANELS = 40
_MOST_CURVES = 10  # in one panel
_MOST_ROWS = 1000  # in one panel
_MOST_LISTED = 100  # cells of a matrix, past which it is an image


class _Panel(NamedTuple):
    kind: str
    subject: Subject


def plot_marginals(
    marginals: Mapping[str, Marginal],
    kind: str | None,
    time: Collection[str],
    ordinal: Collection[str],
    caption: str,
    path: Any,
) -> Figure:
    """A figure with panels for some marginals.

    `time` names the indexes that are steps in time, and `ordinal` the variables whose labels' order means something.
    """
    if kind is not None and kind not in list(KINDS):
        kinds = listing((f'"{name}"' for name in [*KINDS, "elbo"]), len(KINDS) + 1, joiner="or")
        raise ModelError(f'there is no kind of plot "{kind}"', hint=did_you_mean(kind, KINDS) or f"use {kinds}")
    wanted = (
        panel for name, marginal in marginals.items() for panel in _panels(name, marginal, kind, time, name in ordinal)
    )
    chosen = list(itertools.islice(wanted, _MOST_PANELS + 1))
    if not chosen:
        raise Unsupported("nothing is unknown, so there is nothing to plot", hint="name a variable")
    if len(chosen) > _MOST_PANELS:
        chosen.pop()
        caption += f"; only the first {_MOST_PANELS} panels: name what to plot"

    columns, width = _columns_and_width(chosen)
    width += max(map(_width_of_long_names, chosen))
    heights = []
    for start in range(0, len(chosen), columns):
        heights.append(max(map(_height, chosen[start : start + columns])))
    figure = _new_figure((width * columns, sum(heights) + 0.3), path)
    inner_heights = [height - 0.9 for height in heights]  # A panel's title and ticks take the rest.
    grid = figure.add_gridspec(len(heights), columns, height_ratios=inner_heights)
    for place, panel in zip(grid, chosen, strict=False):
        row = place.rowspan.start
        ax = _new_axes(figure, _top_of(place, _height(panel), heights[row]))
        ax.set_title(panels.text(panel.subject.title), loc="left")
        KINDS[panel.kind].draw(ax, panel.subject)
    figure.supxlabel(caption, fontsize="small", color="0.4", x=0.99, ha="right")
    if path is not None:
        _save(figure, path)
    return figure


def plot_history(history: np.ndarray, log_likelihood: float, method: str, converged: bool, path: Any) -> Figure:
    """The objective of a fit at each iteration. It is a penalised one if it does not end at the log likelihood."""
    if math.isnan(log_likelihood):  # as after a fit by pseudo-likelihood
        objective = "objective"
    elif math.isclose(history[-1], log_likelihood, abs_tol=1e-9):
        objective = "log likelihood"
    else:
        objective = "penalised log likelihood"
    return plot_ascent(history, objective, method, converged, path)


def plot_ascent(history: np.ndarray, objective: str, method: str, converged: bool, path: Any) -> Figure:
    """What an iterative method raises, at each iteration."""
    figure = _new_figure((5.5, 3.4), path)
    ax = _new_axes(figure, 111)
    ax.plot(history, ".-" if len(history) <= 60 else "-")
    ax.xaxis.get_major_locator().set_params(integer=True, min_n_ticks=1)
    ax.ticklabel_format(axis="y", useOffset=False)
    ax.set(xlabel="iteration", ylabel=objective)
    outcome = "converged" if converged else "NOT converged"
    ax.set_title(textwrap.fill(f"{method}; {outcome}", 55), loc="left")
    if path is not None:
        _save(figure, path)
    return figure


def _panels(
    name: str, marginal: Marginal, kind: str | None, time: Collection[str], is_ordinal: bool
) -> Iterator[_Panel]:
    """As many panels as a kind of plot needs for a marginal: one for each position along the axes that none shows."""
    time_axes = [n for n, index in enumerate(marginal._node.axes) if index.name in time]
    if kind is None:
        kind = _default_kind(marginal, time_axes)
    _check_kind(kind, name, marginal)
    coords = list(marginal.coords.values())
    count, most_rows = _room(kind, marginal)
    shown_axes: Sequence[int] = range(len(coords) - count, len(coords))
    if kind == "band" and time_axes:
        shown_axes = time_axes[-1:]

    choices: list[Sequence[int | slice]] = [range(len(labels)) for labels in coords]
    for axis in shown_axes:
        choices[axis] = [slice(most_rows)]
    summaries = Summaries(marginal, is_ordinal)
    for cell in itertools.product(*choices):
        title = name
        if len(shown_axes) < len(coords):
            title += _subscripts(coords, cell)
        if most_rows and len(coords[-1]) > most_rows:
            title += f", the first {most_rows:,}"
        yield _Panel(kind, Subject(title, summaries, cell))


def _subscripts(coords: Sequence[Sequence[Any]], cell: Sequence[int | slice]) -> str:
    subscripts = []
    for labels, at in zip(coords, cell, strict=True):
        subscripts.append(":" if isinstance(at, slice) else plain(labels[at]))
    return f"[{', '.join(subscripts)}]"


def _default_kind(marginal: Marginal, time_axes: Sequence[int]) -> str:
    if len(time_axes) == 1:
        return "band"
    is_grid = len(time_axes) > 1  # It has lags along both axes.
    if len(marginal.coords) > 1 and (is_grid or count_cells(marginal.coords) > _MOST_LISTED):
        return "image"
    if marginal.finite:
        return "bars"
    if marginal.coords:
        return "intervals"
    return "density"


def _check_kind(kind: str, name: str, marginal: Marginal) -> None:
    if kind == "trace" and marginal.draws is None:
        raise Unsupported(f"`{name}` was not sampled, so it has no trace", hint='infer it with a method such as "nuts"')
    needed = KINDS[kind].axes
    if needed is not None and len(marginal.coords) < needed:
        axes = "an axis" if needed == 1 else "two axes"
        hint = "name the variables to plot, or leave out `kind`"
        raise Unsupported(f'"{kind}" needs {axes}, which `{name}` lacks', hint=hint)


def _room(kind: str, marginal: Marginal) -> tuple[int, int | None]:
    """How many of a marginal's last axes one panel shows, and to how many rows it is cut, if it is."""
    fixed = KINDS[kind].axes
    if fixed is not None:
        return fixed, None
    size = count_cells(marginal.coords)
    if _is_a_list(kind, marginal):
        if size > _MOST_ROWS:
            return 1, _MOST_ROWS
    elif size > _MOST_CURVES:
        return 0, None
    return len(marginal.coords), None


def _is_a_list(kind: str, marginal: Marginal) -> bool:
    """Whether a panel has a row for each cell or label."""
    return kind == "intervals" or (kind in ("bars", "density") and marginal.finite)


def _columns_and_width(chosen: Sequence[_Panel]) -> tuple[int, float]:
    """How many panels stand side by side, and the width of each in inches."""
    count = len(chosen)
    if any(KINDS[panel.kind].is_wide for panel in chosen):
        return (1 if count < 5 else 2), 7
    if count in (1, 2, 4):
        return min(count, 2), 4.4
    return (3 if count <= 12 else 4), 3.4


def _rows(panel: _Panel) -> Sequence[Any]:
    """What a panel lists down its side, if anything."""
    kind, subject = panel
    if not _is_a_list(kind, subject.marginal):
        return []
    if kind == "intervals" or subject.coords:
        return subject.names
    return panels.rows_of_bars(subject)


def _height(panel: _Panel) -> float:
    """A panel's height in inches."""
    rows = _rows(panel)
    if not rows:
        return KINDS[panel.kind].height
    return 1.1 + panels.height_of_rows(rows)


def _width_of_long_names(panel: _Panel) -> float:
    """The inches that the names of a panel's rows take, beyond what any panel has room for."""
    longest = max((len(panels.text(row)) for row in _rows(panel)), default=0)
    return 0.075 * max(0, longest - 10)


def _top_of(place: Any, height: float, room: float) -> Any:
    """The part of its place in the grid that a panel takes. Beside a far taller one, it is not stretched."""
    if room < 2 * height:
        return place
    return place.subgridspec(2, 1, height_ratios=[height - 0.9, room - height])[0]


def _new_figure(size: tuple[float, float], path: Any) -> Figure:
    """A figure that goes to a file needs no window. Any other is pyplot's, so that `plt.show()` shows it."""
    module = optional("matplotlib.figure", "plot", "a plot")
    if path is not None:
        return module.Figure(size, layout="constrained")
    from matplotlib import pyplot

    figure = pyplot.figure(figsize=size, layout="constrained")

    def on_display(**_: Any) -> None:
        """Once a notebook has shown the figure as a cell's value, it need not show it again."""
        if "inline" in pyplot.get_backend():
            pyplot.close(figure)

    figure._repr_mimebundle_ = on_display
    return figure


def _new_axes(figure: Figure, place: Any) -> Axes:
    ax = figure.add_subplot(place)
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def _save(figure: Figure, path: Any) -> None:
    file = as_path(path)
    extension = file.suffix.lower().removeprefix(".")
    if extension not in ("svg", "png", "pdf"):
        raise DataError(f"cannot tell what format to plot {path} in", hint="end the name in .svg, .png or .pdf")
    content = io.BytesIO()
    figure.savefig(content, format=extension, dpi=150)
    write_bytes(file, content.getvalue())
