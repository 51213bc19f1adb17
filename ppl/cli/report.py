"""What a command has to say, and how that is written out."""

from __future__ import annotations

import itertools
import sys
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from ppl.cli.spool import json_pieces
from ppl.errors import DataError
from ppl.runtime.resources import write_bytes


class Report(NamedTuple):
    #: The result for programs and for people. Only the one that is asked for need be filled in.
    record: dict[str, Any]
    #: A long text comes in pieces, which end with its last line break.
    text: str | Iterator[str]
    notes: Sequence[str] = ()
    #: Where it goes, if not to standard output.
    path: Path | None = None


def write_report(report: Report, caught: Sequence[str], as_json: bool) -> None:
    """A record with the key "warnings" gains those that were `caught` on the way."""
    record = report.record
    messages = list(dict.fromkeys(caught))
    if isinstance(record.get("warnings"), list):
        messages = list(dict.fromkeys([*caught, *record["warnings"]]))
        record = {**record, "warnings": messages}
    for note in report.notes:
        print(f"note: {note}", file=sys.stderr)
    for message in messages:
        print(f"warning: {message}", file=sys.stderr)

    pieces = itertools.chain(json_pieces(record), ["\n"]) if as_json else _text_pieces(report)
    if report.path:
        write_bytes(report.path, map(str.encode, pieces))
    else:
        _print(pieces)


def _print(pieces: Iterable[str]) -> None:
    try:
        sys.stdout.writelines(pieces)
        sys.stdout.flush()
    except BrokenPipeError:  # the reader has seen enough, which is no fault
        raise
    except OSError as error:
        raise DataError(f"cannot write the output: {error.strerror}") from None


def _text_pieces(report: Report) -> Iterable[str]:
    """The text, which ends with a line break. An empty one prints nothing."""
    if not isinstance(report.text, str):
        return report.text
    if report.path:
        return [report.text.rstrip("\n") + "\n"]
    if not report.text:
        return []
    return [report.text.removesuffix("\n") + "\n"]
