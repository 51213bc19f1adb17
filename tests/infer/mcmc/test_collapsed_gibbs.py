"""Collapsed Gibbs sampling, against exact answers on models that are small enough to enumerate."""

import itertools
import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import special

import ppl
from ppl.infer.diagnostics import diagnose
from ppl.infer.mcmc.collapsed.census import take_census
from ppl.infer.mcmc.collapsed.kernels.urns import NOT_PLAIN
from ppl.infer.mcmc.collapsed.optima import drifting
from ppl.infer.mcmc.collapsed.sampler import collapsed_for

COLLAPSED = "collapsed Gibbs sampling"
TABLES = "theta[d]: simplex[k] ~ Dirichlet(alpha); phi[k]: simplex[v] ~ Dirichlet(beta[k])\n"
TOPICS = TABLES + "z[n] ~ Categorical(theta[doc[n]]); word[n] ~ Categorical(phi[z[n]])"
#: Uneven priors tell the topics apart, so that the sampler's answer is the exact one.
PRIORS = {"alpha": [1.5, 0.8], "beta": [[2, 1, 0.5], [0.5, 1, 2]]}
CORPUS = {"doc": [0, 0, 0, 1, 1, 1, 1], "word": [0, 0, 1, 2, 2, 1, 0]}
SHORT = {"method": "gibbs", "chains": 2, "warmup": 50, "draws": 1000, "seed": 0}
NAN = np.nan


def assert_agrees(marginal, mean):
    """Within five standard errors. A cell that no draw moved may still have a small chance."""
    error = np.abs(marginal.mean - mean)
    assert np.array_equal(np.isnan(error), np.isnan(mean))
    assert np.all(np.nan_to_num(error) <= 5 * np.nan_to_num(marginal.mcse) + 2e-3)
    assert np.nanmax(marginal.mcse) < 0.06


def enumerated(doc, word, alpha, beta):
    """The means of z, theta and phi in LDA, by a sum over all the labels."""
    topics, types = np.shape(beta)
    labels = np.array(list(itertools.product(range(topics), repeat=len(doc))))
    marks = np.eye(topics)[labels]
    thetas = alpha + np.einsum("nd,znk->zdk", np.eye(max(doc) + 1)[doc], marks)
    phis = beta + np.einsum("nv,znk->zkv", np.eye(types)[word], marks)
    weights = special.softmax(
        sum((special.gammaln(x).sum(-1) - special.gammaln(x.sum(-1))).sum(-1) for x in (thetas, phis))
    )
    theta, phi = (np.tensordot(weights, x / x.sum(-1, keepdims=True), 1) for x in (thetas, phis))
    return {"z": weights @ labels, "theta": theta, "phi": phi}


def share_of_plain_sites(model):
    sites = collapsed_for(model._state.problem(4e9))[1].sites
    return np.mean(sites.first_slots != NOT_PLAIN)


@pytest.mark.parametrize("topics", [2, 5, 9])
def test_lda_agrees_with_enumeration(topics):
    """Five and nine topics leave a vector of four part full."""
    rng = np.random.default_rng(topics)
    data = {"doc": [0, 0, 1, 1], "word": [0, 1, 1, 2]}
    data |= {"alpha": rng.uniform(0.2, 2, topics), "beta": rng.uniform(0.2, 2, (topics, 3))}
    model = ppl.model(TOPICS).given(data)
    assert share_of_plain_sites(model) == 1
    post = model.infer(**SHORT | {"draws": 3000})
    assert post.method == COLLAPSED
    exact = enumerated(**data)
    assert np.all(np.abs(post["z"].mean - exact["z"]) < 5 * post["z"].mcse)
    assert_agrees(post["theta"], exact["theta"])
    assert_agrees(post["phi"], exact["phi"])


