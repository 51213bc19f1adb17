"""Reading models and tables, from strings and from files."""

from __future__ import annotations

import functools
import inspect
import linecache
import os
import re
from collections.abc import Sequence
from pathlib import Path

from ppl.api.arguments import as_names
from ppl.api.state import State, Text
from ppl.data.files import loading as data_files
from ppl.data.options import FileOptions
from ppl.data.tables import Table
from ppl.elaborate.networks import network_program
from ppl.elaborate.text.imports import inline_imports
from ppl.errors import DataError, Error, ModelError, Source, Span, warn
from ppl.formats.extensions import FORMATS, format_of
from ppl.runtime.guards import guarded
from ppl.runtime.resources import as_path, extension, read_source, without_collecting
from ppl.syntax import tree as t
from ppl.syntax.parser import parse

_LONGEST_REMEMBERED = 20_000  # characters of a text


def from_string(text: str) -> State:
    if not isinstance(text, str) or _is_file_name(text):
        raise ModelError("`ppl.model` takes the text of a model", hint="to read a file, use `ppl.load(path)`")
    try:
        return from_source(Source("<model>", text))
    except Error as error:
        _note_place_in_caller(error, text)
        raise


@without_collecting()
def from_file(path: Path) -> State:
    try:
        return _from_model_file(path)
    except DataError:
        from ppl.api.archives import is_archive  # a model is loaded without the reader of zip files

        if not is_archive(path):
            raise
    hint = "open it with `ppl.load_posterior`, or predict from it with `ppl predict`"
    raise DataError(f"{path} holds a posterior, and not just a model", hint=hint)


def _from_model_file(path: Path) -> State:
    network_format = format_of(path)
    if network_format is None:
        return from_source(read_source(path), path)
    source, statements = network_format.read(path)
    text = Text(statements, source)
    program = network_program(statements)
    if program is None:
        return State(text).settled()
    text.has_data_lines = False  # which would take an outline to find out
    return State(text, program=program, evidence=program.evidence)


@without_collecting()
def from_source(source: Source, path: Path | None = None) -> State:
    """Parse and elaborate a text. Its imports are found from its file's folder, or else from the current one."""
    text = _remembered(source) if len(source.text) <= _LONGEST_REMEMBERED else _parsed(source)
    if any(isinstance(line, t.Import) for line in text.statements):
        folder, importers = (Path(), ()) if path is None else (path.parent, (path.resolve(),))
        text = text.inlined(inline_imports(text.statements, folder, importers))

    state = State(text).settled()
    if state.program is not None:
        warn(state.program.warnings)
    return state


def _parsed(source: Source) -> Text:
    return Text(parse(source), source, parsed=True)


#: A text that comes again, as in a function that calls `ppl.model`, has the templates that it had before.
_remembered = functools.lru_cache(maxsize=16)(_parsed)


@guarded
def read_table(
    path: str | os.PathLike[str],
    *,
    encoding: str = "utf-8",
    sheet: str | None = None,
    decimal: str | None = None,
    dates: str | None = None,
    blank_rows: str | None = None,
    totals: str | None = None,
    merged: str | None = None,
    text: Sequence[str] = (),
) -> Table:
    """The columns of a data file, to pass to `given`, `cases` or `ppl.learn`.

    Each keyword states what the file itself may leave open, as the command line's option of that name does.
    """
    options = FileOptions(encoding, sheet, decimal, dates, None, blank_rows, totals, as_names(text), merged)
    return data_files.read_table(as_path(path), options.checked())


def _is_file_name(text: str) -> bool:
    is_one_word = re.fullmatch(r"[^\s~=#]+", text) is not None
    return is_one_word and extension(Path(text)) in FORMATS


def _note_place_in_caller(error: Error, text: str) -> None:
    """Say where a fault lies in the Python file or the notebook cell that spells the model's text out."""
    caller = _users_frame()
    if caller is None or error.span is None or error.span.source.text != text:
        return
    last_line = caller.positions.end_lineno if caller.positions else caller.lineno
    code = "".join(linecache.getlines(caller.filename)[:last_line])
    start = code.rfind(text)
    if start < 0:
        return
    place = Span(Source(caller.filename, code), start + error.span.start, start + error.span.end)
    where = caller.filename if os.path.exists(caller.filename) else "the cell"
    error.add_note(f"in {where}, that is line {place.line}, column {place.column}")


def _users_frame() -> inspect.FrameInfo | None:
    for call in inspect.stack(0):
        module = call.frame.f_globals.get("__name__", "")
        if not module.startswith("ppl."):
            return call
    return None
