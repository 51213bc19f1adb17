"""The draws that an export is made of: those of the posterior, the prior, and predictions."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from ppl.api.inferred import Inferred, Request, Source
from ppl.api.predicting.predict import predict
from ppl.api.state import State
from ppl.errors import ModelError, Unsupported
from ppl.infer import planner
from ppl.infer.elimination.completion import Completion
from ppl.infer.log_joint import relevant
from ppl.infer.notices import alarms
from ppl.infer.options import INDEPENDENT_DRAWS, Options
from ppl.infer.pointwise.observations import Observations, Observed, data_cells
from ppl.infer.problem import Problem, is_unknown, real_fields
from ppl.infer.query import DrawsQuery
from ppl.infer.result import DrawsResult
from ppl.infer.vouching import report
from ppl.ir.graph import Evidence, Node
from ppl.runtime.threads import seed_for
from ppl.syntax.printer import show

#: Independent draws are laid out as this many chains, since ArviZ's diagnostics need several.
_CHAINS = 4
_PRIOR_DRAWS = 1000


class Drawn(NamedTuple):
    """A node's draws, with the chains end to end."""

    node: Node
    values: np.ndarray


class Sample(NamedTuple):
    #: By the name, cell or expression as the user wrote it.
    arrays: Mapping[str, Drawn]
    chains: int

    def only(self, names: Collection[str]) -> Sample:
        return self._replace(arrays={name: drawn for name, drawn in self.arrays.items() if name in names})


def sample_of(problem: Problem, asked: Mapping[str, str], result: DrawsResult) -> Sample:
    arrays = {written: Drawn(problem.graph.nodes[name], result.draws[name]) for written, name in asked.items()}
    return Sample(arrays, result.chains)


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

    options = Options(seed=_as_int(seed_for(seed, 0)))
    result: DrawsResult = planner.answer(problem, DrawsQuery(hidden, count), options)
    report(alarms(result.warnings), options)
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
    problem: Problem, observed: Observations, asked: Mapping[str, str], method: str, seed: np.random.SeedSequence
) -> Sample:
    """Draws from the model without its observations. It keeps its inputs, and the events that are part of the prior."""
    inputs = dict(problem.evidence.values)
    for array in observed.arrays:
        if array.node is not None and array.name in inputs:
            inputs[array.name] = np.where(data_cells(problem, array.node), np.nan, inputs[array.name])[()]
    inputs = {name: values for name, values in inputs.items() if not np.isnan(values).all()}
    prior = problem._replace(evidence=Evidence(inputs, {}, tuple(observed.constraints)))

    query = DrawsQuery(tuple(dict.fromkeys(asked.values())), _PRIOR_DRAWS)
    if fields := real_fields(prior.graph):
        from ppl.infer.real_fields.directing import with_vectors  # it loads SciPy

        prior = with_vectors(prior, fields, query.names).problem  # a Gaussian field is then drawn with no sampler
    options = Options(method, _as_int(seed))
    result = planner.answer(prior, query, options)
    report(alarms(result.warnings), options)
    return sample_of(problem, asked, result)


def replicates(inferred: Inferred, sampled: DrawsResult, seed: np.random.SeedSequence) -> Sample:
    """One replicate of the outcomes for each draw."""
    request = Request((), {}, None, None, (), Options(seed=_as_int(seed)))
    prediction = predict(Source(inferred.state, sampled, request), inferred.problem.memory)
    return predicted_draws(prediction)


def from_same_draws(prediction: Inferred, posterior: Inferred, sampled: DrawsResult) -> Inferred:
    """A prediction whose draws go one by one with those of an export. An exact posterior had none when it was made."""
    source = prediction.source
    assert source is not None
    if source.sampled is sampled:
        return prediction
    _require_same_model(source.state, posterior.state)
    options = Options(seed=source.request.options.seed)
    return predict(Source(posterior.state, sampled, source.request._replace(options=options)), posterior.problem.memory)


def _require_same_model(theirs: State, ours: State) -> None:
    def numbers(state: State) -> dict[str, np.ndarray]:
        program, evidence = state.require()
        return {**program.graph.constants, **evidence.values}

    hint = "predict it from this posterior, or export it with its own `to_arviz()`"
    if list(map(show, theirs.text.statements)) != list(map(show, ours.text.statements)):
        raise ModelError("this prediction is from another model", hint=hint)
    old = numbers(theirs)
    new = numbers(ours)
    if old.keys() != new.keys() or not all(np.array_equal(old[name], new[name], equal_nan=True) for name in old):
        raise ModelError("this prediction is from other data", hint=hint)


def predicted_draws(prediction: Inferred) -> Sample:
    """The draws of each name that was predicted. Those of a forecast are over the steps ahead only."""
    assert prediction.asked is not None
    arrays = {}
    chains = 1
    for written, name in prediction.asked.items():
        if is_unknown(prediction.problem, name):
            marginal = prediction.result.marginal(name)
            node = marginal._node
            chains = len(marginal.draws)
            arrays[written] = Drawn(node, _as_values(node, marginal.draws.reshape(-1, *node.shape)))
    return Sample(arrays, chains)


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
