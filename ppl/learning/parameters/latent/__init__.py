"""Fit a group with continuous hidden variables, such as a mixed model or a state-space model. Start at `method.py`.

method.py          Chooses how to integrate those out, and puts the rest together.
unbounding.py      Lets hidden variables of other families join the normal ones.
likelihoods.py     The likelihood by the Laplace integral, and by quadrature.
framing.py         Makes the search for a covariance of effects blind to the offsets and units of their inputs.
stand_ins.py       Does so for a covariance that is written out from scales and correlations.
starts.py          Where a search starts.
search.py          The search for its peak, and the standard errors there.
general_search.py  The slower search, for a likelihood that has no plain peak.
accuracy.py        Measures how far the approximation has moved the estimates, and mends that where it can.
edges.py           Finds the scales whose best value is 0.
ridges.py          Finds the parameters that the data leaves open.
effects.py         Predicts the hidden variables.
"""
