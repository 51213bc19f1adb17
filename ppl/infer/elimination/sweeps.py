"""Run one stage over all its rows, a tile at a time.

Tiles of different rows are independent and run on all cores. Sums of products are tried first; if the
kernel sees that underflow may have cost accuracy, those rows are run again in logarithms.
"""

from __future__ import annotations

import math
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from ppl.infer.elimination.kernels.steps import Semiring
from ppl.infer.elimination.kernels.transfer import by_row, copy_in
from ppl.infer.elimination.kernels.tree import SumProduct
from ppl.infer.elimination.kernels.workspace import Workspace
from ppl.infer.elimination.loading import Loader, Mode
from ppl.infer.elimination.lowering.stages import Stage
from ppl.infer.elimination.tables import Inputs
from ppl.ir.evaluate import Scope
from ppl.runtime.shipping import Rebuilt
from ppl.runtime.threads import in_parallel, seed_for


class Accumulator(Protocol):
    """Adds a tile's marginals up while they are in the cache, so that they need not be stored."""

    #: How many of the marginals' first columns are to be stored all the same.
    stored: int
    #: The bytes that a chain may spend on keeping its tiles, so as not to compute them twice.
    spare: float

    def __call__(self, loader: Loader, inputs: Inputs, outer: Scope, workspace: Workspace) -> Any:
        """The totals of a workspace that has had its backward pass. Those of two tiles can be added with `+`."""

    def to_plain(self, loaders: Sequence[Loader], totals: Any) -> Any:
        """A tile's totals, in a form that another process with the same loaders can take."""

    def from_plain(self, loaders: Sequence[Loader], plain: Any) -> Any:
        """The inverse of `to_plain`."""


class Request(NamedTuple):
    """What a sweep is to compute, beyond its message."""

    inputs: Inputs
    #: For marginals: the posterior of the kept variables or, when filtering, their prior, as (row, assignment).
    weights: np.ndarray | None = None
    filtering: bool = False
    #: For a trace back: the values of the kept variables, as (draw, row, variable).
    given: np.ndarray | None = None
    seed: np.random.SeedSequence | None = None
    accumulator: Accumulator | None = None

    def mode(self, semiring: Semiring) -> Mode:
        return Mode(semiring, self.weights is not None, self.given is not None, self.filtering)

    def generator(self, rows: range) -> np.random.Generator | None:
        """The random numbers of one tile, which do not depend on where or when it runs."""
        if self.seed is None:
            return None
        return np.random.default_rng(seed_for(self.seed, rows.start))


class Outcome(NamedTuple):
    """What a sweep has computed."""

    #: The log of the result, for each of the parent's rows and each assignment of the kept variables.
    message: np.ndarray
    marginals: np.ndarray | None  # (row, step, column)
    states: np.ndarray | None  # (draw, row, step, variable)
    #: What the accumulator gave, for each run of rows by its first. At the end all of it is under row 0.
    totals: dict[int, Any]


class Contribution(NamedTuple):
    """What one tile adds to the message, in some of the parent's rows."""

    rows: slice | np.ndarray
    message: np.ndarray


