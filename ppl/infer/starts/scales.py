"""Scan each unknown scale over many orders of magnitude, for the peaks of a density that is log-concave given those.

Data that conflicts with a prior is explained by a large noise, or by a small one and a mean far out in the prior's
tail. The spread of some groups may be near 0, where its prior has a peak, or near that of the data. So from a first
peak of the `Profile`, each scale is walked up and down. Each rise on the way is climbed, and scanned in its turn.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from ppl.errors import ModelError, as_written
from ppl.infer.density.target import Target
from ppl.infer.log_joint import relevant
from ppl.infer.starts.concavity import LOCATIONS, distributions_of, is_positive, multipliers_of_effects
from ppl.infer.starts.ground import sources_for, unknowns_behind
from ppl.infer.starts.profile import Point, Profile
from ppl.ir.graph import Node
from ppl.native.gradient import Evaluator

#: The steps of a walk, in the logarithm of a scale. They cover 13 orders of magnitude.
STRIDES = [0.5] * 8 + [1.0] * 6 + [2.0] * 10
#: A walk ends when it has fallen so far for each cell, since no scale within reach could win that back.
_HOPELESS = 30.0
_LEAST_RISE = 0.05  # out of a valley
_PROBE_STEP = 0.05
_MOST_SWEEPS = 40
_SETTLED = 0.02  # the gain of a sweep over the scales
_WIDEST = 3.0
_SAME_PLACE = 0.5
_LEVEL = 2e-3  # a change of the log density in one step
_LEAST_RELIEF = 5.0

_MOST_CLIMBS = 24
_MOST_APART = 8  # the cells of a larger array of scales move together
_MOST_OTHERS = 400
_MOST_GRADIENTS = 150_000
_GUESSES = 15


class Scale(NamedTuple):
    """The coordinates of a node that are scanned as one."""

    node: Node
    coordinates: np.ndarray


class ScalePeak(NamedTuple):
    point: Point
    #: But for a constant. It is a normal approximation's.
    log_mass: float


class Scan(NamedTuple):
    """What the scan of a density has found."""

    scales: list[Scale]
    #: The heaviest comes first.
    peaks: list[ScalePeak]
    #: The scales with an improper prior along which the density does not fall off.
    unheld: list[Node]

    def places(self, positions: np.ndarray) -> np.ndarray:
        """Give the scales' numbers at some positions, along the last axis."""
        return np.stack([positions[..., scale.coordinates].mean(axis=-1) for scale in self.scales], axis=-1)

    def nearest(self, positions: np.ndarray) -> np.ndarray:
        """Give the number of the peak whose scales are nearest to those of each row of positions."""
        places = self.places(np.array([peak.point.position for peak in self.peaks]))
        return np.linalg.norm(self.places(positions)[:, None] - places, axis=-1).argmin(axis=1)

    def require_proper(self) -> None:
        if self.unheld:
            node = self.unheld[0]
            message = f"the posterior is improper: `{as_written(node.name)}` has a flat prior, and the density"
            raise ModelError(
                f"{message} does not fall off as it goes to an extreme", node.span, "give it a proper prior"
            )


kept_scans: WeakKeyDictionary[Target, Scan] = WeakKeyDictionary()


def scan_of(target: Target) -> Scan:
    """Scan a density. This is the same for every seed, and so is done once."""
    if target not in kept_scans:
        scales = scales_of(target)
        if not scales or len(others_than(scales, target.function.size)) > _MOST_OTHERS:
            kept_scans[target] = Scan(scales, [], [])
        else:
            with np.errstate(all="ignore"):
                kept_scans[target] = _Scanner(target, scales).run()
    return kept_scans[target]


def scales_of(target: Target) -> list[Scale]:
    """Find the unknowns that set a spread about some location or multiply effects, and all single positive ones."""
    problem = target.problem
    graph = problem.graph
    read = list(multipliers_of_effects(problem, target.names))
    for name in relevant(graph, problem.evidence, target.names):
        for dist in distributions_of(graph.nodes[name]):
            arguments = dict(zip([parameter.name for parameter in dist.family.parameters], dist.args, strict=False))
            if not arguments.keys().isdisjoint(LOCATIONS):
                read += [each for key, value in arguments.items() if key not in LOCATIONS for each in value.names]
    spreads = unknowns_behind(graph, read)

    scales = []
    for unknown in target.unknowns:
        node = graph.nodes[unknown.node.name]
        part = target.function.parts.get(unknown.raw.name)
        if part is None:
            continue
        coordinates = np.arange(part.start, part.stop)
        if node.name in spreads or (len(coordinates) == 1 and is_positive(node)):
            pieces = len(coordinates) if len(coordinates) <= _MOST_APART else 1
            scales += [Scale(node, piece) for piece in np.split(coordinates, pieces)]
    return scales


def others_than(scales: list[Scale], size: int) -> np.ndarray:
    """List the coordinates that are no scales."""
    return np.delete(np.arange(size), np.concatenate([scale.coordinates for scale in scales]))


