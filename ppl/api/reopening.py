"""A posterior from its file or its pickle. Its model is elaborated again, and its answer is read back."""

from __future__ import annotations

import os
import warnings
from dataclasses import replace
from functools import cache, partial

from ppl.api import archives, questions
from ppl.api.inferred import Inferred, Source
from ppl.api.plates import time_index
from ppl.api.predicting.past import Saved
from ppl.api.predicting.predict import predict
from ppl.api.records.answers import answer_from, predicted_answer_from
from ppl.api.records.posteriors import source_from
from ppl.api.records.states import state_from
from ppl.api.results import Posterior
from ppl.api.state import State
from ppl.api.stored import Record
from ppl.errors import ModelWarning
from ppl.infer import planner
from ppl.infer.marginals import Marginal
from ppl.infer.query import MarginalsQuery
from ppl.infer.result import MarginalsResult
from ppl.runtime.guards import guarded
from ppl.runtime.resources import as_path


@guarded
def load_posterior(path: str | os.PathLike[str]) -> Posterior:
    """The posterior or the prediction that `Posterior.save` wrote to a file. No code in the file is ever run."""
    path = as_path(path)
    with archives.reading(path):
        return posterior_from(archives.read(path))


def posterior_from(record: Record) -> Posterior:
    inferred = _prediction_from(record) if "predicted_from" in record else _inferred_from(record)
    return Posterior(inferred._replace(state=_with_messages(inferred.state, record)))


def _inferred_from(record: Record) -> Inferred:
    state = state_from(record["state"]).settled()
    problem, asked = questions.problem_about(state, record["asked"], record["memory"])
    time = None if record["filtered"] is None else time_index(problem.graph, record["filtered"])

    @cache
    def solved_again(name: str) -> Marginal:
        return planner.answer(problem, MarginalsQuery((name,), time)).marginal(name)

    result = answer_from(record["answer"], problem, solved_again)
    return Inferred(state, problem, asked or None, result, time)


def _prediction_from(record: Record) -> Inferred:
    source = source_from(record["predicted_from"], record["memory"])

    @cache
    def answered_again() -> MarginalsResult:
        return _quietly(source, record["memory"], None).result

    return _quietly(source, record["memory"], partial(predicted_answer_from, record["answer"], again=answered_again))


def _quietly(source: Source, memory: float, saved: Saved | None) -> Inferred:
    """A prediction without its warnings, which were given when it was first made."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ModelWarning)
        return predict(source, memory, saved)


def _with_messages(state: State, record: Record) -> State:
    """The state with the warnings and the notes that its model had when it was saved."""
    program = replace(
        state.require_program(), warnings=tuple(record["model_warnings"]), notes=tuple(record["model_notes"])
    )
    return state._replace(program=program)
