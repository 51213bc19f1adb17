"""The answer to a query as plain values: how it was reached, its draws if it has any, and its marginals.

A marginal is left out if it follows from the rest: one that only summarises the draws, or one of a name with data.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable
from functools import cache, partial
from typing import Any

import numpy as np

from ppl.api.records.draws import are_many, draws_from, draws_record, node_named
from ppl.api.records.marginals import marginal_from, marginal_record, worth_of
from ppl.api.records.nodes import is_laid_out_alike
from ppl.api.stored import Damaged, Record
from ppl.errors import Error
from ppl.infer import notices
from ppl.infer.draws import Filtered
from ppl.infer.elimination.answers import known_marginal
from ppl.infer.estimates import estimate_marginals
from ppl.infer.marginals import Marginal, Sampled, as_labels
from ppl.infer.problem import Problem, is_unknown
from ppl.infer.result import DrawsResult, MarginalsResult, MethodName

#: Works a name's marginal out from the model, for what a record does not hold.
Again = Callable[[str], Marginal]

_KINDS_OF_WARNING: dict[str, type[str]] = {
    "impossible rows": notices.ImpossibleRows,
    "independent draws": notices.FromIndependentDraws,
    "caveat": notices.Caveat,
    "mass may be missed": notices.MassMayBeMissed,
    "chains disagree": notices.ChainsDisagree,
    "weights collapsed": notices.WeightsCollapsed,
    "failure": notices.Failure,
    "warning": str,
}
#: The fields of a prediction's result that serve further questions, and what a record calls each.
_FURTHER = {"moments": "moments", "rebase": "joined model", "estimate": "estimate"}


def answer_record(problem: Problem, result: MarginalsResult, names: Collection[str], is_prediction: bool) -> Record:
    """`names` are the nodes that were asked about."""
    record = _how_record(result)
    record["exact_names"] = sorted(result.exact_names)
    record["sampled"] = None if result.sampled is None else sample_record(problem, result.sampled, names)
    record["from_draws"] = []
    record["marginals"] = {}
    for name in names:
        if not is_prediction and _is_vast_summary(problem, result, name):
            record["from_draws"].append(name)
        else:
            _add_marginal(record, problem, result, name)
    if not is_prediction:
        record["marginals"] |= _unusual_observed(problem, result, problem.graph.visible, names)
        return record

    record["further"] = _further_record(result)
    if result.sampled is not None:  # a forecast has its inputs, too, at the new steps only
        named = [name for name in problem.graph.nodes if "`" not in name]
        record["marginals"] |= _unusual_observed(problem, result, named, names)
    return record


def _further_record(result: MarginalsResult) -> list[str]:
    """One that was all sampled answers further questions from its draws alone."""
    if result.sampled is not None and not result.exact_names:
        return []
    return [key for field, key in _FURTHER.items() if getattr(result, field) is not None]


def answer_from(record: Record, problem: Problem, again: Again) -> MarginalsResult:
    """The answer that `infer` gave."""
    result = MarginalsResult(marginal=again, **_fields_from(record, problem))

    def unrecorded(name: str) -> Marginal:
        if not is_unknown(problem, name):
            return _observed(problem, result, name)
        if result.sampled is not None and name not in result.exact_names:
            return _from_draws(problem, result, name)
        return again(name)

    def draws(name: str) -> np.ndarray:
        return again(name).draws if result.sampled is None else _by_chain(problem, result, name)

    recorded = _marginals_from(record, problem, result, draws)
    return result._replace(marginal=lambda name: recorded.get(name, unrecorded)(name))


def predicted_answer_from(record: Record, problem: Problem, again: Callable[[], MarginalsResult]) -> MarginalsResult:
    """The answer that `predict` gave. `again` makes the same prediction afresh, for the questions that need that."""

    def on_demand(field: str) -> Callable[..., Any]:
        return lambda *arguments: getattr(again(), field)(*arguments)

    further: dict[str, Any] = {field: on_demand(field) for field, key in _FURTHER.items() if key in record["further"]}
    result = MarginalsResult(marginal=on_demand("marginal"), **_fields_from(record, problem), **further)

    def unrecorded(name: str) -> Marginal:
        if result.sampled is not None and not is_unknown(problem, name):
            return _observed(problem, result, name)
        return result.marginal(name)

    recorded = _marginals_from(record, problem, result, lambda name: result.marginal(name).draws)
    return result._replace(marginal=lambda name: recorded.get(name, unrecorded)(name))


def _fields_from(record: Record, problem: Problem) -> dict[str, Any]:
    sampled = None if record["sampled"] is None else sample_from(record["sampled"], problem)
    return {**_how_from(record), "sampled": sampled, "exact_names": frozenset(record["exact_names"])}


def _marginals_from(
    record: Record, problem: Problem, result: MarginalsResult, draws_of: Callable[[str], np.ndarray]
) -> dict[str, Again]:
    """What gives the marginal of each recorded name. The `result` has the draws, and works marginals out again."""
    if record["from_draws"] and result.sampled is None:
        raise Damaged("it has no draws")
    from_draws = cache(partial(_from_draws, problem, result))
    makers: dict[str, Again] = {node_named(problem, name).name: from_draws for name in record["from_draws"]}

    marginals = {}
    for name, marginal in record["marginals"].items():
        node = None if marginal["own_axes"] else node_named(problem, name)
        is_approximate = result.sampled is not None and name not in result.exact_names
        covariance = partial(_covariance, from_draws if is_approximate else result.marginal, name)
        marginals[name] = marginal_from(marginal, node, covariance, partial(draws_of, name))
    return makers | dict.fromkeys(marginals, marginals.__getitem__)


def _covariance(again: Again, name: str, cells: np.ndarray) -> np.ndarray:
    marginal = again(name)
    among_cells = getattr(marginal, "_covariance", None)
    if among_cells is not None:
        return among_cells(cells)
    matrix = np.reshape(marginal.cov, (np.size(marginal.mean), -1))
    return matrix[np.ix_(cells, cells)]


# Which marginals follow from the rest


def _add_marginal(record: Record, problem: Problem, result: MarginalsResult, name: str) -> None:
    try:
        marginal = result.marginal(name)
    except Error:  # which the reopened posterior raises too, if it is asked for this name
        return
    if _summarises_draws(problem, result, name, marginal):
        record["from_draws"].append(name)
    else:
        record["marginals"][name] = _marginal_record(problem, name, marginal)


def _marginal_record(problem: Problem, name: str, marginal: Marginal) -> Record:
    """A forecast's marginal has axes of its own, since it is of the new steps only."""
    has_own_axes = not is_laid_out_alike(marginal._node, problem.graph.nodes[name])
    return {**marginal_record(marginal), "own_axes": has_own_axes}


