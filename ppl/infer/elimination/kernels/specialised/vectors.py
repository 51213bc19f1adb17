"""A semiring's arithmetic on LLVM vectors, and the cutting of any length into vectors that registers hold well."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from ppl.native.llvm import Function, literal

QUAD = 4  # numbers in a register
WIDEST = 32  # numbers in a vector, which LLVM spreads over several registers


class Vector(NamedTuple):
    """An LLVM value of some number of doubles."""

    name: str
    width: int

    @property
    def type(self) -> str:
        return vector_type(self.width)

    @property
    def typed(self) -> str:
        return f"{self.type} {self.name}"


class Element(NamedTuple):
    """One number of a vector."""

    vector: Vector
    position: int


def vector_type(width: int) -> str:
    return f"<{width} x double>"


def pieces(length: int, start: int = 0) -> Iterator[range]:
    """Cut a run of cells into powers of two, and a last piece of less than a quad: 27 into 16, 8 and 3.

    A loop would hold a vector of any other width as single numbers.
    """
    stop = start + length
    width = WIDEST
    while start < stop:
        if start + width <= stop:
            yield range(start, start + width)
            start += width
        elif width > QUAD:
            width //= 2
        else:
            width = stop - start


def quads_in(length: int) -> int:
    """The registers that a run of cells fills."""
    return math.ceil(length / QUAD)


class VectorCode(Function):
    """A function that takes sums of products or, if it is `tropical`, maxima of sums."""

    def __init__(self, tropical: bool) -> None:
        super().__init__()
        self.tropical = tropical
        self.zero = -math.inf if tropical else 0.0
        self.one = 0.0 if tropical else 1.0

    # Variables and memory

    def new_variable(self, initial: Vector) -> str:
        return self.variable(initial.type, initial.name)

    def read(self, place: str, width: int) -> Vector:
        return Vector(self.load(vector_type(width), place), width)

    def assign(self, place: str, value: Vector) -> None:
        self.store(value.type, value.name, place)

    def add_to(self, place: str, value: Vector) -> None:
        self.assign(place, self.plus(value, self.read(place, value.width)))

    # Making one vector from others

    def constant(self, value: float, width: int) -> Vector:
        numbers = ", ".join([f"double {literal(value)}"] * width)
        return Vector(f"<{numbers}>", width)

    def single(self, number: str) -> Vector:
        return Vector(self.let(f"insertelement {vector_type(1)} poison, double {number}, i32 0"), 1)

    def shuffled(self, vector: Vector, positions: Sequence[int], other: Vector | None = None) -> Vector:
        """The elements at some positions of a vector. Positions past its end are in another of the same width."""
        if list(positions) == list(range(vector.width)):
            return vector
        mask = ", ".join(f"i32 {position}" for position in positions)
        second = other.typed if other else f"{vector.type} poison"
        name = self.let(f"shufflevector {vector.typed}, {second}, <{len(positions)} x i32> <{mask}>")
        return Vector(name, len(positions))

    def splat(self, vector: Vector, width: int) -> Vector:
        """Copies of a vector's first element."""
        return self.shuffled(vector, [0] * width)

    def gathered(self, elements: Sequence[Element]) -> Vector:
        """One vector of elements from any others. Each of those is shuffled into place, and blended with the rest."""
        width = len(elements)
        result = None
        for source in dict.fromkeys(element.vector for element in elements):
            positions = [position if vector == source else 0 for vector, position in elements]
            placed = self.shuffled(source, positions)
            if result is not None:
                blend = [n if element.vector == source else width + n for n, element in enumerate(elements)]
                placed = self.shuffled(placed, blend, result)
            result = placed
        assert result is not None
        return result

    # Comparisons, which give a vector of truth values

    def compare(self, test: str, a: Vector, b: Vector) -> str:
        return self.let(f"fcmp {test} {a.typed}, {b.name}")

    def choose(self, holds: str, then: Vector, otherwise: Vector) -> Vector:
        """Select element by element, given the result of `compare`."""
        chosen = self.let(f"select <{then.width} x i1> {holds}, {then.typed}, {otherwise.typed}")
        return Vector(chosen, then.width)

    def bits(self, holds: str, width: int) -> str:
        """The result of `compare` as an integer with a bit for each element."""
        return self.let(f"bitcast <{width} x i1> {holds} to i{width}")

    def any_of(self, holds: str, width: int) -> str:
        return self.let(f"icmp ne i{width} {self.bits(holds, width)}, 0")

    # The semiring

    def binary(self, instruction: str, a: Vector, b: Vector) -> Vector:
        return Vector(self.let(f"{instruction} {a.typed}, {b.name}"), a.width)

    def plus(self, a: Vector, b: Vector) -> Vector:
        if self.tropical:
            return self.choose(self.compare("ogt", a, b), a, b)
        return self.binary("fadd contract nsz", a, b)

    def times(self, a: Vector, b: Vector) -> Vector:
        return self.binary("fadd" if self.tropical else "fmul contract", a, b)

    def inverse(self, vector: Vector) -> Vector:
        """The inverse of each element, or zero for one that is zero."""
        zeros = self.constant(self.zero, vector.width)
        if self.tropical:
            inverse = Vector(self.let(f"fneg {vector.typed}"), vector.width)
        else:
            inverse = self.binary("fdiv", self.constant(1.0, vector.width), vector)
        return self.choose(self.compare("oeq", vector, zeros), zeros, inverse)

    def total(self, terms: Iterable[Vector]) -> Vector:
        """The sum of some vectors of one width, taken in pairs so that few additions wait for each other."""
        parts = list(terms)
        while len(parts) > 1:
            first, second, *others = parts
            parts = [*others, self.plus(first, second)]
        return parts[0]

    def folded(self, vectors: Iterable[Vector], width: int = QUAD) -> Vector:
        """A vector of some width, whose elements have the same sum as all those of some others."""
        parts = []
        for vector in vectors:
            zeros = self.constant(self.zero, vector.width)
            for start in range(0, vector.width, width):
                positions = [min(start + n, vector.width) for n in range(width)]
                parts.append(self.shuffled(vector, positions, zeros))
        return self.total(parts)

    def across(self, vectors: Iterable[Vector]) -> Vector:
        """The sum of all the elements of some vectors, as a vector of one number."""
        quad = self.folded(vectors)
        pair = self.folded([quad], 2)
        return self.folded([pair], 1)
