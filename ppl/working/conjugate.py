"""The working of a conjugate update: the prior's arguments, the sufficient statistics, and the posterior's."""

from __future__ import annotations

import numpy as np

from ppl.distributions.multivariate import WISHART
from ppl.distributions.sufficient_statistics import Counts, Events, Residual, Trials, sufficient_statistics
from ppl.errors import listing
from ppl.infer.conjugate.locations import Location
from ppl.infer.conjugate.pairs import Conjugate
from ppl.infer.conjugate.posterior import Conjugates
from ppl.infer.log_joint import whole_value
from ppl.working import notation as n
from ppl.working.arrays import by_cell
from ppl.working.notation import Math
from ppl.working.sheet import Block, Section

#: What each kind of observation adds to each argument of its prior.
_STATISTICS = {
    Trials: ("successes", "failures"),
    Counts: ("counts",),
    Events: ("events", "exposure"),
    Residual: ("half the count", "half the squared residuals"),
}
_OF_VECTORS = ("the count", "the residuals' outer products")
_SIMILAR = Math("~", r"\sim")


def conjugate_updates(solved: Conjugates) -> list[Section]:
    """The updates of a part with no switches. Its arrays have a first axis for those all the same, of length 1."""
    means = [_mean_section(solved, location) for location in solved.locations.values()]
    return [*means, *[_pair_section(solved, pair) for pair in solved.pairs.values()]]


def _pair_section(solved: Conjugates, pair: Conjugate) -> Section:
    node = pair.node
    family = pair.prior.family
    prior = solved.arguments(node, pair.prior.args[: len(family.parameters)])
    sums = solved.sums(pair, solved.posteriors.locations)
    _, posterior = solved.posteriors.conjugate[node.name]

    children = listing(dict.fromkeys(f"`{link.child.name}` ({link.leaf.family.name})" for link in pair.links))
    verdict = f"is conjugate to {children}" if children else "has no data to learn from"
    blocks: list[Block] = [f"The {family.name} prior of `{node.name}` {verdict}."]
    if any(link.child.name in solved.locations for link in pair.links):
        blocks.append("The residuals are from the posterior means. A prior mean's is among them, but is not counted.")
    for position, parameter in enumerate(family.parameters):
        statistic = _statistic(pair, position)
        formula = n.words(f"prior + {statistic}")
        if family is WISHART and position == 1:
            formula = n.words(f"the inverse of (the prior's inverse + {statistic})")
        columns = {"prior": prior[position][0], statistic: sums[position][0], "posterior": posterior[position][0]}
        blocks.append(by_cell(n.words(parameter.name), formula, node.name, pair.sum_axes(position)[1:], columns))
    if len(node.plates) == 1 and all(max(argument.shape) <= 8 for argument in posterior):
        arguments = [n.array(np.asarray(argument[0])) for argument in posterior]
        subject = n.given(n.cell(node.name), [n.words("evidence")])
        blocks.append(n.phrase(subject, _SIMILAR, n.applied(n.words(family.name), arguments)))
    return Section(f"The conjugate update of {node.name}", blocks)


def _statistic(pair: Conjugate, position: int) -> str:
    """What the field calls the sum that is added to one argument."""
    if pair.node.event_rank == 2:
        return _OF_VECTORS[position]
    names = []
    for link in pair.links:
        observed = sufficient_statistics(link.leaf, whole_value(link.child, link.child.cell))
        assert observed is not None
        names.append(_STATISTICS[type(observed)][position])
    return " and ".join(dict.fromkeys(names)) or "nothing"


def _mean_section(solved: Conjugates, location: Location) -> Section:
    """A normal mean whose prior shares its scale with the observations."""
    node = location.prior.child
    prior_weight, prior_mean = solved.arguments(node, [1 / location.prior.factor, location.prior.leaf.args[0]])
    posterior = solved.posteriors.locations[node.name]
    weights = {"prior": prior_weight[0], "data": (posterior.weight - prior_weight)[0], "posterior": posterior.weight[0]}

    against_means = (..., *[None] * node.event_rank)
    weighted_sum = posterior.mean * posterior.weight[against_means] - prior_mean * prior_weight[against_means]
    means = {"prior": prior_mean[0], "weighted sum": weighted_sum[0], "posterior": posterior.mean[0]}
    formula = n.words("(prior weight * prior + weighted sum) / posterior weight")
    blocks: list[Block] = [
        "A weight is a precision, as a multiple of the unknown one. So a plain observation weighs 1.",
        by_cell(n.words("weight"), n.words("prior + data"), node.name, node.plates[1:], weights),
        by_cell(n.words("mean"), formula, node.name, node.axes[1:], means),
    ]
    return Section(f"The conjugate update of {node.name}", blocks)
