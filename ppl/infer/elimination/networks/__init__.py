"""Marginals and evidence where every variable is one cell, with a table of numbers: a Bayesian network.

The tables are then the factors as they stand, and there is nothing to lower or to schedule.

    tables.py   from the graph to numbered variables and their tables
    plans.py    a contraction tree for some of the variables, which is improved as it is used
    answers.py  the plan that the planner is given
    kernels/    the arithmetic
"""
