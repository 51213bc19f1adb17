"""What stands after `~`: a distribution, a `Table`, or a choice between those and plain values."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from ppl.distributions.continuous import FLAT
from ppl.distributions.discrete import BERNOULLI, CATEGORICAL, DISCRETE_UNIFORM, softmax
from ppl.distributions.family import PROBABILITY, SIMPLEX, Family, Parameter, Spelling
from ppl.distributions.laws import FAMILIES, arguments, constrained, log_density
from ppl.elaborate.axes import Axis, Kind, match_label
from ppl.elaborate.choices import Rows, choice
from ppl.elaborate.context import Context, Symbol
from ppl.elaborate.domains import CellType, domain_axis
from ppl.elaborate.macros import Returned
from ppl.elaborate.outline import mentions
from ppl.elaborate.terms import Term, as_position, as_value, fixed
from ppl.errors import Incomplete, ModelError, Span, TooLarge, Unsupported, did_you_mean
from ppl.ir import expr as ir
from ppl.ir.domain import BOOL, Domain
from ppl.ir.expr import Dist, Expr
from ppl.ir.graph import Node
from ppl.syntax import tree as t
from ppl.syntax.printer import show_label

LARGEST_TABLE = 1 << 27
Builder = Callable[..., Expr]  # takes a position for each axis along which the draws are independent
_UNBOUNDED = (ir.NEVER, ir.INF)


def leaves(node: t.Expr) -> Iterator[t.Expr]:
    """What a right side can yield."""
    stack = [node]
    while stack:
        match node := stack.pop():
            case t.If():
                stack += [node.otherwise, node.then]
            case t.Match():
                stack += [arm.value for arm in reversed(node.arms)]
            case Returned():
                stack.append(node.value)
            case _:
                yield node


def family_of(node: t.Expr) -> Family | None:
    if isinstance(node, t.Table | t.DenseTable) or isinstance(node, t.Call) and node.function == "Table":
        return CATEGORICAL
    return FAMILIES.get(node.function) if isinstance(node, t.Call) else None


class Outcome:
    """What is drawn: its axes and labels, as far as the families' names and its type tell."""

    def __init__(
        self,
        context: Context,
        values: Sequence[t.Expr],
        name: str,
        span: Span,
        axes: tuple[Axis, ...] | None = None,
        type: CellType | None = None,
    ) -> None:
        self.name, self.span, self.type = name, span, type or CellType()
        found = [(leaf, family) for value in values for leaf in leaves(value) if (family := family_of(leaf))]
        #: The builders of its lines, if those had to be read to find its axes.
        self.read: list[Builder] = []
        self.alone = sum(1 for value in values for _ in leaves(value)) == 1
        self.event_rank = found[0][1].event_rank if found else 0
        for leaf, family in found:
            self._check_type(leaf, family)
        #: The axes of one cell. None while the arguments may still make it a vector of independent draws.
        self.axes: Any = self.type.axes or axes
        if self.event_rank:
            axis = Axis(span=span)
            if self.axes and len(self.axes) != self.event_rank:
                raise ModelError(
                    f"{found[0][1].name} gives a {found[0][1].event_type}, which this is not", span
                )
            for other in self.axes or ():
                axis.unify(other)
            self.axes = (axis,) * self.event_rank
        finite = [_has_labels(context, leaf, family) for leaf, family in found]
        self.labels = self.type.labels or (Axis(span=span) if finite and all(finite) else None)

    def _check_type(self, leaf: t.Expr, family: Family) -> None:
        word = self.type.word
        if family.event_rank != self.event_rank:
            raise ModelError(
                f"`{self.name}` is drawn with different shapes", leaf.span, "give every branch one shape"
            )
        if family.event_rank:
            fits = word in ("vector", family.event_type) or word == "real" and not self.type.limits
            fits = fits or (word, family.event_type) == ("covariance", "correlation")
        else:
            fits = word not in (
                "simplex",
                "covariance",
                "correlation",
                *["finite", "count"] * (not family.discrete),
            )
            fits = fits and not (word == "ordered" and family.discrete)
        if not fits and family is not FLAT:
            hint = "remove the type, or choose a distribution over such values"
            also = [("the type is here", self.type.span)]
            raise ModelError(f"{family.name} cannot give `{self.name}` this type", leaf.span, hint, also)

    def spread(self, term: Term, what: str) -> Term:
        """Admit an argument that is one number, or has one for each element of the cell."""
        if term.axes and self.axes is None:
            self.axes = term.axes
        if term.axes and len(term.axes) != len(self.axes):
            term.expect(0, what)
        for axis, other in zip(self.axes or (), term.axes, strict=False):
            axis.unify(other)
        return term


