"""The old model with new members of some plates, or with the new rows of a Gaussian process after the old ones.

That is the same model only if the new cells leave the distribution of the old ones as it was. They do unless something
reads the plate as a whole. A normal vector may, if each entry of its mean and covariance rests on its own rows alone.
"""

from __future__ import annotations

from collections.abc import Collection

import numpy as np

from ppl.api.predicting.building import as_data_of, excerpt_of, old_values, positions_in
from ppl.api.predicting.old import Old
from ppl.api.predicting.plates import Plate
from ppl.api.predicting.readings import Fate, Readings
from ppl.api.predicting.roles import growing_plates, replaced_plates
from ppl.api.state import State
from ppl.api.summaries import has_reductions, summaries_in
from ppl.data.arrays import Data
from ppl.elaborate.rows import live_parts
from ppl.elaborate.text.outline import mentions
from ppl.errors import Unsupported
from ppl.infer.problem import Problem, known_values
from ppl.ir.domain import Domain
from ppl.ir.graph import Graph
from ppl.syntax import tree as t

_INFER_AGAIN = "add the new rows to the data, with their outcomes missing, and infer again"


class Growth:
    """Where the cells of the new model lie among the old members and the new."""

    def __init__(self, old: Old, readings: Readings, state: State, new: Graph) -> None:
        self._old = old
        self._state = state
        self._new = new
        self.plates = growing_plates(readings)
        self._others = [plate for plate in replaced_plates(readings) if plate not in self.plates]
        #: The old labels and then the new, for each plate that grows.
        self.domains: dict[Plate, Domain] = {}
        #: For each plate whose labels differ in the new model, the position of each among those.
        self._positions: dict[Plate, np.ndarray] = {}
        #: The plates of the new model that have taken the place of old ones.
        self.new_rows: list[Domain] = []
        for plate, reading in readings.items():
            shown = self._shown(plate)
            if shown is None:
                continue
            if plate in replaced_plates(readings):
                self.new_rows.append(shown)
            if reading.fate is Fate.TIED_ROWS:
                self.domains[plate] = _one_after_the_other(plate.domain, shown)
                self._positions[plate] = plate.domain.size + np.arange(shown.size)
            elif reading.members is not None:
                self.domains[plate] = reading.members
                if shown is not reading.members:
                    self._positions[plate] = positions_in(reading.members, shown)

    def _shown(self, plate: Plate) -> Domain | None:
        """The labels of a plate in the new model, if that has it."""
        if plate.is_cases:
            return None if self._new.case is None else self._new.case.domain
        for name in plate.along:
            if name in self._new.nodes:
                from_end = self._old.axes[name].index(plate) - len(self._old.axes[name])
                return self._new.nodes[name].shown_axes[from_end].domain
        return None

    def positions(self, name: str) -> tuple[np.ndarray, ...] | None:
        """Along each axis, where a name's cells in the new model are. It is None if they are just where they were."""
        plates = self._old.axes.get(name, ())
        if not any(plate in self._positions for plate in plates):
            return None
        every = [np.arange(self.domains.get(plate, plate.domain).size) for plate in plates]
        return tuple(self._positions.get(plate, whole) for plate, whole in zip(plates, every, strict=True))

    def is_of_new_members(self, name: str) -> bool:
        """Whether a name runs along new rows, whose summaries the new members take for their own."""
        return bool(self.plates) and self._old.is_along(name, self._others)

    def larger_model(self, names: Collection[str], new: Problem) -> Problem | None:
        """The model of some variables on the grown plates, with the old data and the new members' own."""
        old = self._old
        grown = [name for name in names if old.is_along(name, self.plates)]
        if not grown:
            return None
        for plate in self.plates:
            _refuse_to_change_old_cells(old, plate)
        needed = old.needed_by(grown)
        values, interventions = old_values(old, needed, self.domains, ())
        for name in needed:
            is_data = old.has_values(name) or name in old.data
            if is_data and old.is_along(name, self.plates):
                values[name] = as_data_of(old, name, self._old_and_new(name, new), self.domains)
        if self._others and has_reductions(old.outline, needed):
            self._refuse_unknown_summaries(needed)
            values |= self._group_summaries(needed)
        domains = {plate: self.domains.get(plate, plate.domain) for plate in old.plates}
        fields = [name for name in needed if old.graph.nodes[name].field]
        statements = {line.span for line in old.potentials_of(fields)}
        return excerpt_of(old, needed, statements, domains, values, interventions).problem(new.memory)

    def _group_summaries(self, names: Collection[str]) -> dict[str, Data]:
        """The inputs that hold each group's summary of its rows. A new member's is what its new rows give it."""
        old = self._old
        values = {}
        for name, summary in summaries_in(self._state, []).by_group(names):
            (plate,) = old.axes[name]
            if plate in self.plates:
                array = summary.values[positions_in(summary.axes[0], self.domains[plate])]
                array[: plate.domain.size] = old.graph.constants[name]
                values[name] = as_data_of(old, name, array, self.domains)
        return values

    def _refuse_unknown_summaries(self, names: Collection[str]) -> None:
        """A summary of a member's rows that could not be frozen would be taken over the old rows, where it has none."""
        old = self._old
        keys = {name for plate in self.plates for name in plate.subscripts if old.is_along(name, self._others)}
        for name in sorted(names):
            if not old.is_along(name, self.plates):
                continue
            for part in live_parts(*old.outline.lines.get(name, ())):
                if isinstance(part, t.Reduction) and mentions(part) & keys:
                    message = "a new member's prior cannot rest on a summary of its rows that is not of data alone"
                    hint = f"take any parameter out of the reduction, as in `b * mean(...)`; or {_INFER_AGAIN}"
                    raise Unsupported(message, part.span, hint)

    def _old_and_new(self, name: str, new: Problem) -> np.ndarray:
        """The old members keep the values under which they were inferred, whatever the new data says of them."""
        old = self._old
        plates = old.axes[name]
        array = np.full([self.domains.get(plate, plate.domain).size for plate in plates], np.nan)
        known = known_values(new, name)
        if known is not None and np.ndim(known) == array.ndim and not old.is_along(name, self._others):
            positions = self.positions(name)
            array[... if positions is None else np.ix_(*positions)] = known
        before = old.data.get(name, old.graph.constants.get(name))
        array[tuple(slice(plate.domain.size) for plate in plates)] = before
        return array


def _one_after_the_other(first: Domain, second: Domain) -> Domain:
    labels = dict.fromkeys([*first.labels, *second.labels])
    size = first.size + second.size
    if len(labels) < size or first.numeric != second.numeric:
        return Domain(range(size))
    return Domain(labels)


def _refuse_to_change_old_cells(old: Old, plate: Plate) -> None:
    name = old.reader_of_whole(plate)
    if name is not None:
        message = f"`{name}` ties all of {plate.title} together, so more of it would change what the old data meant"
        raise Unsupported(message, old.graph.nodes[name].span, _INFER_AGAIN)
