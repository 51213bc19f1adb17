"""Refusals past the limits, and work below them: deep models, Ctrl-C, threads, damaged caches and odd files."""

import gzip
import json
import math
import os
import pickle
import shutil
import signal
import stat
import subprocess
import sys
import threading
import time
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from conftest import ROOT

import ppl
from ppl.runtime import guards, resources, threads

linux = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's signals, devices and limits")
PATIENCE = 120  # seconds


def python(code, *args, **options):
    command = [sys.executable, "-c", code, *map(str, args)]
    return subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE, check=False, **options)


# Past the limits

CAPPED = """
import contextlib, io, json, resource, sys
resource.setrlimit(resource.RLIMIT_AS, (2 << 30, 2 << 30))
from ppl.cli import main
for argv in json.loads(sys.argv[1]):
    with contextlib.redirect_stderr(io.StringIO()) as said:
        print(json.dumps([main(argv), said.getvalue()]))
"""
METHODS = ("auto", "exact", "bp", "nuts", "gibbs", "importance", "rejection", "particle")
COIN = "x[i] ~ Bernoulli(0.5)"
DOUBLING = "def f0(a) = a\n" + "".join(f"def f{n + 1}(a) = f{n}(a) + f{n}(a + 1)\n" for n in range(60))
TANGLE = f"plate i in 2100000; {COIN}; y[i] ~ Bernoulli(0.1 + x[i] * x[i * 7 % 2100000] / 2); observe y[i] = 1"


@linux
def test_what_is_past_a_limit_is_refused_in_2_gb(tmp_path):
    def file(name, text):
        (tmp_path / name).write_text(text)
        return str(tmp_path / name)

    (tmp_path / "endless.ppl.gz").write_bytes(gzip.compress(b" " * (1 << 24)) * 256)
    shutil.copy(tmp_path / "endless.ppl.gz", tmp_path / "endless.csv.gz")
    (tmp_path / "steady.ppl.gz").write_bytes(gzip.compress(np.random.default_rng(0).bytes(10**4).ljust(1 << 20)) * 600)
    os.truncate(file("long.ppl", ""), 1 << 32)
    for n in range(40):
        file(f"import{n}.ppl", f'import "import{n + 1}.ppl"')
    vast, large = file("vast.ppl", f"plate i in 10^12; {COIN}"), file("large.ppl", f"plate i in 10^9; {COIN}")
    cases = [
        *[(["run", vast, "--method", method], "more labels than the limit") for method in METHODS],
        *[([x, vast], "more labels than the limit") for x in ("map", "sample", "explain", "check", "fit", "draw")],
        (["convert", vast, str(tmp_path / "vast.bif")], "more labels than the limit"),
        (["run", file("sized.ppl", f"plate i in N; {COIN}"), "--given", f"N={10**12}"], "more labels than the limit"),
        (["run", str(tmp_path / "endless.ppl.gz")], "expands past the limit"),
        (["learn", str(tmp_path / "endless.csv.gz")], "expands past the limit"),
        (["run", str(tmp_path / "steady.ppl.gz")], "if it goes on as it starts"),
        (["run", str(tmp_path / "long.ppl")], "holds more than the limit"),
        (["run", file("nested.ppl", "x = " + "(" * 10_000 + "1" + ")" * 10_000)], "nest deeper than the limit"),
        (["run", file("doubling.ppl", DOUBLING + "x = f60(1)")], "expand more often than the limit"),
        (["run", str(tmp_path / "import0.ppl")], "imports nest deeper than the limit"),
        (["run", file("tangle.ppl", TANGLE), "--method", "exact"], "unrolling `x` takes more than the limit"),
        (["convert", large, str(tmp_path / "large.bif")], "past the limit"),
        (["sample", large], "past the budget"),
        (["map", large], "past the budget"),
        (["run", large, "--method", "gibbs"], "past the budget"),
        (["sample", large, "--memory", "1000GB"], "more memory than the machine gives"),
        (["run", large, "--memory", "1000GB"], "more memory than the machine gives"),
    ]
    done = python(CAPPED, json.dumps([argv for argv, _ in cases]))
    assert done.returncode == 0, done.stderr
    for (argv, cause), line in zip(cases, done.stdout.splitlines(), strict=True):
        status, said = json.loads(line)
        assert status == 2 and cause in said, (argv, said)


