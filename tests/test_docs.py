"""The code in the README and the manual runs."""

import re

import pytest
from conftest import ROOT

import ppl


@pytest.mark.parametrize(
    "path", [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))], ids=lambda path: path.name
)
def test_code_runs_and_links_lead_somewhere(path, monkeypatch):
    monkeypatch.chdir(ROOT)
    text, names = path.read_text("utf-8"), {}
    for language, code in re.findall(r"^```(\w*)\n(.*?)^```", text, re.S | re.M):
        if language == "python":
            exec(code, names)
        elif language == "ppl":
            ppl.model(code)
    assert all((path.parent / link).exists() for link in re.findall(r"\]\(([\w/]+\.md)", text))
