"""Join a model's `observe` lines with its data, and refuse whatever says two things of one cell."""

from __future__ import annotations

import math
from collections.abc import Container, Iterable, Mapping, Sequence

import numpy as np

from ppl.elaborate.binding.alignment import outside_sequence
from ppl.errors import DataError, ImpossibleEvidence, ModelError, plural
from ppl.ir import expr as ir
from ppl.ir.branching import select_known
from ppl.ir.domain import Domain
from ppl.ir.evaluate import Scope
from ppl.ir.evidence import Comparison, comparisons
from ppl.ir.faults import first_cell
from ppl.ir.graph import Event, Evidence, Graph, Node
from ppl.ir.placeholders import decide

#: For each variable its values, with NaN in the cells that have none.
Arrays = Mapping[str, np.ndarray]


def join_evidence(
    graph: Graph, events: Sequence[Event], written: Evidence, data: Arrays, imposed: Arrays, withdrawn: Arrays
) -> Evidence:
    """The model's evidence: what its `observe` lines say, which is `written`, with the data laid over that.

    `imposed` has the values of interventions, and `withdrawn` masks of the cells whose written values no longer count.
    """
    if not data.keys().isdisjoint(graph.constants):
        data = {name: array for name, array in data.items() if name not in graph.constants}

    values = {}
    for name, array in written.values.items():
        values[name] = np.where(withdrawn.get(name, False), np.nan, array)
    for name, array in data.items():
        values[name] = _overlaid(values.get(name), array)
    if imposed:
        _refuse_observed_and_set(graph, values, imposed)
    for comparison in comparisons(graph, events, {*data, *imposed}) if events else ():
        _check_comparison(comparison, data, imposed)
    for name in graph.variables:
        sure = sure_cells(graph, graph.nodes[name])
        if sure is not None:
            values[name] = _overlaid(sure, values.get(name, sure))
    observed = {name: array[()] for name, array in values.items() if _has_a_value(array)}
    return Evidence(observed, written.bounds, written.events)


def _overlaid(below: np.ndarray | None, above: np.ndarray) -> np.ndarray:
    if below is None:
        return above
    return np.where(np.isnan(above), below, above)


def _has_a_value(array: np.ndarray) -> bool:
    """The first cell mostly tells. If not, no temporary array is made that is as large as the data."""
    return not math.isnan(array.item(0)) or not math.isnan(np.fmin.reduce(array, axis=None))


def sure_cells(graph: Graph, node: Node) -> np.ndarray | None:
    """The cells of a random variable that a line such as `x[0] = 0` fixes. Those count as observed."""
    if node.role != "random" or node.domain is not None or isinstance(node.expr, ir.Dist):
        return None

    def sure(expr: ir.Expr) -> ir.Expr:
        if isinstance(expr, ir.Select):
            return select_known(expr, graph.is_constant, sure, ir.FAULT)
        if isinstance(expr, ir.Dist) or not graph.is_constant(expr):
            return ir.FAULT
        if isinstance(expr, ir.Array):
            return expr[node.axes[len(node.plates) :]]
        return expr

    value = sure(node.expr)
    if value is ir.FAULT:
        return None
    return np.array(Scope(graph.constants).over(node.axes).full(value), dtype=float)


def constrained_names(written: Evidence) -> set[str]:
    """The variables whose data must be checked against the `observe` lines."""
    names = {*written.values, *written.bounds}
    for event in written.events:
        if event.guard is not ir.TRUE and not event.soft:
            names |= event.expr.names
    return names


# What cannot be observed


def check_observable(graph: Graph, data: Arrays, with_labels_checked: Container[str]) -> None:
    """Refuse data that its variable cannot have."""
    for name, values in data.items():
        node = graph.nodes[name]
        if name in graph.constants:
            decide(_require_equal, node, values, graph.constants[name])
        elif node.domain is not None and name not in with_labels_checked:
            decide(_require_possible, node, node.domain, values)


def _require_equal(node: Node, values: np.ndarray, constant: np.ndarray) -> None:
    if not np.all(np.isnan(values) | (values == constant)):
        hint = f"to let data replace it, write `data {node.name} = ...`"
        raise DataError(f"`{node.name}` is fixed by its line, and the data differs from that", node.span, hint)


