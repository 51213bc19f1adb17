"""Expectation propagation on plain arrays. It knows nothing of the language.

sweeps.py      the algorithm: cavities, damped updates of all sites at once, and the evidence
moments.py     tilted moments in closed form, for thresholds, intervals and the probit
quadrature.py  tilted moments of any other likelihood
merging.py     joins the intervals that bound one predictor
block.py       the input: sparse equations and predictors, with each site's private cells folded in
joint.py       the normal distribution q of some sites, by a sparse factorisation
factorised.py  the same by belief propagation, where the factor would fill in
fill.py        tells quickly that it would
lanczos.py     finds the few directions in which the factorised q is too narrow
perturbing.py  exact draws of q by conjugate gradients, and the variances that they show
unfolding.py   q's moments and draws for every cell, private ones included
transport.py   carries those draws over to the tilted distributions
"""
