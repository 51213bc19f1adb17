"""What plots show, read back from their figures."""

import json
import sys

import numpy as np
import pandas as pd
import pytest
from conftest import ROOT
from scipy import stats
from textbook import close

import ppl

WALK = "plate t in 6; z[0] ~ Normal(0, 1); z[t] ~ Normal(z[t-1], 1)"


@pytest.fixture
def panels(tmp_path, monkeypatch):
    """The axes of a plot. They are all there before it is rendered, which is the slow part."""
    monkeypatch.setattr("matplotlib.figure.Figure.savefig", lambda *args, **options: None)
    return lambda result, *names, **options: result.plot(*names, path=tmp_path / "a.png", **options).axes


@pytest.fixture(scope="module")
def sampled():
    return ppl.model("x ~ Gamma(3, 1); y = 2 * x").infer("y", method="rejection", draws=20_000, seed=1)


def test_bars_are_the_probabilities(panels):
    (ax,) = panels(ppl.load(ROOT / "examples" / "sprinkler.ppl").given(grass=1).infer(), "rain")
    close([bar.get_width() for bar in ax.patches], [0.6423, 0.3577], 1e-3)
    assert ax.figure.get_supxlabel() == "junction tree, exact"


def with_labels(labels, more=""):
    """The posterior of a variable whose labels are ever likelier, and their probabilities."""
    probs = np.arange(1, len(labels) + 1) / sum(range(len(labels) + 1))
    model = ppl.model(f"x: {{{json.dumps(labels)[1:-1]}}} ~ Categorical(p); {more}")
    return model.given(p=probs).infer("x"), probs


def row_names(ax):
    return [label.get_text() for label in ax.get_yticklabels()]


def test_many_labels_are_sorted_and_each_is_named(panels):
    labels = [f"word {n}" for n in range(60)]
    post, probs = with_labels(labels)
    (ax,) = panels(post)
    assert row_names(ax) == labels[::-1]
    close([bar.get_width() for bar in ax.patches], probs[::-1])


@pytest.mark.parametrize("pattern, more", [("grade {}", 'passes = x > "grade 7"'), ("{}0 to 99", "")])
def test_labels_whose_order_means_something_keep_it(panels, pattern, more):
    labels = [pattern.format(n) for n in range(20)]
    post, _ = with_labels(labels, more)
    assert row_names(panels(post)[0]) == labels


@pytest.mark.parametrize("ordered", [True, False])
def test_an_ordered_categorical_keeps_its_order_in_a_model_that_is_made_of_it(panels, ordered):
    levels = list("zyxwvutsrqponml")
    column = np.repeat(levels, range(1, 16))
    table = pd.DataFrame({"g": pd.Categorical(column, levels, ordered=True) if ordered else column})
    model = ppl.model("param p: simplex[k]; g[i] ~ Categorical(p); next ~ Categorical(p)")
    for post in (ppl.learn(table).infer("g"), model.given(table).fit().model.infer("next")):
        assert row_names(panels(post)[0]) == (levels if ordered else levels[::-1])


def test_hundreds_of_long_labels_give_the_likeliest_and_the_sum_of_the_rest(panels):
    post, probs = with_labels([f"Disorders of the circulatory system, of type {n}" for n in range(500)])
    (ax,) = panels(post)
    *names, rest = row_names(ax)
    assert [name[-3:] for name in names] == [str(n) for n in range(499, 469, -1)] and rest == "470 more"
    assert ax.texts[-1].get_text() == f" {probs[:470].sum():.4f} in all"


@pytest.mark.parametrize("kind, axis", [("band", 1), ("bars", 0)])
def test_the_probability_of_the_second_of_two_labels_is_drawn_from_zero(panels, kind, axis):
    (ax,) = panels(ppl.model("plate t in 3; z[t] ~ Bernoulli(0.41)").infer(), kind=kind)
    (shape,) = ax.collections
    lengths = shape.get_paths()[0].vertices[:, axis]
    close([lengths.min(), lengths.max()], [0, 0.41])
    assert (ax.get_xlabel(), ax.get_ylabel())[axis] == "probability of 1"


def test_an_exact_density_is_the_curve(panels):
    (ax,) = panels(ppl.model("p ~ Beta(1, 1); k ~ Binomial(9, p)").given(k=2).infer("p"))
    x, height = ax.lines[0].get_data()
    np.testing.assert_allclose(height, stats.beta(3, 8).pdf(x), atol=1e-3)