def _has_labels(context: Context, leaf: t.Expr, family: Family) -> bool:
    if family is DISCRETE_UNIFORM:
        return not _moving_range(context, leaf)
    return family in (BERNOULLI, CATEGORICAL)


def _moving_range(context: Context, leaf: Any) -> bool:
    """Whether a `DiscreteUniform` is over a range whose ends differ between cells or draws."""
    over = [*leaf.args, *[keyword.value for keyword in leaf.keywords]][:1]
    names = mentions(*over)
    moving = not context.varying.isdisjoint(names) or not names.isdisjoint(context.outline.indexes)
    plain = over and isinstance(over[0], t.Name) and over[0].id in context.outline.indexes
    return moving and not plain


def law(context: Context, node: t.Expr, outcome: Outcome) -> Builder:
    if isinstance(node, Returned):
        return law(context, node.value, outcome)
    if isinstance(node, t.If | t.Match):
        fork = choice(context, node)
        for condition in fork.conditions:
            condition.expect(0, "a condition between distributions")
        builders = [law(context, branch, outcome) for branch in fork.branches]
        return lambda *p: fork.select([build(*p) for build in builders], ())
    if isinstance(node, t.Call) and node.function == "Learned":
        raise Unsupported(
            "`Learned` needs fitting, which ppl cannot do yet",
            node.span,
            "write the conditional as a `Table`",
        )
    family = family_of(node)
    if family is None:
        return _sure(context, node, outcome)
    if isinstance(node, t.DenseTable):
        return _dense_table(context, node, outcome)
    if isinstance(node, t.Table) or isinstance(node, t.Call) and node.function == "Table":
        return _table(
            context, node if isinstance(node, t.Table) else t.Table(node.span, node.args, ()), outcome
        )
    assert isinstance(node, t.Call)
    if family is DISCRETE_UNIFORM:
        return _discrete_uniform(context, node, outcome)
    return _family(context, node, family, outcome)


def _sure(context: Context, node: t.Expr, outcome: Outcome) -> Builder:
    term = outcome.spread(context.term(node), f"the value of `{outcome.name}`")
    if outcome.labels is not None and outcome.type.labels is None:
        label = t.literal(node)
        if label is not None:
            outcome.labels.add(Kind.WRITTEN, lambda: [label], "this value", node.span)
        elif term.labels is not None:
            outcome.labels.root.parts.append(term.labels)
    if outcome.event_rank:
        domains = lambda: [axis.domain for axis in outcome.axes]  # noqa: E731
        return lambda: ir.array(domains(), lambda *p: term.number(*p[: len(term.axes)]))
    return lambda *p: as_value(term, outcome.labels, *p)


def _spelled(node: t.Call, family: Family) -> list[tuple[t.Expr, Parameter | Spelling]]:
    """Each argument, with the way in which it was given."""
    usage = ", ".join(" | ".join([p.name, *[f"{s.name}=" for s in p.spellings]]) for p in family.parameters)
    usage = f"write `{family.name}({usage})`"
    if len(node.args) > len(family.parameters):
        hint = (
            "put the probabilities in brackets: `Categorical([0.2, 0.8])`" if family is CATEGORICAL else usage
        )
        raise ModelError(f"{family.name} is given too many arguments", node.span, hint)
    given: dict[int, tuple[t.Expr, Any]] = {n: (arg, family.parameters[n]) for n, arg in enumerate(node.args)}
    ways = {way.name: (n, way) for n, p in enumerate(family.parameters) for way in (p, *p.spellings)}
    for keyword in node.keywords:
        if keyword.name not in ways:
            hint = did_you_mean(keyword.name, ways) or usage
            raise ModelError(f"{family.name} has no argument `{keyword.name}`", keyword.span, hint)
        n, way = ways[keyword.name]
        if n in given:
            raise ModelError(
                f"`{keyword.name}` says again what `{given[n][1].name}` says", keyword.span, usage
            )
        given[n] = keyword.value, way
    for n, parameter in enumerate(family.parameters):
        if n not in given:
            raise ModelError(f"{family.name} needs `{parameter.name}`", node.span, usage)
    return [given[n] for n in range(len(given))]


