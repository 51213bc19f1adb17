"""The ground factor graph of belief propagation, in which a sum, a parity or a disjunction is a cardinality factor."""

from __future__ import annotations

from dataclasses import replace

from ppl.infer.belief_propagation.lowering.cardinality import Cardinality, find_cardinalities
from ppl.infer.elimination.lowering.factors import Goal
from ppl.infer.elimination.lowering.sums import split_sums
from ppl.infer.elimination.lowering.unrolling import Block
from ppl.infer.ground.grounding import GroundGraph
from ppl.ir.expr import Expr
from ppl.ir.graph import Evidence, Graph


class Ground(GroundGraph):
    title = "belief propagation"

    def __init__(self, graph: Graph, evidence: Evidence, goal: Goal) -> None:
        super().__init__(graph, evidence, goal)
        #: Each cardinality factor, with the blocks of its terms.
        self.cardinalities: list[tuple[Cardinality, list[Block]]] = []
        for cardinality in self._cardinalities:
            # The terms stand apart, as a probe's cells do, where a factor's would be added up.
            terms = replace(cardinality.terms, values=(cardinality.terms.expr,))
            self.cardinalities.append((cardinality, self._unrolled([terms])))

    def _narrow_factors(self, evidence: Evidence) -> list[Expr]:
        """The probes are left as they are, since a belief is about one of the user's variables."""
        model = self.model
        probes = [factor for factor in model.factors if factor.probe is not None]
        model.factors = [factor for factor in model.factors if factor.probe is None]
        split_sums(model)
        self._cardinalities = find_cardinalities(model)
        model.factors += probes
        return [cardinality.terms.expr for cardinality in self._cardinalities]
