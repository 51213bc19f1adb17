"""The posterior of a linear-Gaussian part, for each assignment of the finite unknowns that it reads.

The junction tree can answer everything. A long chain whose steps are alike has a quicker smoother for what is asked
most often. A part with quadratic factors is a field, which is first factorised into a directed system.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from ppl.errors import (
    ImpossibleEvidence,
    ModelError,
    TooLarge,
    Unsupported,
    as_written,
    listing,
    plural,
    quoted,
    show_bytes,
)
from ppl.infer.gaussian.filtering import Filtering
from ppl.infer.gaussian.kernels.cliques import MEMBERS, Tree
from ppl.infer.gaussian.kernels.kalman import Moments
from ppl.infer.gaussian.kernels.ordering import junction_tree
from ppl.infer.gaussian.kernels.smoother import Smoother
from ppl.infer.gaussian.kernels.steady import smooth
from ppl.infer.gaussian.kernels.system import System
from ppl.infer.gaussian.lowering.layout import Layout
from ppl.infer.gaussian.lowering.linear_part import LinearLines, LinearPart
from ppl.infer.gaussian.lowering.steady import SteadyMoments
from ppl.infer.problem import MOST_WORK
from ppl.ir.graph import Node

if TYPE_CHECKING:  # the modules for fields load SciPy, so they are imported only where there is one
    from ppl.infer.gaussian.kernels.information import Directed, Field

GAUSSIAN = "Gaussian junction tree"
HYBRID = "hybrid junction tree"
FILTER = "Kalman filter"
SMOOTHER = "Kalman smoother"

# What a field takes, as measured on chains and grids. An entry is one of the Cholesky factor.
_BYTES_PER_CELL = 370
_BYTES_PER_FACTOR = 280
_BYTES_PER_ENTRY = 55

_FEW_CELLS = 64  # for more, a new tree is cheaper than a pass over the old one for each


class Improper(ModelError):
    """A density that has no finite total."""


def require_proper(smoother: Smoother, layout: Layout, nodes: Mapping[str, Node]) -> None:
    """Raise `Improper` unless the evidence determines every cell that has a flat prior."""
    cell = smoother.undetermined(layout.flat(smoother.system))
    if cell is not None:
        node, name = layout.describe(cell, nodes)
        message = f"the posterior is improper: there is a flat prior, and the evidence does not determine `{name}`"
        raise Improper(message, node.span, "give it a proper prior, or remove inputs that repeat each other")


class Gaussian:
    """Making one only lays the part's equations out for its data. The rest is lazy."""

    def __init__(self, lines: LinearLines) -> None:
        self.part = part = lines.part
        self._memory = lines.memory
        self.lowered = LinearPart(lines)
        self.hidden = self.lowered.hidden
        self.layout = self.lowered.layout
        self.filtering = Filtering(self.lowered)
        self._is_filtered = lines.is_filtered
        self._chain = self.lowered.chain()
        if self._chain is None:
            _ = self.lowered.system  # so that one that is too large is refused now
        self._quadratics = []
        if part.events:
            from ppl.infer.gaussian.lowering.quadratic import Quadratic

            self._quadratics = [Quadratic(event, part.hidden) for event in part.events]
        if self.lowered.constraints:
            _ = self.smoother  # which may refuse them

    # What the plan says

    @property
    def method(self) -> str:
        if self.part.switches:
            return HYBRID
        timeline = self.lowered.timeline
        if self.part.events or not any(timeline.axis(node) for node in self.layout.hidden.values()):
            return GAUSSIAN
        return FILTER if self._is_filtered else SMOOTHER

    @property
    def reason(self) -> str:
        cells = plural(int(self.layout.unknown.sum()) // self.part.assignment.size, "unknown cell")
        form = "in quadratic factors" if self.part.events else "with affine means and known spreads"
        reason = f"normal, {form}, so {cells} can be integrated out exactly"
        time = self.lowered.timeline.time
        if time is not None and self.method != GAUSSIAN:
            reason += f" along `{as_written(time.name)}`"
        return reason

    def describe(self, cell: int) -> tuple[Node, str]:
        """Give a cell's node, and the cell as the user would write it."""
        return self.lowered.describe(cell)

    def cliques(self, most: int) -> Iterator[tuple[str, ...]]:
        """Name the cells of the widest few cliques."""
        widths = np.diff(self.tree.cliques[:-1, MEMBERS])
        for clique in np.argsort(-widths, kind="stable")[:most]:
            cells = np.sort(self.tree.members(clique)).tolist()
            yield tuple(self.describe(cell)[1] for cell in cells)

    # The answers

    @property
    def log_evidence(self) -> np.ndarray:
        """With an axis for the assignments, and then those of the batch."""
        if self._steady:
            return self._steady.log_evidence.reshape(self.part.shape)
        log_evidence = self.smoother.log_evidence
        if self.part.events:
            log_evidence = log_evidence + self._directed_field.log_constant
        return log_evidence.reshape(self.part.shape)

    def moments(self, name: str) -> tuple[np.ndarray, np.ndarray]:
        """Give each cell's mean and variance, with the assignments first."""
        if self._steady:
            return self._steady.moments(name)
        node = self.layout.hidden[name]
        if self._is_filtered and self.lowered.timeline.axis(node):
            return self.filtering.moments(node)
        span = self.layout.spans[name]
        return self.smoother.means[span].reshape(node.shape), self.smoother.variances[span].reshape(node.shape)

    def joint(self, cells: np.ndarray) -> Moments:
        """Give the means and the covariance matrix of each row of `cells`, which are numbered as in the layout."""
        if 24.0 * cells.size * cells.shape[1] > self._memory:
            raise self._too_many_covariances(cells.shape[1])
        if self._is_filtered:
            keys = self.filtering.cell_keys[cells].max(axis=1)
            if keys.max() >= 0:
                return self.filtering.joint(cells, keys)
        if self._steady:
            within_steps = self._steady.joint(cells)
            if within_steps:
                return within_steps
        cov = self._covariances(cells)
        mean = self.smoother.means[cells]
        if np.isnan(mean).any():  # a cell that has no value has no covariance either
            cov = cov + 0 * (mean[:, None] + mean[..., None])
        return Moments(cells, mean, cov)

    def _covariances(self, cells: np.ndarray) -> np.ndarray:
        """The tree has the covariances within each of its cliques. Any others take more work."""
        stored = self.smoother.stored_covariances(cells)
        if stored is not None:
            return stored
        distinct = np.unique(cells)
        if len(distinct) > max(cells.shape[1], _FEW_CELLS):
            tied = self.system.with_ties(cells)
            stored = Smoother(tied, self._tree_for(tied)).stored_covariances(cells)
            assert stored is not None
            return stored
        if 8.0 * len(distinct) * len(self.tree.order) > self._memory:
            raise self._too_many_covariances(len(distinct))
        places = np.searchsorted(distinct, cells)
        return self.smoother.covariance(distinct)[places[:, :, None], places[:, None, :]]

    def draw(self, seed: np.random.SeedSequence, count: int) -> Mapping[str, np.ndarray]:
        """Draw all the hidden nodes of a part that has one assignment. The draws are each array's first axis."""
        by_cell = self.smoother.draw(np.random.default_rng(seed), count)
        draws = {}
        for name, node in self.layout.hidden.items():
            shaped = by_cell[self.layout.spans[name]].reshape(*node.shape[1:], count)
            draws[name] = np.moveaxis(shaped, -1, 0)
        return draws

    # The solvers

    @cached_property
    def _steady(self) -> SteadyMoments | None:
        if self._chain is None:
            return None
        smoothed = smooth(self._chain)
        if smoothed is None:
            return None
        return SteadyMoments(smoothed, self.layout)

    @property
    def system(self) -> System:
        return self._directed_field.system if self.part.events else self.lowered.system

    @cached_property
    def tree(self) -> Tree:
        return self._tree_for(self.system)

    def _tree_for(self, system: System) -> Tree:
        return self._affordable(junction_tree(system, system.identities(), self._memory))

    @cached_property
    def smoother(self) -> Smoother:
        smoother = Smoother(self.system, self.tree)
        if np.isnan(smoother.log_evidence).any():
            raise self.lowered.fault()
        if self.lowered.constraints:
            self._check_constraints(smoother)
        require_proper(smoother, self.layout, self.part.graph.nodes)
        return smoother

    def _check_constraints(self, smoother: Smoother) -> None:
        """An equality that must hold has a mass, and one that need not has a density. Switches cannot weigh the two."""
        span = self.lowered.constraints[-1].span
        if smoother.redundant and (self.part.switches or self._is_filtered):
            raise Unsupported("in some case this equality holds whatever the normal unknowns are", span)
        if not self.part.switches and self.part.graph.case is None and np.isneginf(smoother.log_evidence).any():
            message = "the evidence is impossible: the equalities on continuous variables cannot all hold"
            raise ImpossibleEvidence(message, span, "if the numbers were rounded, leave one out or give it noise")

    @cached_property
    def field(self) -> Field:
        """The part in information form."""
        from ppl.infer.gaussian.kernels.information import Field
        from ppl.infer.gaussian.lowering.quadratic import information

        self._require_room(self._field_bytes / 2)
        from_factors = information(self._quadratics, self.part, self.layout, self.lowered.arrays)
        groups = self.layout.by_cell(lambda _: self.part.group(), 0)
        try:
            with np.errstate(all="ignore"):
                field = Field(self.lowered.system, from_factors, groups, self._memory)
        except MemoryError:
            raise self._too_closely_tied() from None
        precision, shift, constant = field.information
        if not np.isfinite(precision.data).all() or not np.isfinite(shift).all() or np.isnan(constant).any():
            raise self.lowered.fault()
        if (constant == -np.inf).any():
            raise Unsupported("a factor on these continuous unknowns is zero throughout", self.part.span)
        return field

    @cached_property
    def _directed_field(self) -> Directed:
        self._require_room(self._field_bytes)
        tree = self._affordable(self.field.tree(self._memory))
        self._require_room(self._field_bytes + _BYTES_PER_ENTRY * tree.entries)
        directed = self.field.directed(tree.order)
        if directed is None:
            message = "the posterior is improper: these factors do not fall away in every direction"
            raise Improper(message, self.part.events[0].span, "add a factor that holds each cell, such as `-x^2 / 2`")
        return directed

    # The budget

    @cached_property
    def _field_bytes(self) -> float:
        """About what it takes to write the precision down, which is half, and to order its cells."""
        cells = int(np.count_nonzero(self.layout.unknown))
        factors = 0
        for event in self.part.events:
            factors += min(cells, math.prod(index.size for index in event.plates))
        return _BYTES_PER_CELL * cells + _BYTES_PER_FACTOR * min(factors, 3 * cells)

    def _require_room(self, size: float) -> None:
        if size > self._memory:
            needs = f"the Gaussian field of {quoted(self.layout.hidden)} needs {show_bytes(size)} or more"
            raise TooLarge(f"{needs}, past the budget of {show_bytes(self._memory)}", self.part.span, "raise `memory`")

    def _affordable(self, tree: Tree | None) -> Tree:
        if tree is None or tree.work > MOST_WORK * max(1, self._memory / 4e9):
            raise self._too_closely_tied()
        return tree

    def _too_closely_tied(self) -> TooLarge:
        names = listing((f"`{name}`" for name in self.layout.hidden), 4)
        message = f"the Gaussian cells of {names} are too closely tied for the budget of {show_bytes(self._memory)}"
        return TooLarge(message, self.part.span, "ask about fewer variables, or raise `memory`")

    def _too_many_covariances(self, count: int) -> TooLarge:
        message = f"the covariances of {count:,} cells are past the budget of {show_bytes(self._memory)}"
        return TooLarge(message, hint='for those within each step or row, write its index: `.joint("x[t]")`')
