"""A posterior that is saved or pickled answers as the original does, and a file that is not one says why."""

import copy
import io
import json
import os
import pickle
import pickletools
import subprocess
import sys
import zipfile
from unittest import mock

import numpy as np
import pandas as pd
import pytest
import sample_posteriors
from conftest import ROOT
from sample_posteriors import FEW, LINE, POINTS, RAGGED, SEQUENCES, WEATHER, made, of_marginal, of_posterior, outcome

import ppl
from ppl.api import archives, stored
from ppl.api.records import draws as draw_records
from ppl.elaborate.sequences import packing
from ppl.infer import planner

pytestmark = pytest.mark.filterwarnings("ignore::ppl.ModelWarning")
KINDS = [*sample_posteriors.QUICK, *[pytest.param(kind, marks=pytest.mark.slow) for kind in sample_posteriors.SLOW]]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "post.npz"


def reopened(post, path):
    post.save(path)
    return ppl.load_posterior(path)


def pickled(value):
    return pickle.loads(pickle.dumps(value))


def assert_same(first, second):
    if isinstance(first, dict):
        assert list(first) == list(second)
        for key in first:
            assert_same(first[key], second[key])
    elif isinstance(first, pd.DataFrame):
        pd.testing.assert_frame_equal(first, second, check_exact=True)
    else:
        assert type(first) is type(second)
        assert getattr(first, "dtype", None) == getattr(second, "dtype", None)
        np.testing.assert_equal(first, second)


def further_answers(post):
    """What a posterior says of its observed names, of a joint, and of what comes next."""
    nodes = post._inferred.problem.graph.nodes
    observed = [name for name in nodes if name not in post and "`" not in name]
    last = post[list(post)[-1]]._node
    cell = last.show_cell([size - 1 for size in last.shape]).removeprefix("`")
    return {
        "frame": post.to_frame().drop(columns="distribution", errors="ignore"),
        "observed": {name: outcome(lambda name=name: post[name].draws) for name in observed},
        "means": {name: outcome(lambda name=name: post[name].mean) for name in observed},
        "query": outcome(lambda: post.query(f"P({cell} > 0.5)")),
        "expression": outcome(lambda: of_marginal(post[f"exp({cell})"])),
        "joint": outcome(lambda: repr(post.joint(next(iter(post))))),
        "replicates": outcome(lambda: of_posterior(post.predict(seed=0, draws=20))),
    }


@pytest.mark.parametrize("kind", KINDS)
def test_a_reopened_posterior_answers_as_the_original(kind, path):
    post = made(kind)
    again = reopened(post, path)
    expected = of_posterior(post)
    assert_same(expected, of_posterior(again))
    assert_same(further_answers(post), further_answers(again))
    assert_same(expected, of_posterior(pickled(reopened(again, path))))
    for name in post:
        assert_same(expected["marginals"][name], of_marginal(pickled(post[name])))


def test_a_reopened_conjugate_posterior_is_the_known_distribution(path):
    post = reopened(ppl.model("p ~ Beta(1, 1); y ~ Binomial(10, p); z ~ Binomial(200, p)").given(y=7).infer(), path)
    assert post["p"].distribution.parameters == {"a": 8, "b": 4}
    assert post["z"].mean == pytest.approx(200 * 8 / 12)
    assert post.log_evidence == pytest.approx(-np.log(11))


def test_reopening_and_reading_run_no_method(path, monkeypatch):
    for kind in ("importance", "dates", "gaussian", "loopy", "prediction", "exact_prediction", "exact_forecast"):
        post = made(kind)
        post.save(path)
        with monkeypatch.context() as patch:
            patch.setattr(planner, "plan", None)
            assert ppl.load_posterior(path).summary() == post.summary()


def test_draws_that_had_no_seed_and_were_not_yet_made_are_kept(path):
    text = "u ~ Normal(0, 1); y ~ Normal(exp(u), 1); later[i] ~ Poisson(exp(u)); plate i in 3"
    post = ppl.model(text).given(y=1).infer("u", method="importance", draws=50)
    assert_same(reopened(post, path).joint("u", "later[0]").cov, post.joint("u", "later[0]").cov)


