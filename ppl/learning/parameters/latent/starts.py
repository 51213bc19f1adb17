"""Where the search for a mixed model's parameters starts. These adjust the usual starts, of `search/starts.py`."""

from __future__ import annotations

import math

import numpy as np

from ppl.infer.latent_gaussian.model import LatentGaussian
from ppl.infer.starts.guesses import guesses
from ppl.learning.parameters.groups import Group
from ppl.learning.parameters.latent.likelihoods import LaplaceLikelihood
from ppl.learning.parameters.records import Parameter, Values
from ppl.learning.parameters.search.starts import Start, any_start
from ppl.learning.parameters.uses import uses

_SHARE = 1 / 3
_WIDER = 100.0
_GUESSES = 40
_MOST_GUESSED_STARTS = 2


def with_small_coefficients(group: Group, start: Start, factor: float) -> Start:
    """Shrink the random numbers from which the unbounded parameters start."""
    smaller = {name: start.values[name] * factor for name in start.guessed if group.parameters[name].is_unbounded}
    return start._replace(values=start.values | smaller)


def on_unit_scale(group: Group, start: Start) -> Values:
    """Starts are taken from the size of the data. But behind a link, such as a logarithm, sizes are about 1."""
    values = dict(start.values)
    for name, parameter in group.parameters.items():
        if parameter.value is not None or name in start.guessed:
            continue
        if parameter.kind == "covariance":
            identity = np.full(parameter.shape, np.eye(parameter.shape[-1]))
            values[name] = parameter.frame.restored(identity) if parameter.frame else identity
        elif parameter.is_positive or parameter.is_unbounded:
            values[name] = np.full(parameter.shape, float(parameter.is_positive))
    return values


def in_units_of_inputs(group: Group, model: LatentGaussian, values: Values) -> Values:
    """The width of a random slope starts at that of an intercept, over the size of the input that it multiplies.

    A frame sees to that. Its first effect then gets a share of the data's variance, and each other a share of that.
    """
    values = dict(values)
    widths = {use.read.name: use for use in uses(group) if use.power and group.parameters[use.read.name].value is None}
    has_frames = any(group.parameters[name].frame for name in widths)
    for name, use in widths.items():
        parameter = group.parameters[name]
        if parameter.frame:
            shares = np.sqrt(_SHARE ** np.arange(1, parameter.shape[-1] + 1))
            values[name] = parameter.frame.restored(parameter.frame.whitened(values[name]) * np.outer(shares, shares))
            continue
        if use.term.node.name not in model.hidden:
            if has_frames and parameter.is_positive:  # the noise gets a share too
                values[name] = values[name] * _SHARE ** (1 / use.power)
            continue
        loadings = model.at(values).loadings(use.term.node.name)
        if not np.isfinite(loadings).all():
            continue
        if parameter.kind == "covariance":
            values[name] = values[name] / np.outer(loadings, loadings)
        elif parameter.is_positive and len(loadings) == 1:
            values[name] = values[name] / loadings[0] ** (2 / use.power)
    return values


def wide_start(group: Group, remoteness: float) -> Values:
    """Give a start at which every effect is left free, for a slope whose input is far from 0.

    The intercepts must then vary hugely, to let the slopes vary at all. From narrow ones, no gradient shows that.
    """
    start = any_start(group)
    for name, parameter in group.parameters.items():
        if parameter.is_positive and parameter.spread is None:
            start[name] = start[name] * remoteness * _WIDER
    return start


def guessed_starts(group: Group, model: LatentGaussian) -> list[Values]:
    """Give the most likely few of some values that are worked back from the data, for parameters inside a curve."""
    usual = any_start(group)
    guessed = guesses(group.problem, group.parameters, _GUESSES, np.random.default_rng(0))
    starts = []
    for n in range(_GUESSES):
        pairs = group.parameters.items()
        starts.append({name: _if_allowed(parameter, guessed[name][n], usual[name]) for name, parameter in pairs})
    likelihoods = [LaplaceLikelihood(group, model).value(start) for start in starts]
    best = np.argsort(likelihoods, kind="stable")[::-1][:_MOST_GUESSED_STARTS]
    return [starts[n] for n in best if math.isfinite(likelihoods[n])]


def _if_allowed(parameter: Parameter, guess: np.ndarray, otherwise: np.ndarray) -> np.ndarray:
    if parameter.kind != "real":
        return otherwise
    return np.where((parameter.low < guess) & (guess < parameter.high), guess, otherwise)
