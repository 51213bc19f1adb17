"""The name `pi`, which is 3.14159... in one model and a vector of weights in the next; and likewise the `T` of `A^T`.

Each is an input like any other, but for one thing: while no data gives it, it has its usual meaning. If the model then
makes no sense, the data has probably not been given yet.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from ppl.errors import DataError, Error, Incomplete, Span
from ppl.syntax import tree as t

#: The numbers that have names, unless the user has those names too.
NAMED_NUMBERS = {"pi": math.pi}
#: What each of those names, and `T`, is read as.
USUAL_MEANINGS = {"pi": f"the number {math.pi:g}", "T": "a transpose"}


class _IncompleteData(Incomplete, DataError):
    """Data does not fit the model as it stands, but more data could make it fit."""


def users_own(nodes: Sequence[t.Node]) -> set[str]:
    """The names whose uses show them to be the user's, as `pi[k]`, `1 - pi` and a `T` that is no exponent do."""
    exponents = {id(node.operands[1]) for node in nodes if isinstance(node, t.Chain) and node.operators == ("^",)}
    names = set()
    for node in nodes:
        match node:
            case t.Name(id="T") if id(node) not in exponents:
                names.add("T")
            case t.Subscript(base=t.Name(id=name)):
                names.add(name)
            case t.Chain(operands=(t.Number(value=1), t.Name(id=name), *_), operators=("-", *_)):
                names.add(name)
    return names


def as_lack_of_data(error: Error, name: str, first_use: Span) -> Incomplete:
    """The same error, as one that data for a name which had its usual meaning could still mend."""
    reading = f"no data gives `{name}`, so it was read as {USUAL_MEANINGS[name]}"
    hint = f"if `{name}` is your own, define it or give it as data"
    if error.hint and f"`{name}`" not in error.hint:
        hint += f"; otherwise, {error.hint}"
    place = None if first_use == error.span else first_use
    kind = _IncompleteData if isinstance(error, DataError) else Incomplete
    return kind(error.message, error.span, hint, [*error.also, (reading, place)])