def test_many_unasked_draws_are_left_to_follow_from_the_rest(path, monkeypatch):
    text = "u ~ Normal(0, 1); y ~ Normal(exp(u), 1); m[i] = u * i; later[i] ~ Normal(m[i], 1); plate i in 500"
    monkeypatch.setattr(draw_records, "MANY_NUMBERS", 1000)
    post = ppl.model(text).given(y=1).infer("u", "m", method="importance", draws=100)
    again = reopened(post, path)
    assert path.stat().st_size < 8 * 100 * 500 / 20
    assert_same(again["m"].draws, post["m"].draws)
    assert_same(again.joint("u", "later[7]").cov, post.joint("u", "later[7]").cov)


def test_finite_draws_and_observed_cells_take_little_room(path):
    y = np.append(np.nan, np.sin(np.arange(299)))
    text = "u ~ Normal(0, 1); y[i] ~ Normal(exp(u), 3); z[i] ~ Bernoulli(0.5)"
    ppl.model(text).given(y=y).infer(method="importance", draws=200, seed=0).save(path)
    with np.load(path, allow_pickle=False) as file:
        arrays = [file[name] for name in file.files]
    assert {array.dtype for array in arrays if array.size >= 200 * 300} == {np.dtype(np.int8)}


def test_a_name_that_cannot_be_drawn_does_not_stop_the_saving(path):
    text = "u ~ Normal(0, 1); y ~ Normal(exp(u), 1); free ~ Flat(); twice = 2 * free"
    post = ppl.model(text).given(y=1).infer("u", method="importance", **FEW)
    again = reopened(post, path)
    assert_same(again["u"].draws, post["u"].draws)
    with pytest.raises(ppl.Unsupported, match="improper prior"):
        again.joint("u", "twice")


def shared_lanes():
    return mock.patch.multiple(packing, FEW_CELLS=0, MOST_CELLS_PER_ROW=1)


@pytest.mark.parametrize("options", [{}, {"method": "importance", **FEW}], ids=["exact", "sampled"])
def test_sequences_that_come_to_be_laid_out_otherwise_keep_their_cells(options, path):
    model = ppl.model(SEQUENCES.replace("z[s, t], 1", "z[s, t], 30"))
    with shared_lanes():
        packed = model.given(x=RAGGED).infer(**options)
    packed.save(path)
    unpacked = ppl.load_posterior(path)
    shapes = [post._inferred.problem.graph.nodes["z"].shape for post in (packed, unpacked)]
    assert shapes[0] != shapes[1]
    assert_same(packed.to_frame(), unpacked.to_frame())

    unpacked.save(path)
    with shared_lanes():
        assert_same(packed.to_frame(), ppl.load_posterior(path).to_frame())


def test_values_keep_their_types(path):
    values = [1, 1.0, "1", True, None, np.nan, -np.inf, 2**70, "東京\0", (1, ("a", 2.5)), [], np.float64(0.1), np.True_]
    record = {"values": values, "keys": {1: 0, ("a", 0): 1, "$tuple": 2}, "text": np.array([["a", None]], dtype=object)}
    archives.write(path, record)
    assert repr(archives.read(path)) == repr(record)


