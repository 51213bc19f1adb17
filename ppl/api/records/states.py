"""A model's state as plain values. Its program is left out, and is elaborated again."""

from __future__ import annotations

import datetime
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from ppl.api.records.texts import text_from, text_record
from ppl.api.state import Cases, FrozenSummary, State, Withheld
from ppl.api.stored import Record
from ppl.data.arrays import Data
from ppl.data.estimators import Estimator
from ppl.data.options import Doubt
from ppl.data.readings import Content, Reading
from ppl.data.sparse import SparseArray
from ppl.elaborate.predictors import Layout, Parent, Predictor
from ppl.errors import Error, Source, Span
from ppl.ir.domain import Domain
from ppl.runtime.guards import guarded

T = TypeVar("T")

#: The fields of `Data` that are plain values as they stand.
_PLAIN_FIELDS = (
    "values",
    "categorical",
    "ordered",
    "raw",
    "sizes",
    "places",
    "ordered_keys",
    "numbered",
    "unnamed_axis",
)


def unless_none(convert: Callable[[Any], T], value: Any) -> T | None:
    return None if value is None else convert(value)


@guarded
def state_record(state: State) -> Record:
    return {
        "text": text_record(state.text),
        "values": values_record(state.values),
        "interventions": values_record(state.interventions),
        "set_inputs": sorted(state.set_inputs),
        "cases": unless_none(_cases_record, state.cases),
        "notes": [str(note) for note in state.notes],
        "left_out": list(state.left_out),
        "seen": {name: sorted(labels, key=repr) for name, labels in state.seen.items()},
        "withheld": _withheld_record(state),
        "fitted_to": sorted(state.fitted_to),
        "summaries": [[line, formula, list(reads)] for line, formula, reads in state.summaries],
    }


def state_from(record: Record) -> State:
    state = State(
        text=text_from(record["text"]),
        values=values_from(record["values"]),
        interventions=values_from(record["interventions"]),
        set_inputs=frozenset(record["set_inputs"]),
        cases=unless_none(_cases_from, record["cases"]),
        notes=tuple(record["notes"]),
        left_out=tuple(record["left_out"]),
        seen={name: frozenset(labels) for name, labels in record["seen"].items()},
        fitted_to=frozenset(record.get("fitted_to", ())),
        summaries=tuple(FrozenSummary(line, text, tuple(reads)) for line, text, reads in record.get("summaries", ())),
    )
    return state._replace(withheld=_withheld_from(record.get("withheld"), state))


def _withheld_record(state: State) -> Record | None:
    if state.withheld is None:
        return None
    data = values_record(state.withheld.data)
    return {"data": data, "newer": state.newer_keys, "has_cases": state.withheld.has_cases}


def _withheld_from(record: Record | None, state: State) -> Withheld | None:
    if record is None:
        return None
    present = {**state.values, **state.interventions}
    beside = {key: value for key, value in present.items() if key not in record["newer"]}
    return Withheld(values_from(record["data"]), beside, record["has_cases"])


def reopened(state: State) -> State:
    """A model that was pickled always opens. If it is one that is refused, it says why when it is asked something."""
    try:
        return state.settled()
    except Error:
        return state


def _cases_record(cases: Cases) -> Record:
    return {"rows": cases.rows, "columns": sorted(cases.columns), "shared": cases.shared, "first_row": cases.first_row}


def _cases_from(record: Record) -> Cases:
    return Cases(record["rows"], frozenset(record["columns"]), record["shared"], record["first_row"])


# Labels and places


def _labels_record(labels: Any) -> Any:
    if isinstance(labels, range):
        return {"range": (labels.start, labels.stop, labels.step)}
    return labels


def _labels_from(record: Any) -> Any:
    return range(*record["range"]) if isinstance(record, dict) else record


def domain_record(domain: Domain) -> Any:
    return _labels_record(domain.labels)


def domain_from(record: Any) -> Domain:
    return Domain(_labels_from(record))


def _span_record(span: Span) -> Record:
    return {"file": span.source.name, "text": span.source.text, "start": span.start, "end": span.end}


def _span_from(record: Record) -> Span:
    return Span(Source(record["file"], record["text"]), record["start"], record["end"])


# Data


def values_record(values: Mapping[str, Any]) -> Record:
    """`Data` becomes a dict. Any other value is a plain label, or None."""
    return {key: _data_record(value) if isinstance(value, Data) else value for key, value in values.items()}


