"""What `Fit.save` writes. Without its data, a fitted model must not forget what that said of the groups."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ppl.api import binding, questions
from ppl.api.saving import as_comment, can_hold_data, edited_text
from ppl.api.state import State, Text
from ppl.api.training import resting_on, shared_unknowns, unfrozen_summaries
from ppl.elaborate.text.lines import is_index
from ppl.elaborate.text.outline import mentions
from ppl.errors import Error, Unsupported, quoted
from ppl.formats.carried import Carrier
from ppl.infer.independence.blocks import independent_blocks
from ppl.infer.mixtures import JointMoments, Normals
from ppl.infer.options import EXACT
from ppl.ir.graph import Node, names_in
from ppl.syntax import printer
from ppl.syntax import tree as t


class ToSave(NamedTuple):
    state: State
    #: Whether the state's data is to be written.
    has_data: bool
    heading: str
    warnings: list[str]


def fit_to_save(fitted: State, bare: State, may_keep_data: bool) -> ToSave:
    """The `bare` model, which lacks the rows of the `fitted` one, with what those said of the unknowns that they share.

    That is written as their distributions if it can be. Otherwise the data stays, or else a warning says what is lost.
    """
    if fitted.program is None:
        return ToSave(bare, False, "", [])
    warnings = unfrozen_summaries(fitted)
    chosen = _with_shared_unknowns(fitted, bare, may_keep_data)
    cautions = as_comment("\n".join(f"Warning: {warning}." for warning in warnings)) if warnings else ""
    return chosen._replace(heading=chosen.heading + cautions, warnings=[*warnings, *chosen.warnings])


def _with_shared_unknowns(fitted: State, bare: State, may_keep_data: bool) -> ToSave:
    shared = shared_unknowns(fitted)
    outcomes = _given_outcomes(fitted, [*shared.off_rows, *shared.across_rows])
    if not outcomes:
        return ToSave(bare, False, "", [])

    names = quoted([*shared.off_rows, *shared.across_rows])
    text = None if shared.across_rows else _with_posteriors(fitted, bare.text, shared.off_rows, outcomes)
    if text is not None:
        heading = f"What the fit's data said of {names} is written in. Data for {quoted(outcomes)} takes its place."
        return ToSave(bare.changed(text=text).settled(), False, as_comment(heading), [])

    if shared.off_rows and may_keep_data and can_hold_data(fitted):
        kept = (
            f"the file holds the data too, since its text cannot otherwise say what that told of {names}; "
            "after loading it, use `infer().predict(...)` for new rows; to leave the data out, pass `data=False`"
        )
        return ToSave(fitted, True, "", [kept])

    lost = f"does not hold what the data said of {names}, and so predicts for the population and for no known group"
    advice = "to keep that, save the posterior, `fit.model.infer().save(...)`, or pickle the fit"
    return ToSave(bare, False, as_comment(f"This file {lost}."), [f"the file {lost}; {advice}"])


def new_case(fitted: State, bare: State, values: Mapping[str, Any]) -> State:
    """One more case of a fitted model, with some values. It shares the unknowns that the old cases shared."""
    unknowns = shared_unknowns(fitted).off_rows
    if not unknowns:
        new = binding.given(bare, None, values)
        binding.warn_of_change(bare, new)
        return new
    text = _with_posteriors(fitted, bare.text, unknowns, _given_outcomes(fitted, unknowns))
    if text is None:
        hint = "add the new case to the old, with its outcomes missing"
        raise Unsupported(f"a new case would lose what the old ones say of {quoted(unknowns)}", hint=hint)
    return binding.with_values(bare.changed(text=text).settled(), values)


def _given_outcomes(fitted: State, unknowns: Sequence[str]) -> list[str]:
    """The names that were given the evidence on some unknowns: variables, and the inputs of `observe` lines."""
    outline = fitted.text.outline
    informing = fitted.fitted_to & resting_on(fitted, unknowns)
    names = set(informing)
    for line in outline.of_kind(t.Observe):
        if mentions(line) & informing:
            names |= mentions(*line.events) & outline.inputs.keys()
    return sorted(name for name in names if any(key.partition("[")[0] == name for key in fitted.given_keys))


def _with_posteriors(fitted: State, text: Text, unknowns: Sequence[str], outcomes: Sequence[str]) -> Text | None:
    """The text in which some unknowns have their posteriors, or None if it cannot say those exactly."""
    graph = fitted.require_graph()
    parents_first = [name for step in graph.steps for name in names_in(step) if name in unknowns]
    lines = {name: _only_line(text, graph.nodes[name]) for name in parents_first}
    plain_lines = {name: line for name, line in lines.items() if line is not None}
    if len(plain_lines) < len(lines) or text.outline.written.keys() & outcomes:
        return None
    try:
        new_lines = _posterior_lines(fitted, plain_lines, outcomes)
    except Error:  # the model is too large, or has no exact answer
        return None
    if new_lines is None:
        return None
    by_identity = {id(line): new_lines[name] for name, line in plain_lines.items()}
    return edited_text(text, [by_identity.get(id(line), [line]) for line in text.statements])


def _only_line(text: Text, node: Node) -> t.Definition | None:
    """The line that draws all the cells of a variable, with an index for each plate and no variables of its own."""
    lines = [line for line in text.statements if isinstance(line, t.Definition) and line.target.name == node.name]
    if len(lines) != 1 or any(name.startswith(f"{node.name}.") for name in text.outline.lines):
        return None
    (line,) = lines
    subscripts = line.target.subscripts
    has_each_plate = len(subscripts) == len(node.plates) and all(map(is_index, subscripts))
    calls_a_def = isinstance(line.value, t.Call) and line.value.function in text.outline.functions
    return line if has_each_plate and line.where is None and not calls_a_def else None


def _posterior_lines(
    fitted: State, lines: Mapping[str, t.Definition], outcomes: Sequence[str]
) -> dict[str, list[t.Statement]] | None:
    """New lines for unknowns on the same plates, whose groups are independent given the data."""
    nodes = [fitted.require_graph().nodes[name] for name in lines]
    if not _groups_are_independent(fitted, nodes):
        return None
    posterior = questions.infer(fitted, list(lines), EXACT)
    carriers = {node.name: Carrier(lines[node.name], node, outcomes) for node in nodes}
    first = nodes[0]
    if len(nodes) == 1 and first.domain is not None:
        return {first.name: carriers[first.name].finite(posterior[first.name].probs)}
    if not all(isinstance(posterior[name], Normals) for name in lines):
        return None
    if len(nodes) == 1 and not first.event_rank:
        marginal = posterior[first.name]
        return {first.name: carriers[first.name].normal(marginal.mean, marginal.sd, {})}

    subscripts = lines[first.name].target.subscripts
    if len(subscripts) > 1 or (len(nodes) > 1 and any(node.event_rank for node in nodes)):
        return None
    cell = f"[{printer.show(subscripts[0])}]" if subscripts else ""
    joint = posterior.joint(*[printer.show_name(name) + cell for name in lines])
    assert isinstance(joint, JointMoments)
    if first.event_rank:
        return {first.name: carriers[first.name].multivariate_normal(joint.mean, joint.cov)}
    return _by_chain_rule(carriers, joint)


def _groups_are_independent(fitted: State, nodes: Sequence[Node]) -> bool:
    """Whether some unknowns have the same plates, and the data ties no two cells of those together."""
    plates = {tuple(id(index.domain) for index in node.plates) for node in nodes}
    if len(plates) > 1:
        return False
    blocks = independent_blocks(fitted.problem())
    count = int(np.prod([index.size for index in nodes[0].plates]))
    by_group = np.hstack([blocks[node.name].reshape(count, -1) for node in nodes])
    groups = np.broadcast_to(np.arange(count)[:, None], by_group.shape)
    pairs = np.unique(np.stack([by_group.ravel(), groups.ravel()]), axis=1)
    return pairs.shape[1] == len(np.unique(by_group))


def _by_chain_rule(carriers: Mapping[str, Carrier], joint: JointMoments) -> dict[str, list[t.Statement]]:
    """Each unknown of a group given those before it, by regression on them."""
    names = list(carriers)
    lines = {}
    for n, name in enumerate(names):
        with_earlier = joint.cov[..., :n, n]
        slopes = np.linalg.solve(joint.cov[..., :n, :n], with_earlier[..., None])[..., 0]
        variance = joint.cov[..., n, n] - np.sum(slopes * with_earlier, axis=-1)
        by_name = {other: slopes[..., m] for m, other in enumerate(names[:n])}
        lines[name] = carriers[name].normal(joint.mean[..., n], np.sqrt(variance), by_name)
    return lines
