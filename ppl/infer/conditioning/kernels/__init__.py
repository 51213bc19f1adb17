"""The arithmetic of conditioning.

network.py      a factor graph as flat arrays, and what is still open in it
propagation.py  rules out the values that zeros forbid, and cuts the edges that no longer matter
search.py       conditions on one variable after another, and leaves a circuit as its trace
circuit.py      that circuit, with the passes that give marginals, a maximiser and draws
"""
