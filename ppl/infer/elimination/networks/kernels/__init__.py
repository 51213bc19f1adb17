"""A contraction tree, run on the parts of its tables that agree with the evidence.

From the top down:

    passes.py    the kernel: up the tree for the evidence, and down for the marginals
    layout.py    where each table lies in one run, and the order of its axes
    products.py  the arithmetic of one merge
    moving.py    copying a table from one order of its axes to another
"""
