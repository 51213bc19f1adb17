"""From a model to the terms and the factors of mean field.

`unknowns.py` finds the cells that q is over. `densities.py` writes each line as a polynomial in their sufficient
statistics, by the algebra of `polynomials.py`. `rows.py` lists a line's rows and the finite cells that they read, and
`tables.py` computes its numbers, with `residuals.py` for those of a normal line. `factorising.py` puts all together,
and `chains.py` tells it which runs of steps can be kept whole.
"""
