"""A first window for each cell, from a rough mean and variance that are passed from parents to children.

A poor guess costs a few more rounds of widening, and cannot make the probabilities wrong. The same pass finds each
cell's *reach*: how far its prior goes before the chance of going further is about 1e-100.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from ppl.infer.counts.kernels.window import Window
from ppl.infer.counts.lowering.cells import Addition, Cell, Factor, Network
from ppl.infer.counts.lowering.formulas import Form
from ppl.infer.counts.lowering.intervals import Interval
from ppl.infer.counts.lowering.tables import log_weight, numbers_of
from ppl.ir import expr as ir
from ppl.ir.branching import map_branches
from ppl.ir.expr import Expr

#: A cell with no more values than this has them all in its window.
MOST_LISTED = 64
#: A window reaches this many standard deviations from the mean, and this many values more.
DEVIATIONS = 10.0
MARGIN = 10.0
#: Beyond this, floats do not hold every whole number.
WHOLE_NUMBERS = Interval(-(2.0**52), 2.0**52)

_LOG_ODDS_OF_REACH = 230.0
_WIDEST_UNCHECKED = 300
_WIDEST_IF_VAGUE = 80
_POINTS = 32
_GRID = 64
_MOST_ZOOMS = 12


class Guess(NamedTuple):
    mean: float
    sd: float
    reach: Interval


def first_guesses(network: Network) -> tuple[dict[int, Window], list[Interval]]:
    """Each cell's window, and its reach."""
    evidence: dict[int, list[Factor]] = defaultdict(list)
    for factor in network.factors:
        if len(factor.cells) == 1 and factor is not network.cells[factor.cells[0]].conditional:
            assert isinstance(factor, Factor)
            evidence[factor.cells[0]].append(factor)

    guesses: list[Guess] = []
    known: dict[Any, Guess] = {}
    for number, cell in enumerate(network.cells):
        conditional = cell.conditional
        if isinstance(conditional, Addition):
            guess = _of_sum(conditional, number, guesses)
        else:
            parents = [guesses[parent] for parent in conditional.cells[:-1]]
            supports = [network.cells[parent].support for parent in conditional.cells[:-1]]
            key = conditional.formula.form, conditional.formula.numbers, *parents, *supports
            guess = known[key] = known.get(key) or _of_conditional(conditional, parents, supports)
        guess = _within(guess, cell.support)
        if evidence[number] and 2 * DEVIATIONS * guess.sd > _WIDEST_UNCHECKED and not cell.is_label:
            guess = _given_evidence(guess, cell.support, evidence[number])
        guesses.append(guess)
    windows = dict(enumerate(map(_window, network.cells, guesses)))
    return windows, [guess.reach for guess in guesses]


def _window(cell: Cell, guess: Guess) -> Window:
    least, greatest = cell.support
    if cell.is_label or greatest - least < MOST_LISTED:
        return Window(int(least), int(greatest), least, greatest)
    radius = DEVIATIONS * guess.sd + MARGIN
    first = math.floor(max(guess.mean - radius, least))
    last = math.ceil(min(guess.mean + radius, greatest))
    is_vague = guess.mean - least < 2 * guess.sd  # so the evidence may need far less than the prior does
    if is_vague:
        last = min(last, first + _WIDEST_IF_VAGUE)
    return Window(first, last, least, greatest)


def _within(guess: Guess, support: Interval) -> Guess:
    mean = WHOLE_NUMBERS.nearest(support.nearest(guess.mean))
    sd = min(guess.sd, support.high - support.low, WHOLE_NUMBERS.high)
    low, high = (float(WHOLE_NUMBERS.nearest(support.nearest(end))) for end in guess.reach)
    return Guess(float(mean), sd, Interval(low, high))


def _of_sum(addition: Addition, number: int, guesses: Sequence[Guess]) -> Guess:
    first, second, total = addition.cells
    y = guesses[second]
    if number == total:
        x = guesses[first]
    else:
        x = guesses[total]
        y = Guess(-y.mean, y.sd, Interval(-y.reach.high, -y.reach.low))
    reach = Interval(x.reach.low + y.reach.low, x.reach.high + y.reach.high)
    return Guess(x.mean + y.mean, math.hypot(x.sd, y.sd), reach)


