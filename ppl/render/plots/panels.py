"""Each kind of plot of one marginal, drawn on a matplotlib `Axes`."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ppl.infer.marginals import Marginal
from ppl.render.plots.subjects import Subject
from ppl.render.ranking import FEW_LABELS, ranking
from ppl.render.text import abridged, number, plain

_ROOMY_ROWS = 40  # at their full height
_MOST_NAMED_ROWS = 100
_MOST_BARS = 70  # of labels that are sorted
_LIKELIEST = 30  # which get a bar where there are yet more labels
_MOST_COLOURS = 9  # for labels that are sorted, beside a grey for the rest
_GREY = "#d5dae1"
_LONGEST_LABEL = 40  # characters
_SPREAD = "median, 50% and 90% intervals"

# These are matplotlib's classes, which cannot be imported here since it is optional.
Axes = Any
Axis = Any


class _Bars(NamedTuple):
    """The names of one cell's rows, and the lengths of its bars."""

    names: Sequence[Any]
    probs: np.ndarray
    #: The probability of the labels that have no bar, which a last row stands for.
    rest: float | None = None


class _Layers(NamedTuple):
    """The probabilities that are stacked for each cell, with the axes (cell, layer), and how they are shown."""

    probs: np.ndarray
    names: Sequence[Any]
    colours: Sequence[Any]


def text(words: Any) -> str:
    """A label as plain text. Between two `$`, matplotlib would read it as mathematics."""
    return abridged(words, _LONGEST_LABEL).replace("$", r"\$")


def bars(ax: Axes, subject: Subject) -> None:
    """One cell has a bar for each label, and each of several cells has one bar that its labels share."""
    if not subject.marginal.finite:
        density(ax, subject)
    elif subject.coords:
        _shared_bars(ax, subject)
    elif _has_columns(subject):
        _columns(ax, _lay_along(ax.xaxis, subject.marginal.labels), subject.rows(subject.marginal.probs)[0])
        ax.set_ylabel("probability")
    else:
        _named_bars(ax, _bars_of(subject))


def rows_of_bars(subject: Subject) -> Sequence[Any]:
    """The names of one cell's bars, from the top down. There are none if the bars stand on a number line."""
    if _has_columns(subject):
        return []
    return _bars_of(subject).names


def _has_columns(subject: Subject) -> bool:
    labels = subject.marginal.labels
    return len(labels) > FEW_LABELS and _are_rising_numbers(labels)


def _bars_of(subject: Subject) -> _Bars:
    """All the labels in their order, or else the likeliest first."""
    labels = subject.marginal.labels
    (probs,) = subject.rows(subject.marginal.probs)
    if subject.summaries.keeps_order:
        return _Bars(labels, probs)
    most = _MOST_BARS if len(labels) <= _MOST_BARS else _LIKELIEST
    ranked = ranking(probs, most, keep_order=False)
    names = [labels[n] for n in ranked.shown]
    if not len(ranked.rest):
        return _Bars(names, probs[ranked.shown])
    return _Bars([*names, ranked.name_of_rest], probs[ranked.shown], probs[ranked.rest].sum())


def _named_bars(ax: Axes, rows: _Bars) -> None:
    """Bars that lie sideways. The rest get a number but no bar, which could dwarf the others."""
    names, probs, rest = rows
    size = _type_size(names)
    if _step_between_names(names) == 1:
        drawn = ax.barh(range(len(probs)), probs, height=0.7)
        ax.bar_label(drawn, [number(prob) for prob in probs], padding=3, fontsize=size)
    else:
        ax.fill_betweenx(range(len(probs)), probs, step="mid", color="C0", linewidth=0)
    if rest is not None:
        ax.annotate(f" {number(rest)} in all", (0, len(probs)), va="center", fontsize=size)
    _label_rows(ax, names)
    if len(names) <= FEW_LABELS:
        ax.set(xticks=[0, 0.5, 1], xlim=(0, 1.3))
    else:
        ax.set_xlim(0, 1.3 * probs.max())
        ax.locator_params(axis="x", nbins=4)
    ax.set_xlabel("probability")


def _shared_bars(ax: Axes, subject: Subject) -> None:
    """Each layer is one shape that steps down the rows, with gaps between them if each has its name.

    In each row the outline has four points: it widens at the top of the bar, and narrows to nothing at the bottom.
    """
    layers = _layers(subject)
    probs = layers.probs
    half = 0.4 if _step_between_names(subject.names) == 1 else 0.5
    y = np.add.outer(np.arange(len(probs)), [-half, -half, half, half]).ravel()
    is_wide = np.tile([0, 1, 1, 0], len(probs))
    widths = probs.T.repeat(4, axis=1)
    ends = probs.cumsum(axis=1).T.repeat(4, axis=1)
    drawn = []
    for width, end, colour in zip(widths, ends, layers.colours, strict=True):
        start = end - width
        drawn.append(ax.fill_betweenx(y, start, start + width * is_wide, color=colour, linewidth=0))
    _label_rows(ax, subject.names)
    if len(drawn) > 1:
        _legend(ax, drawn, layers.names)
    ax.set(xlim=(0, 1), xlabel=_meaning(layers))


