"""Diagrams, read back from their DOT and SVG."""

import functools
import itertools
import json
import sys
from xml.etree import ElementTree

import pygraphviz
import pytest
from conftest import ROOT
from generator import RandomModel

import ppl
from ppl.cli import main
from ppl.render.diagrams.painting import SHADE

SVG = "{http://www.w3.org/2000/svg}"
SPRINKLER = ROOT / "examples" / "sprinkler.ppl"
HMM = "z[0] ~ Categorical(start); z[t] ~ Categorical(A[z[t-1]]); x[t] ~ Categorical(B[z[t]])"
CHAIN_GRAPH = """
a ~ Bernoulli(0.3); b ~ Bernoulli(0.4); var c: bool; var d: bool
factor a * c; factor b * d; factor c == d
"""
#: Each model, what is in each of its plates, and its arrows.
TEXTBOOK = {
    "regression": (
        "w[j] ~ Normal(0, 1); s ~ Gamma(1, 1); m[i] = w . x[i]; y[i] ~ Normal(m[i], s)",
        {"j": "w", "i": "mxy"},
        "wm xm my sy",
    ),
    "naive Bayes": (
        "param p: simplex[k]; param h[j, k]: unit; y[i] ~ Categorical(p); x[i, j] ~ Bernoulli(h[j, y[i]])",
        {"i": "xy", "j": "hx", "k": "h"},
        "py yx hx",
    ),
    "mixture": (
        "p ~ Dirichlet(a); m[k] ~ Normal(0, 9); z[i] ~ Categorical(p); x[i] ~ Normal(m[z[i]], 1)",
        {"k": "m", "i": "xz"},
        "ap pz zx mx",
    ),
    "LDA": (
        (ROOT / "docs" / "topics.ppl").read_text().replace("theta", "h").replace("phi", "f"),
        {"d": "hwz", "n": "wz", "k": "f"},
        ["hz", "zw", "fw", ("alpha", "h"), ("beta", "f")],
    ),
    "crossed": (
        "a[s] ~ Normal(0, 1); d[q] ~ Normal(0, 1); c[s, q] ~ Bernoulli(sigmoid(a[s] - d[q]))",
        {"s": "ac", "q": "cd"},
        "ac dc",
    ),
}


@functools.cache
def graph_of(diagram):
    """Kept, since nodes and edges lose their attributes once their graph is freed."""
    return pygraphviz.AGraph(string=diagram.dot)


def edges(diagram):
    """The arrows as pairs, and the other edges as sets."""
    return {frozenset(x) if x.attr["dir"] == "none" else tuple(x) for x in graph_of(diagram).edges()}


def pairs(text):
    return {frozenset(pair) for pair in text.split()}


def groups(diagram, kind):
    return [x for x in ElementTree.fromstring(diagram.svg).iter(SVG + "g") if x.get("class") == kind]


def words(element):
    return ["".join(text.itertext()) for text in element.iter(SVG + "text")]


def extent(element):
    """The corners of the box round the first outline that an SVG group draws."""
    outline = next(x for x in element if x.tag in (SVG + "ellipse", SVG + "polygon", SVG + "path"))
    if outline.tag == SVG + "ellipse":
        x, y, across, down = (float(outline.get(key)) for key in ("cx", "cy", "rx", "ry"))
        return x - across, y - down, x + across, y + down
    points = (outline.get("points") or outline.get("d")[1:].replace("C", " ")).split()
    xs, ys = zip(*(map(float, point.split(",")) for point in points), strict=True)
    return min(xs), min(ys), max(xs), max(ys)


def boxes(diagram):
    outlined = [node for node in groups(diagram, "node") if not "".join(words(node)).startswith("·")]
    return {node.findtext(SVG + "title"): extent(node) for node in outlined}


def overlap(a, b):
    return a[0] < b[2] and b[0] < a[2] and a[1] < b[3] and b[1] < a[3]


def holds(outer, inner):
    return outer[0] < inner[0] and outer[1] < inner[1] and inner[2] < outer[2] and inner[3] < outer[3]


