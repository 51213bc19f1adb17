"""What a `Posterior` holds. Its methods hand this to the functions that do the work."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from ppl.api.state import State
from ppl.data.arrays import Data
from ppl.infer.options import Options
from ppl.infer.problem import Problem
from ppl.infer.result import DrawsResult, MarginalsResult
from ppl.ir.expr import Index


class Request(NamedTuple):
    """What a call of `predict` asks for."""

    names: tuple[str, ...]
    #: The new data, by name.
    new: Mapping[str, Data]
    #: For a forecast, how many steps to go on.
    steps: int | None
    #: The plates that get new rows, if the user has said which.
    along: tuple[str, ...] | None
    #: The plates whose unseen labels are new members.
    new_labels: tuple[str, ...]
    #: They always have a seed, so the same request gives the same draws.
    options: Options
    #: What was done with the new data, for the user to read.
    notes: tuple[str, ...] = ()


class Source(NamedTuple):
    """All that a prediction is made from."""

    #: The model with its old data.
    state: State
    #: Its draws of every variable, if they came from a sampler.
    sampled: DrawsResult | None
    request: Request


class Inferred(NamedTuple):
    """A model, and the answer to a query about it. In a prediction, the model is that of the new data."""

    state: State
    problem: Problem
    #: The node of each name, cell or expression as the user wrote it. None stands for all the unknowns.
    asked: Mapping[str, str] | None
    result: MarginalsResult
    #: The plate along which it was filtered.
    time: Index | None = None
    #: What it was predicted from, if it is a prediction.
    source: Source | None = None
