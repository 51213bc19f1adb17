"""Sums of products over windows of whole numbers, in logarithms and in plain NumPy.

window.py       the states of one cell: the values in its window, and a state for each tail
logarithms.py   sums and convolutions that keep their relative accuracy
potentials.py   a table, a sum `x + y = total`, and a binomial thinning; the last two send convolutions
product.py      the product of the potentials of one clique, summed or maximised onto some of its cells
tree.py         the junction tree, and what a pass over it costs
passes.py       the pass up for the evidence, the pass down for marginals, and the trace back for draws and modes
"""