def _family(context: Context, node: t.Call, family: Family, outcome: Outcome) -> Builder:
    given = [(context.term(arg), way) for arg, way in _spelled(node, family)]
    own = outcome.labels if family is CATEGORICAL else None
    for term, way in given:
        what, rank = f"{family.name}'s `{way.name}`", way.constraint.rank
        if family is CATEGORICAL:
            own = term.expect(1, what).axes[0]
            if outcome.labels is not None:
                outcome.labels.unify(own)
        elif not family.event_rank:
            outcome.spread(term, what)
        elif term.axes or rank != 1:
            for axis in term.expect(rank, what).axes:
                axis.unify(outcome.axes[0])
    if family is BERNOULLI:
        _offer(outcome, fixed(BOOL, f"`{outcome.name}`", node.span))

    def argument(term: Term, way: Parameter | Spelling, positions: tuple[Expr, ...]) -> Expr:
        value = term.number(*positions[: len(term.axes)]) if not way.constraint.rank else None
        if value is None:
            value = term.array() if term.axes else ir.array([outcome.axes[0].domain], lambda k: term.number())
        if way.constraint is SIMPLEX and _is_valid_row(context, value):
            return ir.Array(value.binds, value.args[0], normalised=True)
        if isinstance(way, Spelling):
            return way.convert(constrained(value, way.constraint, f"{family.name}'s `{way.name}`", term.span))
        return value

    def build(*positions: Expr) -> Expr:
        args = [argument(term, way, positions) for term, way in given]
        spans = [node.span, *[term.span for term, _ in given]]
        if family is CATEGORICAL and own is not None and outcome.labels is None and not own.domain.numeric:
            raise ModelError(
                "this gives labels, while another branch gives numbers", node.span, "give it a finite type"
            )
        dist = Dist(family, [*args, *_UNBOUNDED], spans, own and own.domain)
        return _restricted(context, _checked_early(context, dist), outcome)

    return build


def _is_valid_row(context: Context, p: Expr) -> bool:
    """Whether `p` is a row of a constant table all of whose rows sum to 1, so that no cell need check it."""
    read = p.args[0]
    if type(read) is not ir.Read or read.name in context.varying or read.args[-1:] != p.binds:
        return False
    context.settle([read.name])
    table = context.constants[read.name]
    own = any(p.binds[0] in subscript.free for subscript in read.args[:-1])
    return not own and bool(table.min() >= 0 and np.abs(table.sum(axis=-1) - 1).max() < 1e-14)


def _offer(outcome: Outcome, labels: Axis) -> None:
    """Let a branch's labels count among those of a variable that has no type."""
    if outcome.labels is not None and outcome.type.labels is None:
        if outcome.alone:
            outcome.labels.unify(labels)
        else:
            outcome.labels.root.parts.append(labels)


def _checked_early(context: Context, dist: Dist) -> Dist:
    """Refuse an invalid argument that is written out or given whole, whether or not a query would reach it."""
    for arg in arguments(dist):
        for part in [arg] if isinstance(arg, ir.Array) else ir.branches(arg):
            if not part.free and context.is_constant(part) and (not part.names or part is arg):
                body, over = (part.args[0], part.binds) if isinstance(part, ir.Array) else (part, ())
                if not isinstance(body, ir.Const):
                    context.evaluate(body, over, dist.span)  # type: ignore[arg-type]
    return dist


def _restricted(context: Context, dist: Dist, outcome: Outcome) -> Expr:
    """The distribution cut down to the variable's type."""
    family, type = dist.family, outcome.type
    if family is CATEGORICAL and outcome.labels is not None or family.event_rank:
        return dist
    if outcome.labels is not None:
        domain = outcome.labels.domain
        if family is BERNOULLI and (domain == BOOL or domain.size == 2 and type.labels is not None):
            return Dist(family, dist.args, [dist.span, *dist.spans], domain)  # type: ignore[list-item]
        if outcome.alone:
            _check_support(context, dist, domain, outcome)
        if family is FLAT:
            return _uniform(domain, np.ones(domain.size), outcome.span)
        if not domain.numeric:
            raise ModelError(
                f"{family.name} gives numbers, but `{outcome.name}` has the labels {domain}", dist.span
            )
        scores = ir.array([domain], lambda k: log_density(dist, ir.value_at(domain, k)))
        return Dist(CATEGORICAL, [softmax(scores), *_UNBOUNDED], [dist.span, dist.span], domain)  # type: ignore[list-item]
    low, high = type.bounds()
    low = ir.ONE if type.word == "positive" and family.discrete else low
    least, most = family.support(*dist.args[:-2])
    low, high = (
        ir.NEVER if ir.is_const(low <= least, True) else low,
        ir.INF if ir.is_const(high >= most, True) else high,
    )
    return Dist(family, [*dist.args[:-2], low, high], [dist.span, *dist.spans])  # type: ignore[list-item]


