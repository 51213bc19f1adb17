"""What a right side yields, as far as its text tells: a distribution or a plain value."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from ppl.distributions import ordinal
from ppl.distributions.continuous import FLAT
from ppl.distributions.densities import FAMILIES
from ppl.distributions.discrete import CATEGORICAL
from ppl.distributions.family import Family
from ppl.elaborate.text.lines import VAR
from ppl.syntax import tree as t


@dataclass(frozen=True)
class Returned(t.Expr):
    """What a def gave, which may stand after `~` even if it is a plain value."""

    value: t.Expr


def leaves(node: t.Expr) -> Iterator[t.Expr]:
    """What a right side can yield, through all its choices."""
    stack = [node]
    while stack:
        node = stack.pop()
        match node:
            case t.If():
                stack += [node.otherwise, node.then]
            case t.Match():
                stack += [arm.value for arm in reversed(node.arms)]
            case Returned():
                stack.append(node.value)
            case _:
                yield node


def family_of(node: t.Expr) -> Family | None:
    """The family that an expression draws from, or None for a plain value."""
    if isinstance(node, t.Table | t.DenseTable):
        return CATEGORICAL
    if not isinstance(node, t.Call):
        return None
    if node.function in ("Table", "Learned"):
        return CATEGORICAL
    if node.function == VAR:
        return FLAT
    return FAMILIES.get(node.function)


def draws_ordinal(node: t.Expr) -> bool:
    """Whether a right side can yield an ordered outcome, whose cutpoints say only how many labels it has."""
    return any(family_of(leaf) in ordinal.FAMILIES for leaf in leaves(node))


def is_plain_value(node: t.Expr) -> bool:
    """Whether an expression can yield neither a distribution nor a domain."""
    return not any(family_of(leaf) or isinstance(leaf, t.Labels | t.Interval) for leaf in leaves(node))
