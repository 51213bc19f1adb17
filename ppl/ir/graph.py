"""The plated DAG: what a model is, once its text has been elaborated with its data.

A node is a whole array of cells, defined by one expression over its axes. So

    z[0] ~ Bernoulli(0.5)
    z[t] ~ Bernoulli(p[z[t-1]])

is one node, `z`, with the axis `t`. Its body selects the first `Dist` where `t == 0`, and the second elsewhere. The
graph is acyclic among cells, though a node may read itself, and its `steps` give an order in which to make the cells.
What has been observed is kept apart, as `Evidence`, so that one graph serves many queries.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal, NamedTuple, TypeVar

import numpy as np

from ppl.errors import Span
from ppl.ir import expr as ir
from ppl.ir.branching import branches
from ppl.ir.domain import Domain
from ppl.ir.expr import Expr, Index
from ppl.ir.layout import Layout, labels_at
from ppl.ir.placeholders import AlwaysCopied
from ppl.ir.traversal import substitute_checked
from ppl.syntax.printer import show_label

Role = Literal["input", "param", "deterministic", "random"]
CASE = "`case"  # the name of the plate that `cases` adds
#: Marks the name of a node that holds an inner part of an expression, which was too deep to keep whole.
INNER_VALUE = "`value"
T = TypeVar("T")

_MOST_CACHED = 32
_FEWEST_COUNTS = 32  # values
_cache_lock = threading.Lock()


@dataclass(frozen=True, eq=False)
class Node:
    """A named array of cells, with all that the model's lines say of it."""

    name: str
    role: Role
    axes: tuple[Index, ...]
    span: Span | None
    #: A value, a `Dist`, or a `Select` between those. None where the values come as data.
    body: Expr | None = None
    #: The cells that the body defines. Of an observed variable, the others are inputs.
    defined: Expr = ir.TRUE
    #: Its possible values, where they are known to be finitely many.
    domain: Domain | None = None
    #: Whether its values are whole numbers, be they finitely many or not.
    discrete: bool = False
    #: How many trailing axes are drawn together, as those of an `MvNormal` are.
    event_rank: int = 0
    #: Whether the cells are restricted to increase along the last axis.
    ordered: bool = False
    #: The name of its type, which says what values it may take.
    type: str = "real"
    #: For a `var`: the field whose distribution it shares. Its body then has no density of its own.
    field: Field | None = None
    #: For sequences of unequal length: which cells there are, and where `axes` keep them.
    layout: Layout | None = None

    @property
    def is_inner_value(self) -> bool:
        """Whether it is part of a deeper expression. Its faults are errors only if that expression uses them."""
        return INNER_VALUE in self.name

    @property
    def is_count(self) -> bool:
        """Whether it is a random whole number with many values, or with no bound, and is not drawn from a table."""
        if self.role != "random" or not self.discrete or (self.domain and self.domain.size < _FEWEST_COUNTS):
            return False
        families = [branch.family for branch in branches(self.body or ir.FAULT) if isinstance(branch, ir.Dist)]
        return self.domain is None or any(family.name != "Categorical" for family in families)

    @property
    def shown_axes(self) -> tuple[Index, ...]:
        """The axes as the user knows them."""
        return self.axes if self.layout is None else self.layout.shown_axes

    @cached_property
    def shape(self) -> tuple[int, ...]:
        return tuple(index.size for index in self.axes)

    @property
    def plates(self) -> tuple[Index, ...]:
        """The axes along which its cells are drawn one by one."""
        return self.axes[: len(self.axes) - self.event_rank]

    @cached_property
    def expr(self) -> Expr:
        """The body where the node is defined, and a fault elsewhere."""
        if self.body is None:
            return ir.FAULT
        if self.defined is ir.TRUE:
            return self.body
        return ir.select(self.defined, self.body, ir.FAULT)

    @cached_property
    def parents(self) -> frozenset[str]:
        """The names of the nodes that it reads, which may include its own."""
        if self.field is None:
            return self.expr.names
        return self.expr.names | self.field.parents

    @property
    def cell(self) -> ir.Read:
        """A read of the node at its own indexes: `x[i, j]`."""
        return ir.Read(self.name, self.axes)

    def definition(self, read: ir.Read) -> Expr:
        """What can stand in the place of a read of this node."""
        positions = dict(zip(self.axes, read.args, strict=True))
        return substitute_checked(self.expr, positions)

    def show_cell(self, positions: Sequence[Any]) -> str:
        """A cell as the user would write it: `x[2, "sun"]`."""
        pairs = zip(self.axes, labels_at(self.axes, positions), strict=True)
        labels = [show_label(label) for index, label in pairs if index.name != CASE]
        if not labels:
            return self.name
        return f"{self.name}[{', '.join(labels)}]"

    def show_value(self, value: float) -> str:
        """One of its values as the user would write it."""
        if self.domain is None:
            return show_label(float(value))
        return show_label(self.domain.label_of(value))