def _check_support(context: Context, dist: Dist, domain: Domain, outcome: Outcome) -> None:
    low, high = dist.family.support(*dist.args[:-2])
    for label in domain.labels if dist.family is not FLAT else ():
        outside = isinstance(label, str) or label % 1 or ir.is_const((low > label) | (high < label), True)
        if outside:
            hint = (
                "two labels name its outcomes, the second being success" if dist.family is BERNOULLI else None
            )
            message = f"{dist.family.name} cannot give the label {show_label(label)}"
            raise ModelError(message, outcome.type.span or dist.span, hint or "leave it out of the type")


def _uniform(domain: Domain, weights: np.ndarray, span: Span) -> Dist:
    k = ir.Index("_", domain)
    p = ir.Array([k], ir.lookup(weights / weights.sum(), k), normalised=True)
    return Dist(CATEGORICAL, [p, *_UNBOUNDED], [span, span], domain)


def _discrete_uniform(context: Context, node: t.Call, outcome: Outcome) -> Builder:
    over = [*node.args, *[keyword.value for keyword in node.keywords if keyword.name == "domain"]]
    if len(over) != 1 or len(node.args) + len(node.keywords) != 1:
        raise ModelError("DiscreteUniform takes one domain", node.span, "write `DiscreteUniform(1..6)`")
    if _moving_range(context, node):
        ends = (
            (over[0].low, over[0].high)
            if isinstance(over[0], t.Interval)
            else (t.Number(node.span, 0), over[0])
        )
        low, high = (context.term(end).expect(0, "the end of a range") for end in ends)
        short = not isinstance(over[0], t.Interval)
        spans = [node.span, low.span, high.span]
        return lambda *p: _restricted(
            context,
            Dist(DISCRETE_UNIFORM, [low.number(), high.number() - short, *_UNBOUNDED], spans),
            outcome,
        )
    is_bool = over[0] == t.Name(node.span, "bool") and not context.outline.knows("bool")
    own = fixed(BOOL, "`bool`", node.span) if is_bool else domain_axis(context, over[0], f"`{outcome.name}`")
    _offer(outcome, own)

    def build(*positions: Expr) -> Expr:
        domain = (outcome.labels or own).domain
        if domain == own.domain:
            return _uniform(domain, 1.0 * (np.arange(domain.size) < own.past.size), node.span)
        inside = np.array(
            [match_label(own.domain, label) is not None for label in domain.labels], dtype=float
        )
        if not inside.any() or outcome.alone and not inside.all():
            message = f"DiscreteUniform cannot give the label {show_label(domain.labels[np.argmin(inside)])}"
            raise ModelError(message, outcome.type.span or node.span, "leave it out of the type")
        return _uniform(domain, inside, node.span)

    return build