def _layers(subject: Subject) -> _Layers:
    """Of two labels only the second is drawn, so that its probability is read from zero. Of many, the likeliest."""
    from matplotlib import colormaps

    labels = subject.marginal.labels
    probs = subject.rows(subject.marginal.probs)
    if len(labels) == 2:
        return _Layers(probs[:, 1:], labels[1:], ["C0"])
    if len(labels) <= 10:
        return _Layers(probs, labels, [f"C{n}" for n in range(len(labels))])
    if subject.summaries.keeps_order:
        return _Layers(probs, labels, list(colormaps["viridis"](np.linspace(0, 1, len(labels)))))
    ranked = ranking(probs.sum(axis=0), _MOST_COLOURS, keep_order=False)
    stacked = np.column_stack([probs[:, ranked.shown], probs[:, ranked.rest].sum(axis=1)])
    names = [labels[n] for n in ranked.shown]
    colours = [f"C{n}" for n in range(10) if n != 7]  # The eighth is a grey.
    return _Layers(stacked, [*names, ranked.name_of_rest], [*colours, _GREY])


def _meaning(layers: _Layers) -> str:
    if len(layers.names) == 1:
        return f"probability of {text(layers.names[0])}"
    return "probability"


def density(ax: Axes, subject: Subject) -> None:
    """A curve for each cell, or for a count its probabilities."""
    if subject.marginal.finite:
        bars(ax, subject)
        return
    is_count = subject.summaries.is_discrete
    line_style = ".-" if is_count else "-"
    shading = 0.0 if is_count else 0.15
    drawn = []
    for n, (points, heights) in enumerate(subject.curves()):
        colour = f"C{n}"
        if is_count and not subject.coords:
            _columns(ax, points, heights)
        elif len(points) == 1 and not is_count:  # The cell is known.
            drawn.append(ax.axvline(points[0], color=colour))
        else:
            drawn += ax.plot(points, heights, line_style, color=colour)
            ax.fill_between(points, heights, color=colour, alpha=shading, linewidth=0)
    if subject.coords:
        _legend(ax, drawn, subject.names)
    if is_count:
        ax.xaxis.get_major_locator().set_params(integer=True)
    ax.set(ylim=(0, None), ylabel="probability" if is_count else "density")


def trace(ax: Axes, subject: Subject) -> None:
    """The draws of one cell, a line for each chain."""
    chains = subject.draws()[0]
    if chains.dtype == object:
        labels = subject.marginal.labels
        positions = {label: n for n, label in enumerate(labels)}
        chains = np.vectorize(positions.get, otypes=[float])(chains)
        _lay_along(ax.yaxis, labels)
    ax.plot(chains.T, linewidth=0.5, alpha=0.7)
    ax.set(xlabel="draw", xmargin=0)


def intervals(ax: Axes, subject: Subject) -> None:
    """A row for each cell, with its median and its central intervals. Many rows are drawn thinner."""
    low, first, median, third, high = subject.rows(subject.summaries.spread).T
    rows = np.arange(len(median))
    thickness = min(1, _ROOMY_ROWS / len(rows))
    ax.hlines(rows, low, high, linewidth=1.2 * thickness)
    ax.hlines(rows, first, third, linewidth=4 * thickness)
    fill = "white" if thickness == 1 else "C0"
    ax.plot(median, rows, "o", markersize=5 * thickness**0.5, markerfacecolor=fill)
    _label_rows(ax, subject.names)
    ax.set_xlabel(_SPREAD)


def band(ax: Axes, subject: Subject) -> None:
    """Along one axis: the spread of a number, or the labels' probabilities on top of each other."""
    ((axis, steps),) = subject.coords.items()
    x = _lay_along(ax.xaxis, steps)
    ax.set(xlabel=text(axis), xmargin=0)
    marginal = subject.marginal
    if marginal.finite and (len(marginal.labels) <= FEW_LABELS or not _has_numbers(marginal)):
        _stacked_band(ax, subject, x, _least_step(steps))
    elif len(steps) == 1:
        intervals(ax, subject)
    else:
        _spread_band(ax, subject, x)


def _stacked_band(ax: Axes, subject: Subject, x: np.ndarray, step: float) -> None:
    layers = _layers(subject)
    midpoints = (x[1:] + x[:-1]) / 2
    edges = np.concatenate([[x[0] - step / 2], midpoints, [x[-1] + step / 2]])
    heights = np.vstack([layers.probs, layers.probs[-1:]]).T  # The last edge needs a height too.
    drawn = ax.stackplot(edges, heights, step="post", colors=layers.colours, linewidth=0)
    if len(drawn) > 1:
        _legend(ax, drawn[::-1], layers.names[::-1])
    ax.set(ylim=(0, 1), ylabel=_meaning(layers))


def _spread_band(ax: Axes, subject: Subject, x: np.ndarray) -> None:
    low, first, median, third, high = subject.rows(subject.summaries.spread).T
    ax.fill_between(x, low, high, color="C0", alpha=0.22, linewidth=0)
    ax.fill_between(x, first, third, color="C0", alpha=0.22, linewidth=0)
    ax.plot(x, median)
    ax.set_title(_SPREAD, loc="right", fontsize="small", color="0.4")


