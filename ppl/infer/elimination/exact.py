"""Run a plan: sweep its stages from the innermost out, and then, for marginals or values, back in.

These are the two passes of message passing on a tree. On the way up, a stage sums out its own variables and sends its
parent a message: a table over the outer variables that it reads, which it calls *kept*. The root's message is the
evidence. On the way down, a stage is told the posterior of its kept variables, or the values that were chosen for them,
and finds the same for its own. A network with no plates is one stage.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ppl.errors import Unsupported
from ppl.infer.elimination.lowering.stages import Stage
from ppl.infer.elimination.reading import read_marginal, read_probe, read_values
from ppl.infer.elimination.sharing import sweep_on_shared_loaders
from ppl.infer.elimination.strategies import Elimination
from ppl.infer.elimination.sweeps import Outcome, Request, Sweeper
from ppl.infer.elimination.tables import Faults, Inputs
from ppl.ir.graph import Evidence
from ppl.runtime.threads import seed_for
from ppl.runtime.workers import available

_SURE = np.ones((1, 1))  # the posterior of no variables


class Solution:
    """A plan, run on some evidence. Making one does all the work, and its methods only read the results."""

    #: The log evidence, or its maximum: a number or, after `cases` that share no unknown, one for each row.
    log_total: Any
    #: Whether the evidence is impossible, other than in single cases.
    contradicted: bool
    #: Whether the evidence is impossible in each case, if there are cases.
    impossible: np.ndarray | None = None
    #: Whether it runs its stages as they were planned, and so may use the loaders of a plan for other data.
    _shares_loaders = True

    def __init__(
        self, plan: Elimination, evidence: Evidence, draws: int = 1, seed: np.random.SeedSequence | None = None
    ) -> None:
        self.plan = plan
        self._evidence = evidence
        self._draws = draws
        self._seed = seed
        self._arrays = plan.model.arrays(evidence)

        self._pass_up(stand_in=-math.inf)
        if self._faults.first is not None:
            self._require_faults_out_of_reach(self._faults.first)
        self.contradicted = self._outcomes[plan.root].message.item() == -math.inf
        if plan.root.children and not self.contradicted:
            self._down(plan.root)
            if plan.goal.filter is not None:
                self._filter(plan.root)

    def singles(self) -> tuple[np.ndarray, Mapping[str, slice]]:
        """The marginals of the variables that are one cell, end to end, and where each lies."""
        marginals = self._outcomes[self.plan.root].marginals
        if marginals is None:
            return _SURE, self.plan.singles
        return marginals[0, 0], self.plan.singles

    def marginal(self, name: str) -> np.ndarray:
        """A variable's posterior, over its axes and then its labels. Cells that were sliced out or pruned are NaN."""
        stage = self.plan.stages[name]
        marginals = self._outcomes[stage].marginals
        assert marginals is not None
        return read_marginal(stage, marginals, self.plan.model.variables[name])

    def values(self, name: str) -> np.ndarray:
        """The values that the trace back chose, with the draws first. Cells that were sliced out or pruned are NaN."""
        stage = self.plan.stages[name]
        states = self._outcomes[stage].states
        assert states is not None
        return read_values(stage, states, self.plan.model.variables[name])

    def probe(self, n: int) -> tuple[np.ndarray, list[np.ndarray]]:
        """A probe's posterior: weights and values over its plates, and then over the outcomes that it can have."""
        stage = next(stage for stage in self.plan.root.all() if stage.probe_blocks(n))
        marginals = self._outcomes[stage].marginals
        assert marginals is not None
        return read_probe(stage, marginals, n, self.plan.model.graph, self._arrays)

    # The pass up

    def _pass_up(self, stand_in: float) -> None:
        """Find every stage's message, with `stand_in` as the logarithm of any cell that cannot be computed."""
        self._faults = Faults(self.plan.model.graph, stand_in)
        self._outcomes: dict[Stage, Outcome] = {}
        self._per_case: float | np.ndarray = 0.0
        self._up(self.plan.root)
        self.log_total = self._outcomes[self.plan.root].message.item() + self._per_case

    def _require_faults_out_of_reach(self, fault: Exception) -> None:
        """Go up again with faulty cells as 1 in place of 0. If that changes the evidence, they have a probability."""
        log_total = self.log_total
        outcomes = self._outcomes
        self._pass_up(stand_in=0.0)
        if not np.allclose(log_total, self.log_total, rtol=1e-13, atol=1e-10):
            raise fault
        self.log_total = log_total
        self._outcomes = outcomes
        self._faults.stand_in = -math.inf

    def _up(self, stage: Stage) -> None:
        """Find the message of a stage, after those of its children."""
        for child in stage.children:
            self._up(child)
        goal = self.plan.goal
        if stage.only_multiplies:
            messages = [self._outcomes[child].message for child in stage.children]
            outcome = Outcome(functools.reduce(np.add, messages), None, None, {})
        elif stage.sum_product.kept or (stage.sum_product.chained and goal.filter):
            outcome = self._sweep(stage)
        else:
            # A stage that keeps no variable needs nothing from its parent, so it goes both ways at once.
            weights = np.ones((stage.rows, 1)) if stage.region.batch else _SURE
            given = None
            if goal.sample or goal.maximise:
                given = np.zeros((self._draws, stage.rows, 0), dtype=np.int32)
            outcome = self._both_ways(stage, weights, given)
        if self._is_cases(stage):
            outcome = outcome._replace(message=self._combine_cases(stage, outcome.message))
        self._outcomes[stage] = outcome

    def _is_cases(self, stage: Stage) -> bool:
        return stage.region.batch == (self.plan.model.graph.case,) and stage.region.time is None

    def _combine_cases(self, stage: Stage, messages: np.ndarray) -> np.ndarray:
        """Multiply the cases' messages together, leaving out the impossible ones, which would spoil all the rest."""
        self.impossible = (messages == -np.inf).all(axis=1)
        if stage.sum_product.kept:
            return messages[~self.impossible].sum(axis=0, keepdims=True)
        self._per_case = messages[:, 0]  # they share no unknown, so each has its own evidence
        return np.zeros((1, 1))

    # The pass down

    def _down(self, parent: Stage) -> None:
        """Finish each stage below one that is finished."""
        outcome = self._outcomes[parent]
        for child, scope in parent.child_scopes():
            weights = given = None
            if child in parent.columns:
                weights = _kept_posterior(parent, outcome, child)
            if scope and outcome.states is not None:
                given = np.repeat(outcome.states[:, :, 0, scope], child.rows // parent.rows, axis=1)
            is_filtered = child.sum_product.chained and self.plan.goal.filter
            if (weights is not None or given is not None) and not is_filtered:
                message = self._outcomes[child].message
                self._outcomes[child] = self._both_ways(child, weights, given)._replace(message=message)
            self._down(child)

    def _both_ways(self, stage: Stage, weights: np.ndarray | None, given: np.ndarray | None) -> Outcome:
        """Sweep a stage for what the goal asks of it: values, marginals, or only its message."""
        if self.plan.goal.sample or stage.sum_product.maximised:
            return self._sweep(stage, given=given)
        if stage.wanted:
            return self._sweep(stage, weights)
        return self._sweep(stage)

    def _filter(self, parent: Stage) -> None:
        """Run each chain again, from the prior of the variables that stand outside time."""
        for child in parent.children:
            if child.region.time is not self.plan.goal.filter:
                self._filter(child)
            elif child.wanted:
                self._outcomes[child] = self._sweep(child, self._kept_prior(parent, child), filtering=True)

    def _kept_prior(self, parent: Stage, chain: Stage) -> np.ndarray:
        """The distribution of a chain's kept variables, given all but the chain's own evidence."""
        if parent.sum_product.kept:
            hint = "make the cases a plate of sequences, as in `z[s, t]`"
            raise Unsupported("cases that share an unknown cannot be filtered", hint=hint)
        if not chain.sum_product.kept:
            return np.ones((chain.rows, 1))
        messages = {child: self._outcomes[child].message for child in parent.children}
        messages[chain] = np.zeros_like(messages[chain])
        without_chain = self._sweep(parent, np.ones((parent.rows, 1)), messages=list(messages.values()))
        return _kept_posterior(parent, without_chain, chain)

    # One stage

    def _sweep(
        self,
        stage: Stage,
        weights: np.ndarray | None = None,
        given: np.ndarray | None = None,
        filtering: bool = False,
        messages: Sequence[np.ndarray] | None = None,
    ) -> Outcome:
        """Run a stage on its children's messages, or on others. `Request` describes the remaining arguments."""
        plan = self.plan
        if messages is None:
            messages = [self._outcomes[child].message for child in stage.children]
        seed = None
        if self._seed is not None:
            seed = seed_for(self._seed, list(plan.root.all()).index(stage))
        request = Request(Inputs(self._arrays, self._faults, messages, {}), weights, filtering, given, seed)
        sweeper = plan.reusable.get(stage)
        if sweeper is None and self._shares_loaders:
            outcome = sweep_on_shared_loaders(stage, plan.model.graph, self._is_cases(stage), request)
            if outcome is not None:
                return outcome
        if sweeper is None:
            sweeper = plan.reusable[stage] = self._new_sweeper(stage)
        return self._run(sweeper, request)

    def _new_sweeper(self, stage: Stage) -> Sweeper:
        constants = self.plan.model.graph.constants
        if stage.sum_product.chained:
            from ppl.infer.elimination.chains import ChainSweeper

            return ChainSweeper(stage, constants)
        return Sweeper(stage, constants, self._is_cases(stage))

    def _run(self, sweeper: Sweeper, request: Request) -> Outcome:
        """Carry out a request, here or on an executor. The E step and the online filter each amend this."""
        workers = available() if len(sweeper.starts) > 1 else None
        if workers:
            from ppl.infer.elimination.remote import sweep_on_workers

            return sweep_on_workers(workers, sweeper, request, self.plan.model, self._evidence)
        return sweeper.sweep(request)


def _kept_posterior(parent: Stage, outcome: Outcome, child: Stage) -> np.ndarray:
    """The posterior of a child's kept variables, from its parent's outcome, as (the child's row, assignment)."""
    assert outcome.marginals is not None
    start = parent.columns[child]
    cells = child.tree.cells(child.sum_product.kept)
    posterior = outcome.marginals[:, 0, start : start + cells]
    if parent.rows == 1:
        return np.broadcast_to(posterior, (child.rows, cells))
    return np.repeat(posterior, child.rows // parent.rows, axis=0)
