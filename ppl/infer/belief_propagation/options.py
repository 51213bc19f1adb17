"""The options of belief propagation."""

from __future__ import annotations

import numbers
from collections.abc import Callable
from typing import Any

from ppl.errors import ModelError
from ppl.infer.options import Option

#: Other methods that iterate take some of these too.
ITERATIVE = ("iterations", "damping", "tolerance")


def _option(name: str, kind: Callable[..., Any], help: str, is_valid: Callable[[Any], bool], meaning: str) -> Option:
    def check(value: Any) -> Any:
        if not is_valid(value):
            raise ModelError(f"`{name}` is {meaning}, but this is {value!r}")
        return value if kind is callable else kind(value)

    methods = "iterative methods" if name in ITERATIVE else "bp"
    return Option(name, f"for {methods}: {help}", kind, check)


def _is_number(value: Any) -> bool:
    return isinstance(value, numbers.Real) and not isinstance(value, bool)


def _is_count(value: Any) -> bool:
    return _is_number(value) and value >= 1 and value % 1 == 0


def _is_share(value: Any) -> bool:
    return _is_number(value) and 0 <= value < 1


def _either(first: str, second: str) -> Callable[[Any], bool]:
    return lambda value: isinstance(value, str) and value in (first, second)


BP_OPTIONS = (
    _option(
        "iterations",
        int,
        "the most sweeps (default 200 for bp and ep, and 2000 for mean-field)",
        _is_count,
        "a whole number, at least 1",
    ),
    _option(
        "damping",
        float,
        "the share of its old value that a message keeps",
        _is_share,
        "the share of its old value that a message keeps, from 0 to below 1",
    ),
    _option(
        "tolerance",
        float,
        "the change at which a run has settled (default 1e-8 for bp, 1e-4 for ep, and 1e-10 for mean-field)",
        _is_share,
        "a change in probability, from 0 to below 1",
    ),
    _option("schedule", str, "flooding or sequential", _either("flooding", "sequential"), '"flooding" or "sequential"'),
    _option(
        "until",
        str,
        "converged, or satisfied to stop once no constraint is broken",
        _either("converged", "satisfied"),
        '"converged" or "satisfied"',
    ),
    _option(
        "watch",
        callable,
        "print each iteration's messages",
        callable,
        "a function to call with each iteration, such as `print`",
    ),
)
