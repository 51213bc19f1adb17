"""Write a function in LLVM's assembly language, and compile it for this processor.

Every function takes the addresses of some arrays and two integers, and gives an integer. Shapes are
constants in its text, and equal texts are compiled once.
"""

from __future__ import annotations

import ctypes
import struct
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING

import numpy as np

from ppl.runtime.threads import shielded

if TYPE_CHECKING:
    from ppl.native.linker import Linked

_SIGNATURE = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_void_p, ctypes.c_int64, ctypes.c_int64)
# The optimiser's time grows faster than the code does, and loops repay it best. These count instructions.
_LONGEST_OPTIMISED = 50_000
_LONGEST_OPTIMISED_WITH_LOOPS = 200_000


class Native:
    """A compiled function. Other threads can run while it does."""

    def __init__(self, linked: Linked) -> None:
        self._linked = linked  # the machine code lives as long as it does
        self.address = linked.address
        self.call = _SIGNATURE(self.address)

    def __call__(self, arrays: Sequence[np.ndarray], start: int, stop: int) -> int:
        return self.call(address_table(*map(address_of, arrays)), start, stop)


def address_table(*addresses: int) -> bytes:
    """The first argument of a compiled function. It keeps none of the arrays alive."""
    return struct.pack("P" * len(addresses), *addresses)


def address_of(array: np.ndarray) -> int:
    try:
        return ctypes.addressof(ctypes.c_char.from_buffer(array.data))  # which is twice as quick as the other way
    except (TypeError, ValueError):  # it is empty, or cannot be written to
        return array.ctypes.data


def literal(value: float) -> str:
    """Write a double, bit for bit."""
    return "0x" + struct.pack(">d", value).hex()


