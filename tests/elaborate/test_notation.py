"""The blackboard's shorthands mean what their plain forms do, and are refused where they could mean two things."""

import pickle

import numpy as np
import pytest
from scipy import stats

import ppl
from ppl.elaborate.text.short_names import FULL_NAMES
from ppl.errors import Source
from ppl.syntax.parser import parse
from ppl.syntax.printer import write

X = np.array([[1.0, 2], [0, 1], [1, 1]])
Y = np.array([1.0, 2, 3])
A = np.array([[1.0, 2], [0, 1]])


def ridge(design):
    return np.linalg.solve(design.T @ design + np.eye(2), design.T @ Y)


@pytest.mark.parametrize(
    ("mean", "design"),
    [
        *[(text, X) for text in ("w^T x[i]", "wᵀx[i]", "w^T . x[i]", "w^⊤ x[i]", "w^T (x[i])", "x[i]ᵀw")],
        ("-w^T x[i] / 2", -X / 2),
        ("x[i]^T A . w", X @ A),
        ("(A^T . x[i]) . w", X @ A),
        ("w . Aᵀ . x[i]", X @ A),
        ("w^T (A^T x[i])", X @ A),
    ],
)
def test_transposes(mean, design):
    model = ppl.model(f"w[j] ~ N(0, 1); y[i] ~ N({mean}, 1); data A = {A.tolist()}").given(x=X, y=Y)
    post = model.infer("w")
    assert post["w"].mean == pytest.approx(ridge(design))
    assert post.predict("y", x=X[:1])["y"].mean == pytest.approx(design[:1] @ ridge(design))


def test_a_users_own_t_is_still_an_exponent():
    assert ppl.model("v = [2, 3]; u = v^T").given(T=2).infer("u")["u"].mean == pytest.approx([4, 9])
    with pytest.warns(ppl.ModelWarning, match="for the transpose"):
        powers = ppl.model(f"A = {A.tolist()}; B = A^T; T = 2")
    assert powers.infer("B")["B"].mean == pytest.approx(A**2)
    assert ppl.model("def T(a) = a + 1; u = 2^T(2)").infer("u")["u"].mean == 8
    assert ppl.model("Aᵀ = 3; u = Aᵀ + 1").infer("u")["u"].mean == 4
    with pytest.raises(ppl.ModelError, match="`T` is not defined"):
        ppl.model("u = 0.9^T").infer()


@pytest.mark.parametrize(
    ("text", "sd"),
    [
        ("N(0, 1)", 1),
        ("N(0, s^2)", 3),
        ("𝒩(0, s²)", 3),
        ("Gauss(0, s^2 / 9)", 1),
        ("N(0, s^2 + 4^2)", 5),
        ("N(0, variance=4)", 2),
        ("N(0, sd=4)", 4),
        ("N(0, precision=4)", 0.5),
        ("N([0, 0], s^2 * eye(2))", [3, 3]),
        ("N([0, 0], [[4, 1], [1, 9]])", [2, 3]),
        ("N([0, 0], precision=4 * eye(2))", [0.5, 0.5]),
    ],
)
def test_the_spread_of_n(text, sd):
    assert ppl.model(f"x ~ {text}; s = -3; plate i in N").given(N=2).infer("x")["x"].sd == pytest.approx(sd)


@pytest.mark.parametrize("spread", ["4", "s", "1 / s", "1 / s^2", "sqrt(s)", "s^2 + 1", "[1, 2]"])
def test_a_spread_that_may_be_either_shows_both(spread):
    with pytest.raises(ppl.ModelError) as caught:
        ppl.model(f"x ~ N(0, {spread}); s = 3")
    assert f"`N(0, variance={spread})` or `N(0, sd={spread})`" in caught.value.hint


def test_short_names_are_of_distributions_and_give_way_to_defs():
    assert set(FULL_NAMES.values()) - {"N"} <= set(dir(ppl.distributions))
    assert ppl.model("def F(p) = Ber(p); a ~ F(.8); n ~ Bin(3, .5)").query("E[a + n]") == pytest.approx(2.3)
    assert ppl.model("def N(m, s) = Normal(m, s); x ~ N(0, 4)").infer()["x"].sd == pytest.approx(4)
    assert ppl.model("def Cat(a) = Bernoulli(a); x ~ Cat(.3)").query("P(x)") == pytest.approx(0.3)


