"""Fit a generalised linear model in which nothing is hidden, by laying its data out as matrices for `learning/glm/`.

A normal's unknown width is fitted in closed form from the residuals. If it differs among the rows it also weighs them,
so the two fits take turns.
"""

from __future__ import annotations

import itertools
from typing import NamedTuple

import numpy as np

from ppl.errors import listing, quoted
from ppl.infer.elimination.statistics import Totals, observed_totals
from ppl.learning.glm import regressions as glm
from ppl.learning.glm.fitting import (
    Solution,
    better_start,
    coefficient_errors,
    fit_regressions,
    is_stuck,
    neutral_start,
)
from ppl.learning.parameters.design import Design
from ppl.learning.parameters.methods.regression_form import PREDICTORS, RegressionForm
from ppl.learning.parameters.records import Estimate, Options, Values
from ppl.learning.parameters.search.starts import any_start


def fit_regression(form: RegressionForm, options: Options) -> Estimate | None:
    """Give None if the design matrix is too large or faulty, or if Newton's method cannot leave its start."""
    regression = _Regression(form)
    if not regression.design.fill(regression.counted.any(axis=1)):
        return None
    return regression.fit(options)


class _Round(NamedTuple):
    """The state after one fit of the coefficients, and then one of the widths."""

    solution: Solution
    values: Values
    log_likelihood: float
    #: The moments of the residuals.
    totals: Totals


