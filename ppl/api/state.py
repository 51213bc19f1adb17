"""What a `Model` holds: its statements, its data and interventions, and the program that they elaborate to."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from ppl.data.arrays import Data
from ppl.data.conversion import as_data
from ppl.elaborate.binding.excerpts import Excerpt, excerpted
from ppl.elaborate.binding.given import Given, owner
from ppl.elaborate.binding.sketches import Inputs, as_inputs, count_rows, from_inputs
from ppl.elaborate.context import Seen
from ppl.elaborate.distributions.angles import TURN_KEY
from ppl.elaborate.program import Program, elaborate
from ppl.elaborate.reuse import Templates
from ppl.elaborate.text.notation import read_questions
from ppl.elaborate.text.outline import Outline, mentions, outline, subscripted
from ppl.elaborate.text.sequence_keys import has_spare_key, sequence_key
from ppl.elaborate.time.horizon import Horizon
from ppl.errors import DataError, Incomplete, Source, Span, Unsupported
from ppl.infer.problem import DEFAULT_MEMORY, Problem
from ppl.ir.graph import Evidence, Graph
from ppl.syntax import tree as t
from ppl.syntax.parser import parse_questions

_LONGEST_REBOUND = 200  # statements
_MOST_ASKED = 16  # sets of questions for which a text keeps its variant


class Text:
    """A model's statements, with its imports in place, and the source that they came from."""

    def __init__(self, statements: Sequence[t.Statement], source: Source, parsed: bool = False) -> None:
        self.statements = tuple(statements)
        self.source = source
        #: Whether the statements are just what the source and its imports say. Otherwise ppl has made or changed them.
        self.parsed = parsed
        #: Whether the source alone can stand for them, comments and all.
        self.verbatim = parsed
        #: The place of what ppl adds to the text.
        self.span = Span(source, 0, 0)
        #: Its elaborations so far, to which new data may only need to be bound.
        self.templates = Templates()
        self._inlined: Text | None = None
        self._asking: dict[Hashable, Text] = {}

    @classmethod
    def with_imports(cls, statements: Sequence[t.Statement], source: Source) -> Text:
        """The text of a source whose `import` lines have given way to what they import."""
        text = cls(statements, source, parsed=True)
        text.verbatim = False
        return text

    def inlined(self, statements: Sequence[t.Statement]) -> Text:
        """This text with its imports in place. That is kept, for the sake of its templates, until they change."""
        text = self._inlined
        if text is None or _with_places(text.statements) != _with_places(statements):
            text = Text.with_imports(statements, self.source)
            if len(statements) <= _LONGEST_REBOUND:
                self._inlined = text
        return text

    @cached_property
    def outline(self) -> Outline:
        return outline(self.statements)

    @cached_property
    def has_data_lines(self) -> bool:
        return bool(self.outline.data)

    @cached_property
    def sequence_key(self) -> str | None:
        """The column that tells a table's sequences apart, if this is a model of one sequence that names one."""
        return sequence_key(self.statements)

    def read_questions(self, text: str) -> tuple[t.Expr, ...]:
        """The names, expressions and measures in a text about this model."""
        return read_questions(parse_questions(text), self.statements)

    def asking(self, questions: Sequence[t.Expr]) -> Text:
        """The text with some questions in the place of its `query` lines. It is kept, for the sake of its templates."""
        wording = _wording(questions)
        text = self._asking.get(wording)
        if text is None or text.statements[-1] != t.Query(self.span, tuple(questions)):
            lines = [line for line in self.statements if not isinstance(line, t.Query)]
            text = Text([*lines, t.Query(questions[0].span, tuple(questions))], self.source)
            if len(lines) <= _LONGEST_REBOUND:
                latest = list(self._asking.items())[1 - _MOST_ASKED :]
                self._asking = dict([*latest, (wording, text)])
        return text

    @cached_property
    def over_sequences(self) -> Text:
        """The text with a subscript for its sequence key, on all that each sequence has of its own."""
        names = self.outline
        keyed = [line.target.name for line in self.statements if has_spare_key(line)]
        index = "s"
        while names.knows(index):
            index += "_"
        statements = subscripted(self.statements, names.per_case(keyed, shared=()), t.Name(self.span, index))
        return Text(statements, self.source)


class Cases(NamedTuple):
    """A table, each row of which is a case of the whole model."""

    rows: int
    #: The keys whose data has a first axis over the rows.
    columns: frozenset[str]
    #: The variables of which there is one for all the cases.
    shared: tuple[str, ...]
    #: For a block of a longer table, the number of its first row there.
    first_row: int = 0


