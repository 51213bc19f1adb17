"""A wide graph is refused from a part of it, and a narrow one never is."""

import math

import networkx as nx
import numpy as np
import pytest
from conftest import force
from differential import Trial

import ppl
from ppl.infer.elimination.lowering import stages, unrolling, width
from ppl.infer.elimination.strategies import STRATEGIES
from ppl.infer.gaussian.kernels import superlu

LISTED = "plate i in N; var s[i]: {-1, 1}; factor 0.2 * s[a[e]] * s[b[e]]"
DIRECTED = """plate r in N, c in N; s[r, c] ~ Bernoulli(0.5) where r == 0 or c == 0
s[r, c] ~ Bernoulli(0.2 + 0.3 * s[r-1, c] + 0.3 * s[r, c-1]) where r > 0 and c > 0"""
GAUSSIAN = """plate r in N, c in N; var s[r, c]: real
factor -(s[r, c] - s[r+1, c])^2; factor -(s[r, c] - s[r, c+1])^2; factor -s[r, c]^2"""
WIDE = {
    "grid": "plate r in 1000, c in 1000; var s[r, c]: {-1, 1}\n"
    + "factor s[r, c] * s[r+1, c]; factor s[r, c] * s[r, c+1]",
    "directed grid": DIRECTED.replace(" N", " 1000"),
    "cube": "plate r in 100, c in 100, d in 100; var s[r, c, d]: {-1, 1}\n"
    + "".join(f"factor s[r, c, d] * s[{x}]\n" for x in ("r+1, c, d", "r, c+1, d", "r, c, d+1")),
    "complete": "plate i in 2000; var s[i]: {-1, 1}; factor s[i] * s[j] where i < j",
    "bipartite": "plate i in 1000, j in 1000; var s[i]: {0, 1}; var h[j]: {0, 1}; factor s[i] * h[j] * sin(i * j)",
    "factorial": """plate t in 500, k in 500; s[0, k] ~ Bernoulli(0.5); s[t, k] ~ Bernoulli(0.2 + s[t-1, k] / 2)
                    y[t] ~ Normal(sum(s[t]), 1); observe y[t] = 3""",
}


def listed(a, b, count):
    return ppl.model(LISTED).given(a=a, b=b, N=count)


def grid_edges(side):
    cells = np.arange(side * side).reshape(side, side)
    return np.append(cells[1:], cells[:, 1:]), np.append(cells[:-1], cells[:, :-1]), side * side


@pytest.mark.parametrize("text", WIDE.values(), ids=WIDE)
def test_a_wide_model_is_refused_without_unrolling_all_of_it(text, monkeypatch):
    tables, blocks = [], unrolling.Unrolling.blocks

    def counted(*args):
        found = list(blocks(*args))
        tables.append(sum(len(block.slots) for block in found))
        return found

    monkeypatch.setattr(unrolling.Unrolling, "blocks", counted)
    with pytest.raises(ppl.TooLarge, match="too wide for exact inference|more memory than any machine has"):
        ppl.model(text).infer("s", method="exact")
    assert 0 < max(tables) < 50_000


@pytest.mark.parametrize("kind", ["grid", "grid with a hub", "random"])
def test_a_wide_list_of_edges_is_refused_without_a_search_of_all_of_it(kind, monkeypatch):
    rng, (a, b, count) = np.random.default_rng(0), grid_edges(250)
    if kind == "grid with a hub":
        a, b, count = np.append(a, np.arange(count)), np.append(b, np.full(count, count)), count + 1
    elif kind == "random":
        b = (a + rng.integers(1, count, len(a))) % count
    order = rng.permutation(len(a))  # so that any few thousand are a forest
    monkeypatch.setattr(stages, "contract", None)
    with pytest.raises(ppl.TooLarge, match="the graph of `s` is too wide"):
        listed(a[order], b[order], count).infer(method="exact")


def test_observed_cells_do_not_count():
    rows, columns = np.indices((120, 120))
    walls = np.where((rows % 2 == 0) | (columns % 2 == 0), 1.0, np.nan).ravel()
    posterior = listed(*grid_edges(120)).given(s=walls).infer(method="exact")
    assert posterior["s"].mean[121] == pytest.approx(math.tanh(0.8))


def test_pruned_cells_do_not_count():
    assert ppl.model(DIRECTED).given(N=300).query("P(s[2, 2] = 1)", method="exact") == pytest.approx(0.5)


@pytest.mark.parametrize("seed", range(5))
def test_a_minor_is_never_wider_than_its_graph(seed):
    """Each variable joins a clique of three earlier ones, which makes the width three."""
    rng, graph, cliques = np.random.default_rng(seed), nx.complete_graph(3), [(0, 1, 2)]
    for new in range(3, 600):
        a, b, c = cliques[rng.integers(max(0, len(cliques) - 3**seed), len(cliques))]
        graph.add_edges_from([(new, a), (new, b), (new, c)])
        cliques += [(a, b, new), (a, c, new), (b, c, new)]
    sizes = rng.integers(2, 5, 600).astype(float)
    minor = width._contracted(width._Minor(sizes, np.array(graph.edges).T), 100, rng)
    assert 50 < len(np.unique(minor.edges)) <= 100 and (minor.edges[0] < minor.edges[1]).all()
    assert nx.approximation.treewidth_min_fill_in(nx.Graph(minor.edges.T.tolist()))[0] <= 3
    assert minor.sizes.mean() < sizes.mean()


@pytest.mark.slow
def test_a_corner_has_only_tables_that_the_whole_has(monkeypatch):
    blocks, smaller = unrolling.Unrolling.blocks, []

    def tables(found):
        rows = [(x.factor, zip(*x.positions.values(), *x.slots.T, strict=True)) for x in found]
        return {(factor, row) for factor, each in rows for row in each}

    def compared(self, needed, corner=False):
        part, whole = (tables(blocks(self, needed, x)) for x in (True, False))
        assert part <= whole
        smaller.append(0 < len(part) < len(whole))
        return blocks(self, needed, corner)

    force(monkeypatch, STRATEGIES[2])
    monkeypatch.setattr(unrolling.Unrolling, "blocks", compared)
    monkeypatch.setattr(unrolling, "_CORNER", 2)
    monkeypatch.setattr(width, "MOST_UNCHECKED", 0)
    for trial in (x for x in map(Trial, range(40)) if x.all_finite and x.possible):
        for variable in trial.finite:
            trial.compare(trial.model.infer(variable.name), variables=[variable])
    assert sum(smaller) > 10


def test_a_gaussian_field_keeps_to_the_budget(monkeypatch):
    small = ppl.model(GAUSSIAN).given(N=50)
    assert small.infer(method="exact", memory="10MB").exact
    with pytest.raises(ppl.TooLarge, match="the Gaussian field of `s` needs .* past the budget of 4 MB"):
        small.infer(method="exact", memory="4MB")  # for its Cholesky factor
    monkeypatch.setattr("ppl.infer.gaussian.lowering.quadratic.information", None)
    with pytest.raises(ppl.TooLarge, match="the Gaussian field of `s` needs .* past the budget of 4 GB"):
        ppl.model(GAUSSIAN).given(N=2000).infer(method="exact")


def test_a_failed_allocation_is_not_taken_for_a_singular_matrix():
    from scipy import sparse
    from scipy.sparse.linalg import splu

    def starved(*args, **options):
        raise RuntimeError("SUPERLU_MALLOC fails for buf in intCalloc()")

    assert superlu.factorised(splu, sparse.csc_matrix(np.ones((2, 2)))) is None
    with pytest.raises(MemoryError):
        superlu.factorised(starved, sparse.eye_array(2))
