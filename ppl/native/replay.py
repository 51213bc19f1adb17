"""The kernel for `batches.py`.

It has a file to itself, since a kernel's code on disk is checked at each start against all that its file imports.
"""

from __future__ import annotations

import numpy as np

from ppl.native.calls import run
from ppl.native.kernels import kernel


@kernel("void(i8, i8, f8[:, ::1], f8[::1], f8[::1], f8[:, ::1])")
def replay(
    function: int, arrays: int, positions: np.ndarray, position: np.ndarray, watched: np.ndarray, kept: np.ndarray
) -> None:
    """Call a compiled function at each of some positions, and copy what it leaves in `watched` to a row of `kept`."""
    for n in range(len(positions)):
        for d in range(len(position)):
            position[d] = positions[n, d]
        run(function, arrays, 0)
        for cell in range(len(watched)):
            kept[n, cell] = watched[cell]
