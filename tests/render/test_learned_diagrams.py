"""Diagrams of learned networks, and of other models with many parameters."""

import pickle

import numpy as np
import pygraphviz
import pytest

import ppl
from ppl.cli import main

TRUTH = """
sex: {"f", "m"} ~ Categorical([0.5, 0.5])
age ~ Normal(0, 1)
height ~ Normal(2 * (sex == "m"), 1)
weight ~ Normal(height + age, 1)
"""
CLASS = {("sex", "height", "--"), ("height", "weight", "->"), ("age", "weight", "->")}


def edges(dot):
    graph = pygraphviz.AGraph(string=dot)
    return {(*edge, "--" if edge.attr["dir"] == "none" else "->") for edge in graph.edges()}


def nodes(diagram):
    return set(map(str, pygraphviz.AGraph(string=diagram.dot).nodes()))


@pytest.fixture(scope="module")
def learned():
    return ppl.learn(ppl.model(TRUTH).sample(500, seed=0))


@pytest.mark.parametrize("view", ["plates", "unrolled", "marginals"])
def test_a_learned_network_is_the_graph_of_its_variables_with_its_open_edges_undirected(learned, view):
    assert learned.undirected == [("sex", "height")]
    assert edges(learned.draw(view=view).dot) == CLASS


def test_the_open_edges_last_through_evidence_pickles_and_files(learned, tmp_path, capsys):
    for model in (learned.given(age=1), pickle.loads(pickle.dumps(learned.given(age=1))), ppl.model(str(learned))):
        assert edges(model.draw().dot) == CLASS
    assert learned.draw()._repr_html_() in learned._repr_markdown_()
    learned.save(tmp_path / "net.ppl")
    assert main(["draw", str(tmp_path / "net.ppl")]) == 0
    assert edges(capsys.readouterr().out) == CLASS


def test_an_intervention_or_another_graph_brings_the_arrows_back(learned):
    edited = ppl.model(str(learned) + "ill ~ Normal(weight, 1)")
    for model in (learned.do(age=1), edited):
        assert ("sex", "height", "->") in edges(model.draw().dot)


def test_a_dynamic_net_has_open_edges_in_each_slice():
    chain = ppl.model(
        "plate t in 20; a[0] ~ Normal(0, 1); a[t] ~ Normal(a[t-1], 1); b[t] ~ Normal(0, 1); c[t] ~ Normal(b[t], 1)"
    )
    dynamic = ppl.learn(chain.sample(40, seed=0), lags=1)
    ((tail, head),) = dynamic.undirected
    assert {(tail, head, "--"), ("a[t-1]", "a[t]", "->")} <= edges(dynamic.draw().dot)
    unrolled = edges(dynamic.given(T=3).draw(view="unrolled").dot)
    assert {(f"{tail[0]}[2]", f"{head[0]}[2]", "--"), ("a[1]", "a[2]", "->")} <= unrolled


def test_a_bootstrap_puts_each_confidence_on_its_edge():
    random = np.random.default_rng(0)
    x = random.normal(size=60)
    model = ppl.learn({"dose (mg)": x, "z[1]": 0.45 * x + random.normal(size=60)}, bootstrap=8)
    (share,) = model.confidence.values()
    graph = pygraphviz.AGraph(string=model.draw().dot)
    assert [(edge.attr["dir"], edge.attr["label"].strip("<> ")) for edge in graph.edges()] == [("none", f"{share:.2f}")]


@pytest.mark.parametrize("word", ["param ", ""])
def test_many_parameters_are_left_out_but_for_those_that_are_shared(word):
    def chain(length):
        lines = [f"{word}w{n} = 0.5; x{n + 1} ~ Normal(w{n} * x{n}, s)" for n in range(length)]
        return ppl.model("\n".join(["param s: positive = 1; x0 ~ Normal(0, 1)", *lines])).draw()

    assert nodes(chain(2)) == {"s", "w0", "w1", "x0", "x1", "x2"}
    assert nodes(chain(13)) == {"s", *(f"x{n}" for n in range(14))}
    assert "13 parameters are not drawn" in chain(13).dot
