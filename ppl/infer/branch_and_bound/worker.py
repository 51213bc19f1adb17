"""Solve one cost function network with toulbar2. This is a script: it reads a pickle, and writes one to a file.

It has a process to itself because toulbar2 keeps its options and its problem in global variables, holds Python's lock
while it runs, and takes over Ctrl-C for good once it has been given a time limit.
"""

from __future__ import annotations

import pickle
import sys
from typing import Any

import pytoulbar2

_FROM_FIRST_SOLUTION = -4  # where toulbar2's variable neighbourhood search starts


def solve(sizes: list[int], groups: list[Any], forbidden: float, seconds: int, is_local: bool) -> tuple[Any, ...]:
    """Give the best states that were found or None, a lower bound on the cost, and whether the search ended."""
    network = pytoulbar2.CFN(forbidden, resolution=0, vns=_FROM_FIRST_SOLUTION if is_local else None)
    try:
        for variable, size in enumerate(sizes):
            network.AddVariable(f"x{variable}", range(size))
        for scopes, costs in groups:
            for scope, table in zip(scopes, costs, strict=True):
                network.AddFunction(scope.tolist(), table.tolist())
    except network.Contradiction:
        return None, forbidden, True
    best = network.Solve(timeLimit=seconds)
    states, cost, _ = best or (None, forbidden, 0)
    if is_local:
        return states, 0.0, False
    if network.Option.limited:
        return states, network.GetDDualBound(), False
    return states, cost, True


if __name__ == "__main__":
    outcome = solve(*pickle.load(sys.stdin.buffer))
    with open(sys.argv[1], "wb") as file:  # toulbar2 may print, so the standard output cannot carry it
        pickle.dump(outcome, file)
