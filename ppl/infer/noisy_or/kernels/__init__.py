"""Sum out the causes of some positive findings, one by one.

    steps.py    what can be done to the one running table, forwards and backwards; start here
    order.py    an order of elimination, as a list of such steps
    passes.py   the passes over that list, for the evidence, marginals and draws

`predicting.py` gives the posterior of the findings that were not observed, and `explanations.py` the mode.

They are written in NumPy, since nearly all their time goes to products of matrices.
"""
