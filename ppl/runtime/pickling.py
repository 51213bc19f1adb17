"""Lets the results of inference be pickled as plain values, which only the Python interface above them can make."""

from __future__ import annotations

import pkgutil
from typing import Any


class Recorded:
    """A result that is pickled as its record, and not as its attributes, so that the pickle names no class."""

    __slots__ = ()

    def __reduce__(self) -> tuple[Any, ...]:
        return pkgutil.resolve_name("ppl.api.records.results:reduced")(self)
