"""`ppl run --save`, and `ppl predict`."""

import numpy as np
import pandas as pd
import pytest
from cli import test_cli

import ppl
from ppl.cli import answers, predicting, questions

approx, run = pytest.approx, test_cli.run
pytestmark = pytest.mark.usefixtures("files")

FILES = {
    "slope.ppl": "b ~ Normal(0, 1)\ny[i] ~ Normal(b * x[i], 1)\n",
    "line.ppl": "param a\nparam b\ny[i] ~ Normal(a + b * x[i], 1)\n",
    "points.csv": "x,y\n0,1\n1,3\n2,5\n",
    "new.csv": "x,remark\n10,far\n-1,near\n",
    "held_out.csv": "x,y\n10,20\n-1,0\n",
    "groups.ppl": "a[c] ~ Normal(0, 1)\ny[i] ~ Normal(a[county[i]], 1)\n",
    "homes.csv": "county,y\nAitkin,2\nBecker,-4\n",
    "towns.csv": "county\nBecker\nCook\n",
    "net.ppl": "rain ~ Table()\ngrass ~ Table(rain)\n",
    "days.csv": "rain,grass\nyes,wet\nyes,wet\nyes,dry\nno,dry\nno,dry\nno,dry\nno,wet\n",
    "lawns.csv": "grass\nwet\ndry\n",
    "walk.ppl": "param drift\nx[0] ~ Normal(0, 1)\nx[t] ~ Normal(x[t-1] + drift, 1)\n",
    "walk.csv": "x\n0\n1\n4\n",
}
SLOPE = 13 / 6  # the posterior's mean: the sum of x * y, over 1 and the sum of x * x


@pytest.fixture
def files(tmp_path):
    for name, text in FILES.items():
        (tmp_path / name).write_text(text)


def means(report, name="y"):
    return report["variables"][name]["mean"]


def test_saving_changes_nothing_that_run_prints(run):
    for asked in ("", "--query 'P(b > 2)' --seed 0"):
        line = f"run slope.ppl --data points.csv {asked}"
        assert run(f"{line} --save post.npz") == run(line)
        assert ppl.load_posterior("post.npz")["b"].mean == approx(SLOPE)


def test_a_saved_posterior_predicts(run):
    run("run slope.ppl --data points.csv --save post.npz")
    report = run("predict post.npz --data new.csv --json")
    assert means(report) == approx([10 * SLOPE, -SLOPE])
    assert report["variables"]["y"]["sd"] == approx(np.sqrt([1 + 100 / 6, 1 + 1 / 6]))
    assert "remark" in run.errors
    assert means(run("predict post.npz y --given x=[3] --json")) == approx([3 * SLOPE])
    assert means(run("predict post.npz --json")) == approx([0, SLOPE, 2 * SLOPE])
    assert run("predict post.npz --data new.csv --query 'E(y[1])' --json")["queries"] == {"E(y[1])": approx(-SLOPE)}


def test_a_sampled_prediction_is_pythons_and_can_be_saved(run):
    run("run slope.ppl --data points.csv --method importance --draws 200 --save post.npz")
    report = run("predict post.npz --data new.csv --seed 3 --save new.npz --json")
    expected = ppl.load_posterior("post.npz").predict(x=[10, -1], seed=3)["y"]
    assert means(report) == expected.mean.tolist()
    np.testing.assert_array_equal(ppl.load_posterior("new.npz")["y"].draws, expected.draws)
    run("predict new.npz", status=2)
    assert "holds a prediction already" in run.errors


def test_an_unseen_label_needs_its_flag(run):
    run("run groups.ppl --data homes.csv --save post.npz")
    run("predict post.npz --data towns.csv", status=2)
    assert "--new-labels c" in run.errors
    assert means(run("predict post.npz y --data towns.csv --new-labels c --json")) == approx([-2, 0])


def test_a_variable_may_have_an_options_name(run):
    run("run m.ppl --given steps=10 --given y=7 --save post.npz", m_ppl="p ~ Beta(1, 1); y ~ Binomial(steps, p)")
    assert run("predict post.npz y --given steps=30 --query 'E(y)' --json")["queries"]["E(y)"] == approx(20)


@pytest.mark.parametrize("new", ["new.csv", "held_out.csv"])
@pytest.mark.parametrize("with_data", [False, True])
def test_a_fitted_model_predicts_as_its_fit_did(run, new, with_data):
    fit = ppl.load("line.ppl").given(ppl.read_table("points.csv")).fit()
    fit.save("fitted.ppl", data=with_data)
    report = run(f"predict fitted.ppl --data {new} --json")
    expected = fit.predict(ppl.read_table(new))
    assert list(report["variables"]) == list(expected)
    assert means(report) == approx([21, -1])
    assert report["log_evidence"] == approx(expected.log_evidence)


@pytest.mark.parametrize("rows", ["county\nBecker\nCook\n", "county,y\nBecker,50\nCook,50\n"])
def test_a_fitted_model_keeps_its_groups(run, rows):
    model = "param m\na[c] ~ Normal(m, 1)\nlevel[i] = a[county[i]]\ny[i] ~ Normal(level[i], 1)\n"
    run("fit mixed.ppl --data homes.csv -o fitted.ppl", mixed_ppl=model)
    report = run("predict fitted.ppl --data rows.csv --new-labels c --json", rows_csv=rows)
    assert means(report) == means(report, "level") == approx([-2.5, -1], abs=1e-5)
    report = run("predict fitted.ppl y --data homes.csv --json")
    assert means(report) == approx([0.5, -2.5], abs=1e-5)


