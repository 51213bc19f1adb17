"""A Gaussian block under pseudo-observations, on plain arrays. The loops themselves are in `gaussian/kernels/`.

rows.py    the equations and the sites' predictors, as the rows of one sparse matrix
solver.py  the block's normal distribution, given a pseudo-observation for each site
"""
