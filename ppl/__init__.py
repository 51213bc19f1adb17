"""Probabilistic graphical models, written as on a blackboard. Whatever is not exported here is private."""

import importlib as _importlib
import typing as _typing

from ppl.errors import DataError, Error, ImpossibleEvidence, ModelError, ModelWarning, TooLarge, Unreliable, Unsupported
from ppl.runtime.resources import age_objects as _age_objects
from ppl.runtime.resources import without_collecting as _without_collecting

with _without_collecting():
    from ppl import distributions
    from ppl.api import release_0_1 as _release_0_1
    from ppl.api.loading import read_table
    from ppl.api.models import Model, load, model
    from ppl.api.plans import Plan
    from ppl.api.results import Posterior

    _release_0_1.register()
    _age_objects()

__all__ = [
    "DataError",
    "Error",
    "Fit",
    "ImpossibleEvidence",
    "Model",
    "ModelError",
    "ModelWarning",
    "Plan",
    "Posterior",
    "TooLarge",
    "Unreliable",
    "Unsupported",
    "distributions",
    "graphs",
    "learn",
    "load",
    "load_posterior",
    "model",
    "read_table",
]

#: What is slow to import is imported when it is first used: each name's module, and its name there if it has one.
_LAZY = {
    "graphs": ("ppl.graphs", None),
    "learn": ("ppl.api.learning", "learn"),
    "load_posterior": ("ppl.api.reopening", "load_posterior"),
    "Fit": ("ppl.api.fits", "Fit"),
}


def load_ipython_extension(shell: object) -> None:
    """`%load_ext ppl` adds the cell magic `%%ppl`."""
    from ppl.api.notebook import add_magic

    add_magic(shell)


def __getattr__(name: str) -> _typing.Any:
    if name not in _LAZY:
        raise AttributeError(f"module 'ppl' has no attribute {name!r}")
    home, attribute = _LAZY[name]
    module = _importlib.import_module(home)
    return getattr(module, attribute) if attribute else module


def __dir__() -> list[str]:
    return sorted([*__all__, *(name for name in globals() if name.startswith("__"))])
