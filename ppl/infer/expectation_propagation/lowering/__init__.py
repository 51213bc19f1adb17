"""From a latent Gaussian model to what the kernels take.

switches.py     sums out a finite unknown that belongs to one observation
matrices.py     writes the block, and any affine name, as sparse matrices
likelihoods.py  chooses a closed form or quadrature for each site
curves.py       finds the kinks and the jumps of a likelihood
"""
