"""A latent Gaussian model, and its block for some values of the hyperparameters.

The equations and the sites' predictors are laid out once, as the rows of a Gaussian system. Those of its numbers that
rest on the hyperparameters are the outputs of a tape, which also carries a gradient in the numbers back to them.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from ppl.autodiff.tape import Output, Tape
from ppl.errors import DataError, Error, ModelError, TooLarge, listing, quoted, show_bytes
from ppl.infer.continuous_parts import time_of
from ppl.infer.gaussian.kernels.ordering import junction_tree
from ppl.infer.gaussian.kernels.system import ROWS, WIDTH
from ppl.infer.gaussian.lowering.layout import Layout, Piece
from ppl.infer.latent_gaussian.kernels.rows import Rows
from ppl.infer.latent_gaussian.kernels.solver import Solution, Solver
from ppl.infer.latent_gaussian.lowering.lines import Lines, sorted_lines
from ppl.infer.latent_gaussian.lowering.sites import Sites
from ppl.infer.problem import MOST_WORK, Problem
from ppl.ir import expr as ir
from ppl.ir.evaluate import Scope
from ppl.ir.faults import blame, first_cell
from ppl.ir.graph import Node, names_in
from ppl.native.generate import compute

Values = Mapping[str, Any]

_BYTES_PER_ENTRY = 70  # of the rows' matrix, while its pattern is worked out
_BYTES_PER_SITE = 500  # for its likelihood's tape, at two of Newton's iterates
_ROUNDING = 1e-12  # of a mean, which is all the spread that equal numbers may seem to have
_SOLUTIONS = 10  # about how many a tree serves, which says how long a search for its order is worth


def latent_gaussian(
    problem: Problem, wanted: Collection[str] = (), hyperparameters: Sequence[str] | None = None, smooth: bool = True
) -> LatentGaussian:
    """Lower the lines that the evidence and the `wanted` names rest on, or raise `Unsupported`.

    The block has every continuous unknown but the `hyperparameters`, which by default are as few as they can be. With
    `smooth`, no site may have a jump or a kink.
    """
    return LatentGaussian(sorted_lines(problem, wanted, hyperparameters, smooth))


class LatentGaussian:
    """A Gaussian block, its sites, and the terms that read only the hyperparameters."""

    def __init__(self, lines: Lines) -> None:
        self.lines = lines
        self.problem = lines.problem
        self.hidden = lines.hidden
        self.hyperparameters = lines.hyperparameters
        self.sites: list[Sites] = []
        self.site_count = 0
        for line in lines.sites:
            self.sites.append(Sites(line, self.site_count, lines.varying, lines.arrays, lines.smooth))
            self.site_count = self.sites[-1].part.stop

        self.layout = layout = Layout(lines.unknowns.values(), lines.arrays, lines.is_known, self.problem.memory)
        for branch, taken in lines.equations:
            layout.add(branch, taken, ir.ZERO)
        for sites in self.sites:
            layout.add(sites.equations(), np.ones(sites.index.size, bool), ir.ZERO)
        self.system = layout.system(layout.numbers(), 1, self._times())
        entries = float(self.system.factors[:, ROWS].astype(float) @ self.system.factors[:, WIDTH])
        layout.require_room(_BYTES_PER_ENTRY * entries + _BYTES_PER_SITE * self.site_count)
        self.rows = Rows(self.system, self.site_count)

        pieces = [piece for piece in layout.pieces if not lines.is_known(piece.value)]
        #: The places of the numbers that change, piece by piece.
        self.places = [_places(piece) for piece in pieces]
        outputs = [Output(piece.value, tuple(piece.strides)) for piece in pieces]
        outputs += [Output(term.expr, term.plates) for term in lines.rest]
        self.tape = Tape(outputs, lines.varying, lines.arrays)
        #: A one for each cell of each of the other terms.
        self.rest_cells = [np.ones([index.size for index in term.plates]) for term in lines.rest]

    def _times(self) -> list[Any] | None:
        """Say when each factor happens, so that the chains of several nodes are eliminated step by step."""
        time = time_of(self.problem.graph, self.lines.unknowns)
        if time is None:
            return None

        def steps(node: Node) -> Any:
            if node.name not in self.lines.unknowns:
                return time.size
            along = [index for index in node.plates if index.domain is time.domain]
            return Scope({}).over(node.plates).evaluate(along[0]) if along else -1

        return [steps(branch.node) for branch, _ in self.layout.blocks]

    def solver_within(self, memory: float) -> Solver | None:
        """Build the junction tree, unless its tables would pass `memory` bytes."""
        is_identity = [_is_identity(branch.node, branch.leaf, self.lines) for branch, _ in self.layout.blocks]
        tree = junction_tree(self.system, self.layout.by_factor(is_identity).astype(bool), memory, _SOLUTIONS)
        if tree is None:
            return None
        return Solver(self.system, self.rows, tree, self.layout.flat(self.system))

    @cached_property
    def solver(self) -> Solver:
        memory = self.problem.memory
        solver = self.solver_within(memory / 3)  # Newton's method holds two solutions, and an earlier mode's
        if solver is None or solver.work > MOST_WORK / _SOLUTIONS * max(1, memory / 4e9):
            names = listing((f"`{name}`" for name in self.hidden), 4)
            message = f"the Gaussian cells of {names} are too closely tied for the budget of {show_bytes(memory)}"
            raise TooLarge(message, self.problem.graph.nodes[self.hidden[0]].span, "raise `memory`")
        return solver

    def at(self, values: Values) -> Block:
        return Block(self, values)

    def by_name(self, cells: np.ndarray) -> dict[str, np.ndarray]:
        """Cut an array with the axes (cell, ...) into one for each node, with the axes (..., *node's)."""
        arrays = {}
        for name, span in self.layout.spans.items():
            shape = (*cells.shape[1:], *self.layout.hidden[name].shape)
            arrays[name] = np.moveaxis(cells[span], 0, -1).reshape(shape)
        return arrays

    @property
    def is_read_by_data(self) -> np.ndarray:
        """For each entry of the rows, whether its row is an observation's or a site's."""
        is_data = self.layout.by_factor(
            [branch.node.name not in self.layout.hidden for branch, _ in self.layout.blocks]
        )
        return is_data.repeat(self.system.factors[:, ROWS])[self.rows.row]

    @property
    def has_slopes(self) -> bool:
        """Whether the data reads some unknown by a coefficient that differs from row to row."""
        of_data = [branch for branch, _ in self.layout.blocks if branch.node.name not in self.layout.hidden]
        plates = {index for branch in of_data for index in branch.node.plates}
        return any(term.coefficient.free & plates for branch in of_data for term in branch.terms)

    def design(self, name: str) -> np.ndarray:
        """Give the coefficients with which other lines read a node of vectors, with the axes (reading, element).

        A reading whose coefficients change with the hyperparameters is left out.
        """
        rows = self.rows
        span = self.layout.spans[name]
        size = self.layout.hidden[name].shape[-1]
        numbers = self.system.numbers.copy()
        for places in self.places:
            numbers[places] = np.nan
        is_other = self.layout.by_factor([branch.node.name != name for branch, _ in self.layout.blocks])
        is_read = is_other.repeat(self.system.factors[:, ROWS])[rows.row]
        is_read &= (span.start <= rows.cell) & (rows.cell < span.stop)
        vector, element = np.divmod(rows.cell[is_read] - span.start, size)
        readings, reading = np.unique(rows.row[is_read] * np.int64(span.stop) + vector, return_inverse=True)
        entries = np.bincount(reading * size + element, numbers[rows.coefficients[is_read]], len(readings) * size)
        design = entries.reshape(-1, size)
        return design[np.isfinite(design).all(axis=1)]

    def fault(self, values: Values) -> Error | None:
        """Find why the density is not finite, by evaluating the lines as written with a zero in each unknown cell."""
        nodes = self.problem.graph.nodes
        arrays = self.layout.at_origin(self.at(values).arrays)
        for term in self.lines.terms():
            scope = Scope(arrays).over(term.plates)
            densities = scope.full(term.expr)
            if np.isnan(densities).any():
                return blame(term.expr, scope, np.isnan(densities), nodes, term.span)
            is_data = term.owner in self.problem.evidence.values and term.owner not in self.layout.hidden
            if is_data and (densities == -np.inf).any():
                node = nodes[term.owner or ""]
                cell = (*first_cell(densities == -np.inf, scope.shape), *[0] * node.event_rank)
                message = f"`{node.show_cell(cell)}` has a value that its line cannot give here"
                return DataError(message, term.span, "mend the data, or choose a distribution whose support has it")
        return self._impropriety(values)

    def _impropriety(self, values: Values) -> Error | None:
        """Flat priors are improper if even a normal observation of every predictor would not hold them."""
        flat = self.solver.flat
        if not flat.size or self.at(values).solve(np.ones(self.site_count), np.zeros(self.site_count)):
            return None
        names = list(dict.fromkeys(map(self.layout.node_of, flat.tolist())))
        message = f"the posterior is improper: the evidence does not determine the flat {quoted(names)}"
        hint = "give a proper prior, or remove inputs that repeat each other"
        return ModelError(message, self.problem.graph.nodes[names[0]].span, hint)


def _is_identity(node: Node, leaf: ir.Expr, lines: Lines) -> bool:
    return node.name in lines.unknowns and not isinstance(leaf, ir.Dist)


def _places(piece: Piece) -> np.ndarray:
    """Give the place of each of a piece's numbers, with an axis for each of its indexes."""
    places = np.array(piece.start)
    for index, stride in piece.strides.items():
        places = places[..., None] + stride * np.arange(index.size)
    return places


class Block:
    """A model's Gaussian system, with its numbers for some values of the hyperparameters."""

    def __init__(self, model: LatentGaussian, values: Values) -> None:
        self.model = model
        #: The hyperparameters, and the recurrences that follow from those.
        self.values = {name: np.asarray(values[name], float)[()] for name in model.hyperparameters}
        if model.lines.recurrences:
            self._compute_recurrences()
        self._run = model.tape.run(self.values)
        outputs = model.tape.outputs(self._run)
        self.numbers = model.system.numbers.copy()
        for places, output in zip(model.places, outputs, strict=False):
            self.numbers[places] = output
        #: The sum of the terms that do not read the block, among which are the hyperparameters' priors.
        self.log_rest = 0.0
        for cells, output in zip(model.rest_cells, outputs[len(model.places) :], strict=True):
            self.log_rest += float(np.add.reduce(cells * output, None))

    def _compute_recurrences(self) -> None:
        recurrences = self.model.lines.recurrences
        arrays = self.arrays
        for step in self.model.problem.graph.steps:
            if recurrences.keys() >= set(names_in(step)):
                compute(step, recurrences, arrays, lenient=True)
        self.values |= {name: arrays[name] for name in recurrences}

    @property
    def arrays(self) -> dict[str, Any]:
        """All that the lines read."""
        return {**self.model.lines.arrays, **self.values}

    def solve(self, precision: np.ndarray, shift: np.ndarray) -> Solution | None:
        """Give the block's distribution if each site were exp(shift η - precision η² / 2), or None if it has none."""
        return self.model.solver.solve(self.numbers, precision, shift)

    def loadings(self, name: str) -> np.ndarray:
        """Give the root mean square of the coefficients with which the data reads a node, or 1 if it does not.

        For a node of vectors there is one for each element, as an intercept and a slope have different units.
        """
        model = self.model
        rows = model.rows
        node = model.layout.hidden[name]
        span = model.layout.spans[name]
        is_read = model.is_read_by_data & (span.start <= rows.cell) & (rows.cell < span.stop)
        size = node.shape[-1] if node.event_rank else 1
        element = (rows.cell[is_read] - span.start) % size
        squares = np.bincount(element, np.square(self.numbers[rows.coefficients[is_read]]), size)
        return np.sqrt(np.where(squares > 0, squares / np.maximum(np.bincount(element, minlength=size), 1), 1.0))

    def remoteness(self) -> float:
        """Give how many of its standard deviations the input of a typical random slope lies from 0, or 0 with none."""
        rows = self.model.rows
        is_effect = np.zeros(rows.cell_count, bool)
        for name, span in self.model.layout.spans.items():
            is_effect[span] = bool(self.model.layout.hidden[name].plates)
        is_effect[self.model.layout.flat(self.model.system)] = False
        is_read = self.model.is_read_by_data & is_effect[rows.cell]
        cells = rows.cell[is_read]
        inputs = self.numbers[rows.coefficients[is_read]]
        counts = np.maximum(np.bincount(cells), 1)
        means = np.bincount(cells, inputs) / counts
        sds = np.sqrt(np.bincount(cells, np.square(inputs - means[cells])) / counts)
        varies = sds > _ROUNDING * np.abs(means)
        return float(np.quantile(np.abs(means[varies]) / sds[varies], 0.75)) if varies.any() else 0.0

    def log_likelihoods(self, predictors: np.ndarray) -> np.ndarray:
        """Give each site's log likelihood at predictors with the axes (..., site)."""
        points = predictors.reshape(math.prod(predictors.shape[:-1]), self.model.site_count)
        arrays = self.arrays
        results = np.empty(points.shape)
        for sites in self.model.sites:
            results[:, sites.part] = sites.log_likelihoods(points[:, sites.part], arrays)
        return results.reshape(predictors.shape)

    def pull_back(self, by_number: np.ndarray, direct: Sequence[Values]) -> dict[str, np.ndarray]:
        """Turn a gradient in the numbers into one in the hyperparameters. Add that of `log_rest`, and some others."""
        model = self.model
        seeds = [by_number[places] for places in model.places]
        gradient = {name: np.zeros(shape) for name, shape in model.lines.varying.items()}
        for part in (model.tape.gradient(self._run, seeds + model.rest_cells), *direct):
            for name, share in part.items():
                gradient[name] += share
        for name in model.lines.recurrences:  # no tape runs back through these
            del gradient[name]
            for ancestor in model.problem.graph.ancestors([name]).intersection(model.hyperparameters):
                gradient[ancestor][...] = np.nan
        return gradient