def _table(context: Context, node: t.Table, outcome: Outcome) -> Builder:
    rows = Rows(context, node.parents, node.arms, node.span)
    labels = _table_labels(node, outcome)
    plain = [
        arm.value.values if isinstance(arm.value, t.Numbers) else t.literal(arm.value) for arm in node.arms
    ]
    values = [
        context.term(arm.value) if isinstance(row, str | None) else row
        for row, arm in zip(plain, node.arms, strict=True)
    ]
    shapes = {
        np.shape(row): arm for row, arm in zip(values, node.arms, strict=True) if not isinstance(row, Term)
    }
    terms = [row for row in values if isinstance(row, Term)] + [
        context.term(arm.value) for arm in shapes.values()
    ]
    for term in terms:
        if term.axes:
            labels.unify(term.expect(1, "a row").axes[0])
        else:
            labels.add(Kind.LENGTH, lambda: 2, "a row of one number, the probability of success,", term.span)

    def vector(row: Any, span: Span) -> ir.Array:
        term = (
            row
            if isinstance(row, Term)
            else Term(span, lambda *k: ir.lookup(np.asarray(row), *k), (labels,) * np.ndim(row))
        )
        if term.axes:
            return constrained(term.array(), SIMPLEX, "a row", span)
        p = constrained(term.number(), PROBABILITY, "a row of one number", span)
        return ir.array([labels.domain], lambda k: ir.select(ir.equal(k, 1), p, 1 - p))

    def build(*positions: Expr) -> Expr:
        if not node.arms:
            hint = "give it rows, as in `Table(a) { 0: 0.1; 1: 0.7 }`"
            raise Incomplete(f"the table of `{outcome.name}` has no values", node.span, hint)
        vectors = (vector(row, arm.value.span) for row, arm in zip(values, node.arms, strict=True))
        if any(isinstance(row, Term) for row in values):
            spans = [node.span, node.span]
            dists = [Dist(CATEGORICAL, [p, *_UNBOUNDED], spans, labels.domain) for p in vectors]
            return rows.select([_checked_early(context, dist) for dist in dists])
        domains = _parent_domains(rows, labels.domain, node.span)
        table = np.zeros([*[domain.size for domain in domains], labels.domain.size])
        for pattern, row, arm in reversed(list(zip(rows.patterns(domains), values, node.arms, strict=True))):
            full: Any = row if np.ndim(row) else np.array([1 - row, row])  # type: ignore[operator]
            if not (full.min() >= 0 and abs(full.sum() - 1) <= 0.001):
                p = vector(row, arm.value.span)
                context.evaluate(p.args[0], p.binds, node.span)
            cell = [
                slice(None) if x is None else int(d.find(x)) for x, d in zip(pattern, domains, strict=True)
            ]
            if -1 not in cell:
                table[tuple(cell)] = full
        return _read_table(context, outcome, table, rows.subjects, domains, node.span)

    return build


def _table_labels(node: t.Expr, outcome: Outcome) -> Axis:
    if outcome.labels is None:
        raise ModelError(
            "this gives labels, while another branch gives numbers", node.span, "give it a finite type"
        )
    return outcome.labels


def _parent_domains(rows: Rows, own: Domain, span: Span) -> list[Domain]:
    domains = []
    for subject, domain in zip(rows.subjects, rows.domains(), strict=True):
        if domain is None:
            hint = "give it a finite type, or compare it: `Table(x > 0)`"
            raise ModelError("the parent of a table needs finitely many values", subject.span, hint)
        domains.append(domain)
    if (size := math.prod(domain.size for domain in (*domains, own))) > LARGEST_TABLE:
        raise TooLarge(
            f"this table has {size:,} entries, past the limit of {LARGEST_TABLE:,}",
            span,
            "write it with `match`",
        )
    return domains


def _dense_table(context: Context, node: t.DenseTable, outcome: Outcome) -> Builder:
    parents = [context.term(parent) for parent in node.parents]
    domains = lambda: [parent.labels.domain for parent in parents]  # type: ignore[union-attr]  # noqa: E731
    return lambda: _read_table(context, outcome, node.rows.values, parents, domains(), node.span)


def _read_table(
    context: Context,
    outcome: Outcome,
    table: np.ndarray,
    parents: Sequence[Term],
    domains: Sequence[Domain],
    span: Span,
) -> Dist:
    """Store a table as a parameter of the model, and draw from the row that the parents pick."""
    own = outcome.labels.domain  # type: ignore[union-attr]
    names = (f"{outcome.name}`table{n}" for n in itertools.count())
    name = next(name for name in names if name not in context.symbols)
    axes = tuple(ir.Index("_", domain) for domain in (*domains, own))
    context.symbols[name] = Symbol(name, span, (), None, "input")
    context.nodes[name] = Node(name, "param", axes, span, type="simplex")
    context.constants[name] = table / table.sum(axis=-1, keepdims=True)
    row = [
        ir.position_of(domain, parent.at())
        if parent.origin != "input"
        else as_position(parent, parent.labels, outcome.name)  # type: ignore[arg-type]
        for parent, domain in zip(parents, domains, strict=True)
    ]
    p = ir.Array(axes[-1:], ir.Read(name, [*row, axes[-1]], span), normalised=True)
    return Dist(CATEGORICAL, [p, *_UNBOUNDED], [span, span], own)
