"""What it takes to define a family of distributions."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

from ppl.distributions.constraints import Constraint
from ppl.ir.expr import INF, NEVER, ZERO, Expr

#: The least value and the greatest.
Support = tuple[Expr, Expr]
#: The mean and the variance. One that does not exist is a fault.
Moments = tuple[Expr, Expr]


class Spelling(NamedTuple):
    """Another way to give an argument, such as a normal's `variance=`."""

    name: str
    constraint: Constraint
    #: Gives the parameter itself.
    convert: Callable[[Any], Expr]


class Parameter(NamedTuple):
    name: str
    constraint: Constraint
    spellings: tuple[Spelling, ...] = ()


class Requirement(NamedTuple):
    """A condition between a family's arguments, in words and as a test."""

    words: str
    holds: Callable[..., Expr]


def real_line(*args: Expr) -> Support:
    return NEVER, INF


def half_line(*args: Expr) -> Support:
    return ZERO, INF


@dataclass(frozen=True, eq=False)
class Family:
    """A family is a set of formulas. Each takes the family's arguments, after the value `x` where it needs one."""

    name: str
    parameters: tuple[Parameter, ...]
    #: It needs to be right only inside the support.
    log_density: Callable[..., Expr]
    #: A scalar family gives an expression over `Noise`. The others take a generator, a shape and arrays.
    draw: Callable[..., Any] | None
    support: Callable[..., Support] = real_line
    discrete: bool = False
    #: log P(X <= x) and log P(X > x), inside the support.
    log_tails: Callable[..., tuple[Expr, Expr]] | None = None
    moments: Callable[..., Moments] | None = None
    requires: Requirement | None = None
    #: Whether its values are angles, so that the two ends of its support are one point.
    circular: bool = False
    #: Where data may lie, if that is wider than the support. An angle may be written in more ways than one.
    observable: Support | None = None

    #: 1 for a distribution over vectors and 2 over matrices, and the type of those values.
    event_rank: int = 0
    event_type: str = "real"
    #: The family and arguments of one element of a vector, given its position and then the arguments.
    element: Callable[..., tuple[Family, tuple[Expr, ...]]] | None = None
    #: The covariance of two elements of a vector, given their positions and then the arguments.
    covariance: Callable[..., Expr] | None = None
    #: The moments of one entry of a matrix, given its row, its column and then the arguments.
    entry_moments: Callable[..., Moments] | None = None
    #: One element of a drawn vector, given its position, a vector of standard normals and then the arguments.
    from_normals: Callable[..., Expr] | None = None
