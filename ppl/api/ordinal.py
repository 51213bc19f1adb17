"""The variables whose labels a picture keeps in their order, where it would sort those of others."""

from __future__ import annotations

from collections.abc import Set

from ppl.api.edge_lists import is_learned
from ppl.api.state import State


def ordinal_variables(state: State) -> Set[str]:
    """Learning and fitting list the data's labels in the text, and name in an `unordered` line those with no order."""
    program = state.require_program()
    if state.fitted_to or is_learned(state.text.source.text):
        return program.graph.nodes.keys() - program.unordered.keys()
    return program.ordinal
