"""The posterior of the observations that are missing.

    p(y[j] | e) = sum over sources i of p(y[j], i picks j | e) + sum over clutter s of P(z[j] = s | e) p(y[j] | s)

Two new nodes give the terms, and each has an axis more than `y`. Along the sources, a cell is drawn as `y[j]` is if
that source has picked j. Otherwise it has a sure value, whose weight is then left out.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from ppl.infer.log_joint import is_complete
from ppl.infer.marginals import Marginal, one_hot
from ppl.infer.mixtures import Component, Mixture
from ppl.ir.graph import Node


def some_value(node: Node) -> float:
    """A value that a node can have."""
    return 0.0 if node.domain is None else float(node.domain.values[0])


def filled(node: Node, observed: np.ndarray) -> np.ndarray:
    """The observations, with some value in the place of each missing one."""
    return observed if is_complete(observed) else np.where(np.isnan(observed), some_value(node), observed)


class Forecast(NamedTuple):
    """How to read back an observed node that has missing cells."""

    node: Node
    observed: np.ndarray
    selector: str
    #: The cell of the selector that each of its cells reads, counted in C order.
    cells: np.ndarray
    #: For each of the selector's values, whether it picks no source.
    is_clutter: np.ndarray

    @property
    def by_source(self) -> str:
        return f"{self.node.name}`by source"

    @property
    def by_clutter(self) -> str:
        return f"{self.node.name}`by clutter"

    @property
    def names(self) -> list[str]:
        return [self.by_source, self.by_clutter] if self.is_clutter.any() else [self.by_source]

    def marginal(self, marginal_of: Callable[[str], Marginal], of_selector: Marginal) -> Marginal:
        """Mix the marginals of the new nodes."""
        chances = of_selector.probs.reshape(-1, len(self.is_clutter))[self.cells]
        shares = {self.by_source: np.ones(1), self.by_clutter: chances * self.is_clutter}
        is_missing = np.isnan(self.observed)[..., None]
        terms = [(marginal_of(name), is_missing * shares[name]) for name in self.names]
        domain = self.node.domain
        if domain is None:
            components = [Component(1.0 - is_missing, None, [self.observed[..., None]])]
            for term, share in terms:
                components += self._components(term, share)
            return Mixture(self.node, components)

        probs = np.zeros((*self.node.shape, domain.size))
        for term, share in terms:
            probs += (np.moveaxis(term.probs, 0, -2) * share[..., None]).sum(axis=-2)
        probs[..., 0] = np.maximum(1 - probs[..., 1:].sum(axis=-1), 0)  # the sure value is the first label
        return Marginal(self.node, np.where(is_missing, probs, one_hot(self.observed, domain)))

    def _components(self, term: Marginal, shares: np.ndarray) -> Iterator[Component]:
        """A new node's distributions, with those along its first axis side by side."""
        assert isinstance(term, Mixture)
        for weights, family, args in term._components:
            if family is None:
                continue
            shape = (*term._node.shape, weights.shape[-1])
            weights, *args = (np.moveaxis(np.broadcast_to(array, shape), 0, -2) for array in (weights, *args))
            weights, *args = (array.reshape(*self.node.shape, -1) for array in (weights * shares[..., None], *args))
            yield Component(weights, family, args)
