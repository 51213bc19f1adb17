"""Fit a log-linear field whose graph is a forest, at a cost that follows the features that are on.

The data is read once, into sparse matrices that take the weights to the field's log tables. Each step of the search is
then a product with those, one pass of sum-product, and a product with their transposes.

likelihood.py   The likelihood, and the search for its peak. Start here.
terms.py        Lists where each term of the potentials is not zero.
features.py     The sparse map from the weights to the tables, and back from marginals to expected counts.
forest.py       Finds the trees among the cells, and gives their log Z and marginals.
sum_product.py  The kernels for that.
"""
