"""Networks of tables, which have a plan and a kernel of their own, against the product of all their tables."""

import dataclasses
import itertools
import math

import numpy as np
import pytest

import ppl
from ppl.elaborate.networks import network_program
from ppl.formats.networks import bif
from ppl.infer.elimination import strategies
from ppl.infer.elimination.kernels import contraction, rotation
from ppl.infer.elimination.networks import plans
from ppl.ir.traversal import walk

#: Ways to label some values: as text, as ranges that start at 0 and elsewhere, and as numbers in no order.
LABELLINGS = [
    lambda size: [f'"v{n}"' for n in range(size)],
    lambda size: list(range(size)),
    lambda size: list(range(3, 3 + size)),
    lambda size: [7, -1, 2.5, 0, 4, 11, 9][:size],
]


class Drawn:
    """A random network with many zeros, as a text and as tables."""

    def __init__(self, rng, sizes, parents):
        self.labels = [LABELLINGS[rng.integers(4)](size) for size in sizes]
        self.scopes = [[*above, n] for n, above in enumerate(parents)]
        self.tables = []
        for scope in self.scopes:
            table = rng.random([sizes[n] for n in scope])
            table[table < np.minimum(0.3, table.max(axis=-1, keepdims=True))] = 0
            self.tables.append(table / table.sum(axis=-1, keepdims=True))
        self.text = "\n".join(self.line(n) for n in rng.permutation(len(sizes)))

    def line(self, n):
        *parents, _ = self.scopes[n]
        target = f"x{n}: {{{', '.join(map(str, self.labels[n]))}}}"
        rows = self.tables[n].reshape(-1, len(self.labels[n])).tolist()
        if not parents:
            return f"{target} ~ Categorical({rows[0]})"
        patterns = itertools.product(*[map(str, self.labels[parent]) for parent in parents])
        arms = "; ".join(f"{', '.join(pattern)}: {row}" for pattern, row in zip(patterns, rows, strict=True))
        return f"{target} ~ Table({', '.join(f'x{parent}' for parent in parents)}) {{ {arms} }}"

    def evidence(self, positions):
        labels = {f"x{n}": self.labels[n][position] for n, position in positions.items()}
        return {name: label.strip('"') if isinstance(label, str) else label for name, label in labels.items()}

    def weights(self, positions, n):
        """The joint probability of some positions, and of each value of one variable."""
        operands = [part for pair in zip(self.tables, self.scopes, strict=True) for part in pair]
        for observed, position in positions.items():
            operands += [np.eye(len(self.labels[observed]))[position], [observed]]
        return np.einsum(*operands, [n], optimize="greedy")


def grid(side, size):
    """Each variable has the ones above it and to its left as parents."""
    parents = [[n - step for step, inside in ((1, n % side), (side, n >= side)) if inside] for n in range(side * side)]
    return Drawn(np.random.default_rng(0), [size] * side**2, parents)


@pytest.fixture
def no_stages(monkeypatch):
    """Fail if a model is lowered in the general way."""
    monkeypatch.setattr(strategies, "_attempt", None)


@pytest.mark.parametrize("seed", range(12))
def test_a_random_network(seed, no_stages):
    rng = np.random.default_rng(seed)
    count = rng.integers(1, 9)
    parents = [rng.permutation(n)[: rng.integers(3)].tolist() for n in range(count)]
    drawn = Drawn(rng, rng.integers(1, 8, count).tolist(), parents)
    net = ppl.model(drawn.text)
    positions = {}
    for observed in rng.permutation(count).tolist():
        given = net.given(drawn.evidence(positions))
        expected = [drawn.weights(positions, n) for n in range(count)]
        everything = given.infer()
        assert everything.log_evidence == pytest.approx(math.log(expected[0].sum()), abs=1e-12)
        for n, weights in enumerate(expected):
            np.testing.assert_allclose(everything[f"x{n}"].probs, weights / weights.sum(), atol=1e-13)
        alone = given.infer(f"x{observed}")[f"x{observed}"]
        np.testing.assert_allclose(alone.probs, everything[f"x{observed}"].probs, atol=1e-13)
        positions[observed] = rng.choice(np.flatnonzero(expected[observed]))
    log_joint = net.given(drawn.evidence(positions)).log_evidence()
    assert log_joint == pytest.approx(math.log(drawn.weights(positions, 0).sum()), abs=1e-12)


def test_evidence_too_unlikely_for_plain_numbers_or_impossible():
    children = "\n".join(f"y{n} ~ Table(x) {{ 0: 1e-90; 1: 2e-90; 2: 0 }}" for n in range(4))
    net = ppl.model(f"x ~ Categorical([0.25, 0.25, 0.5])\n{children}").given(y0=1, y1=1, y2=1, y3=1)
    assert net.infer()["x"].probs == pytest.approx([1 / 17, 16 / 17, 0])
    assert net.log_evidence() == pytest.approx(math.log(17 / 4) - 360 * math.log(10))
    with pytest.raises(ppl.ImpossibleEvidence):
        net.given(x=2).infer()


def test_a_parent_that_is_read_twice_or_through_an_expression():
    for parents, p in [("a, a", 0.7 * 0.1 + 0.3 * 0.9), ("1 - a, a", 0.7 * 0.6 + 0.3 * 0.4)]:
        net = ppl.model(f"a ~ Bernoulli(0.3); b ~ Table({parents}) {{ 0, 0: 0.1; 0, 1: 0.4; 1, 0: 0.6; 1, 1: 0.9 }}")
        assert net.infer()["b"].prob(1) == pytest.approx(p)


