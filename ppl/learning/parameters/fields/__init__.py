"""Fit the parameters of undirected fields, whose likelihood has a normaliser Z that depends on them.

methods.py      Chooses among the likelihoods below. Start here.
log_linear/     The exact likelihood of a log-linear field with no loops, by sparse features.
eliminated.py   The exact likelihood of a finite field, by variable elimination.
gaussian.py     The exact likelihood of a Gaussian field, by a determinant.
pseudo.py       Pseudo-likelihood, in which Z cancels.
intrinsic.py    The exact likelihood of a Gaussian field that is singular or constrained, from its rank.
local.py        What `gaussian.py` and `pseudo.py` share: each is one native function, with no elimination.
cells.py        How the potentials change when one cell of the data does.
refusals.py     Why a likelihood does not suit a field.
search.py       Gradient ascent on any of them.
"""
