"""Run belief propagation from opposed starts, and weigh the fixed points that it finds.

Where couplings are strong the distribution has several peaks, and a fixed point describes just one of them. Its Bethe
estimate is then the log of that peak's mass, Z_a, and not of all of Z. So

    Z = Σ_a Z_a        p(x) = Σ_a Z_a p_a(x) / Z.

That is done for each case and each connected part by itself, since their peaks combine freely. Max-product keeps the
best assignment of each part.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from ppl.infer.belief_propagation.kernels.network import Network
from ppl.infer.belief_propagation.kernels.patterns import Pattern, Patterns
from ppl.infer.belief_propagation.kernels.propagation import propagate
from ppl.infer.belief_propagation.kernels.runs import BETHE, CHANGE, RUNNING, STATE, Options, Result, Start
from ppl.infer.belief_propagation.kernels.uniqueness import amplifying_variables

#: The log odds that a variable's first messages give its state in a pattern, all together.
_LEANING = 100.0
#: A run whose messages change by less than this is near enough to its fixed point to be weighed.
_NEARLY_SETTLED = 1e-5
#: Two fixed points are one if no probability differs by more than this.
_SAME = 0.01
#: A fixed point counts for nothing if its log mass is this far below another's.
_NEGLIGIBLE = 20.0
#: The share of another fixed point's beliefs that is mixed in, to see whether one is stable.
_NUDGE = 0.05
#: Up to this work for a sweep from every start, all are tried. Past it, those that the evidence is against are not.
_MOST_WORK_FOR_ALL = 1e6
_HOPELESS_PER_VARIABLE = 0.1  # of log weight


def may_have_several(network: Network, options: Options) -> bool:
    """Tell whether other starts could matter.

    They do not to a decoder. Each word of a code is a fixed point of its own, and no start leads to the likely ones.
    A run with no tolerance is one of a set number of sweeps, and looks for no fixed point.
    """
    if options.until_satisfied or options.tolerance == 0 or network.cardinalities.modular.any():
        return False
    if not network.tables or network.forest_order is not None:
        return False
    return options.maximum or bool(amplifying_variables(network).any())


class _Parts:
    """A network's connected parts. Arrays over them have the axes (case, part)."""

    def __init__(self, network: Network, of_variables: np.ndarray) -> None:
        self.of_variables = of_variables
        self.of_states = np.repeat(of_variables, network.sizes)
        self.count = int(of_variables.max()) + 1
        self._starts = network.starts[:-1]

    def sum(self, by_variable: np.ndarray) -> np.ndarray:
        cases = len(by_variable)
        bins = self.of_variables + self.count * np.arange(cases)[:, None]
        return np.bincount(bins.ravel(), by_variable.ravel(), cases * self.count).reshape(cases, -1)

    def differ(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """Mark the parts in which two sets of beliefs differ."""
        return self.sum(np.logical_or.reduceat(np.abs(first - second) > _SAME, self._starts, axis=1)) > 0

    def log_overlap(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """Give the log of Σ_x √(p(x) q(x)), with each taken as the product of its beliefs."""
        with np.errstate(divide="ignore"):
            return self.sum(np.log(np.add.reduceat(np.sqrt(first * second), self._starts, axis=1)))


@dataclass
class _FixedPoint:
    beliefs: np.ndarray
    #: For each case and part, up to a constant that all runs share. It is -inf where this one does not count.
    log_mass: np.ndarray


def weighed(network: Network, options: Options, first: Result, wanted: np.ndarray) -> tuple[Result, np.ndarray]:
    """Give the mixture of the fixed points, and for each case the most that any of its parts has.

    `first` is the run from uniform messages. The cases that are not `wanted` keep what it gave them.
    """
    patterns = Patterns(network)
    parts = _Parts(network, patterns.parts)
    assert first.shares is not None
    first_mass = parts.sum(first.shares)
    is_first_settled = _is_settled(first)
    points = [_FixedPoint(first.beliefs, np.where(is_first_settled[:, None], first_mass, -np.inf))]
    is_first_reached = np.zeros(first_mass.shape, dtype=bool)
    reports = first.reports.copy()

    for pattern, run in _opposed_runs(network, options, first, patterns, wanted):
        # If the first run failed, then a frustrated network has more fixed points than these starts can find.
        counts = _is_settled(run) & (is_first_settled | ~pattern.is_frustrated)
        assert run.shares is not None
        point = _FixedPoint(run.beliefs, np.where(counts[:, None], parts.sum(run.shares), -np.inf))
        is_first_reached |= counts[:, None] & ~parts.differ(run.beliefs, first.beliefs)
        _add(points, point, parts)
        is_as_good = run.reports[:, BETHE] > first.reports[:, BETHE] - _NEGLIGIBLE
        settles = counts & is_as_good & (reports[:, STATE] == RUNNING) & (run.reports[:, STATE] != RUNNING)
        reports[settles] = run.reports[settles]

    is_replaced = (is_first_settled | (reports[:, STATE] != RUNNING)) & wanted
    if len(points) == 1 or not is_replaced.any():
        return first._replace(reports=reports), np.ones(len(reports), dtype=int)
    _drop_if_unstable(network, options, points, parts, ~is_first_reached)
    with np.errstate(invalid="ignore"):  # a case with no fixed point gives NaN, and keeps its first run
        log_masses = _without_overlaps(points, parts)
        log_total = np.logaddexp.reduce(log_masses, axis=0)
        weights = np.exp(log_masses - log_total)
        gain = (log_total - first_mass).sum(axis=1)
    beliefs = sum(
        weight[:, parts.of_states] * np.nan_to_num(point.beliefs) for weight, point in zip(weights, points, strict=True)
    )
    reports[:, BETHE] = first.reports[:, BETHE] + np.where(is_replaced, gain, 0)
    counted = (weights > np.exp(-_NEGLIGIBLE)).sum(axis=0).max(axis=1)
    result = first._replace(beliefs=np.where(is_replaced[:, None], beliefs, first.beliefs), reports=reports)
    return result, np.where(is_replaced, counted, 1)


def best_decisions(network: Network, options: Options, first: Result, wanted: np.ndarray) -> Result:
    """Give each part the most probable of the assignments that max-product decides on."""
    patterns = Patterns(network)
    parts = _Parts(network, patterns.parts)
    assert first.decisions is not None
    decisions = first.decisions
    best = parts.sum(network.log_weight_shares(decisions))
    reports = first.reports.copy()
    for _, run in _opposed_runs(network, options, first, patterns, wanted):
        assert run.decisions is not None
        was_run = run.reports[:, BETHE] > -np.inf
        log_weight = np.where(was_run[:, None], parts.sum(network.log_weight_shares(run.decisions)), -np.inf)
        settles = (log_weight >= best).all(axis=1) & (reports[:, STATE] == RUNNING) & (run.reports[:, STATE] != RUNNING)
        reports[settles & was_run] = run.reports[settles & was_run]
        is_better = log_weight > best + 1e-9
        decisions = np.where(is_better[:, parts.of_variables], run.decisions, decisions)
        best = np.where(is_better, log_weight, best)
    return first._replace(decisions=decisions, reports=reports)


def _is_settled(run: Result) -> np.ndarray:
    is_near = (run.reports[:, STATE] != RUNNING) | (run.reports[:, CHANGE] < _NEARLY_SETTLED)
    return is_near & (run.reports[:, BETHE] > -np.inf)


def _opposed_runs(
    network: Network, options: Options, first: Result, patterns: Patterns, wanted: np.ndarray
) -> Iterator[tuple[Pattern, Result]]:
    """Run from a pattern for each state that most variables in loops have."""
    in_loops = network.sizes[network.degrees > 1]
    count = int(np.bincount(in_loops).argmax())
    least = np.full(len(wanted), -np.inf)
    is_one_piece = len(np.unique(patterns.parts[network.degrees > 1])) == 1
    if count * network.work > _MOST_WORK_FOR_ALL and is_one_piece:
        margin = _NEGLIGIBLE + _HOPELESS_PER_VARIABLE * len(network.sizes)
        least = network.log_weight(_likeliest_states(network, first)) - margin

    for state in range(count):
        pattern = patterns.starting_with(state)
        states = np.broadcast_to(pattern.states, (len(wanted), len(network.sizes)))
        is_hopeful = wanted & (network.log_weight(states) >= least)
        if is_hopeful.any():
            leanings = np.zeros((len(pattern.states), network.starts[-1]))
            np.put_along_axis(leanings, network.starts[:-1] + pattern.states, _LEANING, axis=1)
            yield pattern, propagate(network, options, start=Start(leanings, is_hopeful), apportion=True)


def _likeliest_states(network: Network, run: Result) -> np.ndarray:
    if run.decisions is not None:
        return run.decisions
    starts = network.starts[:-1]
    greatest = np.repeat(np.maximum.reduceat(run.beliefs, starts, axis=1), network.sizes, axis=1)
    states = np.arange(network.starts[-1]) - np.repeat(starts, network.sizes)
    return np.maximum.reduceat(np.where(run.beliefs == greatest, states, 0), starts, axis=1)


def _add(points: list[_FixedPoint], new: _FixedPoint, parts: _Parts) -> None:
    """Keep a fixed point if it is new, and has some mass, in any part."""
    for old in points:
        is_known = (old.log_mass > -np.inf) & ~parts.differ(old.beliefs, new.beliefs)
        new.log_mass[is_known | (new.log_mass < old.log_mass - _NEGLIGIBLE)] = -np.inf
    if np.any(new.log_mass > -np.inf):
        points.append(new)


def _drop_if_unstable(
    network: Network, options: Options, points: list[_FixedPoint], parts: _Parts, is_in_doubt: np.ndarray
) -> None:
    """Uniform messages may be a fixed point by symmetry alone, which lies between the peaks and has no mass.

    To tell, the first fixed point is nudged towards another, and it must come back.
    """
    first, *others = points
    log_masses = np.array([other.log_mass for other in others])
    greatest = log_masses.max(axis=0)
    is_in_doubt = is_in_doubt & (greatest > -np.inf) & (first.log_mass > greatest - _NEGLIGIBLE)
    if not is_in_doubt.any():
        return
    towards = first.beliefs
    for number, other in enumerate(others):
        is_chosen = is_in_doubt & (log_masses.argmax(axis=0) == number)
        towards = np.where(is_chosen[:, parts.of_states], other.beliefs, towards)
    with np.errstate(divide="ignore", invalid="ignore"):
        leanings = np.log((1 - _NUDGE) * first.beliefs + _NUDGE * towards) - network.priors
    leanings = np.nan_to_num(leanings, nan=-np.inf, posinf=-np.inf, neginf=-np.inf)
    leanings -= np.repeat(np.maximum.reduceat(leanings, network.starts[:-1], axis=1), network.sizes, axis=1)
    start = Start(np.fmax(leanings, -_LEANING), is_in_doubt.any(axis=1))
    nudged = propagate(network, options, start=start)
    first.log_mass[is_in_doubt & parts.differ(nudged.beliefs, first.beliefs)] = -np.inf


def _without_overlaps(points: list[_FixedPoint], parts: _Parts) -> np.ndarray:
    """Give the log masses over (point, case, part), with what two fixed points both describe counted only once.

    Each keeps the share Z_a / Σ_b Z_b overlap(a, b) of its mass. That is all of it if the peaks are far apart, and a
    half just as one peak splits in two.
    """
    shared = [point.log_mass for point in points]
    for a, first in enumerate(points):
        for b, second in enumerate(points[:a]):
            overlap = np.nan_to_num(parts.log_overlap(first.beliefs, second.beliefs), nan=-np.inf, neginf=-np.inf)
            shared[a] = np.logaddexp(shared[a], second.log_mass + overlap)
            shared[b] = np.logaddexp(shared[b], first.log_mass + overlap)
    log_masses = np.array([point.log_mass for point in points])
    return np.where(log_masses > -np.inf, 2 * log_masses - np.array(shared), -np.inf)