def test_methods_items_and_properties_are_guarded():
    calls = []

    @guards.guarded_methods
    class Greedy:
        def __getitem__(self, key):
            return self._endless()

        def _endless(self):
            return self._endless()

        def method(self):
            calls.append("method")
            return self._endless()

        vast = property(lambda self: np.empty(1 << 58, np.uint8))

    with pytest.raises(ppl.TooLarge, match="nested too deeply"):
        Greedy()[0]
    with pytest.raises(ppl.TooLarge, match="nested too deeply"):
        Greedy().method()
    assert calls == ["method"]  # and it was not tried again
    with pytest.raises(ppl.TooLarge, match="more memory"):
        _ = Greedy().vast


def test_a_marginal_that_is_worked_out_late_is_guarded(monkeypatch):
    marginal = ppl.model("a ~ Normal(0, 1)").infer()["a"]
    monkeypatch.setattr(type(marginal), "_moments", lambda _: np.empty(1 << 58, np.uint8))
    with pytest.raises(ppl.TooLarge, match="more memory"):
        _ = marginal.mean


def test_a_lack_of_memory_is_too_large(monkeypatch):
    model = ppl.model("a ~ Bernoulli(0.5)")
    monkeypatch.setattr("ppl.infer.planner.plan", lambda *_: np.empty(1 << 58, np.uint8))
    with pytest.raises(ppl.TooLarge, match="more memory than the machine gives"):
        model.infer()


def test_a_warning_points_at_the_users_line():
    with pytest.warns(ppl.ModelWarning) as caught:
        ppl.model("r ~ Uniform(1, 3); n ~ Poisson(r); y ~ Normal(n, 1)").given(y=1).query("P(n > 1)", seed=0)
        ppl.model('y[i] ~ Normal(v[i] == "a", 1)').given(v=["a", "A"])
    assert len(caught) >= 2 and {x.filename for x in caught} == {__file__}


# Long models: each defines `s` from `a`, and comes with what `s` then is.


