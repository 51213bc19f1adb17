"""Searches and chains find the best peak unaided, whatever the units and offsets. SciPy starts at the truth."""

import json

import numpy as np
import pytest
from scipy import optimize, stats

import ppl
from ppl.api.questions import problem_of
from ppl.infer.density.target import collapsed_target
from ppl.infer.mcmc.nuts.sampler import sampled_names
from ppl.infer.starts.inverse import positions_of
from ppl.infer.starts.survey import Survey, needs_search

YEARS = np.arange(1950.0, 2021)
#: For each curve: its mean, the true values, the inputs and the noise.
CURVES = {
    "decay": ("A * exp(-k * x[i])", {"A": 200, "k": 1 / 1500}, np.linspace(0, 5000, 60), 3),
    "sine": ("A * sin(2 * pi * x[i] / T + p)", {"A": 3, "T": 7, "p": 1}, np.linspace(0, 100, 120), 1),
    "logistic": ("L / (1 + exp(-k * (x[i] - m)))", {"L": 100, "k": 0.15, "m": 1990}, YEARS, 3),
    "bump": ("A * exp(-((x[i] - m) / w)^2)", {"A": 4e-3, "m": 5000, "w": 60}, np.linspace(4000, 8000, 150), 3e-4),
    "Michaelis-Menten": ("V * x[i] / (K + x[i])", {"V": 3e-7, "K": 2e-5}, np.geomspace(1e-6, 1e-3, 30), 1e-8),
    "Gompertz": ("A * exp(-b * exp(-c * x[i]))", {"A": 5000, "b": 8, "c": 0.004}, np.linspace(0, 1500, 50), 80),
    "Hill": ("a + b / (1 + (K / x[i])^n)", {"a": 10, "b": 80, "K": 3e-8, "n": 2}, np.geomspace(1e-10, 1e-5, 40), 3),
    "two exponentials": (
        "A * exp(-a * x[i]) + B * exp(-b * x[i])",
        {"A": 800, "a": 0.02, "B": 200, "b": 0.0008},
        np.geomspace(5, 5000, 60),
        4,
    ),
    "damped": (
        "A * exp(-g * x[i]) * cos(w * x[i] + p)",
        {"A": 0.02, "g": 300, "w": 9000, "p": 0.5},
        np.linspace(0, 0.01, 200),
        0.002,
    ),
    "hinge": ("a + b * max(x[i] - c, 0)", {"a": 300, "b": 2, "c": 1987.3}, YEARS, 3),
    "power": ("c + A * x[i]^b", {"c": 5, "A": 1e-4, "b": 0.75}, np.linspace(1e5, 1e7, 40), 0.3),
}
OUTLIERS = [0.1, -0.2, 0.3, 50.1, 49.7, 50.2, 50.4, 49.9]


def curves(*by_default):
    return [pytest.param(name, marks=[] if name in by_default else [pytest.mark.slow]) for name in CURVES]


class Curve:
    """Data from a curve, with the least squares that SciPy finds."""

    def __init__(self, name):
        self.mean, self.truth, self.x, self.noise = CURVES[name]
        self.y = self.at(self.truth) + np.random.default_rng(1).normal(0, self.noise, len(self.x))
        units = np.array(list(self.truth.values()), float)
        best = optimize.least_squares(
            lambda shares: (self.at(dict(zip(self.truth, shares * units, strict=True))) - self.y) / self.noise,
            np.ones(len(units)),
        )
        self.least_squares = 2 * best.cost

    def at(self, values):
        functions = {"exp": np.exp, "sin": np.sin, "cos": np.cos, "max": np.maximum, "pi": np.pi}
        return eval(self.mean.replace("[i]", "").replace("^", "**"), {**functions, **values, "x": self.x})

    def squares(self, values):
        return np.sum((self.at({name: values[name] for name in self.truth}) - self.y) ** 2) / self.noise**2

    def with_parameters(self):
        lines = ["param T: real(2, 30)" if name == "T" else f"param {name}" for name in self.truth]
        return self._model([*lines, "param s: positive"])

    def with_vague_priors(self):
        lines = [f"{name} ~ Normal(0, {100 * value})" for name, value in self.truth.items() if name != "T"]
        if "T" in self.truth:
            lines.append("T ~ Uniform(2, 30)")
        return self._model([*lines, f"s: positive ~ Normal(0, {100 * self.noise})"])

    def _model(self, lines):
        return ppl.model("\n".join([*lines, f"y[i] ~ Normal({self.mean}, s)"])).given(x=self.x, y=self.y)


