"""Every method that applies to a random model, against the oracle.

`python tests/differential.py 0:20000` checks that range of seeds, prints each fault, and counts the comparisons.
"""

import argparse
import collections
import functools
import gc
import json
import random
import re
import tempfile
import time
import traceback
import warnings
from pathlib import Path

import numpy as np
import pytest
from conftest import force
from generator import RandomModel, values_of
from generator.gaussian import KINDS as GAUSSIAN
from local_paths import LOCAL_PATHS, SIGNS
from past_budget import WAYS, condition
from scipy import special

import ppl
from ppl.infer.elimination.strategies import STRATEGIES
from ppl.infer.marginals import Sampled

#: The arguments of `RandomModel`, which the seeds take in turn.
RECIPES = [
    {"room": 5000},
    {"room": 5000, "steps": 4},
    {"room": 5000, "steps": 4, "causal": True},
    {"room": 3000, "sorts": ["finite", "field"]},
    {"room": 3000, "sorts": ["finite", "field"], "steps": 4},
    {"sorts": ["gaussian"]},
    {"sorts": ["gaussian"], "steps": 5, "causal": True},
    {"sorts": ["gaussian"], "steps": 24, "causal": True},
    {"room": 200, "sorts": ["finite", "gaussian"]},
    {"room": 200, "sorts": ["finite", "gaussian"], "steps": 3, "causal": True},
    {"room": 500, "sorts": ["finite", "conjugate"]},
    {"room": 200, "sorts": ["finite", "field", "gaussian", "conjugate"]},
    {"room": 200, "sorts": ["finite", "field", "gaussian", "conjugate"], "steps": 3},
]
LOCAL_RECIPE = {"room": 5000, "sorts": ["local"] * 6 + ["finite", "finite", "field"]}
ONLY_LOCAL = {"room": 5000, "sorts": ["local"]}
#: For each check, the refusals that docs/ describes. Any other error is a fault.
REFUSALS = {
    "joint": ["rest on different finite unknowns", "no exact covariance", "no exact joint"],
    "mode": ["is continuous, so `map` cannot sum it out"],
    "weighting": ["has an improper prior", "has a vector that is partly observed"],
    "rejection": ["has an improper prior"],
    "particles": ["along a plate, and there are none", "at a time", "has a vector that is partly observed"],
    "cases": ["the test forbids elimination"],  # where conditioning is forced on cases whose graphs differ
    "unrolling": ["has no conjugate posterior"],
    "saving": ["a UAI file's evidence is the values of variables"],
    "propagation": ["its loops are too strong"],
}
TOO_MANY_SETTINGS = "would have to be integrated out for each of"
CHECKS = {}
#: Of the runs of each sampler, the least share that must give no warning, and so be compared with the oracle.
LEAST_COMPARED = {"weighting": 0.8, "rejection": 0.9, "particles": 0.8, "gibbs": 0.7, "nuts": 0.7}


def check(share):
    """In a long run, a check is made on this share of the models."""
    return lambda function: CHECKS.setdefault(function.__name__, (function, share))[0]


def close(found, expected, tolerance=1e-9):
    found, expected = np.asarray(found, dtype=float), np.asarray(expected, dtype=float)
    assert found.shape == expected.shape, (found, expected)
    assert (np.abs(found - expected) <= tolerance * (0.1 + np.abs(expected))).all(), (found, expected)


