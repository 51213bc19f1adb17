"""Fit a normal approximation to each peak of each block, and lay them out for the kernel."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ppl.infer.mcmc.nuts.kernels.transition import MassMatrix
from ppl.infer.mcmc.nuts.mass_matrix import diagonal, fit_mass_matrix
from ppl.infer.mcmc.nuts.peaks.clouds import Cloud, cloud_of
from ppl.infer.mcmc.nuts.peaks.kernels.jumps import Charts

_FEWEST_DRAWS = 20


class Sightings(NamedTuple):
    """All that the scouts have seen. Positions and gradients are over (scout, draw, coordinate)."""

    positions: np.ndarray
    gradients: np.ndarray
    step_sizes: np.ndarray


class Chart(NamedTuple):
    """The approximation to one peak, in the coordinates of its block."""

    mean: np.ndarray
    #: The map from a standard normal.
    root: MassMatrix
    step_size: float
    #: All the scouts' positions, which every chart shares, and the rows of those that lie in this peak.
    pool: np.ndarray
    rows: np.ndarray
    #: The number of the highest scout in it.
    leader: int

    def examples(self, count: int) -> np.ndarray:
        """Give some whole positions that lie in the peak."""
        return self.pool[self.rows[np.arange(count) * len(self.rows) // count]]


class Block(NamedTuple):
    """Some coordinates that jump together, with their peaks."""

    coordinates: np.ndarray
    charts: list[Chart]
    #: In a tempered jump. With none, a jump is made at once.
    leapfrog_steps: int = 0


def charted(seen: Sightings, coordinates: np.ndarray, peaks: Sequence[Sequence[int]]) -> Block:
    """Fit a chart to each peak of a block, given the numbers of the scouts in it, of which the first leads."""
    clouds = [cloud_of(seen.positions[scouts[0]][:, coordinates]) for scouts in peaks]
    _, length, size = seen.positions.shape
    pool = seen.positions.reshape(-1, size)
    charts = []
    for peak, scouts in enumerate(peaks):
        rows = (length * np.array(scouts)[:, None] + np.arange(length)).ravel()
        is_inside = _likeliest(clouds, pool[np.ix_(rows, coordinates)]) == peak  # a scout may have crossed to another
        if is_inside.sum() >= _FEWEST_DRAWS:
            rows = rows[is_inside]
        draws = pool[np.ix_(rows, coordinates)]
        gradients = seen.gradients.reshape(-1, size)[np.ix_(rows, coordinates)]
        root = fit_mass_matrix(draws, gradients, diagonal(clouds[peak].spread), True)
        step_size = float(np.median(seen.step_sizes[scouts]))
        charts.append(Chart(_mean(draws, gradients, root), root, step_size, pool, rows, scouts[0]))
    return Block(coordinates, charts)


def _likeliest(clouds: Sequence[Cloud], draws: np.ndarray) -> np.ndarray:
    """For each draw, the cloud under which it is likeliest, if each has the tails of Student's t."""
    log_densities = []
    for cloud in clouds:
        squares = (((draws - cloud.centre) / cloud.spread) ** 2).sum(axis=1)
        log_densities.append(-np.log(cloud.spread).sum() - (4 + draws.shape[1]) / 2 * np.log1p(squares / 4))
    return np.argmax(log_densities, axis=0)


def _mean(draws: np.ndarray, gradients: np.ndarray, root: MassMatrix) -> np.ndarray:
    """The mean of x + A A' gradient. The second term has the mean 0, and for a normal it cancels all the noise."""
    pull = gradients.mean(axis=0) * root.scale
    pull += (root.directions @ pull * ((1 + root.stretch) ** 2 - 1)) @ root.directions
    return draws.mean(axis=0) + root.scale * pull


def laid_out(blocks: Sequence[Block]) -> Charts:
    """Put the charts of some blocks, which share out all the coordinates, into the kernel's arrays."""
    coordinates = np.concatenate([block.coordinates for block in blocks])
    counts = np.array([len(block.charts) for block in blocks])
    ranks = np.array([max(len(chart.root.stretch) for chart in block.charts) for block in blocks])
    size = len(coordinates)
    peaks = counts.max()
    charts = Charts(
        coordinates=coordinates,
        starts=np.cumsum([0, *[len(block.coordinates) for block in blocks]]),
        counts=counts,
        ranks=ranks,
        leapfrog_steps=np.array([block.leapfrog_steps for block in blocks]),
        means=np.zeros((peaks, size)),
        scales=np.ones((peaks, size)),
        directions=np.zeros((peaks, ranks.max(), size)),
        stretches=np.zeros((peaks, len(blocks), ranks.max())),
        log_volumes=np.zeros((peaks, len(blocks))),
        step_sizes=np.ones((peaks, len(blocks))),
    )
    for number, block in enumerate(blocks):
        for peak, chart in enumerate(block.charts):
            root = chart.root
            rank = len(root.stretch)
            charts.means[peak, block.coordinates] = chart.mean
            charts.scales[peak, block.coordinates] = root.scale
            charts.directions[peak][:rank, block.coordinates] = root.directions
            charts.stretches[peak, number, :rank] = root.stretch
            charts.log_volumes[peak, number] = np.log(root.scale).sum() + np.log1p(root.stretch).sum()
            charts.step_sizes[peak, number] = chart.step_size
    return charts


def peaks_at(block: Block, positions: np.ndarray) -> np.ndarray:
    """For each row of whole positions, the block's peak in which it most likely lies."""
    log_densities = []
    for chart in block.charts:
        scale, directions, stretch = chart.root
        standard = (positions[:, block.coordinates] - chart.mean) / scale
        standard -= (standard @ directions.T * (stretch / (1 + stretch))) @ directions
        log_volume = np.log(scale).sum() + np.log1p(stretch).sum()
        squares = (standard**2).sum(axis=1)
        log_densities.append(-log_volume - (4 + len(scale)) / 2 * np.log1p(squares / 4))
    return np.argmax(log_densities, axis=0)