class Sweeper(Rebuilt):
    """Runs a stage of independent rows: each iteration of the kernel is a group of lanes."""

    def __init__(self, stage: Stage, constants: Container[str], keeps_rows: bool, loader: Loader | None = None) -> None:
        """Without `keeps_rows`, the messages of the rows along the innermost plate are multiplied together.

        A `loader` that is given may be that of the stage's template, whose indexes the scopes must then have.
        """
        sum_product = stage.sum_product
        self.stage = stage
        self.loader = loader or Loader(stage, constants)
        self.loaders = [self.loader]
        self.semiring = first_semiring(sum_product)
        self.kept_cells = stage.tree.cells(sum_product.kept)
        #: The rows that go into one row of the message.
        self._group = 1
        if stage.region.batch and not keeps_rows:
            self._group = stage.region.batch[-1].size
        rows_per_tile = self.loader.lanes
        if not sum_product.chained:
            rows_per_tile *= self.loader.length
        #: The first row of each tile.
        self.starts = range(0, stage.rows, rows_per_tile)
        #: What the rows count for, towards compiling. Only the plan of an E step is run many times.
        self._repeats = stage.rows // 4 if stage.statistics else 0
        self._is_network = self.semiring == Semiring.LINEAR and not (stage.region.folded or stage.children)

    def sweep(self, request: Request) -> Outcome:
        """Run all the rows."""
        if self._is_network and request.given is None and request.accumulator is None:
            outcome = self._rerun(request)
            if outcome is not None:
                return outcome
        result = self.room_for(request)
        self.gather(self.tiles(request, slice(0, self.stage.rows), result), result)
        return result

    def _rerun(self, request: Request) -> Outcome | None:
        """Run a network with no plates in the workspace of its last run, which takes less time than tiling would.

        There is no outcome if more than the evidence must be loaded, or on underflow.
        """
        tile = self.loader.reload(request.inputs.arrays, request.mode(Semiring.LINEAR))
        if tile is None:
            return None
        workspace = tile.workspace
        workspace.weights[0, 0, 0] = 1
        underflow = workspace.run(workspace.layout.both)
        outcome = None
        if not underflow:
            message = np.array(math.log(workspace.scales.item()) + tile.shift, ndmin=2)
            marginals = None
            if request.weights is not None:
                marginals = workspace.marginals.reshape(1, 1, -1).copy()
            outcome = Outcome(message, marginals, None, {})
        workspace.release()
        return outcome

    def room_for(self, request: Request) -> Outcome:
        """An outcome for the tiles to fill in."""
        stage = self.stage
        message = np.zeros((stage.rows // self._group, self.kept_cells))
        marginals = states = None
        if request.weights is not None:
            width = stage.width if request.accumulator is None else request.accumulator.stored
            marginals = np.empty((stage.rows, stage.steps, width))
        if request.given is not None:
            states = np.empty((len(request.given), stage.rows, stage.steps, len(stage.sum_product.sizes)), np.int32)
        return Outcome(message, marginals, states, {})

    def tiles(self, request: Request, part: slice, result: Outcome) -> Iterator[Contribution]:
        """Run the tiles of some rows, which put all but their messages in `result`."""
        length = self.starts.step

        def run_tile(start: int) -> Contribution:
            rows = range(start, min(start + length, part.stop))
            message = self.run(request, rows, self.semiring, result)
            if message is None:
                message = self.run(request, rows, Semiring.LOG, result)
            assert message is not None
            return self._contribution(rows, message)

        return in_parallel(run_tile, range(part.start, part.stop, length))

    def _contribution(self, rows: range, messages: np.ndarray) -> Contribution:
        """Multiply together the messages of the rows that have one parent row."""
        group = self._group
        if group == 1:
            return Contribution(slice(rows.start, rows.stop), messages)
        parents = np.arange(rows.start // group, rows[-1] // group + 1)
        firsts = np.maximum(parents * group - rows.start, 0)
        return Contribution(parents, np.add.reduceat(messages, firsts))

    def gather(self, contributions: Iterable[Contribution], result: Outcome) -> None:
        """Add up all the tiles in order, so that rounding does not depend on which finished first."""
        for start, (rows, message) in zip(self.starts, contributions, strict=True):
            result.message[rows] += message
            if start and start in result.totals:
                result.totals[0] += result.totals.pop(start)

    def scope(self, arrays: Mapping[str, Any], rows: range) -> Scope:
        """A scope with one axis, which runs over some rows."""
        batch = self.loader.stage.region.batch
        if not batch:
            return Scope(arrays, shape=(1,))
        if len(batch) == 1:
            return Scope(arrays).over(batch, [rows])
        shape = [index.size for index in self.stage.region.batch]
        positions = np.unravel_index(np.arange(rows.start, rows.stop), shape)
        return Scope(arrays, dict(zip(batch, positions, strict=True)), (len(rows),))

    def run(self, request: Request, rows: range, semiring: Semiring, result: Outcome) -> np.ndarray | None:
        """Put one tile's marginals or states in `result`. Return its rows' messages, or None on underflow."""
        scope = self.scope(request.inputs.arrays, rows)
        workspace, shift, _ = self.loader.load(request.inputs, scope, rows, request.mode(semiring), self._repeats)
        part = slice(rows.start, rows.stop)
        if request.weights is not None:
            self._load_weights(workspace, request.weights[part])
        underflow = workspace.run(workspace.layout.both)
        if underflow and workspace.linear:
            return None

        scales = by_row(workspace.scales, len(rows))
        message = workspace.logarithms(scales) + np.reshape(shift, (-1, 1))
        if result.marginals is not None and result.marginals.size:
            marginals = workspace.marginals[:, : result.marginals.shape[-1]]
            result.marginals[part, 0] = by_row(workspace.probabilities(marginals), len(rows))
        if result.marginals is not None and request.accumulator is not None:
            result.totals[rows.start] = request.accumulator(self.loader, request.inputs, scope, workspace)
        if result.states is not None and request.given is not None:
            result.states[:, part, 0] = self._trace(workspace, rows, request.given, request.generator(rows))
        workspace.release()
        return message

    def _load_weights(self, workspace: Workspace, weights: np.ndarray) -> None:
        """Start the backward pass from the posterior of the kept variables, as (row, assignment)."""
        weights = workspace.encoded(weights)
        if weights.size > 1:
            copy_in(workspace.weights, weights.T[None], chained=False)
        else:
            workspace.weights[:] = weights
        if self.loader.pooled:
            workspace.clear_sums()
            lanes_in_use = (len(weights) - 1) % self.loader.lanes + 1
            workspace.weights[-1, :, lanes_in_use:] = workspace.zero  # spare lanes must add nothing to the sums

    def _trace(
        self, workspace: Workspace, rows: range, given: np.ndarray, rng: np.random.Generator | None
    ) -> np.ndarray:
        """Choose a value for every variable of a tile, as (draw, row, variable)."""
        sum_product = self.stage.sum_product
        draws = len(given)
        iterations = workspace.count
        variables = len(sum_product.sizes)
        lanes = self.loader.lanes
        row_of_lane = np.resize(np.arange(rows.start, rows.stop), (iterations, lanes))
        states = np.zeros((draws, iterations + 1, variables, lanes), dtype=np.int32)
        states[:, :-1, sum_product.kept] = given[:, row_of_lane].swapaxes(2, 3)
        workspace.trace(states, rng)
        chosen = states[:, :-1].swapaxes(2, 3).reshape(draws, iterations * lanes, variables)
        return chosen[:, : len(rows)]


def first_semiring(sum_product: SumProduct) -> Semiring:
    """The semiring to try first. Only logarithms can mix sums with maxima."""
    eliminated = set(range(len(sum_product.sizes))).difference(sum_product.kept)
    maximised = eliminated.intersection(sum_product.maximised)
    if not maximised:
        return Semiring.LINEAR
    return Semiring.MAX if maximised == eliminated else Semiring.LOG
