"""The plan for Gibbs sampling, and the words that explain it."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

import numpy as np

from ppl.errors import plural
from ppl.infer.hidden import Hidden
from ppl.infer.mcmc.conjugacy import conjugates
from ppl.infer.mcmc.extending import MOST_TIMES_FIRST, describe_rounds
from ppl.infer.mcmc.gibbs.sampler import GIBBS, WORK_PER_CELL, run_gibbs, scheme_for, thinning_for
from ppl.infer.mcmc.gibbs.state import Scheme
from ppl.infer.mcmc.options import chain_options
from ppl.infer.mcmc.peak_notes import JUMPS
from ppl.infer.mcmc.work import USUAL_GRADIENTS, gradient_work, iterations_work
from ppl.infer.plan import Context, Declined, Description, Plan, shown
from ppl.infer.problem import BYTES_PER_DRAWN_CELL, Problem
from ppl.infer.query import DrawsQuery
from ppl.infer.relabelling.matching import Relabelling

#: Slice sampling evaluates a cell's factors about so many times in a sweep, and each evaluation is this much work.
_SLICE_EVALUATIONS = 10
_WORK_PER_EVALUATION = 3


def plan_gibbs(flat: Problem, query: DrawsQuery, context: Context) -> Plan | Declined:
    options = context.options
    scheme = scheme_for(flat, query.names)
    chain = chain_options(options)
    kept = chain.chains * (chain.draws // thinning_for(flat, scheme, options))
    size = BYTES_PER_DRAWN_CELL * kept * scheme.sites.length

    run = partial(run_gibbs, flat, query.names, options)

    def describe_gibbs() -> Description:
        reason = Relabelling(flat).explained(_what_gibbs_draws(scheme))
        return Description(f"{reason}; {JUMPS}; {describe_rounds(chain)}", size)

    plan = Plan(GIBBS, run, describe_gibbs, work=_work(flat, scheme))
    if scheme.factors.blocking.unblocked:
        return Declined("zeros tie together more cells than one block holds", last_resort=lambda: plan)
    return plan


def _work(flat: Problem, scheme: Scheme) -> float:
    """A sliced cell moves only a little at a time, so its chains usually go on for all the rounds that they may."""
    buckets = scheme.factors.schedule.buckets
    is_sliced = scheme.sites.sizes[buckets.cells] == 0
    evaluations = _SLICE_EVALUATIONS * float(np.diff(buckets.starts)[is_sliced].sum())
    passes = WORK_PER_CELL + (USUAL_GRADIENTS if scheme.nuts_names else 0)
    return iterations_work(passes * gradient_work(flat) + MOST_TIMES_FIRST * _WORK_PER_EVALUATION * evaluations)


def plan_if_conjugate(
    flat: Problem, names: Sequence[str], query: DrawsQuery, context: Context
) -> Plan | Declined | None:
    """The plan, if some unknown is finite and each of the continuous `names` can be drawn exactly."""
    hidden = Hidden(flat.graph, flat.evidence)
    has_finite = any(node.domain for node in hidden.nodes.values())
    if not has_finite or not conjugates(hidden).keys() >= set(names):
        return None
    return plan_gibbs(flat, query, context)


def _what_gibbs_draws(scheme: Scheme) -> str:
    steps = []
    if scheme.sites.names:
        step = f"the {plural(int(scheme.sites.free.sum()), 'cell')} of {shown(scheme.sites.names)}"
        blocks = scheme.factors.blocking.blocks
        if blocks:
            step += f", in {plural(len(blocks), 'block')} where they are tied"
        steps.append(step)
    if scheme.conjugate_updates:
        steps.append(f"{shown(update.node.name for update in scheme.conjugate_updates)} by conjugacy")
    if scheme.nuts_names:
        steps.append(f"{shown(scheme.nuts_names)} by NUTS")
    return f"each sweep draws, given all else, {'; then '.join(steps)}"
