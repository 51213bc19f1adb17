"""An online filter plans its step once. Each later step must answer, and fail, as one that is planned afresh does."""

import functools
import pickle
import re
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from differential import Trial
from pytest import approx

import ppl
from ppl.api.state import State

CHAIN = "z[first] ~ Bernoulli(0.3); z[t] ~ Bernoulli(0.2 + 0.6 * z[t-1]); "
STATES = "z[first] ~ Categorical([0.2, 0.3, 0.5]); "
WALK = "x[first] ~ Normal(0, 3); x[t] ~ Normal(0.9 * x[t-1], 1); "
VECTOR = "x[first] ~ MvNormal([0, 0, 0], eye(3)); "
SEQUENCES = "z[s, first] ~ Bernoulli(0.3); y[s, t] ~ Normal(z[s, t], 1); "


def real(*shape):
    return lambda rng: rng.normal(size=shape) if shape else rng.normal()


def share(*shape):
    return lambda rng: rng.random(shape) if shape else rng.random()


def among(*labels):
    return lambda rng: labels[rng.integers(len(labels))]


def gappy(draw):
    """Readings of which some are missing, and some are missing in part."""

    def with_gaps(rng):
        value = draw(rng)
        if np.ndim(value) and rng.random() < 0.4:
            return np.where(rng.random(value.shape) < 0.5, None, value).tolist()
        return None if rng.random() < 0.3 else value

    return with_gaps


def tables(rng):
    root = rng.normal(size=(3, 3))
    return {
        "T": rng.dirichlet(np.ones(3), 3),
        "TA": rng.dirichlet(np.ones(3), (2, 3)),
        "A": 0.4 * rng.normal(size=(3, 3)),
        "B": rng.normal(size=(3, 2)),
        "C": rng.normal(size=(2, 3)),
        "Q": root @ root.T + np.eye(3),
        "R": [[1, 0.6], [0.6, 2]],
    }


