"""What a user gets from mean field: further questions, warnings and refusals."""

import pickle

import numpy as np
import pytest

import ppl
from ppl.infer import standing_in
from ppl.infer.laplace.method import Laplace

pytestmark = pytest.mark.filterwarnings("ignore::ppl.ModelWarning")

MEAN_FIELD = {"method": "mean-field", "seed": 0}
MIXTURE = """
plate k in {"a", "b"}
w: simplex[k] ~ Dirichlet(1)
mu[k] ~ Normal(0, 10)
z[i] ~ Categorical(w)
y[i] ~ Normal(mu[z[i]], 1)
apart = abs(mu["a"] - mu["b"])
total = mu["a"] + mu["b"]
"""
Y = np.concatenate([np.linspace(-6, -4, 12), np.linspace(4, 6, 8)])


@pytest.fixture(scope="module")
def mixture():
    return ppl.model(MIXTURE).given(y=Y)


@pytest.fixture(scope="module")
def post(mixture):
    return mixture.infer(**MEAN_FIELD)


def test_the_symmetry_of_a_mixture_is_broken(post):
    assert np.allclose(np.sort(post["mu"].mean), [-5, 5], atol=0.01)
    assert np.allclose(np.sort(post["w"].distribution.parameters["alpha"]), [9, 13])
    assert len(post.warnings) == 1 and "change places" in post.notes[-1]


def test_other_names_and_questions_follow_from_the_factors(mixture, post):
    sd = np.hypot(*post["mu"].sd)
    assert np.allclose([post["total"].mean, post["total"].sd], [post["mu"].mean.sum(), sd])
    assert abs(post["apart"].mean - 10) < 4 * sd / np.sqrt(4000) + 0.01
    assert np.allclose(post["total"].draws, post["mu"].draws.sum(axis=-1))
    assert abs(post.query("P(z[0] == z[19])")) < 1e-3
    assert np.isclose(mixture.query("E(total)", **MEAN_FIELD), post["total"].mean)
    assert abs(mixture.sample(500, **MEAN_FIELD)["total"].std() - sd) < 4 * sd / np.sqrt(1000)
    new = post.predict("y", seed=0)["y"].draws[0, :, 0]
    assert abs(new.mean() - post["w"].mean @ post["mu"].mean) < 4 * new.std() / np.sqrt(4000)


def test_rows_with_no_data_change_nothing(post):
    gaps = ppl.model(MIXTURE).given(y=[*Y, *[None] * 30]).infer(**MEAN_FIELD)
    assert np.isclose(gaps.log_evidence, post.log_evidence)
    assert np.allclose(np.sort(gaps["w"].mean), np.sort(post["w"].mean))
    assert np.allclose(gaps["z"].probs[-1], gaps["w"].mean, atol=4 * 0.5 / np.sqrt(4000))
    assert np.allclose(gaps["y"].mean[:20], Y) and gaps["y"].sd[-1] > 4


@pytest.mark.parametrize(
    "prior, child",
    [("Normal(0, 10)", "Normal({}, 1)"), ("Gamma(2, 1)", "Poisson(3 * {})"), ("Beta(2, 1)", "Binomial(9, {})")],
)
def test_a_cell_that_is_set_needs_no_factor(prior, child):
    model = ppl.model(f"x[k] ~ {prior}; y[k] ~ {child.format('x[k]')}").given(y=[1, 7])
    post = model.do({"x[0]": 0.5}).infer(**MEAN_FIELD)
    exact = ppl.model(f"x ~ {prior}; a ~ {child.format(0.5)}; b ~ {child.format('x')}").given(a=1, b=7).infer()
    assert np.allclose([post["x"].mean, post["x"].sd], [[0.5, exact["x"].mean], [0, exact["x"].sd]])
    assert np.isclose(post.log_evidence, exact.log_evidence) and len(post.warnings) == 1
    assert np.all(post["x[0]"].draws == 0.5)


def test_a_walk_from_a_sure_start():
    walk = ppl.model("x[0] = 2; x[t] ~ Normal(x[t-1], 1) where t > 0; y[t] ~ Normal(x[t], 1)").given(y=[1, 4, 3, None])
    assert np.allclose(walk.infer(**MEAN_FIELD)["x"].mean, walk.infer()["x"].mean)


def test_a_sure_vector():
    text = """plate k in 2, j in 2; w[k]: simplex[j] ~ Dirichlet(1) where k > 0; w[0] = [0.3, 0.7]
    y[i] ~ Categorical(w[g[i]])"""
    post = ppl.model(text).given(y=[0, 1, 1], g=[0, 1, 1]).infer(**MEAN_FIELD)
    assert np.allclose(post["w"].mean, [[0.3, 0.7], [0.25, 0.75]]) and np.isclose(post.log_evidence, np.log(0.1))


def test_a_seed_gives_one_result_which_can_be_kept(mixture, post, tmp_path):
    post.save(tmp_path / "post.npz")
    for other in (
        mixture.infer(**MEAN_FIELD),
        pickle.loads(pickle.dumps(post)),
        ppl.load_posterior(tmp_path / "post.npz"),
    ):
        assert other.summary() == post.summary()
        assert np.array_equal(other.diagnostics["elbo"], post.diagnostics["elbo"])
        assert np.array_equal(other["mu"].draws, post["mu"].draws)


