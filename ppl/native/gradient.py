"""A sum of terms and its gradient, as one native function.

The stages run forwards. Each term adds to the sum and to its operands' adjoints in the same loop. Then
the stages run backwards, each passing its own adjoint on to those that it read.
"""

from __future__ import annotations

import ctypes
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ppl.autodiff.reverse import add_reverse_pass, adjoint_name, chain_rule, declare_adjoint
from ppl.autodiff.staging import Stages
from ppl.autodiff.statements import Assign, External, Nest, Storage
from ppl.ir import expr as ir
from ppl.ir.evaluate import Scope
from ppl.ir.expr import Expr, Index, select
from ppl.native.loops import Compiled, compile_statements

_TOTAL = "`total"
Shapes = Mapping[str, tuple[int, ...]]


class Objective(Stages):
    """A sum that is built up term by term, and then compiled with its gradient."""

    def __init__(self, constants: Mapping[str, Any], inputs: Shapes) -> None:
        """`inputs` are the shapes of the arrays that it is a function of. They lie end to end in its argument."""
        super().__init__(constants)
        self._inputs = inputs
        self._constant_terms = 0.0
        for name, shape in inputs.items():
            self.declare(shape, name, plain=True)
            self.declare(shape, adjoint_name(name), plain=True, initial=0)
        self.declare((), _TOTAL, initial=0)

    def add(self, term: Expr, over: Sequence[Index] = ()) -> None:
        """Add a term for each position of some indexes."""
        if not self.is_live(term):
            values = Scope(self.constants).over(over).full(term)
            self._constant_terms += float(values.sum())
        elif isinstance(term, ir.Reduce) and term.op == "add":
            guard, body = term.args
            self.add(select(guard, body, 0.0), (*over, term.index))
        elif isinstance(term, ir.Apply) and term.op == "add" and not over:
            for part in term.args:
                self.add(part)
        else:
            value = self.plain(term, over)
            derivatives = chain_rule(self, value, ir.Const(1.0), {}, is_regular=False)
            self.statements.append(Nest(tuple(over), [_add_to_total(value), *derivatives]))

    def add_external(self, symbol: str, source: str, *more: str | np.ndarray) -> None:
        """Add a term that a C function computes from the array `source`. It adds to the adjoint and the sum itself."""
        adjoint = declare_adjoint(self, source)
        self.statements.append(External(symbol, (source, adjoint, _TOTAL, *more)))

    def compile(self) -> Differentiable:
        add_reverse_pass(self, list(self.statements))
        # The constant is read from an array and is not in the code, which other data can then share.
        constant = ir.Lookup(np.array([self._constant_terms]), [ir.ZERO])
        statements = [*self.statements, Nest((), [_add_to_total(constant)])]
        return Differentiable(compile_statements(statements, self.storage), self.storage, self._inputs)


def _add_to_total(value: Expr) -> Assign:
    return Assign(ir.Read(_TOTAL, ()), value, "add")


class Differentiable:
    """A compiled objective. It holds no memory to work in, so threads can share it, each with an `Evaluator`."""

    def __init__(self, compiled: Compiled, storage: Mapping[str, Storage], inputs: Shapes) -> None:
        self.compiled = compiled
        self.storage = storage
        #: The length of its argument, and where each input lies in that.
        self.size = 0
        self.parts: dict[str, slice] = {}
        for name, shape in inputs.items():
            end = self.size + int(math.prod(shape))
            self.parts[name] = slice(self.size, end)
            self.size = end


class Evaluator:
    """The memory in which one thread evaluates a function. It reads `position`, and writes `result`."""

    def __init__(self, function: Differentiable, given: Mapping[str, np.ndarray] | None = None) -> None:
        """`given` has arrays to work in, in place of some of its own."""
        self.position = np.zeros(function.size)
        #: The gradient, and then the value.
        self.result = np.zeros(function.size + 1)

        views = {_TOTAL: self.result[-1:]}
        for name, part in function.parts.items():
            views[name] = self.position[part]
            views[adjoint_name(name)] = self.result[part]
        views.update(given or {})

        def memory_for(argument: np.ndarray | str) -> np.ndarray:
            if not isinstance(argument, str):
                return argument
            if argument in views:
                return views[argument]
            return np.zeros(math.prod(function.storage[argument].shape))

        self._arrays = [memory_for(argument) for argument in function.compiled.arguments]
        self._table = (ctypes.c_void_p * len(self._arrays))(*[array.ctypes.data for array in self._arrays])
        self._native = function.compiled.function
        #: For native callers: the function's address, and that of its table of arrays.
        self.addresses = self._native.address, ctypes.addressof(self._table)

    def __call__(self, position: np.ndarray) -> tuple[float, np.ndarray]:
        """Give the value and the gradient."""
        self.position[:] = position
        self._native.call(self._table, 0, 0)
        return float(self.result[-1]), self.result[:-1].copy()