class Function:
    """The text of a function, written one instruction at a time.

    Its integer arguments are `%start` and `%stop`. No two of its arrays may overlap if one is written to. Values are
    passed around as their text: a register such as `%v7`, or a literal.
    """

    def __init__(self) -> None:
        self._allocations: list[str] = []
        self._instructions: list[str] = []
        self._declarations: dict[str, str] = {}
        self._register_count = 0
        self._array_count = 0
        #: How many loops lie around the next instruction.
        self.depth = 0

    def fresh(self) -> str:
        """Name a new register or label."""
        self._register_count += 1
        return f"%v{self._register_count}"

    def do(self, instruction: str) -> None:
        self._instructions.append(instruction)

    def let(self, instruction: str) -> str:
        """Write an instruction, and give the register that holds its result."""
        register = self.fresh()
        self.do(f"{register} = {instruction}")
        return register

    def array(self) -> str:
        """Take one more of the caller's arrays, and give its address."""
        self._array_count += 1
        return f"%array{self._array_count - 1}"

    def variable(self, type: str, initial: str) -> str:
        """Make a place that can be assigned to. LLVM keeps it in a register."""
        place = self.fresh()
        self._allocations.append(f"{place} = alloca {type}")
        self.store(type, initial, place)
        return place

    def scratch(self, cells: int) -> str:
        """Make an array of doubles on the stack. LLVM knows that no caller sees it, and may do without it."""
        place = self.fresh()
        self._allocations.append(f"{place} = alloca [{cells} x double], align 32")
        return place

    def element(self, type: str, array: str, offset: str | int) -> str:
        """Give the address of `array[offset]`."""
        return self.let(f"getelementptr inbounds {type}, ptr {array}, i64 {offset}")

    def load(self, type: str, place: str) -> str:
        return self.let(f"load {type}, ptr {place}{_alignment(type)}")

    def store(self, type: str, value: str, place: str) -> None:
        self.do(f"store {type} {value}, ptr {place}{_alignment(type)}")

    def offset(self, base: str | int, *terms: tuple[str, int]) -> str:
        """Add to the base each position times its stride."""
        for position, stride in terms:
            if stride:
                step = self.let(f"mul nsw i64 {position}, {stride}")
                base = self.let(f"add nsw i64 {base}, {step}")
        return str(base)

    def call(self, result: str, name: str, *args: tuple[str, str], flags: str = "") -> str:
        """Call a function whose result has the type `result`. Each argument is a type and a value."""
        self.declare(result, name, *[type for type, _ in args])
        operands = ", ".join(f"{type} {value}" for type, value in args)
        instruction = f"call {flags} {result} @{name}({operands})"
        if result == "void":
            self.do(instruction)
            return ""
        return self.let(instruction)

    def declare(self, result: str, name: str, *types: str) -> None:
        """Make a function of LLVM's or of a library known, unless it is already."""
        self._declarations.setdefault(name, f"declare {result} @{name}({', '.join(types)})")

    def include(self, name: str, definition: str) -> str:
        """Add another function for this one to call."""
        self._declarations[name] = definition
        return name

    @contextmanager
    def loop(
        self, stop: str | int, start: str | int = 0, step: int = 1, vectorise: bool = False, interleave: bool = False
    ) -> Iterator[str]:
        """Repeat what is written inside, and give the counter. The loop runs at least once.

        With `vectorise` it is not unrolled, since LLVM cannot vectorise a loop that it has unrolled. With
        `interleave` too, each turn takes two vectors, so that the processor can work on one while the other waits.
        """
        if start == 0 and stop == 1:
            yield "0"
            return
        counter = self.variable("i64", str(start))
        body = self.fresh()
        end = self.fresh()
        self._end_block(f"br label {body}", following=body)
        position = self.load("i64", counter)
        self.depth += 1
        yield position
        self.depth -= 1
        next_position = self.let(f"add nsw i64 {position}, {step}")
        self.store("i64", next_position, counter)
        more = self.let(f"icmp ne i64 {next_position}, {stop}")
        branch = f"br i1 {more}, label {body}, label {end}"
        if vectorise:
            branch += ", !llvm.loop !1" if interleave else ", !llvm.loop !0"
        self._end_block(branch, following=end)

    @contextmanager
    def when(self, condition: str) -> Iterator[None]:
        """Run what is written inside only if the condition holds."""
        body = self.fresh()
        end = self.fresh()
        self._end_block(f"br i1 {condition}, label {body}, label {end}", following=body)
        yield
        self._end_block(f"br label {end}", following=end)

    def _end_block(self, branch: str, following: str) -> None:
        self.do(branch)
        self.do(following.removeprefix("%") + ":")

    def compiled(self, result: str = "0") -> Native:
        """Compile the function, which returns the integer `result`."""
        return shielded(_compile, self._text(result))

    def definition(self, header: str, ending: str) -> str:
        """Give the instructions as a function, after the declarations of those that it calls."""
        body = [*self._allocations, *self._instructions, ending]
        return "\n".join([*self._declarations.values(), f"define {header} {{", *body, "}"])

    def _text(self, result: str) -> str:
        """`@run` unpacks a table of addresses for `@body`, whose parameters promise that no two arrays overlap.

        `alwaysinline` has it inlined at once. LLVM would otherwise optimise it on its own, and again inside `@run`.
        """
        arrays = range(self._array_count)
        parameters = "".join(f"ptr noalias %array{n}, " for n in arrays) + "i64 %start, i64 %stop"
        lines = [
            self.definition(f"internal i64 @body({parameters}) alwaysinline", f"ret i64 {result}"),
            "define i64 @run(ptr %arrays, i64 %start, i64 %stop) {",
            *[f"%place{n} = getelementptr ptr, ptr %arrays, i64 {n}" for n in arrays],
            *[f"%array{n} = load ptr, ptr %place{n}" for n in arrays],
            f"%result = call i64 @body({parameters})",
            "ret i64 %result",
            "}",
            '!0 = distinct !{!0, !{!"llvm.loop.unroll.disable"}}',
            '!1 = distinct !{!1, !{!"llvm.loop.unroll.disable"}, !{!"llvm.loop.interleave.count", i32 2}}',
        ]
        return "\n".join(lines)


def _alignment(type: str) -> str:
    """A vector, such as `<4 x double>`, may start at any element of its array."""
    return ", align 8" if type.startswith("<") else ""


def _compile(text: str) -> Native:
    from ppl.native.linker import compile_and_link  # this loads llvmlite, which a small problem does not need

    return Native(compile_and_link(text, _optimisation_level(text)))


def _optimisation_level(text: str) -> int:
    has_loops = "br i1" in text
    longest = _LONGEST_OPTIMISED_WITH_LOOPS if has_loops else _LONGEST_OPTIMISED
    return 2 if text.count("\n") <= longest else 0
