"""`ppl draw`: a diagram, as a file or as DOT."""

from __future__ import annotations

import argparse

from ppl.api.diagrams import VIEWS
from ppl.cli.binding import add_model_options, add_order_option, bound_model
from ppl.cli.report import Report


def add_options(parser: argparse.ArgumentParser, command: str) -> None:
    add_model_options(parser, names=False)
    parser.epilog = "-o writes an .svg, .png, .pdf or .dot file. Without it, DOT goes to standard output."
    parser.add_argument("--view", choices=VIEWS, default="plates", help="what to draw (default plates)")
    parser.add_argument(
        "--observed", metavar="NAME", action="append", default=[], help="shade a variable that has no data yet"
    )
    add_order_option(parser)


def execute(command: str, args: argparse.Namespace) -> Report:
    model = bound_model(args)
    if args.view == "marginals" and not args.observed and not args.order:
        diagram = model.infer(seed=args.seed, memory=args.memory).draw(args.output)
    else:
        diagram = model.draw(args.output, args.view, observed=args.observed, order=args.order)
    record = {"view": args.view, "dot": diagram.dot, "warnings": []}
    text = "" if args.output else diagram.dot
    return Report(record, text, model._state.notes)