def test_a_bare_point_leaves_ranges_and_products_alone():
    model = ppl.model("plate k in 1..2; v[k] = k; u = v . [.5, -.25e1] + .125")
    assert model.infer("u")["u"].mean == pytest.approx(-4.375)


MIXTURE = "z[i] ~ Cat(theta)\nx[i] | z[i] = c ~ N(mu[c], Sigma[c])"


def test_a_mixture_as_the_lecture_has_it(tmp_path):
    means = [[0, 0], [1, 1]]
    covariances = [np.eye(2), [[2, 0.5], [0.5, 1]]]
    model = ppl.model(MIXTURE).given(theta=[0.3, 0.7], mu=means, Sigma=covariances, x=X)
    densities = np.stack([stats.multivariate_normal(*part).pdf(X) for part in zip(means, covariances, strict=True)])
    weights = densities.T * [0.3, 0.7]
    model.save(tmp_path / "mixture.ppl")
    for same in (model, ppl.load(tmp_path / "mixture.ppl"), pickle.loads(pickle.dumps(model)), model.unroll()):
        assert same.log_evidence() == pytest.approx(np.log(weights.sum(axis=1)).sum())
    assert r"\mid" in model._repr_latex_()


def test_lines_for_each_value_are_one_variable():
    model = ppl.model("""
        a ~ Ber(.3); b: {"x", "y"} ~ Cat([.5, .5])
        c | a = 0 ~ Ber(.1)
        c | a = 1, b = "x" ~ Ber(.6)
        c | b = "y", a = 1 ~ Ber(.8)
    """)
    assert model.query("P(c)") == pytest.approx(0.7 * 0.1 + 0.3 * 0.7)


def test_lines_with_bars_are_fitted_and_written_back():
    model = ppl.model(
        "a[i] ~ Table(); b[i] | a[i] ~ Table(a[i]); y[i] | a[i] = 0 ~ N(m, 1); y[i] | a[i] = 1 ~ N(0, 1); param m"
    )
    fitted = model.given(a=[0, 0, 1, 1], b=[0, 1, 1, 1], y=[2, 4, 0, 0]).fit().model
    assert " | a[i] ~ Table" in str(fitted)
    again = ppl.model(str(fitted) + "plate i in 1")
    assert again.query("P(b[0])") == pytest.approx(0.75)
    assert again.query("E[y[0]]") == pytest.approx(1.5)


