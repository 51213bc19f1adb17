"""Say in plain words which separate peaks a sampler found, and when their masses cannot be trusted."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ppl.errors import as_written, listing
from ppl.infer.notices import Failure, PeaksUnweighed

#: What the plan of either sampler says of peaks.
JUMPS = "a search finds the starts, and if it finds separate peaks, the chains jump between them"

_MOST_NAMED = 4


class Findings(NamedTuple):
    """What a result says of the peaks. With one peak, it says nothing."""

    notes: Sequence[str] = ()
    diagnostics: Mapping[str, Any] = {}
    warnings: Sequence[str] = ()


def describe_peaks(masses: Mapping[str, np.ndarray]) -> Findings:
    """`masses` has the shares of the draws in some peaks, under the name of a cell that tells those apart."""
    shares = {name: sorted(np.round(each, 4).tolist(), reverse=True) for name, each in masses.items()}
    if len(shares) == 1:
        ((name, each),) = shares.items()
        figures = listing([f"{share:.1%}" for share in each], _MOST_NAMED)
        found = f"the posterior has {len(each)} separate peaks, which differ in `{name}` and hold {figures} of its mass"
    else:
        found = f"the posterior has separate peaks in each of {_named(list(shares))}"
    return Findings([f"{found}; the chains jump between them, and a mean may lie between peaks"], {"peaks": shares})


def impassable_warning(names: Sequence[str]) -> Failure:
    return Failure(
        f"the posterior has separate peaks in {_named(names)}, and jumps between them are too rare to give their "
        "masses, so do not trust these answers; choose one peak by a type such as `positive`, or by a tighter prior"
    )


def scale_warning(name: str) -> Failure:
    return PeaksUnweighed(
        f"the posterior has separate peaks along the scale `{as_written(name)}`, and the chains have not given them "
        "their masses, so do not trust these answers; check that the priors suit the size of the data"
    )


def unfinished_warning() -> Failure:
    return Failure(
        "the posterior has more separate peaks than could be searched for, so do not trust these "
        "answers; rule some out by a type such as `real(0, 10)`, or by a tighter prior"
    )


def _named(names: Sequence[str]) -> str:
    return listing([f"`{name}`" for name in names], _MOST_NAMED)
