"""A sampler's draws as plain values.

The draws of the random unknowns are recorded, and the rest follow from them. Whole numbers take as few bytes as they
can, and a cell that is the same in every draw, as an observed one is, is written once.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping
from functools import cached_property
from typing import Any

import numpy as np

from ppl.api.records.nodes import node_from, node_record, rearrangement, require_shape
from ppl.api.stored import Damaged, Record
from ppl.errors import Error, TooLarge, Unsupported
from ppl.infer.draws import Filtered
from ppl.infer.elimination.completion import Completion
from ppl.infer.problem import Problem, count_cells, is_unknown, known_values
from ppl.infer.result import NamedDraws
from ppl.ir.graph import Node, names_in

#: More numbers than this are not worked out merely to be saved, if they follow from those that are.
MANY_NUMBERS = 1 << 22


# One variable


def array_record(node: Node, draws: np.ndarray) -> Record:
    """The draws have their own axis first, and then the node's."""
    draws = np.asarray(draws)
    record = {"node": node_record(node), "count": len(draws), "type": draws.dtype.name}
    varies = _varies(draws)
    if not varies.all():
        record["first"] = np.array(draws[0])
        record["varies"] = varies
        draws = draws[:, varies]
    record["values"] = _narrowed(draws) if node.discrete or node.domain else draws
    return record


def _varies(draws: np.ndarray) -> np.ndarray:
    """A mask of the cells that are not the same in every draw."""
    differs = (draws != draws[0]).any(axis=0)
    is_always_empty = np.isnan(draws).all(axis=0)
    return np.asarray(differs & ~is_always_empty)


def _narrowed(values: np.ndarray) -> np.ndarray:
    """Whole numbers in the smallest type that holds them. Any others stay as they are."""
    greatest = float(np.abs(values).max(initial=0))
    if not np.all(values == np.floor(values)):  # as if one is NaN
        return values
    for small_type in (np.int8, np.int16, np.int32):
        if greatest <= np.iinfo(small_type).max:
            return values.astype(small_type)
    return values


class RecordedArray:
    """The draws of one variable. They are checked at once, and are spread out when they are first wanted."""

    def __init__(self, record: Record, node: Node | None = None) -> None:
        """They are matched to the cells of `node`, if that is given."""
        recorded = node_from(record["node"])
        self._record = record
        self._shape = (record["count"], *recorded.shape)
        self._type = np.dtype(record["type"])
        self._pick = None if node is None else rearrangement(recorded, node)
        if "varies" in record:
            require_shape(record["first"], recorded.shape, recorded)
            require_shape(record["varies"], recorded.shape, recorded)
            require_shape(record["values"], (record["count"], int(record["varies"].sum())), recorded)
        else:
            require_shape(record["values"], self._shape, recorded)

    @cached_property
    def values(self) -> np.ndarray:
        record = self._record
        if "varies" in record:
            draws = np.empty(self._shape, self._type)
            draws[:] = record["first"]
            draws[:, record["varies"]] = record["values"]
        else:
            draws = record["values"].astype(self._type, copy=False)
        if self._pick is None:
            return draws
        return np.moveaxis(self._pick(np.moveaxis(draws, 0, -1)), -1, 0)


def _arrays_record(problem: Problem, draws: Mapping[str, np.ndarray]) -> Record:
    return {name: array_record(problem.graph.nodes[name], values) for name, values in draws.items()}


def _arrays_from(record: Record, problem: Problem) -> dict[str, RecordedArray]:
    return {name: RecordedArray(array, node_named(problem, name)) for name, array in record.items()}


def _values_from(record: Record, problem: Problem) -> dict[str, np.ndarray]:
    return {name: array.values for name, array in _arrays_from(record, problem).items()}


def node_named(problem: Problem, name: str) -> Node:
    if name not in problem.graph.nodes:
        raise Damaged(f"its model has no `{name}`")
    return problem.graph.nodes[name]


# All the variables


def draws_record(problem: Problem, draws: Any, asked: Collection[str]) -> Record:
    """`draws` are those of a `DrawsResult`, and `asked` are the names that its user wanted."""
    if isinstance(draws, KeptDraws):
        return draws.record
    if isinstance(draws, NamedDraws):
        random = set(_random_unknowns(problem))
        computed = _arrays_record(problem, {name: values for name, values in draws.items() if name not in random})
        joint = _joint_record(problem, draws, asked)
        return {"form": "named", "names": list(draws), "computed": computed, "joint": joint}
    if isinstance(draws, dict):
        return {"form": "some names", "arrays": _arrays_record(problem, draws)}
    if isinstance(draws, Filtered):
        steps = _arrays_record(problem, draws.steps)
        return {"form": "filtered", "steps": steps, "smoothed": _joint_record(problem, draws, asked)}
    return _joint_record(problem, draws, asked)


def draws_from(record: Record, problem: Problem) -> Any:
    if record["form"] == "some names":
        return _values_from(record["arrays"], problem)
    if record["form"] == "named":
        computed = _values_from(record["computed"], problem)
        joint = KeptDraws(record["joint"], problem)
        named = {name: computed[name] if name in computed else joint[name] for name in record["names"]}
        return NamedDraws(named, joint.__getitem__)
    if record["form"] == "filtered":
        steps = _values_from(record["steps"], problem)
        smoothed: Any = KeptDraws(record["smoothed"], problem)
        return Filtered(steps, lambda: smoothed)
    return KeptDraws(record, problem)


