"""Binding data to a model.

alignment.py        which cell each entry of some data is for
encoding.py         which value each entry stands for
given.py            observations and interventions, for whole variables or single cells
evidence.py         joins those with the `observe` lines
sequences.py        finds the sequences of unequal length in the data
withheld.py         the labels of the evidence that `prior()` took away
excerpts.py         the lines of a prediction, and the labels that its plates keep
future_inputs.py    the inputs of a forecast
sketches.py         what differs between two sets of data, for `reuse.py`
"""