Y = {"y": gappy(real())}
#: Each model, with what draws one step's data, and whether one plan serves all its steps.
MODELS = {
    "chain": (STATES + "z[t] ~ Categorical(T[z[t-1]]); y[t] ~ Normal(z[t], 1)", Y, True),
    "symbols": (
        STATES + "z[t] ~ Categorical(T[z[t-1]]); y[t] ~ Categorical(T[z[t]])",
        {"y": gappy(among(0, 1, 2))},
        True,
    ),
    "no lag": ("z[t] ~ Bernoulli(0.3); y[t] ~ Normal(z[t], 1)", Y, True),
    "second order": (
        "z[t] ~ Bernoulli(0.4) where t < 2; z[t] ~ Bernoulli(0.1 + 0.3 * z[t-1] + 0.5 * z[t-2]) where t >= 2; "
        "y[t] ~ Normal(z[t], 1)",
        Y,
        True,
    ),
    "network": (
        CHAIN + "w[first] ~ Bernoulli(0.5); w[t] ~ Bernoulli(sigmoid(u[t] + z[t] - 2 * w[t-1])); "
        'sky[t]: {"sun", "fog", "rain"} ~ Categorical(T[z[t] + w[t]]); n[t] ~ Poisson(1 + 3 * w[t]); '
        "y[t] ~ StudentT(4, z[t], 1 + w[t]); both[t] = z[t] and w[t]",
        Y | {"u": real(), "sky": gappy(among("sun", "fog", "rain")), "n": gappy(among(0, 1, 7)), "z": among(None, 1)},
        True,
    ),
    "regime": (
        "g ~ Bernoulli(0.5); r ~ Categorical(T[g + 1]); v[j] ~ Bernoulli(0.2 + 0.2 * r); plate j in 5; "
        + CHAIN
        + "y[t] ~ Normal(r * z[t], 1)",
        Y,
        True,
    ),
    "sequences": (
        SEQUENCES + "z[s, t] ~ Bernoulli(0.2 + 0.6 * z[s, t-1] * u[s, t])",
        {"y": gappy(real(37)), "u": share(37)},
        True,
    ),
    "a regime each": (
        SEQUENCES + "r[s] ~ Bernoulli(0.4); z[s, t] ~ Bernoulli(0.1 + 0.3 * r[s] + 0.5 * z[s, t-1])",
        {"y": gappy(real(35))},
        True,
    ),
    "a shared regime": (
        SEQUENCES + "r ~ Bernoulli(0.4); z[s, t] ~ Bernoulli(0.1 + 0.3 * r + 0.5 * z[s, t-1])",
        {"y": gappy(real(3))},
        True,
    ),
    "sensors": (CHAIN + "y[t, j] ~ Normal(z[t] * (B[0] . u[t]), 1 + j)", {"y": gappy(real(4)), "u": real(2)}, True),
    "grouped sensors": (
        "plate k in 2; z[first, k] ~ Bernoulli(0.3); z[t, k] ~ Bernoulli(0.2 + 0.6 * z[t-1, k]); "
        "y[t, j] ~ Normal(z[t, j % 2], 1)",
        {"y": gappy(real(5))},
        True,
    ),
    "vector readings": (CHAIN + "y[t] ~ MvNormal(B[z[t] + 1], R)", {"y": real(2)}, True),
    "autoregression": (CHAIN + "y[t] ~ Normal(z[t] * y[t-1], 1) where t > first", {"y": real()}, True),
    "actions": (
        STATES + "z[t] ~ Categorical(TA[a[t], z[t-1]]); y[t] ~ Normal(z[t], 1)",
        Y | {"a": among(0, 1)},
        True,
    ),
    "named actions": (
        'data a[t]: {"go", "stop"}; ' + STATES + "z[t] ~ Categorical(TA[a[t], z[t-1]]); y[t] ~ Normal(z[t], 1)",
        Y | {"a": among("go", "stop")},
        True,
    ),
    "computed input": (CHAIN + "d[t] = exp(u[t]); e[t] = d[t] / 2; y[t] ~ Normal(z[t], e[t])", Y | {"u": real()}, True),
    "threshold": (CHAIN + "y[t] ~ Normal(if u[t] > 0 then z[t] else -z[t], 1)", Y | {"u": real()}, True),
    "input in a domain": (CHAIN + "n[t] = z[t] + u[t]; y[t] ~ Normal(n[t], 1)", Y | {"u": among(0, 2)}, False),
    "trials": (CHAIN + "k[t] ~ Binomial(n[t], 0.2 + 0.5 * z[t])", {"k": gappy(among(0, 2)), "n": among(2, 5)}, False),
    "fault out of reach": (
        "z[first] ~ Bernoulli(0); z[t] ~ Bernoulli(0 * z[t-1]); y[t] ~ Normal(0, 1 - 2 * z[t])",
        Y,
        True,
    ),
    "level": (WALK + "y[t] ~ Normal(x[t], 2)", Y, True),
    "tracker": (
        VECTOR + "x[t] ~ MvNormal(A . x[t-1] + B . u[t], Q); y[t] ~ MvNormal(C . x[t], R)",
        {"y": gappy(real(2)), "u": real(2)},
        True,
    ),
    "uneven steps": (
        VECTOR + "x[t] ~ MvNormal(A . x[t-1], dt[t] * Q); y[t] ~ Normal(h[t] . x[t], 1)",
        Y | {"dt": share(), "h": lambda rng: rng.normal(size=3) * (rng.random(3) < 0.4)},
        True,
    ),
    "regression": ("w[j] ~ Normal(0, 2); y[t] ~ Normal(w . u[t], 1)", Y | {"u": real(3)}, True),
    "drift": (
        "d ~ Normal(0, 1); v[0] ~ Normal(0, 1); v[t] ~ Normal(v[t-1] + d, 0.5); p[0] = 0; "
        "p[t] = p[t-1] + v[t-1] + u[t]; y[t] ~ Normal(p[t], 1) where t < 2; "
        "y[t] ~ Normal(p[t] - 0.3 * p[t-2] + 0.2 * y[t-1], 1) where t >= 2",
        Y | {"u": real()},
        True,
    ),
    "feedback": (
        "x[0] = 1; x[t] ~ Normal(0.5 * x[t-1] + y[t], 1); y[t] ~ Normal(0, 1); o[t] ~ Normal(0, 2)",
        Y | {"o": gappy(real())},
        True,
    ),
    "input first": (
        WALK + "p[0] = 0; p[t] = u[t] + p[t-1] + x[t]; y[t] ~ Normal(p[t], 1)",
        Y | {"u": real()},
        True,
    ),
    "earlier input": (WALK + "y[t] ~ Normal(x[t] + u[t-1], 1) where t > first", Y | {"u": real()}, True),
    "groups": (
        WALK + "plate k in 2; b[k] ~ Normal(0, 1); y[t] ~ Normal(x[t] + b[g[t]], 1)",
        Y | {"g": among(0, 1)},
        False,
    ),
    "switch": (WALK + "y[t] ~ Normal(x[t], 1) where u[t] > 0", Y | {"u": among(1, 1, 1, 0)}, False),
}
ONLY_SLOWLY = ["chain", "level", "second order", "a shared regime", "vector readings", "actions", "trials", "switch"]


