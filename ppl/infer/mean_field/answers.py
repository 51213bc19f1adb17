"""Marginals, draws, expectations and a bound on log Z, by mean field."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np

from ppl.errors import TooLarge, Unsupported
from ppl.infer.draws import Draws
from ppl.infer.elimination.answers import known_marginal
from ppl.infer.elimination.lowering.fields import log_volume
from ppl.infer.elimination.partition import Directed, constant_normaliser, directed
from ppl.infer.estimates import estimate_expectation
from ppl.infer.marginals import Marginal, Sampled, as_labels
from ppl.infer.mean_field.approximation import as_model
from ppl.infer.mean_field.ascent import ascend
from ppl.infer.mean_field.checks import judge
from ppl.infer.mean_field.exploring import Explored, explore
from ppl.infer.mean_field.factors.finite import ChainFactor
from ppl.infer.mean_field.lowering.factorising import Factorisation
from ppl.infer.mean_field.marginals import factor_marginal
from ppl.infer.notices import Caveat
from ppl.infer.options import INDEPENDENT_DRAWS
from ppl.infer.plan import Context, Description, Plan, shown
from ppl.infer.problem import Problem, count_cells, is_unknown
from ppl.infer.query import DrawsQuery, ExpectationQuery, MarginalsQuery, PartitionQuery, Query
from ppl.infer.result import DrawsResult, MarginalsResult, ValueResult, approximate_method
from ppl.ir import expr as ir
from ppl.ir.evidence import NO_EVIDENCE

MEAN_FIELD = approximate_method("mean field")

#: A large model has fewer draws than usual, so that they take at most this many cells.
_MOST_DRAWN_CELLS = 1 << 25
_FEWEST_DRAWS = 100
_TRIAL = {"starts": 1, "tolerance": 1e-4}
_HOPELESS_GAP = 1.0
_APPROXIMATE = Caveat("mean field is approximate: it takes the unknowns to be independent, and tends to be too sure")


def plan_answer(problem: Problem, query: Query, context: Context) -> Plan:
    """Lower the model, which may refuse it, and give the plan that climbs and then answers."""
    if isinstance(query, PartitionQuery):
        flat = _fields_alone(problem)
    else:
        flat = directed(problem, query.names)
    model = Factorisation(flat.problem)

    def run() -> Any:
        fitted = _fit(flat, model, context)
        match query:
            case MarginalsQuery():
                return fitted.marginals(query.names)
            case DrawsQuery():
                return fitted.draws(query.names, query.count)
            case ExpectationQuery():
                return fitted.expectation(query)
        return fitted.log_partition()

    return Plan(MEAN_FIELD, run, lambda: _describe(model))


def _fit(flat: Directed, model: Factorisation, context: Context) -> _Fitted:
    """Under "auto" a sampler is waiting, so one short climb first tells whether the check has any hope of passing."""
    options = context.options
    if options.is_auto:
        short = options._replace(values={**options.values, **_TRIAL})
        trial = _Fitted(flat, model, context._replace(options=short), explores=False)
        if trial.gap > _HOPELESS_GAP:
            return trial
    return _Fitted(flat, model, context)


def _fields_alone(problem: Problem) -> Directed:
    """Give the model whose evidence is the potentials of all the fields, and nothing else."""
    graph = problem.graph
    for field in graph.fields:
        constant_normaliser(problem, field)  # which refuses a field whose parents are unknown
        if not field.parents <= graph.constants.keys() or _has_inputs(problem, field.names):
            name = field.names[0]
            message = f"mean field bounds log Z only where the field of `{name}` reads no other variable"
            raise Unsupported(message, graph.nodes[name].span, 'give those values as inputs, or use "bp"')
    return directed(problem._replace(evidence=NO_EVIDENCE), [field.names[0] for field in graph.fields])


def _has_inputs(problem: Problem, names: Sequence[str]) -> bool:
    """Tell whether data may have given values to cells of some `var`s that no line covers."""
    return any(name in problem.evidence.values and problem.graph.nodes[name].defined is not ir.TRUE for name in names)


def _describe(model: Factorisation) -> Description:
    by_name = model.unknowns.by_name
    chains = [name for name, factor in model.finite.items() if isinstance(factor, ChainFactor)]
    vectors = [name for name, unknown in by_name.items() if unknown.node.event_rank]
    cells = [name for name in by_name if name not in chains and name not in vectors]
    kinds = {"cell": cells, "vector or matrix": vectors, "whole chain": chains}
    factors = [f"each {kind} of {shown(names)}" for kind, names in kinds.items() if names]
    if not factors:
        return Description("the evidence bears on no unknown, so there is nothing to approximate")
    reason = f"the approximation has an independent factor for {', and for '.join(factors)}"
    return Description(f"{reason}; coordinate ascent raises its bound on the evidence", model.unknowns.bytes)


class _Fitted:
    """The best q that the starts have found, with the verdict on it."""

    def __init__(self, flat: Directed, model: Factorisation, context: Context, explores: bool = True) -> None:
        options = context.options
        for_starts, for_check, self._seed, for_exploring = np.random.SeedSequence(options.seed).spawn(4)
        with np.errstate(over="ignore", invalid="ignore", divide="ignore"):  # a bound that is not finite is refused
            ascent = ascend(model, options.values, options.init, for_starts)
            explored = explore(model, ascent, for_exploring) if explores else Explored(ascent, 0.0)
        ascent = explored.ascent
        self._problem = flat.original
        self._model = model
        self._context = context
        self._q = ascent.best.q
        self._approximation = as_model(model, self._q)
        verdict = judge(model, explored, self._approximation, for_check, options.is_auto)

        volume = sum(log_volume(self._problem.graph, field) for field in flat.constant)
        elbo = ascent.best.finite_history + volume  # in the directed model, a field's assignments are equally likely
        self._bound = float(elbo[-1])
        self._has_unknown_normaliser = bool(flat.constant)
        self._warnings = [_APPROXIMATE, *verdict.warnings]
        self.gap = verdict.diagnostics["gap"]
        self._notes = verdict.notes
        self._diagnostics = {"converged": ascent.converged, "iterations": len(elbo), "elbo": elbo} | verdict.diagnostics

    @property
    def _log_evidence(self) -> float | None:
        """A field's evidence is a ratio of two partition functions, and a ratio of two bounds is no bound."""
        if not self._has_unknown_normaliser:
            return self._bound
        return None if self._problem.has_evidence else 0.0

    def log_partition(self) -> ValueResult:
        return ValueResult(MEAN_FIELD, self._bound, [Caveat("this is mean field's lower bound on log Z")])

    def draws(self, names: Sequence[str], count: int | None = None) -> DrawsResult:
        """Give independent draws from q, which are made when they are first read."""
        graph = self._approximation.graph
        together = [name for name in [*self._model.unknowns.by_name, *names] if name not in graph.constants]
        affordable = _MOST_DRAWN_CELLS // max(1, count_cells(graph, graph.ancestors(together)))
        count = count or self._context.options.draws or int(np.clip(affordable, _FEWEST_DRAWS, INDEPENDENT_DRAWS))
        draws = Draws(self._approximation, {}, count, self._seed, together)
        return DrawsResult(
            MEAN_FIELD,
            draws,
            self._warnings,
            self._log_evidence,
            diagnostics=self._diagnostics,
            independent=True,
            notes=self._notes,
        )

    def expectation(self, query: ExpectationQuery) -> ValueResult:
        try:
            exact = self._context.exactly(self._approximation, query)
        except (Unsupported, TooLarge):
            return estimate_expectation(self._problem, query, self.draws(query.names), None)
        return ValueResult(MEAN_FIELD, exact.value, self._warnings)

    def marginals(self, names: Sequence[str]) -> MarginalsResult:
        sample = self.draws(names)

        @cache
        def marginal(name: str) -> Marginal:
            node = self._problem.graph.nodes[name]
            marginal = self._marginal(name, sample)
            if not isinstance(marginal, Sampled):
                marginal._draws = lambda: as_labels(node, sample.draws[name])[None]
            return marginal

        return MarginalsResult(
            MEAN_FIELD, marginal, self._log_evidence, self._warnings, self._diagnostics, sample, notes=self._notes
        )

    def _marginal(self, name: str, sample: DrawsResult) -> Marginal:
        node = self._problem.graph.nodes[name]
        if not is_unknown(self._problem, name):
            return known_marginal(self._problem, name)
        unknown = self._model.unknowns.by_name.get(name)
        if unknown is not None and not unknown.is_barren.any():
            return factor_marginal(self._model, self._q, node)

        try:
            implied: Marginal = self._context.exactly(self._approximation, MarginalsQuery((name,))).marginal(name)
        except (Unsupported, TooLarge):
            implied = Sampled(node, sample.draws[name])
        if unknown is None or not implied.finite:
            return implied
        of_factors = factor_marginal(self._model, self._q, node)
        return Marginal(node, np.where(unknown.is_barren[..., None], implied.probs, of_factors.probs))
