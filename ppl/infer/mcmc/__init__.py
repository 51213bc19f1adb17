"""Markov chain Monte Carlo.

- `method.py` offers the two samplers to the planner, and `options.py` has the options that they share.
- `nuts/` is the No-U-Turn sampler, for continuous unknowns.
- `gibbs/` is Gibbs sampling, for discrete unknowns and for densities with discontinuities.
- `collapsed/` is Gibbs sampling on counts, with Dirichlets integrated out.
- Both Gibbs samplers find their conjugate nodes by `conjugacy.py`, and thin their sweeps by `keeping.py`.
- `work.py` estimates how long they will take.
- `running.py` runs several chains at once, and `convergence.py` says whether they have mixed.
- `extending.py` runs them on until they have, and starts them again after the `divergences.py` that smaller steps cure.
- Both samplers jump between separate peaks. `passages.py` judges trial jumps, and `peak_notes.py` tells the user.
"""
