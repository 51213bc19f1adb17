"""Emitted code is freed when nothing needs it."""

import itertools
import os
import subprocess
import sys

import pytest

MANY_FUNCTIONS = """
import os
from pathlib import Path
from ppl.native.llvm import Function

def megabytes_after(numbers):
    for n in numbers:
        assert Function().compiled(str(n))([], 0, 0) == n
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 1e6

for start, stop in ((0, 5), (5, 300), (300, 370), (370, 440), (440, 510)):
    print(megabytes_after(range(start, stop)))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_memory_levels_off_as_functions_are_compiled():
    one_heap = os.environ | {"MALLOC_ARENA_MAX": "1"}  # a busy machine opens others for the threads
    printed = subprocess.check_output([sys.executable, "-c", MANY_FUNCTIONS], env=one_heap)
    sizes = [float(size) for size in printed.split()]
    filling, *later = [after - before for before, after in itertools.pairwise(sizes)]
    assert filling < 30
    assert min(later) < 0.7  # a leak shows in every stretch, and a step of the allocator in one
