"""The plan for collapsed Gibbs sampling, and the words that explain it."""

from __future__ import annotations

from functools import partial

from ppl.errors import TooLarge, Unsupported, plural
from ppl.infer.mcmc.collapsed.optima import count_scouts, sweeps_of_scouts
from ppl.infer.mcmc.collapsed.sampler import COLLAPSED, CollapsedSampler, collapsed_for
from ppl.infer.mcmc.extending import describe_rounds
from ppl.infer.options import Options
from ppl.infer.plan import Description, Plan, shown
from ppl.infer.problem import BYTES_PER_DRAWN_CELL, Problem
from ppl.infer.query import DrawsQuery
from ppl.infer.relabelling.matching import Relabelling


def plan_collapsed(flat: Problem, query: DrawsQuery, options: Options) -> Plan | None:
    """The plan, if every continuous unknown can be integrated out. A start that the user has given needs them kept."""
    if options.init:
        return None
    try:
        collapsed_for(flat)
    except (Unsupported, TooLarge):
        return None
    sampler = CollapsedSampler(flat, options)
    return Plan(COLLAPSED, partial(sampler.run, query.names), partial(_describe, sampler))


def _describe(sampler: CollapsedSampler) -> Description:
    model = sampler.model
    options = sampler.options
    tables = shown(table.node.name for table in model.tables)
    sites = f"{plural(len(model.sites.sizes), 'hidden label')} of {shown(model.cells.nodes)}"
    reason = f"with {tables} integrated out, each sweep draws the {sites} given the counts of the others"
    steps = [Relabelling(sampler.labelled).explained(f"{reason}; the tables are then drawn back by conjugacy")]
    if sampler.is_small:
        steps.append("the chains jump between any optima that a search finds, and are tempered if they do not mix")
    elif sweeps_of_scouts(options):
        steps.append(f"the chains begin in the best optimum found from {count_scouts(options)} starts")
    steps.append(describe_rounds(options))
    kept = options.chains * (options.draws // sampler.thin)
    return Description("; ".join(steps), BYTES_PER_DRAWN_CELL * kept * sampler.cells)
