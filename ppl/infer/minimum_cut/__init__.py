"""The exact mode of a binary field whose couplings are attractive, by a minimum cut. Its width does not matter.

method.py     what the planner sees
energies.py   the tables as an energy of one and two variables
lowering.py   that energy as a flow network, once some variables are flipped
kernels/      the maximum flow
"""