class Trial:
    """One model and its oracle. A check returns the name of what it compared, or None if it does not apply."""

    def __init__(self, seed, recipe=None):
        for retry in range(2):  # which makes impossible evidence rare
            self.case = case = RandomModel(seed + retry * 10**9, **recipe or RECIPES[seed % len(RECIPES)])
            self.world = case.world()
            if self.world.weight.any():
                break
        self.seed, self.possible = seed, self.world.weight.any()
        self.model = ppl.model(case.text).given(case.data)
        self.finite = [x for x in case.variables if x.labels]
        self.gaussian = [x for x in case.variables if x.kind in GAUSSIAN]
        self.kinds = {x.kind for x in case.variables}
        self.all_gaussian = len(self.gaussian) == len(case.variables)
        self.all_finite = not self.gaussian and not self.kinds & {"beta", "gamma", "dirichlet"}

    def run(self, name):
        """What was compared, or why nothing was. Each check has its own random numbers."""
        self.rng = self.case.rng = random.Random(f"{self.seed} {name}")
        with warnings.catch_warnings(), pytest.MonkeyPatch.context() as self.patch:
            warnings.simplefilter("error")
            warnings.simplefilter("ignore", ppl.ModelWarning)
            return self.attempt(name) if self.possible else impossible(self, name)

    def attempt(self, name):
        try:
            return CHECKS[name][0](self)
        except (ppl.Unsupported, ppl.TooLarge) as error:
            if not any(pattern in str(error) for pattern in (*REFUSALS.get(name, ()), TOO_MANY_SETTINGS)):
                raise
            return "refused"

    def cells(self, variable):
        return [variable.cell(at) for at in self.case.places(variable.plates)]

    def expected(self, variable, world=None):
        """Its probabilities, or its mean and its variance, along a last axis."""
        world, shape = world or self.world, [self.case.sizes[plate] for plate in variable.plates]
        if not variable.labels:
            return np.reshape([world.moments(cell) for cell in self.cells(variable)], (*shape, 2))
        values = np.array([world[cell] for cell in self.cells(variable)])[:, None] == np.c_[values_of(variable.labels)]
        return (values @ world.weight / world.weight.sum()).reshape(*shape, -1)

    def compare(self, post, world=None, variables=None, row=()):
        assert post.exact
        close(np.asarray(post.log_evidence)[row], (world or self.world).log_evidence())
        for variable in variables or self.case.variables:
            close(summary(variable, post[variable.name])[row], self.expected(variable, world))
        return post.method

    def some(self, variables):
        return self.rng.sample(variables, self.rng.randint(1, len(variables)))


def summary(variable, marginal):
    """As `Trial.expected` has it. A label that ppl has shown to be impossible may be left out of its domain."""
    if not variable.labels:
        return np.stack([marginal.mean, np.square(marginal.sd)], axis=-1)
    if not marginal.finite:  # a constant
        return 1.0 * (np.asarray(marginal.mean)[..., None] == values_of(variable.labels))
    zero = np.zeros(marginal.probs.shape[:-1])
    return np.stack([marginal.prob(x) if x in marginal.labels else zero for x in variable.labels], axis=-1)


def names(variables):
    return [variable.name for variable in variables]


def text_of(cell):
    return cell[0] + f"{list(cell[1:])}" * bool(cell[1:])


def impossible(trial, name):
    model = trial.model
    ask = {"exact": model.infer, "evidence": model.log_evidence, "draws": lambda: model.sample(1, seed=0)}.get(name)
    if ask:
        with pytest.raises(ppl.ImpossibleEvidence):
            ask()
    return ask and "impossible evidence"


# Exact methods


@check(1)
def exact(trial):
    trial.patch.setattr("ppl.infer.gaussian.lowering.steady.SHORTEST", 10)
    return trial.compare(trial.model.infer(method="exact"))


@check(0.3)
def automatic(trial):
    """With default settings. These models are small, so `auto` has no cause to estimate where an exact method works."""
    trial.model.infer(method="exact")
    return trial.compare(trial.model.infer())


@check(0.1)
def evidence(trial):
    close(trial.model.log_evidence(), trial.world.log_evidence())
    return "compared"


@check(0.15)
def strategy(trial):
    """Some of the names, by the paths that large models take."""
    chosen, variables = trial.rng.randrange(len(STRATEGIES)), trial.some(trial.case.variables)
    force(trial.patch, STRATEGIES[chosen], compiled=trial.rng.random() < 0.03)
    trial.patch.setattr("ppl.infer.gaussian.lowering.steady.SHORTEST", 2)
    trial.model, plain = ppl.model(trial.case.text).given(trial.case.data), trial.model
    try:
        trial.compare(trial.model.infer(*names(variables), method="exact"), variables=variables)
        trial.attempt(trial.rng.choice(["mode", "query", "joint", "draws", "filtering"]))
    finally:
        trial.model = plain
    return f"strategy {chosen}" if trial.finite else "no finite unknown"


