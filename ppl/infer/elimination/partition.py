"""Bring a model with fields into the directed form that every method takes, and find their partition functions.

Z matters to a posterior only where a field reads unknown parents. It is then computed exactly, for each assignment of
those, and enters as one more factor. Any other Z is a constant, which is computed only if an answer needs it.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ppl.errors import ImpossibleEvidence, ModelError, TooLarge, Unsupported, listing
from ppl.infer.continuous import integrated_names
from ppl.infer.elimination.budget import cheapest_elimination, require_affordable
from ppl.infer.elimination.lowering.factors import Goal
from ppl.infer.elimination.lowering.fields import Normaliser, log_volume, unweighted
from ppl.infer.elimination.strategies import Elimination, symbolic_plan
from ppl.infer.log_joint import relevant
from ppl.infer.problem import Problem
from ppl.infer.query import Probe
from ppl.ir import expr as ir
from ppl.ir.graph import Event, Evidence, Field, Graph

if TYPE_CHECKING:
    from ppl.infer.elimination.exact import Solution


class Directed(NamedTuple):
    """A model in which each `var` that matters is uniform, and each potential is evidence."""

    #: It has the same posterior as the `original`.
    problem: Problem
    original: Problem
    #: The fields whose Z is a constant, which `problem` leaves out.
    constant: tuple[Field, ...] = ()

    def normalised(self, log_total: Any, required: bool = False) -> Any:
        """The original's log evidence, or log joint, from that of `problem`. It is None if some Z is out of reach."""
        if log_total is None:
            return None
        try:
            for field in self.constant:
                log_z = log_mean_weight(self.original, field)
                is_by_case = np.ndim(log_total) > 0
                log_total = log_total - (log_z if is_by_case else np.sum(log_z))
        except (TooLarge, Unsupported):
            if required:
                raise
            return None
        return log_total

    def log_weight(self, log_total: Any) -> Any:
        """What `normalised` gives, plus the log Z of each field that is left out. That takes no Z to find."""
        volumes = [log_volume(self.original.graph, field) for field in self.constant]
        if np.ndim(log_total):
            return log_total + sum(volumes)
        return float(log_total + sum(np.sum(volume) for volume in volumes))


def directed(problem: Problem, names: Iterable[str] = ()) -> Directed:
    """The directed form of a model, for a question about `names`."""
    graph = problem.graph
    fields = _relevant_fields(graph, problem.evidence, names)
    if not fields:
        return Directed(problem, problem)

    flat, potentials = graph.cached(("directed", fields), lambda: unweighted(graph, fields))
    varying = [field for field in fields if _reads_unknowns(problem, field)]
    divisions = tuple(_partition_table(problem, field).division(problem) for field in varying)
    evidence = _with_events(flat, problem.evidence, potentials + divisions)
    constant = tuple(field for field in fields if field not in varying)
    return Directed(problem._replace(graph=flat, evidence=evidence), problem, constant)


def _relevant_fields(graph: Graph, evidence: Evidence, names: Iterable[str]) -> tuple[Field, ...]:
    if not graph.fields:
        return ()
    needed = relevant(graph, evidence, names)
    return tuple(field for field in graph.fields if field.names[0] in needed)


def _reads_unknowns(problem: Problem, field: Field) -> bool:
    if all(name in problem.graph.constants for name in field.parents):
        return False
    return bool(_partition_table(problem, field).normaliser.slots)


def _with_events(flat: Graph, evidence: Evidence, events: tuple[Event, ...]) -> Evidence:
    """The evidence with more events. It is the same object as last time if it can be, since plans are kept by that."""
    old, extended = flat.cache.get("evidence", (None, None))
    if old is not evidence or extended.events[len(evidence.events) :] != events:
        extended = evidence._replace(events=(*evidence.events, *events))
        flat.remember("evidence", (evidence, extended))
    return extended


def symbolic_plan_with_fields(graph: Graph, evidence: Evidence, goal: Goal, memory: float) -> Elimination:
    """A plan that holds whatever the observed values are, with a plan for each Z that it is to be divided by."""
    fields = _relevant_fields(graph, evidence, goal.names)
    if not fields:
        return symbolic_plan(graph, evidence, goal, memory)

    problem = Problem(graph, evidence, memory)
    flat, events = unweighted(graph, fields)
    divisors = []
    for field in fields:
        normaliser = Normaliser(graph, field, evidence.values, symbolic=True)
        if normaliser.slots and evidence.values.keys().isdisjoint(normaliser.parents):
            events += (_partition_table(problem, field).division(problem),)
            continue
        _require_gradient(graph, field, normaliser)
        with _about_partition(field):
            root = symbolic_plan_with_fields(normaliser.graph, normaliser.evidence, Goal(), memory).root
        copies = math.prod(index.size for index in field.plates if index not in normaliser.plates)
        divisors.append((root, copies))

    elimination = symbolic_plan(flat, evidence._replace(events=(*evidence.events, *events)), goal, memory)
    elimination.root.divisors = divisors
    return elimination


