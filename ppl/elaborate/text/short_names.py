"""The short names that lectures give distributions.

A name is here only if books agree on its arguments. `Ga`, `Geo` and `NB` are not, and get hints instead.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable
from dataclasses import replace
from typing import Any

from ppl.syntax import tree as t

#: It is not `Normal`, whose second argument is always a standard deviation. See `distributions/spreads.py`.
BLACKBOARD_NORMAL = "N"

_BY_FULL_NAME = {
    BLACKBOARD_NORMAL: ("Gauss", "Gaussian", "Norm"),
    "Bernoulli": ("Ber", "Bern"),
    "Binomial": ("Bin", "Binom"),
    "Categorical": ("Cat",),
    "Dirichlet": ("Dir",),
    "Exponential": ("Exp", "Expo"),
    "Multinomial": ("Mult", "Multi"),
    "MvNormal": ("MVN",),
    "Poisson": ("Po", "Poi", "Pois"),
    "Uniform": ("U", "Unif"),
}
_OF_ONE_VECTOR = ("Categorical", "Dirichlet")
FULL_NAMES = {short: full for full, shorts in _BY_FULL_NAME.items() for short in shorts}


def has_short_name(nodes: Iterable[t.Node]) -> bool:
    return any(isinstance(node, t.Call) and node.function in FULL_NAMES for node in nodes)


def with_full_names(statement: t.Statement, defs: Collection[str]) -> t.Statement:
    """A statement with each short name spelled out, unless it is that of one of the user's `defs`."""

    def spell_out(node: Any) -> Any:
        node = t.map_children(node, spell_out)
        if not isinstance(node, t.Call) or node.function not in FULL_NAMES or node.function in defs:
            return node
        full_name = FULL_NAMES[node.function]
        if full_name in defs:
            return node
        if full_name in _OF_ONE_VECTOR and len(node.args) > 1:  # as in `Cat(0.6, 0.4)`
            node = replace(node, args=(t.Array(node.args[0].span.to(node.args[-1].span), node.args),))
        return replace(node, function=full_name)

    return spell_out(statement)
