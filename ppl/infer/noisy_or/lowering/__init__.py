"""From the model's graph to the links of its findings.

terms.py      writes the log probability that a variable is negative as a sum of terms, which each read one cell
findings.py   takes the variables for which that works out of a problem
links.py      computes their terms, as arrays
"""