def _require_gradient(graph: Graph, field: Field, normaliser: Normaliser) -> None:
    if normaliser.slots:
        cause = f"the unknown `{normaliser.slots[0].node.name}`"
    elif not normaliser.evidence.values.keys().isdisjoint(field.names):
        cause = "cells that no `var` line covers"
    else:
        return
    name = field.names[0]
    message = f"the partition function of `{name}` has no gradient, since its field also reads {cause}"
    raise Unsupported(message, graph.nodes[name].span, "give those values as inputs")


@contextmanager
def _about_partition(field: Field) -> Iterator[None]:
    """Say in a refusal that it is about a field's Z."""
    try:
        yield
    except (TooLarge, Unsupported) as error:
        message = f"the partition function of `{field.names[0]}` is out of reach: {error.message}"
        raise type(error)(message, error.span, error.hint) from None


def refuse_filtering(flat: Directed, time: ir.Index) -> None:
    """Refuse a field that joins the steps of time, in which the past is not independent of the future."""
    graph = flat.original.graph
    for field in graph.fields:
        if field in flat.problem.graph.fields:  # it does not bear on the question
            continue
        indexes = [index for event in field.potentials for index in event.plates]
        indexes += [index for name in field.names for index in graph.nodes[name].axes]
        if any(index.domain is time.domain and index not in field.plates for index in indexes):
            message = f"the field of `{field.names[0]}` joins the steps of `{time.name}`, so it cannot be filtered"
            raise Unsupported(message, graph.nodes[field.names[0]].span, "leave the later observations missing")


def constant_normaliser(problem: Problem, field: Field) -> Normaliser:
    """The model whose evidence is a field's Z. It is an error for Z to depend on an unknown."""
    normaliser = _partition_table(problem, field).normaliser
    if normaliser.slots:
        parents = listing(dict.fromkeys(f"`{slot.node.name}`" for slot in normaliser.slots), 6)
        message = f"the partition function of this field depends on {parents}, which is unknown"
        raise ModelError(message, problem.graph.nodes[field.names[0]].span, "give its value with `given`")
    return normaliser


def log_mean_weight(problem: Problem, field: Field) -> Any:
    """log Z less the log of the number of assignments: in each case, if the field is in the cases."""
    normaliser = constant_normaliser(problem, field)
    return normaliser.total(_partition_table(problem, field).logs(problem))


def log_partition(problem: Problem) -> Any:
    """log Z of all the fields together, given what is known of their parents. After `cases`, one for each row."""
    graph = problem.graph
    return sum(log_mean_weight(problem, field) + log_volume(graph, field) for field in graph.fields)


def unsatisfiable(field: Field, facts: Iterable[str] = ()) -> ImpossibleEvidence:
    """The error for a field whose Z is 0, perhaps only when some `facts` hold of its parents."""
    constraints = [event for event in field.potentials if not event.soft]
    if constraints:
        lines = constraints
        what = "no value of its `var`s meets"
    else:
        lines = list(field.potentials)
        what = "every value of its `var`s has weight zero in"
    texts = listing(dict.fromkeys(f"`{' '.join(event.span.text.split())}`" for event in lines), 4)
    when = f" when {listing(facts, 8)}" if facts else ""
    hint = "loosen a constraint, or give the variables more values"
    return ImpossibleEvidence(f"this field is impossible{when}: {what} {texts}", lines[-1].span, hint)


def _eliminate(problem: Problem, goal: Goal) -> Solution:
    from ppl.infer.elimination.exact import Solution

    flat = directed(problem, goal.names).problem
    elimination = cheapest_elimination(flat, goal)
    require_affordable(elimination, flat)
    return Solution(elimination, flat.evidence)


