"""`ppl run --cases` and `ppl sample` in blocks, so that memory does not grow with the rows."""

from __future__ import annotations

import argparse
import gc
import itertools
import math
import warnings
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ppl.api import questions
from ppl.api.arguments import as_bytes
from ppl.api.columns import blank_row_is_case
from ppl.api.keys import before_bracket
from ppl.api.models import Model
from ppl.api.state import State
from ppl.api.values import Values
from ppl.cli.answers import Answers, answer
from ppl.cli.binding import BeforeCases, before_cases, notes_on, with_cases
from ppl.cli.files import file_options
from ppl.cli.report import Report
from ppl.cli.spool import Spool, Store
from ppl.data.files.blocks import Blocks, long_sheet
from ppl.data.files.lines import read_lines
from ppl.data.scalars import as_count, as_seed
from ppl.data.tables import Table
from ppl.elaborate.binding.encoding import encode, missing_note
from ppl.errors import ModelWarning, TooLarge, Unsupported, show_bytes
from ppl.infer.notices import ImpossibleRows, impossible_wording
from ppl.infer.problem import count_cells, is_unknown, unknowns
from ppl.render.records import to_csv
from ppl.render.text import footer, marginal_rows, measure_lines, more_rows, table
from ppl.runtime.threads import seed_for

DRAWN_CELLS = 1 << 19  # in a block of draws
_NOTABLE = 1e8  # bytes
_LOADED_CELL = 120  # bytes that a cell of CSV takes while it is read
_ROWS_NAMED = 6  # in a warning about impossible rows


class _Whole(Exception):
    """Says why the cases cannot be answered in blocks."""


class _OtherUnknowns(_Whole):
    """The blocks differ in what they are asked by default, since only some have a missing cell in a column."""


# Cases


def run_in_blocks(args: argparse.Namespace, whole: Callable[[], Report]) -> Report:
    """If the cases cannot be cut up, `whole` answers, provided that they fit."""
    path = Path(args.cases)
    try:
        return _run_blocks(path, args)
    except _Whole as why:
        reason = f"the cases of {path} cannot be answered in blocks, since {why}"

    size = _LOADED_CELL * _count_cells(path, args)
    budget = as_bytes(args.memory)
    if size > budget:
        message = f"{reason}; whole, they need about {show_bytes(size)}, past the budget of {show_bytes(budget)}"
        cure = "fit first, and run the fitted model" if args.save is None else "leave out `--save`"
        raise TooLarge(message, hint=f"raise `--memory`, or use fewer rows; or {cure}")
    report = whole()
    if size > _NOTABLE:
        return report._replace(notes=[*report.notes, f"{reason}, so the file is read whole"])
    return report


def _count_cells(path: Path, args: argparse.Namespace) -> int:
    """About how many cells a file has, whichever mark separates them."""
    count = 0
    for line in read_lines(path, file_options(args, path).encoding):
        count += 1 + max(map(line.count, ",;\t|"))
    return count


def _run_blocks(path: Path, args: argparse.Namespace) -> Report:
    options = file_options(args, path)
    if args.fit:
        raise _Whole("a fit needs all of them at once")
    if args.save is not None:
        raise _Whole("`--save` keeps all of them as one posterior")
    if args.method not in ("auto", "exact"):
        raise _Whole(f'the method "{args.method}" takes all of them at once')
    before = before_cases(args)
    state = before.model._state
    sheet = long_sheet(path, options)
    if any(line.keys and name not in state.values for name, line in state.text.outline.data.items()):
        raise _Whole("keys join several rows")

    blocks = Blocks(sheet, blank_row_is_case(state, sheet.header))
    try:
        return _report_on(before, blocks, args)
    except _OtherUnknowns:
        names = _unknowns_of_all(before, blocks, args)
        return _report_on(before, blocks, _with_options(args, names=names))


def _with_options(args: argparse.Namespace, **options: Any) -> argparse.Namespace:
    return argparse.Namespace(**(vars(args) | options))


def _report_on(before: BeforeCases, blocks: Blocks, args: argparse.Namespace) -> Report:
    gathered = _Gathered(blocks.rows, args)
    for block in blocks:
        gathered.add(_answered(before, block, args))
        gc.collect()  # a graph and its plans refer to each other, and hold the block's arrays
    return gathered.report()


def _unknowns_of_all(before: BeforeCases, blocks: Blocks, args: argparse.Namespace) -> list[str]:
    """What the whole file is asked by default: the variables that no block observes, and those that some leave open."""
    observed: set[str] = set()
    left_open: set[str] = set()
    for block in blocks:
        problem = with_cases(before, block, args)._state.problem()
        observed.update(problem.evidence.values)
        left_open.update(set(unknowns(problem)) - problem.graph.finite_scalars)
        gc.collect()
    return [name for name in problem.graph.visible if name not in observed or name in left_open]


