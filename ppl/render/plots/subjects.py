"""The numbers that one panel of a plot shows: some cells of a marginal, with their quantiles and densities."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from ppl.infer.marginals import Marginal
from ppl.render.ranking import keeps_order
from ppl.render.text import cells

_BINS = 300


class Summaries:
    """What is worked out once for all of a marginal's cells. Each array has the marginal's axes, and one more."""

    def __init__(self, marginal: Marginal, is_ordinal: bool) -> None:
        self.marginal = marginal
        #: Whether its labels are shown in their own order, and not by their probabilities.
        self.keeps_order = marginal.finite and keeps_order(marginal.labels, is_ordinal)
        self.is_discrete = marginal._node.discrete

    @cached_property
    def spread(self) -> np.ndarray:
        """The ends of the central 90% and 50%, and between them the median."""
        quantiles = self.marginal.quantile([0.05, 0.25, 0.5, 0.75, 0.95])
        return np.moveaxis(quantiles, 0, -1)

    @cached_property
    def span(self) -> np.ndarray:
        """The ends of nearly all of the probability. A heavy tail loses up to 2%, or the bulk would be one spike."""
        lowest, low, first, third, high, highest = self.marginal.quantile([0.002, 0.02, 0.25, 0.75, 0.98, 0.998])
        reach = np.where(third > first, 8 * (third - first), np.inf)
        start = np.clip(first - reach, lowest, low)
        end = np.clip(third + reach, high, highest)
        return np.stack([start, end], axis=-1)

    @cached_property
    def edges(self) -> np.ndarray:
        """The edges of the bins. Those of a count hold whole numbers, and may run on past the span."""
        start = self.span[..., :1]
        end = self.span[..., 1:]
        steps = np.arange(_BINS + 1)
        if self.is_discrete:
            width = np.ceil((end - start + 1) / _BINS)
            return start - 0.5 + steps * width
        return start + steps * (end - start) / _BINS

    @cached_property
    def masses(self) -> np.ndarray:
        """The probability of each bin, for a marginal with no draws: the differences of its distribution function."""
        marginal: Any = self.marginal
        edges = np.moveaxis(self.edges, -1, 0)
        if self.is_discrete:
            edges = np.floor(edges)
        cumulative = np.moveaxis(marginal._cdf(edges), 0, -1)
        return np.diff(cumulative)


class Curve(NamedTuple):
    """Some points, and the probability per unit at them. A known number is one point."""

    points: np.ndarray
    density: np.ndarray


class Subject(NamedTuple):
    """The cells of a marginal that one panel shows."""

    title: str
    summaries: Summaries
    #: For each axis, a position or a slice.
    cell: tuple[int | slice, ...]

    @property
    def marginal(self) -> Marginal:
        return self.summaries.marginal

    @property
    def coords(self) -> dict[str, Sequence[Any]]:
        """The labels along the axes that are left."""
        coords: dict[str, Sequence[Any]] = {}
        for (axis, labels), at in zip(self.marginal.coords.items(), self.cell, strict=True):
            if isinstance(at, slice):
                coords[axis] = labels[at]
        return coords

    @property
    def names(self) -> list[str]:
        """The labels of each cell, as one text without brackets."""
        return [title[1:-1] for title, _ in cells("", self.coords)]

    def rows(self, values: np.ndarray) -> np.ndarray:
        """A row for each cell, of an array over the marginal's axes and one more."""
        return values[self.cell].reshape(-1, values.shape[-1])

    def draws(self) -> np.ndarray:
        """The draws, with the axes (cell, chain, draw)."""
        draws = np.moveaxis(np.asarray(self.marginal.draws), (0, 1), (-2, -1))
        return draws[self.cell].reshape(-1, *draws.shape[-2:])

    def curves(self) -> list[Curve]:
        """The density of each cell."""
        curves = []
        all_edges = self.rows(self.summaries.edges)
        spans = self.rows(self.summaries.span)
        for edges, masses, (_, end) in zip(all_edges, self._masses(), spans, strict=True):
            width = edges[1] - edges[0]
            if width > 0:
                starts = edges[:-1]
                in_span = starts < end
                curves.append(Curve(starts[in_span] + width / 2, masses[in_span] / width))
            else:
                curves.append(Curve(edges[:1], np.ones(1)))
        return curves

    def _masses(self) -> list[np.ndarray]:
        """For each cell, the probability of each bin."""
        if self.marginal.draws is None:
            return list(self.rows(self.summaries.masses))
        smooth = not self.summaries.is_discrete
        masses = []
        for draws, edges in zip(self.draws(), self.rows(self.summaries.edges), strict=True):
            masses.append(_histogram(draws.ravel(), edges, smooth))
        return masses


def _histogram(draws: np.ndarray, edges: np.ndarray, smooth: bool) -> np.ndarray:
    """The share of the draws in each bin.

    Smoothing makes it a Gaussian kernel density estimate that reflects at the ends. The bandwidth is by Silverman's
    rule of thumb, 0.9 min(sd, IQR / 1.34) n^(-1/5).
    """
    from scipy.ndimage import gaussian_filter1d  # SciPy is slow to import, and only sampled marginals need it.

    draws_below = np.searchsorted(np.sort(draws), edges)
    shares = np.diff(draws_below) / len(draws)
    width = edges[1] - edges[0]
    if not smooth or not width > 0:
        return shares
    interquartile_range = np.ptp(np.quantile(draws, [0.25, 0.75]))
    scale = min(draws.std(), interquartile_range / 1.34)
    bandwidth = 0.9 * scale * len(draws) ** -0.2
    return gaussian_filter1d(shares, max(bandwidth / width, 0.1))
