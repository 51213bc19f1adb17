"""Compile the trace back through a chain of maxima, as `kernels/trace.py` describes it.

Each variable's value stays in a register from one step to the next, and a choice looks at all its terms at once.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Mapping, Sequence

import numpy as np

from ppl.infer.elimination.kernels.schedule import LANE, Schedule
from ppl.infer.elimination.kernels.specialised.vectors import Vector, VectorCode, pieces
from ppl.infer.elimination.kernels.specialised.views import View
from ppl.infer.elimination.kernels.tree import Merge
from ppl.native.llvm import Native

_MOST_TERMS = 256  # of one choice
_FEW_TERMS = 8  # which are quicker to compare one by one


def specialise_trace(schedule: Schedule, addresses: np.ndarray, advances: np.ndarray) -> Native | None:
    """Compile a function of the memory, of one draw's states, and of the iterations to start from and to stop at.

    There is none for a schedule with a choice among very many terms.
    """
    tree = schedule.tree
    if any(tree.cells(schedule.removed(merge)) > _MOST_TERMS for merge in schedule.choices):
        return None
    return _Trace(schedule, addresses.tolist(), advances.tolist()).compiled()


class _Trace:
    """The writer of the function. Its *values* are the LLVM values of the variables, and of LANE, in one iteration."""

    def __init__(self, schedule: Schedule, addresses: Sequence[int], advances: Sequence[int]) -> None:
        self._schedule = schedule
        self._sizes = schedule.tree.sum_product.sizes
        self._addresses = addresses
        self._advances = advances
        self._code = VectorCode(tropical=True)
        self._memory = self._code.array()
        self._states = self._code.array()

    def compiled(self) -> Native:
        code = self._code
        links = self._schedule.links
        after = code.offset(1, ("%start", 1))
        with code.loop(self._schedule.lanes) as lane:
            carried = {}
            for into, _ in links:
                state = code.load("i32", self._place_of_state(after, into, lane))
                carried[into] = code.variable("i64", code.let(f"zext i32 {state} to i64"))
            with code.loop("%stop", "%start", -1) as iteration:
                values = {LANE: lane} | {out: code.load("i64", carried[into]) for into, out in links}
                for merge in reversed(self._schedule.choices):
                    values |= self._choose(merge, iteration, values)
                for variable in range(len(self._sizes)):
                    state = code.let(f"trunc i64 {values.get(variable, 0)} to i32")
                    code.store("i32", state, self._place_of_state(iteration, variable, lane))
                for into, place in carried.items():
                    code.store("i64", values[into], place)
        return code.compiled()

    def _place_of_state(self, iteration: str, variable: int, lane: str) -> str:
        lanes = self._schedule.lanes
        offset = self._code.offset(variable * lanes, (iteration, len(self._sizes) * lanes), (lane, 1))
        return self._code.element("i32", self._states, offset)

    def _choose(self, merge: Merge, iteration: str, values: Mapping[int, str]) -> dict[int, str]:
        """The best values of the variables that a merge removed, and of equally good ones the first."""
        code = self._code
        removed = self._schedule.removed(merge)
        a, a_cells = self._operand(merge.a, removed, iteration, values)
        b, b_cells = self._operand(merge.b, removed, iteration, values)

        def terms(run: range) -> Vector:
            return code.times(a.read(a_cells[run.start : run.stop]), b.read(b_cells[run.start : run.stop]))

        count = len(a_cells)
        if count <= _FEW_TERMS:
            chosen = _tournament(code, [terms(range(n, n + 1)) for n in range(count)])
        else:
            chosen = _first_peak(code, {run: terms(run) for run in pieces(count)})

        best = {}
        for variable in reversed(removed[1:]):
            best[variable] = code.let(f"urem i64 {chosen}, {self._sizes[variable]}")
            chosen = code.let(f"udiv i64 {chosen}, {self._sizes[variable]}")
        return best | {removed[0]: chosen}

    def _operand(
        self, table: int, removed: Sequence[int], iteration: str, values: Mapping[int, str]
    ) -> tuple[View, list[int]]:
        """A table at the values that are known, and its cell in each term, in C order over the removed variables."""
        code = self._code
        strides = self._schedule.strides(table)
        known = [(values[variable], stride) for variable, stride in strides.items() if variable not in removed]
        address = code.offset(self._addresses[table], (iteration, self._advances[table]), *known)
        offsets = [[n * strides.get(variable, 0) for n in range(self._sizes[variable])] for variable in removed]
        cells = [sum(term) for term in itertools.product(*offsets)]
        return View(code, code.element("double", self._memory, address)), cells


def _tournament(code: VectorCode, terms: Sequence[Vector]) -> str:
    """The number of the first largest of some single terms. Neighbours meet, and the earlier one wins a tie."""
    players = [(term, str(n)) for n, term in enumerate(terms)]
    while len(players) > 1:
        winners = []
        for (earlier, first), (later, second) in zip(players[::2], players[1::2], strict=False):
            is_later = code.bits(code.compare("ogt", later, earlier), 1)
            number = code.let(f"select i1 {is_later}, i64 {second}, i64 {first}")
            winners.append((code.plus(later, earlier), number))
        players = winners + players[2 * len(winners) :]
    _, number = players[0]
    return number


def _first_peak(code: VectorCode, terms: Mapping[range, Vector]) -> str:
    """The same for the terms in some vectors: each that equals the largest sets a bit, and the lowest bit counts."""
    peak = code.across(terms.values())
    word = f"i{64 * math.ceil(sum(map(len, terms)) / 64)}"
    all_bits = "0"
    for run, vector in terms.items():
        bits = code.bits(code.compare("oeq", vector, code.splat(peak, len(run))), len(run))
        widened = code.let(f"zext i{len(run)} {bits} to {word}")
        shifted = code.let(f"shl {word} {widened}, {run.start}")
        all_bits = code.let(f"or {word} {all_bits}, {shifted}")
    lowest = code.call(word, f"llvm.cttz.{word}", (word, all_bits), ("i1", "true"))
    if word == "i64":
        return lowest
    return code.let(f"trunc {word} {lowest} to i64")
