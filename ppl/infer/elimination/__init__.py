"""Exact answers about finite unknowns, by variable elimination.

The algorithm:

    textbook/       variable elimination, forward-backward and Viterbi as the books give them. Start here.
                    `textbook_input.py` computes their tables from a plan.
    lowering/       from the model to stages, each of which is one sum of products
    strategies.py   the choice among ways of lowering, by cost
    exact.py        the passes over a plan's stages; `reading.py` turns their results into a variable's
    sweeps.py       one stage over its rows; `remote.py` on workers
    chains.py       one stage over its steps; `paths.py` and `smoothing.py` for the way back; `ends.py` for its ends
    sharing.py      a stage of a kept plan, on the loaders of its template; `short_chains.py` if it is one tile
    tiling.py       how many rows or steps run at once; `loading.py` fills the memory for them
    tables.py       a factor's tables by NumPy; `compiled_tables.py` by native code; `fixed_tables.py` once for all
    kernels/        the arithmetic
    networks/       a shorter way, with a kernel of its own, for variables that are single cells with tables

What it is used for:

    method.py       the method as the planner sees it, with `budget.py` and `description.py`
    queries.py      evidence, most probable values and draws; `answers.py` has marginals, `measures.py` expectations
    partition.py    the partition functions of fields
    completion.py   exact draws of the finite unknowns, given draws of the others
    expectation.py  the E step of EM, for the sufficient statistics of `statistics.py`
    filtering.py    one more step of a filter: by `online.py`, and by `repeated_step.py` once all its steps are alike
    conflict.py     why some evidence is impossible

What only chains, draws, workers or generated code need is imported where it is used, for a quick start.
"""
