"""Exact answers about counts with no bound, by summing over windows whose error is bounded from the posterior.

Each count gets a window of values, and one more state for each tail. A tail's weights are upper bounds, so one run of
a junction tree gives the posterior, and also the most that it can have outside the windows. Where that is too much, the
windows are widened. A sum of counts is a convolution, and so is a binomial of one.

    method.py      the method as the planner sees it; `scope.py` tells which problems it is for
    lowering/      from the model to single cells, their first windows, and their potentials
    kernels/       the junction tree over windows, in logarithms
    tasks.py       the bound on the error, for sums and for modes. Start here. `filtering.py` has it for filters.
    prior_bound.py a second bound, for long chains with little evidence
    readings.py    what a mean and a variance need besides
    tilting.py     means of exponentials, which come from far out in a tail
    search.py      the rounds of widening, and their budget
    solution.py    all the parts of a model together, and what `explain` shows
    marginals.py   the marginals; `measures.py` has probabilities and means, `covariances.py` the joints of counts,
                   and `draws.py` draws and modes
"""
