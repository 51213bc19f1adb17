"""The No-U-Turn sampler (NUTS), which is Hamiltonian Monte Carlo that chooses the length of each trajectory itself.

- `kernels/transition.py` is the algorithm: leapfrog steps, the test for a U-turn, and dual averaging. Start there.
- `chain.py` is one chain, with the windows of its warm-up.
- `mass_matrix.py` fits the mass matrix at the end of each window.
- `centring.py` chooses, at the end of each window, how far to centre each cell.
- `peaks/` finds separate peaks, and makes chains that jump between them.
- `sampler.py` runs the chains on a model, and warns where their draws cannot be trusted.

The log density and its gradient come from `infer/density/`.
"""
