"""Coordinates for one normal vector with an unknown covariance, such as a Gaussian process, that a chain can tune.

The vector is x = mean + L r, where L Lᵀ is its covariance and r has standard normal priors. Its site says that the
evidence below it has the gradient slope + D (centre - x), for a matrix D of information. Then r has the precision

    C Cᵀ = 1 + Lᵀ D L,   and   r = C⁻ᵀ (shift + z),   where   shift = C⁻¹ Lᵀ (slope + D (centre - mean)),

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

#: The warm-up keeps L at each draw of a window, so a longer vector stays non-centred.
LONGEST_TUNED = 150
#: In a direction whose variance is below this share of what the evidence alone would leave, the draws show too little.
_RIDGE = 0.1


class Vector:
    """The coordinates of one normal vector, as a `Tunable`."""

    def __init__(self, node: Node) -> None:
        self.name = node.name
        self._node = node
        self._information = f"{node.name}`information"
        self._centre = f"{node.name}`centre"
        self._slope = f"{node.name}`slope"
        self._factor = f"{node.name}`factor"
        self.residual = ir.Read(f"{node.name}`residual", node.axes)
        self.sites = {self._information: 2 * node.shape, self._centre: node.shape, self._slope: node.shape}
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
        # The matrices are stored by columns, so that each sum below runs along consecutive cells.
        column = ir.Index("_", k.domain)
        factor = self._helper(self._factor, (column, k), cholesky(covariance)[k, column])

        def informed(i: Expr, vector: Callable[[Expr], Expr]) -> Expr:
            return total(mean, lambda m: setting(self._information, i, m) * vector(m))

        def gradient_at_mean(i: Expr) -> Expr:
            return setting(self._slope, i) + informed(i, lambda m: setting(self._centre, m) - mean[m])

        weighted = self._helper(f"{node.name}`weighted", (column, k), informed(k, lambda m: factor(column, m)))
        entry = total(mean, lambda m: apply("held", weighted(column, m)) * factor(k, m))
        product = self._helper(f"{node.name}`product", (column, k), entry)

        def precision(i: Expr, j: Expr) -> Expr:
            """Lᵀ D L is symmetric, so its derivative in the first L is the transpose of that in the second."""
            return ir.equal(i, j) + product(i, j) + (product(j, i) - apply("held", product(j, i)))

        root = cholesky(ir.array([k.domain] * 2, precision))
        pull = total(mean, lambda m: factor(k, m) * gradient_at_mean(m))
        shift = self._solved(f"{node.name}`shift", root, pull, is_transposed=False)
        residual = self._solved(self.residual.name, root, shift(k) + number, is_transposed=True)
        value = mean[k] + total(mean, lambda m: factor(m, k) * residual(m))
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
        values = seen[self.name]
        gradients = seen[adjoint_name(self.name)]
        return {
            self._information: _fit_information(values, gradients),
            self._centre: values.mean(axis=0),
            self._slope: gradients.mean(axis=0),
        }

    def renumbered(self, numbers: np.ndarray, seen: Arrays, old: Arrays, new: Arrays | None) -> np.ndarray:
        """z = Cᵀ r - shift, which is C⁻¹ (r - Lᵀ g) for the site's gradient g at x."""
        residual = seen[self.residual.name]
        if new is None:
            return residual
        transposed = seen[self._factor]  # (draw, column, row)
        factor = transposed.swapaxes(1, 2)
        information = new[self._information]
        gradient = new[self._slope] + (new[self._centre] - seen[self.name]) @ information
        right_side = residual[..., None] - transposed @ gradient[..., None]
        try:
            root = np.linalg.cholesky(np.eye(residual.shape[1]) + transposed @ information @ factor)
            return np.linalg.solve(root, right_side)[..., 0]
        except np.linalg.LinAlgError:
            return np.full(residual.shape, np.nan)

    def degrees(self, seen: Arrays, sites: Arrays) -> np.ndarray:
        """The information is set against each element's prior variance."""
        ratio = sites[self._information].diagonal() * (seen[self._factor] ** 2).sum(axis=1)
        return ratio / (1 + ratio)


def _fit_information(values: np.ndarray, gradients: np.ndarray) -> np.ndarray:
    """Fit the symmetric D by least squares. It need not be diagonal: a softmax, for one, says nothing of the level.

    With S the covariance of the draws and G that of the gradients with them, D S + S D = -(G + Gᵀ). Along the axes of S
    each entry has an equation of its own. A ridge draws D towards the elements' separate sites.
    """
    count, size = values.shape
    deviations = values - values.mean(axis=0)
    separate, _ = fit_sites(values, gradients)
    ridge = _RIDGE / gradients.var(axis=0).mean()
    covariance = deviations.T @ deviations / count
    if not (np.isfinite(covariance).all() and np.isfinite(gradients).all() and 0 < ridge < np.inf):
        return np.zeros((size, size))

    variances, axes = np.linalg.eigh(covariance)
    cross = (gradients @ axes).T @ (deviations @ axes) / count
    half = ridge * (axes.T * separate) @ axes - cross
    along_axes = (half + half.T) / (variances[:, None] + variances + 2 * ridge)
    amounts, directions = np.linalg.eigh(along_axes)
    root = axes @ directions * np.sqrt(np.maximum(amounts, 0))
    return root @ root.T
