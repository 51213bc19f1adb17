"""Ancestral sampling: draw each node after those that it reads, for all draws and plates at once.

A family gives its draw as a formula over noise, such as `mean + sd * standard_normal`. So drawing a node is evaluating
an expression, in a scope that knows where noise comes from. Every array has the axes (draw, *the node's own).
"""

from __future__ import annotations

import math
from collections import ChainMap
from collections.abc import Collection, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from ppl.distributions.densities import arguments
from ppl.distributions.own import OwnFamily, OwnNoise
from ppl.errors import Span, Unsupported
from ppl.infer.forward.categorical import draw_rows
from ppl.infer.forward.partial_vectors import completed_normals
from ppl.infer.forward.truncated import TruncatedNoise, draw_truncated
from ppl.ir import expr as ir
from ppl.ir.branching import branches, map_branches
from ppl.ir.evaluate import Scope, as_positions
from ppl.ir.evidence import bound_arrays, bound_reads
from ppl.ir.expr import Dist, Expr
from ppl.ir.faults import blame
from ppl.ir.graph import Graph, Node, names_in, restricted
from ppl.ir.ops import faults, poison
from ppl.ir.traversal import replace_reads
from ppl.native.generate import generate
from ppl.native.instructions import NotNative
from ppl.runtime.threads import in_parallel, seed_for

#: For each censored node, the least and the greatest value of each cell.
Bounds = Mapping[str, tuple[np.ndarray, np.ndarray]]

_BLOCK = 1 << 18  # cells of one node: enough that arithmetic, which threads share, outweighs the Python around it
_ORDERING_ROUNDS = 2000
_LARGEST_POISSON_RATE = 1e18  # NumPy refuses one whose draw would not fit in 64 bits
_FIXED = "`fixed"
_NO_BRANCH = -1


def draw(
    graph: Graph,
    count: int,
    seed: np.random.SeedSequence,
    names: Collection[str],
    fixed: Mapping[str, Any],
    bounds: Bounds,
    wanted: Collection[str] | None = None,
) -> dict[str, np.ndarray]:
    """Draw `names`, which include their ancestors. Cells that are not NaN in `fixed` are kept, in each draw or in all.

    The draws are made in blocks, on all cores, and each block has a generator of its own. If only some of the names
    are `wanted`, the others never take more room than a block's.
    """
    length = _block_length(graph, names, count)

    def block(number: int) -> dict[str, np.ndarray]:
        start = number * length
        stop = min(start + length, count)
        kept = {}
        for name, values in fixed.items():
            in_all_draws = np.broadcast_to(values, (count, *graph.nodes[name].shape))
            kept[name] = in_all_draws[start:stop]
        rng = np.random.Generator(np.random.SFC64(seed_for(seed, number)))
        drawn = draw_block(graph, stop - start, rng, names, kept, bounds)
        return {name: values for name, values in drawn.items() if wanted is None or name in wanted}

    if count <= length:
        return block(0)
    draws: dict[str, np.ndarray] = {}
    for number, part in enumerate(in_parallel(block, list(range(math.ceil(count / length))))):
        for name, values in part.items():
            if name not in draws:
                draws[name] = np.empty((count, *values.shape[1:]), values.dtype)
            widest = np.promote_types(draws[name].dtype, values.dtype)  # a block with a missing cell has floats
            draws[name] = draws[name].astype(widest, copy=False)
            draws[name][number * length : number * length + len(values)] = values
    return draws