def long_lines(kind, n):
    steps = range(1, n)
    if kind == "definitions":
        return "x0 = a\n" + "".join(f"x{k} = x{k - 1} + 1 / {n}\n" for k in steps) + f"s = x{n - 1} + 1 / {n}"
    if kind == "defs":
        chain = "".join(f"def f{k}(x) = f{k - 1}(x) + 1 / {n}\n" for k in steps)
        return f"def f0(x) = x + 1 / {n}\n{chain}s = f{n - 1}(a)"
    if kind == "sum":
        return "s = 1 + a" + " + 2 * a - a - a" * (n // 3)
    if kind == "product":
        return "s = (1 + a)" + " * 3 / 3" * (n // 2)
    if kind == "reflections":  # which, unlike a sum, does not flatten when it is written out
        return "x0 = a\n" + "".join(f"x{k} = 2 - x{k - 1}\n" for k in steps) + f"s = 3 - x{n - 1}"
    if kind == "else if":
        return "s = " + "".join(f"if a > {100 + n - k} then {k} else " for k in steps) + "a + 1"
    lines = "".join(f"x[i] = a + {k + 1} where i == {k}\n" for k in range(n))
    return f"plate i in {n}\n{lines}s = x[0]"


def long_model(kind, n):
    """Whatever the kind, s = a + 1. So y is N(m + 1, 2), and a given y is N((m + y - 1) / 2, 1 / 2)."""
    return ppl.model(f"param m\na ~ Normal(m, 1)\n{long_lines(kind, n)}\ny ~ Normal(s, 1)")


KINDS = ("definitions", "defs", "sum", "product", "reflections", "else if", "where")


@pytest.mark.parametrize("n", [pytest.param(10_000, marks=pytest.mark.slow), 500])
@pytest.mark.parametrize("kind", KINDS)
def test_a_long_model_is_drawn_from_stored_and_shown(kind, n, tmp_path):
    model = long_model(kind, n).given(m=0)
    model.save(tmp_path / "long.ppl")
    for twin in (pickle.loads(pickle.dumps(model)), ppl.load(tmp_path / "long.ppl")):
        draws = twin.sample(3, seed=0, names=["a", "s"])
        assert np.allclose(draws["s"], draws["a"] + 1)
    assert "sim" in model._repr_latex_()
    if kind not in ("definitions", "reflections") or n < 1000:  # a diagram has a limit of its own
        assert "digraph" in model.draw().dot


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS)
def test_a_long_model_is_inferred_and_fitted(kind):
    model = long_model(kind, 200 if kind == "where" else 2000)  # each `where` line is evaluated over the whole plate
    assert model.given(a=2, y=0).fit().params["m"] == pytest.approx(2)
    for method in ("auto", "nuts"):
        a = model.given(m=0, y=3).infer("a", method=method, seed=0)["a"]
        assert a.mean == pytest.approx(1, abs=0.08) and a.sd == pytest.approx(math.sqrt(0.5), abs=0.08)
    assert model.given(m=0, y=3).map()["a"] == pytest.approx(1, abs=1e-4)


@pytest.mark.parametrize("kind", ["reflections", "product", "else if"])
def test_a_long_model_of_a_coin_is_answered_exactly(kind):
    """As s = a + 1, the odds of a = 1 given y = 3 are exp(-1 / 2) / exp(-4 / 2)."""
    model = ppl.model(f"a ~ Bernoulli(0.5)\n{long_lines(kind, 400)}\ny ~ Normal(s, 1)").given(y=3)
    assert model.infer("a")["a"].prob(1) == pytest.approx(1 / (1 + math.exp(-1.5)))


def test_an_expectation_is_followed_down_a_long_chain():
    model = ppl.model(f"a ~ Bernoulli(0.25)\n{long_lines('definitions', 600)}")
    assert model.query("E(s)") == pytest.approx(1.25)


def test_a_fault_is_traced_down_a_long_chain():
    model = ppl.model(f"b ~ Uniform(1, 2)\na = log(-b)\n{long_lines('reflections', 400)}")
    with pytest.raises(ppl.ModelError, match="this comes to `log"):
        model.sample(1, seed=0, names=["s"])


# True nesting: each is as deep as the limits allow, and comes to a + 1.

NESTED = {
    "signs": "1 + " + "- " * 98 + "a * 1",
    "powers": "1 + a" + " ^ 1" * 99,
    "brackets": "1 + (" + "1 - 1 * (" * 48 + "+ + + a" + ")" * 49,
    "thens": "if a < 100 then " * 99 + "a + 1" + " else 0" * 99,
    "calls": "1 + " + "max(-100, " * 60 + "+ " * 39 + "a" + ")" * 60,
    "matches": "1 + " + "match a > 100 { 1: 0; 0: + " * 33 + "a" + " }" * 33,
}


@pytest.mark.parametrize("value", NESTED.values(), ids=NESTED)
def test_nesting_works_up_to_the_limit_and_is_refused_past_it(value, tmp_path):
    model = ppl.model(f"a ~ Normal(0, 1); s = {value}; y ~ Normal(s, 1)")
    model.given(y=3).save(tmp_path / "nested.ppl")
    assert "sim" in ppl.load(tmp_path / "nested.ppl")._repr_latex_()
    draws = pickle.loads(pickle.dumps(model)).sample(3, seed=0)
    assert np.allclose(draws["s"], draws["a"] + 1)
    with pytest.raises(ppl.TooLarge, match="operations nest deeper than the limit of 100"):
        ppl.model(f"a ~ Normal(0, 1); s = if true then {value} else 0")


@pytest.mark.slow
@pytest.mark.parametrize("value", NESTED.values(), ids=NESTED)
def test_a_model_at_the_limit_of_nesting_is_inferred_and_fitted(value):
    model = ppl.model(f"param m; a ~ Normal(m, 1); y ~ Normal(s, 1); s = {value}")
    assert model.given(a=2, y=0).fit().params["m"] == pytest.approx(2)
    assert model.given(m=0, y=3).map()["a"] == pytest.approx(1, abs=1e-4)
    assert model.given(m=0, y=3).infer("a", method="nuts", seed=0)["a"].mean == pytest.approx(1, abs=0.08)


def test_wide_products_and_choices_have_the_right_gradient():
    factors = " * ".join(f"(1 + w[{k}] / {k + 2})" for k in range(20))
    choice = "".join(f"if c[i] == {k} then {k + 1} * w[{k}] else " for k in range(19)) + "w[19]^2"
    model = ppl.model(f"plate j in 20; w[j] ~ Normal(0, 1); y[i] ~ Normal({factors} + ({choice}), 1)")
    density, at = model.given(c=np.arange(22), y=np.ones(22)).density(), np.linspace(-1, 1, 20)
    at[0] = -2  # which makes one factor zero
    slopes = [(density.log_density(at + step) - density.log_density(at - step)) / 2e-6 for step in 1e-6 * np.eye(20)]
    assert np.allclose(density.gradient(at), slopes, rtol=1e-5, atol=1e-5)


# Threads

HMM = "z[0] ~ Bernoulli(0.5); z[t] ~ Table(z[t-1]) {0: 0.1; 1: 0.8}; y[t] ~ Normal(z[t], 1)"
WALK = "z[0] ~ Normal(0, 1); z[t] ~ Normal(z[t-1], 1); y[t] ~ Normal(z[t], 1)"
SHARED = {
    "network": ("a ~ Bernoulli(0.3); z ~ Table(a) {0: 0.1; 1: 0.8}; y[t] ~ Normal(z + a, 3)", {}),
    "chain": (HMM, {}),
    "Kalman": (WALK, {}),
    "conjugate": ("z ~ Gamma(1, 1); y[t] ~ Exponential(z)", {}),
    "bp": (HMM, {"method": "bp"}),
    "gibbs": (HMM, {"method": "gibbs", "draws": 30, "warmup": 10, "chains": 2}),
    "particle": (WALK, {"method": "particle", "draws": 50}),
    "importance": (WALK, {"method": "importance", "draws": 100}),
    "nuts": ("z ~ Normal(0, 1); y[t] ~ Laplace(z, 1)", {"draws": 30, "warmup": 30, "chains": 2}),
}


@pytest.mark.parametrize(("text", "options"), SHARED.values(), ids=SHARED)
def test_one_model_serves_many_threads(text, options):
    data = np.random.default_rng(0).random((3, 20))

    def answers(run):
        model = ppl.model(text).given(y=data[0])
        models = [model, *[model.given(y=row) for row in data[1:]]]  # these share a graph, and so its plans
        return list(run(lambda n: models[n % 3].infer("z", seed=n, **options)["z"].mean, range(12)))

    interval = sys.getswitchinterval()
    with warnings.catch_warnings(action="ignore"), ThreadPoolExecutor(6) as pool:
        alone = answers(map)
        sys.setswitchinterval(1e-5)
        try:
            together = answers(pool.map)
        finally:
            sys.setswitchinterval(interval)
    np.testing.assert_allclose(together, alone, rtol=1e-12)


def test_a_deep_model_serves_many_threads():
    model = long_model("reflections", 400).given(m=0)
    with ThreadPoolExecutor(3) as pool:
        for draws in pool.map(lambda seed: model.sample(2, seed, names=["a", "s"]), range(3)):
            assert np.allclose(draws["s"], draws["a"] + 1)


# Ctrl-C

ENDLESS = {
    "nuts": ("z ~ Normal(0, 1); plate t in 10^5; y[t] ~ Laplace(z, 1); observe y[t] = 1", "--warmup", "1000000"),
    "chain": (f"plate t in 10^9; {HMM}", "--query", "P(z[last] = 1)"),
}


@linux
@pytest.mark.slow
@pytest.mark.parametrize("compiling", [False, True])
@pytest.mark.parametrize("name", ENDLESS)
def test_ctrl_c_ends_the_command(name, compiling, tmp_path):
    text, *options = ENDLESS[name]
    (tmp_path / "a.ppl").write_text(text)
    code = "from ppl.cli import command; print(flush=True); command()"
    cache = {"NUMBA_CACHE_DIR": str(tmp_path), "PPL_KERNELS": "native"} if compiling else {}
    command = [sys.executable, "-c", code, "run", tmp_path / "a.ppl", *options]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, env=os.environ | cache) as process:
        try:
            process.stdout.readline()
            assert not compiling or b"compiling" in process.stderr.readline()
            time.sleep(0.5 if compiling else 4)
            process.send_signal(signal.SIGINT)
            assert process.wait(20) == 130 and b"Traceback" not in process.stderr.read()
        finally:
            process.kill()


