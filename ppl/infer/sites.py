"""Sum up the evidence below a cell as a *site*: one imagined normal observation of that cell.

NUTS fits a site to each cell during its warm-up, and moves in the coordinates that suit those. `density/centring.py`
has the coordinates of a location-scale prior, and `real_fields/sites.py` those of a Gaussian field.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Protocol

import numpy as np

from ppl.ir import expr as ir
from ppl.ir.expr import Expr, apply

#: Some arrays of the compiled density, by name. Those that were watched at some draws have the draws as a first axis.
Arrays = Mapping[str, np.ndarray]

#: A site lies within this many of its own standard deviations of the draws. One further off would only be a slope,
#: and would pull the cell ever further as its scale grew.
_FURTHEST_SITE = 3
_REWEIGHTINGS = 2


class Tunable(Protocol):
    """The coordinates of one unknown, which a chain can change."""

    name: str
    #: The shapes of the arrays that hold its sites.
    sites: dict[str, tuple[int, ...]]
    #: The shapes of the arrays whose values at some draws it needs to see.
    watched: dict[str, tuple[int, ...]]

    def fit(self, seen: Arrays) -> dict[str, np.ndarray]:
        """Fit its sites to some draws."""

    def renumbered(self, numbers: np.ndarray, seen: Arrays, old: Arrays, new: Arrays | None) -> np.ndarray:
        """Give the numbers of the same draws under new sites, or with None in the shared coordinates."""

    def degrees(self, seen: Arrays, sites: Arrays) -> np.ndarray:
        """Give each cell's degree of centring at some draws, from 0 for non-centred to 1 for centred."""


def setting(name: str, *positions: Expr) -> Expr:
    """Read an array that is set at run time, and in which no gradient is wanted."""
    return apply("held", ir.Read(name, positions))


def fit_sites(values: np.ndarray, gradients: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Give each cell's information and centre, from its draws and the gradients of the evidence below it.

    A site's gradient is information * (centre - x), which is a line that least squares can fit.

    The line must hold where the evidence curves. Far from there it may level off, as a logistic's does. So a draw
    counts for less when it is further off than the evidence's own width, which is about 1 over the gradient.
    """
    steepness = _sum_of_products(gradients, gradients) / len(values)
    mean_value = values.mean(axis=0)
    for _ in range(_REWEIGHTINGS):
        weights = 1 / (1 + steepness * (values - mean_value) ** 2)
        weights /= weights.sum(axis=0)
        mean_value = _sum_of_products(weights, values)
    mean_gradient = _sum_of_products(weights, gradients)
    deviations = values - mean_value
    weighted = weights * deviations
    slope = _sum_of_products(weighted, gradients) / _sum_of_products(weighted, deviations)

    information = np.fmax(-slope, (mean_gradient / _FURTHEST_SITE) ** 2)
    centre = mean_value + mean_gradient / information
    is_fitted = np.isfinite(information + centre)
    return np.where(is_fitted, information, 0.0), np.where(is_fitted, centre, 0.0)


def _sum_of_products(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Sum over the draws."""
    return np.einsum("n...,n...->...", left, right)
