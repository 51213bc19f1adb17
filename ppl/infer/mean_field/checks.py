"""Judge the approximation: whether it converged, whether the starts agree, and how far it is from the posterior.

Draws from q estimate the gap between the bound and the log evidence. They cannot see what q gives no probability, so
more is looked for: the mass and the peaks that `exploring.py` finds, and zeros that cut q off from possible values.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from ppl.errors import as_written, listing, plural
from ppl.infer.mean_field.ascent import Ascent
from ppl.infer.mean_field.exploring import Explored
from ppl.infer.mean_field.importance import estimate_gap
from ppl.infer.mean_field.lowering.factorising import Factorisation
from ppl.infer.mean_field.optima import ALIKE, is_mirror_image, is_same
from ppl.infer.mean_field.terms import LOG_ZERO, ExpectedTerm
from ppl.infer.notices import Caveat, Failure
from ppl.infer.pareto_smoothing import FAILING_K
from ppl.infer.problem import Problem

#: The check passes up to this gap, in nats. One normal has it if its sd is 0.7 of the true one, or it is 0.45 sd off.
_PASSING_GAP = 0.1
#: Below this gap, which is that of an sd 0.86 of the true one, the shape of the weights' tail is only noise. Under
#: "auto" nobody has asked for an approximation, so the gap must be as small as this.
_NEGLIGIBLE_GAP = 0.02

_ADVICE = "compare it with a sampler"


class Verdict(NamedTuple):
    warnings: list[str]
    notes: list[str]
    diagnostics: dict[str, Any]


def judge(
    model: Factorisation, explored: Explored, approximation: Problem, seed: np.random.SeedSequence, is_auto: bool
) -> Verdict:
    ascent = explored.ascent
    diagnostics = estimate_gap(model.unknowns, approximation, seed)
    diagnostics["gap"] = max(diagnostics["gap"], explored.least_gap)
    warnings = [
        *_about_convergence(ascent),
        *_about_zeros(model),
        *_about_optima(model, ascent),
        *_about_gap(diagnostics, _NEGLIGIBLE_GAP if is_auto else _PASSING_GAP),
    ]
    notes = []
    if any(is_mirror_image(model, ascent.best, rival) for rival in ascent.rivals):
        notes.append("the components can change places, and mean field has kept to one numbering of them")
    return Verdict(warnings, notes, diagnostics)


def _about_convergence(ascent: Ascent) -> Iterator[str]:
    if not ascent.converged:
        sweeps = plural(len(ascent.best.history), "sweep")
        yield Failure(f"mean field did not converge in {sweeps}, so its bound may still rise; raise `iterations`")


# Zeros


def _about_zeros(model: Factorisation) -> Iterator[str]:
    term = next(filter(_ties_factors, model.terms), None)
    if term is not None:
        names = listing(dict.fromkeys(f"`{as_written(slot.name)}`" for slot in term.slots), 5)
        cause = f"zeros tie cells of {names} together, so independent beliefs must rule out values that are possible"
        yield Failure(f'{cause}; use the method "bp" or "gibbs"')


def _ties_factors(term: ExpectedTerm) -> bool:
    """Tell whether a table rules out some assignment of its slots, though it allows each slot's part of that."""
    is_possible = term.constant > LOG_ZERO
    if len(term.slots) < 2 or is_possible.all():
        return False
    axes = set(range(is_possible.ndim - 1))
    of_each = [is_possible.any(axis=tuple(axes - set(slot.axes)), keepdims=True) for slot in term.slots]
    return bool(np.any(reduce(np.logical_and, of_each) != is_possible))


# Other optima


def _about_optima(model: Factorisation, ascent: Ascent) -> Iterator[str]:
    best = ascent.best
    others = [bound for bound in ascent.bounds if bound < best.bound - ALIKE]
    rivals = [rival for rival in ascent.rivals if not is_same(model, best, rival)]
    peaks = [rival.bound for rival in rivals if not is_mirror_image(model, best, rival)]

    if peaks and max(peaks) > best.bound + ALIKE:
        cause = f"mean field has another optimum, whose bound is {max(peaks) - best.bound:,.2f} above that of its start"
        yield Failure(f"{cause}; give it more `starts`")
    elif peaks:
        cause = f"mean field reached different optima whose bounds are only {abs(best.bound - max(peaks)):.2f} apart"
        yield Failure(f"{cause}, and the answer has just one of those peaks; {_ADVICE}")
    elif others:
        reached = f"the starts of mean field reached different optima, and {len(ascent.bounds) - len(others)}"
        text = f"{reached} of {len(ascent.bounds)} found the best, whose bound is {best.bound - max(others):,.1f} ahead"
        is_confirmed = len(ascent.bounds) - len(others) > 1
        yield Caveat(text) if is_confirmed else f"{text}; more `starts` may find a better one"


# The gap


def _about_gap(diagnostics: Mapping[str, float], passing_gap: float) -> Iterator[str]:
    gap = diagnostics["gap"]
    has_heavy_tail = diagnostics.get("pareto_k", 0) > FAILING_K
    if gap > passing_gap or (gap > _NEGLIGIBLE_GAP and has_heavy_tail):
        shortfall = f"its bound is below the log evidence by an estimated {gap:.2f}"
        if has_heavy_tail or "pareto_k" not in diagnostics:
            shortfall += " or more"
        cause = f"mean field misses some dependence in the posterior: {shortfall}"
        yield Failure(f"{cause}, and its intervals are likely too narrow; {_ADVICE}")
