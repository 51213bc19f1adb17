"""Evaluate a compiled density again at some draws, and keep what it computes on the way."""

from __future__ import annotations

import numpy as np

from ppl.native.calls import run
from ppl.native.kernels import kernel


@kernel("void(i8, i8, f8[::1], f8[::1], f8[:, :], f8[:, :])")
def replay(
    function: int, arrays: int, position: np.ndarray, watched: np.ndarray, draws: np.ndarray, seen: np.ndarray
) -> None:
    """The density reads `position`, and `watched` is some of the memory that it writes. `seen` gets a row for each."""
    for n in range(len(draws)):
        for d in range(len(position)):
            position[d] = draws[n, d]
        run(function, arrays, 0)
        for d in range(len(watched)):
            seen[n, d] = watched[d]
