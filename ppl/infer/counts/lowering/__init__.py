"""From the model's graph to potentials over windows.

In the order of their use:

    unrolling.py    each unknown cell gets a number, and each line a factor in each of its cells
    cells.py        the network that this builds, in which a sum of counts is a tree of sums of two
    gamma_rates.py  a Gamma rate of Poisson counts is integrated out
    formulas.py     expressions that differ only in their numbers share a form, and are computed together
    first_guess.py  a first window for each cell
    intervals.py    the range of an expression over ranges of values
    bounds.py       the most that a probability or a density can be over such ranges
    tables.py       the potentials: exact inside the windows, and upper bounds in the tails
"""
