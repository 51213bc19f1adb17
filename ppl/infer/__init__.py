"""Answer a query about a model. Start at `planner.py`.

The planner takes a `problem.py`, a `query.py` and some `options.py`. By `asking.py` it gets a method's `plan.py`, whose
run gives a `result.py` with its `notices.py`. `simplify/` is what it tries when the exact methods decline, and
`questions/` has the users' questions that take more than one step. `standing_in.py` tries an approximation ahead of a
sampler that is past its budget. `retrying.py` turns to the next method when an estimate fails, and `vouching.py` raises
if all do.

The methods, each with a `method.py` that the planner sees:

    elimination/           variable elimination
    closed/                closed forms: `integration/` cuts a model into parts for `gaussian/` and `conjugate/`
    conditioning/          cutsets, and search with cached components, where elimination is dear
    minimum_cut/           the mode of a binary field with attractive couplings
    branch_and_bound/      other hard modes, by toulbar2
    counts/                counts with no bound, summed over windows
    monte_carlo/           ancestral, importance and rejection sampling, and particles
    mcmc/                  NUTS and Gibbs sampling, on the log density of `density/`
    belief_propagation/    messages on a factor graph
    laplace/               Laplace's approximation, plain or nested, and marginal modes
    mode_search/           a local search for a mode

What they start from:

    log_joint.py           the terms of the log joint density; `hidden.py` has those that a sampler needs
    ground/                those terms as flat tables, for the methods that unroll every plate
    links.py               the link function behind a probability or a rate, for accurate terms
    continuous.py          which unknowns are continuous; `continuous_parts.py` is a connected set of them
    real_fields/           a Gaussian field as one normal vector, with its normaliser
    sites.py               the evidence below a cell as one normal observation, by which NUTS reparameterises
    rewriting/             other forms of a model or an expression
    forward/               drawing each node after its parents
    steps.py               one step of an online filter, out of its window
    estimates.py           answers from any sampler's `draws.py`, whose worth `diagnostics.py` measures
    pareto_smoothing.py    the importance weights that check an approximation, and correct its draws

What they give for one variable is in `marginals.py`, `mixtures.py` and `ragged.py`, and `empirical.py` summarises
draws. `independence/` needs no method: it reads the graph. `pointwise/` gives each observation's log likelihood in each
draw, and `bridge/` the evidence of them all, for comparing models.
"""
