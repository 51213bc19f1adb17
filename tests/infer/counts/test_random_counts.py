"""Random models with counts, against SciPy's probabilities on a grid that is far larger than they need.

The windows start tiny, so that every model is widened, and every binomial is a convolution.
"""

from functools import lru_cache
from typing import NamedTuple

import numpy as np
import pytest
from scipy import stats

import ppl
from ppl.infer.counts import tasks
from ppl.infer.counts.lowering import cells, first_guess, tables
from ppl.infer.counts.marginals import marginals
from ppl.infer.query import MarginalsQuery

GRID = dict(zip("abcs", np.ix_(*[np.arange(56)] * 3, [0, 1]), strict=True))
SEEDS = [pytest.param(seed, marks=[] if seed < 4 else [pytest.mark.slow]) for seed in range(300)]


class Model(NamedTuple):
    text: str
    data: dict
    #: The joint probability of the evidence and of a, b, c and s.
    joint: np.ndarray

    def marginal(self, name):
        others = tuple(axis for axis, other in enumerate(GRID) if other != name)
        return self.joint.sum(axis=others) / self.joint.sum()

    def mean(self, values):
        return (self.joint * values).sum() / self.joint.sum()


def pick(rng, choices):
    return choices[rng.integers(len(choices))]


def random_count(rng, earlier):
    """The text of a count's distribution, and that distribution over the grid."""
    rate = round(rng.uniform(0.3, 3), 2)
    p = round(rng.uniform(0.6, 0.9), 2)
    s = GRID["s"]
    choices = [
        (f"Poisson({rate})", lambda: stats.poisson(rate)),
        (f"Geometric({p})", lambda: stats.geom(p, loc=-1)),
        (f"NegativeBinomial({rate}, 8)", lambda: stats.nbinom(8, 8 / (8 + rate))),
        (f"Poisson(if s then {rate} else 0.2)", lambda: stats.poisson(np.where(s, rate, 0.2))),
    ]
    if earlier:
        name = pick(rng, earlier)
        n = GRID[name]
        total = sum(GRID[other] for other in earlier)
        choices += [
            *[(f"Binomial({name}, {p})", lambda: stats.binom(n, p))] * 3,
            (f"Binomial({' + '.join(earlier)}, 0.4)", lambda: stats.binom(total, 0.4)),
            (f"Poisson(0.3 * {name} + 0.5)", lambda: stats.poisson(0.3 * n + 0.5)),
            (f"DiscreteUniform(0..{name})", lambda: stats.randint(0, n + 1)),
            (f"Binomial({name} + 2, if s then 0.2 else {p})", lambda: stats.binom(n + 2, np.where(s, 0.2, p))),
        ]
    text, distribution = pick(rng, choices)
    return text, distribution()


def random_value(rng):
    """The text of a function of the counts that is never negative, and its values."""
    x, y, z = rng.permutation(list("abc"))
    text = pick(rng, ["{x}", "{x} + {y}", "a + b + c", "max({x} - {y}, 0)", "2 * {x} + {y}", "abs({x} + {y} - {z})"])
    text = text.format(x=x, y=y, z=z) + pick(rng, ["", "", " + s"])
    return text, eval(text, {"max": np.maximum}, dict(GRID))


