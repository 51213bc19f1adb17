"""Fit a covariance that is written out from other parameters, such as scales and a correlation, through a stand-in.

Only a parameter that is itself a covariance can have a frame. So where a frame is needed, such a parameter stands in
for each written matrix. Once that model is fitted, solving for the written parameters gives a start at their peak.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from ppl.distributions.multivariate import MV_NORMAL
from ppl.infer.rewriting.conditioning import as_observed
from ppl.ir import expr as ir
from ppl.ir.evaluate import Scope
from ppl.ir.graph import Graph, Node
from ppl.learning.parameters.coordinates import Coordinates
from ppl.learning.parameters.groups import Group, split
from ppl.learning.parameters.records import Estimate, Parameter, Values
from ppl.learning.parameters.search.starts import any_start
from ppl.learning.parameters.terms import direct

_SUFFIX = "`covariance"
_TOLERANCE = 1e-15
_FAR = 1e3  # stands for the mismatch of a matrix that is no covariance


class StandIns:
    """The written covariances of a group's hidden vectors, and the group that has a parameter for each."""

    def __init__(self, group: Group) -> None:
        self._group = group
        #: By the name of its stand-in, each written matrix.
        self.matrices: dict[str, ir.Array] = {}
        self._nodes: dict[str, Node] = {}
        for term in group.terms:
            law = term.law
            is_whole = term.node.name in group.hidden and term.guard is ir.TRUE
            if is_whole and isinstance(law, ir.Dist) and law.family is MV_NORMAL and self._is_written(law.args[1]):
                self._replace_covariance(term.node, law)

    def _is_written(self, matrix: ir.Expr) -> bool:
        """Tell whether a matrix is one function of the parameters for all the vectors, and is not just one of them."""
        parameters = self._group.parameters
        if matrix.free or matrix.names.isdisjoint(parameters) or direct(matrix, parameters):
            return False
        return all(name in parameters or name in self._group.arrays for name in matrix.names)

    def _replace_covariance(self, node: Node, law: ir.Dist) -> None:
        mean, matrix, *bounds = law.args
        assert isinstance(matrix, ir.Array)
        name = node.name + _SUFFIX
        self.matrices[name] = matrix
        self._nodes[name] = as_observed(Node(name, "random", matrix.binds, node.span))
        stand_in = ir.Array(matrix.binds, ir.Read(name, matrix.binds))
        self._nodes[node.name] = replace(node, body=law.with_args([mean, stand_in, *bounds]))

    def group(self) -> Group | None:
        """Give the group with the stand-ins, unless it has none, or falls apart without the parameters they replace."""
        if not self.matrices:
            return None
        problem = self._group.problem
        graph = problem.graph
        changed = Graph({**graph.nodes, **self._nodes}, graph.constants, (*self.matrices, *graph.steps), graph.case)
        stand_ins = {name: Parameter(self._nodes[name], name, "covariance", None) for name in self.matrices}
        groups = split(problem._replace(graph=changed), self._group.parameters | stand_ins)
        return groups[0] if len(groups) == 1 else None

    def solved(self, fitted: Values) -> Values:
        """Give the values of the group's own parameters that come nearest to a fit with the stand-ins."""
        from scipy.optimize import least_squares  # SciPy is slow to load, and most fits can do without it

        group = self._group
        start = {name: fitted.get(name, value) for name, value in any_start(group).items()}
        replaced = {name: parameter for name, parameter in group.parameters.items() if name not in fitted}
        if not replaced:
            return start
        coordinates = Coordinates(replaced, start)

        def mismatch(point: np.ndarray) -> np.ndarray:
            scope = Scope(group.arrays | start | coordinates(point)[0])
            differences = [
                _shape_of(scope.over(matrix.binds).full(matrix.args[0])) - _shape_of(fitted[name])
                for name, matrix in self.matrices.items()
            ]
            return np.nan_to_num(np.concatenate(differences), nan=_FAR, posinf=_FAR, neginf=-_FAR)

        with np.errstate(all="ignore"):
            best = least_squares(mismatch, coordinates.start, xtol=_TOLERANCE, ftol=_TOLERANCE, gtol=_TOLERANCE)
        return start | coordinates(best.x)[0]

    def on_edge(self, fitted: Estimate, values: Values) -> Estimate:
        """Carry over a fit with a singular stand-in, which no search could better. The solved values get no errors."""

        def standard_errors() -> Values:
            errors = fitted.standard_errors() if fitted.standard_errors else {}
            return {name: errors.get(name, np.full(np.shape(value), np.nan)) for name, value in values.items()}

        notes = fitted.notes
        for name in self.matrices:
            effects = name.removesuffix(_SUFFIX)
            notes = [note.replace(f"`{name}`", f"the covariance of `{effects}`") for note in notes]
        return replace(fitted, values=values, notes=notes, standard_errors=standard_errors)


def _shape_of(covariance: np.ndarray) -> np.ndarray:
    """Give the log of each standard deviation, and Fisher's z of each correlation. These have no units."""
    sds = np.sqrt(covariance.diagonal())
    correlations = (covariance / np.outer(sds, sds))[np.tril_indices(len(sds), -1)]
    return np.concatenate([np.log(sds), np.arctanh(correlations)])