def target_of(model):
    problem = problem_of(model._state, None)
    return collapsed_target(problem, sampled_names(problem, ()))


@pytest.mark.parametrize("name", curves("decay", "sine", "logistic", "bump"))
def test_fit_finds_a_curve(name):
    curve = Curve(name)
    fit = curve.with_parameters().fit()
    assert fit.converged and curve.squares(fit.params) < curve.least_squares + 1e-3
    assert all(value > 0 for key, value in fit.params.items() if key != "p")


@pytest.mark.parametrize("name", curves("Michaelis-Menten", "hinge"))
def test_map_finds_a_curve(name):
    curve = Curve(name)
    assert curve.squares(curve.with_vague_priors().map()) < curve.least_squares + 0.01


@pytest.mark.parametrize("name", curves("Gompertz", "damped"))
def test_chains_start_about_a_curve(name):
    """At twice the posterior's spread, the squares exceed their least by 4 times a chi-square, and not by thousands."""
    curve = Curve(name)
    target = target_of(curve.with_vague_priors())
    starts = target.values(np.array(Survey(target, np.random.default_rng(0)).starts(20, {})))
    excess = [curve.squares({key: rows[n] for key, rows in starts.items()}) - curve.least_squares for n in range(20)]
    assert max(excess) < 100 and np.mean(excess) > 1


def test_a_change_point_is_fitted_and_sampled():
    y = np.where(YEARS < 1987.5, 300, 310) + np.random.default_rng(0).normal(size=len(YEARS))
    line = "y[i] ~ Normal(if x[i] < c then a else b, 1)"
    fit = ppl.model(f"param a; param b; param c; {line}").given(x=YEARS, y=y).fit()
    assert 1987 < fit.params["c"] <= 1988 and fit.params["a"] == pytest.approx(y[:38].mean())
    model = ppl.model(f"a ~ Normal(0, 1000); b ~ Normal(0, 1000); c ~ Normal(0, 10000); {line}").given(x=YEARS, y=y)
    c = model.infer(seed=0, warmup=100)["c"]
    assert c.mean == pytest.approx(1987.5, abs=4 * c.mcse)


def test_a_heavy_tail_leads_to_the_larger_cluster():
    model = ppl.model("x ~ Normal(0, 100); y[i] ~ StudentT(4, x, 1)").given(y=OUTLIERS)
    grid = np.linspace(-10, 60, 70_001)
    log_density = stats.norm.logpdf(grid, 0, 100) + stats.t.logpdf(OUTLIERS, 4, grid[:, None]).sum(axis=1)
    assert model.map()["x"] == pytest.approx(grid[log_density.argmax()], abs=1e-3)
    x = model.infer(seed=0)["x"]
    assert x.mean == pytest.approx(np.average(grid, weights=np.exp(log_density)), abs=4 * x.mcse)


def test_the_survey_gives_each_peak_with_its_height():
    target = target_of(ppl.model("x ~ Normal(1, 2); y ~ Normal(x^2, 0.5)").given(y=9))
    first, second = Survey(target, np.random.default_rng(0)).peaks
    assert [*first.position, *second.position] == pytest.approx([3, -3], abs=0.01)
    assert first.height - second.height == pytest.approx(1.5, abs=0.01)


@pytest.mark.parametrize(
    ("text", "is_searched"),
    [
        ("a ~ Normal(0, 1); b ~ Normal(0, 1); y[i] ~ Poisson(exp(a + b * x[i]))", False),
        (
            "m ~ Normal(0, 5); t: positive ~ Cauchy(0, 5); z[i] ~ Normal(0, 1); y[i] ~ Laplace(m + t * z[i], x[i])",
            False,
        ),
        ("a ~ Normal(0, 1); b ~ Normal(0, 1); y[i] ~ Normal(a * b * x[i], 1)", True),
        ("a ~ Cauchy(0, 1); y[i] ~ Normal(a * x[i], 1)", True),
    ],
)
def test_only_what_may_have_several_peaks_is_searched(text, is_searched):
    assert needs_search(target_of(ppl.model(text).given(x=[1, 2, 3], y=[1, 0, 4]))) == is_searched


