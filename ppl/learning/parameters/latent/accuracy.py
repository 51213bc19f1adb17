"""Check a fit by the Laplace approximation, and mend it where that is cheap.

The approximation is poor where the data leaves each hidden cell far from normal, as a few binary outcomes in a group
do. What matters is how far that moves the estimates. If the true log likelihood has the gradient g at the estimate, its
peak lies about `covariance @ g` away. That *shift* is measured in standard errors.

Small independent groups get the gradient by quadrature, and are fitted again by quadrature if the shift is large.
Any other block gets it from an estimate of the remainder, and a warning.
"""

from __future__ import annotations

import math
from functools import partial

import numpy as np

from ppl.errors import quoted
from ppl.infer.latent_gaussian.integral import Integral
from ppl.infer.latent_gaussian.quadrature import Groups, Quadrature, groups_of, points_for
from ppl.infer.latent_gaussian.remainder import log_remainder
from ppl.learning.parameters.latent.likelihoods import LaplaceLikelihood, QuadratureLikelihood
from ppl.learning.parameters.latent.search import Peak
from ppl.learning.parameters.records import Estimate, Options
from ppl.optimise.bfgs import BFGS

#: Shifts, in standard errors.
_WORTH_MENDING = 0.2
_WORTH_A_WARNING = 0.5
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

    def check(self) -> None:
        integral = self._likelihood.integral(self._peak.values)
        if integral is None or not self._widths.any():
            return
        groups = groups_of(self._model)
        for_check, for_fit = self._points(groups, integral)
        shifts = (
            self._shifts_by_quadrature(integral, groups, for_check) if for_check else self._sampled_shifts(integral)
        )
        worst = int(np.abs(shifts).argmax())
        shift = abs(shifts[worst])
        name = next(name for name, part in self._peak.coordinates.parts.items() if worst < part.stop)
        title = self._group.parameters[name].title
        hidden = quoted(self._model.hidden)
        moved = f"moves `{title}` by about {shift:.1f} standard errors" if math.isfinite(shift) else "cannot be checked"

        if for_fit and shift > _WORTH_MENDING and self._fit_by_quadrature(groups, for_fit):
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

    def _points(self, groups: Groups, integral: Integral) -> tuple[int, int]:
        """Give the points for each cell in a check and in a fit, or zeros if quadrature cannot serve."""
        has_kinks = any(parameter.l1 for parameter in self._group.parameters.values())
        if has_kinks or not integral.solution.noise.all():
            return 0, 0
        return points_for(self._model, groups)

    # Shifts

    def _shifts_by_quadrature(self, integral: Integral, groups: Groups, points: int) -> np.ndarray:
        coordinates, point, basis = self._peak
        likelihood = QuadratureLikelihood(self._group, Quadrature(integral, groups, points))
        _, gradient = likelihood.objective(coordinates, point)
        moves = basis @ (np.where(self._widths > 0, gradient, 0) @ basis)
        return np.nan_to_num(moves / np.where(self._widths > 0, self._widths, 1), nan=np.inf, posinf=np.inf)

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

    def _fit_by_quadrature(self, groups: Groups, points: int) -> bool:
        """Lay the nodes and climb, in turn, until the nodes stay. Tell whether they do, and so mend the estimate."""
        options = self._options
        coordinates, point, basis = self._peak
        history: list[float] = []
        for _ in range(_MOST_ROUNDS):
            integral = self._likelihood.integral(coordinates(point)[0])
            if integral is None:
                return False
            likelihood = QuadratureLikelihood(self._group, Quadrature(integral, groups, points))
            bfgs = BFGS(partial(likelihood.objective, coordinates), point, coordinates.plain, basis)
            if not bfgs.is_finite:
                return False
            history.append(bfgs.value)
            options.report(f"quadrature, objective {bfgs.value:,.4f}", 0.9)
            bfgs.run(_STEPS_PER_ROUND, options.tolerance)
            point = bfgs.point
            basis = bfgs.basis
            if bfgs.value - history[-1] < _SETTLED:
                break
        else:
            return False
        if not bfgs.settle(options.max_iterations, options.tolerance, partial(likelihood.height, coordinates)):
            return False

        peak = Peak(coordinates, bfgs.point, bfgs.basis)
        estimate = self._estimate
        estimate.method = f"BFGS on adaptive quadrature with {points} points"
        estimate.values = peak.values
        estimate.log_likelihood = bfgs.value - self._group.penalty(peak.values)
        estimate.history = np.minimum.accumulate([bfgs.value, *history[::-1]])[::-1].tolist()
        estimate.standard_errors = peak.standard_errors
        return True