@check(0.2)
def conditioning(trial):
    """Some of the names, and one more kind of question, by a path that a model past the budget takes."""
    if not trial.all_finite:
        return None
    condition(trial.patch, trial.rng.choice(WAYS))
    variables = trial.some(trial.case.variables)
    method = trial.compare(trial.model.infer(*names(variables), method="exact"), variables=variables)
    trial.attempt(trial.rng.choice(["mode", "mode", "query", "joint", "draws", "evidence", "cases", "partition"]))
    return method


@check(0.15)
def local_structure(trial):
    """A model with many zeros and contexts in the trial's place, with one of the ways round a wide graph forced on."""
    chosen = trial.rng.choice(list(LOCAL_PATHS))
    LOCAL_PATHS[chosen](trial.patch)
    local = Trial(trial.seed, LOCAL_RECIPE if chosen in ("idle edges", "contexts") else ONLY_LOCAL)
    local.rng = local.case.rng = trial.rng
    if not local.possible:
        return impossible(local, "exact")
    variables = local.some(local.case.variables)
    local.compare(local.model.infer(*names(variables), method="exact"), variables=variables)
    local.attempt(trial.rng.choice(["mode", "query", "joint", "draws", "evidence", "cases"]))
    reason = local.model.explain(*names(variables), method="exact").reason
    return chosen if SIGNS[chosen] in reason else "nothing to simplify"


@check(0.1)
def mode(trial):
    world = trial.world
    if trial.all_gaussian:
        chosen = trial.some([x for x in trial.gaussian if x.random])
        found = trial.model.map(*names(chosen))
        for variable in chosen:
            close(found[variable.name], trial.expected(variable)[..., 0])
        cells = [x for variable in chosen for x in trial.cells(variable) if world.moments(x)[1] > 1e-9]
        height = -np.linalg.slogdet(2 * np.pi * world.covariance(cells))[1] / 2
        close(found.log_prob, world.log_evidence() + height)
        return found.method
    if not trial.finite:
        return None
    labels = {x.name: x.labels for x in trial.some(trial.finite)}
    if trial.rng.random() < 0.3:
        labels = {x.name: x.labels for x in trial.finite} | {x[0]: [0, 1] for x in world.cells if "." in x[0]}
    found = trial.model.map(*labels)
    values = {
        (name, *place): values_of(known)[known.index(label)]
        for name, known in labels.items()
        for place, label in np.ndenumerate(np.asarray(found[name], dtype=object))
    }
    close([found.log_prob] * 2, np.log([world.best(list(values)), world.weight_of(values)]))
    return found.method


@check(0.1)
def query(trial):
    case, world, ask = trial.case, trial.world, functools.partial(trial.model.query, method="exact")
    (event, holds), (given, known), (number, value) = case.condition(()), case.condition(()), case.number(())
    known, kind = known(world, {}), trial.rng.random()
    if not (chance := world.mean(known)):
        return None
    if kind < 0.6 and (others := [x for x in case.variables if not x.labels]):
        cell = trial.rng.choice(trial.cells(variable := trial.rng.choice(others)))
        means, variances = world.laws[cell]() if cell in world.laws else (world[cell], 0)
        if kind < 0.3 and variable in trial.gaussian:
            above = special.ndtr((means - 0.123) / np.sqrt(np.maximum(variances, 1e-30)))
            close(ask(f"P({text_of(cell)} > 0.123 | {given})"), world.mean(above * known) / chance)
        else:
            close(ask(f"E({text_of(cell)} | {given})"), world.mean(means * known) / chance)
        return "continuous"
    if trial.rng.random() < 0.5:
        close(ask(f"E({number})"), world.mean(value(world, {})))
    else:
        close(ask(f"P({event} | {given})"), probability := world.mean(holds(world, {}) & known) / chance)
        close(ask(f"P(not {event} | {given})"), 1 - probability)
    return "finite"