def test_a_regression_on_large_inputs_is_sampled():
    """With so much data and such wide priors, the posterior's mean is within a small part of its sd of the peak."""
    rng = np.random.default_rng(0)
    x = rng.normal(5e4, 2e4, 200)
    y = rng.poisson(np.exp(1 + 2e-5 * x))
    best = optimize.minimize(lambda w: -stats.poisson.logpmf(y, np.exp(w[0] + w[1] * x / 1e5)).sum(), [1, 2]).x
    model = ppl.model("a ~ Normal(0, 10); b ~ Normal(0, 10); y[i] ~ Poisson(exp(a + b * x[i]))").given(x=x, y=y)
    b = model.infer(seed=0)["b"]
    assert b.mean == pytest.approx(best[1] / 1e5, abs=4 * b.mcse + b.sd / 20)


def test_the_starts_of_a_hierarchy_keep_out_of_the_funnel():
    x = np.tile(np.linspace(0, 5000, 8), 6)
    y = 200 * np.exp(-x / 1500) + np.random.default_rng(0).normal(0, 3, len(x))  # the groups do not differ
    model = ppl.model("""
    m ~ Normal(0, 1000); t: positive ~ Normal(0, 50); k ~ Normal(0, 1); A[c] ~ Normal(m, t)
    y[i] ~ Laplace(A[g[i]] * exp(-k * x[i]), 3)""")
    target = target_of(model.given(g=np.repeat(range(6), 8), x=x, y=y))
    starts = target.values(np.array(Survey(target, np.random.default_rng(0)).starts(8, {})))
    assert starts["t"].min() > 10 and np.allclose(starts["k"], 1 / 1500, rtol=0.15)


def test_a_mixture_does_not_start_on_equal_points():
    rng = np.random.default_rng(0)
    y = 3 * np.round(np.append(rng.normal(55, 6, 40), rng.normal(80, 6, 60)) / 3)
    model = ppl.model("""
    plate k in 3; mu[k] ~ Normal(70, 30); s[k]: positive ~ Normal(0, 20)
    z[i] ~ DiscreteUniform(k); y[i] ~ Normal(mu[z[i]], s[z[i]])""")
    target = target_of(model.given(y=y))
    summits = Survey(target, np.random.default_rng(0)).summits
    assert target.values(np.array([summit.position for summit in summits]))["s"].min() > 0.5


@pytest.mark.slow
def test_values_turn_back_into_their_numbers():
    model = ppl.model("""
    plate k in 3; S: covariance[k] ~ InverseWishart(5, [[1, 0, 0], [0, 1, 0], [0, 0, 1]]); R: correlation[k] ~ LKJ(2)
    p: simplex[k] ~ Dirichlet(2); o: ordered[k] ~ Normal(0, 1); b ~ Gamma(2, 1); top = 2 * b; u ~ Uniform(-1, top)
    f ~ MvNormal(o + p, S + R); y[k] ~ Poisson(exp(f[k] + u))""")
    target = target_of(model.given(y=[1, 0, 2]))
    position = np.random.default_rng(0).normal(size=(1, target.function.size))
    assert positions_of(target, target.values(position)) == pytest.approx(position)


@pytest.mark.slow
def test_the_orange_trees_start_near_their_posterior(reference):
    folder = reference / "bugs" / "orange_mvn"
    target = target_of(ppl.load(folder / "model.ppl").given(json.loads((folder / "data.json").read_text())))
    published = json.loads((folder / "reference.json").read_text())
    means, sds = np.transpose([published[f"mu[{k}]"] for k in (1, 2, 3)])
    starts = target.values(np.array(Survey(target, np.random.default_rng(0)).starts(4, {})))
    assert np.abs((starts["mu"] - means) / sds).max() < 8


# init


@pytest.fixture(scope="module")
def clusters():
    """Each group's location has a lower peak near 0, and a higher one near 50."""
    model = ppl.model("mu[g] ~ Normal(0, 100); s ~ Uniform(0.5, 1); y[i] ~ StudentT(4, mu[kind[i]], s)")
    return model.given(kind=["hen"] * 8 + ["duck"] * 8, y=OUTLIERS * 2)


