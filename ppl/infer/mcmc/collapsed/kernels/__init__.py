"""Collapsed Gibbs sampling on plain arrays. It knows nothing of the language.

`sweep.py` is the compiled sweep, which can update any site.
`plain.py` is quicker for most, and `urns.py` has the arrays.
"""
