"""The fast form of variable elimination, on plain arrays. It knows nothing of the language.

In the order in which a sum of products passes through them:

    tree.py         the input, `SumProduct`, and the `Tree` of pairwise contractions that computes it
    ordering.py     the search for an elimination order
    contraction.py  from an order to a tree
    rotation.py     a cheaper pairing of the tree's tables
    axes.py         the order of each table's axes
    schedule.py     from a tree to steps (`steps.py`), each with its nest of loops (`loops.py`)
    workspace.py    the memory in which the steps run, which `transfer.py` fills and `alignment.py` pads
    sum_product.py  the kernel that runs any steps; `specialised/` compiles those that repeat very often
    trace.py        the trace back, for most probable values and for draws
"""
