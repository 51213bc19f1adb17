"""Plan an online filter's step once, and from then on only write each step's data into the plan's arrays.

That is possible once the window is *steady*, so that all later windows have the same graph. If the graph or the plan
rests on the values of an input, as on the labels that occur in it, that input is *pinned*: there is then a plan for
each set of values that it takes in the window. A plan never raises an error. It gives no result, and the filter
elaborates the window afresh, which says what is wrong in the terms of that step.
"""

from __future__ import annotations

import math
import operator
import threading
from collections.abc import Mapping, Sequence, Set
from typing import Any, NamedTuple

import numpy as np

from ppl.api.windows import is_steady
from ppl.data.arrays import Data
from ppl.data.conversion import as_data
from ppl.data.words import EXACT
from ppl.elaborate.binding.encoding import encode
from ppl.elaborate.domains.absent_labels import seem_to_count_from_one
from ppl.elaborate.program import Program
from ppl.errors import Error
from ppl.infer.problem import Problem
from ppl.infer.result import StepResult
from ppl.ir import expr as ir
from ppl.ir.domain import Domain
from ppl.ir.evaluate import Scope
from ppl.ir.graph import Graph, Node
from ppl.ir.order import components
from ppl.ir.repeated import Repeated
from ppl.ir.watched import Watched

#: The observations and inputs of one step, by name. The arrays hold Python objects.
Slice = Mapping[str, np.ndarray]

_MOST_PLANS = 64
_MOST_LABELS_LOOKED_UP = 1000  # of one name; the others are encoded as arrays are
_NUMBERS = frozenset([float, np.float64, type(None)])


class StepPlans(NamedTuple):
    """The plans that a filter has made. They hold while no new name is given."""

    names: int = 0
    pinned: tuple[str, ...] = ()
    #: By the values of the pinned inputs. Values that have occurred only once have no plan, since they may never recur.
    plans: Mapping[tuple[Any, ...], _StepPlan | None] = {}

    def take(self, recent: Sequence[Slice], names: Mapping[str, Any], belief: Any) -> StepResult | None:
        """Take the step that ends a window of slices, if there is a plan for it. `names` have been given so far."""
        if len(names) != self.names:
            return None
        plan = self.plans.get(_key(self.pinned, recent))
        return None if plan is None else plan.take(recent, belief)

    def having_taken(
        self,
        step: StepResult,
        program: Program,
        time: ir.Index,
        memory: float,
        recent: Sequence[Slice],
        shapes: Mapping[str, tuple[int, ...]],
    ) -> StepPlans:
        """The plans after a step for which a full window was elaborated."""
        if not is_steady(program, time) or not _can_bind(program, time, shapes):
            return self
        known = self if len(shapes) == self.names else StepPlans(len(shapes))
        known = known._pinning(shapes.keys() - program.replaceable - program.open_inputs.keys())
        key = _key(known.pinned, recent)
        if known.plans.get(key) is not None:
            return known
        if known.pinned and key not in known.plans:
            return known._with(key, None)
        try:
            plan = _StepPlan(step, program, time, memory, shapes.keys() - known.pinned)
        except Error:  # a plan must hold whichever observations are missing, and this model cannot do without some
            return known
        if plan.relied_on:
            return known._pinning(plan.relied_on)
        return known._with(key, plan)

    def _pinning(self, names: Set[str]) -> StepPlans:
        if names <= set(self.pinned):
            return self
        return StepPlans(self.names, tuple(sorted({*self.pinned, *names})))

    def _with(self, key: tuple[Any, ...], plan: _StepPlan | None) -> StepPlans:
        """Where there are too many, the oldest is dropped."""
        latest = list(self.plans.items())[1 - _MOST_PLANS :]
        return self._replace(plans=dict([*latest, (key, plan)]))


def _key(pinned: Sequence[str], recent: Sequence[Slice]) -> tuple[Any, ...]:
    """The values of some inputs in a window. Their types count too, since `1` and `True` are different labels."""
    key = []
    for name in pinned:
        for values in recent:
            items = values[name].flat if name in values else ()
            key.append(tuple((type(item), item) for item in items))
    return tuple(key)


def _can_bind(program: Program, time: ir.Index, shapes: Mapping[str, tuple[int, ...]]) -> bool:
    """Whether each name that is given is an input or takes any observations, and a slice is one step of its cells."""
    graph = program.graph
    for name, shape in shapes.items():
        node = graph.nodes.get(name)
        if node is None or (name not in program.replaceable and node.body is not None):
            return False
        if shape != tuple(index.size for index in node.axes if index.domain is not time.domain):
            return False
    return True


