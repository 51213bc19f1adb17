"""Run EP on a lowered model: choose how q is solved, sweep until it settles, and judge the outcome."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

from ppl.errors import Error, Unsupported, listing, plural
from ppl.infer.expectation_propagation.checks import quality
from ppl.infer.expectation_propagation.kernels.factorised import Factorised, FactorisedNormal
from ppl.infer.expectation_propagation.kernels.joint import Joint, JointNormal, joint_within
from ppl.infer.expectation_propagation.kernels.moments import Normals
from ppl.infer.expectation_propagation.kernels.sweeps import NoMoments, Options, Run, SiteParameters, State, Sweeper
from ppl.infer.expectation_propagation.lowering.matrices import Lowered
from ppl.infer.expectation_propagation.rivals import peaks
from ppl.infer.gaussian.posterior import Improper
from ppl.infer.notices import Caveat, Failure
from ppl.infer.problem import DEFAULT_MEMORY, MOST_WORK

#: One solution of the joint q may take these multiply-adds, and this many times what its rows take by themselves.
_CHEAP_WORK = 3e8
_FILL = 30
_USUAL_SWEEPS = 10
_MOST_ELSEWHERE = 0.02
#: A likelihood must have a value this many standard deviations to either side of its predictor's mean.
_BULK = np.array([[-3.0], [0.0], [3.0]])

_APPROXIMATE = "expectation propagation gives a normal approximation, whose draws may break an observed condition"
_FACTORISED = "the cells are too closely tied to solve together, so the approximation is factorised"


def solver_for(lowered: Lowered) -> Joint | Factorised:
    """Keep every correlation if the factor stays sparse or small. Otherwise each sweep would take cubic time."""
    block = lowered.block
    unavoidable = sum(np.sum(forms.widths**2.0) for forms in (block.errors, block.predictors))
    return _joint(lowered, _CHEAP_WORK + _FILL * unavoidable) or Factorised(block)


def _joint(lowered: Lowered, work: float) -> Joint | None:
    return joint_within(lowered.block, work, lowered.model.problem.memory / 3)  # a sweep holds two solutions


def fitted(lowered: Lowered, solver: Joint | Factorised, options: Options) -> Fit:
    """If factorising proves to be harmful, the joint q is worth as much work as exact inference may take."""
    fit = Fit(lowered, solver, options)
    if fit.is_factorised and fit.quality.is_harmed_by_factorising:
        most_work = MOST_WORK * max(1, lowered.model.problem.memory / DEFAULT_MEMORY)
        joint = _joint(lowered, most_work / _USUAL_SWEEPS)
        if joint is not None:
            return Fit(lowered, joint, options, fit.sites)
    return fit


class Fit:
    """The sites at which EP has stopped, their q, and what is known of its errors."""

    @np.errstate(all="ignore")  # a run that diverges may overflow, which then shows in its moments
    def __init__(
        self, lowered: Lowered, solver: Joint | Factorised, options: Options, start: SiteParameters | None = None
    ) -> None:
        self.is_factorised = isinstance(solver, Factorised)
        self._lowered = lowered
        self._options = options
        self._sweeper: Sweeper[Any] = Sweeper(solver.combine, lowered.tilt)
        try:
            #: The last run, and the share of the evidence that lies at the other peaks that were found.
            self._run, self._elsewhere = self._at_highest_peak(self._settled(self._first_state(start)))
        except NoMoments as trouble:
            raise _without_moments(lowered, trouble) from None
        state = self._run.state
        self.sites = state.sites
        self.cavity = state.cavity
        self.q: JointNormal | FactorisedNormal = state.q
        _require_values(lowered, self.q.predictors)
        self.log_evidence = lowered.log_constant + state.log_evidence
        self.quality = quality(lowered.block, self.q, state.tilted)
        self.converged = self._run.converged and self.q.has_settled

    def _first_state(self, sites: SiteParameters | None) -> State[Any]:
        """By default the sites say nothing, and q is the prior. If that is flat, they must hold its cells."""
        zeros = np.zeros(len(self._lowered.block.noise))
        state = self._sweeper.state_of(sites or SiteParameters(zeros, zeros))
        state = state or self._sweeper.state_of(SiteParameters(zeros + 1, zeros))
        if state is None:
            raise _improper(self._lowered)
        return state

    def _settled(self, start: State[Any]) -> Run[Any]:
        """Where negative precisions keep a run from settling, do without them, and then try them again from there."""
        run = partial(self._sweeper.run, options=self._options)
        first = run(start, is_restricted=self.is_factorised)
        if first.converged or first.is_restricted or not first.state.widening_sites:
            return first
        restricted = run(start, is_restricted=True)
        if not restricted.converged:
            return first
        released = run(restricted.state, is_restricted=False)
        return released if released.converged else restricted

    def _at_highest_peak(self, run: Run[Any]) -> tuple[Run[Any], float]:
        if not run.converged:
            return run, 0.0
        best, *others = peaks(self._lowered, self._sweeper, run.state)
        if best is not run.state:
            run = self._settled(best)
        odds = sum(np.exp(other.log_evidence - best.log_evidence) for other in others)
        return run, odds / (1 + odds)

    @property
    def diagnostics(self) -> dict[str, Any]:
        figures = {
            "converged": self.converged,
            "iterations": self._run.iterations,
            "change": self._run.change,
            "factorised": self.is_factorised,
            "skewness": self.quality.skewness,
            "excess_kurtosis": self.quality.excess_kurtosis,
        }
        if self.is_factorised:
            figures["sd_error"] = self.quality.sd_error
        return figures

    @property
    def warnings(self) -> list[str]:
        warnings: list[str] = [Caveat(_APPROXIMATE)]
        if self.is_factorised:
            warnings.append(Caveat(_FACTORISED))
        if not self.converged:
            cause = f"expectation propagation did not converge in {plural(self._run.iterations, 'iteration')}"
            remedy = (
                "raise `iterations` or set `damping`, unless the evidence is impossible or has several explanations"
            )
            return [*warnings, Failure(f"{cause}; {remedy}")]
        if self._elsewhere > _MOST_ELSEWHERE:
            cause = f"the posterior has several peaks, and about {self._elsewhere:.0%} of it is not at this one"
            warnings.append(Failure(f'{cause}; use the method "nuts"'))
        if self._run.is_restricted and self._run.state.widening_sites:
            cause = f"{plural(self._run.state.widening_sites, 'site')} had to be kept from a negative precision"
            warnings.append(f"{cause}, so the answer may be too narrow; compare it with a sampler")
        return warnings + self.quality.warnings()


def _require_values(lowered: Lowered, predictors: Normals) -> None:
    """Raise the error of an invalid argument, such as a negative rate, if q gives that a real chance."""
    sd = np.sqrt(predictors.variance + lowered.block.noise)
    lowered.likelihoods.logarithms(predictors.mean + sd * _BULK, lowered.nodes)


def _without_moments(lowered: Lowered, trouble: NoMoments) -> Error:
    _require_values(lowered, trouble.cavity._replace(variance=np.zeros_like(trouble.cavity.variance)))
    line = lowered.likelihoods.line_of(trouble.site)
    if trouble.has_no_mass:
        hint = "check the data; a continuous unknown is never exactly equal to anything, so give an equality a margin"
        return Unsupported(f"no value of the unknowns was found that makes {line.title} possible", line.span, hint)
    hint = 'the evidence may be impossible, or the posterior improper; try the method "auto"'
    return Unsupported(f"expectation propagation broke down at {line.title}", line.span, hint)


def _improper(lowered: Lowered) -> Error:
    hidden = lowered.model.hidden
    names = listing((f"`{name}`" for name in hidden), 4)
    message = f"the posterior is improper: there is a flat prior, and the evidence does not determine {names}"
    hint = "give it a proper prior, or remove inputs that repeat each other"
    return Improper(message, lowered.nodes[hidden[0]].span, hint)
