"""Collapsed Gibbs sampling: Dirichlets and Betas are integrated out, and the finite unknowns are drawn given counts.

- `kernels/sweep.py` is one sweep, and gives the mathematics. Start there.
- `lowering/` turns the model into the arrays that the kernel takes, or says why it cannot.
- `state.py` holds one chain's counts, and gives their log probability.
- `chain.py` is one chain.
- `census.py` lists the local optima of a small model, and `jumps.py` moves a chain between them.
- `tempering.py` lets it cross between optima that are too many to list.
- `optima.py` searches a large model for its best optimum, and says whether there are others.
- `sampler.py` runs the chains, and draws the tables back given the counts. `planning.py` offers that.
"""
