"""Predict a group's continuous hidden variables, such as each herd's effect, with the fitted values taken as exact."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ppl.errors import TooLarge, Unsupported
from ppl.infer.latent_gaussian.integral import laplace_integral
from ppl.infer.latent_gaussian.model import latent_gaussian
from ppl.infer.rewriting.affine import NotAffine, Term, affine
from ppl.ir import expr as ir
from ppl.ir.evaluate import Scope
from ppl.ir.graph import Node
from ppl.learning.parameters.groups import Group
from ppl.learning.parameters.latent.unbounding import Map, unbounded
from ppl.learning.parameters.records import Values


class Effect(NamedTuple):
    """Each cell's most probable value given the data, and its standard deviation by the curvature there."""

    node: Node
    mode: np.ndarray
    sd: np.ndarray


def effects_of(group: Group, values: Values) -> dict[str, Effect]:
    """Give the hidden variables, and those that only rescale one, as `u[g] = sd * z[g]` does. There may be none."""
    problem, maps = unbounded(group)
    try:
        model = latent_gaussian(problem, hyperparameters=list(group.parameters))
        integral = laplace_integral(model, values)
    except TooLarge:
        raise
    except Unsupported:
        return {}
    if integral is None:
        return {}
    modes = model.by_name(integral.solution.means)
    sds = model.by_name(np.sqrt(integral.solution.variances))
    effects = {name: Effect(group.members[name], modes[name], sds[name]) for name in modes}
    for name, onto_support in maps.items():
        effects[name] = _mapped(effects[name], onto_support)
    for name, node in model.lines.definitions.items():
        term = _only_term(node, modes)
        if term is not None:
            mode = Scope(integral.block.arrays | modes).over(node.axes).full(node.expr)
            sd = Scope(integral.block.arrays | sds).over(node.axes).full(term.coefficient * term.read)
            effects[name] = Effect(group.members[name], mode, np.abs(sd))
    return {name: effects[name] for name in group.members if name in effects and "`" not in name}


def _mapped(effect: Effect, onto_support: Map) -> Effect:
    """Carry the mode of a variable's numbers to its values, and their standard deviation by the delta method."""
    node = effect.node
    value, log_jacobian = onto_support(node.cell)
    scope = Scope({node.name: effect.mode}).over(node.axes)
    return Effect(node, scope.full(value), effect.sd * np.exp(scope.full(log_jacobian)))


def _only_term(node: Node, hidden: Values) -> Term | None:
    """If a definition is an offset plus a multiple of the same cell of one hidden variable, give that term."""
    try:
        terms = affine(node.expr, hidden).terms
    except NotAffine:
        return None
    match terms:
        case (Term(read=read, guard=ir.TRUE, over=()) as term,) if read.args == node.axes:
            return term
    return None
