"""Compile LLVM's text to object code, and link object code into this process. Importing this imports llvmlite."""

from __future__ import annotations

import ctypes
import pickle
import threading
from collections.abc import Callable
from functools import cache, lru_cache
from typing import Any, NamedTuple, NoReturn

import llvmlite.binding as llvm
import numpy as np

from ppl.native.cache import ObjectCode
from ppl.native.signatures import Helpers

add_symbol = llvm.add_symbol

_MOST_KEPT = 256  # compiled functions that no model holds any more
_FASTCALL = 0x80  # Python's flag for a C function that takes an array of arguments and their number

_compiler_lock = threading.Lock()


class Linked(NamedTuple):
    """The machine code of a function `run`, which lives as long as its engine does."""

    engine: llvm.ExecutionEngine
    address: int


def compile_and_link(text: str, level: int) -> Linked:
    """This must not run on the thread that Ctrl-C stops: LLVM's objects crash if they are dropped half made."""
    with _compiler_lock:
        return _compile(text, level)


@lru_cache(maxsize=_MOST_KEPT)
def _compile(text: str, level: int) -> Linked:
    """Only the machine code is kept. What LLVM builds on the way to it takes a megabyte for the smallest function."""
    machine = _shared_machine(level)
    with llvm.create_context() as context, parsed(text, machine, context) as module:
        builder = llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(speed_level=level))
        run_passes(builder.getModulePassManager(), module, builder)
        object_code = machine.emit_object(module)
    return _link(object_code)


def parsed(text: str, machine: llvm.TargetMachine, context: llvm.ContextRef) -> llvm.ModuleRef:
    module = llvm.parse_assembly(text, context)
    module.triple = machine.triple
    module.data_layout = str(machine.target_data)
    module.verify()
    return module


def run_passes(passes: llvm.ModulePassManager, module: llvm.ModuleRef, builder: llvm.PassBuilder) -> None:
    passes.run(module, builder)
    # llvmlite never frees the passes by itself: their class inherits an empty `_dispose` ahead of this one.
    llvm.NewPassManager._dispose(passes)
    passes.detach()


@cache
def processor() -> str:
    """This processor's name and features, as LLVM sees them."""
    return f"{llvm.get_process_triple()} {llvm.get_host_cpu_name()} {llvm.get_host_cpu_features().flatten()}"


def new_machine(level: int) -> llvm.TargetMachine:
    """LLVM's description of this processor, for one level of optimisation."""
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    features = llvm.get_host_cpu_features().flatten()
    target = llvm.Target.from_default_triple()
    return target.create_target_machine(llvm.get_host_cpu_name(), features, level, jit=True)


_shared_machine = cache(new_machine)


def _link(object_code: bytes) -> Linked:
    """An engine needs a module, and a machine of its own, which stays small unused."""
    with llvm.create_context() as context, llvm.parse_assembly("", context) as empty:
        engine = llvm.create_mcjit_compiler(empty, new_machine(0))
        engine.remove_module(empty)
    engine.add_object_file(llvm.ObjectFileRef.from_data(object_code))
    engine.finalize_object()
    return Linked(engine, engine.get_function_address("run"))


# Kernels


class _MethodDefinition(ctypes.Structure):
    """Python's `PyMethodDef`."""

    _fields_ = (
        ("name", ctypes.c_char_p),
        ("address", ctypes.c_void_p),
        ("flags", ctypes.c_int),
        ("doc", ctypes.c_char_p),
    )


def link_kernel(code: ObjectCode) -> Linked:
    if code.needs_numba:
        from numba.core.registry import cpu_target

        cpu_target.target_context.refresh()  # this tells LLVM where Numba's runtime is
    return _link(code.content)


def python_function(code: ObjectCode, name: str, mismatch: Callable[[], Exception]) -> Callable[..., Any]:
    """Make a kernel a built-in function, as an extension module would. A call of one costs well under a microsecond."""

    def raise_mismatch() -> NoReturn:
        raise mismatch()

    linked = link_kernel(code)
    definition = _MethodDefinition(name.encode(), linked.address, _FASTCALL, None)
    helpers = Helpers(None, np.ndarray, np.empty, raise_mismatch, _raise_pickled, kept_alive=(linked, definition))
    prototype = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p)
    return prototype(("PyCFunction_NewEx", ctypes.pythonapi))(ctypes.addressof(definition), helpers, None)


def _raise_pickled(address: int, size: int) -> NoReturn:
    """Numba keeps each exception that a kernel can raise, such as a `MemoryError`, as a pickle in its code."""
    kind, args, _ = pickle.loads(ctypes.string_at(address, size))
    raise kind(*args or ())
