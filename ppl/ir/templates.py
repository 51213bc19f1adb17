"""Do some work once, on placeholders, and have its result for any data that would have led the same way.

A `Trace` records each look that the work takes at the data, by the means of `placeholders.py`. That makes a `Template`.
Binding it to new data takes the same looks again and, if all come out as before, copies the result with the new data in
its placeholders. Elaboration is kept in this way by `elaborate/reuse.py`, and plans are by `kept`.
"""

from __future__ import annotations

import math
import threading
from collections.abc import Callable, Hashable, Iterable, Sequence
from copy import copy
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

from ppl.ir.copying import Recipe, signature
from ppl.ir.graph import Evidence, Graph
from ppl.ir.placeholders import Copies, Length, Needed, OpenArray, Placeholder, compiled, recorder, refuse
from ppl.runtime.latest import Latest

T = TypeVar("T")
Item = TypeVar("Item")

#: An array with no more cells than this is not a user's large one, and so a template may keep it.
SMALL = 4096
_LARGEST_KEPT = 4e6  # bytes of one template
_MOST_CREDIT = 8.0  # templates that may be made before one of them is used
_MOST_PLANS = 32  # for one template of a graph


class _Step:
    """One call of `decide` or `derive`."""

    def __init__(self, function: Callable[..., Any], recipe: Recipe, fills: bool) -> None:
        self._function = function
        self._recipe = recipe
        #: The fact that it must give or, if it `fills`, the placeholder for its result.
        self.outcome: Any = None
        self.fills = fills
        #: Its latest result, if it reads small arrays only. A model's parameters seldom change between two calls.
        self._latest: Latest[list[Any]] | None = None
        if not recipe.reads_lengths and all(map(_is_small_array, recipe.inputs.values())):
            self._latest = Latest()

    def call(self, copies: Copies) -> Any:
        args = self._recipe.follow(copies)
        if self._latest is None:
            return self._function(*args)
        inputs = [copies[key] for key in self._recipe.inputs]
        latest = self._latest.get(inputs)
        if latest is not None:
            return latest[0]
        result = self._function(*args)
        if not self.fills or _is_small_array(self.outcome):
            self._latest.put(inputs, [result])
        return result


def _is_small_array(value: Any) -> bool:
    if type(value) is not OpenArray or Length in map(type, value.shape):
        return False
    return math.prod(value.shape) <= SMALL


class Trace:
    """The record of some work on placeholders. `copies` has the data at hand, which decides the way that it goes."""

    def __init__(self, copies: Copies, lengths: Iterable[Length] = ()) -> None:
        self.copies = copies
        self._lengths = list(lengths)
        self.is_spoilt = False
        #: Each comparison of lengths, with its outcome.
        self.comparisons: dict[str, bool] = {}
        self.steps: list[_Step] = []
        self._decided: dict[Hashable, Any] = {}

    def run(self, work: Callable[[], T]) -> Template[T]:
        """Do the work, and make its template. It raises `Needed` or any other error if that cannot be done."""
        outer = recorder.set(self)
        try:
            result = work()
            recipe = Recipe([result], self.copies)
        finally:
            recorder.reset(outer)
        if self.is_spoilt:
            raise Needed
        return Template(self, result, recipe)

    def compare(self, comparison: str) -> bool:
        if comparison not in self.comparisons:
            self.comparisons[comparison] = compiled([f"return {comparison}"], {})(self.copies)
        return self.comparisons[comparison]

    def is_open(self, value: Any) -> bool:
        return Recipe([value], self.copies).is_open

    def as_length(self, number: Any) -> Length:
        for length in self._lengths:
            if self.decide(np.array_equal, (number, length)):
                return length
        refuse()

    def decide(self, function: Callable[..., T], args: Sequence[Any]) -> T:
        key = (function, *map(id, args))
        if key in self._decided:
            return self._decided[key]
        recipe = Recipe(args, self.copies)
        if not recipe.is_open:
            return function(*args)
        step = _Step(function, recipe, fills=False)
        step.outcome = self._take(step)
        if all(isinstance(arg, Placeholder) for arg in args):  # any other may be changed before it is passed again
            self._decided[key] = step.outcome
        return step.outcome

    def derive(self, function: Callable[..., Any], args: Sequence[Any], shape: Sequence[int] | None) -> Any:
        recipe = Recipe(args, self.copies)
        if not recipe.is_open:
            return function(*args)
        step = _Step(function, recipe, fills=True)
        step.outcome = Placeholder() if shape is None else OpenArray(shape)
        self.copies[id(step.outcome)] = self._take(step)
        return step.outcome

    def _take(self, step: _Step) -> Any:
        """Take a step on the data at hand. What follows from an error in it would hold for this data only."""
        outer = recorder.set(None)
        try:
            result = step.call(self.copies)
        except Exception:
            self.is_spoilt = True
            raise
        finally:
            recorder.reset(outer)
        self.steps.append(step)
        return result


class Template(Generic[T]):
    """A result that holds placeholders, and the conditions under which it is the right one."""

    def __init__(self, trace: Trace, result: T, recipe: Recipe) -> None:
        self.result = result
        tests = [test if outcome else f"not {test}" for test, outcome in trace.comparisons.items()]
        self._compares_alike = compiled([f"return {' and '.join(tests) or True}"], {})
        self._steps = trace.steps
        self._follow = recipe.follow
        self._recipe = recipe  # which keeps the ids of the result's parts from being used again

    @property
    def derived_ids(self) -> list[int]:
        """The placeholders that its steps fill."""
        return [id(step.outcome) for step in self._steps if step.fills]

    def suits(self, copies: Copies) -> bool:
        """Whether the work would go the same way on some data. `copies` has that, and gains what is derived from it."""
        try:
            if not self._compares_alike(copies):
                return False
            for step in self._steps:
                if step.fills:
                    copies[id(step.outcome)] = step.call(copies)
                elif step.call(copies) != step.outcome:
                    return False
        except Exception:  # the work itself will say what is wrong with the data
            return False
        return True

    def filled(self, copies: Copies) -> T:
        """The result for some data that it `suits`."""
        return self._follow(copies)[0]


