"""What a `~` line draws: its axes and labels, as far as they are known before its arguments are read."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ppl.distributions import ordinal
from ppl.distributions.continuous import FLAT
from ppl.distributions.densities import arguments
from ppl.distributions.discrete import BERNOULLI, CATEGORICAL, DISCRETE_UNIFORM
from ppl.distributions.family import Family
from ppl.elaborate.context import Context
from ppl.elaborate.distributions.spreads import with_spread_named
from ppl.elaborate.domains.cell_types import CellType
from ppl.elaborate.plates.axes import Axis
from ppl.elaborate.terms import Term
from ppl.elaborate.text.outline import mentions
from ppl.elaborate.text.right_sides import Density, Kind, family_of, leaves
from ppl.errors import ModelError, Span
from ppl.ir import expr as ir
from ppl.ir.branching import branches
from ppl.ir.expr import Dist
from ppl.syntax import tree as t


class _Draw(NamedTuple):
    leaf: t.Expr
    family: Family


class Outcome:
    """What is drawn from some right sides: its axes and labels, as far as the families' names and its type tell."""

    def __init__(
        self,
        context: Context,
        right_sides: Sequence[t.Expr],
        name: str,
        span: Span,
        axes: tuple[Axis, ...] | None = None,
        type: CellType | None = None,
    ) -> None:
        """With no `axes` and no array type, an argument that is a vector will make it a vector of independent draws."""
        self.name = name
        self.span = span
        self.type = type or CellType()
        all_leaves = [leaf for right_side in right_sides for leaf in _drawn_leaves(right_side)]
        all_leaves = [with_spread_named(context, leaf) for leaf in all_leaves]
        draws = [_Draw(leaf, family) for leaf in all_leaves if (family := family_of(leaf))]
        self.has_one_branch = len(all_leaves) == 1
        #: How many axes are drawn together, as the one of an `MvNormal` is.
        self.event_rank = draws[0].family.event_rank if draws else 0
        for draw in draws:
            self._check_type(draw)

        #: The axes of one cell.
        self.axes = self.type.axes or axes or ()
        #: Whether an argument may still give it axes.
        self.is_shape_open = axes is None and not self.axes and not self.event_rank
        if self.event_rank:
            self.axes = self._event_axes(draws[0].family)

        verdicts = {_has_labels(context, draw) for draw in draws} - {None}
        self.labels = self.type.labels
        if self.labels is None and verdicts == {True}:
            self.labels = Axis(span=span)

    @property
    def inferred_labels(self) -> Axis | None:
        """Its labels if no type declares them, so that its branches have a say."""
        return self.labels if self.type.labels is None else None

    def _check_type(self, draw: _Draw) -> None:
        leaf, family = draw
        if family.event_rank != self.event_rank:
            raise ModelError(f"`{self.name}` is drawn with different shapes", leaf.span, "give every branch one shape")
        if family is not FLAT and not _can_give(family, self.type):
            hint = "remove the type, or choose a distribution over such values"
            also = [("the type is here", self.type.span)]
            raise ModelError(f"{family.name} cannot give `{self.name}` this type", leaf.span, hint, also)

    def _event_axes(self, family: Family) -> tuple[Axis, ...]:
        """One axis for a vector, or the same one twice for a matrix."""
        if self.axes and len(self.axes) != self.event_rank:
            raise ModelError(f"{family.name} gives a {family.event_type}, which this is not", self.span)
        axis = Axis(span=self.span)
        for other in self.axes:
            axis.unify(other)
        return (axis,) * self.event_rank

    def admit(self, term: Term, what: str) -> Term:
        """Take an argument that is one number, or that has one for each element of the cell."""
        if not term.axes:
            return term
        if self.is_shape_open:
            self.axes = term.axes
            self.is_shape_open = False
        if len(term.axes) != len(self.axes):
            term.expect(0, what)
        for axis, other in zip(self.axes, term.axes, strict=True):
            axis.unify(other)
        return term


def _drawn_leaves(right_side: t.Expr) -> Iterator[t.Expr]:
    """A density over labels has those of its base."""
    for leaf in leaves(right_side):
        if isinstance(leaf, Density) and leaf.kind is Kind.LABEL:
            yield from leaves(leaf.base)
        else:
            yield leaf


def _can_give(family: Family, type: CellType) -> bool:
    word = type.word
    if family.event_rank:
        is_untyped = word == "real" and not type.limits
        is_wider = word == "vector" or (word == "covariance" and family.event_type == "correlation")
        return is_untyped or is_wider or word == family.event_type
    if word in ("simplex", "covariance", "correlation"):
        return False
    if family.discrete:
        return word != "ordered"
    return word not in ("finite", "count")


def _has_labels(context: Context, draw: _Draw) -> bool | None:
    """Whether a draw is one of finitely many labels. None while that rests on an estimator that has not been given."""
    leaf, family = draw
    if isinstance(leaf, t.Call) and leaf.function == "Learned":
        names = mentions(leaf.args[0]) if leaf.args else set()
        estimator = context.bindings.get(min(names)) if names else None
        return getattr(estimator, "classifies", None)
    if isinstance(leaf, t.Call) and family is DISCRETE_UNIFORM:
        return not has_moving_range(context, leaf)
    return family in (BERNOULLI, CATEGORICAL, *ordinal.FAMILIES)


def has_moving_range(context: Context, call: t.Call) -> bool:
    """Whether a `DiscreteUniform` is over a range whose ends differ between cells or draws."""
    given = [*call.args, *[keyword.value for keyword in call.keywords]]
    if not given or context.is_index(given[0]):  # an index stands for its plate
        return False
    return any(name in context.varying or name in context.outline.indexes for name in mentions(given[0]))


def check_constant_arguments(context: Context, dist: Dist) -> None:
    """Refuse an invalid argument that is written out or given whole, whether or not a query would reach it."""
    for argument in arguments(dist):
        for branch in branches(argument):
            is_written_or_whole = not branch.names or branch is argument
            if branch.free or not context.is_constant(branch) or not is_written_or_whole:
                continue
            element = branch.args[0] if isinstance(branch, ir.Array) else branch
            indexes = branch.binds if isinstance(branch, ir.Array) else ()
            if not isinstance(element, ir.Const):
                context.evaluate(element, indexes, dist.span)
