"""Which columns of a table a model takes.

A line such as `data x[s, t] by id, day` makes `id` and `day` the *keys* of the column `x`. That column is then pivoted
into an array, with an axis for each key.
"""

from __future__ import annotations

import contextlib
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from ppl.api.keys import no_such_name, normal, place_of, users_names
from ppl.api.state import State
from ppl.data.alignment import aligned_rows, are_in_one_order, bare_data, refuse_labels_of_key
from ppl.data.arrays import Data, library
from ppl.data.checks.lookalikes import refuse_lookalikes
from ppl.data.conversion import as_data
from ppl.data.implied_keys import KeySource, index_names, key_columns, without_index
from ppl.data.keys import pivot, read_as_key
from ppl.data.options import Binding
from ppl.data.readings import Content, Reading
from ppl.data.tables import Table, refuse_repeats
from ppl.elaborate.binding.given import split_key
from ppl.elaborate.text.lines import EDGES
from ppl.elaborate.text.outline import Outline, mentions
from ppl.errors import DataError, did_you_mean, listing, nearest, plural, quoted
from ppl.syntax import tree as t

_NEAR_ENOUGH = 0.75  # of a heading to a name, to be taken for a misspelling of it


class Selection(NamedTuple):
    #: What the model takes, with keyed columns as arrays.
    values: dict[str, Any]
    notes: tuple[str, ...]
    #: The headings that the model has no name for.
    left_out: tuple[str, ...]


def select_columns(state: State, table: Table, keywords: Mapping[str, Any], cases: bool = False) -> Selection:
    """What a table and some keywords give the model. With `cases`, each row of the table is a case."""
    names = state.text.outline
    refuse_repeats(map(normal, table.columns), table.title or "the data")
    recased = _recased(state, table.columns, keywords) if table.title else {}
    table = _with_blank_rows_settled(names, table, recased, cases)
    columns = {}
    for heading, column in {**table.columns, **keywords}.items():
        columns[recased.get(heading, normal(heading))] = column

    _refuse_sequences(state, columns)
    keys_of = _keys_of_columns(names, columns, keywords)
    keys = _key_headings(keys_of.values())
    for key in sorted(keys & columns.keys()):
        columns[key] = _as_key(names, key, columns[key])
    values = _pivoted(names, table, columns, keys_of, keywords)
    if not cases:
        values |= _beside_keys(names, columns, [name for name in values if name not in keys_of])

    spare = [heading for heading in columns if heading not in values and heading not in keys]
    notes = list(table.notes)
    if recased:
        renamed = listing(f"`{heading}` as `{name}`" for heading, name in recased.items())
        notes.append(f"the model takes the columns of {table.title} in its own case: {renamed}")
    if spare:
        _check_spare(state, table, spare, values, keywords)
        notes.append(_note_on_spare(names, table, spare))
    return Selection(values, tuple(notes), tuple(spare))


# Headings


def _recased(state: State, headings: Collection[str], keywords: Iterable[str]) -> dict[str, str]:
    """The name that each heading spells in another letter case, if only one can be meant and nothing else gives it."""
    names = state.text.outline
    keys = _key_headings(line.keys for line in names.data.values())
    spare = [heading for heading in headings if not names.accepts(normal(heading)) and normal(heading) not in keys]
    if not spare:
        return {}
    present = {*map(normal, headings), *keywords}
    unbound = {*names.lines, *names.params, *names.inputs} - state.values.keys()
    lacking = _by_folded_case((unbound | keys) - present)

    recased = {}
    for folded, alike in _by_folded_case(spare).items():
        meant = lacking.get(folded, [])
        if len(alike) == len(meant) == 1:
            recased[alike[0]] = meant[0]
    return recased


def _by_folded_case(words: Iterable[str]) -> dict[str, list[str]]:
    groups: dict[str, list[str]] = {}
    for word in words:
        groups.setdefault(normal(word).casefold(), []).append(word)
    return groups


