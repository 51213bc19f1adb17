"""Tell from a model's lines whether its density is as tame as a generalised linear model's.

Given its scales, such a density has one peak and no plateau, and its gradient leads there from anywhere. So only the
scales need a search, which is in `scales.py`. This is a rule of thumb on the text, and no proof: all that it does not
know is searched in full.
"""

from __future__ import annotations

from collections.abc import Collection
from enum import Enum, auto

from ppl.distributions.bijectors import JOINT_TYPES
from ppl.distributions.own import OwnFamily
from ppl.infer.log_joint import relevant
from ppl.infer.problem import Problem
from ppl.ir import expr as ir
from ppl.ir.branching import branches
from ppl.ir.expr import Dist, Expr
from ppl.ir.graph import Node, names_in
from ppl.ir.traversal import memoised

#: The arguments that say where a distribution lies.
LOCATIONS = ("mean", "loc", "mu", "score")

#: Each outlier from one of these can make a peak of its own.
_NOT_LOG_CONCAVE = ("StudentT", "Cauchy", "MvStudentT", "VonMises")
#: A mean of one of these that saturates leaves the density level.
_ADDITIVE_NOISE = ("Normal", "MvNormal", "LogNormal", "Laplace", "Logistic", "SkewNormal", "Gumbel")
_INVERSE_LINKS = ("exp", "sigmoid", "normal_cdf", "softplus")
_POWERS = ("sqrt", "square", "pow")


class _Form(Enum):
    """How an expression depends on the continuous unknowns."""

    CONSTANT = auto()
    #: A positive unknown, or a constant multiple of one.
    POSITIVE = auto()
    #: A product of powers of positive unknowns.
    SCALE = auto()
    #: Linear in arrays of unknowns, as random effects are, which a scale may multiply.
    EFFECT = auto()
    LINEAR = auto()
    #: An inverse link of something linear.
    LINKED = auto()
    OTHER = auto()


_LINEAR_FORMS = {_Form.CONSTANT, _Form.POSITIVE, _Form.EFFECT, _Form.LINEAR}
_POSITIVE_FORMS = {_Form.CONSTANT, _Form.POSITIVE, _Form.SCALE}


def is_tame(problem: Problem, unknowns: Collection[str], positive: Collection[str] = ()) -> bool:
    """Tell whether every line is log-concave in the continuous `unknowns`, given the scales and any finite unknowns.

    `positive` names the unknowns that are so although no prior says it.
    """
    graph = problem.graph
    forms = _Forms(problem, unknowns, positive)
    if any(forms.of(event.expr) not in _LINEAR_FORMS for event in problem.evidence.events):
        return False
    for name in relevant(graph, problem.evidence, unknowns):
        node = graph.nodes[name]
        if node.role == "random" and not forms.is_tame_line(node):
            return False
    return True


def multipliers_of_effects(problem: Problem, unknowns: Collection[str]) -> set[str]:
    """Name what the positive factors of random effects read, as `s` is in `mu + s * z[j]`."""
    forms = _Forms(problem, unknowns, positive=())
    for name in relevant(problem.graph, problem.evidence, unknowns):
        for dist in distributions_of(problem.graph.nodes[name]):
            for argument in dist.args:
                forms.of(argument)
    return forms.multipliers