WRITINGS = {
    "ragged": (
        "z[d, n] ~ Categorical(theta[d]); w[d, n] ~ Categorical(phi[z[d, n]])",
        {"w": [[0, 0, 1], [2, 2, 1, 0]]},
    ),
    "missing cells": (
        "z[d, n] ~ Categorical(theta[d]); w[d, n] ~ Categorical(phi[z[d, n]])",
        {"w": np.array([[0, NAN, 0, 1], [2, 2, 1, 0]])},
    ),
    "where": (
        "z[d, n] ~ Categorical(theta[d]) where n < size[d]; w[d, n] ~ Categorical(phi[z[d, n]]) where n < size[d]",
        {"w": np.array([[0, 0, 1, NAN], [2, 2, 1, 0]]), "size": [3, 4]},
    ),
    "named values": (
        "own[n] = theta[doc[n]]; z[n] ~ Categorical(own[n]); row[n] = phi[z[n]]; word[n] ~ Categorical(row[n])",
        CORPUS,
    ),
    "a choice": (
        "z[n] ~ Categorical(theta[doc[n]]); word[n] ~ Categorical(if z[n] == 0 then phi[0] else phi[1])",
        CORPUS,
    ),
    "summed by hand": ("word[n] ~ Categorical(theta[doc[n]] . phi)", CORPUS),
    "counts": ("x[d] ~ Multinomial(size[d], theta[d] . phi)", {"x": [[2, 1, 0], [1, 1, 2]], "size": [3, 4]}),
}


@pytest.mark.parametrize("writing", WRITINGS)
def test_lda_however_it_is_written(writing):
    text, data = WRITINGS[writing]
    post = ppl.model(TABLES + text).given(**PRIORS, **data).infer(**SHORT)
    assert post.method == COLLAPSED
    exact = enumerated(**CORPUS, **PRIORS)
    assert_agrees(post["theta"], exact["theta"])
    assert_agrees(post["phi"], exact["phi"])


OTHERS = {
    "latent classes": (
        "plate k in 2; w: simplex[k] ~ Dirichlet([2, 1]); p[k, j] ~ Beta(1 + 2 * k, 2); z[i] ~ Categorical(w)"
        "; x[i, j] ~ Bernoulli(p[z[i], j])",
        {"x": [[1, 1, 0], [1, NAN, 1], [0, 0, 1], [0, 0, 0]]},
    ),
    "naive Bayes, whose words share a row": (
        "q ~ Beta(2, 1); phi[k]: simplex[v] ~ Dirichlet(beta[k]); z[d] ~ Bernoulli(q)"
        "; word[n] ~ Categorical(phi[z[doc[n]]])",
        {"beta": PRIORS["beta"], "doc": [0, 0, 0, 1, 1, 2, 2, 2], "word": [0, 0, 0, 2, 1, 0, 2, 2], "z": [NAN, 1, NAN]},
    ),
    "many trials": (
        "a ~ Beta(2, 3); b ~ Beta(3, 2); z[i] ~ Bernoulli(0.4); y[i] ~ Binomial(n[i], if z[i] then a else 1 - b)",
        {"y": [3, 9, 1, 6], "n": [12, 20, 3, 15]},
    ),
    "a hidden Markov model": (
        "plate k in 2; A[k]: simplex[k] ~ Dirichlet([2, 0.7]); phi[k]: simplex[v] ~ Dirichlet(beta[k])"
        "; z[0] ~ Categorical([0.3, 0.7]); z[t] ~ Categorical(A[z[t-1]]); y[t] ~ Categorical(phi[z[t]])",
        {"beta": PRIORS["beta"], "y": [0, 0, 2, NAN, 2, 1]},
    ),
    "authors": (
        TABLES + "x[n] ~ Categorical(share[doc[n]]); z[n] ~ Categorical(theta[x[n]]); word[n] ~ Categorical(phi[z[n]])",
        PRIORS | {"share": [[0.5, 0.5, 0], [0, 0.2, 0.8]], "doc": [0, 0, 1, 1], "word": [0, 0, 2, 1]},
    ),
    "blocks, in which a cell meets itself": (
        "plate k in 2, l in 2; p[k, l] ~ Beta(1 + k, 1 + 2 * l); z[i] ~ Bernoulli(0.4)"
        "; link[e] ~ Bernoulli(p[z[a[e]], z[b[e]]])",
        {"a": [0, 0, 1, 2, 2], "b": [1, 2, 1, 0, 1], "link": [1, 0, 1, 0, 1]},
    ),
    "other evidence, and labels from 1": (
        "plate k in 1..3; w: simplex[k] ~ Dirichlet(0.7); z[i] ~ Categorical(w); y[i] ~ Normal(z[i], 1)"
        "; observe factor 0.8 * (z[0] == z[1]); observe z[2] != 2",
        {"y": [0.5, 2.2, 2.0]},
    ),
    "a hidden count of successes": ("p ~ Beta(2, 2); z[i] ~ Binomial(3, p); y[i] ~ Normal(z[i], 1)", {"y": [0.1, 2.5]}),
    "cases": ("p ~ Beta(1, 2); a ~ Bernoulli(p); z ~ Bernoulli(p); y ~ Normal(a + z, 1)", None),
}


