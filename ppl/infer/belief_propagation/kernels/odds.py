"""Sum-product for binary variables joined by pairs and parity checks: Ising grids and codes.

A message is one number, the odds of 1 against 0, so a sweep needs no exponential or logarithm. A variable's belief is
the product of its prior and its messages, and its message to a factor is that belief over the factor's own. Nothing is
subtracted, so large odds keep their accuracy. `as_odds` makes sure that their products stay in the range of a float.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from ppl.infer.belief_propagation.kernels.network import Network, starts_of
from ppl.infer.belief_propagation.kernels.runs import (
    BETHE,
    CHANGE,
    ITERATIONS,
    RUNNING,
    SATISFIED,
    SETTLED,
    STATE,
    Options,
    Result,
    Start,
    of_cases,
    sweep_until_done,
)
from ppl.native.kernels import inlined, kernel, step, unsigned

# These are logarithms of odds.
_WIDEST_ODDS = 250.0  # of all the messages to one variable together
_SUREST_PRIOR = 350.0  # one past this is clipped, and still outweighs them
_LEAST_LIMIT = 30.0  # a check must be free to send this much

_ONE = unsigned(1)

# What a check keeps for each bit on its way forwards: the weights that the total and the bits before give to the rest
# being even and odd, and the bit's own probabilities.
_EVEN, _ODD, _ZERO_BIT, _ONE_BIT = range(4)

Arrays = tuple[np.ndarray, ...]


class _Wiring(NamedTuple):
    #: For each pair: its two variables, and the number of its table.
    pairs: np.ndarray
    #: Each check's first edge, and each edge's variable. A check's total is no variable here.
    first: np.ndarray
    bits: np.ndarray


class _Case(NamedTuple):
    """One case's numbers. The kernels are given a batch, in which each of these has a first axis of cases."""

    #: The weights of 00, 01, 10 and 11 in each table. In a batch, it may have one row for all cases.
    tables: np.ndarray
    #: The weights of each check's bits being even, and odd.
    parities: np.ndarray
    priors: np.ndarray
    from_checks: np.ndarray
    #: To each pair's first variable, and then to its second.
    from_pairs: np.ndarray
    beliefs: np.ndarray
    report: np.ndarray
    #: The terms of the Bethe estimate, gathered by variable. Those of the checks are left out.
    shares: np.ndarray


class _Checks(NamedTuple):
    """A network's cardinality factors, if all their variables are binary, with the totals' edges left out."""

    first: np.ndarray
    bits: np.ndarray
    #: What each edge's two states add to the parity.
    weights: np.ndarray
    totals: np.ndarray


def as_odds(network: Network, options: Options) -> OddsMessages | None:
    """There is no result unless the network has only binary variables, pairs with no zero, and checks of parity."""
    if not (network.sizes == 2).all() or not network.cardinalities.modular.all():
        return None
    for slots, logs in network.tables:
        if slots.shape[1] != 2 or not np.isfinite(logs).all():
            return None
    checks = _checks_of(network)
    every_bit_counts = (checks.weights[:, 0] != checks.weights[:, 1]).all()
    if not every_bit_counts or (np.diff(checks.first) < 2).any() or (network.degrees[checks.totals] != 1).any():
        return None

    priors = network.priors.reshape(len(network.priors), -1, 2)
    with np.errstate(invalid="ignore"):
        log_odds = priors[..., 1] - priors[..., 0]
    if np.isnan(log_odds).any():
        return None
    log_odds[:, checks.totals] = 0.0
    surest = max(log_odds.max(initial=0), -log_odds.min(initial=0))
    needed = max(_LEAST_LIMIT, surest) if checks.totals.size else 0
    log_limit = _log_limit(network, checks)
    if surest == np.inf or log_limit < needed:
        return None
    return OddsMessages(network, options, checks, log_odds, math.exp(log_limit))


def _checks_of(network: Network) -> _Checks:
    cardinalities = network.cardinalities
    is_term = np.ones(len(cardinalities.variables), dtype=bool)
    is_term[cardinalities.first[1:] - 1] = False
    return _Checks(
        first=cardinalities.first - np.arange(len(cardinalities.first)),
        bits=cardinalities.variables[is_term],
        weights=cardinalities.weights.reshape(-1, 2)[is_term] % 2,
        totals=cardinalities.totals,
    )