def _check_spare(
    state: State, table: Table, spare: Sequence[str], taken: Collection[str], keywords: Collection[str]
) -> None:
    """A table may have columns to spare, unless one looks like a name that lacks data, or all of them are."""
    names = state.text.outline
    unbound = [name for name in users_names(names) if name not in taken and name not in state.values]
    unbound = [name for name in unbound if name not in names.named_numbers]
    for heading in spare:
        if table.title is None or heading in keywords:
            raise no_such_name(names, heading)
        match = nearest(heading, unbound, _NEAR_ENOUGH)
        if match is not None and heading not in names.indexes:
            hint = f"rename it if it is `{match}`, and otherwise remove it"
            if " " in heading:
                hint += "; a model can also use a heading as it is, in backticks"
            message = f"{table.title} has a column `{heading}`, which the model lacks, and none for its `{match}`"
            raise DataError(message, place_of(names, match), hint)
    if not taken:
        hint = f"its header has {listing(spare)}; the model takes {listing(unbound)}"
        raise DataError(f"no column of {table.title} is a name in the model", hint=hint)


def _note_on_spare(names: Outline, table: Table, spare: Sequence[str]) -> str:
    note = f"{plural(len(spare), 'column')} of {table.title} left out: {listing(spare)}"
    for heading in spare:
        if heading in names.indexes:
            note += f"; to take the labels of `{heading}` from its column, write `data x[{heading}] by {heading}`"
    return note


# Keys


def _key_headings(key_lists: Iterable[Sequence[str]]) -> set[str]:
    """The headings that some keys may be read from."""
    keys: set[str] = set().union(*key_lists)
    return keys | {KeySource.of(key).name for key in keys}


def _refuse_sequences(state: State, columns: Mapping[str, Any]) -> None:
    """A model of one sequence must not run several together. Only `given` adds their plate, and only by exact name."""
    key = state.text.sequence_key
    if key is None:
        return
    for heading in (*columns, *index_names(columns)):
        if heading.casefold() == key.casefold() and not state.text.outline.accepts(heading):
            hint = f"pass the table to `given`, with that column named `{key}`; or drop the column, for one sequence"
            raise DataError(f"`{heading}` tells sequences apart, but here the model is of one sequence", hint=hint)


def _keys_of_columns(names: Outline, columns: Mapping[str, Any], keywords: Collection[str]) -> dict[str, Sequence[str]]:
    """The keys of each column that has some: by its own `data` line, or by that of a column which it is read beside."""
    declared: dict[str, Sequence[str]] = {}
    for name, line in names.data.items():
        if line.keys and columns.get(name) is not None:
            declared[name] = line.keys

    of_table = {heading: column for heading, column in columns.items() if heading not in keywords}
    keys_of = dict(declared)
    for name, line in names.data.items():
        keys = line.keys
        if len(keys) < 2 or not all(key in of_table for key in keys):
            continue
        beside = name if name in declared else keys[0]  # new rows may come without the column that has the `by`
        for other in _subscripted_alike(names, name):
            if of_table.get(other) is None or other in declared or other in keys:
                continue
            if _are_of_one_table({other: of_table[other], beside: columns[beside]}):
                keys_of[other] = keys
    return keys_of


def _are_of_one_table(columns: Mapping[str, Any]) -> bool:
    """Whether two columns have one shape, but for rows whose labels only one of them has."""
    first, second = (bare_data(name, column).shape for name, column in columns.items())
    if first == second or len(first) != len(second) or first[1:] != second[1:]:
        return first == second
    try:
        first, second = (column.shape for column in aligned_rows(columns).values())
    except DataError:
        return False
    return first == second


def _subscripted_alike(names: Outline, name: str) -> list[str]:
    """The names that the text subscripts as `u[s, t]` or `u[s, t-1]`, where it declares `data x[s, t]`."""
    indexes = [item.id for item in names.data[name].target.subscripts if isinstance(item, t.Name)]
    one_in_each = [{index} for index in indexes]
    alike = []
    for node in t.walk(*names.statements):
        match node:
            case t.Subscript(base=t.Name(id=other), items=items) | t.Target(name=other, subscripts=items):
                if [mentions(item) & set(indexes) for item in items] == one_in_each:
                    alike.append(other)
    return alike


