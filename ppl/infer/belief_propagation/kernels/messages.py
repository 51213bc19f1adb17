"""Belief propagation on any finite factor graph, in sums of products or in maxima of sums.

There are three kernels. `_sweep` passes the messages, `_measure` gives the beliefs and the estimate of log Z, and after
max-product `_decide` gives one best assignment. Their steps are in `factors.py` and `variables.py`.
"""

from __future__ import annotations

import numpy as np

from ppl.infer.belief_propagation.kernels.factors import (
    CAPPED,
    MODULAR,
    NEVER,
    TABLE,
    Scratch,
    Wiring,
    cardinality_messages,
    decide_table,
    edge_span,
    plus,
    state_of_sum,
    table_messages,
)
from ppl.infer.belief_propagation.kernels.network import Network
from ppl.infer.belief_propagation.kernels.runs import (
    BETHE,
    CHANGE,
    ITERATIONS,
    RUNNING,
    SATISFIED,
    SETTLED,
    STATE,
    WORK_PER_CALL,
    Options,
    Result,
    Start,
    Watcher,
    of_cases,
    sweep_until_done,
)
from ppl.infer.belief_propagation.kernels.variables import (
    Case,
    Totals,
    gather,
    hold_chosen,
    load_cavities,
    send,
    set_beliefs,
)
from ppl.native.kernels import inlined, kernel, step

_SAFE = -650.0  # no product whose logarithm is above this has underflowed

Arrays = tuple[np.ndarray, ...]


class LogMessages:
    """Packs a network for the kernels below, and runs them on batches of its cases."""

    def __init__(self, network: Network, options: Options, order: np.ndarray | None, watch: Watcher | None) -> None:
        self._network = network
        self._options = options
        self._watch = watch
        self.work = network.work

        cardinalities = network.cardinalities
        tables = network.scaled_tables()
        self._logs = tables.logs
        self._linear = tables.logs if options.maximum else np.exp(tables.logs)
        self._log_scale = tables.log_scale
        kinds = np.full(len(network.first) - 1, TABLE, np.int8)
        kinds[: len(cardinalities.starts)] = np.where(cardinalities.modular, MODULAR, CAPPED)
        self._wiring = Wiring(
            starts=network.starts,
            first=network.first,
            variables=network.variables,
            places=network.places,
            kinds=kinds,
            offsets=np.concatenate([cardinalities.starts, tables.offsets]),
            weights=cardinalities.weights,
            depths=np.concatenate([np.zeros(len(cardinalities.starts)), tables.depths]),
            order=np.arange(len(kinds)) if order is None else order,
        )

    def run(self, cases: slice, result: Result, start: Start | None) -> None:
        """Fill in some cases' rows of the result."""
        options = self._options
        batch = self._start(cases, result, start)
        reports = batch.report
        states = self._network.starts[-1]
        totals = Totals(np.zeros(states), np.zeros(states, np.int64))
        scratch = np.zeros((len(Scratch._fields), self._network.room))
        arrays = (tuple(self._wiring), tuple(batch), tuple(totals), tuple(scratch))

        def sweep(count: int) -> None:
            rules = (options.maximum, options.sequential, options.damping, options.tolerance, options.until_satisfied)
            _sweep.call(*arrays, count, *rules)
            if self._watch is not None:
                _measure.call(*arrays, options.maximum)
                self._watch(batch.beliefs.copy(), reports.copy(), batch.messages.copy())

        work = self.work if self._watch is None else WORK_PER_CALL  # so that each sweep is a call of its own
        sweep_until_done(sweep, reports, options.iterations, work)
        _measure.call(*arrays, options.maximum)
        reports[:, BETHE] += self._log_scale[cases]
        if result.decisions is not None:
            agreed = np.full_like(batch.chosen, -1)
            _decide.call(*arrays, agreed)
            keep_own = (agreed < 0) | (reports[:, STATE, None] == SATISFIED)
            result.decisions[cases] = np.where(keep_own, batch.chosen, agreed)

    def _start(self, cases: slice, result: Result, start: Start | None) -> Case:
        """Without a `start`, each message is uniform. Its weights sum to 1, or for max-product the greatest is 1."""
        network = self._network
        count = cases.stop - cases.start
        uniform = np.zeros(network.places[-1])
        if not self._options.maximum:
            sizes = np.diff(network.places)
            uniform = np.repeat(-np.log(sizes), sizes)
        messages = np.tile(uniform, (count, 1))
        if start is not None:
            messages[:] = self._leaning_messages(of_cases(start.leanings, cases))
        return Case(
            logs=of_cases(self._logs, cases),
            linear=of_cases(self._linear, cases),
            priors=network.priors[cases],
            messages=messages,
            beliefs=result.beliefs[cases],
            chosen=np.zeros((count, len(network.sizes)), np.int64),
            report=result.reports[cases],
            shares=np.zeros((count, len(network.sizes))) if result.shares is None else result.shares[cases],
        )

    def _leaning_messages(self, leanings: np.ndarray) -> np.ndarray:
        """Share each variable's leanings equally among its edges."""
        network = self._network
        starts = network.starts[:-1]
        logs = leanings / np.repeat(np.maximum(1, network.degrees), network.sizes)
        total = np.maximum if self._options.maximum else np.logaddexp
        logs -= np.repeat(total.reduceat(logs, starts, axis=1), network.sizes, axis=1)
        moves = np.repeat(starts[network.variables] - network.places[:-1], np.diff(network.places))
        return logs[:, np.arange(len(moves)) + moves]