def test_the_bound_is_plotted(post, tmp_path):
    (line,) = post.plot(kind="elbo", path=tmp_path / "elbo.svg").axes[0].lines
    assert np.array_equal(line.get_ydata(), post.diagnostics["elbo"])
    with pytest.raises(ppl.Unsupported, match="no bound"):
        ppl.model("a ~ Bernoulli(0.5)").infer().plot(kind="elbo")


@pytest.mark.parametrize(
    "text, options, warning",
    [
        (
            "plate r in 3, c in 3; var s[r, c]: {-1, 1}; factor s[r, c] * s[r+1, c]; factor s[r, c] * s[r, c+1]",
            {},
            "peaks",
        ),
        ("a ~ Bernoulli(0.3); b ~ Bernoulli(0.6); observe a xor b", {}, "zeros tie cells of `a` and `b`"),
        ("t ~ Gamma(1, 1); m ~ Normal(0, 1); y ~ Normal(m, precision=t); observe y = 3", {"iterations": 2}, "converge"),
    ],
)
def test_a_doubtful_answer_warns(text, options, warning):
    with pytest.warns(ppl.ModelWarning, match=warning):
        post = ppl.model(text).infer(**MEAN_FIELD, **options)
    assert all(np.isfinite(marginal.mean).all() for marginal in post.values())


@pytest.mark.parametrize(
    "lines, error, message",
    [
        ("y ~ Bernoulli(sigmoid(m))", ppl.Unsupported, "not conjugate in `m`"),
        ("y ~ Normal(m * m, 1)", ppl.Unsupported, "not conjugate in `m`"),
        ("y ~ Normal(0, r)", ppl.Unsupported, "not conjugate in `r`"),
        ("y ~ Poisson(r + 1)", ppl.Unsupported, "not conjugate in `r`"),
        ("y: positive ~ Normal(m, 1)", ppl.Unsupported, "not conjugate in `m`"),
        ("y ~ if m > 0 then Poisson(1) else Poisson(2)", ppl.Unsupported, "not conjugate in `m`"),
        ("y ~ Normal(m, 1); observe m > r", ppl.Unsupported, "finite unknowns only, and this one reads `m`"),
        ("n ~ Poisson(r); y ~ Normal(n, 1)", ppl.Unsupported, "`n` is neither"),
        ("s: positive ~ Normal(0, 1); y ~ Normal(s, 1)", ppl.Unsupported, "`s` is neither"),
        ("a ~ Bernoulli(0.5); b ~ Bernoulli(0.5); y = (a == b); observe a != b", ppl.Unsupported, "avoid the zeros"),
        (
            "plate t in 2; x[t] ~ if t then Normal(0, 1) else m; y ~ Normal(sum(x), 1)",
            ppl.Unsupported,
            "which depend on `m`",
        ),
        ("y ~ Uniform(2, 3)", ppl.ImpossibleEvidence, "impossible"),
        ("p ~ Beta(1, 1); y ~ Categorical([p, p])", ppl.ModelError, "sum to 1"),
    ],
)
def test_what_it_cannot_take_is_refused_by_name_and_line(lines, error, message):
    with pytest.raises(error, match=message) as raised:
        ppl.model("m ~ Normal(0, 1); r ~ Gamma(1, 1)\n" + lines).given(y=1).infer(**MEAN_FIELD, starts=1)
    assert "<model>:2:" in str(raised.value)


def test_a_topic_model_takes_memory_in_its_words_and_not_in_its_vocabulary_for_each():
    text = """plate k in 5, v in 2000; theta[d]: simplex[k] ~ Dirichlet(1); phi[k]: simplex[v] ~ Dirichlet(1)
    z[n] ~ Categorical(theta[doc[n]]); word[n] ~ Categorical(phi[z[n]])"""
    topics = ppl.model(text).given(doc=np.arange(2000) // 100, word=np.arange(2000))
    assert topics.explain(method="mean-field").bytes < 100 * 8 * 5 * (2000 + 2000)
    with pytest.raises(ppl.TooLarge, match="mean field needs about"):
        topics.infer(**MEAN_FIELD, memory="1MB")


def test_auto_takes_it_only_past_the_budget_and_if_its_check_passes(mixture, monkeypatch):
    assert "mean field" not in mixture.explain().method
    monkeypatch.setattr(standing_in, "MOST_SAMPLING_WORK", 0)
    monkeypatch.setattr(Laplace, "could_take_over", lambda *_: False)  # it is asked first
    separate = ppl.model(MIXTURE).given(y=np.tile(Y, 2))
    assert separate.infer("mu", seed=0).method == "mean field"

    tangled = ppl.model("t ~ Gamma(9, 1); a[j] ~ Normal(0, 1); y[i] ~ Normal(sum(a), precision=t); plate j in 3")
    with pytest.raises(ppl.TooLarge, match="mean field was tried first, but mean field misses some dependence"):
        tangled.given(y=[1, 2]).infer(seed=0, memory="20kB")
