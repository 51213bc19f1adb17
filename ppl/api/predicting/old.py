"""The model that is predicted from: its inputs, its outcomes, and the unknowns that its data informed."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from functools import cached_property
from typing import Any

import numpy as np

from ppl.api.predicting.plates import Plate, Plates
from ppl.api.state import State
from ppl.data.arrays import Data
from ppl.data.estimators import Estimator
from ppl.elaborate.binding.evidence import sure_cells
from ppl.elaborate.text.outline import mentions
from ppl.errors import Span
from ppl.infer.log_joint import relevant
from ppl.infer.problem import defined_cells
from ppl.ir import expr as ir
from ppl.ir.graph import Graph, Node
from ppl.ir.layout import shown_domain
from ppl.ir.order import components
from ppl.ir.traversal import walk
from ppl.syntax import tree as t


class Old(Plates):
    def __init__(self, state: State) -> None:
        super().__init__(state)
        self.state = state
        self.program, self.evidence = state.require()

    def is_given(self, name: str) -> bool:
        """Whether a name's values come from outside the model: an input, a parameter, or an array that `do` sets."""
        if name in self.sizes or self.graph.nodes[name].role in ("input", "param"):
            return True
        imposed = self.state.interventions.get(name)
        return imposed is not None and bool(imposed.shape) and not np.isnan(self.program.interventions[name]).any()

    def has_values(self, name: str) -> bool:
        """Whether a name is an input or a parameter whose values are listed, by its data or by its line."""
        return (
            self.outline.accepts(name)
            and name not in self.outline.lines
            and (name in self.bound or not self.has_formula(name))
        )

    @cached_property
    def bound(self) -> dict[str, Any]:
        """By key, all the data that the model has. What `prior` has withheld still gives labels."""
        withheld = self.state.withheld.data if self.state.withheld else {}
        values = {**self.outline.written, **self.state.values}
        return {**values, **{name: data for name, data in withheld.items() if values.get(name) is None}}

    @cached_property
    def estimators(self) -> dict[str, Data]:
        """They are data, but of no node."""
        return {name: data for name, data in self.state.values.items() if isinstance(data, Estimator)}

    @property
    def columns(self) -> frozenset[str]:
        """The keys whose data runs over the cases."""
        return self.state.cases.columns if self.state.cases else frozenset()

    @cached_property
    def own_observations(self) -> set[Span]:
        """The places of the `observe` lines that are not inside a `def`."""
        return {line.span for line in self.state.text.statements if isinstance(line, t.Observe)}

    def has_formula(self, name: str) -> bool:
        """Whether an input's line has a default that would do for any rows, as `data exposure[i] = 1` has."""
        line = self.outline.data.get(name) or self.outline.params.get(name)
        if line is None or line.value is None:
            return False
        return not isinstance(line.value, t.Array | t.Labelled | t.Numbers)

    @cached_property
    def data(self) -> dict[str, np.ndarray]:
        """The observed values of each variable that has some. Cells that a line or `do` fixes are left out."""
        data = {}
        for name, values in self.evidence.values.items():
            sure = sure_cells(self.graph, self.graph.nodes[name])
            observed = np.asarray(values) if sure is None else np.where(np.isnan(sure), values, np.nan)
            if not np.isnan(observed).all():
                data[name] = observed
        return data

    @cached_property
    def observed(self) -> set[str]:
        """The variables that have data in a cell which the model explains."""
        return {name for name, values in self.data.items() if explains(self.graph, self.graph.nodes[name], values)}

    @cached_property
    def outcomes(self) -> list[str]:
        """The observed or censored variables that explain no other. Those that do are covariates."""
        graph = self.graph
        withheld = self.state.withheld.data if self.state.withheld else {}  # as in a model that has only its prior
        with_evidence = self.observed | self.evidence.bounds.keys() | (withheld.keys() & set(graph.variables))
        rank = {name: number for number, group in enumerate(self._groups) for name in group}
        explaining = set()
        for name in with_evidence:
            group = self._groups[rank[name]]
            parents = {parent for member in group for parent in graph.nodes[member].parents}
            explaining |= parents.difference(group)
        explaining = graph.ancestors(explaining)
        return [name for name in graph.variables if name in with_evidence and name not in explaining]

    @cached_property
    def _groups(self) -> list[list[str]]:
        """The variables in groups that depend on each other, as those of a recurrence or a field do."""
        from_fields = {name: list(field.names) for field in self.graph.fields for name in field.names[:1]}
        parents = {}
        for name in self.graph.variables:
            node = self.graph.nodes[name]
            joined = node.field.names[:1] if node.field else ()
            parents[name] = [*node.parents.difference(self.graph.constants), *joined, *from_fields.get(name, ())]
        return list(components(parents))

    @cached_property
    def informed(self) -> set[str]:
        """The random variables that the evidence bears on, the observed ones included."""
        evidence = self.evidence._replace(values=self.data)
        imposed = {name for name, values in self.program.interventions.items() if not np.isnan(values).any()}
        return {name for name in relevant(self.graph, evidence) - imposed if self.graph.nodes[name].role == "random"}

    @cached_property
    def latent(self) -> set[str]:
        """Those of them that have no data."""
        return {name for name in self.informed - self.observed if name not in self.outcomes}

    @cached_property
    def noise(self) -> set[str]:
        """The latent variables that are all the chance in an outcome, as `z` is in `y[i] = z[i] > 0`."""
        nodes = self.graph.nodes
        noise = set()
        for outcome in self.observed:
            stack = [outcome] if nodes[outcome].role == "deterministic" else []
            seen = set(stack)
            while stack:
                for name in nodes[stack.pop()].parents - seen:
                    seen.add(name)
                    if nodes[name].role == "deterministic" and name not in self.observed:
                        stack.append(name)
                    elif name in self.latent and set(self.axes.get(outcome, ())) <= set(self.axes.get(name, ())):
                        noise.add(name)
        return noise

    @cached_property
    def row_plates(self) -> set[Plate]:
        """The plates along which something was observed."""
        return {plate for name in (*self.observed, *self.outcomes) for plate in self.axes.get(name, ())}

    @cached_property
    def sample_plates(self) -> set[Plate]:
        """Those of them along which it was drawn one by one, unlike the categories of a multinomial."""
        plates: set[Plate] = set()
        for name in (*self.observed, *self.outcomes):
            node = self.graph.nodes[name]
            is_process = any(isinstance(part, ir.Dist) and part.family.name == "MvNormal" for part in walk(node.expr))
            plates.update(self.axes.get(name, ())[: None if is_process and not node.plates else len(node.plates)])
        return plates

    def reader_of_whole(self, plate: Plate) -> str | None:
        """A name that the evidence rests on, and that would mean something else if a plate had more labels."""
        for name in sorted(self.needed_by(relevant(self.graph, self.evidence))):
            node = self.graph.nodes[name]
            is_joint = (node.ordered or node.field or node.layout) and name in self.latent and name in plate.along
            if is_joint or _reads_as_a_whole(node, plate):
                return name
        return None

    def needed_by(self, names: Iterable[str], stop: Collection[str] = ()) -> set[str]:
        """Some names and all that they rest on, constants included, but not what those in `stop` rest on."""
        needed: set[str] = set()
        stack = [*names, *self._in_declarations]
        while stack:
            name = stack.pop()
            if name in needed:
                continue
            node = self.graph.nodes.get(name)
            if node is None:
                continue
            needed.add(name)
            if name in stop:
                continue
            stack += node.parents
            stack += self.outline.parents.get(name, ())
            if node.field and node.field.names[0] not in needed:
                stack.append(node.field.names[0])
            elif node.field and name == node.field.names[0]:
                stack += node.field.names
                stack += mentions(*self.potentials_of(node.field.names))
        return needed

    @cached_property
    def _in_declarations(self) -> set[str]:
        return mentions(*self.outline.of_kind(t.Plates), *self.outline.of_kind(t.DomainDef))

    def potentials_of(self, variables: Iterable[str]) -> list[t.Potential]:
        """The `factor` and `require` lines that read some `var`s."""
        variables = set(variables)
        readers = self.outline.descendants(variables, stop=set(self.outline.random) - variables)
        return [line for line in self.outline.potentials if mentions(line) & readers]


def explains(graph: Graph, node: Node, values: np.ndarray) -> bool:
    """Whether a node has a value in some cell that is drawn. One that no line defines, or that is sure, is an input."""
    is_drawn = defined_cells(graph, node)
    sure = sure_cells(graph, node)
    if sure is not None:
        is_drawn = is_drawn & np.isnan(sure)
    return bool(np.any(~np.isnan(values) & is_drawn))


def _reads_as_a_whole(node: Node, plate: Plate) -> bool:
    """A normal vector does not count, if each entry of its mean and its covariance rests on its own rows alone."""
    over_plate = set()
    of_normals: set[ir.Expr] = set()
    for part in walk(node.expr):
        if isinstance(part, ir.Dist) and part.family.name == "MvNormal":
            of_normals.update(part.args)
        if any(shown_domain(index) is plate.domain for index in part.binds):
            over_plate.add(part)
    return not over_plate <= of_normals
