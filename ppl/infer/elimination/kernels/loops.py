"""Choose the loop nest for one contraction, from the strides of its three tables."""

from __future__ import annotations

from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

from ppl.infer.elimination.kernels import steps as s
from ppl.infer.elimination.kernels.steps import ONCE, Loop

_VECTOR_WIDTH = 4
_LONG_ENOUGH = 16  # a longer loop saves little more of the overhead
_CACHED_CELLS = 1 << 15


class Nest(NamedTuple):
    """The loops of a contraction, as `steps.py` describes them."""

    kind: int
    #: Whether A and B change places.
    swapped: bool
    inner: Loop
    reduce: Loop
    middle: Loop
    outer: tuple[Loop, ...]
    #: Whether a cell of C is visited more than once.
    adds: bool


@lru_cache(maxsize=4096)
def nest(axes: tuple[tuple[int, int, int, int], ...], vectorise: bool) -> Nest:
    """Arrange the axes of a contraction, each of which has the fields of a `Loop`."""
    loops = _in_memory_order(_fused(axes))

    def take(candidates: list[Loop]) -> Loop:
        if not candidates:
            return ONCE
        best = max(candidates, key=_merit)
        loops.remove(best)
        return best

    contiguous = [loop for loop in loops if vectorise and _is_contiguous(loop)]
    inner = take(contiguous)
    reduce = take([loop for loop in loops if not loop.c])
    if contiguous:
        kind = s.VECTOR if inner.c else s.DOT
    else:
        kind = s.SCALAR
        along_result = [loop for loop in loops if loop.c]
        innermost = [loop for loop in loops[-3:] if loop.c]
        inner = take(innermost or along_result[-1:])
    middle = take(loops[-2:])
    adds = any(loop.length > 1 and not loop.c for loop in (middle, *loops))

    swapped = kind == s.VECTOR and not inner.a  # the kernel lets only B be constant in the inner loop
    if swapped:
        inner, reduce, middle, *loops = (loop.swapped() for loop in (inner, reduce, middle, *loops))
    return Nest(kind, swapped, inner, reduce, middle, tuple(loops), adds)


def _fused(axes: Iterable[tuple[int, int, int, int]]) -> list[Loop]:
    """Make one loop of two wherever, in every table, the stride of one spans the whole run of the other."""
    by_strides = sorted((c, a, b, length) for length, c, a, b in axes if length > 1)
    loops: dict[tuple[int, int, int], Loop] = {}  # by the strides of a loop that would continue it
    for c, a, b, length in by_strides:
        inner = loops.pop((c, a, b), None)
        if inner is not None:
            length *= inner.length
            _, c, a, b = inner
        loops[length * c, length * a, length * b] = Loop(length, c, a, b)
    return list(loops.values())


def _in_memory_order(loops: list[Loop]) -> list[Loop]:
    """Sort loops from the outermost in, so that the largest table is walked in order."""

    def extent(table: int) -> int:
        return max((loop.length * loop[table] for loop in loops), default=0)

    largest, second, smallest = sorted((s.C, s.A, s.B), key=extent, reverse=True)  # also their places in a `Loop`
    return sorted(loops, key=lambda loop: (loop[largest], loop[second], loop[smallest]), reverse=True)


def _is_contiguous(loop: Loop) -> bool:
    """Whether a loop fills a vector, and takes single steps in at least two tables and none in the third."""
    strides = (loop.c, loop.a, loop.b)
    return loop.length >= _VECTOR_WIDTH and max(strides) == 1 and sum(strides) >= 2


def _merit(loop: Loop) -> tuple[float, int]:
    """A loop is better for being long, for staying within the cache, and then for taking short strides."""
    stride = max(loop.c, loop.a, loop.b)
    merit: float = min(loop.length, _LONG_ENOUGH)
    if loop.length * stride > _CACHED_CELLS and loop.length > 2 * _LONG_ENOUGH:
        merit /= 2
    return merit, -stride
