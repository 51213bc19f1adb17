"""The type of a cell, such as `positive` or `simplex[k]`: reading it, and holding values to it."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial

from ppl.distributions import constraints, formulas
from ppl.distributions.densities import constrained
from ppl.distributions.multivariate import is_correlation
from ppl.elaborate.context import Context
from ppl.elaborate.domains.reader import is_open, read_domain
from ppl.elaborate.plates.axes import Axis, declared
from ppl.elaborate.terms import Builder, Term
from ppl.elaborate.text.outline import ARRAY_TYPES, SCALAR_TYPES
from ppl.errors import Incomplete, ModelError, Span, did_you_mean
from ppl.ir import expr as ir
from ppl.ir.domain import BOOL
from ppl.syntax import tree as t

_BOUNDS = {"positive": (ir.ZERO, ir.INF), "unit": (ir.ZERO, ir.ONE), "count": (ir.ZERO, ir.INF)}
_TYPES_OF_OTHER_LANGUAGES = ("int", "integer", "float", "double", "boolean", "binary")
_ARRAY_CONSTRAINTS = {
    "simplex": constraints.SIMPLEX,
    "covariance": constraints.COVARIANCE,
    "correlation": constraints.Constraint("a correlation matrix", is_correlation, 2),
    "ordered": constraints.Constraint("in increasing order", constraints.increases, 1),
}
_SCALAR_CONSTRAINTS = {"positive": constraints.POSITIVE, "count": constraints.COUNT}


@dataclass
class CellType:
    """The type of one cell of a name."""

    #: One of the language's types, or "finite" for one that has `labels`.
    word: str = "real"
    span: Span | None = None
    #: The axes of a vector or a matrix.
    axes: tuple[Axis, ...] = ()
    labels: Axis | None = None
    #: The `a` and `b` of `real(a, b)`.
    limits: tuple[Term, ...] = ()
    #: The index that the line may use along the last axis.
    index: str | None = None

    @property
    def is_bounded(self) -> bool:
        return bool(self.limits) or self.word in _BOUNDS

    def bounds(self) -> tuple[ir.Expr, ir.Expr]:
        if self.limits:
            low, high = self.limits
            return low.number(), high.number()
        return _BOUNDS.get(self.word, (ir.NEVER, ir.INF))


def read_type(context: Context, node: t.Expr | None, owner: str) -> CellType:
    """The type that is written after the colon of `owner`'s line."""
    if node is None:
        return CellType()
    outline = context.outline
    head = node.base if isinstance(node, t.Subscript) else node
    word = _word_of(head)
    limits = _read_limits(context, head)
    if word in ARRAY_TYPES and (isinstance(node, t.Subscript) or limits or not outline.accepts(word)):
        return _array_type(context, node, word, limits, owner)
    if isinstance(node, t.Subscript) and (context.lacks_data(word) or not outline.accepts(word)):
        hint = did_you_mean(word, ARRAY_TYPES) or "a type describes one cell: write `x[i]: real`, or `vector[i]`"
        raise ModelError(f"`{word}[...]` is not a type", node.span, hint)
    if word in SCALAR_TYPES and word not in outline.domains and word not in outline.indexes:
        if word == "bool":
            truth_values = Axis.of(declared(BOOL, f"`{owner}`", node.span))
            return CellType("finite", node.span, labels=truth_values)
        return CellType(word, node.span, limits=limits)
    if isinstance(node, t.Name) and is_open(context, node):
        _refuse_misspelt_type(context, node)
    return CellType("finite", node.span, labels=read_domain(context, node, f"`{owner}`"))


def _word_of(head: t.Expr) -> str:
    match head:
        case t.Name(id=word) | t.Call(function=word):
            return word
    return ""


def _read_limits(context: Context, head: t.Expr) -> tuple[Term, ...]:
    if not isinstance(head, t.Call) or head.function not in ("real", "ordered"):
        return ()
    if len(head.args) != 2 or head.keywords:
        raise ModelError(f"`{head.function}(...)` takes two bounds", head.span, f"write `{head.function}(0, inf)`")
    return tuple(context.term(bound).expect(0, "a bound") for bound in head.args)


def _array_type(context: Context, node: t.Expr, word: str, limits: tuple[Term, ...], owner: str) -> CellType:
    if not isinstance(node, t.Subscript) or len(node.items) != 1:
        raise ModelError(f"`{word}` needs one domain", node.span, f"write `{word}[3]` or `{word}[k]`")
    (over,) = node.items
    axis = read_domain(context, over, f"the type of `{owner}`")
    index = over.id if context.is_index(over) else None
    return CellType(word, node.span, axes=(axis,) * ARRAY_TYPES[word], limits=limits, index=index)


def _refuse_misspelt_type(context: Context, name: t.Name) -> None:
    if name.id in ARRAY_TYPES:
        raise Incomplete(f"`{name.id}` needs one domain", name.span, f"write `{name.id}[3]` or `{name.id}[k]`")
    hint = did_you_mean(name.id, [*SCALAR_TYPES, *ARRAY_TYPES, *context.outline.domains])
    if hint or name.id.lower() in _TYPES_OF_OTHER_LANGUAGES:
        hint = hint or "the types of a single value are real, positive, unit, count, bool and any domain"
        raise Incomplete(f"`{name.id}` is not a type or a domain", name.span, hint)


def type_checked(element: Builder, type: CellType, name: str, span: Span | None) -> Builder:
    """The same elements of a name's cells, but faults wherever they break its type."""
    what = f"`{name}`"

    def of_valid_array(*positions: ir.Expr) -> ir.Expr:
        outer_rank = len(positions) - len(type.axes)
        outer = positions[:outer_rank]
        inner = positions[outer_rank:]
        cell = ir.array([axis.domain for axis in type.axes], partial(element, *outer))
        value = constrained(cell, _ARRAY_CONSTRAINTS[type.word], what, span)[inner]
        if type.word == "simplex":  # whose sum may be a little off
            return value / formulas.total(cell)
        return value

    unbounded = of_valid_array if type.word in _ARRAY_CONSTRAINTS else element

    def within_bounds(*positions: ir.Expr) -> ir.Expr:
        value = unbounded(*positions)
        return constrained(value, _scalar_constraint(type), what, span)

    return within_bounds if type.is_bounded else unbounded


def _scalar_constraint(type: CellType) -> constraints.Constraint:
    if type.word in _SCALAR_CONSTRAINTS:
        return _SCALAR_CONSTRAINTS[type.word]
    low, high = type.bounds()
    written = type.span.text if type.span else type.word
    return constraints.Constraint(f"of type `{written}`", lambda x: (x >= low) & (x <= high))
