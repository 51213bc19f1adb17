"""The `Working` that `steps=True` gives. The code that works it out is imported only when that is asked for."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Any

from ppl.api import stored
from ppl.errors import ModelError, did_you_mean, listing

if TYPE_CHECKING:
    from ppl.working.sheet import Section

#: The kinds of working that can be asked for by name.
KINDS = ("elimination", "junction-tree", "map")


@dataclass(frozen=True, repr=False)
class Working:
    """What a student would write by hand. It prints as text, and a notebook typesets it."""

    text: str
    #: With the mathematics in LaTeX.
    markdown: str
    #: For programs: each section's title and blocks, with the numbers in full.
    sections: list[dict[str, Any]]

    def __repr__(self) -> str:
        return self.text

    def _repr_markdown_(self) -> str:
        return self.markdown

    def __reduce__(self) -> tuple[Any, ...]:
        return stored.reduced("working", working=asdict(self))

    @classmethod
    def _from_record(cls, record: stored.Record) -> Working:
        return cls(**record["working"])


def as_working(sections: Sequence[Section]) -> Working:
    from ppl.working import writing

    return Working(writing.as_text(sections), writing.as_markdown(sections), writing.as_records(sections))


def as_kind(steps: Any) -> str | None:
    """The kind of working that `steps` names, or None if it is just true or false."""
    if steps in (True, False, None):
        return None
    if steps not in KINDS:
        kinds = listing((f'"{kind}"' for kind in KINDS), joiner="or")
        hint = did_you_mean(str(steps), KINDS) or f"use True, or {kinds}"
        raise ModelError(f"there is no kind of working called {steps!r}", hint=hint)
    return steps
