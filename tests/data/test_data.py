"""Data as people really keep it: each form gives the clean file's result, or a message that names the cause."""

import csv
import io
import json
import unicodedata

import numpy as np
import pytest
from sample_files import CLEAN, EUROPEAN, ROWS, SAME, STEPS, VALUES, npz

import ppl
from ppl.cli import main
from ppl.data.files.loading import read_array, read_table

approx = pytest.approx


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """The record of `ppl run`, or else its message. `run.notes` has what went to standard error."""
    monkeypatch.chdir(tmp_path)

    def run(model, content, name="a.csv", option="--data={}"):
        (tmp_path / "a.ppl").write_text(model, "utf-8")
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        status = main(["run", "a.ppl", option.format(name), "--json"])
        out, run.notes = capsys.readouterr()
        return run.notes if status == 2 else json.loads(out)

    return run


@pytest.mark.parametrize("name", SAME)
def test_gives_the_clean_result(name, run):
    expected = ppl.model(ROWS).given(VALUES).infer()
    found = run(ROWS, SAME[name], name)
    assert found["log_evidence"] == approx(expected.log_evidence) and not found["warnings"]
    assert list(found["variables"]) == ["h"]


NAMED = {
    "totals.csv": (CLEAN + "Total,,1233.75,1653\n", "totals.csv:5:1: this row holds totals"),
    "short.csv": (CLEAN + "Köln,1\n", "short.csv:5:1: this row has 2 cells"),
    "commas.csv": (CLEAN.replace("1.5", "1,5"), "commas.csv:2:1: this row has 5 cells"),
    "quote.csv": (CLEAN.replace("Köln,0", '"Köln,0'), "quote.csv:3:1: this is not CSV"),
    "dirty.csv": (EUROPEAN.replace("1234,5", "#DIV/0!"), '`y[2]` the value "#DIV/0!"'),
    "twice.csv": (CLEAN.replace("ok", "y "), "two columns named `y`"),
    "cases.csv": (CLEAN.replace("city,ok", "Ok,OK"), "has a column `Ok`"),
    "header.csv": ("city,ok\n", "no rows of data"),
    "empty.csv": ("", "is empty"),
    "excel.xlsx": ("", "cannot read excel.xlsx as an Excel workbook"),
    "sheet.ods": ("", "save it as one of those"),
    "deep.json": ("[" * 100_000, "nests too deeply"),
    "objects.npz": (npz(y=np.array([{}], dtype=object)), "not of objects"),
}


@pytest.mark.parametrize("name", NAMED)
def test_names_the_cause(name, run):
    content, message = NAMED[name]
    assert message in run(ROWS, content, name)


def test_a_mark_that_could_be_either_is_never_guessed_in_silence(run):
    model = "h ~ Bernoulli(0.5); y[i] ~ Normal(h, 1)"
    assert "1.200 could be 1.2 or 1200" in run(model, "id;y\na;1.200\nb;3\n")
    assert "1,200 could be 1200 or 1.2" in run(model, 'id,y\na,"1,200"\nb,3\n')
    assert run(model, "y\n1,5\n2,25\n") == run(model, "Heights\n\ny\n1.5\n2.25\n")
    labelled = 'y[i]: {"1,5", "2,5"} ~ Bernoulli(0.25)'
    assert run(labelled, "id;y\na;2,5\n")["log_evidence"] == approx(np.log(0.25))


def test_a_long_column_of_decimals(tmp_path):
    values = np.random.default_rng(0).normal(size=(1500, 2))
    np.savetxt(tmp_path / "a.csv", values, delimiter=",", header="x,y")
    assert np.array_equal(read_array(tmp_path / "a.csv").values, values)
    assert np.array_equal(read_table(tmp_path / "a.csv").columns["x"].values, values[:, 0])
    (tmp_path / "b.csv").write_text((tmp_path / "a.csv").read_text().replace(",", ";").replace(".", ","))
    assert np.array_equal(read_array(tmp_path / "b.csv").values, values)


