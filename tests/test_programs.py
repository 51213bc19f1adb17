"""The benchmarks of the exact probabilistic languages, each with default settings, against its exact answer."""

import json
import re

import numpy as np
import pytest

import ppl

#: The reference for the switchpoint has rounding errors of its own, in the sixth digit of its sd.
ALLOWED = {"switchpoint": 1e-5}


def test_every_program_is_exact_and_matches_its_reference(reference):
    folders = sorted(path.parent for path in (reference / "programs").glob("*/model.ppl"))
    assert folders
    for folder in folders:
        post = ppl.load(folder / "model.ppl").given(json.loads((folder / "data.json").read_text())).infer()
        assert post.exact and post.warnings == [], folder.name
        allowed = ALLOWED.get(folder.name, 1e-10)
        for cell, (mean, sd) in json.loads((folder / "reference.json").read_text()).items():
            name = cell.partition("[")[0]
            position = tuple(int(number) - 1 for number in re.findall(r"\d+", cell.removeprefix(name)))  # from 1
            assert np.asarray(post[name].mean)[position] == pytest.approx(mean, rel=allowed), folder.name
            if mean != 0:  # the reference has a placeholder for the sd of a sure 0
                assert np.asarray(post[name].sd)[position] == pytest.approx(sd, rel=allowed), folder.name
