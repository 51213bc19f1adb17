"""Sum-product message passing in a clique tree (Koller and Friedman, Probabilistic Graphical Models, chapter 10).

Each clique i starts with psi_i, the product of the factors that it is assigned. It sends each neighbour j

    delta_i->j = the sum, over all that j lacks, of psi_i times the messages from i's other neighbours

once it has those. After a pass inward to the root and a pass outward, its belief beta_i is psi_i times all its
messages, which is the joint probability of its variables and the evidence.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from functools import reduce
from typing import NamedTuple

from ppl.infer.elimination.textbook.variable_elimination import Factor, multiply, sum_out


class Message(NamedTuple):
    source: int
    target: int
    delta: Factor


class Calibrated(NamedTuple):
    """The messages in the order in which they are sent, and the belief of each clique."""

    inward: list[Message]
    outward: list[Message]
    beliefs: list[Factor]


def onto(factor: Factor, variables: Collection[int]) -> Factor:
    """Sum out all of a factor's variables but some."""
    return reduce(sum_out, [variable for variable in factor.scope if variable not in variables], factor)


def calibrate(potentials: Sequence[Factor], parents: Sequence[int | None]) -> Calibrated:
    """Pass the messages both ways. Each clique comes before its parent, and a root has None."""
    received: list[list[Message]] = [[] for _ in potentials]

    def product(clique: int, but_from: int | None = None) -> Factor:
        deltas = [message.delta for message in received[clique] if message.source != but_from]
        return reduce(multiply, deltas, potentials[clique])

    def send(source: int, target: int) -> Message:
        delta = onto(product(source, but_from=target), potentials[target].scope)
        received[target].append(Message(source, target, delta))
        return received[target][-1]

    edges = [(child, parent) for child, parent in enumerate(parents) if parent is not None]
    inward = [send(child, parent) for child, parent in edges]
    outward = [send(parent, child) for child, parent in reversed(edges)]
    return Calibrated(inward, outward, [product(clique) for clique in range(len(potentials))])
