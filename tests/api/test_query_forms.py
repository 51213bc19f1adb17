"""Queries that are tables, interventions, variances and arithmetic, against sums over the whole joint."""

import itertools
import json
import pickle

import numpy as np
import pytest
from scipy import stats

import ppl
from ppl.cli import main

TEXT = """
R ~ Ber(.2)
S | R ~ Table(R) { 0: .4; 1: .01 }
G | S, R ~ Table(S, R) { 0, 0: 0; 0, 1: .8; 1, 0: .9; 1, 1: .99 }
W: {"sun", "cloud", "storm"} | R = 0 ~ Cat([.7, .3, 0])
W | R = 1 ~ Cat([0, .6, .4])
n = R + S + G
"""
WEATHER = ["sun", "cloud", "storm"]


def joint(sprinkler=None):
    """Its axes are R, S, G and W. The sprinkler may be set."""
    rain = np.array([0.8, 0.2])
    on = np.array([0.4, 0.01]) if sprinkler is None else np.full(2, sprinkler)
    wet = np.array([[0, 0.9], [0.8, 0.99]])
    weather = np.array([[0.7, 0.3, 0], [0, 0.6, 0.4]])
    return np.einsum("r,rs,rsg,rw->rsgw", rain, np.stack([1 - on, on], -1), np.stack([1 - wet, wet], -1), weather)


def rows(table):
    return table / table.sum(axis=-1, keepdims=True)


@pytest.fixture(scope="module")
def lawn():
    return ppl.model(TEXT)


@pytest.mark.parametrize("text", ["p(G = 1 | R = 1)", "Pr(G | R)", "E[G | R = 1]", "𝔼[G ∣ R]", "P[G = 1 | R = 1]"])
def test_every_spelling_is_one_number(lawn, text):
    assert lawn.query(text) == pytest.approx(0.8019)


def test_a_variable_with_labels_gives_a_table(lawn):
    table = lawn.query("P(W | G = 1)")
    assert table.labels == WEATHER
    assert table.probs == pytest.approx(rows(joint()[:, :, 1].sum((0, 1))))
    assert table.prob("storm") == table.probs[2]
    assert list(table.to_frame()["W"]) == WEATHER


def test_a_variable_after_the_bar_gives_a_row_for_each_label(lawn):
    table = lawn.query("P(G | W)")
    assert table.labels == [WEATHER, [0, 1]]
    assert table.probs == pytest.approx(rows(joint().sum((0, 1)).T))
    assert lawn.query("P(G = 1 | W)").probs == pytest.approx(table.probs[:, 1])
    assert "G = 1" in str(table) == str(pickle.loads(pickle.dumps(table)))


def test_events_may_stand_beside_variables(lawn):
    expected = joint().sum(0)[1] / joint().sum((0, 1, 3))[:, None]
    assert lawn.query("P(W, S = 1 | G)").probs == pytest.approx(expected)


def test_an_underscore_asks_for_the_table_of_a_binary_variable(lawn):
    assert lawn.query("P(R = _ | G = _)").probs == pytest.approx(rows(joint().sum((1, 3)).T))


def test_an_impossible_row_is_nan(lawn):
    probs = lawn.query("P(G = 1 | R, W)").probs
    assert np.isnan(probs).tolist() == [[False, False, True], [True, False, False]]
    with pytest.raises(ppl.ImpossibleEvidence):
        lawn.query("P(G = 1 | W, R = 0, R = 1)")


def test_do_cuts_a_variable_off(lawn):
    set_on = joint(sprinkler=1)
    assert lawn.query("P(R = 1 | do(S = 1), G = 1)") == pytest.approx(rows(set_on[:, :, 1].sum((1, 2)))[1])
    assert lawn.query("P(G = 1 | do(S))").probs == pytest.approx([joint(s)[:, :, 1].sum() for s in (0, 1)])
    assert lawn.query("P(G | do(S = 1)) - P(G | do(S = 0))") == pytest.approx(0.918 - 0.16)
    assert lawn.query("P(n | do(S), R)").probs[1, 0] == pytest.approx([0, 0.1, 0.9, 0])


