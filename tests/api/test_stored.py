"""Files that a release wrote still mean the same. A release adds a folder to `stored/`, and no folder ever changes."""

import json
import pickle

import numpy as np
import pytest
import sample_posteriors
from conftest import ROOT

import ppl

STORED = ROOT / "tests" / "stored"
FILES = sorted(STORED.glob("*/*.ppl"))


@pytest.mark.parametrize("path", FILES, ids=lambda path: f"{path.parent.name}/{path.stem}")
def test_a_stored_model_has_the_evidence_that_it_had_when_saved(path):
    expected = json.loads((path.parent / "log_evidence.json").read_text("utf-8"))
    assert ppl.load(path).log_evidence() == pytest.approx(expected[path.stem], rel=1e-9)


def pickles(kind):
    paths = sorted(STORED.glob(f"*/{kind}_*.pickle"))
    return pytest.mark.parametrize("path", paths, ids=lambda path: f"{path.parent.name}/{path.stem}")


def opened(path):
    """The pickled value, and the answers that it gave when it was stored."""
    answers = json.loads((path.parent / "pickles.json").read_text("utf-8"))
    return pickle.loads(path.read_bytes()), answers[path.stem]


@pickles("model")
def test_a_pickled_model_has_the_evidence_that_it_had(path):
    model, expected = opened(path)
    assert model.log_evidence() == pytest.approx(expected["log_evidence"], rel=1e-9)


@pickles("fit")
def test_a_pickled_fit_has_its_values_and_its_model(path, tmp_path):
    fit, expected = opened(path)
    assert fit.params.keys() == expected["params"].keys()
    for name in fit.params:
        np.testing.assert_array_equal(fit.params[name], expected["params"][name])
        np.testing.assert_array_equal(fit.standard_errors[name], expected["standard_errors"][name])
        assert name in fit.summary()
    assert fit.bic == pytest.approx(expected["bic"])
    assert fit.model.log_evidence() == pytest.approx(expected["log_likelihood"], rel=1e-9)
    fit.save(tmp_path / "fitted.ppl")
    assert "param" in str(ppl.load(tmp_path / "fitted.ppl"))


@pickles("filter")
def test_a_pickled_filter_goes_on_from_its_step(path):
    stream, expected = opened(path)
    assert stream.step == expected["step"]
    assert stream.log_evidence == expected["log_evidence"]
    assert stream["z"].mean == pytest.approx(expected["mean"])
    later = stream.update(x=3.4)
    assert later.log_evidence == pytest.approx(expected["next_log_evidence"], rel=1e-9)
    assert later["z"].mean == pytest.approx(expected["next_mean"], rel=1e-9)


@pytest.mark.parametrize(
    "path", sorted(STORED.glob("*/posterior_*.npz")), ids=lambda path: f"{path.parent.name}/{path.stem}"
)
def test_a_saved_posterior_has_the_answer_that_it_had(path):
    headlines = json.loads((path.parent / "posteriors.json").read_text("utf-8"))
    expected = headlines[path.stem.removeprefix("posterior_")]
    headline = sample_posteriors.headline(ppl.load_posterior(path))
    assert headline["method"] == expected["method"]
    assert headline["coords"] == expected["coords"]
    for name, numbers in expected["numbers"].items():
        assert headline["numbers"][name] == pytest.approx(numbers, rel=1e-9, nan_ok=True)


@pytest.mark.parametrize("path", sorted(STORED.glob("*/results.pickle")), ids=lambda path: path.parent.name)
def test_pickled_results_hold_what_they_held(path):
    results = pickle.loads(path.read_bytes())
    assert results["posterior"]["sky"].prob("rain") == results["marginal"].prob("rain") == pytest.approx(0.24 / 0.31)
    assert results["joint"].prob("rain", 1) == pytest.approx(0.24)
    assert results["moments"].mean == pytest.approx([9.5 / 10.25, 19 / 10.25])
    assert results["mode"] == {"sky": "rain"}
    assert results["mode"].log_prob == pytest.approx(np.log(0.24))
    assert results["draws"].to_frame()["wet"].tolist() == [1, 1, 1]
