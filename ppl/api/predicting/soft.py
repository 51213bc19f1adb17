"""A def whose factor is a soft constraint gives its variable no distribution, and so nothing to draw afresh."""

from __future__ import annotations

from collections.abc import Collection

from ppl.errors import Unsupported
from ppl.infer.problem import Problem


def refuse_to_redraw(problem: Problem, fresh: Collection[str], wanted: Collection[str]) -> None:
    """Refuse a prediction of the `wanted` names that needs new cells of such a variable, if it is among the `fresh`."""
    needed = problem.graph.ancestors(wanted)
    for event in problem.evidence.events:
        if event.owner in needed and event.owner in fresh:
            message = f"`{event.owner}` cannot be drawn afresh, since its def's density is not known to integrate to 1"
            hint = "for one number, add the normalising constant to this factor; draw an array from its parts in turn"
            raise Unsupported(message, event.span, hint)
