"""Random models against brute force, by every strategy of the planner, and against their own unrolling."""

import os

import numpy as np
import pytest
from conftest import force
from generator import RandomModel, values_of

import ppl
from ppl.infer.planner import STRATEGIES

SEEDS = range(*map(int, os.environ.get("PPL_TEST_SEEDS", "0:21").split(":")))
pytestmark = pytest.mark.filterwarnings("ignore:the codes in")


def close(found, expected):
    np.testing.assert_allclose(found, expected, rtol=1e-9, atol=1e-11)


def build(case):
    return ppl.model(case.text).given(case.data)


def check_marginals(case, world, marginal_of):
    for variable in case.variables:
        for at in case.places(variable.plates):
            cell = variable.cell(at)
            marginal, place = marginal_of(cell)
            if variable.labels is None:
                close(np.asarray(marginal.mean)[place], world.mean(world[cell]))
            elif marginal.finite:
                for label, value in zip(variable.labels, values_of(variable.labels), strict=True):
                    close(np.asarray(marginal.prob(label))[place], world.mean(world[cell] == value))
            else:
                close(np.asarray(marginal.mean)[place], world.mean(world[cell]))


def decoded(case, mode, names):
    labels = {variable.name: variable.labels for variable in case.variables}
    values = {}
    for name in names:
        for place, label in np.ndenumerate(np.asarray(mode[name], dtype=object)):
            known = labels.get(name) or [0, 1]
            values[(name, *place)] = values_of(known)[known.index(label)]
    return values


def check_everything(case, model):
    world = case.world()
    if not len(world) or not world.weight.any():
        with pytest.raises(ppl.ImpossibleEvidence):
            model.infer()
        return
    close(model.log_evidence(), world.log_evidence())
    post = model.infer(method="exact")
    close(post.log_evidence, world.log_evidence())
    check_marginals(case, world, lambda cell: (post[cell[0]], cell[1:]))

    finite = [variable.name for variable in case.variables if variable.labels]
    alone = case.rng.choice(finite)
    close(model.infer(alone)[alone].probs, post[alone].probs) if post[alone].finite else None

    hidden = sorted({cell[0] for cell in world.cells if "." in cell[0]})
    for names in (finite + hidden, case.rng.sample(finite, case.rng.randint(1, len(finite)))):
        mode = model.map(*names)
        values = decoded(case, mode, names)
        close(mode.log_prob, np.log(world.best(list(values))))
        close(mode.log_prob, np.log(world.weight_of(values)))

    (event, holds), (given, known), (number, value) = case.condition(()), case.condition(()), case.number(())
    close(model.query(f"E({number})"), world.mean(value(world, {})))
    if (chance := world.mean(known(world, {}))) > 0:
        close(model.query(f"P({event} | {given})"), world.mean(holds(world, {}) & known(world, {})) / chance)

    (a, first, one), (b, second, other) = case.read(()), case.read(())
    joint = post.joint(a, b)
    for x, label in zip(values_of(one.labels), one.labels, strict=True):
        for y, other_label in zip(values_of(other.labels), other.labels, strict=True):
            expected = world.mean((first(world, {}) == x) & (second(world, {}) == y))
            if expected or label in joint.labels[0] and other_label in joint.labels[1]:
                close(joint.prob(label, other_label), expected)

    check_draws(case, model, world, finite)


def check_draws(case, model, world, finite, count=1500):
    """No draw is impossible, and a random function of all the cells together has the right mean."""
    draws = model.sample(count, seed=1)
    rng = np.random.default_rng(0)
    drawn, listed = np.zeros(count), np.zeros(len(world))
    for variable in (variable for variable in case.variables if variable.name in finite and variable.name in draws):
        for at in case.places(variable.plates):
            cell, weight = variable.cell(at), rng.normal()
            column = draws[variable.name][(slice(None), *cell[1:])]
            drawn += weight * np.select([column == x for x in variable.labels], values_of(variable.labels), np.nan)
            listed += weight * world[cell]
    assert np.isin(drawn, listed[world.weight > 0]).all()
    mean = world.mean(np.sin(listed))
    error = np.sqrt(world.mean((np.sin(listed) - mean) ** 2) / count)
    assert abs(np.sin(drawn).mean() - mean) <= 5 * error + 4 / count


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("steps", [None, 4], ids=["plates", "time"])
def test_agrees_with_brute_force(seed, steps):
    case = RandomModel(seed, steps)
    check_everything(case, build(case))


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("steps", [None, 5], ids=["plates", "time"])
def test_each_strategy_agrees_with_brute_force(seed, steps, monkeypatch):
    force(monkeypatch, STRATEGIES[[0, 1, 0, 2, 0, 3, 4][seed % 7]], compiled=seed % 4 == 1)
    case = RandomModel(10**6 + seed, steps)
    check_everything(case, build(case))


@pytest.mark.parametrize("seed", SEEDS)
def test_filtering_agrees_with_brute_force(seed):
    case = RandomModel(4 * 10**6 + seed, 5, causal=True)
    timed = [variable for variable in case.variables if "t" in variable.plates]
    if not timed or not case.world().weight.any():
        return test_filtering_agrees_with_brute_force(seed + 10**5)
    names = [variable.name for variable in timed if variable.labels]
    stepwise = {"u": np.array(case.inputs["u"])} | {x.name: x.data for x in timed if x.data is not None}
    stream = ppl.model(case.text).given({k: x for k, x in case.data.items() if k not in stepwise}).online()
    post = build(case).infer(*names, filter="t")
    for step in range(5):
        stream, world = stream.update({k: x[..., step] for k, x in stepwise.items()}), case.world(until=step)
        close(stream.log_evidence, world.log_evidence())
        for variable in (variable for variable in case.variables if variable.labels):
            for at in (at for at in case.places(variable.plates) if at.get("t", step) == step):
                cell = variable.cell(at)
                expected = [world.mean(world[cell] == x) for x in values_of(variable.labels)]
                place = cell[1 : -1 if "t" in at else None]
                close([np.asarray(stream[cell[0]].prob(x))[place] for x in variable.labels], expected)
                if "t" in at:
                    close([post[cell[0]].prob(x)[cell[1:]] for x in variable.labels], expected)
    return None


@pytest.mark.parametrize("seed", SEEDS)
def test_agrees_with_its_unrolling(seed):
    case = RandomModel(2 * 10**6 + seed, 3 if seed % 3 == 0 else None)
    world = case.world()
    if not len(world) or not world.weight.any():
        with pytest.raises(ppl.ImpossibleEvidence):
            build(case).unroll().infer()
        return
    flat = build(case).unroll()
    assert "plate" not in str(flat) or flat.unroll() is flat
    post = flat.infer(method="exact")
    close(post.log_evidence, world.log_evidence())
    check_marginals(case, world, lambda cell: (post[cell[0] + f"{list(cell[1:])}" * bool(cell[1:])], ()))


@pytest.mark.parametrize("seed", SEEDS[::2])
def test_saved_with_its_data_gives_the_same(seed, tmp_path):
    case = RandomModel(3 * 10**6 + seed)
    world = case.world()
    build(case).save(tmp_path / "model.ppl")
    if len(world) and world.weight.any():
        close(ppl.load(tmp_path / "model.ppl").log_evidence(), world.log_evidence())
    else:
        with pytest.raises(ppl.ImpossibleEvidence):
            ppl.load(tmp_path / "model.ppl").log_evidence()
