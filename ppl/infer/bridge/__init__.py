"""Estimate the log evidence from a posterior's draws, by bridge sampling.

iteration.py    is the estimator and its standard error, on plain arrays. Start there.
proposal.py     fits the distribution at the other end of the bridge
evidence.py     is the way in: it takes a model apart, and chooses for each part what to do
bridging.py     bridges one part, in one copy of its posterior if its components can change places
densities.py    gives that part's density over real numbers, with its finite unknowns summed out or else held
numbers.py      finds the numbers that give some draws
priors.py       refuses an improper prior, and normalises the others
cases.py        cuts one case out of a model
"""
