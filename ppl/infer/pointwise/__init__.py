"""Each observation's log likelihood in each draw of a posterior, which is what leave-one-out comparison starts from.

observations.py    which of the evidence is data, and the units in which that is counted
terms.py           their log likelihoods as expressions, given every unknown; `elliptical.py` for parts of a vector,
                   and `thresholds.py` for a comparison of a continuous unknown
likelihood.py      those in each draw. Start here.
summing.py         which finite unknowns are then summed out; `switches.py` does the sums
pooling.py         larger units than cells
"""
