"""Joints as text, as HTML and as data frames."""

import pickle

import numpy as np
import pytest

import ppl

approx = pytest.approx
WEATHER = ppl.model('sky: {"<b>sun", "rain"} ~ Bernoulli(0.25); prob ~ Bernoulli(if sky == "rain" then 0.8 else 0.1)')
PAIR = ppl.model('plate j in {"A", "B"}; m ~ Normal(1, 2); x[j] ~ Normal(m, 1)')


def test_a_table_prints_with_its_labels():
    joint = WEATHER.infer().joint("sky", "prob")
    rows = [line.split() for line in repr(pickle.loads(pickle.dumps(joint))).splitlines()]
    assert rows[:2] == [["sky", "prob", "prob"], ["<b>sun", "0", "0.6750"]]
    assert rows[4] == ["rain", "1", "0.2000"]
    assert "&lt;b&gt;sun" in joint._repr_html_() and "<b>" not in joint._repr_html_()


def test_a_long_table_is_cut_short():
    chain = ppl.model("plate t in 101; z[0] ~ Bernoulli(0.5); z[t] ~ Bernoulli(0.2 + 0.5 * z[t-1])")
    joint = chain.infer().joint("z[t-1]", "z[t]")
    lines = repr(joint).splitlines()
    assert lines[1].split() == ["1", "0", "0", "0.4000"]
    assert len(lines) == 62 and "340 more" in lines[-1] and "340 more" in joint._repr_html_()


def test_moments_print_with_their_labels():
    lines = repr(PAIR.infer().joint("m", "2 * x")).splitlines()
    assert lines[2].split()[-6:] == ['x)["A"]', "2", "4.4721", "8", "20", "16"]


def test_frames():
    pytest.importorskip("pandas")
    frame = WEATHER.cases({"prob": [1, np.nan]}).infer().joint("sky", "prob").to_frame()
    assert list(frame.columns) == ["case", "sky", "prob'", "prob"]
    assert frame.iloc[3].tolist() == [0, "rain", 1, approx(0.2 / 0.275)]

    frame = PAIR.infer().joint("m", "x[j]").to_frame()
    assert list(frame.columns) == ["j", "variable", "mean", "sd", "cov m", "cov x[j]"]
    assert frame.iloc[3].tolist() == ["B", "x[j]", approx(1), approx(np.sqrt(5)), approx(4), approx(5)]

    frame = PAIR.infer()["x"].to_frame()
    assert frame.iloc[1].tolist() == ["x", "B", approx(1), approx(np.sqrt(5))]
