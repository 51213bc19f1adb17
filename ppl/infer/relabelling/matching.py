"""Match the components of a symmetric model across its draws, and put them in the stated order."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from ppl.errors import TooLarge, Unsupported, as_written, listing, plural
from ppl.infer.plan import shown
from ppl.infer.problem import Problem
from ppl.infer.relabelling.assignment import Block, Pivot, best_orders, fit_pivot, pivot_at
from ppl.infer.relabelling.candidates import Candidate, candidates
from ppl.infer.relabelling.components import Features, leading_member, stated_orders
from ppl.infer.relabelling.glance import may_mix
from ppl.infer.relabelling.groups import Groups, find_groups
from ppl.infer.relabelling.invariance import exchangeable_labels
from ppl.infer.relabelling.lines import Lines, Values
from ppl.infer.relabelling.symmetry import Symmetry

#: The pivot is fitted to as many draws as have this many numbers, within the next two limits.
_NUMBERS_FOR_PIVOT = 1 << 21
_FEWEST_FOR_PIVOT = 60
_MOST_FOR_PIVOT = 400
_NUMBERS_AT_ONCE = 1 << 19


class Relabelling:
    """The symmetries of a posterior. It is false if there are none, and then it leaves all draws as they are.

    Draws are arrays by name, with the draws first. Any unknown may be left out, and is then to be drawn given the rest.
    """

    def __init__(self, problem: Problem) -> None:
        self._symmetries = problem.graph.cached("symmetries", lambda: _find(problem), problem.evidence)

    def __bool__(self) -> bool:
        return bool(self._symmetries)

    @property
    def names(self) -> set[str]:
        """The unknowns that a permutation changes."""
        return {name for symmetry in self._symmetries for name in symmetry.moves.members}

    def matched(self, draws: Mapping[str, np.ndarray]) -> Values:
        """Permute each draw so that a label means one component in them all."""
        return self.matching(draws)[0]

    def matching(self, draws: Mapping[str, np.ndarray]) -> tuple[Values, Callable[[Values], Values]]:
        """Give the matched draws, and a function that permutes other unknowns of the same draws likewise."""
        draws = dict(draws)
        moves = []
        for number, symmetry in enumerate(self._symmetries):
            sample = _sample(symmetry, draws)
            if not sample:
                continue
            features = self._features(number, sample)
            pivots = _fit_pivots(symmetry, features.by_group(sample))
            matched_sample = symmetry.applied(sample, _orders(symmetry, features, pivots, sample))
            means = {name: values.mean(axis=0) for name, values in matched_sample.items()}
            stated = stated_orders(symmetry, means)
            orders = np.take_along_axis(_orders(symmetry, features, pivots, draws), stated[None], axis=2)
            draws = symmetry.applied(draws, orders)
            moves.append((symmetry, orders))

        def likewise(others: Values) -> Values:
            for symmetry, orders in moves:
                others = symmetry.applied(others, orders)
            return others

        return draws, likewise

    def one_copy(self, draws: Mapping[str, np.ndarray]) -> Copy:
        """Choose one of the posterior's copies: that whose components lie as those of some matched draws do."""
        rules = []
        for number, symmetry in enumerate(self._symmetries):
            sample = _sample(symmetry, draws)
            if sample:
                features = self._features(number, sample)
                rules.append(_Rule(symmetry, features, _fit_pivots(symmetry, features.by_group(sample))))
        return Copy(rules)

    def aligned(self, draws: Mapping[str, np.ndarray], pivot: Mapping[str, np.ndarray]) -> Values:
        """Permute each draw so that it lies nearest to one point."""
        together = {name: np.concatenate([np.asarray(pivot[name])[None], values]) for name, values in draws.items()}
        for number, symmetry in enumerate(self._symmetries):
            sample = _sample(symmetry, together)  # which begins with the pivot
            if not sample:
                continue
            features = self._features(number, sample)
            pivots = [pivot_at(blocks, 0) if blocks else None for blocks in features.by_group(sample)]
            orders = _orders(symmetry, features, pivots, together)
            orders[0] = np.arange(symmetry.moves.size)
            together = symmetry.applied(together, orders)
        return {name: values[1:] for name, values in together.items()}

    def are_equivalent(
        self, first: Mapping[str, np.ndarray], second: Mapping[str, np.ndarray], tolerance: float = 1e-3
    ) -> bool:
        """Tell whether two points differ only by a permutation, and by a share of each variable's largest cell."""
        aligned = self.aligned({name: np.asarray(value)[None] for name, value in first.items()}, second)
        for name, values in aligned.items():
            margin = tolerance * np.abs(np.nan_to_num(second[name])).max(initial=0)
            if not np.allclose(values[0], second[name], rtol=0, atol=margin, equal_nan=True):
                return False
        return True

    def separation(self, draws: Mapping[str, np.ndarray]) -> float:
        """Give the most standard deviations by which two components differ, once their draws are matched."""
        gaps = [0.0]
        for number, symmetry in enumerate(self._symmetries):
            sample = _sample(symmetry, draws)
            if sample:
                pivots = _fit_pivots(symmetry, self._features(number, sample).by_group(sample))
                gaps += [pivot.separation for pivot in pivots if pivot is not None]
        return max(gaps)

    def _features(self, number: int, sample: Values) -> Features:
        """The symmetries are matched one after another, so the axes of the later ones are still in any order."""
        later = [symmetry.moves.axes for symmetry in self._symmetries[number + 1 :]]
        unmatched = [(name, axis) for axes in later for name in axes for axis in axes[name]]
        return Features(self._symmetries[number], sample, unmatched)

    # In words

    @property
    def notes(self) -> list[str]:
        """What a result says of draws that have been matched."""
        notes = []
        for symmetry in self._symmetries:
            rule = "the mean that each gives the data"
            if not symmetry.moves.valued:
                rule = f"`{as_written(leading_member(symmetry))}`"
            notes.append(
                f"{_can_swap(symmetry)}, so they were matched across the draws; they are in the order of {rule}"
            )
        return notes

    @property
    def notes_if_unmatched(self) -> list[str]:
        """What a result says of an answer that is averaged over all the permutations."""
        return [
            f"{_can_swap(symmetry)}, so the exact answer is the same for each; "
            'to see them apart, give one an `ordered` type, or use the method "nuts", which matches them'
            for symmetry in self._symmetries
        ]

    def explained(self, reason: str) -> str:
        """Add to the reason for a plan what is done with its draws."""
        steps = [f"{_can_swap(symmetry)}, and are matched across the draws" for symmetry in self._symmetries]
        return "; ".join([reason, *steps])


