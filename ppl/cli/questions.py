"""The commands that ask about a model: `run`, `map`, `sample`, `explain` and `check`."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from ppl.api.arguments import METHOD_KEYS, declared_options
from ppl.api.models import Model
from ppl.api.queries.answering import texts_of_queries
from ppl.api.working import KINDS
from ppl.cli.answers import answer, posterior_of
from ppl.cli.binding import (
    add_attempt_option,
    add_init_option,
    add_model_options,
    add_order_option,
    assignments,
    bound_model,
    notes_on,
)
from ppl.cli.report import Report
from ppl.cli.saving import add_save_option, check_save, check_save_beside_imports
from ppl.data.files.loading import is_long_sheet
from ppl.elaborate.statements.inputs import Misspelt
from ppl.errors import Incomplete, plural
from ppl.render.records import coords_record, to_csv
from ppl.runtime.resources import extension


class _Output(NamedTuple):
    """A result for programs, and the same for people."""

    record: dict[str, Any]
    text: str
    notes: Sequence[str] = ()


def add_options(parser: argparse.ArgumentParser, command: str) -> None:
    add_model_options(parser, names=command != "check")
    parser.set_defaults(options={})
    add = parser.add_argument
    if command in ("run", "explain"):
        add("--query", metavar="'P(...)'", action="append", default=[], help="P(a = 1 | b = 0), or E(expr)")
    if command == "run":
        add_save_option(parser, "posterior")
        add("--estimate-evidence", action="store_true", help="give the log evidence and its error after sampling too")
    if command in ("run", "map", "sample"):
        add_attempt_option(parser)
    if command in ("run", "map"):
        add_init_option(parser)
    if command == "map":
        add("--method", default="auto", help="auto, exact or bp; exact fails rather than approximates")
    if command in ("run", "explain", "sample"):
        add("--method", default="auto", help=f"{', '.join(METHOD_KEYS)}; exact fails rather than approximates")
    if command in ("run", "explain"):
        add("--filter", metavar="INDEX", help="condition each step of this plate on the past only")
    if command == "explain":
        add("--steps", action="store_true", help="show the working, as a textbook does")
        add("--steps-of", choices=KINDS, help="show this kind of working, and not the usual one")
        add_order_option(parser)
    if command == "sample":
        add("-n", "--draws", type=int, default=10, metavar="N", help="how many draws (default 10)")


def add_method_options(parser: argparse.ArgumentParser, command: str) -> None:
    """Add a flag for each option that the methods declare. Their values gather in `args.options`."""
    options = {}
    for option, method, _ in declared_options():
        is_meant = option.is_for_map == (command == "map")
        if is_meant or (method.options_need_key and option.name != "draws"):
            options[option.name] = option
    for option in options.values():
        flag = "--" + option.name.replace("_", "-")
        if option.kind is callable:
            parser.add_argument(flag, action=_MethodOption, nargs=0, const=_show, help=option.help)
        else:
            metavar = {int: "N", float: "P"}.get(option.kind)  # type: ignore[call-overload]
            if option.name == "time_limit":
                metavar = "SECONDS"
            parser.add_argument(flag, action=_MethodOption, type=option.kind, metavar=metavar, help=option.help)


class _MethodOption(argparse.Action):
    """Puts a flag's value in `args.options`."""

    def __call__(self, parser: Any, args: argparse.Namespace, value: Any, flag: str | None = None) -> None:
        args.options = {**args.options, self.dest: self.const or value}


def _show(progress: object) -> None:
    print(progress, file=sys.stderr)


def execute(command: str, args: argparse.Namespace) -> Report:
    if args.output is not None and extension(args.output) == ".json":
        args.json = True
    if command == "run":
        check_save(args)
    if command in ("run", "map") and args.init:
        args.options = {**args.options, "init": assignments(args.init, "--init")}

    # `streaming` is imported where it is used, so that a plain `ppl run` starts without the readers of blocks.
    if command == "run" and args.cases and not args.estimate_evidence and is_long_sheet(Path(args.cases)):
        from ppl.cli.streaming import run_in_blocks

        return run_in_blocks(args, whole=lambda: _report(command, bound_model(args), args))
    model = bound_model(args)
    if command == "sample":
        from ppl.cli.streaming import sample_in_blocks

        in_blocks = sample_in_blocks(model, args)
        if in_blocks is not None:
            return in_blocks
    return _report(command, model, args)