def exact_joint(post, *names):
    """A joint that has no closed form is estimated from draws, with a warning. That counts as a refusal here."""
    with warnings.catch_warnings():
        warnings.filterwarnings("error", ".* is estimated from", ppl.ModelWarning)
        try:
            return post.joint(*names)
        except ppl.ModelWarning:
            raise ppl.Unsupported("there is no exact joint") from None


@check(0.06)
def joint(trial):
    case, world, post = trial.case, trial.world, trial.model.infer(method="exact")
    if trial.gaussian and (not case.readable(()) or trial.rng.random() < 0.5):
        variable, *others = trial.rng.choices(trial.gaussian, k=2)
        cells = [trial.rng.choice(trial.cells(x)) for x in (variable, *others)]
        close(exact_joint(post, *map(text_of, cells)).cov, world.covariance(cells))
        close(np.ravel(post[variable.name].cov), world.covariance(trial.cells(variable)).ravel())
        return "covariances"
    if not case.readable(()):
        return None
    (a, first, one), (b, second, other) = case.read(()), case.read(())
    table = exact_joint(post, a, b)
    for x, label in zip(values_of(one.labels), one.labels, strict=True):
        for y, other_label in zip(values_of(other.labels), other.labels, strict=True):
            expected = world.mean((first(world, {}) == x) & (second(world, {}) == y))
            if expected or label in table.labels[0] and other_label in table.labels[1]:
                close(table.prob(label, other_label), expected)
    return "table"


@check(0.08)
def draws(trial, count=2000):
    """No draw is impossible, and the sine of a random sum of all the finite and Gaussian cells has the right mean."""
    world, found = trial.world, trial.model.sample(count, seed=trial.seed, method="exact")
    drawn, listed, noise = np.zeros(count), np.zeros(len(world)), np.zeros(count)
    slopes = np.zeros(len(world.positions))
    for variable in (x for x in trial.case.variables if x.name in found):
        for cell in trial.cells(variable):
            column, weight = found[variable.name][(slice(None), *cell[1:])], trial.rng.gauss(0, 1)
            if variable.labels:
                drawn += weight * np.select([column == x for x in variable.labels], values_of(variable.labels), np.nan)
                listed += weight * world[cell]
                continue
            mean, variance = world.moments(cell)
            assert abs(column.mean() - mean) <= 6.5 * np.sqrt(abs(variance) / count) + 1e-8, cell
            if cell in world.positions:
                slopes[world.positions[cell]] = weight
                noise += weight * column
    assert np.isin(drawn, listed[world.weight > 0]).all()
    variances = np.einsum("a,kab,b->k", slopes, world.cov, slopes)
    scale = 1 / np.sqrt(1 + world.mean(variances))
    wave = world.mean(np.exp(1j * (listed + scale * world.centre @ slopes) - scale**2 * variances / 2))
    assert (
        abs(np.exp(1j * (drawn + scale * noise)).mean() - wave)
        <= 4.5 * np.sqrt(abs(1 - abs(wave) ** 2) / count) + 4 / count
    )
    return "compared"


@check(0.05)
def cases(trial):
    """Three rows, with other values for some of the variables."""
    case = trial.case
    if not (observable := [x for x in case.variables if x.guess]):
        return None
    varied = trial.some(observable)
    rows = [{x.name: case.observations(x) for x in varied} for _ in range(2)]
    rows.append({name: np.full_like(values, None) for name, values in rows[0].items()})
    worlds = [case.world(data=row) for row in rows]
    if not any(world.weight.any() for world in worlds):
        return None
    model = ppl.model(case.text).given({name: x for name, x in case.data.items() if name not in rows[0]})
    post = model.cases({name: np.stack([row[name] for row in rows]) for name in rows[0]}).infer(method="exact")
    for row, world in enumerate(worlds):
        if world.weight.any():
            trial.compare(post, world, row=row)
        else:
            assert not np.isfinite(post.log_evidence[row])
    return "compared"


@check(0.05)
def intervention(trial):
    if not (free := [x for x in trial.finite if x.random and x.kind != "field" and x.data is None]):
        return None
    variable = trial.rng.choice(free)
    values = trial.case.observations(variable)
    values[values == None] = variable.labels[0]  # noqa: E711
    world = trial.case.world(done={variable.name: values})
    if not world.weight.any():
        return None
    trial.compare(trial.model.do({variable.name: values}).infer(method="exact"), world)
    return "compared"


