"""Exact posteriors of variables that are not finite: in each cell, a finite mixture of known distributions."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import cached_property
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from ppl.distributions.continuous import NORMAL
from ppl.distributions.densities import arguments, dist, log_probability
from ppl.distributions.family import Family
from ppl.distributions.multivariate import ENTRY
from ppl.distributions.values import Distribution, value_of
from ppl.infer.forward.truncated import least_where
from ppl.infer.marginals import Marginal, Pick, coords_of
from ppl.ir import expr as ir
from ppl.ir.evaluate import Scope
from ppl.ir.graph import Node
from ppl.runtime.pickling import Recorded

#: Gives the covariance matrix of some of a variable's cells, which are counted in C order.
Covariance = Callable[[np.ndarray], np.ndarray]


class Component(NamedTuple):
    """Weighted distributions of one family. With no family they are sure values, which are the one argument.

    Each array has the variable's axes, and then one over the distributions.
    """

    weights: np.ndarray
    family: Family | None
    args: Sequence[np.ndarray]

    def evaluate(self, formula: Callable[..., ir.Expr], *more: np.ndarray) -> np.ndarray:
        """Compute a formula of the arguments, and of some more values that are the same for each distribution."""
        values = [*self.args, *[np.asarray(value)[..., None] for value in more]]
        placeholders = [ir.counter(1) for _ in values]
        shape = np.broadcast_shapes(self.weights.shape, *[np.shape(value) for value in values])
        scope = Scope({}, dict(zip(placeholders, values, strict=True)), shape)
        return np.where(self.weights > 0, scope.full(formula(*placeholders)), 0.0)

    def moments(self) -> tuple[np.ndarray, np.ndarray]:
        """Give each distribution's mean and variance."""
        formulas = _moments_of_sure_value
        if self.family is not None and self.family.moments is not None:
            formulas = self.family.moments
        means = self.evaluate(lambda *args: formulas(*args)[0])
        variances = self.evaluate(lambda *args: formulas(*args)[1])
        return means, variances

    def below(self, x: np.ndarray, *least: np.ndarray) -> np.ndarray:
        """Give the weight at or below `x`, and at or above `least` if that is given."""
        count = len(self.args)

        def probability(*values: ir.Expr) -> ir.Expr:
            distribution = values[0] if self.family is None else dist(self.family, values[:count])
            high = values[count]
            low = values[count + 1] if least else ir.NEVER
            return ir.apply("exp", log_probability(distribution, low, high))

        return (self.weights * self.evaluate(probability, x, *least)).sum(axis=-1)


def _moments_of_sure_value(*args: ir.Expr) -> tuple[ir.Expr, ir.Expr]:
    return args[0], ir.ZERO


def element_of(leaf: ir.Expr, node: Node) -> tuple[Family | None, Sequence[ir.Expr]]:
    """Give the family and the arguments of one cell of a node, in a branch of its definition."""
    event = node.axes[len(node.plates) :]
    if isinstance(leaf, ir.Array):
        return None, [leaf[event]]
    if not isinstance(leaf, ir.Dist):
        return None, [leaf]
    if leaf.family.entry_moments:
        return ENTRY, leaf.family.entry_moments(*event, *arguments(leaf))
    if leaf.family.element:
        return leaf.family.element(*event, *arguments(leaf))
    return leaf.family, arguments(leaf)


