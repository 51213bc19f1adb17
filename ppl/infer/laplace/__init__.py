"""Laplace's approximation: a normal at the peak of a density, whose draws are then corrected.

`method.py` is what the planner sees. `planning.py` chooses among three forms, which each give an `approximation.py`:

    plain.py           one normal for all the coordinates of NUTS's density
    nested.py          a latent Gaussian block is integrated out, and then the few scales that are left
    funnels.py         likewise for a small hierarchy that is no such block

All three draw from the normal at a peak, and weigh the draws:

    peaks.py           finds the peaks of a density, each with its normal
    slices.py          bends each axis of that normal, to follow the density along it
    proposal.py        draws from those bent normals, and adapts them to the importance weights
    normals.py         spreads the standard normals behind those draws evenly

The nested ones do so for the scales alone:

    scales.py          explores the density of the scales, and weighs joint draws
    scale_density.py   is that density, with a block integrated out by `latent_gaussian/`
    dense_integral.py  is that density, with any other coordinates integrated out
    conditionals.py    draws a block given the scales, with weights or with the correction of `expansion.py`

`marginal_mode.py` finds the mode of some unknowns, with the others integrated out in the same ways:

    corrections.py     tells what Laplace's integral leaves out
    mending.py         moves the mode by that, and measures the error that is left
"""
