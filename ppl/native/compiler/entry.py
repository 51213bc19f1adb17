"""Write the function `run`, through which a compiled kernel is called.

Numba's functions have a convention of their own. Each takes a place for its result, a place for an exception, and then
its arguments taken apart into numbers and addresses. It gives a status.
"""

from __future__ import annotations

import sys
from typing import NamedTuple

from ppl.native.llvm import Function
from ppl.native.signatures import REAL, TRUTH, VOID, WHOLE, Array, Helpers, Scalar, Signature, Type

_WORD = 8  # bytes
_OBJECT_HEAD = object.__basicsize__
_TYPE = _OBJECT_HEAD - _WORD
# Where the fields lie in NumPy's `PyArrayObject` and `PyArray_Descr`. These are fixed by its binary interface.
_DATA, _RANK, _SHAPE, _STRIDES, _, _DTYPE, _FLAGS = (_OBJECT_HEAD + _WORD * n for n in range(7))
_KIND = _OBJECT_HEAD + _WORD
_BYTE_ORDER = _KIND + 2
_ITEM_SIZE = _OBJECT_HEAD + 3 * _WORD
_CONTIGUOUS, _ALIGNED, _WRITABLE = 0x1, 0x100, 0x400
_SWAPPED = ">" if sys.byteorder == "little" else "<"
# Where the fields lie in an array that Numba returns.
_OWN_RECORD, _, _OWN_CELLS, _, _OWN_DATA, _OWN_SHAPE = (_WORD * n for n in range(6))
_RESULT = "[32 x i64]"  # room for an array of any rank that a kernel has


class Operand(NamedTuple):
    type: str
    value: str


class Entry(NamedTuple):
    text: str
    #: The types of the operands with which it calls the kernel.
    passes: list[str]


def c_entry(kernel: str, signature: Signature) -> Entry:
    """Write it as a C function of floats and addresses."""
    function = Function()
    types = ["double" if parameter == REAL else "ptr" for parameter in signature.parameters]
    parameters = [Operand(type, function.fresh()) for type in types]
    result = function.variable(_RESULT, "zeroinitializer")
    operands = [Operand("ptr", result), Operand("ptr", function.variable("ptr", "null")), *parameters]
    function.call("i32", f'"{kernel}"', *operands)
    listed = ", ".join(" ".join(parameter) for parameter in parameters)
    if signature.result == VOID:
        text = function.definition(f"void @run({listed})", "ret void")
    else:
        text = function.definition(f"double @run({listed})", f"ret double {function.load('double', result)}")
    return Entry(text, [operand.type for operand in operands])


def python_entry(kernel: str, signature: Signature) -> Entry:
    """Write it as a built-in function. It checks its arguments, and lets other threads run during the call."""
    function = _Builtin()
    result = function.variable(_RESULT, "poison")
    exception = function.variable("ptr", "null")
    operands = [Operand("ptr", result), Operand("ptr", exception)]
    function.require(function.let(f"icmp eq i64 %count, {len(signature.parameters)}"))
    for n, parameter in enumerate(signature.parameters):
        operands += function.taken_apart(function.field("ptr", "%args", _WORD * n), parameter)

    thread = function.call("ptr", "PyEval_SaveThread")
    status = function.call("i32", f'"{kernel}"', *operands)
    function.call("void", "PyEval_RestoreThread", ("ptr", thread))

    function.raise_if(function.let(f"icmp sgt i32 {status}, 0"), exception)
    returned = function.as_object(result, signature.result)
    text = function.definition("ptr @run(ptr %helpers, ptr %args, i64 %count)", f"ret ptr {returned}")
    return Entry(text, [operand.type for operand in operands])


