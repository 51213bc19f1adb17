"""Run one slice along a time plate: the fast form of forward-backward and of Viterbi's algorithm.

The forward pass carries alpha, normalised, from each step to the next, and the product of the normalisers is the
evidence. The pass back gives marginals or paths. `textbook/forward_backward.py` has the same in a few lines.

Each iteration of the kernel is a step, and sequences lie side by side in its lanes. On the way forwards
a long chain keeps only what is carried into each tile. The pass back computes the tile again from that,
so memory does not grow with the length, beyond the results. Most tiles are spared that by a guess at what the pass
back will bring them, as `paths.py` and `smoothing.py` describe.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple, TypeVar

import numpy as np

from ppl.infer.elimination.ends import Ends, Swaps, between, swappable_ends
from ppl.infer.elimination.kernels.steps import SAW_TINY, SAW_ZERO, Semiring
from ppl.infer.elimination.kernels.transfer import padded
from ppl.infer.elimination.kernels.workspace import Workspace
from ppl.infer.elimination.loading import Loader, Mode, Tile
from ppl.infer.elimination.lowering.stages import Stage
from ppl.infer.elimination.paths import Paths
from ppl.infer.elimination.smoothing import EarlySmoother, run_backward
from ppl.infer.elimination.sweeps import Outcome, Request, Sweeper
from ppl.infer.elimination.tables import Inputs
from ppl.ir.evaluate import Scope
from ppl.runtime.threads import ahead

END_STEPS = 4  # initial and final lines apply in these, so the steps between can share their tables
TILES_KEPT = 8
_FACTORS_PER_LOG = 16
_SHALLOW = math.log(1e-100)  # tables whose product stays above this cannot underflow to a false zero

Loaded = TypeVar("Loaded")


class _Run(NamedTuple):
    """Consecutive steps, and the loader of their tables."""

    loader: Loader
    steps: range
    #: The iterations of that loader in the whole sweep, if they may run as compiled code.
    repeats: int = 0
    #: The tables of the steps at the ends, if it takes those in.
    swaps: Swaps | None = None

    def in_tiles(self) -> list[_Run]:
        loader, steps, repeats, swaps = self
        starts = range(0, len(steps), loader.length)
        return [_Run(loader, steps[start : start + loader.length], repeats, swaps) for start in starts]


class Carried(NamedTuple):
    """What an online filter hands from one step to the next."""

    #: For each group of lanes: the log probabilities of the carried variables, given the kept ones.
    carries: list[np.ndarray]
    #: The log evidence of all steps so far, for each row and each assignment of the kept variables.
    message: np.ndarray


class ChainLoaders(NamedTuple):
    """What loads the steps of a chain. A short one has only the first."""

    any_step: Loader
    #: For the steps that are more than `end_steps` from both ends.
    middle: Loader | None = None
    end_steps: int = 0
    #: The ends, if the middle's loader can serve them too.
    ends: Ends | None = None


def chain_loaders(stage: Stage, constants: Container[str], any_step: Loader) -> ChainLoaders:
    end_steps = max(END_STEPS, stage.region.lag)
    if stage.steps <= (1 + END_STEPS) * end_steps:
        return ChainLoaders(any_step)
    middle = Loader(stage, constants, between(stage, end_steps, end_steps))
    if stage.statistics:  # whose totals are read off the tables
        return ChainLoaders(any_step, middle, end_steps)
    return ChainLoaders(any_step, middle, end_steps, swappable_ends(stage, middle, end_steps))


class ChainSweeper(Sweeper):
    """Runs a stage whose rows are sequences."""

    def __init__(self, stage: Stage, constants: Container[str], loaders: ChainLoaders | None = None) -> None:
        self._loaders = loaders = loaders or chain_loaders(stage, constants, Loader(stage, constants))
        super().__init__(stage, constants, keeps_rows=True, loader=loaders.any_step)
        if loaders.middle is not None:
            self.loaders.append(loaders.middle)

    def runs(self, inputs: Inputs, semiring: Semiring) -> list[_Run]:
        """The steps of each tile, in order."""
        any_step, middle, end_steps, ends = self._loaders
        steps = range(self.stage.steps)
        if middle is None:
            return _Run(any_step, steps).in_tiles()
        repeats = len(steps) * len(self.starts)
        swaps = ends and ends.swaps(inputs, semiring == Semiring.LINEAR)
        if swaps:
            return _Run(middle, steps, repeats, swaps).in_tiles()
        head = _Run(any_step, steps[:end_steps])
        tail = _Run(any_step, steps[-end_steps:])
        return head.in_tiles() + _Run(middle, steps[end_steps:-end_steps], repeats).in_tiles() + tail.in_tiles()

    def tile_scope(self, request: Request, rows: range, steps: range) -> Scope:
        """A scope with the axes (step, row)."""
        time = self.loader.stage.region.time
        assert time is not None
        return self.scope(request.inputs.arrays, rows).over([time], [steps])

    def load(self, request: Request, rows: range, run: _Run, mode: Mode) -> Tile:
        loader, steps, repeats, swaps = run
        tile = loader.load(request.inputs, self.tile_scope(request, rows, steps), rows, mode, repeats)
        return tile if swaps is None else swaps.applied(tile, steps, self.stage.steps)

    def run(self, request: Request, rows: range, semiring: Semiring, result: Outcome) -> np.ndarray | None:
        """Put some sequences' marginals or states in `result`. Return their messages, or None on underflow."""
        passes = _Passes(self, request, rows, semiring, result)
        message = passes.forward()
        if message is not None:
            passes.back()
        return message

    def step(self, request: Request, position: int, before: Carried | None) -> tuple[Outcome, Carried]:
        """Take one step only, for online filtering. It works in logarithms, since it cannot go back after underflow."""
        stage = self.stage
        run = _Run(self.loader, range(position, position + 1))
        message = np.zeros((stage.rows, self.kept_cells)) if before is None else before.message.copy()
        marginals = None
        if request.weights is not None:
            marginals = np.full((stage.rows, stage.steps, stage.width), np.nan)
        carries = []
        for n, start in enumerate(self.starts):
            part = slice(start, start + self.starts.step)
            tile = self.load(request, range(stage.rows)[part], run, request.mode(Semiring.LOG))
            workspace = tile.workspace
            workspace.carry_in[:] = initial_carry(stage, Semiring.LOG) if before is None else before.carries[n]
            workspace.run(workspace.layout.forward)
            carries.append(workspace.carry_out.copy())
            if marginals is not None and request.weights is not None:
                _filter(workspace, message[part], request.weights[part], marginals[part, position : position + 1])
            message[part] += log_growth(tile)
            workspace.release()
        return Outcome(message, marginals, None, {}), Carried(carries, message)


