"""The sites of one line: its log likelihood in each cell, as a function of that cell's predictor."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from ppl.autodiff.tangents import derivative
from ppl.autodiff.tape import Output, Tape
from ppl.distributions.own import OwnFamily
from ppl.errors import Span, Unsupported
from ppl.infer.gaussian.lowering.equations import Equations
from ppl.infer.latent_gaussian.lowering.predictors import PREDICTOR
from ppl.infer.rewriting.affine import Affine, Term
from ppl.ir import expr as ir
from ppl.ir.evaluate import Scope
from ppl.ir.expr import Expr, Index
from ppl.ir.graph import Node
from ppl.ir.ops import OPS
from ppl.ir.traversal import replace_reads, rewrite

_FEWEST_SORTED = 20_000  # sites: fewer fit in the processor's cache in any order
_KINKS = ("abs", "min", "max", "mod")


class SiteLine(NamedTuple):
    """A line, or a branch of one, that reads the block through one predictor."""

    title: str
    span: Span | None
    plates: tuple[Index, ...]
    #: The cells of the plates that have a site.
    is_live: np.ndarray
    predictor: Affine
    #: It reads `PREDICTOR` at the plates.
    log_likelihood: Expr
    is_smooth: bool


def is_smooth(expr: Expr) -> bool:
    """Tell whether a distribution or a log weight, as the user wrote it, has no jump or kink along the predictor.

    A family may choose between two formulas for one function: for extreme arguments or, if it has been written out as
    the probability of each outcome, by the outcome. Those choices are no jumps.
    """
    stack = [expr]
    outcomes: set[Index] = set()
    seen = set()
    while stack:
        part = stack.pop()
        if part in seen or PREDICTOR not in part.names:
            continue
        seen.add(part)
        match part:
            case ir.Check():
                stack.append(part.args[0])
                continue
            case ir.Array(normalised=True):
                outcomes.update(part.binds)
            case ir.Select(args=(ir.Apply(op="rarely"), _, usual)):
                stack.append(usual)
                continue
            case ir.Select(args=(condition, first, second)) if not outcomes.isdisjoint(condition.free):
                stack += [first, second]
                continue
            case ir.Apply() if part.op in _KINKS or OPS[part.op].result in ("bool", "integer"):
                return False
            case ir.Reduce(op="min" | "max" | "and" | "or" | "xor"):
                return False
            case ir.Dist() if not _has_smooth_density(part):
                return False
        stack += part.args
    return True


def _has_smooth_density(distribution: ir.Dist) -> bool:
    family = distribution.family
    *args, low, high = distribution.args
    if family.name == "Laplace" and PREDICTOR in args[0].names:
        return False
    if family.event_rank:
        return True
    if any(PREDICTOR in end.names for end in (low, high, *family.support(*args))):
        return False
    return not isinstance(family, OwnFamily) or is_smooth(family.log_density(ir.Read("`value", ()), *args))


class Expansion(NamedTuple):
    """Some log likelihoods and their first two derivatives in the predictors, as the outputs of a tape's run."""

    tape: Tape
    run: list[Any]


