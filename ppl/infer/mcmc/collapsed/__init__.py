"""Collapsed Gibbs sampling: Dirichlets and Betas are integrated out, and the finite unknowns are drawn given counts.

- `kernels/sweep.py` is one sweep, and gives the mathematics. Start there.
- `lowering/` turns the model into the arrays that the kernel takes, or says why it cannot.
- `state.py` holds one chain's counts, and gives their log probability.
- `chain.py` is one chain. `tempering.py` lets that of a small model cross between local optima.
- `optima.py` searches a large model for its best optimum, and says whether there are others.
- `sampler.py` runs the chains, and draws the tables back given the counts. `planning.py` offers that.
"""