def test_do_sets_cells_and_real_numbers():
    chain = ppl.model("x[0] ~ N(0, 1); x[t] ~ N(2 * x[t-1], 1); plate t in 3")
    assert chain.query("E[x[2] | do(x[1] = -1/2)]") == pytest.approx(-1)
    assert chain.query("E[x[0] | do(x[1] = 5)]") == pytest.approx(0)
    assert chain.query("Var(x[2] | do(x[0] = 5))") == pytest.approx(5)


def test_arithmetic(lawn):
    assert lawn.query("log(P(R | G) / P(not R | G))") == pytest.approx(np.log(0.16038 / 0.288))
    assert lawn.query("E[n^2] - E[n]^2") == pytest.approx(lawn.query("Var(n)"))


def test_a_variance_is_exact_and_keeps_its_digits(lawn):
    values = np.array([sum(cell) for cell in itertools.product((0, 1), repeat=3)])
    weights = joint().sum(3).ravel()
    assert lawn.query("Var(n)") == pytest.approx(weights @ values**2 - (weights @ values) ** 2)
    far = ppl.model("z ~ Ber(.2); x | z = c ~ N(1e9 + 2 * c, 1)")
    assert far.query("Var(x)") == pytest.approx(1 + 4 * 0.16, rel=1e-6)
    coin = ppl.model("p ~ Beta(.5, .5); y[i] ~ Ber(p)").given(y=[1, 0, 1])
    assert coin.query("Var(p | y)") == pytest.approx(stats.beta(2.5, 1.5).var())


def test_each_case_has_its_own_table_and_variance(lawn):
    cases = lawn.cases({"G": [0, 1]})
    assert cases.query("P(W | S)").probs == pytest.approx(rows(joint().sum(0).swapaxes(0, 1)))
    rain = rows(joint().sum((1, 3)).T)[:, 1]
    assert cases.query("Var(R)") == pytest.approx(rain * (1 - rain))


def test_a_row_that_a_case_rules_out_is_empty_and_no_fault(lawn):
    probs = lawn.cases({"G": [0, 1]}).query("P(R = 1 | G = _)").probs
    assert np.isnan(probs).tolist() == [[False, True], [True, False]]


def test_an_observed_count_after_the_bar_stands_for_its_value():
    births = ppl.model("p ~ Beta(1, 1); y ~ Bin(980, p); observe y = 437")
    assert births.query("E[p | y]") == pytest.approx(438 / 982)


def test_a_condition_that_repeats_part_of_the_data_is_doubted():
    coin = ppl.model("p ~ Beta(1, 1); x[i] ~ Ber(p)").given(x=[1, 1])
    with pytest.warns(ppl.ModelWarning, match="given all the data for `x`"):
        assert coin.query("E[p | x[0] = 1]") == pytest.approx(3 / 4)
    assert coin.query("E[p | x[0] = 1, x[1] = 1]") == pytest.approx(3 / 4)


def test_what_is_observed_already_is_pointed_out():
    coin = ppl.model("p ~ Beta(1, 1); y ~ Ber(p); observe y = 0")
    with pytest.raises(ppl.ImpossibleEvidence, match="observed to be 0"):
        coin.query("E[p | y]")
    with pytest.warns(ppl.ModelWarning, match="for its likelihood"):
        assert coin.query("P(y = 0 | p = .5)") == 1


def test_a_partly_observed_array_after_the_bar_is_refused():
    coin = ppl.model("p ~ Beta(2, 2); x[i] ~ Ber(p)").given(x=[1, 1, None])
    with pytest.raises(ppl.ModelError, match="not wholly observed"):
        coin.query("E[p | x]")
    assert coin.query("E[p | x = 1]") == pytest.approx(5 / 7)