@linux
def test_ctrl_c_does_not_wait_for_a_shielded_call_and_does_not_stop_it():
    released = threading.Event()
    ended = threading.Event()

    def compile_slowly():
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        released.wait(PATIENCE)
        ended.set()

    with pytest.raises(KeyboardInterrupt):
        threads.shielded(compile_slowly)
    assert not ended.is_set()
    released.set()
    assert ended.wait(PATIENCE)


# Caches


def installed(folder):
    for name, place in {"ppl": "ppl", "grammar": "ppl/grammar", "stdlib": "ppl/stdlib"}.items():
        shutil.copytree(ROOT / name, folder / place, ignore=shutil.ignore_patterns("__pycache__", "ppl.tables"))
    return {key: x for key, x in os.environ.items() if key != "NUMBA_CACHE_DIR"} | {"PYTHONPATH": str(folder)}


@linux
@pytest.mark.slow
def test_an_install_with_nowhere_to_write_works(tmp_path):
    """Root ignores permissions, so a file stands wherever a cache's folder would be made."""
    env = installed(tmp_path) | dict.fromkeys(["HOME", "XDG_CACHE_HOME"], os.devnull) | {"PPL_KERNELS": "native"}
    for package in list(tmp_path.rglob("__init__.py")):
        (package.parent / "__pycache__").touch()
    (tmp_path / "ppl" / "grammar" / "ppl.tables").mkdir()
    before = sorted(tmp_path.rglob("*"))
    done = python(
        "from ppl.cli import command; command()", "run", ROOT / "examples/sprinkler.ppl", env=env, cwd=tmp_path
    )
    assert done.returncode == 0 and "0.357" in done.stdout, done.stderr
    assert sorted(tmp_path.rglob("*")) == before


