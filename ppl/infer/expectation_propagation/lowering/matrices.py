"""A latent Gaussian model with no hyperparameter, as sparse matrices over its unknown cells and their likelihoods."""

from __future__ import annotations

from collections.abc import Collection

import numpy as np

from ppl.errors import Error, ImpossibleEvidence, ModelError, Unsupported
from ppl.infer.expectation_propagation.kernels.block import Block, Forms, folded, renumbered
from ppl.infer.expectation_propagation.kernels.merging import merged
from ppl.infer.expectation_propagation.kernels.moments import Moments, Normals, through_noise
from ppl.infer.expectation_propagation.lowering.likelihoods import Likelihoods
from ppl.infer.gaussian.kernels.system import CELLS, ROWS, System, runs
from ppl.infer.gaussian.lowering.equations import is_gaussian
from ppl.infer.gaussian.lowering.layout import Layout
from ppl.infer.latent_gaussian.kernels.rows import Rows
from ppl.infer.latent_gaussian.lowering.lines import NoBlock
from ppl.infer.latent_gaussian.lowering.sites import Sites
from ppl.infer.latent_gaussian.model import LatentGaussian, latent_gaussian
from ppl.infer.problem import Problem, unknowns, unknowns_read
from ppl.ir import expr as ir

_WHAT_IT_TAKES = (
    "expectation propagation takes normal unknowns with known scales, under lines that each read one linear predictor; "
    'give a scale a value, or use the method "laplace" or "auto"'
)


def lowered(problem: Problem, names: Collection[str]) -> Lowered:
    """The block has the normal unknowns that the evidence bears on. If it can, it has those behind `names` too."""
    graph = problem.graph
    normal = [name for name in sorted(unknowns_read(problem, names)) if is_gaussian([graph.nodes[name]])]
    wanted = [name for name in normal if not graph.nodes[name].discrete]
    try:
        return Lowered(_model(problem, [name for name in wanted if name not in problem.evidence.values]))
    except Unsupported:
        return Lowered(_model(problem, ()))


def _model(problem: Problem, wanted: Collection[str]) -> LatentGaussian:
    try:
        return latent_gaussian(problem, wanted, hyperparameters=(), smooth=False)
    except NoBlock:
        for name in unknowns(problem):
            message = f"neither `{name}` nor any other unknown is a normal that the evidence bears on"
            raise Unsupported(message, problem.graph.nodes[name].span, _WHAT_IT_TAKES) from None
        raise
    except Unsupported as refusal:
        raise Unsupported(refusal.message, refusal.span, _WHAT_IT_TAKES) from None


class Lowered:
    """The block, with its private cells folded in, and its sites."""

    def __init__(self, model: LatentGaussian) -> None:
        self.model = model
        self.nodes = model.problem.graph.nodes
        at_data = model.at({})
        self.arrays = at_data.arrays
        self._unknowns_before = np.append(0, np.cumsum(model.layout.unknown))
        rows = model.rows
        forms = self._forms(rows, at_data.numbers)
        variances = at_data.numbers[rows.variances[: rows.first_site]]
        if not all(np.isfinite(array).all() for array in (forms.matrix.data, forms.offset, variances)):
            raise self.fault()

        # A site that reads only known cells is a constant.
        predictors = forms.rows(slice(rows.first_site, None))
        is_live = predictors.widths > 0
        constants = Likelihoods(model.sites, ~is_live, self.arrays).logarithms(predictors.offset[~is_live], self.nodes)
        #: The log of all the terms that read no unknown.
        self.log_constant = at_data.log_rest + float(constants.sum())
        if not np.isfinite(self.log_constant):
            raise model.fault({}) or ImpossibleEvidence("the evidence is impossible, whatever the unknowns are")

        self.likelihoods, is_live = self._likelihoods(predictors, is_live)
        #: For each site of the model, its number among those that EP fits, or -1.
        self.site_numbers = renumbered(np.arange(len(is_live)), is_live)
        #: Of those sites, as forms of all the unknown cells.
        self.predictors = predictors.rows(is_live)
        whole = Block(
            errors=forms.rows(slice(rows.first_site)),
            variances=variances,
            defined=renumbered(_defined_cells(model.system)[: rows.first_site], model.layout.unknown),
            predictors=self.predictors,
            noise=np.zeros(np.count_nonzero(is_live)),
        )
        self.folded = folded(whole)
        self.block = self.folded.block

    def _likelihoods(self, predictors: Forms, is_live: np.ndarray) -> tuple[Likelihoods, np.ndarray]:
        """Give the likelihoods of some sites, with their like intervals joined, and mark the sites that remain."""
        likelihoods = Likelihoods(self.model.sites, is_live, self.arrays)
        joined, dropped = merged(likelihoods.intervals(), predictors.rows(is_live))
        if not len(dropped):
            return likelihoods, is_live
        for site in joined.owners[joined.lower >= joined.upper]:
            line = likelihoods.line_of(site)
            raise ImpossibleEvidence(f"{line.title} contradicts another condition on the same unknowns", line.span)
        remains = is_live.copy()
        remains[np.flatnonzero(is_live)[dropped]] = False
        joined = joined._replace(owners=renumbered(joined.owners, remains[is_live]))
        return Likelihoods(self.model.sites, remains, self.arrays, joined), remains

    def tilt(self, cavity: Normals) -> Moments:
        return through_noise(self.likelihoods.tilt, cavity, self.block.noise)

    def cells_of(self, name: str) -> slice:
        """Give the numbers of a name's unknown cells, among all the unknown ones."""
        span = self.model.layout.spans[name]
        return slice(int(self._unknowns_before[span.start]), int(self._unknowns_before[span.stop]))

    def fault(self) -> Error:
        span = self.nodes[self.model.hidden[0]].span
        return self.model.fault({}) or ModelError("these normal distributions have a number that is not finite", span)

    def _forms(self, rows: Rows, numbers: np.ndarray) -> Forms:
        """Move the known cells over to the offsets."""
        layout = self.model.layout
        matrix = rows.matrix(numbers)
        matrix.eliminate_zeros()
        offset = matrix @ np.where(layout.unknown, 0.0, layout.values) - numbers[rows.targets]
        return Forms(matrix[:, layout.unknown], offset)

    def predictors_of(self, line: Sites) -> Forms:
        """Give the predictors of a line that is not among the model's."""
        model = self.model
        layout = Layout(model.layout.hidden.values(), self.arrays, lambda _: True, model.problem.memory)
        layout.add(line.equations(), np.ones(line.index.size, bool), ir.ZERO)
        system = layout.system(layout.numbers(), 1)
        return self._forms(Rows(system, line.index.size), system.numbers)


def _defined_cells(system: System) -> np.ndarray:
    """Row k of a factor defines the factor's cell k."""
    factor, k = runs(system.factors[:, ROWS])
    return system.cells[system.factors[factor, CELLS] + k]
