"""Marginals and draws of a noisy-or network, by the model's names.

The sweep gives those of the causes. Those of the findings that were not observed, and of the coins, take more sweeps,
which are made only if they are read.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from ppl.infer.elimination.answers import Exactly, marginals_from
from ppl.infer.elimination.completion import Completion
from ppl.infer.elimination.queries import ANCESTRAL, blank_rows, impossible_rows, traced_values
from ppl.infer.marginals import Marginal
from ppl.infer.noisy_or.lowering.findings import Finding
from ppl.infer.noisy_or.lowering.links import ASKED, NEGATIVE, POSITIVE, TermCells
from ppl.infer.noisy_or.lowering.terms import Term
from ppl.infer.noisy_or.prepared import Prepared
from ppl.infer.noisy_or.solver import NOISY_OR
from ppl.infer.result import DrawsResult, MarginalsResult, NamedDraws
from ppl.ir import expr as ir


def marginals(prepared: Prepared, exactly: Exactly) -> MarginalsResult:
    solution = prepared.solve()
    of_rest = marginals_from(prepared.network.rest, solution, exactly)
    return of_rest._replace(method=NOISY_OR, marginal=_Marginals(prepared, solution, of_rest.marginal))


def chance_of(prepared: Prepared, finding: str) -> float:
    """The posterior probability that a single finding is 1."""
    return float(marginals(prepared, lambda *_: None).marginal(finding).probs[1])


class _Marginals:
    """A function from a name to its marginal."""

    def __init__(self, prepared: Prepared, solution: Any, of_rest: Callable[[str], Marginal]) -> None:
        self._prepared = prepared
        self._cells = prepared.cells
        self._solution = solution
        self._of_rest = of_rest
        self._nodes = prepared.network.whole.graph.nodes

    def __call__(self, name: str) -> Marginal:
        for finding in self._prepared.network.findings:
            if finding.node.name == name:
                return self._marginal(name, self._of_finding(finding))
            if name in finding.coins:
                return self._marginal(name, self._of_coins(finding, name))
        return self._of_rest(name)

    def _marginal(self, name: str, probabilities: np.ndarray) -> Marginal:
        node = self._nodes[name]
        return Marginal(node, blank_rows(probabilities.reshape(*node.shape, 2), node, self._solution))

    def _possible_cases(self) -> list[int]:
        impossible = self._solution.impossible
        return [0] if impossible is None else np.flatnonzero(~impossible).tolist()

    @cached_property
    def _of_findings(self) -> np.ndarray:
        """As (finding, negative or positive)."""
        status = self._cells.status
        probabilities = np.full((len(status), 2), np.nan)
        probabilities[status == NEGATIVE] = (1, 0)
        probabilities[status == POSITIVE] = (0, 1)
        for case in self._possible_cases():
            asked = self._prepared.numbers(case, ASKED)
            if len(asked):
                probabilities[asked] = self._prepared.solvers[case].predict()
        return probabilities

    def _of_finding(self, finding: Finding) -> np.ndarray:
        probabilities = self._of_findings[self._cells.span(finding)]
        return probabilities[:, ::-1] if finding.negative else probabilities

    # Coins

    @cached_property
    def _left_out(self) -> dict[int, tuple[float, dict[int, np.ndarray]]]:
        """For each positive finding f: log P(e without f) / P(e), and the variables' posteriors without f."""
        left_out = {}
        for case in self._possible_cases():
            solver = self._prepared.solvers[case]
            log_total = solver.solve(1, None).log_total
            for place, finding in enumerate(self._prepared.numbers(case, POSITIVE).tolist()):
                log_without, posteriors = solver.without(place)
                left_out[finding] = log_without - log_total, posteriors
        return left_out

    def _of_coins(self, finding: Finding, name: str) -> np.ndarray:
        """As (cell, tails or heads)."""
        shape = self._nodes[name].shape
        probabilities = np.full((math.prod(shape), 2), np.nan)
        for term in finding.terms:
            if term.coin is None or term.coin.read.name != name:
                continue
            for cells in self._cells.cells_of(term):
                places = cells.of(ir.flat_position(term.coin.read.args, shape)).astype(np.intp)
                with np.errstate(all="ignore"):
                    probabilities[places] = self._of_some_coins(finding, term, cells)
        return probabilities

    def _of_some_coins(self, finding: Finding, term: Term, cells: TermCells) -> np.ndarray:
        """Given its cause, and whether its link fired, a coin is independent of all else.

        If a link fires, its finding is positive whatever the others do. So for a positive finding f,
        P(cause, link fires | e) = P(link fires | cause) P(cause, e without f) / P(e).
        """
        assert term.coin is not None
        findings = self._cells.numbers(finding, cells)
        status = self._cells.status[findings]
        posterior = np.ones(
            (len(findings), 1)
        )  # of each cell's cause. Arrays have the axes (cell, value of the cause).
        variables = np.full(len(findings), -1)
        if term.cause is not None:
            causes = self._cells.cause_cells(finding, term.cause, cells)
            probabilities = self._of_rest(term.cause.name).probs
            posterior = probabilities.reshape(-1, probabilities.shape[-1])[causes]
            variables = self._prepared.variables[term.cause.name][causes]

        heads = self._cells.by_cause(term.coin.heads, term, cells)
        sides = np.array([1 - heads, heads])
        fires = np.array([self._cells.by_cause(test, term, cells) for test in term.coin.fires])
        firing = sides * fires
        silent = sides * (1 - fires)

        chance = firing.sum(axis=0)
        has_fired = np.where((status == NEGATIVE)[:, None], 0.0, chance * posterior)
        for cell in np.flatnonzero((status == POSITIVE) & chance.any(axis=1)).tolist():
            log_ratio, posteriors = self._left_out.get(findings[cell], (np.nan, {}))
            without = posteriors.get(variables[cell], posterior[cell])
            has_fired[cell] = np.exp(log_ratio + np.log(chance[cell] * without))
        is_silent = np.maximum(posterior - has_fired, 0)
        return (_shares(firing) * has_fired + _shares(silent) * is_silent).sum(axis=2).T


def _shares(weights: np.ndarray) -> np.ndarray:
    """Normalise along the first axis. Where there is no weight there are no shares."""
    return np.where(weights > 0, weights / weights.sum(axis=0), 0.0)


def draws(prepared: Prepared, names: Sequence[str], count: int, seed: int | None) -> DrawsResult:
    """Draw the causes by tracing back through the sweep, and all else given those."""
    network = prepared.network
    nodes = network.whole.graph.nodes
    backwards, forwards = np.random.SeedSequence(seed).spawn(2)
    solution = prepared.solve(count, backwards)
    traced = traced_values(network.rest, solution)
    variables = solution.plan.model.variables
    fixed = {name: traced[name] for name in variables if name in nodes and nodes[name].role == "random"}
    has_coins = any(finding.coins for finding in network.findings)
    completion = Completion(network.whole, fixed, count, forwards, names, None if has_coins else {})

    def draws_of(name: str) -> np.ndarray:
        return blank_rows(completion[name], nodes[name], solution, lead=1)

    named = NamedDraws({name: draws_of(name) for name in names}, draws_of)
    return DrawsResult(ANCESTRAL, named, impossible_rows(solution), solution.log_total, source="independent draws")
