"""Gibbs sampling, which draws each unknown in turn from its full conditional: its distribution given all the others.

- `chain.py` is one chain, and shows what a sweep does. Start there.
- `kernels/` draws the finite cells in blocks, and moves counts and some real numbers by slice sampling.
- `updates.py` moves the other continuous nodes, exactly where the prior is conjugate and otherwise by NUTS.
- `lowering/` turns the model into the arrays that the kernel takes.
- `state.py` says which node takes which update, and holds a chain's present values.
- `start.py` searches for a first state that is possible.
- `placing.py` moves that state to the user's `init`, or to where a survey of the density suggests.
- `peaks.py` finds the peaks in which chains are stuck, and `hybrids.py` crosses those to find more.
- `jumps.py` moves a chain between them.
- `sampler.py` runs the chains on a model, and warns where their draws cannot be trusted. `planning.py` offers that.
"""
