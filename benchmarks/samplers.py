"""Sample one of the models of `benchmarks.models` with one tool, in a fresh process on one core.

python -m benchmarks.samplers TOOL MODEL FORM SEED FOLDER DATA.npz OUT.npz
"""

from __future__ import annotations

import os
import re
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from benchmarks.models import in_stan
from benchmarks.models.in_ppl import NAMES, text_of

Sampler = Callable[[], list[Any]]  # gives the draws of each of the model's `NAMES`, as (chain, draw, ...)
#: XLA is quicker on these with its loops left apart.
_LARGE_FOR_XLA = ("logistic",)


class Task(NamedTuple):
    model: str
    #: Which of its texts a peer gets.
    form: str
    seed: int
    folder: Path
    data: dict[str, Any]

    @property
    def peers_names(self) -> list[str]:
        return [name.replace(".", "_") for name in NAMES[self.model]]


def with_ppl(task: Task) -> Sampler:
    import ppl
    from ppl.infer.starts.scales import kept_scans

    names = NAMES[task.model]
    bound = ppl.model(text_of(task.model, task.folder)).given(task.data)

    def sample() -> list[Any]:
        kept_scans.clear()  # the search for peaks is warm-up, which every run pays for
        post = bound.infer(*names, seed=task.seed)
        return [post[name].draws for name in names]

    return sample


def with_stanli(task: Task) -> Sampler:
    import stanli

    text = in_stan.TEXTS[task.model][task.form]
    compiled = stanli.Model(stan_code=text, data=in_stan.with_sizes(task.model, task.data))

    def sample() -> list[Any]:
        fit = compiled.sample(seed=task.seed + 1, parallel_chains=1, refresh=0)
        cells: dict[str, list[tuple[list[int], str]]] = {}
        for cell in fit.names:
            name, *subscripts = re.findall(r"\w+", cell)
            cells.setdefault(name, []).append((list(map(int, subscripts)), cell))
        return [np.stack([fit.draws(cell) for _, cell in sorted(cells[name])], axis=-1) for name in task.peers_names]

    return sample


def with_numpyro(task: Task) -> Sampler:
    # XLA then compiles each whole loop into one kernel, which makes small models up to nine times faster.
    threshold = 0 if task.model in _LARGE_FOR_XLA else 10**8
    os.environ["XLA_FLAGS"] = f"--xla_backend_extra_options=xla_cpu_small_while_loop_byte_threshold={threshold}"
    import jax
    import numpyro

    from benchmarks.models import in_numpyro

    numpyro.enable_x64()
    model = getattr(in_numpyro, task.model.lower().replace(" ", "_"))
    kernel = numpyro.infer.NUTS(partial(model, task.data, task.form == "centred"))

    @jax.jit  # so that no later call compiles anything
    def chain(key: Any) -> Any:
        mcmc = numpyro.infer.MCMC(kernel, num_warmup=1000, num_samples=1000, progress_bar=False)
        mcmc.run(key)
        return mcmc.get_samples()

    def sample() -> list[Any]:
        runs = jax.device_get([chain(key) for key in jax.random.split(jax.random.PRNGKey(task.seed), 4)])
        return [np.array([run[name] for run in runs]) for name in task.peers_names]

    return sample


def _sampler(tool: str, model: str, form: str, seed: str, folder: str, source: str) -> Sampler:
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    task = Task(model, form, int(seed), Path(folder), dict(np.load(source)))
    return {"ppl": with_ppl, "stanli": with_stanli, "NumPyro": with_numpyro}[tool](task)


def _cells(draws: list[Any]) -> np.ndarray:
    """All the draws as one array over (chain, draw, cell)."""
    return np.concatenate([np.reshape(array, (*array.shape[:2], -1)) for array in draws], axis=-1)


def draw_once(tool: str, model: str, form: str, seed: str, folder: str, source: str, target: str) -> None:
    """Save the draws and end the process there, for a caller that times the whole of it."""
    sample = _sampler(tool, model, form, seed, folder, source)
    np.save(target, _cells(sample()))
    os._exit(0)


def main(tool: str, model: str, form: str, seed: str, folder: str, source: str, target: str) -> None:
    sample = _sampler(tool, model, form, seed, folder, source)

    began = time.perf_counter()
    draws = sample()
    warm = time.perf_counter() - began
    cold = time.process_time()

    # The first call may have compiled, unless it was stanli's. Short ones are repeated for a second, against noise.
    spent = warm if tool == "stanli" else 0.0
    while spent < 1:
        began = time.perf_counter()
        sample()
        seconds = time.perf_counter() - began
        warm = min(warm, seconds)
        spent += seconds

    np.savez(target, cells=_cells(draws), cold=cold, warm=warm)


if __name__ == "__main__":
    main(*sys.argv[1:])
