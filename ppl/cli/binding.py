"""The options that name a model and its data, which most commands share."""

from __future__ import annotations

import argparse
import contextlib
import json
import re
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from ppl.api import binding
from ppl.api.columns import binding_of
from ppl.api.models import Model, load
from ppl.api.state import State
from ppl.cli.files import add_file_options, file_options
from ppl.data.conversion import from_words
from ppl.data.files.loading import read_array, read_table
from ppl.data.tables import Table
from ppl.errors import DataError, ModelError, quoted

#: `x=FILE`, or `x=FILE:first..last`.
_NAMED_FILE = re.compile(r"(?P<name>[^=]+)=(?P<file>.+?)(?::(?P<first>[^:/\\]+?)\.\.(?P<last>[^:/\\]+))?")
_LISTED_NAME = re.compile(r'(?:\[(?:"[^"]*"|[^]"])*\]|[^,])+')


class BeforeCases(NamedTuple):
    """The model with its `--data`, and the part of `--given` that has to wait until it has been fitted."""

    model: Model
    after_fit: dict[str, Any]


def add_model_options(parser: argparse.ArgumentParser, names: bool = True, fit: bool = True) -> None:
    add = parser.add_argument
    add("model", metavar="MODEL", help="a .ppl file or a network's, which may be gzipped")
    if names:
        add("names", metavar="NAME", nargs="*", default=[], help="a variable, a cell such as 'y[3]', or an expression")
    add_data_options(parser)
    add("--shared", metavar="NAME", action="append", default=[], help="a variable that all cases share")
    add("--do", metavar="NAME=VALUE", action="append", default=[], help="an intervention")
    if fit:
        add("--fit", action="store_true", help="first fit the parameters to --data and --cases, but not to --given")
    add_result_options(parser)
    add_file_options(parser)


def add_data_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "--data",
        metavar="FILE",
        action="append",
        default=[],
        help="CSV, Excel, Parquet, JSON or NPZ; x=FILE binds it whole, and x=FILE:a..b some columns",
    )
    add("--cases", metavar="FILE", help="a table, each row of which is a case of the whole model")
    add(
        "--given",
        metavar="NAME=VALUE",
        action="append",
        default=[],
        help="a number, a label, an array such as [1, 0, null], or null to unbind",
    )


def add_result_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--seed", type=int, metavar="N", help="makes random results repeatable")
    add("--memory", metavar="SIZE", help="the budget, such as 8GB (default 4GB)")
    add("--json", action="store_true", help="write JSON")
    add("-o", "--output", metavar="FILE", type=Path, help="write the result to a file")


def add_attempt_option(parser: argparse.ArgumentParser) -> None:
    help = "if no estimate passes its checks, show the attempt all the same; the status is still 2"
    parser.add_argument("--attempt", action="store_true", help=help)


def add_order_option(parser: argparse.ArgumentParser) -> None:
    help = "the variables or cells to eliminate first"
    parser.add_argument("--order", metavar="A,B", type=_names_between_commas, action="extend", default=[], help=help)


def _names_between_commas(text: str) -> list[str]:
    """A comma in brackets or in quotes, as in `s[0, 1]`, is part of a name."""
    return [name.strip() for name in _LISTED_NAME.findall(text) if name.strip()]


def bound_model(args: argparse.Namespace) -> Model:
    """The model with all that the options give it, in the order `--data`, `--cases`, `--fit` and `--do`."""
    before = before_cases(args)
    cases = table_in(Path(args.cases), args) if args.cases else None
    return with_cases(before, cases, args)


def before_cases(args: argparse.Namespace) -> BeforeCases:
    model = model_in(args.model)
    state = model._state
    tables, arrays = data_of(state, args)
    given = assignments(args.given, "--given")
    after_fit = {}
    if _fits(args):
        in_files = set(arrays).union(*[table.columns for table in tables])
        after_fit = _not_for_fitting(state, given, in_files)
    now = {key: value for key, value in given.items() if key not in after_fit}
    return BeforeCases(model._changed_to(binding.given_tables(state, tables, arrays | now)), after_fit)


def with_cases(before: BeforeCases, cases: Table | None, args: argparse.Namespace) -> Model:
    model = before.model
    if cases is not None:
        model = model.cases(cases, args.shared)
    if _fits(args):
        columns = model._state.cases.columns if model._state.cases else frozenset()
        of_new_case = {key: value for key, value in assignments(args.given, "--given").items() if key in columns}
        model = _fitted(model, args, before.after_fit | of_new_case)
    if args.do:
        model = model.do(assignments(args.do, "--do"))
    return model


