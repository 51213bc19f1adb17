"""Check the arguments of the public methods."""

from __future__ import annotations

import numbers
import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from ppl.errors import ModelError, Unsupported, did_you_mean
from ppl.infer.planner import DEFAULT_MEMORY
from ppl.infer.queries import Setting

_METHODS = ("auto", "exact")
_NOT_YET = ("bp", "nuts", "gibbs", "importance", "rejection", "particle")


def as_names(names: Any) -> tuple[str, ...]:
    """Names given one by one, or as one list."""
    names = [names] if isinstance(names, str) else list(names)
    flat = tuple(names[0]) if len(names) == 1 and isinstance(names[0], list | tuple) else tuple(names)
    if odd := [name for name in flat if not isinstance(name, str)]:
        raise ModelError(f"a name is a string, and {odd[0]!r} is not", hint="give evidence with `given`")
    return flat


def as_order(setting: Setting, order: Sequence[str]) -> tuple[str, ...]:
    for name in (names := as_names(order) if order else ()):
        if name not in setting.graph.nodes and name.partition("[")[0] not in setting.graph.nodes:
            raise ModelError(
                f"`order` names `{name}`, which the model lacks", hint=did_you_mean(name, setting.graph.visible)
            )
    return names


def check_method(method: str) -> None:
    if method in _NOT_YET:
        raise Unsupported(f'the method "{method}" is not available yet', hint='use "auto" or "exact"')
    if method not in _METHODS:
        raise ModelError(f'there is no method "{method}"', hint='use "auto" or "exact"')


def as_count(n: Any, least: int, what: str = "draws") -> int:
    if type(n) is not int and not isinstance(n, numbers.Real) or not (n >= least and n % 1 == 0):  # type: ignore[operator]
        raise ModelError(f"the number of {what} must be a whole number, at least {least}, but it is {n!r}")
    return int(n)  # type: ignore[arg-type]


def as_seed(seed: Any) -> int | None:
    if isinstance(seed, np.random.Generator):
        return int(seed.integers(2**63))
    if seed is not None and not (isinstance(seed, numbers.Integral) and int(seed) >= 0):
        raise ModelError(f"a seed is a whole number, zero or more, but this is {seed!r}")
    return None if seed is None else int(seed)


def as_bytes(memory: Any) -> float:
    if memory is None:
        return DEFAULT_MEMORY
    if (found := re.fullmatch(r"\s*(\d+\.?\d*(?:e\+?\d+)?|inf)\s*([kmgt]?)b?\s*", str(memory).lower())) is None:
        raise ModelError(f'`memory` is a number of bytes, or a size such as "8GB", but this is {memory!r}')
    return float(found[1]) * 1000 ** " kmgt".index(found[2] or " ")


def as_sampling(method: str, draws: Any, seed: Any) -> tuple[int, int | None] | None:
    """The number of draws and their seed, if the method allows an estimate."""
    check_method(method)
    return None if method == "exact" else (as_count(draws, 2), seed if seed is None else as_seed(seed))
