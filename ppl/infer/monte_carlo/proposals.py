"""Forward draws of the hidden nodes, with their weights, a batch at a time.

Likelihood weighting and rejection sampling both start from these, and differ in what they keep of each batch.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, TypeVar

import numpy as np

from ppl.errors import DataError, Error, ModelError, TooLarge, Unsupported
from ppl.infer.elimination.lowering.factors import Goal
from ppl.infer.elimination.queries import solve
from ppl.infer.forward.ancestral import draw_block, in_draws
from ppl.infer.hidden import Hidden
from ppl.infer.log_joint import Term
from ppl.infer.monte_carlo.resampling import Weights
from ppl.infer.monte_carlo.rows import Rows
from ppl.infer.problem import Problem
from ppl.ir import expr as ir
from ppl.ir.branching import branches
from ppl.ir.equalities import blame_equalities
from ppl.ir.evaluate import Scope
from ppl.ir.evidence import open_cells
from ppl.runtime.threads import in_parallel, seed_for

Kept = TypeVar("Kept")

#: The cells and the draws after which no more are drawn for the sake of a larger sample.
_MOST_CELLS = 400_000_000
_MOST_DRAWS = 40_000_000
#: The cells and the draws of one batch.
_BATCH_CELLS = 1 << 21
_LONGEST_BATCH = 1 << 15
_SHORT_BATCH = 1 << 10
_BATCHES_AT_ONCE = 4
#: A smaller effective sample size is itself too noisy to go by.
_LEAST_MEASURABLE_ESS = 20


class Batch(NamedTuple):
    """Some weighted draws."""

    #: The draws of each hidden node, as (draw, *axes).
    values: dict[str, np.ndarray]
    #: As (draw, row).
    log_weights: np.ndarray

    @property
    def length(self) -> int:
        return len(self.log_weights)


def joined(batches: Sequence[Batch]) -> Batch:
    values = {name: np.concatenate([batch.values[name] for batch in batches]) for name in batches[0].values}
    return Batch(values, np.concatenate([batch.log_weights for batch in batches]))


class Proposals:
    """Draws of the hidden nodes from their priors, whose log weights are the sums of some terms."""

    def __init__(self, hidden: Hidden, terms: Sequence[Term]) -> None:
        self.hidden = hidden
        self.rows = Rows(hidden)
        #: How many draws the budget allows.
        self.most = min(_MOST_DRAWS, _MOST_CELLS // hidden.cells)
        self._terms = terms
        self._batch_length = max(2, min(_LONGEST_BATCH, _BATCH_CELLS // hidden.cells))

    def stream(
        self, total: int, seed: np.random.SeedSequence, keep: Callable[[Batch, np.random.Generator], Kept]
    ) -> Iterator[tuple[int, Kept]]:
        """Make up to `total` draws, and yield each batch's length with what `keep` makes of it.

        Each batch has a seed of its own, so the number of threads changes nothing.
        """

        def make(start: int) -> tuple[int, Kept]:
            rng = np.random.Generator(np.random.SFC64(seed_for(seed, start)))
            length = min(self._batch_length, total - start)
            return length, keep(self._batch(length, rng), rng)

        yield make(0)  # alone, since it is often enough
        starts = range(self._batch_length, total, self._batch_length)
        for first in range(0, len(starts), _BATCHES_AT_ONCE):
            yield from list(in_parallel(make, starts[first : first + _BATCHES_AT_ONCE]))

    def _batch(self, length: int, rng: np.random.Generator) -> Batch:
        """Draw and weigh. An error in the drawing stands only if a draw that has some weight meets a fault."""
        try:
            return self._weigh(self._draw(length, rng, lenient=False), length)
        except (ModelError, DataError):
            with contextlib.suppress(Error):
                batch = self._weigh(self._draw(length, rng, lenient=True), length)
                if not self._has_possible_fault(batch):
                    return batch
            raise

    def _draw(self, length: int, rng: np.random.Generator, lenient: bool) -> dict[str, np.ndarray]:
        """With `lenient`, a cell that meets a fault is NaN."""
        hidden = self.hidden
        return draw_block(
            hidden.graph, length, rng, hidden.nodes, observed_in_each(hidden, length), hidden.evidence.bounds, lenient
        )

    def _weigh(self, values: dict[str, np.ndarray], length: int) -> Batch:
        draw = ir.counter(length)
        terms = [Term(term.plates, in_draws(term.expr, values, draw), term.span) for term in self._terms]
        scope = Scope({**self.hidden.arrays, **values})
        return Batch(values, self.rows.log_weights(terms, scope, draw))

    def _has_possible_fault(self, batch: Batch) -> bool:
        hidden = self.hidden
        is_possible = batch.log_weights > -np.inf
        for name, node in hidden.nodes.items():
            is_fault = np.isnan(batch.values[name]) & open_cells(hidden.graph, hidden.evidence, node)
            if np.any(is_fault & self.rows.broadcastable(node.axes, is_possible)):
                return True
        return False

    def efficiency(self) -> float:
        """The effective share of the draws in one fixed batch, in the worst row, or 0 if they are too few to tell."""
        length = self._batch_length
        try:
            batch = self._batch(length, np.random.default_rng(0))
        except ModelError:
            if self._has_extreme_arguments(length, np.random.default_rng(0)):
                return 0.0
            raise
        ess = float(Weights.from_logs(batch.log_weights).ess.min())
        return ess / length if ess >= min(_LEAST_MEASURABLE_ESS, length / 2) else 0.0

    def has_fitting_draw(self) -> bool:
        """Whether, in one short fixed batch, each row has a draw under which its evidence is possible."""
        batch = self._batch(min(self._batch_length, _SHORT_BATCH), np.random.default_rng(0))
        is_possible = batch.log_weights > -np.inf
        return bool(is_possible.any(axis=0).all())

    def _has_extreme_arguments(self, length: int, rng: np.random.Generator) -> bool:
        """Whether the priors are so vague that arguments overflow or underflow, which is no fault of the model's."""
        draw = ir.counter(length)
        values = self._draw(length, rng, lenient=True)
        scope = Scope({**self.hidden.arrays, **values})
        for argument in _arguments(self.hidden):
            drawn = in_draws(argument, values, draw)
            if draw in drawn.free and all(name in scope.arrays for name in drawn.names):
                sizes = np.abs(np.asarray(scope.over(list(drawn.free)).evaluate(drawn), float))
                is_tiny = (sizes > 0) & (sizes < 1e-100)
                is_huge = (sizes > 1e100) & (sizes < np.inf)
                if np.any(is_tiny | is_huge):
                    return True
        return False


