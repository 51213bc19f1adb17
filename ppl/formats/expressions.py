"""Write an expression of the IR back in the language, for one cell of its plates.

Inputs become the numbers that they hold, sums over plates are written out, and the cell `y[3]` becomes a name of its
own. The IR holds a label that is text as its position, so the expression that is written reads it as that too.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence, Set

import numpy as np

from ppl.elaborate.text.literals import label_literal
from ppl.elaborate.text.outline import ARRAY_TYPES
from ppl.errors import Span, Unsupported
from ppl.ir import expr as ir
from ppl.ir.evaluate import Scope
from ppl.ir.expr import Expr, Index
from ppl.ir.foreign import Foreign
from ppl.ir.graph import INNER_VALUE, Evidence, Graph, Node
from ppl.ir.layout import labels_at
from ppl.ir.ops import OPS
from ppl.syntax import tree as t

#: A position along each of some indexes.
Place = Mapping[Index, int]

_OPERATORS = {
    "add": "+", "sub": "-", "mul": "*", "div": "/", "mod": "%", "pow": "^", "and": "and", "or": "or", "xor": "xor",
    "eq": "==", "ne": "!=", "lt": "<", "le": "<=",
}  # fmt: skip
_COMPARING = ("eq", "ne", "lt", "le", "min", "max")
_NO_SYNTAX = ("student_cdf", "beta_cdf", "gamma_cdf", "gamma_ccdf", "log_fraction", "erfcx", "i0e", "atan2", "missing")


def places(indexes: Sequence[Index]) -> Iterator[Place]:
    """Every combination of positions along some indexes."""
    ranges = [range(index.size) for index in indexes]
    for positions in itertools.product(*ranges):
        yield dict(zip(indexes, positions, strict=True))


def unrolled_axes(node: Node) -> tuple[Index, ...]:
    """The axes along which each cell gets a name of its own. The rest hold together, as a simplex's does."""
    rank_of_type = 0 if node.field else ARRAY_TYPES.get(node.type, 0)
    whole = max(node.event_rank, node.ordered, rank_of_type)
    return node.axes[: len(node.axes) - whole]


def cell_name(node: Node, positions: Sequence[int]) -> str:
    """The name of a cell, such as `y[3]`. The fitted tables of `y` are `y.table`, `y.table1` and so on."""
    name, _, table_number = node.name.replace(INNER_VALUE, ".value").partition("`table")
    if table_number == "0":
        name += ".table"
    elif table_number:
        name += f".table{table_number}"
    if not positions:
        return name
    labels = labels_at(node.axes[: len(positions)], positions)
    return f"{name}[{', '.join(map(str, labels))}]"


