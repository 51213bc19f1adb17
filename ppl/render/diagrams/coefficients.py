"""The parameters that a plate diagram leaves out, so that a network is drawn as the graph of its variables."""

from __future__ import annotations

from collections.abc import Collection, Mapping

from ppl.render.diagrams.reads import Part

_MOST_DRAWN = 12


def coefficients_to_leave_out(parts: Mapping[str, Part]) -> dict[str, str]:
    """The parameters and constants that only one part reads, each with that reader; or none, if they are worth drawing.

    They are not if they are many, or if each is named for its reader, as a learned network's `y.intercept` is.
    A parameter that several parts share ties them together, and is always drawn.
    """
    readers: dict[str, set[str]] = {}
    for name, part in parts.items():
        for read in part.reads:
            if _is_a_number(parts[read.name]):
                readers.setdefault(read.name, set()).add(name)
    coefficients = {name: min(its_readers) for name, its_readers in readers.items() if len(its_readers) == 1}
    if len(coefficients) > _MOST_DRAWN or are_named_for_readers(coefficients):
        return coefficients
    return {}


def are_named_for_readers(coefficients: Mapping[str, str]) -> bool:
    return all(name.startswith(f"{reader}.") for name, reader in coefficients.items())


def without(parts: Mapping[str, Part], names: Collection[str]) -> dict[str, Part]:
    """The parts but for some names, and without the reads of those."""
    kept = {}
    for name, part in parts.items():
        if name not in names:
            kept[name] = part._replace(reads=tuple(read for read in part.reads if read.name not in names))
    return kept


def _is_a_number(part: Part) -> bool:
    """Whether a part is a parameter, or is defined by numbers alone."""
    return part.role == "param" or (part.role == "deterministic" and not part.reads)
