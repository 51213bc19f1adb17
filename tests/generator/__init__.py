"""Seeded random models. Each line is made twice: as text for ppl, and as a function for the oracle."""

import math
import random

import numpy as np
from oracle import World

from generator import conjugate, fields, finite, gaussian, local
from generator.terms import DOMAINS, Terms, Variable, values_of

__all__ = ["RandomModel", "values_of"]

HEADER = """
def Flip(p, q) {
  first_try ~ Bernoulli(p)
  second_try ~ Bernoulli(q)
  return first_try xor second_try
}
def mix(a, b) = 0.5 * a - b
"""
FINITE = "bernoulli table match chain chain flip noisy_or logic count binomial normal normal poisson"
#: Each adds one or more variables of its own sort to a model, if there is room.
SORTS = {"field": fields.add, "gaussian": gaussian.add, "conjugate": conjugate.add, "local": local.add}


class RandomModel(Terms):
    def __init__(self, seed, steps=None, causal=False, sorts=("finite",), room=40_000):
        """With `steps`, most variables run along a time plate of that length and read earlier steps.

        If `causal`, nothing reads that plate in any other way, so the model can be filtered. The lines are of the given
        `sorts`, and the finite cells have at most `room` configurations.
        """
        self.rng = rng = random.Random(seed)
        self.causal = causal
        self.sizes = {"i": rng.choice([2, 3]), "j": 2, "t": steps or 3}
        self.shapes = [(), (), ("i",), ("i",), ("j",), ("i", "j"), ("j", "i"), ("t",)]
        if steps:
            self.shapes = [("t",)] * 6 + ([(), ("j", "t"), ("j",)] if steps < 10 else [("j", "t")])
        self.lines = [f"plate {plate} in {size}" for plate, size in self.sizes.items()]
        self.variables, self.inputs, self.events, self.room = [], {}, [], room
        self.inputs["g"] = [rng.randrange(2) for _ in range(self.sizes["i"])]
        self.inputs["u"] = [round(rng.uniform(-1, 1), 2) for _ in range(self.sizes["t"])]
        self.lines.append("data g[i]; data u[t]")
        wanted = rng.randint(3, 6) if self.sizes["t"] < 10 else rng.randint(2, 3)
        while len(self.variables) < wanted:
            sort = rng.choice(sorts) if len(sorts) > 1 else sorts[0]
            SORTS.get(sort, RandomModel._add_finite)(self)
        for _ in range(rng.choice([0, 0, 1, 2]) * bool(self.readable(("t",)))):
            self._add_event()
        rng.shuffle(self.lines)
        self.text = HEADER + "\n".join(self.lines)
        self.data = self.inputs | {x.name: x.data for x in self.variables if x.data is not None}

    def world(self, until=None, data=None, done=None):
        """With `until`, the evidence after that step is left out. `data` and `done` observe and set whole variables."""
        world, data = World(), self.data | (data or {})
        for variable in self.variables:
            name, labels = variable.name, variable.labels
            for at in self.places(variable.plates):
                cell = variable.cell(at)
                if name in (done or {}):
                    world.define(cell, values_of(labels)[labels.index(done[name][cell[1:]])])
                    continue
                seen = (
                    None if name not in data or until is not None and at.get("t", 0) > until else data[name][cell[1:]]
                )
                variable.make(world, at, seen)
                if seen is not None and labels:
                    world.weigh(world[cell] == values_of(labels)[labels.index(seen)])
        for plates, apply in self.events:
            for at in self.places(plates):
                if until is None or at.get("t", 0) <= until:
                    apply(world, at)
        return world

    def new(self, kind, plates=None, labels=None, ways=None):
        """A variable that is yet to be added, or None if there is no room for a cell to go so many `ways`."""
        plates = self.rng.choice(self.shapes) if plates is None else plates
        cost = (ways or len(labels or [0])) ** math.prod(self.sizes[plate] for plate in plates)
        if cost > self.room:
            return None
        self.room //= cost
        variable = Variable(f"v{len(self.variables)}", plates, labels, kind)
        variable.guess = lambda: self.rng.choice(variable.labels) if labels else round(self.rng.uniform(-2, 2), 2)
        return variable

    def add(self, variable, chance=0.35):
        """It is observed with this chance."""
        if variable.guess and (chance == 1 or self.rng.random() < chance):
            variable.data = self.observations(variable)
        self.variables.append(variable)

    def observations(self, variable):
        data = np.empty([self.sizes[plate] for plate in variable.plates], dtype=object)
        gaps = self.rng.choice([0, 0.4]) if variable.plates else 0
        for place in np.ndindex(data.shape):
            seen = variable.guess()
            data[place] = None if self.rng.random() < gaps else seen
        return data

    def _add_finite(self):
        rng = self.rng
        plates = rng.choice(self.shapes)
        kind = rng.choice(FINITE.split()) if self.readable(plates) else "chain"
        labels = rng.choice(DOMAINS) if kind in ("table", "match", "chain") else None
        labels = labels or {"binomial": [0, 1, 2], "normal": None, "poisson": None}.get(kind, [0, 1])
        variable = self.new(kind, plates, labels, {"flip": 4, "noisy_or": 8, "logic": 1, "count": 1}.get(kind))
        if variable or self.variables:
            variable = variable or self.new("normal", plates)
            getattr(finite, variable.kind)(self, variable, variable.head)
            self.add(variable, 0.35 if variable.labels else 1)

    def _add_event(self):
        plates = self.rng.choice(self.shapes)
        soft = self.rng.random() < 0.6
        text, f = self.number(plates) if soft else self.condition(plates)
        self.observe(
            f"factor {text}" if soft else f"({text} or false) == true",
            plates,
            lambda w, at: w.weigh(np.exp(f(w, at)) if soft else f(w, at)),
        )

    def observe(self, text, plates, apply):
        where = " where " + " and ".join(f"{plate} >= 0" for plate in plates) if plates else ""
        self.lines.append(f"observe {text}{where}")
        self.events.append((plates, apply))
