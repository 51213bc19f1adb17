"""Rewrite a Gaussian field of real `var`s as one normal vector, which the samplers take like any other node.

The log weight of such a field is `b(u) . x - x . Q(u) . x / 2` and a constant, where u are its unknown parents. Its
normaliser is a function of those, and has to be counted. Start at `planning.py`.

planning.py      what the planner calls
directing.py     puts the vector in the place of the `var`s
cells.py         numbers the field's cells, and has the vector's node
weights.py       parts a coefficient into what the data fixes and a *weight*, which the unknowns do
expansion.py     multiplies the potentials out, into sparse arrays
blocks.py        cuts the field into independent blocks, and solves its linear constraints
forms.py         factorises a block's precision once, for all values of the weights
distribution.py  the vector's log density, with its normaliser, and its draws
coordinates.py   the unconstrained numbers that NUTS moves
sites.py         how far a chain centres those
products.py      a sparse matrix times a vector, as an expression
"""
