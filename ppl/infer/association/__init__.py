"""Exact data association: each of a few observations comes from one of many sources, and nobody knows from which.

    z[j] ~ Categorical(prior)
    y[j] ~ Normal(x[z[j]], 1)

By its text, each `y[j]` reads every `x[i]`. But in the context z[j] = i it reads `x[i]` alone. So each source need only
know which of the k observations it has *picked*, which is one of 2^k subsets, and the sources are joined by a chain
over the subsets that have been picked so far. For n sources that takes the place of n^k assignments.

    lowering.py   writes the model source by source
    missing.py    reads back the observations that are missing
    method.py     puts the question to the exact methods, and reads `z` back from their answer
"""
