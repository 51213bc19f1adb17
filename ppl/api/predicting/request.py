"""The arguments of `predict`, checked and in one form."""

from __future__ import annotations

import secrets
from collections.abc import Mapping, Sequence
from typing import Any

from ppl.api.arguments import Names, as_names
from ppl.api.inferred import Request
from ppl.api.keys import normal
from ppl.api.state import State
from ppl.data.conversion import as_data
from ppl.data.scalars import as_count
from ppl.infer.options import Options


def as_request(
    state: State,
    arguments: Sequence[Any],
    keywords: Mapping[str, Any],
    steps: int | None,
    along: Names | None,
    new_labels: Names,
    options: Options,
) -> Request:
    if options.seed is None:
        options = options._replace(seed=secrets.randbits(62))
    return Request(
        names=tuple(normal(name) for name in as_names(arguments)),
        new={key: as_data(key, value) for key, value in keywords.items()},
        steps=None if steps is None else as_count(steps, 1, "`steps`"),
        along=None if along is None else tuple(as_names([along])),
        new_labels=tuple(as_names([new_labels])),
        options=options,
    )
