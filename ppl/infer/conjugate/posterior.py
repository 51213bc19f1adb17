"""The posterior and the evidence of a part of a model whose unknowns are conjugate to all that read them.

Each posterior is its prior with the children's sufficient statistics added. The evidence comes from Bayes's rule,

    p(data) = p(theta) p(data | theta) / p(theta | data),

which holds at any one point theta. That evaluates each line as it was written, and so checks it too.

The part may depend on finite switches outside it. Every array here has a first axis over their assignments.
"""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from ppl.distributions.continuous import BETA, GAMMA, INVERSE_GAMMA, NORMAL
from ppl.distributions.densities import arguments, dist, log_density
from ppl.distributions.draws import HUGE, TINY
from ppl.distributions.family import Family
from ppl.distributions.multivariate import DIRICHLET, INVERSE_WISHART, MV_NORMAL, WISHART
from ppl.errors import ImpossibleEvidence, Unsupported, listing
from ppl.infer.conjugate.locations import Location, match_all
from ppl.infer.conjugate.pairs import Conjugate, Statistic, event_axes
from ppl.infer.conjugate.predictive import LocationPosterior, Posteriors, of_family
from ppl.infer.continuous_parts import Part, is_blank, observations
from ppl.infer.forward.ancestral import draw
from ppl.infer.log_joint import whole_value
from ppl.ir import expr as ir
from ppl.ir.evaluate import Scope, as_positions
from ppl.ir.expr import Array, Dist, Expr
from ppl.ir.faults import checked, first_cell
from ppl.ir.graph import Graph, Node
from ppl.ir.inlining import Inliner
from ppl.ir.placeholders import decide, is_open
from ppl.ir.traversal import replace_reads

#: The posterior of each location, by its name.
Located = Mapping[str, LocationPosterior]

#: A point well inside each posterior, from its arguments. A beta's is the smaller of it and its complement.
_TYPICAL: dict[Family, Callable[..., np.ndarray]] = {
    BETA: lambda a, b: np.maximum(np.minimum(a, b) / (a + b), TINY),
    DIRICHLET: lambda alpha: np.maximum(alpha / alpha.sum(axis=-1, keepdims=True), TINY),
    GAMMA: lambda shape, rate: np.clip(shape / rate, TINY, HUGE),
    INVERSE_GAMMA: lambda shape, scale: np.clip(scale / shape, TINY, HUGE),
    WISHART: lambda df, scale: df[..., None, None] * scale,
    INVERSE_WISHART: lambda df, scale: scale / df[..., None, None],
}


