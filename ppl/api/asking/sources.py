"""The joint draws behind a posterior: its sampler's own, or independent ones that are fixed for an exact posterior."""

from __future__ import annotations

import hashlib
from collections.abc import Collection
from typing import Any

import numpy as np

from ppl.api.asking.exactly import in_hand
from ppl.api.asking.reading import asked_nodes, own_names
from ppl.api.inferred import Inferred
from ppl.errors import TooLarge, Unsupported
from ppl.infer import planner
from ppl.infer.elimination.completion import Completion
from ppl.infer.elimination.queries import ANCESTRAL
from ppl.infer.log_joint import relevant
from ppl.infer.marginals import Sampled
from ppl.infer.options import INDEPENDENT_DRAWS, Options
from ppl.infer.problem import Problem, count_cells, fields_under, is_unknown, known_values, unknowns_read
from ppl.infer.query import DrawsQuery
from ppl.infer.result import DrawsResult
from ppl.infer.simplify.parts import Part, independent_parts, merged, problem_of
from ppl.ir.graph import names_in

#: An exact posterior has as many draws as these allow.
_MOST_DRAWS = 100_000
_MOST_DRAWN_CELLS = 20_000_000

_NAME_IT = "name it in `infer`"


def seed_of(inferred: Inferred) -> int:
    """A seed from the model and its data. Draws of two posteriors can then be compared, as they are independent."""
    digest = hashlib.sha256(inferred.state.text.source.text.encode(errors="replace"))
    problem = inferred.problem
    imposed = inferred.state.require_program().interventions
    for arrays in (problem.graph.constants, problem.evidence.values, problem.evidence.bounds, imposed):
        for name in sorted(name for name in arrays if not name.startswith("`")):
            values = np.asarray(arrays[name], dtype=float)
            digest.update(name.encode(errors="replace") + np.nan_to_num(values, nan=np.pi).tobytes())
    return int.from_bytes(digest.digest()[:8])


def sample_behind(inferred: Inferred) -> DrawsResult:
    """The draws of every variable of the posterior's model."""
    result = inferred.result
    if result.sampled is None and result.estimate is not None:
        result = result.estimate()
    if result.sampled is not None:
        return result.sampled

    problem = result.rebase(inferred.problem) if result.rebase else inferred.problem
    draws = _ExactDraws(problem, asked_nodes(inferred), seed_of(inferred))
    return DrawsResult(ANCESTRAL, draws, (), independent=True)


