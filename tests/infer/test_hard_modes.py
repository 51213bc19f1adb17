"""Modes past the budget: the minimum cut, toulbar2, and values that are at least possible."""

import itertools
import json
import math
import signal
import subprocess
import sys

import numpy as np
import pytest
from past_budget import refuse_elimination
from scipy import sparse

import ppl
from ppl.cli import main
from ppl.infer.branch_and_bound import solving
from ppl.infer.branch_and_bound.method import BranchAndBound
from ppl.infer.conditioning import method as conditioning
from ppl.infer.ground.tables import FactorTables, Tables
from ppl.infer.minimum_cut.method import MinimumCut, _Cut

IMAGE = """
var x[i, j]: bool
factor coupling * (x[i, j] == x[i-1, j])
factor coupling * (x[i, j] == x[i, j-1])
factor h[i, j] * x[i, j]
"""
COLOURS = "plate i in 5, j in 5; var c[i]: 3; require c[i] != c[j] where edge[i, j]"
PARITY = """
plate i in 4
var x[i]: bool
require x[0] xor x[1] xor x[2]
require x[1] xor x[2] xor x[3]
require x[0] != x[1] or x[3]
"""


def best_log_weight(tables):
    return max(tables.log_weight(np.array(states)) for states in itertools.product(*map(range, tables.sizes)))


def attractive_once_flipped(rng, count=7):
    """Random pairs, of which some come twice and some have zeros, with weights of very different sizes."""
    is_flipped = rng.random(count) < 0.5
    pairs = np.sort([rng.choice(count, 2, replace=False) for _ in range(14)], axis=1)
    logs = rng.normal(size=(14, 2, 2)) * rng.choice([1e-9, 1, 1, 1e6], (14, 1, 1))
    lacking = logs[:, 0, 1] + logs[:, 1, 0] - logs[:, 0, 0] - logs[:, 1, 1]
    logs[:, 1, 1] += 2 * lacking.clip(min=0)
    for table, (first, second) in zip(logs, pairs, strict=True):
        for zeros in ((0, 1), (1, 0), (0, slice(None)), (slice(None), 1)):
            if rng.random() < 0.04:
                table[zeros] = -np.inf
        table[:] = table[:: 1 - 2 * is_flipped[first], :: 1 - 2 * is_flipped[second]].copy()
    groups = [Tables(pairs, logs.reshape(-1, 4)), Tables(np.arange(count)[:, None], rng.normal(size=(count, 2)))]
    return FactorTables(np.full(count, 2), groups, 0.0, np.ones(count, dtype=bool))


@pytest.mark.parametrize("seeds", [range(40), pytest.param(range(40, 2000), marks=pytest.mark.slow)])
def test_a_minimum_cut_agrees_with_brute_force(seeds):
    for seed in seeds:
        tables = attractive_once_flipped(np.random.default_rng(seed))
        answer = _Cut(math.inf, tables, 1).solve(1, None)
        assert answer.log_total == pytest.approx(best_log_weight(tables), rel=1e-14, abs=1e-12)


@pytest.mark.parametrize("coupling", [3, -3])
def test_an_image_past_the_budget_agrees_with_the_maximum_flow_of_scipy(coupling):
    """The weights are whole numbers, as SciPy needs. A chessboard of flips turns repulsion into attraction."""
    side = 70
    h = np.random.default_rng(0).integers(-9, 10, (side, side))
    mode = ppl.model(IMAGE).given(coupling=coupling, h=h).map()
    assert mode.exact and mode.method == "minimum cut" and mode.log_prob is None

    x = mode["x"]
    weight = coupling * ((x[1:] == x[:-1]).sum() + (x[:, 1:] == x[:, :-1]).sum()) + (h * x).sum()
    assert mode.diagnostics["log_weight"] == pytest.approx(weight)
    chessboard = np.indices(h.shape).sum(axis=0) % 2
    gains = (h if coupling > 0 else np.where(chessboard, -h, h)).ravel()
    path = sparse.diags_array([np.ones(side - 1)] * 2, offsets=[1, -1])
    blocks = [[3 * sparse.kronsum(path, path), None, (-gains).clip(min=0)[:, None]]]
    blocks += [[gains.clip(min=0)[None], np.zeros((1, 1)), None], [None, np.zeros((1, 1)), None]]
    capacities = sparse.block_array([[b if b is None else sparse.coo_array(b) for b in row] for row in blocks])
    flow = sparse.csgraph.maximum_flow(capacities.astype(np.int32).tocsr(), side**2, side**2 + 1).flow_value
    at_best = max(coupling, 0) * 2 * side * (side - 1) + h.clip(min=0).sum()
    assert weight == at_best - flow