class Event(NamedTuple):
    """Evidence on an expression: a condition or, if soft, a log-likelihood, in each cell of some plates."""

    expr: Expr
    plates: tuple[Index, ...]
    guard: Expr
    span: Span
    soft: bool = False
    #: For a def's factor that is about the variable which it returns, and yet is no density: that variable's name.
    owner: str | None = None
    #: If it is the log of the constant that a def's density integrates to: the name of the variable that has it.
    constant_of: str | None = None


@dataclass(frozen=True, eq=False)
class Field:
    """Some `var`s whose joint distribution is the product of some potentials, normalised given their parents."""

    names: tuple[str, ...]
    #: A soft one is a `factor`, and the others are `require`s. They read the `var`s directly, not through `=` lines.
    potentials: tuple[Event, ...]
    #: All else that the potentials read: inputs, parameters and variables.
    parents: frozenset[str]
    #: The plates along which it is independent copies, each of them normalised by itself.
    plates: tuple[Index, ...] = ()


class Evidence(NamedTuple):
    """All that is observed."""

    #: For each observed node, its values, with NaN in the missing cells.
    values: Mapping[str, Any]
    #: For each censored node, the least and the greatest value that each cell may have.
    bounds: Mapping[str, tuple[np.ndarray, np.ndarray]]
    #: What can be put as neither, such as `a + b == 3`.
    events: tuple[Event, ...]


class Question(NamedTuple):
    """`P(subjects | conditions)`, `E(subject | conditions)`, or the "joint" distribution of the subjects."""

    kind: str
    subjects: tuple[Expr, ...]
    conditions: tuple[Event, ...]
    span: Span
    #: For a joint: the domain of each subject that has one. For a table: that of each of its parts that is an axis.
    domains: tuple[Any, ...] = ()
    #: The plates along which the question repeats.
    plates: tuple[Index, ...] = ()
    #: Where those plates keep the cells of sequences of unequal length, and where those have the steps that are read.
    layout: Layout | None = None
    exists: Expr = ir.TRUE


@dataclass(frozen=True)
class Loop:
    """Steps that are taken once for each position along a plate, in order."""

    index: Index
    backwards: bool
    steps: tuple[Step, ...]


class Waves(NamedTuple):
    """For each of some nodes, the wave in which each cell is made. A cell reads earlier waves only."""

    numbers: Mapping[str, np.ndarray]


Step = str | Loop | Waves  # a name alone stands for all of that node's cells at once


def names_in(step: Step) -> list[str]:
    """The nodes that a step makes."""
    if isinstance(step, str):
        return [step]
    if isinstance(step, Waves):
        return list(step.numbers)
    names = []
    for inner in step.steps:
        names += names_in(inner)
    return names


def restricted(step: Step, keeps: Callable[[str], bool]) -> Step | None:
    """The step for some of its names only, if it has any of them."""
    if isinstance(step, str):
        return step if keeps(step) else None
    if isinstance(step, Waves):
        numbers = {name: waves for name, waves in step.numbers.items() if keeps(name)}
        return Waves(numbers) if numbers else None
    parts = [restricted(inner, keeps) for inner in step.steps]
    kept = tuple(part for part in parts if part is not None)
    return Loop(step.index, step.backwards, kept) if kept else None


