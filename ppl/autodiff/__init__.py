"""Reverse-mode automatic differentiation. Derivatives are expressions and statements too, for `ppl.native` to compile.

derivatives.py   The chain rule through the arithmetic of one cell. Each operation's own rule is in `ppl.ir.ops`.
statements.py    The statements of a program over arrays.
staging.py       Cuts an expression over plates into such statements: the forward pass.
forms.py         Knows equal expressions, checked covariances and linear systems.
reductions.py    Writes other reductions as sums, which are the only ones that the reverse pass knows.
reverse.py       Adds the statements of the reverse pass.
matrices.py      The adjoints of an inverse, a determinant and a Cholesky factor.

Compiling takes longer than a small fit does. These do without it, and give higher derivatives too:

tangents.py      The derivative of an expression in one name, as an expression.
tape.py          Evaluates expressions by a list of NumPy steps, which it runs backwards for their gradient.
tape_steps.py    Each kind of step, with its rule for adjoints.
"""
