"""Laplace's approximation: a normal at the peak of a density, whose draws are then corrected.

method.py         is what the planner sees
planning.py       chooses between the next two, which each give an `approximation.py`
plain.py          approximates a compiled density, which is that of NUTS
nested.py         integrates a latent Gaussian block out, and then the few scales that are left

peaks.py          finds the peaks of a density, each with its normal
slices.py         bends each axis of that normal to follow the density along it
proposal.py       draws from those bent normals, and adapts them to the importance weights
normals.py        spreads the standard normals behind those draws evenly
scale_density.py  is the density of the scales, with the block integrated out by `latent_gaussian/`
conditionals.py   draws the block given the scales, with weights or with the correction of `expansion.py`

marginal_mode.py  finds the mode of some unknowns, with the others integrated out by the same approximation
"""
