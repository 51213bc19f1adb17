"""`Model.fit`: set the parameters free, estimate them, and write the estimates into the model's text.

What is fitted from an estimator, for a variable that is `Learned`, is kept with that estimator among the model's data.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from ppl.api.fits import Effects, Outcome, Penalty
from ppl.api.freeing import freeing_of
from ppl.api.keys import normal
from ppl.api.own_densities import caveats_on_fit
from ppl.api.saving import edited_text
from ppl.api.state import State, Text
from ppl.api.training import as_fitted
from ppl.api.values import Estimates
from ppl.api.working import as_working
from ppl.data.estimators import estimators_in
from ppl.data.scalars import as_count, as_number, as_seed
from ppl.data.tables import sort_labels
from ppl.elaborate.distributions.learned import calls
from ppl.elaborate.predictors import Predictor
from ppl.errors import ModelError, Span
from ppl.formats.fitted import Fitted
from ppl.formats.saving import with_data, with_labels
from ppl.formats.unordered import with_unordered
from ppl.infer.problem import Problem
from ppl.ir.domain import Domain
from ppl.learning.parameters.estimation import Estimation
from ppl.learning.parameters.records import Options
from ppl.learning.supervised import Trained, train
from ppl.render.progress import progress
from ppl.syntax import tree as t

_MOST_REPARSED = 20_000  # fitted numbers: a model with more is not read again from its text, and loses its comments


def as_penalties(**penalties: Any) -> dict[str, Penalty]:
    checked: dict[str, Penalty] = {}
    for kind, sizes in penalties.items():
        if isinstance(sizes, Mapping):
            checked[kind] = {normal(str(name)): as_number(kind, size) for name, size in sizes.items()}
        else:
            checked[kind] = as_number(kind, sizes)
    return checked


def as_search(seed: Any, restarts: Any, max_iterations: Any, tolerance: Any, floor: Any, likelihood: Any) -> Options:
    """Check the options that steer the search."""
    if likelihood not in ("auto", "exact", "pseudo"):
        raise ModelError(f'`likelihood` is "auto", "exact" or "pseudo", but this is {likelihood!r}')
    seeds = np.random.SeedSequence(as_seed(seed) or 0)
    if restarts is not None:
        restarts = as_count(restarts, 1, "`restarts`")
    max_iterations = as_count(max_iterations, 1, "`max_iterations`")
    tolerance = as_number("tolerance", tolerance, below=1)
    if floor is not None:
        floor = as_number("floor", floor, below=1, zero=False)
    return Options(seeds, restarts, max_iterations, tolerance, floor, likelihood=likelihood)


def estimate(
    state: State,
    names: Sequence[str],
    penalties: Mapping[str, Penalty],
    options: Options,
    memory: float,
    init: Any = None,
    steps: bool = False,
) -> Outcome:
    if not isinstance(steps, bool | np.bool_):
        hint = "to limit the search, use `max_iterations`"
        raise ModelError(f"`steps` says whether to show the working, and so is True or False, not {steps!r}", hint=hint)
    freeing = freeing_of(state, [normal(name) for name in names])
    state = freeing.specialised(state)
    free = freeing.freed(state)

    with progress() as report:
        options = options._replace(report=report)
        training = _Training(free, freeing.tables, options, memory)
        program, evidence = training.applied(free).require()
        plan = freeing.plan(Problem(program.graph, evidence, memory), penalties, options.floor, init)
        estimation = Estimation(plan, options, training.ruled_out)

    problem = plan.problem
    known = state.program.warnings if state.program else ()
    warnings = [warning for warning in program.warnings if warning not in known]
    warnings += caveats_on_fit(problem)
    writer = _Writer(training.applied(state), problem, estimation, program.unordered)
    outcome = _outcome(estimation, training.trained, writer, warnings, [*state.notes, *program.notes])
    if not steps:
        return outcome
    from ppl.working.fitting import fit_sections  # a plain fit starts without it

    return outcome._replace(steps=as_working(fit_sections(estimation)))


def _outcome(
    estimation: Estimation, trained: Mapping[str, Trained], writer: _Writer, warnings: list[str], notes: list[str]
) -> Outcome:
    methods = {}
    for group, result in estimation.fitted:
        for parameter in group.parameters.values():
            methods[parameter.title] = result.method
    for title, result_of_training in trained.items():
        methods[title] = result_of_training.method
        warnings = [*warnings, *result_of_training.warnings]
    rows = [result.rows for result in trained.values()]

    return Outcome(
        params=_by_title(estimation, estimation.reported_values),
        estimators={title: _estimators(result.predictor) for title, result in trained.items()},
        log_likelihood=estimation.log_likelihood,
        history=estimation.history,
        converged=estimation.converged and all(result.converged for result in trained.values()),
        methods=methods,
        warnings=[*warnings, *estimation.warnings],
        notes=[*notes, *estimation.notes],
        ties=estimation.notes,
        standard_errors=lambda: _by_title(estimation, estimation.errors),
        degrees_of_freedom=lambda: math.nan if trained else estimation.freedom,
        observations=lambda: max([estimation.observations, *rows]),
        with_data=lambda: writer.with_data,
        without_data=lambda: writer.without_data,
        effects=lambda: _effects(estimation),
        exact=estimation.is_exact,
        defeats_samplers=any(result.is_singular and not result.is_exact for _, result in estimation.fitted),
    )


def _effects(estimation: Estimation) -> Effects:
    effects = estimation.effects.items()
    nodes = {name: effect.node for name, effect in effects}
    modes = {name: np.array(effect.mode)[()] for name, effect in effects}
    sds = {name: np.array(effect.sd)[()] for name, effect in effects}
    return Effects(Estimates(modes, nodes), Estimates(sds, nodes))


def _by_title(estimation: Estimation, values: Mapping[str, Any]) -> Estimates:
    arrays = {}
    nodes = {}
    for parameter in estimation.parameters.values():
        arrays[parameter.title] = np.array(values[parameter.name], dtype=float)[()]
        nodes[parameter.title] = parameter.node
    return Estimates(arrays, nodes)


# Estimators


class _Use(NamedTuple):
    """One `Learned(...)` in the lines of a variable."""

    variable: str
    #: Which of that variable's it is, counted from 0.
    number: int
    #: The input that holds the estimator.
    source: str
    span: Span


class _Training:
    """Fits the `Learned`s of some variables, in a model in which all else that is to be fitted is free."""

    def __init__(self, state: State, variables: Collection[str], options: Options, memory: float) -> None:
        estimators = estimators_in(state.values)
        uses = _uses(state, variables, estimators)
        #: By the variable's name, which is numbered if it has several.
        self.trained: dict[str, Trained] = {}
        #: The variables whose estimators give some of their own rows no probability.
        self.ruled_out: set[str] = set()
        #: None stands for one that is about to be fitted.
        self._predictors: dict[_Use, Predictor | None] = dict.fromkeys(uses)
        if not uses:
            return

        problem = self.applied(state).problem(memory)
        with_several = {use.variable for use in uses if use.number == 1}
        for use in uses:
            trained = train(problem, use.variable, use.span, estimators[use.source], options)
            title = f"{use.variable}#{use.number + 1}" if use.variable in with_several else use.variable
            self.trained[title] = trained
            self._predictors[use] = trained.predictor
            if trained.rules_out:
                self.ruled_out.add(use.variable)

    def applied(self, state: State) -> State:
        """The state whose estimators hold what has been fitted from them."""
        if not self._predictors:
            return state
        values = dict(state.values)
        for use, predictor in self._predictors.items():
            estimator = values[use.source]
            fitted = {**estimator.fitted, (use.variable, use.number): predictor}
            values[use.source] = replace(estimator, fitted=fitted)
        return state.changed(values=values)


def _uses(state: State, variables: Collection[str], estimators: Collection[str]) -> list[_Use]:
    uses = []
    for variable in variables:
        for number, call in enumerate(calls(state.text.outline.lines[variable])):
            match call.args:
                case (t.Name(id=source), *_) if source in estimators:
                    uses.append(_Use(variable, number, source, call.span))
    return uses


def _estimators(predictor: Predictor) -> Any:
    """The fitted estimator, or one for each label of the indexes. Where a table of shares stands in, it is None."""
    estimators = [None if isinstance(fitted, np.ndarray) else fitted for fitted in predictor.estimators]
    labels = [plate.labels for plate in predictor.layout.plates]
    if not labels:
        return estimators[0]
    keys = labels[0] if len(labels) == 1 else itertools.product(*labels)
    return dict(zip(keys, estimators, strict=True))


# The fitted model


class _Writer:
    """Writes the fitted values into the model's text."""

    def __init__(self, state: State, problem: Problem, estimation: Estimation, unordered: Mapping[str, Domain]) -> None:
        self._state = state
        self._problem = problem
        self._estimation = estimation
        #: The names whose labels came from data with no order, and those labels.
        self._unordered = unordered

    @cached_property
    def with_data(self) -> State:
        return as_fitted(self._state._replace(text=self._text).settled())

    @cached_property
    def without_data(self) -> State:
        settings = self._fitted.settings(self.with_data.values)
        text = self._with_settings(self.with_data.text, settings)
        text = self._with_seen_labels(text, settings)
        return State(text, estimators_in(self._state.values)).settled()

    @cached_property
    def _fitted(self) -> Fitted:
        return Fitted(self._state.text.outline, self._problem.graph, self._problem.evidence, self._estimation.values)

    @cached_property
    def _text(self) -> Text:
        old = self._state.text
        return self._edited(old, self._fitted.replacements(old.statements), self._unordered)

    def _edited(self, old: Text, replacements: Any, unordered: Mapping[str, Domain]) -> Text:
        """The text with some lines in the place of each of its own. If it can, it keeps the comments between them."""
        replacements = with_unordered(replacements, unordered, old.span)
        values = self._estimation.values
        count = sum(np.size(values[parameter.name]) for parameter in self._estimation.parameters.values())
        if count > _MOST_REPARSED:
            old = Text(old.statements, old.source)
        return edited_text(old, replacements)

    def _with_settings(self, text: Text, names: set[str]) -> Text:
        """The text with the values of some inputs and pinned parameters: in their declarations, or else at the end."""
        if not names:
            return text

        def written(lines: Sequence[t.Statement], these: set[str]) -> list[t.Statement]:
            return with_data(lines, self._problem.graph, self._problem.evidence, these, {}, text.span)

        replacements = [written([line], names & _declared([line])) for line in text.statements]
        replacements[-1] += written([], names - _declared(text.statements))
        return self._edited(text, replacements, self._unordered)

    def _with_seen_labels(self, text: Text, written: Collection[str]) -> Text:
        """New rows may lack a label that the text relies on, so inputs are declared with those of the old rows."""
        state = self.with_data
        program = state.require_program()
        labels = {}
        ranks = {}
        for name, seen in program.seen.items():
            if name in state.text.outline.inputs and name not in written:
                labels[name] = Domain(sort_labels(list(seen)))
                ranks[name] = len(program.graph.nodes[name].shown_axes)
                if state.cases and name in state.cases.columns:
                    ranks[name] -= 1
        if not labels:
            return text
        unordered = {name: domain for name, domain in labels.items() if name in self._unordered}
        return self._edited(text, with_labels(text.statements, labels, ranks, text.span), unordered)


def _declared(statements: Sequence[t.Statement]) -> set[str]:
    return {line.target.name for line in statements if isinstance(line, t.Declaration)}
