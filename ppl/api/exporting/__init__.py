"""A posterior as ArviZ takes it. Start at `groups.py`.

`draws.py` gets the draws of the posterior, the prior and the replicates, and `labelling.py` turns arrays into xarrays.
The log likelihood is worked out in `infer/pointwise/`.
"""
