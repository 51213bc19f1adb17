"""Places in a source, the errors and warnings that users see, and the phrases that their messages share."""

from __future__ import annotations

import importlib
import inspect
import math
import traceback
import warnings
from collections.abc import Iterable
from types import FrameType
from typing import Any, NamedTuple

_WIDEST_EXCERPT = 100  # characters on each side of a span's start
#: Harmless stand-ins for the control characters, which a terminal would obey.
_CONTROLS = {code: " " if chr(code).isspace() else "\ufffd" for code in [*range(32), 127]}


class Source(NamedTuple):
    """A text that the user wrote, and the name to call it by."""

    name: str
    text: str


class Span(NamedTuple):
    """The characters `start:end` of a source. Lines and columns are counted from 1."""

    source: Source
    start: int
    end: int

    @property
    def line(self) -> int:
        return self.source.text.count("\n", 0, self.start) + 1

    @property
    def line_start(self) -> int:
        """The place in the text at which the span's first line starts."""
        return self.source.text.rfind("\n", 0, self.start) + 1

    @property
    def column(self) -> int:
        return self.start - self.line_start + 1

    @property
    def text(self) -> str:
        return self.source.text[self.start : self.end]

    def to(self, other: Span) -> Span:
        """The span from the start of this one to the end of another."""
        return Span(self.source, self.start, other.end)

    def __str__(self) -> str:
        return f"{self.source.name}:{self.line}:{self.column}"

    def excerpt(self) -> str:
        """The span's first line, with carets under the span."""
        text = self.source.text
        before = text[self.line_start : self.start].lstrip()
        after = text[self.start :].partition("\n")[0].rstrip()
        if len(before) > _WIDEST_EXCERPT:
            before = "..." + before[-_WIDEST_EXCERPT // 2 :]
        if len(after) > _WIDEST_EXCERPT:
            after = after[:_WIDEST_EXCERPT] + "..."
        line = (before + after).translate(_CONTROLS)
        width = min(self.end - self.start, len(after))
        carets = " " * len(before) + "^" * max(1, width)
        return f"    {line}\n    {carets}"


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
        self.message = message
        self.span = span
        self.hint = hint
        #: Other places that bear on it, each after a few words that say how.
        self.also = tuple(also)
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
        parts = []
        for message, span in [(self.message, self.span), *self.also]:
            if span:
                parts += [f"{span}: {message}", span.excerpt()]
            else:
                parts.append(message)
        if self.hint:
            parts.append(f"hint: {self.hint}")
        return "\n".join(parts)

    def _render_traceback_(self) -> list[str]:
        """What IPython shows: the user's own calls and the message, without the calls inside ppl."""
        users_frames = [
            (frame, line)
            for frame, line in traceback.walk_tb(self.__traceback__)
            if _library_of(frame) not in ("ppl", "IPython", "contextlib")
        ]
        lines = []
        for call in traceback.StackSummary.extract(iter(users_frames)):
            place = f"line {call.lineno}"
            if call.name != "<module>":
                place += f" of {call.name}"
            if "get_ipython()" not in (call.line or ""):  # which stands for a magic
                lines.append(f"{place}: {call.line}")
        lines.append(f"{type(self).__name__}: {self}")
        return lines + getattr(self, "__notes__", [])


class ModelError(Error):
    """The text of a model or a query is wrong."""


class Incomplete(ModelError):
    """The model lacks something that more data could still supply."""


class DataError(Error):
    """Data does not fit the model, or cannot be read."""


class MissingInput(DataError):
    """A line reads a cell of an input that has no value."""


class ImpossibleEvidence(Error):
    """The evidence has probability zero."""


class TooLarge(Error):
    """The work would pass the memory budget or another stated limit."""


class Intractable(TooLarge):
    """The work is so large that no budget would do."""


class Unsupported(Error):
    """The request has a meaning, but no method that ppl has can answer it."""


class Unreliable(Error):
    """No method that "auto" tried gave an estimate that passes its checks.

    `result` is the attempt: what the call would have returned. It is for finding the cause, and is no answer.
    """

    result: Any = None


class ModelWarning(UserWarning):
    """An answer is approximate, or the model may not say what its author meant."""


def warn(messages: Iterable[str], category: type[Warning] = ModelWarning) -> None:
    """Give some warnings, each of which points at the line from which the user called ppl."""
    for message in messages:
        level = 1
        frame = inspect.currentframe()
        while frame is not None and _library_of(frame) == "ppl":
            level += 1
            frame = frame.f_back
        warnings.warn(message, category, stacklevel=level)


def _library_of(frame: FrameType) -> str:
    """The top-level package or module whose code a frame runs."""
    module = frame.f_globals.get("__package__") or frame.f_globals.get("__name__", "")
    return module.partition(".")[0]


def optional(module: str, extra: str, purpose: str) -> Any:
    """Import a library that comes with one of the extras in pyproject.toml, or say how to install it."""
    library = module.partition(".")[0]
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        lacking = (error.name or "").partition(".")[0]
        if lacking != library:
            raise
        hint = f'run `pip install "tilde-ppl[{extra}]"`'
        raise Unsupported(f"{purpose} needs {library}, which is not installed", hint=hint) from None


# Phrases for messages


def nearest(word: Any, candidates: Iterable[Any], cutoff: float = 0.7) -> Any:
    """The candidate that `word` is most probably a misspelling of, or None."""
    import difflib  # only a mistake needs it

    by_spelling = {str(candidate).casefold(): candidate for candidate in candidates if candidate != word}
    matches = difflib.get_close_matches(str(word).casefold(), by_spelling, n=1, cutoff=cutoff)
    return by_spelling[matches[0]] if matches else None


def did_you_mean(word: str, candidates: Iterable[str]) -> str | None:
    """A hint that names the `nearest` candidate, if one is near."""
    match = nearest(word, candidates)
    return None if match is None else f"did you mean `{match}`?"


def listing(items: Iterable[str], most: int = 8, joiner: str = "and") -> str:
    """Items as a phrase: "a, b and c". Past `most` of them, it ends as in "and 5 more"."""
    words = list(items)
    if len(words) > most:
        left_out = len(words) - most + 1
        words = [*words[: most - 1], f"{left_out:,} more"]
    if len(words) < 2:
        return "".join(words)
    *others, last = words
    return f"{', '.join(others)} {joiner} {last}"


def quoted(names: Iterable[Any]) -> str:
    """Names as a phrase: "`a` and `b`"."""
    return listing(f"`{name}`" for name in names)


def as_written(name: str) -> str:
    """A name without the backticks and the suffix by which ppl sets its own names apart."""
    return name.strip("`").partition("`")[0]


def plural(count: int, noun: str, nouns: str = "") -> str:
    """A count with its noun: "1 row", "2 rows". `nouns` is for a plural that is not made with an s."""
    if count == 1:
        return f"{count} {noun}"
    return f"{count:,} {nouns or noun + 's'}"


def show_count(count: int) -> str:
    """A count in full or, if it is vast, as a power of ten."""
    if count < 10**12:
        return f"{count:,}"
    return f"about 10^{math.floor(math.log10(count))}"


def show_bytes(count: float) -> str:
    """A size to three digits, in the unit that suits it."""
    for unit in ("bytes", "kB", "MB", "GB", "TB"):
        if count < 999.5:
            return f"{count:.3g} {unit}"
        count /= 1000
    return f"{count * 1e15:.1e} bytes"