def _arguments(hidden: Hidden) -> Iterator[ir.Expr]:
    """The arguments of all distributions, but for their bounds. A vector is given by its typical element."""
    for node in hidden.counted:
        for branch in branches(node.expr):
            if isinstance(branch, ir.Dist):
                for argument in branch.args[:-2]:
                    yield argument.args[0] if isinstance(argument, ir.Array) else argument


def observed_in_each(hidden: Hidden, draws: int) -> dict[str, np.ndarray]:
    """The observed cells of the hidden nodes, which are the same in each of some draws."""
    return {name: np.broadcast_to(values, (draws, *np.shape(values))) for name, values in hidden.fixed.items()}


def log_evidence_error(rows: Rows, ess: np.ndarray, drawn: int) -> np.ndarray | float:
    """The standard error of the log of a mean weight, whose variance is about 1 / ESS - 1 / draws."""
    with np.errstate(divide="ignore"):
        variances = np.maximum(1 / ess - 1 / drawn, 0.0)
    return rows.each_or_sum(variances) ** 0.5


def nothing_fitted(problem: Problem, message: str) -> Error:
    """The error for evidence that no draw fits. Only exact inference can prove it impossible, and raises if it does."""
    blame_equalities(problem.graph, problem.evidence)
    with contextlib.suppress(Unsupported, TooLarge):
        solve(problem._replace(limits_work=True), Goal())
        return Unsupported(f"{message}: it is possible, but too rare", hint='use the method "exact"')
    hint = 'try more `draws` or the method "gibbs", and check the data against what the model allows'
    return Unsupported(f"{message}: it is impossible, or too rare", hint=hint)
