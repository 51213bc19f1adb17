"""Lines for finite variables, and for continuous ones that nothing reads."""

import itertools

import numpy as np
from oracle import normal_density
from scipy import special

from generator.terms import quote, sigmoid, typed, values_of


def bernoulli(model, variable, head):
    text, f = model.number(variable.plates)
    model.lines.append(f"{head} ~ " + model.rng.choice(["Bernoulli(sigmoid({}))", "Bernoulli(logit={})"]).format(text))
    variable.make = lambda w, at, _: w.draw(variable.cell(at), [0, 1], [sigmoid(-f(w, at)), sigmoid(f(w, at))])


def binomial(model, variable, head):
    text, f = model.number(variable.plates)
    model.lines.append(f"{head} ~ Binomial(2, logit={text})")
    variable.make = lambda w, at, _: w.draw(
        variable.cell(at),
        [0, 1, 2],
        [special.comb(2, k) * sigmoid(f(w, at)) ** k * sigmoid(-f(w, at)) ** (2 - k) for k in range(3)],
    )


def _is_hidden(pattern, earlier):
    """Such a row is never reached, and would get a warning."""
    return "_" not in pattern and any(all(a in ("_", b) for a, b in zip(row, pattern, strict=True)) for row in earlier)


def table(model, variable, head, word="Table"):
    parents = [model.read(variable.plates) for _ in range(model.rng.choice([1, 2]))]
    patterns = list(itertools.product(*[[*parent.labels, "_"] for _, _, parent in parents]))
    patterns = [*model.rng.sample(patterns[:-1], model.rng.randrange(len(patterns))), patterns[-1]]
    rows = [model.row(len(variable.labels)) for _ in patterns]
    form = "{}" if word == "Table" else "Categorical({})"
    arms = "; ".join(
        f"{', '.join(x if x == '_' else quote(x) for x in pattern)}: {form.format(row)}"
        for number, (pattern, row) in enumerate(zip(patterns, rows, strict=True))
        if not _is_hidden(pattern, patterns[:number])
    )
    subjects = ", ".join(text for text, _, _ in parents)
    chooser = f"Table({subjects})" if word == "Table" else f"match {subjects}"
    model.lines.append(f"{typed(variable, head)} ~ {chooser} {{ {arms} }}")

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


def match(model, variable, head):
    table(model, variable, head, "match")


def chain(model, variable, head):
    """A draw from a row that its own earlier step picks, if it has a time plate."""
    size, name = len(variable.labels), variable.name
    start, (test, holds) = model.row(size), model.condition(variable.plates)
    if variable.plates[-1:] != ("t",):
        other = model.row(size)
        model.lines.append(f"{typed(variable, head)} ~ Categorical(if {test} then {start} else {other})")
        variable.make = lambda w, at, _: w.draw(
            variable.cell(at), values_of(variable.labels), np.where(holds(w, at), np.c_[start], np.c_[other])
        )
        return
    lag = model.rng.choice([1, 1, 2])
    model.inputs[f"A{name}"] = rows = [[model.row(size) for _ in range(size)] for _ in range(2)]
    for n in range(lag):
        model.lines.append(f"{head[:-2]}{n or model.rng.choice([0, 'first'])}] ~ Categorical({start})")
    model.lines.append(f"{typed(variable, head)} ~ Categorical(A{name}[1 * {test}, {head[:-1]}-{lag}]])")

    def make(w, at, _):
        probs = start
        if at["t"] >= lag:
            before = np.searchsorted(values_of(variable.labels), w[variable.cell(at | {"t": at["t"] - lag})])
            probs = np.array(rows)[holds(w, at).astype(int), before].T
        w.draw(variable.cell(at), values_of(variable.labels), probs)

    variable.make = make


def flip(model, variable, head):
    text, f = model.number(variable.plates)
    model.lines.append(f"{head} ~ Flip(sigmoid({text}), 0.3)")
    variable.random = False

    def make(w, at, _):
        cells = [(f"{variable.name}.{part}", *variable.cell(at)[1:]) for part in ("first_try", "second_try")]
        w.draw(cells[0], [0, 1], [sigmoid(-f(w, at)), sigmoid(f(w, at))])
        w.draw(cells[1], [0, 1], [0.7, 0.3])
        w.define(variable.cell(at), w[cells[0]] != w[cells[1]])

    variable.make = make


def noisy_or(model, variable, head):
    causes = [model.condition(variable.plates) for _ in range(2)]
    model.lines.append(f"{head} ~ NoisyOr([{causes[0][0]}, {causes[1][0]}], [0.6, 0.8], 0.1)")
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


def logic(model, variable, head):
    text, f = model.condition(variable.plates)
    model.lines.append(f"{head}: bool = {text}")
    variable.random, variable.make = False, lambda w, at, _: w.define(variable.cell(at), f(w, at))


def count(model, variable, head):
    parts = [model.condition(variable.plates) for _ in range(3)]
    model.lines.append(f"{head}: 0..3 = " + " + ".join(text for text, _ in parts))
    variable.labels, variable.random = [0, 1, 2, 3], False
    variable.make = lambda w, at, _: w.define(variable.cell(at), sum(f(w, at) * 1.0 for _, f in parts))


def normal(model, variable, head):
    text, f = model.number(variable.plates)
    model.lines.append(f"{head} ~ Normal({text}, 0.7)")
    variable.make = _leaf(variable, f, lambda mean: 0.49, lambda seen, mean: normal_density(seen, mean, 0.49))


def poisson(model, variable, head):
    text, f = model.number(variable.plates)
    model.lines.append(f"{head} ~ Poisson(log_rate={text})")
    variable.guess = lambda: model.rng.randrange(4)
    variable.make = _leaf(
        variable,
        lambda w, at: np.exp(f(w, at)),
        lambda rate: rate,
        lambda n, rate: rate**n * np.exp(-rate) / special.factorial(n),
    )


def _leaf(variable, mean, variance, density):
    def make(w, at, seen):
        centre = mean(w, at)
        w.define(variable.cell(at), *((centre, variance(centre)) if seen is None else (seen, 0)))
        if seen is not None:
            w.weigh(density(seen, centre))

    return make