class _Passes:
    """The forward pass and the pass back, over all the steps of the sequences that share a group of lanes."""

    def __init__(
        self, sweeper: ChainSweeper, request: Request, rows: range, semiring: Semiring, result: Outcome
    ) -> None:
        self._sweeper = sweeper
        self._request = request
        self._rows = rows
        self._result = result
        self._mode = mode = request.mode(semiring)
        self._runs = sweeper.runs(request.inputs, semiring)
        part = slice(rows.start, rows.stop)
        self._weights = None if request.weights is None else request.weights[part]
        self._marginals = None if result.marginals is None else result.marginals[part]
        self._paths = None
        if request.given is not None and result.states is not None:
            self._paths = Paths(sweeper.stage, request.given[:, part], request.generator(rows), result.states[:, part])

        self._is_alone = len(rows) == sweeper.stage.rows
        self._goes_back = mode.traced or (mode.backward and not mode.filtering)
        #: Whether every tile stays in memory for the pass back, or else only what is carried into it.
        self._keeps_tiles = self._goes_back and self._tiles_fit()
        #: The tiles that wait for the pass back, by their numbers.
        self._workspaces: dict[int, Workspace] = {}
        self._carries_in: list[np.ndarray | float] = []
        may_guess = self._goes_back and not self._keeps_tiles and sweeper.kept_cells == 1
        #: Whether the best path is traced on the way forwards, as `paths.py` describes.
        self._guesses = may_guess and mode.traced and semiring == Semiring.MAX
        self._smoother = None
        if may_guess and not mode.traced and semiring == Semiring.LINEAR and request.accumulator is None:
            assert self._marginals is not None
            self._smoother = EarlySmoother(self._marginals, max(len(run.steps) for run in self._runs))

    def _tiles_fit(self) -> bool:
        if len(self._runs) <= TILES_KEPT:
            return True
        accumulator = self._request.accumulator
        if accumulator is None or not accumulator.spare or not self._is_alone:
            return False
        return sum(run.loader.bytes(self._mode) for run in self._runs) <= accumulator.spare

    def _in_turn(self, load: Callable[[int], Loaded], tiles: Sequence[int]) -> Iterator[Loaded]:
        """Load tiles in order: ahead of their use, if there are many and no other rows keep the cores busy."""
        if self._is_alone and len(tiles) > TILES_KEPT and not self._guesses:
            return ahead(load, tiles)
        return map(load, tiles)

    def forward(self) -> np.ndarray | None:
        """Run the forward algorithm. Return the log evidence as (row, kept assignment), or None on underflow."""
        sweeper = self._sweeper
        mode = self._mode
        if self._goes_back and not (self._keeps_tiles or self._guesses or self._smoother):
            mode = Mode(mode.semiring)  # each tile will be computed again, so this pass need record nothing

        def load(n: int) -> Tile:
            return sweeper.load(self._request, self._rows, self._runs[n], mode)

        message = np.zeros((len(self._rows), sweeper.kept_cells))
        carry: np.ndarray | float = initial_carry(sweeper.stage, mode.semiring)
        least_scale = 1.0
        tiles = self._in_turn(load, range(len(self._runs)))
        for n, tile in enumerate(tiles):
            steps = self._runs[n].steps
            workspace = tile.workspace
            workspace.carry_in[:] = carry
            workspace.least_scale = least_scale
            if underflows(tile, workspace.run(workspace.layout.forward)):
                return None
            if self._goes_back:
                self._carries_in.append(carry)
            carry = self._last_carry = workspace.carry_out.copy()
            least_scale = workspace.least_scale
            if mode.filtering and self._weights is not None and self._marginals is not None:
                _filter(workspace, message, self._weights, self._marginals[:, steps.start : steps.stop])
            message = message + log_growth(tile)
            self._set_aside(n, workspace)
        return message

    def _set_aside(self, n: int, workspace: Workspace) -> None:
        """After its forward pass, keep a tile for the pass back, finish it from a guess, or let it go."""
        steps = self._runs[n].steps
        is_kept = n == len(self._runs) - 1  # no guess is made for the last
        if self._guesses and self._paths is not None:
            self._paths.guess(steps, workspace)
        elif self._smoother is not None and self._smoother.is_guessing:
            self._smoother.guess(steps, workspace)
        else:
            is_kept = self._keeps_tiles
            if not is_kept:
                workspace.release()
        if is_kept:
            self._workspaces[n] = workspace

    def back(self) -> None:
        """Run the pass back, if the request needs one."""
        last_first = range(len(self._runs))[::-1]
        if self._paths is not None:
            self._trace(self._paths, last_first)
        elif self._keeps_tiles:
            self._smooth(reversed(self._workspaces.values()))
        elif self._smoother is not None and self._smoother.is_guessing:
            self._confirm(self._smoother, last_first)
        elif self._goes_back:
            self._smooth(self._in_turn(self._after_forward, last_first))

    def _after_forward(self, n: int) -> Workspace:
        """The workspace of tile `n`, as its forward pass leaves it."""
        if n in self._workspaces:
            return self._workspaces[n]
        workspace = self._sweeper.load(self._request, self._rows, self._runs[n], self._mode).workspace
        workspace.carry_in[:] = self._carries_in[n]
        workspace.run(workspace.layout.forward)
        return workspace

    def _trace(self, paths: Paths, last_first: range) -> None:
        """Follow the best path, or draws, from the last step to the first."""
        paths.start(self._last_carry, self._mode.semiring == Semiring.LINEAR)
        if self._guesses:
            for n in last_first:
                if not paths.confirms(self._runs[n].steps):
                    paths.extend(self._runs[n].steps, self._after_forward(n))
            return
        workspaces = self._in_turn(self._after_forward, last_first)
        for run, workspace in zip(reversed(self._runs), workspaces, strict=True):
            paths.extend(run.steps, workspace)

    def _confirm(self, smoother: EarlySmoother, last_first: range) -> None:
        """Pass back over the tiles, and smooth again each one whose guess was wrong."""
        for n in last_first:
            if not smoother.confirms(self._runs[n].steps):
                smoother.extend(self._runs[n].steps, self._after_forward(n))

    def _smooth(self, workspaces: Iterable[Workspace]) -> None:
        """Run the backward algorithm over the tiles, last first. What the kernel calls the weights is beta."""
        assert self._weights is not None and self._marginals is not None
        request = self._request
        beta = None
        for (loader, steps, *_), workspace in zip(reversed(self._runs), workspaces, strict=True):
            if beta is None:
                _start_backward(workspace, self._weights.T[None])
            else:
                workspace.weights[:] = beta
            run_backward(workspace, self._marginals[:, steps.start : steps.stop])
            if request.accumulator is not None:
                scope = self._sweeper.tile_scope(request, self._rows, steps)
                totals = request.accumulator(loader, request.inputs, scope, workspace)
                if beta is not None:
                    totals = self._result.totals[self._rows.start] + totals
                self._result.totals[self._rows.start] = totals
            beta = workspace.weights.copy()
            workspace.release()


