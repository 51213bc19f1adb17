"""What a fitted model owes to its rows, beside its parameters: their summaries, and the unknowns that they share."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from ppl.api.misreadings import observed_names
from ppl.api.old_or_new import mixtures
from ppl.api.plates import is_along, is_among
from ppl.api.saving import edited_text
from ppl.api.state import State
from ppl.api.summaries import frozen, is_no_normaliser, summaries_in, summaries_of
from ppl.elaborate.rows import may_reduce, spelt
from ppl.elaborate.text.outline import mentions
from ppl.ir import expr as ir
from ppl.ir.domain import Domain
from ppl.ir.graph import Node
from ppl.ir.layout import shown_domain
from ppl.ir.traversal import walk
from ppl.syntax import tree as t


def as_fitted(state: State) -> State:
    """A model that has just been fitted to its evidence, made ready for other rows."""
    if state.evidence is None:
        return state
    outcomes = observed_names(state) & {*state.evidence.values, *state.evidence.bounds}
    return _with_training_summaries(state._replace(fitted_to=frozenset(outcomes)))


def resting_on(state: State, names: Iterable[str]) -> set[str]:
    """Some names and all that read them, in their lines or in the potentials of their fields."""
    outline = state.text.outline
    fields = state.require_graph().fields
    reached = outline.descendants(names)
    while True:
        touched = [field for field in fields if reached & {*field.parents, *field.names}]
        more = {name for field in touched for name in field.names} - reached
        if not more:
            return reached
        reached |= outline.descendants(more)


def row_plates(state: State) -> list[Domain]:
    """The plates that count the rows of a fitted model's data: those of its outcomes that no parameter runs along."""
    graph = state.require_graph()
    parameters = [node for node in graph.nodes.values() if node.role == "param" or "`table" in node.name]
    plates = [plate for name in sorted(state.fitted_to) for plate in _plates_of(graph.nodes[name])]
    plates += [index.domain for event in state.require()[1].events for index in event.plates]
    return [plate for plate in plates if not any(is_along(node, [plate]) for node in parameters)]


def _plates_of(node: Node) -> list[Domain]:
    return [index.domain for index in node.shown_axes[: len(node.plates)]]


class Shared(NamedTuple):
    """The hidden variables of a fitted model that several of its rows have in common, in the order of the text."""

    #: Those that run along no plate of rows, as the `a` of `y[i] ~ Normal(a[g[i]], 1)`.
    off_rows: list[str]
    #: Those that run along some of them, as the `a` of `y[p, t] ~ Normal(a[p], 1)`.
    across_rows: list[str]


def shared_unknowns(state: State) -> Shared:
    program = state.require_program()
    graph = program.graph
    rows = row_plates(state)
    names: set[str] = set()
    for outcome in state.fitted_to:
        own_rows = [plate for plate in _plates_of(graph.nodes[outcome]) if is_among(plate, rows)]
        for name in graph.ancestors([outcome]) - state.fitted_to:
            node = graph.nodes[name]
            if node.role == "random" and not all(is_along(node, [plate]) for plate in own_rows):
                names.add(name)

    shared = Shared([], [])
    for node in (graph.nodes[name] for name in graph.variables if name in names):
        if not is_along(node, rows):
            shared.off_rows.append(node.name)
        elif _may_come_again(state, node):
            shared.across_rows.append(node.name)
    return shared


def _may_come_again(state: State, node: Node) -> bool:
    """Whether later data may be about the same cells. That is not so of a case, a step, or an unnamed row's class."""
    program = state.require_program()
    if any(index is program.graph.case or index.name in program.lagged for index in node.axes):
        return False
    return not node.discrete or any(not isinstance(plate.labels, range) for plate in _plates_of(node))


# Summaries