@pytest.mark.parametrize("name", TEXTBOOK)
def test_a_plate_holds_its_members_and_touches_nothing_else(name):
    text, members, arrows = TEXTBOOK[name]
    diagram = ppl.model(text).draw()
    nodes, plates = boxes(diagram), [(words(x)[0], extent(x)) for x in groups(diagram, "cluster")]
    assert sorted(index for index, _ in plates) == sorted(members)
    for index, plate in plates:
        assert {node for node, box in nodes.items() if holds(plate, box)} == set(members[index])
        assert {node for node, box in nodes.items() if overlap(plate, box)} == set(members[index])
    assert not any(overlap(a, b) for a, b in itertools.combinations(nodes.values(), 2))
    assert edges(diagram) == set(map(tuple, arrows.split() if isinstance(arrows, str) else arrows))


def test_each_kind_of_node_has_its_look():
    model = ppl.model("param s = 1; z[i] ~ Normal(0, s); m[i] = z[i] * x[i]; y[i] ~ Normal(m[i], 1)")

    def looks(model, **options):
        nodes = graph_of(model.draw(**options)).nodes()
        return {x: (x.attr["shape"] or "", x.attr["peripheries"] or "", x.attr["fillcolor"]) for x in nodes}

    plain = {"s": ("box", "", "white"), "x": ("box", "", SHADE), "m": ("", "2", "white"), "z": ("", "", "white")}
    assert looks(model) == plain | {"y": ("", "", "white")}
    assert looks(model, observed="y") == looks(model.given(y=[1, 2])) == plain | {"y": ("", "", SHADE)}
    assert looks(model.given({"y[0]": 1}))["y"][2] == f"{SHADE};0.5:white"


@pytest.mark.parametrize("text, z", [(HMM, "z"), ("x ~ HMM(start, A, B)", "x.state")])
def test_a_dynamic_net_has_two_slices(text, z):
    diagram = ppl.model(text).draw()
    before, now, at = f"{z}[t-1]", f"{z}[t]", boxes(diagram)
    assert {(before, now), (before, "x[t-1]"), (now, "x[t]"), ("A", now), ("B", "x[t]")} <= edges(diagram)
    assert ("start", now) not in edges(diagram) and not groups(diagram, "cluster")
    assert at[before][2] < at[now][0] and at[before][1] == at[now][1] < at["x[t]"][1]


def test_an_intervention_cuts_the_arrows_into_its_variable():
    model = ppl.load(SPRINKLER).do(sprinkler=1)
    for view in ("plates", "unrolled"):
        assert edges(model.draw(view=view)) == {("rain", "grass"), ("sprinkler", "grass")}


@pytest.mark.parametrize("seed", range(8))
def test_the_plate_diagram_has_every_dependence_of_the_unrolled_graph(seed):
    random = RandomModel(seed, steps=3 if seed % 2 else None)
    model = ppl.model(random.text)
    graph = model.given(random.inputs).graph()
    drawn = {tuple(end.partition("[")[0] for end in edge) for edge in graph_of(model.draw()).edges()}
    assert graph and {tuple(graph.nodes[end]["name"] for end in edge) for edge in graph.edges} <= drawn


def test_the_views_of_a_chain_graph():
    model = ppl.model(CHAIN_GRAPH)
    unrolled = model.draw(view="unrolled")
    assert edges(unrolled) == {("a", "c"), ("b", "d"), frozenset("cd")}
    assert boxes(unrolled)["a"][1] < boxes(unrolled)["c"][1] == boxes(unrolled)["d"][1]
    moral = model.draw(view="moral")
    assert edges(moral) == pairs("ac bd cd ab")
    assert {frozenset(x) for x in graph_of(moral).edges() if x.attr["style"] == "dashed"} == pairs("ab")
    factors = graph_of(model.draw(view="factors"))
    scopes = {frozenset(factors.neighbors(node)) for node in factors.nodes() if node.startswith("factor")}
    assert scopes >= pairs("a b ac bd cd")


