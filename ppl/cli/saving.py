"""`--save`, whose file is checked before the work begins."""

from __future__ import annotations

import argparse
import os
from collections.abc import Iterable
from pathlib import Path

from ppl.api.state import State
from ppl.cli.binding import data_files
from ppl.errors import DataError


def add_save_option(parser: argparse.ArgumentParser, what: str) -> None:
    parser.add_argument("--save", metavar="FILE", type=Path, help=f"keep the {what} in a file, such as post.npz")


def check_save(args: argparse.Namespace) -> None:
    """Refuse a file that could not be written, or that would replace one which the command reads or writes."""
    if args.save is None:
        return
    path = Path(os.path.realpath(args.save))
    if os.path.isdir(path):
        raise DataError(f"cannot write {args.save}: it is a folder", hint=f"write `--save {args.save / 'post.npz'}`")
    if not os.path.isdir(path.parent):
        raise DataError(f"cannot write {args.save}: there is no folder {args.save.parent}")
    needed = [path, path.parent] if os.path.isfile(path) else [path if os.path.exists(path) else path.parent]
    if not all(os.access(place, os.W_OK) for place in needed):
        raise DataError(f"cannot write {args.save}: permission denied")

    refuse_to_replace("--save", args.save, [args.model, *data_files(args)])
    if args.output is not None and _is_same_file(args.save, args.output):
        raise DataError(f"`--save` and `-o` both name {args.save}", hint="give each a file of its own")


def check_save_beside_imports(args: argparse.Namespace, state: State) -> None:
    """The files that a model imports are known only once it has been loaded."""
    if args.save is not None:
        refuse_to_replace("--save", args.save, {line.span.source.name for line in state.text.statements})


def refuse_to_replace(flag: str, path: Path, inputs: Iterable[str | Path]) -> None:
    for file in inputs:
        if os.path.isfile(file) and _is_same_file(path, file):
            raise DataError(f"`{flag}` would replace {file}, which this command reads", hint="name another file")


def _is_same_file(first: str | Path, second: str | Path) -> bool:
    if os.path.exists(first) and os.path.exists(second):
        return os.path.samefile(first, second)
    return os.path.realpath(first) == os.path.realpath(second)
