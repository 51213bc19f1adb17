"""When machine code takes over from Python, how it is called, and how it is kept on disk."""

import importlib
import itertools
import math
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from both_tiers import two_tier_kernels

from ppl.native import cache, interpreter, kernels, linker
from ppl.native.compiler import build
from ppl.native.kernels import Kernel

SCALED = """
from ppl.native.kernels import kernel
{line}

@kernel("i8(i8)")
def scaled(n):
    return {factor} * n
"""


def add_up(cells, turns):
    for _ in range(turns):
        cells[0] += 1
    return cells[0]


def spread(pair, flag, weight):
    numbers, sizes = pair
    result = np.zeros((sizes[0] * sizes[1], 2))
    items = list(numbers[0])
    result[0, int(flag)] = weight * items[-1] + len(set(sizes))
    return result


ADD_UP = "f8(f8[::1], i8)"
SPREAD = "f8[:, ::1](Tuple((Array(f8, 2, 'A', readonly=True), i4[::1])), b1, f8)"


@pytest.fixture(autouse=True)
def compilations(tmp_path, monkeypatch):
    """The cache starts empty. This lists the functions that are compiled."""
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(kernels, "_ALWAYS_NATIVE", False)
    names = []
    compiled = build.compiled
    monkeypatch.setattr(build, "compiled", lambda *args: names.append(args[0].__name__) or compiled(*args))
    return names


@pytest.fixture
def clock(monkeypatch):
    """Each look at the clock takes a millisecond, and so does each turn of a loop. This lists the looks."""
    looks = []

    def look():
        looks.append(None)
        return len(looks) / 1000

    monkeypatch.setattr(kernels, "perf_counter", look)
    monkeypatch.setattr(interpreter, "perf_counter", look)
    return looks


def is_native(kernel):
    return type(kernel.call) is type(len)


# The choice of a tier


def test_many_small_calls_reach_machine_code_and_then_the_next_process_starts_there(clock, compilations):
    kernel = Kernel(add_up, ADD_UP)
    cells = np.zeros(1)
    assert [kernel.call(cells, 7) for _ in range(10)] == list(range(7, 77, 7)) and not compilations
    assert [kernel.call(cells, 7) for _ in range(90)][-1] == 700 and is_native(kernel)
    later = Kernel(add_up, ADD_UP)
    assert later.call(cells, 1) == 701 and is_native(later)
    assert compilations == ["add_up"]


def test_a_long_call_is_undone_and_made_natively(clock):
    assert Kernel(add_up, ADD_UP).call(np.zeros(1), 10**6) == 10**6
    assert len(clock) < 400


def test_a_call_on_large_arrays_is_never_tried_in_python(clock):
    assert Kernel(add_up, ADD_UP).call(np.zeros(10**6), 1) == 1
    assert not clock


def test_time_lost_in_earlier_processes_counts(clock, compilations):
    for _ in range(2):
        Kernel(add_up, ADD_UP).call(np.zeros(1), 120)
    assert not compilations
    Kernel(add_up, ADD_UP).call(np.zeros(1), 120)
    assert compilations


def test_python_runs_a_cached_kernel_until_that_has_cost_what_importing_llvmlite_would(clock, monkeypatch):
    Kernel(add_up, ADD_UP).native()
    monkeypatch.delitem(sys.modules, "llvmlite.binding")
    monkeypatch.setattr(Kernel, "_time_interpreted", 0.0)
    kernel = Kernel(add_up, ADD_UP)
    assert kernel.call(np.zeros(1), 25) == 25 and not is_native(kernel)
    assert kernel.call(np.zeros(1), 25) == 25 and is_native(kernel)


def test_machine_code_takes_over_where_python_would_overflow():
    def product(numbers):
        numbers[2] += 1
        return numbers[0] * numbers[1]

    numbers = np.array([70_000, 70_000, 0], np.int32)
    assert Kernel(product, "i8(i4[::1])").call(numbers) == 4_900_000_000
    assert numbers[2] == 1


def test_ctrl_c_in_python_leaves_the_arrays_as_they_were(monkeypatch):
    looks = itertools.count()

    def look():
        if next(looks) == 5:
            raise KeyboardInterrupt
        return 0

    monkeypatch.setattr(interpreter, "perf_counter", look)
    cells = np.zeros(1)
    with pytest.raises(KeyboardInterrupt):
        Kernel(add_up, ADD_UP).call(cells, 9)
    assert cells[0] == 0


def test_threads_share_one_compilation(clock, compilations):
    kernel = Kernel(add_up, ADD_UP)
    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(lambda _: kernel.call(np.zeros(1), 50), range(40))) == {50}
    assert compilations == ["add_up"]


# Calls