def _is_vast_summary(problem: Problem, result: MarginalsResult, name: str) -> bool:
    """Whether a name is computed from sampled ones, and is too large to compute just to see that it is."""
    sampled = result.joint_draws
    if sampled is None or name in result.exact_names or problem.graph.nodes[name].role == "random":
        return False
    count = getattr(sampled.draws, "count", 0)
    return is_unknown(problem, name) and are_many(problem, [name], count)


def _summarises_draws(problem: Problem, result: MarginalsResult, name: str, marginal: Marginal) -> bool:
    sampled = result.sampled
    if sampled is None or not isinstance(marginal, Sampled) or not is_unknown(problem, name):
        return False
    if (marginal._chains, worth_of(marginal)) != (sampled.chains, sampled.worth):
        return False
    if not is_laid_out_alike(marginal._node, problem.graph.nodes[name]):
        return False
    draws = sampled.draws
    if isinstance(draws, Filtered) and name in draws.steps:
        draws = draws.steps
    if isinstance(draws, dict) and name not in draws:
        return False
    return marginal._values is draws[name] or np.array_equal(marginal._values, draws[name], equal_nan=True)


def _from_draws(problem: Problem, result: MarginalsResult, name: str) -> Marginal:
    assert result.sampled is not None
    return estimate_marginals(problem, result.sampled).marginal(name)


