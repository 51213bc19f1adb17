"""One run of belief propagation on a model, and what it gives for each of the model's names."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from ppl.errors import ModelError, Unsupported, listing, plural
from ppl.infer.belief_propagation.kernels.fixed_points import best_decisions, may_have_several, weighed
from ppl.infer.belief_propagation.kernels.network import Network
from ppl.infer.belief_propagation.kernels.propagation import propagate
from ppl.infer.belief_propagation.kernels.runs import BETHE, CHANGE, ITERATIONS, RUNNING, STATE, Options, Result
from ppl.infer.belief_propagation.lowering.grounding import Ground
from ppl.infer.belief_propagation.lowering.networks import network_of
from ppl.infer.belief_propagation.watching import Sweep
from ppl.infer.elimination.lowering.factors import Goal
from ppl.infer.elimination.lowering.unrolling import Block
from ppl.infer.elimination.partition import Directed, directed
from ppl.infer.elimination.queries import impossible_rows
from ppl.infer.elimination.tables import Faults
from ppl.infer.notices import Caveat, Failure
from ppl.infer.problem import Problem
from ppl.infer.result import MethodName, approximate_method, exact_method

FOREST = exact_method("belief propagation on a forest")
LOOPY = approximate_method("loopy belief propagation")


class Report(NamedTuple):
    """How far a run can be trusted."""

    warnings: list[str]
    diagnostics: dict[str, Any]


def as_options(given: Mapping[str, Any]) -> Options:
    """Turn the user's options, which have been checked, into the kernels'."""
    plain = {key: given[key] for key in ("iterations", "damping", "tolerance", "schedule") if key in given}
    return Options(**plain, until_satisfied=given.get("until") == "satisfied")


def ground_for(problem: Problem, goal: Goal) -> tuple[Directed, Ground]:
    """Give the model with its fields as evidence, and its unrolled factor graph."""
    flat = directed(problem, goal.names)
    graph = flat.problem.graph
    evidence = flat.problem.evidence
    ground = graph.cached(("ground", goal), lambda: Ground(graph, evidence, goal), evidence)
    for probe in ground.probes:
        for block in probe:
            if len(block.states) > 1:
                message = "belief propagation gives the variables one at a time, and this reads several at once"
                raise Unsupported(message, block.factor.span, "give it a name, or use `infer` for its distribution")
    return flat, ground


class Beliefs:
    """A run of belief propagation. It answers as the eliminator's `Solution` does."""

    def __init__(self, problem: Problem, goal: Goal, options: Mapping[str, Any], maximum: bool = False) -> None:
        self._options = as_options(options)._replace(maximum=maximum)
        self.flat, self.plan = ground_for(problem, goal)
        faults = Faults(problem.graph, -np.inf)
        self.network = network_of(self.plan, faults, problem.memory)
        if self._options.until_satisfied and not _has_constraint(self.network):
            message = '`until="satisfied"` needs a hard constraint, and this model has none'
            raise ModelError(message, hint="leave it out")
        has_other_starts = may_have_several(self.network, self._options)
        self.result = self._run(options.get("watch"), apportion=has_other_starts)
        if faults.first is not None and self._faults_count(problem):
            raise faults.first
        #: For each case, how many fixed points the beliefs are a mixture of.
        self._fixed_points = np.ones(len(self.result.reports), dtype=int)
        if has_other_starts:
            self._try_other_starts(are_sweeps_limited="iterations" in options)

        log_weight = self.result.reports[:, BETHE]
        has_no_weight = log_weight == -np.inf
        #: Which cases are impossible; or if there are no cases, whether the evidence is.
        self.impossible = has_no_weight if self.plan.batch else None
        self.contradicted = bool(has_no_weight[0]) and not self.plan.batch
        if self.result.decisions is not None:
            log_weight = self.network.log_weight(self.result.decisions)
        #: Of the directed model: the Bethe estimate of its log evidence, or the log weight of the values decided on.
        self.log_weight = self._by_case(log_weight)
        #: That as a log probability in the user's model, which the caller sets if it can be known.
        self.log_total: Any = None

    def _run(self, watch: Callable[[Sweep], object] | None, apportion: bool) -> Result:
        if watch is None:
            return propagate(self.network, self._options, apportion=apportion)

        def show(beliefs: np.ndarray, reports: np.ndarray, messages: np.ndarray) -> None:
            watch(Sweep(self.plan, self.network, beliefs, reports, messages))

        return propagate(self.network, self._options, show)

    def _try_other_starts(self, are_sweeps_limited: bool) -> None:
        """A case that has used up the sweeps that the user allowed is given no more."""
        reports = self.result.reports
        wanted = reports[:, BETHE] > -np.inf
        if are_sweeps_limited:
            wanted &= reports[:, STATE] != RUNNING
        if not wanted.any():
            return
        if self._options.maximum:
            self.result = best_decisions(self.network, self._options, self.result, wanted)
            return
        if self.result.shares is None:  # a watched run has kernels of its own, and all that are weighed must share one
            self.result = self._run(None, apportion=True)
        self.result, self._fixed_points = weighed(self.network, self._options, self.result, wanted)

    def _faults_count(self, problem: Problem) -> bool:
        """A table's cell that cannot be computed was given the weight 0. It matters if 1 would change the total."""
        network = network_of(self.plan, Faults(problem.graph, 0.0), problem.memory)
        other = propagate(network, self._options)
        return not np.allclose(other.reports[:, BETHE], self.result.reports[:, BETHE], rtol=1e-13, atol=1e-7)

    def _by_case(self, values: np.ndarray) -> Any:
        return values if self.plan.batch else values[0].item()

    @property
    def method(self) -> MethodName:
        return FOREST if self.result.exact else LOOPY

    @property
    def broke_constraint(self) -> np.ndarray:
        """For each case: whether max-product decided on values of probability zero, though others may be possible."""
        return (np.atleast_1d(self.log_weight) == -np.inf) & (self.result.reports[:, BETHE] > -np.inf)

    @property
    def bethe(self) -> Any:
        """The estimate of the log evidence plus the log Z of each field that has no unknown parent."""
        return self.flat.log_weight(self.log_weight)

    def singles(self) -> tuple[None, Mapping[str, slice]]:
        """The eliminator can give many small marginals in one array. Belief propagation gives each by its name."""
        return None, {}

    def marginal(self, name: str) -> np.ndarray:
        return self.plan.of_variable(name, self.result.beliefs, self.network.starts)

    def values(self, name: str) -> np.ndarray:
        """Give the values that max-product decided on, with a first axis of length 1."""
        assert self.result.decisions is not None
        one_each = range(len(self.network.sizes) + 1)
        states = self.plan.of_variable(name, self.result.decisions, one_each)
        return self.plan.model.variables[name].domain.value_at(states[None, ..., 0])

    def probe(self, n: int) -> tuple[np.ndarray, list[np.ndarray]]:
        """Give a probe's posterior. Each of its cells reads one variable at most."""

        def beliefs(block: Block) -> np.ndarray:
            return self.result.beliefs[:, self.network.starts[block.slots] + np.arange(block.size)]

        return self.plan.of_probe(n, beliefs)

    def report(self) -> Report:
        reports = self.result.reports
        exact = self.result.exact
        converged = (reports[:, STATE] != RUNNING) | (reports[:, BETHE] == -np.inf) | exact
        change = np.zeros(len(reports)) if exact else reports[:, CHANGE].copy()
        diagnostics = {
            "converged": self._by_case(converged),
            "iterations": self._by_case(reports[:, ITERATIONS].astype(int)),
            "change": self._by_case(change),
        }
        if self._options.maximum:
            diagnostics["log_weight"] = self.flat.log_weight(self.log_weight)
        else:
            diagnostics["bethe"] = self.bethe
            diagnostics["fixed_points"] = self._by_case(self._fixed_points)
        return Report([*self._caveats(), *self._alarms(converged)], diagnostics)

    def _caveats(self) -> list[str]:
        if self.result.exact:
            return []
        if self._options.schedule is not None and self.network.forest_order is not None:
            return [
                Caveat("belief propagation follows the given schedule; without one it would be exact on this forest")
            ]
        return [Caveat("the factor graph has loops, so belief propagation is approximate")]

    def _alarms(self, converged: np.ndarray) -> list[str]:
        reports = self.result.reports
        alarms = [str(warning) for warning in impossible_rows(self)]  # type: ignore[arg-type]
        unsettled = np.flatnonzero(~converged)
        if unsettled.size:
            where = ""
            if self.plan.batch:
                numbers = listing(map(str, unsettled[:100]), 6)
                where = f" in {plural(len(unsettled), 'case')} (counting from 0: {numbers})"
            alarms.append(not_converged(self._options, reports[unsettled, CHANGE].max(), where))
        return alarms


def not_converged(options: Options, change: float, where: str = "") -> str:
    remedy = "more `iterations`, or `damping=0.5`"
    if options.damping:
        remedy = 'more `iterations` and `schedule="sequential"`'
    return Failure(
        f"belief propagation did not converge within {plural(options.iterations, 'iteration')}{where}: "
        f'a message still changes by {change:.2g}, so do not rely on the result; try the method "bp" with {remedy}'
    )


def _has_constraint(network: Network) -> bool:
    if network.cardinalities.totals.size:
        return True
    return any(group.logs.min() == -np.inf for group in network.tables)