def test_a_bar_may_list_what_lies_behind_and_what_is_idle():
    ppl.model("a ~ N(0, 1); b ~ N(0, 1); m = a + b; y | a, b ~ N(m, 1); u | m, y ~ N(m, 1)")
    ppl.model("mu[k] ~ N(0, 1); z[i] ~ Cat([.5, .5]); x[i] | z[i], mu[k] ~ N(mu[z[i]], 1); plate i in 2")
    ppl.model("def F(m) { a ~ N(m, 1); b | a, m ~ N(a, 1); return b }; y ~ F(0)")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("y | a ~ N(a + b, 1)", "reads `b`, which is not after its bar"),
        ("m = a + b; y | a ~ N(m, 1)", "reads `b` through `m`"),
        ("x[0] ~ N(0, 1); x[1] ~ N(0, 1); x[t] | x[t-1] ~ N(x[t-2], 1)", r"reads `x\[t - 2\]`"),
        ("y | aa ~ N(0, 1)", "nowhere else"),
        ("y | x ~ N(0, 1); x ~ N(y, 1)", "drawn given `y`"),
        ("y | a = 0 ~ N(0, 1)", "no line covers a = 1"),
        ("y | a = 0 ~ N(0, 1); y | b = 1 ~ N(1, 1)", "defined twice"),
        ("y | a = sun ~ N(0, 1)", "double quotes"),
        ("y | a = b ~ N(b, 1)", "has a meaning already"),
        ("y | a > 0 ~ N(0, 1)", "names and cells"),
        ("y | a = c ~ N(sum(c for c in 3), 1)", "already stands for"),
        ("y | a = 2 * a", "needs `~`"),
        ("var s: 2; potential s - .5", "cannot be below 0"),
        ("var s[i]: 2; plate i in 3; potential (1 + s[i] * s[i+1]) * (1 + s[i])", "split the line"),
        ("v = [1, 2]; M = v . v^T", "outer"),
        ("y^(i) ~ Normal(w^T x^(i), 1)", r"y\[i\] ~ Normal\(w\^T x\[i\], 1\)"),
        ("log(y[i]) ~ Normal(0, 1)", r"LogNormal.*observe log_y\[i\] = log\(y\[i\]\)"),
        ("logit(q[i]) = a + x[i]", r"q\[i\] = sigmoid\(a \+ x\[i\]\)"),
        ("p(y | a) = N(a, 1)", r"y \| a ~ N\(a, 1\)"),
        ("y ~ Normal([0, 0], eye(2))", "MvNormal"),
        ("y = x^T S^-1 x", "inverse"),
        ("y ~ Table(a) [[.6, .4], [.9, .1]]", "a colon"),
        ("y ~ Table(a) { 0: .6, .4; 1: .9, .1 }", "a colon"),
        ("y ~ Table(a) {\n0: [.6, .4]\n1: .9 .1\n}", "a colon"),
        ("y ~ dbin(.5, 3)", "trials first"),
        ("y ~ dmnorm(m, T)", "precision="),
        ("y ~ NB(3, .5)", "mean, dispersion"),
        ("A = eye(2); B = A^-1", r"inverse\(A\)`, or `1 / A"),
        ("L = eye(2); S = L * L^T", "for the matrix product"),
        ("L = eye(2); S = L . L^T; T = 3; plate t in T", r"transpose\(L\)"),
        ("w = [1, 2]; y = w^T . w; T = 3; plate t in T", r"transpose\(w\)"),
        ("A = eye(2); S = eye(2); V = A * S * transpose(A)", "for the matrix product"),
        ("S = eye(2); y ~ N([0, 0], S^2)", r"`S \. S`"),
        ("y[n] ~ N(x[n], 1); observe x = [1, 2]", "with no `observe`"),
        ("y ~ Unif(1..6)", "DiscreteUniform"),
        ("w ~ N([0, 0], 1); query P(w | a)", "`query w`"),
        ("A = [[.9, .1], [.5, .5]]; B = A^2", r"`A \. A`"),
        ("A = [[1, 2], [3, 4]]; B = A²", r"A\^\(\+2\)"),
        ("query P(a^1 | b^0)", "a = 1"),
        ("v[i] ~ Ber(.5); query P(a | v != [1, 1])", "any"),
        ("y ~ Normal(0, 3²)", "variance="),
        ("σ² ~ InverseGamma(3, 2)", "give the variance a name"),
        ("query argmax P(a | b)", "ppl map"),
        ("y = 3!", "factorial"),
        ("y = a // 2", "floor"),
    ],
)
def test_refusals(text, message):
    with pytest.raises(ppl.ModelError, match=message):
        ppl.model("a ~ Ber(.5); b ~ Ber(.5)\n" + text).infer()


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("P(A | B, ¬E) = 0.94", "A | B = 1, E = 0 ~ Ber(0.94)"),
        ("P(¬B) = .2", "B ~ Ber(1 - .2)"),
        ("A, B ∈ {0, 1}", "var A: {0, 1}; var B: {0, 1}"),
        ("var s[i, j], u: {-1, 1}", "var s[i, j]: {-1, 1}; var u: {-1, 1}"),
        ("R_t | R_{t-1} ~ Ber(0.3 + 0.4 R_{t-1})", "R[t] | R[t-1] ~ Ber(0.3 + 0.4 * R[t-1])"),
        ("z[t] = z[t-1] + w[t], w[t] ~ N(0, 1)", "z[t] = z[t-1] + w[t]; w[t] ~ N(0, 1)"),
        ("m[k] ~ N(0, 10^2), k = 1..2", "m[k] ~ N(0, 10^2); plate k in 1..2"),
        ("m[k] ~ N(0, 1), k = 1, ..., K", "m[k] ~ N(0, 1); plate k in 1..K"),
        ("u ~ Uniform({0, 1, ..., 10})", "u ~ DiscreteUniform(0..10)"),
        ("phi(A, B) = [[30, 5], [1, 10]]", "potential [[30, 5], [1, 10]][A, B]"),
        ("observe x = (1, 0, 1)", "observe x = [1, 0, 1]"),
        ("y ~ Ber(0.2 + 0.53 Z)", "y ~ Ber(0.2 + 0.53 * Z)"),
    ],
)
def test_a_slip_with_one_meaning_gets_its_line_mended(typed, meant):
    with pytest.raises(ppl.ModelError) as caught:
        ppl.model(typed)
    assert f"write `{meant}`" in caught.value.hint
    assert parse(Source("", meant))


