"""Refusals of data and interventions that would be read otherwise than they were meant, and one such warning."""

from __future__ import annotations

from collections.abc import Collection, Iterable

from ppl.api.state import State
from ppl.elaborate.binding.evidence import withdrawal
from ppl.elaborate.binding.given import owner
from ppl.elaborate.text.outline import mentions
from ppl.errors import DataError, ModelError, quoted, warn
from ppl.syntax import tree as t


def refuse_to_set_observed_inputs(state: State, keys: Iterable[str]) -> None:
    """Outcomes that were observed under an input's old values say nothing of its new ones."""
    names = state.text.outline
    with_defaults = {name for name, line in names.data.items() if line.value is not None}
    inputs = (with_defaults | _bound(state)) & names.inputs.keys()
    from_inputs_alone = names.descendants(inputs) - names.descendants([*names.random, *names.params])

    for name in sorted({owner(names, key) for key in keys} & from_inputs_alone):
        observed = observed_names(state)
        effects = sorted((names.descendants([name]) & observed) - {name})
        if not effects:
            continue
        hint = f"to ask what setting it would do, first drop the observations: {withdrawal(sorted(observed))}"
        if name in names.inputs:
            hint += f"; to learn from them first, use `infer().predict({name}=...)` or `fit().predict({name}=...)`"
            hint += f"; to correct the data, use `given({name}=...)`"
        message = f"`{name}` cannot be set by `do`, since {quoted(effects)} was observed under its present value"
        raise ModelError(message, names.inputs.get(name) or names.defined[name], hint)


def refuse_to_give_set_inputs(state: State, keys: Collection[str]) -> None:
    """Data for an input that `do` has set would undo the intervention."""
    if not state.set_inputs:
        return
    names = state.text.outline
    both = state.set_inputs.intersection(keys) & names.inputs.keys()
    if both:
        name = min(both)
        hint = f"to keep the intervention, leave `{name}` out of the data; to undo it, first call `do({name}=None)`"
        raise ModelError(f"`{name}` is set by `do`, so it cannot also be given", names.inputs[name], hint)


def refuse_unobserved_table(state: State) -> None:
    """A table that observes nothing, and has columns to spare, probably has the outcome under another heading."""
    if not state.left_out:
        return
    names = state.text.outline
    if observed_names(state) or any(owner(names, key) in names.lines for key in state.values):
        return
    random = set(names.random)
    causes = {name for name in random if names.descendants([name]) & random != {name}}
    if not causes:  # with nothing to learn, the table can only be rows to predict
        return

    outcomes = [name for name in names.random if name not in causes]
    outcome = (outcomes or names.random)[-1]
    column = state.left_out[-1]
    message = f"nothing is observed: the table gives no variable, and the model has no {quoted(state.left_out)}"
    hint = (
        f"if a column such as `{column}` holds `{outcome}`, rename one of them; "
        f"to ask with nothing observed, say so: {withdrawal([outcome])}"
    )
    raise DataError(message, names.defined[outcome], hint)


def warn_of_unshared_priors(state: State) -> None:
    """A continuous unknown with no parents was probably meant to be one for all the cases."""
    if state.program is None or state.evidence is None or state.cases is None:
        return
    graph = state.program.graph
    for name in graph.visible:
        node = graph.nodes[name]
        if name in state.evidence.values or name in state.cases.columns:
            continue
        is_continuous = node.role == "random" and not node.discrete and not node.field
        if is_continuous and graph.case in node.axes and graph.is_constant(node.expr):
            advice = f'to have one for all, pass `shared=["{name}"]`'
            warn([f"each case has its own `{name}`, which is never observed; {advice}"])


def _bound(state: State) -> set[str]:
    """The names that have data, from the text or from `given`."""
    names = state.text.outline
    values = {**names.written, **state.values}
    return {owner(names, key) for key, value in values.items() if value is not None}


def observed_names(state: State) -> set[str]:
    """The variables that data or an `observe` line says something of."""
    names = state.text.outline
    bound = _bound(state)
    withdrawn = {key for key, value in state.values.items() if value is None}
    in_text: set[str] = set()
    for line in names.of_kind(t.Observe):
        in_text |= mentions(*line.events)
    observed = (bound | (in_text - withdrawn)) & names.descendants(names.random)

    evidence = state.evidence
    if evidence is None:
        return observed
    # Data whose cells are all missing, or have all been withdrawn, observes nothing.
    constrained = set(evidence.bounds)
    for event in evidence.events:
        constrained |= event.expr.names
    emptied = {owner(names, key) for key in withdrawn} - constrained
    blank = ((bound - in_text) | emptied) - evidence.values.keys()
    return observed - blank
