"""Reading the longer kinds of expression into `Term`s. `../reader.py` chooses among them.

subscripts.py        `x[i]`, `z[t-1]`, `z[last]`
comparisons.py       `==`, `<` and `in`, between numbers, labels and dates
choices.py           `if` and `match`
reductions.py        `sum`, `max` and their like
sparse_sums.py       sums along the rows of a sparse input
own_cells.py         which cells a reduction or `size` runs over, in sequences of unequal length
functions.py         calls of builtins
unknown_calls.py     hints for a call of a name that nothing defines
matrices.py          the builtins of vectors and matrices
matrix_notation.py   `w^T x` and `A^T`, and the powers and products that a lecture would mean of whole matrices
neighbours.py        `components`, of a graph that is given as data
"""