def test_a_minimum_cut_takes_evidence_cases_and_implications(monkeypatch):
    text = "plate i in 3, j in 3\n" + IMAGE + "require x[0, 0] <= x[2, 2]; y[i, j] ~ Normal(x[i, j], 0.6)"
    rng = np.random.default_rng(1)
    model = ppl.model(text).given(coupling=0.7, h=rng.normal(size=(3, 3)))
    seen = np.where(np.eye(3)[::-1], 1, np.nan)
    models = [model.given(y=rng.normal(size=(3, 3)), x=seen), model.cases({"y": rng.normal(size=(2, 3, 3))})]
    expected = [each.map("x")["x"] for each in models]
    refuse_elimination(monkeypatch, keeping=[MinimumCut])
    for each, values in zip(models, expected, strict=True):
        mode = each.map("x")
        assert mode.method == "minimum cut" and np.array_equal(mode["x"], values)
    with pytest.raises(ppl.ImpossibleEvidence):
        model.given(x=[[1, None, None], [None] * 3, [None, None, 0]]).map("x")


def test_a_frustrated_field_is_no_minimum_cut(monkeypatch):
    refuse_elimination(monkeypatch, keeping=[MinimumCut])
    model = ppl.model("var a: bool; var b: bool; var c: bool; factor a != b; factor b != c; factor a != c")
    with pytest.raises(ppl.TooLarge):
        model.map(method="exact")


class TestToulbar2:
    @pytest.fixture(autouse=True)
    def alone(self, monkeypatch):
        pytest.importorskip("pytoulbar2")
        refuse_elimination(monkeypatch, keeping=[BranchAndBound])

    def test_it_proves_a_mode_with_zeros_and_vast_weights_and_leaves_no_trace(self, capfd):
        rng = np.random.default_rng(0)
        scopes = [[0, 1, 2, 3], [1, 4], [2, 3, 4], [0, 4], [0]]
        groups = [Tables(np.array([scope]), rng.normal(size=(1, 3 ** len(scope)))) for scope in scopes]
        for _, logs in groups[:3]:
            logs[rng.random(logs.shape) < 0.3] = -np.inf
        groups[3].logs[0, 0] = -1e18  # beside which the others would all round to 0
        tables = FactorTables(np.full(5, 3), groups, 0.5, np.ones(5, dtype=bool))
        handler = signal.getsignal(signal.SIGINT)
        solver = solving.Toulbar2(5, math.inf, tables, 1)
        answer = solver.solve(1, None)
        assert solver.method.exact and answer.diagnostics == {"gap": 0}
        assert answer.log_total == pytest.approx(best_log_weight(tables), abs=1e-12)
        assert signal.getsignal(signal.SIGINT) is handler and capfd.readouterr() == ("", "")

    def test_the_command_line_takes_the_time_limit(self, tmp_path, capsys):
        path = tmp_path / "parity.ppl"
        path.write_text(PARITY + "factor i * x[i]")
        assert main(["map", str(path), "--time-limit", "3", "--json"]) == 0
        record = json.loads(capsys.readouterr().out)
        assert (record["method"], record["exact"]) == ("toulbar2", True)
        assert record["diagnostics"] == pytest.approx({"gap": 0, "log_weight": 6})

    def test_it_proves_that_nothing_is_possible(self):
        with pytest.raises(ppl.ImpossibleEvidence):
            ppl.model(COLOURS).given(edge=np.triu(np.ones((5, 5), dtype=bool), 1)).map()

    def test_with_no_proof_it_gives_the_gap_and_the_best_of_its_searches(self, monkeypatch):
        searches = []

        def stopped(arguments, seconds):
            searches.append((seconds, arguments[-1]))
            return [0, 0, 0], 0.0, False

        monkeypatch.setattr(solving, "_in_worker", stopped)
        model = ppl.model("plate i in 3; var x[i]: 3; factor x[i]; factor -(x[i] == x[i-1]) / 4")
        with pytest.warns(ppl.ModelWarning, match="within 7 s, and the best log probability could be higher by 0.5"):
            mode = model.map(time_limit=7)
        assert searches == [(4, False), (3, True)]
        assert not mode.exact and mode["x"].tolist() == [2, 2, 2]  # which max-product has found
        assert mode.diagnostics == pytest.approx({"gap": 0.5, "log_weight": 5.5})
        with pytest.raises(ppl.TooLarge):
            model.map(method="exact")

    def test_ctrl_c_ends_its_process(self, monkeypatch):
        processes = []

        def interrupted(process, *_, **__):
            processes.append(process)
            raise KeyboardInterrupt

        monkeypatch.setattr(subprocess.Popen, "communicate", interrupted)
        with pytest.raises(KeyboardInterrupt):
            ppl.model(PARITY).map()
        assert processes[0].wait(5) != 0

    @pytest.mark.slow
    def test_a_spin_glass_stops_at_the_time_limit(self):
        couplings = np.random.default_rng(0).normal(size=(90, 90))
        model = ppl.model("plate i in 90, j in 90; var x[i]: bool; factor J[i, j] * (x[i] == x[j]) where i < j")
        with pytest.warns(ppl.ModelWarning, match="did not prove"):
            mode = model.given(J=couplings).map(time_limit=2)
        assert not mode.exact and mode.diagnostics["gap"] > 0


