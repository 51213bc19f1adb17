"""The fast form of Gaussian inference, on plain arrays. It knows nothing of the language.

system.py       the input: equations over numbered cells
kalman.py       the square-root Kalman filter
ordering.py     an order of elimination
cliques.py      the junction tree for that order
passes.py       the two passes over that tree
precision.py    the same passes by way of the precision matrix, for a system that is solved many times
smoother.py     means, covariances and draws from what those passes leave
steady.py       a quicker smoother, for long chains whose steps are all alike
information.py  fields that are given by a sparse precision matrix
superlu.py      the call of SciPy's sparse factorisation
"""
