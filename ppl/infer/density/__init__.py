"""The log density of the continuous unknowns, which NUTS, `map` and `fit` follow.

target.py          puts the density together, and compiles it with its gradient
coordinates.py     lays the unconstrained numbers end to end, and maps them to the unknowns
transforms.py      writes each unknown as a function of unconstrained numbers
centring.py        does so for a cell with a location and a scale, in coordinates that a chain can tune
location_scale.py  finds that location and scale
vectors.py         gives such coordinates to one normal vector, such as a Gaussian process
factors.py         computes with the Cholesky factor of an unknown matrix, in the place of the matrix
walls.py           bounds an unknown that is an end of the support of some data
summing.py         sums the finite unknowns out
block.py           integrates a block of normal unknowns out
tree_integral.py   does so by the Gaussian junction tree
two_level/         does so group by group, for a block such as a mixed model has
propriety.py       refuses an intrinsic field that the evidence does not hold
starts.py          finds a point at which the density is finite, or says why there is none
"""