#: Each kernel first takes the fields of `Wiring`, of a batch of `Case`, of `Totals` and of `Scratch`, as tuples.
_ARRAYS = (
    "Tuple((i8[::1], i8[::1], i8[::1], i8[::1], i1[::1], i8[::1], i8[::1], f8[::1], i8[::1])), "
    "Tuple((f8[:, ::1], f8[:, ::1], f8[:, ::1], f8[:, ::1], f8[:, ::1], i8[:, ::1], f8[:, ::1], f8[:, ::1])), "
    "Tuple((f8[::1], i8[::1])), UniTuple(f8[::1], 5)"
)


@inlined
def _case(batch: Arrays, n: int) -> Case:
    logs, linear, priors, messages, beliefs, chosen, reports, shares = batch
    tables = min(n, len(logs) - 1)
    return Case(logs[tables], linear[tables], priors[n], messages[n], beliefs[n], chosen[n], reports[n], shares[n])


@kernel(f"void({_ARRAYS}, i8, b1, b1, f8, f8, b1)")
def _sweep(
    wiring_arrays: Arrays,
    batch: Arrays,
    totals_arrays: Arrays,
    scratch_arrays: Arrays,
    count: int,
    maximum: bool,
    sequential: bool,
    damping: float,
    tolerance: float,
    until_satisfied: bool,
) -> None:
    """Take `count` sweeps in each case that is still running. In a sweep, each factor sends to all its variables."""
    wiring = Wiring(*wiring_arrays)
    totals = Totals(*totals_arrays)
    scratch = Scratch(*scratch_arrays)
    factors = len(wiring.order)
    for n in range(len(Case(*batch).report)):
        case = _case(batch, n)
        report = case.report
        if report[STATE] != RUNNING:
            continue
        gather(wiring, case, totals)
        for _ in range(count):
            backwards = sequential and report[ITERATIONS] % 2 == 0
            change = 0.0
            for turn in range(factors):
                f = wiring.order[factors - 1 - turn if backwards else turn]
                _compute_outgoing(wiring, f, case, totals, scratch, maximum)
                for edge in range(wiring.first[f], wiring.first[f + 1]):
                    change = max(change, send(wiring, f, edge, case, totals, scratch, maximum, sequential, damping))
            report[ITERATIONS] += 1
            report[CHANGE] = change
            if change <= tolerance:
                report[STATE] = SETTLED
                break
            gather(wiring, case, totals)
            if until_satisfied:
                set_beliefs(wiring, case, totals, maximum)
                if _breaks_no_constraint(wiring, case):
                    report[STATE] = SATISFIED
                    break


