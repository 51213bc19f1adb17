"""The draws that an export is made of: those of the posterior, the prior, and predictions."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import numpy as np

from ppl.api.inferred import Inferred, Request, Source
from ppl.api.predicting.predict import predict
from ppl.errors import Unsupported, warn
from ppl.infer import planner
from ppl.infer.elimination.completion import Completion
from ppl.infer.log_joint import relevant
from ppl.infer.notices import alarms
from ppl.infer.options import INDEPENDENT_DRAWS, Options
from ppl.infer.pointwise.observations import Observations, Observed, data_cells
from ppl.infer.problem import Problem, is_unknown
from ppl.infer.query import DrawsQuery
from ppl.infer.result import DrawsResult
from ppl.ir.graph import Evidence, Node
from ppl.runtime.threads import seed_for

#: Independent draws are laid out as this many chains, since ArviZ's diagnostics need several.
_CHAINS = 4
_PRIOR_DRAWS = 1000


class Sample(NamedTuple):
    """Some draws by name, with the chains end to end."""

    draws: Any
    chains: int


def posterior_draws(inferred: Inferred, names: Collection[str], seed: np.random.SeedSequence) -> DrawsResult:
    """Joint draws of every variable: the posterior's own if it has them, and otherwise new ones."""
    if inferred.result.joint_draws is not None:
        return inferred.result.joint_draws
    problem = inferred.problem
    earlier = inferred.result.sampled
    count = len(next(iter(earlier.draws.values()))) if earlier and earlier.draws else INDEPENDENT_DRAWS
    hidden = _random_unknowns(problem, relevant(problem.graph, problem.evidence, names))
    if not hidden:
        raise Unsupported("this posterior has no unknowns, so it has no draws for ArviZ")

    result: DrawsResult = planner.answer(problem, DrawsQuery(hidden, count), Options(seed=_as_int(seed_for(seed, 0))))
    warn(alarms(result.warnings))
    if not isinstance(result.draws, dict):
        return result
    drawn = {name: np.asarray(values, dtype=float) for name, values in result.draws.items()}
    every_name = Completion(problem, drawn, count, seed_for(seed, 1), names, partial={})
    return result._replace(draws=every_name, chains=1 if earlier else _CHAINS)


def _random_unknowns(problem: Problem, names: Collection[str]) -> tuple[str, ...]:
    graph = problem.graph
    random = [name for name in graph.variables if name in names and graph.nodes[name].role == "random"]
    return tuple(name for name in random if is_unknown(problem, name))


def prior_draws(
    problem: Problem, observed: Observations, names: Sequence[str], method: str, seed: np.random.SeedSequence
) -> Sample:
    """Draws from the model without its observations. It keeps its inputs, and the events that are part of the prior."""
    inputs = dict(problem.evidence.values)
    for array in observed.arrays:
        if array.node is not None and array.name in inputs:
            inputs[array.name] = np.where(data_cells(problem, array.node), np.nan, inputs[array.name])[()]
    inputs = {name: values for name, values in inputs.items() if not np.isnan(values).all()}
    prior = problem._replace(evidence=Evidence(inputs, {}, tuple(observed.constraints)))

    result = planner.answer(prior, DrawsQuery(tuple(names), _PRIOR_DRAWS), Options(method, _as_int(seed)))
    warn(alarms(result.warnings))
    return Sample({name: result.draws[name] for name in names}, result.chains)


def replicates(inferred: Inferred, sampled: DrawsResult, seed: np.random.SeedSequence) -> Sample:
    """One replicate of the outcomes for each draw."""
    request = Request((), {}, None, None, (), Options(seed=_as_int(seed)))
    prediction = predict(Source(inferred.state, sampled, request), inferred.problem.memory)
    return predicted_draws(prediction)


def predicted_draws(prediction: Inferred) -> Sample:
    assert prediction.asked is not None
    sampled = prediction.result.sampled
    if sampled is not None:
        return Sample({written: sampled.draws[name] for written, name in prediction.asked.items()}, sampled.chains)
    draws = {}
    for written, name in prediction.asked.items():
        node = prediction.problem.graph.nodes[name]
        labels = prediction.result.marginal(name).draws
        draws[written] = _as_values(node, labels.reshape(-1, *node.shape))
    return Sample(draws, len(labels))


def _as_values(node: Node, labels: np.ndarray) -> np.ndarray:
    """Draws as expressions read them, from draws as users see them."""
    if node.domain is None or node.domain.numeric:
        return labels
    positions = {label: position for position, label in enumerate(node.domain.labels)}
    return np.reshape([positions.get(label, np.nan) for label in labels.flat], labels.shape)


def refuse_outside_factors(arrays: Sequence[Observed]) -> None:
    """Drawing a variable from its own line would ignore a factor that is part of its likelihood."""
    for array in arrays:
        if array.own_factor is not None:
            message = f"`{array.name}` cannot be drawn, since this factor is part of its distribution"
            raise Unsupported(message, array.own_factor)


def _as_int(seed: np.random.SeedSequence) -> int:
    return int(seed.generate_state(1)[0])
