"""A loaded Markov network: its program without elaboration, and its tables stacked into plates."""

import pickle

import numpy as np
import pytest

import ppl
from ppl.infer import planner
from ppl.infer.elimination import strategies

SIZES = [2, 3, 2, 3, 2, 2]
SCOPES = [(0, 1), (2, 1), (2, 3), (3,), (4, 0), (0, 2, 4), (1, 3)]  # `x5` is in none


def write(path, sizes, scopes, tables, evidence):
    lines = ["MARKOV", len(sizes), *sizes, len(scopes)]
    lines += [f"{len(scope)} {' '.join(map(str, scope))}" for scope in scopes]
    lines += [f"{table.size} {' '.join(map(str, table.ravel()))}" for table in tables]
    path.write_text("\n".join(map(str, lines)))
    path.with_suffix(".uai.evid").write_text(evidence)
    return ppl.load(path)


@pytest.mark.parametrize("is_stacked", [False, True])
def test_answers_agree_with_the_product_of_the_tables(is_stacked, tmp_path, monkeypatch):
    if is_stacked:
        monkeypatch.setattr(planner, "FEWEST_STACKED", 1)
    rng = np.random.default_rng(0)
    tables = [rng.integers(0, 9, [SIZES[n] for n in scope]) / 4 for scope in SCOPES]
    model = write(tmp_path / "a.uai", SIZES, SCOPES, tables, "1 3 2")
    operands = [part for table, scope in zip(tables, SCOPES, strict=True) for part in (table, scope)]
    joint = np.einsum(*operands, np.ones(2), [5], range(6))
    given = joint[:, :, :, 2] / joint[:, :, :, 2].sum()

    assert is_stacked == ("stack of" in str(model.explain().cliques))
    post = pickle.loads(pickle.dumps(model.infer()))
    assert model.log_partition() == pytest.approx(np.log(joint.sum()))
    assert post.log_evidence == pytest.approx(np.log(joint[:, :, :, 2].sum() / joint.sum()))
    assert post["x1"].probs == pytest.approx(given.sum(axis=(0, 2, 3, 4)))
    assert post["x3"].probs == pytest.approx([0, 0, 1])
    assert model.given(x0=1).infer("x2")["x2"].prob(1) == pytest.approx(given[1, :, 1].sum() / given[1].sum())
    assert model.query("P(x0 = x2)") == pytest.approx(given[0, :, 0].sum() + given[1, :, 1].sum())
    mode = model.map()
    assert given[tuple(mode[f"x{n}"] for n in (0, 1, 2, 4, 5))] == given.max()
    draws = model.sample(200, seed=0)
    assert (given[tuple(draws[f"x{n}"] for n in (0, 1, 2, 4, 5))] > 0).all()
    sampled = model.infer(method="importance", seed=0)["x1"]
    assert np.abs(sampled.probs - post["x1"].probs).max() < 5 * np.sqrt(0.25 / 4000)


@pytest.mark.slow
def test_a_dense_network_is_declined_without_a_look_at_each_line(tmp_path, monkeypatch):
    scopes = [(a, 75 + b) for a in range(75) for b in range(75)]
    model = write(tmp_path / "a.uai", [2] * 150, scopes, [np.array([[2, 1], [1, 2]])] * len(scopes), "0")
    lowered = []
    lower = strategies.lower_region
    monkeypatch.setattr(strategies, "lower_region", lambda graph, *rest: lowered.append(graph) or lower(graph, *rest))
    with pytest.raises(ppl.TooLarge):
        model.infer(method="exact")
    assert lowered and max(len(graph.factors) for graph in lowered) <= 2
    assert "outline" not in vars(model._state.text)