def test_both_tiers_take_and_refuse_the_same_arguments():
    numbers = np.broadcast_to(np.arange(6.0)[::2], (2, 3))
    sizes = np.array([1, 2], np.int32)
    frozen = np.frombuffer(sizes.tobytes(), np.int32)
    unaligned = np.frombuffer(bytearray(9), np.int32, offset=1)
    wrong_sizes = [sizes.astype(kind) for kind in ("i8", "u4", "f4", sizes.dtype.newbyteorder())]
    wrong_sizes += [[1, 2], sizes[None], sizes[::-1], frozen, unaligned]
    wrong = [((numbers, other), True, 1.0) for other in wrong_sizes]
    wrong += [([numbers, sizes], True, 1.0), ((numbers,), True, 1.0), ((numbers, sizes), True)]
    wrong += [((numbers, sizes), True, [{}])]
    for call in (Kernel(spread, SPREAD).call, Kernel(spread, SPREAD).native()):
        assert call((numbers, sizes), np.True_, 3).tolist() == [[0, 14], [0, 0]]
        for args in wrong:
            with pytest.raises(TypeError):
                call(*args)
    with pytest.raises(ValueError, match="negative dimensions"):
        call((numbers, np.array([-1, 2], np.int32)), True, 1.0)
    with pytest.raises(MemoryError):
        call((numbers, np.array([2**28, 2**28], np.int32)), True, 1.0)


def test_a_kernel_may_need_more_of_numba_than_ppl_stands_in_for():
    def factorial(n):
        return math.gamma(n + 1)

    assert Kernel(factorial, "f8(f8)", native=True).call(4) == 24


LOADING = """
import os, sys
import numpy as np
from pathlib import Path
from ppl.infer.elimination.kernels.ordering import least_cells
from ppl.learning.structure.scoring.counting import histogram

def megabytes_after(calls):
    for _ in range(calls):
        assert histogram(np.zeros(1, np.int16), 100)[0] == 1
        assert least_cells(np.full(40, 2), np.array([[n, n + 1] for n in range(39)]), np.inf) > 0
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 1e6

before = megabytes_after(100)
print("numba" in sys.modules, megabytes_after(1500) - before < 1)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_cached_kernels_load_without_numba_and_free_what_they_allocate(monkeypatch):
    monkeypatch.undo()
    for kernel in two_tier_kernels().values():
        kernel.native()
        assert not kernel._file.read(linker.processor()).needs_numba, kernel.function
    environment = os.environ | {"PPL_KERNELS": "native"}
    assert subprocess.check_output([sys.executable, "-c", LOADING], env=environment) == b"False True\n"


# The cache

DAMAGE = {
    "empty": lambda content: b"",
    "truncated": lambda content: content[: len(content) // 2],
    "garbage": lambda content: np.random.default_rng(0).bytes(len(content)),
    "zeros inside": lambda content: content[:100] + bytes(400) + content[500:],
}


@pytest.mark.parametrize("damage", DAMAGE.values(), ids=DAMAGE)
def test_a_damaged_kernel_is_compiled_again_and_mended(damage, tmp_path, compilations):
    Kernel(add_up, ADD_UP).native()
    (path,) = tmp_path.rglob("*.kernel")
    path.write_bytes(damage(path.read_bytes()))
    for _ in range(2):
        assert Kernel(add_up, ADD_UP).native()(np.zeros(1), 3) == 3
    assert len(compilations) == 2
    assert list(path.parent.iterdir()) == [path]


@pytest.mark.parametrize("what", ["ppl.native.linker.processor", "ppl.native.cache._toolchain"])
def test_code_for_another_processor_or_compiler_is_not_loaded(what, monkeypatch, compilations):
    Kernel(add_up, ADD_UP).native()
    monkeypatch.setattr(what, lambda: "another")
    Kernel(add_up, ADD_UP).native()
    assert len(compilations) == 2


def test_a_folder_that_cannot_be_written_is_still_read(tmp_path, monkeypatch, compilations):
    Kernel(add_up, ADD_UP).native()
    monkeypatch.setattr(os, "access", lambda path, mode: not path.is_relative_to(tmp_path))
    Kernel(add_up, ADD_UP).native()
    assert len(compilations) == 1


def scaled_afresh():
    """What the kernel's machine code gives for 1 after a new start."""
    cache._source.cache_clear()
    try:
        return importlib.import_module("scaling.kernels").scaled.native()(1)
    finally:
        for name in [name for name in sys.modules if name.startswith("scaling")]:
            del sys.modules[name]


@pytest.mark.parametrize(
    ("line", "factor"),
    [
        ("from scaling.constants import FACTOR", "FACTOR"),
        ("from scaling import (\n    constants as c,\n)", "c.FACTOR"),
        ("import scaling.between", "scaling.between.FACTOR"),
    ],
)
def test_a_kernel_is_compiled_again_when_a_file_that_it_includes_changes(
    line, factor, tmp_path, monkeypatch, compilations
):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr("sys.dont_write_bytecode", True)
    package = tmp_path / "scaling"
    package.mkdir()
    (package / "__init__.py").touch()
    (package / "kernels.py").write_text(SCALED.format(line=line, factor=factor))
    (package / "between.py").write_text("from scaling.constants import FACTOR")
    for value in (1, 2):
        (package / "constants.py").write_text(f"FACTOR = {value}")
        assert scaled_afresh() == scaled_afresh() == len(compilations) == value
