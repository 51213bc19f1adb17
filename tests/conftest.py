import os
from pathlib import Path

import pytest

from ppl.infer import planner, sweeps
from ppl.lower import anchors, split

ROOT = Path(__file__).parent.parent


@pytest.fixture(scope="session")
def reference():
    folder = Path(os.environ.get("PPL_REFERENCE_DATA", ROOT.parent / "shared" / "data"))
    if not folder.is_dir():
        pytest.skip("no reference data: set PPL_REFERENCE_DATA to its folder")
    return folder


def force(monkeypatch, strategy):
    """Make small models take the paths that large ones do, and one strategy only."""
    monkeypatch.setattr(split, "WIDEST_UNSPLIT", 2)
    monkeypatch.setattr(anchors, "SHORTEST_ANCHORED", 2)
    monkeypatch.setattr(sweeps, "TILE", 1 << 8)

    def plan(graph, evidence, goal, memory):
        found = planner._attempt(graph, evidence, goal, strategy)
        if isinstance(found, Exception):
            raise found
        return found

    monkeypatch.setattr("ppl.infer.queries.plan", plan)
