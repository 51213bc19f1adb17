"""A smaller problem with the same mode as a noisy-or network.

A maximum does not commute with the sums inside a running OR, so a positive finding stays one factor over its causes.
But the negative findings factorise, and they often leave a cause so unlikely that it could not be in the mode even if
it alone explained all its positive findings. Such a cause is fixed, and its links go. That is *dead-end elimination*.
If all the causes are independent and two-valued, a search by branch and bound fixes every one of them.
"""

from __future__ import annotations

from collections.abc import Collection

import numpy as np

from ppl.distributions.formulas import log_complement_exp
from ppl.infer.log_joint import log_joint
from ppl.infer.noisy_or.kernels.explanations import best_explanation
from ppl.infer.noisy_or.kernels.order import Links
from ppl.infer.noisy_or.kernels.steps import log_fires
from ppl.infer.noisy_or.lowering.findings import Network
from ppl.infer.noisy_or.lowering.links import NEGATIVE, POSITIVE, FindingCells
from ppl.infer.problem import Problem
from ppl.ir import expr as ir
from ppl.ir.evaluate import Scope
from ppl.ir.expr import Expr, Index
from ppl.ir.graph import Event, Node

_MOST_SEARCHED = 1e7  # pairs of a cause and a positive finding


def with_same_mode(network: Network, maximised: Collection[str]) -> Problem:
    """The rest of a network that has no cases, with a factor for each cause and for each positive finding."""
    rest = network.rest
    cells = FindingCells(network, ())
    positives = np.flatnonzero(cells.status == POSITIVE)
    log_no_leak = cells.log_no_leak.copy()
    span = network.findings[0].node.span
    assert span is not None
    finding = ir.counter(len(positives))

    events = []
    sums = []
    for name in network.causes:
        node = rest.graph.nodes[name]
        logs = cells.negative_logs[name]
        links = cells.links[name]
        log_priors = _log_priors(network, node) if name in maximised else None
        if log_priors is not None:
            searched = _searched(log_priors + logs, links, cells) if len(network.causes) == 1 else None
            best, is_settled = searched or _dead_ends(log_priors + logs, links, cells.log_no_leak)
            is_settled &= _is_open(network, node)
            logs = np.where(is_settled[:, None] & (np.arange(logs.shape[1]) != best[:, None]), -np.inf, logs)
            findings, causes, log_silent = links.where(is_settled[links.causes])
            np.add.at(log_no_leak, findings, log_silent[np.arange(len(causes)), best[causes]])
            links = links.where(~is_settled[links.causes])
        table = ir.Lookup(logs.reshape(*node.shape, -1), [*node.axes, _position(node, node.cell)])
        events.append(Event(table, node.axes, node.defined, span, soft=True))
        if len(links.findings):
            sums.append(_log_silent(node, links._replace(findings=np.searchsorted(positives, links.findings)), finding))

    log_negative = ir.apply("add", ir.Lookup(log_no_leak[positives], [finding]), *sums)
    if len(positives):
        events.append(Event(log_complement_exp(log_negative), (finding,), ir.TRUE, span, soft=True))
    log_no_leaks = ir.Const(float(cells.log_no_leak[cells.status == NEGATIVE].sum()))
    events.append(Event(log_no_leaks, (), ir.TRUE, span, soft=True))
    return rest._replace(evidence=rest.evidence._replace(events=(*network.whole.evidence.events, *events)))


def _position(node: Node, read: ir.Read) -> Expr:
    assert node.domain is not None
    return ir.position_of(node.domain, read)


def _log_priors(network: Network, node: Node) -> np.ndarray | None:
    """As (cell, value), if the node has no unknown parent, and if no factor but the findings' reads it."""
    graph, evidence, *_ = network.rest
    joint = log_joint(graph, evidence._replace(events=network.whole.evidence.events), network.causes)
    is_alone = node.name not in joint.read and node.role == "random" and graph.is_constant(node.expr)
    if not is_alone or node.defined is not ir.TRUE or node.domain is None:
        return None
    state = Index("_", node.domain)
    density = joint.density(node.name, ir.value_at(node.domain, state)).expr
    return Scope(graph.constants).over([*node.axes, state]).full(density).reshape(-1, state.size)


def _dead_ends(log_weights: np.ndarray, links: Links, log_no_leak: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each cause's best value by its own weights, and whether no other could do better.

    A link helps its finding most when all the others are silent.
    """
    best = log_weights.argmax(axis=1)
    cells = np.arange(len(best))
    with np.errstate(all="ignore"):
        alone = log_fires(log_no_leak[links.findings, None] + links.logs)
        at_best = alone[np.arange(len(alone)), best[links.causes], None]
        bounds = log_weights.copy()
        np.add.at(bounds, links.causes, np.fmax(alone - at_best, 0))
    bounds[cells, best] = -np.inf
    is_settled = bounds.max(axis=1) < log_weights[cells, best]
    return best, is_settled


def _searched(log_weights: np.ndarray, links: Links, cells: FindingCells) -> tuple[np.ndarray, np.ndarray] | None:
    """Each cause's value in the mode, if each has two values, of which one fires no link, and if the search ends."""
    positives = np.flatnonzero(cells.status == POSITIVE)
    is_harmless = ~links.logs.any(axis=0)
    if log_weights.shape[1] != 2 or not is_harmless.any() or len(log_weights) * len(positives) > _MOST_SEARCHED:
        return None
    off = int(is_harmless.argmax())
    on = 1 - off
    log_silent = np.zeros((len(log_weights), len(positives)))
    log_silent[links.causes, np.searchsorted(positives, links.findings)] = links.logs[:, on]
    with np.errstate(invalid="ignore"):
        log_odds = log_weights[:, on] - log_weights[:, off]
    is_on = None if np.isnan(log_odds).any() else best_explanation(log_odds, log_silent, cells.log_no_leak[positives])
    return None if is_on is None else (np.where(is_on, on, off), np.ones(len(is_on), dtype=bool))


def _is_open(network: Network, node: Node) -> np.ndarray:
    return np.isnan(np.broadcast_to(network.rest.evidence.values.get(node.name, np.nan), node.shape)).ravel()


def _log_silent(node: Node, links: Links, finding: Index) -> Expr:
    """The log probability that all of a finding's links to one node are silent. The links are sorted by finding."""
    counts = np.bincount(links.findings, minlength=finding.size)
    place = ir.counter(int(counts.max()))
    link = ir.apply("min", ir.Lookup(np.cumsum(counts) - counts, [finding]) + place, len(links.causes) - 1)
    positions = np.unravel_index(links.causes, node.shape) if node.shape else ()
    cause = ir.Read(node.name, [ir.Lookup(along, [link]) for along in positions], node.span)
    term = ir.Lookup(links.logs, [link, _position(node, cause)])
    return ir.Reduce("add", place, place < ir.Lookup(counts, [finding]), term)
