"""Native densities against SciPy and the eliminator, and their gradients against finite differences."""

import random
import re

import numpy as np
import pytest
from distributions.test_distributions import SCALARS, is_discrete
from generator import RandomModel
from scipy import special, stats

import ppl
from ppl.ir import expr as ir
from ppl.ir.ops import OPS
from ppl.native.gradient import Evaluator, Objective

UNKNOWNS = "plate k in 6, m in 3, n in m; a[k] ~ Normal(0, 1); p[k] = sigmoid(a[k]); s[k] = 0.5 + exp(a[k])\n"
MATRIX = """
M[m, n] = p[m + 1] * p[n + 1] + (m == n) * s[m + 1]
W[m, n] = sin(a[m + 1] + 2 * a[n + 3]) + 2 * (m == n)
v[m] = a[m + 3]
"""
DISTRIBUTIONS = [
    ("Bernoulli(p[0])", 1),
    ("Bernoulli(logit=a[0])", 0),
    ("Categorical(softmax(a))", 2),
    ("Categorical(logits=a)", 4),
    ("Binomial(7, p[0])", 3),
    ("Poisson(s[0])", 2),
    ("Geometric(p[0])", 3),
    ("NegativeBinomial(s[0], s[1])", 4),
    ("Normal(a[0], s[1])", 0.3),
    ("StudentT(s[2], a[0], s[1])", 0.3),
    ("Cauchy(a[0], s[1])", 0.3),
    ("Laplace(a[0], s[1])", 0.3),
    ("Logistic(a[0], s[1])", 0.3),
    ("LogNormal(a[0], s[1])", 0.3),
    ("Exponential(s[0])", 0.3),
    ("Gamma(s[0], s[1])", 0.3),
    ("InverseGamma(s[0], s[1])", 0.3),
    ("Weibull(s[0], s[1])", 0.3),
    ("Beta(s[0], s[1])", 0.3),
    ("Uniform(-s[0], s[1])", 0.3),
]
#: Their tails are sums, which take seconds to compile.
WITH_SUMMED_TAILS = [
    ("SkewNormal(a[0], s[1], a[2])", 0.3),
    ("VonMises(a[0], s[1])", 0.3),
    ("BetaBinomial(7, s[0], s[1])", 3),
    ("OrderedLogistic(a[0], cumsum(s))", 2),
    ("OrderedProbit(a[0], cumsum(s))", 2),
]
ARRAY_DISTRIBUTIONS = [
    ("MvNormal(v, M)", [0.1, 1, -1]),
    ("MvNormal(v, precision=M)", [0.1, 1, -1]),
    ("MvStudentT(s[0], v, M)", [0.1, 1, -1]),
    ("Dirichlet(exp(v))", [0.2, 0.3, 0.5]),
    ("MvNormal(v, cholesky=cholesky(M))", [0.1, 1, -1]),
    ("Multinomial(4, softmax(v))", [1, 0, 3]),
    ("Wishart(3 + s[5], M)", np.eye(3) + 0.2),
    ("InverseWishart(3 + s[5], M)", np.eye(3) + 0.2),
    ("LKJ(s[0])", 0.8 * np.eye(3) + 0.2),
]
EXPRESSIONS = [
    "exp(a[0]) + expm1(a[1]) * log(s[2]) - log1p(s[3]) / log2(2 + s[4]) + log10(s[5])",
    "sin(a[0]) * cos(a[1]) + tan(p[2]) + atan(a[3]) * tanh(a[4]) + sqrt(s[5])",
    "s[0]^a[1] + a[2]^3 + abs(a[3]) + (3 * s[4]) % s[5] + floor(a[0]) + ceil(a[1]) * round(a[2]) * sign(a[3]) * a[4]",
    "softplus(a[0]) * logit(p[1]) + lgamma(s[2]) + normal_cdf(a[3]) + log(normal_cdf(a[4]))",
    "erf(a[0]) * sd(a) + lbeta(s[0], s[1]) + lbeta(1e6 * s[2], s[3]) + lchoose(9 + s[4], s[5])",
    "sum(a * s) + prod(a) + mean(p) * max(a) - min(s) + logsumexp(a) + max(a[0], a[1], 0) + min(a[2], 0) + any(a > 0)",
    "sum(cumsum(a)^2) + sum(softmax(a) * a) + sum(a[k] * a[k-1] for k where k > 0) + a[if a[0] > 0 then 1 else 2]",
    "if a[0] > 9 then log(a[0] - 9) else if a[1] < 9 then a[1]^2 else sqrt(a[1] - 9)",
    "logdet(M) + det(W) + v . solve(W, v) + trace(inverse(W) . M) + sum(transpose(W) . diag(v) . v)",
    "sum(cholesky(M) . v) + trace(outer(v, v) . solve(M, W))",
]


