"""Give separate peaks of a posterior their masses, by Metropolis jumps between them.

NUTS does not cross a deep valley, so the share of chains in a peak says nothing of its mass. Here each peak gets a
normal approximation, and a jump takes a point of one to the like point of another. It is accepted or refused by the
true density. So a poor approximation, or a peak that is none, costs time and cannot bias the draws.

- `weighing.py` puts jumping chains in the place of a first run, if that has missed some peak. Start there.
- `search.py` looks for the peaks, if `signs.py` sees cause. Its short chains are in `scouts.py`.
- `clouds.py` tells whether two sets of draws are in separate peaks, and `copies.py` whether those are one in effect.
- `blocks.py` finds the coordinates that must jump together. Ten cells with two peaks each are ten small blocks.
- `atlas.py` fits the `charts.py`, which are the approximations, and `trials.py` finds how far to temper the jumps.
- `chain.py` is a chain of NUTS that also jumps, and `kernels/jumps.py` is the jump itself.
- `shares.py` checks the final draws against the peaks that lie along the scales.
"""
