"""`if`, `match` and the rows of a `Table`: which branch applies, and whether one always does."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import compress
from typing import NamedTuple

from ppl.elaborate.context import Context
from ppl.elaborate.decimals import exact_term
from ppl.elaborate.domains.reader import label_of
from ppl.elaborate.expressions.comparisons import value_of_label
from ppl.elaborate.terms import Origin, Term, first_that_holds
from ppl.elaborate.text.bars import BarCase
from ppl.errors import ModelError, Span, plural
from ppl.ir import expr as ir
from ppl.ir.domain import Domain
from ppl.ir.expr import Expr
from ppl.syntax import tree as t
from ppl.syntax.printer import show_label

#: For each subject its value, or None for any.
Pattern = tuple[float | None, ...]


class Choice(NamedTuple):
    """A choice whose branches have not been read yet, since they may be values or distributions."""

    branches: tuple[t.Expr, ...]
    #: The conditions of the `if`s, which may be arrays.
    conditions: tuple[Term, ...]
    #: Chooses between the branches' values, at some positions.
    select: Callable[[Sequence[Expr], tuple[Expr, ...]], Expr]


def read_choice(context: Context, node: t.If | t.Match) -> Choice:
    """A `match`, or an `if` with all its `else if`s as one flat choice."""
    if isinstance(node, t.Match):
        rows = Rows(context, node.subjects, node.arms, node.span)
        branches = [arm.value for arm in node.arms]
        return Choice(tuple(branches), (), lambda values, _: rows.select(values))
    links = node.links()
    conditions = [context.term(link.condition) for link in links]
    branches = [link.then for link in links]

    def select(values: Sequence[Expr], positions: tuple[Expr, ...]) -> Expr:
        return first_that_holds([condition.truth(*positions) for condition in conditions], values)

    return Choice((*branches, links[-1].otherwise), tuple(conditions), select)


class Rows:
    """Subjects, and arms whose patterns must cover every combination of their values. The first that fits wins."""

    def __init__(self, context: Context, subjects: Sequence[t.Expr], arms: Sequence[t.Arm], span: Span) -> None:
        self._context = context
        self._arms = arms
        self._span = span
        self.subjects = [self._read_subject(node) for node in subjects]
        for arm in arms:
            if len(arm.patterns) != len(subjects):
                message = f"this row has {plural(len(arm.patterns), 'pattern')} for {plural(len(subjects), 'value')}"
                raise ModelError(message, arm.span, "write one for each, with `_` for any value")
        hidden = _first_hidden(arms)
        if hidden is not None:
            row = ", ".join(pattern.span.text for pattern in hidden.patterns)
            context.warnings.append(
                f"the row `{row}` at {hidden.span} is never reached, since an earlier one covers it"
            )

    def _read_subject(self, node: t.Expr) -> Term:
        subject = exact_term(self._context, self._context.term(node)).expect(0, "what a row is chosen by")
        if subject.origin is Origin.INPUT and subject.labels is not None:
            subject.labels.root.needed = True
        return subject

    def domains(self) -> list[Domain | None]:
        """The values that each subject can take, if they are finitely many."""
        values = [subject.at() for subject in self.subjects]
        return [
            subject.domain or self._context.possible_values(value)
            for subject, value in zip(self.subjects, values, strict=True)
        ]

    def patterns(self, domains: Sequence[Domain | None]) -> list[Pattern]:
        """The pattern of each arm, once it is sure that they cover the subjects' `domains`."""
        columns = [self._column(number) for number in range(len(self.subjects))]
        patterns = [tuple(column[row] for column in columns) for row in range(len(self._arms))]
        gap = _uncovered(patterns, domains)
        if gap is not None:
            raise self._no_row_for(gap)
        return patterns

    def _column(self, number: int) -> list[float | None]:
        """What each arm's pattern asks of one subject."""
        written = [arm.patterns[number] for arm in self._arms]
        listed = {label for label in map(t.literal, written) if label is not None}
        values: dict[t.Expr, float | None] = {}
        for node in dict.fromkeys(written):
            if isinstance(node, t.Name) and node.id == "_":
                values[node] = None
            else:
                subject = self.subjects[number]
                values[node] = value_of_label(self._context, subject, label_of(node), node.span, listed).value
        return [values[node] for node in written]

    def _no_row_for(self, labels: Sequence[str]) -> ModelError:
        equations = []
        for subject, label in zip(self.subjects, labels, strict=True):
            if label != "_":
                equations.append(f"{subject.span.text} = {label}")
        case = ", ".join(equations) or "the values that are not listed"
        if self._arms and isinstance(self._arms[0], BarCase):
            return ModelError(f"no line covers {case}", self._span, "add a line with that after its bar")
        hint = f"add the row `{', '.join(labels)}: ...`, or a last one with `_` for any value"
        return ModelError(f"no row covers {case}", self._span, hint)

    def select(self, values: Sequence[Expr]) -> Expr:
        """The one of `values` whose arm applies."""
        conditions = [self._fits(pattern) for pattern in self.patterns(self.domains())]
        self._context.rechecks.append(lambda: self.patterns(self.domains()))
        inputs = [subject.at() for subject in self.subjects if subject.origin is Origin.INPUT]
        if not inputs:
            return first_that_holds(conditions[:-1], values)

        def error(*_: float) -> ModelError:
            return ModelError("no row covers the value that the data has", self._span, "add a last row with `_`")

        # It reads the inputs, so that it is not taken for an argument that is invalid whatever the data.
        fault = ir.Check(ir.ZERO, ir.FALSE, error, *inputs)
        return first_that_holds(conditions, [*values, fault])

    def _fits(self, pattern: Pattern) -> Expr:
        tests = []
        for subject, value in zip(self.subjects, pattern, strict=True):
            if value is not None:
                tests.append(ir.equal(subject.at(), value))
        return ir.apply("and", *tests)


def _first_hidden(arms: Sequence[t.Arm]) -> t.Arm | None:
    """The first arm with a label for every subject that an earlier arm fits too."""
    earlier: dict[tuple[bool, ...], set[tuple[object, ...]]] = {}  # by which of their patterns are labels
    for arm in arms:
        labels = tuple(map(t.literal, arm.patterns))
        are_labels = tuple(label is not None for label in labels)
        if all(are_labels) and any(tuple(compress(labels, kept)) in rows for kept, rows in earlier.items()):
            return arm
        earlier.setdefault(are_labels, set()).add(tuple(compress(labels, are_labels)))
    return None


def _uncovered(patterns: Sequence[Pattern], domains: Sequence[Domain | None]) -> list[str] | None:
    """Labels that no pattern fits, if there are any. They are found by splitting on one subject at a time."""
    if not patterns:
        return ["_"] * len(domains)
    if any(all(value is None for value in pattern) for pattern in patterns):
        return None
    by_first_value: dict[float | None, list[Pattern]] = {}
    for first, *rest in patterns:
        by_first_value.setdefault(first, []).append(tuple(rest))
    for_any_value = by_first_value.pop(None, [])

    domain, *other_domains = domains
    cases: dict[str, list[Pattern]] = {"_": []}
    if domain is not None and by_first_value:
        values = domain.values[: len(by_first_value) + 1].tolist()  # among which one is unlisted, if any is
        pairs = zip(domain.labels, values, strict=False)
        cases = {show_label(label): by_first_value.get(value, []) for label, value in pairs}
    for label, remaining in cases.items():
        gap = _uncovered(remaining + for_any_value, other_domains)
        if gap is not None:
            return [label, *gap]
    return None