@pytest.fixture
def elaborations(monkeypatch):
    calls = []
    elaborate = State.elaborate
    monkeypatch.setattr(State, "elaborate", lambda state: calls.append(state) or elaborate(state))
    return calls


def start(text, rng):
    names = re.findall(r"\w+", text)
    return ppl.model(text).given({name: table for name, table in tables(rng).items() if name in names})


def summary(marginal):
    return marginal.probs if marginal.finite else np.stack([marginal.mean, marginal.sd], axis=-1)


def assert_same(stream, other):
    assert list(stream) == list(other)
    assert stream.log_evidence == approx(other.log_evidence, rel=1e-10)
    for name in stream:
        assert summary(stream[name]) == approx(summary(other[name]), abs=1e-9, nan_ok=True)


def afresh(stream):
    """The same filter without its plans."""
    return pickle.loads(pickle.dumps(stream))


def check(name, seed, steps, elaborations):
    text, draws, has_one_plan = MODELS[name]
    rng = np.random.default_rng(seed)
    model = start(text, rng)
    stream = model.online()
    series = []
    while len(series) < steps:
        values = {key: draw(rng) for key, draw in draws.items()}
        if not series and any(value is None for value in values.values()):  # the first step gives the shapes
            continue
        series.append(values)
        before = stream
        elaborations.clear()
        stream = stream.update(values)
        assert not (has_one_plan and len(series) > steps - 4 and elaborations)
    assert_same(stream, afresh(before).update(values))

    whole = model.given({key: stacked(key, text, series) for key in draws}).infer(*stream)
    assert stream.log_evidence == approx(whole.log_evidence, rel=1e-9)
    for key in stream:
        expected = summary(whole[key])
        if "t" in whole[key].coords:
            expected = expected.take(-1, list(whole[key].coords).index("t"))
        if not stream[key].finite or stream[key].labels == whole[key].labels:
            assert summary(stream[key]) == approx(expected, abs=1e-8, nan_ok=True)


def stacked(name, text, series):
    shape = max(np.shape(values[name]) for values in series)
    steps = np.empty((len(series), *shape), dtype=object)
    for n, values in enumerate(series):
        steps[n] = values[name]
    return (steps.T if f"{name}[s, t]" in text else steps).tolist()


@pytest.mark.parametrize("name", [name for name in MODELS if name not in ONLY_SLOWLY])
def test_planned_steps_agree_with_the_whole_series(name, elaborations):
    check(name, 0, 16, elaborations)


@pytest.mark.slow
@pytest.mark.parametrize("name", MODELS)
def test_planned_steps_agree_on_many_series(name, elaborations):
    for seed in range(1, 6):
        check(name, seed, 30 + seed, elaborations)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(100))
def test_planned_steps_of_random_models(seed):
    trial = Trial(seed)
    case = trial.case
    timed = [variable for variable in case.variables if "t" in variable.plates and variable.data is not None]
    if "t" not in case.sizes or not timed:
        return
    series = {"u": np.array(case.inputs["u"])} | {variable.name: variable.data for variable in timed}
    model = ppl.model(case.text).given({name: data for name, data in case.data.items() if name not in series})
    try:
        stream = model.online()
    except ppl.Error:
        return
    for step in range(14):
        values = {name: data[..., step % case.sizes["t"]] for name, data in series.items()}
        try:
            expected = afresh(stream).update(values)
        except ppl.Error as error:
            with pytest.raises(type(error)):
                stream.update(values)
            return
        stream = stream.update(values)
        assert_same(stream, expected)