def test_the_search_grows_with_the_runs_and_changes_no_draw_or_mode(monkeypatch):
    efforts = []
    search_tree = plans.search_tree

    def noted(sum_product, repeats, limit):
        efforts.append(repeats)
        return search_tree(sum_product, repeats, limit)

    monkeypatch.setattr(plans, "search_tree", noted)
    drawn = grid(5, 5)
    net = ppl.model(drawn.text).given(drawn.evidence({24: 0}))
    first = net.infer()
    mode = dict(net.map())
    draws = net.sample(20, seed=0)
    for _ in range(100):
        net.explain()
    assert len(efforts) == 1

    for _ in range(300):
        last = net.infer()
    assert 2 <= len(efforts) <= 5
    assert all(later >= 4 * earlier for earlier, later in itertools.pairwise(efforts))
    for name in first:
        np.testing.assert_allclose(last[name].probs, first[name].probs, atol=1e-13)
        assert (net.sample(20, seed=0)[name] == draws[name]).all()
    assert dict(net.map()) == mode


def test_a_refusal_follows_the_general_search():
    net = ppl.model(grid(4, 3).text)
    with pytest.raises(ppl.TooLarge, match="past the budget"):
        net.infer(method="exact", memory=net.explain().bytes / 10)


@pytest.mark.parametrize("seed", range(3))
def test_a_table_read_at_once_is_the_one_read_by_entries(seed, tmp_path, monkeypatch):
    rng = np.random.default_rng(seed)
    rows = [f"({a}, {b}) {p}, {1 - p};" for a in "tf" for b in "xyz" for p in [rng.random()]]
    path = tmp_path / "net.bif"
    path.write_text(f"""
        variable a {{ type discrete [ 2 ] {{ t, f }}; }}  probability ( a ) {{ table 0.8, 0.2; }}
        variable b {{ type discrete [ 3 ] {{ x, y, z }}; }}  probability ( b ) {{ table 1e-1, 0.2, 0.7; }}
        variable c {{ type discrete [ 2 ] {{ t, f }}; }}
        probability ( c | a, b ) {{ {" ".join(rng.permutation(rows))} }}
    """)
    with monkeypatch.context() as patch:
        patch.setattr(bif, "_TableReader", None)
        _, at_once = bif.read(path)
    monkeypatch.setattr(bif, "usual_table", lambda *_: None)
    assert at_once == bif.read(path)[1]


def plain(value):
    """A part of a program, in a form that is equal for equal parts."""
    if isinstance(value, ppl.ir.expr.Expr):
        return [(type(part), part.span, part.names, getattr(part, "domain", None)) for part in walk(value)]
    if dataclasses.is_dataclass(value):
        return {field.name: plain(getattr(value, field.name)) for field in dataclasses.fields(value)}
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    if type(value) is tuple:
        return [plain(item) for item in value]
    return value.tolist() if isinstance(value, np.ndarray) else value


@pytest.mark.parametrize("extension", ["bif", "xmlbif", "net", "xdsl", "uai"])
@pytest.mark.filterwarnings("ignore")  # that a format has no room for names
def test_a_file_gives_the_program_that_elaboration_would(extension, tmp_path):
    path = tmp_path / f"net.{extension}"
    ppl.model(grid(3, 2).text).save(path)
    state = ppl.load(path)._state
    assert plain(network_program(state.text.statements)) == plain(state.elaborate())


def test_a_cycle_in_a_file_is_refused(tmp_path):
    (tmp_path / "net.bif").write_text("""
        variable a { type discrete [ 1 ] { t }; }  probability ( a | b ) { (t) 1; }
        variable b { type discrete [ 1 ] { t }; }  probability ( b | a ) { (t) 1; }
    """)
    with pytest.raises(ppl.ModelError, match="cycle"):
        ppl.load(tmp_path / "net.bif")


@pytest.mark.parametrize("seed", range(4))
def test_rotations_keep_the_answers_and_lower_the_cost(seed, monkeypatch):
    rng = np.random.default_rng(seed)
    parents = [rng.permutation(n)[:3].tolist() for n in range(10)]
    drawn = Drawn(rng, rng.integers(2, 4, 10).tolist(), parents)
    positions = {9: drawn.weights({}, 9).argmax()}
    trees = []

    def answers(fewest_moves):
        monkeypatch.setattr(rotation, "_FEWEST_MOVES", fewest_moves)
        net = ppl.model(f"{drawn.text}  # {fewest_moves}").given(drawn.evidence(positions))
        return net.infer()["x0"].probs, net.map("x0", "x4", "x7").log_prob

    def noted(tree, repeats):
        before = tree.work + rotation.STORING * sum(map(tree.cells, tree.scopes))
        if rotation.rotate(tree, 1e6):
            trees.append((before, tree.work + rotation.STORING * sum(map(tree.cells, tree.scopes))))
            return True
        return False

    monkeypatch.setattr(contraction, "rotate", noted)
    _, log_prob = answers(math.inf)
    assert not trees
    probs, rotated_log_prob = answers(0)
    assert trees and all(after < before for before, after in trees)
    weights = drawn.weights(positions, 0)
    np.testing.assert_allclose(probs, weights / weights.sum(), atol=1e-13)
    assert rotated_log_prob == pytest.approx(log_prob)
