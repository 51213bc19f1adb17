"""Write a group's log densities and sufficient statistics so that they read completions. This reads no data."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from ppl.infer.elimination.statistics import SufficientStatistic
from ppl.ir import expr as ir
from ppl.ir.expr import Expr, Index
from ppl.learning.parameters.groups import Group
from ppl.learning.parameters.methods.closed_form import ClosedForms
from ppl.learning.parameters.methods.completions.listing import Completions, Unsuited
from ppl.learning.parameters.methods.normals import NormalTerm


class Lines(NamedTuple):
    """What goes into one table. It reads the completions, and no hidden variable."""

    #: Log densities, each over its plates. Of a normal line they have only what its parameters do not change.
    densities: list[tuple[Expr, Sequence[Index]]]
    ratios: dict[str, list[SufficientStatistic]]
    normals: list[tuple[NormalTerm, SufficientStatistic]]


class CompletedLines(NamedTuple):
    completions: Completions
    #: What reads only a row's own completion, and what reads that of the step before too.
    present: Lines
    pairs: Lines


def completed_lines(forms: ClosedForms) -> CompletedLines | None:
    """Rewrite a group's densities and statistics, unless its rows have too many completions."""
    try:
        completions = Completions(forms.group)
    except Unsuited:
        return None
    lines = CompletedLines(completions, Lines([], {}, []), Lines([], {}, []))

    def lines_for(*exprs: Expr) -> Lines:
        looks_back = any(completions.previous in expr.free for expr in exprs)
        return lines.pairs if looks_back else lines.present

    def completed(statistic: SufficientStatistic) -> SufficientStatistic:
        return statistic.with_exprs([completions.completed(expr) for expr in statistic.exprs])

    for density, plates in _densities(forms):
        density = completions.completed(density)
        lines_for(density).densities.append((density, plates))
    for name in forms.ratios.parameters:  # the two sums of a ratio must stay together
        statistics = [completed(statistic) for statistic in forms.ratios.statistics_of(name)]
        lines_for(*[expr for statistic in statistics for expr in statistic.exprs]).ratios[name] = statistics
    for term, statistic in zip(forms.normals.terms, map(completed, forms.normals.statistics), strict=True):
        lines_for(*statistic.exprs).normals.append((term, statistic))
    return lines


def _densities(forms: ClosedForms) -> list[tuple[Expr, Sequence[Index]]]:
    group = forms.group
    constants = {normal.term: normal.log_constant for normal in forms.normals.terms}
    densities: list[tuple[Expr, Sequence[Index]]] = []
    for term in group.terms:
        density = constants.get(term) or term.density
        densities.append((density, term.node.plates))
    return densities + _agreements(group)


def _agreements(group: Group) -> list[tuple[Expr, Sequence[Index]]]:
    """Rule out the completions that go against an observed cell of a hidden variable."""
    indicators: list[tuple[Expr, Sequence[Index]]] = []
    for name in group.hidden:
        if name in group.whole.evidence.values:
            node = group.members[name]
            observed = ir.Lookup(group.whole.evidence.values[name], node.axes)
            indicators.append((ir.log_indicator(ir.Apply("matches", [observed, node.cell])), node.plates))
    return indicators