def test_a_blank_row_never_shifts_steps_or_cases(run):
    assert "line 3 of a.csv is blank" in run(STEPS, "y,note\n1,a\n,\n0,c\n")
    assert run(STEPS, "y,note\n1,a\nNA,b\n0,c\n") == run(STEPS, "y\n1\n\n0\n")
    assert "blank on line 3" in run.notes
    assert run(STEPS, 'y\n1\n""\n""\n') == run(STEPS, "y\n1\nNA\nNA\n\n")
    keyed = "data y[t] by day\n" + STEPS
    assert run(keyed, "y,day\n1,1\n,\n0,2\n") == run(keyed, "y,day\n1,1\n0,2\n")
    found = run("a ~ Bernoulli(0.5); b ~ Bernoulli(0.5)", "a,b\n1,0\n,\n0,0\n", option="--cases={}")
    assert found["log_evidence"] == approx(np.log([0.25, 1, 0.25]))


@pytest.mark.parametrize("format", ["%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%Y/%m/%d", "%d %b %Y", "%B %d, %Y"])
def test_dates(format, run):
    def table(format):
        days = np.datetime64("2024-01-30") + np.array([2, 0, 1])
        return "day;y\n" + "".join(f"{day:{format}};{y}\n" for day, y in zip(days.tolist(), "100", strict=True))

    model = "data y[t] by day\n" + STEPS
    found = run(model, table(format))
    assert found == run(model, table("%Y-%m-%d")) and found["variables"]["z"]["coords"]["t"][2] == "2024-02-01"
    assert "which is its day" in run(model, "day,y\n01/02/2024,1\n02/02/2024,0\n")


def test_labels_that_differ_only_in_case_are_refused(run):
    found = run("a[g] ~ Bernoulli(0.5); y[i] ~ Bernoulli(0.2 + 0.6 * a[town[i]])", "town,y\nBern,1\nbern,0\n")
    assert '"Bern" and "bern"' in found
    keyed = "data y[s, t] by who, day\n" + STEPS.replace("[", "[s, ")
    for twin in ("ANN", "ann.", "ａｎｎ", "ann\u200b"):
        assert "may be one label" in run(keyed, f"who,day,y\nann,1,1\n{twin},2,0\n")
    assert not run(keyed, "who,day,y\nann,1,1\nanna,2,0\n")["warnings"]


@pytest.mark.parametrize(
    "content",
    ["1,2.5\n3,4\n", "a,b\n1,2.5\n3,4\n", "# a b\n1 2.5\n3 4\n", ",0,1\n0,1,2.5\n1,3,4\n", "1;2,5\n3;4\n"],
)
def test_a_whole_file_as_one_array(content, run):
    found = run("x[i, j] ~ Normal(0, 1)", content, "a.txt", "--data=x={}")
    assert found["log_evidence"] == approx(-2 * np.log(2 * np.pi) - (1 + 2.5**2 + 9 + 16) / 2)


@pytest.mark.parametrize("labels", [["=1+1", "'=1+1", "@a", "-b", "NA", "?"], ["a;b", "c;d", "e|f"], ["1,5", "2,5"]])
def test_drawn_labels_stay_text_and_read_back(labels, run, tmp_path):
    model = f"`=x`: {{{json.dumps(labels)[1:-1]}}} ~ Table() {{ {[1 / len(labels)] * len(labels)} }}"
    (tmp_path / "a.ppl").write_text(model)
    assert main(["sample", "a.ppl", "-n", "50", "--seed", "0", "-o", "b.csv"]) == 0
    text = (tmp_path / "b.csv").read_text()
    assert not any(row[0].startswith(("=", "+", "-", "@")) for row in csv.reader(io.StringIO(text)))
    probs = ppl.model(model).cases(read_table(tmp_path / "b.csv")).infer("=x")["=x"].probs
    assert [labels[n] for n in probs.argmax(axis=1)] == ppl.model(model).sample(50, seed=0)["=x"].tolist()


