"""Variables that are a point mass in one branch and a density in another."""

import itertools
import math

import numpy as np
import pytest
from scipy import stats

import ppl

GRADE = """
    indian ~ Bernoulli(0.5); perfect ~ Bernoulli(0.01); top = if indian then 10 else 4
    gpa ~ if perfect then top else Uniform(0, top)
"""
HURDLE = "z[i] ~ Bernoulli(p); y[i] ~ if z[i] then 0 else Normal(m, 1)"


@pytest.mark.parametrize(
    ("data", "indian", "evidence"),
    [
        ({"gpa": 3}, 2 / 7, 0.99 * (1 / 20 + 1 / 8)),
        ({"gpa": 4}, 0, 0.005),
        ({"gpa": 10}, 1, 0.005),
        ({"gpa": 4, "perfect": 0}, 2 / 7, 0.99 * (1 / 20 + 1 / 8)),
        ({"gpa": 4, "top": 10}, 1, 0.99 / 20),
    ],
)
def test_the_mass_wins_where_it_can_apply(data, indian, evidence):
    post = ppl.model(GRADE).given(**data).infer()
    assert post.exact
    assert post["indian"].prob(1) == pytest.approx(indian)
    assert post.log_evidence == pytest.approx(math.log(evidence))


@pytest.mark.parametrize(
    ("question", "answer"),
    [
        ("P(gpa = 4)", 0.005),
        ("P(gpa = 3)", 0),
        ("P(gpa = 4 | indian = 1)", 0),
        ("P(indian | gpa = 4)", 0),
        ("P(perfect | gpa = 4, indian = 1)", 0),
        ("P(indian | gpa > 4)", 1),
        ("P(indian | gpa >= 4)", 0.604 / 0.614),
        ("E(gpa | gpa > 4)", (0.01 * 10 + 0.594 * 7) / 0.604),
    ],
)
def test_questions_about_atoms(question, answer):
    assert ppl.model(GRADE).query(question) == pytest.approx(answer)


def test_a_range_is_exact():
    post = ppl.model(GRADE + "observe gpa > 3").infer()
    weights = np.array([0.01, 0.99 * 0.7, 0.01, 0.99 * 0.25])
    assert post.exact
    assert post["indian"].prob(1) == pytest.approx(weights[:2].sum() / weights.sum())
    assert post["gpa"].mean == pytest.approx(weights @ [10, 6.5, 4, 3.5] / weights.sum())


def test_each_case_has_atoms_of_its_own():
    rows = {"gpa": [4, 4, 3, 4], "indian": [None, 1, None, None], "perfect": [None, None, None, 0]}
    post = ppl.model(GRADE).cases(rows).infer()
    assert post["indian"].prob(1) == pytest.approx([0, 1, 2 / 7, 2 / 7])


@pytest.mark.parametrize("seed", range(15))
def test_random_atoms_are_the_limit_of_narrow_intervals(seed):
    rng = np.random.default_rng(seed)
    places = rng.integers(0, 3, size=3)
    spiked = rng.random(3) * (rng.random(3) < 0.7)
    y = rng.choice([0, 1, 2, 0.5], size=3)
    width = 1e-12
    weights = np.zeros(3)
    for k, spikes in itertools.product(range(3), itertools.product([0, 1], repeat=3)):
        on_atom = spiked[k] * (y == places[k])
        off_atom = (1 - spiked[k]) * stats.norm(k, 1).pdf(y) * width
        weights[k] += np.where(spikes, on_atom, off_atom).prod()

    text = "k ~ DiscreteUniform(0..2); z[i] ~ Bernoulli(spiked[k]); y[i] ~ if z[i] then place[k] else Normal(k, 1)"
    post = ppl.model(text).given(place=places, spiked=spiked, y=y).infer("k")
    assert post["k"].probs == pytest.approx(weights / weights.sum(), abs=1e-8)


def test_a_count_wins_at_whole_numbers():
    model = ppl.model("z[i] ~ Bernoulli(0.3); y[i] ~ if z[i] then Poisson(2) else Normal(0, 3)")
    assert model.given(y=[2, 2.5, -1, None]).infer()["z"].prob(1) == pytest.approx([1, 0, 0, 0.3])


