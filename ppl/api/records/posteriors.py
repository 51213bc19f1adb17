"""A posterior as plain values: its model, what was asked, and the answer. `reopening` turns those back.

A prediction's own model has parts that no record holds. So it is recorded as the old model, that model's draws and the
request, from which its model is made again.
"""

from __future__ import annotations

from typing import Any

from ppl.api import stored
from ppl.api.inferred import Inferred, Request, Source
from ppl.api.records.answers import answer_record, sample_from, sample_record
from ppl.api.records.states import state_from, state_record, values_from, values_record
from ppl.api.stored import Record
from ppl.infer.options import Options
from ppl.infer.problem import unknowns
from ppl.runtime.guards import guarded


@guarded
def reduced(inferred: Inferred) -> tuple[Any, ...]:
    """What a posterior's `__reduce__` returns."""
    return stored.reduced("posterior", **posterior_record(inferred))


def posterior_record(inferred: Inferred) -> Record:
    problem = inferred.problem
    source = inferred.source
    program = inferred.state.require_program()
    names = unknowns(problem) if inferred.asked is None else list(dict.fromkeys(inferred.asked.values()))
    record = {
        "memory": problem.memory,
        "model_warnings": [str(warning) for warning in program.warnings],
        "model_notes": [str(note) for note in program.notes],
        "answer": answer_record(problem, inferred.result, names, is_prediction=source is not None),
    }
    if source is not None:
        return {**record, "predicted_from": _source_record(source, problem.memory)}
    return {
        **record,
        "state": state_record(inferred.state),
        "asked": list(inferred.asked or ()),
        "filtered": inferred.time and inferred.time.name,
    }


def _source_record(source: Source, memory: float) -> Record:
    sampled = None
    if source.sampled is not None:
        sampled = sample_record(source.state.problem(memory), source.sampled, asked=())
    return {"state": state_record(source.state), "sampled": sampled, "request": _request_record(source.request)}


def source_from(record: Record, memory: float) -> Source:
    state = state_from(record["state"]).settled()
    sampled = None
    if record["sampled"] is not None:
        sampled = sample_from(record["sampled"], state.problem(memory))
    return Source(state, sampled, _request_from(record["request"]))


def _request_record(request: Request) -> Record:
    options = request.options
    return {
        "names": request.names,
        "new": values_record(request.new),
        "steps": request.steps,
        "along": request.along,
        "new_labels": request.new_labels,
        "method": options.method,
        "seed": options.seed,
        "options": dict(options.values),
        "notes": tuple(map(str, request.notes)),
    }


def _request_from(record: Record) -> Request:
    return Request(
        names=record["names"],
        new=values_from(record["new"]),
        steps=record["steps"],
        along=record["along"],
        new_labels=record["new_labels"],
        options=Options(record["method"], record["seed"], record["options"]),
        notes=record["notes"],
    )