def _require_possible(node: Node, domain: Domain, values: np.ndarray) -> None:
    is_outside = (domain.find(values) < 0) & ~np.isnan(values)
    if np.any(is_outside):
        cell = first_cell(is_outside, node.shape)
        message = f"`{node.show_cell(cell)}` cannot be {values[cell]:g}"
        raise ImpossibleEvidence(message, node.span, f"its values are {domain}")


def refuse_outside_sequences(graph: Graph, values: Arrays) -> None:
    for name, array in values.items():
        node = graph.nodes[name]
        if node.layout is None or node.layout.is_packed:  # in a lane, such a cell cannot even be named
            continue
        _, inside = node.layout.cells()
        is_outside = ~np.isnan(array)
        is_outside[inside] = False
        if is_outside.any():
            raise outside_sequence(node, first_cell(is_outside, node.shape))


def _refuse_observed_and_set(graph: Graph, values: Arrays, imposed: Arrays) -> None:
    """To drop the observation and keep its effects would pass those off as the effects of the intervention."""
    for name in sorted(values.keys() & imposed.keys()):
        is_both = ~np.isnan(values[name]) & ~np.isnan(imposed[name])
        if not is_both.any():
            continue
        node = graph.nodes[name]
        cell = node.show_cell(first_cell(is_both, node.shape))
        observed = [other for other, array in values.items() if _has_a_value(array)]
        hint = (
            f"to ask what setting it would do, first drop the observations: {withdrawal(observed)}; "
            f"if the rest was observed after it was set, drop its own alone: {withdrawal([name])}; "
            "if it was only observed, leave out the `do`"
        )
        raise ModelError(f"`{cell}` is observed, so it cannot also be set by `do`", node.span, hint)


def withdrawal(names: Iterable[str]) -> str:
    """For a hint: how to unbind some names, in Python and on the command line."""
    names = list(names)
    if all(name.isidentifier() for name in names):
        arguments = ", ".join(f"{name}=None" for name in names)
    else:
        arguments = repr(dict.fromkeys(names))
    options = " ".join(f"--given {name}=null" for name in names)
    return f"`given({arguments})` (`{options}`)"


# Values against an `observe` such as `T[i] >= c[i]`


def _check_comparison(comparison: Comparison, data: Arrays, imposed: Arrays) -> None:
    name = comparison.node.name
    # Given data takes the place of a value that is written out, as in `observe y[3] = 1`.
    is_default = comparison.op == "eq" and comparison.literal and comparison.event.guard is ir.TRUE
    if name in data and not is_default:
        _refuse_contradiction(comparison, data[name])
        _refuse_filled_limits(comparison, data[name])
    if name in imposed and comparison.op != "eq":
        _refuse_contradiction(comparison, imposed[name])


def _refuse_contradiction(comparison: Comparison, values: np.ndarray) -> None:
    compared = np.ravel(values)[comparison.cells]
    is_known = ~np.isnan(compared) & ~np.isnan(comparison.limits)
    is_wrong = is_known & ~comparison.holds(compared)
    if is_wrong.any():
        raise _filled_in(comparison, values, is_wrong, "which this `observe` rules out")


def _refuse_filled_limits(comparison: Comparison, values: np.ndarray) -> None:
    """Under `observe T[i] >= c[i] where censored[i]`, times that all equal their limits are no exact times."""
    if comparison.op != "le" or comparison.event.guard is ir.TRUE:
        return
    compared = np.ravel(values)[comparison.cells]
    is_filled = ~np.isnan(compared)
    if is_filled.any() and np.array_equal(compared[is_filled], comparison.limits[is_filled]):
        raise _filled_in(comparison, values, is_filled, "which is only the limit that this `observe` gives it")


def _filled_in(comparison: Comparison, values: np.ndarray, is_wrong: np.ndarray, why: str) -> DataError:
    node = comparison.node
    cells = np.unique(comparison.cells[is_wrong])
    first = np.unravel_index(cells[0], node.shape)
    value = node.show_value(float(values[first]))
    message = f"`{node.show_cell(first)}` is given the value {value}, {why}"
    if len(cells) > 1:
        message += f"; the same goes for {plural(len(cells) - 1, 'other cell')}"
    hint = (
        f"where the `observe` is all that is known, as in a censored row, leave `{node.name}` blank (None in Python); "
        "where the value is exact, keep the `observe` off that cell with `where`"
    )
    return DataError(message, comparison.event.span, hint)
