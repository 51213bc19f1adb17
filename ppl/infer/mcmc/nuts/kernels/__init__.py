"""The inner loop of NUTS, on plain arrays. It knows nothing of the language.

transition.py  One transition, and the tuning of its step size.
metric.py      Products with the mass matrix.
"""
