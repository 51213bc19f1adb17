"""Check the arguments of the public methods."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from ppl.data.scalars import as_seed
from ppl.errors import ModelError, did_you_mean, listing, nearest
from ppl.infer import planner
from ppl.infer.options import AUTO, Option, Options
from ppl.infer.plan import Method
from ppl.infer.problem import DEFAULT_MEMORY, Problem

#: A budget as a user gives it: a number of bytes, a size such as "8GB", or None for the default.
Memory = float | str | None
#: One name, or several.
Names = str | Sequence[str]

#: All that `method=` may be.
METHOD_KEYS = tuple(dict.fromkeys(["auto", *[listed.key for listed in planner.METHODS if listed.key]]))
_OTHER_KEYWORDS = ("method", "seed", "filter", "order", "memory", "executor", "init")
_SIZE = re.compile(r"\s*(?P<number>\d+\.?\d*(?:e\+?\d+)?|inf)\s*(?P<prefix>[kmgt]?)b?\s*")
_PREFIXES = {"": 1, "k": 10**3, "m": 10**6, "g": 10**9, "t": 10**12}


def as_names(names: Any) -> tuple[str, ...]:
    """Names given one by one, or as one list."""
    if names is None:
        return ()
    if type(names) is tuple and {str}.issuperset(map(type, names)):
        return names
    if isinstance(names, str) or not np.iterable(names):
        names = [names]
    names = tuple(names)
    if len(names) == 1 and isinstance(names[0], list | tuple):
        names = tuple(names[0])
    for name in names:
        if not isinstance(name, str):
            raise ModelError(f"a name is a string, and {name!r} is not", hint="give evidence with `given`")
    return names


def as_order(problem: Problem, order: Sequence[str]) -> tuple[str, ...]:
    """The names or cells to eliminate first, each of which the model must have."""
    if not order:
        return ()
    graph = problem.graph
    names = as_names(order)
    for name in names:
        variable, _, _ = name.partition("[")
        if name not in graph.nodes and variable not in graph.nodes:
            raise ModelError(f"`order` names `{name}`, which the model lacks", hint=did_you_mean(name, graph.visible))
    return names


def as_bytes(memory: Memory) -> float:
    if memory is None:
        return DEFAULT_MEMORY
    size = _SIZE.fullmatch(str(memory).lower())
    if size is None:
        raise ModelError(f'`memory` is a number of bytes, or a size such as "8GB", but this is {memory!r}')
    return float(size["number"]) * _PREFIXES[size["prefix"]]


def as_options(method: str, seed: Any, keywords: Mapping[str, Any], is_for_map: bool = False) -> Options:
    """Check a method's key, and the options that come with it against those that the methods declare."""
    given = {name: value for name, value in keywords.items() if value is not None}
    if method == "auto" and seed is None and not given:
        return AUTO
    _check_key(method)
    init = given.pop("init", {})  # it can be checked only against a problem
    values = {}
    for name, value in given.items():
        option = _option(method, name)
        if option.is_for_map and not is_for_map:
            raise ModelError(f"`{name}` is an option of `map` only", hint="leave it out")
        values[name] = option.check(value)
    return Options(method, as_seed(seed), values, init=init)


def declared_options() -> Iterator[tuple[Option, Method, str | None]]:
    """Every option, with its method and that method's key. Each method is imported as it is reached."""
    for listed in planner.METHODS:
        method = planner.load(listed)
        for option in method.options:
            yield option, method, listed.key


def _check_key(key: str) -> None:
    if key in METHOD_KEYS:
        return
    match = nearest(key, METHOD_KEYS)
    every = listing((f'"{name}"' for name in METHOD_KEYS), len(METHOD_KEYS), joiner="or")
    raise ModelError(f'there is no method "{key}"', hint=f'did you mean "{match}"?' if match else f"use {every}")


def _option(key: str, name: str) -> Option:
    """The option that a keyword stands for, under the method with this key."""
    takes_any = key in ("auto", "exact")
    owners = []
    for option, method, own_key in declared_options():
        if option.name != name:
            continue
        if own_key == key or (takes_any and not method.options_need_key):
            return option
        owners.append((method, own_key))

    if not owners:
        names = [*[option.name for option, _, _ in declared_options()], *_OTHER_KEYWORDS]
        raise ModelError(f"there is no option `{name}`", hint=did_you_mean(name, names) or "give evidence with `given`")
    owner, own_key = owners[0]
    if owner.options_need_key or own_key == "exact":
        raise ModelError(f"`{name}` is an option of {owner.title}", hint=f'use the method "{own_key}"')
    raise planner.named(key).without_option(key, name)