class Conjugates:
    """One part, solved by conjugate updates. Making it raises `Unsupported` if the part is not conjugate."""

    method = "conjugate update"

    def __init__(self, part: Part, wanted: Sequence[str]) -> None:
        self.part = part
        graph = replace(part.graph, nodes={**part.graph.nodes, **part.nodes})
        inliner = Inliner(graph, part.hidden)
        #: The part's nodes, with the deterministic ones inlined.
        self.nodes = {name: inliner.node(node) for name, node in part.nodes.items() if name not in inliner.nodes}
        self.hidden = [name for name in self.nodes if name in part.hidden]
        for name in part.hidden:
            node = part.nodes[name]
            if node.role != "random" and (name in self.nodes or name in wanted):
                raise Unsupported(f"the distribution of `{name}` has no closed form that ppl knows", node.span)
            if part.events or not decide(is_blank, part.arrays[name]):
                raise Unsupported(f"the evidence on `{name}` leaves it no conjugate posterior", node.span)
        self.pairs, self.locations = match_all(self.nodes, self.hidden)
        if is_open(part):  # it will serve for other data, so this algebra is worth doing beforehand
            _ = self._terms_of_bayes_rule

    @property
    def reason(self) -> str:
        pairings = []
        for pair in self.pairs.values():
            pairings += [f"{pair.prior.family.name} with {link.leaf.family.name}" for link in pair.links]
        shown = listing(dict.fromkeys(pairings)) or "with no child"
        return f"conjugate ({shown}), so the posterior has the prior's form"

    def marginal(self, name: str) -> Expr:
        """Give the distribution of each cell of a node by itself, with the hidden nodes integrated out."""
        node = self.nodes[name]
        if name in self.pairs:
            return self.posteriors.posterior(node, node.plates)
        if name in self.locations:
            prior = self.locations[name].prior
            scale = min(prior.leaf.names & self.pairs.keys())
            return self.posteriors.location(prior, self.nodes[scale])
        priors = [pair.node for pair in self.pairs.values()]
        return self.posteriors.predictive(node, priors, self.part.arrays)

    def draw(self, seed: np.random.SeedSequence, count: int) -> Mapping[str, np.ndarray]:
        """Draw from the joint posterior of a part with no switches: the scales first, and then their locations."""
        names = (*self.pairs, *self.locations)
        nodes = {name: replace(self.nodes[name], body=self._posterior(self.nodes[name])) for name in names}
        constants: dict[str, np.ndarray] = {}
        arrays = ChainMap[str, Any](self._posterior_arrays(), self.part.arrays)  # type: ignore[arg-type]
        for node in nodes.values():
            constants |= {name: arrays[name] for name in node.parents if name not in nodes}
        draws = draw(Graph(nodes, constants, names), count, seed, names, {}, {})
        return {name: values[:, 0] for name, values in draws.items()}

    def arguments(self, node: Node, args: Sequence[Expr]) -> list[np.ndarray]:
        """Evaluate a distribution's arguments in each cell of a node's plates. They are NaN where it is undefined."""
        arrays = []
        for arg in args:
            axes = node.plates
            if isinstance(arg, Array):
                axes += arg.binds
                arg = arg.args[0]
            scope = Scope(self.part.arrays).over(axes)
            values = self._checked(ir.select(node.defined, arg, 1.0), scope, node)
            if node.defined is not ir.TRUE:
                values = np.where(scope.full(node.defined), values, np.nan)
            arrays.append(values)
        return arrays

    def _checked(self, expr: Expr, scope: Scope, node: Node) -> np.ndarray:
        return np.broadcast_to(checked(expr, scope, self.part.graph.nodes, node.span), scope.shape)

    # The updates

    @cached_property
    def posteriors(self) -> Posteriors:
        """The locations are updated first, since the residuals that update a scale are taken from their means."""
        located = {name: self._update_location(location) for name, location in self.locations.items()}
        updated = {name: self._update_prior(pair, located) for name, pair in self.pairs.items()}
        return Posteriors(updated, located)

    def _update_location(self, location: Location) -> LocationPosterior:
        """Average the prior mean and the observations, each weighted by its precision relative to the scale's."""
        prior = location.prior
        node = prior.child
        weight, prior_mean = self.arguments(node, [1 / prior.factor, arguments(prior.leaf)[0]])
        weight = np.array(weight, float)
        against_means = weight.shape + (1,) * node.event_rank
        weighted_sum = prior_mean * weight.reshape(against_means)
        for link in location.links:
            child = link.child
            precision = Statistic(0, link.subscripts, 1 / link.factor, child.plates, link.guard)
            weight += self._sum(child, precision, weight.shape, self.part.arrays)
            place = (*link.subscripts, *event_axes(child))
            observation = Statistic(0, place, child.cell / link.factor, child.axes, link.guard)
            weighted_sum += self._sum(child, observation, weighted_sum.shape, self.part.arrays)
        return LocationPosterior(weighted_sum / weight.reshape(against_means), weight)

    def _update_prior(self, pair: Conjugate, located: Located) -> tuple[Family, list[np.ndarray]]:
        """Give the family and the arguments of a posterior."""
        self.arguments(pair.node, arguments(pair.prior))  # a prior that is invalid is an error, whatever the data
        sums = [ir.Lookup(total, pair.sum_axes(n)) for n, total in enumerate(self.sums(pair, located))]
        posterior = pair.posterior(sums)
        return posterior.family, self.arguments(pair.node, posterior.args[:-2])

    def sums(self, pair: Conjugate, located: Located) -> list[np.ndarray]:
        """Sum the sufficient statistics that are added to each argument of a prior, given the locations' means."""
        means = {name: posterior.mean for name, posterior in located.items()}
        arrays = ChainMap[str, Any](means, self.part.arrays)  # type: ignore[arg-type]
        axes = [pair.sum_axes(n) for n in range(len(pair.prior.family.parameters))]
        sums = [np.zeros([index.size for index in indexes]) for indexes in axes]
        for link in pair.links:
            for statistic in pair.statistics(link):
                if link.child.name in self.locations and statistic.argument == 0:
                    continue  # a location adds its square, but integrating it out takes back its degree of freedom
                total = sums[statistic.argument]
                total += self._sum(link.child, statistic, total.shape, arrays)
        if pair.node.event_rank < 2:  # data outside the support is reported with the evidence, and not here
            sums = [np.maximum(total, 0) for total in sums]
        return sums

    def _sum(self, child: Node, statistic: Statistic, shape: tuple[int, ...], arrays: Mapping[str, Any]) -> np.ndarray:
        """Sum a statistic over a child's cells. A fault adds nothing here, and is found with the evidence."""
        scope = Scope(arrays).over(statistic.over)

        def as_value(read: ir.Read) -> Expr:
            if len(read.args) != len(child.axes):  # a lagged read has no axis of assignments
                return read
            return self._value(child).with_args(read.args)

        def evaluate(expr: Expr) -> np.ndarray:
            return scope.full(replace_reads(expr, [child.name], as_value))

        counted = evaluate(ir.Lookup(self._has_value(child), child.plates) & statistic.guard) == 1
        places = [as_positions(evaluate(subscript)[counted]) for subscript in statistic.subscripts]
        values = evaluate(statistic.value)[counted].astype(float)
        values = np.nan_to_num(values, posinf=0, neginf=0)
        cells = np.ravel_multi_index(places, shape, mode="clip")
        return np.bincount(cells, values, int(np.prod(shape))).reshape(shape)

    def _value(self, node: Node) -> Expr:
        if node.name in self.hidden:
            return node.cell
        return ir.Read(observations(node.name), node.axes)

    def _has_value(self, node: Node) -> np.ndarray:
        """Mark the cells of a node's plates that are defined, and are not missing observations."""
        defined = Scope(self.part.arrays).over(node.plates).full(node.defined) == 1
        if node.name in self.hidden:
            return defined
        missing = np.isnan(self.part.arrays[observations(node.name)])
        event = tuple(range(-node.event_rank, 0))
        any_missing = missing.any(axis=event)
        if (any_missing != missing.all(axis=event)).any():
            raise Unsupported(f"a vector of `{node.name}` is observed in part", node.span)
        return defined & ~any_missing

    def _posterior(self, node: Node) -> Dist:
        """Give the posterior of a hidden node, which reads `_posterior_arrays`. A location's is given its scale."""
        if node.name in self.pairs:
            family = self.pairs[node.name].prior.family
            return of_family(family, node, lambda n, inner: ir.Read(_about(node.name, n), [*node.plates, *inner]))
        prior = self.locations[node.name].prior
        mean = ir.Read(_about(node.name, "mean"), node.axes)
        shrinkage = 1 / (prior.factor * ir.Read(_about(node.name, "weight"), node.plates))  # of the prior's variance
        spread = prior.leaf.args[1]
        if not isinstance(spread, Array):
            return dist(NORMAL, [mean, spread * shrinkage**0.5], node.span)
        covariance = spread.with_args([spread.args[0] * shrinkage])
        return dist(MV_NORMAL, [Array(node.axes[-1:], mean), covariance], node.span)

    def _posterior_arrays(self) -> dict[str, np.ndarray]:
        arrays: dict[str, np.ndarray] = {}
        for name, (_, args) in self.posteriors.conjugate.items():
            arrays |= {_about(name, n): values for n, values in enumerate(args)}
        for name, located in self.posteriors.locations.items():
            arrays[_about(name, "mean")] = located.mean
            arrays[_about(name, "weight")] = located.weight
        return arrays

    # The evidence

    @cached_property
    def log_evidence(self) -> np.ndarray:
        """The log probability of the observations, for each assignment of the switches and each cell of the batch."""
        part = self.part
        arrays = ChainMap[str, Any](self._typical_point(), self._posterior_arrays(), part.arrays)  # type: ignore[arg-type]
        is_unconditional = not part.switches and part.graph.case not in part.batch
        total = np.zeros(part.shape)
        for node in self.nodes.values():
            scope = Scope(arrays).over(node.plates)
            term = ir.select(ir.Lookup(self._has_value(node), node.plates), self._terms_of_bayes_rule[node.name], 0.0)
            terms = self._checked(term, scope, node)
            if is_unconditional and (terms == -np.inf).any():
                _, *cell = first_cell(terms == -np.inf, scope.shape)
                raise self._impossible(node.name, tuple(cell))
            kept = [node.plates.index(index) for index in (part.assignment, *part.batch)]
            terms = np.moveaxis(terms, kept, range(len(kept)))
            total += terms.reshape(*part.shape, -1).sum(axis=-1)
        return total

    def _typical_point(self) -> dict[str, np.ndarray]:
        posteriors = self.posteriors
        point = {name: located.mean for name, located in posteriors.locations.items()}
        with np.errstate(over="ignore"):
            for name, (family, args) in posteriors.conjugate.items():
                point[name] = _TYPICAL[family](*args)
        return point

    @cached_property
    def _terms_of_bayes_rule(self) -> dict[str, Expr]:
        return {name: self._term_of_bayes_rule(node) for name, node in self.nodes.items()}

    def _term_of_bayes_rule(self, node: Node) -> Expr:
        """Give the log likelihood of an observed cell, or the log of a hidden cell's prior over its posterior."""
        value = self._with_complements(whole_value(node, self._value(node)))
        term = log_density(self._with_complements(node.body or ir.FAULT), value)
        if node.name in self.hidden:
            term = term - log_density(self._posterior(node), value)
        return term

    def _with_complements(self, expr: Expr) -> Expr:
        """Write a beta that lies near 1 as 1 - p, whose complement the densities then read without rounding."""
        betas = {name for name, pair in self.pairs.items() if pair.prior.family is BETA}

        def larger_side(read: ir.Read) -> Expr:
            a, b = (ir.Read(_about(read.name, n), read.args) for n in range(2))
            return ir.select(a > b, 1 - read, read)

        return replace_reads(expr, betas, larger_side)

    def _impossible(self, name: str, cell: tuple[int, ...]) -> ImpossibleEvidence:
        node = self.part.graph.nodes[name]
        value = self.part.arrays[observations(name)][(0, *cell)]
        where = replace(node, axes=node.plates, event_rank=0).show_cell(cell)
        shown = np.array2string(value, separator=", ") if node.event_rank else node.show_value(value)
        hint = "mend the data, or choose a distribution whose support has it"
        return ImpossibleEvidence(f"`{where}` is {shown}, which its distribution cannot give", node.span, hint)


def _about(name: str, part: int | str) -> str:
    """Name the array that holds one argument, or another part, of a node's posterior."""
    return f"{name}`posterior {part}"