@functools.cache
def warm(text, steps=5, **values):
    stream = start(text, np.random.default_rng(0)).online()
    for _ in range(steps):
        stream = stream.update(values)
    return stream


def test_each_set_of_labels_that_the_graph_rests_on_is_planned_once(elaborations):
    stream = ppl.model(WALK + 'y[t] ~ Normal(x[t] + (g[t] == "M"), 1)').online()
    labels = list("MFFM" * 6)
    for n, label in enumerate(labels):
        if n == 16:
            elaborations.clear()
        stream = stream.update(y=n / 10, g=label)
    assert not elaborations
    whole = ppl.model(WALK + 'y[t] ~ Normal(x[t] + (g[t] == "M"), 1)').given(y=np.arange(24) / 10, g=labels)
    assert stream.log_evidence == approx(whole.log_evidence())


NETWORK = MODELS["network"][0], {"u": 0.5, "y": 1.0, "sky": "sun", "n": 2}
ACTIONS = MODELS["actions"][0], {"a": 0, "y": 1.0}
SPREAD = WALK + "y[t] ~ Normal(x[t], u[t])", {"u": 1.0, "y": 1.0}


@pytest.mark.parametrize(
    ("model", "change"),
    [
        *[(NETWORK, {"sky": sky}) for sky in ("snow", 1, True, ["sun"], {"sun": 1})],
        *[(NETWORK, {"n": n}) for n in (-1, 0.5, "3", "many", 2**70)],
        *[(NETWORK, {"u": u}) for u in (None, np.nan, "1.5", True, np.inf, 3, np.float32(0.1))],
        *[(NETWORK, {"y": y}) for y in (np.inf, 1e200, "1.5", "", b"1", 1j, np.array(2.0), np.ma.masked)],
        *[(ACTIONS, {"a": a}) for a in (2, -1, 0.5, 1.0, True, "go", None)],
        *[(SPREAD, {"u": u}) for u in (0, -1, np.inf, None)],
        *[(SPREAD, {"y": y}) for y in (np.inf, "a", True, 2**70)],
        (SPREAD, {"x": 1.0}),
        (SPREAD, {"v": 1.0}),
    ],
)
def test_unusual_values_get_the_same_answer_or_error_with_a_plan_as_without(model, change):
    text, values = model
    stream = warm(text, **values)
    try:
        expected = afresh(stream).update(values | change)
    except ppl.Error as error:
        with pytest.raises(type(error)) as caught:
            stream.update(values | change)
        assert str(caught.value) == str(error)
    else:
        assert_same(stream.update(values | change), expected)
    assert_same(stream.update(values), warm(text, steps=6, **values))


@pytest.mark.parametrize("name", ["autoregression", "level"])
def test_filters_that_share_a_plan_do_not_change_each_other(name):
    root = warm(MODELS[name][0], y=0.5)

    def branch(value):
        stream = root
        for _ in range(20):
            stream = stream.update(y=value)
        return stream

    values = [-1.0, 0.3, 2.0, 0.9]
    with ThreadPoolExecutor(4) as pool:
        branches = list(pool.map(branch, values))
    for value, stream in zip(values, branches, strict=True):
        whole = ppl.model(MODELS[name][0]).given(y=[0.5] * 5 + [value] * 20)
        assert stream.log_evidence == approx(whole.log_evidence())
        assert_same(stream, branch(value))
    assert_same(root, warm.__wrapped__(MODELS[name][0], y=0.5))


def test_a_state_far_less_likely_than_the_least_float_can_come_back():
    stream = ppl.model("z[0] ~ Bernoulli(0.5); z[t] ~ Bernoulli(z[t-1]); y[t] ~ Normal(z[t], 0.02)").online()
    for y in [0.0] * 10 + [1.0] * 10:
        stream = stream.update(y=y)
    assert stream["z"].probs == approx([0.5, 0.5])