def _timed(trial):
    """The variables along time, if the model can be filtered exactly."""
    exact = trial.case.causal and (trial.all_finite or trial.all_gaussian)
    return [x for x in trial.case.variables if exact and "t" in x.plates]


@check(0.3)
def filtering(trial):
    if not (timed := _timed(trial)):
        return None
    post, step = (
        trial.model.infer(*names(timed), filter="t", method="exact"),
        trial.rng.randrange(trial.case.sizes["t"]),
    )
    world = trial.case.world(until=step)
    close(post.log_evidence, trial.world.log_evidence())
    for variable in timed:
        close(summary(variable, post[variable.name])[..., step, :], trial.expected(variable, world)[..., step, :])
    return post.method


@check(0.1)
def online(trial):
    case = trial.case
    if not (timed := _timed(trial)):
        return None
    stepwise = {"u": np.array(case.inputs["u"])} | {x.name: x.data for x in timed if x.data is not None}
    stream = ppl.model(case.text).given({k: x for k, x in case.data.items() if k not in stepwise}).online()
    for step in range(trial.rng.randint(1, min(case.sizes["t"], 6))):
        stream = stream.update({k: x[..., step] for k, x in stepwise.items()})
    close(stream.log_evidence, (world := case.world(until=step)).log_evidence())
    for variable in trial.finite + trial.gaussian:
        expected = trial.expected(variable, world)
        if variable.name not in stream and variable not in timed and not variable.labels:
            close(expected[..., 1], 0 * expected[..., 1])  # only a known number is left out
            continue
        close(summary(variable, stream[variable.name]), expected[..., step, :] if variable in timed else expected)
    return stream.method


@check(0.15)
def propagation(trial):
    """Exact on a forest. With loops, its first zeros are true, and so are its Gaussian means once it has converged."""
    variables = trial.finite if trial.all_finite else [x for x in trial.gaussian if trial.all_gaussian and x.random]
    if not variables:
        return None
    post = trial.model.infer(*names(variables), method="bp")
    assert post.exact or "approximate" in post.summary()
    for variable in variables:
        found, expected = summary(variable, post[variable.name]), trial.expected(variable)
        if post.exact:
            close(found, expected, 1e-7)
        elif not post.diagnostics["converged"]:
            assert any("did not converge" in message for message in post.warnings)
        elif not variable.labels:
            close(found[..., 0], expected[..., 0], 1e-3)
    if not post.exact and trial.all_finite:  # later, feedback round a loop may make a probability underflow
        early = trial.model.infer(*names(variables), method="bp", iterations=2)
        assert not any(trial.expected(x)[summary(x, early[x.name]) == 0].any() for x in variables)
    if post.exact and post.log_evidence is not None:
        close(post.log_evidence, trial.world.log_evidence())
    return "forest" if post.exact else "loopy"


@check(0.3)
def partition(trial):
    """Of a model that starts with its only field."""
    members = [x for x in trial.case.variables if "field" in x.kind]
    if {x.kind for x in members} != {"field"} or members != trial.case.variables[: len(members)]:
        return None
    close(trial.model.log_partition(), trial.world.log_partition)
    return "compared"


@check(0.3)
def planning(trial):
    """`explain` names the method that `infer` runs under `auto`, also with too little memory or one more hard part."""
    text = trial.case.text
    options = {}
    if (twist := trial.rng.random()) < 0.3:
        options["memory"] = trial.rng.choice([3e3, 3e4, 1e6])
    elif twist < 0.6:
        text += "\nhow_many ~ Uniform(1, 3)\nextra ~ Poisson(how_many)\nnoisy ~ Normal(extra, 1)\nobserve noisy = 1"
    model = ppl.model(text).given(trial.case.data)
    asked = names(trial.some(trial.case.variables))
    try:
        plan = model.explain(*asked, **options)
    except ppl.TooLarge:
        plan = None
    if plan is None or "but it needs" in plan.reason:
        with pytest.raises(ppl.TooLarge):
            model.infer(*asked, **options)
        return "refused"
    post = model.infer(*asked, seed=trial.seed, **options)
    assert (post.method, post.exact) == (plan.method, plan.exact)
    if post.exact:
        for variable in (x for x in trial.case.variables if x.name in asked):
            close(summary(variable, post[variable.name]), trial.expected(variable))
    return post.method


