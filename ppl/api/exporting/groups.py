"""The groups of an export, under ArviZ's names.

The data, its replicates and its log likelihood all have the same cells: those that hold an observation.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np

from ppl.api.arguments import as_seed
from ppl.api.exporting import draws
from ppl.api.exporting.draws import Sample
from ppl.api.exporting.labelling import Cells, Labeller, all_cells, as_text, chosen_cells, node_cells
from ppl.api.inferred import Inferred
from ppl.api.own_densities import caveats_on_terms
from ppl.errors import Error, ModelError, Unsupported, warn
from ppl.infer.pointwise.likelihood import log_likelihoods
from ppl.infer.pointwise.observations import Observed, observations
from ppl.infer.pointwise.pooling import plate_named, pooled
from ppl.infer.pointwise.terms import Likelihood, likelihoods, unknowns_behind
from ppl.infer.problem import Problem, unknowns
from ppl.infer.result import DrawsResult
from ppl.ir.expr import Index

_STAT_TYPES: dict[str, type] = {"diverging": bool, "tree_depth": int, "n_steps": int}
_TIE_BREAKER = 1e-9


def to_arviz(inferred: Inferred, prior: Any, predictive: Any, leave_out: str | None, seed: int | None) -> Any:
    """`prior` and `predictive` are True, False or None. The latter may also be a prediction's `Inferred`."""
    _check_arguments(inferred, prior, predictive, leave_out)
    if inferred.source is None:
        export = _Export(inferred.problem)
        _add_posterior_groups(export, inferred, prior, predictive, leave_out, as_seed(seed))
    else:
        export = _Export(inferred.source.state.problem(inferred.problem.memory))
        export.add_prediction(inferred)
    export.add_data()
    return export.finished()


def _check_arguments(inferred: Inferred, prior: Any, predictive: Any, leave_out: str | None) -> None:
    if not isinstance(prior, bool | None):
        raise ModelError("`prior` must be True, False or None")
    is_prediction = isinstance(predictive, Inferred) and predictive.source is not None
    if not is_prediction and not isinstance(predictive, bool | None):
        raise ModelError("`predictive` must be True, False, None or what `predict` returned")
    if inferred.source is not None:
        if prior or predictive or leave_out is not None:
            hint = "export the first posterior, and give it this one as `predictive=`"
            raise Unsupported("a prediction is exported as it is", hint=hint)
    elif inferred.time is not None or inferred.state.horizon is not None:
        message = "a filtered posterior has each step by itself, so it has no joint draws for ArviZ"
        raise Unsupported(message, hint="use `infer` without `filter`")


def _add_posterior_groups(
    export: _Export, inferred: Inferred, prior: bool | None, predictive: Any, leave_out: str | None, seed: int | None
) -> None:
    plate = None if leave_out is None else plate_named(leave_out, export.observed.arrays)
    # A spawn key of its own keeps these numbers apart from those that `infer` drew with the same seed.
    for_posterior, for_replicates, for_prior = np.random.SeedSequence(seed or 0, spawn_key=(3, 3)).spawn(3)
    asked = inferred.asked or {name: name for name in unknowns(inferred.problem)}
    sampled = draws.posterior_draws(inferred, asked.values(), for_posterior)
    export.add_posterior(asked, sampled)

    try:
        export.add_log_likelihood(sampled, plate)
    except Error as error:
        advice = f"; {error.hint}" if error.hint else ""
        warn([f"this export has no log likelihood for `loo`, since {error.message}{advice}"])
    else:
        warn(caveats_on_terms(inferred.problem))

    if isinstance(predictive, Inferred):
        export.add_prediction(draws.from_same_draws(predictive, inferred, sampled))
        predictive = False if _is_replicates(predictive) else None
    if predictive is not False:
        with _unless_impossible(predictive):
            export.require_drawable()
            export.add_replicates(draws.replicates(inferred, sampled, for_replicates))
    if prior is not False:
        export.add_prior(asked, prior, for_prior)


@contextmanager
def _unless_impossible(is_required: bool | None) -> Iterator[None]:
    """Leave out a group that cannot be drawn, unless the user has insisted on it."""
    try:
        yield
    except Error:
        if is_required:
            raise


def _is_replicates(prediction: Inferred) -> bool:
    assert prediction.source is not None
    request = prediction.source.request
    return not request.new and request.steps is None


