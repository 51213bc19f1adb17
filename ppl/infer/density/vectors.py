"""Coordinates for one normal vector with an unknown covariance, such as a Gaussian process, that a chain can tune.

The vector is x = mean + L r, where L Lᵀ is its covariance and r has standard normal priors. Let each element have a
site, and let D hold their information on its diagonal. Given the sites, r is normal with the precision

    C Cᵀ = 1 + Lᵀ D L,    and so    r = C⁻ᵀ (shift + z),    where    shift = C⁻¹ Lᵀ D (centre - mean),

for standard normals z, which the sampler moves. With no information z is r, as it is in the shared coordinates.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from ppl.autodiff.reverse import adjoint_name
from ppl.distributions.densities import arguments
from ppl.distributions.formulas import cholesky, total
from ppl.infer.sites import Arrays, fit_sites, setting
from ppl.ir import expr as ir
from ppl.ir.expr import Expr, apply
from ppl.ir.graph import Node


class Vector:
    """The coordinates of one normal vector, as a `Tunable`."""

    def __init__(self, node: Node) -> None:
        self.name = node.name
        self._node = node
        self._information = f"{node.name}`information"
        self._centre = f"{node.name}`centre"
        self._factor = f"{node.name}`factor"
        self.residual = ir.Read(f"{node.name}`residual", node.axes)
        self.sites = {self._information: node.shape, self._centre: node.shape}
        self.watched = dict.fromkeys([self.name, adjoint_name(self.name), self.residual.name], node.shape)
        self.watched[self._factor] = 2 * node.shape
        #: The nodes that hold the steps from the numbers to the vector.
        self.helpers: list[Node] = []

    def change(self, number: Expr) -> tuple[Expr, Expr]:
        """Give an element as a function of the numbers, and its share of the log of the residuals' Jacobian."""
        node = self._node
        assert isinstance(node.body, ir.Dist)
        mean, covariance = arguments(node.body)
        (k,) = node.axes
        column = ir.Index("_", k.domain)
        factor = self._helper(self._factor, (k, column), cholesky(covariance)[k, column])

        def weighted(i: Expr, j: Expr) -> Expr:
            return setting(self._information, i) * factor(i, j)

        def precision(i: Expr, j: Expr) -> Expr:
            return ir.equal(i, j) + total(mean, lambda m: weighted(m, i) * factor(m, j))

        root = cholesky(ir.array([k.domain] * 2, precision))
        pull = total(mean, lambda m: weighted(m, k) * (setting(self._centre, m) - mean[m]))
        shift = self._solved(f"{node.name}`shift", root, pull, is_transposed=False)
        residual = self._solved(self.residual.name, root, shift(k) + number, is_transposed=True)
        value = mean[k] + total(mean, lambda m: factor(k, m) * residual(m))
        return value, -apply("log", root[k, k])

    def _solved(self, name: str, triangle: ir.Array, right_side: Expr, is_transposed: bool) -> Callable[..., Expr]:
        """Solve a triangular system, for one element after another."""
        (k,) = self._node.axes
        j = ir.Index("_", k.domain)
        if is_transposed:
            from_solved = ir.Reduce("add", j, j > k, triangle[j, k] * ir.Read(name, [j]))
        else:
            from_solved = ir.Reduce("add", j, j < k, triangle[k, j] * ir.Read(name, [j]))
        return self._helper(name, (k,), (right_side - from_solved) / triangle[k, k])

    def _helper(self, name: str, axes: tuple[ir.Index, ...], value: Expr) -> Callable[..., Expr]:
        self.helpers.append(Node(name, "deterministic", axes, self._node.span, value))
        return lambda *positions: ir.Read(name, positions)

    def fit(self, seen: Arrays) -> dict[str, np.ndarray]:
        information, centre = fit_sites(seen[self.name], seen[adjoint_name(self.name)])
        return {self._information: information, self._centre: centre}

    def renumbered(self, numbers: np.ndarray, seen: Arrays, old: Arrays, new: Arrays | None) -> np.ndarray:
        """z = Cᵀ r - shift, which is C⁻¹ (r + Lᵀ D (x - centre))."""
        residual = seen[self.residual.name]
        if new is None:
            return residual
        factor = seen[self._factor]  # (draw, row, column)
        weighted = factor.swapaxes(1, 2) * new[self._information]
        right_side = residual[..., None] + weighted @ (seen[self.name] - new[self._centre])[..., None]
        try:
            root = np.linalg.cholesky(np.eye(residual.shape[1]) + weighted @ factor)
            return np.linalg.solve(root, right_side)[..., 0]
        except np.linalg.LinAlgError:
            return np.full(residual.shape, np.nan)

    def degrees(self, seen: Arrays, sites: Arrays) -> np.ndarray:
        """An element's scale is its standard deviation given those before it."""
        ratio = sites[self._information] * np.einsum("nkk->nk", seen[self._factor]) ** 2
        return ratio / (1 + ratio)
