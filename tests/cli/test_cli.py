"""The command line, as users type it."""

import json
import shlex
import subprocess
import sys

import pytest
from conftest import ROOT

from ppl.cli import main

approx = pytest.approx
COINS = "bias ~ DiscreteUniform(1..3)\nheads[i] ~ Bernoulli(bias / 4)\n"


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "wet.ppl").write_bytes((ROOT / "examples" / "sprinkler.ppl").read_bytes())
    (tmp_path / "coins.ppl").write_text(COINS)

    def run(line, status=0, **files):
        for name, content in files.items():
            (tmp_path / name.replace("_", ".")).write_bytes(content if isinstance(content, bytes) else content.encode())
        assert main(shlex.split(line)) == status
        out, run.errors = capsys.readouterr()
        return json.loads(out) if "--json" in line else out

    return run


def test_the_sprinkler_command():
    command = [sys.executable, "-m", "ppl", "run", "examples/sprinkler.ppl"]
    assert "P(grass = 1 | rain = 1) = 0.8019" in subprocess.check_output(command, cwd=ROOT, text=True)


def test_json(run):
    assert run("run wet.ppl rain --given grass=1 --query 'P(sprinkler = 1 | rain = 0)' --json") == {
        "method": "junction tree",
        "exact": True,
        "log_evidence": approx(-0.80211, abs=1e-5),
        "warnings": [],
        "variables": {"rain": {"labels": [0, 1], "probs": approx([0.64231, 0.35769], abs=1e-5)}},
        "queries": {"P(sprinkler = 1 | rain = 0)": approx(1)},
    }


def test_map_explain_check_and_do(run):
    assert run("map wet.ppl --given grass=1 --json")["values"] == {"rain": 0, "sprinkler": 1}
    assert "rain = 0" in run("map wet.ppl rain --given grass=1")
    assert run("explain wet.ppl --json")["width"] == 2 and "width 2, 8 cells" in run("explain wet.ppl")
    assert "ok" in run("check wet.ppl") and "needs data" in run("check coins.ppl")
    assert run("run wet.ppl rain --do sprinkler=1 --json")["variables"]["rain"]["probs"] == approx([0.8, 0.2])


@pytest.mark.parametrize(
    ("option", "files"),
    [
        ("--data a.csv", {"a_csv": "heads,day\n1,a\n1,b\nNA,c\n0,d\n"}),
        ("--data a.csv", {"a_csv": b'\xef\xbb\xbf"","heads"\r\n"1",TRUE\r\n"2", 1.0 \r\n\r\n"3",?\r\n"4",false'}),
        ("--data a.tsv", {"a_tsv": "heads\tday\n1\ta\n1\tb\n\tc\n0\td\n"}),
        ("--data a.json", {"a_json": '{"heads": [1, true, null, 0]}'}),
        ("--data a.json", {"a_json": '[{"heads": 1}, {"heads": 1}, {}, {"heads": 0}]'}),
        ("--data heads=a.csv", {"a_csv": "1\n1\nNA\n0\n"}),
        ("--data heads=a.csv:b..b", {"a_csv": "a,b\n0,1\n0,1\n0,\n0,0\n"}),
        ("--given 'heads=[1, 1, null, 0]'", {}),
    ],
)
def test_data_in_each_form(option, files, run):
    assert run(f"run coins.ppl {option} --json", **files)["variables"]["bias"]["probs"] == approx([0.15, 0.4, 0.45])


def test_notes_go_to_standard_error(run):
    out = run("run coins.ppl --data a.csv", a_csv="heads,day\n1,a\nNA,b\n")
    assert "left out: day" in run.errors and "1 missing cell" in run.errors and "note" not in out


@pytest.mark.parametrize(
    ("line", "files", "message"),
    [
        ("run a.ppl", {"a_ppl": "# nothing yet\n"}, "a.ppl has no statements"),
        ("run nowhere.ppl", {}, "cannot read nowhere.ppl"),
        ("run coins.ppl --data a.csv", {"a_csv": "head\n1\n"}, "has a column `head`"),
        ("run coins.ppl --data a.csv", {"a_csv": "heads,day\n1\n"}, "a.csv:2:1: this row has 1 cell"),
        ("run coins.ppl --data a.csv", {"a_csv": "heads\n1\n".encode("utf-16")}, "not UTF-8"),
        ("run coins.ppl --data a.json", {"a_json": '{"heads": [1,]}'}, "a.json:1:"),
        ("run wet.ppl --given grass", {}, "NAME=VALUE"),
        ("run wet.ppl --query 'P(gras = 1)'", {}, "did you mean `grass`"),
        ("run wet.ppl --method magic", {}, "no method"),
    ],
)
def test_a_mistake_exits_with_2(line, files, message, run):
    assert run(line, 2, **files) == "" and message in run.errors


def test_awkward_labels_survive_sampling_and_reading_back(run):
    labels = ["None", "NA", "True", "(0, 5]", "=1+1"]
    model = f"x: {{{json.dumps(labels)[1:-1]}}} ~ Categorical([0.2, 0.2, 0.2, 0.2, 0.2])\n"
    drawn = run("sample a.ppl -n 50 --seed 0 --json", a_ppl=model)["x"]
    assert "\n=" not in run("sample a.ppl -n 50 --seed 0") and set(drawn) == set(labels)
    run("sample a.ppl -n 50 --seed 0 -o draws.csv")
    probs = run("run a.ppl x --cases draws.csv --json")["variables"]["x"]["probs"]
    assert [labels[row.index(1)] for row in probs] == drawn


def test_filtering_a_long_table(run):
    model = (
        "data y[t] by year\nz[first] ~ Bernoulli(0.5)\nz[t] ~ Bernoulli(z[t-1])\ny[t] ~ Bernoulli(0.2 + 0.6 * z[t])\n"
    )
    z = run("run a.ppl z --data a.csv --filter t --json", a_ppl=model, a_csv="year,y\n2002,1\n2000,1\n")["variables"][
        "z"
    ]
    assert z["coords"] == {"t": [2000, 2001, 2002]} and [row[1] for row in z["probs"]] == approx([0.8, 0.8, 16 / 17])


@pytest.mark.parametrize(("command", "line"), [("fit", "param x"), ("map", "x ~ Normal(0, 100)")])
def test_init_says_where_a_search_starts(run, command, line):
    model = f"{line}; y[i] ~ StudentT(4, x, 1)"
    given = "--given y=[0,0,50,50,50]"
    assert "49.9" in run(f"{command} m.ppl {given}", m_ppl=model)
    assert "49.9" not in run(f"{command} m.ppl {given} --init x=1", m_ppl=model)