@pytest.mark.filterwarnings("ignore:each case has its own")
@pytest.mark.parametrize("kind", OTHERS)
def test_other_models_agree_with_closed_forms(kind):
    text, data = OTHERS[kind]
    model = ppl.model(text).given(data) if data else ppl.model(text).cases({"y": [0.0, 2.0]})
    post = model.infer(**SHORT)
    assert post.method == COLLAPSED
    exact = model.infer(method="exact")
    for name in exact:
        assert_agrees(post[name], exact[name].mean)


@pytest.mark.parametrize(
    "text",
    [
        "a ~ Gamma(2, 1); p ~ Beta(a, 1); z[i] ~ Bernoulli(p); y[i] ~ Normal(z[i], 1)",
        "m ~ Normal(0, 1); p ~ Beta(1, 1); z[i] ~ Bernoulli(p); y[i] ~ Normal(m * z[i], 1)",
        "p ~ Beta(1, 1); z[i] ~ Bernoulli(p / 2); y[i] ~ Normal(z[i], 1)",
        "p ~ Beta(1, 1); z[i] ~ Bernoulli(p); y[i] ~ Normal(z[i], 1); observe z[0] != z[1]",
        "p ~ Beta(1, 1); z[i] ~ Bernoulli(p); y[i] ~ Normal(sum(z), 1)",
    ],
)
def test_what_cannot_be_collapsed_goes_to_plain_gibbs_sampling(text):
    assert ppl.model(text).given(y=[0.1, 2.5]).explain(method="gibbs").method == "Gibbs sampling"


def test_latent_classes_take_the_quick_update():
    text, data = OTHERS["latent classes"]
    assert share_of_plain_sites(ppl.model(text).given(data)) == 1


def test_counts_that_miss_their_total_are_not_sampled():
    model = ppl.model(TABLES + WRITINGS["counts"][0]).given(**PRIORS, x=[[2, 1, 0], [1, 1, 2]], size=[3, 5])
    with pytest.raises(ppl.Error):
        model.infer(**SHORT)


def test_impossible_evidence_names_its_cell():
    model = ppl.model("p ~ Beta(1, 1); z[i] ~ Bernoulli(p); y[i] ~ Bernoulli(z[i]); x[i] ~ Bernoulli(z[i])")
    with pytest.raises(ppl.ImpossibleEvidence, match=r"`z\[1\]`"):
        model.given(y=[0, 1], x=[0, 0]).infer(**SHORT)


FROZEN = {
    "doc": [0] * 5 + [1] * 5,
    "word": [0] * 5 + [1] * 5,
    "alpha": [2e-3, 1e-3],
    "beta": [[1e-3, 3e-3], [2e-3, 1e-3]],
}
CLASSES = "plate k in 2; w: simplex[k] ~ Dirichlet(alpha); p[k, j] ~ Beta(1, 1); z[i] ~ Categorical(w)\n"
CLASSES += "x[i, j] ~ Bernoulli(p[z[i], j])"


def test_tempering_weighs_optima_that_no_census_lists(monkeypatch):
    def fruitless(model, rng):
        return take_census(model, rng)._replace(has_relabellings=False, is_complete=False)

    monkeypatch.setattr("ppl.infer.mcmc.collapsed.sampler.take_census", fruitless)
    post = ppl.model(TOPICS).given(FROZEN).infer(**SHORT | {"chains": 4})
    assert post.diagnostics["temperatures"] > 1
    assert_agrees(post["z"], enumerated(**FROZEN)["z"])


def test_jumps_weigh_the_two_orders_of_a_wide_table():
    """No row ever changes its class, and the orders differ only in the chance of their sizes under the prior."""
    x = np.repeat(np.kron(np.eye(2, dtype=int), [1] * 20), [25, 15], axis=0)
    post = ppl.model(CLASSES).given(x=x, alpha=[5, 1]).infer(**SHORT | {"chains": 1})
    assert "temperatures" not in post.diagnostics
    assert_agrees(post["w"], np.array([[30, 20], [16, 26]]) / 46 @ special.softmax(special.betaln([30, 20], [16, 26])))


