"""Every lesson in examples/ runs and prints what it states, and those answers agree with independent workings."""

import re
import runpy
import shlex
import sys

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from conftest import ROOT
from workings import MODELS, SCRIPTS

from ppl.cli import main

FOLDER = ROOT / "examples"
MODEL_FILES = sorted(FOLDER.glob("*.ppl"))
SCRIPT_FILES = sorted(path for path in FOLDER.glob("*.py") if path.stem != "course")
NUMBER = r"-?\d+\.?\d*"


def says(printed, stated):
    """Whether a printed line starts with the stated words and numbers, the latter to within any `±`."""
    words = [re.findall(rf"{NUMBER}(?: ± {NUMBER})?|\S", line) for line in (printed, stated)]

    def same(got, wanted):
        if not (re.fullmatch(NUMBER, got) and re.match(NUMBER, wanted)):
            return got == wanted
        value, _, slack = wanted.partition(" ± ")
        return abs(float(got) - float(value)) <= float(slack or 0)

    return len(words[0]) >= len(words[1]) and all(map(same, *words))


def assert_states(text, printed):
    stated, lines = re.findall(r"^# ?> (.*)", text, re.M), iter(printed.splitlines())
    assert stated
    for answer in stated:
        assert any(says(line, answer) for line in lines), f"{answer!r} is not in its place in:\n{printed}"


@pytest.fixture
def run_script(monkeypatch, tmp_path):
    def run(path, *arguments):
        monkeypatch.setattr(sys, "argv", [str(path), *map(str, arguments), "-o", str(tmp_path / "figure.png")])
        with plt.rc_context({"savefig.dpi": 30}):
            names = runpy.run_path(str(path), run_name="__main__")
        assert plt.imread(tmp_path / "figure.png").std() > 0
        return names

    plt.switch_backend("agg")
    monkeypatch.syspath_prepend(FOLDER)
    yield run
    plt.close("all")


def test_a_wrong_answer_is_noticed():
    assert says("p = 0.5000  0.1", "p = 0.5") and says("p = 0.52", "p = 0.5 ± 0.03")
    assert not any(says(line, "p = 0.5") for line in ("p = 0.51", "p = -0.5", "q = 0.5", "p ="))


@pytest.mark.parametrize("path", MODEL_FILES, ids=lambda path: path.stem)
def test_a_model(path, capsys, monkeypatch):
    monkeypatch.chdir(ROOT)
    text = path.read_text("utf-8")
    for run in text.split("\n#$ ppl ")[1:]:
        assert main(shlex.split(run.partition("\n")[0])) == 0
        assert_states(run, capsys.readouterr().out)
    stated = np.array(re.findall(NUMBER, " ".join(re.findall(r"^#> (.*)", text, re.M))), dtype=float)
    for value in np.atleast_1d(MODELS[path.stem]()):
        assert abs(stated - value).min() < (5e-3 if "±" in text else 6e-5), value


@pytest.mark.parametrize("path", SCRIPT_FILES, ids=lambda path: path.stem)
def test_a_script(path, run_script, capsys):
    names = run_script(path)
    assert_states(path.read_text("utf-8"), capsys.readouterr().out)
    if path.stem in SCRIPTS:
        SCRIPTS[path.stem](**names)


def test_the_index_has_every_lesson_and_its_command():
    index = (FOLDER / "README.md").read_text("utf-8")
    assert sorted(re.findall(r"\]\((.*?)\)", index)) == sorted(path.name for path in MODEL_FILES + SCRIPT_FILES)
    for path in MODEL_FILES + SCRIPT_FILES:
        text = path.read_text("utf-8")
        command = re.search(r"^#\$ (.*)", text, re.M)[1] if path.suffix == ".ppl" else f"python examples/{path.name}"
        assert f"`{command}`" in index and "\n# Try: " in text