@kernel(f"void({_ARRAYS}, b1)")
def _measure(
    wiring_arrays: Arrays, batch: Arrays, totals_arrays: Arrays, scratch_arrays: Arrays, maximum: bool
) -> None:
    """Set each case's beliefs, and its Bethe estimate of log Z, which is exact on a forest.

    That is the sum of the log normalisers of the variables' beliefs and of the factors', less those of the edges'.
    """
    wiring = Wiring(*wiring_arrays)
    totals = Totals(*totals_arrays)
    scratch = Scratch(*scratch_arrays)
    for n in range(len(Case(*batch).report)):
        case = _case(batch, n)
        gather(wiring, case, totals)
        bethe = set_beliefs(wiring, case, totals, maximum)
        for f in wiring.order:
            _compute_outgoing(wiring, f, case, totals, scratch, maximum)
            low = wiring.first[f]
            of_factor = _log_inner_product(wiring, f, low, scratch, scratch.outgoing, 0, maximum)
            for edge in range(low, wiring.first[f + 1]):
                of_edge = _log_inner_product(wiring, f, edge, scratch, case.messages, wiring.places[edge], maximum)
                term = of_factor - of_edge if of_edge > NEVER else NEVER
                case.shares[wiring.variables[edge]] += term
                bethe += term
                of_factor = 0.0  # it counts once
        case.report[BETHE] = bethe


@kernel(f"void({_ARRAYS}, i8[:, ::1])")
def _decide(
    wiring_arrays: Arrays, batch: Arrays, totals_arrays: Arrays, scratch_arrays: Arrays, agreed: np.ndarray
) -> None:
    """After max-product, let each factor choose its variables' states given the choices before it.

    Where there are ties, each variable's own best state could belong to a different best assignment. These agree.
    """
    wiring = Wiring(*wiring_arrays)
    totals = Totals(*totals_arrays)
    scratch = Scratch(*scratch_arrays)
    for n in range(len(agreed)):
        case = _case(batch, n)
        chosen = agreed[n]
        gather(wiring, case, totals)
        for f in wiring.order:
            load_cavities(wiring, f, case, totals, scratch)
            hold_chosen(wiring, f, chosen, scratch)
            if wiring.kinds[f] == TABLE:
                decide_table(wiring, f, case.logs, scratch, chosen)
            else:
                cardinality_messages(wiring, f, scratch, True, chosen)


@step
def _compute_outgoing(wiring: Wiring, f: int, case: Case, totals: Totals, scratch: Scratch, maximum: bool) -> None:
    """A sum over a table leaves logarithms if nothing can underflow, which saves an exponential for each cell."""
    depth = wiring.depths[f] + load_cavities(wiring, f, case, totals, scratch)
    if wiring.kinds[f] != TABLE:
        cardinality_messages(wiring, f, scratch, maximum, None)
    elif maximum or depth <= _SAFE:
        table_messages(wiring, f, case.logs, scratch, False, maximum)
    else:
        table_messages(wiring, f, case.linear, scratch, True, False)


@step
def _log_inner_product(
    wiring: Wiring, f: int, edge: int, scratch: Scratch, messages: np.ndarray, start: int, maximum: bool
) -> float:
    """Sum over an edge's states the product of its cavity and the message that begins at `start`."""
    at, size = edge_span(wiring, f, edge)
    total = NEVER
    for k in range(size):
        total = plus(total, scratch.cavities[at + k] + messages[start + k], maximum)
    return total


@step
def _breaks_no_constraint(wiring: Wiring, case: Case) -> bool:
    """Say whether every factor allows the chosen states. Each total is first made the sum of its terms."""
    chosen = case.chosen
    for f in range(len(wiring.kinds)):
        low = wiring.first[f]
        last = wiring.first[f + 1] - 1
        if wiring.kinds[f] == TABLE:
            cell = 0
            for edge in range(low, last + 1):
                _, size = edge_span(wiring, f, edge)
                cell = cell * size + chosen[wiring.variables[edge]]
            log_weight = case.logs[wiring.offsets[f] + cell]
        else:
            total = wiring.offsets[f]
            for edge in range(low, last):
                total += wiring.weights[wiring.places[edge] + chosen[wiring.variables[edge]]]
            _, size = edge_span(wiring, f, last)
            v = wiring.variables[last]
            chosen[v] = state_of_sum(wiring.kinds[f], total, size)
            log_weight = case.priors[wiring.starts[v] + chosen[v]]
        if log_weight == NEVER:
            return False
    return True