class _Column:
    """The values of one name in the window, as the graph and the evidence hold them."""

    def __init__(self, node: Node, time: ir.Index, domain: Domain | None, is_coded: bool) -> None:
        self._node = node
        self._domain = domain
        self._codes: dict[Any, float] = {None: math.nan}
        if domain is not None:
            self._codes.update(zip(domain.labels[:_MOST_LABELS_LOOKED_UP], domain.values, strict=False))
        self.array = np.full(node.shape, np.nan)
        #: Whether the window has room for so many codes that a lack of zeros among them would be suspect.
        self._checks_codes = is_coded and self._seem_to_count_from_one(np.ones(node.shape))
        axis = next(axis for axis, index in enumerate(node.axes) if index.domain is time.domain)
        self._steps = np.moveaxis(self.array, axis, 0)

    def slide(self) -> None:
        """Move each step one back."""
        self._steps[:-2] = self._steps[1:-1]

    def write(self, position: int, values: np.ndarray | None) -> bool:
        """Put one step's values in place, and say whether the graph takes them just as they stand."""
        encoded = math.nan if values is None else self._encoded(values)
        if encoded is None:
            return False
        self._steps[position] = encoded
        return not (self._checks_codes and self._seem_to_count_from_one(self.array))

    def _seem_to_count_from_one(self, codes: np.ndarray) -> bool:
        return self._domain is not None and seem_to_count_from_one([Data(codes)], self._domain.size)

    def _encoded(self, values: np.ndarray) -> Any:
        if not values.ndim:
            value = self._value_of(values.item())
            return self._by_elaboration(values) if value is None else value
        items = values.ravel().tolist()
        if self._domain is None and _NUMBERS.issuperset(map(type, items)):
            return values
        encoded = list(map(self._value_of, items))
        return self._by_elaboration(values) if None in encoded else np.array(encoded).reshape(values.shape)

    def _value_of(self, item: Any) -> float | None:
        """The value of a plain number or label."""
        if self._domain is not None or item is None:
            return self._codes.get(item)
        is_number = isinstance(item, float) or (isinstance(item, int) and abs(item) < EXACT)
        return item if is_number else None

    def _by_elaboration(self, values: np.ndarray) -> np.ndarray | None:
        """Text gives labels to an input that has none, and so changes the graph."""
        data = as_data(self._node.name, values[None])
        if data.shape[1:] != values.shape or (self._node.body is None and data.is_text and self._domain is None):
            return None
        return encode(self._node, data, self._domain)[0]


class _StepPlan:
    """A method's plan for a steady window, with the arrays that it reads. Filters on several threads may share it."""

    def __init__(self, step: StepResult, program: Program, time: ir.Index, memory: float, names: Set[str]) -> None:
        """It repeats `step`, with new values for `names`."""
        graph = program.graph
        self._columns = {}
        for name in sorted(names):
            domain = program.open_inputs.get(name, graph.nodes[name].domain)
            self._columns[name] = _Column(graph.nodes[name], time, domain, name in program.coded)
        inputs = {name: self._columns[name].array for name in names if name in program.open_inputs}
        derived = {name: np.empty(graph.nodes[name].shape) for name in _computed_from(graph, inputs.keys())}
        changing = {*names, *derived}
        for name, array in (inputs | derived).items():  # planning may turn out to need their values
            array[...] = graph.constants[name]

        constants = Watched({**graph.constants, **inputs, **derived})
        if inputs:
            graph = Graph(graph.nodes, constants, graph.steps, graph.case)
        observed = {name: column.array for name, column in self._columns.items() if name not in inputs}
        evidence = program.evidence._replace(values={**program.evidence.values, **observed})
        assert step.repeat is not None
        self._repeated = step.repeat(Problem(graph, evidence, memory), changing)
        #: The inputs whose values the method has read in planning. Unless there are none, the plan is of no use.
        self.relied_on = constants.relied_on(graph) & inputs.keys()

        self._derived = []
        for name, array in derived.items():
            node = graph.nodes[name]
            self._derived.append((Repeated(Scope(constants).over(node.axes), changing), node.expr, array))
        #: The slices that the arrays hold.
        self._written: Sequence[Slice] = ()
        self._lock = threading.Lock()

    def take(self, recent: Sequence[Slice], belief: Any) -> StepResult | None:
        with self._lock:
            try:
                step = self._repeated(belief) if self._write(recent) else None
            except Error:
                return None
        return step if step is not None and step.log_evidence > -math.inf else None

    def _write(self, recent: Sequence[Slice]) -> bool:
        """Fill the arrays. If they hold the window before this one, as they mostly do, only one slice is new."""
        follows = len(self._written) == len(recent) and all(map(operator.is_, self._written[1:], recent))
        first = len(recent) - 1 if follows else 0
        self._written = ()
        for name, column in self._columns.items():
            if follows:
                column.slide()
            for position in range(first, len(recent)):
                if not column.write(position, recent[position].get(name)):
                    return False
        self._written = recent
        for scope, expr, array in self._derived:
            array[...] = scope.again(expr)
        return True


def _computed_from(graph: Graph, inputs: Set[str]) -> list[str]:
    """The constants that rest on some inputs, each after those that it reads."""
    parents = {name: graph.nodes[name].parents for name in graph.constants if name in graph.nodes}
    computed: list[str] = []
    for group in components(parents):
        computed += [name for name in group if not parents[name].isdisjoint([*inputs, *computed])]
    return computed
