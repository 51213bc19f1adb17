"""The command line. Results go to standard output, and everything else to standard error."""

from __future__ import annotations

import argparse
import contextlib
import dataclasses
import gc
import json
import os
import re
import sys
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NoReturn

from ppl.api.arguments import as_sampling
from ppl.api.models import Model, load
from ppl.data.arrays import from_words
from ppl.data.tables import read_array, read_table
from ppl.elaborate.definitions import Misspelt
from ppl.errors import DataError, Error, Incomplete, ModelError, ModelWarning, Unsupported, listing, plural
from ppl.infer.posteriors import EXACT
from ppl.render.records import marginal_record, to_csv, to_json
from ppl.render.text import show_marginals
from ppl.resources import extension, write_text

_COMMANDS = {
    "run": "answer the given names and queries, else the file's, else give every unknown's marginal",
    "map": "find the most probable values",
    "sample": "draw from the model, given any evidence, and write CSV",
    "explain": "show the plan and its cost, without running it",
    "check": "look for mistakes in the model and its data",
}


def _parser(command: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog=f"ppl {command}", description=_COMMANDS[command].capitalize() + ".", allow_abbrev=False
    )
    add = parser.add_argument
    add("model", metavar="MODEL", help="a .ppl or .bif file, which may be gzipped")
    if command != "check":
        add("names", metavar="NAME", nargs="*", default=[], help="a variable, a cell such as 'y[3]', or an expression")
    add(
        "--data",
        metavar="FILE",
        action="append",
        default=[],
        help="CSV or JSON; x=FILE binds it whole, and x=FILE:a..b some columns",
    )
    add("--cases", metavar="FILE", help="a table, each row of which is a case of the whole model")
    add("--shared", metavar="NAME", action="append", default=[], help="a variable that all cases share")
    add(
        "--given",
        metavar="NAME=VALUE",
        action="append",
        default=[],
        help="a number, a label, or an array such as [1, 0, null]",
    )
    add("--do", metavar="NAME=VALUE", action="append", default=[], help="an intervention")
    if command == "run":
        add("--query", metavar="'P(...)'", action="append", default=[], help="P(a = 1 | b = 0), or E(expr)")
        add("--method", default="auto", help="auto, nuts, or exact to fail rather than approximate")
        add("--draws", type=int, metavar="N", help="in each chain (default 1000), or in all if they are independent")
        add("--chains", type=int, metavar="N", help="for NUTS (default 4)")
        add("--warmup", type=int, metavar="N", help="for NUTS (default 1000)")
        add("--target-accept", type=float, metavar="P", help="for NUTS: nearer 1 takes smaller steps")
    if command in ("run", "explain"):
        add("--filter", metavar="INDEX", help="condition each step of this plate on the past only")
    if command == "sample":
        add("-n", "--draws", type=int, default=10, metavar="N", help="how many draws (default 10)")
    add("--seed", type=int, metavar="N", help="makes random results repeatable")
    add("--memory", metavar="SIZE", help="the budget, such as 8GB (default 4GB)")
    add("--json", action="store_true", help="write JSON")
    add("-o", "--output", metavar="FILE", type=Path, help="write the result to a file")
    return parser


def command() -> NoReturn:
    status = main()
    gc.freeze()  # or Python would spend a tenth of a second collecting what is about to vanish
    sys.exit(status)


