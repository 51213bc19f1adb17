"""Published instances that are too wide for elimination: marginals beside Ganak, and modes beside toulbar2.

Each side starts from the file. The time of the minimum cut, which has no peer, is taken at two sizes.
"""

from __future__ import annotations

import gzip
import math
import tempfile
import time
import warnings
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

import ppl
from benchmarks import scale
from benchmarks.timing import Row, require_close, side_by_side

GRIDS = ("grid_90_24", "grid_90_34")
MODES = ("grid_90_34", "promedas_60", "grids_28")
PEER_TIME_LIMIT = 20  # seconds
IMAGE = """
var s[r, c]: {-1, 1}
factor 0.7 * s[r, c] * s[r+1, c]
factor 0.7 * s[r, c] * s[r, c+1]
y[r, c] ~ Normal(s[r, c], 1.5)
"""


class _Instance(NamedTuple):
    scopes: list[list[int]]
    tables: list[np.ndarray]
    evidence: dict[int, int]

    def log_weight(self, values: dict[int, int]) -> float:
        states = values | self.evidence
        cells = [table[tuple(states[v] for v in scope)] for scope, table in zip(self.scopes, self.tables, strict=True)]
        return float(np.log(cells).sum())


def _read(path: Path) -> _Instance:
    words = iter(gzip.decompress(path.read_bytes()).split()[1:])

    def counted(kind: type) -> list:
        return [kind(next(words)) for _ in range(int(next(words)))]

    sizes = counted(int)
    scopes = [counted(int) for _ in range(int(next(words)))]
    tables = [np.reshape(counted(float), [sizes[v] for v in scope]) for scope in scopes]
    pairs = [int(word) for word in path.with_suffix(".evid").read_text().split()[1:]]
    return _Instance(scopes, tables, dict(zip(pairs[::2], pairs[1::2], strict=True)))


def _ganak(path: Path) -> float:
    """log10 P(evidence) of a binary network, in the encoding of Sang, Beame and Kautz.

    Only the ancestors of the evidence are encoded. A deterministic row is one clause, and any other has a coin.
    """
    from pyganak import WeightedCounter

    instance = _read(path)
    families = {scope[-1]: (scope[:-1], table) for scope, table in zip(instance.scopes, instance.tables, strict=True)}
    ancestors = list(instance.evidence)
    for child in ancestors:
        ancestors += [parent for parent in families[child][0] if parent not in ancestors]
    numbers = {variable: n for n, variable in enumerate(ancestors, 1)}

    def literal(variable: int, value: int) -> int:
        return numbers[variable] if value else -numbers[variable]

    clauses = [[literal(*observation)] for observation in instance.evidence.items()]
    coins: dict[int, np.ndarray] = {}
    for child in ancestors:
        parents, table = families[child]
        for row in np.ndindex(table.shape[:-1]):
            unless = [-literal(parent, value) for parent, value in zip(parents, row, strict=True)]
            if table[row].min() == 0:
                clauses.append([*unless, literal(child, int(table[row].argmax()))])
                continue
            coin = len(numbers) + len(coins) + 1
            coins[coin] = table[row] / table[row].sum()
            clauses += [[*unless, -coin, literal(child, 1)], [*unless, coin, literal(child, 0)]]

    counter = WeightedCounter()
    counter.new_vars(len(numbers) + len(coins))
    counter.add_clauses(clauses)
    for coin, (tails, heads) in coins.items():
        counter.set_lit_weight(coin, heads)
        counter.set_lit_weight(-coin, tails)
    return math.log10(counter.count())


def _all_marginals(path: Path) -> float:
    post = ppl.load(path).infer()
    if not post.exact:
        raise SystemExit(f"{path.name}: the marginals are not exact")
    return post.log_evidence / math.log(10)


def marginals(data: Path, threads: int, only: Sequence[str]) -> Iterator[Row]:
    for name in GRIDS:
        path = data / "hard" / f"{name}.uai.gz"
        (ours, found), (theirs, expected) = side_by_side(3, partial(_all_marginals, path), partial(_ganak, path))
        agreement = require_close(name, abs(found - expected), 1e-6)
        _, peak = scale.apart(scale.measure, scale.Work(name, "", 0, partial(_task_of_marginals, path)), 0)
        yield Row(f"{name}, all marginals in {peak / 1e6:.0f} MB", ours, theirs, "Ganak, the evidence alone", agreement)


def _task_of_marginals(path: Path, size: int) -> scale.Task:
    return partial(_all_marginals, path)


def _toulbar2(path: Path) -> tuple[float, dict[int, int]]:
    """The seconds that it takes, and its best values. It takes over Ctrl-C, so this needs a process of its own."""
    import pytoulbar2

    with tempfile.TemporaryDirectory() as folder:
        plain = Path(folder, path.stem)
        plain.write_bytes(gzip.decompress(path.read_bytes()))
        evidence = _read(path).evidence
        start = time.perf_counter()
        network = pytoulbar2.CFN()
        network.Read(str(plain))
        network.MultipleAssign(list(evidence), list(evidence.values()))
        values, _, _ = network.Solve(timeLimit=PEER_TIME_LIMIT)
    return time.perf_counter() - start, dict(enumerate(values))


def modes(data: Path, threads: int, only: Sequence[str]) -> Iterator[Row]:
    for name in MODES:
        path = data / "hard" / f"{name}.uai.gz"
        start = time.perf_counter()
        with warnings.catch_warnings(action="ignore", category=ppl.ModelWarning):
            mode = ppl.load(path).map()
        ours = time.perf_counter() - start
        theirs, values = scale.apart(_toulbar2, path)

        instance = _read(path)
        found = instance.log_weight({int(variable[1:]): value for variable, value in mode.items()})
        expected = instance.log_weight(values)
        require_close(name, expected - found, 1e-6)
        proof = "exact" if mode.exact else "not proved"
        yield Row(
            f"{name}: {mode.method}, {proof}", ours, theirs, "toulbar2", f"log weight {found:.2f} to {expected:.2f}"
        )


def _denoising(pixels: int) -> scale.Task:
    side = math.isqrt(pixels)
    r, c = np.indices((side, side))
    noisy = np.where(np.sin(r / 20) * np.cos(c / 31) > 0, 1, -1) + np.random.default_rng(0).normal(0, 1.5, r.shape)

    def task() -> None:
        if ppl.model(IMAGE).given(y=noisy).map().method != "minimum cut":
            raise SystemExit("the image was not solved by a minimum cut")

    return task


def minimum_cut() -> Iterator[str]:
    return scale.table("minimum-cut", [scale.Work("The mode of a noisy image", "pixels", 250_000, _denoising)])