class _Export:
    """The groups of one model and its data, as they are filled in."""

    def __init__(self, problem: Problem) -> None:
        self.observed = observations(problem)
        self._problem = problem
        self._outcomes = {array.name: array for array in self.observed.arrays if array.node and "`" not in array.name}
        names = [*problem.graph.nodes, *[array.name for array in self.observed.arrays]]
        plates = [index for array in self._outcomes.values() if array.node for index in array.node.axes]
        self._labeller = Labeller(names, plates)
        self._groups: dict[str, dict[str, Any]] = defaultdict(dict)

    def finished(self) -> Any:
        return self._labeller.container(self._groups)

    # Draws

    def add_posterior(self, asked: Mapping[str, str], sampled: DrawsResult) -> None:
        self._add_unknowns("posterior", draws.sample_of(self._problem, asked, sampled))
        for name, values in (sampled.stats or {}).items():
            statistic = Cells(values.ravel().astype(_STAT_TYPES.get(name, float)), ())
            self._groups["sample_stats"][name] = self._labeller.draws(statistic, sampled.chains)

    def require_drawable(self) -> None:
        if not self._outcomes:
            raise Unsupported("no variable is observed, so there is nothing to replicate")
        draws.refuse_outside_factors(self.observed.arrays)

    def add_replicates(self, sample: Sample, group: str = "posterior_predictive") -> None:
        for name, array in self._outcomes.items():
            if name in sample.arrays:
                cells = _observed_cells(array, sample.arrays[name].values)
                self._groups[group][name] = self._labeller.draws(cells, sample.chains)

    def add_prior(self, asked: Mapping[str, str], is_required: bool | None, seed: np.random.SeedSequence) -> None:
        """Add the prior and, if it can be drawn too, the prior predictive. No sampler is run unless one insists."""
        method = "auto" if is_required else "exact"
        asked = {written: name for written, name in asked.items() if name not in self._outcomes}
        sample = None
        with _unless_impossible(is_required and bool(self._outcomes)):
            self.require_drawable()
            with_outcomes = {**asked, **{name: name for name in self._outcomes}}
            sample = draws.prior_draws(self._problem, self.observed, with_outcomes, method, seed)
            self.add_replicates(sample, "prior_predictive")
        with _unless_impossible(is_required):
            sample = sample or draws.prior_draws(self._problem, self.observed, asked, method, seed)
            self._add_unknowns("prior", sample.only(asked))

    def add_prediction(self, prediction: Inferred) -> None:
        sample = draws.predicted_draws(prediction)
        if _is_replicates(prediction):
            self.add_replicates(sample)
            sample = sample.only(sample.arrays.keys() - self._outcomes.keys())
        else:
            self._add_inputs("predictions_constant_data", prediction.problem)
        self._add_unknowns("predictions", sample)

    def _add_unknowns(self, group: str, sample: Sample) -> None:
        for written, drawn in sample.arrays.items():
            cells = all_cells(drawn.node, drawn.values, self._problem.memory)
            self._groups[group][written] = self._labeller.draws(cells, sample.chains)

    # The log likelihood

    def add_log_likelihood(self, sampled: DrawsResult, plate: Index | None) -> None:
        """Add it for all the data or, with an error, for none. `plate` has the units, if they are not the cells."""
        problem = self._problem
        if not self.observed.arrays:
            return
        arrays = likelihoods(problem, self.observed.arrays)
        if plate is None:
            arrays = _without_fixed_covariates(problem, arrays)
        else:
            arrays = [pooled(arrays, plate)]
        count = len(sampled.draws[problem.graph.variables[0]])
        values = log_likelihoods(problem, arrays, self.observed.constraints, sampled.draws, count)
        for array in arrays:
            cells = chosen_cells(array.name, values[array.name], array.axes, array.counted)
            _break_ties(cells.values)
            self._groups["log_likelihood"][array.name] = self._labeller.draws(cells, sampled.chains)

    # Data

    def add_data(self) -> None:
        evidence = self._problem.evidence
        for name, array in self._outcomes.items():
            assert array.node is not None
            values = np.broadcast_to(evidence.values.get(name, np.nan), array.node.shape)
            self._groups["observed_data"][name] = self._labeller.data(_observed_cells(array, values))
        self._add_inputs("constant_data", self._problem)

    def _add_inputs(self, group: str, problem: Problem) -> None:
        for name, values in problem.graph.constants.items():
            node = problem.graph.nodes[name]
            if node.role in ("input", "param") and "`" not in name:
                cells = all_cells(node, np.broadcast_to(values, node.shape), problem.memory)
                self._groups[group][name] = self._labeller.data(as_text(cells))


def _without_fixed_covariates(problem: Problem, arrays: list[Likelihood]) -> list[Likelihood]:
    """Leave out each covariate whose distribution has nothing unknown in it, as a model that has it as input does."""
    read = {name for array in arrays for name in array.names - {array.name}}
    outcomes = [array for array in arrays if array.name not in read or unknowns_behind(problem, array.names)]
    return outcomes or arrays


def _observed_cells(array: Observed, values: Any) -> Cells:
    assert array.node is not None
    return node_cells(array.node, values, array.counted)


def _break_ties(log_likelihood: np.ndarray) -> None:
    """Add noise, in the ninth decimal place, to the terms whose least value recurs in many draws.

    Those are exact, or nearly so. But ArviZ fits a tail to the least values, and fails if they are all the same.
    """
    is_least = log_likelihood < log_likelihood.min(axis=0) + _TIE_BREAKER / 1000
    is_tied = is_least.sum(axis=0) > max(1, np.sqrt(len(log_likelihood)))
    if np.any(is_tied):
        noise = np.random.default_rng(0).uniform(-_TIE_BREAKER, _TIE_BREAKER, len(log_likelihood))
        log_likelihood += np.multiply.outer(noise, is_tied)