class Withheld(NamedTuple):
    """The evidence that `prior` took away. It observes nothing, but gives labels until newer data does."""

    data: Mapping[str, Data]
    #: The values and interventions that the model had then. Any other object under a key is newer.
    beside: Mapping[str, Any]
    #: Whether the model's cases are still those whose evidence was taken.
    has_cases: bool


class FrozenSummary(NamedTuple):
    """A summary of the old rows, whose value has taken the place of its formula in the text."""

    #: The name in whose line it stood.
    line: str
    formula: str
    reads: tuple[str, ...]


class State(NamedTuple):
    """A model with its data. A *key* is a name, or a cell such as "y[3]"."""

    text: Text
    #: By key: `Data`, a plain label, or None for what has been withdrawn.
    values: Mapping[str, Any] = {}
    interventions: Mapping[str, Data] = {}
    #: The inputs and parameters whose `values` come from `do`.
    set_inputs: frozenset[str] = frozenset()
    cases: Cases | None = None
    #: What was done with the data, for the user to read.
    notes: tuple[str, ...] = ()
    #: What the rest elaborates to. Both are None while the model lacks data.
    program: Program | None = None
    evidence: Evidence | None = None
    #: In a forecast or an online filter: the steps that the plate of time is laid over.
    horizon: Horizon | None = None
    #: In a prediction: the lines that it needs, and the labels that their plates keep.
    excerpt: Excerpt | None = None
    #: The columns of the given tables that the model has no name for.
    left_out: tuple[str, ...] = ()
    #: The labels that its data has had so far. New data, such as the rows of a prediction, may lack them.
    seen: Seen = {}
    withheld: Withheld | None = None
    #: In a fitted model: the variables whose evidence it was fitted to, until they are given other data.
    fitted_to: frozenset[str] = frozenset()
    #: In a fitted model or a prediction: the summaries of all the old rows.
    summaries: tuple[FrozenSummary, ...] = ()

    def changed(self, **fields: Any) -> State:
        """The state with some fields replaced, and without its program, which is then out of date."""
        return self._replace(program=None, evidence=None, **fields)

    def settled(self) -> State:
        """The state with its program up to date. A lack of data is an error only once something is asked."""
        program = self._program_if_complete()
        if program is None:
            return self.changed()
        return self._replace(program=program, evidence=program.evidence, seen=self._seen_with(program))

    def elaborate(self) -> Program:
        """The program, or the error that says what data it lacks."""
        if self._can_rebind:
            return self._program_if_complete() or elaborate(*self.outline_and_data())
        return elaborate(*self.outline_and_data())

    @property
    def _can_rebind(self) -> bool:
        """A long text is seldom given other lengths, and its template would be too large to keep."""
        return self.horizon is None and self.excerpt is None and len(self.text.statements) <= _LONGEST_REBOUND

    def _program_if_complete(self) -> Program | None:
        if not self._can_rebind:
            try:
                return self.elaborate()
            except Incomplete:
                return None
        names = self.text.outline
        given = self._given(names)
        cases = self.cases

        def elaborate_with(inputs: Inputs) -> Program:
            if cases is None:
                return elaborate(names, from_inputs(given, inputs))
            with_rows = cases._replace(rows=count_rows(inputs))
            return elaborate(*_over_cases(names, from_inputs(given, inputs), with_rows, self.text.span))

        inputs = as_inputs(given, cases.rows if cases else None)
        circumstances = (given.seen, given.newer, cases and cases._replace(rows=0))
        return self.text.templates.program(inputs, circumstances, elaborate_with)

    def outline_and_data(self) -> tuple[Outline, Given]:
        """What elaboration starts from."""
        names = self.text.outline
        if self.excerpt is not None:
            names = excerpted(names, self.excerpt, self.text.span)
        given = self._given(names)
        if self.cases is not None:
            return _over_cases(names, given, self.cases, self.text.span)
        return names, given

    def _given(self, names: Outline) -> Given:
        values: dict[str, Data | None] = {}
        for key, value in {**names.written, **self.values}.items():
            values[key] = value if value is None or type(value) is Data else as_data(key, value)
        given = Given(values, self.interventions, self.horizon, self.excerpt, self.seen)
        if self.withheld is not None:
            newer = {owner(names, key) for key in self.newer_keys}
            given = given._replace(withheld=self.withheld.data, newer=newer)
        return given

    @property
    def newer_keys(self) -> list[str]:
        """The keys that have been given or set since the evidence was withheld."""
        beside = self.withheld.beside if self.withheld else {}
        present = {**self.values, **self.interventions}
        return [key for key, value in present.items() if value is not beside.get(key)]

    def having_seen(self, program: Program) -> State:
        """The state with the labels of a program's data among those that it has had."""
        return self._replace(seen=self._seen_with(program))

    def _seen_with(self, program: Program) -> Seen:
        if not program.seen:
            return self.seen
        seen = dict(self.seen)
        for name, labels in program.seen.items():
            earlier = () if name.endswith(TURN_KEY) else seen.get(name, ())  # an angle has one range at a time
            seen[name] = frozenset([*labels, *earlier])
        return seen

    def require(self) -> tuple[Program, Evidence]:
        """The program and the evidence. If the model lacks data, this raises the error that says what it lacks."""
        program = self.program or self.elaborate()
        return program, self.evidence or program.evidence

    def require_program(self) -> Program:
        return self.program or self.elaborate()

    def require_graph(self) -> Graph:
        return self.require_program().graph

    def problem(self, memory: float = DEFAULT_MEMORY) -> Problem:
        """The model as the planner takes it."""
        program, evidence = self.require()
        return Problem(program.graph, evidence, memory)

    def asking(self, questions: Sequence[t.Expr]) -> tuple[Program, Evidence]:
        """The program and the evidence with some questions in the place of the text's `query` lines."""
        program, evidence = self.require()
        if self.excerpt is not None:
            _refuse_names_outside(self.text.outline, self.excerpt, questions)

        def elaborated() -> Program:
            return self._replace(text=self.text.asking(questions)).elaborate()

        asked = program.graph.cached(("asking", _wording(questions)), elaborated)
        return asked, Evidence(evidence.values, evidence.bounds, asked.evidence.events)

    def without_cases(self) -> State:
        """The model of a single case, without what the table of cases gave."""
        if self.cases is None:
            return self
        values = {key: value for key, value in self.values.items() if key not in self.cases.columns}
        return self._replace(cases=None, values=values).settled()

    @property
    def given_keys(self) -> list[str]:
        """The keys that have been given a value, and have not been withdrawn since."""
        return [key for key, value in self.values.items() if value is not None]


