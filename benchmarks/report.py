"""Tables of results as Markdown, and their places in the manual."""

from __future__ import annotations

import re
import statistics
from collections.abc import Iterable, Iterator
from pathlib import Path

from benchmarks.timing import Row

PAGE = Path(__file__).parent.parent / "docs" / "benchmarks.md"


def table(name: str, rows: Iterable[Row]) -> Iterator[str]:
    """Its lines, each as soon as it has been measured, and then a summary of each group of three rows or more."""
    yield f"| {name} | ppl, ms | peer, ms | peer's best | ratio | answers differ by |"
    yield "| --- | ---: | ---: | --- | ---: | --- |"
    groups: dict[str, list[float]] = {}
    for row in rows:
        theirs = row.failure if row.theirs is None else _milliseconds(row.theirs)
        ratio = "" if row.ratio is None else _ratio(row.ratio)
        yield f"| {row.work} | {_milliseconds(row.ours)} | {theirs} | {row.peer} | {ratio} | {row.agreement} |"
        groups.setdefault(row.group, []).extend([row.ratio] if row.ratio else [])
    for group, ratios in groups.items():
        if len(ratios) > 2:
            yield f"\n{group}Geometric mean {_ratio(statistics.geometric_mean(ratios))}, least {_ratio(min(ratios))}."


def _ratio(ratio: float) -> str:
    return f"{ratio:,.1f}" if ratio >= 1 else f"{ratio:.2f}"


def _milliseconds(seconds: float) -> str:
    return f"{seconds * 1e3:,.0f}" if seconds >= 0.1 else f"{seconds * 1e3:.3g}"


def rewritten(page: str, name: str, lines: Iterable[str]) -> str:
    """The page with new lines between `<!-- name -->` and the next `<!-- end -->`."""
    place = re.search(rf"<!-- {re.escape(name)} -->\n(.*?)<!-- end -->", page, re.S)
    if place is None:
        raise SystemExit(f"{PAGE.name} has no place marked `<!-- {name} -->`")
    return page[: place.start(1)] + "\n" + "\n".join(lines) + "\n\n" + page[place.end(1) :]