def _report(command: str, model: Model, args: argparse.Namespace) -> Report:
    record, text, notes = _HANDLERS[command](model, args)
    if command != "sample":  # whose keys are the user's names
        record.setdefault("warnings", [])
    return Report(record, text, [*notes_on(model._state, args), *notes], args.output)


def _run(model: Model, args: argparse.Namespace) -> _Output:
    check_save_beside_imports(args, model._state)
    answers = answer(model._state, args)
    estimate = None
    if args.save is not None or args.estimate_evidence:
        posterior = posterior_of(answers, model._state, args)
        if args.save is not None:
            posterior.save(args.save)
        if args.estimate_evidence:
            estimate = posterior.estimate_evidence(args.seed)
    notes = () if answers.posterior is None else answers.posterior._inferred.result.notes
    record = answers.record(whole=args.json)
    text = "" if args.json else str(answers)
    if estimate is not None:
        record |= {"log_evidence": estimate.log_evidence, "log_evidence_se": estimate.se}
        text += f"\n{estimate}"
    return _Output(record, text, notes)


def _map(model: Model, args: argparse.Namespace) -> _Output:
    mode = model.map(*args.names, method=args.method, memory=args.memory, **args.options)
    values, coords = mode._listed(only_vast=True)
    record = {
        "method": mode.method,
        "exact": mode.exact,
        "log_prob": mode.log_prob,
        "values": values,
        "coords": {name: coords_record(axes) for name, axes in coords.items() if axes},
    }
    if mode.diagnostics:
        record["diagnostics"] = mode.diagnostics
    return _Output(record, mode.summary())


def _sample(model: Model, args: argparse.Namespace) -> _Output:
    draws = model.sample(args.draws, args.seed, names=args.names, method=args.method, memory=args.memory)
    if args.json:
        return _Output(draws._listed(only_vast=True).arrays, "")
    return _Output({}, to_csv(*draws._listed()))


def _explain(model: Model, args: argparse.Namespace) -> _Output:
    steps = args.steps_of or args.steps
    names = [*args.names, *args.query]
    notes = []
    if steps and not names:  # the working is that of what `ppl run` would answer
        names = [name.removeprefix("`") for name in model._state.require_program().asked]
        queries = texts_of_queries(model._state)
        if queries and not names:
            names = queries[:1]
            notes.append(f"this is the working for `{queries[0]}`; `--query` asks for another")
    keywords = {"method": args.method, "filter": args.filter, "order": args.order, "memory": args.memory}
    plan = model.explain(*names, steps=steps, **keywords, **args.options)
    record = {name: value for name, value in vars(plan).items() if name != "steps"}
    if plan.steps is not None:
        record["steps"] = plan.steps.sections
    return _Output(record, str(plan), notes)


def _check(model: Model, args: argparse.Namespace) -> _Output:
    state = model._state
    try:
        variables = state.require_graph().visible
    except Incomplete as error:
        if isinstance(error, Misspelt) or args.data or args.cases:
            raise
        names = state.text.outline
        with_values = {*state.values, *names.written, *names.named_numbers}
        lacking = [name for name in (*names.inputs, *names.params) if name not in with_values]
        text = f"{args.model}: no mistake found so far, but the rest needs data: {error.message}"
        return _Output({"ok": True, "complete": False, "inputs": lacking}, text)

    from ppl.api.checking import validate  # which imports the compiler of densities

    validate(state, args.memory)
    text = f"{args.model}: ok, {plural(len(variables), 'variable')}"
    return _Output({"ok": True, "complete": True, "variables": variables}, text)


_HANDLERS = {"run": _run, "map": _map, "sample": _sample, "explain": _explain, "check": _check}
