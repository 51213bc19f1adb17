"""`ppl predict`: what a saved posterior or a fitted model says of new data."""

from __future__ import annotations

import argparse
import re

import numpy as np

from ppl.api.arguments import METHOD_KEYS, as_bytes, as_options
from ppl.api.inferred import Source
from ppl.api.predicting.predict import predict
from ppl.api.predicting.request import as_request
from ppl.api.results import Posterior
from ppl.cli.answers import Answers
from ppl.cli.bases import Basis, basis_of
from ppl.cli.binding import add_attempt_option, add_data_options, add_result_options, data_files
from ppl.cli.files import add_file_options
from ppl.cli.report import Report
from ppl.cli.saving import add_save_option, check_save, refuse_to_replace
from ppl.data.tidy import long_columns
from ppl.errors import DataError, Error, ModelError
from ppl.render.records import to_csv
from ppl.runtime.resources import extension

#: A keyword of `predict` as a hint writes it, with or without a value.
_KEYWORD = re.compile(r"`(?P<name>along|new_labels|steps)(?:=(?P<value>[^`]*))?`")
_FORECAST = re.compile(r"`predict\(steps=(\d+), u=\[...\]\)`")


def add_options(parser: argparse.ArgumentParser, command: str) -> None:
    add = parser.add_argument
    add("model", metavar="FILE", help="a posterior from `ppl run --save`, or a model from `ppl fit -o` or `learn -o`")
    add("names", metavar="NAME", nargs="*", default=[], help="what to predict (default: the outcomes)")
    add_data_options(parser)
    add("--steps", type=int, metavar="N", help="forecast this many steps")
    add("--along", metavar="INDEX", action="append", help="a plate that gets new rows ('' for none), or that of time")
    add("--new-labels", metavar="INDEX", action="append", default=[], help="a plate that unseen labels may join")
    add("--query", metavar="'P(...)'", action="append", default=[], help="P(y[0] > 1) or E(expr), of the prediction")
    add("--method", default="auto", help=f"{', '.join(METHOD_KEYS)}; exact fails rather than approximates")
    add("--draws", type=int, metavar="N", help="how many draws")
    add_result_options(parser)
    add_attempt_option(parser)
    add_save_option(parser, "prediction")
    add_file_options(parser)


def execute(command: str, args: argparse.Namespace) -> Report:
    _check_outputs(args)
    basis = basis_of(args)
    try:
        prediction = _predicted(basis, args)
    except Error as error:
        error.hint = error.hint and _with_flags(error.hint)
        raise
    if args.save is not None:
        prediction.save(args.save)
    return _report(prediction, args)


def _check_outputs(args: argparse.Namespace) -> None:
    check_save(args)
    if args.output is None:
        return
    refuse_to_replace("-o", args.output, [args.model, *data_files(args)])
    if extension(args.output) == ".json":
        args.json = True
    if _writes_csv(args) and args.query:
        raise ModelError("a table of predictions has no place for a `--query`", hint="write a .json file instead")


def _predicted(basis: Basis, args: argparse.Namespace) -> Posterior:
    if args.cases and basis.state.cases is None:
        hint = "give new rows with `--data`, and single values with `--given`"
        raise DataError(f"{args.model} was not made from cases", hint=hint)
    options = as_options(args.method, args.seed, {"draws": args.draws})
    arguments = [*args.names, *basis.new.tables]
    along = None if args.along is None else [index for index in args.along if index]
    request = as_request(basis.state, arguments, basis.new.values, args.steps, along, args.new_labels, options)
    memory = basis.memory if args.memory is None else as_bytes(args.memory)
    return Posterior(predict(Source(basis.state, basis.sampled, request), memory))


def _with_flags(hint: str) -> str:
    """A hint of `predict`'s, with this command's flags in the place of its keywords."""

    def as_flags(keyword: re.Match[str]) -> str:
        flag = "--" + keyword["name"].replace("_", "-")
        if not keyword["value"]:
            return f"`{flag}`"
        values = re.findall(r"\w+", keyword["value"].replace(" and ", " ")) or ["''"]
        return "`" + " ".join(f"{flag} {value}" for value in values) + "`"

    return _FORECAST.sub(r"`--steps \1 --given u=[...]`", _KEYWORD.sub(as_flags, hint))


# The report


def _report(prediction: Posterior, args: argparse.Namespace) -> Report:
    queries = {text: prediction._further().query(text) for text in args.query}
    shown = prediction if args.names or not args.query else None
    method = prediction._inferred.result.method
    answers = Answers(shown, queries, method, prediction.log_evidence, [prediction.warnings])
    text = ""
    if not args.json:
        text = _as_csv(prediction) if _writes_csv(args) else str(answers)
    return Report(answers.record(whole=args.json), text, prediction.notes, args.output)


def _writes_csv(args: argparse.Namespace) -> bool:
    return args.output is not None and extension(args.output) == ".csv" and not args.json


def _as_csv(prediction: Posterior) -> str:
    """The numbers of `to_frame`, with every row."""
    variables = [marginal._as_tidy(name) for name, marginal in prediction._for_table().items()]
    columns = {}
    for heading, entries in long_columns(variables).items():
        if heading == "distribution":  # a dict is no entry of a spreadsheet
            continue
        columns[heading] = np.array([entry if entry == entry else None for entry in entries], dtype=object)
    return to_csv(columns, {})
