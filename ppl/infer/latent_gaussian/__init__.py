"""Latent Gaussian models: a block of normal unknowns, under likelihoods that each read one linear predictor of it.

    log p(y, x, θ) = log N(x; given θ) + sum over sites of l(η; θ) + the rest, where η = A x + c

The block x also takes in the observations that are linear and normal. A *site* is any other term that reads it, and the
*hyperparameters* θ are the remaining unknowns. Expectation propagation, the Laplace method and `fit` all replace each
site by a Gaussian pseudo-observation of its predictor, and solve for the block on the Gaussian junction tree.

model.py        such a model, and its numbers for some values of the hyperparameters. Start here
integral.py     Newton's method for the block's mode, and the Laplace integral with its gradient
quadrature.py   the exact integral, where the block falls into small groups
remainder.py    an estimate of the Laplace integral's error, for any block
differences.py  finishes a gradient where that has no stable formula
lowering/       finds the block, the sites and the hyperparameters in a model's lines
kernels/        solves for the block, on plain arrays
"""