class _Regression:
    """A regression with its data."""

    def __init__(self, form: RegressionForm) -> None:
        self._form = form
        self._group = form.group
        self._coefficients = {name: form.group.parameters[name] for name in form.coefficients}
        self.design = Design(form.predictor, self._coefficients, form.group.arrays)
        #: By row and regression: whether there is an observation.
        self.counted = self.design.evaluate(form.term.guard) == 1
        self._offsets = np.where(self.counted, self.design.evaluate(form.predictor.offset), 0)
        #: The observations with an infinite offset, such as the log of an exposure of 0. No coefficient moves their
        #: predictors, so they are left out of the solver's rows.
        self._is_certain = np.isinf(self._offsets)
        self._has_finite_offsets = bool(np.isfinite(self._offsets).all())
        present = {}
        for name, parameter in self._coefficients.items():
            present[name] = np.zeros(parameter.shape) if parameter.value is None else parameter.value
        self._present = self.design.coefficients(present)

    def fit(self, options: Options) -> Estimate | None:
        """Fit the coefficients and the widths in turn, until the objective settles."""
        group = self._group
        widths = self._form.widths.parameters
        values = any_start(group) if widths else {}
        if not self._has_finite_offsets and np.isnan(self._offsets).any():
            group.log_likelihood(any_start(group))  # this says which cell is at fault
        regressions = self._regressions(values)
        if not regressions.is_within_range():  # unless the data is at fault, a width is too small to square
            self._check_support(regressions, values)
            return None
        coefficients = better_start(regressions, self._present, neutral_start(regressions))
        history: list[float] = []
        for _ in range(options.max_iterations):
            solution = fit_regressions(
                regressions, coefficients, options.max_iterations, options.tolerance, options.report
            )
            if not history and is_stuck(solution, coefficients):
                self._check_support(regressions, values)
                return None
            last = self._round(regressions, solution, values)
            coefficients = last.solution.coefficients
            values = last.values
            objective = last.log_likelihood + group.penalty(values)
            if not widths:
                gains_to_come = itertools.accumulate(reversed(last.solution.gains.tolist()), initial=0.0)
                history = [objective - gain for gain in gains_to_come][::-1]
                settled = True
                break
            regressions = self._regressions(values)
            has_stopped_rising = bool(history) and objective - history[-1] <= options.margin(objective)
            settled = has_stopped_rising or not self._form.widths_move_coefficients
            history.append(max([objective, *history[-1:]]))
            if settled:
                break
        return self._estimate(regressions, last, history, settled)

    def _check_support(self, regressions: glm.Regressions, widths: Values) -> None:
        """Raise an error for any data that no coefficients could give."""
        is_valid = regressions.is_within_range()
        coefficients = neutral_start(regressions) if is_valid else np.zeros(regressions.reads.shape)
        self._group.log_likelihood(widths | self._named(regressions.predictors(coefficients)), self._form.terms)

    def _round(self, regressions: glm.Regressions, solution: Solution, values: Values) -> _Round:
        """Fit the widths to the residuals of a solution."""
        coefficients = solution.coefficients
        if not regressions.reads_all:
            coefficients = np.where(_is_untouched(regressions), self._present, coefficients)
        values = values | self.design.values(coefficients)
        if solution.objective is not None and self._form.has_no_constant and self._has_finite_offsets:
            return _Round(solution, values, solution.objective - self._group.penalty(values), {})
        widths = self._form.widths
        predictors = self._named(regressions.predictors(solution.coefficients))
        totals = observed_totals(widths.statistics, self._group.arrays | predictors)
        values |= widths.maximise(totals, values)
        return _Round(solution, values, self._group.log_likelihood(values | predictors, self._form.terms), totals)

    def _named(self, predictors: np.ndarray) -> Values:
        """Give the solver's predictors as the terms read them."""
        if not self._has_finite_offsets:
            predictors = np.where(self._is_certain, self._offsets, predictors)
        return {PREDICTORS: predictors.reshape(self.design.shape)}

    def _regressions(self, widths: Values) -> glm.Regressions:
        """Lay out the data for the solver, with the rows weighted by these widths."""
        design = self.design
        weights = design.evaluate(self._form.weight, widths)
        y = design.evaluate(self._form.outcome)
        offsets = self._offsets
        informative = self.counted & ~self._is_certain & (weights != 0)
        if informative.all():
            has_data = np.logical_or.reduce(design.inputs)[:, None]
        else:
            has_data = np.abs(design.inputs.T) @ informative > 0
            y, weights, offsets = (np.where(informative, each, 0) for each in (y, weights, offsets))
        return glm.Regressions(
            link=self._form.link,
            inputs=design.inputs,
            reads=design.reads & has_data,
            y=y,
            weights=weights,
            offsets=offsets,
            l1=design.by_column({name: parameter.l1 for name, parameter in self._coefficients.items()}),
            l2=design.by_column({name: parameter.l2 for name, parameter in self._coefficients.items()}),
        )

    def _estimate(self, regressions: glm.Regressions, last: _Round, history: list[float], settled: bool) -> Estimate:
        design = self.design
        widths = self._form.widths
        solution = last.solution
        held_at_zero = (solution.coefficients == 0) & (regressions.l1 != 0)[:, None]
        estimated = int(np.count_nonzero(regressions.reads & ~held_at_zero) - solution.flat.sum())
        estimated += sum(parameter.freedom for parameter in widths.parameters.values())
        unreached = {} if regressions.reads_all else design.values(_is_untouched(regressions) & design.reads)

        def standard_errors() -> Values:
            errors = design.values(coefficient_errors(regressions, solution))
            return errors | widths.standard_errors(last.totals, last.values)

        return Estimate(
            method=self._method(regressions),
            values=last.values,
            log_likelihood=last.log_likelihood,
            history=history,
            converged=settled and bool(solution.converged.all()),
            warnings=self._warnings(regressions, solution),
            unreached=unreached | widths.unreached(last.totals),
            freedom=estimated,
            standard_errors=standard_errors,
        )

    @property
    def _plate_name(self) -> str:
        written, _, _ = self.design.plate.name.partition("`")
        return written

    def _method(self, regressions: glm.Regressions) -> str:
        if np.count_nonzero(regressions.l1):
            method = "L-BFGS"
        elif regressions.link is glm.identity:
            method = "least squares"
        else:
            method = "Newton's method"
        if self.design.plate.size > 1:
            method += f", for each `{self._plate_name}`"
        return method

    def _show(self, mask: np.ndarray) -> str:
        """Name the outcomes of some of the regressions."""
        name = f"`{self._form.term.node.name}`"
        plate = self.design.plate
        if plate.size <= 1:
            return name
        labels = [repr(plate.domain.labels[n]) for n in np.flatnonzero(mask).tolist()]
        return f"{name} at {self._plate_name} = {listing(labels, 5)}"

    def _warnings(self, regressions: glm.Regressions, solution: Solution) -> list[str]:
        """Name the regressions that have no peak, and those that have a ridge."""
        if not np.count_nonzero(solution.separable) and not np.count_nonzero(solution.flat):
            return []
        parameters = list(self._coefficients.values())
        suspects = [parameter for parameter in parameters if not parameter.penalised] or parameters
        names = quoted([parameter.title for parameter in suspects])
        remedy = "add a penalty, such as `l2=1`" if len(suspects) == len(parameters) else f"penalise {names} too"
        no_peak = f"so the likelihood has no peak and {names} would grow for ever; {remedy}"

        seen = regressions.weights > 0
        least = regressions.y.min(axis=0, where=seen, initial=np.inf)
        greatest = regressions.y.max(axis=0, where=seen, initial=0)
        constant = solution.separable & (least == greatest)
        separable = solution.separable & ~constant
        collinear = (solution.flat > 0) & ~solution.separable

        warnings = []
        if constant.any():
            warnings.append(f"{self._show(constant)} never varies, {no_peak}")
        if separable.any():
            kind = "zeros" if regressions.link is glm.log else "classes"
            warnings.append(f"the {kind} of {self._show(separable)} are separable, {no_peak}")
        if collinear.any():
            warnings.append(
                f"the inputs of {self._show(collinear)} are collinear, so other values of {names} fit as well as "
                f"these; drop an input, or {remedy}"
            )
        return warnings


def _is_untouched(regressions: glm.Regressions) -> np.ndarray:
    """Mark the coefficients that neither data nor a penalty bears on. They keep their present values."""
    is_unpenalised = regressions.l1 + regressions.l2 == 0
    return is_unpenalised[:, None] & ~regressions.reads