def test_jumps_weigh_the_ways_to_share_three_kinds_of_row_between_two_classes():
    sizes = np.array([12, 12, 13])
    kinds = np.kron(np.eye(3, dtype=int), [1] * 5)
    post = ppl.model(CLASSES).given(x=np.repeat(kinds, sizes, axis=0), alpha=[1, 1]).infer(**SHORT)
    assert "temperatures" not in post.diagnostics

    # The sum is over how many rows of each kind are in the first class.
    firsts = np.array(list(np.ndindex(*sizes + 1)))
    logs = np.log(special.comb(sizes, firsts)).sum(axis=1) + special.betaln(1 + firsts.sum(1), 38 - firsts.sum(1))
    for rows in (firsts, sizes - firsts):
        logs += special.betaln(1 + rows @ kinds, 1 + rows @ (1 - kinds)).sum(axis=1)
    shares = firsts / sizes
    chance = special.softmax(logs) @ (shares[:, 0] * shares[:, 1] + (1 - shares[:, 0]) * (1 - shares[:, 1]))
    are_together = post["z"].draws[..., 0] == post["z"].draws[..., 12]
    assert abs(are_together.mean() - chance) < 5 * diagnose(are_together[..., None] * 1.0).mcse[0]


def corpus_of_themes(themes, topics):
    """Each document has the four words of one theme."""
    doc = np.repeat(np.arange(8 * themes), 20)
    word = 4 * (doc % themes) + np.arange(len(doc)) % 4
    text = TOPICS.replace("alpha", "0.1").replace("beta[k]", "0.1")
    return ppl.model(f"plate k in {topics}, v in {4 * themes}\n{text}").given(doc=doc, word=word)


def test_a_large_model_with_one_optimum_has_no_warning():
    post = corpus_of_themes(2, 2).infer(**SHORT | {"warmup": 200, "draws": 300})
    assert post.diagnostics["starts_elsewhere"] == 0
    assert np.allclose(post["phi"].mean, np.kron(np.eye(2), [0.25] * 4), atol=0.01)


def test_one_of_several_optima_is_described_and_said_to_be():
    """Two topics must share out four themes, and there are three ways to do so evenly."""
    with pytest.warns(ppl.ModelWarning, match="describe one local optimum, the best found from 8 starts"):
        post = corpus_of_themes(4, 2).infer(**SHORT | {"chains": 4, "warmup": 200, "draws": 300})
    by_theme = post["phi"].mean.reshape(2, 4, 4).sum(axis=-1)
    assert np.allclose(np.sort(by_theme), [0, 0, 0.5, 0.5], atol=0.02)


def test_a_seed_gives_one_result_which_can_be_kept(monkeypatch):
    model = ppl.model(TABLES + WRITINGS["counts"][0]).given(**PRIORS, **WRITINGS["counts"][1])
    post = model.infer(**SHORT)
    monkeypatch.setenv("PPL_THREADS", "1")
    again = pickle.loads(pickle.dumps(model.infer(**SHORT)))
    assert np.array_equal(post["theta"].draws, again["theta"].draws)


@pytest.mark.slow
def test_auto_collapses_few_tables_only_if_their_data_is_too_much_for_nuts():
    model = ppl.model(OTHERS["latent classes"][0])
    rows = np.random.default_rng(0).integers(2, size=(2000, 50))
    assert model.given(x=rows[:100]).explain().method == "NUTS"
    assert model.given(x=rows).explain().method == COLLAPSED


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:these answers describe one local optimum")
def test_the_topics_of_the_news_can_be_named(reference):
    table = pd.read_csv(reference / "tables" / "news100.csv.gz").drop(columns="group")
    doc, word = np.nonzero(table.to_numpy())
    text = TOPICS.replace("alpha", "0.1").replace("beta[k]", "0.1")
    post = ppl.model(f"plate k in 8\n{text}").given(doc=doc, word=list(table.columns[word])).infer("phi", seed=0)
    words = np.array(post["phi"].coords["v"])
    topics = [set(words[np.argsort(-shares)[:10]]) for shares in post["phi"].mean]
    for theme in ({"god", "jesus", "bible"}, {"team", "hockey", "baseball"}, {"space", "nasa"}, {"windows", "dos"}):
        assert any(theme <= topic for topic in topics)


@pytest.mark.parametrize(("moved", "is_rejected"), [(0.04, False), (0.4, True)])
def test_chains_may_drift_only_while_they_have_the_same_components(moved, is_rejected):
    tables = collapsed_for(ppl.model(TOPICS).given(PRIORS | CORPUS)._state.problem(4e9))[1].tables
    phi = np.repeat([[0.5, 0.5, 0], [0.5, 0.5 - moved, moved]], 2 * 10, axis=0).reshape(20, 2, 3)
    assert (drifting(tables, {"phi": phi}, chains=2) is None) == is_rejected
