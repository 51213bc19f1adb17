"""Guess values for the unknowns, by working back from the data through the model's expressions.

A `param` or a vague prior has no scale of its own, but its line gives it one. In

    y[i] ~ Normal(A * exp(-k * (x[i] - m)), s)

the mean should be like a value of y, so A should too, and s like their spread. An exponential is of use only where its
argument is neither tiny nor huge. So m should be like a value of x, and k like one over a distance between those.

Each expression is given an *aim*: a value that it might have, for each of many candidates. It passes aims on to its
parts, by inverting its operation with the other parts at their likely *sizes*. All of this is rough and random, since
an ascent follows, and only one candidate in hundreds has to be good.
"""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np

from ppl.infer.problem import Problem
from ppl.infer.starts.concavity import LOCATIONS
from ppl.infer.starts.sizes import Sizes, signed_factors, signed_terms
from ppl.ir import expr as ir
from ppl.ir.branching import branches
from ppl.ir.expr import Dist, Expr
from ppl.ir.graph import Node, names_in

_MOST_VISITS = 3  # to a part that several expressions share
_DEEPEST = 50
_PERIODIC = ("sin", "cos", "tan")
_COMPARISONS = ("lt", "le", "min", "max")
_NEAR_IDENTITY = ("abs", "softplus", "floor", "ceil", "round", "min", "max")


class _Guess(NamedTuple):
    """What one read of an unknown suggests for the cells that it may read."""

    cells: tuple[int | slice, ...]
    values: np.ndarray
    #: Whether a finite unknown picks the cell. The components of a mixture must not start alike.
    is_component: bool


def guesses(problem: Problem, names: Collection[str], count: int, rng: np.random.Generator) -> dict[str, np.ndarray]:
    """Give `count` values of each unknown in `names`, with NaN in the cells of which the data suggests nothing."""
    graph = problem.graph
    guesser = _Guesser(problem, names, count, rng)
    values = {}
    with np.errstate(all="ignore"):
        for event in problem.evidence.events:
            guesser.aim(event.expr, guesser.sizes.moderate())
        for name in reversed([name for step in graph.steps for name in names_in(step)]):
            node = graph.nodes[name]
            if node.role == "random" or name in names:
                values[name] = guesser.through_line(node)
    return {name: values[name] for name in names}


