"""A continuous unknown that the cases share ties their finite unknowns together, once it is integrated out."""

import numpy as np
import pytest
from scipy import stats

import ppl


@pytest.mark.parametrize(
    ("text", "seen", "grid", "prior", "joint"),
    [
        (
            "p ~ Beta(2, 2); z ~ Bernoulli(p); a ~ Bernoulli(0.2 + 0.6 * z)",
            [1, 0, 1, 1],
            np.linspace(0, 1, 4001),
            stats.beta(2, 2),
            lambda p, z, a: stats.bernoulli.pmf(z, p) * stats.bernoulli.pmf(a, 0.2 + 0.6 * z),
        ),
        (
            "p ~ Normal(0, 2); z ~ Bernoulli(0.3); a ~ Normal(p + 2 * z, 1)",
            [1.0, 3.0, -0.5, 2.0],
            np.linspace(-10, 10, 4001),
            stats.norm(0, 2),
            lambda p, z, a: stats.bernoulli.pmf(z, 0.3) * stats.norm.pdf(a, p + 2 * z),
        ),
    ],
)
def test_each_case_informs_the_others(text, seen, grid, prior, joint):
    if_zero, if_one = (joint(grid[:, None], z, np.array(seen)) for z in (0, 1))
    likelihoods = if_zero + if_one
    masses = prior.pdf(grid) * likelihoods.prod(axis=1) * (grid[1] - grid[0])
    weights = masses / masses.sum()

    model = ppl.model(text).cases({"a": seen}, shared=["p"])
    assert model.infer("z")["z"].mean == pytest.approx(weights @ (if_one / likelihoods), abs=1e-5)
    assert model.infer("p")["p"].mean == pytest.approx(weights @ grid, abs=1e-5)
    assert model.log_evidence() == pytest.approx(np.log(masses.sum()), abs=1e-5)
