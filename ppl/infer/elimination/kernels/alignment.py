"""The length of the kernels' vectors, to which both tiles and workspaces are cut."""

from __future__ import annotations

from typing import TypeVar

import numpy as np

VECTOR = 4  # numbers

Size = TypeVar("Size", int, np.ndarray)


def whole_vectors(size: Size) -> Size:
    """A size rounded up, so that what follows it is aligned for vector loads."""
    return (size + VECTOR - 1) // VECTOR * VECTOR
