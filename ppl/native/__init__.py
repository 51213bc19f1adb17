"""Machine code, from Numba kernels and from expressions. No other part imports Numba or llvmlite.

Kernels are written once, in Python, and serve every model:

kernels.py       Chooses between their two tiers, Python and machine code. Start here.
parts.py         The steps that they call, which each tier translates.
signatures.py    Their types.
simd.py          Vector instructions.
calls.py         Calls of other native code, by address.
interpreter.py   The Python tier.
arithmetic.py    The functions of `math` with which it rounds as machine code does.
compiler/        Makes their machine code, with Numba.
cache.py         Keeps that on disk.
linker.py        Loads it with llvmlite alone. It compiles emitted code too.

Emitted code is written for one model, as the text of an LLVM function:

llvm.py          Builds that text.
emit.py          The instructions for one cell of an expression.
instructions.py  The instructions for one operation.
maths.py         An `exp` and a `log` that vectorise, and `digamma`.
symbols.py       The C functions of NumPy and SciPy.
storing.py       The arrays that the statements of `ppl.autodiff` write to.
lapack.py        The calls for those about matrices.
loops.py         The loops for the others.
fusing.py        Which of those statements can share a loop.
gradient.py      A log density and its gradient, as one function.
batches.py       That function at many positions, by the kernel in `replay.py`.
generate.py      Fills in nodes' cells in order.
recurrences.py   The native loop with which it does so for a long recurrence.
"""