def _with_training_summaries(state: State) -> State:
    """A fitted model whose summaries of its rows and of their groups are frozen, unless they read a parameter."""
    state = _frozen(state, row_plates(state))
    nodes = state.require_graph().nodes
    groups = [plate for name in shared_unknowns(state).off_rows for plate in _plates_of(nodes[name])]
    groups += _keyed_groups(state)
    if groups:  # second, since a summary of the rows may have a value for each group
        state = _frozen(state, [*row_plates(state), *groups])
    return state


def _frozen(state: State, plates: Sequence[Domain]) -> State:
    return frozen(state, plates, lambda summary: not summary.reads_parameter, edited_text)


def _keyed_groups(state: State) -> list[Domain]:
    """The plates of inputs such as `data u[c] by county`, which a table of new rows gives for just its own groups."""
    nodes = state.require_graph().nodes
    outline = state.text.outline
    keyed = [name for name, line in outline.data.items() if len(line.keys) == 1 and line.keys[0] in outline.inputs]
    return [index.domain for name in keyed for index in nodes[name].shown_axes[:1]]


def unfrozen_summaries(state: State) -> list[str]:
    """A warning for each summary of a fitted model that new rows will change, since that may well be what is meant.

    One that reads a parameter may normalise whatever rows there are. So may a column's mean, if columns count as rows.
    """
    graph = state.require_graph()
    rows = row_plates(state)
    first_plates = []
    for name in state.fitted_to:
        first_plates += [plate for plate in _plates_of(graph.nodes[name]) if is_among(plate, rows)][:1]

    summaries = summaries_of(state, rows, is_no_normaliser)
    if not all(is_among(plate, first_plates) for plate in rows):
        summaries += summaries_of(state, first_plates, is_no_normaliser)
    advice = "to keep the value that it had in the fit, give that value as an input in its place"
    titles = [f"`{summary.part.span.text}`" for summary in summaries]
    titles += [f"the summary of all rows that `{name}` reads" for name in _with_random_summaries(state, rows)]
    warnings = [f"{title} is worked out again from any new rows; {advice}" for title in dict.fromkeys(titles)]
    for part in dict.fromkeys(map(spelt, _reads_of_other_rows(state, first_plates))):
        advice = "to count the old rows too, give them with the new ones, whose outcomes are left missing"
        warnings.append(f"`{part}` reads other rows, and is worked out again from any new rows alone; {advice}")
    return warnings + mixtures(state, rows)


def _reads_of_other_rows(state: State, plates: Sequence[Domain]) -> list[t.Expr]:
    """The parts such as `cumsum(u)` and `x[0]`, in which a row reads other rows."""
    outline = state.text.outline
    if not plates or not any(may_reduce(part) or _may_pick(state, part) for part in t.walk(*outline.statements)):
        return []
    rows = summaries_in(state, plates)
    names = [name for name in outline.lines if not name.startswith("`")]
    return [*[read.part for read in rows.cross_reads(names) if not read.is_normaliser], *rows.picks(names)]


def _may_pick(state: State, part: t.Node) -> bool:
    indexes = state.text.outline.indexes
    return isinstance(part, t.Subscript) and any(mentions(item).isdisjoint(indexes) for item in part.items)


def _with_random_summaries(state: State, rows: Sequence[Domain]) -> list[str]:
    """The variables behind the rows that reduce a covariate which had missing cells, and so had no one value."""
    graph = state.require_graph()
    covariates = resting_on(state, state.fitted_to) & set(graph.variables)

    def is_over_all_rows(part: ir.Expr) -> bool:
        if not isinstance(part, ir.Reduce) or not is_among(shown_domain(part.index), rows):
            return False
        return bool(part.names & covariates) and not any(is_among(shown_domain(index), rows) for index in part.free)

    behind_rows = graph.ancestors(name for name in state.fitted_to if is_along(graph.nodes[name], rows))
    nodes = [graph.nodes[name] for name in sorted(behind_rows & covariates)]
    return [node.name for node in nodes if any(map(is_over_all_rows, walk(node.expr)))]
