"""From the model's graph to the links of its findings.

terms.py         a finding's log probability of being negative, as a sum of terms which each read one cell
factorising.py   writes a variable in that form, if it can be
findings.py      takes the variables for which that works out of a problem
links.py         computes their terms, as arrays
"""
