"""Coordinates between the centred and the non-centred, with a degree for each cell that is set at run time.

A cell x = location + scale * r makes a funnel with its scale. A sampler that moves r, which is *non-centred*, has no
funnel if the evidence on x is weak, and a narrow ridge if it is strong. Gorinova, Moore and Hoffman (2020) therefore
choose a degree of centring for each cell. Here the degree follows the scale, within each draw.

All the evidence below a cell is summed up in a *site*: one imagined observation of the cell, at `centre`, whose
precision is `information`. Given its site and its parents, a normal cell would have

    r = shrinkage * z + shrinkage² * scale * information * (centre - location),
    shrinkage = 1 / sqrt(1 + information * scale²),

for a standard normal z. The sampler moves z. With no information z is r, and with much it is x in other units. Every
site gives the same posterior, so only the speed rests on how well the sites are fitted.

The sites are arrays of the compiled density. While they hold zeros, the coordinates are the centred ones of
`transforms.py`. Those are called the *shared* coordinates, since they are the same for every chain.
"""

from __future__ import annotations

import numpy as np

from ppl.autodiff.reverse import adjoint_name
from ppl.infer.density.location_scale import LocationScale
from ppl.infer.sites import Arrays, fit_sites, setting
from ppl.ir import expr as ir
from ppl.ir.expr import Expr, apply
from ppl.ir.graph import Node


class Cells:
    """The coordinates of a node whose cells each have a location and a scale."""

    def __init__(self, node: Node, free: np.ndarray) -> None:
        """`free` marks the cells that have numbers."""
        self.name = node.name
        self._node = node
        self._free = free
        self.location = f"{node.name}`location"
        self.residual = ir.Read(f"{node.name}`residual", node.axes)
        #: The array that the site is about: the cells, or their logarithms.
        self._value = node.name
        self._scale_shape: list[int] = []
        self._scale = f"{node.name}`scale"
        self._is_fitted = f"{node.name}`is fitted"
        self._information = f"{node.name}`information"
        self._centre = f"{node.name}`centre"
        self.sites = {self._is_fitted: (), self._information: node.shape, self._centre: node.shape}
        self.watched: dict[str, tuple[int, ...]] = {}
        #: The nodes that hold the steps from the numbers to the cells.
        self.helpers: list[Node] = []

    def change(self, number: Expr, prior: LocationScale) -> tuple[Expr, Expr]:
        """Give a cell as a function of its number, and the log of the residual's derivative in that number."""
        node = self._node
        scale_axes = tuple(index for index in node.axes if index in prior.scale.free)
        scale = self._helper(self._scale, prior.scale, scale_axes)
        self._scale_shape = [index.size if index in scale_axes else 1 for index in node.axes]
        location = prior.location
        if node.event_rank:
            location = self._helper(self.location, location)

        # Without the prior's share of the precision, and with a site of information 1 at 0, the number is the cell.
        prior_weight = setting(self._is_fitted)
        information = setting(self._information, *node.axes) + (1 - prior_weight)
        shrinkage = self._helper(f"{node.name}`shrinkage", 1 / apply("sqrt", prior_weight + information * scale**2))
        pull = shrinkage**2 * scale * information
        if node.name in location.names or node.event_rank:  # which leaves less to do in each step of the recurrence
            pull = self._helper(f"{node.name}`pull", pull)
        towards_site = pull * (setting(self._centre, *node.axes) - location)
        self._helper(self.residual.name, shrinkage * number + towards_site)

        value = location + scale * self.residual
        if prior.of_logarithm:
            self._value = f"{node.name}`logarithm"
            value = apply("exp", self._helper(self._value, value))
        self.watched = dict.fromkeys([self._value, adjoint_name(self._value), self.residual.name], node.shape)
        self.watched[self._scale] = tuple(index.size for index in scale_axes)
        return value, apply("log", shrinkage)

    def _helper(self, name: str, value: Expr, axes: tuple[ir.Index, ...] | None = None) -> ir.Read:
        node = self._node
        helper = Node(name, "deterministic", node.axes if axes is None else axes, node.span, value)
        self.helpers.append(helper)
        return helper.cell

    def fit(self, seen: Arrays) -> dict[str, np.ndarray]:
        """The prior reads only the residual, so the gradient in the cell is that of all that lies below it."""
        information, centre = fit_sites(seen[self._value], seen[adjoint_name(self._value)])
        return {self._is_fitted: np.ones(()), self._information: information, self._centre: centre}

    def renumbered(self, numbers: np.ndarray, seen: Arrays, old: Arrays, new: Arrays | None) -> np.ndarray:
        value = seen[self._value]
        if new is None:
            return self._of_free_cells(value)
        residual = seen[self.residual.name]
        scale = self._scales(seen)
        location = value - scale * residual
        weighted_scale = new[self._information] * scale
        shrinkage = 1 / np.sqrt(1 + weighted_scale * scale)
        towards_site = shrinkage * weighted_scale * (new[self._centre] - location)
        return self._of_free_cells(residual / shrinkage - towards_site)

    def degrees(self, seen: Arrays, sites: Arrays) -> np.ndarray:
        ratio = sites[self._information] * self._scales(seen) ** 2
        return self._of_free_cells(ratio / (1 + ratio))

    def _scales(self, seen: Arrays) -> np.ndarray:
        return seen[self._scale].reshape(-1, *self._scale_shape)

    def _of_free_cells(self, cells: np.ndarray) -> np.ndarray:
        flat = cells.reshape(len(cells), -1)
        return flat if self._free.all() else flat[:, self._free.ravel()]