@check(0.04)
def unrolling(trial):
    if trial.case.sizes["t"] > 10:
        return None
    post = trial.model.unroll().infer(method="exact")
    close(post.log_evidence, trial.world.log_evidence())
    for variable in trial.case.variables:
        expected, rank = trial.expected(variable), len(variable.plates) - (variable.kind in ("vector", "dirichlet"))
        for place in np.ndindex(expected.shape[:rank]):
            close(summary(variable, post[text_of((variable.name, *place))]), expected[place])
    return "compared"


@check(0.04)
def saving(trial):
    with tempfile.TemporaryDirectory() as folder:
        if trial.finite == trial.case.variables and trial.rng.random() < 0.7:
            trial.model.save(path := Path(folder, "model.uai"))
            close(ppl.load(path).log_evidence(), trial.world.log_evidence())
        else:
            trial.model.save(path := Path(folder, "model.ppl"))
            trial.compare(ppl.load(path).infer(method="exact"))
    return path.suffix


# Samplers


def within_error(model, seed, pairs, log_evidence, **options):
    """Each probability and mean lies within its error. A miss is tried once more, with a bound four times as tight.

    `pairs` takes a posterior, and gives each variable with its summary there and the true one.
    """
    post = model.infer(seed=seed, **options)
    if not _has_warned(post) and list(_misses(post, pairs, log_evidence)):
        post = model.infer(seed=seed + 1, **options | {"draws": 16 * options.get("draws", 4000)})
    if _has_warned(post):
        return "warned"
    assert not (misses := list(_misses(post, pairs, log_evidence))), misses
    return "compared"


def _has_warned(post):
    return any(re.search("collapsed|uneven|disagree|too few|stuck|only|diverged", message) for message in post.warnings)


def _misses(post, pairs, log_evidence):
    for variable, found, expected in pairs(post):
        marginal = post[variable.name]
        sizes = getattr(marginal, "ess_bulk", np.nan) if marginal.draws is not None else np.nan
        worth = np.nanmin([post.diagnostics.get("ess", 4000), *np.ravel(sizes)])
        if variable.labels:
            assert not found[expected == 0].any(), variable.name
            allowed = 5 * np.sqrt(np.abs(expected * (1 - expected)) / worth) + 5 / worth
        else:
            allowed = 5 * np.sqrt(np.abs(expected[..., 1]) / worth) + 1e-7
            found, expected = found[..., 0], expected[..., 0]
        if not (np.abs(found - expected) <= allowed).all():
            yield variable.name, found, expected, worth
    if post.log_evidence is not None:
        allowed = 5 * post.diagnostics.get("log_evidence_se", 2 / np.sqrt(post.diagnostics.get("ess", np.inf))) + 1e-3
        if not abs(post.log_evidence - log_evidence) <= allowed:
            yield "log evidence", post.log_evidence, log_evidence


def _estimate(trial, method, draws, **options):
    def pairs(post):
        return [(x, summary(x, post[x.name]), trial.expected(x)) for x in trial.case.variables]

    log_evidence = trial.world.log_evidence()
    return within_error(trial.model, trial.seed, pairs, log_evidence, method=method, draws=draws, **options)


def _short(trial):
    return trial.case.sizes["t"] < 10


@check(0.04)
def weighting(trial):
    return _estimate(trial, "importance", 8000) if _short(trial) else None


@check(0.3)
def rejection(trial):
    """Where the evidence is discrete and not rare."""
    observed = [x for x in trial.case.variables if x.data is not None]
    discrete = all(x.labels or x.kind == "poisson" for x in observed) and "factor " not in trial.case.text
    return _estimate(trial, "rejection", 1000) if discrete and trial.world.log_evidence() > -4 else None


@check(0.12)
def particles(trial):
    return _estimate(trial, "particle", 2000) if trial.case.causal and _short(trial) else None


