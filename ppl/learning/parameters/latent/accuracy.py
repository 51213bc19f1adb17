"""Check a fit by the Laplace approximation, and mend it where that is cheap.

The approximation is poor where the data leaves each hidden cell far from normal, as a few binary outcomes in a group
do. What matters is how far that moves the estimates. If the true log likelihood has the gradient g at the estimate, its
peak lies about `covariance @ g` away. That *shift* is measured in standard errors.

Small independent groups get the gradient by quadrature, and are fitted again by quadrature if the shift is large.
The quadrature is checked in the same way by a finer rule, and refined until that moves nothing.
Any other block gets it from an estimate of the remainder, and a warning.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from itertools import pairwise

import numpy as np

from ppl.errors import quoted
from ppl.infer.latent_gaussian.integral import Integral
from ppl.infer.latent_gaussian.quadrature import Groups, Quadrature, Rule, affordable_points, groups_of
from ppl.infer.latent_gaussian.remainder import log_remainder
from ppl.learning.parameters.latent.likelihoods import LaplaceLikelihood, QuadratureLikelihood
from ppl.learning.parameters.latent.search import Peak
from ppl.learning.parameters.records import Estimate, Options, Values
from ppl.optimise.bfgs import BFGS

#: Shifts, in standard errors.
_WORTH_MENDING = 0.2
_WORTH_A_WARNING = 0.5
_WORTH_A_SECOND_LOOK = 0.05
_NEGLIGIBLE = 0.005  # also as a change in the log likelihood
#: By the number of cells in a group, ever finer rules. The first is for a quick check, and the others for a fit.
_RULES = {
    1: [Rule(9), Rule(25), *[Rule(points, is_stretched=True) for points in (61, 121, 241, 481, 961, 1921)]],
    2: [Rule(5), Rule(13), Rule(21), *[Rule(points, is_stretched=True) for points in (45, 75, 121)]],
    3: [Rule(4), Rule(7), Rule(11), Rule(17), Rule(31, is_stretched=True)],
}
_MOST_ROUNDS = 30  # of laying the nodes, and climbing with those
_STEPS_PER_ROUND = 8
_SETTLED = 1e-5  # a round's gain, after which the nodes are where they should be
_SAMPLED_TERMS = 150_000  # draws times sites, in one estimate of the remainder
_FEWEST_DRAWS, _MOST_DRAWS = 6, 200
_MOST_SAMPLED_SHIFTS = 4
_STEP = 0.1  # of a standard error, over which the remainder's slope is taken


class Accuracy:
    """The check of one estimate. It writes what it finds in that estimate."""

    def __init__(self, likelihood: LaplaceLikelihood, peak: Peak, estimate: Estimate, options: Options) -> None:
        self._likelihood = likelihood
        self._group = likelihood.group
        self._model = likelihood.model
        self._peak = peak
        self._estimate = estimate
        self._options = options
        #: The standard error of each coordinate.
        self._widths = np.linalg.norm(peak.basis, axis=1)
        self._is_plain_peak = peak.basis.shape[1] == np.count_nonzero(self._widths)

    def check(self) -> None:
        integral = self._likelihood.integral(self._peak.values)
        if integral is None or not self._widths.any():
            return
        rules = self._rules(integral)
        if not rules:
            shifts = self._sampled_shifts(integral)
        else:
            shifts = self._shifts(self._peak, self._quadrature(integral, rules[0]))
            if np.abs(shifts).max() > _WORTH_A_SECOND_LOOK and len(rules) > 1:
                first = self._first_accurate(integral, rules)
                shifts = self._shifts(self._peak, self._quadrature(integral, rules[first]))
        worst = int(np.abs(shifts).argmax())
        shift = abs(shifts[worst])
        name = next(name for name, part in self._peak.coordinates.parts.items() if worst < part.stop)
        title = self._group.parameters[name].title
        hidden = quoted(self._model.hidden)
        moved = f"moves `{title}` by about {shift:.1f} standard errors" if math.isfinite(shift) else "cannot be checked"

        if len(rules) > 1 and shift > _WORTH_MENDING and self._mend(rules, first):
            self._estimate.notes.append(
                f"the integral over {hidden} is by quadrature, since the Laplace approximation {moved}"
            )
        elif shift > _WORTH_A_WARNING:
            self._estimate.cautions.append(
                f"the Laplace approximation is poor here, and {moved}: the data says too little of each cell of "
                f"{hidden}; give the parameters priors with `~` lines, and use `infer`"
            )
        else:
            self._estimate.notes.append(
                f"the integral over {hidden} is approximate, which moves no estimate by more than about "
                f"{max(shift, 0.01):.1g} standard errors"
            )

    # Rules

    @cached_property
    def _groups(self) -> Groups:
        return groups_of(self._model)

    def _rules(self, integral: Integral) -> list[Rule]:
        """List the rules that can be afforded. There are none if quadrature cannot serve."""
        dimension = self._groups.dimension
        has_kinks = any(parameter.l1 for parameter in self._group.parameters.values())
        if dimension not in _RULES or not integral.solution.noise.all() or has_kinks:
            return []
        affordable = affordable_points(self._model, self._groups)
        rules = [rule for rule in _RULES[dimension] if rule.points <= affordable]
        if 0 < len(rules) < len(_RULES[dimension]) and affordable > rules[-1].points:  # use what room is left
            rules.append(rules[-1]._replace(points=affordable))
        return rules

    def _quadrature(self, integral: Integral, rule: Rule) -> QuadratureLikelihood:
        return QuadratureLikelihood(self._group, Quadrature(integral, self._groups, rule))

    def _first_accurate(self, integral: Integral, rules: Sequence[Rule]) -> int:
        """Find the first rule for a fit whose likelihood the next rule confirms, or else the last."""
        heights = (self._quadrature(integral, rule).value(self._peak.values) for rule in rules[1:])
        for n, (height, finer) in enumerate(pairwise(heights), 1):
            if abs(finer - height) < _NEGLIGIBLE:
                return n
        return len(rules) - 1

    # Shifts

    def _shifts(self, peak: Peak, likelihood: QuadratureLikelihood) -> np.ndarray:
        """Give how far another likelihood's peak lies from this one, in the standard errors of each coordinate."""
        coordinates, point, basis = peak
        widths = np.linalg.norm(basis, axis=1)
        _, gradient = likelihood.objective(coordinates, point)
        moves = basis @ (np.where(widths > 0, gradient, 0) @ basis)
        return np.nan_to_num(moves / np.where(widths > 0, widths, 1), nan=np.inf, posinf=np.inf, neginf=-np.inf)

    def _sampled_shifts(self, integral: Integral) -> np.ndarray:
        """A coordinate's shift is the remainder's slope along its column of the covariance. The scales' come first."""
        coordinates, point, basis = self._peak
        count = min(max(_SAMPLED_TERMS // self._model.site_count, _FEWEST_DRAWS), _MOST_DRAWS)
        normals = np.random.default_rng(0).standard_normal((self._model.solver.size, count))
        here = log_remainder(integral, normals)
        shifts = np.zeros(len(point))
        candidates = [n for n in np.argsort(coordinates.plain, kind="stable") if self._widths[n]]
        for n in candidates[:_MOST_SAMPLED_SHIFTS]:
            step = _STEP / max(1.0, 0.0 if coordinates.plain[n] else self._widths[n])
            values, _ = coordinates(point + step * (basis @ basis[n]) / self._widths[n])
            nearby = self._likelihood.integral(values)
            shifts[n] = math.nan if nearby is None else (log_remainder(nearby, normals) - here) / step
        return np.nan_to_num(shifts, nan=np.inf, posinf=np.inf)

    # Mending

    def _mend(self, rules: Sequence[Rule], first: int) -> bool:
        """Fit by one rule after another, until the next agrees. The last can only be compared with a coarser one.

        Tell whether any fit has settled, and so has mended the estimate.
        """
        peak = self._peak
        shift = change = None
        for n in range(first, len(rules)):
            mended = self._fit_by_quadrature(peak, rules[n])
            integral = mended and self._likelihood.integral(mended.values)
            if mended is None or integral is None:
                continue
            peak = mended
            other = self._quadrature(integral, rules[n + 1] if n + 1 < len(rules) else rules[n].coarser())
            shift = np.abs(self._shifts(peak, other)).max()
            change = abs(other.value(peak.values) - self._estimate.log_likelihood)
            if max(shift, change) < _NEGLIGIBLE:
                break
        if shift is None or change is None:
            return False
        if not (shift < _WORTH_MENDING and change < _WORTH_A_WARNING):
            self._estimate.cautions.append(
                f"the quadrature over {quoted(self._model.hidden)} has not converged: another rule moves the fit by "
                f"{shift:.2g} standard errors, and the log likelihood by {change:.2g}; give the parameters priors with "
                "`~` lines, and use `infer`"
            )
        return True

    def _fit_by_quadrature(self, start: Peak, rule: Rule) -> Peak | None:
        """Lay the nodes and climb, in turn, until the nodes stay. If they do, write that peak in the estimate."""
        options = self._options
        coordinates, point, basis = start
        history: list[float] = []
        for _ in range(_MOST_ROUNDS):
            integral = self._likelihood.integral(coordinates(point)[0])
            if integral is None:
                return None
            likelihood = self._quadrature(integral, rule)
            bfgs = BFGS(partial(likelihood.objective, coordinates), point, coordinates.plain, basis)
            if not bfgs.is_finite:
                return None
            history.append(bfgs.value)
            options.report(f"quadrature, objective {bfgs.value:,.4f}", 0.9)
            bfgs.run(_STEPS_PER_ROUND, options.tolerance)
            point = bfgs.point
            basis = bfgs.basis
            if bfgs.value - history[-1] < _SETTLED:
                break
        else:
            return None
        if not bfgs.settle(options.max_iterations, options.tolerance, partial(likelihood.height, coordinates)):
            return None

        peak = Peak(coordinates, bfgs.point, bfgs.basis)
        estimate = self._estimate
        estimate.method = f"BFGS on adaptive quadrature with {rule.points} points"
        estimate.values = peak.values
        estimate.log_likelihood = bfgs.value - self._group.penalty(peak.values)
        estimate.history = np.minimum.accumulate([bfgs.value, *history[::-1]])[::-1].tolist()
        if self._is_plain_peak:
            estimate.standard_errors = peak.standard_errors
        else:
            estimate.standard_errors = partial(_with_gaps_of, estimate.standard_errors, peak)
        return peak


def _with_gaps_of(earlier: Callable[[], Values] | None, peak: Peak) -> Values:
    """Give a peak's standard errors, but for the values that an earlier fit has found the data to leave open."""
    errors = peak.standard_errors()
    for name, before in (earlier() if earlier else {}).items():
        errors[name] = np.where(np.isnan(before), np.nan, errors[name])
    return errors
