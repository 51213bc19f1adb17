"""Compile a kernel to object code that needs nothing of Numba's. This is imported only when there is none on disk.

build.py       Has Numba translate the kernel to LLVM's text, and joins that with the next two.
entry.py       The function through which Python, or emitted code, calls it.
runtime.py     The memory of the arrays and lists that it makes.
intrinsics.py  The instructions for the primitives of `simd.py` and `calls.py`.
"""
