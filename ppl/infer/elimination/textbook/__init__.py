"""The algorithms of this method as the books give them, in plain NumPy. They know nothing of the language.

    variable_elimination.py  multiply tables and sum a variable out
    junction_tree.py         pass messages inward and outward in a tree of cliques
    forward_backward.py      the forward-backward algorithm, and Viterbi's

They take the `SumProduct` that the kernels take, with the tables that `textbook_input.py` computes for a model's plan.
They return every table that they make on the way, and are the check on the kernels.
"""
