"""Mixed models beside R's lme4 and glmmTMB: a maximum likelihood fit with its standard errors.

Each side starts from a table in memory and the model's text or formula. R is timed inside R, after an untimed fit, and
lme4 is tried with both of its optimisers. Our time includes the check of the approximation.
"""

from __future__ import annotations

import shutil
import subprocess
import tempfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import expit

import ppl
from benchmarks.timing import Row, require_close, side_by_side

SCRIPT = Path(__file__).with_suffix(".R")
LOGISTIC = """
param b[j]; param sd: positive
u[g] ~ Normal(0, sd)
y[i] ~ Bernoulli(logit=b . x[i] + u[group[i]])
"""


class Study(NamedTuple):
    title: str
    text: str
    #: Gives the model's data from the table.
    data: Callable[[pd.DataFrame], dict[str, Any]]
    formula: str
    family: str
    turns: int
    peers: tuple[str, ...] = ("lme4", "glmmTMB")


def _with_intercept(*columns: Any) -> np.ndarray:
    return np.column_stack([np.ones(len(columns[0])), *columns])


STUDIES = {
    "sleep_study": Study(
        "sleep study: correlated slopes, 180 rows",
        """plate k in 2; param b[k]; param S: covariance[k]; param sd: positive
        u[s] ~ MvNormal([0, 0], S)
        y[i] ~ Normal((b + u[subject[i]]) . x[i], sd)""",
        lambda d: {"y": d.Reaction.to_numpy(), "x": _with_intercept(d.Days), "subject": d.Subject.to_numpy()},
        "Reaction ~ Days + (Days | Subject)",
        "gaussian",
        turns=20,
    ),
    "cbpp": Study(
        "cbpp: binomial, 56 rows",
        """param b[j]; param sd: positive
        u[h] ~ Normal(0, sd)
        y[i] ~ Binomial(n[i], logit=b . x[i] + u[herd[i]])""",
        lambda d: {
            "y": d.incidence.to_numpy(),
            "n": d["size"].to_numpy(),
            "x": _with_intercept(*[d.period == period for period in (2, 3, 4)]),
            "herd": d.herd.to_numpy(),
        },
        "cbind(incidence, size - incidence) ~ factor(period) + (1 | herd)",
        "binomial",
        turns=5,
    ),
    "verbal_aggression": Study(
        "verbal aggression: crossed, 7,584 rows",
        """param b[j]; param sd_person: positive; param sd_item: positive
        u[p] ~ Normal(0, sd_person); v[q] ~ Normal(0, sd_item)
        y[i] ~ Bernoulli(logit=b . x[i] + u[person[i]] + v[item[i]])""",
        lambda d: {
            "y": d.y.to_numpy(),
            "x": _with_intercept(d.anger, d.male),
            "person": d.id.to_numpy(),
            "item": d.item.to_numpy(),
        },
        "y ~ anger + male + (1 | id) + (1 | item)",
        "binomial",
        turns=2,
    ),
}
COLUMNS = [f"x{j}" for j in range(8)]
LARGE = Study(
    "logistic: 200,000 rows, 8 columns, 2,000 groups",
    LOGISTIC,
    lambda d: {"y": d.y.to_numpy(), "x": _with_intercept(d[COLUMNS]), "group": d.group.to_numpy()},
    f"y ~ {' + '.join(COLUMNS)} + (1 | group)",
    "binomial",
    turns=1,
    peers=("glmmTMB",),  # lme4 takes several times as long
)


def simulated(rows: int) -> pd.DataFrame:
    """A logistic model's data, with about 100 rows in each group."""
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(rows, len(COLUMNS))), columns=COLUMNS)
    table["group"] = rng.integers(rows // 100, size=rows)
    logits = table[COLUMNS] @ rng.normal(0, 0.5, len(COLUMNS)) + rng.normal(-0.5, 1, rows // 100)[table.group]
    table["y"] = (rng.random(rows) < expit(logits)).astype(int)
    return table


def fitted(study: Study, table: pd.DataFrame) -> np.ndarray:
    """Give the log likelihood and the fixed effects."""
    fit = ppl.model(study.text).given(study.data(table)).fit()
    assert np.isfinite(fit.standard_errors["b"]).all()
    return np.append(fit.log_likelihood, fit.params["b"])


def _compare(study: Study, path: Path) -> Row:
    command = ["Rscript", str(SCRIPT), str(path), study.formula, study.family, str(study.turns), *study.peers]
    lines = [
        line.split() for line in subprocess.run(command, capture_output=True, check=True, text=True).stdout.splitlines()
    ]
    peer, theirs, *answer = min(lines, key=lambda line: float(line[1]))
    table = pd.read_csv(path)
    ((ours, our_answer),) = side_by_side(study.turns, lambda: fitted(study, table))
    difference = np.abs(our_answer - np.array(answer, float)).max()
    return Row(study.title, ours, float(theirs), peer, require_close(study.title, difference, 5e-3))


def mixed_models(data: Path, threads: int, only: Sequence[str]) -> Iterator[Row]:
    if shutil.which("Rscript") is None:
        return
    for name, study in STUDIES.items():
        if not only or name in only:
            yield _compare(study, data / "mixed" / f"{name}.csv")
    if not only or "logistic" in only:
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "logistic.csv")
            simulated(200_000).to_csv(path, index=False)
            yield _compare(LARGE, path)
