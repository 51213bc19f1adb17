"""Brute force: a list of every configuration with its weight. It uses nothing from ppl."""

import numpy as np


class World:
    """Cells are added one at a time. Each holds an array with its value in every configuration."""

    def __init__(self):
        self.cells = {}
        self.weight = np.ones(1)

    def __len__(self):
        return len(self.weight)

    def __getitem__(self, cell):
        return self.cells[cell]

    def spread(self, value):
        return np.broadcast_to(np.asarray(value, dtype=float), self.weight.shape)

    def draw(self, cell, values, probs):
        """`probs` has one entry for each of `values`."""
        self.weight = np.concatenate([self.weight * self.spread(p) for p in probs])
        count = len(self.weight) // len(values)
        self.cells = {name: np.tile(array, len(values)) for name, array in self.cells.items()}
        self.cells[cell] = np.repeat(np.asarray(values, dtype=float), count)

    def define(self, cell, value):
        self.cells[cell] = self.spread(value)

    def weigh(self, likelihood):
        keep = self.spread(likelihood) > 0
        self.weight = (self.weight * likelihood)[keep]
        self.cells = {name: array[keep] for name, array in self.cells.items()}

    def log_evidence(self):
        return np.log(self.weight.sum())

    def mean(self, value):
        return (self.weight * value).sum() / self.weight.sum()

    def best(self, cells):
        """The greatest total weight of any one joint value of the cells."""
        rows = np.stack([self.spread(0), *[self[cell] for cell in cells]], axis=1)
        return np.bincount(np.unique(rows, axis=0, return_inverse=True)[1].ravel(), self.weight).max()

    def weight_of(self, values):
        return self.weight[np.all([self.spread(1), *[self[c] == x for c, x in values.items()]], axis=0)].sum()
