"""What the user has asked of the methods, and how a method declares what it can be asked."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from ppl.data.scalars import as_count

INDEPENDENT_DRAWS = 4000
USUAL_CHAINS = 4


class Option(NamedTuple):
    """One option of a method. It is a keyword of `infer`, and a flag of `ppl run`."""

    name: str
    help: str
    #: Reads the flag's text. With `callable`, the flag takes no text, and stands for a function that prints.
    kind: Callable[..., Any]
    #: Takes a user's value, and returns it as the method wants it or raises a `ModelError`.
    check: Callable[[Any], Any]
    #: Whether it is a keyword of `map` instead, and a flag of `ppl map`.
    is_for_map: bool = False


def count_option(name: str, least: int, help: str) -> Option:
    return Option(name, help, int, lambda value: as_count(value, least, f"`{name}`"))


DRAWS = count_option("draws", 2, "in each chain, or in all if they are independent (default: until the checks pass)")


class Options(NamedTuple):
    #: "auto", "exact", or the key of one method.
    method: str = "auto"
    seed: int | None = None
    #: The checked value of each `Option` that was given.
    values: Mapping[str, Any] = {}
    #: Where `draws` is not given: how many draws the caller needs in all, at least.
    enough: int | None = None
    #: Where searches and chains start: an array for each of some unknowns, with NaN in the cells that are left open.
    init: Mapping[str, Any] = {}

    @property
    def is_auto(self) -> bool:
        return self.method == "auto"

    @property
    def draws(self) -> int | None:
        return self.values.get("draws")

    def with_draws(self, draws: int) -> Options:
        return self._replace(values={**self.values, "draws": draws})

    def enough_to_judge(self) -> int:
        """If the caller needs some number of draws: that, or more, so that the sampler can be judged. Otherwise 0."""
        return max(self.enough, INDEPENDENT_DRAWS) if self.enough else 0

    def independent_draws(self) -> int:
        """How many draws to make, for a sampler that has no chains."""
        return self.draws or self.enough_to_judge() or INDEPENDENT_DRAWS


AUTO = Options("auto")
EXACT = Options("exact")
