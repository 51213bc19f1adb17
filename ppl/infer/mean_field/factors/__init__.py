"""The factors of q. Each has an `update`, which gives its unknown the belief that makes the bound greatest.

`finite.py` has a table for each cell, or a Markov chain for each run of steps. `conjugate.py` has the beta, Dirichlet,
gamma and Wishart factors, and `normal.py` has all the normal unknowns. Cells that share a term cannot be updated at
once, so `colouring.py` sorts them into classes that share none.
"""
