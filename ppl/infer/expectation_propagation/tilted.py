"""What a site's tilted distribution says of the names that belong to that site.

q has only the mean and the variance of a tilted distribution, which is the cavity times the site's own likelihood. So
q gives `a > b` some chance of failing, though it was observed, and it blurs the two explanations of a point that may be
clutter. The tilted distribution itself does neither, and with one site it is the posterior.
"""

from __future__ import annotations

from functools import cached_property

import numpy as np

from ppl.infer.expectation_propagation.kernels.block import Forms
from ppl.infer.expectation_propagation.kernels.moments import Normals
from ppl.infer.expectation_propagation.kernels.transport import EDGES, SCORES, quantiles_on_grid
from ppl.infer.expectation_propagation.lowering.curves import ETA
from ppl.infer.expectation_propagation.lowering.likelihoods import Likelihoods, in_eta, log_masses
from ppl.infer.expectation_propagation.lowering.matrices import Lowered
from ppl.infer.expectation_propagation.lowering.switches import Switch, only_label
from ppl.infer.latent_gaussian.lowering.sites import Sites
from ppl.ir import expr as ir

_ROUNDING = 1e-11


class Tilted:
    """The tilted distributions of all the sites."""

    def __init__(self, lowered: Lowered, cavity: Normals) -> None:
        """`cavity` is over the shared cells. The likelihoods read those plus the noise of the private ones."""
        self._lowered = lowered
        self._cavity = Normals(cavity.mean, cavity.variance + lowered.block.noise)

    @np.errstate(all="ignore")
    def of_switch(self, switch: Switch) -> np.ndarray:
        """Give each label's log mass, with the axes (*cell, label). It is NaN in a cell that reads no unknown."""
        model = self._lowered.model
        masses = np.full((*switch.node.shape, len(switch.terms)), np.nan)
        part = model.lines.of_events[switch.event]
        for line, sites in zip(model.lines.sites[part], model.sites[part], strict=True):
            numbers = self._lowered.site_numbers[sites.part]
            is_fitted = numbers >= 0
            chosen = np.zeros(model.site_count, bool)
            chosen[sites.part] = is_fitted
            of_line = np.full((len(numbers), len(switch.terms)), np.nan)
            for label in range(len(switch.terms)):
                likelihoods = Likelihoods([sites], chosen, self._lowered.arrays | only_label(label))
                of_line[is_fitted, label] = likelihoods.tilt(self._cavity.at(numbers[is_fitted])).log_mass
            masses[line.is_live] = np.where(is_fitted[:, None], np.nan_to_num(of_line, nan=-np.inf), np.nan)
        return masses

    @np.errstate(all="ignore")
    def log_masses(self, line: Sites, forms: Forms) -> np.ndarray:
        """Integrate a line's likelihoods, whose predictors are `forms`, each against its own site's tilted density.

        It is NaN where no site, or more than one, reads a multiple of the same form.
        """
        if not len(self._cavity.mean):
            return np.full(len(forms.offset), np.nan)
        owners, multiples = self._owners(forms)
        intercepts = forms.offset - multiples * self._lowered.predictors.offset[owners]
        masses = np.full(len(owners), np.nan)
        for cells, curves, of_site in self._lowered.likelihoods.of_sites(owners):
            position, multiple, intercept = (
                ir.Lookup(array, [curves.plate]) for array in (cells, multiples[cells], intercepts[cells])
            )
            of_line = ir.substitute(in_eta(line), {line.index: position, ETA: multiple * ETA + intercept})
            masses[cells] = log_masses(line, curves, of_site + of_line, self._cavity.at(owners[cells]))
        return masses

    def _owners(self, forms: Forms) -> tuple[np.ndarray, np.ndarray]:
        """Give the one site of whose predictor each form is a multiple, or -1, and that multiple.

        Two forms are proportional if their values at a few random points are.
        """
        of_sites = self._lowered.predictors.matrix @ self._points
        of_forms = forms.matrix @ self._points
        ratios = of_sites[:, 0] / of_sites[:, 1]
        order = np.argsort(ratios)
        sought = of_forms[:, 0] / of_forms[:, 1]
        first = np.searchsorted(ratios[order], sought - _ROUNDING * np.abs(sought))
        last = np.searchsorted(ratios[order], sought + _ROUNDING * np.abs(sought))
        owners = order[np.minimum(first, len(order) - 1)]
        multiples = of_forms[:, 1] / of_sites[owners, 1]
        is_owned = (last == first + 1) & np.isclose(of_forms[:, 2], multiples * of_sites[owners, 2], atol=0)
        return np.where(is_owned, owners, -1), multiples

    @cached_property
    def _points(self) -> np.ndarray:
        return np.random.default_rng(0).standard_normal((self._lowered.predictors.matrix.shape[1], 3))

    @np.errstate(all="ignore")
    def quantiles(self, sites: np.ndarray, in_q: Normals) -> np.ndarray:
        """Give some quantiles of some sites' predictors, from a grid that is laid over their normals in q."""
        quantiles = np.empty((len(sites), len(SCORES)))
        for places, curves, log_likelihood in self._lowered.likelihoods.of_sites(sites):
            grid = in_q.mean[places] + np.sqrt(in_q.variance[places]) * EDGES
            jumps = np.fmin(np.fmax(curves.landmarks(log_likelihood), grid[0]), grid[-1])
            edges = np.sort(np.vstack([grid, jumps]), axis=0)
            middles = (edges[1:] + edges[:-1]) / 2
            log_density = curves.at(log_likelihood, middles) + self._cavity.at(sites[places]).log_density(middles)
            quantiles[places] = quantiles_on_grid(edges, log_density)
        return quantiles