class _Forms:
    def __init__(self, problem: Problem, unknowns: Collection[str], positive: Collection[str]) -> None:
        graph = problem.graph
        self._unknowns = set(unknowns)
        #: The names in the positive factors of effects, in the expressions that have been seen so far.
        self.multipliers: set[str] = set()
        self._by_name = {}
        for name in unknowns:
            node = graph.nodes[name]
            if name in positive or is_positive(node):
                self._by_name[name] = _Form.POSITIVE
            elif node.axes and any(dist.family.name != "Flat" for dist in distributions_of(node)):
                self._by_name[name] = _Form.EFFECT
            else:
                self._by_name[name] = _Form.LINEAR
        self.of = memoised(self._form)

        for step in graph.steps:
            computed = [name for name in names_in(step) if graph.nodes[name].role == "deterministic"]
            computed = [name for name in computed if name not in self._unknowns]
            if not isinstance(step, str):  # a recurrence is tame only if it is linear in its own cells too
                self._by_name |= dict.fromkeys(computed, _Form.EFFECT)
            self._by_name |= {name: self.of(graph.nodes[name].expr) for name in computed}

    def is_tame_line(self, node: Node) -> bool:
        if isinstance(node.expr, ir.Select) and any(self.of(test) is not _Form.CONSTANT for test, _ in node.expr.cases):
            return False
        return all(self._is_tame_distribution(node, dist) for dist in distributions_of(node))

    def _is_tame_distribution(self, node: Node, dist: Dist) -> bool:
        family = dist.family
        forms = [self.of(arg) for arg in dist.args]
        is_fixed = all(form is _Form.CONSTANT for form in forms)
        if is_fixed and self._by_name.get(node.name) is _Form.POSITIVE:
            return True
        if family.name in _NOT_LOG_CONCAVE or isinstance(family, OwnFamily):
            return is_fixed and node.name not in self._unknowns
        if family.name in _ADDITIVE_NOISE and forms[0] not in _LINEAR_FORMS:
            return False
        return _Form.OTHER not in forms

    def _form(self, expr: Expr) -> _Form:
        if self._by_name.keys().isdisjoint(expr.names):
            return _Form.CONSTANT
        parts = [self.of(arg) for arg in expr.args]
        match expr:
            case ir.Read() if _are_constant(parts):
                return self._by_name.get(expr.name, _Form.CONSTANT)
            case ir.Check() | ir.Array():
                return parts[0]
            case ir.Select() if _are_constant(parts[:-1:2]):
                return _of_either([*parts[1::2], parts[-1]])
            case ir.Reduce(op="add") if _are_constant(parts[:1]):
                return _of_sum(parts[1:])
            case ir.Call() if _POSITIVE_FORMS.issuperset(parts) and not _are_constant(parts):
                return _Form.SCALE
            case ir.Apply():
                form = _of_operation(expr.op, parts)
                if form is _Form.EFFECT:
                    factors = [arg for arg, part in zip(expr.args, parts, strict=True) if part in _POSITIVE_FORMS]
                    self.multipliers.update(*(factor.names for factor in factors))
                return form
        return _Form.CONSTANT if _are_constant(parts) else _Form.OTHER


def _of_operation(op: str, parts: list[_Form]) -> _Form:
    if _are_constant(parts):
        return _Form.CONSTANT
    if op in ("add", "sub", "neg"):
        return _of_sum(parts)
    if op in ("mul", "times"):
        return _of_product(parts)
    if op == "div":
        numerator, denominator = parts
        if denominator is _Form.CONSTANT:
            return numerator
        return _of_product([numerator, _Form.SCALE]) if denominator in _POSITIVE_FORMS else _Form.OTHER
    if op in _POWERS and _are_constant(parts[1:]):
        if parts[0] in _POSITIVE_FORMS:
            return _Form.SCALE
        return _Form.LINKED if parts[0] is _Form.LINKED else _Form.OTHER
    if op in _INVERSE_LINKS and parts[0] in _LINEAR_FORMS:
        return _Form.LINKED
    return _Form.OTHER


def _of_sum(parts: list[_Form]) -> _Form:
    varying = set(parts) - {_Form.CONSTANT}
    if not varying:
        return _Form.CONSTANT
    if varying == {_Form.EFFECT}:
        return _Form.EFFECT
    if varying <= _LINEAR_FORMS:
        return _Form.LINEAR
    return _Form.SCALE if varying <= _POSITIVE_FORMS else _Form.OTHER


def _of_product(parts: list[_Form]) -> _Form:
    varying = [part for part in parts if part is not _Form.CONSTANT]
    if len(varying) == 1:
        return varying[0]
    unscaled = [part for part in varying if part not in _POSITIVE_FORMS]
    if not unscaled:
        return _Form.SCALE
    return _Form.EFFECT if unscaled == [_Form.EFFECT] else _Form.OTHER


def _of_either(parts: list[_Form]) -> _Form:
    """Give the form of a choice, which the data makes, between some forms."""
    varying = set(parts) - {_Form.CONSTANT}
    return varying.pop() if len(varying) == 1 else _of_sum(parts)


def _are_constant(parts: list[_Form]) -> bool:
    return all(part is _Form.CONSTANT for part in parts)


def distributions_of(node: Node) -> list[Dist]:
    return [branch for branch in branches(node.expr) if isinstance(branch, Dist)]


def is_positive(node: Node) -> bool:
    """Tell whether a node's prior keeps it above zero. A simplex and a positive definite matrix count too."""

    def keeps_positive(dist: Dist) -> bool:
        if node.event_rank:
            return dist.family.event_type in JOINT_TYPES
        least, _ = dist.family.support(*dist.args[:-2])
        return any(isinstance(end, ir.Const) and end.value >= 0 for end in (least, dist.args[-2]))

    dists = distributions_of(node)
    return bool(dists) and all(map(keeps_positive, dists))
