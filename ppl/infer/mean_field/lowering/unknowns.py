"""The unknowns that q is over, the family of each, and which of their cells the evidence bears on.

A cell that nothing observed lies below is *barren*. It sums to 1 in the posterior, but as a factor of q it would pass
for data and make its parents too sure. So it is left out, and is drawn given its parents afterwards.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from ppl.distributions.continuous import NORMAL
from ppl.distributions.family import Family
from ppl.errors import TooLarge, Unsupported, as_written, show_bytes
from ppl.infer.hidden import Hidden
from ppl.infer.log_joint import seen
from ppl.infer.mean_field.suitability import factor_family, is_sure
from ppl.infer.problem import Problem, unknowns_read
from ppl.ir import expr as ir
from ppl.ir.branching import branches, guarded_branches, map_branches
from ppl.ir.evaluate import Scope, as_positions
from ppl.ir.expr import Expr, Index
from ppl.ir.faults import checked
from ppl.ir.graph import Node
from ppl.ir.traversal import walk

USE_A_SAMPLER = 'use the method "auto", or a sampler'
#: Barren cells are peeled off a layer at a time, and a tail of a chain that is longer than this keeps its first cells.
_MOST_LAYERS = 500


class Unknown(NamedTuple):
    """A node that has a factor. Its masks run over its plates."""

    node: Node
    #: The family of its factor, unless it is finite.
    family: Family | None
    #: Its observed and its sure values, with NaN in the other cells.
    observed: np.ndarray
    #: The cells that have a factor.
    is_free: np.ndarray
    is_barren: np.ndarray
    #: The cells of a continuous unknown to which a line or `do` gives a known value.
    is_sure: np.ndarray


class Unknowns:
    """All that the lowering of each line needs to know of the model."""

    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        self.hidden = Hidden(problem.graph, problem.evidence)
        _refuse_unusual_evidence(problem, self.hidden)
        families = {name: _family(problem, node) for name, node in self.hidden.nodes.items()}
        observed = {}
        for name, node in self.hidden.nodes.items():
            observed[name] = np.broadcast_to(problem.evidence.values.get(name, np.nan), node.shape)
        #: The known values. An unknown cell reads as a fault.
        self.arrays: dict[str, Any] = self.hidden.arrays | observed
        self._is_sure = {
            name: np.zeros(node.shape[: len(node.plates)], bool) for name, node in self.hidden.nodes.items()
        }
        for name, node in self.hidden.nodes.items():
            if families[name] is not None and any(map(is_sure, branches(node.expr))):
                sure = self._sure_values(node)
                self._is_sure[name] = _has_value(node, sure)
                observed[name] = self.arrays[name] = np.where(np.isnan(sure), observed[name], sure)

        is_open = {name: self._open_cells(node) for name, node in self.hidden.nodes.items()}
        is_barren = _barren_cells(self, is_open)
        self.by_name: dict[str, Unknown] = {}
        for name, node in self.hidden.nodes.items():
            is_free = is_open[name] & ~is_barren[name]
            self.by_name[name] = Unknown(
                node, families[name], observed[name], is_free, is_barren[name], self._is_sure[name]
            )
        self.finite = frozenset(name for name, family in families.items() if family is None)
        self.normal = frozenset(name for name, family in families.items() if family is NORMAL)
        self.continuous = frozenset(families) - self.finite
        #: About how much memory what has been lowered so far takes.
        self.bytes = 0.0

    def reserve(self, numbers: float, what: str, span: Any) -> None:
        """Count some numbers that are about to be allocated, and refuse them if they pass the budget."""
        self.bytes += 8 * numbers
        if self.bytes > self.problem.memory:
            need = f"about {show_bytes(self.bytes)} or more, past the budget of {show_bytes(self.problem.memory)}"
            raise TooLarge(f"with {what}, mean field needs {need}", span, "raise `memory`")

    def counted_cells(self, node: Node) -> np.ndarray:
        """Mark the cells of a node's plates whose densities are part of the log joint, if none is barren."""
        is_defined = Scope(self.arrays).over(node.plates).full(node.defined) == 1
        if node.name in self.hidden.nodes:
            return is_defined & ~self._is_sure[node.name]
        return is_defined & _has_value(node, self.arrays[seen(node.name)])

    def _sure_values(self, node: Node) -> np.ndarray:
        """Give the values of the cells that are not drawn, with NaN in the others."""
        elements = node.axes[len(node.plates) :]

        def value(branch: Expr) -> Expr:
            if not is_sure(branch):
                return ir.ZERO
            return branch[elements] if isinstance(branch, ir.Array) else branch

        body = node.body or ir.FAULT
        scope = Scope(self.arrays).over(node.axes)
        applies = node.defined & map_branches(body, lambda branch: ir.TRUE if is_sure(branch) else ir.FALSE)
        values = checked(ir.select(applies, map_branches(body, value), 0), scope, self.problem.graph.nodes, node.span)
        return np.where(scope.full(applies) == 1, values, np.nan)

    def _open_cells(self, node: Node) -> np.ndarray:
        return np.asarray(self.counted_cells(node) & ~_has_value(node, self.arrays[node.name]))


