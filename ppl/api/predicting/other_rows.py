"""Refuse new rows where a row reads other rows, and those could be the old ones too or the new ones alone."""

from __future__ import annotations

from collections.abc import Collection, Sequence

import numpy as np

from ppl.api.inferred import Request
from ppl.api.predicting.old import Old
from ppl.api.predicting.plates import Plate
from ppl.api.predicting.readings import Fate, Readings, plates_named
from ppl.api.state import State
from ppl.api.summaries import has_reductions, summaries_in
from ppl.elaborate.rows import CrossRead, live_parts, spelt
from ppl.elaborate.text.outline import mentions
from ppl.errors import ModelError, as_written
from ppl.ir.domain import Label
from ppl.syntax import tree as t
from ppl.syntax.printer import show_label


def refuse_cross_reads(
    old: Old, new: State, request: Request, readings: Readings, names: Collection[str], has_evidence: bool
) -> None:
    """`names` are those that the prediction works out. New rows that bring their own evidence stand by themselves."""
    if has_evidence or not has_reductions(old.outline, names):
        return
    replaced = [plate for plate, reading in readings.items() if reading.fate is Fate.ROWS]
    chosen = plates_named(old, request.along or ())
    for plate in replaced:
        if plate.is_cases or plate in chosen:
            continue
        if plate not in old.sample_plates:
            _refuse_twin_of_rows(old, plate, names)
            continue
        others = [other for other in replaced if other is not plate]
        unsettled = [name for name in names if not old.is_along(name, others)]  # the rest are in new sequences
        for read in summaries_in(old.state, [plate.domain]).cross_reads(unsettled):
            if not read.groups:
                raise _next_or_anew(read, plate, old, new)
            if not read.is_normaliser and old.informed:
                _refuse_old_groups(read, plate, old, new)


def refuse_counts_of_rows(old: Old, request: Request, readings: Readings, names: Collection[str]) -> None:
    """In `b * x[i] / size(x)`, the count could be that of the old rows, under which `b` was learned, or of the new."""
    lines = [line for name in names for line in old.outline.lines.get(name, ())]
    calls_size = any(isinstance(part, t.Call) and part.function == "size" for part in t.walk(*lines))
    if not calls_size and mentions(*lines).isdisjoint(old.sizes):
        return
    chosen = plates_named(old, request.along or ())
    for plate, reading in readings.items():
        if reading.fate is not Fate.ROWS or plate not in old.sample_plates or plate.is_lagged or plate in chosen:
            continue
        for count in summaries_in(old.state, [plate.domain]).counts_in(names):
            if mentions(count).isdisjoint(request.new.keys() & old.sizes.keys()):
                hint = f'for the old, write {plate.domain.size} in its place; for the new, pass `along="{plate.index}"`'
                raise ModelError(f"`{spelt(count)}` could count the old rows or the new ones", count.span, hint)


def _refuse_twin_of_rows(old: Old, plate: Plate, names: Collection[str]) -> None:
    """In `sum(u[e] for e where e < t)`, nothing may say that `e` runs over the rows. New `u` would then not add any."""
    twins = {index for rows in old.sample_plates if rows.domain == plate.domain for index in rows.indexes}
    for part in live_parts(*[line for name in sorted(names) for line in old.outline.lines.get(name, ())]):
        if not isinstance(part, t.Reduction):
            continue
        compared = set(map(as_written, mentions(part.where)))
        if plate.index in compared and compared & twins:
            rows = min(compared & twins)
            hint = (
                f"if they are one, write `for {plate.index} in {rows}`; "
                f'to give only `{plate.index}` new entries, pass `along="{plate.index}"`'
            )
            message = f"the new data is along {plate.title}, which the model does not say is that of `{rows}`"
            raise ModelError(message, part.span, hint)


def _next_or_anew(read: CrossRead, plate: Plate, old: Old, new: State) -> ModelError:
    steps = new.require_graph().nodes[read.name].shown_axes[old.axes[read.name].index(plate)].size
    return ModelError(
        f"in `{spelt(read.part)}` a row reads other rows, so the new ones could be the next steps of {plate.title}, "
        "or a new run of it",
        read.part.span,
        f'to go on from the end, pass `steps={steps}`; to start again, pass `along="{plate.index}"`',
    )


def _refuse_old_groups(read: CrossRead, plate: Plate, old: Old, new: State) -> None:
    before = _groups(old.state, read.groups)
    after = _groups(new, read.groups)
    if before is None or after is None:
        raise _next_or_anew(read, plate, old, new)
    in_both = before & after
    if not in_both:
        return
    group = ", ".join(map(show_label, min(in_both, key=repr)))
    key = read.groups[0]
    hint = (
        f'to work it out from the new rows alone, pass `along="{plate.index}"`; to keep each old group\'s value, '
        f"write a line such as `v[c] = mean(... for e where {key}[e] == c)`, and read `v[{key}[{plate.index}]]`"
    )
    raise ModelError(
        f"`{spelt(read.part)}` could be of the old rows of {group} or of its new ones", read.part.span, hint
    )


def _groups(state: State, columns: Sequence[str]) -> set[tuple[Label, ...]] | None:
    """The labels that the rows have in some columns, unless one of those is unknown."""
    program, evidence = state.require()
    known = {**program.graph.constants, **evidence.values}
    if not known.keys() >= set(columns):
        return None
    rows = np.stack([np.ravel(values) for values in np.broadcast_arrays(*map(known.__getitem__, columns))], axis=1)
    domains = [program.graph.nodes[name].domain for name in columns]
    groups = set()
    for row in np.unique(rows[~np.isnan(rows).any(axis=1)], axis=0).tolist():
        pairs = zip(row, domains, strict=True)
        groups.add(tuple(value if domain is None else domain.label_of(value) for value, domain in pairs))
    return groups