def _block_length(graph: Graph, names: Collection[str], count: int) -> int:
    """Choose how many draws to make at once."""
    largest = max((math.prod(graph.nodes[name].shape) for name in names), default=1)
    length = max(1, _BLOCK // largest)
    recurrences = [step for step in graph.steps if not isinstance(step, str)]
    if any(names_in(step)[0] in names for step in recurrences):  # a recurrence takes one step of each draw at a time
        length = max(length, min(_BLOCK // 32, math.ceil(count / 2)))
    return length


def draw_block(
    graph: Graph,
    count: int,
    rng: np.random.Generator,
    names: Collection[str],
    fixed: Mapping[str, Any],
    bounds: Bounds,
    lenient: bool = False,
) -> dict[str, np.ndarray]:
    """Draw with one generator. `fixed` has an axis of draws here. If `lenient`, a cell that is a fault is left NaN."""
    sampler = Sampler(graph, count, rng, names, fixed, bounds, lenient)
    given = {name for name in fixed if faults(fixed[name]) is None or is_improper(graph.nodes[name])}
    sampler.arrays.update({name: fixed[name] for name in given})
    draws = Scope(sampler.arrays, noise=sampler.noise).over([sampler.index])
    for whole_step in graph.steps:
        step = restricted(whole_step, lambda name: name in names and name not in given)
        if step is not None:
            nodes = sampler.nodes(names_in(step))
            generate(step, nodes, sampler.arrays, sampler.produce, sampler.element, draws, rng)
    return {name: sampler.arrays[name] for name in graph.variables if name in names}


def in_draws(expr: Expr, names: Collection[str], draw: ir.Index) -> Expr:
    """Rewrite an expression for arrays of `names` that have an axis of draws in front."""
    return replace_reads(expr, names, lambda read: ir.Read(read.name, [draw, *read.args], read.span))


def is_improper(node: Node) -> bool:
    """Tell whether nothing could be drawn for a node, so that its cells with no value stay without one."""
    return isinstance(node.body, Dist) and node.body.family.draw is None and not node.body.truncated


def improper_prior(node: Node, span: Span | None) -> Unsupported:
    return Unsupported(f"`{node.name}` has an improper prior, which cannot be drawn from", span, "give it a proper one")


class Sampler:
    """It draws any cells of one node, in `count` draws, once its `arrays` hold the cells that those read."""

    def __init__(
        self,
        graph: Graph,
        count: int,
        rng: np.random.Generator,
        names: Collection[str],
        fixed: Mapping[str, Any],
        bounds: Bounds,
        lenient: bool = False,
    ) -> None:
        self.graph = graph
        self.rng = rng
        #: The axis of draws.
        self.index = ir.counter(count)
        self.arrays: ChainMap[str, Any] = ChainMap({}, graph.constants)  # type: ignore[arg-type]
        self.arrays.update({name + _FIXED: values for name, values in fixed.items()})
        self.arrays.update(bound_arrays(bounds))
        self._names = set(names)
        self._fixed = fixed
        self._bounds = bounds
        self._lenient = lenient
        self._formulas: dict[str, Expr] = {}

    def nodes(self, names: Collection[str]) -> dict[str, Node]:
        """Give some nodes, rewritten to read the cells of the same draw."""
        nodes = {}
        for name in names:
            node = self.graph.nodes[name]
            body = in_draws(node.body or ir.FAULT, self._names, self.index)
            nodes[name] = replace(node, body=body)
        return nodes

    def formula(self, node: Node) -> Expr:
        """Give the value of one cell, as an expression over noise."""
        if node.name not in self._formulas:
            of_branch = partial(_branch_formula, node, node.name in self._bounds)
            self._formulas[node.name] = map_branches(node.body or ir.FAULT, of_branch)
        return self._formulas[node.name]

    def _fixed_cell(self, node: Node) -> Expr:
        return ir.Read(node.name + _FIXED, [self.index, *node.axes])

    def produce(self, node: Node, scope: Scope) -> Any:
        """Draw the cells of a scope, but keep those that are fixed."""
        if node.event_rank:
            return self._draw_vectors(node, scope)
        values = self._draw_increasing(node, scope) if node.ordered else scope.evaluate(self.formula(node))
        is_defined = scope.evaluate(node.defined)
        if node.defined is not ir.TRUE:
            values = np.where(is_defined, values, np.nan)
        if node.name in self._fixed:
            kept = scope.evaluate(self._fixed_cell(node))
            values = np.where(np.isnan(kept), values, kept)
        is_nan = None if self._lenient or node.is_inner_value else faults(values)
        if is_nan is not None:
            is_fault = is_nan & (is_defined != 0)
            if is_fault.any():
                raise blame(self.formula(node), scope, is_fault, self.graph.nodes, node.span)
        return _compact(node, values)

    def element(self, node: Node) -> Expr:
        """Give the formula for a compiled loop, which takes a vector one element at a time."""
        if node.ordered:
            raise NotNative
        if node.event_rank:
            value = map_branches(node.body or ir.FAULT, partial(self._vector_element, node))
        else:
            value = self.formula(node)
        if node.name not in self._fixed:
            return value
        kept = self._fixed_cell(node)
        return ir.select(ir.apply("missing", kept), value, kept)

    def _vector_element(self, node: Node, branch: Any) -> Expr:
        """The elements of a vector must share their noise, so all of that is drawn beforehand."""
        if not isinstance(branch, Dist):
            return branch[node.axes[len(node.plates) :]]
        if branch.family.from_normals is None:
            raise NotNative
        noise = self.rng.standard_normal((self.index.size, *node.shape))
        normals = ir.array([node.axes[-1].domain], lambda k: ir.lookup(noise, self.index, *node.plates, k))
        return branch.family.from_normals(node.axes[-1], normals, *arguments(branch))

    def noise(self, expr: ir.Noise, scope: Scope) -> Any:
        """Draw from a primitive generator in each cell of a scope. Where an argument is a fault, so is the draw."""
        if isinstance(expr, TruncatedNoise):
            return draw_truncated(expr, scope, self.rng)
        if isinstance(expr, OwnNoise):
            from ppl.infer.forward.own import draw_own  # which few models need

            return draw_own(expr, scope, self.rng)
        if expr.kind == "categorical":
            return self._draw_categorical(expr.args[0], scope)  # type: ignore[arg-type]
        args = [scope.evaluate(arg) for arg in expr.args]
        usable = [arg if faults(arg) is None else np.nan_to_num(arg, nan=1) for arg in args]
        if expr.kind == "binomial":
            usable[0] = np.asarray(usable[0]).astype(np.int64)
        if expr.kind == "poisson":
            args.append(np.where(usable[0] > _LARGEST_POISSON_RATE, np.nan, 0.0))
            usable[0] = np.minimum(usable[0], _LARGEST_POISSON_RATE)
        generator = getattr(self.rng, expr.kind)
        return poison(generator(*usable, size=scope.shape), *args)

    def _draw_categorical(self, probabilities: ir.Array, scope: Scope) -> Any:
        """Where the probabilities are a row of a stored table, only that row's number is computed for each cell."""
        read = _stored_row(self.graph, probabilities)
        if read is not None:
            table = self.arrays[read.name]
            inputs = [scope.evaluate(subscript) for subscript in read.args[:-1]]
            rows = _row_numbers(table, inputs)
        else:
            table = scope.stack(probabilities)
            inputs = [table.sum(axis=-1)]
            rows = np.arange(table[..., 0].size).reshape(table.shape[:-1])
        rows = np.broadcast_to(rows, scope.shape).reshape(-1)
        with np.errstate(all="ignore"):
            positions = draw_rows(table.reshape(-1, table.shape[-1]), rows, self.rng)
        return poison(positions.reshape(scope.shape), *inputs)

    def _draw_increasing(self, node: Node, scope: Scope) -> np.ndarray:
        """Like draws are sorted. Unlike ones are drawn again until they happen to be in order."""
        k = node.axes[-1]
        if node.name in self._fixed or not _is_last_axis(k, scope):
            raise Unsupported(f"the ordered vector `{node.name}` can only be drawn whole", node.span)
        formula = self.formula(node)
        values = np.array(scope.full(formula), dtype=float)
        if k not in formula.free:
            return np.sort(values)
        for _ in range(_ORDERING_ROUNDS):
            is_disordered = (np.diff(values) <= 0).any(axis=-1, keepdims=True)
            if not is_disordered.any():
                return values
            cells = np.nonzero(np.broadcast_to(is_disordered, scope.shape))
            values[cells] = scope.where(cells).full(formula)
        hint = "let the elements' distributions increase as they do"
        raise Unsupported(f"`{node.name}` falls in increasing order too rarely to be drawn", node.span, hint)

    def _draw_vectors(self, node: Node, scope: Scope) -> np.ndarray:
        """Draw a node of vectors or matrices. Each branch draws for the cells that take it."""
        event_axes = node.axes[len(node.plates) :]
        event_shape = node.shape[len(node.plates) :]
        values = np.full(scope.shape + event_shape, np.nan)
        choice = _branch_number(node)
        taken = scope.full(choice)
        if node.name in self._fixed:
            values[:] = scope.stack(ir.Array(event_axes, self._fixed_cell(node)))
            is_open = np.isnan(values).reshape(*scope.shape, -1).any(axis=-1)
            taken = np.where(is_open, taken, _NO_BRANCH)
        is_fault = faults(taken)
        if is_fault is not None:
            raise blame(choice, scope, is_fault, self.graph.nodes, node.span)

        for number, branch in enumerate(branches(node.body or ir.FAULT)):
            is_taken = taken == number
            if not is_taken.any():
                continue
            if is_taken.all():
                values[...] = self._draw_branch(node, branch, scope, values)
            else:
                cells = np.nonzero(is_taken)
                values[cells] = self._draw_branch(node, branch, scope.where(cells), values[cells])
        return values

    def _draw_branch(self, node: Node, branch: Expr, scope: Scope, known: np.ndarray) -> np.ndarray:
        """`known` has the entries that are fixed, and NaN in the others."""
        if not isinstance(branch, Dist):
            return self._evaluate_argument(node, branch, scope)
        if branch.family.name == "MvNormal" and not np.isnan(known).all():
            mean, cov = (self._evaluate_argument(node, arg, scope) for arg in branch.args[:2])
            return completed_normals(self.rng, known, mean, cov)
        args = [self._evaluate_argument(node, arg, scope) for arg in arguments(branch)]
        event_shape = node.shape[len(node.plates) :]
        return branch.family.draw(self.rng, scope.shape + event_shape, *args)

    def _evaluate_argument(self, node: Node, arg: Expr, scope: Scope) -> np.ndarray:
        """Compute a number or an array in each cell of a scope. A fault in it is an error."""
        if isinstance(arg, ir.Array):
            values = scope.stack(arg)
            scope = scope.over(arg.binds)
            arg = arg.args[0]
        else:
            values = np.asarray(scope.evaluate(arg), dtype=float)
        if faults(values) is not None:
            raise blame(arg, scope, faults(scope.evaluate(arg)), self.graph.nodes, node.span)
        return values


def _branch_formula(node: Node, is_censored: bool, branch: Expr) -> Expr:
    """Write a draw from one branch of a node as an expression over noise."""
    if not isinstance(branch, Dist):
        return branch
    if branch.family.draw is None:
        raise improper_prior(node, branch.span)
    low, high = branch.args[-2:]
    if is_censored:
        if branch.outcomes is not None:
            raise Unsupported(f"`{node.name}` cannot be drawn between bounds", branch.span)
        least, greatest = bound_reads(node)
        low = ir.apply("max", low, least)
        high = ir.apply("min", high, greatest)
    if isinstance(branch.family, OwnFamily):
        return OwnNoise(branch.family.formula, [*arguments(branch), low, high])
    if is_censored or branch.truncated:
        return TruncatedNoise(branch, low, high)
    value = branch.family.draw(*arguments(branch))
    if branch.outcomes is None:
        return value
    return ir.value_at(branch.outcomes, value)


def _branch_number(node: Node) -> Expr:
    """Give the number of the branch that each cell takes, in the order of `branches`."""
    distribution = node.body or ir.FAULT
    numbers = iter(range(len(branches(distribution))))
    numbered = map_branches(distribution, lambda _: ir.Const(next(numbers)))
    return ir.select(node.defined, numbered, _NO_BRANCH)


def _stored_row(graph: Graph, probabilities: ir.Array) -> ir.Read | None:
    """If a vector is the last axis of a constant table, and needs no check, give the read of that table."""
    read = probabilities.args[0]
    if not probabilities.normalised or not isinstance(read, ir.Read) or read.name not in graph.constants:
        return None
    k = probabilities.binds[0]
    *subscripts, last = read.args
    if last is not k or any(k in subscript.free for subscript in subscripts):
        return None
    return read


def _row_numbers(table: np.ndarray, subscripts: list[Any]) -> Any:
    """Count a table's rows in C order, in the narrowest integers that will do."""
    narrow = np.min_scalar_type(-table.size)
    rows: Any = 0
    for subscript, size in zip(subscripts, table.shape[:-1], strict=True):
        rows = rows * size + np.asarray(as_positions(subscript), narrow)
    return rows


def _is_last_axis(index: ir.Index, scope: Scope) -> bool:
    if index not in scope.runs:
        return False
    _, axes_behind = scope.runs[index]
    return axes_behind == 0


def _compact(node: Node, values: Any) -> Any:
    """Nothing computes with the positions of text labels, so they can be stored in the least room."""
    if node.domain is None or node.domain.numeric or np.asarray(values).dtype.kind != "i":
        return values
    return np.asarray(values, np.min_scalar_type(-node.domain.size))
