"""Find the C functions of NumPy and SciPy, so that native code can call them."""

from __future__ import annotations

import ctypes
import importlib
from functools import cache
from typing import Any

import numpy as np

_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
_capsule_address = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def noise_addresses(rng: np.random.Generator) -> list[int]:
    """The addresses of NumPy's standard normal, of its uniform, and of the bit generator that both take."""
    library = _numpy_generators()
    return [_address(library.random_standard_normal), _address(library.random_standard_uniform), generator_address(rng)]


def generator_address(rng: np.random.Generator) -> int:
    return _address(rng.bit_generator.ctypes.bit_generator)


def link_numpy_sampler(name: str) -> bool:
    """Let emitted code call a function such as `random_gamma` by that name. Says whether NumPy exports it."""
    library = _numpy_generators()
    if not hasattr(library, name):
        return False
    _add_symbol(name, _address(getattr(library, name)))
    return True


@cache
def scipy_symbol(module: str, name: str, *types: str) -> str:
    """Let emitted code call a function of one of SciPy's Cython modules, and give its symbol.

    Of a function's versions for several number types, it takes the one whose signature starts with `types`.
    """
    for key, capsule in importlib.import_module(module).__pyx_capi__.items():
        if key.removeprefix("__pyx_fuse_").lstrip("0123456789_") != name:
            continue
        signature = _capsule_name(capsule)
        if not types or signature.decode().startswith(f"double ({', '.join(types)},"):
            _add_symbol(f"scipy.{name}", _capsule_address(capsule, signature))
            return f"scipy.{name}"
    raise LookupError(f"{module} exports no function {name}")


def _add_symbol(name: str, address: int) -> None:
    from ppl.native.linker import add_symbol  # this loads llvmlite, which a small problem does not need

    add_symbol(name, address)


@cache
def _numpy_generators() -> ctypes.CDLL:
    """The C functions behind `numpy.random.Generator`, which NumPy exports for native code to call."""
    return ctypes.CDLL(np.random._generator.__file__)


def _address(pointer: Any) -> int:
    return ctypes.cast(pointer, ctypes.c_void_p).value or 0