def initial_carry(stage: Stage, semiring: Semiring) -> float:
    """What is carried into the first step. Nothing reads those cells, so they need only sum, or maximise, to 1."""
    sum_product = stage.sum_product
    summed = [variable for variable in sum_product.carried_in if variable not in sum_product.maximised]
    cells = stage.tree.cells(summed)
    return 1 / cells if semiring == Semiring.LINEAR else -math.log(cells)


def underflows(tile: Tile, seen: int) -> bool:
    """Whether the signs that a forward pass saw mean a loss of accuracy. A zero among shallow tables is a true one."""
    if not tile.workspace.linear:
        return False
    return bool(seen & SAW_TINY or (seen & SAW_ZERO and tile.depth < _SHALLOW))


def log_growth(tile: Tile) -> np.ndarray:
    """What a tile's forward pass adds to the log evidence, as (row, kept assignment)."""
    workspace, shift, _ = tile
    scales = workspace.scales[:, :, : len(shift)]
    if not workspace.linear:  # logarithms are never shifted
        return np.add.reduce(scales).T
    return (_log_product(scales) + shift).T


def _log_product(factors: np.ndarray) -> np.ndarray:
    """The log of the product along the first axis.

    A logarithm costs many products, so the factors are first multiplied in groups, unless one of those underflows.
    """
    whole = len(factors) // _FACTORS_PER_LOG * _FACTORS_PER_LOG
    if whole > 2000:
        with suppress(FloatingPointError), np.errstate(under="raise", over="raise"):
            products = factors[:whole].reshape(_FACTORS_PER_LOG, -1, *factors.shape[1:]).prod(axis=0)
            factors = np.concatenate([products, factors[whole:]])
    with np.errstate(divide="ignore"):
        return np.log(factors).sum(axis=0)


def _filter(workspace: Workspace, message: np.ndarray, prior: np.ndarray, marginals: np.ndarray) -> None:
    """Fill in a tile's filtered marginals, given the message before it and the kept variables' prior.

    Each step goes backwards by itself, from the posterior that the kept variables have at that step.
    """
    scales = workspace.scales[:, :, : len(message)]
    with np.errstate(divide="ignore", invalid="ignore"):
        before = np.log(prior) + message
        logs = before.T + np.cumsum(workspace.logarithms(scales), axis=0)
        weights = np.exp(logs - logs.max(axis=1, keepdims=True))
        posterior = np.nan_to_num(weights / weights.sum(axis=1, keepdims=True))
    _start_backward(workspace, posterior)
    run_backward(workspace, marginals)


def _start_backward(workspace: Workspace, posterior: np.ndarray) -> None:
    """Weigh every carried state alike, by the kept variables' posterior, which is (iteration, assignment, row)."""
    iterations, _, lanes = workspace.weights.shape
    weights = padded(workspace.encoded(posterior), lanes)
    by_kept = workspace.weights.reshape(iterations, posterior.shape[1], -1, lanes)
    by_kept[:] = weights[:, :, None]
