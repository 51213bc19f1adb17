"""Whole fresh processes: a small command beside Python's import of NumPy and lark, and a first sample beside stanli."""

from __future__ import annotations

import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.models import in_stan
from benchmarks.models.in_ppl import data_of
from benchmarks.timing import Row, require_close, side_by_side
from ppl.infer.diagnostics import diagnose

ROOT = Path(__file__).parent.parent
SAMPLED = ("eight schools", "pumps", "seeds")
_ROUNDS = 5
_IMPORTS = "import numpy, lark"
_DRAW_ONCE = "import sys; from benchmarks.samplers import draw_once; draw_once(*sys.argv[1:])"


def from_new_process(data: Path, threads: int, only: Sequence[str]) -> Iterator[Row]:
    """The package is installed by pip, which writes its bytecode, as it did the peers'."""
    with tempfile.TemporaryDirectory() as folder:
        install = Path(folder) / "install"
        subprocess.run([sys.executable, "-m", "pip", "install", "-q", "--no-deps", "-t", install, ROOT], check=True)
        (install / "benchmarks").symlink_to(ROOT / "benchmarks")
        if not only or "sprinkler" in only:
            yield from _commands(install)
        for model in SAMPLED:
            if not only or model in only:
                yield _sampling(install, model, data.absolute())


def _python(install: Path, *words: object) -> str:
    """Run Python where it finds that install, and no cache from outside it. Give what it prints."""
    unset = ("NUMBA_CACHE_DIR", "PPL_KERNELS", "PYTHONDONTWRITEBYTECODE")
    environment = {name: value for name, value in os.environ.items() if name not in unset}
    environment |= {"PYTHONPATH": str(install), "XDG_CACHE_HOME": str(install / "cache")}
    return subprocess.check_output([sys.executable, *map(str, words)], cwd=install, env=environment, text=True)


def _commands(install: Path) -> Iterator[Row]:
    """Each first run has a copy of the install that has never run."""
    unused = [Path(shutil.copytree(install, f"{install}-{n}", symlinks=True)) for n in range(_ROUNDS + 1)]

    def sprinkler(place: Path) -> str:
        return _python(place, place / "bin" / "ppl", "run", ROOT / "examples" / "sprinkler.ppl")

    first, later, (imports, _) = side_by_side(
        _ROUNDS, lambda: sprinkler(unused.pop()), partial(sprinkler, install), partial(_python, install, "-c", _IMPORTS)
    )
    for title, (seconds, printed) in {"the first time": first, "again": later}.items():
        if "P(rain = 1 | grass = 1) = 0.3577" not in printed:
            raise SystemExit(f"sprinkler: the answer is wrong, so the times mean nothing\n{printed}")
        yield Row(f"sprinkler, {title}", seconds, imports, f"`{_IMPORTS}`", "")


def _sampling(install: Path, model: str, data: Path) -> Row:
    """The kernels are compiled by the first run, which is not timed. The model's own code is never kept."""
    source = install / "data.npz"
    np.savez(source, **data_of(model, data))

    def draw(tool: str, form: str) -> Path:
        target = install / f"{tool} {form}.npy"
        _python(install, "-W", "ignore", "-c", _DRAW_ONCE, tool, model, form, 0, data, source, target)
        return target

    forms = list(in_stan.TEXTS[model])
    peers = [partial(draw, "stanli", form) for form in forms]
    (seconds, ours), *results = side_by_side(_ROUNDS, partial(draw, "ppl", ""), *peers)
    # As in `sampling.py`, the peer gets the form that gives the most effective draws in a given time.
    by_form = dict(zip(forms, results, strict=True))
    form = min(forms, key=lambda form: by_form[form][0] / diagnose(np.load(by_form[form][1])).ess_bulk.min())
    peers_seconds, theirs = by_form[form]
    gap = _gap(np.load(ours), np.load(theirs))
    require_close(model, gap, 5)
    peer = f"stanli, {form}" if form else "stanli"
    return Row(f"{model}, 4 x 1,000 draws", seconds, peers_seconds, peer, f"{gap:.1f} standard errors", "Sampling: ")


def _gap(ours: np.ndarray, theirs: np.ndarray) -> float:
    """The greatest difference of two means, in standard errors."""
    difference = ours.mean(axis=(0, 1)) - theirs.mean(axis=(0, 1))
    return np.max(np.abs(difference) / np.hypot(diagnose(ours).mcse, diagnose(theirs).mcse))
