"""New data that can change nothing, since only unknowns that keep their posterior would feel it."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping

import numpy as np

from ppl.api.predicting.growing import Growth
from ppl.api.predicting.old import Old
from ppl.data.arrays import Data
from ppl.errors import Unsupported, quoted
from ppl.infer.problem import Problem
from ppl.ir.graph import Graph
from ppl.ir.reach import reachable


def idle_inputs(
    old: Old, new: Mapping[str, Data], growth: Growth, problem: Problem, wanted: Iterable[str], kept: Collection[str]
) -> list[str]:
    """A warning for each new input that differs from the old, and makes no difference."""
    graph = problem.graph
    wanted = list(wanted)
    read = _read_by(graph, wanted, kept)
    _refuse_idle_evidence(old, new, problem, wanted, kept, growth)
    read |= _read_by(graph, problem.evidence.values.keys() & new.keys(), kept)
    warnings = []
    for name in sorted(new.keys() & graph.constants.keys() - read):
        readers = [other for other in kept if name in _read_by(graph, graph.nodes[other].parents, kept)]
        if readers and not growth.is_of_new_members(name) and _has_changed(old, name, growth, graph):
            plates = [plate for plate in old.axes[readers[0]] if not plate.is_cases]
            advice = f'; for new members, pass `along="{plates[0].index}"`' if plates else ""
            warnings.append(
                f"the new `{name}` changes nothing: only `{readers[0]}` reads it, which keeps its posterior{advice}"
            )
    return warnings


def _read_by(graph: Graph, names: Iterable[str], kept: Collection[str]) -> set[str]:
    """Some names and all that they read, as far as those that are kept."""
    return reachable(names, lambda name: () if name in kept else graph.nodes[name].parents)


def _has_changed(old: Old, name: str, growth: Growth, graph: Graph) -> bool:
    """Whether an input has other values for some of the old members."""
    before = np.asarray(old.graph.constants[name], dtype=float)
    after = np.asarray(graph.constants[name], dtype=float)
    positions = growth.positions(name) or [np.arange(size) for size in after.shape]
    if len(positions) != before.ndim or after.ndim != before.ndim:
        return True
    are_old = [along < size for along, size in zip(positions, before.shape, strict=True)]
    old_positions = [along[is_old] for along, is_old in zip(positions, are_old, strict=True)]
    return not np.allclose(after[np.ix_(*are_old)], before[np.ix_(*old_positions)], rtol=1e-4, atol=0, equal_nan=True)


def _refuse_idle_evidence(
    old: Old,
    new: Mapping[str, Data],
    problem: Problem,
    wanted: Collection[str],
    kept: Collection[str],
    growth: Growth,
) -> None:
    """To name an unknown beside new outcomes is to ask what they say of it, which takes a new inference."""
    outcomes = [name for name in new if name in old.outcomes and name in problem.evidence.values and name not in kept]
    named = [name for name in wanted if name in kept and name in problem.graph.ancestors(outcomes)]
    if named and len(named) == len(wanted) and not growth.plates:
        message = f"{quoted(named)} would keep the posterior from the old data, whatever the new `{outcomes[0]}` is"
        hint = "to learn from both, add the new data to the old and infer; for new members, name their plate in `along`"
        raise Unsupported(message, hint=hint)
