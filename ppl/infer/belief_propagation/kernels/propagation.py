"""Belief propagation on a finite factor graph, for many cases at once.

On a forest, one sweep towards the roots and one back give exact beliefs. Otherwise sweeps repeat until the messages
settle. The cases are cut into batches, which are shared between threads.
"""

from __future__ import annotations

import numpy as np

from ppl.infer.belief_propagation.kernels.messages import LogMessages
from ppl.infer.belief_propagation.kernels.network import Network
from ppl.infer.belief_propagation.kernels.odds import OddsMessages, as_odds
from ppl.infer.belief_propagation.kernels.runs import (
    BETHE,
    SETTLED,
    STATE,
    TWO_PASSES,
    WORK_PER_CALL,
    Options,
    Result,
    Start,
    Watcher,
)
from ppl.runtime.threads import in_parallel

_BATCH = 1 << 17  # numbers in the messages of the cases that go together


def propagate(
    network: Network,
    options: Options,
    watch: Watcher | None = None,
    start: Start | None = None,
    apportion: bool = False,
) -> Result:
    """With `apportion`, the result has each variable's share of the Bethe estimate."""
    order = network.forest_order if options.schedule is None else None
    exact = order is not None
    if exact:
        options = TWO_PASSES._replace(maximum=options.maximum)
    engine: OddsMessages | LogMessages | None = None
    if not exact and not options.maximum and watch is None:
        engine = as_odds(network, options)
    if engine is None:
        engine = LogMessages(network, options, order, watch)

    cases = len(network.priors)
    decisions = np.zeros((cases, len(network.sizes)), np.int64) if options.maximum else None
    shares = np.zeros((cases, len(network.sizes))) if apportion else None
    result = Result(np.empty(network.priors.shape), np.zeros((cases, 4)), decisions, exact, shares)
    if start is not None:
        result.reports[~start.cases, STATE] = SETTLED
    length = max(1, _BATCH // max(1, network.places[-1]))
    if watch is not None:  # it is shown all the cases together
        length = cases
    batches = [slice(first, min(first + length, cases)) for first in range(0, cases, length)]
    if engine.work * length * options.iterations < 100 * WORK_PER_CALL:
        list(in_parallel(lambda batch: engine.run(batch, result, start), batches))
    else:  # another thread would not hear Ctrl-C until its batch was done
        for batch in batches:
            engine.run(batch, result, start)
    result.reports[:, BETHE] += network.constant
    if start is not None:
        result.reports[~start.cases, BETHE] = -np.inf
    return result
