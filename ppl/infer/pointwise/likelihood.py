"""The log likelihood of each unit of the data, in each draw.

For the observations y, the continuous unknowns θ and the finite unknowns z, the term of unit j is

    log p(y[j] | θ, the other observations) = log sum over z of  p(y[j] | z, θ) p(z | θ, the other observations)

Its negative is the log of the weight that turns a draw of θ into one from the posterior without y[j]. Draws of z would
not do: once y[j] has ruled a value of z out, no weight brings it back. An observed value that other lines read, as
in a regression on y[t-1], stays an input of those lines.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import sparse

from ppl.errors import TooLarge, Unsupported, show_bytes
from ppl.infer.forward.ancestral import in_draws
from ppl.infer.pointwise.observations import inliner_for
from ppl.infer.pointwise.summing import sum_out
from ppl.infer.pointwise.terms import Likelihood, Term
from ppl.infer.problem import Problem, is_unknown, known_values
from ppl.ir import expr as ir
from ppl.ir.evaluate import BLOCK, Scope
from ppl.ir.graph import Event
from ppl.ir.traversal import walk


def log_likelihoods(
    problem: Problem, arrays: Sequence[Likelihood], constraints: Sequence[Event], draws: Any, count: int
) -> dict[str, np.ndarray]:
    """For each array, its terms over the draws and then its axes. `draws` has `count` of every variable."""
    size = 8.0 * count * sum(array.counted.size for array in arrays)
    if size > problem.memory:
        message = f"its terms need {show_bytes(size)}, past the budget of {show_bytes(problem.memory)}"
        raise TooLarge(message, hint="draw fewer, or raise `memory`")
    values = {array.name: _given_every_unknown(problem, array, draws, count) for array in arrays}
    sum_out(problem, arrays, constraints, draws, values)
    return values


def _given_every_unknown(problem: Problem, array: Likelihood, draws: Any, count: int) -> np.ndarray:
    totals = np.zeros((count, array.counted.size))
    for term in array.terms:
        _add_term(totals, problem, term, _membership(term, array.counted.shape), draws)
    if not np.isfinite(totals).all():
        raise Unsupported(f"an observation of `{array.name}` is impossible in some draws", array.span)
    return totals.reshape(count, *array.counted.shape)


def _membership(term: Term, shape: tuple[int, ...]) -> Any:
    """The sparse matrix over (cell, unit) that has a 1 where the cell belongs to the unit."""
    units = Scope({}).over(term.plates).full(ir.flat_position(term.unit, shape)).ravel()
    cells = np.arange(units.size)
    return sparse.csr_array((np.ones(units.size), (cells, units)), shape=(units.size, math.prod(shape)))


def _add_term(totals: np.ndarray, problem: Problem, term: Term, membership: Any, draws: Any) -> None:
    """Add each cell of a term to its unit, for as many draws at once as is cheap in memory."""
    expr = inliner_for(problem)(term.expr)
    drawn = {name for name in expr.names if is_unknown(problem, name)}
    arrays = {name: draws[name] if name in drawn else known_values(problem, name) for name in expr.names}
    count = len(totals)
    draw = ir.counter(count)
    in_draw = in_draws(expr, drawn, draw)

    length = max(1, BLOCK // _cells_in_a_draw(expr, term))
    whole_plates = [range(index.size) for index in term.plates]
    for start in range(0, count, length):
        batch = range(start, min(start + length, count))
        scope = Scope(arrays).over([draw, *term.plates], [batch, *whole_plates])
        totals[batch.start : batch.stop] += scope.full(in_draw).reshape(len(batch), -1) @ membership


def _cells_in_a_draw(expr: ir.Expr, term: Term) -> int:
    """The size of the largest array that one draw needs. A sum is done in blocks, but a matrix is made whole."""
    sizes = [math.prod(index.size for index in term.plates)]
    for part in walk(expr):
        if isinstance(part, ir.Array):
            sizes.append(math.prod(index.size for index in (*part.binds, *part.free)))
    return max(sizes)
