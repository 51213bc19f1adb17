"""The E step of a small problem, for many starts at once. Start reading at `expectation.py`.

A *completion* of a row gives a value to each of its hidden cells. If a row has few, each can be weighed by itself, and
that takes less time than the eliminator needs to load its tables.

expectation.py   Weighs the completions, and adds up their statistics.
listing.py       Lists them.
lines.py         Writes the densities and the statistics so that they read them.
tables.py        Gives their log probabilities as functions of the parameters.
posteriors.py    Turns those into posteriors, for independent rows and for the steps of a chain.
"""
