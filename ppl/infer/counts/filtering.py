"""Filtering: each step is a small junction tree, and is handed the posterior of what it shares with the past."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from ppl.errors import Unsupported, as_written
from ppl.infer.counts.kernels.passes import Propagation
from ppl.infer.counts.kernels.potentials import Potential, Table
from ppl.infer.counts.kernels.tree import Cells, Clique, Kind, Outline, junction_tree
from ppl.infer.counts.lowering.cells import Addition, Factor
from ppl.infer.counts.readings import Posterior, Reading
from ppl.infer.counts.tasks import TOLERANCE_OF_DIFFERENCE, Leak, Tails, Task, Windows, everywhere, with_tails


class _Step(NamedTuple):
    """One step of a filter."""

    factors: list[int]
    readings: dict[int, Reading]
    #: The cells that it involves, and those of them that later steps do too.
    cells: Cells
    interface: Cells
    tree: list[Clique]


class Filtering(Task):
    """The posterior of each reading, given the evidence up to its step.

    Two messages are carried forwards, with the tails and without them. Their totals are Z+ and Z- at each step.
    """

    def plan(self, outlines: Sequence[Outline], windows: Windows) -> list[Clique]:
        factors: dict[int, list[int]] = defaultdict(list)
        for number, factor in enumerate(self.part.factors):
            factors[factor.place.step].append(number)
        readings: dict[int, dict[int, Reading]] = defaultdict(dict)
        for number, reading in self.part.readings.items():
            readings[reading.place.step][number] = reading

        scopes = {step: [outlines[number].cells for number in factors[step]] for step in sorted({*factors, *readings})}
        for step, of_step in scopes.items():
            of_step += [reading.cells for reading in readings[step].values()]
        last_use = {cell: step for step, of_step in scopes.items() for scope in of_step for cell in scope}

        self._steps: list[_Step] = []
        carried: Cells = ()
        for step, of_step in scopes.items():
            cells = tuple(sorted(set(carried).union(*of_step)))
            interface = tuple(cell for cell in cells if last_use[cell] > step)
            own = [outlines[number] for number in factors[step]]
            if carried:
                own.append(Outline(carried, Kind.TABLE))
            wanted = [*with_tails(cells, windows), *(reading.cells for reading in readings[step].values()), interface]
            tree = junction_tree(own, filter(None, wanted))
            self._steps.append(_Step(factors[step], readings[step], cells, interface, tree))
            carried = interface
        return [clique for step in self._steps for clique in step.tree]

    def attempt(self, potentials: Sequence[Potential], windows: Windows) -> list[Leak]:
        self.log_total = 0.0
        self.error = 0.0
        leaks = []
        upper: list[Potential] = []
        lower: list[Potential] = []
        for step in self._steps:
            own = [potentials[number] for number in step.factors]
            outer = Propagation(step.tree, [*own, *upper], windows)
            self.log_total += outer.log_total
            if self.log_total == -math.inf:
                return []
            marginals = outer.marginals()
            tails = Tails(step.cells, marginals, windows)
            leaks += tails.leaks(self._read(step.readings, marginals, windows) - math.log(len(self._steps)))
            upper = list(_message(step.interface, marginals, 0.0))
            if leaks:  # the later steps are run only to find theirs
                continue

            inside = Propagation(step.tree, [*own, *lower], windows, inside=True)
            log_ratio = inside.log_total - outer.log_total
            self.error = max(self.error, -math.expm1(min(log_ratio, 0.0)), math.exp(tails.log_mass))
            if self.error > TOLERANCE_OF_DIFFERENCE:
                return everywhere(self.part.cells, windows)
            marginals = inside.marginals()
            for number, reading in step.readings.items():
                posterior = Posterior.of(reading, marginals[reading.cells], windows)
                if reading.is_relative and not _have_one_mean(posterior, self.posteriors[number]):
                    return everywhere(self.part.cells, windows)
                self.posteriors[number] = posterior
            lower = list(_message(step.interface, marginals, log_ratio))
        return leaks


def _have_one_mean(inside: Posterior, with_tails: Posterior) -> bool:
    """Whether a mean keeps its relative accuracy without the earlier steps' tails."""
    return math.isclose(inside.mean(), with_tails.mean(), rel_tol=TOLERANCE_OF_DIFFERENCE, abs_tol=1e-300)


def _message(cells: Cells, marginals: Mapping[Cells, np.ndarray], log_scale: float) -> Iterator[Table]:
    if cells:
        yield Table(cells, marginals[cells] + log_scale)


def require_past_only(factors: Iterable[Factor | Addition | Reading], steps: Sequence[int]) -> None:
    """Refuse to filter where a line reads a cell of a later step."""
    for factor in factors:
        if any(steps[cell] > factor.place.step for cell in factor.cells):
            message = f"`{as_written(factor.place.name)}` reads later steps, so it cannot be filtered"
            raise Unsupported(message, factor.place.span)
