"""Marginals and covariances from the parts' posteriors, mixed over the assignments of the finite unknowns."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from ppl.distributions.densities import arguments, log_density
from ppl.distributions.values import element_covariances, value_of
from ppl.errors import TooLarge, Unsupported
from ppl.infer.closed.collapsed import Collapsed
from ppl.infer.conjugate.posterior import Conjugates
from ppl.infer.continuous_parts import Part, observations
from ppl.infer.elimination.queries import blank_rows
from ppl.infer.marginals import Marginal, one_hot
from ppl.infer.mixtures import Component, Mixture, Normals, element_of, normal_components
from ppl.ir import expr as ir
from ppl.ir.branching import guarded_branches
from ppl.ir.domain import Domain
from ppl.ir.evaluate import Scope
from ppl.ir.faults import checked
from ppl.ir.graph import Node

if TYPE_CHECKING:
    from ppl.infer.elimination.exact import Solution
    from ppl.infer.gaussian.posterior import Gaussian

_MOST_CELLS_IN_COVARIANCE = 1 << 13


class Marginals:
    """The marginal of each name that has been integrated out. `solution` is that of the finite unknowns, if any."""

    def __init__(self, model: Collapsed, solution: Solution | None, alone: Callable[[str], Marginal]) -> None:
        """`alone` gives the exact marginal of a name that is in no part."""
        self.model = model
        self._solution = solution
        self._alone = alone
        self._nodes = model.problem.graph.nodes

    def __contains__(self, name: str) -> bool:
        solved = self.model.owners.get(name)
        if isinstance(solved, Conjugates):
            return name in solved.nodes
        return solved is not None and name in solved.hidden

    def __getitem__(self, name: str) -> Marginal:
        solved = self.model.owners[name]
        node = self._nodes[name]
        part = solved.part
        weights = part.spread(self.model.weights(part, self._solution), part.nodes[name].axes)
        weights = blank_rows(_assignments_last(weights), node, self._solution)
        if isinstance(solved, Conjugates):
            return _ConjugateNode(solved, node).marginal(weights)

        def covariance(cells: np.ndarray) -> np.ndarray:
            _, matrices = self.joint([name] * len(cells), cells[None])
            return matrices[0]

        means, variances = solved.moments(name)
        some_case_impossible = self._solution is not None and np.any(self._solution.impossible)
        if part.switches or some_case_impossible:
            components = normal_components(weights, _assignments_last(means), _assignments_last(variances))
            return Mixture(node, components, covariance)
        return Normals(node, means[0], variances[0], covariance)

    def joint(self, names: Sequence[str], cells: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Give the means and the covariances in each row of `cells`, whose columns are cells of `names`, in C order."""
        by_part, outside = self._columns_by_owner(names)
        if len(by_part) == 1 and not outside:
            return self._within_part(next(iter(by_part)), names, cells)
        mean = np.empty(cells.shape)
        cov = np.zeros((*cells.shape, len(names)))
        for solved, columns in by_part.items():  # different parts are independent
            block = np.ix_(range(len(cells)), columns, columns)
            mean[:, columns], cov[block] = self._within_part(solved, [names[n] for n in columns], cells[:, columns])
        for name, columns in outside.items():  # outside the parts, only a sure value will do
            marginal = self._alone(name)
            if np.any(np.ravel(marginal.sd)[cells[:, columns]] > 0):
                raise _no_covariance()
            mean[:, columns] = np.ravel(marginal.mean)[cells[:, columns]]
        return mean, cov

    def _columns_by_owner(self, names: Sequence[str]) -> tuple[dict[Gaussian, list[int]], dict[str, list[int]]]:
        """Sort the columns by their Gaussian part, and those that are in no part by their name."""
        by_part: dict[Gaussian, list[int]] = {}
        outside: dict[str, list[int]] = {}
        for column, name in enumerate(names):
            if name not in self:
                outside.setdefault(name, []).append(column)
                continue
            solved = self.model.gaussian_owner(name)
            if solved is None:
                raise _no_covariance()
            by_part.setdefault(solved, []).append(column)
        mixtures = [solved for solved in by_part if solved.part.switches]
        if len(mixtures) > 1:  # their finite unknowns may tie them together
            raise _no_covariance()
        return by_part, outside

    def _within_part(self, solved: Gaussian, names: Sequence[str], cells: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """A mixture's covariance is the mean of its components' covariances, plus the covariance of their means."""
        part = solved.part
        numbers = cells + np.array([solved.layout.spans[name].start for name in names])
        if not part.switches:
            moments = solved.joint(numbers)
            return moments.mean, moments.cov

        # From here on, arrays have the axes (assignment, row, column).
        count = part.assignment.size
        batch_cells = self._batch_cells(part, names, cells)
        weights = self.model.weights(part, self._solution).reshape(count, -1)[:, batch_cells, None]
        sizes = np.array([math.prod(self._nodes[name].shape) for name in names])
        numbers = numbers + np.arange(count)[:, None, None] * sizes
        moments = solved.joint(numbers.reshape(-1, len(names)))
        means = moments.mean.reshape(numbers.shape)
        covariances = moments.cov.reshape(*numbers.shape, -1)
        mean = (weights * means).sum(axis=0)
        deviations = means - mean
        about_mean = covariances + deviations[..., None] * deviations[..., None, :]
        return mean, (weights[..., None] * about_mean).sum(axis=0)

    def _batch_cells(self, part: Part, names: Sequence[str], cells: np.ndarray) -> np.ndarray:
        """Give the one cell of the part's batch that each row of `cells` lies in."""
        position = ir.flat_position(part.batch, part.shape[1:])
        positions = {}
        for name in set(names):
            positions[name] = Scope({}).over(self._nodes[name].axes).full(position).astype(np.intp).ravel()
        by_column = np.array([positions[name][column] for name, column in zip(names, cells.T, strict=True)])
        if (by_column != by_column[0]).any():
            hint = f"for those within each cell of `{part.batch[0].name}`, give `.joint` that index"
            raise Unsupported("these cells rest on different finite unknowns, and have no exact covariance", hint=hint)
        return by_column[0]


def _no_covariance() -> Unsupported:
    return Unsupported("these cells have no exact covariance that ppl knows", hint="estimate it from `sample`")


def _assignments_last(array: np.ndarray) -> np.ndarray:
    return np.moveaxis(array, 0, -1)


class _ConjugateNode:
    """A node of a conjugate part: a parent with its posterior, or a child whose missing cells have their predictive."""

    def __init__(self, solved: Conjugates, node: Node) -> None:
        self._solved = solved
        self._part = solved.part
        self._node = node
        #: The node as the part has it, with a first axis of assignments.
        self._inner = solved.nodes[node.name]
        self._distribution = solved.marginal(node.name)
        seen = self._part.arrays[observations(node.name)]
        self._seen = _assignments_last(seen)
        self._is_missing = ir.Lookup(np.isnan(seen), self._inner.axes) & self._inner.defined

    def marginal(self, weights: np.ndarray) -> Marginal:
        """`weights` has the node's axes, and then one of assignments."""
        node = self._node
        if node.domain is not None:
            return Marginal(node, self._probabilities(node.domain, weights))
        components = self._components(weights)
        distribution = self._distribution
        all_missing = np.isnan(self._seen).all() and node.defined is ir.TRUE
        if self._part.switches or not all_missing or not isinstance(distribution, ir.Dist):
            return Mixture(node, components)

        # One distribution of a known family says it all.
        arrays = [array[0] for array in self._solved.arguments(self._inner, arguments(distribution))]
        is_parent = node.name in self._solved.hidden
        if node.plates and not is_parent:  # children that share a parent are correlated
            return Mixture(node, components)
        mixture = Mixture(node, components, partial(covariance_within_vectors, node, distribution, arrays, components))
        if is_parent:
            mixture.distribution = value_of(distribution.family, arrays)
        return mixture

    def _evaluate(self, expr: ir.Expr, where: ir.Expr, *more_axes: ir.Index) -> np.ndarray:
        """Compute an expression where a condition holds, and 0 elsewhere, with the assignments last."""
        scope = Scope(self._part.arrays).over((*self._inner.axes, *more_axes))
        values = checked(ir.select(where, expr, 0), scope, self._part.graph.nodes, self._node.span)
        return _assignments_last(np.broadcast_to(values, scope.shape))

    def _probabilities(self, domain: Domain, weights: np.ndarray) -> np.ndarray:
        label = ir.Index("_", domain)
        probability = ir.apply("exp", log_density(self._distribution, ir.value_at(domain, label)))
        by_assignment = self._evaluate(probability, self._is_missing, label)
        predicted = (by_assignment * weights[..., None, :]).sum(axis=-1)
        is_missing = self._evaluate(self._is_missing, ir.TRUE)[..., :1]
        return np.where(is_missing, predicted, one_hot(self._seen[..., 0], domain))

    def _components(self, weights: np.ndarray) -> list[Component]:
        """There is one for the cells that are observed, and one for each branch of the distribution."""
        node = self._node
        components = [Component(weights * ~np.isnan(self._seen), None, [self._seen])]
        for guard, leaf in guarded_branches(self._distribution):
            if isinstance(leaf, ir.Dist) and (leaf.truncated or leaf.outcomes):
                raise Unsupported(f"the distribution of `{node.name}` has no closed form that ppl knows", node.span)
            family, args = element_of(leaf, self._inner)
            shares = weights * self._evaluate(guard, self._is_missing)
            arrays = [self._evaluate(arg, self._is_missing & guard) for arg in args]
            components.append(Component(shares, family, arrays))
        return components


def covariance_within_vectors(
    node: Node, distribution: ir.Dist, arrays: Sequence[np.ndarray], components: Sequence[Component], cells: np.ndarray
) -> np.ndarray:
    """Give the covariance matrix of cells that are uncorrelated unless they are in one vector."""
    if len(cells) > _MOST_CELLS_IN_COVARIANCE:
        raise TooLarge(f"`{node.name}` has too many cells for a matrix of all their covariances", hint="use `.sd`")
    if not node.event_rank:
        return np.diag(np.ravel(Mixture(node, components).sd)[cells] ** 2)
    if distribution.family.covariance is None:
        raise Unsupported(f"ppl has no formula for the covariances in `{node.name}`", hint="use `sample`")
    size = node.shape[-1]
    by_vector = element_covariances(distribution.family, arrays).reshape(-1, size, size)
    vectors, elements = np.divmod(cells, size)
    in_same_vector = vectors[:, None] == vectors
    return by_vector[vectors[:, None], elements[:, None], elements] * in_same_vector