def _with_places(statements: Sequence[t.Statement]) -> list[tuple[t.Statement, Span]]:
    """Statements by themselves are equal wherever they stand, and their errors would show other lines."""
    return [(line, line.span) for line in statements]


def _wording(questions: Sequence[t.Expr]) -> Hashable:
    """What tells some questions from any others, down to the places that their errors show."""
    places = tuple((question.span.source.text, question.span.start, question.span.end) for question in questions)
    return places, getattr(questions[0], "kind", "")


def _refuse_names_outside(names: Outline, excerpt: Excerpt, questions: Sequence[t.Expr]) -> None:
    for name in sorted(mentions(*questions) - excerpt.names):
        if names.accepts(name):
            raise Unsupported(f"this prediction does not rest on `{name}`", hint="name that too in `predict`")


def _over_cases(names: Outline, given: Given, cases: Cases, span: Span) -> tuple[Outline, Given]:
    """Put a plate of cases around the model. What was given for all the cases is repeated in each."""
    owners = {key: owner(names, key) for key in (*given.values, *given.interventions)}
    per_case = names.per_case([owners[key] for key in cases.columns], cases.shared)

    values = dict(given.values)
    for key, data in given.values.items():
        if data is not None and owners[key] in per_case and key not in cases.columns:
            by_key = tuple((by, _in_each_row(keyed.dense(), cases.rows)) for by, keyed in data.by_key)
            values[key] = replace(_in_each_row(data, cases.rows), by_key=by_key)

    interventions = dict(given.interventions)
    for key, data in given.interventions.items():
        if data.shape and owners[key] in per_case:
            interventions[key] = _in_each_row(data, cases.rows)

    plated = names.in_cases(per_case, cases.rows, span, cases.first_row)
    return plated, given._replace(values=values, interventions=interventions)


def _in_each_row(data: Data, rows: int) -> Data:
    if data.is_from_dicts:
        data = data.dense()
    if data.places:
        raise DataError(
            "data with `by` keys, or with lists of unequal length, cannot be repeated in each case",
            hint="make the sequences a plate, with a key of their own",
        )
    values = np.broadcast_to(data.values, (rows, *data.shape))
    axes = (None, *data.axes) if data.axes else ()
    return replace(data, values=values, axes=axes)