class Sites:
    """The live cells of a line, laid along one index."""

    def __init__(
        self,
        line: SiteLine,
        start: int,
        shapes: Mapping[str, tuple[int, ...]],
        arrays: Mapping[str, Any],
        in_any_order: bool = False,
    ) -> None:
        """`start` is the number of its first site. `shapes` has the arrays that change with the hyperparameters.

        The cells are in C order, unless they may be `in_any_order`.
        """
        self.title = line.title
        self.span = line.span
        self.is_smooth = line.is_smooth
        self.index, self._positions = _one_index(line, arrays if in_any_order else None)
        #: Where its sites lie among those of the model.
        self.part = slice(start, start + self.index.size)
        self._predictor = line.predictor
        self._inputs = {**shapes, PREDICTOR: (self.index.size,)}
        self._arrays = arrays
        #: It reads `PREDICTOR` at `index`.
        self.log_likelihood = _reading(self._along_index(line.log_likelihood), self.index)

    def _along_index(self, expr: Expr) -> Expr:
        return ir.substitute(expr, self._positions)

    def equations(self) -> Equations:
        """Give a row for each site, whose error is the predictor. The solver fills in its variance."""
        terms = []
        for read, coefficient, guard, over in self._predictor.terms:
            read_here = self._along_index(read)
            assert isinstance(read_here, ir.Read)
            terms.append(Term(read_here, self._along_index(coefficient), self._along_index(guard), over))
        defines_nothing = Term(terms[0].read, ir.ZERO, ir.FALSE)
        zeros = ir.Lookup(np.zeros(self.index.size), [self.index])  # so that each site has numbers of its own
        target = zeros + -self._along_index(self._predictor.offset)
        node = Node(PREDICTOR, "random", (self.index,), self.span)
        return Equations(node, ir.ZERO, ir.TRUE, ir.counter(1), (defines_nothing, *terms), target, zeros + 1)

    def log_likelihoods(self, predictors: np.ndarray, arrays: Mapping[str, Any]) -> np.ndarray:
        """Evaluate at predictors with the axes (point, site)."""
        point = ir.counter(len(predictors))
        scope = Scope({**arrays, PREDICTOR: predictors}).over([point, self.index])
        return scope.full(_reading(self._simplified, point, self.index))

    def expanded(self, predictors: np.ndarray, values: Mapping[str, Any]) -> Expansion:
        """Evaluate the log likelihood and two derivatives. The formulas for extreme arguments wait until one holds."""
        inputs = {**values, PREDICTOR: predictors}
        tape = self._usual_tape
        run = tape.run(inputs)
        if any(holds.any() for holds in tape.outputs(run)[3:]):
            tape = self._careful_tape
            run = tape.run(inputs)
        return Expansion(tape, run)

    @cached_property
    def _simplified(self) -> Expr:
        return rewrite(self.log_likelihood, _with_choice_inside, lambda part: PREDICTOR in part.names)

    @cached_property
    def _usual_tape(self) -> Tape:
        conditions = []

        def as_usual(part: Expr) -> Expr:
            if isinstance(part, ir.Apply) and part.op == "rarely" and part.free <= {self.index}:
                conditions.append(part)
                return ir.FALSE
            return part

        return self._tape(rewrite(self._simplified, as_usual, lambda part: part.args), conditions)

    @cached_property
    def _careful_tape(self) -> Tape:
        return self._tape(self._simplified, [])

    def _tape(self, log_likelihood: Expr, conditions: Sequence[Expr]) -> Tape:
        try:
            first = derivative(log_likelihood, PREDICTOR)
            second = derivative(first, PREDICTOR)
        except Unsupported:
            raise Unsupported(f"the likelihood of {self.title} has no second derivative", self.span) from None
        outputs = [Output(expr, (self.index,)) for expr in (log_likelihood, first, second, *conditions)]
        return Tape(outputs, self._inputs, self._arrays)


def _with_choice_inside(part: Expr) -> Expr:
    """Write `if c then f(a) else f(b)` as `f(if c then a else b)`, which computes f once."""
    match part:
        case ir.Select(args=(condition, ir.Apply(args=(a,)) as first, ir.Apply(args=(b,)) as second)):
            if first.op == second.op:
                return ir.apply(first.op, _with_choice_inside(ir.select(condition, a, b)))
    return part


def _one_index(line: SiteLine, arrays: Mapping[str, Any] | None) -> tuple[Index, dict[Index, Expr]]:
    """Give an index over the live cells, and each plate's position at that.

    Given the `arrays`, it puts each group's sites together in memory. The solver is then several times quicker.
    """
    plates = line.plates
    count = int(np.count_nonzero(line.is_live))
    groups = _groups(line, arrays) if arrays is not None and count >= _FEWEST_SORTED else None
    if groups is None and len(plates) == 1 and line.is_live.all():
        return plates[0], {}
    index = ir.counter(count)
    positions = np.nonzero(line.is_live) if plates else ()
    order = slice(None) if groups is None else np.argsort(groups, kind="stable")
    return index, {plate: ir.Lookup(along[order], [index]) for plate, along in zip(plates, positions, strict=True)}


def _groups(line: SiteLine, arrays: Mapping[str, Any]) -> np.ndarray | None:
    """Give each live cell's first subscript in the largest node that it reads, unless those are in order already."""
    largest = max((term.read for term in line.predictor.terms), key=lambda read: np.size(arrays[read.name]))
    if not largest.args or not largest.args[0].free.issubset(line.plates):
        return None
    groups = Scope(arrays).over(line.plates).full(largest.args[0])[line.is_live]
    return None if np.all(groups[1:] >= groups[:-1]) else groups


def _reading(expr: Expr, *indexes: Index) -> Expr:
    """Give the expression with its reads of the predictor at other indexes."""
    read = ir.Read(PREDICTOR, indexes)
    return replace_reads(expr, {PREDICTOR}, lambda _: read)
