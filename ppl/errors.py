"""Source positions, and the errors and warnings that users see."""

from __future__ import annotations

import difflib
import importlib
import itertools
import math
import sys
import traceback
import warnings
from collections.abc import Iterable
from typing import Any, NamedTuple

_WIDEST_EXCERPT = 100
_CONTROLS = {n: " " if chr(n).isspace() else "\ufffd" for n in [*range(32), 127]}  # which a terminal would obey


class Source(NamedTuple):
    """A text that the user wrote, and the name to call it by."""

    name: str
    text: str


class Span(NamedTuple):
    """The characters `start:end` of a source."""

    source: Source
    start: int
    end: int

    @property
    def line(self) -> int:
        return self.source.text.count("\n", 0, self.start) + 1

    @property
    def column(self) -> int:
        return self.start - self.source.text.rfind("\n", 0, self.start)

    @property
    def text(self) -> str:
        return self.source.text[self.start : self.end]

    def to(self, other: Span) -> Span:
        return Span(self.source, self.start, other.end)

    def __str__(self) -> str:
        return f"{self.source.name}:{self.line}:{self.column}"

    def excerpt(self) -> str:
        """The span's first line, with carets under the span."""
        before = self.source.text[self.start - self.column + 1 : self.start].lstrip()
        after = self.source.text[self.start :].partition("\n")[0].rstrip()
        if len(before) > _WIDEST_EXCERPT:
            before = "..." + before[-_WIDEST_EXCERPT // 2 :]
        if len(after) > _WIDEST_EXCERPT:
            after = after[:_WIDEST_EXCERPT] + "..."
        carets = "^" * max(1, min(self.end - self.start, len(after)))
        return f"    {(before + after).translate(_CONTROLS)}\n    {' ' * len(before)}{carets}"


class Error(Exception):
    """A fault in a model, its data or a query.

    `file`, `line` and `column` say where it is, and are None for a fault that has no place in a text.
    """

    def __init__(
        self,
        message: str,
        span: Span | None = None,
        hint: str | None = None,
        also: Iterable[tuple[str, Span | None]] = (),
    ) -> None:
        self.message, self.span, self.hint, self.also = message, span, hint, tuple(also)
        super().__init__(message, span, hint, self.also)

    @property
    def file(self) -> str | None:
        return self.span.source.name if self.span else None

    @property
    def line(self) -> int | None:
        return self.span.line if self.span else None

    @property
    def column(self) -> int | None:
        return self.span.column if self.span else None

    def __str__(self) -> str:
        parts = [
            f"{span}: {message}\n{span.excerpt()}" if span else message
            for message, span in ((self.message, self.span), *self.also)
        ]
        return "\n".join(parts + [f"hint: {self.hint}"] * bool(self.hint))

    def _render_traceback_(self) -> list[str]:
        """What IPython shows: the user's own calls and the message, without the calls inside ppl."""
        import traceback

        calls = traceback.StackSummary.extract(
            (frame, line)
            for frame, line in traceback.walk_tb(self.__traceback__)
            if frame.f_globals.get("__name__", "").partition(".")[0] not in ("ppl", "IPython", "contextlib")
        )
        shown = [f"line {x.lineno}{f' of {x.name}' * (x.name != '<module>')}: {x.line}" for x in calls]
        shown = [line for line in shown if "get_ipython()" not in line]  # which stands for a magic
        return [*shown, f"{type(self).__name__}: {self}", *getattr(self, "__notes__", ())]


class ModelError(Error):
    """The text of a model or a query is wrong."""


class Incomplete(ModelError):
    """The model lacks something that more data could still supply."""


class DataError(Error):
    """Data does not fit the model, or cannot be read."""


class ImpossibleEvidence(Error):
    """The evidence has probability zero."""


class TooLarge(Error):
    """The work would pass the memory budget or another stated limit."""


class Unsupported(Error):
    """The request has a meaning, but no method that ppl has can answer it."""


class ModelWarning(UserWarning):
    """An answer is approximate, or the model may not say what its author meant."""


def warn(messages: Iterable[str], category: type[Warning] = ModelWarning) -> None:
    """Each points at the line from which the user called ppl."""
    for message in messages:
        packages = [frame.f_globals.get("__package__") or "" for frame, _ in traceback.walk_stack(sys._getframe())]
        inside = itertools.takewhile(lambda package: package.partition(".")[0] == "ppl", packages)
        warnings.warn(message, category, stacklevel=len(list(inside)) + 1)


def optional(module: str, extra: str, purpose: str) -> Any:
    """Import a library that comes with one of the extras in pyproject.toml, or say how to install it."""
    library = module.partition(".")[0]
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        if (error.name or "").partition(".")[0] != library:
            raise
        hint = f'run `pip install "tilde-ppl[{extra}]"`'
        raise Unsupported(f"{purpose} needs {library}, which is not installed", hint=hint) from None


def nearest(word: Any, candidates: Iterable[Any], cutoff: float = 0.7) -> Any:
    """The candidate that `word` is most probably a misspelling of, or None."""
    spelled = {str(candidate).casefold(): candidate for candidate in candidates if candidate != word}
    matches = difflib.get_close_matches(str(word).casefold(), spelled, 1, cutoff)
    return spelled[matches[0]] if matches else None


def did_you_mean(word: str, candidates: Iterable[str]) -> str | None:
    match = nearest(word, candidates)
    return None if match is None else f"did you mean `{match}`?"


def listing(items: Iterable[str], most: int = 8, joiner: str = "and") -> str:
    """Items as a phrase: "a, b and c"."""
    words = list(items)
    if len(words) > most:
        words = [*words[: most - 1], f"{len(words) - most + 1:,} more"]
    return f" {joiner} ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))


def quoted(names: Iterable[Any]) -> str:
    """Names as a phrase: "`a` and `b`"."""
    return listing(f"`{name}`" for name in names)


def as_written(name: str) -> str:
    """A name without the backticks and the suffix by which ppl sets its own names apart."""
    return name.strip("`").partition("`")[0]


def plural(count: int, noun: str, nouns: str = "") -> str:
    return f"{count:,} {noun if count == 1 else nouns or noun + 's'}"


def show_count(count: int) -> str:
    return f"{count:,}" if count < 10**12 else f"about 10^{math.floor(math.log10(count))}"


def show_bytes(count: float) -> str:
    for unit in ("bytes", "kB", "MB", "GB", "TB"):
        if count < 999.5:
            return f"{count:.3g} {unit}"
        count /= 1000
    return f"{count * 1e15:.1e} bytes"