def test_it_opens_in_another_process_where_its_imports_are_gone(tmp_path, path):
    (tmp_path / "parts.ppl").write_text("def noisy(m) = Normal(exp(m), 1)\n")
    (tmp_path / "main.ppl").write_text('import "parts.ppl"\na[c] ~ Normal(0, 1); y[i] ~ noisy(a[county[i]])\n')
    table = pd.DataFrame(sample_posteriors.ROWS)
    post = ppl.load(tmp_path / "main.ppl").given(table).infer(method="importance", draws=50)
    post.save(path)
    (tmp_path / "parts.ppl").unlink()
    (tmp_path / "main.ppl").unlink()

    code = "import ppl, sys; post = ppl.load_posterior(sys.argv[1]); print(post.notes, post.predict(seed=0)['y'].mean)"
    environment = os.environ | {"PYTHONPATH": str(ROOT), "PYTHONHASHSEED": "7"}
    run = subprocess.run([sys.executable, "-c", code, path], capture_output=True, text=True, env=environment)
    assert run.stdout == f"{post.notes} {post.predict(seed=0)['y'].mean}\n", run.stderr


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:Glyph")
def test_a_reopened_posterior_plots_and_goes_to_arviz(path):
    pytest.importorskip("arviz")
    post = made("nuts")
    again = reopened(post, path)
    first, second = (each.to_arviz(seed=0) for each in (post, again))
    for group in ("posterior", "sample_stats", "log_likelihood", "observed_data", "posterior_predictive", "prior"):
        assert first[group].equals(second[group])
    assert str(again.draw()) == str(post.draw())
    pictures = []
    for each in (post, again):
        each.plot(path=path.with_suffix(".png"))
        pictures.append(path.with_suffix(".png").read_bytes())
    assert pictures[0] == pictures[1]


# Pickles


def results():
    lawn = ppl.model(WEATHER)
    ragged = sample_posteriors.packed()
    return {
        "joint": lawn.infer().joint("sky", "wet"),
        "steps": ragged.infer().joint("z[s, t-1]", "z[s, t]"),
        "moments": ppl.model(LINE).given(POINTS).infer().joint("b", "y[1]"),
        "mode": lawn.given(wet=1).map(),
        "ragged mode": ragged.map(),
        "draws": lawn.sample(4, seed=0),
        "ragged draws": ragged.sample(2, seed=0),
        "estimates": ppl.model("param m[k]: real; y[i, k] ~ Normal(m[k], 1)").given(y=[[1, 2], [3, 5]]).fit().params,
    }


@pytest.mark.parametrize("again", [pickled, copy.deepcopy])
def test_joints_modes_and_draws_keep_their_attributes(again):
    attributes = ("names", "coords", "labels", "probs", "mean", "cov", "log_prob", "method", "exact", "diagnostics")
    for result in results().values():
        twin = again(result)
        assert type(twin) is type(result)
        assert repr(twin) == repr(result)
        assert_same(twin.to_frame(), result.to_frame())
        for name in attributes:
            assert_same(getattr(twin, name, None), getattr(result, name, None))
        if isinstance(result, dict):
            assert_same(dict(twin), dict(result))


def test_a_pickle_names_nothing_of_ppl_but_restore():
    posts = [made(kind) for kind in ("gaussian", "prediction", "impossible_cases")]
    for result in [*results().values(), *posts, *[post[name] for post in posts for name in post]]:
        operations = pickletools.genops(pickle.dumps(result, protocol=2))
        named = {argument for operation, argument, _ in operations if operation.name == "GLOBAL"}
        assert {name for name in named if name.startswith("ppl")} == {"ppl.api.stored restore"}


def test_a_large_marginal_by_itself_says_why_it_has_no_covariances():
    post = ppl.model("x[i] ~ Normal(i, 1); plate i in 1001").infer()
    assert pickled(post["x"]).mean[1000] == 1000
    with pytest.raises(ppl.TooLarge, match="pickled by itself"):
        _ = pickled(post["x"]).cov


class Mean:
    """A user's own estimator."""

    def fit(self, inputs, outputs):
        self.mean = np.mean(outputs)
        return self

    def predict(self, inputs):
        return np.full(len(inputs), self.mean)


def test_an_estimator_goes_in_a_pickle_and_not_in_a_file(path):
    fit = ppl.model("y[i] ~ Learned(f, x[i])").given(f=Mean(), x=[1, 2, 3, 4, 5, 6], y=[1.5, 2, 6, 3, 4, 4.5]).fit()
    post = fit.predict("y", x=[7])
    with pytest.raises(ppl.Unsupported, match="estimator `f`") as caught:
        post.save(path)
    assert "pickle" in caught.value.hint
    assert not path.exists()
    assert pickled(post)["y"].mean == pytest.approx([3.5])


