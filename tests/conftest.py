import gc
import itertools
import os
import signal
from pathlib import Path

import pytest
from both_tiers import all_kernels, compare_tiers

from ppl.api import loading
from ppl.infer.elimination import chains, paths, tiling
from ppl.infer.elimination import strategies as planner
from ppl.infer.elimination.kernels import ordering, rotation
from ppl.infer.elimination.lowering import anchors, split
from ppl.native import kernels
from ppl.runtime.resources import without_collecting

ROOT = Path(__file__).parent.parent


def pytest_addoption(parser):
    parser.addoption("--both-tiers", action="store_true", help="make each small call of a kernel in both its tiers")


def pytest_configure():
    """Set up the processes that are yet to start: the workers of `pytest -n`, and those that tests run."""
    for library in ("OMP", "OPENBLAS", "MKL"):  # whose idle threads would spin on the cores of other workers
        os.environ.setdefault(f"{library}_NUM_THREADS", "1")
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # or each would compile the package's source again


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """The tests and the libraries that they import stay to the end, so the garbage collector need never see them."""
    with without_collecting():
        outcome = yield
        gc.freeze()
    return outcome


@pytest.fixture(scope="session", autouse=True)
def machine_code(tmp_path_factory):
    """The suite needs every kernel compiled sooner or later, so no time is lost on Python first, nor on a notice."""
    kernels._ALWAYS_NATIVE = True
    kernels._announce_wait = lambda: None
    if "PYTEST_XDIST_WORKER" in os.environ:
        compile_a_share(claims=tmp_path_factory.getbasetemp().parent)


def compile_a_share(claims):
    """Compile the kernels of each module that no other worker has claimed, so that no two compile the same."""
    for module, its_kernels in itertools.groupby(all_kernels().values(), lambda kernel: kernel.function.__module__):
        try:
            (claims / module).touch(exist_ok=False)
        except FileExistsError:
            continue
        for kernel in its_kernels:
            kernel.native()


@pytest.fixture(autouse=True)
def both_tiers(request):
    if request.config.getoption("--both-tiers"):
        compare_tiers(request.getfixturevalue("monkeypatch"), seconds=0.02)


@pytest.fixture(scope="session")
def reference():
    folder = Path(os.environ.get("PPL_REFERENCE_DATA", ROOT.parent / "shared" / "data"))
    if not folder.is_dir():
        pytest.skip("no reference data: set PPL_REFERENCE_DATA to its folder")
    return folder


@pytest.fixture(scope="session", autouse=True)
def keyboard():
    """Let Ctrl-C through: a test run that a shell starts in the background would ignore it."""
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="module", autouse=True)
def short_collections():
    """Spare the garbage collector the libraries that earlier tests have loaded, and let it run less often."""
    gc.collect()
    gc.freeze()
    gc.set_threshold(20_000)


@pytest.fixture(autouse=True)
def no_templates():
    """A test that patches a step of elaboration or planning must not be handed an earlier test's work."""
    loading._remembered.cache_clear()


def force(monkeypatch, strategy, compiled=False):
    """Make small models take the paths that large ones do, and one strategy wherever it is affordable."""
    monkeypatch.setattr(split, "WIDEST_UNSPLIT", 2)
    monkeypatch.setattr(anchors, "SHORTEST_ANCHORED", 2)
    monkeypatch.setattr(ordering, "_MOST_STEPS", 1)
    for name, value in {"_CELLS_PER_MOVE": 0.1, "_FEWEST_MOVES": 0, "_MOST_ROUNDS": 10}.items():
        monkeypatch.setattr(rotation, name, value)
    monkeypatch.setattr(tiling, "TILE", 1 << 8)
    monkeypatch.setattr(tiling, "FEWEST_COMPILED", 0.1 if compiled else 10**9)
    monkeypatch.setattr(paths, "LOOKAHEAD", 1)
    monkeypatch.setattr(chains, "END_STEPS", 1)
    monkeypatch.setattr(chains, "TILES_KEPT", 1)

    def plan(graph, evidence, goal, memory):
        found = planner._attempt(graph, evidence, goal, strategy)
        feasible = isinstance(found, planner.Elimination) and found.work < 1e7
        return found if feasible else planner.plan(graph, evidence, goal, memory)

    monkeypatch.setattr("ppl.infer.elimination.budget.plan", plan)
