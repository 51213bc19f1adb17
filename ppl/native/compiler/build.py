"""Have Numba translate a kernel to optimised LLVM text, and make that an object file with one function, `run`."""

from __future__ import annotations

import ctypes
import re
import threading
from functools import cache
from typing import Any

import llvmlite.binding as llvm
import numba
import numpy as np
from numba.core.sigutils import normalize_signature

from ppl.native.arithmetic import C_LIBRARY
from ppl.native.cache import ObjectCode
from ppl.native.compiler import intrinsics
from ppl.native.compiler.entry import c_entry, python_entry
from ppl.native.compiler.runtime import RUNTIME
from ppl.native.linker import new_machine, parsed, run_passes
from ppl.native.parts import PythonFunction, Role, role_of, translated, unsigned
from ppl.native.signatures import parse

_OPTIONS: dict[Role, dict[str, Any]] = {
    Role.SUBROUTINE: {},
    Role.INLINED: {"inline": "always"},
    Role.STEP: {"forceinline": True, "_nrt": False},
}
_LEVEL = 3
_IN_RUNTIME = set(re.findall(r"define \w+ @(\w+)", RUNTIME))

_lock = threading.Lock()


def compiled(function: PythonFunction, signature: str, liberties: tuple[str, ...], for_python: bool) -> ObjectCode:
    """Compile a function that Python is to call, or else emitted code."""
    write_entry = python_entry if for_python else c_entry
    with _lock:
        name, text = _lowered(function, signature, liberties)
        entry = write_entry(name, parse(signature))
        machine = new_machine(_LEVEL)
        with llvm.create_context() as context, parsed(text, machine, context) as module:
            if [str(argument.type) for argument in module.get_function(name).arguments] != entry.passes:
                raise TypeError(f"Numba {numba.__version__} passes a kernel's arguments in a way that is new to ppl")
            module.link_in(parsed(entry.text, machine, context))
            _keep_only_entry(module, machine)
            needs_numba = not _unresolved(module) <= _IN_RUNTIME
            if not needs_numba:
                module.link_in(parsed(RUNTIME, machine, context))
                _keep_only_entry(module, machine)
            return ObjectCode(machine.emit_object(module), needs_numba)


def _lowered(function: PythonFunction, signature: str, liberties: tuple[str, ...]) -> tuple[str, str]:
    """Give the name of a function's LLVM form, and the text of a module that has it and all that it calls."""
    dispatcher = _dispatcher(function, Role.SUBROUTINE, liberties)
    dispatcher.compile(signature)
    parameters, _ = normalize_signature(signature)
    text = dispatcher.inspect_llvm(parameters)
    if "numba.dynamic.globals" in text:
        raise TypeError(f"the kernel `{function.__name__}` holds an address, which no other process could use")
    return dispatcher.overloads[parameters].fndesc.mangled_name, text


@cache
def _dispatcher(function: PythonFunction, role: Role, liberties: tuple[str, ...]) -> Any:
    """Give Numba's form of a function. All that it calls take the same liberties with arithmetic."""

    def meaning(value: Any) -> Any:
        if value is unsigned:
            return numba.uint64
        if isinstance(value, unsigned):
            return np.uint64(value)
        its_role = role_of(value)
        if its_role is None:
            return value
        if its_role is Role.PRIMITIVE:
            return getattr(intrinsics, value.__name__)
        return _dispatcher(value, its_role, liberties)

    options = {"error_model": "numpy", "no_cfunc_wrapper": True, "no_cpython_wrapper": True, **_OPTIONS[role]}
    return numba.njit(fastmath=set(liberties), **options)(translated(function, meaning))


def _keep_only_entry(module: llvm.ModuleRef, machine: llvm.TargetMachine) -> None:
    """Hide all that a module defines but `run`, and drop whatever that does not reach."""
    for value in (*module.functions, *module.global_variables):
        if not value.is_declaration and value.name != "run" and not value.name.startswith("llvm."):
            value.linkage = "internal"
    passes = llvm.create_new_module_pass_manager()
    passes.add_global_dead_code_eliminate_pass()
    run_passes(passes, module, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options()))


def _unresolved(module: llvm.ModuleRef) -> set[str]:
    """The names that a module takes from elsewhere, other than from LLVM, C's library and Python."""
    declared = {value.name for value in (*module.functions, *module.global_variables) if value.is_declaration}
    foreign = {name for name in declared if not name.startswith("llvm.")}
    return {name for name in foreign if not hasattr(C_LIBRARY, name) and not hasattr(ctypes.pythonapi, name)}