def values_from(record: Record) -> dict[str, Any]:
    return {key: _data_from(value) if isinstance(value, dict) else value for key, value in record.items()}


def _data_record(data: Data) -> Record:
    record = {field: getattr(data, field) for field in _PLAIN_FIELDS}
    record["labels"] = _labels_record(data.labels)
    record["axes"] = [_labels_record(labels) for labels in data.axes]
    record["reading"] = _reading_record(data.reading)
    record["by_key"] = [(key, _data_record(keyed)) for key, keyed in data.by_key]
    record["time_zone"] = unless_none(_zone_record, data.time_zone)
    record["span"] = unless_none(_span_record, data.span)
    if isinstance(data.values, SparseArray):
        record["values"] = data.values.record()
    if isinstance(data, Estimator):
        record["estimator"] = data.template
        record["fitted"] = {use: unless_none(_predictor_record, fitted) for use, fitted in data.fitted.items()}
    return record


def _data_from(record: Record) -> Data:
    fields = {field: record[field] for field in _PLAIN_FIELDS}
    fields["labels"] = _labels_from(record["labels"])
    fields["axes"] = tuple(map(_labels_from, record["axes"]))
    fields["reading"] = _reading_from(record["reading"])
    fields["by_key"] = tuple((key, _data_from(keyed)) for key, keyed in record["by_key"])
    fields["time_zone"] = unless_none(_zone_from, record["time_zone"])
    fields["span"] = unless_none(_span_from, record["span"])
    if isinstance(record["values"], dict):
        fields["values"] = SparseArray.from_record(record["values"])
    if "estimator" not in record:
        return Data(**fields)
    fitted = {use: unless_none(_predictor_from, predictor) for use, predictor in record["fitted"].items()}
    return Estimator(**fields, template=record["estimator"], fitted=fitted)


def _reading_record(reading: Reading) -> Record:
    record: Record = {"content": reading.content.name, "decimal": reading.decimal, "day_format": reading.day_format}
    doubt = reading.doubt
    if doubt is not None:
        record["doubt"] = (doubt.message, unless_none(_span_record, doubt.span), doubt.hint)
    return record


def _reading_from(record: Record) -> Reading:
    doubt = None
    if "doubt" in record:
        message, span, hint = record["doubt"]
        doubt = Doubt(message, unless_none(_span_from, span), hint)
    return Reading(Content[record["content"]], record["decimal"], record["day_format"], doubt)


def _zone_record(zone: datetime.tzinfo) -> Any:
    """A time zone's fixed offset in seconds, or else its name. One that has neither is the user's own object."""
    offset = zone.utcoffset(None)
    if offset is not None:
        return offset.total_seconds()
    return getattr(zone, "key", None) or getattr(zone, "zone", None) or zone  # as zoneinfo and pytz call the name


def _zone_from(record: Any) -> datetime.tzinfo:
    if isinstance(record, float):
        return datetime.timezone(datetime.timedelta(seconds=record))
    if isinstance(record, str):
        import zoneinfo  # which searches the system's folders as it loads

        return zoneinfo.ZoneInfo(record)
    return record


# Fitted estimators


def _predictor_record(predictor: Predictor) -> Record:
    layout = predictor.layout
    return {
        "name": layout.name,
        "span": _span_record(layout.span),
        "parents": [_parent_record(parent) for parent in layout.parents],
        "labels": unless_none(domain_record, layout.labels),
        "estimators": list(predictor.estimators),
        "scales": predictor.scales,
    }


def _predictor_from(record: Record) -> Predictor:
    parents = tuple(map(_parent_from, record["parents"]))
    labels = unless_none(domain_from, record["labels"])
    layout = Layout(record["name"], _span_from(record["span"]), parents, labels)
    return Predictor(layout, record["estimators"], record["scales"])


def _parent_record(parent: Parent) -> Record:
    return {
        "text": parent.text,
        "axes": [domain_record(axis) for axis in parent.axes],
        "labels": unless_none(domain_record, parent.labels),
        "unties": parent.unties,
    }


def _parent_from(record: Record) -> Parent:
    axes = tuple(map(domain_from, record["axes"]))
    return Parent(record["text"], axes, unless_none(domain_from, record["labels"]), record["unties"])