def _joint_record(problem: Problem, draws: Any, asked: Collection[str]) -> Record:
    """A name that cannot be drawn is recorded with the reason, since the rest is still worth saving."""
    deferred = _deferred(problem, draws, asked)
    drawn = {}
    refusals = {}
    for name in _random_unknowns(problem):
        if name in deferred:
            continue
        try:
            _require_worth_saving(problem, draws, name)
            drawn[name] = draws[name]
        except Error as error:
            refusals[name] = refusal_record(error)

    record: Record = {
        "form": "joint",
        "count": len(next(iter(drawn.values()))) if drawn else _count(problem, draws),
        "arrays": _arrays_record(problem, drawn),
        "refusals": refusals,
        "deferred": deferred,
        "seed": _seed_record(draws._seed) if deferred else None,
    }
    others = _not_following(problem, draws, KeptDraws(record, problem))
    record["arrays"] |= _arrays_record(problem, others)
    return record


def _require_worth_saving(problem: Problem, draws: Any, name: str) -> None:
    if isinstance(draws, Completion) and name in draws.dispensable and are_many(problem, [name], draws.count):
        message = f"`{name}` had too many draws to be saved, so only its marginal was"
        raise TooLarge(message, hint="infer again, and ask the new posterior")


def _random_unknowns(problem: Problem) -> list[str]:
    """Parents come first, which is the order in which questions draw them."""
    graph = problem.graph
    in_order = dict.fromkeys(name for step in graph.steps for name in names_in(step))
    return [name for name in in_order if graph.nodes[name].role == "random" and is_unknown(problem, name)]


def _count(problem: Problem, draws: Any) -> int:
    """How many draws there are, where no random unknown shows it."""
    for name in problem.graph.nodes:
        try:
            return len(draws[name])
        except Error:
            continue
    return 0


def _deferred(problem: Problem, draws: Any, asked: Collection[str]) -> list[str]:
    """The random unknowns that the sampler left to be drawn exactly from the others, if they are many and unasked."""
    if not isinstance(draws, Completion) or draws.problem.graph is not problem.graph:
        return []
    needed = problem.graph.ancestors(asked)
    names = [name for name in _random_unknowns(problem) if name not in draws.fixed and name not in needed]
    return names if are_many(problem, names, draws.count) else []


def are_many(problem: Problem, names: Iterable[str], count: int) -> bool:
    return count * count_cells(problem.graph, names) > MANY_NUMBERS


def _not_following(problem: Problem, draws: Any, kept: KeptDraws) -> dict[str, np.ndarray]:
    """The draws of the other names, where computing them again would not give the very same numbers."""
    graph = problem.graph
    others = {}
    for name in graph.variables:
        if kept.holds(name) or are_many(problem, [name], kept.count) or kept.rests_on_undrawn(name):
            continue
        original = _unless_error(draws, name)
        again = _unless_error(kept, name)
        if original is not None and (again is None or not np.array_equal(original, again, equal_nan=True)):
            others[name] = original
    return others


def _unless_error(draws: Any, name: str) -> np.ndarray | None:
    try:
        return draws[name]
    except Error:
        return None


class KeptDraws:
    """Joint draws of every variable, from their record."""

    def __init__(self, record: Record, problem: Problem) -> None:
        self.record = record
        self.problem = problem
        self.count = record["count"]
        self._arrays = _arrays_from(record["arrays"], problem)
        self._refusals = {name: refusal_from(refusal) for name, refusal in record["refusals"].items()}
        self._undrawn = {*self._refusals, *record["deferred"]}
        self._seed = _seed_from(record["seed"])
        for name in _random_unknowns(problem):
            if not self.holds(name) and name not in self._undrawn:
                raise Damaged(f"it has no draws of `{name}`")
        if any(array["count"] != self.count for array in record["arrays"].values()):
            raise Damaged("its variables differ in their numbers of draws")

    def holds(self, name: str) -> bool:
        return name in self._arrays

    def rests_on_undrawn(self, name: str) -> bool:
        return bool(self._undrawn) and not self._undrawn.isdisjoint(self.problem.graph.ancestors([name]))

    def __getitem__(self, name: str) -> np.ndarray:
        graph = self.problem.graph
        if self.holds(name):
            return self._arrays[name].values
        if not is_unknown(self.problem, name):
            return np.broadcast_to(known_values(self.problem, name), (self.count, *graph.nodes[name].shape))
        for refused, error in self._refusals.items():
            if refused in graph.ancestors([name]):
                raise error
        return self._completion[name]

    @cached_property
    def _completion(self) -> Completion:
        fixed = {name: array.values for name, array in self._arrays.items() if is_unknown(self.problem, name)}
        return Completion(self.problem, fixed, self.count, self._seed, ())


def _seed_record(seed: np.random.SeedSequence) -> Record:
    return {"entropy": seed.entropy, "stream": tuple(map(int, seed.spawn_key))}


def _seed_from(record: Record | None) -> np.random.SeedSequence:
    if record is None:  # nothing is left to draw
        return np.random.SeedSequence(0)
    return np.random.SeedSequence(record["entropy"], spawn_key=record["stream"])


def refusal_record(error: Error) -> Record:
    """Why some part of a result could not be worked out. Asking the reopened result for it says the same."""
    return {"message": error.message, "hint": error.hint, "too_large": isinstance(error, TooLarge)}


def refusal_from(record: Record) -> Error:
    kind = TooLarge if record["too_large"] else Unsupported
    return kind(record["message"], hint=record["hint"])