def test_a_count_has_a_bar_at_each_number(panels):
    (ax,) = panels(ppl.model("n ~ Poisson(4)").infer())
    close([bar.get_center()[0] for bar in ax.patches], range(12))
    close([bar.get_height() for bar in ax.patches], stats.poisson(4).pmf(range(12)))


def test_draws_give_a_density_and_a_trace(panels, sampled):
    (ax,) = panels(sampled)
    x, height = ax.lines[0].get_data()
    inner = x > 1  # smoothing lifts the ends; elsewhere its bias and four standard errors come to 0.012
    np.testing.assert_allclose(height[inner], stats.gamma(3, scale=2).pdf(x[inner]), atol=0.012)
    assert ax.figure.get_supxlabel().endswith("approximate")
    close([line.get_ydata() for line in panels(sampled, kind="trace")[0].lines], sampled["y"].draws)


def test_intervals_go_by_label(panels):
    (ax,) = panels(ppl.model('plate g in {"b", "a"}; m[g] ~ Normal(c[g], 2)').given(c={"a": 1, "b": 5}).infer())
    assert [label.get_text() for label in ax.get_yticklabels()] == ["b", "a"]
    for lines, levels in zip(ax.collections, ([0.05, 0.95], [0.25, 0.75]), strict=True):
        close(np.array(lines.get_segments())[..., 0], stats.norm([[5], [1]], 2).ppf(levels))


def test_a_band_runs_over_time_and_on_into_a_forecast(panels):
    post = ppl.model(WALK).infer()
    for result, steps in ((post, range(6)), (post.predict(steps=3), range(6, 9))):
        (ax,) = panels(result)
        outline = ax.collections[0].get_paths()[0].vertices
        tops = [outline[outline[:, 0] == step, 1].max() for step in steps]
        close(tops, stats.norm.ppf(0.95) * np.sqrt(np.add(steps, 1)))


def test_a_grid_is_an_image(panels):
    model = ppl.model("var s[r, c]: 2; factor s[r, c] * s[r+1, c]; factor s[r, c] * s[r, c+1] * h[r, c]")
    post = model.given(h=np.arange(6).reshape(2, 3) - 3).infer()
    close(panels(post)[0].images[0].get_array(), post["s"].prob(1))


def test_a_fit_shows_its_history(panels):
    model = ppl.model("param p: unit = 0.5; z[i] ~ Bernoulli(p); x[i] ~ Bernoulli(0.1 + 0.7 * z[i])")
    fit = model.given(x=[1, 0, 0, 0]).fit(seed=0)
    (ax,) = panels(fit)
    close(ax.lines[0].get_ydata(), fit.history)
    assert ax.get_ylabel() == "log likelihood" and fit.method in ax.get_title("left")


def test_labels_stay_text(tmp_path):
    import matplotlib

    post = ppl.model(r'plate i in 2; `$x$`[i]: {"$5 or $\\bad", "_<b>", "c"} ~ Categorical([0.5, 0.5, 0])').infer()
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        post.plot(path=tmp_path / "a.svg")
    assert all(text + "</text>" in (tmp_path / "a.svg").read_text() for text in ("$x$", r"$5 or $\bad", "_&lt;b&gt;"))


def test_a_plot_is_written_in_the_format_of_its_extension(tmp_path):
    post = ppl.load(ROOT / "examples" / "casino.ppl").infer()
    for kind, name, start in (("band", "a.png", b"\x89PNG"), ("bars", "a.pdf", b"%PDF")):
        post.plot(kind=kind, path=tmp_path / name)
        assert (tmp_path / name).read_bytes().startswith(start)


@pytest.mark.parametrize(
    "options, message",
    [
        ({"kind": "bands"}, "did you mean `band`"),
        ({"kind": "trace"}, "was not sampled"),
        ({"kind": "image"}, "needs two axes"),
        ({"path": "a.doc"}, "end the name in"),
    ],
)
def test_a_mistake_is_named(options, message):
    with pytest.raises(ppl.Error, match=message):
        ppl.model(WALK).infer().plot(**options)


def test_without_matplotlib_the_install_line_is_given(monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib.figure", None)
    with pytest.raises(ppl.Unsupported, match=r"pip install .*\[plot\]"):
        ppl.model(WALK).infer().plot()
