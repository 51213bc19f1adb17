"""Rewrite the densities of defs that turn out not to integrate to 1. The model's joint density stays as it was written.

One that integrates to a constant is divided by that, and the constant becomes evidence. Any other is a soft constraint,
which bears on its arguments too. It becomes a plain draw again, and its factors become evidence.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from ppl.distributions.continuous import FLAT
from ppl.elaborate.text.calls import with_callers_type
from ppl.elaborate.text.densities import with_leaf
from ppl.elaborate.text.lines import Factor, Line, read_of
from ppl.elaborate.text.right_sides import Density, Drawn, Kind, Returned, family_of, leaves
from ppl.errors import ModelError
from ppl.syntax import tree as t

#: For some densities, by their keys: the log of the integral, or None if that is not one constant.
LogMasses = dict[str, float | None]


class Findings(NamedTuple):
    """What integrating a model's densities has shown to be other than supposed."""

    log_masses: LogMasses
    #: The keys of those that have several peaks, and of those that are multiples of a normal density.
    with_valleys: set[str]
    normal: set[str]


def rewritten(statements: Sequence[t.Statement], findings: Findings, observed: Collection[str]) -> list[t.Statement]:
    """The statements with no density left as it was among those of the findings."""
    log_masses = findings.log_masses
    result: list[t.Statement] = []
    for statement in statements:
        added: list[t.Statement] = []
        statement = _marked(statement, findings.with_valleys, has_valley=True)
        statement = _marked(statement, findings.normal, is_normal=True)
        statement = _with_normalised_arguments(statement, log_masses)
        if isinstance(statement, Line):
            for leaf in list(leaves(statement.value)):
                if isinstance(leaf, Density) and leaf.key in log_masses:
                    statement, *more = _mended(statement, leaf, log_masses[leaf.key], observed)
                    added += more
        result += [statement, *added]
    return result


def _mended(line: Line, density: Density, log_mass: float | None, observed: Collection[str]) -> list[Any]:
    """The line, and then the statements that it needs beside it. A density that it still has will be tried again."""
    callers_type = line.target.type
    own_type = density.variable.type
    is_whole_line = line.value is density
    is_number = density.kind in (Kind.REAL, Kind.COUNT)
    is_truncated = is_number and callers_type is not None and not isinstance(callers_type, t.Subscript)
    if is_whole_line and density.kind is Kind.COUNT and callers_type is None and _is_one_range(own_type):
        # If the factors are not the probabilities themselves, `Flat` is uniform over the labels, as it is elsewhere.
        return [replace(line, target=replace(line.target, type=own_type), value=replace(density, kind=Kind.LABEL))]
    if log_mass is not None:
        normalised = replace(line, value=with_leaf(line.value, density, _normalised(density, log_mass)))
        if is_truncated or log_mass == 0:  # truncation divides by the integral anyway
            return [normalised]
        constant = t.Number(density.span, log_mass)
        return [normalised, Factor(density.span, (constant,), True, line.where, read_of(line.target), True)]

    if density.kind is Kind.COUNT and family_of(density.base) is FLAT:
        message = f"the probabilities that `{density.name}` gives are not known to add up to a constant"
        raise ModelError(message, density.span, "add the normalising constant to its factor")
    if not is_whole_line:
        return _as_own_variable(line, density, observed)
    if is_truncated and own_type is None and density.kind is Kind.REAL:  # the caller's type may be its support
        typed = replace(density, variable=replace(density.variable, type=callers_type))
        return [replace(line, target=replace(line.target, type=None), value=typed)]
    if is_number:
        line = replace(line, target=with_callers_type(replace(line.target, type=own_type), callers_type))
    return _taken_apart(line, density)


def _is_one_range(type: t.Expr | None) -> bool:
    """Whether a type is a range that is the same in every cell."""
    return isinstance(type, t.Interval) and not any(isinstance(node, t.Subscript) for node in t.walk(type))


def _normalised(density: Density, log_mass: float) -> Density:
    return replace(density, factors=(*density.factors, t.Number(density.span, -log_mass)), is_normalised=True)


def _as_own_variable(line: Line, density: Density, observed: Collection[str]) -> list[Any]:
    """In a branch, a soft constraint is on a variable that is drawn whichever branch is taken."""
    if line.target.name in observed:
        raise _not_a_distribution(density)
    target = replace(line.target, name=density.key + ".value", type=density.variable.type)
    chooser = replace(line, value=with_leaf(line.value, density, Returned(density.span, read_of(target))))
    return [chooser, *_taken_apart(replace(line, target=target, total=False), density)]


def _taken_apart(line: Line, density: Density) -> list[Any]:
    cell = read_of(line.target)

    def with_variable(node: Any) -> Any:
        if isinstance(node, Drawn) and node.key == density.key:
            return cell
        return t.map_children(node, with_variable)

    factors = [Factor(factor.span, (with_variable(factor),), True, line.where, cell) for factor in density.factors]
    return [replace(line, value=density.base), *factors]


def _marked(node: Any, keys: Collection[str], **facts: Any) -> Any:
    """The tree with some fields set in the densities that have these keys."""
    if not keys or not any(isinstance(part, Density) and part.key in keys for part in t.walk(node)):
        return node
    node = t.map_children(node, lambda child: _marked(child, keys, **facts))
    if isinstance(node, Density) and node.key in keys:
        return replace(node, **facts)
    return node


def _with_normalised_arguments(statement: t.Statement, log_masses: LogMasses) -> t.Statement:
    """Mend the densities that are arguments of `logpdf` and its like."""
    drawn = list(leaves(statement.value)) if isinstance(statement, Line) else []

    def needs_mending(node: t.Node) -> bool:
        is_argument = not any(node is leaf for leaf in drawn)
        return isinstance(node, Density) and node.key in log_masses and not node.is_normalised and is_argument

    def mended(node: Any) -> Any:
        if not any(map(needs_mending, t.walk(node))):
            return node
        if not needs_mending(node):
            return t.map_children(node, mended)
        log_mass = log_masses[node.key]
        if log_mass is None:
            raise _not_a_distribution(node)
        return _normalised(t.map_children(node, mended), log_mass)

    return mended(statement)


def _not_a_distribution(density: Density) -> ModelError:
    message = f"a distribution is needed here, but `{density.name}` is not known to integrate to a constant"
    hint = "add the normalising constant to its factor; for a soft constraint, draw from it on a line of its own"
    return ModelError(message, density.span, hint)
