"""Maximum likelihood: fit each group of parameters by the first method that suits it, and put the results together."""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from ppl.errors import DataError, TooLarge, listing
from ppl.learning.parameters.column_labels import unused_freedom
from ppl.learning.parameters.fields.methods import fit_field
from ppl.learning.parameters.floors import collapsed, with_raised_floor
from ppl.learning.parameters.groups import Group
from ppl.learning.parameters.likelihood import errors_from_hessian
from ppl.learning.parameters.methods.bounded_regression import fit_bounded_regression
from ppl.learning.parameters.methods.closed_form import fit_in_closed_form
from ppl.learning.parameters.methods.em import fit_by_em
from ppl.learning.parameters.methods.gradient_ascent import fit_by_gradient_ascent
from ppl.learning.parameters.methods.regression import fit_regression
from ppl.learning.parameters.planning import FitPlan, GroupPlan, plan_group
from ppl.learning.parameters.records import Estimate, Options, Parameter, Values
from ppl.learning.parameters.sample_size import sample_size
from ppl.runtime.threads import seed_for

if TYPE_CHECKING:
    from ppl.learning.parameters.latent.effects import Effect


class Estimation:
    """A whole fit. Making it does the work."""

    def __init__(self, plan: FitPlan, options: Options, ruled_out: Collection[str] = ()) -> None:
        """`ruled_out` has the variables whose estimators are known to give some of the data no probability."""
        self.parameters = plan.parameters
        groups = [each.group for each in plan.groups]
        self._groups = groups
        self.warnings = _warnings_of_no_data(self.parameters, groups)

        self.values = {name: _value_without_data(parameter) for name, parameter in self.parameters.items()}
        self.fitted: list[tuple[Group, Estimate]] = []
        constants = []
        for n, group in enumerate(groups):
            if not group.parameters:
                constants.append(self._constant_term(group, ruled_out))
                continue
            estimate = _fit_group(plan.groups[n], _options_of_group(options, n, groups))
            self.fitted.append((group, estimate))
            self.values |= estimate.values
            self.warnings += _warnings_of_group(group, estimate)

        estimates = [estimate for _, estimate in self.fitted]
        self.log_likelihood = sum(constants) + sum(estimate.log_likelihood for estimate in estimates)
        self.history = _joint_history(estimates, math.fsum(each for each in constants if not math.isnan(each)))
        self.notes = [note for estimate in estimates for note in estimate.notes]
        self.converged = all(estimate.converged for estimate in estimates)
        self.is_exact = all(estimate.is_exact for estimate in estimates)

    def _constant_term(self, group: Group, ruled_out: Collection[str]) -> float:
        """Give the log likelihood of a group that has no parameter, or NaN if that costs too much."""
        if not group.members.keys().isdisjoint(ruled_out):
            return -math.inf
        try:
            if group.observed and group.explicit:
                return group.log_likelihood({})
            return group.log_evidence({})
        except TooLarge as error:
            self.warnings.append(
                f"the log likelihood is unknown, though no fitted value depends on that: {error.message}"
            )
            return math.nan

    @property
    def reported_values(self) -> Values:
        """The values, with a true 0 for each scale that has reached it."""
        values = dict(self.values)
        for _, estimate in self.fitted:
            values |= {name: np.where(is_zero, 0.0, values[name]) for name, is_zero in estimate.zeros.items()}
        return values

    @cached_property
    def effects(self) -> dict[str, Effect]:
        """The predictions of the hidden continuous variables."""
        effects: dict[str, Effect] = {}
        for group, estimate in self.fitted:
            if group.has_hidden_reals:
                from ppl.learning.parameters.latent.effects import effects_of  # other fits start without it

                effects |= effects_of(group, estimate.values)
        return effects

    @cached_property
    def freedom(self) -> int:
        """How many numbers were estimated."""
        total = 0
        for group, estimate in self.fitted:
            total += group.freedom if estimate.freedom is None else estimate.freedom
            total -= unused_freedom(group)
        return total

    @cached_property
    def observations(self) -> int:
        """The size of the sample."""
        return sample_size(self._groups)

    @cached_property
    def errors(self) -> Values:
        """The standard errors. They are NaN under a penalty, on an edge, and where the data leaves a value open."""
        errors = {name: np.full(parameter.shape, np.nan) for name, parameter in self.parameters.items()}
        for group, estimate in self.fitted:
            errors |= _standard_errors(group, estimate)
        return errors


def _fit_group(plan: GroupPlan, options: Options) -> Estimate:
    """Fit a group, and again with higher floors for as long as widths collapse."""
    group = plan.group
    while True:
        estimate = _fit_by_first_method(plan, options)
        raised = {}
        for name in collapsed(group.parameters, estimate.values):
            parameter = with_raised_floor(group.parameters[name], estimate.values[name])
            if parameter is not None:
                raised[name] = parameter
        if not raised:
            return estimate
        group.parameters = group.parameters | raised
        plan = plan_group(group)


