"""A model's finite unknowns as one flat factor graph, for the methods that do not keep its plates folded.

grounding.py   unrolls the plates, numbers the variables, and puts results back on the model's axes
tables.py      one case of that as plain arrays, and what a solver of those gives
solution.py    a solver's run on every case
answering.py   the plan for a query, given a way to make a solver
"""