def factor_names(model):
    nodes = groups(model.draw(view="factors"), "node")
    return ["".join(words(x)) for x in nodes if x.findtext(SVG + "title").startswith("factor")]


@pytest.mark.parametrize(
    "text",
    [
        "var b: 2; var a: 3; var c: 2; factor a * b; factor c * b; factor a * c; factor a",
        "a ~ Bernoulli(0.2); b ~ Bernoulli(0.1 + a / 2); c ~ Bernoulli((1 + a + b) / 4); observe c = 1",
        "var a: 2; var b: 2; var c: 2; factor a * b + b * c",
        "plate i in 3; x[i] ~ Bernoulli(0.5); z ~ DiscreteUniform(0..2); y ~ Bernoulli(0.1 + x[z] / 2); observe z = 1",
        'plate g in {"u v", "w"}; m ~ Bernoulli(0.5); x[g] ~ Bernoulli(0.2 + m / 2)',
        "plate i in 5; x[i] ~ Bernoulli(0.3); observe sum(x) % 2 == 0; c = x[0] or x[1]; y ~ Bernoulli(0.1 + c / 2)",
        "a ~ Bernoulli(0.5); b ~ Bernoulli(0.5); p = sigmoid(a - 0.3 * b); y ~ Bernoulli(p)",
    ],
)
def test_factors_have_the_names_that_messages_give_them(text):
    model = ppl.model(text)
    sweeps = []
    model.infer(*(name for name in model.infer() if name != "p"), method="bp", watch=sweeps.append)
    senders = {sender for sender, _ in sweeps[-1].messages if sender.startswith("f(")}
    assert senders and {name for name in factor_names(model) if ", " in name} == senders


@pytest.mark.parametrize("seed", [2, 8, 13, 39, 41])
def test_each_factor_that_sends_messages_in_a_random_model_is_drawn_by_its_name(seed):
    random = RandomModel(seed, steps=3 if seed % 2 else None)
    model = ppl.model(random.text).given(random.inputs)
    sweeps = []
    model.infer(method="bp", watch=sweeps.append)
    senders = {sender for sender, _ in sweeps[-1].messages if sender.startswith("f(")}
    assert senders and senders <= set(factor_names(model))


def test_factors_of_continuous_variables_are_named_for_their_unknowns():
    model = ppl.model("a ~ Normal(0, 1); b ~ Normal(a, 1); c ~ Normal(b, 1)").given(c=1)
    assert sorted(factor_names(model)) == ["f(a)", "f(a, b)", "f(b)"]
    assert sorted(factor_names(model.given(a=0, b=0))) == ["f(a)", "f(a, b)", "f(b, c)"]


def test_the_likeliest_of_many_labels_come_first_in_a_node():
    labels = json.dumps([f"w{n}" for n in range(20)])[1:-1]
    diagram = (
        ppl.model(f"word: {{{labels}}} ~ Categorical(p)").given(p=[n / 190 for n in range(20)]).draw(view="marginals")
    )
    (node,) = groups(diagram, "node")
    assert words(node)[1::2] == [*(f"w{n}" for n in range(19, 11, -1)), "12 more"]


def test_a_junction_tree_shows_its_separators():
    diagram = ppl.model("a ~ Bernoulli(0.5); b ~ Bernoulli(a / 2); c ~ Bernoulli(b / 2)").draw(view="cliques")
    assert sorted("".join(words(x)).replace(" ", "").replace("\xa0", "") for x in groups(diagram, "node")) == [
        "a,b",
        "b,c",
    ]
    assert ["".join(words(x)).strip() for x in groups(diagram, "edge")] == ["b"]


