"""Results as tidy pandas tables: a row for each observation, and a column for each thing that is said of it."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from ppl.data.tidy import Variable, long_frame, pandas
from ppl.infer.marginals import Marginal
from ppl.render.records import by_cell
from ppl.render.text import Coords

if TYPE_CHECKING:
    from pandas import DataFrame


def marginals_frame(marginals: Mapping[str, Marginal], method: str, exact: bool) -> DataFrame:
    """A row for each label of each finite cell, with its probability, and one for each other cell, with its moments."""
    variables = [marginal._as_tidy(name) for name, marginal in marginals.items()]
    return long_frame(variables, method=method, exact=exact)


def values_frame(values: Mapping[str, Any], coords: Mapping[str, Coords], **about: Any) -> DataFrame:
    """A row for each cell, with its value."""
    variables = []
    for name, value in values.items():
        variables.append(Variable(name, coords[name], {"value": np.array(value, dtype=object)}))
    return long_frame(variables, **about)


def draws_frame(draws: Mapping[str, np.ndarray], coords: Mapping[str, Coords]) -> DataFrame:
    """A row for each draw, and a column for each cell."""
    frame = pandas().DataFrame(dict(by_cell(draws, coords)))
    return frame.rename_axis("draw")