def _fit_by_first_method(plan: GroupPlan, options: Options) -> Estimate:
    """A method gives None for a group that does not suit it. The last suits all."""
    group = plan.group
    if plan.closed_forms is not None and group.observed:
        return fit_in_closed_form(plan.closed_forms, options)
    if plan.closed_forms is not None:
        return fit_by_em(plan.closed_forms, plan.completed_lines, options)
    estimate = fit_field(group, options)
    if estimate is None and group.has_hidden_reals:
        from ppl.learning.parameters.latent.method import fit_with_hidden_reals  # other fits start without it

        return fit_with_hidden_reals(group, options)
    if estimate is None and plan.regression is not None:
        estimate = fit_regression(plan.regression, options)
    return estimate or fit_bounded_regression(group, options) or fit_by_gradient_ascent(group, options)


def _options_of_group(options: Options, n: int, groups: Sequence[Group]) -> Options:
    """Give a group its own part of the progress bar and, if something in it is hidden, its own seed."""

    def report(what: str, share: float) -> None:
        options.report(what, (n + share) / len(groups))

    seed = seed_for(options.seed, n) if groups[n].hidden else options.seed
    return options._replace(seed=seed, report=report)


def _joint_history(estimates: Sequence[Estimate], constant: float) -> np.ndarray:
    """Add up the groups' histories. A group that has finished stays where it is."""
    length = max((len(estimate.history) for estimate in estimates), default=1)
    history = np.full(length, constant)
    for estimate in estimates:
        end = len(estimate.history)
        history[:end] += estimate.history
        history[end:] += estimate.history[-1]
    return history


def _standard_errors(group: Group, estimate: Estimate) -> Values:
    if any(parameter.penalised for parameter in group.parameters.values()):
        return {}
    if estimate.standard_errors is not None:
        errors = estimate.standard_errors()
    elif not estimate.converged:
        return {}
    else:
        errors = errors_from_hessian(group, estimate.values)
    for name, is_zero in estimate.zeros.items():
        errors[name] = np.where(is_zero, np.nan, errors[name])
    for name, on_floor in collapsed(group.parameters, estimate.values).items():
        if name in errors:
            on_floor = on_floor.reshape(on_floor.shape + (1,) * group.parameters[name].rank)
            errors[name] = np.where(on_floor, np.nan, errors[name])
    return errors


# What is said of a fit


def _value_without_data(parameter: Parameter) -> Any:
    if parameter.value is None and parameter.kind == "simplex":
        return np.full(parameter.shape, 1 / parameter.outcomes)
    return parameter.value


def _warnings_of_no_data(parameters: Mapping[str, Parameter], groups: Sequence[Group]) -> list[str]:
    """A parameter that bears on no data keeps its value. With none, only a table has one to fall back on."""
    reached = {name for group in groups for name in group.parameters}
    kept = []
    uniform = []
    for name, parameter in parameters.items():
        if name in reached:
            continue
        if not reached or _value_without_data(parameter) is None:
            message = f"no data depends on `{parameter.title}`, so it cannot be fitted"
            hint = "give data with `given` or `cases`"
            if reached:
                hint += ", or give it a value"
            raise DataError(message, parameter.node.span, hint)
        if parameter.value is None:
            uniform.append(f"`{parameter.title}`")
        else:
            kept.append(f"`{parameter.title}`")
    warnings = []
    if kept:
        warnings.append(f"no data depends on {listing(kept)}, so the values in the model stand")
    if uniform:
        warnings.append(f"no data depends on {listing(uniform)}, so the probabilities are uniform")
    return warnings


def _warnings_of_group(group: Group, estimate: Estimate) -> list[str]:
    warnings = [*estimate.warnings, *estimate.cautions]
    for name, cells in estimate.unreached.items():
        if cells.any():
            warnings.append(_unreached_warning(group.parameters[name], cells))
    for name, cells in collapsed(group.parameters, estimate.values).items():
        warnings.append(_floor_warning(group.parameters[name], cells))
    if not estimate.converged and not estimate.warnings:
        warnings.append(_convergence_warning(group, estimate.history))
    return warnings


def _unreached_warning(parameter: Parameter, cells: np.ndarray) -> str:
    shown = parameter.show(cells)
    several = cells.sum() > 1
    they_are = "they are" if several else "it is"
    if parameter.kind != "simplex":
        return f"no data reaches {shown}, so {they_are} not estimated"
    if not cells.all():
        shown = f"the rows {shown}" if several else f"the row {shown}"
    return f"no data reaches {shown}, so {they_are} uniform"


def _floor_warning(parameter: Parameter, cells: np.ndarray) -> str:
    assert parameter.spread is not None
    return (
        f"{parameter.show(cells)} is held at the variance floor, {np.max(parameter.spread.floor):.3g}: the data "
        "that it covers has next to no spread, and the likelihood would grow without bound"
    )


def _convergence_warning(group: Group, history: Sequence[float]) -> str:
    names = listing(f"`{parameter.title}`" for parameter in group.parameters.values())
    iterations = len(history) - 1
    gain = history[-1] - history[-2] if iterations else math.nan
    return (
        f"the fit of {names} has not converged after {iterations:,} iterations, the last of which "
        f"gained {gain:.2g}; raise `max_iterations`, or fit `.model` again to go on from here"
    )
