"""Choose among fits that are equally likely, and say that there was a choice.

The labels of a variable that is never observed can often be swapped, which is known as label switching. They are put
in the order of the data's mean, unless the starting values tell them apart. Any other tie goes to the first start,
which is the same for every seed.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Collection, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ppl.errors import listing, quoted
from ppl.infer.relabelling.order import Moments, in_order, label_classes
from ppl.learning.parameters.groups import Group
from ppl.learning.parameters.records import Estimate, Values
from ppl.learning.parameters.search.label_switching import Labelling, labellings

_EQUAL = 1e-8  # the share of the objective within which two fits tie
_OTHER_VALUE = 0.1  # of a parameter's largest cell
_FAR = 100.0  # times the distance between two fits, at which a ridge is still level

#: The positions of two labels.
Swap = tuple[int, int]


class _Symmetry(NamedTuple):
    """Some labels of a hidden variable, by position, that may go in any order."""

    labelling: Labelling
    labels: list[int]


class Ties:
    """The ways in which one group's parameters can change, and leave its objective as it is."""

    def __init__(self, group: Group, estimate: Estimate, log_likelihood: Callable[[Values], float]) -> None:
        self._group = group
        self._estimate = estimate
        self._log_likelihood = log_likelihood
        self._peak = estimate.log_likelihood + group.penalty(estimate.values)
        self._margin = _EQUAL * max(1, abs(self._peak))
        #: The starting values that the user gave.
        self._given: Values = {}
        for name, parameter in group.parameters.items():
            if parameter.value is not None:
                self._given[name] = parameter.value
        self._symmetries: list[_Symmetry] = []
        has_whole_start = len(self._given) == len(group.parameters)
        for labelling in labellings(group):
            if has_whole_start and labelling.are_all_unlike(self._given):
                continue  # the user's own values say what each label means
            self._symmetries += self._symmetries_of(labelling)

    def settle(self, rivals: Sequence[Values], finish: Callable[[Values], Values], noted: Collection[str] = ()) -> None:
        """Put the estimate's labels in order, and add what is to be said of its ties.

        `rivals` are where other searches stood when they were about as high, and `finish` runs one to its end.
        `noted` names the parameters that a note already says are left open.
        """
        estimate = self._estimate
        for symmetry in self._symmetries:
            if not self._is_broken_by_start(symmetry):
                self._describe(symmetry)
        estimate.values, estimate.unreached = self._relabel(estimate.values, estimate.unreached)
        if not estimate.converged:
            return
        names = self._unidentified(rivals, finish)
        if any(name not in noted for name in names):
            estimate.notes.append(
                f"other values of {quoted(names)} fit as well as these, so the data cannot tell them apart"
            )

    def _objective(self, values: Values) -> float:
        if not all(parameter.allows(values[name]) for name, parameter in self._group.parameters.items()):
            return -np.inf
        with np.errstate(all="ignore"):
            return self._log_likelihood(values) + self._group.penalty(values)

    def _is_tied(self, values: Values) -> bool:
        return abs(self._objective(values) - self._peak) < self._margin

    # Labels

    def _symmetries_of(self, labelling: Labelling) -> list[_Symmetry]:
        """Sort the labels into classes, within which any two can be swapped.

        The lines' arguments propose the classes. The objective takes a pass over all the data, so it is computed once
        for each class, with all of its labels moved. Only if that fails is it computed for each swap.
        """
        symmetries = self._classes(labelling, lambda _: True)
        if all(self._is_tied(self._rotated(symmetry)) for symmetry in symmetries):
            return symmetries
        return self._classes(labelling, self._is_tied)

    def _classes(self, labelling: Labelling, is_confirmed: Callable[[Values], bool]) -> list[_Symmetry]:
        def can_swap(a: int, b: int) -> bool:
            swapped = labelling.swapped(self._estimate.values, a, b)
            return swapped is not None and is_confirmed(swapped)

        return [_Symmetry(labelling, members) for members in label_classes(labelling.domain.size, can_swap)]

    def _rotated(self, symmetry: _Symmetry) -> Values:
        """The estimate with each label of a class in the place of the next."""
        values = self._estimate.values
        first, *others = symmetry.labels
        for other in others:
            values = symmetry.labelling.swapped(values, first, other) or values
        return values

    def _is_broken_by_start(self, symmetry: _Symmetry) -> bool:
        """Tell whether the starting values treat some of these labels differently."""
        if not self._given:
            return False
        start = self._estimate.values | self._given
        first, *others = symmetry.labels
        for other in others:
            swapped = symmetry.labelling.swapped(start, first, other)
            if swapped is None or self._distance_from_start(swapped) > 1e-12:
                return True
        return False

    def _distance_from_start(self, values: Values) -> float:
        total = 0.0
        for name, given in self._given.items():
            unit = np.abs(given).max() or 1
            total += np.square((values[name] - given) / unit).sum()
        return total

    def _relabel(self, values: Values, masks: Values) -> tuple[Values, Values]:
        """Put the labels in their order, in some values and in masks over their cells."""
        for symmetry in self._symmetries:
            labelling = symmetry.labelling
            if not self._is_broken_by_start(symmetry):
                moments = [labelling.moments(values, label) for label in symmetry.labels]
                swaps = _sorting_swaps(symmetry.labels, moments)
            elif len(self._given) < len(values):
                swaps = self._swaps_towards_start(symmetry, values)
            else:
                continue  # the search began at the user's own values, and kept their meaning
            for a, b in swaps:
                swapped = labelling.swapped(values, a, b)
                if swapped is not None:
                    values = swapped
                    masks = labelling.exchanged(masks, a, b)
        return values, masks

    def _relabelled(self, values: Values) -> Values:
        values, _ = self._relabel(values, {})
        return values

    def _matched(self, values: Values) -> Values:
        """Give the values the estimate's order of labels, where that is quicker than finding the order of the means."""
        for labelling, labels in self._symmetries:
            if labelling.only_subscripts and len(labels) == labelling.domain.size:
                values = labelling.matched(values, self._estimate.values)
        return values

    def _swaps_towards_start(self, symmetry: _Symmetry, values: Values) -> list[Swap]:
        """Find swaps that bring the values nearer to the starting ones, until none does."""
        swaps = []
        distance = self._distance_from_start
        has_improved = True
        while has_improved:
            has_improved = False
            for a, b in itertools.combinations(symmetry.labels, 2):
                swapped = symmetry.labelling.swapped(values, a, b)
                if swapped is not None and distance(swapped) < distance(values) - 1e-9:
                    values = swapped
                    swaps.append((a, b))
                    has_improved = True
        return swaps

    def _describe(self, symmetry: _Symmetry) -> None:
        """Add a note, or a warning where the labels or the parameters seem to have meanings of their own."""
        estimate = self._estimate
        parameters = self._group.parameters
        labelling = symmetry.labelling
        message = _label_switching_message(symmetry)
        read_by_others = labelling.read_by_others()
        read = [name for name in parameters if name in read_by_others]
        first, second, *_ = symmetry.labels
        swapped = labelling.swapped(estimate.values, first, second) or estimate.values
        has_table = any(parameters[name].title in self._group.members for name in read)

        if not _have_same_numbers(estimate.values, swapped, read):
            changed = [name for name in parameters if not np.allclose(swapped[name], estimate.values[name], atol=0)]
            titles = quoted([parameters[name].title for name in changed])
            estimate.cautions.append(
                f"{message}, and other values of {titles} fit as well; to choose, give those starting values"
            )
        elif has_table and not labelling.domain.numeric:
            estimate.cautions.append(
                f"{message}; to fix what they mean, observe a few of its cells, or write rough starting rows in a "
                "table that reads it"
            )
        else:
            estimate.notes.append(message)

    # Other ties

    def _unidentified(self, rivals: Sequence[Values], finish: Callable[[Values], Values]) -> list[str]:
        """Name the parameters in which another fit that is as good differs, by more than the order of its labels."""
        for rival in rivals:
            if self._differing(self._matched(rival)) and self._differing(self._relabelled(rival)):
                break
        else:
            return []
        if not self._is_tied(rival):
            rival = finish(rival)
        rival = self._relabelled(rival)
        names = self._differing(rival)
        if not names or not self._is_tied(rival):
            return []

        def towards_rival(share: float) -> float:
            best = self._estimate.values
            return self._objective({name: best[name] + share * (rival[name] - best[name]) for name in best})

        # If it is neither, the two have merely stopped at different places on one broad peak.
        is_another_peak = towards_rival(0.5) < self._peak - 10 * self._margin
        is_on_ridge = towards_rival(_FAR) > self._peak - 0.01
        return names if is_another_peak or is_on_ridge else []

    def _differing(self, values: Values) -> list[str]:
        """Name the parameters that are far from the estimate, in cells that the data reaches."""
        titles = []
        for name, parameter in self._group.parameters.items():
            best = self._estimate.values[name]
            if np.count_nonzero(np.abs(values[name] - best) > self._far_from_estimate[name]):
                titles.append(parameter.title)
        return titles

    @cached_property
    def _far_from_estimate(self) -> Values:
        """How far each cell must be from the settled estimate, for that to count."""
        distances = {}
        for name, best in self._estimate.values.items():
            unreached = np.asarray(self._estimate.unreached.get(name, False))
            unreached = unreached.reshape(unreached.shape + (1,) * (best.ndim - unreached.ndim))
            distances[name] = np.where(unreached, np.inf, _OTHER_VALUE * np.abs(best).max(initial=0))
        return distances


