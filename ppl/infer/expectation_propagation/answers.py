"""The plans of expectation propagation, and their results."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Sequence
from functools import cache

import numpy as np

from ppl.errors import plural
from ppl.infer.elimination.completion import Completion
from ppl.infer.estimates import estimate_marginals
from ppl.infer.expectation_propagation.drawing import BlockDraws, SwitchDraws
from ppl.infer.expectation_propagation.fitting import fitted, solver_for
from ppl.infer.expectation_propagation.kernels import sweeps
from ppl.infer.expectation_propagation.kernels.joint import Joint
from ppl.infer.expectation_propagation.kernels.unfolding import Unfolded
from ppl.infer.expectation_propagation.lowering.matrices import lowered
from ppl.infer.expectation_propagation.lowering.switches import without_switches
from ppl.infer.expectation_propagation.posterior import ClosedMarginals
from ppl.infer.expectation_propagation.tilted import Tilted
from ppl.infer.marginals import Marginal
from ppl.infer.options import INDEPENDENT_DRAWS, Options
from ppl.infer.plan import Description, shown
from ppl.infer.problem import Problem, is_unknown
from ppl.infer.result import DrawsResult, MarginalsResult, approximate_method

EP = approximate_method("expectation propagation")

#: Unless `draws` is given, the draws behind the marginals have about this many shared cells, or else are this few.
_MOST_DRAWN_CELLS = 1 << 24
_FEWEST_DRAWS = 1000
#: As measured.
_BYTES_PER_ENTRY = 200


class Planned:
    """A model that has been lowered for EP."""

    def __init__(self, problem: Problem, names: Sequence[str], options: Options) -> None:
        self._problem = problem
        self._names = names
        self._options = options
        summed, self._switches = without_switches(problem)
        self._lowered = lowered(summed, names)
        self._solver = solver_for(self._lowered)

    def describe(self) -> Description:
        model = self._lowered.model
        groups = self._lowered.likelihoods.groups
        reason = f"the normal cells of {shown(model.hidden)} lie under {plural(model.site_count, 'site')}"
        by_quadrature = sum(len(group.numbers) for group in groups if not group.is_closed_form)
        reason += f", {by_quadrature:,} of which need quadrature" if by_quadrature else ", each with a closed form"
        size = _BYTES_PER_ENTRY * len(model.rows.row)
        shared = plural(self._lowered.block.cell_count, "shared cell")
        if not isinstance(self._solver, Joint):
            return Description(f"{reason}; the {shared} are too closely tied to solve, so it is factorised", size)
        tree = self._solver.solver.tree
        reason += f"; each sweep solves for {shared} together"
        return Description(reason, size + 2 * tree.bytes, width=tree.widest - 1, cells=tree.entries)

    def draws(self, count: int) -> DrawsResult:
        sample, _ = self._run(count)
        return sample

    def marginals(self) -> MarginalsResult:
        """What has no closed form comes from draws, as do the answers to further questions."""
        problem = self._problem
        affordable = max(_FEWEST_DRAWS, _MOST_DRAWN_CELLS // self._lowered.block.cell_count)
        sample, closed = self._run(self._options.draws or min(INDEPENDENT_DRAWS, affordable))
        from_draws = estimate_marginals(problem, sample)

        @cache
        def marginal(name: str) -> Marginal:
            of_name = closed.of(name) if is_unknown(problem, name) else None
            if of_name is None:
                return from_draws.marginal(name)
            of_name._draws = lambda: from_draws.marginal(name).draws
            return of_name

        return from_draws._replace(marginal=marginal)

    def _run(self, count: int) -> tuple[DrawsResult, ClosedMarginals]:
        given = {name: value for name, value in self._options.values.items() if name in sweeps.Options._fields}
        fit = fitted(self._lowered, self._solver, sweeps.Options(**given))
        normal = Unfolded(self._lowered.folded, fit.sites, fit.q)
        tilted = Tilted(self._lowered, fit.cavity)

        first, second, third = np.random.SeedSequence(self._options.seed).spawn(3)
        of_block = BlockDraws(self._lowered, normal, tilted, count, first)
        of_switches = SwitchDraws(self._lowered, self._switches, tilted, of_block, count, third)
        given_draws: ChainMap[str, np.ndarray] = ChainMap(of_block, of_switches)  # type: ignore[arg-type]
        every_name = Completion(self._problem, given_draws, count, second, self._names, partial={})
        every_name.dispensable = [name for name in of_block if of_block.is_private(name)]
        has_one_evidence = self._problem.graph.case is None
        log_evidence = fit.log_evidence if has_one_evidence else None
        sample = DrawsResult(EP, every_name, fit.warnings, log_evidence, diagnostics=fit.diagnostics, independent=True)
        return sample, ClosedMarginals(self._problem, self._lowered, normal, tilted, of_switches)