class _Builtin(Function):
    """A function over Python's C interface, in which a null result says that an exception is set."""

    def __init__(self) -> None:
        super().__init__()
        self._refusal = self.fresh()
        self._ndarray = self._helper("ndarray")

    def definition(self, header: str, ending: str) -> str:
        self._end_block(ending, following=self._refusal)
        return super().definition(header, f"ret ptr {self._call_helper('raise_mismatch')}")

    def require(self, condition: str) -> None:
        """Refuse the arguments unless a condition holds."""
        onwards = self.fresh()
        self._end_block(f"br i1 {condition}, label {onwards}, label {self._refusal}", following=onwards)

    def field(self, type: str, structure: str, offset: int) -> str:
        return self.load(type, self.element("i8", structure, offset))

    def _return_if(self, condition: str, result: str) -> None:
        leave = self.fresh()
        onwards = self.fresh()
        self._end_block(f"br i1 {condition}, label {leave}, label {onwards}", following=leave)
        self._end_block(f"ret ptr {result}", following=onwards)

    def _pass_on_exception(self) -> None:
        raised = self.call("ptr", "PyErr_Occurred")
        self._return_if(self.let(f"icmp ne ptr {raised}, null"), "null")

    def _helper(self, name: str) -> str:
        return self.call("ptr", "PyTuple_GetItem", ("ptr", "%helpers"), ("i64", str(Helpers._fields.index(name))))

    def _call_helper(self, name: str, format: str = "", *args: tuple[str, str]) -> str:
        """Call one of the `Helpers`. The format tells Python what objects to make of the arguments."""
        self.include("PyObject_CallFunction", "declare ptr @PyObject_CallFunction(ptr, ptr, ...)")
        operands = [("ptr", self._helper(name)), ("ptr", self._string(format)), *args]
        return self.let(f"call ptr (ptr, ptr, ...) @PyObject_CallFunction({', '.join(map(' '.join, operands))})")

    def _string(self, text: str) -> str:
        name = f'@"text {text}"'
        return self.include(name, f'{name} = private constant [{len(text) + 1} x i8] c"{text}\\00"')

    # Arguments

    def taken_apart(self, value: str, declared: Type) -> list[Operand]:
        if isinstance(declared, Array):
            self._check_array(value, declared)
            return self._array(value, declared)
        if isinstance(declared, tuple):
            return self._tuple(value, declared)
        if declared == REAL:
            operand = Operand("double", self.call("double", "PyFloat_AsDouble", ("ptr", value)))
        elif declared == TRUTH:
            truth = self.call("i32", "PyObject_IsTrue", ("ptr", value))
            operand = Operand("i8", self.let(f"trunc i32 {truth} to i8"))
        elif declared == WHOLE:
            number = self.call("ptr", "PyNumber_Long", ("ptr", value))
            self._pass_on_exception()
            operand = Operand("i64", self.call("i64", "PyLong_AsLongLong", ("ptr", number)))
            self.call("void", "Py_DecRef", ("ptr", number))
        else:
            raise TypeError("a kernel's scalars are b1, i8 and f8")
        self._pass_on_exception()
        return [operand]

    def _tuple(self, value: str, parts: tuple[Type, ...]) -> list[Operand]:
        self.include("PyTuple_Type", "@PyTuple_Type = external global i8")
        self._require_instance(value, "@PyTuple_Type")
        length = self.call("i64", "PyTuple_Size", ("ptr", value))
        self.require(self.let(f"icmp eq i64 {length}, {len(parts)}"))
        operands = []
        for n, part in enumerate(parts):
            operands += self.taken_apart(self.call("ptr", "PyTuple_GetItem", ("ptr", value), ("i64", str(n))), part)
        return operands

    def _require_instance(self, value: str, of: str) -> None:
        is_instance = self.call("i32", "PyType_IsSubtype", ("ptr", self.field("ptr", value, _TYPE)), ("ptr", of))
        self.require(self.let(f"icmp ne i32 {is_instance}, 0"))

    def _check_array(self, array: str, declared: Array) -> None:
        """These are the checks of `Array.admits`."""
        self._require_instance(array, self._ndarray)
        wanted = _ALIGNED
        if declared.is_contiguous:
            wanted |= _CONTIGUOUS
        if declared.is_writable:
            wanted |= _WRITABLE
        flags = self.let(f"and i32 {self.field('i32', array, _FLAGS)}, {wanted}")
        dtype = self.field("ptr", array, _DTYPE)
        comparisons = [
            f"eq i32 {flags}, {wanted}",
            f"eq i32 {self.field('i32', array, _RANK)}, {declared.rank}",
            f"eq i8 {self.field('i8', dtype, _KIND)}, {ord(declared.dtype.kind)}",
            f"eq i64 {self.field('i64', dtype, _ITEM_SIZE)}, {declared.dtype.itemsize}",
            f"ne i8 {self.field('i8', dtype, _BYTE_ORDER)}, {ord(_SWAPPED)}",
        ]
        is_admitted = "true"
        for comparison in comparisons:
            is_admitted = self.let(f"and i1 {is_admitted}, {self.let(f'icmp {comparison}')}")
        self.require(is_admitted)

    def _array(self, array: str, declared: Array) -> list[Operand]:
        """The caller holds the array throughout, so it needs no record in which to count references."""
        shape = self._words(self.field("ptr", array, _SHAPE), declared.rank)
        strides = self._words(self.field("ptr", array, _STRIDES), declared.rank)
        cells = "1"
        for length in shape:
            cells = self.let(f"mul i64 {cells}, {length.value}")
        record = parent = Operand("ptr", "null")
        item_size = Operand("i64", str(declared.dtype.itemsize))
        data = Operand("ptr", self.field("ptr", array, _DATA))
        return [record, parent, Operand("i64", cells), item_size, data, *shape, *strides]

    def _words(self, start: str, count: int) -> list[Operand]:
        return [Operand("i64", self.field("i64", start, _WORD * n)) for n in range(count)]

    # Results

    def raise_if(self, condition: str, exception: str) -> None:
        """Numba describes an exception by the address and the size of a pickle."""
        with self.when(condition):
            description = self.load("ptr", exception)
            address = self.field("i64", description, 0)
            size = self.field("i32", description, _WORD)
            self._return_if("true", self._call_helper("raise_pickled", "Ki", ("i64", address), ("i32", size)))

    def as_object(self, result: str, declared: Scalar | Array) -> str:
        if isinstance(declared, Array):
            return self._copy_of_array(result, declared)
        if declared == REAL:
            return self.call("ptr", "PyFloat_FromDouble", ("double", self.load("double", result)))
        if declared == WHOLE:
            return self.call("ptr", "PyLong_FromLongLong", ("i64", self.load("i64", result)))
        if declared == TRUTH:
            return self.call("ptr", "PyBool_FromLong", ("i64", self.let(f"zext i8 {self.load('i8', result)} to i64")))
        if declared != VOID:
            raise TypeError("a kernel's scalars are b1, i8 and f8")
        none = self._helper("none")
        self.call("void", "Py_IncRef", ("ptr", none))
        return none

    def _copy_of_array(self, result: str, declared: Array) -> str:
        """Copy a contiguous array that the kernel made into one of NumPy's, and free it."""
        shape = self._words(self.element("i8", result, _OWN_SHAPE), declared.rank)
        dtype = ("ptr", self._string(declared.dtype.str))
        copy = self._call_helper("empty", f"({'L' * declared.rank})s", *shape, dtype)
        with self.when(self.let(f"icmp ne ptr {copy}, null")):
            size = self.let(f"mul i64 {self.field('i64', result, _OWN_CELLS)}, {declared.dtype.itemsize}")
            target = ("ptr", self.field("ptr", copy, _DATA))
            self.call("ptr", "memcpy", target, ("ptr", self.field("ptr", result, _OWN_DATA)), ("i64", size))
        record = self.field("ptr", result, _OWN_RECORD)
        with self.when(self.let(f"icmp ne ptr {record}, null")):
            self.call("void", "NRT_MemInfo_call_dtor", ("ptr", record))
        return copy
