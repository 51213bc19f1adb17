"""Read the potentials of a log-linear field into lists of the places where each of their terms is on.

In `value[e] * W[feature[e], y[word[e]]]`, the data says which cell of `y` a row is about, and gives it a value. What is
left, `W[feature[e], k]` for each state k, depends on the row only through `feature[e]`. That is the row's *pattern*,
which is worked out once for all the rows that share it.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from ppl.errors import TooLarge, Unsupported
from ppl.infer.elimination.statistics import in_blocks
from ppl.infer.rewriting.affine import affine
from ppl.ir import expr as ir
from ppl.ir.branching import conjuncts
from ppl.ir.evaluate import Scope
from ppl.ir.expr import Expr, Index
from ppl.ir.graph import Event, Node
from ppl.ir.inlining import signature
from ppl.ir.ops import number
from ppl.ir.traversal import memoised, replace_reads

_BYTES_PER_ENTRY = 64  # of an occurrence, or of one state of a pattern, while the matrices are built


class Numbering:
    """Numbers the cells of some nodes, one node after another."""

    def __init__(self, nodes: Sequence[Node]) -> None:
        self.nodes = {node.name: node for node in nodes}
        self.parts: dict[str, slice] = {}
        self.size = 0
        for node in nodes:
            first = self.size
            self.size += math.prod(node.shape)
            self.parts[node.name] = slice(first, self.size)

    def number(self, read: ir.Read) -> Expr:
        return ir.flat_position(read.args, self.nodes[read.name].shape) + self.parts[read.name].start

    def flatten(self, arrays: Mapping[str, np.ndarray | float]) -> np.ndarray:
        return np.concatenate([np.broadcast_to(arrays[name], node.shape).ravel() for name, node in self.nodes.items()])

    def unflatten(self, vector: np.ndarray) -> dict[str, np.ndarray]:
        return {name: vector[self.parts[name]].reshape(node.shape) for name, node in self.nodes.items()}


class Term(NamedTuple):
    """In each cell of `plates`, `value * coefficient` times one weight is added to the log potential."""

    plates: tuple[Index, ...]
    #: The number of each cell of a `var` that it reads, and the index that stands for that cell's state.
    cells: tuple[Expr, ...]
    states: tuple[Index, ...]
    #: This reads only data, and the two after it may read the states too.
    value: Expr
    coefficient: Expr
    #: The number of the weight, or None for a part of the potential that reads no parameter.
    weight: Expr | None


class Occurrences(NamedTuple):
    """The places where a term is on."""

    #: By the term's reads and by occurrence.
    cells: np.ndarray
    #: For each occurrence, its value and the number of its pattern.
    values: np.ndarray
    patterns: np.ndarray
    #: By pattern, and then by the state of each cell.
    coefficients: np.ndarray
    weights: np.ndarray | None


def terms_of(potential: Event, variables: Numbering, weights: Numbering) -> Iterator[Term]:
    """Split a potential into a term for each read of a parameter, and one for the rest."""
    log_potential = potential.expr if potential.soft else ir.log_indicator(potential.expr)
    form = affine(log_potential, weights.nodes)
    if not ir.is_const(form.offset, 0):
        states = _States(variables)
        offset = states.put_in(form.offset)
        yield states.term(potential.plates, ir.select(potential.guard, 1.0, 0.0), offset, None)
    for summand in form.terms:
        states = _States(variables)
        weight = states.put_in(weights.number(summand.read))
        guard = states.put_in(potential.guard & summand.guard)
        value, coefficient = states.separate(guard, states.put_in(summand.coefficient))
        yield states.term((*potential.plates, *summand.over), value, coefficient, weight)


class _States:
    """Gives each cell of a `var` that one term reads an index over its states."""

    def __init__(self, variables: Numbering) -> None:
        self._variables = variables
        self._cells: list[Expr] = []
        self._indexes: dict[object, Index] = {}

    def put_in(self, expr: Expr) -> Expr:
        return replace_reads(expr, self._variables.nodes, self._value)

    def _value(self, read: ir.Read) -> Expr:
        domain = self._variables.nodes[read.name].domain
        assert domain is not None
        key = signature(read)
        if key not in self._indexes:
            self._indexes[key] = Index("_", domain)
            self._cells.append(self._variables.number(read))
        return ir.value_at(domain, self._indexes[key])

    def separate(self, guard: Expr, product: Expr) -> tuple[Expr, Expr]:
        """Split a guarded product into the factor that reads no state, and the other."""
        factors = product.args if isinstance(product, ir.Apply) and product.op == "mul" else (product,)
        states = set(self._indexes.values())

        def side(is_data: bool) -> Expr:
            conditions = [test for test in conjuncts(guard) if test.free.isdisjoint(states) == is_data]
            chosen = [factor for factor in factors if factor.free.isdisjoint(states) == is_data]
            return ir.select(ir.apply("and", *conditions), ir.apply("mul", *chosen), 0.0)

        return side(is_data=True), side(is_data=False)

    def term(self, plates: Sequence[Index], value: Expr, coefficient: Expr, weight: Expr | None) -> Term:
        if len(self._cells) > 2 or not all(cell.free <= set(plates) for cell in self._cells):
            raise Unsupported("a term does not read one or two cells that the data picks")
        plates = plates or [ir.counter(1)]
        return Term(tuple(plates), tuple(self._cells), tuple(self._indexes.values()), value, coefficient, weight)


def occurrences(term: Term, arrays: Mapping[str, np.ndarray], memory: float) -> Occurrences:
    """Evaluate a term on the data. Any fault is left for the general path to explain."""
    parts = [term.coefficient] if term.weight is None else [term.coefficient, term.weight]
    keys = _data_in(parts, term.plates)
    values, cells, *key_columns = _where_on(term, keys, arrays, memory)
    patterns, examples = distinct_rows(key_columns, len(values))

    pattern = ir.counter(len(examples))
    scope = Scope(arrays).over([pattern, *term.states])
    _require_room(math.prod(scope.shape), memory)
    by_pattern = {
        key: ir.lookup(number(column[examples]), pattern) for key, column in zip(keys, key_columns, strict=True)
    }
    coefficients = scope.full(_replaced(term.coefficient, by_pattern)).astype(float)
    if term.weight is None:
        _require_finite(np.maximum(coefficients, 0))  # minus infinity rules a state out
        return Occurrences(cells, values, patterns, coefficients, None)
    weights = np.where(coefficients == 0, 0, scope.full(_replaced(term.weight, by_pattern)))
    _require_finite(coefficients, weights)
    return Occurrences(cells, values, patterns, coefficients, weights.astype(np.intp))


def _where_on(term: Term, keys: Sequence[Expr], arrays: Mapping[str, np.ndarray], memory: float) -> list[np.ndarray]:
    """List the term's value, the cells that it reads and each of some keys, wherever that value is not zero."""
    blocks = []
    count = 0
    for scope in in_blocks(arrays, term.plates, length=8):
        values = scope.full(term.value)
        on = np.unravel_index(np.flatnonzero(values != 0), scope.shape)
        values = values[on].astype(float)
        count += len(values)
        _require_room(count, memory)
        there = scope.where(on)
        cells = np.reshape([there.full(cell) for cell in term.cells], (len(term.cells), len(values)))
        _require_finite(values, cells)
        blocks.append([values, cells.astype(np.int32), *[_narrowed(there.full(key)) for key in keys]])
    return [np.concatenate(column, axis=-1) for column in zip(*blocks, strict=True)]


