"""Fit a group with continuous hidden variables, such as a mixed model or a state-space model. Start at `method.py`.

method.py       Chooses how to integrate those out, and puts the rest together.
unbounding.py   Lets hidden variables of other families join the normal ones.
likelihoods.py  The likelihood by the Laplace integral, and by quadrature.
starts.py       Where a search starts.
search.py       The search for its peak, and the standard errors there.
accuracy.py     Measures how far the approximation has moved the estimates, and mends that where it can.
edges.py        Finds the scales whose best value is 0.
effects.py      Predicts the hidden variables.
"""