class _ExactDraws:
    """Independent draws of an exact posterior. Each independent part is drawn when it is first wanted."""

    def __init__(self, problem: Problem, asked: Collection[str], seed: int) -> None:
        graph = problem.graph
        self._problem = problem
        self._asked = asked
        self._seed = seed
        parts = independent_parts(problem, graph.variables)
        self._parts = parts if graph.case is None else [merged(parts)]
        self._drawn: dict[Part, Any] = {}
        cells = count_cells(graph, [name for name in graph.nodes if not name.startswith("`")])
        self.count = max(INDEPENDENT_DRAWS, min(_MOST_DRAWS, _MOST_DRAWN_CELLS // max(1, cells)))

    def __getitem__(self, name: str) -> np.ndarray:
        (part,) = [part for part in self._parts if name in part.names]
        if part not in self._drawn:
            self._drawn[part] = self._draw(part)
        return self._drawn[part][name]

    def _draw(self, part: Part) -> Any:
        """If some of a part needs a sampler, the planner may still draw what was asked for, and leave the rest."""
        graph = self._problem.graph
        problem = self._problem if len(self._parts) == 1 else problem_of(self._problem, part)
        first = min(part.unknowns)
        options = Options("exact", self._seed + graph.variables.index(first))
        try:
            query = DrawsQuery(tuple(fields_under(graph, part.names)), self.count)
            return planner.answer(problem, query, options).draws
        except (Unsupported, TooLarge) as refusal:
            asked = unknowns_read(problem, [name for name in self._asked if name in part.names])
            if not asked:
                message = f"`{first}` needs a sampler, and this posterior ran none: {refusal.message}"
                raise Unsupported(message, hint=_NAME_IT) from None
        return planner.answer(problem, DrawsQuery(tuple(sorted(asked)), self.count), options).draws


def sample_for(inferred: Inferred, sample: DrawsResult, problem: Problem, names: Collection[str]) -> DrawsResult:
    """A posterior's sample, with the draws that a question about some names needs. `problem` has its lines."""
    own = own_names(inferred, problem.graph)
    if len(sample.method.algorithms) > 1 and inferred.source is None:
        sample = _of_one_part(inferred, sample, problem, names, own) or sample
    if not isinstance(sample.draws, _ExactDraws):
        _refuse_undrawn_fields(inferred, problem, names)
    return sample._replace(draws=QuestionDraws(inferred, sample.draws, problem, own))


def _of_one_part(
    inferred: Inferred, sample: DrawsResult, problem: Problem, names: Collection[str], own: Collection[str]
) -> DrawsResult | None:
    """Parts that were sampled apart may differ in their chains. A question within one keeps to that one's."""
    read = set(names).union(*[problem.graph.nodes[name].parents for name in own]).difference(own)
    marginals = {name: in_hand(inferred, problem, name) for name in read if is_unknown(problem, name)}
    sampled = {name: marginal for name, marginal in marginals.items() if isinstance(marginal, Sampled)}
    shapes = {(marginal._chains, len(marginal._values)) for marginal in sampled.values()}
    if len(sampled) < len(marginals) or len(shapes) != 1:
        return None
    ((chains, _),) = shapes
    return sample._replace(draws={name: marginal._values for name, marginal in sampled.items()}, chains=chains)


def _refuse_undrawn_fields(inferred: Inferred, problem: Problem, names: Collection[str]) -> None:
    """A sampler leaves out a field that nothing asked or observed rests on, and a field cannot be drawn forwards."""
    needed = fields_under(problem.graph, names)
    if needed:
        drawn = relevant(inferred.problem.graph, inferred.problem.evidence, asked_nodes(inferred))
        for name in needed:
            if name not in drawn:
                raise _not_drawn(name)


def _not_drawn(name: str) -> Unsupported:
    return Unsupported(f"this posterior has no draws of `{name}`", hint=_NAME_IT)


class QuestionDraws:
    """Draws of the names that a question reads: the posterior's, and from them those of the question's `own` lines."""

    def __init__(self, inferred: Inferred, draws: Any, problem: Problem, own: Collection[str]) -> None:
        self._inferred = inferred
        self._draws = draws
        self._problem = problem
        self._own = own
        self._completion: Completion | None = None
        self._count: int | None = draws.count if isinstance(draws, _ExactDraws) else None

    def __getitem__(self, name: str) -> np.ndarray:
        if not is_unknown(self._problem, name):
            shape = self._problem.graph.nodes[name].shape
            return np.broadcast_to(known_values(self._problem, name), (self.count, *shape))
        if name in self._own:
            return self._completed()[name]
        if name not in asked_nodes(self._inferred) or isinstance(self._draws, _ExactDraws):
            self._draw_in_order(name)
        draws = self._of_posterior(name)
        self._count = len(draws)
        return draws

    @property
    def count(self) -> int:
        if self._count is None:
            asked = asked_nodes(self._inferred)
            unknown = (name for name in asked if is_unknown(self._inferred.problem, name))
            self._count = len(self._of_posterior(next(unknown, asked[0])))
        return self._count

    def _of_posterior(self, name: str) -> np.ndarray:
        try:
            return self._draws[name]
        except KeyError:
            raise _not_drawn(name) from None

    def _draw_in_order(self, name: str) -> None:
        """What no evidence bears on is drawn when wanted. Parents go first, so that no earlier question matters."""
        graph = self._problem.graph
        forwards = graph.ancestors([name]) - relevant(graph, self._problem.evidence)
        for step in graph.steps:
            for other in names_in(step):
                if other in forwards and graph.nodes[other].role == "random":
                    self._of_posterior(other)

    def _completed(self) -> Completion:
        if self._completion is None:
            nodes = self._problem.graph.nodes
            read = {parent for name in self._own for parent in nodes[name].parents}.difference(self._own)
            fixed = {name: self[name] for name in sorted(read) if is_unknown(self._problem, name)}
            seed = np.random.SeedSequence(seed_of(self._inferred), spawn_key=(3,))
            self._completion = Completion(self._problem, fixed, self.count, seed, (), partial={})
        return self._completion
