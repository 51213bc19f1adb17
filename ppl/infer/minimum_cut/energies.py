"""A product of tables over binary variables as an energy: minus its logarithm, in terms of one and two variables.

    E(x) = sum over i of unary[i, x_i]  +  sum over pairs (i, j) of pairwise[x_i, x_j]

A zero in a table is an infinite energy.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from ppl.errors import Unsupported
from ppl.infer.elimination.lowering.unrolling import distinct_rows
from ppl.infer.ground.tables import FactorTables


class Energy(NamedTuple):
    #: With the axes (variable, value).
    unary: np.ndarray
    #: The two variables of each pair, of which none comes twice.
    pairs: np.ndarray
    #: With the axes (pair, value, value). No row and no column is infinite throughout.
    pairwise: np.ndarray


def energy_of(tables: FactorTables) -> Energy:
    """Give the energy, less a constant. A variable that has one state gets a second, which is impossible."""
    unary = np.zeros((len(tables.sizes), 2))
    unary[tables.sizes == 1, 1] = math.inf
    pairs = [np.zeros((0, 2), np.int64)]
    pairwise = [np.zeros((0, 2, 2))]
    for scopes, logs in tables.groups:
        sizes = tables.sizes[scopes[0]]
        if sizes.max() > 2:
            raise Unsupported("some unknown has more than two values")
        binary = scopes[:, sizes == 2]
        if binary.shape[1] > 2:
            raise Unsupported("some factor joins more than two unknowns")
        if binary.shape[1] == 2:
            pairs.append(binary)
            pairwise.append(-logs.reshape(-1, 2, 2))
        else:  # a table of one cell is added to both values
            variables = binary if binary.size else scopes
            np.subtract.at(unary, variables[:, 0], logs)

    energy = Energy(unary, *_merged(np.concatenate(pairs), np.concatenate(pairwise)))
    _move_impossible_values(energy)
    return energy


def _merged(pairs: np.ndarray, pairwise: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Add up the terms of each pair, since their sum may be attractive though one of them is not."""
    distinct, which = distinct_rows(pairs)
    if which is None:
        return pairs, pairwise
    sums = np.zeros((len(distinct), 2, 2))
    np.add.at(sums, which, pairwise)
    return distinct, sums


def _move_impossible_values(energy: Energy) -> None:
    """Where a pair forbids a value outright, let the unary term say so. The pair copies its other value there."""
    unary, pairs, pairwise = energy
    if not np.isinf(pairwise).any():
        return
    for end, by_end in enumerate((pairwise, pairwise.swapaxes(1, 2))):
        is_forbidden = np.isinf(by_end).all(axis=2)
        terms, values = np.nonzero(is_forbidden)
        unary[pairs[terms, end], values] = math.inf
        by_end[terms, values] = by_end[terms, 1 - values]
        by_end[is_forbidden.all(axis=1)] = 0.0
