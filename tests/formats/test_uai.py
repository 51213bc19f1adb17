"""UAI files: by hand, through a round trip, and the competition's instances."""

import json
import math

import numpy as np
import pytest
from generator import RandomModel

import ppl

#: f(x0) g(x0, x1) h(x2, x1), with x2 of three values
MARKOV = """MARKOV
3
2 2 3
3
1 0
2 0 1
2 2 1

2 0.5 1.5
4 1 2
  3 0
6 1 2 3 4 5 6
"""
WEIGHTS = np.einsum("a,ab,cb->abc", [0.5, 1.5], [[1, 2], [3, 0]], [[1, 2], [3, 4], [5, 6]])
QUICK = ["Promedus_24", "Grids_12", "CSP_12", "Segmentation_11"]
SLOW = ["DBN_11", "Grids_11", "ObjectDetection_11", "Pedigree_11", "Promedus_14", "linkage_16"]


def loaded(folder, text, evidence=None):
    (folder / "m.uai").write_bytes(text.encode())
    if evidence is not None:
        (folder / "m.uai.evid").write_text(evidence)
    return ppl.load(folder / "m.uai")


@pytest.mark.parametrize("text", [MARKOV, "\ufeff" + MARKOV.replace("\n", "\r\n"), "c a note\n" + MARKOV.lower()])
def test_the_last_variable_varies_fastest(tmp_path, text):
    model = loaded(tmp_path, text)
    assert model.log_partition() == pytest.approx(math.log(WEIGHTS.sum()))
    assert model.infer().joint("x0", "x1", "x2").probs == pytest.approx(WEIGHTS / WEIGHTS.sum())


@pytest.mark.parametrize("evidence", ["1 2 1", "1\n1 2 1\n", "2 2 1 2 1"])
def test_evidence_in_both_forms(tmp_path, evidence):
    model = loaded(tmp_path, MARKOV, evidence)
    assert model.log_partition() + model.log_evidence() == pytest.approx(math.log(WEIGHTS[..., 1].sum()))
    assert model.given(x2=None).log_evidence() == 0


def test_a_bayesian_network(tmp_path):
    model = loaded(tmp_path, "BAYES 2 2 3 2 1 0 2 0 1 2 0.4 0.6 6 0.1 0.2 0.7 0.5 0.5 0", "1 1 0")
    assert model.infer()["x0"].probs == pytest.approx([0.04 / 0.34, 0.3 / 0.34])


@pytest.mark.parametrize("prior", [[0.4, 0.6], [1, 0]])
@pytest.mark.parametrize("row", [[0, 0, 0], [0.25, 0, 0.25]])
def test_a_bayesian_network_with_values_struck_out_is_the_product_of_its_tables(tmp_path, prior, row):
    numbers = " ".join(map(str, [2, *prior, 6, 0.1, 0.2, 0.7, *row]))
    model = loaded(tmp_path, f"BAYES 2 2 3 2 1 0 2 0 1 {numbers}", "1 1 0")
    weights = np.array(prior) * [0.1, row[0]]
    assert model.infer()["x0"].probs == pytest.approx(weights / weights.sum())
    assert model.log_partition() + model.log_evidence() == pytest.approx(math.log(weights.sum()))


@pytest.mark.parametrize(
    ("text", "evidence", "message"),
    [
        ("", None, "ends before its first word"),
        (MARKOV.replace("MARKOV", "SPARSE"), None, "begins with MARKOV or BAYES"),
        (MARKOV[:-4], None, "ends before the end of table 2"),
        (MARKOV + "7", None, "goes on after its last table"),
        (MARKOV.replace("2 2 1\n", "2 3 1\n"), None, "from 0 to 2"),
        (MARKOV.replace("2 2 1\n", "2 1 1\n"), None, "one variable twice"),
        (MARKOV.replace("4 1 2", "3 1 2"), None, "table 1 has 3 numbers, where its variables need 4"),
        (MARKOV.replace("0.5", "-0.5"), None, "zero or more"),
        (MARKOV.replace("0.5", "half"), None, "half"),
        ("MARKOV 99999999999 2", None, "ends before the number of values of `x1`"),
        (MARKOV, "1 2 3", "the value of `x2`"),
        (MARKOV, "2 2 1", "ends before"),
        (MARKOV, "2\n1 0 1\n1 1 0", "only one sample"),
    ],
)
def test_a_bad_file_is_refused(tmp_path, text, evidence, message):
    with pytest.raises(ppl.Error, match=message):
        loaded(tmp_path, text, evidence)