def _by_chain(problem: Problem, result: MarginalsResult, name: str) -> np.ndarray:
    """The draws that go with an exact marginal, where another part of the model was sampled."""
    assert result.sampled is not None
    node = problem.graph.nodes[name]
    return as_labels(node, result.sampled.draws[name]).reshape(result.sampled.chains, -1, *node.shape)


def _observed(problem: Problem, result: MarginalsResult, name: str) -> Marginal:
    """The usual marginal of a name that has no unknown cell."""
    if result.sampled is None:
        return known_marginal(problem, name)
    if not result.exact_names:
        return _from_draws(problem, result, name)
    marginal = known_marginal(problem, name)
    marginal._draws = lambda: _by_chain(problem, result, name)
    return marginal


def _unusual_observed(
    problem: Problem, result: MarginalsResult, names: Iterable[str], asked: Collection[str]
) -> Record:
    """The marginals of observed names that are not the usual ones, as where some cases are impossible."""
    unusual = {}
    for name in names:
        if name in asked or is_unknown(problem, name):
            continue
        marginal = result.marginal(name)
        if not _are_equal(marginal_record(marginal), marginal_record(_observed(problem, result, name))):
            unusual[name] = _marginal_record(problem, name, marginal)
    return unusual


def _are_equal(first: Any, second: Any) -> bool:
    """Compare two records."""
    if type(first) is not type(second):
        return False
    if isinstance(first, dict):
        return first.keys() == second.keys() and all(_are_equal(first[key], second[key]) for key in first)
    if isinstance(first, np.ndarray):
        return np.array_equal(first, second, equal_nan=True)
    if isinstance(first, list | tuple) and first is not second:
        return len(first) == len(second) and all(map(_are_equal, first, second))
    return first is second or first == second


# Draws, and how an answer was reached


def sample_record(problem: Problem, sampled: DrawsResult, asked: Collection[str]) -> Record:
    return {
        **_how_record(sampled),
        "draws": draws_record(problem, sampled.draws, asked),
        "chains": sampled.chains,
        "statistics": sampled.stats,
        "worth": sampled.worth,
        "independent": sampled.independent,
        "source": sampled.source,
    }


def sample_from(record: Record, problem: Problem) -> DrawsResult:
    return DrawsResult(
        draws=draws_from(record["draws"], problem),
        chains=record["chains"],
        stats=record["statistics"],
        worth=record["worth"],
        independent=record["independent"],
        source=record["source"],
        **_how_from(record),
    )


def _how_record(result: MarginalsResult | DrawsResult) -> Record:
    return {
        "algorithms": list(result.method.algorithms),
        "exact": bool(result.method.exact),
        "log_evidence": result.log_evidence,
        "warnings": [_warning_record(warning) for warning in result.warnings],
        "diagnostics": dict(result.diagnostics),
        "notes": list(result.notes),
    }


def _how_from(record: Record) -> dict[str, Any]:
    return {
        "method": MethodName(tuple(record["algorithms"]), record["exact"]),
        "log_evidence": record["log_evidence"],
        "warnings": _warnings_from(record["warnings"]),
        "diagnostics": dict(record["diagnostics"]),
        "notes": tuple(record.get("notes", ())),  # the earliest files have none
    }


def _warning_record(warning: str) -> Record:
    kind = next(kind for kind, of_kind in _KINDS_OF_WARNING.items() if isinstance(warning, of_kind))
    record: Record = {"kind": kind, "text": str(warning)}
    if isinstance(warning, notices.ImpossibleRows):
        record["rows"] = warning.rows
    return record


def _warnings_from(records: Iterable[Record]) -> list[str]:
    warnings = []
    for record in records:
        warning = _KINDS_OF_WARNING[record["kind"]](record["text"])
        if isinstance(warning, notices.ImpossibleRows):
            warning.rows = record["rows"]
        warnings.append(warning)
    return warnings
