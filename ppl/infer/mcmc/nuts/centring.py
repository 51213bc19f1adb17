"""Find out, by a short pilot chain, how far to non-centre a field and the effects beside it.

An effect x with the prior precision q is sampled as z = x sqrt(q + I), where I is the information that the evidence
has on one cell. With little information z is non-centred, and has no funnel with q. With much, z is x in other units,
which the evidence holds whatever q is. Any I gives the same posterior, so only the speed rests on this estimate.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ppl.infer.density.starts import find_start
from ppl.infer.density.target import Target
from ppl.infer.density.transforms import RAW
from ppl.infer.mcmc.nuts.chain import NutsChain
from ppl.infer.mcmc.options import ChainOptions
from ppl.infer.mcmc.running import run_on_worker
from ppl.infer.problem import Problem
from ppl.infer.real_fields.cells import Effect
from ppl.infer.rewriting.conditioning import as_observed
from ppl.ir.graph import Graph, Node
from ppl.native.gradient import Evaluator

_PILOT_WARMUP = 150
_PILOT_DRAWS = 20
_PILOT_DEPTH = 7
_STEP = 1e-4  # as a share of the cells' spread


def with_information(target: Target, options: ChainOptions, seed: np.random.SeedSequence) -> Problem:
    """Give the target's problem, in which each effect knows the information in its cells."""
    problem = target.problem
    nodes = [problem.graph.nodes[name] for name in target.names]
    effects = [node for node in nodes if isinstance(node, Effect) and node.name not in problem.evidence.values]
    if not effects:
        return problem
    rng = np.random.Generator(np.random.SFC64(seed))
    positions = _pilot(target, options, rng)

    # With flat priors, the effects' numbers are their cells, and the gradient in those is the likelihood's alone.
    likelihood = Target(_with_nodes(problem, [as_observed(node) for node in effects]), target.names, block=target.block)
    parts = likelihood.function.parts
    values = target.values(positions)
    points = np.empty((len(positions), likelihood.function.size))
    for name, part in parts.items():
        is_effect = any(name == node.name + RAW for node in effects)
        numbers = values[name.removesuffix(RAW)] if is_effect else positions[:, target.function.parts[name]]
        points[:, part] = numbers.reshape(len(positions), -1)

    density = Evaluator(likelihood.function)
    informed = []
    for node in effects:
        curvatures = [_curvatures(density, point, parts[node.name + RAW], rng) for point in points]
        informed.append(replace(node, information=np.maximum(np.median(curvatures, axis=0), 0)))
    return _with_nodes(problem, informed)


def _pilot(target: Target, options: ChainOptions, rng: np.random.Generator) -> np.ndarray:
    """Give a few positions that are roughly typical of the posterior."""
    density = Evaluator(target.function)
    short = options._replace(warmup=_PILOT_WARMUP, draws=_PILOT_DRAWS, max_depth=_PILOT_DEPTH)
    chain = NutsChain(density, find_start(target, density, rng), rng, short)
    run_on_worker(chain)
    return chain.record().positions[-_PILOT_DRAWS:]


def _curvatures(density: Evaluator, point: np.ndarray, part: slice, rng: np.random.Generator) -> np.ndarray:
    """Estimate minus the Hessian's diagonal from one step with random signs, as Hutchinson's estimator does."""
    cells = point[part]
    step = _STEP * np.sqrt(np.mean(cells**2)) * rng.choice([-1, 1], len(cells))
    moved = point.copy()
    moved[part] += step
    with np.errstate(all="ignore"):
        change = density(point)[1][part] - density(moved)[1][part]
        return np.nan_to_num(change / step, posinf=0, neginf=0)


def _with_nodes(problem: Problem, nodes: Sequence[Node]) -> Problem:
    graph = problem.graph
    changed = {**graph.nodes, **{node.name: node for node in nodes}}
    return problem._replace(graph=Graph(changed, graph.constants, graph.steps, graph.case))
