"""The closed forms of tables, probabilities and rates. Each estimate is one sum over another.

a row of a table    the count of each outcome / the count of the row
a probability       successes / trials
a rate              events / exposure
"""

from __future__ import annotations

from collections.abc import Collection

import numpy as np

from ppl.distributions.sufficient_statistics import Counts, Events, Trials, known_arguments, last_argument
from ppl.infer.elimination.statistics import SufficientStatistic, Totals
from ppl.ir import expr as ir
from ppl.ir.domain import BOOL
from ppl.ir.expr import Expr
from ppl.ir.placeholders import decide
from ppl.learning.parameters.groups import Group
from ppl.learning.parameters.records import Parameter, Values
from ppl.learning.parameters.terms import Term, direct

_LEAST_RATE = 1e-300  # a rate's type is `positive`, so it cannot be written as 0


class Ratios:
    """The parameters of a group that have such estimates, and the sums that those need."""

    def __init__(self, group: Group) -> None:
        self._group = group
        self.statistics: list[SufficientStatistic] = []
        self.parameters: dict[str, Parameter] = {}
        #: The terms whose log likelihood follows from the counts alone.
        self.summarised: list[Term] = []

    def add(self, term: Term, observed: Counts | Trials | Events) -> bool:
        """Take in a term with its sufficient statistics, and tell whether it leaves its parameter a closed form."""
        parameters = self._group.parameters
        argument, factor = _split_product(last_argument(term.law), parameters)
        read = direct(argument, parameters)
        if read is None or any(arg.names & parameters.keys() for arg in known_arguments(term.law)):
            return False
        parameter = parameters[read.name]
        if parameter.l1 or parameter.l2:
            return False
        match observed:
            case Counts() if parameter.kind == "simplex":
                self._add_counts(term, read, observed)
            case Trials(successes, trials) if parameter.is_probability and self._is_switch(factor):
                self._add_ratio(term, read, factor * successes, factor * trials)
            case Events(events, exposure) if parameter.is_positive:
                self._add_ratio(term, read, events, exposure * factor)
            case _:
                return False
        self.parameters[read.name] = parameter
        return True

    def _add_counts(self, term: Term, read: ir.Read, counts: Counts) -> None:
        shape = self._group.parameters[read.name].shape
        plates = (*term.node.plates, *counts.over)
        place = (*read.args[:-1], counts.outcome)
        self.statistics.append(
            SufficientStatistic((read.name, "counts"), shape, plates, place, term.where(counts.times))
        )
        if not counts.over:  # the likelihood of a vector of counts has a multinomial coefficient as well
            self.summarised.append(term)

    def _add_ratio(self, term: Term, read: ir.Read, numerator: Expr, denominator: Expr) -> None:
        shape = self._group.parameters[read.name].shape
        for key, value in (("numerator", numerator), ("denominator", denominator)):
            self.statistics.append(
                SufficientStatistic((read.name, key), shape, term.node.plates, read.args, term.where(value))
            )

    def _is_switch(self, factor: Expr) -> bool:
        """Tell whether a factor is 0 or 1. In `Bernoulli(strength * cause)`, cells without the cause do not count."""
        group = self._group
        if type(factor) is not ir.Read:
            return ir.is_const(factor, 1)
        if factor.name in group.arrays and factor.name not in group.hidden:
            return decide(_are_bits, group.arrays[factor.name])
        return group.whole.graph.nodes[factor.name].domain == BOOL

    def maximise(self, totals: Totals, values: Values) -> Values:
        """Give the best values, with each pseudocount added. Where there is no data, the present `values` stay."""
        estimates = {}
        for name, parameter in self.parameters.items():
            numerator, denominator = _sums(name, totals)
            if parameter.pseudocount:
                numerator = numerator + parameter.pseudocount
                denominator = denominator + parameter.pseudocount * parameter.outcomes
            ratio = np.full(numerator.shape, values.get(name, np.nan), dtype=float)
            np.divide(numerator, denominator, out=ratio, where=denominator > 0)
            # Data outside the support must not hide behind an estimate that is invalid.
            if parameter.is_probability:
                ratio = np.clip(ratio, 0, 1)
            elif parameter.is_positive:
                ratio = np.clip(ratio, _LEAST_RATE, np.inf)
            estimates[name] = ratio
        return estimates

    def statistics_of(self, name: str) -> list[SufficientStatistic]:
        keys = [(name, "counts"), (name, "numerator"), (name, "denominator")]
        return [statistic for statistic in self.statistics if statistic.key in keys]

    def middle_values(self) -> Values:
        """Give values that rule nothing out."""
        values = {}
        for name, parameter in self.parameters.items():
            values[name] = np.full(parameter.shape, 1.0 if parameter.is_positive else 1 / parameter.outcomes)
        return values

    def natural_statistics(self, name: str, totals: Totals) -> list[np.ndarray]:
        """Give the sums that the log likelihood is linear in."""
        if (name, "counts") in totals:
            return [totals[name, "counts"]]
        numerator, denominator = _sums(name, totals)
        if self.parameters[name].is_positive:
            return [numerator, denominator]
        return [numerator, denominator - numerator]

    def natural_parameters(self, name: str, value: np.ndarray) -> list[np.ndarray]:
        """Give what each of the natural statistics is multiplied by."""
        parameter = self.parameters[name]
        if parameter.kind == "simplex":
            return [np.log(value)]
        if parameter.is_positive:
            return [np.log(value), -value]
        return [np.log(value), np.log1p(-value)]

    def unreached(self, totals: Totals) -> Values:
        """Mark the cells that have no data or, for a table or a simplex, the rows."""
        masks = {}
        for name, parameter in self.parameters.items():
            _, denominator = _sums(name, totals)
            if parameter.kind == "simplex":
                denominator = denominator[..., 0]
            masks[name] = denominator <= 0
        return masks

    def log_likelihood(self, totals: Totals, values: Values) -> float:
        """Give that of its terms, all of which must be `summarised`."""
        total = 0.0
        for name in self.parameters:
            counts = totals[name, "counts"]
            seen = counts > 0
            total += counts[seen] @ np.log(values[name][seen])
        return float(total)

    def standard_errors(self, totals: Totals, values: Values) -> Values:
        """They are sqrt(p (1 - p) / trials) and sqrt(rate / exposure), and NaN for an estimate on an edge."""
        errors = {}
        for name, parameter in self.parameters.items():
            numerator, denominator = _sums(name, totals)
            estimate = values[name]
            variance = estimate if parameter.is_positive else estimate * (1 - estimate)
            is_inside = (numerator > 0) & (variance > 0)
            with np.errstate(all="ignore"):
                errors[name] = np.where(is_inside, np.sqrt(variance / denominator), np.nan)
        return errors


def _are_bits(values: np.ndarray) -> bool:
    return bool(np.isin(np.nan_to_num(values), (0, 1)).all())


def _sums(name: str, totals: Totals) -> tuple[np.ndarray, np.ndarray]:
    """Give the numerator and the denominator of a parameter's estimate."""
    if (name, "counts") in totals:
        counts = totals[name, "counts"]
        return counts, counts.sum(axis=-1, keepdims=True)
    return totals[name, "numerator"], totals[name, "denominator"]


def _split_product(argument: Expr, parameters: Collection[str]) -> tuple[Expr, Expr]:
    """Split a product into its one factor that reads parameters, and the rest."""
    if isinstance(argument, ir.Apply) and argument.op == "mul":
        unknown = [factor for factor in argument.args if not factor.names.isdisjoint(parameters)]
        if len(unknown) == 1:
            known = [factor for factor in argument.args if factor is not unknown[0]]
            return unknown[0], ir.apply("mul", *known)
    return argument, ir.ONE