def check(model, points=2, radius=1):
    """Gives the density, a point, and the density's value there."""
    density, rng = model.density(), np.random.default_rng(0)
    for point in rng.uniform(-radius, radius, (points, density.size)):
        value, gradient = density(point)
        slopes = [(density(point + h)[0] - density(point - h)[0]) / 2e-6 for h in 1e-6 * np.eye(density.size)]
        assert np.isfinite(value)
        np.testing.assert_allclose(gradient, slopes, rtol=2e-5, atol=2e-6 * max(1, abs(value) / 100))
    return density, point, value


def check_with_value(model):
    """With its unknowns given, the same model goes through NumPy and the exact engine. `a` has no Jacobian."""
    density, point, value = check(model)
    assert value == pytest.approx(model.given(density.values(point)).log_evidence(), rel=1e-11)


def test_every_smooth_operation_has_a_derivative():
    flat = {name for name, op in OPS.items() if op.result in ("bool", "integer")}
    with_rules = {name for name, op in OPS.items() if op.partials}
    assert OPS.keys() - with_rules - flat == {"add", "mul", "held"}


def test_every_function_that_the_table_offers_to_the_language():
    """This covers a new entry too: its NumPy form, its native form and its derivative must agree."""
    terms = [f"{name}(p[{n % 6}])" for n, (name, op) in enumerate(OPS.items()) if op.in_language]
    check_with_value(ppl.model(f"{UNKNOWNS}observe factor {' + '.join(terms)}"))


def test_an_expression_that_is_too_deep_for_recursion():
    expr, value, derivative = ir.Read("a", ()), 0.3, 1.0
    for _ in range(400):
        expr, value, derivative = ir.apply("sin", expr), np.sin(value), derivative * np.cos(value)
    objective = Objective({}, {"a": ()})
    objective.add(expr)
    total, gradient = Evaluator(objective.compile())(np.array([0.3]))
    assert (total, *gradient) == pytest.approx((value, derivative))


@pytest.mark.parametrize("expression", EXPRESSIONS)
def test_operations(expression):
    check_with_value(ppl.model(f"{UNKNOWNS}{MATRIX}observe factor {expression}"))


@pytest.mark.parametrize(
    ("distribution", "value"),
    DISTRIBUTIONS + WITH_SUMMED_TAILS + ARRAY_DISTRIBUTIONS,
    ids=[distribution for distribution, _ in DISTRIBUTIONS + WITH_SUMMED_TAILS + ARRAY_DISTRIBUTIONS],
)
def test_each_distribution_in_its_arguments(distribution, value):
    check_with_value(ppl.model(f"{UNKNOWNS}{MATRIX}y ~ {distribution}").given(y=value))


def bounded_case(distribution, value):
    """Some tails take seconds to compile, and are made of the same special functions as Binomial's and Gamma's."""
    is_slow = distribution.startswith(("Beta", "InverseGamma", "NegativeBinomial"))
    return pytest.param(distribution, value, id=distribution, marks=[pytest.mark.slow] if is_slow else [])


@pytest.mark.parametrize(("distribution", "value"), [bounded_case(*case) for case in DISTRIBUTIONS[4:]])
def test_truncated_and_censored(distribution, value):
    bounds = "real(0.1, 0.45)" if value % 1 else "real(1, 5)"
    text = f"{UNKNOWNS}y: {bounds} ~ {distribution}; z ~ {distribution}; w ~ {distribution}"
    text += f"; observe z > {value}, w < {value}"
    check_with_value(ppl.model(text).given(y=value))


@pytest.mark.slow
@pytest.mark.parametrize(("distribution", "value"), WITH_SUMMED_TAILS)
def test_truncated_and_censored_by_sums(distribution, value):
    test_truncated_and_censored(distribution, value)


@pytest.mark.parametrize("text", [text for text in SCALARS if not is_discrete(SCALARS[text])])
def test_each_continuous_prior_with_its_jacobian(text):
    density, point, value = check(ppl.model(f"x ~ {text}"))
    slope = (density.values(point + 1e-6)["x"] - density.values(point - 1e-6)["x"]) / 2e-6
    assert value == pytest.approx(SCALARS[text].logpdf(density.values(point)["x"]) + np.log(abs(slope)), abs=1e-7)


