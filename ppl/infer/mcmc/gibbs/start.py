"""Search for a state at which a Gibbs chain can start: one whose density is not zero.

Each attempt guesses a state, and then mends it by sweeps in which a factor of zero counts as a small number, the
floor. The floor sinks as the sweeps go on, as the temperature does in simulated annealing.
"""

from __future__ import annotations

import contextlib

import numpy as np

from ppl.errors import Error, ImpossibleEvidence, ModelError, Unsupported
from ppl.infer.forward.ancestral import draw_block
from ppl.infer.hidden import Hidden
from ppl.infer.log_joint import Term
from ppl.infer.mcmc.gibbs.state import SiteSampler, State
from ppl.ir.equalities import blame_equalities
from ppl.ir.evaluate import Scope

#: The logs of the floors, in turn, and of a last one that is as good as zero.
_FLOORS = (-1.0, -2.0, -3.0, -4.0, -6.0, -9.0, -15.0, -50.0, -1e3)
_FIRM_FLOOR = -1e7
#: For each attempt of a round, how far from 0 the unconstrained numbers are scattered.
_RADII = (2, 1, 0.3, 2, 0.1, 5)
#: If some cells are continuous, there are this many rounds.
_ROUNDS = 10
#: About how many reads of factors may be spent at each floor.
_READS_PER_FLOOR = 2_000_000

#: Where some sites are sliced, an attempt takes the best of a few guesses, in which a zero has this logarithm.
_GUESSES = 5
_MENDABLE = -50.0
#: The sweeps in which a count that leapt to a possible value comes back, before the other nodes can follow it.
_SETTLING_SWEEPS = 30
_MOST_SWITCHES = 4


def find_start(state: State, sampler: SiteSampler, corner: int | None) -> None:
    """Move a state to where it is possible, or raise an error that says why that failed.

    If all is discrete, the first attempt gives each finite cell its value at the position `corner`, if there is one.
    Otherwise the corner gives the unconstrained numbers their sign.
    """
    sites = state.scheme.sites
    is_discrete = sites.count == sites.length and not sites.reals
    error: Error | None = None
    for attempt, radius in enumerate(_RADII if is_discrete else _RADII * _ROUNDS):
        if is_discrete or sites.sizes.all():
            state.scatter(radius, corner if attempt == 0 else None)
            _guess_sites(state, corner if is_discrete and attempt == 0 else None)
        else:
            _take_best_guess(state, radius)
        _anneal(state, sampler, attempt)

        try:
            zero = state.zero_term()
            if zero is None and _has_finite_gradient(state):
                return
            if error is None:
                error = _no_start(state, sampler, zero)
        except ModelError as fault:  # at these values of the continuous cells, and perhaps at no others
            if is_discrete:
                raise
            error = fault
        if isinstance(error, ImpossibleEvidence):
            break
    assert error is not None
    raise error


def set_switches(state: State, corner: int) -> bool:
    """If the only sites are a few finite cells above real numbers, put them in a corner. Say whether that was done.

    Such a cell may choose among peaks of the numbers, and would never leave the one that they happen to start near.
    """
    sites = state.scheme.sites
    free = np.flatnonzero(sites.free)
    if not (sites.others and sites.sizes.all() and 0 < len(free) <= _MOST_SWITCHES):
        return False
    before = state.snapshot()
    state.positions[free] = corner % sites.sizes[free]
    state.values[free] = sites.labels[sites.first_labels[free] + state.positions[free]]
    with contextlib.suppress(ModelError):
        if _has_finite_gradient(state) and state.zero_term() is None:
            return True
    state.restore(before)
    return False


def _guess_sites(state: State, corner: int | None) -> None:
    """Draw the sites from their priors, or give each finite one its value at the position `corner`."""
    sites = state.scheme.sites
    drawn = _draw_from_priors(state)
    for name in sites.names:
        part = sites.parts[name]
        values = np.zeros(part.stop - part.start)
        if name in drawn:
            values = np.nan_to_num(np.ravel(drawn[name]))

        domain = sites.hidden.nodes[name].domain
        if domain is not None:
            if corner is None:
                state.positions[part] = np.maximum(domain.find(values), 0)
            else:
                state.positions[part] = corner % domain.size
            values = domain.values[state.positions[part]]
        np.copyto(state.values[part], values, where=sites.free[part])


