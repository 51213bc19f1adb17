"""The likelihood of a log-linear field whose graph is a forest, and the search for its peak under a penalty.

The log likelihood is log Z with the observed cells held, less log Z with them free. Its gradient is likewise the
features' counts less their expected counts.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from ppl.errors import TooLarge, Unsupported
from ppl.infer.problem import defined_cells
from ppl.ir import expr as ir
from ppl.ir.graph import Field
from ppl.ir.inlining import Inliner
from ppl.learning.parameters.fields.log_linear.features import Placed, features_of
from ppl.learning.parameters.fields.log_linear.forest import (
    Forest,
    LogTables,
    by_logarithms,
    by_probabilities,
    forest_of,
)
from ppl.learning.parameters.fields.log_linear.terms import Numbering, Occurrences, Term, occurrences, terms_of
from ppl.learning.parameters.groups import Group
from ppl.learning.parameters.likelihood import Likelihood
from ppl.learning.parameters.records import Estimate, Options, Parameter, Values
from ppl.optimise.concave import Penalty, concave_ascent, inner
from ppl.optimise.hessian import MOST_CONJUGATED

_LANES = 4  # the states are padded to a multiple of this
_COPIES_OF_TABLES = 6  # that one evaluation holds
_SHARE_OF_CURVATURE = 0.1  # at uniform states, that is left near the peak, where most cells are nearly certain


class LogLinearLikelihood(Likelihood):
    """Making it raises `Unsupported` for a group of any other kind, and for data with a fault."""

    def __init__(self, group: Group) -> None:
        self.group = group
        field = _only_field(group)
        self._variables = Numbering([group.members[name] for name in field.names])
        self._weights = Numbering([parameter.node for parameter in group.parameters.values()])
        self._lower(self._terms(field))
        #: With every cell observed, the first log Z is linear in the weights: this constant, and these counts.
        self._observed: tuple[float, np.ndarray] | None = None
        at_zero = self._log_z(np.zeros(np.count_nonzero(self._is_read)), self._held)
        if not math.isfinite(at_zero[0]):
            raise Unsupported("the field rules the data out")
        if not group.hidden:
            self._observed = at_zero

    def _terms(self, field: Field) -> list[Term]:
        group = self.group
        inliner = Inliner(group.whole.graph, group.computed)
        terms: list[Term] = []
        for potential in field.potentials:
            expr = inliner(potential.expr)
            if not expr.names <= {*group.arrays, *group.parameters, *field.names}:
                raise Unsupported("a potential reads a recurrence")
            terms += terms_of(potential._replace(expr=expr), self._variables, self._weights)
        if _are_copies_alike(field, terms):
            raise Unsupported("all copies of the field have one Z, which the eliminator finds only once")
        return terms

    def _lower(self, terms: Sequence[Term]) -> None:
        """Find the forest, and the features of its nodes and edges. Loops are found before the larger work is done."""
        memory = self.group.whole.memory
        is_defined = self._by_cell(lambda node: defined_cells(self.group.whole.graph, node))

        def reading(cells: int) -> list[Occurrences]:
            listed = [occurrences(term, self.group.arrays, memory) for term in terms if len(term.cells) == cells]
            if not all(is_defined[term.cells].all() for term in listed):
                raise Unsupported("a potential reads a cell that no `var` line covers")
            return listed

        pairs = reading(2)
        forest = forest_of(is_defined, np.hstack([np.zeros((2, 0), np.intp), *[term.cells for term in pairs]]))
        singles = reading(1)
        reading(0)  # these cancel with Z, unless they have a fault
        self._mark_states(forest)
        count, width = self._free.shape

        on_edges = [placed for term in pairs for placed in _from_child_to_parent(term, forest)]
        edges, self._edge_tables = features_of(on_edges, count, (width, width), self._weights.size).shared()
        if 8 * _COPIES_OF_TABLES * (count * width + math.prod(edges.shape)) > memory:
            raise TooLarge("the tables of the field do not fit in memory")
        on_nodes = [Placed(term, forest.nodes[term.cells[0]]) for term in singles]
        nodes = features_of(on_nodes, count, (width,), self._weights.size)

        #: Which weights have a feature that is on. The search is among these alone.
        self._is_read = np.zeros(self._weights.size, bool)
        self._is_read[nodes.patterns.indices] = True
        self._is_read[edges.patterns.indices] = True
        self._forest = forest
        self._nodes = nodes.restricted(self._is_read)
        self._edges = edges.restricted(self._is_read)

    def _by_cell(self, of_node: Callable[[Any], Any]) -> np.ndarray:
        return self._variables.flatten({name: of_node(node) for name, node in self._variables.nodes.items()})

    def _mark_states(self, forest: Forest) -> None:
        """Make log tables that rule out the states that a node lacks, and those too that disagree with the data."""
        observed = self.group.whole.evidence.values
        cells = np.argsort(forest.nodes)[-len(forest.parents) :]
        size = self._by_cell(lambda node: node.domain.size)[cells, None]
        state = self._by_cell(lambda node: node.domain.find(observed.get(node.name, np.nan)))[cells, None]
        self._states = int(size.max())
        states = np.arange(_LANES * math.ceil(self._states / _LANES))
        self._free = np.where(states < size, 0.0, -np.inf)
        self._held = np.where((state < 0) | (states == state), self._free, -np.inf)

    def _log_z(self, weights: np.ndarray, allowed: np.ndarray) -> tuple[float, np.ndarray]:
        """Give the log of the sum over the allowed states, and the features' expected counts among those."""

        def tables() -> LogTables:
            of_edges = self._edges.tables(weights, np.zeros(self._edges.shape))
            return LogTables(self._nodes.tables(weights, allowed), of_edges, self._edge_tables)

        with np.errstate(all="ignore"):
            marginals = by_probabilities(self._forest, tables()) or by_logarithms(self._forest, tables())
            return marginals.log_z, self._nodes.counts(marginals.of_nodes) + self._edges.counts(marginals.of_edges)

    def _of_read_weights(self, weights: np.ndarray) -> tuple[float, np.ndarray]:
        if self._observed is None:
            score, counts = self._log_z(weights, self._held)
        else:
            constant, counts = self._observed
            score = constant + inner(counts, weights)
        log_z, expected = self._log_z(weights, self._free)
        return score - log_z, counts - expected

    def _with_unread_zero(self, of_read: np.ndarray) -> Values:
        vector = np.zeros(self._weights.size)
        vector[self._is_read] = of_read
        return self._weights.unflatten(vector)

    def __call__(self, values: Values) -> tuple[float, Values]:
        log_likelihood, gradient = self._of_read_weights(self._weights.flatten(values)[self._is_read])
        return log_likelihood, self._with_unread_zero(gradient)

    def penalised_peak(self, options: Options) -> Estimate | None:
        """Climb straight to the peak, if nothing is hidden and each weight has a penalty. Otherwise give None.

        The weights whose features are never on are then 0. With few weights, a search that measures the Hessian can be
        afforded, so None is also given unless this one is sure not to have stalled on badly scaled inputs.
        """
        parameters = self.group.parameters
        if self.group.hidden or not all(parameter.l1 or parameter.l2 for parameter in parameters.values()):
            return None

        def by_weight(of_parameter: Callable[[Parameter], Any]) -> np.ndarray:
            arrays = {name: of_parameter(parameter) for name, parameter in parameters.items()}
            return self._weights.flatten(arrays)[self._is_read].astype(float)

        def report(iteration: int, objective: float) -> None:
            options.report(f"L-BFGS, objective {objective:,.4f}", iteration / (iteration + 100))

        start = by_weight(lambda parameter: 0.0 if parameter.value is None else parameter.value)
        l1 = by_weight(lambda parameter: parameter.l1)
        penalty = Penalty(l1 if l1.any() else None, by_weight(lambda parameter: parameter.l2))
        end = concave_ascent(
            self._of_read_weights, start, penalty, self._curvatures(), options.max_iterations, options.tolerance, report
        )
        if end.has_settled and not end.is_near_peak and self.group.freedom <= MOST_CONJUGATED:
            return None
        values = self._with_unread_zero(end.point)
        held_at_zero = sum(np.count_nonzero(values[name] == 0) for name in parameters if parameters[name].l1)
        return Estimate(
            method="exact likelihood by L-BFGS",
            values=values,
            log_likelihood=end.history[-1] + penalty.at(end.point),
            history=end.history,
            converged=end.has_settled,
            freedom=self.group.freedom - int(held_at_zero),
        )

    def _curvatures(self) -> np.ndarray:
        """Guess the diagonal of minus the Hessian, from the features' mean squares under uniform states."""
        edge_uses = np.bincount(self._edge_tables) / self._states**2
        node_uses = np.full(len(self._free), 1 / self._states)
        return _SHARE_OF_CURVATURE * (self._nodes.squares(node_uses) + self._edges.squares(edge_uses))


