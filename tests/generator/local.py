"""Lines with local structure: sparse matrices, noisy-ors, switches between matrices, and picks of one cell of many."""

import numpy as np
from oracle import normal_density

from generator.finite import _leaf
from generator.terms import sigmoid

#: The text of P(1), and the same as a function of the products of the weights and the causes, which are rows.
GATES = [
    ("1 - 0.9 * prod(1 - {w} * {x} for i)", lambda terms: 1 - 0.9 * np.prod(1 - terms, axis=0)),
    ("1 - prod((1 - {w})^{x} for i)", lambda terms: 1 - np.prod(1 - terms, axis=0)),
    ("1 - exp(-sum({w} * {x} for i) - 0.2)", lambda terms: 1 - np.exp(-terms.sum(axis=0) - 0.2)),
    ("prod(if {x} then 1 - {w} else 1 for i)", lambda terms: np.prod(1 - terms, axis=0)),
    ("sigmoid(sum({w} * {x} for i) - 1)", lambda terms: sigmoid(terms.sum(axis=0) - 1)),
    ("0.1 + 0.8 * max({w} * {x} for i)", lambda terms: 0.1 + 0.8 * terms.max(axis=0)),
]


def add(model):
    causes = [x for x in model.variables if x.kind == "cause"]
    cause = model.rng.choice(causes) if causes and model.rng.random() < 0.8 else _cause(model)
    if cause is None:
        model._add_finite()
    elif model.rng.random() < 0.25:
        _pick(model, cause)
    else:
        _gate(model, cause)


def _sparse(model, *shape):
    return np.reshape([model.rng.choice([0, 0, 0, 0.3, 0.7, 1]) for _ in range(np.prod(shape))], shape)


def _draw(world, cell, p):
    world.draw(cell, [0, 1], [1 - p, p])


def _cause(model):
    """Some of its cells are sure to be off, or on."""
    variable = model.new("cause", ("i",), [0, 1])
    if variable is None:
        return None
    model.inputs[f"p{variable.name}"] = prior = [
        model.rng.choice([0, 0.2, 0.5, 0.6, 1]) for _ in range(model.sizes["i"])
    ]
    model.lines.append(f"{variable.head} ~ Bernoulli(p{variable.name}[i])")
    variable.make = lambda w, at, _: _draw(w, variable.cell(at), prior[at["i"]])
    model.add(variable, 0.1)
    return variable


def _choice(model, plates, size, over):
    """A variable that takes one of the labels of a plate."""
    variable = model.new("choice", plates, list(range(size)))
    if variable is None:
        return None
    row = model.row(size)
    model.lines.append(f"{variable.head}: {over} ~ Categorical({row})")
    variable.make = lambda w, at, _: w.draw(variable.cell(at), variable.labels, row)
    model.add(variable, 0.2 * bool(plates))
    return variable


def _gate(model, cause):
    switch = _choice(model, (), 2, "j") if model.rng.random() < 0.4 else None
    variable = model.new("gate", ("t",), [0, 1])
    if variable is None:
        return model._add_finite()
    name = f"w{variable.name}"
    matrices = _sparse(model, 2, model.sizes["t"], model.sizes["i"])
    model.inputs[name] = matrices if switch else matrices[0]
    weight = f"{name}[{switch.name}, t, i]" if switch else f"{name}[t, i]"
    text, probability = model.rng.choice(GATES)
    model.lines.append(f"{variable.head} ~ Bernoulli({text.format(w=weight, x=cause.head)})")

    def make(w, at, _):
        context = w[switch.cell({})].astype(int) if switch else np.zeros(len(w), int)
        causes = np.array([w[cause.cell({"i": i})] for i in range(model.sizes["i"])])
        _draw(w, variable.cell(at), probability(matrices[context, at["t"]].T * causes))

    variable.make = make
    return model.add(variable, 0.8)


def _pick(model, cause):
    selector = _choice(model, ("j",), model.sizes["i"], "i")
    if selector is None:
        return model._add_finite()
    variable = model.new("normal", ("j",))
    model.lines.append(f"{variable.head} ~ Normal({cause.name}[{selector.head}], 0.7)")

    def mean(w, at):
        causes = np.array([w[cause.cell({"i": i})] for i in range(model.sizes["i"])])
        return causes[w[selector.cell(at)].astype(int), np.arange(len(w))]

    variable.make = _leaf(variable, mean, lambda _: 0.49, lambda seen, centre: normal_density(seen, centre, 0.49))
    return model.add(variable, 1)
