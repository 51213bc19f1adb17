"""What a parameter's uses say about it: the values that it may take, and the data that it describes.

A *use* is an argument of a distribution that is just one cell of a parameter. In `Normal(mu, s)`, the use of `s`
makes it positive, though it may be declared with no type.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace
from enum import Enum, auto
from typing import Any, NamedTuple

import numpy as np

from ppl.distributions import constraints, family
from ppl.distributions.discrete import ABOVE_0_TO_1
from ppl.infer.relabelling.order import CENTRES
from ppl.ir import expr as ir
from ppl.ir.graph import Node
from ppl.ir.placeholders import derive
from ppl.learning.parameters.floors import first_spread
from ppl.learning.parameters.groups import Group
from ppl.learning.parameters.terms import Term, as_spread, direct

#: In a family that has one of the `CENTRES`, the names of the argument that is its width.
_WIDTHS = ("sd", "cov", "scale", "sigma")
#: For the constraint on an argument, the fields of a parameter that keeps to it.
_TYPES: dict[constraints.Constraint, dict[str, Any]] = {
    constraints.POSITIVE: {"low": 0.0},
    constraints.NON_NEGATIVE: {"low": 0.0},
    constraints.POSITIVE_VECTOR: {"low": 0.0},
    constraints.PROBABILITY: {"low": 0.0, "high": 1.0},
    ABOVE_0_TO_1: {"low": 0.0, "high": 1.0},
    constraints.SIMPLEX: {"kind": "simplex"},
    constraints.COVARIANCE: {"kind": "covariance"},
}
_MOST_ROWS = 4000  # of the data that a start or a floor is taken from


class Role(Enum):
    """What an argument says about the size of the data."""

    CENTRE = auto()
    INVERSE_CENTRE = auto()
    WIDTH = auto()
    SKEW = auto()
    LOWER_BOUND = auto()
    UPPER_BOUND = auto()


class Use(NamedTuple):
    term: Term
    argument: family.Parameter
    read: ir.Read
    #: For a width, the power that makes it a variance. Anything else has 0.
    power: int = 0

    @property
    def role(self) -> Role | None:
        if self.power:
            return Role.WIDTH
        if self.argument.name in CENTRES:
            return Role.CENTRE
        match self.term.law.family.name, self.argument.name:
            case ("Poisson", "rate") | ("Weibull", "scale"):
                return Role.CENTRE
            case "Exponential", "rate":
                return Role.INVERSE_CENTRE
            case "SkewNormal", "shape":
                return Role.SKEW
            case _, "lo" | "minimum":
                return Role.LOWER_BOUND
            case _, "hi":
                return Role.UPPER_BOUND
        return None


def uses(group: Group) -> Iterator[Use]:
    for term in group.terms:
        for argument, expr in term.arguments():
            if argument.name in _WIDTHS and any(other.name in CENTRES for other in term.law.family.parameters):
                read, power = as_spread(expr, group.parameters) or (None, 0)
            else:
                read = direct(expr, group.parameters)
                power = 0
            if read is not None:
                yield Use(term, argument, read, power)


def narrow_types(group: Group, floor: float | None) -> None:
    """Give each parameter that has no type the one that its uses need, and each width of some data its floor."""
    for use in uses(group):
        parameter = group.parameters[use.read.name]
        if parameter.is_unbounded and use.argument.constraint in _TYPES:
            parameter = replace(parameter, **_TYPES[use.argument.constraint])
        if use.power and parameter.spread is None and use.term.node.name in group.arrays:
            spread = first_spread(use.power, data_rows(group, use), bool(group.hidden), floor)
            parameter = replace(parameter, spread=spread)
        group.parameters[parameter.name] = parameter


def data_rows(group: Group, use: Use) -> np.ndarray:
    """Give some of the data that a use describes, with means in its gaps.

    The first axis is the rows. The others are the parameter's, with a length of 1 where the data lacks that axis, as
    it lacks the components of a mixture.
    """
    node = _described_node(group, use)
    values = group.arrays[node.name] if node.name in group.arrays else np.zeros(node.shape)
    subscripts = list(use.read.args)
    rank = use.argument.constraint.rank
    if rank:  # a vector or a matrix describes the elements of the data's own vectors
        subscripts[-rank:] = [node.axes[-1] if node is use.term.node else ir.ZERO]

    shared_axes: list[int] = []
    shape = []
    for n, subscript in enumerate(subscripts):
        if subscript in node.axes and subscript not in subscripts[:n]:
            shared_axes.append(node.axes.index(subscript))
            shape.append(node.shape[shared_axes[-1]])
        else:
            shape.append(1)
    row_axes = [axis for axis in range(len(node.axes)) if axis not in shared_axes]
    return derive(_as_rows, values, row_axes + shared_axes, shape, use.term.law.family.name == "LogNormal")


def _as_rows(values: np.ndarray, axes: list[int], shape: list[int], in_logarithms: bool) -> np.ndarray:
    rows = _thinned(np.transpose(values, axes).reshape(-1, *shape))
    with np.errstate(all="ignore"):
        if in_logarithms:
            rows = np.log(rows)
        return _with_means_in_gaps(rows.astype(float))


def _described_node(group: Group, use: Use) -> Node:
    """A hidden state is taken to be on the scale of the first real variable that is observed."""
    if use.term.node.name not in group.arrays:
        for node in group.members.values():
            if node.name in group.arrays and not node.domain:
                return node
    return use.term.node


def _thinned(rows: np.ndarray) -> np.ndarray:
    """Of very many rows, keep an evenly spaced few of those that are not wholly missing."""
    if len(rows) <= _MOST_ROWS:
        return rows
    if np.isnan(rows.sum()):
        is_missing = np.isnan(rows).reshape(len(rows), -1).all(axis=1)
        rows = rows[~is_missing]
    stride = max(1, math.ceil(len(rows) / _MOST_ROWS))
    return np.ascontiguousarray(rows[::stride])


def _with_means_in_gaps(rows: np.ndarray) -> np.ndarray:
    known = np.isfinite(rows)
    if known.all():
        return rows
    sums = np.where(known, rows, 0).sum(axis=0)
    means = sums / np.maximum(known.sum(axis=0), 1)
    return np.where(known, rows, means)
