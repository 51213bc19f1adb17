"""What a right side yields, as far as its text tells: a distribution or a plain value."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from enum import Enum, auto

from ppl.distributions import ordinal
from ppl.distributions.continuous import FLAT
from ppl.distributions.densities import FAMILIES
from ppl.distributions.discrete import CATEGORICAL
from ppl.distributions.family import Family
from ppl.elaborate.text.lines import VAR
from ppl.elaborate.text.short_names import BLACKBOARD_NORMAL
from ppl.syntax import tree as t

#: The functions whose first argument is a distribution.
LOG_PROBABILITIES = ("logpdf", "logcdf", "logccdf")


@t.node_class
class Returned(t.Expr):
    """What a def gave, which may stand after `~` even if it is a plain value."""

    value: t.Expr


class Kind(Enum):
    """What a density is over."""

    REAL = auto()
    COUNT = auto()
    LABEL = auto()
    ARRAY = auto()


@t.node_class
class Density(t.Expr):
    """A def's own distribution: a base, times the exponential of some factors."""

    #: The def's name.
    name: str
    #: The name by which the factors read the drawn value, with the type that the def gives it.
    variable: t.Target
    base: t.Expr
    factors: tuple[t.Expr, ...]
    kind: Kind
    #: Whether it has been divided by its integral.
    is_normalised: bool = False
    #: Whether it has been found to have peaks with a deep valley between them.
    has_valley: bool = False
    #: Whether it has been found to be a normal distribution, once it is divided by its integral.
    is_normal: bool = False

    @property
    def key(self) -> str:
        return self.variable.name


@t.node_class
class Drawn(t.Expr):
    """In the factors of the `Density` with this key: the value whose density they give."""

    key: str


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
    if isinstance(node, Density):
        return _outline_of_family(node)
    if not isinstance(node, t.Call):
        return None
    if node.function in ("Table", "Learned"):
        return CATEGORICAL
    if node.function == VAR:
        return FLAT
    if node.function == BLACKBOARD_NORMAL:  # which may yet turn out to be over vectors
        return FAMILIES["Normal"]
    return FAMILIES.get(node.function)


def draws_ordinal(node: t.Expr) -> bool:
    """Whether a right side can yield an ordered outcome, whose cutpoints say only how many labels it has."""
    return any(family_of(leaf) in ordinal.FAMILIES for leaf in leaves(node))


def _outline_of_family(density: Density) -> Family:
    """A stand-in that says what kind of value a density is over. Its formulas are known only once it is built."""
    family = replace(FLAT, name=f"`{density.name}`", discrete=density.kind in (Kind.COUNT, Kind.LABEL))
    if density.kind is not Kind.ARRAY:
        return family
    base = family_of(next(leaves(density.base))) or FLAT
    match density.variable.type:
        case t.Subscript(base=t.Name(id=word)) if not base.event_rank:
            return replace(family, event_rank=2 if word in ("covariance", "correlation") else 1, event_type=word)
    return replace(family, event_rank=base.event_rank, event_type=base.event_type)


def is_plain_value(node: t.Expr) -> bool:
    """Whether an expression can yield neither a distribution nor a domain."""
    return not any(family_of(leaf) or isinstance(leaf, t.Labels | t.Interval) for leaf in leaves(node))
