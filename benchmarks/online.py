"""A step of an online filter beside that of release 0.1, on one core: `update`, and then reading the belief.

The release comes from the project's git history, and runs in a process of its own.
"""

from __future__ import annotations

import os
import pickle
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks import online_steps
from benchmarks.online_steps import Task
from benchmarks.timing import Row, require_close

RELEASE = "f8c4c5a"
#: Both sides take the same first steps. The quicker goes on, so that each is timed for about as long.
SHARED_STEPS = 300
STEPS = 10_000
CHAIN = """
z[first] ~ Categorical(start)
z[t] ~ Categorical(A[z[t-1]])
x[t] ~ Normal(mu[z[t]], 1)
"""
NETWORK = """
rain[first] ~ Bernoulli(0.3)
rain[t] ~ Bernoulli(0.2 + 0.6 * rain[t-1])
wet[first] ~ Bernoulli(0.3)
wet[t] ~ Bernoulli(0.05 + 0.4 * rain[t] + 0.3 * wet[t-1] + 0.2 * watering[t])
fault[first] ~ Bernoulli(0.1)
fault[t] ~ Bernoulli(0.05 + 0.8 * fault[t-1])
sky[t]: {"clear", "cloudy", "dark"} ~ Categorical(S[rain[t]])
moisture[t] ~ Normal(2 * wet[t], 1 + fault[t])
walkers[t] ~ Poisson(5 - 3 * rain[t])
"""
TRACKER = """
x[first] ~ MvNormal(m, P)
x[t] ~ MvNormal(A . x[t-1], Q)
y[t] ~ MvNormal(C . x[t], R)
"""


def _tasks() -> dict[str, Task]:
    rng = np.random.default_rng(0)

    def or_missing(reading: Any) -> Any:
        return None if rng.random() < 0.1 else reading

    def weather() -> dict[str, Any]:
        sky = str(rng.choice(["clear", "cloudy", "dark"]))
        readings = {"sky": sky, "moisture": rng.normal(1), "walkers": int(rng.poisson(4))}
        return {"watering": rng.random()} | {name: or_missing(value) for name, value in readings.items()}

    chain = {"start": [0.5, 0.5], "A": [[0.9, 0.1], [0.2, 0.8]], "mu": [0, 3]}
    skies = {"S": [[0.7, 0.2, 0.1], [0.1, 0.4, 0.5]]}
    motion = {"m": np.zeros(4), "P": 10 * np.eye(4), "A": np.eye(4) + np.eye(4, k=2), "Q": 0.1 * np.eye(4) + 0.01}
    sensor = {"C": np.eye(2, 4), "R": np.eye(2) + 0.2}
    positions = rng.normal(size=(STEPS, 2)).cumsum(axis=0)
    return {
        "hidden Markov model, K = 2": Task(CHAIN, chain, "z", [{"x": x} for x in rng.normal(1, 2, STEPS).tolist()]),
        "six variables, with an input and gaps": Task(NETWORK, skies, "wet", [weather() for _ in range(STEPS)]),
        "Kalman tracker, state 4, with gaps": Task(
            TRACKER, motion | sensor, "x", [{"y": or_missing(y)} for y in positions]
        ),
    }


def _in_release(tasks: Sequence[Task]) -> list[tuple[float, np.ndarray]] | None:
    """Run some tasks in release 0.1, if its source is at hand."""
    with tempfile.TemporaryDirectory() as folder:
        try:
            archive = subprocess.run(
                ["git", "archive", RELEASE], cwd=Path(__file__).parent.parent, capture_output=True, check=True
            )
        except (OSError, subprocess.CalledProcessError):
            print(f"online: skipped, since release 0.1 needs git and the commit {RELEASE}", file=sys.stderr)
            return None
        subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
        child = subprocess.run(
            [sys.executable, online_steps.__file__],
            input=pickle.dumps([tuple(task) for task in tasks]),
            env=os.environ | {"PYTHONPATH": folder, "OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"},
            stdout=subprocess.PIPE,
            check=True,
        )
        source, timings = pickle.loads(child.stdout)
        if not Path(source).is_relative_to(folder):
            raise SystemExit(f"online: the peer ran {source}, which is not release 0.1")
        return timings


def steps(data: Path, threads: int, only: Sequence[str]) -> Iterator[Row]:
    tasks = _tasks()
    with threadpool_limits(1), mock.patch.dict(os.environ, PPL_THREADS="1"):
        of_release = _in_release([task._replace(steps=task.steps[:SHARED_STEPS]) for task in tasks.values()])
        if of_release is None:
            return
        for (work, task), (theirs, expected) in zip(tasks.items(), of_release, strict=True):
            ours, answers = online_steps.run(task)
            difference = np.abs(answers[:SHARED_STEPS] - expected).max()
            yield Row(work, ours, theirs, "release 0.1", require_close(work, difference, 1e-8))