class ExpressionWriter:
    """The expressions of a graph in which the `kept` nodes are read by name. All other nodes must be constants."""

    def __init__(self, graph: Graph, evidence: Evidence, kept: Set[str], span: Span) -> None:
        self._graph = graph
        self._evidence = evidence
        self._kept = kept
        self._span = span

    def constant(self, expr: Expr, place: Place) -> float | None:
        """The value of an expression, if it is a number that no kept node bears on."""
        if not self._kept.isdisjoint(expr.names) or isinstance(expr, ir.Dist | ir.Array):
            return None
        return float(Scope(self._graph.constants, place).evaluate(expr))

    def observed(self, node: Node, cell: tuple[int, ...]) -> np.ndarray:
        """What is observed of a cell, with NaN where nothing is."""
        values = self._evidence.values.get(node.name, np.nan)
        return np.broadcast_to(values, node.shape)[cell]

    def write(self, expr: Expr, place: Place) -> t.Expr:
        """The syntax for an expression that is not a distribution."""
        constant = self.constant(expr, place)
        if constant is not None:
            return label_literal(constant, self._span)
        match expr:
            case ir.Read():
                return self._element(expr, place, self._graph.nodes[expr.name].shape)
            case ir.Lookup():
                return self._element(expr, place, expr.array.shape)
            case ir.Select():
                return self.select(expr, place, lambda branch: self.write(branch, place))
            case ir.Array():
                return self._array(expr, place)
            case ir.Reduce():
                return self._reduction(expr, place)
            case ir.Apply():
                return self._operation(expr.op, [self.write(arg, place) for arg in expr.args])
            case Foreign():
                raise expr.not_written()
            case ir.Call():
                return self._call(expr, place)
            case ir.Find():
                return self._find(expr, place)
        return self.write(expr.args[0], place)  # a check, which the new model makes for itself

    def argument(self, expr: Expr, place: Place) -> t.Expr:
        """The syntax for a distribution's argument.

        A whole vector or matrix is passed by its name, so that a conjugate pair stays one.
        """
        name = self._name_of_whole_array(expr, place)
        if name is None:
            return self.write(expr, place)
        return t.Name(self._span, name)

    def _name_of_whole_array(self, expr: Expr, place: Place) -> str | None:
        """The cell that an array is a copy of, if it is one."""
        if not isinstance(expr, ir.Array):
            return None
        read = expr.args[0]
        while isinstance(read, ir.Check):
            read = read.args[0]
        if not isinstance(read, ir.Read) or read.name not in self._kept:
            return None
        node = self._graph.nodes[read.name]
        split = len(unrolled_axes(node))
        if not node.event_rank or tuple(read.args[split:]) != tuple(expr.binds):
            return None
        cell = []
        for subscript in read.args[:split]:
            if not subscript.free <= place.keys():
                return None
            position = self.constant(subscript, place)
            if position is None or math.isnan(position):
                return None
            cell.append(int(position))
        return cell_name(node, cell)

    def select(self, expr: ir.Select, place: Place, write_branch: Callable[[Expr], t.Expr]) -> t.Expr:
        """A chain of `if`s, without the conditions that this place settles."""
        open_cases = []
        default = expr.args[-1]
        for condition, value in expr.cases:
            truth = self.constant(condition, place)
            if truth == 1:
                default = value
                break
            if truth != 0:
                open_cases.append((condition, value))
        is_unreachable = isinstance(default, ir.Check) and ir.is_const(default.args[1], False)
        if open_cases and is_unreachable:
            _, default = open_cases.pop()
        chain = write_branch(default)
        for condition, value in reversed(open_cases):
            chain = t.If(self._span, self.write(condition, place), write_branch(value), chain)
        return chain

    def pick(self, item: Callable[[int], t.Expr], count: int, position: Expr, place: Place) -> t.Expr:
        """The item at a position. All `count` of them are written only if the position is not known."""
        known = self.constant(position, place)
        if known is None:
            items = t.Array(self._span, tuple(map(item, range(count))))
            subscript = self._plain(self.write(position, place))
            return t.Subscript(self._span, items, (subscript,))
        if math.isnan(known):
            return t.Name(self._span, "missing")
        return item(int(known))

    def _plain(self, value: t.Expr) -> t.Expr:
        """The value plus 0, which is a number of no domain, so that nothing is unified with it."""
        if isinstance(value, t.Number):
            return value
        return t.Chain(self._span, (value, t.Number(self._span, 0)), ("+",))

    def _element(
        self, expr: ir.Read | ir.Lookup, place: Place, shape: Sequence[int], chosen: tuple[int, ...] = ()
    ) -> t.Expr:
        """An element of an array. The subscripts are settled one axis at a time, as far as `chosen`."""
        axis = len(chosen)
        if axis < len(shape):

            def at_position(position: int) -> t.Expr:
                return self._element(expr, place, shape, (*chosen, position))

            return self.pick(at_position, shape[axis], expr.args[axis], place)
        if isinstance(expr, ir.Lookup):
            array = expr.array
        elif expr.name in self._kept:
            return self._variable(self._graph.nodes[expr.name], chosen)
        else:
            array = np.asarray(self._graph.constants[expr.name])
        return label_literal(float(array[chosen]), self._span)

    def _variable(self, node: Node, element: tuple[int, ...]) -> t.Expr:
        """An element of a kept node, as the number that the IR has for it."""
        span = self._span
        place = dict(zip(node.axes, element, strict=True))
        if not self.constant(node.defined, place):  # no line defines this cell, so only data can give it
            return label_literal(float(self.observed(node, element)), span)
        split = len(unrolled_axes(node))
        variable: t.Expr = t.Name(span, cell_name(node, element[:split]))
        subscripts = [label_literal(index.domain.labels[place[index]], span) for index in node.axes[split:]]
        if subscripts:
            variable = t.Subscript(span, variable, tuple(subscripts))
        if node.domain is None or node.domain.numeric:
            return variable
        arms = []
        for position, label in enumerate(node.domain.labels):
            arms.append(t.Arm(span, (label_literal(label, span),), t.Number(span, position)))
        return t.Match(span, (variable,), tuple(arms))

    def _array(self, expr: ir.Array, place: Place) -> t.Expr:
        first, *rest = expr.binds
        item = expr.args[0]
        if rest:
            item = ir.Array(rest, item)
        items = [self.write(item, {**place, first: n}) for n in range(first.size)]
        return t.Array(self._span, tuple(items))

    def _reduction(self, expr: ir.Reduce, place: Place) -> t.Expr:
        """A sum or the like over an index, with each of its terms written out."""
        identity = float(OPS[expr.op].identity or 0)
        condition, value = expr.args
        term = ir.select(condition, value, identity)
        terms = []
        for position in range(expr.index.size):
            inner = {**place, expr.index: position}
            if self.constant(condition, inner) != 0:
                terms.append(self.write(term, inner))
        if not terms:
            terms = [label_literal(identity, self._span)]
        return self._operation(expr.op, terms)

    def _call(self, expr: ir.Call, place: Place) -> t.Expr:
        """A function of whole arrays. Any further arguments pick an element of its result."""
        args = [self.write(arg, place) for arg in expr.args]
        array_count = sum(isinstance(arg, ir.Array) for arg in expr.args)
        call = t.Call(self._span, expr.op, tuple(args[:array_count]))
        subscripts = tuple(map(self._plain, args[array_count:]))
        if subscripts:
            return t.Subscript(self._span, call, subscripts)
        return call

    def _find(self, expr: ir.Find, place: Place) -> t.Expr:
        """The position of a number among a domain's labels, or -1."""
        span = self._span
        arms = []
        for position, label in enumerate(expr.domain.labels):
            arms.append(t.Arm(span, (t.Number(span, label),), t.Number(span, position)))
        arms.append(t.Arm(span, (t.Name(span, "_"),), t.Number(span, -1)))
        subject = self._plain(self.write(expr.args[0], place))
        return t.Match(span, (subject,), tuple(arms))

    def _operation(self, op: str, args: list[t.Expr]) -> t.Expr:
        """An operation of the IR, as an operator or as a call."""
        span = self._span
        if op in _NO_SYNTAX:
            raise Unsupported("a model that uses this `logcdf` or `logpdf` cannot be unrolled")
        if op in ("rarely", "holds"):
            return args[0]
        if OPS[op].identity is not None and len(args) == 1:  # such as a sum of one term
            return args[0]
        if op in _COMPARING:
            args = [self._plain(arg) if isinstance(arg, t.Name | t.Subscript | t.If) else arg for arg in args]
        if op in _OPERATORS:
            operators = (_OPERATORS[op],) * (len(args) - 1)
            return t.Chain(span, tuple(args), operators)
        match op:
            case "neg":
                return t.Unary(span, "-", args[0])
            case "not":
                return t.Unary(span, "not", args[0])
            case "square":
                return t.Chain(span, (args[0], t.Number(span, 2)), ("^",))
            case "times":  # a product in which zero times anything is zero
                zero = t.Number(span, 0)
                is_zero = self._operation("eq", [args[0], zero])
                return t.If(span, is_zero, zero, self._operation("mul", args))
            case "logaddexp":
                return t.Call(span, "logsumexp", (t.Array(span, tuple(args)),))
            case "log_normal_cdf":
                return t.Call(span, "log", (t.Call(span, "normal_cdf", tuple(args)),))
        return t.Call(span, op, tuple(args))
