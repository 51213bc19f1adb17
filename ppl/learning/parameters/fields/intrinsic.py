"""The likelihood of a Gaussian field whose precision is singular, or whose cells meet a linear `require`.

Such a field has a density only within a plane, or only for its differences. That density counts the rank of the
precision, and not the number of cells.
"""

from __future__ import annotations

import numpy as np

from ppl.infer.problem import is_unknown
from ppl.ir import expr as ir
from ppl.ir.evaluate import Scope
from ppl.ir.graph import Field, restricted
from ppl.learning.parameters.fields.refusals import Refusal, attempt
from ppl.learning.parameters.groups import Group
from ppl.learning.parameters.likelihood import CompiledLikelihood, not_integrable
from ppl.learning.parameters.records import Values
from ppl.native.generate import compute


def is_intrinsic(group: Group, start: Values) -> bool:
    """Tell whether a field of real `var`s has a `require`, or keeps its weight when all its cells rise together."""
    has_constraint = any(not potential.soft for field in group.fields for potential in field.potentials)
    return has_constraint or any(_ignores_level(group, field, start) for field in group.fields)


def _ignores_level(group: Group, field: Field, start: Values) -> bool:
    """Try it on random cells, at the start of the search."""
    graph = group.problem.graph
    rng = np.random.default_rng(0)
    cells = {name: rng.normal(size=graph.nodes[name].shape) for name in field.names}
    unseen = {name: np.full(graph.nodes[name].shape, np.nan) for name in group.hidden}
    arrays = {**unseen, **graph.constants, **group.problem.evidence.values, **start, **cells}
    parents = graph.ancestors(field.parents).intersection(group.computed)
    for step in graph.steps:
        of_parents = restricted(step, parents.__contains__)
        if of_parents:
            compute(of_parents, graph.nodes, arrays, lenient=True)

    def log_weight(rise: float) -> float:
        scope = Scope(arrays | {name: values + rise for name, values in cells.items()})
        factors = [scope.over(event.plates).full(ir.select(event.guard, event.expr, 0)) for event in field.potentials]
        return float(sum(values.sum() for values in factors))

    below, here, above = map(log_weight, (-1, 0, 1))
    return max(abs(below - here), abs(above - here)) < 1e-12 * abs(here)


def intrinsic_likelihood(group: Group) -> CompiledLikelihood | Refusal:
    """Write each field as the vector that a sampler would take. Its cells must all be observed."""
    from ppl.infer.real_fields.directing import with_vectors  # every fit loads this file, and few need SciPy

    problem = group.problem
    for field in group.fields:
        for name in field.names:
            if is_unknown(problem, name):
                error = not_integrable(problem.graph.nodes[name])
                return Refusal(f"`{name}` is not all observed, and its field is intrinsic", error.span, error.hint)

    def compiled() -> CompiledLikelihood:
        rewritten = with_vectors(problem, group.fields, ())
        for refusal in rewritten.refusals.values():
            raise refusal
        return CompiledLikelihood(group, rewritten.problem)

    return attempt(compiled)
