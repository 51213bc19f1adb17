"""Starts for a likelihood that may have several peaks or a plateau, from the search that `map` and NUTS use too."""

from __future__ import annotations

import numpy as np

from ppl.distributions.bijectors import Interval
from ppl.infer.starts.candidates import Candidates, Sources
from ppl.infer.starts.concavity import is_tame
from ppl.infer.starts.guesses import guesses
from ppl.infer.starts.inverse import numbers_within
from ppl.infer.starts.survey import gradient_budget
from ppl.learning.parameters.coordinates import bounds
from ppl.learning.parameters.groups import Group
from ppl.learning.parameters.likelihood import CompiledLikelihood, Likelihood
from ppl.learning.parameters.records import Values
from ppl.learning.parameters.search.starts import any_start

_MOST_SURVEYED = 2000  # numbers
_MOST_STARTS = 2
_DEPTH = 2.0  # a short ascent that ends further below the best will not overtake it


def needs_survey(group: Group, likelihood: Likelihood) -> bool:
    """Tell whether the parameters would be harder to fit than a regression's, even if nothing were hidden."""
    if not isinstance(likelihood, CompiledLikelihood) or group.fields or group.freedom > _MOST_SURVEYED:
        return False
    return not is_tame(group.problem, group.parameters, positive_names(group))


def positive_names(group: Group) -> list[str]:
    """Name the parameters that can serve as scales."""
    parameters = group.parameters.items()
    return [name for name, each in parameters if each.kind not in ("real", "ordered") or np.all(each.low >= 0)]


def surveyed_starts(group: Group, likelihood: Likelihood, keeps_init: bool) -> list[Values]:
    """Give the best few ends of a multistart search. It is the same for every seed, and leaves penalties aside.

    Vectors and matrices with a joint type stay at their usual start. With `keeps_init`, so do the values of `init`.
    """
    from ppl.optimise.multistart import Multistart, Space  # it loads Numba

    assert isinstance(likelihood, CompiledLikelihood)
    places = likelihood.places
    size = likelihood.size
    low = np.full(size, -np.inf)
    high = np.full(size, np.inf)
    held = np.full(size, np.nan)
    usual = any_start(group)
    for name, parameter in group.parameters.items():
        place = places[name]
        if parameter.kind != "real":
            held[place] = usual[name].ravel()
            continue
        low[place], high[place] = (np.broadcast_to(end, parameter.shape).ravel() for end in bounds(parameter))
        if keeps_init and parameter.init is not None:
            held[place] = parameter.init.ravel()
    free = np.isnan(held)
    if not free.any():
        return []
    rng = np.random.default_rng(0)

    def make(count: int) -> Sources:
        values = np.full((count, size), np.nan)
        for name, guessed in guesses(group.problem, group.parameters, count, rng).items():
            values[:, places[name]] = guessed.reshape(count, -1)
        numbers = numbers_within(values, low, high)
        return Sources(numbers, np.where(np.isfinite(high - low), rng.logistic(size=numbers.shape), np.nan))

    plain = np.isinf(low) & np.isinf(high)
    candidates = Candidates(make, plain, places.values(), rng)
    interval = Interval(held, low, high)
    candidates.held = np.where(free, np.nan, interval.start)
    search = Multistart(likelihood.evaluator, Space(plain, free, low, high), candidates, rng)
    search.run(gradient_budget(group.problem, int(free.sum())))

    starts = []
    for summit in search.summits(_DEPTH)[:_MOST_STARTS]:
        values = interval.constrain(summit.position).value
        starts.append({name: values[place].reshape(usual[name].shape) for name, place in places.items()})
    return starts
