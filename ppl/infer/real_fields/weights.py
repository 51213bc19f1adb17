"""Part a coefficient into what the data fixes, and a *weight* that the unknowns do.

With `tau` and `alpha` unknown, `tau * (D[r, s] - alpha * W[r, s])` is `D[r, s]` times the weight `tau`, and `-W[r, s]`
times the weight `tau * alpha`. A weight is a product of *atoms*, which are the parts that cannot be taken further
apart. This is algebra on the text. Where it misses that two weights are one, the answer is slower but no less right.
"""

from __future__ import annotations

from collections.abc import Callable, Container, Hashable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from ppl.errors import Span
from ppl.ir import expr as ir
from ppl.ir.expr import Expr, Index
from ppl.ir.graph import Node
from ppl.ir.inlining import signature
from ppl.ir.traversal import replace_reads

#: The number of the weight that has no atom, and so is 1.
UNIT = 0


class Monomial(NamedTuple):
    """The sum, over some indexes, of something known times some atoms."""

    known: Expr = ir.ONE
    atoms: tuple[Expr, ...] = ()
    over: tuple[Index, ...] = ()

    def times(self, other: Monomial) -> Monomial:
        return Monomial(self.known * other.known, self.atoms + other.atoms, self.over + other.over)


class Separator:
    """Writes expressions as sums of monomials."""

    def __init__(self, known: Container[str]) -> None:
        self._known = known

    def is_known(self, expr: Expr) -> bool:
        return all(name in self._known for name in expr.names)

    def monomials(self, expr: Expr) -> list[Monomial]:
        if self.is_known(expr):
            return [Monomial(expr)]
        by_rule = self._by_rule(expr) if expr.depth <= ir.SHALLOW else None
        return by_rule or [Monomial(atoms=(expr,))]

    def _by_rule(self, expr: Expr) -> list[Monomial] | None:
        """A sum that is the same in every cell, such as `1 - rho`, is best left as one atom."""
        match expr:
            case ir.Apply(op="add") if expr.free:
                return [monomial for arg in expr.args for monomial in self.monomials(arg)]
            case ir.Apply(op="sub", args=(left, right)) if expr.free:
                return self.monomials(left) + self.monomials(-right)
            case ir.Reduce(op="add", args=(guard, _)) if expr.free and self.is_known(guard):
                return self._sum(expr)
            case ir.Apply(op="neg", args=(value,)):
                return self._product(value, ir.Const(-1))
            case ir.Apply(op="mul"):
                return self._product(*expr.args)
            case ir.Apply(op="square", args=(value,)):
                return self._product(value, value)
            case ir.Apply(op="div", args=(dividend, divisor)):
                reciprocal = self._reciprocal(divisor)
                return [monomial.times(reciprocal) for monomial in self.monomials(dividend)]
            case ir.Apply(op="after", args=(first, value)) | ir.Check(args=(value, first, *_)) if self.is_known(first):
                return self._after_check(expr, value)
            case ir.Select() if all(self.is_known(condition) for condition, _ in expr.cases):
                return self._choice(expr)
        return None

    def _product(self, *factors: Expr) -> list[Monomial]:
        products = [Monomial()]
        for factor in factors:
            monomials = self.monomials(factor)
            products = [product.times(monomial) for product in products for monomial in monomials]
        return products

    def _reciprocal(self, divisor: Expr) -> Monomial:
        first, *others = self.monomials(divisor)
        if others or first.over:
            return Monomial(atoms=(1 / divisor,))
        return Monomial(1 / first.known, tuple(1 / atom for atom in first.atoms))

    def _sum(self, expr: ir.Reduce) -> list[Monomial]:
        fresh = Index("_", expr.index.domain)
        body = ir.substitute(ir.select(*expr.args, 0.0), {expr.index: fresh})
        return [monomial._replace(over=(fresh, *monomial.over)) for monomial in self.monomials(body)]

    def _after_check(self, expr: Expr, value: Expr) -> list[Monomial] | None:
        """The fault that the data may hold goes with the known part."""
        one_or_fault = expr.with_args([ir.ONE if arg is value else arg for arg in expr.args])
        if not self.is_known(one_or_fault):
            return None
        return self._product(value, one_or_fault)

    def _choice(self, expr: ir.Select) -> list[Monomial]:
        monomials = []
        none_before: Expr = ir.TRUE
        for condition, value in (*expr.cases, (ir.TRUE, expr.default)):
            for monomial in self.monomials(value):
                monomials.append(monomial._replace(known=ir.select(none_before & condition, monomial.known, 0.0)))
            none_before = none_before & ~condition
        return monomials

    def with_holes(self, atom: Expr) -> tuple[Expr, list[Expr]]:
        """Take out of an atom the known parts that differ from cell to cell. Give what is left, and those parts.

        So `tau[g[e]]` has the one hole `g[e]`, and edges of the same group are seen to have the same weight.
        """
        parts: list[Expr] = []
        results: dict[Expr, Expr] = {}

        def is_hole(part: Expr) -> bool:
            return self.is_known(part) and part.free <= atom.free and not isinstance(part, ir.Array)

        def hollowed(part: Expr) -> Expr:
            if part.free and part not in results:
                results[part] = ir.Read(_hole(len(parts)), ())
                parts.append(part)
            return results.get(part, part)

        for part in ir.leaves_first(atom, lambda part: not is_hole(part)):
            if part.args:
                args = [hollowed(arg) if is_hole(arg) else results.get(arg, arg) for arg in part.args]
                results[part] = part if tuple(args) == part.args else part.with_args(args)
        return results.get(atom, atom), parts


