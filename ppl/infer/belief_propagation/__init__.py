"""Belief propagation, which is exact on a forest and an approximation where there are loops.

Read `textbook.py` first, for the messages. `lowering/` unrolls a model into a network of numbered variables, and
`kernels/` passes the messages on that. `propagating.py` puts the two together, and `watching.py` shows each iteration.
`naming.py` gives a diagram the factors' names. `gaussian.py` is for normal unknowns. `method.py`, `options.py` and
`answers.py` are what the planner sees.
"""