@pytest.mark.slow
def test_a_damaged_cache_of_the_grammar_is_rebuilt_in_silence(tmp_path):
    env, code = installed(tmp_path), "import ppl; print(ppl.model('a ~ Bernoulli(0.5)'))"
    for _ in range(2):
        done = python(code, env=env, cwd=tmp_path)
        assert (done.stdout.strip(), done.stderr) == ("a ~ Bernoulli(0.5)", "")
        (path,) = tmp_path.rglob("ppl.tables")
        path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])


# Writing files


@linux
def test_writing_follows_a_link_and_keeps_permissions(tmp_path):
    (real := tmp_path / "real").write_bytes(b"old")
    real.chmod(0o640)
    for name, target in {"link": real, "dangling": tmp_path / "new"}.items():
        (tmp_path / name).symlink_to(target)
        resources.write_bytes(tmp_path / name, b"new")
        assert (tmp_path / name).is_symlink() and target.read_bytes() == b"new"
    assert stat.S_IMODE(real.stat().st_mode) == 0o640 and len(list(tmp_path.iterdir())) == 4


def test_a_file_that_may_not_be_written_is_kept(tmp_path, monkeypatch):
    (path := tmp_path / "kept").write_bytes(b"old")
    path.chmod(0o444)
    monkeypatch.setattr(os, "access", lambda name, _: bool(os.stat(name).st_mode & 0o200))  # root may write anything
    with pytest.raises(ppl.DataError, match="Permission denied"):
        resources.write_bytes(path, b"new")
    assert path.read_bytes() == b"old"


def test_a_failed_write_leaves_the_old_file_and_no_draft(tmp_path, monkeypatch):
    def fail(*_):
        raise OSError(28, "No space left on device")

    (path := tmp_path / "kept").write_bytes(b"old")
    monkeypatch.setattr(Path, "replace", fail)
    with pytest.raises(ppl.DataError, match="No space"):
        resources.write_bytes(path, b"new")
    assert [x.read_bytes() for x in tmp_path.iterdir()] == [b"old"]


@linux
def test_a_pipe_is_written_to_and_not_replaced(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    with open(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        resources.write_bytes(pipe, b"through")
        assert reader.read() == b"through" and pipe.is_fifo()


@linux
def test_an_open_descriptor_is_added_to(tmp_path):
    """As with `-o /dev/stdout >> log`."""
    with (tmp_path / "log").open("ab", buffering=0) as log:
        log.write(b"before ")
        resources.write_bytes(Path(f"/dev/fd/{log.fileno()}"), b"ours")
        log.write(b" after")
    assert (tmp_path / "log").read_bytes() == b"before ours after"


def test_of_many_writers_one_wins_whole(tmp_path):
    contents, path = [bytes([n]) * (100_000 + n) for n in range(40)], tmp_path / "shared"

    def write_and_read(content):
        resources.write_bytes(path, content)
        return path.read_bytes()

    with ThreadPoolExecutor(8) as pool:
        assert set(pool.map(write_and_read, contents)) <= set(contents)
    assert list(tmp_path.iterdir()) == [path]
