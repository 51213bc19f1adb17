"""The arrays that a compiled program works in: where each lies, and how a cell is written."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

from ppl.autodiff.staging import is_temporary
from ppl.autodiff.statements import External, Statement, Storage, arrays_used
from ppl.ir import expr as ir
from ppl.native.emit import Address, Emitter
from ppl.native.instructions import REAL, Value
from ppl.native.llvm import Function, literal

_STACK_CELLS = 1 << 14


def private_arrays(statements: Sequence[Statement], storage: Mapping[str, Storage]) -> set[str]:
    """Choose the small temporary arrays to keep on the stack. A C function's may have to last from call to call."""
    shared = {name for statement in statements if isinstance(statement, External) for name in arrays_used(statement)}
    sizes = {name: math.prod(array.shape) for name, array in storage.items() if is_temporary(name)}
    private = set()
    room = _STACK_CELLS
    for name in sorted(sizes, key=sizes.__getitem__):
        room -= sizes[name]
        if room >= 0 and name not in shared:
            private.add(name)
    return private


class Storer(Emitter):
    """An emitter that can write to arrays. The program's own do not exist yet, so their names stand in for them."""

    flags = "contract"

    def __init__(self, storage: Mapping[str, Storage], private: set[str]) -> None:
        super().__init__(Function(), {name: name for name in storage})
        self.storage = storage
        self._pointers = {name: self.function.scratch(math.prod(storage[name].shape)) for name in sorted(private)}

    def address(self, array: Any) -> Address:
        if not isinstance(array, str):
            return super().address(array)
        if array not in self._pointers:
            self._pointers[array] = self.add_argument(array)
        return Address(self._pointers[array], REAL)

    def strides(self, array: Any) -> list[int]:
        if not isinstance(array, str):
            return super().strides(array)
        shape = self.storage[array].shape
        outermost_first = list(range(len(shape)))
        if not self.storage[array].plain:
            outermost_first.sort(key=lambda axis: shape[axis])
        strides = [0] * len(shape)
        stride = 1
        for axis in reversed(outermost_first):
            strides[axis] = stride
            stride *= shape[axis]
        return strides

    def fill(self, name: str, value: float) -> None:
        function = self.function
        with function.loop(math.prod(self.storage[name].shape), vectorise=True) as n:
            function.store(REAL, literal(value), function.element(REAL, self.address(name).pointer, n))

    def cell(self, read: ir.Read, *more_positions: str) -> str:
        positions = [self.safe(self.whole(self.value(subscript))) for subscript in read.args]
        return self.place(read.name, [*positions, *more_positions])

    def update(self, place: str, value: Value, op: str | None) -> None:
        if op == "add":  # in any order, so that a sum vectorises
            before = self.load(place)
            value = Value(self.function.let(f"fadd reassoc contract double {before.name}, {value.name}"))
        elif op is not None:
            value = self.real(self.apply(op, self.load(place), value))
        self.function.store(REAL, value.name, place)