def _log_total_weight(normaliser: Problem) -> Any:
    """Sum out a field's finite `var`s, and integrate out its real ones, which must be Gaussian."""
    hidden = integrated_names(normaliser, ())
    if not hidden:
        return _eliminate(normaliser, Goal()).log_total

    # These are slow to import, and a finite field has no need of them.
    from ppl.infer.gaussian.posterior import Improper
    from ppl.infer.integration.integrated import Integrated

    try:
        model = Integrated(normaliser, (), hidden, None)
        log_rest = _eliminate(model.rest, Goal()).log_total if model.rest.has_evidence else 0.0
        return log_rest + model.log_evidence_outside_rest()
    except Improper as why:  # as for a field of differences alone, which evidence can still make proper
        message = "it is infinite, since the factors do not fall away in every direction"
        raise Unsupported(message, why.span, why.hint) from None


class _PartitionTable:
    """A field's Z for each assignment of its unknown parents, given some observations of the others."""

    def __init__(self, problem: Problem, field: Field) -> None:
        self.normaliser = Normaliser(problem.graph, field, problem.evidence.values)
        #: By the budget of memory: the logarithms, or why they are out of reach.
        self._logs: dict[float, np.ndarray | TooLarge | Unsupported] = {}
        self._division: Event | None = None

    def logs(self, problem: Problem) -> np.ndarray:
        if problem.memory not in self._logs:
            self._logs[problem.memory] = self._compute(problem)
        logs = self._logs[problem.memory]
        if not isinstance(logs, np.ndarray):
            raise type(logs)(*logs.args)
        if not self.normaliser.slots and (logs == -np.inf).any():
            raise unsatisfiable(self.normaliser.field)
        return logs

    def _compute(self, problem: Problem) -> np.ndarray | TooLarge | Unsupported:
        normaliser = self.normaliser
        try:
            with _about_partition(normaliser.field):
                total = _log_total_weight(problem._replace(graph=normaliser.graph, evidence=normaliser.evidence))
        except (TooLarge, Unsupported) as error:
            return error
        return np.broadcast_to(total, math.prod(normaliser.shape)).reshape(normaliser.shape)

    def division(self, problem: Problem) -> Event:
        """The factor 1 / Z."""
        normaliser = self.normaliser
        logs = self.logs(problem)
        empty = logs == -np.inf
        if empty.any():
            self._refuse_empty(problem, empty)
        if self._division is None:
            entry = normaliser.entry(np.where(empty, 0.0, -logs))
            self._division = Event(entry, normaliser.plates, ir.TRUE, normaliser.field.potentials[0].span, soft=True)
        return self._division

    def _refuse_empty(self, problem: Problem, empty: np.ndarray) -> None:
        """Parents that leave the field no value are in order only if they cannot occur."""
        normaliser = self.normaliser
        field = normaliser.field
        entries = np.flatnonzero(empty)
        if _comes_before(problem.graph, normaliser.parents, field):
            earlier = problem._replace(evidence=_evidence_before(problem, field))
            probe = Probe((normaliser.entry(np.arange(empty.size)),), normaliser.plates, None)
            solution = _eliminate(earlier, Goal(probes=(probe,)))
            if solution.contradicted:
                return
            weights, (reached,) = solution.probe(0)
            entries = np.intersect1d(entries, reached[weights > 0].astype(np.intp))
        if entries.size:
            raise unsatisfiable(field, normaliser.describe(int(entries[0])))


def _comes_before(graph: Graph, names: Iterable[str], field: Field) -> bool:
    return field.names[0] not in graph.ancestors(names)


def _evidence_before(problem: Problem, field: Field) -> Evidence:
    """The evidence that does not depend on a field."""
    graph = problem.graph
    evidence = problem.evidence
    return Evidence(
        {name: cells for name, cells in evidence.values.items() if _comes_before(graph, [name], field)},
        {name: bounds for name, bounds in evidence.bounds.items() if _comes_before(graph, [name], field)},
        tuple(event for event in evidence.events if _comes_before(graph, event.expr.names, field)),
    )


def _partition_table(problem: Problem, field: Field) -> _PartitionTable:
    """A field's table, which is kept until an observation that it reads changes."""
    graph = problem.graph
    partly_inputs = [name for name in field.names if graph.nodes[name].defined is not ir.TRUE]
    read = [*sorted(graph.ancestors(field.parents)), *partly_inputs]
    observations = [problem.evidence.values.get(name) for name in read]

    key = ("normaliser", field)
    old_observations, table = graph.cache.get(key, (None, None))
    if table is None or not all(map(_is_same, old_observations, observations)):
        table = _PartitionTable(problem, field)
        graph.remember(key, (observations, table))
    return table


def _is_same(old: Any, new: Any) -> bool:
    are_scalars = np.ndim(old) == 0 and np.ndim(new) == 0
    return old is new or (are_scalars and old == new)
