"""The density of the scales of a latent Gaussian model, with the block integrated out by Laplace's method.

    log p(u, y) ≈ log |det f'(u)| + log ∫ p(x, f(u), y) dx

"Scales" stands here for all the continuous unknowns outside the block, and u for their unconstrained numbers.
"""

from __future__ import annotations

import math
from collections.abc import Collection

import numpy as np

from ppl.errors import ModelError
from ppl.infer.density.coordinates import Coordinates
from ppl.infer.latent_gaussian.differences import completed
from ppl.infer.latent_gaussian.integral import Integral, laplace_integral
from ppl.infer.latent_gaussian.model import LatentGaussian
from ppl.infer.log_joint import log_joint
from ppl.infer.problem import Problem
from ppl.infer.starts.init import Init
from ppl.infer.starts.inverse import positions_of
from ppl.ir.graph import Node

#: The step by which the map f is differentiated, which costs next to nothing beside the integral.
_STEP = 1e-5
#: What all the numbers are set to in turn, until the integral is finite.
_STARTS = (0.0, -1.0, 1.0, -3.0, 3.0, -7.0, 7.0, 14.0)


class ScaleDensity:
    """A function with its gradient. It serves one run, as each search for the block's mode starts from the last."""

    def __init__(self, problem: Problem, model: LatentGaussian, maximised: Collection[str] = ()) -> None:
        """The names that are to be `maximised` have no Jacobian, so that their mode is in their own coordinates."""
        names = model.hyperparameters
        joint = log_joint(problem.graph, problem.evidence, [*names, *model.hidden])
        self.model = model
        self.coordinates = Coordinates(problem, names, joint, sampling=False)
        self._with_jacobians = [name for name in names if name not in maximised]
        self._log_orders = sum(_log_orders(problem.graph.nodes[name]) for name in names)
        self._latest: Integral | None = None
        self._known: dict[bytes, tuple[float, np.ndarray]] = {}

    def __call__(self, position: np.ndarray) -> tuple[float, np.ndarray]:
        """Give the value and the gradient. A search comes back to the same point many times, so they are kept."""
        key = position.tobytes()
        if key not in self._known:
            self._known[key] = self._differentiated(position)
        value, gradient = self._known[key]
        return value, gradient.copy()

    def _differentiated(self, position: np.ndarray) -> tuple[float, np.ndarray]:
        """The gradient in the scales' own values goes through f by the chain rule."""
        size = len(position)
        steps = np.diag(_STEP * np.maximum(1, np.abs(position)))
        values, log_jacobians = self.mapped(np.vstack([position + steps, position - steps, position]))
        integral = self.integral(row_of(values, -1))
        if integral is None:
            return -math.inf, np.zeros(size)

        with np.errstate(invalid="ignore", over="ignore"):
            change = log_jacobians[:size] - log_jacobians[size:-1]
            for name, gradient in integral.gradient().items():
                moves = np.nan_to_num(values[name][:size] - values[name][size:-1])
                change += np.where(moves == 0, 0, moves * gradient).reshape(size, -1).sum(axis=1)
        gradient = completed(self.log_density, position, change / (2 * steps.diagonal()))
        return integral.log_value + log_jacobians[-1], gradient

    def log_density(self, position: np.ndarray) -> float:
        values, log_jacobians = self.mapped(position[None])
        integral = self.integral(row_of(values, 0))
        return -math.inf if integral is None else integral.log_value + log_jacobians[0]

    def mapped(self, positions: np.ndarray) -> tuple[dict[str, np.ndarray], np.ndarray]:
        """Give the scales at each row of positions, and the log of the Jacobian with the constant of any ordering."""
        if not self.coordinates.names:
            return {}, np.zeros(len(positions))
        log_jacobians = self.coordinates.log_jacobians(positions, self._with_jacobians)
        return self.coordinates.values(positions), log_jacobians + self._log_orders

    def integral(self, values: dict[str, np.ndarray]) -> Integral | None:
        """Integrate the block out, given the scales. It is None if the block has no finite mode there."""
        integral = laplace_integral(self.model, values, near=self._latest)
        self._latest = integral or self._latest
        return integral

    def integral_at(self, position: np.ndarray) -> Integral | None:
        values, _ = self.mapped(position[None])
        return self.integral(row_of(values, 0))

    def start(self, init: Init) -> np.ndarray:
        """Give a position at which the density is finite, with the values of `init` where it has some."""
        size = self.coordinates.size
        given = np.full(size, np.nan)
        if not init.keys().isdisjoint(self.coordinates.names):
            (given,) = positions_of(self.coordinates, {name: cells[None] for name, cells in init.items()})
        starts = [np.where(np.isnan(given), number, given) for number in _STARTS]
        for start in starts:
            if math.isfinite(self.log_density(start)):
                return start

        values, _ = self.mapped(starts[0][None])
        first = self.coordinates.problem.graph.nodes[self.model.hidden[0]]
        message = f"`{first.name}` has no finite mode, wherever the search for one starts"
        raise self.model.fault(row_of(values, 0)) or ModelError(message, first.span, "give it a proper prior")


def _log_orders(node: Node) -> float:
    """K like draws fall in order one time in K!, so an `ordered` vector's density is K! times theirs."""
    if not node.ordered or node.axes[-1] in node.expr.free:
        return 0.0
    return math.prod(node.shape[:-1]) * math.lgamma(node.shape[-1] + 1)


def row_of(values: dict[str, np.ndarray], row: int) -> dict[str, np.ndarray]:
    return {name: rows[row] for name, rows in values.items()}