def is_worth_keeping(result: Any, copies: Copies) -> bool:
    """Whether a result is small. `copies` has what it shares with a template that is kept already."""
    return Recipe([result], copies).bytes <= _LARGEST_KEPT


class Shelf(Generic[Item]):
    """A few templates, the latest first. Tracing costs time, so it stops while the templates go unused."""

    def __init__(self, room: int) -> None:
        self.items: tuple[Item, ...] = ()
        self._room = room
        self._credit = _MOST_CREDIT
        self._lock = threading.Lock()

    def may_trace(self) -> bool:
        """Whether to make one more. Each uses up some credit, which a hit restores, as do many misses."""
        if self._credit < 1:
            self._credit += 1 / 32
            return False
        self._credit -= 1
        return True

    def note_hit(self) -> None:
        if self._credit < _MOST_CREDIT:
            self._credit += 1

    def add(self, item: Item) -> None:
        with self._lock:
            self.items = (item, *self.items[: self._room - 1])


# Plans


class OpenGraph:
    """A graph that holds placeholders, and the plans that have been made for it."""

    def __init__(self, graph: Graph, parts: dict[int, Any]) -> None:
        self.graph = graph
        #: By id: its placeholders, and its indexes, expressions and so on that lead to one.
        self.parts = parts
        self.plans: Shelf[_Plan] = Shelf(_MOST_PLANS)


class Origin(NamedTuple):
    """What a graph is a copy of, and its own copy of each part of that."""

    open: OpenGraph
    copies: Copies

    def keys_of_copies(self) -> dict[int, int]:
        """For the id of each copy, that of its part. A length is a mere number, which nothing ties to its plate."""
        return {id(twin): key for key, twin in self.copies.items() if type(self.open.parts[key]) is not Length}

    def opened(self, values: Sequence[Any]) -> list[Any]:
        """Some expressions or other values that are about the copy, as they would be about the template."""
        parts = {twin: self.open.parts[key] for twin, key in self.keys_of_copies().items()}
        return Recipe(values, parts).follow(parts)


class _Plan(NamedTuple):
    key: Hashable
    #: What it was made from.
    graph: Graph
    evidence: Evidence
    #: Its result is `_NOT_KEPT` if the work needs the real data.
    template: Template[Any]


_NOT_KEPT = object()


def kept(graph: Graph, evidence: Evidence, key: Hashable, make: Callable[..., T], *about: Any) -> T:
    """`make(graph, evidence, *about)`, which is worked out once for all the graphs that are copies of one template.

    `about` may hold the graph's indexes, and expressions over those. `key` has all else that `make` reads. The results
    share whatever leads to no placeholder.
    """
    origin = graph.origin
    if origin is None:
        return make(graph, evidence, *about)
    key = (key, tuple(evidence.values), tuple(evidence.bounds))
    if about or evidence.events:
        key = (key, signature((evidence.events, about), origin.keys_of_copies()))

    shelf = origin.open.plans
    for plan in shelf.items:
        if plan.key == key:
            copies = _copies_for(plan.graph, plan.evidence, graph, evidence)
            if plan.template.suits(copies):
                shelf.note_hit()
                break
    else:
        if not shelf.may_trace():
            return make(graph, evidence, *about)
        plan, copies = _traced(graph, evidence, key, make, about)
    if plan.template.result is _NOT_KEPT:
        return make(graph, evidence, *about)
    return plan.template.filled(copies)


def _traced(
    graph: Graph, evidence: Evidence, key: Hashable, make: Callable[..., Any], about: Sequence[Any]
) -> tuple[_Plan, Copies]:
    """Make a plan on placeholders, and keep it. A failure is kept too, under the conditions that led to it."""
    origin: Origin = graph.origin
    open_graph = copy(origin.open.graph)  # with an empty cache, since what that held would not be checked again
    values = {name: OpenArray(open_graph.nodes[name].shape) for name in evidence.values}
    bounds: dict[str, Any] = {name: Placeholder() for name in evidence.bounds}
    open_evidence = Evidence(values, bounds, ())
    trace = Trace(_copies_for(open_graph, open_evidence, graph, evidence))
    is_key_small = False
    try:
        events, *open_about = _small(origin.opened([evidence.events, *about]), trace)
        is_key_small = True
        template = trace.run(lambda: make(open_graph, Evidence(values, bounds, events), *open_about))
        _small(template.result, trace)
    except Exception:
        template = Template(trace, _NOT_KEPT, Recipe([], ()))
    plan = _Plan(key, open_graph, open_evidence, template)
    if is_key_small:
        origin.open.plans.add(plan)
    return plan, trace.copies


def _small(value: T, trace: Trace) -> T:
    if not is_worth_keeping(value, trace.copies):
        raise Needed
    return value


def _copies_for(open_graph: Graph, open_evidence: Evidence, graph: Graph, evidence: Evidence) -> Copies:
    copies = graph.origin.copies.copy()
    copies[id(open_graph)] = graph
    for name, placeholder in open_evidence.values.items():
        copies[id(placeholder)] = evidence.values[name]
    for name, bounds in open_evidence.bounds.items():
        copies[id(bounds)] = evidence.bounds[name]
    return copies