def test_an_atom_may_be_an_earlier_observation():
    text = "y[0] ~ Normal(0, 1); stay[t] ~ Bernoulli(0.4); y[t] ~ if stay[t] then y[t-1] else Normal(y[t-1], 1)"
    post = ppl.model(text).given(y=[0.3, 0.3, 1.1, 1.1]).infer("stay")
    assert post["stay"].prob(1) == pytest.approx([0.4, 1, 0, 1])


def test_a_hurdle_is_fitted_and_sampled():
    y = [0, 0, 0, 1.2, 2.6]
    fit = ppl.model(f"param p: unit; param m; {HURDLE}").given(y=y).fit(seed=0)
    assert (fit.params["p"], fit.params["m"]) == pytest.approx((0.6, 1.9), abs=1e-4)

    post = ppl.model(f"p ~ Beta(1, 1); m ~ Normal(0, 1); {HURDLE}").given(y=y).infer(method="nuts", seed=0)
    assert post["p"].mean == pytest.approx(4 / 7, abs=4 * post["p"].mcse)
    assert post["m"].mean == pytest.approx(3.8 / 3, abs=4 * post["m"].mcse)


def test_a_branch_that_copies_a_continuous_unknown_is_a_density():
    text = "z ~ Bernoulli(0.3); y ~ if z then x else Normal(x, 1)"
    weights = np.array([0.7 * stats.norm(0, 2**0.5).pdf(1), 0.3 * stats.norm.pdf(1)])
    post = ppl.model(f"x ~ Normal(0, 1); {text}").given(y=1).infer()
    assert post["z"].probs == pytest.approx(weights / weights.sum())
    for method in ("auto", "nuts", "gibbs"):
        with pytest.raises(ppl.Unsupported, match="must equal a function of the unknown `x`"):
            ppl.model(f"x ~ Gamma(2, 1); {text}").given(y=1).infer(method=method, seed=0)
    with pytest.raises(ppl.Unsupported, match="must equal a function of the unknown `x`"):
        ppl.model(f"param x; {text}").given(y=1).fit(seed=0)


def test_the_mass_wins_under_conjugate_priors():
    text = "p ~ Beta(1, 1); r ~ Gamma(2, 1); dry[i] ~ Bernoulli(p); y[i] ~ if dry[i] then 0 else Exponential(r)"
    assert ppl.model(text).given(y=[0, 1]).query("P(dry[0])") == pytest.approx(1)
    with pytest.warns(ppl.ModelWarning, match="100,000 draws"):
        mass = ppl.model(text.replace("[i]", "")).query("P(y = 0)", seed=0)
    assert mass == pytest.approx(0.5, abs=4 * 0.5 / 100_000**0.5)
    post = ppl.model(text).given(y=[0, 0, 1, 2, 3]).infer()
    assert post.exact
    assert post["dry"].prob(1) == pytest.approx([1, 1, 0, 0, 0])
    assert (post["p"].mean, post["r"].mean) == pytest.approx((3 / 7, 5 / 7))
    assert post.log_evidence == pytest.approx(math.log(1 / 60 * 24 / 7**5))


@pytest.mark.parametrize("method", ["gibbs", "laplace", "importance"])
def test_the_mass_wins_under_every_estimate(method):
    post = ppl.model(f"p ~ Beta(3, 3); m ~ Normal(0, 1); {HURDLE}").given(y=[0, 0.4, 0])
    assert post.infer(method=method, seed=0)["z"].prob(1) == pytest.approx([1, 0, 1])


def test_the_place_of_a_mass_is_not_missed_by_rounding():
    text = "c[i] ~ Bernoulli(0.2); bid[i] ~ if c[i] then 1.1 * ask[i] else Normal(ask[i], 10)"
    post = ppl.model(text).given(ask=[10, 100, 100, 100], bid=[11, 110, 1.1 * 100, 110.0001]).infer()
    assert post["c"].prob(1) == pytest.approx([1, 1, 1, 0])

    text = "y[0] ~ Normal(0, 1); s[t] ~ Bernoulli(0.5); y[t] ~ if s[t] then y[t-1] + 0.2 else Normal(0, 1)"
    assert ppl.model(text).given(y=[0.1, 0.3, 0.4]).infer()["s"].prob(1) == pytest.approx([0.5, 1, 0])

    spike = ppl.model("s ~ Bernoulli(0.5); y ~ if s then 0.1 + 0.2 else Normal(0, 1)")
    assert spike.query("P(y > 0.3)") == pytest.approx(stats.norm.sf(0.3) / 2)
