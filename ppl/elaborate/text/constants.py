"""The name `pi`, which is 3.14159... in one model and a vector of weights in the next.

It is an input like any other, but for one thing: while no data gives it, it has the number as its value. If the model
then makes no sense, the data has probably not been given yet.
"""

from __future__ import annotations

import math
from collections.abc import Iterable

from ppl.errors import DataError, Error, Incomplete, Span
from ppl.syntax import tree as t

#: The numbers that have names, unless the user has those names too.
NAMED_NUMBERS = {"pi": math.pi}


class _IncompleteData(Incomplete, DataError):
    """Data does not fit the model as it stands, but more data could make it fit."""


def users_own(nodes: Iterable[t.Node]) -> set[str]:
    """The names whose uses show them to be arrays or probabilities, as `pi[k]` and `1 - pi` do."""
    names = set()
    for node in nodes:
        match node:
            case t.Subscript(base=t.Name(id=name)):
                names.add(name)
            case t.Chain(operands=(t.Number(value=1), t.Name(id=name), *_), operators=("-", *_)):
                names.add(name)
    return names


def as_lack_of_data(error: Error, name: str, first_use: Span) -> Incomplete:
    """The same error, as one that data for a name which was read as a number could still mend."""
    reading = f"no data gives `{name}`, so it was read as the number {NAMED_NUMBERS[name]:g}"
    hint = f"if `{name}` is your own, define it or give it as data"
    if error.hint and f"`{name}`" not in error.hint:
        hint += f"; otherwise, {error.hint}"
    place = None if first_use == error.span else first_use
    kind = _IncompleteData if isinstance(error, DataError) else Incomplete
    return kind(error.message, error.span, hint, [*error.also, (reading, place)])
