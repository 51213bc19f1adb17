"""From a model's graph to a Gaussian block and its sites.

lines.py        sorts the lines into equations, sites and the rest, and chooses the block
definitions.py  writes out the computed names that those lines read
predictors.py   finds the one linear predictor through which a line reads the block
sites.py        a line's log likelihood as a function of that predictor, with its derivatives
"""
