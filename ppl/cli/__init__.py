"""The command line. Results go to standard output, and everything else to standard error.

Each command has a module with `add_options` and `execute`, which gives a `report.Report`.

    commands           questions (with answers and streaming), fitting, predicting (with bases), learning, drawing,
                       converting
    shared options     binding (the model and its data), files (how a data file is read), saving (`--save`)
    output             report, spool
    Ctrl-C             interrupts
"""

from __future__ import annotations

import argparse
import importlib
import io
import os
import sys
import warnings
from collections.abc import Sequence
from types import ModuleType
from typing import NamedTuple, NoReturn

from ppl.cli.interrupts import INTERRUPTED, watch_for_interrupts
from ppl.cli.report import write_report
from ppl.errors import Error, ModelWarning, Unreliable
from ppl.infer.vouching import WHERE_THE_ATTEMPT_IS, vouched
from ppl.runtime.guards import guarded
from ppl.runtime.resources import without_collecting

_FAILED = 2  # the exit status


class _Command(NamedTuple):
    #: Only the module of the command that runs is imported.
    module: str
    purpose: str
    #: Whether it has a flag for each option that the methods of inference declare.
    takes_method_options: bool = False


_COMMANDS = {
    "run": _Command(
        "questions", "answer the given names and queries, else the file's, else give every unknown's marginal", True
    ),
    "map": _Command("questions", "find the most probable values", True),
    "sample": _Command("questions", "draw from the model, given any evidence, and write CSV"),
    "explain": _Command("questions", "show the plan and its cost, or with --steps the working", True),
    "check": _Command("questions", "look for mistakes in the model and its data"),
    "fit": _Command("fitting", "estimate the parameters and tables from data; -o writes the fitted model"),
    "predict": _Command("predicting", "predict for new data, from a saved posterior or a fitted model"),
    "learn": _Command("learning", "learn a graph and its parameters from a table"),
    "draw": _Command("drawing", "draw a diagram: plates, or the graph of the cells"),
    "convert": _Command("converting", "write a model in another file format"),
}


def command() -> NoReturn:
    """The program `ppl`."""
    watch_for_interrupts()
    status = main()
    try:
        for stream in filter(None, (sys.stdout, sys.stderr)):
            stream.flush()
    except OSError:
        if not status:
            sys.exit(status)  # Python's own exit reports that output was lost
    # An ordinary exit would free every object in turn, and wait for threads that Ctrl-C has left inside a kernel.
    os._exit(status)


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command, and give its exit status."""
    _set_up_output()
    chosen = _top_parser().parse_args(argv)
    with without_collecting():
        module = importlib.import_module(f"ppl.cli.{_COMMANDS[chosen.command].module}")
    args = _parse_options(module, chosen.command, chosen.rest)
    try:
        _execute(module, chosen.command, args)
    except Error as error:
        print(f"error: {error}", file=sys.stderr)
        return _FAILED
    except KeyboardInterrupt:
        return INTERRUPTED
    except BrokenPipeError:  # the reader, such as `head`, has seen enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    return 0


def _execute(module: ModuleType, name: str, args: argparse.Namespace) -> None:
    """Run a command, and write its report. An estimate that has failed its checks is written only with `--attempt`."""
    shows_attempt = getattr(args, "attempt", False)

    def run() -> None:
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", ModelWarning)
            report = guarded(module.execute)(name, args)
        messages = [str(warning.message) for warning in caught]
        guarded(write_report)(report, messages, getattr(args, "json", False))

    if shows_attempt:
        return vouched(run)()
    try:
        return run()
    except Unreliable as error:
        remedies = [remedy for remedy in (error.hint or "").split("; ") if remedy not in ("", WHERE_THE_ATTEMPT_IS)]
        error.hint = "; ".join([*remedies, "`--attempt` shows the attempt"])
        raise


def _top_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="ppl",
        description="Probabilistic graphical models, written as on a blackboard.",
        epilog="\n".join(f"  {name:8} {command.purpose}" for name, command in _COMMANDS.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("command", choices=_COMMANDS, help="`ppl COMMAND --help` lists its options")
    parser.add_argument("rest", nargs=argparse.REMAINDER, metavar="MODEL ...")
    return parser


def _parse_options(module: ModuleType, name: str, words: Sequence[str]) -> argparse.Namespace:
    """Adding the methods' own flags imports every method, so it is done only for help, or if words are left over."""
    command = _COMMANDS[name]
    description = command.purpose.capitalize() + "."
    parser = argparse.ArgumentParser(prog=f"ppl {name}", description=description, allow_abbrev=False)
    module.add_options(parser, name)
    if "-h" not in words and "--help" not in words:
        args, left_over = parser.parse_known_intermixed_args(words)
        if not left_over:
            return args
    if command.takes_method_options:
        module.add_method_options(parser, name)
    return parser.parse_intermixed_args(words)


def _set_up_output() -> None:
    """Write UTF-8 to a file or a pipe, so that ppl can read it back. A terminal gets escapes for what it lacks."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            encoding = stream.encoding if stream.isatty() else "utf-8"
            stream.reconfigure(encoding=encoding, errors="backslashreplace")