def _as_key(names: Outline, key: str, column: Any) -> Any:
    """A file's key column, whose words are taken as they are typed if the model declares them all as labels."""
    if not isinstance(column, Data) or not column.raw:
        return column
    words = column.labels or ()
    if _written_labels(names.statements).issuperset(words) and not all(map(str.isdigit, words)):
        return replace(column, reading=Reading(Content.VERBATIM))
    column = read_as_key(column)
    refuse_lookalikes(key, column)
    return column


def _pivoted(
    names: Outline,
    table: Table,
    columns: Mapping[str, Any],
    keys_of: Mapping[str, Sequence[str]],
    keywords: Collection[str],
) -> dict[str, Any]:
    """The columns that the model has names for, with each keyed one as an array over its keys."""
    values = {key: column for key, column in columns.items() if split_key(names, key) is not None}
    plain = set(values).difference(keys_of, *keys_of.values())
    long_tables: dict[tuple[str, ...], Mapping[str, Any]] = {}  # by their keys
    for name, keys in keys_of.items():
        is_whole = table.title is None or name in keywords or library(columns[name]) == "xarray"
        if is_whole and (_is_array(name, keys, columns) or _has_own_labels(names, name, keys, columns)):
            continue
        if is_whole and len(keys) == 1 and keys[0] in columns:
            refuse_labels_of_key(name, columns[name], keys[0], columns[keys[0]])
        if tuple(keys) not in long_tables:
            members = [other for other, theirs in keys_of.items() if theirs == keys]
            long_tables[tuple(keys)] = _long_table(keys, members, columns)
        rows = long_tables[tuple(keys)]
        present = key_columns(name, keys, rows)
        absent = [KeySource.of(key).name for key in keys if key not in present]
        if absent:
            message = f"{table.title or 'the data'} has `{name}`, but not its key `{absent[0]}`"
            hint = (
                did_you_mean(absent[0], columns)
                or f"its columns are {listing(columns)}; add that one, or name the index so"
            )
            raise DataError(message, names.data[name].span, hint)

        column = as_data(name, without_index(rows[name]))
        array = pivot(name, column, present, name not in names.lines)
        is_for_looking_up = not plain and len(array.values) == column.shape[0]
        if is_for_looking_up:  # so its keys are not data, even if the model has their names
            for key in keys:
                values.pop(key, None)
        values[name] = array
    return values


def _long_table(keys: Sequence[str], members: Sequence[str], columns: Mapping[str, Any]) -> Mapping[str, Any]:
    """The columns of some keys and those that they are the keys of, with their rows paired."""
    headings = sorted(_key_headings([keys]) & columns.keys())
    table = {heading: columns[heading] for heading in (*headings, *members)}
    implied = [key for key in keys if key not in columns and KeySource.of(key).name not in columns]
    if not implied:
        return aligned_rows(table)
    if headings and not are_in_one_order(table):  # an implied key is read from each column's own index or order
        message = f"the key `{implied[0]}` is no column, and {quoted(table)} differ in the labels of their rows"
        raise DataError(message, hint="join them in one data frame, with a column for each key")
    return table


def _is_array(name: str, keys: Sequence[str], columns: Mapping[str, Any]) -> bool:
    """Whether a keyed name's data is laid out already. Labels along time must first be counted in a key's steps."""
    if not _key_headings([keys]).isdisjoint(columns):
        return False
    if KeySource.of(keys[-1]).unit == 1:
        return True
    data = as_data(name, columns[name])
    return not data.shape or data.axis(len(data.shape) - 1) is None


def _has_own_labels(names: Outline, name: str, keys: Sequence[str], columns: Mapping[str, Any]) -> bool:
    """Whether a keyed name is labelled by itself, as in `u={"A": 1}`, and its key is there only as a subscript."""
    key, *others = keys
    if others or key not in names.inputs or columns.get(key) is None:
        return False
    data = as_data(name, columns[name])
    if not data.shape or data.unnamed_axis == 0 or data.axis(0) is None:
        return False
    subscripts = bare_data(key, columns[key])
    if data.shape[:1] != subscripts.shape:
        return True
    has_row_labels = isinstance(columns[key], Mapping) or hasattr(columns[key], "iloc")
    are_text = isinstance((data.axis(0) or ())[0], str)
    return (are_text or not has_row_labels) and not set(subscripts.distinct()).isdisjoint(data.axis(0) or ())