@pytest.mark.parametrize(
    ("line", "own"),
    [
        ("x: simplex[4] ~ Dirichlet(2)", lambda x: x[:-1]),
        ("x: simplex[3] ~ Flat()", lambda x: x[:-1]),
        ("x: ordered[4] ~ Normal(0, 1)", lambda x: x),
        ("x: ordered(-1, 2)[3] ~ Normal(0, 1)", lambda x: x),
        ("x: real(-inf, 2) ~ Normal(0, 1)", lambda x: [x]),
        ("x: covariance[3] ~ Wishart(4, eye(3))", lambda x: x[np.tril_indices(3)]),
        ("x: correlation[4] ~ LKJ(2)", lambda x: x[np.tril_indices(4, -1)]),
    ],
    ids=lambda x: x if isinstance(x, str) else "",
)
def test_each_type_with_its_jacobian(line, own):
    density, point, value = check(model := ppl.model(line))
    slopes = [
        np.subtract(*[own(density.values(point + sign * h)["x"]) for sign in (1, -1)])
        for h in 1e-6 * np.eye(len(point))
    ]
    jacobian = np.linalg.slogdet(np.array(slopes) / 2e-6)[1]
    assert value == pytest.approx(model.given(density.values(point)).log_evidence() + jacobian, abs=1e-6)


@pytest.mark.parametrize(
    "text",
    [
        "h[0] = a[0]; h[t] = tanh(a[1] * h[t-1] + a[2]) + 0.1 * g[t-1]; g[t] = h[t]^2; y[t] ~ Normal(h[t], s[3])",
        "h[last] = v; h[t] = tanh(W . h[t+1]); y[t] ~ Normal(sum(h[t]), 1)",
        "P[0] = M; P[t] = inverse(P[t-1] + M); y[t] ~ Normal(logdet(P[t]), 1)",
        "z[t] ~ Categorical(softmax(a)); y[t] ~ Normal(a[z[t]], s[z[t]])",
        "z[0] ~ Categorical(softmax(v)); z[t] ~ Categorical(softmax(W[z[t-1]])); y[t] ~ Normal(v[z[t]], 1)",
        "r ~ Bernoulli(p[0]); z[t] ~ Bernoulli(if t < 2 then p[1] else p[z[t-1] + 2 * z[t-2] + r]); "
        "y[t] ~ Normal(z[t], s[0])",
        "tau ~ DiscreteUniform(t); y[t] ~ Normal(if t < tau then a[0] else a[1], s[2])",
        "z[m] ~ Bernoulli(p[m + 1]); "
        "y[t] ~ Normal(z[t % 3] * a[4] + z[0], 1); o ~ Bernoulli(p[2 * z[1]]); observe o = 1",
        "z[t] ~ Bernoulli(p[0]); u[t, m] ~ Bernoulli(p[m + z[t]]); observe factor u[t, m] * v[m]; "
        "y[t] ~ Normal(z[t], 1)",
        "c[j] ~ Bernoulli(p[0]); plate j in 12; e ~ NoisyOr(c, p[1] * ones(j), p[2]); observe e = 1; "
        "y[t] ~ Normal(0, 1)",
        "y[0] ~ Normal(0, 1); y[t] ~ Normal(a[0] * y[t-1], s[1])",
        "x[0] = a[0]; x[t] ~ Normal(x[t-1], s[1]); y[t] ~ Normal(x[t], 1)",
    ],
)
def test_recurrences_finite_unknowns_and_missing_cells(text):
    check_with_value(ppl.model(UNKNOWNS + MATRIX + text).given(y=[0.3, -1, None, 2, 0.5, 1, 0]))


