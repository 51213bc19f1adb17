"""Warnings, as values. Each is its own text, and its class says what kind it is.

A result lists all of its warnings. `infer` also issues them as Python warnings, except for each `Caveat`. Under "auto"
a result that has a `Failure` is not returned: `vouching.py` raises it, inside `Unreliable`.
"""

from __future__ import annotations

import importlib.util
from collections.abc import Iterable, Sequence

import numpy as np

from ppl.errors import Error, Intractable, TooLarge, listing, plural

#: A sampler passes if its draws are worth this many independent ones, and fails if they are worth fewer than that.
PASSING_ESS = 400
FAILING_ESS = 100

_ROWS_SHOWN = 6


class Caveat(str):
    """What is a matter of course for the method, such as that loopy belief propagation is approximate."""


class FromIndependentDraws(Caveat):
    """An answer is estimated from draws, though those are exact."""


class MassMayBeMissed(str):
    """The draws may leave out a part of the posterior. They still describe the rest, but give no evidence."""


class Failure(str):
    """The checks reject the answer. The text gives the cause and, after a semicolon, what to try."""


class ChainsDisagree(Failure):
    """Markov chains have not mixed."""


class ChainsApart(ChainsDisagree):
    """Markov chains have found separate regions, and cannot tell how much of the posterior lies in each."""


class PeaksUnweighed(Failure):
    """Separate peaks are known, and have not got their masses. Another method could pass only by missing one."""


class WeightsCollapsed(Failure):
    """A few weighted draws hold nearly all the weight."""


class HeavyTail(Failure):
    """A mean rests on a few huge draws. Another method could pass only by missing those."""


class BrokenValues(Failure):
    """In some cases, the values that a search for the mode ended with are impossible, and so are not given."""


class ImpossibleRows(Caveat):
    """The evidence is impossible in some cases. It knows its rows, so that several blocks' can be put together."""

    rows: np.ndarray

    @classmethod
    def at(cls, rows: np.ndarray) -> ImpossibleRows:
        warning = cls(impossible_wording(len(rows), rows[:_ROWS_SHOWN].tolist()))
        warning.rows = rows
        return warning


def impossible_wording(count: int, first_rows: Sequence[int]) -> str:
    shown = [str(row) for row in first_rows]
    if count > _ROWS_SHOWN:
        shown[_ROWS_SHOWN - 1 :] = [f"{count - _ROWS_SHOWN + 1:,} more"]
    where = f"{plural(count, 'case')} (counting from 0: {listing(shown)})"
    return f"the evidence is impossible in {where}, whose results are left empty"


def not_exact(source: str, refusal: Error) -> str:
    """Say why an answer is an estimate. It is more than a caveat if a larger budget would have made it exact."""
    text = f"these are estimates from {source}, and not exact: {refusal.message}"
    return text if is_past_budget(refusal) else Caveat(text)


def may_not_be_best(source: str, refusal: Error) -> str:
    """Say why some values are only a guess at the mode."""
    text = f"these values come from {source}, and may not be the most probable: {refusal.message}"
    advice = advice_on_toulbar2()
    return f"{text}; {advice}" if advice else text


def advice_on_toulbar2() -> str | None:
    """Say how to get the library that searches for hard modes, unless it is installed."""
    if importlib.util.find_spec("pytoulbar2") is not None:
        return None
    return 'for hard modes, install pytoulbar2 with `pip install "tilde-ppl[toulbar2]"`'


def is_past_budget(refusal: Error | None) -> bool:
    """Whether a larger budget might have given an exact answer."""
    return isinstance(refusal, TooLarge) and not isinstance(refusal, Intractable)


def alarms(warnings: Iterable[str]) -> list[str]:
    """The warnings that must not be missed."""
    return [warning for warning in warnings if not isinstance(warning, Caveat)]


def failures(warnings: Iterable[str]) -> list[str]:
    """The warnings by which the checks reject an answer."""
    return [warning for warning in warnings if isinstance(warning, Failure)]


def interrupted(how_far: str, warnings: Iterable[str]) -> list[str]:
    """The warnings of a run that Ctrl-C has stopped. The user wants its draws as they are, so none is a failure."""
    mild = [str(warning) if isinstance(warning, Failure) else warning for warning in warnings]
    return [f"sampling was interrupted {how_far}", *mild]