def _label_switching_message(symmetry: _Symmetry) -> str:
    names = symmetry.labelling.names
    domain = symmetry.labelling.domain
    if len(names) == 1:
        verb = "is"
        labels = "its labels"
    else:
        verb = "are"
        labels = "their labels"
    if len(symmetry.labels) < domain.size or not domain.numeric:
        labels += " " + listing([repr(domain.labels[label]) for label in symmetry.labels], 5)
    return (
        f"{quoted(names)} {verb} never observed, so the data cannot tell {labels} apart; "
        "they are in the order of the mean that each gives the data"
    )


def _have_same_numbers(first: Values, second: Values, names: Sequence[str]) -> bool:
    """Tell whether two fits hold the same numbers in some parameters, in whatever places."""

    def numbers(values: Values) -> np.ndarray:
        return np.sort([cell for name in names for cell in values[name].flat])

    size = np.abs(numbers(first)).max(initial=0)
    return np.allclose(numbers(first), numbers(second), rtol=1e-6, atol=1e-9 * size)


def _sorting_swaps(labels: Sequence[int], moments: Sequence[Sequence[Moments]]) -> list[Swap]:
    """Find the swaps that put some labels in the order of their moments, by selection sort."""
    standing = list(range(len(labels)))
    swaps = []
    for place, wanted in enumerate(in_order(moments)):
        at = standing.index(wanted)
        if at != place:
            standing[place], standing[at] = standing[at], standing[place]
            swaps.append((labels[place], labels[at]))
    return swaps
