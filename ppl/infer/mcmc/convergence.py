"""Say in plain words whether Markov chains have mixed, by the figures of `infer/diagnostics.py`.

Chains pass with an R-hat of at most 1.01 and an effective sample size of at least 400, as Vehtari and others (2021)
advise. They fail with an R-hat above 1.05 or a size below 100. Between the two, the answer is sound but rough.
"""

from __future__ import annotations

import math
import re
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from ppl.errors import listing
from ppl.infer.diagnostics import SHORTEST_CHAIN, diagnose
from ppl.infer.mcmc.options import ChainOptions
from ppl.infer.notices import FAILING_ESS, PASSING_ESS, ChainsApart, ChainsDisagree, Failure
from ppl.ir import expr as ir
from ppl.ir.branching import branches
from ppl.ir.graph import Graph, Node

PASSING_RHAT = 1.01
FAILING_RHAT = 1.05

#: Chains have settled apart if R-hat is above this, though each by itself is worth so many draws.
_RHAT_APART = 1.2
_ESS_OF_SETTLED_CHAIN = 25
#: R-hat cannot reject chains that are shorter than this.
_SHORTEST_REJECTED = 50
#: A finite cell is all but certain if, in every chain, its other values together have no more than this share.
_RARE = 0.03
#: Draws that differ by no more than this share of their size differ only by rounding.
_ROUNDING = 1e-14
#: Of a large variable, this many cells are judged for being evenly spread, and as many for looking doubtful.
_MOST_JUDGED = 500
_MOST_NAMED = 4
_FEWEST_DRAWS = 4


class _Limits(NamedTuple):
    """The figures at which sampling may stop, past which it warns, and past which it has failed."""

    sought_rhat: float
    passing_rhat: float
    failing_rhat: float
    passing_ess: float
    failing_ess: float


class _WorstCell(NamedTuple):
    """The cell of a variable that is worst by some figure."""

    figure: float
    node: Node
    name: str
    #: Over (chain, draw).
    draws: np.ndarray


def require_some_draws(length: int, wanted: int) -> None:
    """Let the Ctrl-C that stopped some chains through, if they have too few draws to be worth keeping."""
    if length < min(_FEWEST_DRAWS, wanted):
        raise KeyboardInterrupt


class Mixing:
    """How well some chains have mixed, by the worst cell of each variable."""

    def __init__(self, graph: Graph, values: Mapping[str, np.ndarray], options: ChainOptions) -> None:
        """In `values`, the chains lie end to end. They are thinned if they are shorter than `options.draws`."""
        self._rhats: list[_WorstCell] = []
        self._sizes: list[_WorstCell] = []
        self._kept = options.draws
        cells = 0
        for name, end_to_end in values.items():
            self._kept = len(end_to_end) // options.chains
            if end_to_end.size:
                draws = end_to_end.reshape(options.chains, self._kept, -1)
                rhat, ess = _worst_cells(graph.nodes[name], draws)
                self._rhats.append(rhat)
                self._sizes.append(ess)
                cells += draws.shape[-1]
        self._more_draws = "try more `draws`"
        if not options.may_go_on:
            self._more_draws += ", or leave that out, so that sampling goes on as needed"
        self._limits = _limits_for(options, self._kept, max(1, cells))
        self.greatest_rhat = max((cell.figure for cell in self._rhats), default=1.0)
        self.least_ess = min((cell.figure for cell in self._sizes), default=math.inf)

    @property
    def shortfall(self) -> float:
        """About how many times as long the chains must be. Both 1 / ESS and R-hat - 1 fall in proportion to that."""
        for_ess = self._limits.passing_ess / self.least_ess
        for_rhat = (self.greatest_rhat - 1) / (self._limits.sought_rhat - 1)
        return max(for_ess, for_rhat)

    @property
    def are_apart(self) -> bool:
        """Whether each chain mixes well in a region of its own. Longer chains would then only repeat themselves."""
        doubtful = [cell for cell in self._rhats if cell.figure > _RHAT_APART and len(cell.draws) > 1]
        return any(_has_settled(cell.draws) for cell in doubtful)

    def warnings(self, advice: str) -> list[str]:
        """Warn of each R-hat that is too high, and each effective sample size too low."""
        warnings: list[str] = []
        if self.greatest_rhat > self._limits.passing_rhat:
            warnings.append(self._disagreement(advice))
        if self.least_ess < self._limits.passing_ess or self._kept < SHORTEST_CHAIN:
            warnings.append(self._scarcity())
        return warnings

    def _disagreement(self, advice: str) -> str:
        cells = [cell for cell in self._rhats if cell.figure > self._limits.passing_rhat]
        cells.sort(key=lambda cell: (-cell.figure, cell.name))
        named = [f"`{cell.name}` ({_show_rhat(cell.figure)})" for cell in cells]
        figures = f"R-hat is above {PASSING_RHAT} for {listing(named, _MOST_NAMED)}"
        advice = _improper_prior_among(cells) or advice
        rejected = f"the chains disagree, so do not trust these answers: {figures}"
        if self.are_apart:
            return ChainsApart(f"{rejected}, and each chain stays in a region of its own; {advice}")
        if self.greatest_rhat > self._limits.failing_rhat:
            return ChainsDisagree(f"{rejected}; {advice}")
        return f"the chains disagree somewhat, so these answers are rough: {figures}; {self._more_draws}"

    def _scarcity(self) -> str:
        cells = [cell for cell in self._sizes if cell.figure < self._limits.passing_ess]
        cells.sort(key=lambda cell: (cell.figure, cell.name))
        named = [f"`{cell.name}` ({math.floor(cell.figure)})" for cell in cells]
        whose = listing(named, _MOST_NAMED) if named else "every variable"
        text = f"the draws are worth too few independent ones for {whose}; {self._more_draws}"
        return Failure(text) if self.least_ess < self._limits.failing_ess else text