def test_the_working_of_a_query_has_its_conditions(lawn, tmp_path, capsys):
    path = tmp_path / "coin.ppl"
    path.write_text("p ~ Beta(2, 2); x ~ Bin(10, p); query E[p | x = 7]")
    main(["explain", str(path), "--steps"])
    assert "Beta(9, 5)" in capsys.readouterr().out
    working = lawn.explain("P(R = 1 | do(S = 1), G)", steps=True).steps
    tables = [block for block in working.sections[-1]["blocks"] if block["kind"] == "table"]
    assert np.ravel(tables[-1]["values"]) == pytest.approx(rows(joint(sprinkler=1)[:, :, 1].sum((1, 2))))


def test_a_posterior_answers_as_its_model_does(lawn):
    wet = lawn.given(G=1)
    post = wet.infer("R")
    assert post.query("P(W | S)").probs == pytest.approx(wet.query("P(W | S)").probs)
    assert post.query("Var(n) / E[R]") == pytest.approx(wet.query("Var(n) / E[R]"))
    with pytest.raises(ppl.Unsupported, match="cannot be intervened on"):
        post.query("P(R | do(S = 1))")


def test_a_sampled_table_is_near_the_exact_one(lawn):
    with pytest.warns(ppl.ModelWarning, match="is estimated by"):
        table = lawn.query("P(W | G = 1)", method="importance", draws=20_000, seed=0)
    assert table.probs == pytest.approx(lawn.query("P(W | G = 1)").probs, abs=4 * 0.5 / np.sqrt(5000))


def test_the_users_own_names_win():
    own = ppl.model("def p(a) = a + 1; E[i] ~ Ber(.25); plate i in 2; query p(E[0]), E[1]")
    assert own.infer("p(E[0])")["p(E[0])"].mean == pytest.approx(1.25)
    assert own.infer("E[1]")["E[1]"].prob(1) == pytest.approx(0.25)
    assert own.query("E(p(a=E[0]))") == pytest.approx(1.25)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("R * P(G)", "`R` is random"),
        ("2 * P(W)", "this is a table"),
        ("P(E(R) > 0)", "inside another"),
        ("P(R and not R) / 0", "no value"),
        ("P(G | do(S > 0))", "sets names and cells"),
        ("P(G | do(S = R))", "fixed value"),
        ("P(G | do(S = 0, S = 1))", "set twice"),
        ("P(x)", "too many values"),
        ("P(R | x)", "not wholly observed"),
        ("Var(R, S)", "one expression"),
    ],
)
def test_refusals(text, message):
    with pytest.raises(ppl.ModelError, match=message):
        ppl.model(TEXT + "x ~ N(R, 1)").query(text)


def test_a_vast_table_is_refused_at_once():
    with pytest.raises(ppl.TooLarge, match="10,000 rows"):
        ppl.model("a ~ DiscreteUniform(100); b ~ DiscreteUniform(100)").query("P(a < b | a, b)")


def test_the_command_says_what_it_understood(tmp_path, capsys):
    path = tmp_path / "lawn.ppl"
    path.write_text(TEXT + "query P(R, S | G = 1), P(W | G), P(G | do(S = 1)) / P(G)")
    main(["run", str(path)])
    printed = capsys.readouterr().out
    assert "P(R = 1, S = 1 | G = 1) = 0.0044" in printed
    assert "P(W | G)\nG  W = sun" in printed
    assert "P(G = 1 | do(S = 1)) / P(G = 1) = 2.0474" in printed
    main(["run", str(path), "--json"])
    queries = json.loads(capsys.readouterr().out)["queries"]
    assert queries["P(W | G)"]["labels"] == [[0, 1], WEATHER]
    assert queries["P(R, S | G = 1)"] == pytest.approx(0.00198 / 0.44838)
