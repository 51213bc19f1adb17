"""Find the one linear predictor through which an expression reads a block of unknowns.

In `Poisson(n[i] * exp(a + u[g[i]]))`, the largest part that is affine in u is `a + u[g[i]]`. There may be several such
parts, as in `abs(a - b) < 1 or b - a > 5`, so long as all are multiples of one predictor, but for their offsets.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Hashable, Sequence
from typing import NamedTuple

from ppl.autodiff.forms import canonical
from ppl.infer.rewriting.affine import Affine, Term, affine
from ppl.ir import expr as ir
from ppl.ir.degree import degree
from ppl.ir.expr import Expr, Index
from ppl.ir.traversal import reads_any, rewrite

PREDICTOR = "`predictor"


class OfPredictor(NamedTuple):
    """An expression that reads `PREDICTOR`, at its plates, in the place of the unknowns."""

    expr: Expr
    predictor: Affine


class SeveralPredictors(Exception):
    """An expression reads the unknowns in more than one way. Each of `rivals` has the names that one of those reads."""

    def __init__(self, rivals: Sequence[frozenset[str]]) -> None:
        self.rivals = rivals


def through_predictor(expr: Expr, plates: Sequence[Index], unknowns: Collection[str]) -> OfPredictor:
    """Write an expression as a function of one predictor in each cell of its plates, or raise `SeveralPredictors`."""
    expr = rewrite(expr, lambda part: _gathered(part, unknowns), lambda part: reads_any(part, unknowns))
    parts = _largest_affine_parts(expr, unknowns)
    placeholder = ir.Read(PREDICTOR, plates)
    is_one_part = len(parts) == 1 or len({canonical(part, plates)[0] for part in parts}) == 1
    if is_one_part and parts[0].free.issubset(plates):
        return OfPredictor(_replaced(expr, dict.fromkeys(parts, placeholder)), affine(parts[0], unknowns))

    forms = [affine(part, unknowns) for part in parts]
    common = _one_cell(forms, plates) or _proportional(forms, plates)
    if common is None:
        raise SeveralPredictors(_rivals(expr, parts, unknowns))
    terms, multiples = common
    values = [form.offset + multiple * placeholder for form, multiple in zip(forms, multiples, strict=True)]
    return OfPredictor(_replaced(expr, dict(zip(parts, values, strict=True))), Affine(ir.ZERO, terms))


def _gathered(part: Expr, unknowns: Collection[str]) -> Expr:
    """Bring the unknowns together where algebra can: a < b is a - b < 0, and exp(a) exp(b) is exp(a + b)."""
    if not isinstance(part, ir.Apply):
        return part
    varying = [arg for arg in part.args if reads_any(arg, unknowns)]
    if len(varying) < 2:
        return part
    if part.op in ("lt", "le") and all(degree(arg, unknowns) == 1 for arg in varying):
        return ir.apply(part.op, 0, part.args[1] - part.args[0])
    if part.op == "mul" and all(isinstance(arg, ir.Apply) and arg.op == "exp" for arg in varying):
        exponent = ir.apply("add", *[arg.args[0] for arg in varying])
        return ir.apply("mul", *[arg for arg in part.args if arg not in varying], ir.apply("exp", exponent))
    return part


def _largest_affine_parts(expr: Expr, unknowns: Collection[str]) -> list[Expr]:
    parts = []
    seen = set()
    stack = [expr]
    while stack:
        part = stack.pop()
        if part in seen or not reads_any(part, unknowns):
            continue
        seen.add(part)
        if degree(part, unknowns) == 1 and not _checks_unknowns(part, unknowns):
            parts.append(part)
        elif isinstance(part, ir.Read) and part.name in unknowns:  # its subscript is one of the unknowns
            raise SeveralPredictors([arg.names.intersection(unknowns) for arg in part.args if reads_any(arg, unknowns)])
        else:
            stack += reversed(part.args)
    return parts


def _checks_unknowns(expr: Expr, unknowns: Collection[str]) -> bool:
    """Tell whether an expression has a check on the unknowns, such as that a rate is positive, which is not affine."""
    for part in ir.leaves_first(expr, lambda part: reads_any(part, unknowns)):
        if isinstance(part, ir.Check) and any(reads_any(arg, unknowns) for arg in part.args[1:]):
            return True
        if isinstance(part, ir.Apply) and part.op in ("pow", "after") and reads_any(part.args[0], unknowns):
            return True
    return False


def _replaced(expr: Expr, replacements: dict[Expr, Expr]) -> Expr:
    results = dict(replacements)
    names = frozenset().union(*[part.names for part in replacements])
    for part in ir.leaves_first(expr, lambda part: part not in replacements and not part.names.isdisjoint(names)):
        results[part] = part.with_args([results.get(arg, arg) for arg in part.args])
    return results[expr]


def _one_cell(forms: Sequence[Affine], plates: Sequence[Index]) -> tuple[tuple[Term, ...], list[Expr]] | None:
    """If all the terms read one and the same cell, give that cell as the predictor, and each form's multiple of it."""
    terms = [term for form in forms for term in form.terms]
    if any(term.over or term.guard is not ir.TRUE or not term.read.free.issubset(plates) for term in terms):
        return None
    if len({canonical(term.read, plates)[0] for term in terms}) > 1:
        return None
    multiples = [ir.apply("add", *[term.coefficient for term in form.terms]) for form in forms]
    return (Term(terms[0].read),), multiples


