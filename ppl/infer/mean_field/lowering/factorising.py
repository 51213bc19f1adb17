"""Put a model's terms together with a factor for each of its unknowns."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from ppl.errors import Unsupported, as_written
from ppl.infer.mean_field.factors.colouring import colour_classes
from ppl.infer.mean_field.factors.conjugate import ConjugateFactor
from ppl.infer.mean_field.factors.finite import ChainFactor, FiniteFactor
from ppl.infer.mean_field.factors.normal import NormalFactor, Vectors
from ppl.infer.mean_field.lowering.chains import keep_chains_whole, product_links, slot_links, sum_links
from ppl.infer.mean_field.lowering.densities import pieces
from ppl.infer.mean_field.lowering.residuals import Squares
from ppl.infer.mean_field.lowering.tables import terms_of
from ppl.infer.mean_field.lowering.unknowns import USE_A_SAMPLER, Unknown, Unknowns
from ppl.infer.mean_field.terms import NORMALS, Beliefs, ExpectedTerm
from ppl.infer.problem import Problem

#: About how many beliefs about one unknown are held at once: those of the best starts, and an update's own arrays.
_BELIEFS_HELD = 8

Factor = NormalFactor | ConjugateFactor | FiniteFactor


class Factorisation:
    """The form of q, and the expected log joint under it. Making one refuses a model that does not suit."""

    def __init__(self, problem: Problem) -> None:
        self.unknowns = unknowns = Unknowns(problem)
        layout = _normal_layout(unknowns)
        squares = Squares(unknowns, layout)
        self.terms = [term for piece in pieces(unknowns) for term in terms_of(piece, unknowns, squares)]

        readers = defaultdict(list)
        for term in self.terms:
            for name in {*term.names, *[slot.name for slot in term.slots]}:
                readers[name].append(term)
        self.normal = NormalFactor(layout, readers[NORMALS]) if layout else None
        self.conjugate: dict[str, ConjugateFactor] = {}
        self.finite: dict[str, FiniteFactor] = {}
        for name, unknown in unknowns.by_name.items():
            if name in unknowns.finite:
                self.finite[name] = _finite_factor(unknowns, unknown, readers[name])
            elif name not in layout:
                self.conjugate[name] = _conjugate_factor(unknowns, unknown, readers[name])

        #: The factors of the continuous unknowns, and then all of them, in the order of a sweep.
        self.continuous: list[Factor] = [*filter(None, [self.normal]), *self.conjugate.values()]
        self.factors: list[Factor] = [*self.continuous, *self.finite.values()]
        #: The finite unknowns that choose among continuous ones, as the assignments of a mixture do.
        self.assignments = {
            slot.name for term in self.terms if not self.finite.keys() >= set(term.names) for slot in term.slots
        }

    @property
    def has_one_optimum(self) -> bool:
        return not self.finite and len(self.factors) <= 1

    def bound(self, q: Beliefs) -> float:
        """Give the evidence lower bound, E[log p(z, y)] + H(q)."""
        expected_log_joint = sum(term.expected(q) for term in self.terms)
        return expected_log_joint + sum(belief.entropy for belief in q.values())


def _normal_layout(unknowns: Unknowns) -> dict[str, Vectors]:
    layout = {}
    means = 0
    covariances = 0
    for name, unknown in unknowns.by_name.items():
        if name not in unknowns.normal:
            continue
        node = unknown.node
        size = node.shape[-1] if node.event_rank else 1
        unknowns.reserve(_BELIEFS_HELD * unknown.observed.size * (1 + size), f"`{as_written(name)}`", node.span)
        layout[name] = Vectors(
            means, covariances, unknown.observed.reshape(-1, size), unknown.is_free.ravel(), node.span
        )
        means += unknown.observed.size
        covariances += unknown.observed.size * size
    return layout


def _conjugate_factor(unknowns: Unknowns, unknown: Unknown, terms: Sequence[ExpectedTerm]) -> ConjugateFactor:
    node = unknown.node
    name = as_written(node.name)
    unknowns.reserve(2 * _BELIEFS_HELD * unknown.observed.size, f"`{name}`", node.span)
    links = []
    for term in terms:
        for first, second in product_links(node.name, term):
            if node.event_rank or np.any(first == second):
                message = f"mean field needs conjugate conditionals, and this line multiplies `{name}` by itself"
                raise Unsupported(message, term.span, USE_A_SAMPLER)
            links.append((first, second))
    observed = unknown.observed.reshape(unknown.is_free.size, *node.shape[len(node.plates) :])
    assert unknown.family is not None
    return ConjugateFactor(node.name, unknown.family, observed, colour_classes(unknown.is_free.ravel(), links), terms)


def _finite_factor(unknowns: Unknowns, unknown: Unknown, terms: Sequence[ExpectedTerm]) -> FiniteFactor:
    node = unknown.node
    name = node.name
    assert node.domain is not None
    states = node.domain.size
    size = math.prod(node.shape)
    is_free = unknown.is_free.ravel()
    observed = np.maximum(node.domain.find(unknown.observed.ravel()), 0)  # a cell with no value may take any state
    fixed = np.where(is_free, -1, observed)

    sums = sum_links(name, size, terms)
    chains = keep_chains_whole(name, node.shape, terms, sums)
    links = slot_links(name, terms) + sums
    per_cell = states**2 if chains or sums else states
    unknowns.reserve(_BELIEFS_HELD * size * per_cell, f"`{as_written(name)}`", node.span)
    if chains is None:
        return FiniteFactor(name, fixed, states, colour_classes(is_free, links), terms)

    cells = chains.cells
    between_chains = [(chains.chain_of(first), chains.chain_of(second)) for first, second in links]
    colours = [cells[chosen].ravel() for chosen in colour_classes(np.ones(len(cells), bool), between_chains)]
    return ChainFactor(name, fixed, states, colours, terms, chains.axis, cells)
