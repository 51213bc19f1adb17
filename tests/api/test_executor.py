"""Work that is spread over an executor gives, bit for bit, what it gives here."""

import multiprocessing
import os
import pickle
import signal
import threading
import time
import warnings
from concurrent.futures import Executor, Future, ProcessPoolExecutor, ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import ppl
from ppl.runtime.shipping import pack
from ppl.runtime.workers import spread, using

RNG = np.random.default_rng(0)
SPAWN = multiprocessing.get_context("spawn")
LINE = ppl.model("m ~ Cauchy(0, 2); s ~ Exponential(1); y[i] ~ Normal(m, s)").given(y=RNG.normal(size=20))
MIXED = (
    "m[k] ~ Normal(0, 5); plate k in 2; s ~ Exponential(1); z[i] ~ Categorical([0.5, 0.5]); y[i] ~ Normal(m[z[i]], s)"
)
NET = ppl.model("a ~ Bernoulli(0.3); b ~ Bernoulli(0.1 + 0.6 * a); c ~ Bernoulli(0.5 * b); x ~ Normal(a + b, 1)")
ROWS = {"c": RNG.choice([0, 1, np.nan], 50_000), "x": RNG.normal(size=50_000)}
PATH = ppl.model(
    "a ~ Bernoulli(0.3); b[0] ~ Bernoulli(0.5); b[t] ~ Bernoulli(0.2 + 0.6 * b[t-1]); x[t] ~ Normal(b[t] + a / 99, 1)"
)
MIXTURE = "param m[k]; plate k in 2; param s: positive; z[i] ~ Categorical([0.4, 0.6]); y[i] ~ Normal(m[z[i]], s)"
POINTS = RNG.normal(size=100_000) + 3 * (RNG.random(100_000) < 0.6)
HMM = "z[s, 0]: 0..1 ~ Table(); z[s, t] ~ Table(z[s, t-1]); y[s, t] ~ Table(z[s, t])"
TABLE = {"a": (A := RNG.integers(2, size=80)), "b": A ^ (RNG.random(80) < 0.3), "c": A ^ (RNG.random(80) < 0.35)}


class Counting(Executor):
    """Passes work on, and notes the size of each piece."""

    def __init__(self, inner, each=lambda count: None):
        self.inner, self.sizes, self.futures, self.each = inner, [], [], each

    def submit(self, function, *args):
        self.sizes.append(len(pickle.dumps(args)))
        self.futures.append(future := self.inner.submit(function, *args))
        self.each(len(self.futures))
        return future


@pytest.fixture(scope="module")
def processes():
    with ProcessPoolExecutor(2, SPAWN) as pool:
        yield pool


@pytest.fixture
def threads():
    with ThreadPoolExecutor(2) as pool:
        yield pool


def chains(model, method, executor):
    post = model.infer(method=method, seed=3, warmup=100, draws=60, executor=executor)
    return {name: x.draws for name, x in post.items()} | {"warnings": post.warnings}


def cases(model, executor):
    post = model.infer("a", "b", executor=executor)
    return {
        "a": post["a"].probs,
        "b": post["b"].probs,
        "evidence": model.log_evidence(executor=executor),
        "query": model.query("P(a = 1)", executor=executor),
        "map": model.map("a", "b", executor=executor)["b"],
        "draws": model.sample(2, seed=1, executor=executor)["b"],
    }


def fitted(model, executor, **options):
    fit = model.fit(seed=1, executor=executor, **options)
    return {**fit.params, "history": fit.history, "warnings": fit.warnings}


def bootstrap(executor):
    graph = ppl.learn(TABLE, bootstrap=12, seed=2, executor=executor).graph()
    return {f"{a} {b}": [x["confidence"], x["direction"]] for a, b, x in graph.edges(data=True)}