@dataclass(frozen=True, eq=False)
class Graph(AlwaysCopied):
    """A model's nodes, the values of those that are constant, and an order for the others."""

    nodes: Mapping[str, Node]  # in the order in which the text has them
    #: The values of the inputs, the parameters, and the nodes that depend on those alone.
    constants: Mapping[str, Any]
    #: An order in which to make the other nodes' cells, each after those that it reads.
    steps: tuple[Step, ...] = ()
    #: The plate over the rows of a table, if the model has been made to repeat for each.
    case: Index | None = None
    #: Plans, and other things that were derived from the graph and are worth keeping.
    cache: dict[Any, Any] = field(default_factory=dict)
    #: Small facts about it, which unlike those of `cache` are never dropped.
    probes: dict[Any, Any] = field(default_factory=dict)
    #: If it is a copy of a template: its `templates.Origin`. A graph that is made from this one has none.
    origin: Any = field(default=None, init=False, repr=False)

    worked_out = ("variables", "visible", "finite_scalars", "has_continuous", "computed_reals", "fields")

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"cache": {}, "probes": {}, "origin": None}  # plans hold compiled code

    def set_origin(self, origin: Any) -> None:
        object.__setattr__(self, "origin", origin)

    def remember(self, key: Any, value: Any) -> None:
        """Put a value in the cache, and drop the oldest if that is full."""
        with _cache_lock:
            self.cache[key] = value
            while len(self.cache) > _MOST_CACHED:
                oldest = next(iter(self.cache))
                del self.cache[oldest]

    def cached(self, key: Any, make: Callable[[], T], evidence: Evidence | None = None) -> T:
        """What `make` gives. If that depends on the `evidence`, only the result for the latest is kept."""
        entry = self.cache.get(key)
        if entry is not None:
            made_for, value = entry
            if made_for is evidence:
                return value
        value = make()
        self.remember(key, (evidence, value))
        return value

    @cached_property
    def variables(self) -> tuple[str, ...]:
        """The nodes that are random, or depend on one that is."""
        return tuple(name for name in self.nodes if name not in self.constants)

    @cached_property
    def visible(self) -> tuple[str, ...]:
        """The variables that the user has named. Those that ppl adds have a backtick in their names."""
        return tuple(name for name in self.variables if "`" not in name)

    @cached_property
    def finite_scalars(self) -> frozenset[str]:
        """The variables that are one finite cell. Observing those or not makes no difference to a plan."""
        nodes = [self.nodes[name] for name in self.variables]
        return frozenset(node.name for node in nodes if node.domain and not node.axes)

    @cached_property
    def has_continuous(self) -> bool:
        """Whether any random variable is continuous."""
        return any(node.role == "random" and not node.discrete for node in self.nodes.values())

    @cached_property
    def computed_reals(self) -> frozenset[str]:
        """The variables that are real functions of others. They have no density, so a value of one is an equality."""
        computed = [self.nodes[name] for name in self.variables if self.nodes[name].role == "deterministic"]
        return frozenset(node.name for node in computed if not node.discrete and node.domain is None)

    @cached_property
    def has_wide_count(self) -> bool:
        """Whether any variable is a finite count with so many values that a sum of such may need a convolution."""
        return any(node.domain and node.is_count for node in self.nodes.values())

    @cached_property
    def fields(self) -> tuple[Field, ...]:
        with_repeats = [node.field for node in self.nodes.values() if node.field]
        return tuple(dict.fromkeys(with_repeats))

    def is_constant(self, expr: Expr) -> bool:
        return all(name in self.constants for name in expr.names)

    def ancestors(self, names: Iterable[str]) -> set[str]:
        """The variables among `names`, and all that they depend on, which takes in the whole of a field."""
        reached: set[str] = set()
        stack = list(names)
        while stack:
            name = stack.pop()
            if name in reached or name in self.constants:
                continue
            reached.add(name)
            node = self.nodes[name]
            stack.extend(node.parents)
            if node.field:  # only its first name brings in the others, or n names would cost n²
                first = node.field.names[0]
                stack.extend(node.field.names if name == first else [first])
        return reached


def with_descendants(graph: Graph, names: Iterable[str], relevant: Collection[str]) -> set[str]:
    """Give some names, and the deterministic nodes that depend on them through no random one."""
    reached = set(names)
    for step in graph.steps:
        nodes = [graph.nodes[name] for name in names_in(step) if name in relevant]
        computed = [node for node in nodes if node.role != "random"]
        # The nodes of a recurrence read each other, so it may take several rounds to reach them all.
        while children := {node.name for node in computed if node.parents & reached} - reached:
            reached |= children
    return reached