def _hole(number: int) -> str:
    return f"`hole{number}"


@dataclass
class _Kind:
    """The atoms that differ only in what fills their holes."""

    template: Expr
    #: By what fills the holes, each atom's number.
    numbers: dict[tuple[float, ...], int] = field(default_factory=dict)


class Weights:
    """The distinct weights of one field, numbered as they are met."""

    def __init__(self, separator: Separator) -> None:
        self._separator = separator
        self._kinds: dict[Hashable, _Kind] = {}
        self._atom_count = 1  # the first atom is the number 1
        #: Each weight's atoms in order, and the way back from those to its number.
        self._atoms: list[tuple[int, ...]] = [()]
        self._numbers: dict[tuple[int, ...], int] = {(): UNIT}

    def __len__(self) -> int:
        return len(self._atoms)

    def of_atom(self, atom: Expr, evaluate: Callable[[Expr], np.ndarray]) -> np.ndarray:
        """Give the weight that an atom is in each of some cells, where `evaluate` computes what is known."""
        template, parts = self._separator.with_holes(atom)
        kind = self._kinds.setdefault(signature(template), _Kind(template))
        if not parts:
            return np.array([self._of_filling(kind, ())])
        fillings, which = np.unique(np.column_stack([evaluate(part) for part in parts]), axis=0, return_inverse=True)
        return np.array([self._of_filling(kind, tuple(filling)) for filling in fillings.tolist()])[which.ravel()]

    def _of_filling(self, kind: _Kind, filling: tuple[float, ...]) -> int:
        if filling not in kind.numbers:
            kind.numbers[filling] = self._atom_count
            self._atom_count += 1
        return self._of_atoms((kind.numbers[filling],))

    def _of_atoms(self, atoms: tuple[int, ...]) -> int:
        if atoms not in self._numbers:
            self._numbers[atoms] = len(self._atoms)
            self._atoms.append(atoms)
        return self._numbers[atoms]

    def product(self, left: np.ndarray, right: np.ndarray) -> np.ndarray:
        """Multiply two arrays of weights, element by element."""
        if not right.any():
            return left
        count = len(self)
        pairs, which = np.unique(left * count + right, return_inverse=True)
        products = []
        for first, second in zip(*np.divmod(pairs, count), strict=True):
            products.append(self._of_atoms(tuple(sorted(self._atoms[first] + self._atoms[second]))))
        return np.array(products, dtype=np.intp)[which]

    def nodes(self, name: str, span: Span | None) -> list[Node]:
        """Give the deterministic nodes that compute the atoms and then the weights. There are none if all is known."""
        if not self._kinds:
            return []
        atom = ir.counter(self._atom_count)
        cases: list[Expr] = []
        for kind in self._kinds.values():
            is_of_kind = np.isin(np.arange(atom.size), list(kind.numbers.values()))
            cases += [ir.lookup(is_of_kind, atom), _filled(kind, atom)]
        atoms = Node(f"{name}`atoms", "deterministic", (atom,), span, ir.select(*cases, 1.0))

        weight = ir.counter(len(self))
        table = np.zeros((max(map(len, self._atoms)), weight.size), np.intp)
        for number, factors in enumerate(self._atoms):
            table[: len(factors), number] = factors
        product = ir.apply("mul", *[ir.Read(atoms.name, [ir.lookup(row, weight)]) for row in table])
        return [atoms, Node(f"{name}`weights", "deterministic", (weight,), span, product)]


def _filled(kind: _Kind, atom: Index) -> Expr:
    """Give the value of each atom of a kind. Atoms of other kinds get its first, so that none is a fault."""
    fillings = np.array(list(kind.numbers), dtype=float)
    table = np.repeat(fillings[:1], atom.size, axis=0)
    table[list(kind.numbers.values())] = fillings
    holes = {_hole(number): np.ascontiguousarray(column) for number, column in enumerate(table.T)}
    return replace_reads(kind.template, holes, lambda read: ir.lookup(holes[read.name], atom))
