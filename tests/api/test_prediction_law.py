"""On random models, `predict` equals `infer` with the new rows appended and their outcomes missing.

`python tests/api/test_prediction_law.py START STOP` tries more seeds.
"""

import sys
import warnings

import numpy as np
import pandas as pd
import pytest

import ppl

#: For each kind of model: the prior of an effect, and an outcome given the sum `{m}` of the effects.
KINDS = {
    "gaussian": ("Normal({}, 1)", "Normal({m}, 0.7)"),
    "finite": ("Bernoulli(sigmoid({}))", "Bernoulli(sigmoid({m} - 1))"),
    "mixed": ("Bernoulli(sigmoid({}))", "Normal({m}, 0.7)"),
}


class Case:
    def __init__(self, seed):
        rng = self.rng = np.random.default_rng(seed)
        prior, outcome = KINDS[rng.choice(list(KINDS))]
        old, new = rng.integers(2, 5, size=2)
        self.old = old
        self.rows = pd.DataFrame({"x": rng.normal(size=old + new).round(2)})
        self.others = {}
        self.options = {}
        lines = [f"b ~ {prior.format(0)}"]
        terms = ["b * x[i]"]
        if rng.random() < 0.3:
            self.others["dose"] = 0.5
            terms.append("dose")
        for index, column in (("c", "group"), ("d", "kind")):
            if rng.random() < 0.6:
                self._add_groups(index, column, prior, lines, terms)
        if rng.random() < 0.4:
            lines.append(f"e[i] ~ {prior.format('0.5 * x[i]')}")
            terms.append("e[i]")
            if old == new and prior.startswith("Normal"):
                self.options["along"] = "i"
        if rng.random() < 0.3:  # a covariate that is modelled, and missing in one row
            lines.append(f"w[i] ~ {prior.format('0.3 * b')}")
            terms.append("w[i]")
            self.rows["w"] = rng.integers(2, size=old + new).astype(float)
            self.rows.loc[rng.integers(old), "w"] = np.nan
            self.rows.loc[old:, "w"] = np.nan
        mean = " + ".join(terms)
        if rng.random() < 0.5:
            lines.append(f"m[i] = {mean}")
            mean = "m[i]"
        lines.append(f"y[i] ~ {outcome.format(m=mean)}")
        self.rows["y"] = np.append(rng.integers(2, size=old), [np.nan] * new)
        self.text = "\n".join(rng.permutation(lines))

        labelling = rng.integers(3)
        if labelling == 1:
            self.rows.index = rng.permutation(old + new) + 10
            self.options.pop("along", None)

    def _add_groups(self, index, column, prior, lines, terms):
        rng = self.rng
        labels = rng.permutation([["b", "d", "a"], [7, 3, 5]][rng.integers(2)]).tolist()
        seen = [*labels[:2], *rng.choice(labels[:2], self.old - 2).tolist()]
        unseen = rng.choice(labels, len(self.rows) - self.old).tolist()
        self.rows[column] = seen + unseen
        if labels[2] in unseen:
            self.options["new_labels"] = [*self.options.get("new_labels", []), index]
        centre = rng.choice(["0", "0.5 * b", f"b * u{index}[{index}]"])
        if "u" in centre:
            self.others[f"u{index}"] = {label: round(rng.normal(), 2) for label in labels if label in seen + unseen}
        lines.append(f"a{index}[{index}] ~ {prior.format(centre)}")
        terms.append(f"a{index}[{column}[i]]")

    def check(self):
        model = ppl.model(self.text)
        appended = model.given(self.rows, **self.others).infer("y", method="exact")["y"]
        old = self.rows[: self.old]
        new = self.rows[self.old :].drop(columns=["y", "w"], errors="ignore")
        if new.index[0] == self.old:
            new = new.reset_index(drop=True)

        before = {}
        after = {}
        for name, value in self.others.items():
            if isinstance(value, dict):
                seen = set(old["group" if name == "uc" else "kind"])
                before[name] = {label: u for label, u in value.items() if label in seen}
                after[name] = {label: u for label, u in value.items() if label not in seen or self.rng.random() < 0.5}
            else:
                before[name] = value
        after = {name: value for name, value in after.items() if value}
        post = model.given(old, **before).infer(method="exact")
        found = post.predict("y", new, **after, **self.options, seed=0)

        mean, sd = appended.mean[self.old :], appended.sd[self.old :]
        assert found.exact
        assert (found["y"].mean, found["y"].sd) == (pytest.approx(mean), pytest.approx(sd))
        draws = found["y"].draws[0]  # which come by another way: the old draws are carried over
        assert np.all(np.abs(draws.mean(axis=0) - mean) < 5 * sd / np.sqrt(len(draws)))
        squares = (draws - mean) ** 2
        assert np.all(np.abs(squares.mean(axis=0) - sd**2) <= 5 * squares.std(axis=0) / np.sqrt(len(draws)) + 1e-9)


@pytest.mark.filterwarnings("error::ppl.ModelWarning")
@pytest.mark.parametrize("seed", range(60))
def test_predict_equals_infer_with_the_rows_appended(seed):
    Case(seed).check()


if __name__ == "__main__":
    warnings.simplefilter("error", ppl.ModelWarning)
    for seed in range(*map(int, sys.argv[1:])):
        try:
            Case(seed).check()
        except Exception as error:
            print(seed, type(error).__name__, str(error)[:300])
