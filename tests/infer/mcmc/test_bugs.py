"""Twelve classic BUGS examples, as their authors wrote them and with default settings, against published answers."""

import json
import re

import numpy as np
import pytest

import ppl

QUICKEST = ["pumps", "stagnant", "hearts"]
OTHERS = ["birats", "dyes", "eyes", "mice", "orange_mvn", "oxford", "pigweights", "rats", "seeds"]
RUNS = [
    pytest.param(name, seed, marks=[] if name in QUICKEST and seed == 0 else [pytest.mark.slow])
    for name in QUICKEST + OTHERS
    for seed in range(3)
]
#: The references are Monte Carlo estimates too, so a mean may miss by this many standard deviations.
ALLOWED = 0.25
#: The published 2.908 is a quarter of a standard deviation from this, which quadrature gives.
CORRECTIONS = {("mice", "r"): 2.979}


def misses(post, name, published):
    """How far each mean lies from its reference, in standard deviations. BUGS counts cells from 1."""
    distances = {}
    for cell, (mean, sd) in published.items():
        variable = cell.partition("[")[0]
        position = tuple(int(number) - 1 for number in re.findall(r"\d+", cell.removeprefix(variable)))
        distances[cell] = abs(np.asarray(post[variable].mean)[position] - CORRECTIONS.get((name, cell), mean)) / sd
    return distances


def worst_figures(post):
    """The greatest R-hat and the least effective sample size among the continuous unknowns and what they give."""
    marginals = [marginal for marginal in post.values() if not marginal.finite]
    rhats = np.concatenate([np.ravel(marginal.rhat) for marginal in marginals])
    sizes = np.concatenate([np.ravel(np.fmin(marginal.ess_bulk, marginal.ess_tail)) for marginal in marginals])
    return np.nanmax(rhats), np.nanmin(sizes)


@pytest.mark.parametrize(("name", "seed"), RUNS)
def test_a_bugs_example_matches_its_reference_with_no_warning(reference, name, seed):
    folder = reference / "bugs" / name
    model = ppl.load(folder / "model.ppl").given(json.loads((folder / "data.json").read_text()))
    post = model.infer(seed=seed)
    rhat, ess = worst_figures(post)
    assert post.warnings == [] and rhat <= 1.01 and ess >= 400
    distances = misses(post, name, json.loads((folder / "reference.json").read_text()))
    assert max(distances.values()) <= ALLOWED, distances