def model_in(file: str) -> Model:
    model = load(file)
    if not model._state.text.statements:
        raise ModelError(f"{file} has no statements", hint="a model has lines such as `rain ~ Bernoulli(0.2)`")
    return model


def data_of(state: State, args: argparse.Namespace) -> tuple[list[Table], dict[str, Any]]:
    """What `--data` gives: some tables, and some arrays by name."""
    tables = []
    arrays = {}
    for item in args.data:
        named = _as_named_file(item)
        if named:
            arrays[named["name"]] = _array_in(named, state, args)
        else:
            tables.append(table_in(Path(item), args))
    return tables, arrays


def data_files(args: argparse.Namespace) -> list[str]:
    """The files that `--data` and `--cases` name."""
    files = [args.cases] if args.cases else []
    for item in args.data:
        named = _as_named_file(item)
        files.append(named["file"] if named else item)
    return files


def _as_named_file(item: str) -> re.Match[str] | None:
    named = _NAMED_FILE.fullmatch(item)
    return named if named and not Path(item).exists() else None


def table_in(path: Path, args: argparse.Namespace) -> Table:
    return read_table(path, file_options(args, path))


def _array_in(named: re.Match[str], state: State, args: argparse.Namespace) -> Any:
    path = Path(named["file"])
    columns = (named["first"], named["last"]) if named["first"] else None
    return read_array(path, columns, file_options(args, path), binding_of(state.text.outline, named["name"]))


def add_init_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--init", metavar="NAME=VALUE", action="append", default=[], help="where a search or the chains start"
    )


def assignments(items: Sequence[str], option: str) -> dict[str, Any]:
    values = {}
    for item in items:
        name, _, text = map(str.strip, item.partition("="))
        if not name or not text:
            raise DataError(f"{option} takes NAME=VALUE, and `{item}` is not that", hint=f"write `{option} rain=1`")
        if name in values:
            raise DataError(f"{option} gives `{name}` twice", hint="remove one")
        values[name] = _value_of(text)
    return values


def _value_of(text: str) -> Any:
    """An array, a quoted label or null is JSON. Anything else is read as a file's cell is."""
    if text == "null" or text.startswith(("[", "{", '"')):
        with contextlib.suppress(ValueError):
            return json.loads(text)
    return from_words([text], ())


# `--fit`


def _fits(args: argparse.Namespace) -> bool:
    return getattr(args, "fit", False)  # not every command has the option


def _not_for_fitting(state: State, given: Mapping[str, Any], in_files: Collection[str]) -> dict[str, Any]:
    """Sizes, pinned parameters and inputs that no file gives are settings, which the fit needs too."""
    names = state.text.outline
    settings = {*names.inputs, *names.params}.difference(in_files)
    return {key: value for key, value in given.items() if key not in settings}


def _fitted(model: Model, args: argparse.Namespace, given: Mapping[str, Any]) -> Model:
    """With evidence or a question of the command's own, cases were only for fitting, and a new one is asked about."""
    fit = model.fit(seed=args.seed, memory=args.memory)
    note = f"fitted {quoted(fit.params)} ({fit.method}); log likelihood {fit.log_likelihood:.4f}"
    if args.cases and (given or getattr(args, "query", None)):
        from ppl.api.carrying import new_case

        state = new_case(fit._outcome.with_data(), fit._outcome.without_data(), given)
        return Model(state._replace(notes=(*fit.notes, note, "the answers are for one new case")))
    fitted = Model(fit._outcome.with_data()._replace(notes=(*model._state.notes, note)))
    return fitted.given(given) if given else fitted


def notes_on(state: State, args: argparse.Namespace) -> list[str]:
    """What was done with the data, and a reminder of any parameters that have not been fitted to it."""
    if state.program is None:
        return list(state.notes)
    notes = [*state.notes, *state.program.notes]
    unfitted = [name for name in state.text.outline.params if name not in state.values]
    if unfitted and not _fits(args):
        keep = "keeps the value" if len(unfitted) == 1 else "keep the values"
        notes.append(f"{quoted(unfitted)} {keep} in the model: nothing is fitted")
    return notes
