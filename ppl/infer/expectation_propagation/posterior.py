"""The marginals that follow from EP's normal distribution without any draw.

    a name in the block, or an affine function of those      a normal in each cell
    a finite name that reads one linear predictor            each label's likelihood, averaged over that predictor
    a switch                                                 each label's share of its site's tilted distribution

The second gives the probability that a new game is won, or that a new point is in a class. If the predictor is that of
one site, the average is over the site's tilted distribution.
"""

from __future__ import annotations

from functools import cached_property, partial

import numpy as np
from scipy import sparse
from scipy.special import softmax

from ppl.distributions.densities import log_density
from ppl.errors import TooLarge, Unsupported, show_bytes
from ppl.infer.expectation_propagation.drawing import SwitchDraws
from ppl.infer.expectation_propagation.kernels.block import Forms
from ppl.infer.expectation_propagation.kernels.unfolding import Unfolded
from ppl.infer.expectation_propagation.lowering.likelihoods import Likelihoods
from ppl.infer.expectation_propagation.lowering.matrices import Lowered
from ppl.infer.expectation_propagation.tilted import Tilted
from ppl.infer.latent_gaussian.lowering.definitions import observing_inliner
from ppl.infer.latent_gaussian.lowering.predictors import SeveralPredictors, through_predictor
from ppl.infer.latent_gaussian.lowering.sites import SiteLine, Sites
from ppl.infer.log_joint import relevant
from ppl.infer.marginals import Marginal, one_hot
from ppl.infer.mixtures import Normals
from ppl.infer.problem import Problem, defined_cells, is_unknown
from ppl.infer.rewriting.affine import Affine, affine
from ppl.ir import expr as ir
from ppl.ir.graph import Node
from ppl.ir.inlining import Inliner

_MOST_LABELS = 16
_NO_VARIANCE = 1e-200  # stands in for zero, which cannot be divided by