@check(0.015)
def gibbs(trial):
    return _estimate(trial, "gibbs", 400, warmup=200) if _short(trial) else None


def _suits_gradients(trial):
    continuous = [x for x in trial.case.variables if x.kind in (*GAUSSIAN, "beta", "gamma", "dirichlet")]
    unknown = any(None in np.ravel(trial.case.data.get(x.name)).tolist() for x in continuous if x.random)
    return _short(trial) and unknown


@check(0.008)
def nuts(trial):
    return _estimate(trial, "nuts", 500, warmup=300) if _suits_gradients(trial) else None


@check(0.01)
def laplace(trial):
    return _estimate(trial, "laplace", 4000) if _suits_gradients(trial) else None


@check(0.1)
def ep(trial):
    """With only normal variables it has no site, and so is exact."""
    if not trial.all_gaussian:
        return None
    try:
        post = trial.model.infer(method="ep", seed=0)
    except ppl.Unsupported:
        return "declined"
    close(post.log_evidence, trial.world.log_evidence(), 1e-6)
    for variable in (x for x in trial.case.variables if not isinstance(post[x.name], Sampled)):
        close(summary(variable, post[variable.name]), trial.expected(variable), 1e-6)
    return "compared"


@check(0.1)
def mean_field(trial):
    """Its bound never falls and is below the evidence, and it believes nothing that is impossible."""
    try:
        post = trial.model.infer(method="mean-field", seed=0, starts=2)
    except (ppl.Unsupported, ppl.TooLarge):
        return "declined"
    elbo = post.diagnostics["elbo"]
    assert np.all(np.diff(elbo) >= -1e-9)
    if post.log_evidence is not None:
        assert post.log_evidence <= trial.world.log_evidence() + 1e-9
    is_tight = "field" not in " ".join(trial.kinds) and post.log_evidence > trial.world.log_evidence() - 1e-12
    for variable in trial.finite:
        found, expected = summary(variable, post[variable.name]), trial.expected(variable)
        assert np.all(found[expected == 0] < 1e-12)
        if is_tight and not isinstance(post[variable.name], Sampled):
            close(found, expected, 1e-4)
    return "tight" if is_tight else "bounded"


def is_too_seldom(compared, runs, least):
    """Whether a count falls short of its least share by more than two standard errors."""
    return compared < least * runs - 2 * np.sqrt(least * (1 - least) * runs)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("seeds", help="FIRST:END")
    parser.add_argument("checks", nargs="*", help="make these on every model, and no others")
    parser.add_argument("--seconds", type=float, default=np.inf, help="stop after this long")
    options, counts, costs, began = parser.parse_args(), collections.Counter(), collections.Counter(), time.monotonic()
    gc.set_threshold(100_000)
    for seed in range(*map(int, options.seeds.split(":"))):
        dice, trial = random.Random(f"{seed} checks"), None
        for name in options.checks or [name for name, (_, share) in CHECKS.items() if dice.random() < share]:
            start = time.process_time()
            try:
                outcome = (trial := trial or Trial(seed)).run(name)
            except (Exception, pytest.fail.Exception) as error:
                place, outcome = traceback.extract_tb(error.__traceback__)[-1], "FAULT"
                what = f"{Path(place.filename).name}:{place.lineno} {type(error).__name__} {str(error):.100}"
                print(outcome, seed, name, *what.split(), flush=True)
            counts.update(f"{name}: {part}" for part in (outcome.split(" and ") if outcome else ()))
            counts[name] += outcome not in (None, "refused", "warned")
            costs[name] += time.process_time() - start
        counts["models"] += 1
        if time.monotonic() - began > options.seconds:
            break
    seconds = {name: round(cost, 1) for name, cost in costs.items()}
    print(json.dumps({"next": seed + 1, "counts": dict(sorted((+counts).items())), "seconds": seconds}))
    for name, least in LEAST_COMPARED.items():
        assert not is_too_seldom(counts[name], counts[name] + counts[f"{name}: warned"], least), (
            f"{name} warns too often"
        )


if __name__ == "__main__":
    main()
