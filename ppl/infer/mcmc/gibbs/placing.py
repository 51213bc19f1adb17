"""Place a Gibbs chain's continuous unknowns at the user's `init`, or where a survey of their density suggests.

A survey is made where some real unknown is sliced, as a change point is. Beyond the data its density is level, and a
chain that starts there may never come back.
"""

from __future__ import annotations

import contextlib
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from ppl.errors import ModelError, TooLarge, Unsupported
from ppl.infer.continuous import continuous_unknowns
from ppl.infer.density.target import target_for
from ppl.infer.mcmc.gibbs.state import Scheme, State
from ppl.infer.mcmc.options import ChainOptions
from ppl.infer.problem import Problem
from ppl.infer.starts.survey import Survey


class Placement(NamedTuple):
    """Where one chain starts. Whatever is missing or NaN here starts at random."""

    values: Mapping[str, np.ndarray] = {}
    #: The unconstrained numbers of the same unknowns, by the names of a density's inputs.
    numbers: Mapping[str, np.ndarray] = {}


def placements_for(
    problem: Problem, scheme: Scheme, options: ChainOptions, seed: np.random.SeedSequence
) -> list[Placement]:
    """Give each chain its placement."""
    names = continuous_unknowns(problem)
    if names and (scheme.sites.reals or not options.init.keys().isdisjoint(scheme.nuts_names)):
        with contextlib.suppress(Unsupported, TooLarge):  # the discrete unknowns cannot be summed out
            target = target_for(problem, names)
            starts = Survey(target, np.random.default_rng(seed)).starts(options.chains, options.init)
            placements = []
            for start in starts:
                if start is None:
                    placements.append(Placement())
                else:
                    values = {name: rows[0] for name, rows in target.values(start[None]).items()}
                    placements.append(
                        Placement(values, {name: start[part] for name, part in target.function.parts.items()})
                    )
            return placements
    return [Placement(options.init)] * options.chains


def move_to(state: State, placement: Placement) -> None:
    """Move a state that is possible to a placement, unless it would not be possible there."""
    if not placement.values:
        return
    scheme = state.scheme
    old_values = state.values.copy()
    old_numbers = state.density.position.copy() if state.density else None
    for name in placement.values.keys() & state.views.keys() - set(scheme.nuts_names):
        is_open = np.isnan(scheme.hidden.fixed.get(name, np.nan)) & ~np.isnan(placement.values[name])
        np.copyto(state.views[name], placement.values[name], where=is_open)

    is_finite = True
    if state.density is not None and scheme.nuts_density is not None:
        numbers = state.density.position.copy()
        for name, part in scheme.nuts_density.parts.items():
            numbers[part] = placement.numbers.get(name, numbers[part])
        log_density, gradient = state.density(numbers)
        is_finite = bool(np.isfinite(log_density + gradient.sum()))
    with contextlib.suppress(ModelError):
        if is_finite and state.zero_term() is None:
            return

    state.values[:] = old_values
    if state.density is not None and old_numbers is not None:
        state.density(old_numbers)