def test_powers_of_other_matrices_go_entry_by_entry():
    model = ppl.model("D = [[0, 2], [2, 0]]; A = [[.9, .1], [.5, .5]]; B = D^2 + A^(+2)")
    assert model.infer("B")["B"].mean == pytest.approx(np.array([[0.81, 4.01], [4.25, 0.25]]))


def test_a_square_in_normal_keeps_its_meaning_with_a_warning():
    with pytest.warns(ppl.ModelWarning, match="variance=2\\^2"):
        model = ppl.model("x ~ Normal(0, 2^2)")
    assert model.infer()["x"].sd == pytest.approx(4)


@pytest.mark.parametrize(
    ("text", "warning", "mean"),
    [
        ("y ~ LogNormal(0, .5^2)", "looks like a variance", np.exp(0.5**4 / 2)),
        ("T = 3; w = [1, 2]; y = w^T . [3, 4]", "for the transpose", 35),
        ("a ~ Ber(.5); y ~ Table(a) { _: .1; 1: .9 }", "never reached", 0.1),
    ],
)
def test_old_texts_that_look_like_slips_keep_their_meaning_and_warn(text, warning, mean):
    with pytest.warns(ppl.ModelWarning, match=warning):
        model = ppl.model(text)
    assert model.infer("y")["y"].mean == pytest.approx(mean)


def test_the_square_of_a_positive_scale_is_fitted_by_em():
    model = ppl.model("z[i] ~ Ber(.5); x[i] | z[i] = c ~ N(m[c], s[c]^2); param m[c]; param s[c]: positive")
    fit = model.given(x=[-11, -9, 8, 12]).fit(seed=0)
    assert "EM" in fit.method
    assert sorted(fit.params["s"]) == pytest.approx([1, 2])


def test_signs_of_logic_and_entries_with_no_brackets():
    model = ppl.model("a ~ Ber(.2); b ~ Cat(.6, .4); w ~ Dir(1, 3)")
    assert model.query("P(¬a ∧ b ∨ a)") == pytest.approx(0.8 * 0.4 + 0.2)
    assert model.query("E[w[1]]") == pytest.approx(0.75)


def test_a_potential_is_a_weight():
    field = ppl.model("var a: 2; var b: 2; potential [[30, 0], [1, 10]][a, b]")
    assert field.log_partition() == pytest.approx(np.log(41))
    assert field.query("P(a = 0, b = 1)") == 0
    assert ppl.model("var x; potential 3 * exp(-x^2 / 8)").infer()["x"].sd == pytest.approx(2)
    assert ppl.model("var a: 2; potential exp(1000 * a)").log_partition() == pytest.approx(1000)
    assert ppl.model("potential ~ Ber(.3)").query("P(potential)") == pytest.approx(0.3)


def test_a_domain_may_stand_for_an_index_on_the_left():
    chain = ppl.model("""
        domain Tag = {"n", "v"}
        param A[Tag, Tag]
        z[0] ~ DiscreteUniform(Tag); z[t] ~ Cat(logits=A[z[t-1]])
    """)
    fit = chain.given(z=list("nvnnvvnv")).fit()
    for model in (fit.model, ppl.model(str(fit.model))):
        assert model.prior().given(z=["n", None]).query('P(z[1] = "v")') == pytest.approx(0.75, abs=1e-4)


@pytest.mark.parametrize("subscript", ["l", "l + 0"])
def test_an_index_is_a_number_between_declared_ranges(subscript):
    model = ppl.model(f"""
        plate l in 1..3, k in 1..2
        cut[k] = 2 * k - 3
        below[l] = if l < 3 then sigmoid(cut[{subscript}]) else 1
        between[k] = below[k + 1] - below[k]
    """)
    assert model.infer("between")["between"].mean == pytest.approx(np.diff([*stats.logistic.cdf([-1, 1]), 1]))
    with pytest.raises(ppl.ModelError):
        ppl.model(f"plate l in 3, k in 2; cut[k] = k; y[l] = cut[{subscript}]").infer()


def test_the_printer_keeps_the_meaning():
    statements = parse(Source("", MIXTURE + "\nvar s: 2; potential s; y = wᵀx; query 1 - p(a | do(b = 1), c = _)"))
    assert parse(Source("", write(statements))) == statements