def _beside_keys(names: Outline, columns: Mapping[str, Any], plain: Sequence[str]) -> dict[str, Data]:
    """Keys sort their rows. A column beside them must follow if it turns out to run over their plate."""
    single_keys = {line.keys[0] for line in names.data.values() if len(line.keys) == 1}
    followers: dict[str, Data] = {}
    for key in sorted(single_keys & columns.keys()):
        for name in plain:
            if columns[name] is None or columns[key] is None:
                continue
            data = followers.get(name) or as_data(name, columns[name])
            key_column = as_data(key, columns[key])
            if not _has_rows_of(key_column, data):
                continue
            with contextlib.suppress(DataError):  # a key that repeats or has gaps does not name these rows
                rows = aligned_rows({key: key_column, name: data})
                by_this_key = pivot(name, rows[name], {key: rows[key]}, False)
                followers[name] = replace(data, by_key=(*data.by_key, (key, by_this_key)))
    return followers


def _has_rows_of(key_column: Data, data: Data) -> bool:
    """Whether some data has the rows of a key: as many, or some of their labels that are not the key's own values."""
    if len(key_column.shape) != 1 or not data.shape:
        return False
    labels = data.axis(0)
    if labels is None or labels == key_column.axis(0):
        return data.shape[0] == key_column.shape[0]
    rows = key_column.axis(0) or ()
    return set(rows).issuperset(labels) and not set(key_column.distinct()).issuperset(labels)


# What the model says of how a file is read


def binding_of(names: Outline, name: str) -> Binding:
    """What the model says of a name that a whole file is bound to."""
    targets = [line.target for line in names.lines.get(name, ())]
    if name in names.data:
        targets.append(names.data[name].target)
    types: list[t.Node] = []
    for target in targets:
        if isinstance(target.type, t.Name):
            types.append(names.domains.get(target.type.id, target.type))
        elif target.type is not None:
            types.append(target.type)
    return Binding(name, _written_labels(types), _counts_steps(names))


def _written_labels(nodes: Sequence[t.Node]) -> frozenset[str]:
    """The text labels that are listed in braces."""
    labels = []
    for node in t.walk(*nodes):
        if isinstance(node, t.Labels):
            labels += [item.value for item in node.items if isinstance(item, t.Text)]
    return frozenset(labels)


def blank_row_is_case(state: State, header: Sequence[str]) -> bool:
    """Whether a blank row counts, in a file of cases with these columns."""
    headings = [heading for heading in header if heading]
    recased = _recased(state, dict.fromkeys(headings), ())
    return _keeps_blanks(state.text.outline, headings, recased, cases=True)


def _with_blank_rows_settled(names: Outline, table: Table, recased: Mapping[str, str], cases: bool) -> Table:
    if not table.with_blanks or not _keeps_blanks(names, table.columns, recased, cases):
        return table
    if table.blank_doubt and not cases and _counts_steps(names):
        raise table.blank_doubt.error()
    return table.with_blanks


def _keeps_blanks(names: Outline, headings: Iterable[str], recased: Mapping[str, str], cases: bool) -> bool:
    """Whether a blank row counts as missing cells, since leaving it out would shift steps in time or rows of cases."""
    columns = [recased.get(heading, normal(heading)) for heading in headings]
    if any(names.data[name].keys for name in columns if name in names.data):
        return False
    has_inputs = any(name in names.inputs for name in columns)
    if cases:
        return not has_inputs
    return (len(columns) == 1 and not has_inputs) or _counts_steps(names)


def _counts_steps(names: Outline) -> bool:
    """Whether some subscript has an offset or an end, as in `z[t-1]` and `z[last]`."""
    for node in t.walk(*names.statements):
        if isinstance(node, t.Subscript) and any(map(_is_offset_or_end, node.items)):
            return True
    return False


def _is_offset_or_end(subscript: t.Expr) -> bool:
    if isinstance(subscript, t.Name):
        return subscript.id in EDGES
    return isinstance(subscript, t.Chain)