def _proportional(forms: Sequence[Affine], plates: Sequence[Index]) -> tuple[tuple[Term, ...], list[Expr]] | None:
    """If each form's terms are a number times those of the first, give the first's terms and those numbers."""
    for term in (term for form in forms for term in form.terms):
        if not (term.read.free | term.coefficient.free | term.guard.free).issubset([*plates, *term.over]):
            return None
    first, *others = [_weights(form, plates) for form in forms]
    multiples: list[Expr] = [ir.ONE]
    for weights in others:
        if weights.keys() != first.keys() or not all(first.values()):
            return None
        ratios = [weights[key] / first[key] for key in first]
        if not all(math.isclose(ratio, ratios[0], rel_tol=1e-14) for ratio in ratios):
            return None
        multiples.append(ir.Const(ratios[0]))
    return forms[0].terms, multiples


def _weights(form: Affine, plates: Sequence[Index]) -> dict[Hashable, float]:
    """Split each term into a plain number and the rest, by whose form the numbers are added up."""
    weights: dict[Hashable, float] = {}
    for term in form.terms:
        number, rest = _split_number(term.coefficient)
        key, _ = canonical(Expr().with_args([term.read, rest, term.guard]), [*plates, *term.over])
        weights[key] = weights.get(key, 0.0) + number
    return weights


def _split_number(coefficient: Expr) -> tuple[float, Expr]:
    match coefficient:
        case ir.Const():
            return coefficient.value, ir.ONE
        case ir.Apply(op="neg", args=(inner,)):
            number, rest = _split_number(inner)
            return -number, rest
        case ir.Apply(op="mul", args=(*factors, ir.Const(value=last))):
            number, rest = _split_number(ir.apply("mul", *factors))
            return number * last, rest
    return 1.0, coefficient


def _rivals(expr: Expr, parts: Sequence[Expr], unknowns: Collection[str]) -> list[frozenset[str]]:
    """The factors of a product are to blame before anything else: in `mu + exp(s) * z`, they are s and z."""
    for part in ir.leaves_first(expr, lambda part: reads_any(part, unknowns)):
        if isinstance(part, ir.Apply) and part.op in ("mul", "div"):
            factors = [arg.names.intersection(unknowns) for arg in part.args if reads_any(arg, unknowns)]
            if len(set(factors)) > 1:
                return factors
    return [part.names.intersection(unknowns) for part in parts]
