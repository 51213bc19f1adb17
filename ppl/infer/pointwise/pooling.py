"""Larger units than cells: everything that was observed at one label of a plate, such as all the visits to a site."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ppl.errors import ModelError, as_written, did_you_mean, listing
from ppl.infer.pointwise.observations import Observed
from ppl.infer.pointwise.terms import Likelihood
from ppl.ir import expr as ir
from ppl.ir.evaluate import Scope
from ppl.ir.expr import Expr, Index
from ppl.ir.layout import Slots, shown_domain


def plate_named(name: str, arrays: Sequence[Observed]) -> Index:
    """A plate along which all the observations run, as the user knows it."""
    axes = {as_written(index.name): index for array in arrays for index in array.axes}
    if not isinstance(name, str) or name not in axes:
        plates = listing(f"`{other}`" for other in axes) or "no plate"
        hint = did_you_mean(str(name), axes) or f"they run along {plates}"
        raise ModelError(f"no observations run along a plate `{name}`", hint=hint)
    plate = Index(axes[name].name, shown_domain(axes[name]))
    for array in arrays:
        if sum(shown_domain(index) is plate.domain for index in array.axes) != 1:
            message = f"an observation of `{array.name}` does not belong to one label of `{name}`"
            raise ModelError(message, array.span, "without `leave_out`, each observation has a term of its own")
    return plate


def pooled(arrays: Sequence[Likelihood], plate: Index) -> Likelihood:
    """One array with a unit for each label of a plate."""
    counted = np.zeros(plate.size, dtype=bool)
    terms = []
    for array in arrays:
        position = _position_along(plate, array.axes)
        counted[Scope({}).over(array.axes).full(position)[array.counted]] = True
        terms += [term._replace(unit=(position,)) for term in array.terms]
    name = ", ".join(array.name for array in arrays)
    return Likelihood(name, (plate,), counted, arrays[0].span, terms)


def _position_along(plate: Index, axes: Sequence[Index]) -> Expr:
    """Where on a plate each cell of some axes lies. Ragged sequences may be kept in lanes, and not by their labels."""
    (axis,) = [index for index in axes if shown_domain(index) is plate.domain]
    if not isinstance(axis.domain, Slots):
        return axis
    by_domain = {id(index.domain): index for index in axes}
    slot = [by_domain[id(domain)] for domain in axis.domain.among]
    return ir.lookup(axis.domain.positions, *slot)