# Files


def test_the_path_is_used_as_it_is_given(tmp_path):
    post = made("table")
    for name in ("post", "post.v2", "post.npz.gz"):
        assert reopened(post, str(tmp_path / name)).summary() == post.summary()
    assert sorted(file.name for file in tmp_path.iterdir()) == ["post", "post.npz.gz", "post.v2"]


def test_a_save_that_fails_leaves_the_older_file(path, monkeypatch):
    made("table").save(path)
    before = path.read_bytes()

    def full(*_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(type(path), "replace", full)
    with pytest.raises(ppl.DataError, match="No space left"):
        made("gaussian").save(path)
    assert path.read_bytes() == before
    assert list(path.parent.iterdir()) == [path]


def test_each_loader_points_to_the_other(path):
    made("table").save(path)
    with pytest.raises(ppl.DataError, match="load_posterior"):
        ppl.load(path)
    with pytest.raises(ppl.DataError, match="load_posterior"):
        ppl.load(path.rename(path.with_suffix(".ppl")))
    with pytest.raises(ppl.DataError, match=r"`ppl\.load`"):
        ppl.load_posterior(ROOT / "examples" / "sprinkler.ppl")


def rewritten(path, change):
    """Save a file again with NumPy, once its arrays and its manifest have been changed."""
    with np.load(path, allow_pickle=False) as file:
        arrays = dict(file)
    manifest = json.loads(arrays["manifest"].item())
    change(arrays, manifest)
    arrays["manifest"] = np.array(json.dumps(manifest).encode())
    np.savez(path, **arrays)


def with_header(path, shape):
    """Give one array a header that claims another shape, with its checksum still right."""
    with zipfile.ZipFile(path) as archive:
        entries = {name: archive.read(name) for name in archive.namelist()}
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(header, {"descr": "<f8", "fortran_order": False, "shape": shape})
    entries["array_0.npy"] = header.getvalue() + bytes(8)
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in entries.items():
            archive.writestr(name, content)


def with_other_labels(_, manifest):
    manifest["posterior"]["answer"]["sampled"]["draws"]["arrays"]["a"]["node"]["axes"][0]["$tuple"][1]["$tuple"][0] = 5


def without_draws(_, manifest):
    del manifest["posterior"]["answer"]["sampled"]["draws"]["arrays"]["s"]


DAMAGE = {
    "is empty": lambda path: path.write_bytes(b""),
    "cannot read": lambda path: path.unlink(),
    "cut short": lambda path: path.write_bytes(path.read_bytes()[:-40]),
    "not a posterior's file": lambda path: np.savez(path, x=[1, 2]),
    "is not a posterior": lambda path: np.savez(path, manifest='{"name": "another program"}'),
    "lacks the array `array_1`": lambda path: rewritten(path, lambda arrays, _: arrays.pop("array_1")),
    r"of shape \(7,\)": lambda path: rewritten(path, lambda arrays, _: arrays.update(array_0=np.zeros(7))),
    "does not hold the numbers": lambda path: rewritten(path, lambda arrays, _: arrays.update(array_0=[Mean()])),
    "that its header says": lambda path: with_header(path, (10**9, 10**6)),
    "other labels": lambda path: rewritten(path, with_other_labels),
    "no draws of `s`": lambda path: rewritten(path, without_draws),
    "is damaged": lambda path: rewritten(path, lambda _, manifest: manifest["posterior"].pop("state")),
    "a later ppl": lambda path: rewritten(path, lambda _, manifest: manifest.update(version=stored.VERSION + 1)),
}


@pytest.mark.parametrize("message", DAMAGE)
def test_a_file_that_cannot_be_opened_says_why(message, path):
    made("importance").save(path)
    DAMAGE[message](path)
    with pytest.raises(ppl.Error, match=message):
        ppl.load_posterior(path)
