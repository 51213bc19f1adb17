"""Time the steps of an online filter, with whichever `ppl` is imported. As a script it pickles its answer."""

from __future__ import annotations

import math
import pickle
import sys
import time
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

import ppl

BLOCK = 50  # steps that are timed together


class Task(NamedTuple):
    text: str
    values: Mapping[str, Any]
    #: The variable whose probabilities, or whose mean and sd, are read after each step.
    name: str
    steps: Sequence[Mapping[str, Any]]


def run(task: Task) -> tuple[float, np.ndarray]:
    """Give the CPU seconds for a step in the quickest block, and each step's log evidence and belief."""
    stream = ppl.model(task.text).given(task.values).online()
    best = math.inf
    answers = []
    for first in range(0, len(task.steps), BLOCK):
        start = time.process_time()
        for values in task.steps[first : first + BLOCK]:
            stream = stream.update(values)
            belief = stream[task.name]
            summary = belief.probs if belief.finite else (belief.mean, belief.sd)
            answers.append((stream.log_evidence, summary))
        best = min(best, (time.process_time() - start) / BLOCK)
    return best, np.array([np.append(*answer) for answer in answers])


if __name__ == "__main__":
    timings = [run(Task(*fields)) for fields in pickle.load(sys.stdin.buffer)]
    pickle.dump((ppl.__file__, timings), sys.stdout.buffer)
