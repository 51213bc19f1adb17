"""Drawing forwards, with no evidence to heed. Every method uses it for what lies below the evidence.

`ancestral.py` draws each node after its parents. `categorical.py` and `truncated.py` draw two kinds of cell for it.
`own.py` draws from a density that a def writes out, mostly by `ratio_of_uniforms.py`.
"""