def _only_field(group: Group) -> Field:
    """Give the field of a group that has no other random line, and whose `var`s are finite and nowhere fixed."""
    field = group.fields[0]
    is_alone = group.members.keys() - group.computed.keys() == set(field.names)
    if not is_alone or group.events or group.censored or not set(field.names).issuperset(group.hidden):
        raise Unsupported("the likelihood has more than a field")
    for name in field.names:
        node = group.members[name]
        if node.domain is None or not isinstance(node.body, ir.Dist) or node.body.truncated:
            raise Unsupported(f"the cells of `{name}` do not all have the same finite domain")
    return field


def _are_copies_alike(field: Field, terms: Sequence[Term]) -> bool:
    """Tell whether a field has several copies, and no term reads which of them it is in."""
    plates = {plate for plate in field.plates if plate.size > 1}
    parts = [part for term in terms for part in (term.value, term.coefficient, term.weight) if part is not None]
    return bool(plates) and all(part.free.isdisjoint(plates) for part in parts)


def _from_child_to_parent(term: Occurrences, forest: Forest) -> Iterator[Placed]:
    """Put each occurrence of a term of two cells in the table of the child, whose states are that table's rows."""
    first, second = forest.nodes[term.cells]
    for child, parent, axes in ((first, second, (0, 1, 2)), (second, first, (0, 2, 1))):
        chosen = child > parent
        if chosen.any():
            turned = Occurrences(
                cells=term.cells[:, chosen],
                values=term.values[chosen],
                patterns=term.patterns[chosen],
                coefficients=term.coefficients.transpose(axes),
                weights=None if term.weights is None else term.weights.transpose(axes),
            )
            yield Placed(turned, child[chosen])