@pytest.mark.parametrize("seed", range(12))
def test_a_saved_model_has_the_same_distribution(tmp_path, seed):
    cases = (RandomModel(n, sorts=["finite", "field"], room=500) for n in range(seed, 9999, 12))
    plain = {"field", "bernoulli", "table", "match", "chain", "binomial"}
    case = next(x for x in cases if {v.kind for v in x.variables} <= plain and not x.events and x.world().weight.any())
    model, world = ppl.model(case.text).given(case.data), case.world()
    model.save(tmp_path / "m.uai")
    back = ppl.load(tmp_path / "m.uai")
    assert back.log_evidence() == pytest.approx(world.log_evidence(), abs=1e-10)
    assert back.map().log_prob == pytest.approx(math.log(world.weight.max()))


def test_saving_keeps_the_numbers_and_z_and_clears_old_evidence(tmp_path):
    model = ppl.model("plate i in 12; var s[i]: {-1, 1}; factor 0.1 * i * s[i]; factor 0.5 * s[i] * s[i+1]")
    model.given({"s[10]": -1}).save(path := tmp_path / "m.uai")
    assert (tmp_path / "m.uai.evid").read_text() == "1 10 0\n"
    model.given({"s[10]": -1}).save(path, data=False)
    ppl.load(path).save(path)
    back = ppl.load(path)
    assert back.log_partition() == pytest.approx(model.log_partition())
    assert np.array([x.probs for x in back.infer().values()]) == pytest.approx(model.infer()["s"].probs)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("var a: 2; var b: 2; observe a != b", "cannot hold `a != b`"),
        ("var a: 2; factor 800 * a", "past the range of a float"),
        ("var a: real; factor -a^2", "continuous"),
    ],
)
def test_what_the_format_cannot_hold_is_refused(tmp_path, text, message):
    with pytest.raises(ppl.Unsupported, match=message):
        ppl.model(text).save(tmp_path / "m.uai")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("name", [*QUICK, *[pytest.param(name, marks=pytest.mark.slow) for name in SLOW]])
def test_the_instances_of_the_2014_competition(reference, name):
    path = reference / "uai" / f"{name}.uai"
    model, answers = ppl.load(path), json.loads(path.with_suffix(".answers.json").read_text())
    words = iter(path.with_suffix(".uai.MAR").read_text().split()[2:])
    posterior = model.infer(method="exact")
    for n, count in enumerate(words):
        expected = [float(next(words)) for _ in range(int(count))]
        assert posterior[f"x{n}"].probs == pytest.approx(expected, abs=1e-6)
    log_z = model.log_partition()
    assert log_z + posterior.log_evidence == pytest.approx(answers["log_partition"], abs=1e-9)
    assert log_z + model.map().log_prob == pytest.approx(answers["map_log_value"], abs=1e-9)


@pytest.mark.parametrize(("kind", "least"), [("MARKOV", 0), ("BAYES", 1)])
def test_the_limits_on_the_size_of_a_function_are_given_as_numbers(tmp_path, kind, least):
    (tmp_path / "m.uai").write_text(f"{kind} 1 2 1 99")
    with pytest.raises(ppl.ModelError, match=f"from {least} to 31, but this is 99"):
        ppl.load(tmp_path / "m.uai")


def test_a_saved_table_has_its_last_variable_change_fastest(tmp_path):
    text = "a ~ Bernoulli(0.3); b ~ Categorical([0.2, 0.3, 0.5]); c ~ Bernoulli(0.1 + 0.5 * a + 0.1 * b)"
    ppl.model(text).save(tmp_path / "m.uai")
    written = (tmp_path / "m.uai").read_text()
    assert "\n3 0 1 2\n" in written
    assert written.endswith("0.9 0.1\n0.8 0.2\n0.7 0.3\n0.4 0.6\n0.3 0.7\n0.2 0.8\n")
