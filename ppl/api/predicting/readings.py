"""What new data means for each plate.

A plate either gets new rows, or keeps its members. The difference matters only if something runs along it that would
be kept: an unknown that the old data informed, a parameter, or an input that is not given again. Labels settle it. An
array with no labels is read in the one way that is possible, and if two are, that is an error. So a length can rule a
reading out, but it never chooses between two.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from enum import Enum, auto
from typing import NamedTuple

import numpy as np

from ppl.api.inferred import Request
from ppl.api.predicting.mentions import is_column, plate_mentions
from ppl.api.predicting.old import Old
from ppl.api.predicting.plates import Plate
from ppl.data.arrays import Data
from ppl.elaborate.binding.encoding import unknown_labels
from ppl.elaborate.plates.matching import match_label
from ppl.errors import DataError, ModelError, did_you_mean, listing, plural
from ppl.formats.carried import carried_unknowns
from ppl.ir import expr as ir
from ppl.ir.domain import Domain, Label
from ppl.ir.traversal import walk
from ppl.syntax.printer import show_label


class Fate(Enum):
    #: It keeps its members, and may gain some.
    MEMBERS = auto()
    #: New rows take the place of the old.
    ROWS = auto()
    #: The same, but the old rows bear directly on the new, as in a Gaussian process.
    TIED_ROWS = auto()
    #: It has as many members as before, with the same inputs, but they are new ones.
    RENEWED = auto()


class Reading(NamedTuple):
    fate: Fate
    #: With `MEMBERS`: the old labels, and then any new ones.
    members: Domain | None = None
    #: The labels that the new data lists, in its order, if it lists any.
    listed: Domain | None = None


Readings = Mapping[Plate, Reading]


class _Holdings(NamedTuple):
    """What runs along a plate, and would be lost if it got new rows."""

    parameters: list[str]
    #: The latent variables: those that are not finite, and those that are.
    continuous: list[str]
    finite: list[str]
    #: The inputs and observed covariates that are not given again.
    inputs: list[str]
    covariates: list[str]

    @property
    def latent(self) -> list[str]:
        return self.continuous + self.finite


class Reader:
    """It reads one request. `needed` has the names that matter to it, and `evidence` those that it observes anew."""

    def __init__(
        self, old: Old, request: Request, new: Mapping[str, Data], needed: Collection[str], evidence: Collection[str]
    ) -> None:
        self._old = old
        self._new = new
        self._needed = needed
        self._evidence = evidence
        self._mentions = plate_mentions(old, new)
        self._along = None if request.along is None else plates_named(old, request.along)
        self._growing = plates_named(old, request.new_labels)
        for plate in self._along or ():
            if plate in self._growing:
                hint = "`along` makes all its rows new ones, and `new_labels` only those that were not seen"
                raise ModelError(f"{plate.title} is named in both `along` and `new_labels`", hint=hint)

    def readings(self) -> dict[Plate, Reading]:
        readings = {}
        for plate in self._old.plates:
            is_mentioned = plate in self._mentions or self._subscripts_into(plate)
            if plate.is_cases:
                if self._has_new_cases(plate):
                    readings[plate] = Reading(Fate.ROWS)
            elif plate in (self._along or ()):
                readings[plate] = self._as_new_rows(plate) if is_mentioned else Reading(Fate.RENEWED)
            elif is_mentioned:
                readings[plate] = self._read(plate)
        return readings

    def _has_new_cases(self, cases: Plate) -> bool:
        names = self._new.keys() - self._old.sizes.keys()
        return any(name in cases.along or is_column(self._old, name, self._new[name]) for name in names)

    def _read(self, plate: Plate) -> Reading:
        if plate not in self._mentions or plate in self._growing:
            return self._as_members(plate)
        if self._is_free(plate):
            self._refuse_restart(plate)
            return self._as_new_rows(plate)
        if self._along is not None:
            return self._as_members(plate)
        if self._labels(plate) is None:
            has_new_rows = self._are_new_by_position(plate)
        else:
            has_new_rows = self._are_new_by_label(plate)
        if not has_new_rows:
            return self._as_members(plate)
        self._refuse_restart(plate)
        return self._as_new_rows(plate)

    # What is known of a plate

    def _holdings(self, plate: Plate) -> _Holdings:
        old = self._old
        holdings = _Holdings([], [], [], [], [])
        for name in plate.along:
            node = old.graph.nodes[name]
            if name not in self._needed or name in self._new:
                continue
            if node.role == "param" and not old.has_formula(name):
                holdings.parameters.append(name)
            elif old.is_given(name) and not old.has_formula(name):
                holdings.inputs.append(name)
            elif name in old.latent and name not in old.noise:
                (holdings.continuous if node.domain is None else holdings.finite).append(name)
            elif name in old.observed and name not in old.outcomes:
                holdings.covariates.append(name)
        return holdings

    def _is_free(self, plate: Plate) -> bool:
        """Whether nothing would be lost by new rows."""
        if any(self._holdings(plate)) or plate.is_spelt_out or self._is_tied(plate):
            return False
        if plate in self._old.row_plates:
            return True
        is_looked_up = any(self._old.is_given(name) and name in self._needed for name in plate.subscripts)
        has_known_labels = self._labels(plate) is not None and not self._unseen(plate)
        return not is_looked_up and not has_known_labels

    def _is_tied(self, plate: Plate) -> bool:
        """Whether its rows are those of a Gaussian process: one normal vector, which rests on the new data."""
        old = self._old
        if plate not in old.row_plates:
            return False
        for name in old.informed.intersection(plate.along, self._needed):
            node = old.graph.nodes[name]
            plates = old.axes[name]
            is_one_vector = node.event_rank == 1 and plates[-1] is plate
            has_other_rows = any(other in self._mentions or other.is_cases for other in plates[:-1])
            is_normal = any(isinstance(part, ir.Dist) and part.family.name == "MvNormal" for part in walk(node.expr))
            if is_one_vector and is_normal and not has_other_rows and old.needed_by([name]) & self._new.keys() - {name}:
                return True
        return False

    def _labels(self, plate: Plate) -> list[Label] | None:
        """The labels that the new arrays have along a plate, if any has some. Row numbers never match positions."""
        are_positions = plate.domain.labels == range(plate.domain.size) and plate in self._old.row_plates
        labels: list[Label] = []
        for mention in self._mentions.get(plate, ()):
            if not (mention.may_be_row_numbers and are_positions):
                labels += mention.labels or ()
        return list(dict.fromkeys(labels)) or None

    def _unseen(self, plate: Plate) -> list[Label]:
        return [label for label in self._labels(plate) or () if match_label(plate.domain, label) is None]

    def _subscripts_into(self, plate: Plate) -> list[str]:
        """The new inputs whose values are labels of a plate."""
        return [name for name in plate.subscripts if name in self._new and self._old.is_given(name) and plate.along]

    def _beside(self, plate: Plate) -> list[Plate]:
        """The other plates of rows that all the new arrays on a plate have too."""
        first, *others = self._mentions[plate]
        common = [other for other in first.beside if all(other in mention.beside for mention in others)]
        return [other for other in common if other in self._old.row_plates]

    def _is_observed_anew(self, plate: Plate) -> bool:
        return any(
            mention.name in self._evidence and mention.name in self._old.outcomes for mention in self._mentions[plate]
        )

    # New rows or not

    def _are_new_by_label(self, plate: Plate) -> bool:
        holdings = self._holdings(plate)
        if holdings.parameters or plate not in self._old.row_plates:
            return False
        unseen = self._unseen(plate)
        are_all_unseen = len(unseen) == len(self._labels(plate) or ())
        are_row_numbers = any(mention.may_be_row_numbers for mention in self._mentions[plate])
        is_own_to_rows = not self._shared_unknowns(plate, holdings.latent)
        if self._is_observed_anew(plate) and is_own_to_rows and (plate.is_lagged or not holdings.continuous):
            return True  # the question is what this evidence says of its rows
        if not holdings.continuous and not self._is_tied(plate):
            if are_row_numbers or are_all_unseen:
                return not plate.is_spelt_out
            return bool(unseen) and not holdings.finite and not plate.is_spelt_out
        if are_row_numbers and not are_all_unseen and holdings.continuous:  # any sorted or filtered table has such
            raise self._same_or_new(plate, holdings.continuous[0])
        return are_all_unseen and (are_row_numbers or plate.is_lagged or self._is_tied(plate))

    def _are_new_by_position(self, plate: Plate) -> bool:
        holdings = self._holdings(plate)
        if self._is_tied(plate):
            return True
        if self._is_bound_to_keep(plate):
            return False
        others = [other for other in self._beside(plate) if not self._is_bound_to_keep(other)]
        if self._shared_unknowns(plate, holdings.continuous) and others:
            rivals = [other for other in others if self._shared_unknowns(other, self._holdings(other).continuous)]
            if len(rivals) < len(others):  # the new rows are along a plate that loses nothing by them
                return False
            if plate.has_names:
                return False
            if not all(rival.has_names for rival in rivals):
                raise self._two_plates(plate, rivals[0])
        if holdings.inputs and any(map(self._is_free, others)):
            return False
        if self._is_observed_anew(plate) or self._would_be_ignored(plate, holdings.continuous):
            return True

        at_stake = holdings.continuous
        if others:
            at_stake = at_stake + self._shared_unknowns(plate, holdings.finite)
        if holdings.continuous and plate.has_names and not plate.is_lagged:
            return False
        if at_stake and not plate.is_lagged and self._could_be_same_rows(plate):
            raise self._same_or_new(plate, at_stake[0])
        return True

    def _would_be_ignored(self, plate: Plate, unknowns: Sequence[str]) -> bool:
        """Whether the old rows would take no notice of the new inputs, which only some of their unknowns read."""
        old = self._old
        names = [mention.name for mention in self._mentions[plate]]
        if not unknowns or old.outline.descendants(names, stop=unknowns) & set(old.outcomes):
            return False
        are_as_before = [np.array_equal(self._new[name].values, old.graph.constants.get(name, ())) for name in names]
        return not all(are_as_before)

    def _is_bound_to_keep(self, plate: Plate) -> bool:
        """Whether a plate cannot get new rows unless `along` says so."""
        return bool(self._holdings(plate).parameters) or plate.is_spelt_out or plate not in self._old.row_plates

    def _shared_unknowns(self, plate: Plate, names: Sequence[str]) -> list[str]:
        """Those of some unknowns that many of the new cells share, as the games of a player share a skill."""
        others = [other for other in self._beside(plate) if not self._is_bound_to_keep(other)]
        return [name for name in names if any(other not in self._old.axes[name] for other in others)]

    def _could_be_same_rows(self, plate: Plate) -> bool:
        for mention in self._mentions[plate]:
            if mention.labels is not None:
                return any(match_label(plate.domain, label) is not None for label in mention.labels)
        return all(mention.length == plate.domain.size for mention in self._mentions[plate])

    # The two readings

    def _as_new_rows(self, plate: Plate) -> Reading:
        return Reading(Fate.TIED_ROWS if self._is_tied(plate) else Fate.ROWS)

    def _as_members(self, plate: Plate) -> Reading:
        labels = [label for mention in self._mentions.get(plate, ()) for label in mention.labels or ()]
        if not labels:
            self._check_lengths(plate)
        keyed = list(dict.fromkeys(label for label in labels if match_label(plate.domain, label) is None))
        members = _with_more(plate, keyed)
        for name in self._subscripts_into(plate):
            if name in self._needed:
                members = _with_more(
                    plate, [*members.labels[plate.domain.size :], *unknown_labels(self._new[name], members)]
                )
        if members.size > plate.domain.size:
            self._check_new_members(plate, members.labels[plate.domain.size :], keyed)
        if not labels:
            return Reading(Fate.MEMBERS, members)
        positions = [match_label(members, label) or 0 for label in labels]
        return Reading(Fate.MEMBERS, members, Domain(dict.fromkeys(members.labels[n] for n in positions)))

    # Errors

    def _check_lengths(self, plate: Plate) -> None:
        for mention in self._mentions.get(plate, ()):
            if mention.length == plate.domain.size:
                continue
            has = plural(mention.length, "entry", "entries")
            message = f"the new `{mention.name}` has {has} along {plate.title}, which has {plate.domain.size:,}"
            hint = "to say which of them it is for, label it, as a dict or a series does"
            can_be_new = plate in self._old.row_plates or any(map(self._old.is_given, plate.subscripts))
            if can_be_new and not self._holdings(plate).parameters and not plate.is_spelt_out:
                hint += f'; if they are all new ones, pass `along="{plate.index}"`'
            raise DataError(message, hint=hint)

    def _check_new_members(self, plate: Plate, unseen: Sequence[Label], keyed: Sequence[Label]) -> None:
        holdings = self._holdings(plate)
        informed = self._old.informed | carried_unknowns(self._old.outline)
        unknowns = [name for name in plate.along if name in informed and name in self._needed]
        can_gain = not holdings.parameters and not plate.is_spelt_out
        if can_gain and (plate in self._growing or (keyed and not unknowns)):
            unseen = [] if plate in self._growing else unseen[len(keyed) :]
        if not unseen:
            return
        message = f"the new data has the label {show_label(unseen[0])}, which {plate.title} lacks"
        hints = [plate.domain.suggest(unseen[0])]
        if holdings.parameters:
            hints.append(f"`{holdings.parameters[0]}` is a parameter, so a new label has no value and no population")
        elif can_gain and unknowns and self._old.reader_of_whole(plate) is None:
            hints.append(f'to draw new members from the population, pass `new_labels="{plate.index}"`')
        raise DataError(message, hint="; ".join(hints))

    def _refuse_restart(self, plate: Plate) -> None:
        """New inputs alone, along time, may be a new sequence or the next steps of the old."""
        if self._is_observed_anew(plate) or self._is_tied(plate) or plate not in self._old.row_plates:
            return
        is_counted_by_position = plate.is_counted and self._labels(plate) is None
        if not (plate.is_lagged or is_counted_by_position):
            return
        if any(self._old.graph.nodes[name].field for name in plate.along):
            return
        if any(self._has_only_new_rows(other) for other in self._beside(plate)):  # these are other sequences
            return
        mention = self._mentions[plate][0]
        hint = f'to go on from the end, pass `steps={mention.length}`; to start again, pass `along="{plate.index}"`'
        if self._could_be_same_rows(plate):
            hint += "; for the old steps with other inputs, pass `along=[]`"
        raise ModelError(
            f"the new `{mention.name}` could be the next steps of {plate.title}, or a new run of it", hint=hint
        )

    def _has_only_new_rows(self, plate: Plate) -> bool:
        if plate in (self._along or ()):
            return True
        labels = self._labels(plate)
        if labels is not None:
            return len(self._unseen(plate)) == len(labels)
        holdings = self._holdings(plate)
        return not self._is_bound_to_keep(plate) and not self._shared_unknowns(plate, holdings.continuous)

    def _same_or_new(self, plate: Plate, unknown: str) -> ModelError:
        name = self._mentions[plate][0].name
        others = [other.index for other in self._beside(plate) if not self._is_bound_to_keep(other)]
        are_row_numbers = any(mention.may_be_row_numbers for mention in self._mentions[plate])
        labelling = "give the index a name" if are_row_numbers else "label them"
        keeping = f'along="{others[0]}"' if others else "along=[]"
        renewing = listing(f'"{index}"' for index in (plate.index, *others))
        renewing = f"along=[{renewing}]" if others else f"along={renewing}"
        return ModelError(
            f"the new `{name}` could be for the old members of {plate.title}, each with its own `{unknown}`, "
            "or for new ones",
            hint=f"for the old ones, {labelling} or pass `{keeping}`; for new ones, pass `{renewing}`",
        )

    def _two_plates(self, plate: Plate, other: Plate) -> ModelError:
        name = self._mentions[plate][0].name
        return ModelError(
            f"the new `{name}` could have new rows along {plate.title} or along {other.title}",
            hint=f'pass `along="{plate.index}"` or `along="{other.index}"`; for neither, pass `along=[]`',
        )


def plates_named(old: Old, names: Sequence[str]) -> list[Plate]:
    """Each is named by an index, or by the column that has its labels."""
    plates = []
    for name in names:
        named = [plate for plate in old.plates if name in plate.indexes and plate.along]
        named = named or [plate for plate in old.plates if name == plate.index or name in plate.subscripts]
        if not named:
            indexes = [index for plate in old.plates for index in plate.indexes[:1]]
            hint = did_you_mean(name, indexes) or f"its plates are {listing(indexes) or 'none'}"
            raise ModelError(f"the model has no plate `{name}`", hint=hint)
        plates.append(min(named, key=lambda plate: plate.indexes[:1] != [name]))
    return plates


def _with_more(plate: Plate, unseen: Sequence[Label]) -> Domain:
    """A plate's labels, and then some new ones. Along time those are all the steps up to the last of them."""
    old = plate.domain
    if not unseen:
        return old
    for label in unseen:
        if isinstance(label, str) == old.numeric:
            kind = "numbers" if old.numeric else "text"
            message = f"the new data has the label {show_label(label)}, but those of {plate.title} are {kind}"
            raise DataError(message, hint=old.suggest(label))
    if not plate.is_lagged:
        return Domain(dict.fromkeys([*old.labels, *unseen]))
    are_later_steps = isinstance(old.labels, range) and all(
        label % 1 == 0 and label > old.labels[-1] for label in unseen
    )
    if not are_later_steps:
        message = f"the new data has the label {show_label(unseen[0])}, which {plate.title} lacks"
        raise DataError(message, hint="the model steps through that plate, so go on from its end with `steps=`")
    return Domain(range(old.labels[0], int(max(unseen)) + 1))
