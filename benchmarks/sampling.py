"""NUTS beside stanli and NumPyro: the time for 1,000 effective draws, and the time from a cold start."""

from __future__ import annotations

import compileall
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

import ppl
from benchmarks.models import in_stan
from benchmarks.models.in_ppl import NAMES, data_of
from benchmarks.timing import Row, require_close
from ppl.infer.diagnostics import diagnose

SEEDS = range(3)
PEERS = ("stanli", "NumPyro")
#: A peer that is this many times slower than the other on the first seed, warm and cold, runs on no more seeds.
_FAR_BEHIND = 2.0
#: These would double the time of the whole suite.
_ONLY_BY_NAME = ("latent Gaussian process",)


class _Result(NamedTuple):
    cold: float
    per_thousand: float
    mean: np.ndarray
    error: np.ndarray


#: Samples one model, given a tool, a form and a seed.
_Runner = Callable[[str, str, int], _Result]


def _run(model: str, folder: Path, source: Path, tool: str, form: str, seed: int) -> _Result:
    target = source.with_name("draws.npz")
    script = [sys.executable, "-W", "ignore", "-m", "benchmarks.samplers"]
    arguments = [tool, model, form, seed, folder, source, target]
    subprocess.run([*script, *map(str, arguments)], check=True, stdout=subprocess.DEVNULL)
    with np.load(target) as saved:
        figures = diagnose(saved["cells"])
        seconds = 1000 * float(saved["warm"]) / figures.ess_bulk.min()
        return _Result(float(saved["cold"]), seconds, saved["cells"].mean(axis=(0, 1)), figures.mcse)


def _peers_results(run: _Runner, forms: Sequence[str]) -> dict[str, list[_Result]]:
    """Run each peer on the form that does best on the first seed. Its results go by its name and that form's."""
    chosen = {}
    for peer in PEERS:
        trials = {form: run(peer, form, SEEDS[0]) for form in forms}
        form = min(trials, key=lambda form: trials[form].per_thousand)
        chosen[peer, form] = trials[form]

    least_warm = min(first.per_thousand for first in chosen.values())
    least_cold = min(first.cold for first in chosen.values())
    results = {}
    for (peer, form), first in chosen.items():
        is_far_behind = first.per_thousand > _FAR_BEHIND * least_warm and first.cold > _FAR_BEHIND * least_cold
        seeds = [] if is_far_behind else SEEDS[1:]
        title = f"{peer}, {form}" if form else peer
        results[title] = [first, *[run(peer, form, seed) for seed in seeds]]
    return results


def _gap(ours: Sequence[_Result], theirs: Sequence[_Result]) -> float:
    """The greatest difference of two means, in standard errors, as a median over the seeds."""
    pairs = zip(ours, theirs, strict=False)
    return statistics.median(np.max(np.abs(a.mean - b.mean) / np.hypot(a.error, b.error)) for a, b in pairs)


def _median(results: Sequence[_Result], field: str) -> float:
    return statistics.median(getattr(result, field) for result in results)


def beside_samplers(data: Path, threads: int, only: Sequence[str]) -> Iterator[Row]:
    """Every tool gets one core, whatever `threads` is. Each figure is a median over the seeds."""
    compileall.compile_dir(ppl.__path__[0], quiet=1)  # as pip does, and did for the peers
    for model in only or [model for model in NAMES if model not in _ONLY_BY_NAME]:
        with tempfile.TemporaryDirectory() as folder:
            source = Path(folder) / "data.npz"
            np.savez(source, **data_of(model, data))
            run = partial(_run, model, data, source)
            ours = [run("ppl", "", seed) for seed in SEEDS]
            peers = _peers_results(run, list(in_stan.TEXTS[model]))
        gap = max(_gap(ours, theirs) for theirs in peers.values())
        require_close(model, gap, 5)
        for field, title in (("per_thousand", "1,000 effective draws"), ("cold", "cold start")):
            times = {peer: _median(theirs, field) for peer, theirs in peers.items()}
            peer = min(times, key=times.__getitem__)
            agreement = f"{gap:.1f} standard errors"
            yield Row(
                f"{model}, {title}", _median(ours, field), times[peer], peer, agreement, f"{title.capitalize()}: "
            )
