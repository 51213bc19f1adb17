"""The marginals in the new model: exact if they can be, and otherwise from the draws of the past."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache, cached_property
from typing import Any

import numpy as np

from ppl.api.predicting.growing import Growth
from ppl.api.predicting.old import explains
from ppl.api.predicting.past import Past, draws_of, exact_or_sampled, from_draws, with_draws
from ppl.errors import Unsupported
from ppl.infer import planner
from ppl.infer.continuous import continuous_unknowns
from ppl.infer.elimination.completion import Completion
from ppl.infer.estimates import estimate_marginals
from ppl.infer.log_joint import relevant
from ppl.infer.notices import alarms
from ppl.infer.problem import Problem, is_unknown, known_values, real_fields
from ppl.infer.query import MarginalsQuery
from ppl.infer.questions.members import draw_members, with_members
from ppl.infer.result import MarginalsResult
from ppl.infer.vouching import report
from ppl.ir.graph import Node


class Answerer:
    """`informed` are the variables of the new model that are not drawn afresh."""

    def __init__(
        self,
        past: Past,
        new: Problem,
        wanted: Sequence[str],
        informed: Sequence[str],
        growth: Growth,
    ) -> None:
        self._past = past
        self._new = new
        self._wanted = wanted
        self._rows = growth.new_rows
        with_unknown_cells = [name for name in informed if is_unknown(new, name)]
        self._larger = growth.larger_model(with_unknown_cells, new)
        #: The unknowns that keep their posterior, with the places of their cells in the old model.
        self.kept = {name: growth.positions(name) for name in with_unknown_cells}
        #: The observed variables that keep their old values.
        self._covariates = [name for name in informed if name not in self.kept]
        for name in self.kept:
            _require_same_sequences(past.problem.graph.nodes[name], new.graph.nodes[name])

    def answer(self) -> MarginalsResult:
        past = self._past
        if not self.kept and (past.sampled is None or self._unmatched):
            return self._from_new_model_alone()
        if self._unmatched:
            return self._from_both_models()
        return exact_or_sampled(past, self._exact, cache(self._from_old_draws))

    @cached_property
    def _unmatched(self) -> list[str]:
        """The unknowns that the new evidence bears on and that have no draws: continuous ones, and new members."""
        graph = self._new.graph
        evidence = self._new.evidence
        values = {name: cells for name, cells in evidence.values.items() if explains(graph, graph.nodes[name], cells)}
        observing = self._new._replace(evidence=evidence._replace(values=values))
        unmatched = [name for name in continuous_unknowns(observing) if name not in self.kept]
        if self._larger is None:
            return unmatched
        of_new_rows = {name: cells for name, cells in values.items() if name not in (*self.kept, *self._covariates)}
        above_evidence = relevant(graph, evidence._replace(values=of_new_rows))
        return unmatched + [name for name in self.kept if name in above_evidence and self._has_grown(name)]

    def _has_grown(self, name: str) -> bool:
        return self._old.graph.nodes[name].shape != self._past.problem.graph.nodes[name].shape

    @cached_property
    def _old(self) -> Problem:
        """The old model, with any new members."""
        old = self._past.problem
        return old if self._larger is None else with_members(old, self._larger)

    def _from_new_model_alone(self) -> MarginalsResult:
        """With nothing to keep, as after most fits, a prediction is one more inference."""
        options = self._past.options
        result = planner.answer(self._new, MarginalsQuery(tuple(self._wanted)), options)
        report(alarms(result.warnings), options)
        if result.sampled is not None:
            return result

        @cache
        def sampled() -> MarginalsResult:
            return estimate_marginals(self._new, draws_of(self._new, self._wanted, options))

        return with_draws(result, sampled)

    def _exact(self) -> MarginalsResult:
        from ppl.infer.questions.prediction import predicted  # the closed forms load SciPy

        if any(map(self._is_partly_given_anew, self.kept)):
            raise Unsupported("this prediction has no closed form that ppl knows")
        return predicted(self._old, self.kept, self._new, self._wanted, self._rows, self._covariates)

    def _is_partly_given_anew(self, name: str) -> bool:
        new = self._new.evidence.values.get(name)
        if new is None:
            return False
        old = known_values(self._old, name)
        if old is None:
            return True
        return not np.array_equal(new, self._at_new_cells(name, np.asarray(old)[None])[0], equal_nan=True)

    def _at_new_cells(self, name: str, draws: np.ndarray) -> np.ndarray:
        positions = self.kept[name]
        if positions is None:
            return draws
        cells: tuple[Any, ...] = np.ix_(*positions)
        return draws[:, *cells]

    def _from_old_draws(self) -> MarginalsResult:
        past = self._past
        names = list(self.kept)
        if self._larger is not None:
            graph = self._larger.graph
            names += [name for name in graph.variables if graph.nodes[name].role == "random" and name not in names]
        sample, count = past.draws(names)
        draws = {name: np.asarray(sample.draws[name], dtype=float) for name in names}
        if self._larger is not None:
            draws = draw_members(self._larger, draws, count, past.seed(2))

        fixed = {}
        for name in self.kept:
            fixed[name] = self._at_new_cells(name, draws[name])
            given = self._new.evidence.values.get(name)
            if given is not None:
                fixed[name] = np.where(np.isnan(given), fixed[name], given)
        new = self._new
        undrawn = [field for field in real_fields(new.graph) if fixed.keys().isdisjoint(field.names)]
        if undrawn:
            from ppl.infer.real_fields.directing import with_vectors  # it loads SciPy

            new = with_vectors(new, undrawn, self._wanted).problem
        return from_draws(sample, Completion(new, fixed, count, past.seed(1), self._wanted))

    def _from_both_models(self) -> MarginalsResult:
        """No draw of the past can be completed exactly, so the old rows and the new are inferred together."""
        from ppl.infer.questions.prediction import inferred_together, joined  # the closed forms load SciPy

        options = self._past.options
        result = inferred_together(self._old, self.kept, self._new, self._wanted, self._covariates, options)
        if result.sampled is not None:
            why = f"the new data is evidence on `{self._unmatched[0]}`, so the old rows were sampled again with the new"
            result = result._replace(warnings=[why, *result.warnings])
            report(alarms(result.warnings), options)
            return result

        @cache
        def sampled() -> MarginalsResult:
            both = joined(self._old, self.kept, self._new, self._covariates)
            return estimate_marginals(both, draws_of(both, self._wanted, options))

        return with_draws(result, sampled)


def _require_same_sequences(old: Node, new: Node) -> None:
    if old.layout is None and new.layout is None:
        return
    if old.layout is not None and new.layout is not None and old.shape == new.shape:
        rows = zip(
            (*old.layout.shown_rows, *old.layout.kept_rows),
            (*new.layout.shown_rows, *new.layout.kept_rows),
            strict=True,
        )
        if all(np.array_equal(before, after) for before, after in rows):
            return
    message = f"`{old.name}` keeps its posterior, but the new data gives its sequences other steps"
    raise Unsupported(message, old.span, "name their plates in `along` for new sequences, or pass `steps` to go on")