class _Block(NamedTuple):
    """Some rows of the file, as a model of cases, with its answers."""

    rows: range
    state: State
    answers: Answers


def _answered(before: BeforeCases, block: Table, args: argparse.Namespace) -> _Block:
    state = with_cases(before, block, args)._state
    problem = state.problem()
    graph = problem.graph
    for name in graph.visible:
        if graph.case not in graph.nodes[name].axes and is_unknown(problem, name):
            raise _Whole(f"they share the unknown `{name}`, so each row bears on all the others")
    try:
        answers = answer(state, _with_options(args, method="exact"))
    except (Unsupported, TooLarge):
        if args.method == "exact" and block.first_row == 0:
            raise
        raise _Whole("their answers are not exact") from None
    if not _is_about_each_case(answers):
        raise _Whole("one of the questions is not about each case")

    assert state.cases is not None
    return _Block(range(block.first_row, block.first_row + state.cases.rows), state, answers)


def _is_about_each_case(answers: Answers) -> bool:
    if any("case" not in marginal.coords for marginal in answers.marginals.values()):
        return False
    values = [answers.log_evidence, *answers.values.values()]
    return all(isinstance(value, np.ndarray) and value.ndim for value in values if value is not None)


class _Impossible(NamedTuple):
    """The rows in which one question's evidence is impossible."""

    total: int
    first_few: list[int]


class _Gathered:
    """What one run over all rows would report, put together from the blocks' answers."""

    #: The first block. The others must agree with it in form.
    _first: _Block

    def __init__(self, rows: int, args: argparse.Namespace) -> None:
        self._rows = rows
        self._args = args
        self._store = Store()
        #: For JSON, by its keys in the record, each array. For text, the lines of each `P(...)` and `E(...)`.
        self._spools: dict[tuple[str, ...], Spool] = {}
        self._record: dict[str, Any] = {}
        self._log_evidence = 0.0
        #: By column, how many cells are missing.
        self._missing = Counter[str]()
        #: By a block's number of unknowns, its method. The whole file would take that of the block with the most.
        self._methods: dict[int, str] = {}
        #: The warnings in their order: a text, or else the number of a question that has impossible rows.
        self._warnings: dict[str | int, _Impossible | None] = {}

    def add(self, block: _Block) -> None:
        if not self._methods:
            self._first = block
        if _labels(block.state) != _labels(self._first.state):
            raise _Whole("a column gives a variable too many labels")
        if list(block.answers.marginals) != list(self._first.answers.marginals):
            raise _OtherUnknowns("they do not all have the same unknowns")

        problem = block.state.problem()
        count = sum(is_unknown(problem, name) for name in problem.graph.visible)
        self._methods.setdefault(count, str(block.answers.method))
        for column, missing in _missing_cells(block.state).items():
            self._missing[column] += missing.cells
        self._add_warnings(block)
        if self._args.json:
            self._add_record(block)
        else:
            self._add_text(block)

    def _add_warnings(self, block: _Block) -> None:
        for question, messages in enumerate(block.answers.messages):
            for message in messages:
                if not isinstance(message, ImpossibleRows):
                    self._warnings[message] = None
                    continue
                rows = block.rows.start + message.rows
                before = self._warnings.get(question) or _Impossible(0, [])
                few = before.first_few + rows[:_ROWS_NAMED].tolist()
                self._warnings[question] = _Impossible(before.total + len(rows), few[:_ROWS_NAMED])

    def _add_record(self, block: _Block) -> None:
        record = block.answers.record(whole=True)
        record["method"] = record["warnings"] = None  # which `report` fills in
        record = self._spooled(record, (), block.rows)
        if self._record and record != self._record:
            raise _Whole("their answers differ in form")
        self._record = record

    def _spooled(self, value: Any, keys: tuple[str, ...], rows: range) -> Any:
        """A part of a record with a spool for each array, all of which run over the rows."""
        if isinstance(value, Mapping):
            return {key: self._spooled(part, (*keys, key), rows) for key, part in value.items()}
        match keys:
            case ("variables", _, "coords", "case"):
                value = np.asarray(rows)
        if not isinstance(value, np.ndarray):
            return value
        if value.ndim == 0 or len(value) != len(rows):
            raise _Whole("one of the answers is not about each case")
        spool = self._spool(keys)
        spool.add_rows(value)
        return spool

    def _add_text(self, block: _Block) -> None:
        if block.answers.log_evidence is not None:
            self._log_evidence += float(np.sum(block.answers.log_evidence))
        for question, value in block.answers.values.items():
            lines = measure_lines(question, value, block.rows.start)
            self._spool((question,)).add("".join(line + "\n" for line in lines))

    def _spool(self, keys: tuple[str, ...]) -> Spool:
        return self._spools.setdefault(keys, Spool(self._store))

    def report(self) -> Report:
        messages = []
        for message, impossible in self._warnings.items():
            messages.append(message if impossible is None else impossible_wording(*impossible))
        method = self._methods[max(self._methods)]
        text = "" if self._args.json else self._text(method)
        return Report(self._record | {"method": method, "warnings": messages}, text, self._notes(), self._args.output)

    def _notes(self) -> list[str]:
        """Those of the first block, with the whole file's counts of missing cells."""
        notes = notes_on(self._first.state, self._args)
        for column, missing in _missing_cells(self._first.state).items():
            of_first = missing_note(missing.variable, missing.cells)
            if of_first in notes:
                notes[notes.index(of_first)] = missing_note(missing.variable, self._missing[column])
        return notes

    def _text(self, method: str) -> Iterator[str]:
        """A table shows its first rows only, and the first block has those."""
        first = self._first.answers
        for name, marginal in first.marginals.items():
            per_case = math.prod(len(labels) for axis, labels in marginal.coords.items() if axis != "case")
            yield f"{table(*marginal_rows(name, marginal))}{more_rows(self._rows * per_case)}\n\n"
        for spool in self._spools.values():
            yield from spool
        if self._spools:
            yield "\n"
        log_evidence = None if first.log_evidence is None else [self._log_evidence]
        yield footer(method, True, log_evidence) + "\n"