def random_model(seed):
    """Plates, gathers, branches, reductions and a finite unknown, nested at random."""
    rng = random.Random(seed)

    def term(indexes, depth):
        leaves = (
            ["c", "0.7", "a[0]"]
            + ["a[j]", "b[j]"] * ("j" in indexes)
            + ["u[i]", "a[g[i]]", "b[z[i]]"] * ("i" in indexes)
        )
        leaves += ["X[i, j]"] * 2 * ({"i", "j"} <= {*indexes})
        if not depth:
            return rng.choice(leaves)
        x, y, free = term(indexes, depth - 1), term(indexes, rng.randrange(depth)), [k for k in "j" if k not in indexes]
        forms = [f"({x} + {y})", f"({x} * {y})", f"({x} / (1 + {y}^2))", f"tanh({x})", f"softplus({x} - {y})"]
        forms += [f"(if {y} > 0.123 then {x} else -{y})"]
        forms += [f"{op}({term([*indexes, k], depth - 1)} for {k})" for k in free for op in ("sum", "logsumexp", "max")]
        return rng.choice(forms)

    rows, columns, draws = rng.choice([3, 9]), rng.choice([2, 5]), np.random.default_rng(seed)
    text = f"""
        plate i in {rows}, j in {columns}; data u[i]; data g[i]; data X[i, j]
        c ~ Normal(0, 1); a[j] ~ Normal(c, 1); b[j] ~ StudentT(4, {term("j", 1).replace("b[j]", "c")}, 1)
        z[i] ~ Categorical(logits=a * u[i])
        y[i] ~ Normal({term("i", 3)}, 0.5 + softplus({term("i", 1)}))
        w[i, j] ~ Bernoulli(logit={term("ij", 2)})
    """
    data = {"u": draws.normal(size=rows), "g": np.arange(rows) % columns, "X": draws.normal(size=(rows, columns))}
    return ppl.model(text).given(data, y=draws.normal(size=rows), w=draws.choice([0, 1, np.nan], (rows, columns)))


@pytest.mark.parametrize("seed", range(8))
def test_random_models(seed):
    check_with_value(random_model(seed))


@pytest.mark.filterwarnings("ignore:the codes in")
@pytest.mark.parametrize("seed", range(4))
def test_random_finite_models_with_a_continuous_unknown(seed):
    case = next(x for n in range(seed, 999, 8) if (x := RandomModel(n, 4 if seed % 2 else None)).world().weight.any())
    text = re.sub(r"logit=|log_rate=|sigmoid\(|Normal\(|observe factor ", r"\g<0>q * ", case.text)
    check_with_value(ppl.model(text + "\nq ~ Normal(0, 1); observe factor q").given(case.data))


@pytest.mark.parametrize(
    ("text", "function", "points"),
    [
        ("exp(x)", np.exp, np.r_[np.linspace(-745, 709.7, 300), -800, 800, 1e-20]),
        ("log(x)", np.log, np.r_[np.geomspace(1e-320, 1e308, 300), np.linspace(0.5, 2, 99), 1 + 1e-15, 0, np.inf]),
        ("log1p(x)", np.log1p, np.r_[np.geomspace(1e-30, 1e30, 300), -np.geomspace(1e-30, 1, 99)]),
        ("softplus(x)", lambda x: -special.log_expit(-x), np.linspace(-700, 700, 301)),
        ("sigmoid(x)", special.expit, np.linspace(-700, 700, 301)),
    ],
    ids=lambda x: x if isinstance(x, str) else "",
)
def test_the_inlined_functions_are_accurate(text, function, points):
    density = ppl.model(f"x ~ Flat(); observe factor {text}").density()
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(
            [density.log_density([x]) for x in points], function(points), rtol=1e-15, atol=1e-323
        )


def test_a_density_drives_another_optimiser():
    from scipy import optimize

    density = ppl.model("x ~ Normal(1, 2); y ~ Normal(x, 2)").given(y=3).density()
    found = optimize.minimize(lambda x: -density.log_density(x), [0], jac=lambda x: -density.gradient(x))
    assert density.values(found.x)["x"] == pytest.approx(2) and -found.fun == pytest.approx(
        2 * stats.norm.logpdf(1, 0, 2)
    )


@pytest.mark.parametrize(
    "line",
    [
        "y ~ MvNormal(a[0], K)",
        "y ~ MvNormal(a[0] * x, precision=K)",
        "Y[n] ~ MvNormal(a[n], K * (1 + n))",
        "Y[n] ~ MvNormal(a[n], K)",
        "y[i] ~ Normal(solve(K + outer(x, y0), x * a[0])[i] + cholesky(K)[i, 1], 1)",
    ],
)
@pytest.mark.slow
def test_a_large_matrix_with_one_factor_and_one_right_side(line):
    text = """
        plate j in i; plate n in 3; a[n] ~ Normal(0, 1); y0[i] = sin(x[i])
        K[i, j] = exp(a[1] - (x[i] - x[j])^2 * exp(a[2])) + 0.1 * (i == j)
    """
    rng = np.random.default_rng(0)
    data = {"Y": rng.normal(size=(3, 9))} if "Y" in line else {"y": rng.normal(size=9)}
    check_with_value(ppl.model(text + line).given(x=rng.normal(size=9), **data))
