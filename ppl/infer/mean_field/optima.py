"""Compare the optima at which climbs have ended. Two may be one and the same, mirror images, or separate peaks."""

from __future__ import annotations

import numpy as np

from ppl.infer.mean_field.ascent import Climb
from ppl.infer.mean_field.lowering.factorising import Factorisation
from ppl.infer.mean_field.terms import COVARIANCE, NORMALS, VALUE
from ppl.infer.relabelling.matching import Relabelling

#: Two optima are alike if their bounds differ by less than this, and the same if their probabilities do too.
ALIKE = 0.02
_SAME_PROBABILITY = 0.1
#: If more assignments than this differ and all else agrees, the model's lines need not be searched for a symmetry.
_MOST_BY_COINCIDENCE = 200


def is_same(model: Factorisation, first: Climb, second: Climb) -> bool:
    return abs(first.bound - second.bound) < ALIKE and not _changed(model, first, second)


def is_mirror_image(model: Factorisation, first: Climb, second: Climb) -> bool:
    """Tell whether one optimum only renumbers the components of another. Equal bounds alone do not show that."""
    changed = _changed(model, first, second)
    if not changed or abs(first.bound - second.bound) >= ALIKE or not _have_same_means(model, first, second):
        return False
    if changed.keys() <= model.assignments and min(changed.values()) > _MOST_BY_COINCIDENCE:
        return True
    return changed.keys() <= Relabelling(model.unknowns.problem).names


def _changed(model: Factorisation, first: Climb, second: Climb) -> dict[str, int]:
    """Find the finite unknowns about which two optima differ, each with the number of cells that do."""
    counts = {}
    for name in model.finite:
        changes = np.abs(first.q[name].moments[VALUE] - second.q[name].moments[VALUE]).max(axis=0)
        if count := int(np.count_nonzero(changes > _SAME_PROBABILITY)):
            counts[name] = count
    return counts


def _have_same_means(model: Factorisation, first: Climb, second: Climb) -> bool:
    """Tell whether the normal unknowns have the same means in some order, each to within its sd."""
    if model.normal is None:
        return True
    ours = first.q[NORMALS].moments
    blocks = [vectors.covariances(ours[COVARIANCE]) for vectors in model.normal.layout.values()]
    sds = np.sqrt(np.concatenate([block.diagonal(axis1=1, axis2=2).ravel() for block in blocks]))
    means = ours[VALUE][sds > 0]
    theirs = second.q[NORMALS].moments[VALUE][sds > 0]
    order = np.argsort(means)
    return bool(np.all(np.abs(means[order] - np.sort(theirs)) <= sds[sds > 0][order]))