def main(argv: Sequence[str] | None = None) -> int:
    top = argparse.ArgumentParser(
        prog="ppl",
        description="Probabilistic graphical models, written as on a blackboard.",
        epilog="\n".join(f"  {name:8} {text}" for name, text in _COMMANDS.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    top.add_argument("command", choices=_COMMANDS, help="`ppl COMMAND --help` lists its options")
    top.add_argument("rest", nargs=argparse.REMAINDER, metavar="MODEL ...")
    chosen = top.parse_args(argv)
    args = _parser(chosen.command).parse_intermixed_args(chosen.rest)
    args.json = args.json or args.output is not None and extension(args.output) == ".json"
    try:
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", ModelWarning)
            model = _bind(load(args.model), args)
            record, text = globals()[f"_{chosen.command}"](model, args)
        messages = list(dict.fromkeys([*(str(warning.message) for warning in caught), *record.get("warnings", ())]))
        for kind, message in [*(("note", note) for note in _notes(model)), *(("warning", x) for x in messages)]:
            print(f"{kind}: {message}", file=sys.stderr)
        if args.json:
            text = to_json(record if chosen.command == "sample" else record | {"warnings": messages})
        write_text(args.output, text.rstrip("\n") + "\n") if args.output else print(text.removesuffix("\n"), flush=True)
    except Error as error:
        print(f"error: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:  # the reader, such as `head`, has seen enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    return 0


def _bind(model: Model, args: argparse.Namespace) -> Model:
    if not model._state.text.statements:
        raise ModelError(f"{args.model} has no statements", hint="a model has lines such as `rain ~ Bernoulli(0.2)`")
    arrays = {}
    tables = []
    for item in args.data:
        found = None if Path(item).exists() else re.fullmatch(r"([^=]+)=(.+?)(?::([^:/\\]+?)\.\.([^:/\\]+))?", item)
        if found:
            arrays[found[1]] = read_array(Path(found[2]), (found[3], found[4]) if found[3] else None)
        else:
            tables.append(read_table(Path(item)))
    model = model._given_all(tables, arrays | _assignments(args.given, "--given"))
    model = model.cases(read_table(Path(args.cases)), args.shared) if args.cases else model
    return model.do(_assignments(args.do, "--do")) if args.do else model


def _assignments(items: Sequence[str], option: str) -> dict[str, Any]:
    values = {}
    for item in items:
        name, sign, text = (part.strip() for part in item.partition("="))
        if not name or not text:
            raise DataError(f"{option} takes NAME=VALUE, and `{item}` is not that", hint=f"write `{option} rain=1`")
        if name in values:
            raise DataError(f"{option} gives `{name}` twice", hint="remove one")
        values[name] = from_words([text], ())
        with contextlib.suppress(ValueError):
            values[name] = json.loads(text) if text[0] in '[{"' else values[name]
    return values


def _notes(model: Model) -> list[str]:
    state = model._state
    unfitted = [f"`{name}`" for name in state.text.outline.params if name not in state.values]
    keep = "keeps the value" if len(unfitted) == 1 else "keep the values"
    values = f"{listing(unfitted)} {keep} in the model: nothing is fitted"
    return [*state.notes, *(state.program.notes if state.program else ()), *[values] * bool(unfitted and state.program)]


def _run(model: Model, args: argparse.Namespace) -> tuple[dict[str, Any], str]:
    names, texts = args.names, args.query
    if not names and not texts:
        program = model._state.require()[0]
        names, texts = [name.removeprefix("`") for name in program.asked], list(program.questions)
    if texts and args.filter:
        raise ModelError(
            f"`{texts[0]}` is given all the evidence, and cannot be filtered", hint="name a variable instead"
        )
    sampler = {key: getattr(args, key) for key in ("draws", "chains", "warmup", "target_accept")}
    sampling = as_sampling(args.method, args.seed, sampler)
    measured = {text: model._measure(text, sampling, args.memory) for text in texts}
    messages = [message for _, _, own in measured.values() for message in own]
    methods, log_evidence = [method for _, method, _ in measured.values()], None
    marginals: Any = {}
    if names or not texts:
        marginals = model.infer(
            *names, method=args.method, seed=args.seed, filter=args.filter, memory=args.memory, **sampler
        )
        methods, log_evidence, messages = (
            [marginals.method, *methods],
            marginals.log_evidence,
            marginals.warnings + messages,
        )
    else:
        with contextlib.suppress(Unsupported):
            log_evidence = model.log_evidence(memory=args.memory)
    method = next((method for method in methods if method != EXACT), EXACT)
    exact, values = method == EXACT, {text: value for text, (value, _, _) in measured.items()}
    record = {"method": method, "exact": exact, "log_evidence": log_evidence, "warnings": messages}
    if args.json:
        return record | {
            "variables": {name: marginal_record(x) for name, x in marginals.items()},
            "queries": values,
        }, ""
    return record, show_marginals(marginals, method, exact, log_evidence, values)


def _map(model: Model, args: argparse.Namespace) -> tuple[dict[str, Any], str]:
    mode = model.map(*args.names, memory=args.memory)
    coords = {name: axes for name, axes in mode.coords.items() if axes}
    return {
        "method": mode.method,
        "exact": mode.exact,
        "log_prob": mode.log_prob,
        "values": mode,
        "coords": coords,
    }, mode.summary()


def _sample(model: Model, args: argparse.Namespace) -> tuple[dict[str, Any], str]:
    draws = model.sample(args.draws, args.seed, names=args.names, memory=args.memory)
    return (dict(draws), "") if args.json else ({}, to_csv(draws, draws.coords))


def _explain(model: Model, args: argparse.Namespace) -> tuple[dict[str, Any], str]:
    plan = model.explain(*args.names, filter=args.filter, memory=args.memory)
    return dataclasses.asdict(plan), str(plan)


def _check(model: Model, args: argparse.Namespace) -> tuple[dict[str, Any], str]:
    state, names = model._state, model._state.text.outline
    try:
        graph = state.require()[0].graph
    except Incomplete as error:
        needs = [
            name for name in (*names.inputs, *names.params) if name not in state.values and name not in names.written
        ]
        if isinstance(error, Misspelt) or args.data or args.cases:
            raise
        text = f"{args.model}: no mistake found so far, but the rest needs data: {error.message}"
        return {"ok": True, "complete": False, "inputs": needs}, text
    model._validate(args.memory)
    return {
        "ok": True,
        "complete": True,
        "variables": graph.visible,
    }, f"{args.model}: ok, {plural(len(graph.visible), 'variable')}"