def test_a_fitted_model_demands_only_the_inputs_that_it_reads(run):
    model = "param r: positive\nT[i] ~ Exponential(r * x[i])\nobserve T[i] > seen[i] where alive[i]\n"
    run("fit life.ppl --data old.csv -o fitted.ppl", life_ppl=model, old_csv="x,T,seen,alive\n1,2,2,0\n1,,3,1\n")
    assert means(run("predict fitted.ppl --given x=[1,2] --json"), "T") == approx([5, 2.5], rel=1e-5)
    run("predict fitted.ppl --given seen=[1,2]", status=2)
    assert "`x` is not defined" in run.errors


def test_each_row_has_its_own_hidden_variable_in_a_model_of_one_case(run):
    model = "z ~ Bernoulli(0.5)\ny ~ Normal(x * z, 1)\n"
    z = run("predict m.ppl z --data rows.csv --json", m_ppl=model, rows_csv="x,y\n0,1\n2,0\n")["variables"]["z"]
    assert np.array(z["probs"])[:, 1] == approx([0.5, 1 / (1 + np.exp(2))])


def test_a_model_that_has_only_priors_says_so(run):
    assert means(run("predict slope.ppl --data new.csv --json")) == [0, 0]
    assert "rests on the prior of `b`" in run.errors


def test_hints_name_flags():
    hint = 'pass `along=["p", "g"]` or `along=[]`, see `new_labels`, or `predict(steps=3, u=[...])`'
    expected = "pass `--along p --along g` or `--along ''`, see `--new-labels`, or `--steps 3 --given u=[...]`"
    assert predicting._with_flags(hint) == expected


@pytest.mark.parametrize("flag", ["--data", "--cases"])
@pytest.mark.parametrize("making", ["fit net.ppl --cases days.csv", "learn days.csv --method chow-liu --pseudocount 0"])
def test_a_model_of_one_case_predicts_each_row(run, making, flag):
    run(f"{making} -o fitted.ppl")
    rain = run(f"predict fitted.ppl {flag} lawns.csv --json")["variables"]["rain"]
    assert rain["labels"] == ["no", "yes"]
    assert np.array(rain["probs"]) == approx(np.array([[1 / 3, 2 / 3], [3 / 4, 1 / 4]]))


def test_forecasts(run):
    run("fit walk.ppl --data walk.csv -o fitted.ppl")
    assert means(run("predict fitted.ppl --data walk.csv --steps 2 --json"), "x") == approx([6, 8])
    run("run walk.ppl --data walk.csv --fit --save post.npz")
    assert means(run("predict post.npz --steps 2 --along t --json"), "x") == approx([6, 8])


def test_a_table_of_predictions_has_every_row(run):
    run("fit line.ppl --data points.csv -o fitted.ppl")
    run("predict fitted.ppl --data many.csv -o predicted.csv", many_csv="x\n" + "\n".join(map(str, range(300))))
    assert pd.read_csv("predicted.csv")["mean"].tolist() == approx(1 + 2 * np.arange(300))


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ("--save nowhere/post.npz", "there is no folder nowhere"),
        ("--save .", "it is a folder"),
        ("--save points.csv", "would replace points.csv"),
        ("--save ./main.ppl", "would replace main.ppl"),
        ("--save parts.ppl", "would replace parts.ppl"),
        ("--data z=new.csv:x..x --save new.csv", "would replace new.csv"),
        ("--save out -o out", "both name out"),
    ],
)
def test_the_file_to_save_is_checked_before_the_run(run, options, words, monkeypatch):
    monkeypatch.setattr(answers.questions, "infer", None)
    model = 'import "parts.ppl"\nb ~ Normal(0, 1)\ny[i] ~ noisy(b * x[i])\n'
    run(f"run main.ppl --data points.csv {options}", 2, main_ppl=model, parts_ppl="def noisy(m) = Normal(m, 1)")
    assert words in run.errors


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("predict post.npz --save post.npz", "would replace post.npz"),
        ("predict post.npz --data new.csv -o new.csv", "would replace new.csv"),
        ("predict post.npz --cases new.csv", "was not made from cases"),
        ("predict points.csv", "not a posterior's file"),
        ("predict absent.npz", "cannot read absent.npz"),
        ("run post.npz", "`ppl predict`"),
    ],
)
def test_mistakes(run, line, words):
    run("run slope.ppl --data points.csv --save post.npz")
    run(line, status=2)
    assert words in run.errors


def test_cases_that_would_go_in_blocks_are_saved_whole_or_refused(run, monkeypatch):
    monkeypatch.setattr(questions, "is_long_sheet", lambda path: True)
    run("run wet.ppl rain --cases lawns.csv --save post.npz", lawns_csv="grass\n1\n0\n1\n")
    assert ppl.load_posterior("post.npz")["rain"].prob(1)[[0, 2]] == approx([0.35769] * 2, abs=1e-5)
    run("run wet.ppl rain --cases lawns.csv --save post.npz --memory 100", status=2)
    assert "leave out `--save`" in run.errors
