"""Work out the tables of a network's factors, reduced to the evidence. Like factors are evaluated together."""

from __future__ import annotations

import math
from collections import ChainMap, defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from ppl.infer.elimination.textbook.variable_elimination import Factor
from ppl.ir import expr as ir
from ppl.ir.evaluate import Scope
from ppl.ir.evidence import bound_arrays
from ppl.ir.traversal import replace_reads
from ppl.working.network import Line, Network, Term, is_finite
from ppl.working.sheet import NoWorking

MOST_ENTRIES = 5_000_000  # of all the factors, and again of all the products
_MOST_AXES = 24


def require_room(network: Network, scopes: Iterable[Iterable[int]]) -> None:
    """Refuse to make tables over some scopes if they are too large. It stops at the first that is one too many."""
    total = 0
    for scope in scopes:
        sizes = [network.domain(variable).size for variable in scope]
        total += math.prod(sizes)
        if total > MOST_ENTRIES or len(sizes) > _MOST_AXES:
            message = f"its tables would have more than {MOST_ENTRIES:,} entries, too many to write out"
            raise NoWorking(message, hint="try another order, or a smaller model")


def tabulate(network: Network, lines: Sequence[Line]) -> dict[Line, Factor]:
    """The factor of each line that says anything."""
    scopes = {line: network.unknowns(line.cells) for line in lines}
    require_room(network, scopes.values())
    alike = defaultdict(list)
    for line, scope in scopes.items():
        names = tuple(network.variables[variable].node.name for variable in scope)
        for term, place in line.terms:
            alike[term, names].append((line, place))

    logs: dict[Line, Any] = dict.fromkeys(lines, 0.0)
    for (term, _), members in alike.items():
        places = [place for _, place in members]
        tables = _log_tables(network, term, places, [scopes[line] for line, _ in members])
        for (line, _), log_table in zip(members, tables, strict=True):
            logs[line] = logs[line] + log_table
    return _without_idle({line: Factor(scopes[line], _weights(line, logs[line])) for line in lines})


def _log_tables(network: Network, term: Term, places: Sequence[int], scopes: Sequence[Sequence[int]]) -> np.ndarray:
    """A term in some of its places, as (place, *scope). The scopes are over the same domains."""
    domains = [network.domain(variable) for variable in scopes[0]]
    shape = (len(places), *[domain.size for domain in domains])
    if math.prod(shape) > MOST_ENTRIES:
        raise NoWorking(f"one line of this model has more than {MOST_ENTRIES:,} terms, too many to write out")
    by_place = (-1, *[1] * len(domains))
    indexes = {}
    if term.plates:
        positions = np.unravel_index(places, [index.size for index in term.plates])
        indexes = {index: at.reshape(by_place) for index, at in zip(term.plates, positions, strict=True)}

    _, *labels = np.indices(shape, sparse=True)
    slots = []
    for axis, domain in enumerate(domains):
        variables = np.reshape([scope[axis] for scope in scopes], by_place)
        slots.append((variables, domain.values[labels[axis]]))
    arrays = ChainMap(bound_arrays(network.evidence.bounds), network.graph.constants)  # type: ignore[arg-type]
    return Scope(arrays, indexes, shape, slots).full(_enumerated(network, term.expr))


def _enumerated(network: Network, expr: ir.Expr) -> ir.Expr:
    """The expression in which a variable of the table takes each of its values, and any other its observed one."""

    def value(read: ir.Read) -> ir.Expr:
        node = network.graph.nodes[read.name]
        known = np.broadcast_to(network.evidence.values.get(read.name, np.nan), node.shape)
        if not is_finite(node):
            return ir.Lookup(known, read.args)
        assert node.domain is not None
        # An unknown that is not in the table is read only beside a zero, so any of its values will do.
        known = np.where(np.isnan(known), node.domain.values[0], known)
        number = ir.Lookup(network.cells.numbers[read.name], read.args)
        variable = ir.Variable([number], (len(network.variables),), 0)
        return ir.select(ir.apply("missing", variable), ir.Lookup(known, read.args), variable)

    return replace_reads(expr, network.cells.numbers, value)


def _weights(line: Line, logs: np.ndarray) -> np.ndarray:
    """An entry that cannot be computed is one that cannot occur, or the question would have been refused."""
    logs = np.where(np.isnan(logs), -np.inf, logs)
    if line.kind == "support":
        return np.asarray(logs > -np.inf, dtype=float)
    return np.asarray(np.exp(logs))


def _without_idle(factors: dict[Line, Factor]) -> dict[Line, Factor]:
    """Drop the factors of 1 that the text does not show, unless one is all that holds some variable."""
    held = {variable for line, factor in factors.items() if line.kind != "support" for variable in factor.scope}

    def is_idle(line: Line, factor: Factor) -> bool:
        is_unwritten = line.kind == "support" or not line.cells
        return is_unwritten and held.issuperset(factor.scope) and bool(np.all(factor.values == 1))

    return {line: factor for line, factor in factors.items() if not is_idle(line, factor)}