def test_a_grid_is_drawn_as_a_grid():
    model = ppl.model("plate r in 2, c in 3; var s[r, c]: 2; factor s[r, c] * s[r+1, c]; factor s[r, c] * s[r, c+1]")
    diagram = model.draw(view="unrolled")
    at = boxes(diagram)
    assert len(edges(diagram)) == 7 and all(isinstance(edge, frozenset) for edge in edges(diagram))
    assert [len({box[axis] for box in at.values()}) for axis in (0, 1)] == [3, 2]
    assert {"s[r+1, c]", "s[r, c+1]", "s"} <= boxes(model.draw()).keys()


def test_marginals_are_written_in_their_nodes():
    model = ppl.load(SPRINKLER).given(grass=1)
    diagram = model.draw(view="marginals")
    nodes = {words(x)[0]: words(x)[1:] for x in groups(diagram, "node")}
    assert nodes["rain"] == ["0", "0.642", "1", "0.358"] and nodes["grass"] == ["1", "1.000"]
    assert "junction tree, exact" in diagram.svg and model.infer().draw().dot == diagram.dot


@pytest.mark.parametrize("odd", ["<b>x</b> &amp; ]]>", 'say "a" -- b', r"\N \n \G %1 a" + "\\", "$5 {a|b} é 雨"])
def test_names_and_labels_stay_text(odd):
    label = json.dumps(odd, ensure_ascii=False)
    model = ppl.model(
        f'plate i in {{{label}}}; `{odd}`: {{{label}, "b"}} ~ Categorical([0.5, 0.5]); y[i] ~ Bernoulli(1)'
    )
    for view in ("plates", "unrolled", "factors", "moral", "cliques", "marginals"):
        root = ElementTree.fromstring(model.draw(view=view).svg)
        tags = {x.tag.removeprefix(SVG) for x in root.iter()}
        assert tags <= {"svg", "g", "title", "text", "tspan", "polygon", "ellipse", "path", "polyline"}
        in_factors = 2 + label.count(odd) + 1  # A factor's name has the label in quotes.
        assert "".join(words(root)).count(odd) == {"plates": 1, "marginals": 3, "factors": in_factors}.get(view, 2)


@pytest.mark.parametrize("name, start", [("svg", b"<svg"), ("PNG", b"\x89PNG"), ("pdf", b"%PDF"), ("dot", b"digraph")])
def test_the_command_writes_each_format(name, start, tmp_path, capfd):
    assert main(["draw", str(SPRINKLER), "-o", str(path := tmp_path / f"lawn.{name}")]) == 0
    assert path.read_bytes().startswith(start) and capfd.readouterr() == ("", "")


def test_the_command_prints_dot(capsys):
    assert main(["draw", str(SPRINKLER), "--view", "moral", "--observed", "grass"]) == 0
    assert capsys.readouterr().out == ppl.load(SPRINKLER).draw(view="moral", observed="grass").dot


@pytest.mark.parametrize(
    "options, message",
    [
        ({"view": "morale"}, "did you mean `moral`"),
        ({"path": "moral"}, 'write `view="moral"`'),
        ({"path": "a.jpg"}, "ends in .svg"),
        ({"observed": "strat"}, "did you mean `start`"),
        ({"view": "unrolled"}, '"plates" needs no data'),
        ({"path": "no/such/folder.svg"}, "cannot write"),
    ],
)
def test_a_mistake_is_named(options, message):
    with pytest.raises(ppl.Error, match=message):
        ppl.model(HMM).draw(**options)


def test_a_large_model_has_only_its_plate_diagram():
    model = ppl.model("plate i in 1000000; x[i] ~ Bernoulli(0.5)")
    assert list(boxes(model.draw())) == ["x"]
    with pytest.raises(ppl.TooLarge, match="1,000,000 nodes"):
        model.draw(view="unrolled")


def test_without_graphviz_the_install_line_is_given(monkeypatch):
    ppl.render.diagrams.painting._graphviz.cache_clear()
    monkeypatch.setitem(sys.modules, "pygraphviz", None)
    with pytest.raises(ppl.Unsupported, match=r"pip install .*\[draw\]"):
        ppl.model(HMM).draw()
    assert all(part in ppl.model(HMM)._repr_markdown_() for part in (r"\sim", "[draw]"))