def _improper_prior_among(cells: list[_WorstCell]) -> str | None:
    """Advice on the likeliest cause, if one of some cells that have not mixed has an improper prior."""
    for cell in cells:
        if has_improper_prior(cell.node):
            return f"`{cell.name}` has an improper prior, which the data may not hold down, so give it a proper one"
    return None


def has_improper_prior(node: Node) -> bool:
    return any(isinstance(branch, ir.Dist) and branch.family.draw is None for branch in branches(node.expr))


def _limits_for(options: ChainOptions, kept: int, cells: int) -> _Limits:
    """The usual limits, with allowances for many cells, for thinning, and for a run that was meant to be short."""
    chance = min(1 + math.log10(cells) ** 2 / 6, 4)  # the worst of many cells passes the usual limit by chance
    passing_rhat = 1 + (PASSING_RHAT - 1) * chance
    failing_rhat = 1 + (FAILING_RHAT - 1) * chance
    sought_rhat = PASSING_RHAT if cells <= 2 * _MOST_JUDGED else passing_rhat
    passing_ess: float = PASSING_ESS
    failing_ess: float = FAILING_ESS

    if kept < options.draws:  # so few may be kept that even independent ones would fall short
        noise = 4 * chance / kept
        passing_rhat += noise
        failing_rhat += 2 * noise
        sought_rhat = passing_rhat
        passing_ess = min(passing_ess, options.chains * kept / 8)
        failing_ess = passing_ess / 4

    if not options.may_go_on:
        usual = ChainOptions()
        shortness = max(1, usual.draws / options.draws, usual.chains * usual.draws / (options.chains * options.draws))
        passing_ess *= min(1, options.chains / usual.chains)
        failing_ess /= shortness**2
        failing_rhat = 1 + (failing_rhat - 1) * shortness
        if options.draws < _SHORTEST_REJECTED:
            failing_rhat = math.inf
    return _Limits(sought_rhat, passing_rhat, failing_rhat, passing_ess, failing_ess)


def _worst_cells(node: Node, draws: np.ndarray) -> tuple[_WorstCell, _WorstCell]:
    """The cell with the highest R-hat, and that with the lowest effective sample size."""
    cells = _cells_to_judge(draws)
    diagnostics = diagnose(draws[..., cells])
    rhat = np.nan_to_num(diagnostics.rhat, nan=1, posinf=np.inf)
    ess = np.nan_to_num(np.fmin(diagnostics.ess_bulk, diagnostics.ess_tail), nan=np.inf)
    for doubtful in np.flatnonzero((rhat > PASSING_RHAT) | (ess < PASSING_ESS)):
        if _is_all_but_certain(node, draws[..., cells[doubtful]]):
            rhat[doubtful] = 1
            ess[doubtful] = np.inf

    def worst(figures: np.ndarray, place: np.intp) -> _WorstCell:
        cell = cells[place]
        return _WorstCell(float(figures[place]), node, _cell_name(node, cell), draws[..., cell])

    return worst(rhat, rhat.argmax()), worst(ess, ess.argmin())


def _cells_to_judge(draws: np.ndarray) -> np.ndarray:
    """All the cells of an array over (chain, draw, cell) or, of very many, a spread and the most doubtful."""
    _, length, count = draws.shape
    cells = np.arange(count)
    if count <= 2 * _MOST_JUDGED:
        return cells
    with np.errstate(all="ignore"):
        between_chains = draws.mean(axis=1).var(axis=0)
        within_chains = draws[:, :: length // 50 + 1].var(axis=1).mean(axis=0)
        doubt = np.nan_to_num(between_chains / within_chains)
    return np.union1d(cells[:: count // _MOST_JUDGED], np.argsort(-doubt)[:_MOST_JUDGED])


def _is_all_but_certain(node: Node, draws: np.ndarray) -> bool:
    """Whether a cell varies only by rounding, or by brief visits to rare labels. Its figures then mean little."""
    if draws.size < PASSING_ESS:
        return False
    if node.domain is None:
        return bool(np.isfinite(draws).all() and np.allclose(draws, draws[0, 0], rtol=_ROUNDING, atol=0))
    is_unusual = draws != np.median(draws)
    return bool(is_unusual.mean(axis=1).max() <= _RARE)


def _has_settled(draws: np.ndarray) -> bool:
    """Whether each chain of one cell has mixed, if it is judged by itself."""
    each_as_a_cell = draws.T[None]
    return bool((diagnose(each_as_a_cell).ess_bulk >= _ESS_OF_SETTLED_CHAIN).all())


def _cell_name(node: Node, cell: int) -> str:
    """The continuous part of a spike and slab is a node of its own, which goes by the name that the user wrote."""
    return re.sub(r"`slab\d+", "", node.show_cell(np.unravel_index(cell, node.shape)))


def _show_rhat(rhat: float) -> str:
    if rhat < FAILING_RHAT:
        return f"{rhat:.3f}"
    return f"{rhat:.3g}" if rhat < 100 else "over 100"