class ClosedMarginals:
    """The marginals of a problem's names, under the normal distribution of its block."""

    def __init__(
        self, problem: Problem, lowered: Lowered, normal: Unfolded, tilted: Tilted, switches: SwitchDraws
    ) -> None:
        self._problem = problem
        self._lowered = lowered
        self._layout = lowered.model.layout
        self._normal = normal
        self._tilted = tilted
        self._switches = switches

    def of(self, name: str) -> Marginal | None:
        """Give a name's marginal, unless that needs draws."""
        try:
            return self._of_node(self._problem.graph.nodes[name])
        except (Unsupported, TooLarge, SeveralPredictors):
            return None

    def _of_node(self, node: Node) -> Marginal | None:
        if node.name in self._layout.spans:
            return self._of_block(node)
        if node.name in self._switches:
            return Marginal(node, self._switches.chances(node.name))
        body = self._inliner(node.body or ir.FAULT)
        if body.names.isdisjoint(self._layout.spans) or not all(map(self._is_at_hand, body.names)):
            return None
        if node.domain is not None:
            return self._of_finite(node, body)
        return self._of_affine(node, body) if node.role == "deterministic" else None

    @cached_property
    def _inliner(self) -> Inliner:
        graph = self._problem.graph
        return observing_inliner(self._problem, {name for name in graph.variables if is_unknown(self._problem, name)})

    def _is_at_hand(self, name: str) -> bool:
        return name in self._layout.spans or (name in self._lowered.arrays and not is_unknown(self._problem, name))

    def _of_block(self, node: Node) -> Marginal:
        span = self._layout.spans[node.name]
        is_open = self._layout.unknown[span]
        cells = self._lowered.cells_of(node.name)
        values = self._layout.values[span]
        each = sparse.eye_array(cells.stop - cells.start, len(self._normal.mean), k=cells.start, format="csr")
        return self._normals(node, is_open, values, self._normal.mean[cells], self._normal.variances(cells), each)

    def _of_affine(self, node: Node, body: ir.Expr) -> Marginal | None:
        is_open, values = self._open_cells(node)
        forms = self._forms(self._line(node, is_open, affine(body, self._layout.spans), ir.ZERO))
        return self._normals(node, is_open.ravel(), values.ravel(), *self._normal.of_forms(forms), forms.matrix)

    def _of_finite(self, node: Node, body: ir.Expr) -> Marginal | None:
        assert node.domain is not None
        if node.domain.size > _MOST_LABELS or node.event_rank or self._is_informed(node):
            return None
        is_open, values = self._open_cells(node)
        of_predictor, predictor = through_predictor(body, node.axes, self._layout.spans)
        line_for = partial(self._line, node, is_open, predictor)
        forms = self._forms(line_for(ir.ZERO))
        predictors = self._normal.of_forms(forms)
        predictors = predictors._replace(variance=np.maximum(predictors.variance, _NO_VARIANCE))

        masses = []
        tilted = []
        for value in node.domain.values.tolist():
            line = line_for(log_density(of_predictor, ir.Const(value)))
            likelihoods = Likelihoods([line], np.ones(line.index.size, bool), self._lowered.arrays)
            with np.errstate(all="ignore"):
                masses.append(np.exp(likelihoods.tilt(predictors).log_mass))
            tilted.append(self._tilted.log_masses(line, forms))
        totals = np.sum(masses, axis=0)
        if not np.allclose(totals, 1, atol=1e-5):  # the draws will show what is at fault
            return None
        with np.errstate(invalid="ignore"):
            in_own_site = softmax(tilted, axis=0)
        probs = one_hot(values, node.domain)
        probs[is_open] = np.where(np.isnan(in_own_site), masses / totals, in_own_site).T
        return Marginal(node, probs)

    def _is_informed(self, node: Node) -> bool:
        """Tell whether some evidence bears on a random node's missing cells, other than through its parents."""
        graph, evidence, *_ = self._problem
        above_evidence = [graph.nodes[name] for name in relevant(graph, evidence)]
        is_read = any(node.name in other.parents for other in above_evidence)
        is_read |= any(node.name in event.expr.names for event in evidence.events)
        return node.role == "random" and (is_read or node.name in evidence.bounds)

    def _open_cells(self, node: Node) -> tuple[np.ndarray, np.ndarray]:
        """Mark the cells that are defined and not observed, and give the values of the others."""
        values = np.broadcast_to(self._problem.evidence.values.get(node.name, np.nan), node.shape)
        return np.asarray(np.isnan(values) & defined_cells(self._problem.graph, node)), values

    def _line(self, node: Node, is_open: np.ndarray, predictor: Affine, log_likelihood: ir.Expr) -> Sites:
        line = SiteLine(f"`{node.name}`", node.span, node.axes, is_open, predictor, log_likelihood, is_smooth=False)
        return Sites(line, 0, {}, self._lowered.arrays)

    def _forms(self, line: Sites) -> Forms:
        forms = self._lowered.predictors_of(line)
        if not (np.isfinite(forms.offset).all() and np.isfinite(forms.matrix.data).all()):
            raise Unsupported(f"{line.title} has a cell with no value", line.span)
        return forms

    def _normals(
        self,
        node: Node,
        is_open: np.ndarray,
        values: np.ndarray,
        mean: np.ndarray,
        variance: np.ndarray,
        matrix: sparse.csr_array,
    ) -> Normals:
        """The open cells have some moments, and are the rows of a matrix times the block. The others have `values`."""
        means = values.astype(float)
        means[is_open] = mean
        variances = 0 * means  # which stays NaN in a cell that no line defines
        variances[is_open] = variance
        every_cell = sparse.eye_array(len(is_open), format="csr")[:, is_open] @ matrix

        def covariance(cells: np.ndarray) -> np.ndarray:
            return self._covariance(every_cell[cells]) + 0 * np.add.outer(means[cells], means[cells])

        return Normals(node, means.reshape(node.shape), variances.reshape(node.shape), covariance)

    def _covariance(self, forms: sparse.csr_array) -> np.ndarray:
        count = forms.shape[0]
        memory = self._problem.memory
        if 24.0 * count * count > memory:
            raise TooLarge(f"the covariances of {count:,} cells are past the budget of {show_bytes(memory)}")
        return np.array([forms @ self._normal.covariances(forms[[k]].toarray()[0]) for k in range(count)])
