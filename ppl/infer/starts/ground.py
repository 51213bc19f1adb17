"""What every search of one density begins with: its first candidates, and the scales that it must hold.

A hierarchy has no highest point, since its density grows without bound as a scale shrinks and the effects close up. So
the scales of groups are held at a middling value during the search, which then cannot enter the funnel's neck.
"""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from ppl.infer.density.target import Target
from ppl.infer.starts.candidates import Sources, first_batch, prior_draws
from ppl.infer.starts.concavity import LOCATIONS
from ppl.infer.starts.guesses import guesses
from ppl.infer.starts.inverse import plain_coordinates, positions_of
from ppl.ir import expr as ir
from ppl.ir.branching import branches
from ppl.ir.graph import Graph
from ppl.ir.reach import reachable

_VAGUE_LOGARITHM = 5.0  # the range of the middle half of a prior's draws


class Ground(NamedTuple):
    #: Which coordinates are the cells of an unknown themselves.
    plain: np.ndarray
    #: What the first candidates are mixed from.
    sources: Sources
    #: The numbers of the groups' scales, and NaN for all others.
    held_scales: np.ndarray


_grounds: WeakKeyDictionary[Target, Ground] = WeakKeyDictionary()


def ground_of(target: Target) -> Ground:
    """Prepare a density for searches. This is the same for every seed, and so is done once."""
    if target not in _grounds:
        plain = plain_coordinates(target)
        sources = sources_for(target, first_batch(len(plain)), np.random.default_rng(0)).usable(plain)
        _grounds[target] = Ground(plain, sources, _held_scales(target, sources))
    return _grounds[target]


def sources_for(target: Target, count: int, rng: np.random.Generator) -> Sources:
    """Guess from the data, and draw from the priors. An unknown that cannot be drawn is guessed in both."""
    guessed = guesses(target.problem, target.names, count, rng)
    drawn = guessed | prior_draws(target.problem, target.names, count, rng)
    both = {name: np.concatenate([guessed[name], drawn[name]]) for name in target.names}
    return Sources(*np.split(positions_of(target, both), 2))


def _held_scales(target: Target, sources: Sources) -> np.ndarray:
    held = np.full(target.function.size, np.nan)
    scales = _group_scales(target)
    for unknown in target.unknowns:
        part = target.function.parts.get(unknown.raw.name)
        if part is not None and unknown.node.name in scales:
            for number in range(part.start, part.stop):
                held[number] = _middling(sources.guessed[:, number], sources.drawn[:, number])
    return held


def _group_scales(target: Target) -> set[str]:
    """Name what sets the spread of an array of unknowns, and is not itself where some data lies."""
    graph = target.problem.graph
    read: list[str] = []
    for name in target.names:
        node = graph.nodes[name]
        for dist in branches(node.expr):
            if isinstance(dist, ir.Dist) and math.prod(node.shape) > 1 and name not in target.problem.evidence.values:
                for parameter, argument in zip(dist.family.parameters, dist.args, strict=False):
                    if parameter.name not in LOCATIONS:
                        read += argument.names
    return unknowns_behind(graph, read)


def unknowns_behind(graph: Graph, names: Iterable[str]) -> set[str]:
    """Give those of some names that are not constant, and all from which the deterministic ones are computed."""

    def sources(name: str) -> Iterable[str]:
        is_computed = name not in graph.constants and graph.nodes[name].role == "deterministic"
        return graph.nodes[name].parents if is_computed else ()

    return reachable(names, sources).difference(graph.constants)


def _middling(guessed: np.ndarray, drawn: np.ndarray) -> float:
    """Give the median of a number's draws from its prior, unless those are vague, and then that of its guesses."""
    usable = np.sort(drawn[~np.isnan(drawn)])
    quarter = len(usable) // 4
    if len(usable) > 0.9 * len(drawn) and usable[-1 - quarter] - usable[quarter] < _VAGUE_LOGARITHM:
        return float(usable[len(usable) // 2])
    usable = guessed[~np.isnan(guessed)]
    return float(np.median(usable)) if usable.size else 0.0
