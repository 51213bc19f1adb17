"""Compile the trace back through a chain of maxima, as `kernels/trace.py` describes it.

Each variable's value stays in a register from one step to the next, and a choice looks at all its terms at once.
A very small choice is made for every value of the variables that it keeps, so that it need not wait for the step after.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from ppl.infer.elimination.kernels.schedule import LANE, Schedule
from ppl.infer.elimination.kernels.specialised.vectors import Vector, VectorCode, pieces
from ppl.infer.elimination.kernels.specialised.views import View
from ppl.infer.elimination.kernels.tree import Merge
from ppl.native.llvm import Native

_MOST_TERMS = 256  # of one choice
_FEW_TERMS = 8  # which are quicker to compare one by one
_FEW_CELLS = 32  # of a merge, whose choices are then all made


def specialise_trace(schedule: Schedule, addresses: np.ndarray, advances: np.ndarray) -> Native | None:
    """Compile a function of the memory, of one draw's states, and of the iterations to start from and to stop at.

    There is none for a schedule with a choice among very many terms.
    """
    tree = schedule.tree
    if any(tree.cells(schedule.removed(merge)) > _MOST_TERMS for merge in schedule.choices):
        return None
    return _Trace(schedule, addresses.tolist(), advances.tolist()).compiled()


class _Terms(NamedTuple):
    """The two tables of a merge, and the cell that each term takes from each."""

    a: View
    a_cells: list[int]
    b: View
    b_cells: list[int]

    def at(self, code: VectorCode, numbers: Sequence[int]) -> Vector:
        a = self.a.read([self.a_cells[n] for n in numbers])
        b = self.b.read([self.b_cells[n] for n in numbers])
        return code.times(a, b)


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
        tree = self._schedule.tree
        removed = self._schedule.removed(merge)
        if tree.cells(tree.union(merge)) <= _FEW_CELLS and tree.cells(removed) <= _FEW_TERMS:
            chosen = self._follow_backpointer(merge, iteration, values)
        else:
            chosen = self._best_term(merge, iteration, values)

        best = {}
        for variable in reversed(removed[1:]):
            best[variable] = code.let(f"urem i64 {chosen}, {self._sizes[variable]}")
            chosen = code.let(f"udiv i64 {chosen}, {self._sizes[variable]}")
        return best | {removed[0]: chosen}

    def _best_term(self, merge: Merge, iteration: str, values: Mapping[int, str]) -> str:
        """The number of the best term, given the values of the variables that the merge keeps."""
        code = self._code
        terms = self._terms(merge, self._schedule.removed(merge), iteration, values)
        count = len(terms.a_cells)
        if count > _FEW_TERMS:
            return _first_peak(code, {run: terms.at(code, run) for run in pieces(count)})
        numbers = _tournament(code, [terms.at(code, [n]) for n in range(count)])
        return code.let(f"extractelement <1 x i64> {numbers}, i32 0")

    def _follow_backpointer(self, merge: Merge, iteration: str, values: Mapping[int, str]) -> str:
        """The same, by finding the best term of each cell of the merge's result and then picking one cell."""
        code = self._code
        kept = self._schedule.scopes[merge.out]
        terms = self._terms(merge, [*self._schedule.removed(merge), *kept], iteration, values)
        cells = self._schedule.tree.cells(kept)
        rows = [range(first, first + cells) for first in range(0, len(terms.a_cells), cells)]
        backpointers = _tournament(code, [terms.at(code, row) for row in rows])
        cell = "0"
        for variable in kept:
            cell = code.offset(values[variable], (cell, self._sizes[variable]))
        return code.let(f"extractelement <{cells} x i64> {backpointers}, i64 {cell}")

    def _terms(self, merge: Merge, unknown: Sequence[int], iteration: str, values: Mapping[int, str]) -> _Terms:
        """The terms of a merge, in C order over some of its variables, at the values of the others."""
        a, a_cells = self._operand(merge.a, unknown, iteration, values)
        b, b_cells = self._operand(merge.b, unknown, iteration, values)
        return _Terms(a, a_cells, b, b_cells)

    def _operand(
        self, table: int, unknown: Sequence[int], iteration: str, values: Mapping[int, str]
    ) -> tuple[View, list[int]]:
        code = self._code
        strides = self._schedule.strides(table)
        known = [(values[variable], stride) for variable, stride in strides.items() if variable not in unknown]
        address = code.offset(self._addresses[table], (iteration, self._advances[table]), *known)
        offsets = [[n * strides.get(variable, 0) for n in range(self._sizes[variable])] for variable in unknown]
        cells = [sum(term) for term in itertools.product(*offsets)]
        return View(code, code.element("double", self._memory, address)), cells


def _tournament(code: VectorCode, terms: Sequence[Vector]) -> str:
    """For each element, the number of the first of some vectors in which it is largest, as a vector of integers.

    Neighbours meet, and the earlier one wins a tie.
    """
    width = terms[0].width
    integers = f"<{width} x i64>"
    players = [(term, f"<{', '.join([f'i64 {n}'] * width)}>") for n, term in enumerate(terms)]
    while len(players) > 1:
        winners = []
        for (earlier, first), (later, second) in zip(players[::2], players[1::2], strict=False):
            is_later = code.compare("ogt", later, earlier)
            numbers = code.let(f"select <{width} x i1> {is_later}, {integers} {second}, {integers} {first}")
            winners.append((code.plus(later, earlier), numbers))
        players = winners + players[2 * len(winners) :]
    _, numbers = players[0]
    return numbers


def _first_peak(code: VectorCode, terms: Mapping[range, Vector]) -> str:
    """The number of the first largest of some terms. Each that equals the peak sets a bit, and the lowest counts."""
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
