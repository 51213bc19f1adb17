"""The check of mean field must see the mass that the factors leave out, since "auto" trusts it."""

import numpy as np
import pytest
from scipy import stats

import ppl

pytestmark = pytest.mark.filterwarnings("ignore::ppl.ModelWarning")

MEAN_FIELD = {"method": "mean-field", "seed": 0}
SHIFTED = "x ~ Normal(0, 1); c ~ Bernoulli(p); y ~ Normal(x + 3 * c, 0.2)"


def has_peaks(post):
    return any("just one of those peaks" in warning for warning in post.warnings)


@pytest.mark.parametrize("p, y", [(0.8, 1), (0.95, 0.8), (0.5, 1.5)])  # in the last, the two bounds are equal
def test_a_state_that_the_other_factors_have_explained_away_is_seen(p, y):
    model = ppl.model(SHIFTED).given(p=p, y=y)
    post = model.infer(**MEAN_FIELD)
    assert has_peaks(post) and not any("change places" in note for note in post.notes)
    assert post.diagnostics["gap"] == pytest.approx(model.log_evidence() - post.log_evidence, abs=1e-3)


def test_one_such_cell_is_seen_among_many():
    y = np.random.default_rng(0).normal(-1, 0.3, 20_000)
    y[777] = 1
    rows = ppl.model("x[i] ~ Normal(0, 1); c[i] ~ Bernoulli(0.8); y[i] ~ Normal(x[i] + 3 * c[i], 0.2)")
    assert rows.given(y=y).infer(**MEAN_FIELD).diagnostics["gap"] > 0.6


def test_the_best_optimum_of_the_clutter_problem_is_found():
    text = "m ~ Normal(0, 10); c[i] ~ Bernoulli(0.5); y[i] ~ if c[i] then Normal(0, sqrt(10)) else Normal(m, 1)"
    post = ppl.model(text).given(y=[4.0]).infer(**MEAN_FIELD)
    assert post.log_evidence == pytest.approx(np.log(0.5) + stats.norm.logpdf(4, 0, 10**0.5))
    assert has_peaks(post)


def test_a_start_of_ones_own_is_kept_and_judged():
    post = ppl.model(SHIFTED).given(p=0.9, y=1).infer(**MEAN_FIELD, init={"c": 0, "x": 1})
    assert post["c"].prob(1) < 1e-6 and any("another optimum" in warning for warning in post.warnings)


def random_hybrid(rng):
    """Give a small model in which finite unknowns shift, gate or pick normal or gamma ones."""

    def number(low, high):
        return round(float(np.exp(rng.uniform(np.log(low), np.log(high)))), 3)

    def normal():
        return f"Normal({rng.normal():.2f}, {number(0.3, 10)})"

    def term():
        x, c = rng.choice(["x0", "x1"]), rng.choice(["c0", "c1", "c2"])
        return rng.choice(
            [x, f"{rng.normal(0, 3):.2f} * {c}", f"{c} * {x}", f"{c} * (x0 + x1)", f"(if {c} == 1 then x0 else x1)"]
        )

    lines = [
        f"c0 ~ Bernoulli(logit={rng.normal(0, 3):.2f})",
        f"c1 ~ Bernoulli(logit={rng.normal():.2f} + {rng.normal(0, 3):.2f} * c0)",
    ]
    lines += ["c2 ~ DiscreteUniform(0..2)", f"x0 ~ {normal()}", f"x1 ~ if c0 then {normal()} else {normal()}"]
    lines += [f"r ~ Gamma({number(0.5, 5)}, {number(0.1, 2)})"]
    for row in range(rng.integers(1, 4)):
        line = f"Normal({' + '.join(term() for _ in range(rng.integers(1, 3)))}, {number(0.03, 2)})"
        value = f"{rng.normal(0, 3):.2f}"
        kind = rng.integers(5)
        if kind == 0:
            line = f"if c1 then {normal()} else {line}"
        elif kind == 1:
            line = f"if c{rng.integers(2)} then Poisson(r) else Poisson({number(1, 20)})"
            value = rng.integers(20)
        lines += [f"y{row} ~ {line}", f"observe y{row} = {value}"]
    return ppl.model("\n".join(lines))


@pytest.mark.parametrize("seed", [*range(6), *[pytest.param(seed, marks=pytest.mark.slow) for seed in range(6, 200)]])
def test_a_clean_pass_is_near_the_exact_answer(seed):
    model = random_hybrid(np.random.default_rng(seed))
    post = model.infer(**MEAN_FIELD)
    gap = model.log_evidence() - post.log_evidence
    is_clean = not any(word in warning for warning in post.warnings for word in ("compare it", "more `starts`"))
    assert gap > -1e-6 and (gap < 0.15 or not is_clean)