def _narrowed(column: np.ndarray) -> np.ndarray:
    """Keep whole numbers in half the room, if they fit."""
    if column.dtype.kind == "i" and np.abs(column).max(initial=0) < 2**31:
        return column.astype(np.int32)
    return column


def _data_in(exprs: Sequence[Expr], plates: Sequence[Index]) -> list[Expr]:
    """Find the largest parts of some expressions that differ along the plates, and with nothing else."""

    def is_data(part: Expr) -> bool:
        return part.free.issubset(plates) and not isinstance(part, ir.Array | ir.Dist)

    mixed = [part for expr in exprs for part in ir.leaves_first(expr, lambda part: not is_data(part))]
    candidates = [*exprs, *[arg for part in mixed for arg in part.args]]
    return list(dict.fromkeys(part for part in candidates if part.free and is_data(part)))


def _replaced(expr: Expr, replacements: Mapping[Expr, Expr]) -> Expr:
    @memoised
    def visit(part: Expr) -> Expr:
        if part in replacements:
            return replacements[part]
        return part.with_args([visit(arg) for arg in part.args]) if part.args else part

    return visit(expr)


def distinct_rows(columns: Sequence[np.ndarray], count: int) -> tuple[np.ndarray, np.ndarray]:
    """Number the distinct rows of a table. Give each row's number, and a row that has each number."""
    numbers = np.zeros(count, np.int32)
    for n, column in enumerate(columns):
        ranks = _ranks(column)
        numbers = _ranks(numbers.astype(np.int64) * count + ranks) if n else ranks
    examples = np.zeros(numbers.max(initial=-1) + 1, np.intp)
    examples[numbers] = np.arange(count, dtype=np.int32)
    return numbers, examples


def _ranks(column: np.ndarray) -> np.ndarray:
    """Give the place of each number among the distinct ones."""
    return np.searchsorted(np.unique(column), column).astype(np.int32)


def _require_finite(*arrays: np.ndarray) -> None:
    if not all(np.isfinite(array).all() for array in arrays):
        raise Unsupported("a potential is not a number")


def _require_room(entries: int, memory: float) -> None:
    if _BYTES_PER_ENTRY * entries > memory:
        raise TooLarge("the features that are on do not fit in memory")
