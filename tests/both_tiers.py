"""Make each small call of a kernel in both tiers, and compare their bits. `pytest --both-tiers` does so in any test."""

import importlib
import math
from functools import cache, partial
from pathlib import Path

import numpy as np

import ppl
from ppl.native.interpreter import BeyondPython, Call, OutOfTime
from ppl.native.kernels import Kernel
from ppl.native.signatures import parse


@cache
def all_kernels():
    """Each kernel of the package, by its name."""
    package = Path(ppl.__file__).parent
    kernels = {}
    for path in sorted(package.rglob("*.py")):
        if "ppl.native.kernels import" not in path.read_text(encoding="utf-8"):
            continue
        module = importlib.import_module(".".join(path.relative_to(package.parent).with_suffix("").parts))
        for name, value in vars(module).items():
            for key, kernel in value.items() if name.isupper() and isinstance(value, dict) else [("", value)]:
                if isinstance(kernel, Kernel) and kernel.function.__module__ == module.__name__:
                    kernels[f"{module.__name__}.{name} {key}".strip()] = kernel
    return kernels


def two_tier_kernels():
    """Each kernel that Python can run, by its name."""
    return {name: kernel for name, kernel in all_kernels().items() if not kernel.liberties}


def compare_tiers(monkeypatch, seconds=math.inf):
    """Give a set, to which each kernel adds its name once it has agreed. Python has `seconds` for each call."""
    compared = set()
    for name, kernel in two_tier_kernels().items():
        monkeypatch.setattr(kernel, "call", partial(_in_both_tiers, kernel, name, compared, seconds))
    return compared


def _in_both_tiers(kernel, name, compared, seconds, *args):
    in_either_tier = kernel.call
    native = kernel.native()
    kernel.call = in_either_tier  # loading has put the machine code there
    call = Call(kernel.function, parse(kernel.signature), args)
    if call.cells > 1e6 * seconds:
        return native(*args)
    arrays = [array for array in _arrays_in(args) if array.flags.writeable]
    before = [array.copy() for array in arrays]
    native(*args)  # so that scratch memory that it reaches by address is the same before each tier's turn
    _restore(arrays, before)
    try:
        from_python = [call.attempt(seconds), *(array.copy() for array in arrays)]
    except OutOfTime:
        return native(*args)
    except BeyondPython as error:
        if not isinstance(error.__cause__, FloatingPointError):  # anything but an overflow is a fault in the kernel
            raise
        return native(*args)
    _restore(arrays, before)
    result = native(*args)
    for n, (ours, theirs) in enumerate(zip(from_python, [result, *arrays], strict=True)):
        assert same_bits(ours, theirs), f"the tiers of {name} differ in output {n}"
    compared.add(name)
    return result


def _restore(arrays, originals):
    for array, original in zip(arrays, originals, strict=True):
        array[...] = original


def _arrays_in(value):
    if isinstance(value, tuple):
        return [array for part in value for array in _arrays_in(part)]
    return [value] if isinstance(value, np.ndarray) else []


def same_bits(a, b):
    """Any two NaNs count as the same, but 0 and -0 do not."""
    if not isinstance(a, np.ndarray | float):
        return type(a) is type(b) and a == b
    a, b = np.asarray(a), np.asarray(b)
    if a.dtype.kind == "f":
        a, b = (np.where(np.isnan(x), np.nan, x) for x in (a, b))
    return a.dtype == b.dtype and a.shape == b.shape and a.tobytes() == b.tobytes()
