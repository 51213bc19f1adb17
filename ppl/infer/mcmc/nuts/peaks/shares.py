"""Check the draws against the masses that the scan of the scales gave its peaks.

Jumps need a valley in the joint density. A funnel's neck has none, since it is high and narrow, and yet its mass can be
a peak of its own which the chains never enter or never leave.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ppl.infer.density.target import Target
from ppl.infer.mcmc.peak_notes import scale_warning
from ppl.infer.notices import Failure, failures
from ppl.infer.starts.scales import scan_of
from ppl.infer.starts.survey import peaks_along_scales

_LEAST_SHARE = 0.005
#: The scan's masses are rough, so the draws may fall short of one by this factor.
_MOST_SHORTFALL = 5.0


def scale_failures(target: Target, positions: np.ndarray, warnings: Sequence[str]) -> list[Failure]:
    """Fail draws that miss a peak along the scales. If they have failed already, say that there are such peaks."""
    peaks = peaks_along_scales(target)
    if not peaks:
        return []
    scan = scan_of(target)
    places = scan.places(np.array([peak.point.position for peak in scan.peaks]))
    masses = np.exp([peak.log_mass - peaks[0].log_mass for peak in scan.peaks])
    expected = masses / masses.sum()
    seen = np.bincount(scan.nearest(positions), minlength=len(places)) / len(positions)

    is_missed = (expected > _LEAST_SHARE) & (seen < expected / _MOST_SHORTFALL)
    if not is_missed.any() and not failures(warnings):
        return []
    return [scale_warning(scan.scales[np.ptp(places, axis=0).argmax()].node.name)]