def test_a_model_from_windows_or_slides(tmp_path):
    text = "\ufeffw: {“Köln”, “sun”}\u00a0∼ Bernoulli(1\u00a0−\u00a00.2)\r\nobserve w = “Köln”\r\n"
    (tmp_path / "a.ppl").write_bytes(unicodedata.normalize("NFD", text).encode())
    model = ppl.load(tmp_path / "a.ppl")
    assert model.log_evidence() == approx(np.log(0.2)) and model.infer("w")["w"].labels[0] == "K\u00f6ln"


@pytest.mark.parametrize("end", ["\r\n", "\r", "\v", "\u2028"])
def test_every_line_break_ends_a_comment(end):
    text = 'w: {„a“, “b"} ˜ Bernoulli(1 ‑\n0.8)  # a slide\nobserve w = "b"'.replace("\n", end)
    assert ppl.model(text).log_evidence() == approx(np.log(0.2))


def test_polars():
    polars = pytest.importorskip("polars")
    model, frame = ppl.model(ROWS), polars.DataFrame(VALUES | {"ok": [True, None, True]})
    expected = model.given(VALUES | {"ok": [1, None, 1]}).log_evidence()
    assert model.given(frame).log_evidence() == model.given(frame.lazy()).log_evidence() == expected
    levels = polars.Series(["low", None], dtype=polars.Enum(["low", "mid", "high"]))
    post = ppl.model("x[i] ~ Categorical([0.5, 0.3, 0.2])").given(x=levels).infer("x")["x"]
    assert post.labels == ["low", "mid", "high"] and post.prob("mid") == approx([0, 0.3])
    matrix = polars.DataFrame({"b": [1.0], "a": [2.0]})
    post = ppl.model("w[j] ~ Bernoulli(x[0, j] / 4)").given(x=matrix).infer()["w"]
    assert post.coords == {"j": ["b", "a"]} and post.prob(1) == approx([0.25, 0.5])


def test_xarray_goes_by_its_dimensions_and_labels():
    xarray = pytest.importorskip("xarray")
    p = xarray.DataArray([[0.1, 0.2], [0.3, 0.4]], dims=("j", "i"), coords={"i": ["u", "v"]})
    model = ppl.model("y[i, j] ~ Bernoulli(p[i, j])")
    for bound in (model.given(p=p), model.given(p=p.T), model.given(xarray.Dataset({"p": p}))):
        post = bound.infer()["y"]
        assert post.coords == {"i": ["u", "v"], "j": [0, 1]} and post.prob(1)[0] == approx([0.1, 0.3])
    y = xarray.DataArray([[1, 1], [0, 0]], dims=("j", "i"))
    plain = ppl.model("plate i in 2, j in 2; y[i, j] ~ Bernoulli(0.1 + 0.5 * j)")
    assert plain.given(y=y).log_evidence() == approx(2 * np.log(0.1 * 0.4))


@pytest.mark.parametrize("unit", ["ns", "D"])
def test_lengths_of_time_need_a_unit(unit):
    waits = np.array([1, 2], "m8[D]").astype(f"m8[{unit}]")
    with pytest.raises(ppl.DataError, match="lengths of time"):
        ppl.model("x[i] ~ Exponential(1)").given(x=waits)


def test_masks_hold_inside_lists_and_dicts_and_in_a_filter():
    rows = np.ma.masked_equal([[20.0, -999], [20, 20]], -999)
    mean = ppl.model("mu ~ Normal(0, 100); y[s, t] ~ Normal(mu, 1)")
    for value in (rows, list(rows), [list(row) for row in rows], {"a": rows[0], "b": rows[1]}):
        assert mean.given(y=value).infer("mu")["mu"].mean == pytest.approx(60 / (3 + 1e-4))

    walk = ppl.model(
        "x[first] ~ Normal(0, 100); x[t] ~ Normal(x[t-1], 1); y[t, j] ~ Normal(x[t], 1); u[t] ~ Normal(x[t], 1)"
    )
    masked = plain = walk.online()
    for step in range(12):
        masked = masked.update(y=rows[step % 2], u=rows[0, 1 - step % 2])
        plain = plain.update(y=[20, 20 if step % 2 else None], u=20 if step % 2 else None)
    assert masked.log_evidence == pytest.approx(plain.log_evidence)
