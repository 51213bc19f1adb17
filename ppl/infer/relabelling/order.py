"""Which labels may go in any order, and the one that they are given: by the mean that each gives the data.

The samplers and `fit` both use this, so a component has the same label in a posterior and in a fit.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cmp_to_key
from typing import NamedTuple

import numpy as np

from ppl.ir import expr as ir

#: The names that families give to the argument that says where their values lie.
CENTRES = ("mean", "loc", "mu")
_SAME_MOMENT = 1e-4  # of a standard deviation, or of a variance
#: A label is tried with this many of the first classes, and with the latest, so that K labels take no K^2 tries.
_CLASSES_TRIED = 3


class Moments(NamedTuple):
    mean: float
    variance: float


def label_classes(size: int, can_swap: Callable[[int, int], bool]) -> list[list[int]]:
    """Sort some labels into classes, within which any two can be swapped. Those of one label are left out."""
    classes: list[list[int]] = []
    for label in range(size):
        for members in classes[:_CLASSES_TRIED] + classes[_CLASSES_TRIED:][-1:]:
            if can_swap(members[0], label):
                members.append(label)
                break
        else:
            classes.append([label])
    return [members for members in classes if len(members) > 1]


def transposition(size: int, a: int, b: int) -> np.ndarray:
    order = np.arange(size)
    order[[a, b]] = b, a
    return order


def mean_and_variance(branch: ir.Expr) -> tuple[ir.Expr, ir.Expr]:
    """Give the moments of a distribution, or of a vector's first element. A centre stands for a mean."""
    if isinstance(branch, ir.Array):
        return ir.ZERO, ir.ZERO
    if not isinstance(branch, ir.Dist):
        return branch, ir.ZERO
    family = branch.family
    args = tuple(branch.args[:-2])
    if family.element is not None:
        family, args = family.element(ir.ZERO, *args)
    if family.event_rank:
        return ir.ZERO, ir.ZERO
    mean, variance = family.moments(*args) if family.moments else (ir.ZERO, ir.ZERO)
    for parameter, arg in zip(family.parameters, args, strict=False):
        if parameter.name in CENTRES:
            return arg, variance
    return mean, variance


def finite(values: np.ndarray) -> np.ndarray:
    """Put 0 for whatever is not a number, such as a moment that does not exist."""
    return np.where(np.isfinite(values), values, 0.0)


def in_order(moments: Sequence[Sequence[Moments]]) -> list[int]:
    """Sort some components, given the moments that each gives to each variable. The observed variables come first."""
    key = cmp_to_key(_compare)
    return sorted(range(len(moments)), key=lambda component: key(moments[component]))


def _compare(first: Sequence[Moments], second: Sequence[Moments]) -> int:
    """Order two components by the first variable whose means differ or, if none does, whose variances do."""
    pairs = list(zip(first, second, strict=True))
    for a, b in pairs:
        sd = max(0.0, min(a.variance, b.variance)) ** 0.5
        if abs(a.mean - b.mean) > _SAME_MOMENT * sd:
            return -1 if a.mean < b.mean else 1
    for a, b in pairs:
        if abs(a.variance - b.variance) > _SAME_MOMENT * a.variance:
            return -1 if a.variance < b.variance else 1
    return 0