def _draw_from_priors(state: State) -> dict[str, np.ndarray]:
    """One forward draw of the sites, given the other cells. It is empty if they cannot be drawn."""
    hidden = state.scheme.hidden
    sites = state.scheme.sites
    fixed = {name: state.views[name][None] for name in sites.others}
    for name in sites.names:
        if name in hidden.fixed:
            fixed[name] = np.asarray(hidden.fixed[name])[None]
    with contextlib.suppress(Error):
        return draw_block(hidden.graph, 1, state.rng, hidden.nodes, fixed, hidden.evidence.bounds, lenient=True)
    return {}


def _take_best_guess(state: State, radius: float) -> None:
    """Keep the best of a few guesses. Counts that were drawn with a rate too high can explode, and never come back."""
    guesses = []
    for _ in range(_GUESSES):
        state.scatter(radius)
        _guess_sites(state, None)
        guesses.append((_lenient_log_density(state), state.snapshot()))
    _, best = max(guesses, key=lambda guess: guess[0])
    state.restore(best)


def _lenient_log_density(state: State) -> float:
    hidden = state.scheme.hidden
    total = 0.0
    for term in (*hidden.densities, *hidden.observations):
        log_values = Scope(state.arrays).over(term.plates).full(term.expr)
        total += np.nan_to_num(log_values, nan=_MENDABLE, neginf=_MENDABLE, posinf=0).sum()
    return total


def _anneal(state: State, sampler: SiteSampler, attempt: int) -> None:
    """Sweep under a sinking floor, until a sweep meets no zero or the floors run out."""
    patience = _sweeps_per_floor(state, attempt)
    floors = [*np.repeat(_FLOORS, patience), *np.repeat(_FIRM_FLOOR, 10 * patience)]
    is_finite = state.scheme.sites.sizes.all()
    if is_finite:  # a count, though, would leap any distance to be rid of a zero under a firm floor
        floors.insert(0, _FIRM_FLOOR)
    for floor in floors:
        sampler.sweep(floor)
        if not sampler.drew_zero:
            break
    if not is_finite:
        for _ in range(_SETTLING_SWEEPS):
            sampler.sweep(_FIRM_FLOOR)


def _sweeps_per_floor(state: State, attempt: int) -> int:
    """Each attempt of the first round anneals four times as slowly as the one before, as far as can be afforded."""
    if attempt >= len(_RADII):
        return 1
    reads_per_sweep = 1 + len(state.scheme.factors.schedule.buckets.items)
    return min(4**attempt, 1 + _READS_PER_FLOOR // reads_per_sweep)


def _has_finite_gradient(state: State) -> bool:
    if state.density is None:
        return True
    log_density, gradient = state.density(state.density.position.copy())
    return bool(np.isfinite(log_density + gradient.sum()))


def _no_start(state: State, sampler: SiteSampler, zero: Term | None) -> Error:
    """A block that has no possible value by itself proves the evidence impossible, and so does a constant zero."""
    blame_equalities(state.scheme.hidden.model, state.scheme.hidden.evidence)
    span = zero.span if zero else None
    hint = "check the data against what the model allows, or give the model room for noise"
    sampler.sweep(_FIRM_FLOOR, state.scheme.factors.isolated_schedule())
    if sampler.drew_zero or (zero is not None and _is_constant_zero(state.scheme.hidden, zero)):
        return ImpossibleEvidence("the evidence is impossible: no value of the unknowns meets it", span, hint)
    return Unsupported("Gibbs sampling found no start at which this is possible, and there may be none", span, hint)


def _is_constant_zero(hidden: Hidden, term: Term) -> bool:
    """Whether some cell of the term is zero, and reads no hidden cell."""
    unknown = {name: np.broadcast_to(np.nan, node.shape) for name, node in hidden.nodes.items()}
    scope = Scope({**hidden.arrays, **unknown, **hidden.fixed}).over(term.plates)
    return bool(np.any(scope.evaluate(term.expr) == -np.inf))