def test_a_file_without_the_columns_is_refused(run_script, tmp_path):
    (tmp_path / "own.csv").write_text("x;y\n1;0\n")
    with pytest.raises(SystemExit, match="needs the columns"):
        run_script(FOLDER / "logistic.py", tmp_path / "own.csv")


def own_file(lesson, folder):
    """A file as the lesson's first lines describe it, of another size than its own data."""
    if lesson in ("imaps", "messages", "separation", "treewidth"):
        return FOLDER / "sprinkler.ppl"
    rng = np.random.default_rng(0)
    bits, reals = rng.integers(0, 2, (90, 16)), rng.normal(size=(90, 4))
    if lesson == "denoising":
        plt.imsave(folder / "own.png", np.kron(bits[:3, :4], np.ones((6, 6))), cmap="gray")
        return folder / "own.png"
    images, label = pd.DataFrame(bits).add_prefix("p"), rng.choice(["u", "v", "w"], 90)
    a, b, c, x, y = *bits.T[:3], *reals.T[:2]
    table = {
        "association": {"expected": [1, 7]},
        "casino": {"roll": rng.integers(1, 7, 50)},
        "codes": {"check": np.arange(48) // 4, "bit": np.concatenate([rng.permutation(16) + 1 for _ in range(3)])},
        "diagnosis": {"prevalence": np.linspace(0.01, 0.1, 30)},
        "discriminant": {"length": x, "width": y, "kind": label},
        "exponential_families": {"x": [0, 1, 7]},
        "gaussian_field": {"row": [0, 3, 5], "column": [4, 0, 2], "height": [1, 2, 0.5]},
        "laplace": {"count": [3, 0, 5]},
        "logistic": {"x": x, "y": a},
        "mixed": {"group": label, "y": a},
        "mixture": {"a": x + 5 * a, "b": y},
        "multilabel": {"size": x, "tag a": a, "tag b": b, "tag c": c},
        "naive_bayes": images.assign(kind=label),
        "potentials": {"a": a, "b": b, "c": c},
        "radon": {"county": label, "floor": a, "log_radon": x, "uranium_ppm": [ord(k) / 100 for k in label]},
        "ratings": {"winner": ["u", "v", "u"], "loser": ["v", "w", "w"]},
        "regression": {"x": np.tanh(x), "y": y},
        "sampling": {"sign": [1, 0, 0]},
        "spelling": {"word": ["bring", "Light", "cling", "it's", "don't", "an", "night"]},
        "sprinkler": {"rain": a, "sprinkler": b, "grass": c},
        "tracker": {"east": np.where(a, x, np.nan), "north": y},
        "trees": {"ill": label, "age": 40 + 10 * x, "fever": 38 + y, "bed": a},
    }.get(lesson, images)
    pd.DataFrame(table).to_csv(folder / "own.csv", index=False, encoding="utf-8-sig")
    return folder / "own.csv"


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::ppl.ModelWarning")
@pytest.mark.parametrize("path", SCRIPT_FILES, ids=lambda path: path.stem)
def test_a_script_takes_your_own_file(path, run_script, tmp_path, capsys):
    run_script(path)
    usual = capsys.readouterr().out, (tmp_path / "figure.png").read_bytes()
    run_script(path, own_file(path.stem, tmp_path))
    assert (capsys.readouterr().out, (tmp_path / "figure.png").read_bytes()) != usual


@pytest.mark.slow
def test_a_script_runs_as_a_notebook(monkeypatch):
    from jupyter_client.manager import start_new_kernel

    monkeypatch.delenv("MPLBACKEND", raising=False)
    kernel, client = start_new_kernel(cwd=str(FOLDER))
    outputs = []
    try:
        for cell in (FOLDER / "sprinkler.py").read_text("utf-8").split("# %%"):
            reply = client.execute_interactive("#" + cell, output_hook=outputs.append, timeout=120)
            assert reply["content"]["status"] == "ok"
    finally:
        client.stop_channels()
        kernel.shutdown_kernel(now=True)
    assert any("image/png" in output["content"].get("data", {}) for output in outputs)
