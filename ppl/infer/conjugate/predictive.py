"""Integrate conjugate unknowns out of a line, given their posteriors: `Poisson(rate)` becomes a negative binomial.

That is right for one cell by itself. Two cells that read the same unknown are no longer independent.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ppl.distributions.densities import dist
from ppl.distributions.family import Family
from ppl.distributions.sufficient_statistics import Compound, posterior_predictive, student_t
from ppl.infer.conjugate.pairs import Link, branches, link_of
from ppl.ir import expr as ir
from ppl.ir.evaluate import Scope
from ppl.ir.expr import Array, Dist, Expr
from ppl.ir.graph import Node
from ppl.ir.support import MOST_VALUES
from ppl.ir.traversal import replace_reads, walk


class LocationPosterior(NamedTuple):
    """Given its scale, a location is normal about `mean`, with the variance of a mean of `weight` observations."""

    mean: np.ndarray
    weight: np.ndarray


class Posteriors(NamedTuple):
    """The posterior of each unknown, as arrays whose first axes are its plates."""

    #: The family and the arguments of each conjugate prior's posterior.
    conjugate: Mapping[str, tuple[Family, Sequence[np.ndarray]]]
    locations: Mapping[str, LocationPosterior]

    def posterior(self, node: Node, subscripts: Sequence[Expr]) -> Dist:
        """Give the posterior of one cell of a node's plates."""
        family, arrays = self.conjugate[node.name]
        return of_family(family, node, lambda n, inner: ir.Lookup(arrays[n], [*subscripts, *inner]))

    def location(self, prior: Link, scale: Node) -> Dist:
        """Give the posterior of a location with its scale integrated out, which is Student's t."""
        node = prior.child
        located = self.locations[node.name]
        mean: Expr = ir.Lookup(located.mean, node.axes)
        if node.event_rank:
            mean = Array(node.axes[-1:], mean)
        factor = 1 / ir.Lookup(located.weight, node.plates)
        return student_t(mean, factor, self.posterior(scale, prior.subscripts))

    def predictive(self, child: Node, priors: Collection[Node], arrays: Mapping[str, Any]) -> Expr:
        """Give the distribution of a child, each of whose branches is known to be conjugate."""
        cases: list[Expr] = []
        for guard, leaf in branches(child, self.conjugate):
            for prior in priors:
                if prior.name in leaf.names:
                    family, _ = self.conjugate[prior.name]
                    link = link_of(prior, family, child, guard, leaf)
                    assert link is not None
                    leaf = self._integrate_out(prior, link, arrays)
            cases += [guard, leaf]
        del cases[-2]  # the last branch needs no condition
        return ir.select(*cases)

    def _integrate_out(self, prior: Node, link: Link, arrays: Mapping[str, Any]) -> Dist:
        posterior = self.posterior(prior, link.subscripts)
        if link.complement:  # if p is Beta(a, b), then 1 - p is Beta(b, a)
            a, b = posterior.args[:2]
            posterior = dist(posterior.family, [b, a])
        for name in link.leaf.args[0].names & self.locations.keys():
            link = self._without_location(link, name)
        return posterior_predictive(Compound(link.leaf, posterior, link.factor, partial(_greatest, arrays=arrays)))

    def _without_location(self, link: Link, name: str) -> Link:
        """Put a location's posterior mean in its place, and add its posterior variance to the child's."""
        located = self.locations[name]
        mean, *rest = link.leaf.args
        cell = next(part for part in walk(mean) if isinstance(part, ir.Read) and part.name == name)
        weight = ir.Lookup(located.weight, cell.args[: located.weight.ndim])
        mean = replace_reads(mean, [name], lambda read: ir.Lookup(located.mean, read.args))
        leaf = link.leaf.with_args([mean, *rest])
        assert isinstance(leaf, Dist)
        return link._replace(leaf=leaf, factor=link.factor + 1 / weight)


def of_family(family: Family, node: Node, element: Callable[[int, Sequence[Expr]], Expr]) -> Dist:
    """Give a distribution for a node. `element` gives its nth argument, at some subscripts if that is an array."""

    def argument(n: int, rank: int) -> Expr:
        if rank == 0:
            return element(n, ())
        return ir.array([node.axes[-1].domain] * rank, lambda *inner: element(n, inner))

    return dist(family, [argument(n, parameter.constraint.rank) for n, parameter in enumerate(family.parameters)])


def _greatest(trials: Expr, arrays: Mapping[str, Any]) -> int:
    """Give a bound on a number of trials."""
    if not all(name in arrays for name in trials.names):
        return MOST_VALUES
    scope = Scope(arrays).over(list(trials.free))
    values = np.asarray(scope.evaluate(trials), dtype=float)
    return int(values[np.isfinite(values)].max(initial=0))