class _Guesser:
    def __init__(self, problem: Problem, names: Collection[str], count: int, rng: np.random.Generator) -> None:
        self._graph = problem.graph
        self._observed = problem.evidence.values
        self._names = names
        self._count = count
        self._rng = rng
        self.sizes = Sizes(problem, names, count, rng)
        self._guesses: dict[str, list[_Guess]] = defaultdict(list)
        self._visits: Counter[Expr] = Counter()
        self._depth = 0

    def through_line(self, node: Node) -> np.ndarray:
        """Settle a node's values, once all that read it have had their say, and pass aims to its own arguments."""
        values = self._combined(node) if node.name in self._names else np.empty(0)
        outcomes = None
        if node.name in self._observed:
            outcomes = self.sizes.some_of(np.asarray(self._observed[node.name], dtype=float).ravel())
        elif node.name in self._guesses:
            outcomes = self._one_of([guess.values for guess in self._guesses[node.name]])
        if isinstance(node.expr, ir.Select):
            for test, _ in node.expr.cases:
                self.aim(test, self.sizes.moderate())
        for dist in branches(node.expr):
            if isinstance(dist, Dist):
                self._aim_arguments(dist, self.sizes.moderate() if outcomes is None else outcomes)
        return values

    def _combined(self, node: Node) -> np.ndarray:
        """Take each cell from one of the guesses for it. In half the candidates, the cells of a guess are alike."""
        values = np.full((self._count, *node.shape), np.nan)
        rivals = np.zeros(node.shape)
        by_row = (self._count, *[1] * len(node.shape))
        are_alike = self._rng.random(by_row) < 0.5
        for guess in self._guesses.get(node.name, []):
            is_read = np.zeros(node.shape, bool)
            is_read[guess.cells] = True
            rivals += is_read
            proposed = self._rng.choice(guess.values, values.shape)
            if not guess.is_component:
                nudges = 1 + 1e-4 * self._rng.standard_normal(values.shape)  # which break any symmetry
                proposed = np.where(are_alike | (not node.shape), guess.values.reshape(by_row) * nudges, proposed)
            is_taken = is_read & (self._rng.random(by_row) * rivals < 1)
            values = np.where(is_taken, proposed, values)
        return np.sort(values, axis=-1) if node.ordered else values

    def _aim_arguments(self, dist: Dist, outcomes: np.ndarray) -> None:
        """Aim each argument at what would make some outcomes likely."""
        family = dist.family
        if family.name == "LogNormal":
            outcomes = np.log(np.abs(outcomes))
        if family.discrete:
            outcomes = outcomes + 0.5
        has_location = any(parameter.name in LOCATIONS for parameter in family.parameters)
        spread = _spread(outcomes) * self.sizes.between(0.1, 2)
        for parameter, argument in zip(family.parameters, dist.args, strict=False):
            match parameter.name:
                case "mean" | "loc" | "mu":
                    aim = outcomes
                case "rate":
                    aim = outcomes if family.discrete else 1 / outcomes
                case "sd" | "sigma" | "scale":
                    aim = spread if has_location else outcomes
                case "cov":
                    aim = spread**2
                case "lo" | "minimum":
                    aim = outcomes.min() - np.minimum(spread, abs(outcomes.min()) / 2)
                case "hi":
                    aim = outcomes.max() + spread
                case "p" | "zero":
                    aim = self._rng.uniform(0.02, 0.98, self._count)
                case "score":
                    aim = self.sizes.moderate()
                case _:
                    aim = self.sizes.between(0.5, 20)
            self.aim(argument, aim)

    def aim(self, expr: Expr, aim: np.ndarray, periodic: bool = False) -> None:
        """Pass an aim down an expression. It is `periodic` inside the argument of a sine."""
        if self.sizes.is_known(expr) or self._visits[expr] == _MOST_VISITS or self._depth == _DEEPEST:
            return
        self._visits[expr] += 1
        self._depth += 1
        match expr:
            case ir.Read():
                self._aim_read(expr, aim, periodic)
            case ir.Apply(op="add" | "sub" | "neg"):
                self._aim_sum(expr, aim, periodic)
            case ir.Apply(op="mul" | "times" | "div"):
                self._aim_product(expr, aim, periodic)
            case ir.Apply():
                self._aim_function(expr, aim, periodic)
            case ir.Check():
                self.aim(expr.args[0], aim, periodic)
            case _:
                for part in expr.args:
                    self.aim(part, aim, periodic)
        self._depth -= 1

    def _aim_read(self, read: ir.Read, aim: np.ndarray, periodic: bool) -> None:
        node = self._graph.nodes.get(read.name)
        if node is None or node.domain is not None and node.role != "deterministic":
            return
        if node.role == "deterministic" and read.name not in self._names:
            self.aim(node.expr, aim, periodic)
            return
        cells = tuple(map(_positions, read.args))
        is_component = not all(map(self.sizes.is_known, read.args))
        self._guesses[read.name].append(_Guess(cells, aim, is_component))

    def _aim_sum(self, expr: Expr, aim: np.ndarray, periodic: bool) -> None:
        """A term may make up the whole aim or just its variation, or else be like the terms that have a size."""
        terms = signed_terms(expr)
        if len(terms) == 1:
            ((term, sign),) = terms
            self.aim(term, sign * aim, periodic)
            return
        offset = self.sizes.offset(terms)
        sized = [size for term, _ in terms if (size := self.sizes.of(term, periodic)) is not None]
        variation = np.abs(aim - self._rng.permutation(aim)) * self.sizes.signs(0.8)
        for term, sign in terms:
            if offset is not None and np.ptp(offset) > 0:  # as `m` in `x - m`, or `K` in `K + x`
                options = [-sign * offset, -sign * offset, offset, offset, sign * (aim - offset)]
            elif periodic and self.sizes.is_intercept(term):
                options = [self._rng.uniform(-math.pi, math.pi, self._count)]
            elif periodic:
                options = [sign * aim]
            elif offset is not None:
                options = [sign * (aim - offset), sign * aim, np.abs(offset) * self.sizes.between(0.1, 10)]
            elif self.sizes.is_intercept(term):
                options = [sign * aim, sign * aim, *sized[:1]]
            else:
                options = [sign * aim, np.where(variation == 0, aim, variation), *sized[:1]]
            self.aim(term, self._one_of(options), periodic)

    def _aim_product(self, expr: Expr, aim: np.ndarray, periodic: bool) -> None:
        """The factors that have no size of their own make up what those that have one leave of the aim."""
        factors = signed_factors(expr)
        sizes = [self.sizes.of(factor, periodic) for factor, _ in factors]
        rest = aim
        for (_, power), size in zip(factors, sizes, strict=True):
            if size is not None:
                rest = rest / size**power
        unsized = sum(size is None for size in sizes)
        bearer = self._rng.integers(max(unsized, 1), size=self._count)
        number = 0
        for (factor, power), size in zip(factors, sizes, strict=True):
            if size is None:
                self.aim(factor, np.where(bearer == number, rest**power, 1.0), periodic)
                number += 1
            else:
                self.aim(factor, size if unsized else size * rest**power, periodic)

    def _aim_function(self, expr: ir.Apply, aim: np.ndarray, periodic: bool) -> None:
        sizes = self.sizes
        first = expr.args[0]
        if expr.op in _COMPARISONS and len(expr.args) == 2:
            self.aim(first - expr.args[1], np.zeros(self._count))
        if expr.op in ("lt", "le"):
            return
        if expr.op == "exp":
            logarithm = np.log(np.abs(aim))
            is_told = np.isfinite(logarithm) & (logarithm != 0) & (self._rng.random(self._count) < 0.8)
            self.aim(first, np.where(is_told, logarithm, sizes.moderate(share_positive=0.25)))
        elif expr.op in ("log", "log1p", "log2", "log10"):
            base = {"log2": 2, "log10": 10}.get(expr.op, math.e)
            self.aim(first, base ** np.clip(aim, -100, 100))
        elif expr.op == "square":
            self.aim(first, np.sqrt(np.abs(aim)) * sizes.signs(0.7), periodic)
        elif expr.op == "sqrt":
            self.aim(first, aim**2, periodic)
        elif expr.op == "pow":
            self._aim_power(expr, aim)
        elif expr.op in _PERIODIC:
            self.aim(first, sizes.phases(first), periodic=True)
        else:
            for part in expr.args:
                self.aim(part, aim if expr.op in _NEAR_IDENTITY else sizes.moderate(), periodic)

    def _aim_power(self, expr: ir.Apply, aim: np.ndarray) -> None:
        base, exponent = expr.args
        if isinstance(base, ir.Const) and base.value > 0:
            self._aim_function(ir.Apply("exp", [exponent * math.log(base.value)]), aim, periodic=False)
            return
        powers = self.sizes.exponents(exponent)
        self.aim(exponent, powers)
        self.aim(base, np.abs(aim) ** (1 / powers))

    def _one_of(self, options: Sequence[np.ndarray]) -> np.ndarray:
        """Give each candidate one of some aims, at random."""
        chosen = self._rng.integers(len(options), size=self._count)
        return np.array(options)[chosen, np.arange(self._count)]


def _positions(subscript: Expr) -> int | slice:
    """Give the position that a subscript is, if it is a number, and otherwise all positions."""
    if isinstance(subscript, ir.Const) and math.isfinite(subscript.value):
        return int(subscript.value)
    return slice(None)


def _spread(values: np.ndarray) -> float:
    """Give a standard deviation that a few wild values do not sway, and that is never zero."""
    ordered = np.sort(values[np.isfinite(values)])
    if not ordered.size:
        return 1.0
    tenth = len(ordered) // 10
    return float((ordered[-1 - tenth] - ordered[tenth]) / 2.5 or ordered.std() or abs(ordered[0]) or 1)