WORK = {
    "nuts": lambda pool: chains(LINE, "nuts", pool),
    "gibbs": lambda pool: chains(ppl.model(MIXED).given(y=POINTS[:30]), "gibbs", pool),
    "cases": lambda pool: cases(NET.cases(ROWS), pool),
    "cases that share an unknown": lambda pool: cases(PATH.cases({"x": POINTS[:1000].reshape(100, 10)}, ["a"]), pool),
    "statistics": lambda pool: fitted(ppl.model(MIXTURE).given(y=POINTS), pool, restarts=1, max_iterations=12),
    "statistics of sequences": lambda pool: fitted(
        ppl.model(HMM).given(y=(POINTS[:3000].reshape(100, 30) // 2).clip(0, 2)),
        pool,
        restarts=1,
        max_iterations=5,
        memory=1e7,
    ),
    # With more memory, so few rows would have their starts run here, side by side.
    "restarts of EM": lambda pool: fitted(ppl.model(MIXTURE).given(y=POINTS[:200]), pool, restarts=4, memory=1e7),
    "restarts by gradients": lambda pool: fitted(
        ppl.model("param m; y[i] ~ Cauchy(m, 0.1)").given(y=POINTS[:9]), pool, restarts=4
    ),
    "bootstrap": bootstrap,
}


def same(work, executor):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ppl.ModelWarning)
        here, there = work(None), work(executor)
    assert here and here.keys() == there.keys()
    for key in here:
        assert_array_equal(there[key], here[key], key)


@pytest.mark.parametrize(
    "name, kind",
    [*[(name, "processes") for name in WORK], *[(x, "threads") for x in ("gibbs", "restarts by gradients")]],
)
def test_results_are_identical(name, kind, request):
    same(WORK[name], pool := Counting(request.getfixturevalue(kind)))
    assert len(pool.sizes) > 1


def test_em_sends_its_data_only_until_each_worker_has_it(threads):
    with pytest.warns(ppl.ModelWarning, match="not converged"):
        ppl.model(MIXTURE).given(y=POINTS).fit(restarts=1, max_iterations=8, executor=(pool := Counting(threads)))
    small = [size for size in pool.sizes if size < POINTS.nbytes]
    assert len(pool.sizes) - len(small) <= len(small) / 9 + 1 and max(small) < 2000


@pytest.mark.slow
def test_dask_survives_the_death_of_a_worker():
    distributed = pytest.importorskip("distributed")
    local = {"host": "127.0.0.1", "dashboard_address": None, "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"}}
    with (
        distributed.LocalCluster(n_workers=2, threads_per_worker=1, silence_logs=50, **local) as cluster,
        distributed.Client(cluster, set_as_default=False) as client,
    ):
        before = set(client.run(os.getpid).values())
        pool = Counting(client.get_executor(), lambda count: count == 20 and os.kill(min(before), signal.SIGKILL))
        same(WORK["statistics"], pool)
        assert len(pool.sizes) > 25
        client.wait_for_workers(2)
        assert min(before) not in client.run(os.getpid).values()
        same(WORK["nuts"], client.get_executor())
        with pytest.raises(ppl.ModelError, match=r"of type Client\nhint: pass `client.get_executor\(\)`"):
            LINE.infer(executor=client)


@pytest.mark.parametrize(
    "ask",
    [
        lambda pool: LINE.given(s=None).do(m=0).given(y=[np.inf]).infer(method="nuts", executor=pool),
        lambda pool: (
            ppl.model("a ~ Bernoulli(0.5); c ~ Bernoulli(a * p)")
            .cases({"c": np.ones(200_000), "p": np.where(np.arange(200_000) == 150_001, 2, 0.5)})
            .infer(executor=pool)
        ),
    ],
)
def test_an_error_is_the_one_that_is_raised_here(ask, processes):
    with pytest.raises(ppl.Error) as here:
        ask(None)
    with pytest.raises(type(here.value)) as there:
        ask(pool := Counting(processes))
    assert str(there.value) == str(here.value) and pool.sizes


@pytest.mark.parametrize("kind", ["threads", "processes"])
def test_a_worker_s_warnings_and_errors_arrive_in_order(kind, request):
    def piece(n):
        warnings.warn(f"piece {n}", RuntimeWarning, stacklevel=1)
        return 1 / (n - 1)

    with using(request.getfixturevalue(kind)), pytest.warns(RuntimeWarning) as caught:
        results = spread(piece, [0, 1])
        assert next(results) == -1
        with pytest.raises(ZeroDivisionError):
            next(results)
    assert sorted(str(x.message) for x in caught) == ["piece 0", "piece 1"]


def test_a_broken_or_closed_pool_is_named():
    with ProcessPoolExecutor(1, SPAWN, os._exit, (1,)) as pool, pytest.raises(ppl.Error, match="executor.*BrokenProc"):
        LINE.infer(executor=pool)
    (closed := ThreadPoolExecutor()).shutdown()
    with pytest.raises(ppl.Error, match="the executor could not run the work.*after shutdown"):
        LINE.infer(executor=closed)

    class Cancelling(Executor):
        def submit(self, *_):
            (future := Future()).cancel()
            return future

    with pytest.raises(ppl.Error, match="CancelledError"):
        LINE.infer(executor=Cancelling())


def test_ctrl_c_cancels_what_is_pending_and_stops_threads():
    slow = ppl.model("m ~ Cauchy(0, 2); y[i] ~ StudentT(3, m, 1)").given(y=POINTS)
    timer = threading.Timer(0.3, signal.pthread_kill, (threading.main_thread().ident, signal.SIGINT))
    with ThreadPoolExecutor(1) as inner:
        pool = Counting(inner, lambda count: count == 8 and timer.start())
        with pytest.raises(KeyboardInterrupt):
            slow.infer(method="nuts", draws=500_000, executor=pool)
        began = time.monotonic()
    assert all(x.cancelled() for x in pool.futures[-3:]) and time.monotonic() - began < 20


@pytest.mark.parametrize("ask", [LINE.infer, LINE.sample, ppl.model(MIXTURE).fit, lambda **x: ppl.learn(TABLE, **x)])
def test_what_is_no_executor_is_refused(ask):
    with pytest.raises(ppl.ModelError, match="`executor` is a `concurrent.futures.Executor`, but this is of type int"):
        ask(executor=4)
    with pytest.raises(ppl.ModelError, match="the class ThreadPoolExecutor"):
        ask(executor=ThreadPoolExecutor)


def test_compiled_code_and_locks_are_not_sent():
    for value in (LINE.density(), threading.Lock()):
        with pytest.raises(ppl.Unsupported, match="cannot be sent to a worker"):
            pack(value)