def has_flat_prior(scale: Scale) -> bool:
    return any(dist.family.name == "Flat" for dist in distributions_of(scale.node))


class _Scanner:
    def __init__(self, target: Target, scales: list[Scale]) -> None:
        problem = target.problem
        self._target = target
        self._free = others_than(scales, target.function.size)
        self._profile = Profile(Evaluator(target.function), self._free, target.is_for_sampling, _MOST_GRADIENTS)
        self._scan = Scan(scales, [], [])
        lines = relevant(problem.graph, problem.evidence, target.names)
        self._deepest = _HOPELESS * sum(math.prod(problem.graph.nodes[name].shape) for name in lines)

    def run(self) -> Scan:
        scan = self._scan
        start = self._start()
        if start is None:
            return scan
        if self._target.is_for_sampling:
            scan.unheld.extend(each.node for each in scan.scales if has_flat_prior(each) and self._is_open(start, each))

        waiting = [start]
        for _ in range(_MOST_CLIMBS):
            waiting = [point for point in waiting if not self._is_known(point)]
            if not waiting:
                break
            peak = self._climbed(waiting.pop())
            if self._is_known(peak.point):
                continue
            walks = [self._walk(peak.point, scale, sign) for scale in scan.scales for sign in (-1, 1)]
            has_stalled = any(step.height > peak.point.height + _LEAST_RISE for walk in walks for step in walk[1:2])
            if not has_stalled:
                scan.peaks.append(peak)
            waiting += [rise for walk in walks for rise in rises_of(walk)]
            waiting.sort(key=lambda rise: rise.height)
        scan.peaks.sort(key=lambda peak: -peak.log_mass)
        return scan

    def _start(self) -> Point | None:
        """Begin with numbers of the sizes that the data suggests or, if those will not do, with zeros."""
        guessed = sources_for(self._target, _GUESSES, np.random.default_rng(0)).guessed
        middling = np.nan_to_num(np.sort(guessed, axis=0)[_GUESSES // 2])
        for position in (middling, np.zeros(len(middling))):
            point = self._profile.at(position, 1 + np.abs(position[self._free]))
            if math.isfinite(point.height):
                return point
        return None

    def _is_known(self, point: Point) -> bool:
        places = self._scan.places
        here = places(point.position)
        return any(np.abs(places(peak.point.position) - here).max() < _SAME_PLACE for peak in self._scan.peaks)

    def _moved(self, point: Point, scale: Scale, step: float) -> Point:
        position = point.position.copy()
        position[scale.coordinates] += step
        return self._profile.at(position, point.widths)

    def _walk(self, start: Point, scale: Scale, sign: int) -> list[Point]:
        """Move one scale up or down, with the others held."""
        points = [start]
        for stride in STRIDES:
            point = self._moved(points[-1], scale, sign * stride)
            if not math.isfinite(point.height):
                break
            points.append(point)
            if point.height < start.height - self._deepest:
                break
        return points

    def _climbed(self, point: Point) -> ScalePeak:
        """Climb by coordinate ascent. Each step goes to the top of a parabola, or a whole unit if that is further."""
        for _ in range(_MOST_SWEEPS):
            before = point.height
            log_width = 0.0
            for scale in self._scan.scales:
                below = self._moved(point, scale, -_PROBE_STEP)
                above = self._moved(point, scale, _PROBE_STEP)
                slope = (above.height - below.height) / (2 * _PROBE_STEP)
                curvature = max((2 * point.height - above.height - below.height) / _PROBE_STEP**2, _WIDEST**-2)
                tried = [point, below, above]
                if math.isfinite(slope):
                    log_width -= math.log(curvature) / 2
                    step = min(max(slope / curvature, -1), 1)
                    tried.append(self._moved(point, scale, step))
                    if tried[-1].height < point.height:
                        tried.append(self._moved(point, scale, step / 4))
                point = max(tried, key=lambda each: each.height)
            if point.height < before + _SETTLED:
                break
        return ScalePeak(point, point.height + log_width)

    def _is_open(self, start: Point, scale: Scale) -> bool:
        """Tell whether the density levels off far along a scale, or is level but for the Jacobian of a logarithm."""
        walks = [np.array([point.height for point in self._walk(start, scale, sign)]) for sign in (-1, 1)]
        if np.ptp(np.concatenate(walks)) < _LEAST_RELIEF:  # the steps are too short for its units to show anything
            return False
        for heights in walks:
            strides = np.array(STRIDES[: len(heights) - 1])
            slopes = (np.diff(heights) / strides)[strides >= 1]
            for slope in (0, 1):
                is_steady = np.abs(slopes - slope) < _LEVEL
                if is_steady[-3:].sum() == 3:
                    return True
        return False


def rises_of(walk: list[Point]) -> Iterator[Point]:
    """Give the local maxima of a walk that stand clear of the lowest point before them."""
    lowest = walk[0].height
    for before, point, after in zip(walk, walk[1:], walk[2:], strict=False):
        lowest = min(lowest, before.height)
        if point.height > max(before.height, after.height, lowest + _LEAST_RISE):
            yield point
            lowest = point.height