def image(ax: Axes, subject: Subject) -> None:
    """Over two axes: the probability of the second of two labels, or the mean, or else the likeliest label."""
    marginal = subject.marginal
    if marginal.finite and len(marginal.labels) == 2:
        meaning = f"probability of {text(marginal.labels[1])}"
        _heat_map(ax, subject, marginal.probs[..., 1], meaning, vmin=0, vmax=1)
    elif marginal.finite and not _has_numbers(marginal):
        scale = _heat_map(ax, subject, marginal.probs.argmax(axis=-1), "likeliest label")
        _lay_along(scale.yaxis, marginal.labels)
    else:
        _heat_map(ax, subject, marginal.mean, "mean")


def _heat_map(ax: Axes, subject: Subject, values: np.ndarray, meaning: str, **limits: float) -> Axes:
    """Draw the subject's cells of an array as colours, and return the axes of their scale."""
    drawn = ax.imshow(values[subject.cell], aspect="auto", interpolation="nearest", **limits)
    for axis, (name, labels) in zip((ax.yaxis, ax.xaxis), subject.coords.items(), strict=True):
        _lay_along(axis, [plain(label) for label in labels])
        axis.set_label_text(text(name))
    return ax.figure.colorbar(drawn, label=meaning).ax


def _has_numbers(marginal: Marginal) -> bool:
    """Whether the labels of a finite marginal are numbers."""
    domain = marginal._node.domain
    return domain is not None and domain.numeric


def _columns(ax: Axes, x: np.ndarray, heights: np.ndarray) -> None:
    if len(x) > 100:  # A bar each would be slow, and too thin to see.
        ax.fill_between(x, heights, step="mid", color="C0")
    else:
        ax.bar(x, heights, width=0.8 * _least_step(x.tolist()))


def _lay_along(axis: Axis, labels: Sequence[Any]) -> np.ndarray:
    """Set an axis's ticks for some labels, and return where those lie.

    Rising numbers lie at their values. Other labels lie one apart, and as many are named as fit.
    """
    from matplotlib.ticker import FuncFormatter, MaxNLocator

    if _are_rising_numbers(labels):
        are_whole = all(label % 1 == 0 for label in labels)
        axis.set_major_locator(MaxNLocator("auto", integer=are_whole, steps=[1, 2, 5, 10]))
        return np.array(labels, dtype=float)

    def name_at(tick: float, _: int) -> str:
        position = round(tick)
        return text(labels[position]) if 0 <= position < len(labels) else ""

    widest = max(len(text(label)) for label in labels)
    most = 12 if axis.axis_name == "y" else max(2, 40 // (widest + 2))
    axis.set_major_locator(MaxNLocator(most, integer=True, min_n_ticks=1))
    axis.set_major_formatter(FuncFormatter(name_at))
    return np.arange(len(labels), dtype=float)


def _are_rising_numbers(labels: Sequence[Any]) -> bool:
    if any(isinstance(label, str) for label in labels):
        return False
    return bool(np.all(np.diff(labels) > 0))


def _least_step(labels: Sequence[Any]) -> float:
    """The least distance between two labels on an axis."""
    if len(labels) > 1 and _are_rising_numbers(labels):
        return float(np.diff(labels).min())
    return 1


def _label_rows(ax: Axes, names: Sequence[Any]) -> None:
    """Name the rows from the top down, or some at even steps if they are many."""
    rows = range(0, len(names), _step_between_names(names))
    ax.set_yticks(rows, [text(names[row]) for row in rows], fontsize=_type_size(rows))
    ax.set_ylim(len(names) - 0.4, -0.6)


def height_of_rows(names: Sequence[Any]) -> float:
    """The inches that some rows take."""
    if _step_between_names(names) > 1:
        return 0.22 * _ROOMY_ROWS
    roomy = 0.22 * min(len(names), _ROOMY_ROWS)
    return max(roomy, 0.145 * len(names))


def _step_between_names(names: Sequence[Any]) -> int:
    """More rows are named if the names are words, since a reader can fill in only the numbers that are skipped."""
    has_words = any(character.isalpha() for name in names[:_MOST_NAMED_ROWS] for character in str(name))
    if has_words and len(names) <= _MOST_NAMED_ROWS:
        return 1
    return math.ceil(len(names) / _ROOMY_ROWS)


def _type_size(rows: Sequence[Any]) -> str:
    return "medium" if len(rows) <= _ROOMY_ROWS else "small"


def _legend(ax: Axes, drawn: Sequence[Any], labels: Sequence[Any]) -> None:
    """Name the colours, or some at even steps if they are many."""
    step = math.ceil(len(labels) / FEW_LABELS)
    # Without the space, some versions leave out a label that starts with `_`.
    names = [" " + text(label) for label in labels[::step]]
    ax.legend(drawn[::step], names, loc="upper left", bbox_to_anchor=(1, 1), frameon=False, handlelength=1)