@lru_cache(maxsize=4)
def random_model(seed):
    rng = np.random.default_rng(seed)
    lines = ["s ~ Bernoulli(0.3)"]
    joint = stats.bernoulli.pmf(GRID["s"], 0.3)
    for number, name in enumerate("abc"):
        text, distribution = random_count(rng, "abc"[:number])
        lines.append(f"{name} ~ {text}")
        joint = joint * distribution.pmf(GRID[name])

    data = {}
    for number in range(rng.integers(1, 3)):
        text, value = random_value(rng)
        seen = int(rng.integers(1, 6))
        each = np.arange(value.max() + 1)
        line, likelihood = pick(rng, [
            (f"y{number} ~ Binomial(v{number}, 0.6)", stats.binom.pmf(seen, each, 0.6)),
            (f"y{number} ~ Poisson(v{number} + 0.1)", stats.poisson.pmf(seen, each + 0.1)),
            (f"y{number} ~ Normal(v{number}, 1.5)", stats.norm.pdf(seen, each, 1.5)),
            (f"observe v{number} == {seen}", each == seen),
            (f"observe {text} < {seen}", each < seen),
            (f"observe v{number} >= {seen}", each >= seen),
        ])  # fmt: skip
        lines += [f"v{number} = {text}", line]
        joint = joint * likelihood[value]
        if line.startswith("y"):
            data[f"y{number}"] = seen
    if rng.random() < 0.3:
        lines.append("observe c <= a + 1")
        joint = joint * (GRID["c"] <= GRID["a"] + 1)
    return Model("\n".join(lines), data, joint)


@pytest.fixture(autouse=True)
def tiny_windows(monkeypatch):
    monkeypatch.setattr(first_guess, "DEVIATIONS", 0.5)
    monkeypatch.setattr(first_guess, "MARGIN", 0.0)
    monkeypatch.setattr(first_guess, "MOST_LISTED", 2)
    monkeypatch.setattr(tables, "FEWEST_FOR_THINNING", 0)


@pytest.mark.parametrize("seed", SEEDS)
def test_a_random_model_agrees_with_the_grid(seed, monkeypatch):
    truth = random_model(seed)
    model = ppl.model(truth.text).given(**truth.data)
    if not truth.joint.any():
        with pytest.raises((ppl.ImpossibleEvidence, ppl.Unsupported)):
            model.infer(seed=0)
        return

    post = model.infer(*GRID, method="exact")
    assert post.method == "truncated summation" and post.diagnostics["error_bound"] < 1e-12
    assert post.log_evidence == pytest.approx(np.log(truth.joint.sum()), abs=1e-11)
    assert post["s"].probs == pytest.approx(truth.marginal("s"), abs=1e-11)
    draws = model.sample(2000, method="exact", seed=seed)
    assert truth.joint[tuple(draws[name] for name in GRID)].all()
    for name in "abc":
        mean = truth.mean(GRID[name])
        sd = np.sqrt(truth.mean((GRID[name] - mean) ** 2))
        assert (post[name].mean, post[name].sd) == pytest.approx((mean, sd), abs=1e-8)
        assert draws[name].mean() == pytest.approx(mean, abs=5 * sd / np.sqrt(2000) + 1e-3)
    assert model.query("E(a * c)", method="exact") == pytest.approx(truth.mean(GRID["a"] * GRID["c"]), rel=1e-8)

    mode = model.map(*GRID, method="exact")
    assert truth.joint[tuple(mode[name] for name in GRID)] == pytest.approx(truth.joint.max(), rel=1e-10)
    assert truth.marginal("b")[model.map("b", method="exact")["b"]] == pytest.approx(truth.marginal("b").max())


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("has_sparse_evidence", [False, True])
def test_the_bound_holds_where_much_is_left_out(seed, has_sparse_evidence, monkeypatch):
    truth = random_model(seed)
    if not truth.joint.any():
        return
    monkeypatch.setattr(cells.Network, "has_sparse_evidence", lambda _: has_sparse_evidence)
    monkeypatch.setattr(tasks, "TOLERANCE", 0.5)
    monkeypatch.setattr(tasks.Posterior, "log_share_of_tolerance", lambda *_: 0.0)
    problem = ppl.model(truth.text).given(**truth.data).infer("s")._inferred.problem
    result, solution = marginals(problem, MarginalsQuery(tuple(GRID)))
    inside = True
    for cell, window in zip(solution.network.cells, solution.search.windows.values(), strict=True):
        if cell.name in GRID:
            inside = inside & (GRID[cell.name] >= window.first) & (GRID[cell.name] <= window.last)
    assert truth.mean(~inside) <= result.diagnostics["error_bound"] * (1 + 1e-9)
