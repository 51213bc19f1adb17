"""Pickles. One holds a call of `restore`, and a record that is made of plain values only.

Those are text, numbers, None, lists, tuples, dicts and NumPy's arrays. So a pickle pins none of ppl's classes, and the
package can be laid out anew without breaking it. A user's own estimator is the exception, and is pickled as it is.
A posterior's file holds the same record as its pickle.

This module's name and `restore` are in every pickle, and must stay. To change what a record holds, raise `VERSION`,
and have `restore` bring the records of earlier versions up to date.
"""

from __future__ import annotations

import pkgutil
from typing import Any

from ppl.errors import Unsupported
from ppl.runtime.guards import guarded

Record = dict[str, Any]

VERSION = 1

#: The class that reads each kind of record, with its `_from_record`. It is imported when one is opened.
_CLASSES = {
    "model": "ppl.api.models:Model",
    "converted model": "ppl.api.models:ConvertedModel",
    "learned model": "ppl.api.learned:LearnedModel",
    "fit": "ppl.api.fits:Fit",
    "filter": "ppl.api.filters:Filter",
    "plan": "ppl.api.plans:Plan",
    "working": "ppl.api.working:Working",
}
#: The function that reads each of the other kinds.
_READERS = {
    "posterior": "ppl.api.reopening:posterior_from",
    "marginal": "ppl.api.records.results:lone_marginal_from",
    "joint table": "ppl.api.records.results:joint_from",
    "joint moments": "ppl.api.records.results:joint_moments_from",
    "values": "ppl.api.values:values_from",
    "estimates": "ppl.api.values:estimates_from",
    "mode": "ppl.api.values:mode_from",
}


class Damaged(ValueError):
    """The parts of a record do not fit together."""


def reduced(kind: str, **fields: Any) -> tuple[Any, ...]:
    """What a `__reduce__` returns."""
    return restore, ({"version": VERSION, "kind": kind, **fields},)


@guarded
def restore(record: Record) -> Any:
    version = record["version"]
    if version > VERSION:
        message = f"this pickle was written by a later ppl: its format is {version}, and this ppl reads up to {VERSION}"
        raise Unsupported(message, hint="upgrade ppl; or `save` the model as a .ppl file where it was made")
    kind = record["kind"]
    if kind in _READERS:
        return pkgutil.resolve_name(_READERS[kind])(record)
    return class_of(kind)._from_record(record)


def class_of(kind: str) -> Any:
    return pkgutil.resolve_name(_CLASSES[kind])