class _Rule(NamedTuple):
    """What gives any point its order under one symmetry."""

    symmetry: Symmetry
    features: Features
    pivots: Sequence[Pivot | None]


class Copy:
    """The points that no permutation brings nearer to some pivots. Each point has just one permutation among them.

    With k components, the posterior is k! copies of its part in this region, however much the components overlap.
    """

    def __init__(self, rules: Sequence[_Rule]) -> None:
        self._rules = rules

    @property
    def log_count(self) -> float:
        """The log of the number of copies."""
        total = 0.0
        for symmetry, _, pivots in self._rules:
            for classes, pivot in zip(symmetry.classes, pivots, strict=True):
                if pivot is not None:
                    total += sum(math.lgamma(1 + size) for size in np.bincount(classes))
        return total

    def moved_in(self, draws: Mapping[str, np.ndarray]) -> Values:
        """Permute each draw into the region."""
        draws = dict(draws)
        for rule in self._rules:
            draws = rule.symmetry.applied(draws, _orders(*rule, draws))
        return draws

    def holds(self, draws: Mapping[str, np.ndarray]) -> np.ndarray:
        """Mark the draws that lie in the region."""
        is_inside = np.array(True)
        for rule in self._rules:
            orders = _orders(*rule, dict(draws))
            is_inside = is_inside & (orders == np.arange(orders.shape[-1])).all(axis=(1, 2))
        return is_inside


