"""An ordered outcome, such as `OrderedLogistic(score, cutpoints)`, which has one more label than it has cutpoints.

Either number may follow from the other. Which one is known shows only once the whole text and its data have been read.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

from ppl.distributions.densities import arguments
from ppl.distributions.discrete import CATEGORICAL
from ppl.distributions.family import Family
from ppl.distributions.ordinal import label_probabilities
from ppl.elaborate.context import Context
from ppl.elaborate.distributions.outcomes import Outcome, check_constant_arguments
from ppl.elaborate.domains.label_order import declaration, require_order
from ppl.elaborate.plates.axes import Axis, Clue, Kind
from ppl.elaborate.terms import Term
from ppl.errors import DataError, ModelError, Span, plural
from ppl.ir.domain import Label
from ppl.ir.expr import INF, NEVER, Dist, Expr

_CODES = "the list of labels that goes with these cutpoints"


def read_ordinal(
    context: Context, family: Family, score: Term, cutpoints: Term, outcome: Outcome, span: Span
) -> Callable[..., Dist]:
    """Gives a categorical distribution over the outcome's labels."""
    outcome.admit(score, f"{family.name}'s `score`")
    (cuts,) = cutpoints.expect(1, f"{family.name}'s `cutpoints`").axes
    labels = outcome.labels or Axis(span=span)
    context.last_clues.append(partial(_tie_sizes, context, outcome.name, labels, cuts, span))

    def build(*positions: Expr) -> Dist:
        _check_labels(context, family, labels, cuts, span)
        _remember_codes(context, labels)
        as_written = [score.number(*positions), cutpoints.array(), NEVER, INF]
        ordinal = Dist(family, as_written, [span, score.span, cutpoints.span])
        check_constant_arguments(context, ordinal)
        valid_score, valid_cutpoints = arguments(ordinal)
        probabilities = label_probabilities(family, valid_score, valid_cutpoints, labels.domain)
        return Dist(CATEGORICAL, [probabilities, NEVER, INF], [span, span], labels.domain)

    return build


def _tie_sizes(context: Context, name: str, labels: Axis, cuts: Axis, span: Span) -> None:
    """Leave a clue on whichever of the two axes has no size of its own."""
    are_labels_listed = bool(labels.root.parts) or labels.has(Kind.DECLARED, Kind.KEYS, Kind.LABELLED, Kind.LENGTH)
    are_cuts_counted = bool(cuts.declarations) or cuts.has(Kind.KEYS, Kind.LABELLED, Kind.LENGTH)
    in_data = labels.clues_of(Kind.VALUES)
    if not are_cuts_counted and (are_labels_listed or in_data):
        what = f"the list of cutpoints between the labels of `{name}`"
        cuts.add(Clue(Kind.LENGTH, partial(_count_cutpoints, context, labels, span), what, span))
    elif not are_labels_listed:
        codes = partial(_codes, context, name, labels, cuts, in_data, span)
        labels.add(Clue(Kind.VALUES, codes, _CODES, span, name))


def _count_cutpoints(context: Context, labels: Axis, span: Span) -> int:
    if labels.domain.size < 2:
        hint = f"list them all, as in `{declaration(context, labels, '1..5')}`"
        raise ModelError(f"an ordered outcome needs two labels or more, but this has {labels.domain}", span, hint)
    return labels.domain.size - 1


def _codes(context: Context, name: str, labels: Axis, cuts: Axis, in_data: Sequence[Clue], span: Span) -> list[Label]:
    """The labels that go with some cutpoints, where nothing lists them and the data may lack some.

    They count from 0, as labels do everywhere, unless a column of data shows otherwise or leaves that in doubt.
    """
    from_zero = range(cuts.domain.size + 1)
    from_one = range(1, cuts.domain.size + 2)
    columns = [clue for clue in in_data if _is_column(context, clue)]
    present = {label for clue in columns for label in clue.find()}
    earlier = {label for owner in _owners(context, labels) for label in context.seen_before.get(owner, ())}
    if len(earlier) == len(from_zero) and earlier >= present:
        present = earlier
    if not present:
        return list(from_zero)

    readings = [codes for codes in (from_zero, from_one) if present.issubset(codes)]
    if len(readings) > 1:
        raise _doubt_of_first_code(context, name, labels, len(from_zero), span)
    return list(readings[0] if readings else present)


def _owners(context: Context, labels: Axis) -> list[str]:
    return [name for name, symbol in context.symbols.items() if symbol.takes_values_in(labels)]


def _remember_codes(context: Context, labels: Axis) -> None:
    """Later data, such as the rows of a prediction, may have too few codes to show where they start."""
    is_from_data = any(_is_column(context, clue) for clue in labels.clues_of(Kind.VALUES) if clue.what != _CODES)
    if is_from_data and labels.domain.numeric and not labels.declarations:
        context.seen.update(dict.fromkeys(_owners(context, labels), frozenset(labels.domain.labels)))


def _is_column(context: Context, clue: Clue) -> bool:
    """One value by itself says nothing of how the values are coded."""
    data = context.bindings.get(clue.data or "")
    return len(clue.find()) > 1 or (data is not None and bool(data.shape))


def _doubt_of_first_code(context: Context, name: str, labels: Axis, count: int, span: Span) -> DataError:
    message = f"`{name}` has {count} labels, but its data has neither 0 nor {count} to show where they start"
    from_one = f"if the codes count from 1, as R's do, write `{declaration(context, labels, f'1..{count}')}`"
    from_zero = f"if they count from 0, write `{declaration(context, labels, f'0..{count - 1}')}`"
    return DataError(message, span, f"{from_one}; {from_zero}")


def _check_labels(context: Context, family: Family, labels: Axis, cuts: Axis, span: Span) -> None:
    require_order(context, labels, family.name, span)
    domain = labels.domain
    count = cuts.domain.size
    if domain.size == count + 1:
        return
    message = (
        f"with {plural(count, 'cutpoint')}, {family.name} gives one of {count + 1} labels, "
        f"but here there are {domain.size}: {domain}"
    )
    hint = (
        f"list the labels in order, as in `{declaration(context, labels, f'1..{count + 1}')}`; "
        "a type such as `ordered[k]` gives the cutpoints whatever length the labels need"
    )
    raise ModelError(message, span, hint)
