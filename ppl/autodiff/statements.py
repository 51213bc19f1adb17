"""The statements of a program over named arrays. Staging writes them, and `ppl.native.loops` compiles them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import numpy as np

from ppl.ir.expr import Expr, Index, Read


class Storage(NamedTuple):
    """How one array is kept."""

    shape: tuple[int, ...]
    #: Whether it is in C order. Otherwise its longest axis is contiguous, since the inner loops run along that.
    plain: bool = False
    #: What it must hold before the statements run, if anything.
    initial: float | None = None


class Assign(NamedTuple):
    """`target = value` or, with an operation, `target = op(target, value)`."""

    target: Read
    value: Expr
    op: str | None = None


class Nest(NamedTuple):
    """A nest of loops, which makes its assignments at every position of some indexes, in any order."""

    indexes: tuple[Index, ...]
    assigns: Sequence[Assign]


@dataclass
class Scan:
    """A loop that runs its statements for one position of an index after another."""

    along: Index
    backwards: bool
    statements: list[Statement] = field(default_factory=list)


class Inversion(NamedTuple):
    """The names of the arrays that receive what a matrix's LU factors give."""

    #: It holds the identity beforehand.
    inverse: str
    #: The log of the determinant's absolute value, and its sign. They hold 0 and 1 beforehand.
    log_determinant: str
    sign: str


class Factorise(NamedTuple):
    """Replace each matrix by its Cholesky factor or, for an `inversion`, by its LU factors."""

    indexes: tuple[Index, ...]
    #: This has no subscripts for the last two axes.
    matrices: Read
    inversion: Inversion | None = None
    #: Whether they hold Cholesky factors already, from which the inversion is made. Its inverse may then hold anything.
    is_factored: bool = False


class Triangular(NamedTuple):
    """Replace each matrix X by a product with the lower triangle L. The reads have no subscripts for those two axes."""

    indexes: tuple[Index, ...]
    product: Literal["Lᵀ X", "L⁻ᵀ X", "X L⁻¹"]
    factors: Read
    matrices: Read


class External(NamedTuple):
    """A call of a C function, which LLVM knows by `symbol`, on a table of the addresses of some arrays."""

    symbol: str
    arrays: tuple[str | np.ndarray, ...]


Statement = Nest | Scan | Factorise | Triangular | External


def arrays_used(statement: Statement) -> set[str]:
    """The names of the arrays that a statement reads or writes."""
    match statement:
        case Nest():
            return {name for target, value, _ in statement.assigns for name in target.names | value.names}
        case Scan():
            return {name for inner in statement.statements for name in arrays_used(inner)}
        case Factorise():
            return {statement.matrices.name, *(statement.inversion or ())}
        case Triangular():
            return {statement.factors.name, statement.matrices.name}
        case External():
            return {array for array in statement.arrays if isinstance(array, str)}
