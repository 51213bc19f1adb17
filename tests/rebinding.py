"""The law of rebinding: whatever data a text has had before, it answers as if it had had none.

A *history* is a text with a run of data for it, some of which is bad. Each is put to the text as users do, and then to
a copy that keeps no templates. `python tests/rebinding.py FIRST COUNT` checks that many histories from that seed on.
"""

import collections
import contextlib
import functools
import os
import random
import re
import sys
import traceback
import warnings
from typing import NamedTuple
from unittest import mock

import numpy as np
import pandas as pd
from generator import RandomModel
from generator.drafting import random_study

import ppl
from ppl.api import loading, state
from ppl.elaborate import program
from ppl.infer.elimination import strategies, tiling

CHAIN = "z[0] ~ Categorical(start); z[t] ~ Categorical(A[z[t-1]])\n"
EMIT = "x[t] ~ Normal(mu[z[t]], sd[z[t]])\n"
#: Models that lean on the length of a plate, or on the values of their data, in as many ways as could be thought of.
TEXTS = [
    CHAIN + EMIT,
    CHAIN + "c[t] ~ Categorical(B[z[t]])",
    CHAIN + "c[t] ~ Poisson(sd[z[t]])",
    CHAIN + 'w[t]: {"a", "b", "c"} ~ Categorical(B[z[t]])',
    CHAIN + EMIT + "observe z[last] != 0",
    CHAIN + EMIT + "observe z[5] == 1",
    CHAIN + EMIT + "observe x[t] > -9 where t > 2",
    CHAIN + EMIT + "same = z[first] == z[last - 1]",
    CHAIN + EMIT + "ahead[t] = z[t+1] where t < last",
    CHAIN + EMIT + "ahead[t] = z[t+1] where t < 70",
    CHAIN + EMIT + "plate t in n; late[t] = z[t] == 1 and t > n / 2",
    CHAIN + EMIT + "plate t in 1..n",
    CHAIN + EMIT + "plate t in T",
    CHAIN + EMIT + "ones = sum(z[t] == 1 for t where t < 6)",
    CHAIN + EMIT + "ever = any(z[t] == 2 and x[t] > 2 for t)",
    CHAIN + "x[t] ~ Normal(mu[z[t]] + u[t] - mean(u), 1)",
    CHAIN + "x[t] ~ Normal(mu[z[t]] + t / size(u), 1) where u[t] > -1",
    CHAIN + "x[0] ~ Normal(0, 1); x[t] ~ Normal(mu[z[t]] + 0.5 * x[t-1], 1)",
    CHAIN + "m[0] = 0; m[t] = 0.5 * m[t-1] + u[t]; x[t] ~ Normal(mu[z[t]] + m[t], 1)",
    CHAIN + "k ~ Bernoulli(0.3); x[t] ~ Normal(mu[z[t]], 1 + k)",
    "param start: simplex[3]; param A[j]: simplex[3]; param sd[j]: positive; plate j in 3\n" + CHAIN + EMIT,
    "z[t] ~ Categorical(start) where t < 2; z[t] ~ Categorical(A[z[t-2]]) where t >= 2\n" + EMIT,
    "z[t] ~ Categorical(start) where t < 9; z[t] ~ Categorical(A[z[t-1]]) where t > 8 and t < 90\n" + EMIT,
    "z[t] ~ Categorical(start) where t < 5 or t > 80; z[t] ~ Categorical(A[z[t-1]]) where t >= 5\n" + EMIT,
    "z[last] ~ Categorical(start); z[t] ~ Categorical(A[z[t+1]])\n" + EMIT,
    "z[0] ~ Categorical(start); z[t] ~ Categorical(if u[t] > 0 then A[z[t-1]] else start)\n" + EMIT,
    "z[s, 0] ~ Categorical(start); z[s, t] ~ Categorical(A[z[s, t-1]]); xs[s, t] ~ Normal(mu[z[s, t]], 1)",
    "z[s, first] ~ Categorical(start); z[s, t] ~ Categorical(A[z[s, t-1]]); lists[s, t] ~ Normal(mu[z[s, t]], 1)",
    "z[s] ~ Categorical(start); lists[s, t] ~ Normal(mu[z[s]], 1); top[s] = z[s] == 1 and lists[s, last] > 0",
    "z[s, 0] ~ Normal(0, 5); z[s, t] ~ Normal(z[s, t-1], 1); lists[s, t] ~ Normal(z[s, t], 1)",
    "z[s, t] ~ Bernoulli(sigmoid(lists[s, t] - mean(lists[s])))",
    "z[t] ~ Categorical(start)\n" + EMIT,
    "z[t] ~ Categorical(A[c[t]])\n" + EMIT,
    "z[t] ~ Bernoulli(0.4); c[t] ~ Binomial(2 + d[t], if z[t] then 0.2 else 0.7)",
    'z[t] ~ Bernoulli(if w[t] == "a" then 0.2 else 0.6); x[t] ~ Normal(z[t], 1)',
    "z ~ Categorical(start); x[t] ~ Normal(mu[z], sd[z])",
    "z ~ DiscreteUniform(t); x[t] ~ Normal(if t < z then 0 else 1, 1)",
    "z[t] ~ Bernoulli(0.5); x[t] ~ VonMises(z[t], 1)",
    "z[0] ~ Normal(0, 5); z[t] ~ Normal(z[t-1], sd[0]); x[t] ~ Normal(z[t], 1)",
    "z ~ Normal(0, 5); b ~ Normal(0, 1); x[t] ~ Normal(z + b * u[t], 1)",
    "z[j] ~ Normal(0, 2); x[t] ~ Normal(z[w[t]], 1)",
    "z ~ Gamma(2, 1); c[t] ~ Poisson(z)",
    "var z[t]: bool; factor u[t] * z[t]; factor 0.5 * (z[t] == z[t-1]) where t > 0",
    "cases: z ~ Categorical(start); x ~ Normal(mu[z], sd[z])",
    "cases: z ~ Bernoulli(sigmoid(u)); c ~ Categorical(B[z])",
]
LENGTHS = [
    [1, 2, 3, 4, 5, 6, 8, 9],
    [7, 19, 20, 21, 22, 40],
    [62, 63, 64, 65, 69, 70, 71, 72],
    [75, 80, 85, 90, 95, 120],
]
QUERIES = ["P(z[3] = 1)", "P(z[last] = 0 | z[0] = 1)", "E(z[last - 1])", "P(z = 1)"]
COLUMNS = {
    "x": lambda rng, n: rng.normal(size=n).clip(-3, 3),
    "u": lambda rng, n: rng.normal(size=n).round(rng.choice([1, 9])),
    "c": lambda rng, n: rng.integers(3, size=n),
    "d": lambda rng, n: rng.integers(rng.integers(1, 4), size=n),
    "w": lambda rng, n: rng.choice(["a", "b", "c"], n),
    "xs": lambda rng, n: rng.normal(size=(rng.choice([1, 2, 3, 5, n % 9 + 1]), n)),
    "T": lambda rng, n: np.array(n + (rng.random() < 0.15)),
    "lists": lambda rng, n: [rng.normal(size=rng.integers(n // 2, n + 2)) for _ in range(rng.integers(2, 5))],
}
PARAMETERS = {
    "start": lambda rng: rng.dirichlet(np.ones(3)),
    "A": lambda rng: rng.dirichlet(np.ones(3), 3),
    "B": lambda rng: rng.dirichlet(np.ones(3), 3),
    "mu": lambda rng: rng.normal(size=3),
    "sd": lambda rng: rng.uniform(0.5, 2, 3),
}


class History(NamedTuple):
    text: str
    #: For each turn, the tables that are given one after another.
    turns: list
    questions: list
    #: Whether the last table of each turn is of cases.
    has_cases: bool = False


def spoilt(rng, values):
    """Now and then, an array with something wrong or unusual about it."""
    if isinstance(values, list):
        return [spoilt(rng, values[0]), *values[1:]]
    values = np.array(values, dtype=object if values.dtype.kind in "UO" else float)
    if not values.size or not values.ndim:
        return values
    cell = tuple(rng.integers(values.shape))
    match rng.integers(40):
        case 0 | 1 | 2:
            values[cell] = np.nan
        case 3:
            values[cell] = rng.choice([-1, 7, 0.5, np.inf, 1e200])
        case 4:
            values[...] = np.nan
        case 5:
            return values[1:]
        case 6:
            return values[..., None]
        case 7:
            values[values == 0] = 1
        case 8:
            values = values.astype(object)
            values[cell] = "A "
        case 9:
            values[...] = values[cell]
        case 10 if values.ndim == 1:
            return pd.Series(values, index=np.arange(len(values)) + rng.integers(2))
    return values


def listed_history(number, rng):
    text = TEXTS[number % len(TEXTS)]
    words = set(re.findall(r"\w+", text))
    lengths = LENGTHS[rng.integers(len(LENGTHS))]
    has_new_parameters = rng.random() < 0.4
    parameters = {name: make(rng) for name, make in PARAMETERS.items() if name in words}
    turns = []
    for _ in range(8):
        if has_new_parameters:
            parameters = {name: spoilt(rng, PARAMETERS[name](rng)) for name in parameters}
        length = rng.choice(lengths if rng.random() < 0.8 else LENGTHS[rng.integers(len(LENGTHS))])
        columns = {name: spoilt(rng, make(rng, length)) for name, make in COLUMNS.items() if name in words}
        turns.append([parameters, columns])
    questions = [marginals, explanation, log_evidence, mode, draws, filtered]
    questions += [functools.partial(measure, query) for query in QUERIES]
    chosen = [marginals, *[questions[n] for n in rng.choice(len(questions), 2, replace=False)]]
    return History(text.removeprefix("cases: "), turns, chosen, text.startswith("cases: "))


def random_history(seed, rng):
    """A random model whose plates `i` and `t` get their lengths from its data."""
    steps = [None, 4, 12][seed % 3]
    sorts = [("finite",), ("finite", "gaussian"), ("finite", "field"), ("finite",)][seed % 4]
    model = RandomModel(seed, steps, causal=seed % 2 == 0, sorts=sorts)
    text = re.sub(r"plate [it] in \d+\n?", "", model.text)
    turns = []
    for _ in range(6):
        model.sizes["i"] = int(rng.integers(2, 5))
        model.sizes["t"] = int(rng.integers(64, 80) if steps == 12 else rng.integers(2, 7))
        data = {"g": rng.integers(2, size=model.sizes["i"]), "u": rng.uniform(-1, 1, model.sizes["t"]).round(2)}
        data |= {x.name: model.observations(x) for x in model.variables if x.data is not None and x.guess}
        turns.append([model.data | {name: spoilt(rng, values) for name, values in data.items()}])
    return History(text, turns, [marginals, [explanation, log_evidence, mode, draws][rng.integers(4)]])


def study_history(seed, rng):
    """Some of the units of a random study, in other units of measurement."""
    study = random_study(seed)
    turns = []
    for _ in range(6):
        count = rng.integers(max(1, len(study.units) - 2), len(study.units) + 1)
        part = study.of_units(set(random.Random(seed).sample(study.units, count))).rescaled("x", rng.uniform(1, 2), 0)
        turns.append([part.values("given", "free"), part.table])
    return History(study.text, turns, [marginals, [explanation, log_evidence, mode][rng.integers(3)]])


def history_of(seed):
    rng = np.random.default_rng(seed)
    if seed % 4 < 2:
        return listed_history(seed // 4 * 2 + seed % 4, rng)
    return (random_history if seed % 4 == 2 else study_history)(seed // 4, rng)


# Each question gives a function that reads its result, since a result must still be right after later calls.


def _posterior(post):
    def read():
        figures = [post[name].probs if hasattr(post[name], "probs") else post[name].mean for name in post]
        return str(post), post.log_evidence, figures

    return read


def marginals(model):
    return _posterior(model.infer(method="exact", memory=1e7))


def filtered(model):
    return _posterior(model.infer("z", filter="t", method="exact"))


def explanation(model):
    plan = model.explain(method="exact", memory=1e7)
    return lambda: str(plan)


def log_evidence(model):
    value = model.log_evidence(memory=1e7)
    return lambda: value


def mode(model):
    best = model.map(method="exact", memory=1e7)
    return lambda: (str(best), best.log_prob, [best[name] for name in best])


def draws(model):
    values = model.sample(3, seed=1, method="exact", memory=1e7)
    return lambda: [values[name] for name in values]


def measure(query, model):
    value = model.query(query, method="exact")
    return lambda: value


def attempt(work):
    """What some work gives or raises, and its warnings."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            result = work()
        except ppl.Error as error:
            result = f"{type(error).__name__}: {error}"
    return result, [str(warning.message) for warning in caught]


def bound(history, turn):
    model = ppl.model(history.text)
    *first, last = turn
    for table in first:
        model = model.given(table)
    return model.cases(last) if history.has_cases else model.given(last)


def outcomes(history):
    """For each turn, all that a user can see."""
    seen = []
    for turn in history.turns:
        model, warned = attempt(functools.partial(bound, history, turn))
        if isinstance(model, str):
            seen.append([(model, warned)])
        else:
            seen.append([(repr(model), warned), *[attempt(functools.partial(ask, model)) for ask in history.questions]])
    return [[(attempt(result) if callable(result) else result, warned) for result, warned in turn] for turn in seen]


def counting_work(counts):
    """A context in which each elaboration and each lowering for the eliminator is counted."""

    def counted(name, function):
        def call(*args, **options):
            counts[name] += 1
            return function(*args, **options)

        return call

    stack = contextlib.ExitStack()
    stack.enter_context(mock.patch.object(program, "_elaborate", counted("elaborations", program._elaborate)))
    stack.enter_context(mock.patch.object(strategies, "_attempt", counted("lowerings", strategies._attempt)))
    return stack


def without_templates():
    return mock.patch.object(state, "_LONGEST_REBOUND", -1)


def check(seed):
    """Raise if the law is broken. Return how much work was done with templates, and without."""
    history = history_of(seed)
    loading._remembered.cache_clear()
    work = {"rebound": collections.Counter(), "fresh": collections.Counter()}
    small_tiles = mock.patch.object(tiling, "TILE", 300 if seed % 5 == 0 else tiling.TILE)
    one_thread = mock.patch.dict(os.environ, PPL_THREADS="1")  # of several faults, an error tells of the first found
    with small_tiles, one_thread:
        with counting_work(work["rebound"]):
            rebound = outcomes(history)
        with counting_work(work["fresh"]), without_templates():
            fresh = outcomes(history)
    for number, (actual, expected) in enumerate(zip(rebound, fresh, strict=True)):
        np.testing.assert_equal(actual, expected, f"seed {seed}, turn {number} of\n{history.text}")
    return work


if __name__ == "__main__":
    first, count = map(int, sys.argv[1:])
    totals = collections.defaultdict(collections.Counter)
    faults = 0
    for seed in range(first, first + count):
        try:
            for way, counts in check(seed).items():
                totals[way] += counts
        except Exception:
            faults += 1
            print(f"seed {seed}:", traceback.format_exc()[-2000:])
    print(dict(totals))
    sys.exit(faults > 0)
