"""Warnings, as values. Each is its own text, and its class says what kind it is.

A result lists all of its warnings. `infer` also issues them as Python warnings, except for each `Caveat`.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence

import numpy as np

from ppl.errors import Error, TooLarge, listing, plural

_ROWS_SHOWN = 6


class Caveat(str):
    """What is a matter of course for the method, such as that loopy belief propagation is approximate."""


class FromIndependentDraws(Caveat):
    """An answer is estimated from draws, though those are exact."""


class Failure(str):
    """The checks reject the answer. The text gives the cause and, after a semicolon, what to try."""


class ChainsDisagree(str):
    """Markov chains have not mixed."""


class WeightsCollapsed(str):
    """A few weighted draws hold nearly all the weight."""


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
    return text if isinstance(refusal, TooLarge) else Caveat(text)


def alarms(warnings: Iterable[str]) -> list[str]:
    """The warnings that must not be missed."""
    return [warning for warning in warnings if not isinstance(warning, Caveat)]
