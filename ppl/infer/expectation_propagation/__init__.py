"""Expectation propagation, for a Gaussian block under likelihoods that each read one linear predictor.

Read `textbook.py` first. `ppl.infer.latent_gaussian` finds the block and its sites, `lowering/` turns those into sparse
matrices and tilted moments, and `kernels/` sweeps over them. `fitting.py` puts the two together, and `checks.py` and
`rivals.py` judge the outcome. `posterior.py` gives the marginals that have closed forms, and `drawing.py` the draws for
all else, both with the help of `tilted.py`. `method.py` and `answers.py` are what the planner sees.
"""