class Mixture(Marginal):
    """A cell's weights need not sum to 1. A cell whose weights are all zero has no value, and its summaries are NaN."""

    #: If the tails of some counts were cut off: the most that any of its probabilities can be out by.
    _error_bound = 0.0

    def __init__(self, node: Node, components: Sequence[Component], covariance: Covariance | None = None) -> None:
        super().__init__(node)
        self._components = components
        self._covariance = covariance

    def _part(self, node: Node, pick: Pick) -> Marginal:
        components = []
        for weights, family, args in self._components:
            components.append(Component(pick(weights), family, [pick(arg) for arg in args]))
        part = Mixture(node, components, self._part_covariance(pick))
        part._error_bound = self._error_bound
        return part

    def prob(self, label: Any) -> Any:
        """The probability of one value of a count, in each cell."""
        if not self._node.discrete or not isinstance(label, Real):
            return super().prob(label)
        value = np.asarray(label, dtype=float)
        return np.broadcast_to(self._cdf(value, value), self._node.shape)[()]

    def _part_covariance(self, pick: Pick) -> Covariance | None:
        whole = self._covariance
        if whole is None:
            return None
        shape = self._node.shape

        def covariance(cells_of_part: np.ndarray) -> np.ndarray:
            numbers = np.arange(math.prod(shape)).reshape(*shape, 1)
            cells = pick(numbers).ravel()[cells_of_part]
            exists = ~np.isnan(cells)
            matrix = np.full((len(cells), len(cells)), np.nan)
            matrix[np.ix_(exists, exists)] = whole(cells[exists].astype(np.intp))
            return matrix

        return covariance

    @property
    def cov(self) -> Any:
        shape = self._node.shape
        if not shape or self._covariance is None:
            return super().cov
        return self._covariance(np.arange(math.prod(shape))).reshape(*shape, *shape)

    def _total_weight(self) -> Any:
        return sum(component.weights.sum(axis=-1) for component in self._components)

    def _weight_below(self, x: np.ndarray, *least: np.ndarray) -> Any:
        return sum(component.below(x, *least) for component in self._components)

    def _cdf(self, x: np.ndarray, *least: np.ndarray) -> np.ndarray:
        """Give P(least <= value <= x), where those may have more axes in front."""
        with np.errstate(invalid="ignore"):
            return self._weight_below(x, *least) / self._total_weight()

    def _moments(self) -> tuple[Any, Any]:
        """The variance is the mean of the components' variances, plus the variance of their means."""
        parts = [(component.weights, *component.moments()) for component in self._components]
        total = self._total_weight()
        with np.errstate(invalid="ignore"):
            mean = sum((weights * means).sum(axis=-1) for weights, means, _ in parts) / total
            squares = 0
            for weights, means, variances in parts:
                about_mean = variances + (means - mean[..., None]) ** 2
                squares = squares + (weights * about_mean).sum(axis=-1)
            return mean, np.where(np.isinf(mean), np.inf, squares / total)

    def _quantiles(self, levels: np.ndarray) -> np.ndarray:
        total = self._total_weight()
        shares = np.maximum(levels * (1 - 1e-14), 1e-300)  # so that rounding cannot step past a sure value
        wanted = np.multiply.outer(shares, np.broadcast_to(total, self._node.shape))
        infinity = np.full(wanted.shape, np.inf)
        quantiles = least_where(lambda x: self._weight_below(x) >= wanted, -infinity, infinity)
        return np.where(total > 0, quantiles, np.nan)


def mixed(node: Node, marginals: Sequence[Marginal], weights: np.ndarray) -> Marginal:
    """Give the exact marginal of a node that has each of some others with some probability."""
    if node.domain is not None:
        return Marginal(node, np.tensordot(weights, [marginal.probs for marginal in marginals], axes=1))
    components = []
    for marginal, weight in zip(marginals, weights, strict=True):
        assert isinstance(marginal, Mixture)
        components += [part._replace(weights=weight * part.weights) for part in marginal._components]
    return Mixture(node, components)


def normal_components(weights: np.ndarray, means: np.ndarray, variances: np.ndarray) -> list[Component]:
    """Cells with no variance are sure, and those with no mean have no value."""
    return [
        Component(weights * (variances > 0), NORMAL, [means, np.sqrt(variances)]),
        Component(weights * (variances == 0), None, [means]),
    ]


class Normals(Mixture):
    """One normal distribution in each cell, whose moments need no computing."""

    def __init__(self, node: Node, means: np.ndarray, variances: np.ndarray, covariance: Covariance | None) -> None:
        Marginal.__init__(self, node)  # the components are made only if they are asked for
        self._means = means
        self._variances = variances
        self._covariance = covariance

    @cached_property
    def _components(self) -> Sequence[Component]:  # type: ignore[override]
        weights = np.ones((*self._node.shape, 1))
        return normal_components(weights, self._means[..., None], self._variances[..., None])

    @cached_property
    def distribution(self) -> Distribution | None:  # type: ignore[override]
        if np.all(self._variances > 0):
            return value_of(NORMAL, [self.mean, self.sd])
        return None

    def _part(self, node: Node, pick: Pick) -> Marginal:
        means = pick(self._means[..., None])[..., 0]
        variances = pick(self._variances[..., None])[..., 0]
        return Normals(node, means, variances, self._part_covariance(pick))

    def _moments(self) -> tuple[Any, Any]:
        return self._means, self._variances

    def _quantiles(self, levels: np.ndarray) -> np.ndarray:
        scores = np.reshape([_normal_score(level) for level in levels], (-1, *[1] * len(self._node.shape)))
        return self._means + np.where(self._variances > 0, scores, 0.0) * np.sqrt(self._variances)

    def _record(self) -> dict[str, Any]:
        """The mean and the standard deviation say all that there is to say of a normal distribution."""
        return {"mean": self.mean, "sd": self.sd}


def _normal_score(level: float) -> float:
    from statistics import NormalDist  # it is slow to load, and most queries ask for no quantile

    return NormalDist().inv_cdf(level) if 0 < level < 1 else math.copysign(math.inf, level - 0.5)


class JointMoments(Recorded):
    """Some continuous cells together. `mean` has the axes of `coords` and one over `names`, and `cov` has two."""

    def __init__(self, names: Sequence[str], plates: Sequence[ir.Index], mean: np.ndarray, cov: np.ndarray) -> None:
        self.names = list(names)
        self._plates = plates
        self.mean = mean
        self.cov = cov

    @property
    def coords(self) -> dict[str, list[Any]]:
        return coords_of(self._plates)

    def __repr__(self) -> str:
        with np.printoptions(precision=4, suppress=True, threshold=100):
            return f"<joint of {', '.join(self.names)}: mean\n{self.mean}\ncov\n{self.cov}>"
