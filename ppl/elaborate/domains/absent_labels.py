"""Labels that the text relies on and the data lacks: a word that it compares with, and the 0 that codes count from.

Either is more often a slip than an accident of the sample. It is no slip if earlier data of the same model had that
label, as the old rows may have in a prediction. `Context.seen` collects those labels for later.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable

import numpy as np

from ppl.data.arrays import Data
from ppl.data.words import folded
from ppl.elaborate.context import Context
from ppl.elaborate.domains.label_order import declaration
from ppl.elaborate.plates.axes import Axis, Clue, Kind
from ppl.elaborate.plates.dates import are_dates, as_time
from ppl.elaborate.plates.matching import match_label
from ppl.elaborate.terms import unknown_label
from ppl.errors import DataError, ModelError, Span, nearest, quoted
from ppl.ir.domain import Domain, Label
from ppl.ir.placeholders import decide
from ppl.syntax.printer import show_label

#: Codes are refused if there are at least this many, and as many even draws would miss 0 with less than this chance.
_FEWEST_CODES = 10
_LEAST_CHANCE = 0.05
#: How many labels are compared, in looking for one that is spelt alike.
_MOST_COMPARED = 10_000

# A label that the text compares with


def note_labels(context: Context, axis: Axis) -> None:
    """Remember the labels that data gives to something which the text compares with a label."""
    domain = axis.domain
    name = _data_behind(axis)
    if name is not None and name not in context.seen and not domain.numeric and not are_dates(domain):
        context.seen[name] = frozenset(domain.labels)


def _data_behind(axis: Axis) -> str | None:
    """The name in whose data the labels of a solved axis are the values that happen to occur."""
    source = axis.root.source
    if source is None or source.kind != Kind.VALUES:
        return None
    return source.data


def check_absent(context: Context, axis: Axis, label: Label, beside: Collection[Label], span: Span) -> None:
    """Refuse a label that is not of its axis, unless it is plain that the data just has no case of it.

    `beside` holds the labels that are listed with it, as in the rows of a table.
    """
    domain = axis.domain
    name = _data_behind(axis) or context.listed.get(axis)
    if name is None:
        raise unknown_label(axis, label, span)
    if _has_one_spelling(domain, label):
        return
    earlier = context.seen_before.get(name, frozenset())
    new = [present for present in domain.labels if present not in earlier]
    if label in earlier and _spelt_alike(label, new) is None:
        return

    absence = f"{show_label(label)} never occurs in the data for `{name}`"
    listed = {match_label(domain, other) for other in beside} - {None}
    if len(listed) == domain.size:  # every label of the data is accounted for, so this is none of them misspelt
        context.warnings.append(f"{span}: {absence}")
        context.seen[name] = frozenset([*context.seen.get(name, domain.labels), label])
        return
    all_labels = repr(Domain([*domain.labels, label]))
    hint = f"if it is a label that this data happens to lack, declare it: `{declaration(context, axis, all_labels)}`"
    alike = _spelt_alike(label, domain.labels)
    if alike is not None:
        hint = f"did you mean {show_label(alike)}? Or, {hint}"
    raise ModelError(f"{absence}, which has {domain}", span, hint)


def _has_one_spelling(domain: Domain, label: Label) -> bool:
    """A number among numbers, or a date among dates of its form, cannot be another way to write one of them."""
    if not isinstance(label, str):
        return domain.numeric
    are_all_dates = as_time(label) is not None and are_dates(domain)
    return are_all_dates and len(label) in map(len, domain.labels)


def _spelt_alike(label: Label, others: Iterable[Label]) -> Label | None:
    """One of `others` that is nearly the label, or that abbreviates it or is abbreviated by it."""
    words = [other for other in others if isinstance(other, str)][:_MOST_COMPARED]
    near = nearest(label, words, 0.75)
    if near:
        return near
    wanted = folded(str(label))
    for word in words:
        if wanted.startswith(folded(word)) or folded(word).startswith(wanted):
            return word
    return None


# Codes that may count from 1


def check_codes(context: Context) -> frozenset[str]:
    """Refuse data that counts from 1 where only a length gives the labels. Return the names with such labels."""
    names_by_labels: dict[Axis, list[str]] = {}
    for name, symbol in context.symbols.items():
        if symbol.labels is not None:
            names_by_labels.setdefault(symbol.labels.root, []).append(name)
    coded: list[str] = []
    for root, names in names_by_labels.items():
        if root.source is None or root.source.kind != Kind.LENGTH:
            continue
        if not any(clue.is_success_row for clue in root.clues):  # nobody counts failure and success from 1
            _check_first_code(context, root, root.source)
            coded += names
    return frozenset(coded)


def _check_first_code(context: Context, axis: Axis, length: Clue) -> None:
    """All the data on one axis counts from the same number, so a 0 in any of it settles the matter."""
    sources = {clue.data for clue in axis.clues_of(Kind.VALUES)}
    names = sorted(name for name in sources if name and name in context.bindings)
    columns = [context.bindings[name] for name in names]
    size = axis.domain.size
    had_zero = any(0 in context.seen_before.get(name, ()) for name in names)
    if had_zero or any(decide(_has_zero, data) for data in columns):
        context.seen.update(dict.fromkeys(names, range(size)))
        return

    is_refused = decide(seem_to_count_from_one, columns, size)
    has_input_array = any(name in context.outline.inputs and context.bindings[name].shape for name in names)
    if not is_refused and not has_input_array:
        return
    doubt = f"the codes in {quoted(names)} never include 0, but the entries of {length.what} count from 0"
    from_one = f"if the codes count from 1, as R's do, write `{declaration(context, axis, f'1..{size}')}`"
    from_zero = f"if they count from 0, write `{declaration(context, axis, f'0..{size - 1}')}`"
    if is_refused:
        raise DataError(doubt, length.span, f"{from_one}; {from_zero}")
    context.warnings.append(f"{doubt}; {from_one}")


def seem_to_count_from_one(columns: Collection[Data], size: int) -> bool:
    """Whether there are too many codes, for so few labels, for all of them to miss 0 by chance."""
    if any(_has_zero(data) or data.is_text for data in columns):
        return False
    count = sum(map(_count_present, columns))
    return count >= _FEWEST_CODES and (1 - 1 / size) ** count < _LEAST_CHANCE


def _has_zero(data: Data) -> bool:
    """A block of a file lists the words of its whole column, and truth values count from false."""
    if data.labels is None:
        starts_at_zero = data.whole_range is not None and data.whole_range.start == 0
        return starts_at_zero or bool((data.values == 0).any())
    return any(label == 0 or isinstance(label, bool) for label in data.meanings)


def _count_present(data: Data) -> int:
    values = data.values
    if data.labels is not None:
        values = data.decode([np.nan if meaning is None else 1 for meaning in data.meanings])
    return int(np.count_nonzero(~np.isnan(values)))
