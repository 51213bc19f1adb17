"""Sum out the causes of some positive findings, one by one.

    steps.py    what can be done to the one running table, forwards and backwards; start here
    order.py    an order of elimination, as a list of such steps
    passes.py   the passes over that list, for the evidence, marginals and draws

`explanations.py` finds the most probable causes, which no sweep can do.

They are written in NumPy, since nearly all their time goes to products of matrices.
"""