def test_the_time_limit_is_checked():
    model = ppl.model(PARITY)
    assert model.map(time_limit=math.inf).exact
    with pytest.raises(ppl.ModelError, match="at least 1"):
        model.map(time_limit=0)
    with pytest.raises(ppl.ModelError, match="an option of `map` only"):
        model.infer(time_limit=5)


def frustrated_parity():
    """Each equation leaves every bit even odds, so max-product guesses, and the loops make that a bad guess."""
    rng = np.random.default_rng(0)
    checks = np.array([rng.choice(12, 3, replace=False) for _ in range(10)])
    odd = (rng.random(12) < 0.5)[checks].sum(axis=1) % 2
    text = "plate i in 12; var x[i]: bool; require (x[a[k]] + x[b[k]] + x[c[k]]) % 2 == odd[k]"
    return ppl.model(text).given(a=checks[:, 0], b=checks[:, 1], c=checks[:, 2]), checks, odd


def test_max_product_never_gives_values_of_probability_zero():
    model, _, odd = frustrated_parity()
    with pytest.raises(ppl.Unsupported, match="have probability zero"):
        model.given(odd=odd).map(method="bp")
    with pytest.warns(ppl.ModelWarning, match="probability zero in 1 case .counting from 0: 1.*left empty"):
        mode = model.cases({"odd": np.stack([0 * odd, odd])}).map(method="bp")
    assert not mode["x"][0].any() and all(value is None or value != value for value in mode["x"][1])


def test_without_toulbar2_the_values_are_possible_and_the_library_is_named(monkeypatch):
    model, checks, odd = frustrated_parity()
    refuse_elimination(monkeypatch, keeping=[BranchAndBound])
    monkeypatch.setitem(sys.modules, "pytoulbar2", None)
    with pytest.warns(ppl.ModelWarning, match="backtracking search.*install pytoulbar2"):
        mode = model.given(odd=odd).map()
    assert not mode.exact and (mode["x"][checks].sum(axis=1) % 2 == odd).all()

    monkeypatch.setattr(conditioning, "_SEARCH_WORK", 1)
    with pytest.raises(ppl.TooLarge, match="install pytoulbar2"):
        model.given(odd=odd).map()
