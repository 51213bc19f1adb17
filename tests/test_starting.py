"""What a small problem may not wait for. Each case runs in a process of its own, and lists what that imported."""

import subprocess
import sys
from pathlib import Path

import lark
import numpy as np
import pytest

from ppl.runtime.sorting import distinct
from ppl.syntax import tables

ROOT = Path(__file__).parent.parent
SLOW_LIBRARIES = ["IPython", "llvmlite", "matplotlib", "networkx", "numba", "pandas", "pygments", "scipy"]


def imported_by(*words):
    code = "import sys, ppl.cli; status = ppl.cli.main(sys.argv[1:]); print(*sys.modules); sys.exit(status)"
    printed = subprocess.check_output([sys.executable, "-c", code, *words], text=True, cwd=ROOT)
    return set(printed.splitlines()[-1].split())


@pytest.fixture(autouse=True)
def default_tiers(monkeypatch):
    """Kernels stay in Python however busy the machine is."""
    monkeypatch.delenv("PPL_KERNELS", raising=False)
    monkeypatch.setenv("NUMBA_DISABLE_JIT", "1")


def test_a_plain_query_imports_only_what_it_needs():
    imported = imported_by("run", "examples/sprinkler.ppl")
    of_others = ["difflib", "fractions", "gzip", "numpy.ma", "numpy.random", "statistics"]
    of_ours = [
        *["autodiff", "formats.networks", "learning", "optimise", "render.diagrams", "render.plots", "working"],
        *["infer.closed", "infer.diagnostics", "infer.elimination.chains", "infer.forward.ancestral", "infer.mcmc"],
        *["distributions.own", "native.emit"],
    ]
    assert "ppl.infer.elimination.method" in imported
    assert not imported & {*SLOW_LIBRARIES, *of_others, *[f"ppl.{name}" for name in of_ours]}


@pytest.mark.parametrize(
    "command",
    ["run examples/casino.ppl", "run examples/tracker.ppl", "fit examples/gaussian_net.ppl"],
)
def test_a_small_lesson_imports_no_slow_library(command):
    assert not imported_by(*command.split()) & {*SLOW_LIBRARIES}


def test_nuts_is_planned_without_the_other_samplers():
    imported = imported_by("explain", "examples/eight_schools.ppl")
    others = ["elimination.exact", "mcmc.gibbs.sampler", "mcmc.nuts.peaks.weighing", "gaussian.posterior"]
    assert "ppl.infer.mcmc.nuts.sampler" in imported
    assert not imported & {"numba", "scipy", *[f"ppl.infer.{name}" for name in others]}


def test_a_small_conjugate_update_imports_no_slow_library(tmp_path):
    model = tmp_path / "coin.ppl"
    model.write_text("bias ~ Beta(2, 2); heads ~ Binomial(8, bias); observe heads = 6; query bias")
    assert not imported_by("run", model) & {*SLOW_LIBRARIES}


def test_a_small_density_with_an_unknown_shape_is_compiled_without_scipy(tmp_path):
    model = tmp_path / "shape.ppl"
    model.write_text("a ~ Exponential(1); b ~ Gamma(a, 2); n ~ Poisson(b); observe n = 3; query a")
    imported = imported_by("explain", model)
    assert "ppl.native.linker" in imported
    assert "scipy" not in imported


def test_the_tables_of_a_build_serve_wherever_they_are_installed_unless_stale_or_damaged(tmp_path, monkeypatch):
    times_worked_out = []
    work_out = tables._worked_out
    monkeypatch.setattr(tables, "_worked_out", lambda grammar: times_worked_out.append(1) or work_out(grammar))

    class Words(lark.Transformer):
        def start(self, tokens):
            return "".join(tokens)

    def check(text, times):
        assert tables.parser_of(installed, Words()).parse(text) == text
        assert len(times_worked_out) == times

    built = tmp_path / "built"
    built.mkdir()
    (built / "ppl.lark").write_text("start: /a/+")
    tables.kept_tables(built)
    installed = built.rename(tmp_path / "installed")
    check("aa", times=1)

    (installed / "ppl.lark").write_text("start: /b/+")
    check("bb", times=2)
    monkeypatch.setattr(lark, "__version__", "another")
    check("bb", times=3)
    kept = installed / "ppl.tables"
    kept.write_bytes(kept.read_bytes()[:-9])
    check("bb", times=4)
    check("bb", times=4)

    kept.unlink()
    kept.mkdir()  # it can be neither read nor written, even by root
    check("bb", times=5)


@pytest.mark.parametrize("shape", [(0,), (1,), (40,), (5, 6)])
def test_distinct_values_are_those_of_numpy(shape):
    values = np.random.default_rng(0).integers(-5, 5, shape)
    np.testing.assert_array_equal(distinct(values), np.unique(values), strict=True)
