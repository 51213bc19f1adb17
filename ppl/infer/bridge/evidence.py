"""The log evidence behind any posterior, with its standard error."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy.special import logsumexp

from ppl.errors import TooLarge, Unsupported
from ppl.infer import planner
from ppl.infer.bridge.bridging import Bridged, Sample, bridged, doubts_about
from ppl.infer.bridge.cases import names_in_cases, one_case
from ppl.infer.bridge.iteration import Estimate
from ppl.infer.bridge.priors import require_proper_priors
from ppl.infer.log_joint import relevant
from ppl.infer.mcmc.collapsed.sampler import COLLAPSED
from ppl.infer.mcmc.gibbs.sampler import GIBBS
from ppl.infer.mcmc.nuts.sampler import NUTS
from ppl.infer.monte_carlo.importance import IMPORTANCE
from ppl.infer.monte_carlo.particles import FILTER, SMOOTHER
from ppl.infer.monte_carlo.rejection import REJECTION
from ppl.infer.monte_carlo.timeline import timeline_for
from ppl.infer.notices import Failure, alarms, failures
from ppl.infer.options import EXACT, Options
from ppl.infer.problem import Problem, is_unknown
from ppl.infer.query import DrawsQuery, EvidenceQuery
from ppl.infer.result import DrawsResult, MarginalsResult
from ppl.infer.simplify.parts import few_parts, independent_parts, merged, merged_by_kind, problem_of

#: A greater standard error rests on so few draws that it cannot be trusted itself.
_GREATEST_ERROR = 0.3
#: Only an exact value has the error 0. Weights that all agree cannot show a region that no draw reached.
_LEAST_ERROR = 1e-4
#: A particle filter shows nothing of its own error, so it is run this many times more.
_FILTER_RUNS = 16
_GIBBS_CHAINS = {*GIBBS.algorithms, *COLLAPSED.algorithms}
_CHAINS = {*NUTS.algorithms, *_GIBBS_CHAINS}


class Evidence(NamedTuple):
    """The first two are numbers or, after `cases`, have one for each row."""

    log: Any
    se: Any
    warnings: Sequence[str] = ()


def estimate_evidence(problem: Problem, result: MarginalsResult, seed: int | None) -> Evidence:
    """Give an exact value if the result has one, a sampler's own estimate if it has one, and otherwise a bridge's."""
    require_proper_priors(problem)
    if result.log_evidence is not None and result.method.exact:
        return Evidence(result.log_evidence, np.zeros(np.shape(result.log_evidence)))
    if _has_own_estimate(result) and not _may_be_split(problem):
        return _own_estimate(result)

    estimator = _Estimator(problem, result, np.random.default_rng(seed))
    evidence = estimator.of_cases(planner.prepared(problem, EvidenceQuery()))
    return evidence._replace(warnings=list(dict.fromkeys(evidence.warnings)))


def _has_own_estimate(result: MarginalsResult) -> bool:
    """Tell whether weights gave the evidence, with no error but their own. An uncorrected approximation has more."""
    diagnostics = result.diagnostics
    is_corrected = diagnostics.get("correction", "weights") == "weights"
    return result.log_evidence is not None and "log_evidence_se" in diagnostics and is_corrected


def _own_estimate(result: MarginalsResult | DrawsResult) -> Evidence:
    error = np.maximum(result.diagnostics["log_evidence_se"], _LEAST_ERROR)
    return Evidence(result.log_evidence, error, doubts_about(result))


def _may_be_split(problem: Problem) -> bool:
    """Tell whether "auto" samples some parts apart, in which case a result has the error of only one."""
    parts = [part for part in independent_parts(problem, ()) if part.unknowns]
    return problem.graph.case is None and len(merged_by_kind(problem.graph, parts)) > 1


def _sample_of(problem: Problem, sampled: DrawsResult | None) -> Sample | None:
    """Only Markov chains will do. The two halves of some resampled or stratified draws depend on each other.

    One chain of a Gibbs sampler will not do either, since it has no other to show that it is stuck in one optimum.
    """
    if sampled is None or _CHAINS.isdisjoint(sampled.method.algorithms):
        return None
    if sampled.chains == 1 and not _GIBBS_CHAINS.isdisjoint(sampled.method.algorithms):
        return None
    nodes = getattr(sampled.draws, "problem", problem).graph.nodes  # a sampler's own model may have more

    def draws_of(name: str) -> np.ndarray:
        if name not in nodes:
            raise KeyError(name)
        return sampled.draws[name]

    return Sample(draws_of, sampled)


class _Estimator:
    """It takes a model apart into cases and independent parts, whose log evidences add."""

    def __init__(self, problem: Problem, result: MarginalsResult, rng: np.random.Generator) -> None:
        self._rng = rng
        self._sample = _sample_of(problem, result.sampled)
        algorithms = set(result.method.algorithms)
        self._has_particles = not algorithms.isdisjoint(FILTER.algorithms + SMOOTHER.algorithms)
        self._has_weights = not algorithms.isdisjoint(IMPORTANCE.algorithms + REJECTION.algorithms)
        self._particle_count = result.diagnostics.get("draws")

    def of_cases(self, problem: Problem) -> Evidence:
        """Give one value for each case, unless there are none or they share an unknown."""
        graph = problem.graph
        own = names_in_cases(graph)
        shared = [name for name in relevant(graph, problem.evidence) - own if is_unknown(problem, name)]
        if graph.case is None or shared:
            estimate, warnings = self._of_parts(problem, self._sample)
            return Evidence(*estimate, warnings)

        whole = self._by_particles(problem) if self._has_particles else None
        if whole is None and self._sample is None:
            whole = _exactly(problem)
        if whole is not None:
            return whole
        rows = [self._of_case(problem, row, own) for row in range(graph.case.size)]
        logs, errors = np.array([estimate for estimate, _ in rows]).T
        return Evidence(logs, errors, [warning for _, warnings in rows for warning in warnings])

    def _of_case(self, problem: Problem, row: int, own: set[str]) -> Bridged:
        sample = self._sample
        if sample is None:
            return self._of_parts(one_case(problem, row), None)
        unknowns = [name for name in relevant(problem.graph, problem.evidence) & own if is_unknown(problem, name)]
        if unknowns and all(np.isnan(sample.draws_of(name)[0, row]).all() for name in unknowns):
            return Bridged(Estimate(-math.inf))  # the sampler found the case impossible

        def draws_of(name: str) -> np.ndarray:
            return sample.draws_of(name)[:, row]

        return self._of_parts(one_case(problem, row), sample._replace(draws_of=draws_of))

    def _of_parts(self, problem: Problem, sample: Sample | None) -> Bridged:
        """Where there are several parts, each that has an exact value takes that."""
        parts = independent_parts(problem, ())
        with_unknowns = [part for part in parts if part.unknowns]
        if problem.graph.case is not None or len(with_unknowns) < 2:
            is_sampled = sample is not None or self._has_particles
            return self._of_part(problem, sample, prefers_exact=not (is_sampled and with_unknowns))

        total = Estimate(0.0)
        warnings: list[str] = []
        observed = [part for part in parts if not part.unknowns]
        for part in [*few_parts(problem.graph, with_unknowns), *([merged(observed)] if observed else [])]:
            estimate, of_part = self._of_part(problem_of(problem, part), sample, prefers_exact=True)
            total = total.plus(estimate)
            warnings += of_part
        return Bridged(total, warnings)

    def _of_part(self, problem: Problem, sample: Sample | None, prefers_exact: bool) -> Bridged:
        """Estimate the evidence of a connected model. An exact value also takes the place of an estimate that fails."""
        found = _exactly(problem) if prefers_exact else None
        if found is None and self._has_particles:
            found = self._by_particles(problem)
        if found is None and self._has_weights:
            found = self._by_weighting(problem)
        if found is not None:
            return _as_one(found)

        try:
            with np.errstate(all="ignore"):  # a proposal may go where a density is 0, or no number
                estimate, warnings = bridged(problem, sample, self._rng)
        except (TooLarge, Unsupported):
            exact = None if prefers_exact else _exactly(problem)
            if exact is None:
                raise
            return _as_one(exact)

        estimate = estimate._replace(se=max(estimate.se, _LEAST_ERROR))
        warnings = [*warnings, *_if_too_rough(estimate.se, "the draws and the proposals of the bridge hardly overlap")]
        exact = _exactly(problem) if failures(warnings) and not prefers_exact else None
        return Bridged(estimate, warnings) if exact is None else _as_one(exact)

    def _by_weighting(self, problem: Problem) -> Evidence | None:
        """The estimate of likelihood weighting, if that passes its checks on this part."""
        options = Options("importance", int(self._rng.integers(1 << 62)))
        with contextlib.suppress(Unsupported, TooLarge):
            result = planner.answer(problem, DrawsQuery((), 1), options)
            if result.log_evidence is not None and not failures(result.warnings):
                return _own_estimate(result)
        return None

    def _by_particles(self, problem: Problem) -> Evidence | None:
        """Each run of a filter estimates the evidence without bias, so the mean of several does too."""
        values = {"draws": self._particle_count} if self._particle_count else {}
        with contextlib.suppress(Unsupported):
            query = DrawsQuery((), 1, timeline_for(problem, (), None).time)
            seeds = self._rng.integers(1 << 62, size=_FILTER_RUNS).tolist()
            runs = [planner.answer(problem, query, Options("particle", seed, values)).log_evidence for seed in seeds]
            if runs[0] is not None:
                log_mean = logsumexp(runs, axis=0) - math.log(_FILTER_RUNS)
                ratios = np.exp(runs - np.where(log_mean > -np.inf, log_mean, 0))
                errors = np.maximum(ratios.std(axis=0, ddof=1) / math.sqrt(_FILTER_RUNS), _LEAST_ERROR)
                return Evidence(log_mean, errors, _if_too_rough(np.max(errors), "the runs of the particles disagree"))
        return None


def _exactly(problem: Problem) -> Evidence | None:
    try:
        exact = planner.answer(problem._replace(limits_work=True), EvidenceQuery(), EXACT)
    except (Unsupported, TooLarge):
        return None
    return Evidence(exact.value, np.zeros(np.shape(exact.value)), alarms(exact.warnings))


def _as_one(evidence: Evidence) -> Bridged:
    """The total of a model whose cases share an unknown, or that has none."""
    return Bridged(Estimate(float(np.sum(evidence.log)), float(np.linalg.norm(evidence.se))), evidence.warnings)


def _if_too_rough(error: float, cause: str) -> list[str]:
    if error <= _GREATEST_ERROR:
        return []
    return [Failure(f"the log evidence cannot be trusted, since {cause}; sample again with more `draws`")]