def _log_limit(network: Network, checks: _Checks) -> float:
    """Give the most that a check may send. A pair never sends more than the range of its table."""
    count = len(network.sizes)
    spare = np.full(count, _WIDEST_ODDS)
    for slots, logs in network.tables:
        ranges = np.broadcast_to(np.ptp(logs, axis=2).max(axis=0)[:, None], slots.shape)
        spare -= np.bincount(slots.ravel(), ranges.ravel(), count)
    checks_of_variable = np.bincount(checks.bits, minlength=count)
    return float(np.min(spare / np.maximum(1, checks_of_variable)))


class OddsMessages:
    """Packs a network for the kernels below, and runs them on batches of its cases."""

    def __init__(self, network: Network, options: Options, checks: _Checks, log_odds: np.ndarray, limit: float) -> None:
        self._network = network
        self._options = options
        self._totals = checks.totals
        self._log_odds = log_odds
        self._limit = limit
        self.work = len(network.variables) / 5 + 1

        tables = network.scaled_tables()
        self._tables = np.exp(tables.logs).reshape(len(tables.logs), -1, 4)
        self._log_scale = tables.log_scale
        ends = network.variables[len(network.cardinalities.variables) :].reshape(-1, 2)
        pairs = np.column_stack([ends, tables.offsets // 4])
        self._wiring = _Wiring(pairs.astype(np.uint32), checks.first.astype(np.uint32), checks.bits.astype(np.uint32))
        sum_at_zeros = network.cardinalities.starts + np.diff(starts_of(checks.weights[:, 0])[checks.first])
        #: Whether each check's total is 1 when its bits are even.
        self._flipped = sum_at_zeros % 2 == 1
        self._surplus = network.degrees - 1.0

    def run(self, cases: slice, result: Result, start: Start | None) -> None:
        """Fill in some cases' rows of the result."""
        options = self._options
        batch, log_scale = self._start(cases, result)
        if start is not None:
            self._lean(batch, of_cases(start.leanings, cases))
        arrays = (tuple(self._wiring), tuple(batch))

        def sweep(count: int) -> None:
            rules = (options.sequential, options.damping, options.tolerance, options.until_satisfied, self._limit)
            _sweep.call(*arrays, count, *rules)

        sweep_until_done(sweep, batch.report, options.iterations, self.work)
        _measure.call(*arrays, self._surplus)
        batch.report[:, BETHE] += log_scale
        probabilities = result.beliefs[cases].reshape(*batch.beliefs.shape, 2)
        np.divide(1, 1 + batch.beliefs, out=probabilities[..., 0])
        np.multiply(batch.beliefs, probabilities[..., 0], out=probabilities[..., 1])

    def _start(self, cases: slice, result: Result) -> tuple[_Case, np.ndarray]:
        """Give a batch with uniform messages, and the logarithm of all that was divided out of each case's weights."""
        count = cases.stop - cases.start
        log_priors = self._network.priors[cases].reshape(count, -1, 2)
        log_odds = self._log_odds[cases]
        clipped = log_odds.clip(-_SUREST_PRIOR, _SUREST_PRIOR)
        log_units = log_priors[..., 0] + np.maximum(log_odds - clipped, 0)  # what each prior's weight for 0 stands for

        of_totals = log_priors[:, self._totals]
        greatest = of_totals.max(axis=2, keepdims=True)
        log_units[:, self._totals] = greatest[..., 0]
        log_parities = np.where(self._flipped[:, None], of_totals[..., ::-1], of_totals) - greatest

        priors = np.exp(clipped)
        batch = _Case(
            tables=of_cases(self._tables, cases),
            parities=np.ascontiguousarray(np.exp(log_parities)),
            priors=priors,
            from_checks=np.ones((count, len(self._wiring.bits))),
            from_pairs=np.ones((count, 2 * len(self._wiring.pairs))),
            beliefs=priors.copy(),
            report=result.reports[cases],
            shares=np.empty(priors.shape) if result.shares is None else result.shares[cases],
        )
        return batch, log_units.sum(axis=1) + self._log_scale[cases]

    def _lean(self, batch: _Case, leanings: np.ndarray) -> None:
        """Share each variable's leaning equally among its pairs. A network with checks is never given one."""
        degrees = self._network.degrees
        of_each = np.exp((leanings[:, 1::2] - leanings[:, ::2]) / np.maximum(1, degrees))
        batch.from_pairs[:] = of_each[:, self._wiring.pairs[:, :2].ravel()]
        batch.beliefs[:] *= of_each**degrees


#: Each kernel first takes the fields of `_Wiring` and of a batch of `_Case`, as tuples.
_ARRAYS = (
    "Tuple((u4[:, ::1], u4[::1], u4[::1])), "
    "Tuple((f8[:, :, ::1], f8[:, :, ::1], f8[:, ::1], f8[:, ::1], f8[:, ::1], f8[:, ::1], f8[:, ::1], f8[:, ::1]))"
)


@inlined
def _case(batch: Arrays, n: int) -> _Case:
    tables, parities, priors, from_checks, from_pairs, beliefs, reports, shares = batch
    own_tables = tables[min(n, len(tables) - 1)]
    return _Case(own_tables, parities[n], priors[n], from_checks[n], from_pairs[n], beliefs[n], reports[n], shares[n])


class _Sending(NamedTuple):
    """How a message is sent, and where it goes."""

    damping: float
    sequential: bool
    beliefs: np.ndarray
    #: The beliefs for the next sweep, which are multiplied together afresh.
    fresh: np.ndarray


@kernel(f"void({_ARRAYS}, i8, b1, f8, f8, b1, f8)")
def _sweep(
    wiring_arrays: Arrays,
    batch: Arrays,
    count: int,
    sequential: bool,
    damping: float,
    tolerance: float,
    until_satisfied: bool,
    limit: float,  # on the odds that a check sends
) -> None:
    """Take `count` sweeps in each case that is still running. Sequential ones go backwards and forwards by turns."""
    wiring = _Wiring(*wiring_arrays)
    checks = len(wiring.first) - 1
    pairs = len(wiring.pairs)
    fresh = np.zeros(len(_case(batch, 0).beliefs))
    passed = np.empty((len(wiring.bits), 4))
    for n in range(len(_Case(*batch).report)):
        case = _case(batch, n)
        report = case.report
        sending = _Sending(damping, sequential, case.beliefs, fresh)
        for _ in range(count):
            if report[STATE] != RUNNING:
                break
            for v in range(len(fresh)):
                fresh[v] = case.priors[v]
            change = 0.0
            if sequential and report[ITERATIONS] % 2 == 0:
                for pair in range(pairs - 1, -1, -1):
                    change = _send_from_pair(wiring, unsigned(pair), case, sending, change)
                for check in range(checks - 1, -1, -1):
                    change = _send_from_check(wiring, check, case, passed, limit, sending, change)
            else:
                for check in range(checks):
                    change = _send_from_check(wiring, check, case, passed, limit, sending, change)
                for pair in range(pairs):
                    change = _send_from_pair(wiring, unsigned(pair), case, sending, change)
            for v in range(len(fresh)):
                case.beliefs[v] = fresh[v]
            report[ITERATIONS] += 1
            report[CHANGE] = change
            if until_satisfied and _passes_every_check(wiring, case):
                report[STATE] = SATISFIED
            elif change <= tolerance:
                report[STATE] = SETTLED


@step
def _send(messages: np.ndarray, edge: int, v: int, new: float, sending: _Sending, change: float) -> float:
    """Store a message to variable `v`. Give the greater of `change` and its own change, as a probability."""
    old = messages[edge]
    gap = abs(new - old)
    scale = (1 + new) * (1 + old)
    if gap > change * scale:  # most messages then need no division
        change = gap / scale
    if sending.damping > 0:  # a mixture of the two as probabilities
        share_of_new = (1 - sending.damping) * (1 + old)
        share_of_old = sending.damping * (1 + new)
        new = (share_of_new * new + share_of_old * old) / (share_of_new + share_of_old)
    if sending.sequential:
        sending.beliefs[v] = sending.beliefs[v] / old * new
    messages[edge] = new
    sending.fresh[v] *= new
    return change


@step
def _send_from_pair(wiring: _Wiring, pair: int, case: _Case, sending: _Sending, change: float) -> float:
    """A variable's cavity gives 0 and 1 weights in the ratio of the message to it and its belief."""
    u = wiring.pairs[pair, 0]
    v = wiring.pairs[pair, 1]
    table = wiring.pairs[pair, 2]
    t00, t01 = case.tables[table, 0], case.tables[table, 1]
    t10, t11 = case.tables[table, 2], case.tables[table, 3]
    to_u = pair + pair
    to_v = to_u + _ONE
    u0, u1 = case.from_pairs[to_u], case.beliefs[u]
    v0, v1 = case.from_pairs[to_v], case.beliefs[v]
    change = _send(case.from_pairs, to_u, u, (t10 * v0 + t11 * v1) / (t00 * v0 + t01 * v1), sending, change)
    return _send(case.from_pairs, to_v, v, (t01 * u0 + t11 * u1) / (t00 * u0 + t10 * u1), sending, change)


@step
def _with_bit(even: float, odd: float, zero: float, one: float) -> tuple[float, float]:
    """Give the weights of an even and an odd parity once one more bit is counted."""
    return even * zero + odd * one, even * one + odd * zero


@step
def _send_from_check(
    wiring: _Wiring, check: int, case: _Case, passed: np.ndarray, limit: float, sending: _Sending, change: float
) -> float:
    """Run forward-backward along the running parity. `passed` keeps, for each bit, what the way back needs."""
    low = wiring.first[check]
    degree = wiring.first[check + 1] - low
    even, odd = case.parities[check, 0], case.parities[check, 1]
    for j in range(degree):
        zero = case.from_checks[low + j]
        one = case.beliefs[wiring.bits[low + j]]
        scale = 1 / (zero + one)
        zero *= scale
        one *= scale
        passed[j, _EVEN] = even
        passed[j, _ODD] = odd
        passed[j, _ZERO_BIT] = zero
        passed[j, _ONE_BIT] = one
        even, odd = _with_bit(even, odd, zero, one)
    least = 1 / limit
    even, odd = 1.0, 0.0  # of the bits after this one
    for back in range(degree):
        j = degree - _ONE - back
        wants_even = passed[j, _EVEN]
        wants_odd = passed[j, _ODD]
        odds = (wants_even * odd + wants_odd * even) / (wants_even * even + wants_odd * odd)
        even, odd = _with_bit(even, odd, passed[j, _ZERO_BIT], passed[j, _ONE_BIT])
        change = _send(case.from_checks, low + j, wiring.bits[low + j], min(max(odds, least), limit), sending, change)
    return change


@step
def _passes_every_check(wiring: _Wiring, case: _Case) -> bool:
    for check in range(len(wiring.first) - 1):
        ones = 0
        for edge in range(wiring.first[check], wiring.first[check + 1]):
            ones += case.beliefs[wiring.bits[edge]] > 1
        if case.parities[check, ones & 1] == 0:
            return False
    return True


@kernel(f"void({_ARRAYS}, f8[::1])")
def _measure(wiring_arrays: Arrays, batch: Arrays, surplus: np.ndarray) -> None:
    """Set each case's Bethe estimate of log Z, with each belief and cavity taken as the weights (1, odds).

    That is the sum of the factors' log normalisers, less each variable's for each of its factors but one (`surplus`).
    """
    wiring = _Wiring(*wiring_arrays)
    for n in range(len(_Case(*batch).report)):
        case = _case(batch, n)
        bethe = 0.0
        for v in range(len(surplus)):
            case.shares[v] = -surplus[v] * math.log1p(case.beliefs[v])
            bethe += case.shares[v]
        for pair in range(len(wiring.pairs)):
            term = _log_normaliser_of_pair(wiring, pair, case)
            case.shares[wiring.pairs[pair, 0]] += term
            bethe += term
        for check in range(len(wiring.first) - 1):
            bethe += _log_normaliser_of_check(wiring, check, case)
        case.report[BETHE] = bethe


@step
def _log_normaliser_of_pair(wiring: _Wiring, pair: int, case: _Case) -> float:
    x = case.beliefs[wiring.pairs[pair, 0]] / case.from_pairs[2 * pair]
    y = case.beliefs[wiring.pairs[pair, 1]] / case.from_pairs[2 * pair + 1]
    table = wiring.pairs[pair, 2]
    scale = 1 / (1 + y)  # the product of x and y could overflow
    if_zero = (case.tables[table, 0] + case.tables[table, 1] * y) * scale
    if_one = (case.tables[table, 2] + case.tables[table, 3] * y) * scale
    return math.log(if_zero + x * if_one) - math.log(scale)


@step
def _log_normaliser_of_check(wiring: _Wiring, check: int, case: _Case) -> float:
    log_scale = 0.0
    even, odd = case.parities[check, 0], case.parities[check, 1]
    for edge in range(wiring.first[check], wiring.first[check + 1]):
        even, odd = _with_bit(even, odd, 1.0, case.beliefs[wiring.bits[edge]] / case.from_checks[edge])
        total = even + odd
        if total > 1e30:
            log_scale += math.log(total)
            even /= total
            odd /= total
    return log_scale + math.log(even)