def _can_swap(symmetry: Symmetry) -> str:
    """Say what can change places: "the components 1 and 2 of `mu` can change places in each of 3 groups"."""
    lines = symmetry.lines
    moves = symmetry.moves
    names = [name for name in lines.hidden if name in (*moves.axes, *moves.partners) and lines.is_continuous(name)]
    is_free = np.any([np.bincount(classes, minlength=2)[classes] > 1 for classes in symmetry.classes], axis=0)
    which = "the components"
    if not is_free.all():
        name, axes = next(iter(moves.axes.items()))
        labels = lines.hidden[name].axes[axes[0]].domain.labels
        which += " " + listing([repr(labels[label]) for label in np.flatnonzero(is_free).tolist()], 5)
    where = f" in each of {plural(symmetry.groups.total, 'group')}" if symmetry.groups.total > 1 else ""
    return f"{which} of {shown(names)} can change places{where}"


def _fit_pivots(symmetry: Symmetry, by_group: Sequence[Sequence[Block]]) -> list[Pivot | None]:
    return [
        fit_pivot(blocks, classes) if blocks else None
        for blocks, classes in zip(by_group, symmetry.classes, strict=True)
    ]


def _sample(symmetry: Symmetry, draws: Mapping[str, np.ndarray]) -> Values:
    """Give some evenly spaced draws of the continuous unknowns, or none if those have no member."""
    names = [name for name in draws if symmetry.lines.is_continuous(name)]
    numbers = sum(draws[name][:1].size for name in names if name in symmetry.moves.members)
    if not numbers:
        return {}
    wanted = min(max(_NUMBERS_FOR_PIVOT // numbers, _FEWEST_FOR_PIVOT), _MOST_FOR_PIVOT)
    return {name: draws[name][:: max(1, len(draws[name]) // wanted)] for name in names}


def _orders(symmetry: Symmetry, features: Features, pivots: Sequence[Pivot | None], draws: Values) -> np.ndarray:
    """Find each draw's order in each group, for as many draws at once as stay in the processor's cache."""
    members = {name: draws[name] for name in symmetry.moves.members if name in draws}
    count = len(next(iter(members.values())))
    numbers = sum(means.size for pivot in pivots if pivot is not None for means in pivot.means)
    length = max(1, _NUMBERS_AT_ONCE * len(pivots) // max(1, numbers))
    orders = np.tile(np.arange(symmetry.moves.size), (count, len(pivots), 1))
    for start in range(0, count, length):
        some = slice(start, start + length)
        by_group = features.by_group({name: values[some] for name, values in members.items()})
        for group, (blocks, pivot) in enumerate(zip(by_group, pivots, strict=True)):
            if pivot is not None:
                orders[some, group] = best_orders(blocks, pivot, symmetry.classes[group])
    return orders


# Finding the symmetries


def _find(problem: Problem) -> list[Symmetry]:
    if not may_mix(problem):
        return []
    with contextlib.suppress(Unsupported, TooLarge):
        lines = Lines(problem)
        symmetries = [_confirmed(lines, candidate) for candidate in candidates(lines)]
        return [symmetry for symmetry in symmetries if symmetry is not None]
    return []


def _confirmed(lines: Lines, candidate: Candidate) -> Symmetry | None:
    exchangeable = exchangeable_labels(lines, candidate)
    if not exchangeable:
        return None
    groups = find_groups(lines, candidate)
    classes = np.tile(np.arange(candidate.size), (groups.total, 1))
    for labels in exchangeable:
        classes[:, labels] = candidate.size + labels[0]
    classes = np.where(_is_observed(lines, candidate, groups), np.arange(candidate.size), classes)
    has_a_pair = (np.diff(np.sort(classes, axis=1), axis=1) == 0).any()
    return Symmetry(lines, candidate, groups, classes) if has_a_pair else None


def _is_observed(lines: Lines, candidate: Candidate, groups: Groups) -> np.ndarray:
    """Mark, over (group, label), the labels that some cell is known to have. The data says what those mean."""
    is_observed = np.zeros((groups.total + 1, candidate.size), dtype=bool)
    for name in candidate.valued:
        node = lines.hidden[name]
        if name in lines.evidence.values:
            assert node.domain is not None
            positions = node.domain.find(np.broadcast_to(lines.evidence.values[name], node.shape))
            of_cells = np.broadcast_to(groups.of_member[name], node.shape)
            is_observed[of_cells[positions >= 0], positions[positions >= 0]] = True
    return is_observed[:-1]
