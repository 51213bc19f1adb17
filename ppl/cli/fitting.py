"""`ppl fit`: estimate a model's parameters, and report or save them."""

from __future__ import annotations

import argparse
import contextlib
from typing import Any

from ppl.api.fits import Fit, Penalty
from ppl.cli.binding import add_init_option, add_model_options, assignments, bound_model
from ppl.cli.report import Report
from ppl.errors import ModelError, TooLarge
from ppl.formats.extensions import format_of
from ppl.runtime.resources import extension

_PENALTIES = {
    "pseudocount": "add this count to each cell of each table",
    "l1": "subtract this times the size of each unbounded parameter",
    "l2": "subtract half this times the square of each unbounded parameter",
}
#: The flags that are keywords of `Model.fit`, which has their defaults.
_KEYWORDS = ("seed", "memory", "restarts", "max_iterations", "tolerance", "floor", "likelihood", "steps")


def add_options(parser: argparse.ArgumentParser, command: str) -> None:
    add_model_options(parser, names=False, fit=False)
    add = parser.add_argument
    add("names", metavar="NAME", nargs="*", default=[], help="a parameter, or a variable whose table is meant")
    for name, words in _PENALTIES.items():
        add(f"--{name}", metavar="[NAME=]X", action="append", default=[], help=words)
    add_init_option(parser)
    add("--restarts", type=int, metavar="N", help="how many starts to search from (default 10 with hidden variables)")
    add("--max-iterations", type=int, metavar="N", help="of each search (default 5000)")
    add("--tolerance", type=float, metavar="X", help="stop once less than this share is left to gain (default 1e-11)")
    add("--floor", type=float, metavar="X", help="the least variance, as a share of the data's (default: none)")
    add("--likelihood", choices=["auto", "exact", "pseudo"], help="of a field (default: exact, if that is affordable)")
    add("--steps", action="store_true", help="show the working: the counts, or EM's expected counts and new values")


def execute(command: str, args: argparse.Namespace) -> Report:
    """`-o` names the fitted model's file or, if it ends in .json, the report's."""
    report_path = None
    model_path = None
    if args.output is not None and extension(args.output) == ".json":
        report_path = args.output
        args.json = True
    elif args.output is not None:
        model_path = args.output
        format_of(model_path)  # refuse a file that cannot be written before the work, and not after

    keywords = {key: value for key, value in vars(args).items() if key in _KEYWORDS and value is not None}
    for kind in _PENALTIES:
        keywords[kind] = _penalty(kind, getattr(args, kind))
    fit = bound_model(args).fit(*args.names, init=assignments(args.init, "--init"), **keywords)
    if model_path is not None:
        fit.save(model_path)

    if args.json:
        return Report(_record(fit), "", fit.notes, report_path)
    not_in_summary = [note for note in fit.notes if note not in fit._outcome.ties]
    return Report({}, repr(fit), not_in_summary)


def _record(fit: Fit[Any]) -> dict[str, Any]:
    params = {}
    for name, value in fit.params.items():
        params[name] = {"value": value, "coords": fit.coords[name], "method": fit.methods.get(name)}
    with contextlib.suppress(TooLarge):
        for name, errors in fit.standard_errors.items():
            params[name]["standard_error"] = errors
    record: dict[str, Any] = {
        "method": fit.method,
        "exact": fit.exact,
        "converged": fit.converged,
        "log_likelihood": fit.log_likelihood,
        "aic": fit.aic,
        "bic": fit.bic,
        "degrees_of_freedom": fit.degrees_of_freedom,
        "observations": fit.observations,
        "history": fit.history,
        "warnings": fit.warnings,
        "notes": fit.notes,
        "params": params,
    }
    with contextlib.suppress(TooLarge):
        for name, modes in fit.effects.items():
            effect = {"value": modes, "sd": fit.effect_sds[name], "coords": fit.effects.coords[name]}
            record.setdefault("effects", {})[name] = effect
    if fit.steps is not None:
        record["steps"] = fit.steps.sections
    return record


def _penalty(option: str, items: list[str]) -> Penalty:
    """One number for all the parameters, or one for each of some names."""
    sizes = {}
    for item in items:
        name, _, size = item.rpartition("=")
        try:
            sizes[name.strip()] = float(size)
        except ValueError:
            raise ModelError(f"--{option} takes a number or NAME=NUMBER, and `{item}` is neither") from None
    is_for_all = "" in sizes
    if len(sizes) < len(items) or (is_for_all and len(sizes) > 1):
        raise ModelError(f"--{option} is given twice for one parameter", hint="give one number, or one for each name")
    return sizes[""] if is_for_all else sizes