class _Missing(NamedTuple):
    variable: str
    cells: int


def _missing_cells(state: State) -> dict[str, _Missing]:
    """For each column that is noted for its missing cells, how many it has."""
    assert state.cases is not None
    nodes = state.require_graph().nodes
    missing = {}
    for column in state.cases.columns:
        data = state.values[column]
        node = nodes.get(column) or nodes.get(before_bracket(column).strip())
        if data.raw and node is not None:
            blank = np.isnan(encode(node, data, node.domain))
            missing[column] = _Missing(node.name, int(blank.sum()))
    return missing


def _labels(state: State) -> list[Any]:
    """The labels of every variable and axis, but for the rows."""
    graph = state.require_graph()
    rows = graph.case and graph.case.domain  # which an input's own index runs over too
    domains = []
    for node in graph.nodes.values():
        domains.append(node.domain)
        domains += [index.domain for index in node.axes]
    return [domain and domain.labels for domain in domains if domain is not rows]


# Draws


def sample_in_blocks(model: Model, args: argparse.Namespace) -> Report | None:
    """None if the draws fit in one block, or cannot be exact, and so come from chains that run to their end."""
    length = _draws_in_block(model._state, args)
    count = as_count(args.draws, 1)
    if count <= length or args.method not in ("auto", "exact"):
        return None
    seeds = np.random.SeedSequence(as_seed(args.seed))

    def block(start: int, seed: int | None) -> Values:
        return model.sample(min(length, count - start), seed, names=args.names, method="exact", memory=args.memory)

    def later_block(start: int) -> Values:
        seed = int.from_bytes(seed_for(seeds, 1 << 31, start).generate_state(4).tobytes())
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", ModelWarning)  # they are those of the first block
            return block(start, seed)

    try:
        blocks = itertools.chain([block(0, args.seed)], map(later_block, range(length, count, length)))
    except (Unsupported, TooLarge):
        return None
    notes = notes_on(model._state, args)
    if args.json:
        return Report(_spooled_draws(blocks), "", notes, args.output)
    return Report({}, _csv_pieces(blocks), notes, args.output)


def _draws_in_block(state: State, args: argparse.Namespace) -> int:
    problem, asked = questions.problem_about(state, args.names, args.memory)
    graph = problem.graph
    names = set(asked.values() or graph.visible)
    cells = count_cells(graph, names | graph.ancestors(names))
    return max(1, DRAWN_CELLS // max(1, cells))


def _csv_pieces(blocks: Iterator[Values]) -> Iterator[str]:
    for number, draws in enumerate(blocks):
        values, coords = draws._listed()
        yield to_csv(values, coords, heading=number == 0)


def _spooled_draws(blocks: Iterator[Values]) -> dict[str, Spool]:
    store = Store()
    spools: dict[str, Spool] = {}
    for draws in blocks:
        for name, values in draws._listed(only_vast=True).arrays.items():
            spools.setdefault(name, Spool(store)).add_rows(values)
    return spools
