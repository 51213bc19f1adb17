"""Exact answers by conditioning, where elimination is past its budget or far dearer.

To condition on a variable is to solve the problem once for each of its values. That takes the variable out of the
graph, and zeros in the tables may then take out many more. Start at `method.py`.

    first_try.py  a short try ahead of elimination, for a network that is mostly deterministic
    choosing.py   the choice between the two ways below, within a budget
    residual.py   what is left once the zeros have been propagated, with its contraction tree
    searching.py  a search that propagates after each choice, and remembers the components that it has solved
    cutset.py     one elimination for each assignment of a few variables, which trades time for memory
    kernels/      the propagation, the search, and the passes over its trace
"""
