"""What the run of a plan gives. There is one kind of result for each kind of query."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping, Sequence, Set
from typing import Any, NamedTuple

import numpy as np

from ppl.infer.marginals import Marginal
from ppl.infer.problem import Problem
from ppl.ir.graph import Question


class MethodName(NamedTuple):
    """What results and plans call the algorithm that answers. A model's parts may each take another."""

    algorithms: tuple[str, ...]
    exact: bool

    def __str__(self) -> str:
        return " and ".join(self.algorithms)


def exact_method(algorithm: str) -> MethodName:
    return MethodName((algorithm,), exact=True)


def approximate_method(algorithm: str) -> MethodName:
    return MethodName((algorithm,), exact=False)


def together(methods: Iterable[MethodName]) -> MethodName:
    """The name for an answer to which several methods contribute."""
    methods = list(methods)
    algorithms = dict.fromkeys(algorithm for method in methods for algorithm in method.algorithms)
    return MethodName(tuple(algorithms), all(method.exact for method in methods))


class ValueResult(NamedTuple):
    method: MethodName
    #: A number or, after `cases`, one for each row.
    value: Any
    warnings: Sequence[str] = ()
    #: The draws from which it was estimated, if it was.
    sampled: DrawsResult | None = None


def from_several(value: Any, results: Sequence[ValueResult]) -> ValueResult:
    """The result for a value that was worked out from those of some others."""
    warnings = dict.fromkeys(warning for result in results for warning in result.warnings)
    return ValueResult(together(result.method for result in results), value, list(warnings))


class ModeResult(NamedTuple):
    method: MethodName
    values: Mapping[str, Any]
    #: The log probability of the values together with the evidence, if that is known.
    log_prob: Any
    warnings: Sequence[str] = ()
    diagnostics: Mapping[str, Any] = {}


class NamedDraws(dict[str, np.ndarray]):
    """Exact draws of the names that were asked for. Any other name is drawn when it is read, in step with those."""

    def __init__(self, draws: Mapping[str, np.ndarray], further: Callable[[str], np.ndarray]) -> None:
        super().__init__(draws)
        self._further = further

    def __missing__(self, name: str) -> np.ndarray:
        return self._further(name)  # which raises `KeyError` for a name of another part of the model


class DrawsResult(NamedTuple):
    method: MethodName
    #: From a name to its draws, which have equal weights, with the chains end to end. A dict has only the names that
    #: were asked for. Anything else has every name, and draws each when it is first wanted.
    draws: Any
    warnings: Sequence[str]
    log_evidence: Any = None
    chains: int = 1
    #: The sampler's statistics, with the axes (chain, draw). It is None if ArviZ cannot be given these draws.
    stats: dict[str, np.ndarray] | None = None
    diagnostics: Mapping[str, Any] = {}
    #: The most that the draws are worth, if they share an error that no look at them alone would show.
    worth: float = math.inf
    #: Whether the draws are independent and from the posterior itself, though there may be fewer than were wanted.
    independent: bool = False
    #: How a sentence speaks of the sampler, if not by its bare name.
    source: str = ""
    #: What was done that a reader of the answer should know, and that is no cause for doubt.
    notes: Sequence[str] = ()


class MarginalsResult(NamedTuple):
    method: MethodName
    marginal: Callable[[str], Marginal]
    log_evidence: Any
    warnings: Sequence[str] = ()
    #: Figures on how an approximation went, such as an effective sample size.
    diagnostics: Mapping[str, Any] = {}
    #: The draws from which the marginals were estimated, if they were.
    sampled: DrawsResult | None = None
    #: Where the parts of a model were solved apart: the unknowns of those that were solved exactly.
    exact_names: frozenset[str] = frozenset()
    #: Gives the mean and the covariance of a joint's continuous subjects, if it has them at hand.
    moments: Callable[[Question, Problem], tuple[np.ndarray, np.ndarray] | None] | None = None
    #: In a prediction: turns a model of the new rows into one that knows what was learned from the old.
    rebase: Callable[[Problem], Problem] | None = None
    #: In an exact prediction: gives the estimate whose draws its marginals have, which is made when first wanted.
    estimate: Callable[[], MarginalsResult] | None = None
    notes: Sequence[str] = ()

    @property
    def joint_draws(self) -> DrawsResult | None:
        """The draws, if they are of every variable."""
        if self.sampled is None or isinstance(self.sampled.draws, dict):
            return None
        return self.sampled


class StepResult(NamedTuple):
    #: What the next step needs of the past.
    belief: Any
    #: Of all the steps so far.
    log_evidence: float
    marginals: Mapping[str, Marginal]
    #: Plans the same step for a problem in which some arrays will be overwritten with the data of each later step.
    #: Any of those that it reads while planning must keep their values after all.
    repeat: Callable[[Problem, Set[str]], RepeatedStep] | None = None


#: Takes a step from a belief, with the data that the arrays hold now.
RepeatedStep = Callable[[Any], StepResult]