@cache
def _design(column: int) -> tuple[np.ndarray, np.ndarray]:
    """For one parent: standard scores at which to try it, and shares of its reach. Half of those make corners."""
    rng = np.random.default_rng(column)
    scores = rng.permutation(np.linspace(-1.7, 1.7, _POINTS))
    corners = np.arange(_POINTS // 2) >> column % 4 & 1
    return scores, np.concatenate([corners, rng.permutation(np.linspace(0, 1, _POINTS // 2))])


def _of_conditional(conditional: Factor, parents: Sequence[Guess], supports: Sequence[Interval]) -> Guess:
    """The laws of total mean and variance, over some likely values of the parents. The reach is over far ones too."""
    points = []
    for column, (parent, support) in enumerate(zip(parents, supports, strict=True)):
        scores, shares = _design(column)
        likely = support.nearest(parent.mean + parent.sd * scores)
        far = parent.reach.low + (parent.reach.high - parent.reach.low) * shares
        points.append(np.round(np.concatenate([likely, far])))
    form, _, numbers = conditional.formula
    scope = form.scope([*points, np.zeros(2 * _POINTS)], numbers)
    means, variances = (scope.full(moment) * 1.0 for moment in moments_of(form.parts[0]))

    with np.errstate(all="ignore"):
        # Bernstein's inequality for a tail that falls as a Gamma's does, whose scale is the variance over the mean.
        scale = np.where(variances > 0, np.fmax(variances / np.abs(means), 1.0), 0.0)
        radius = np.sqrt(2 * _LOG_ODDS_OF_REACH * variances) + _LOG_ODDS_OF_REACH * scale
        is_valid = np.isfinite(means + variances)[:_POINTS]
        if not is_valid.any():
            return Guess(0.0, 1.0, WHOLE_NUMBERS)
        likely_means = means[:_POINTS][is_valid]
        sd = math.sqrt(likely_means.var() + abs(variances[:_POINTS][is_valid].mean()))
        reach = Interval(np.fmin.reduce(means - radius), np.fmax.reduce(means + radius))
    return Guess(likely_means.mean(), sd, reach)


def moments_of(distribution: Expr) -> tuple[Expr, Expr]:
    """The mean and the variance of a distribution, taking no account of its truncation. Unknown ones are faults."""

    def moments(branch: Expr) -> tuple[Expr, Expr]:
        if not isinstance(branch, ir.Dist):
            return branch, ir.ZERO
        if branch.outcomes is not None:
            return ir.Const(branch.outcomes.values.mean()), ir.Const(branch.outcomes.values.var())
        return branch.family.moments(*branch.args[:-2]) if branch.family.moments else (ir.FAULT, ir.FAULT)

    mean = map_branches(distribution, lambda branch: moments(branch)[0])
    variance = map_branches(distribution, lambda branch: moments(branch)[1])
    return mean, variance


def _given_evidence(prior: Guess, support: Interval, factors: Sequence[Factor]) -> Guess:
    """Weigh a normal guess by the evidence on the cell alone, over a grid that is moved and refined to suit."""
    alike: dict[tuple[Form, Any], list[Factor]] = defaultdict(list)
    for factor in factors:
        alike[factor.formula.form, factor.role].append(factor)
    likelihoods = [(form, log_weight(form, role), numbers_of(group, 1)) for (form, role), group in alike.items()]

    guess = prior
    for _ in range(_MOST_ZOOMS):
        low, high = WHOLE_NUMBERS.nearest(support.nearest(guess.mean + DEVIATIONS * guess.sd * np.array([-1, 1])))
        grid = np.round(np.linspace(float(low), float(high), _GRID))
        logs = -0.5 * ((grid - prior.mean) / prior.sd) ** 2
        for form, expr, numbers in likelihoods:
            logs = logs + form.scope([grid[None]], numbers).full(expr).sum(axis=0)
        logs = np.fmax(logs, -np.inf)
        if not np.isfinite(logs.max()):
            break
        weights = np.exp(logs - logs.max())
        mean = np.average(grid, weights=weights)
        sd = math.sqrt(np.average((grid - mean) ** 2, weights=weights))
        spacing = (high - low) / _GRID
        is_at_edge = logs.argmax() in (0, _GRID - 1) and grid[logs.argmax()] not in support
        guess = guess._replace(mean=float(mean), sd=3 * guess.sd if is_at_edge else max(sd, spacing / 4))
        if not is_at_edge and (sd > spacing / 2 or spacing <= 1):
            break
    return guess
