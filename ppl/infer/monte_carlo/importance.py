"""Likelihood weighting: draw the hidden nodes forwards from their priors, and weigh each draw by the evidence.

It is importance sampling with the prior as the proposal (Koller and Friedman, Probabilistic Graphical Models, section
12.2). The mean weight estimates the probability of the evidence. The further the posterior lies from the prior, the
fewer draws hold most of the weight, which the effective sample size measures.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from ppl.errors import plural
from ppl.infer.draws import Draws
from ppl.infer.hidden import Hidden
from ppl.infer.monte_carlo.proposals import Batch, Proposals, joined, log_evidence_error, nothing_fitted
from ppl.infer.monte_carlo.resampling import Weights, Worth, systematic_resample
from ppl.infer.monte_carlo.rows import Rows
from ppl.infer.notices import FAILING_ESS
from ppl.infer.options import Options
from ppl.infer.problem import Problem, require_room
from ppl.infer.relabelling.matching import Relabelling
from ppl.infer.result import DrawsResult, approximate_method

IMPORTANCE = approximate_method("likelihood weighting")

#: Once this share of the budget is spent, a row is given up if all of it would leave that far from passing.
_TRIAL_SHARE = 1 / 16
#: Resampling to this many times the draws that are needed adds little noise.
_SPARE = 4


class _WeightSums(NamedTuple):
    """For each row, the logs of Σ w and of Σ w² over some draws."""

    log_sum: np.ndarray
    log_squares: np.ndarray

    def plus(self, other: _WeightSums) -> _WeightSums:
        return _WeightSums(np.logaddexp(self.log_sum, other.log_sum), np.logaddexp(self.log_squares, other.log_squares))

    @property
    def is_empty(self) -> np.ndarray:
        return self.log_sum == -np.inf

    @property
    def ess(self) -> np.ndarray:
        """The effective sample size, (Σ w)² / Σ w²."""
        return np.exp(2 * self.log_sum - np.where(self.is_empty, 0.0, self.log_squares))


def run_importance(problem: Problem, names: Sequence[str], options: Options) -> DrawsResult:
    """Draw and weigh, and then resample to equal weights.

    Unless the user has named the number of draws, it goes on until they are worth enough, or the budget is spent.
    """
    hidden = Hidden(problem.graph, problem.evidence)
    proposals = Proposals(hidden, hidden.weights)
    rows = proposals.rows
    wanted = options.independent_draws()
    require_room(problem, hidden.nodes, 3 * wanted, "draw fewer, or raise `memory`")
    proposal_seed, resampling_seed, completion_seed = np.random.SeedSequence(options.seed).spawn(3)
    rng = np.random.default_rng(resampling_seed)

    batches = []
    drawn = 0
    sums = _WeightSums(np.full(rows.count, -np.inf), np.full(rows.count, -np.inf))
    most = options.draws or max(wanted, proposals.most)
    for length, (batch, batch_sums) in proposals.stream(most, proposal_seed, partial(_condense, rows)):
        batches.append(batch)
        drawn += length
        sums = sums.plus(batch_sums)
        if not options.draws and _needs_no_more(rows, sums, wanted, drawn / most):
            break
        if sum(batch.length for batch in batches) > 3 * _SPARE * wanted:  # some rows have enough, and others do not
            batches = [_resample(rows, joined(batches), _SPARE * wanted, rng)]

    if rows.leave_no_answer(sums.is_empty):
        where = rows.describe(int(sums.is_empty.argmax()))
        raise nothing_fitted(problem, f"none of {drawn:,} draws fits the evidence{where}")
    values = _resample(rows, joined(batches), wanted, rng).values
    relabelling = Relabelling(problem)
    draws = Draws(problem, relabelling.matched(values), wanted, completion_seed, names, rows.empty_cases(sums.is_empty))
    return _result(rows, draws, sums, drawn, options)._replace(notes=relabelling.notes)


def _needs_no_more(rows: Rows, sums: _WeightSums, wanted: int, spent: float) -> bool:
    """Whether each row has enough, or is hopeless, when some share of the budget is `spent`."""
    ess = sums.ess
    is_hopeless = ~sums.is_empty & (ess / spent < FAILING_ESS / 2) & (spent >= _TRIAL_SHARE)
    if is_hopeless.any() and not (rows.are_cases or sums.is_empty.any()):  # only a case can fail by itself
        return True
    return bool(np.all((ess >= wanted - 0.5) | is_hopeless))


def _condense(rows: Rows, batch: Batch, rng: np.random.Generator) -> tuple[Batch, _WeightSums]:
    """Sum a batch's weights. If it is worth few draws, resample it to a few times that many, to bound the memory."""
    weights = Weights.from_logs(batch.log_weights)
    log_squares = 2 * weights.log_sum - np.log(np.maximum(weights.ess, 1))
    length = max(1, math.ceil(_SPARE * weights.ess.max()))
    if 2 * length < batch.length:
        batch = _resample(rows, batch, length, rng)
    return batch, _WeightSums(weights.log_sum, log_squares)


def _resample(rows: Rows, batch: Batch, length: int, rng: np.random.Generator) -> Batch:
    """Make a batch of some length whose weights are equal, and have the same sum as before."""
    weights = Weights.from_logs(batch.log_weights)
    chosen = systematic_resample(weights.relative, length, rng)
    log_weight = weights.log_sum - math.log(length)
    return Batch(rows.take_all(batch.values, chosen), np.tile(log_weight, (length, 1)))


def _result(rows: Rows, draws: Draws, sums: _WeightSums, drawn: int, options: Options) -> DrawsResult:
    ess = sums.ess
    worst = int(np.where(sums.is_empty, np.inf, ess).argmin())
    warnings = rows.emptiness_warnings(sums.is_empty)
    where = rows.describe(worst)
    others = int(np.count_nonzero(~sums.is_empty & (ess < FAILING_ESS))) - 1
    if rows.are_cases and others > 0:
        where += f", and fewer than {FAILING_ESS} in {plural(others, 'other case')}"
    worth = Worth("weights", float(ess[worst]), where, 'try more `draws`, or the method "gibbs", "nuts" or "particle"')
    warnings += worth.warnings(drawn, "draws", FAILING_ESS, options)
    diagnostics = {
        "draws": drawn,
        "ess": rows.each_or_worst(ess, worst),
        "log_evidence_se": log_evidence_error(rows, ess, drawn),
    }
    log_evidence = rows.each_or_sum(sums.log_sum - math.log(drawn))
    return DrawsResult(IMPORTANCE, draws, warnings, log_evidence, stats={}, diagnostics=diagnostics)
