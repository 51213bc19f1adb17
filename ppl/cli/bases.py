"""What `ppl predict` starts from: a saved posterior or a fitted model, and the new data."""

from __future__ import annotations

import argparse
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ppl.api import archives, binding
from ppl.api.keys import before_bracket, normal
from ppl.api.predicting.request import as_request
from ppl.api.prior import without_evidence
from ppl.api.reopening import load_posterior
from ppl.api.state import State, Text
from ppl.cli.binding import assignments, data_of, model_in, table_in
from ppl.cli.saving import check_save_beside_imports
from ppl.data.conversion import as_data
from ppl.data.tables import Table
from ppl.elaborate.binding.encoding import unknown_labels
from ppl.elaborate.text.lines import Line
from ppl.elaborate.text.outline import mentions
from ppl.errors import Error, Unsupported, quoted, warn
from ppl.formats.carried import carried_inputs, groups_by_column
from ppl.formats.extensions import FORMATS
from ppl.infer.options import AUTO
from ppl.infer.problem import DEFAULT_MEMORY
from ppl.infer.result import DrawsResult
from ppl.ir.domain import Domain
from ppl.runtime.resources import extension
from ppl.syntax import tree as t


class NewData(NamedTuple):
    #: That of `--cases` comes last.
    tables: list[Table]
    values: dict[str, Any]


class Basis(NamedTuple):
    """The old model, its draws if it has any, and the new data."""

    state: State
    sampled: DrawsResult | None
    new: NewData
    memory: float = DEFAULT_MEMORY


def basis_of(args: argparse.Namespace) -> Basis:
    path = Path(args.model)
    if extension(path) in FORMATS and not archives.is_archive(path):
        return _fitted_model(args)

    inferred = load_posterior(path)._inferred
    if inferred.source is not None:
        raise Unsupported(f"{path} holds a prediction already", hint="predict from the file that it was made from")
    return Basis(inferred.state, inferred.result.joint_draws, _new_data(inferred.state, args), inferred.problem.memory)


def _new_data(state: State, args: argparse.Namespace) -> NewData:
    tables, arrays = data_of(state, args)
    if args.cases:
        tables.append(table_in(Path(args.cases), args))
    return NewData(tables, arrays | assignments(args.given, "--given"))


def _fitted_model(args: argparse.Namespace) -> Basis:
    state = model_in(args.model)._state
    check_save_beside_imports(args, state)
    new = _new_data(state, args)
    has_old_rows = state.program is not None and state.problem().has_evidence
    if has_old_rows and not args.cases:
        return Basis(state, None, new)
    if args.steps is not None:  # with no rows of its own, it takes the tables for the steps so far
        return Basis(_bound(state, new._replace(values={}), args), None, new._replace(tables=[]))
    return Basis(_with_rows_like(state, new, args), None, new)


# A model that was saved without its data


def _with_rows_like(state: State, new: NewData, args: argparse.Namespace) -> State:
    """The model with the plates that the new data gives it, and with nothing learned from that data."""
    if carried_inputs(state.text.outline.data):
        bound = _bound_beside_groups(state, new)
    else:
        bound = _bound(state, new, args)
    if bound.program is None:
        bound = _within_reach(bound, args.names) or bound
    _warn_of_priors(bound, args.model)
    return without_evidence(bound)._replace(text=bound.text).settled()  # its `observe` lines hold for new rows too


def _bound(state: State, new: NewData, args: argparse.Namespace) -> State:
    """The model with the new data. A model of one case takes each row of a table as a case."""
    if args.cases:
        return _in_cases(state, new)
    if not new.tables or _has_subscripted_column(state, new.tables[-1]):
        return binding.given_tables(state, new.tables, new.values)
    try:
        return _in_cases(state, new)
    except Error as error:
        try:
            return binding.given_tables(state, new.tables, new.values)  # the columns may be whole vectors
        except Error:
            raise error from None


def _in_cases(state: State, new: NewData) -> State:
    *others, cases = new.tables
    return binding.given_cases(binding.given_tables(state, others, new.values), cases, shared=())


def _has_subscripted_column(state: State, table: Table) -> bool:
    subscripted = set()
    for node in t.walk(*state.text.statements):
        match node:
            case t.Subscript(base=t.Name(id=name)) | t.Target(name=name, subscripts=(_, *_)):
                subscripted.add(name.casefold())
    return any(normal(heading).casefold() in subscripted for heading in table.columns)


def _bound_beside_groups(state: State, new: NewData) -> State:
    """The model with the new data, and still with its groups' posteriors, which `given` would drop for outcomes."""
    values = dict(as_request(state, new.tables, new.values, None, None, (), AUTO).new)
    outline = state.text.outline
    groups = groups_by_column(outline)

    # The groups keep the inputs that the file has for them. Unseen labels are for `predict` to add or to refuse.
    indexes = {group.plate for group in groups.values()}
    for name in values.keys() & outline.written.keys() & outline.data.keys():
        line = outline.data[name]
        if line.keys or mentions(line.target) & indexes or any(values[name].axes):
            del values[name]
    for name in groups.keys() & values.keys():
        known = Domain(groups[name].labels)
        if unknown_labels(values[name], known):
            values[name] = as_data(name, np.full(values[name].shape, known.labels[0]).tolist())
    return binding.with_values(state, values)


def _within_reach(state: State, asked: Sequence[str]) -> State | None:
    """The model without the lines that read an input which has no data. It is None if the question needs those."""
    names = state.text.outline
    with_defaults = {name for name, line in names.data.items() if line.value is not None}
    sizes = mentions(*names.of_kind(t.Plates))
    lacking = names.inputs.keys() - {*state.given_keys, *names.written, *with_defaults, *sizes}
    beyond = names.descendants(lacking)
    needed = {*map(before_bracket, asked), *state.given_keys, *mentions(*names.potentials)}
    if not lacking or beyond & needed or beyond.issuperset(names.random):
        return None

    def is_beyond(line: t.Statement) -> bool:
        if isinstance(line, t.Observe | t.Query):
            return not beyond.isdisjoint(mentions(line))
        return isinstance(line, Line | t.Declaration) and line.target.name in beyond

    lines = [line for line in state.text.statements if not is_beyond(line)]
    return state.changed(text=Text(lines, state.text.source)).settled()


def _warn_of_priors(state: State, file: str) -> None:
    """A model whose coefficients have priors keeps what it learns in its posterior's file, and not in its text."""
    graph = state.require_graph()
    if carried_inputs(state.text.outline.data):
        return
    read = {parent for name in graph.variables for parent in graph.nodes[name].parents}
    nodes = [graph.nodes[name] for name in graph.visible if name in read and name not in state.values]
    priors = [node.name for node in nodes if node.role == "random" and not node.discrete and not node.axes]
    if priors:
        advice = f"to learn first, write `ppl run {file} --data OLD --save post.npz`, and predict from that file"
        warn([f"{file} holds no data, so this prediction rests on the prior of {quoted(priors)}; {advice}"])
