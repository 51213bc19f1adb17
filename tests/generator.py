"""Seeded random models. Each line is made twice: as text for ppl, and as a function for the oracle."""

import itertools
import random
from dataclasses import dataclass

import numpy as np
from oracle import World
from scipy import stats

DOMAINS = [[0, 1], [0, 1, 2], ["lo", "hi"], ["a", "b", "c"], [-1, 1], [1, 2, 3]]
HEADER = """
def Flip(p, q) {
  first_try ~ Bernoulli(p)
  second_try ~ Bernoulli(q)
  return first_try xor second_try
}
def mix(a, b) = 0.5 * a - b
"""


def quote(label):
    return f'"{label}"' if isinstance(label, str) else str(label)


def values_of(labels):
    return list(range(len(labels))) if isinstance(labels[0], str) else labels


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


@dataclass
class Variable:
    name: str
    plates: tuple
    labels: list | None
    random: bool = True
    #: Adds one cell to a world, given that cell's position on each plate.
    make: object = None
    data: object = None

    def cell(self, at):
        return (self.name, *[at[plate] for plate in self.plates])


class RandomModel:
    def __init__(self, seed, steps=None, causal=False):
        """With `steps`, most variables run along a time plate of that length and read earlier steps.

        If `causal`, nothing reads that plate in any other way, so the model can be filtered.
        """
        self.rng = rng = random.Random(seed)
        self.causal = causal
        self.sizes = {"i": rng.choice([2, 3]), "j": 2, "t": steps or 3}
        self.shapes = [(), (), ("i",), ("i",), ("j",), ("i", "j"), ("j", "i"), ("t",)]
        if steps:
            self.shapes = [("t",)] * 6 + [(), ("j", "t"), ("j",)]
        self.lines = [f"plate {plate} in {size}" for plate, size in self.sizes.items()]
        self.variables, self.inputs, self.events, self.room = [], {}, [], 40_000
        self.inputs["g"] = [rng.randrange(2) for _ in range(self.sizes["i"])]
        self.inputs["u"] = [round(rng.uniform(-1, 1), 2) for _ in range(self.sizes["t"])]
        self.lines.append("data g[i]; data u[t]")
        for n in range(rng.randint(3, 6)):
            self._add_variable(f"v{n}")
        for _ in range(rng.choice([0, 0, 1, 2])):
            self._add_event()
        rng.shuffle(self.lines)
        self.text = HEADER + "\n".join(self.lines)
        self.data = self.inputs | {x.name: x.data for x in self.variables if x.data is not None}

    def places(self, plates):
        for cell in itertools.product(*[range(self.sizes[plate]) for plate in plates]):
            yield dict(zip(plates, cell, strict=True))

    def world(self, until=None):
        """With `until`, the evidence after that step is left out."""
        world = World()
        for variable in self.variables:
            for at in self.places(variable.plates):
                seen = None if variable.data is None else variable.data[variable.cell(at)[1:]]
                seen = None if until is not None and at.get("t", 0) > until else seen
                variable.make(world, at, seen)
                if seen is not None and variable.labels:
                    world.weigh(world[variable.cell(at)] == values_of(variable.labels)[variable.labels.index(seen)])
        for plates, weight in self.events:
            for at in self.places(plates):
                if until is None or at.get("t", 0) <= until:
                    world.weigh(weight(world, at))
        return world

    def read(self, plates, pool=None):
        """A cell of a finite variable, as text and as a function; and that variable."""
        rng = self.rng
        variable = rng.choice(pool or self.readable(plates))
        texts, picks = [], []
        for plate in variable.plates:
            if plate in plates and (rng.random() < 0.93 or self.causal and plate == "t"):
                text, pick = plate, lambda w, at, plate=plate: at[plate]
            elif plate == "j" and "i" in plates and rng.random() < 0.6:
                text, pick = "g[i]", lambda w, at: self.inputs["g"][at["i"]]
            elif plate == "j" and (
                coins := [x for x in self.variables if x.labels == [0, 1] and not x.plates and x.random]
            ):
                text, pick = coins[0].name, lambda w, at, coin=coins[0]: w[(coin.name,)]
            else:
                n = rng.randrange(self.sizes[plate])
                text, pick = "last" if n == self.sizes[plate] - 1 else str(n), lambda w, at, n=n: n
            texts.append(text)
            picks.append(pick)

        def value(w, at):
            chosen = [pick(w, at) for pick in picks]
            options = itertools.product(*[np.unique(x).astype(int).tolist() for x in chosen])
            return w.spread(0) + sum(
                w[(variable.name, *cell)]
                * np.all([w.spread(1), *[w.spread(x == n) for x, n in zip(chosen, cell, strict=True)]], axis=0)
                for cell in options
            )

        return variable.name + f"[{', '.join(texts)}]" * bool(texts), value, variable

    def readable(self, plates):
        return [x for x in self.variables if x.labels and ("t" in plates or "t" not in x.plates or not self.causal)]

    def condition(self, plates, depth=0):
        rng, finite = self.rng, self.readable(plates)
        if not finite:
            return "true", lambda w, at: w.spread(1) > 0
        kind = rng.random()
        if kind < 0.25 and depth < 2:
            word, op = rng.choice([("and", np.logical_and), ("or", np.logical_or), ("xor", np.logical_xor)])
            parts = [self.condition(plates, depth + 1) for _ in range(rng.choice([2, 3]))]
            return "(" + f" {word} ".join(text for text, _ in parts) + ")", lambda w, at: op.reduce(
                [f(w, at) for _, f in parts]
            )
        if kind < 0.45 and depth < 2 and (spare := [p for x in finite for p in x.plates if p not in plates]):
            (word, op), plate = rng.choice([("any", np.any), ("all", np.all)]), rng.choice(spare)
            text, inner = self.condition((*plates, plate), depth + 1)
            return f"{word}({text} for {plate})", lambda w, at: op(
                [inner(w, at | x) for x in self.places([plate])], axis=0
            )
        if kind < 0.7 and "t" in plates and (timed := [x for x in finite if "t" in x.plates]):
            text, value, variable = self.read(plates, timed)
            if text.endswith("t]") and not text.endswith("last]"):
                lag, n = rng.choice([1, 1, 2]), rng.randrange(len(variable.labels))
                return (
                    f"(if t >= {lag} then {text[:-1]}-{lag}] == {quote(variable.labels[n])} else false)",
                    lambda w, at: (
                        w.spread(
                            at["t"] >= lag and value(w, at | {"t": at["t"] - lag}) == values_of(variable.labels)[n]
                        )
                        > 0
                    ),
                )
        text, value, variable = self.read(plates)
        n, (sign, op) = (
            rng.randrange(len(variable.labels)),
            rng.choice([("==", np.equal), ("!=", np.not_equal), (">=", np.greater_equal)]),
        )
        return f"({text} {sign} {quote(variable.labels[n])})", lambda w, at: op(
            w.spread(value(w, at)), values_of(variable.labels)[n]
        )

    def number(self, plates):
        rng = self.rng
        a, b = round(rng.uniform(-2, 2), 2), round(rng.uniform(-1, 1), 2)
        (one, f), kind = self.condition(plates), rng.random()
        if kind < 0.3 and (spare := [p for x in self.readable(plates) for p in x.plates if p not in plates]):
            plate = rng.choice(spare)
            text, inner = self.condition((*plates, plate), 1)
            return (
                f"{a} * sum({text} for {plate} where {plate} != 1) + {b}",
                lambda w, at: a * sum(inner(w, at | x) * 1.0 for x in self.places([plate]) if x[plate] != 1) + b,
            )
        if kind < 0.5 and "t" in plates:
            return f"{a} * {one} + u[t]", lambda w, at: a * f(w, at) + self.inputs["u"][at["t"]]
        if kind < 0.7:
            other, g = self.condition(plates)
            return f"mix({one}, {a} * {other})", lambda w, at: 0.5 * f(w, at) - a * g(w, at)
        return f"(if {one} then {a} else {b})", lambda w, at: np.where(f(w, at), a, b)

    def row(self, size):
        weights = [self.rng.choice([0, 1, 2, 3, 5, 8]) for _ in range(size)]
        weights[self.rng.randrange(size)] += 1
        return [weight / sum(weights) for weight in weights]

    def _add_variable(self, name):
        rng = self.rng
        plates = rng.choice(self.shapes)
        count = int(np.prod([self.sizes[plate] for plate in plates]))
        kinds = [
            "bernoulli",
            "table",
            "match",
            "chain",
            "chain",
            "flip",
            "noisy_or",
            "logic",
            "count",
            "binomial",
            "normal",
            "normal",
            "poisson",
        ]
        kind = rng.choice(kinds) if self.readable(plates) else "chain"
        labels = (
            rng.choice(DOMAINS) if kind in ("table", "match", "chain") else [0, 1, 2] if kind == "binomial" else [0, 1]
        )
        cost = {"flip": 4, "noisy_or": 8, "logic": 1, "count": 1, "normal": 1, "poisson": 1}.get(
            kind, len(labels)
        ) ** count
        if cost > self.room:
            if not self.variables:
                return self._add_variable(name)
            kind, cost = "normal", 1
        self.room //= cost
        variable = Variable(name, plates, None if kind in ("normal", "poisson") else labels)
        head = name + f"[{', '.join(plates)}]" * bool(plates)
        getattr(self, f"_{kind}")(variable, head)
        if variable.labels is None or rng.random() < 0.35:
            variable.data = np.empty([self.sizes[plate] for plate in plates], dtype=object)
            gaps = rng.choice([0, 0.4]) if plates else 0
            for at in self.places(plates):
                seen = (
                    rng.choice(variable.labels)
                    if variable.labels
                    else rng.randrange(4)
                    if kind == "poisson"
                    else round(rng.uniform(-2, 2), 2)
                )
                variable.data[variable.cell(at)[1:]] = None if rng.random() < gaps else seen
        self.variables.append(variable)
        return None

    def _typed(self, variable, head):
        return f"{head}: {{{', '.join(map(quote, variable.labels))}}}"

    def _bernoulli(self, variable, head):
        text, f = self.number(variable.plates)
        self.lines.append(
            f"{head} ~ " + self.rng.choice(["Bernoulli(sigmoid({}))", "Bernoulli(logit={})"]).format(text)
        )
        variable.make = lambda w, at, _: w.draw(variable.cell(at), [0, 1], [sigmoid(-f(w, at)), sigmoid(f(w, at))])

    def _binomial(self, variable, head):
        text, f = self.number(variable.plates)
        self.lines.append(f"{head} ~ Binomial(2, logit={text})")
        variable.make = lambda w, at, _: w.draw(
            variable.cell(at), [0, 1, 2], [stats.binom.pmf(k, 2, sigmoid(f(w, at))) for k in range(3)]
        )

    def _table(self, variable, head, word="Table"):
        parents = [self.read(variable.plates) for _ in range(self.rng.choice([1, 2]))]
        patterns = list(itertools.product(*[[*parent.labels, "_"] for _, _, parent in parents]))
        patterns = [*self.rng.sample(patterns[:-1], self.rng.randrange(len(patterns))), patterns[-1]]
        rows = [self.row(len(variable.labels)) for _ in patterns]
        form = "{}" if word == "Table" else "Categorical({})"
        arms = "; ".join(
            f"{', '.join(x if x == '_' else quote(x) for x in pattern)}: {form.format(row)}"
            for pattern, row in zip(patterns, rows, strict=True)
        )
        subjects = ", ".join(text for text, _, _ in parents)
        chooser = f"Table({subjects})" if word == "Table" else f"match {subjects}"
        self.lines.append(f"{self._typed(variable, head)} ~ {chooser} {{ {arms} }}")

        def make(w, at, _):
            fits = [
                np.all(
                    [
                        w.spread(1),
                        *[
                            value(w, at) == values_of(x.labels)[x.labels.index(label)]
                            for (_, value, x), label in zip(parents, pattern, strict=True)
                            if label != "_"
                        ],
                    ],
                    axis=0,
                )
                for pattern in patterns
            ]
            w.draw(variable.cell(at), values_of(variable.labels), np.array(rows)[np.argmax(fits, axis=0)].T)

        variable.make = make

    def _match(self, variable, head):
        self._table(variable, head, "match")

    def _chain(self, variable, head):
        """A draw from a row that its own earlier step picks, if it has a time plate."""
        size, name = len(variable.labels), variable.name
        start, (test, holds) = self.row(size), self.condition(variable.plates)
        if variable.plates[-1:] != ("t",):
            other = self.row(size)
            self.lines.append(f"{self._typed(variable, head)} ~ Categorical(if {test} then {start} else {other})")
            variable.make = lambda w, at, _: w.draw(
                variable.cell(at), values_of(variable.labels), np.where(holds(w, at), np.c_[start], np.c_[other])
            )
            return
        lag = self.rng.choice([1, 1, 2])
        self.inputs[f"A{name}"] = table = [[self.row(size) for _ in range(size)] for _ in range(2)]
        for n in range(lag):
            self.lines.append(f"{head[:-2]}{n or self.rng.choice([0, 'first'])}] ~ Categorical({start})")
        self.lines.append(f"{self._typed(variable, head)} ~ Categorical(A{name}[1 * {test}, {head[:-1]}-{lag}]])")

        def make(w, at, _):
            probs = start
            if at["t"] >= lag:
                before = np.searchsorted(values_of(variable.labels), w[variable.cell(at | {"t": at["t"] - lag})])
                probs = np.array(table)[holds(w, at).astype(int), before].T
            w.draw(variable.cell(at), values_of(variable.labels), probs)

        variable.make = make

    def _flip(self, variable, head):
        text, f = self.number(variable.plates)
        self.lines.append(f"{head} ~ Flip(sigmoid({text}), 0.3)")
        variable.random = False

        def make(w, at, _):
            cells = [(f"{variable.name}.{part}", *variable.cell(at)[1:]) for part in ("first_try", "second_try")]
            w.draw(cells[0], [0, 1], [sigmoid(-f(w, at)), sigmoid(f(w, at))])
            w.draw(cells[1], [0, 1], [0.7, 0.3])
            w.define(variable.cell(at), w[cells[0]] != w[cells[1]])

        variable.make = make

    def _noisy_or(self, variable, head):
        causes = [self.condition(variable.plates) for _ in range(2)]
        self.lines.append(f"{head} ~ NoisyOr([{causes[0][0]}, {causes[1][0]}], [0.6, 0.8], 0.1)")
        variable.random = False

        def make(w, at, _):
            place = variable.cell(at)[1:]
            cells = [
                (f"{variable.name}.fired", *place, 0),
                (f"{variable.name}.fired", *place, 1),
                (f"{variable.name}.leaked", *place),
            ]
            for cell, strength, cause in zip(
                cells, (0.6, 0.8, 0.1), (*[f for _, f in causes], lambda w, at: 1), strict=True
            ):
                w.draw(cell, [0, 1], [1 - strength * cause(w, at), strength * cause(w, at)])
            w.define(variable.cell(at), np.any([w[cell] for cell in cells], axis=0))

        variable.make = make

    def _logic(self, variable, head):
        text, f = self.condition(variable.plates)
        self.lines.append(f"{head}: bool = {text}")
        variable.random, variable.make = False, lambda w, at, _: w.define(variable.cell(at), f(w, at))

    def _count(self, variable, head):
        parts = [self.condition(variable.plates) for _ in range(3)]
        self.lines.append(f"{head}: 0..3 = " + " + ".join(text for text, _ in parts))
        variable.labels, variable.random = [0, 1, 2, 3], False
        variable.make = lambda w, at, _: w.define(variable.cell(at), sum(f(w, at) * 1.0 for _, f in parts))

    def _normal(self, variable, head):
        text, f = self.number(variable.plates)
        self.lines.append(f"{head} ~ Normal({text}, 0.7)")
        variable.make = self._emission(variable, f, lambda seen, mean: stats.norm.pdf(seen, mean, 0.7))

    def _poisson(self, variable, head):
        text, f = self.number(variable.plates)
        self.lines.append(f"{head} ~ Poisson(log_rate={text})")
        variable.make = self._emission(variable, lambda w, at: np.exp(f(w, at)), stats.poisson.pmf)

    def _emission(self, variable, mean, density):
        """The world holds a missing cell's mean given its parents."""

        def make(w, at, seen):
            w.define(variable.cell(at), mean(w, at) if seen is None else seen)
            if seen is not None:
                w.weigh(density(seen, mean(w, at)))

        return make

    def _add_event(self):
        plates = self.rng.choice(self.shapes)
        soft = self.rng.random() < 0.6
        text, f = self.number(plates) if soft else self.condition(plates)
        if not soft:
            text = f"({text} or false) == true"
        where = " where " + " and ".join(f"{plate} >= 0" for plate in plates) if plates else ""
        self.lines.append(f"observe {'factor ' * soft}{text}{where}")
        self.events.append((plates, lambda w, at: np.exp(f(w, at)) if soft else f(w, at)))
