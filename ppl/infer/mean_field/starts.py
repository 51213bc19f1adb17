"""Where coordinate ascent starts. Uniform beliefs would never leave a symmetry, so every start breaks them.

The components of a mixture are seeded as k-means++ seeds them. Each is fitted to one cell, which is drawn from among
those that the components so far explain badly. A field starts from its two corners, and by annealing. A *hard*
start is sure of every finite cell, however improbable its state, and the continuous factors are fitted to that.
"""

from __future__ import annotations

import math
from collections.abc import Mapping

import numpy as np

from ppl.infer.mean_field.factors.finite import FiniteFactor
from ppl.infer.mean_field.lowering.factorising import Factorisation
from ppl.infer.mean_field.terms import LOG_ZERO, NORMALS, VALUE, Beliefs

#: How far the log of a scale's first value is spread, in all starts but the first.
_SPREAD_OF_SCALES = 2.0
#: The weight that the other cells keep beside a component's seed. It gives the component a width.
_BACKGROUND = 1e-3
#: Two starts, by their numbers, put every cell in its first state or its last.
_CORNERS = {1: 0, 2: -1}
#: The others are annealed, from the first of these or from further down.
_TEMPERATURES = np.geomspace(100, 1.2, 20)


def start(model: Factorisation, number: int, rng: np.random.Generator) -> Beliefs:
    """Give the beliefs of one of the starts, which are numbered from 0."""
    q = _broad(model, _SPREAD_OF_SCALES if number else 0.0, rng)
    for name, finite in model.finite.items():
        q[name] = finite.start(_probabilities(finite, 0 if name in model.assignments else number, rng))

    for name, finite in model.finite.items():
        if name in model.assignments and finite.is_free.any():
            _seed_components(model, finite, q, rng)
    if number not in _CORNERS and not model.assignments:
        _anneal(model, q, _TEMPERATURES[number % 3 * len(_TEMPERATURES) // 3 :])
    return q


def hard_start(model: Factorisation, number: int, rng: np.random.Generator) -> Beliefs:
    """Give beliefs that are sure of a corner, or of states drawn uniformly. The factors follow in a random order."""
    q = _broad(model, 2 * _SPREAD_OF_SCALES, rng)
    for name, finite in model.finite.items():
        states = rng.integers(finite.states, size=len(finite.is_free))
        if number in _CORNERS:
            states[:] = _CORNERS[number] % finite.states
        q[name] = finite.sure_of(states)
    following = model.factors if number % 4 == 3 else model.continuous
    for position in rng.permutation(len(following)):
        following[position].update(q)
    return q


def _broad(model: Factorisation, spread: float, rng: np.random.Generator) -> Beliefs:
    """Give the first beliefs about the continuous unknowns. The logs of their scales have some spread."""
    q = {}
    if model.normal:
        q[NORMALS] = model.normal.start()
    for name, conjugate in model.conjugate.items():
        q[name] = conjugate.start(math.exp(spread * rng.normal()) if spread else 1.0)
    return q


def _probabilities(factor: FiniteFactor, number: int, rng: np.random.Generator) -> np.ndarray:
    shape = (factor.states, len(factor.is_free))
    if number == 0:
        weights = 1 + 0.1 * rng.random(shape)
    elif number in _CORNERS:
        weights = np.zeros(shape)
        weights[_CORNERS[number]] = 1
    else:
        weights = rng.standard_exponential(shape) ** 4
    return weights / weights.sum(axis=0)


def _seed_components(model: Factorisation, factor: FiniteFactor, q: Beliefs, rng: np.random.Generator) -> None:
    """Fit each state's component as if its whole share of the cells were copies of one, and then assign the cells."""
    _fit_components(model, q)  # so that the scales are those of the data
    free = np.flatnonzero(factor.is_free)
    weights = _BACKGROUND * q[factor.name].moments[VALUE]
    misfit = np.ones(len(free))
    for state in range(factor.states):
        seed = rng.choice(free, p=misfit / misfit.sum())
        weights[state, seed] = len(free) / factor.states
        q[factor.name] = factor.start(weights)
        _fit_components(model, q)
        fit = factor.log_potentials(q)[: state + 1, free].max(axis=0)
        is_possible = fit > LOG_ZERO / 2
        misfit = np.where(is_possible, fit.max() - fit, 0) + np.finfo(float).tiny
    factor.update(q)


def _anneal(model: Factorisation, q: Beliefs, temperatures: np.ndarray) -> None:
    """Cool the finite unknowns slowly, so that those updated first do not explain away what belongs to the others."""
    for temperature in temperatures:
        for factor in model.finite.values():
            factor.update(q, temperature)


def _fit_components(model: Factorisation, q: Beliefs) -> None:
    for factor in model.continuous:
        factor.update(q)


def move_to(model: Factorisation, q: Beliefs, values: Mapping[str, np.ndarray]) -> None:
    """Move a start to the user's values, which are NaN in the cells that are left open. The other factors follow."""
    given = set(values)
    if model.normal and not given.isdisjoint(model.normal.layout):
        q[NORMALS] = model.normal.pinned(q[NORMALS], values)
        given.add(NORMALS)
    for name in given & model.conjugate.keys():
        q[name] = model.conjugate[name].pinned(q[name], values[name])
    for name in given & model.finite.keys():
        domain = model.unknowns.by_name[name].node.domain
        assert domain is not None
        cells = np.ravel(values[name])
        weights = np.where(np.isnan(cells), q[name].moments[VALUE], domain.values[:, None] == cells)
        q[name] = model.finite[name].start(weights)

    for factor in [*model.finite.values(), *model.continuous] if given.isdisjoint(model.finite) else model.factors:
        if factor.name not in given:
            factor.update(q)