@pytest.mark.parametrize(
    "init", [{"mu": {"hen": 0}}, {'mu["hen"]': 0}, {"mu": [np.nan, 0]}, {"mu": 0, 'mu["duck"]': 45}]
)
def test_init_chooses_a_peak_and_the_rest_is_searched(init):
    model = ppl.model("mu[g] ~ Normal(0, 100); y[i] ~ StudentT(4, mu[kind[i]], 1)")
    mode = model.given(kind=["hen"] * 8 + ["duck"] * 8, y=OUTLIERS * 2).map(init=init)
    assert mode.coords["mu"] == {"g": ["duck", "hen"]} and mode["mu"] == pytest.approx([50.01, 0.21], abs=0.01)


def test_a_fit_and_a_mode_start_each_other_by_their_labels():
    line = "y[i] ~ StudentT(4, mu[kind[i]], 1)"
    hens = ppl.model(f"param mu[g]; {line}").given(kind=["hen"] * 8, y=OUTLIERS).fit(init={"mu": 0})
    both = {"kind": ["hen"] * 8 + ["duck"] * 8, "y": OUTLIERS * 2}
    mode = ppl.model(f"mu[g] ~ Normal(0, 100); {line}").given(**both).map(init=hens)
    fit = ppl.model(f"param mu[g]; {line}").given(**both).fit(init=mode)
    assert fit.params["mu"] == pytest.approx([50.01, 0.21], abs=0.01)


@pytest.mark.filterwarnings("ignore::ppl.ModelWarning")
@pytest.mark.parametrize("method", ["nuts", "gibbs"])
def test_chains_start_at_init(method, monkeypatch):
    from ppl.infer.mcmc.nuts.chain import NutsChain

    starts = []
    make = NutsChain.__init__

    def watched(chain, density, start, *others):
        starts.append(start[0])
        make(chain, density, start, *others)

    monkeypatch.setattr(NutsChain, "__init__", watched)
    model = ppl.model("x ~ Normal(0, 1000); y[i] ~ StudentT(4, x, 1)").given(y=np.add(OUTLIERS, 100))
    model.query("E(x)", method=method, init={"x": 100}, seed=0, draws=10, warmup=10)
    assert starts[:4] == pytest.approx([100] * 4, abs=5) and len(set(starts[:4])) == 4


def test_a_plateau_is_not_convergence():
    curve = Curve("decay")
    level = {"A": 200, "k": 1, "s": 50}
    assert curve.squares(curve.with_parameters().fit(init=level).params) < curve.least_squares + 1e-3
    flat = ppl.model("A ~ Flat(); k ~ Flat(); y[i] ~ Normal(A * exp(-k * x[i]), 3)").given(x=curve.x, y=curve.y)
    assert curve.squares(flat.map(init={"A": 200, "k": 1})) < curve.least_squares + 1e-3


@pytest.mark.parametrize(
    ("init", "message"),
    [
        ({"s": 2}, "starts `s` at 2, but it cannot be above 1"),
        ({"mu": [1, 2, 3]}, "gives `mu` 3 values, but it has 2"),
        ({'mu["goose"]': 1}, "has no label 'goose'"),
        ({"mus": 1}, "did you mean `mu`"),
        ({"y": 1}, "`y`, which is data"),
        ({"s": "wide"}, "text, but it is a number"),
        ({"mu": np.inf}, "an infinite value"),
        ([1, 2], "takes names with their values"),
    ],
)
def test_a_bad_init_is_refused(clusters, init, message):
    with pytest.raises(ppl.Error, match=message):
        clusters.infer(init=init)


def test_init_keeps_to_joint_types_and_moving_bounds():
    with pytest.raises(ppl.DataError, match="not probabilities that sum to 1"):
        ppl.model("x[i] ~ NormalMixture(2)").given(x=OUTLIERS).fit(init={"x.weight": [0.5, 0.6]})
    model = ppl.model("b ~ Exponential(1); u ~ Uniform(0, b); y ~ Normal(u, 1)").given(y=3)
    with pytest.raises(ppl.DataError, match="outside the bounds that the other unknowns give it"):
        model.map(init={"b": 1, "u": 7})
