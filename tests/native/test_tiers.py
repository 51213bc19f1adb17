"""A kernel's two tiers agree to the bit, so a result never depends on which of them runs."""

import dis
import itertools
import json
import math
import os
import random
import subprocess
import sys
import threading
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
import tier_tasks
from both_tiers import compare_tiers, same_bits, two_tier_kernels

from ppl.native import interpreter
from ppl.native.kernels import Kernel
from ppl.native.parts import Role, role_of
from ppl.native.signatures import parse
from ppl.native.simd import dot

EXAMPLES = Path(__file__).parents[2] / "examples"

pytestmark = pytest.mark.filterwarnings("ignore")  # that the chains are short


def test_every_kernel_gives_the_same_bits_in_both_tiers(monkeypatch):
    compared = compare_tiers(monkeypatch)
    for task in tier_tasks.TASKS:
        tier_tasks.answers(task)
    assert set(two_tier_kernels()) - compared == set(), "these need a task in tier_tasks.py"


@pytest.mark.parametrize("task", tier_tasks.TASKS)
def test_a_seed_gives_one_result_wherever_machine_code_takes_over(task, monkeypatch):
    expected = tier_tasks.answers(task)
    turns = random.Random(0)

    def interrupted(kernel):
        native = kernel.native()

        def call(*args):
            with suppress(interpreter.OutOfTime):
                return interpreter.Call(kernel.function, parse(kernel.signature), args).attempt(turns.randrange(300))
            return native(*args)

        return call

    monkeypatch.setattr(interpreter, "perf_counter", itertools.count().__next__)  # each turn of a loop takes a second
    for kernel in two_tier_kernels().values():
        monkeypatch.setattr(kernel, "call", interrupted(kernel))
    for ours, theirs in zip(tier_tasks.answers(task), expected, strict=True):
        assert same_bits(ours, theirs)


def sum_of_products(a, b, count):
    return dot(a, 1, b, 2, count)


def test_a_dot_product_of_any_length_is_right_and_the_same_in_both_tiers():
    a, b = np.random.default_rng(0).normal(size=(2, 60))
    native = Kernel(sum_of_products, "f8(f8[::1], f8[::1], i8)").native()
    for count in range(58):
        assert native(a, b, count) == sum_of_products(a, b, count) == pytest.approx(a[1:][:count] @ b[2:][:count])


def operations(function):
    """Each instruction of a function and of the steps that it calls, with the one before it."""
    codes = [function.__code__]
    for code in codes:
        codes += [constant for constant in code.co_consts if hasattr(constant, "co_code")]
        yield from itertools.pairwise(dis.get_instructions(code))
        for name in code.co_names:
            if role_of(function.__globals__.get(name)) not in (None, Role.PRIMITIVE):
                yield from operations(function.__globals__[name])


def test_no_kernel_uses_what_python_rounds_otherwise():
    """These differ in one case in a thousand, or only on other processors, so a comparison would miss them."""
    of_numpy = {name for name, value in vars(np).items() if isinstance(value, np.ufunc) and hasattr(math, name)}
    of_numpy = {name for name in of_numpy if not name.startswith("is")} | {"power", "sum", "dot", "mean"}
    for name, kernel in two_tier_kernels().items():
        for before, instruction in operations(kernel.function):
            assert instruction.argrepr not in ("**", "**=", "@"), name
            assert not (before.argval == "np" and instruction.argval in of_numpy), name
            assert instruction.argval != "draw" or instruction.opname != "LOAD_GLOBAL", name


LESSONS = ("sprinkler", "casino", "tracker", "gaussian_field", "hybrid", "codes", "denoising")
SMALL_LESSONS = """
import contextlib, io, sys
import ppl
from ppl.cli import main
for lesson in sys.argv[1:]:
    with contextlib.redirect_stdout(io.StringIO()):
        assert not main(["run", lesson])
lawn = ppl.load(sys.argv[1])
lawn.given(grass=1).infer(method="bp")
ppl.learn(lawn.sample(200, seed=0))
print([name for name in ("numba", "llvmlite") if name in sys.modules])
"""


def test_small_lessons_import_no_compiler_even_with_an_empty_cache(tmp_path):
    lessons = [EXAMPLES / f"{name}.ppl" for name in LESSONS]
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path), "PPL_KERNELS": ""}
    command = [sys.executable, "-c", SMALL_LESSONS, *lessons]
    child = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert (child.stdout, child.stderr) == ("[]\n", "")


@pytest.mark.slow
def test_a_debugger_can_step_through_every_kernel():
    environment = os.environ | {"NUMBA_DISABLE_JIT": "1", "PYTHONPATH": os.pathsep.join(sys.path)}
    child = subprocess.run([sys.executable, __file__], env=environment, capture_output=True, text=True)
    assert child.returncode == 0, child.stderr
    interpreted, stepped_into = json.loads(child.stdout)
    for ours, theirs in zip(interpreted, short_chains(), strict=True):
        assert ours == pytest.approx(theirs, rel=1e-5, abs=1e-9)
    assert {"get4", "dot", "run", "draw", "array_at"} <= set(stepped_into)


def short_chains():
    return [np.ravel(answer).tolist() for answer in tier_tasks.answers(tier_tasks.samplers)]


if __name__ == "__main__":
    called = set()

    def note_call(frame, event, argument):
        """A debugger sees calls in the same way."""
        if frame.f_globals.get("__name__") in ("ppl.native.simd", "ppl.native.calls"):
            called.add(frame.f_code.co_name)

    sys.settrace(note_call)
    threading.settrace(note_call)
    print(json.dumps([short_chains(), sorted(called)]))
