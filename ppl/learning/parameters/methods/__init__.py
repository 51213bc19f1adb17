"""The methods that fit one group of parameters, in the order in which `estimation.py` tries them.

closed_form.py          Nothing is hidden, and the estimates are functions of sufficient statistics.
  ratios.py             The closed forms of tables, probabilities and rates.
  normals.py            Those of means, variances and covariances.
regression.py           Nothing is hidden, and the group is a generalised linear model.
  regression_form.py    Recognises one.
em.py                   Finite variables are hidden, and the M step has a closed form.
  e_step.py             The expected statistics, for several starts.
  completions/          Those of a small problem, for all its starts at once.
  squarem.py            The extrapolation that speeds it up.
bounded_regression.py   A regression with bounds on a coefficient.
gradient_ascent.py      Anything else, by L-BFGS.
"""
