"""Let the copies of a kept plan share their loaders, and so their schedules, their memory and their compiled code.

The shared loaders are made for the template's stage, whose plates have open lengths. They are told each tile's rows and
steps, and most tables need no more. Where one does, or has a fault to explain, the stage runs on loaders of its own.
"""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING

from ppl.infer.elimination.loading import Loader
from ppl.infer.elimination.lowering.stages import Stage
from ppl.infer.elimination.sweeps import Outcome, Request, Sweeper
from ppl.infer.elimination.tables import Faults, Inputs
from ppl.ir.copying import Shared
from ppl.ir.evidence import NO_EVIDENCE
from ppl.ir.graph import Evidence, Graph
from ppl.ir.placeholders import is_open
from ppl.ir.ranges import without_upper_bounds
from ppl.ir.templates import kept
from ppl.runtime.workers import available

if TYPE_CHECKING:
    from ppl.infer.elimination.chains import ChainLoaders

_MOST_WORK = 1e6  # multiply-adds of one row or step


def sweep_on_shared_loaders(stage: Stage, graph: Graph, keeps_rows: bool, request: Request) -> Outcome | None:
    """The outcome of a request, if the stage is a copy and its template's loaders can serve it."""
    if stage.original is None or not is_narrow(stage) or available():
        return None
    shared = kept(graph, NO_EVIDENCE, stage.original, partial(_loaders, stage.original)).value
    if shared is None:
        return None
    if stage.sum_product.chained:
        from ppl.infer.elimination.chains import ChainSweeper

        sweeper: Sweeper = ChainSweeper(stage, (), shared)
    else:
        sweeper = Sweeper(stage, (), keeps_rows, shared)
    faults = Faults(graph, 0.0)
    inputs = Inputs(request.inputs.arrays, faults, request.inputs.messages, {})
    try:
        outcome = sweeper.sweep(Request(inputs, *request[1:]))
    except Exception:  # a length was needed after all, or there is an error, which the stage's own loaders will word
        return None
    return outcome if faults.first is None else None


def is_narrow(stage: Stage) -> bool:
    """A wider stage would gain little by sharing, and its memory would outlive its model."""
    return stage.tree.work <= _MOST_WORK


def _loaders(stage: Stage, graph: Graph, _: Evidence) -> Shared:
    if graph.origin is not None:  # the loaders could not be kept, and so this is not the template's graph
        return Shared(None)
    if stage.region.time is None:
        return Shared(Loader(stage, _fixed_constants(graph)))
    return Shared(template_loaders(stage, graph))


def template_loaders(stage: Stage, graph: Graph) -> ChainLoaders:
    """The loaders for a template's chain."""
    from ppl.infer.elimination.chains import chain_loaders

    assert stage.region.time is not None
    constants = _fixed_constants(graph)
    any_step = Loader(stage, constants, partial(without_upper_bounds, index=stage.region.time))
    return chain_loaders(stage, constants, any_step)


def _fixed_constants(graph: Graph) -> set[str]:
    """To a shared loader, a constant that each copy has other values for is like evidence."""
    return {name for name, values in graph.constants.items() if not is_open(values)}
