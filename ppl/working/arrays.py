"""Tables of quantities that each have a value in every cell of one array, such as a prior and its posterior."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ppl.ir.expr import Index
from ppl.ir.layout import labels_at
from ppl.working import notation as n
from ppl.working.notation import NOTHING, Math
from ppl.working.sheet import Axis, Table, headings, table


def by_cell(title: Math, formula: Math, name: str, axes: Sequence[Index], columns: Mapping[str, Any]) -> Table:
    """A row for each cell of the array called `name`, and a column for each quantity. Those broadcast to its shape."""
    shape = [index.size for index in axes]

    def cell(row: int) -> Math:
        return n.cell(name, labels_at(axes, np.unravel_index(row, shape)))

    values = np.stack([np.broadcast_to(column, shape) for column in columns.values()], axis=-1)
    rows = Axis(NOTHING, math.prod(shape), cell)
    return table(title, formula, [rows], headings(*map(n.words, columns)), values)