def _has_value(node: Node, values: np.ndarray) -> np.ndarray:
    return ~np.isnan(values).any(axis=tuple(range(len(node.plates), len(node.axes))))


def _refuse_unusual_evidence(problem: Problem, hidden: Hidden) -> None:
    for node in hidden.counted:
        name = as_written(node.name)
        if node.name in problem.evidence.bounds:
            raise Unsupported(f"mean field cannot take the bounds on `{name}`", node.span, USE_A_SAMPLER)
        if node.ordered:
            hint = "leave `ordered` out, since mean field keeps to one numbering of the components by itself"
            raise Unsupported(f"mean field cannot keep the elements of `{name}` in order", node.span, hint)
        if hidden.is_partly_observed(node):
            raise Unsupported(
                f"a vector of `{name}` is observed in part, which mean field cannot take", node.span, USE_A_SAMPLER
            )


def _family(problem: Problem, node: Node) -> Family | None:
    if node.domain is not None and not node.event_rank:
        return None
    family = factor_family(problem, node)
    if family is None and not node.discrete:
        _refuse_computed_cells(problem, node)
    if family is None:
        message = f"mean field needs finite or conjugate unknowns, and `{as_written(node.name)}` is neither"
        priors = "Normal, MvNormal, Gamma, InverseGamma, Beta, Dirichlet, Wishart or InverseWishart"
        hint = "give it a finite type, such as `0..100`" if node.discrete else f"give it a whole {priors} prior"
        raise Unsupported(message, node.span, f"{hint}; or {USE_A_SAMPLER}")
    return family


def _refuse_computed_cells(problem: Problem, node: Node) -> None:
    for guard, branch in guarded_branches(node.body or ir.FAULT):
        unknown = unknowns_read(problem, guard.names | branch.names) if is_sure(branch) else set()
        if unknown and node.role == "random":
            cells = f"`{as_written(node.name)}` has cells that are set and not drawn"
            message = f"{cells}, and mean field needs their values, which depend on `{as_written(min(unknown))}`"
            raise Unsupported(message, node.span, USE_A_SAMPLER)


def _barren_cells(unknowns: Unknowns, is_open: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Take away the open cells that nothing reads, until none is left. One with known parents may as well stay."""
    hidden = unknowns.hidden
    is_barren = {name: np.zeros(cells.shape, bool) for name, cells in is_open.items()}
    candidates = [name for name, node in hidden.nodes.items() if not node.parents.isdisjoint(hidden.nodes)]
    counted = {node.name: unknowns.counted_cells(node) for node in hidden.counted}
    events = [term for term in hidden.observations if term.owner is None]
    for _ in range(_MOST_LAYERS):
        is_read = {name: np.zeros(is_open[name].shape, bool) for name in candidates}
        for node in hidden.counted:
            is_live = counted[node.name] & ~is_barren.get(node.name, np.False_)
            _mark_reads(unknowns, node.expr, node.plates, is_live, is_read)
        for term in events:
            _mark_reads(unknowns, term.expr, term.plates, np.True_, is_read)

        unread = {name: np.asarray(is_open[name] & ~is_read[name]) for name in candidates}
        if all(np.array_equal(unread[name], is_barren[name]) for name in candidates):
            break
        is_barren |= unread
    return is_barren


def _mark_reads(
    unknowns: Unknowns, expr: Expr, plates: tuple[Index, ...], is_live: Any, is_read: Mapping[str, np.ndarray]
) -> None:
    """Mark the cells that an expression may read in some live rows. An unknown subscript may read its whole axis."""
    if expr.names.isdisjoint(is_read):
        return
    scope = Scope(unknowns.arrays).over(plates)
    for read in walk(expr):
        if not isinstance(read, ir.Read) or read.name not in is_read:
            continue
        positions = {}
        is_counted = np.broadcast_to(is_live, scope.shape)
        for axis, subscript in enumerate(read.args[: is_read[read.name].ndim]):
            if subscript.free.issubset(plates) and subscript.names.isdisjoint(unknowns.hidden.nodes):
                positions[axis] = scope.full(subscript)
                is_counted = is_counted & ~np.isnan(positions[axis])
        cells: list[Any] = [slice(None)] * is_read[read.name].ndim
        for axis, values in positions.items():
            cells[axis] = as_positions(values[is_counted])
        if is_counted.any():
            is_read[read.name][tuple(cells)] = True
