"""Joints: a table for finite cells, and a mean and a covariance for continuous ones."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ppl.errors import TooLarge, Unsupported, show_bytes
from ppl.infer import planner
from ppl.infer.elimination.queries import blank_rows
from ppl.infer.estimates import in_each_draw
from ppl.infer.options import EXACT
from ppl.infer.plan import Plan, unless_refused
from ppl.infer.problem import Problem, unknowns_read, with_lines
from ppl.infer.query import MomentsQuery, Probe, ProbesQuery, Query
from ppl.infer.ragged import listed_cells
from ppl.infer.result import DrawsResult, MarginalsResult
from ppl.ir import expr as ir
from ppl.ir.domain import Domain
from ppl.ir.evaluate import Scope
from ppl.ir.graph import Graph, Node, Question
from ppl.ir.traversal import walk


class Table(NamedTuple):
    """The joint of finite subjects. `probs` has the axes of the plates, and then one for each subject."""

    plates: Sequence[ir.Index]
    probs: np.ndarray


class Moments(NamedTuple):
    """The joint of continuous subjects. After the plates, `mean` has one axis over those, and `cov` has two."""

    plates: Sequence[ir.Index]
    mean: np.ndarray
    cov: np.ndarray


def joint(problem: Problem, question: Question, time: ir.Index | None, posterior: MarginalsResult) -> Table | Moments:
    """The joint of a question's subjects, in each cell of its plates. It is exact unless they were sampled."""
    if posterior.rebase:
        problem = posterior.rebase(problem)
    exists = _exists(problem.graph, question)

    if is_finite(question):
        table = _table(problem, question, exists, time, posterior)
        axes, (probs,) = _as_shown(problem, question, exists, [table])
        sizes = [domain.size for domain in question.domains]
        return Table(axes, probs.reshape(*probs.shape[:-1], *sizes))

    moments = _moments(problem, question, exists, time, posterior)
    axes, (mean, cov) = _as_shown(problem, question, exists, moments)
    return Moments(axes, mean, cov)


def is_finite(question: Question) -> bool:
    """Whether a joint's subjects are finite. Either all of them are, or none."""
    has_domain = [domain is not None for domain in question.domains]
    if any(has_domain) and not all(has_domain):
        hint = "ask about the finite ones and the continuous ones apart, or draw them together with `sample`"
        raise Unsupported("a joint is of finite cells or of continuous ones, but not of both", question.span, hint)
    return all(has_domain)


def _exists(graph: Graph, question: Question) -> ir.Expr:
    """Where along its plates a joint is about cells that there are: `z[t-1]` has none at the first step."""
    conditions = [question.exists]
    for subject in question.subjects:
        for read in walk(subject):
            if not isinstance(read, ir.Read) or not read.free:
                continue
            if read.free.issubset(question.plates) and all(map(graph.is_constant, read.args)):
                node = graph.nodes[read.name]
                conditions += [~ir.apply("missing", arg) for arg in read.args if isinstance(arg, ir.Within)]
                conditions.append(ir.substitute(node.defined, dict(zip(node.axes, read.args, strict=True))))
    return ir.apply("and", *conditions)


def _table(
    problem: Problem, question: Question, exists: ir.Expr, time: ir.Index | None, posterior: MarginalsResult
) -> np.ndarray:
    """The probabilities, with the axes of the plates and then one over the subjects' assignments, in C order."""
    plates = question.plates
    plate_shape = [index.size for index in plates]
    count = math.prod(domain.size for domain in question.domains)
    _require_room(problem, question, math.prod(plate_shape) * count)

    number: ir.Expr = ir.ZERO  # of the assignment
    for subject, domain in zip(question.subjects, question.domains, strict=True):
        number = number * domain.size + ir.position_of(domain, subject)
    number = ir.select(exists, number, 0)

    query = ProbesQuery((Probe((number,), plates, question.span),), time)
    source = _plan_or_draws(problem, query, posterior)

    # Both `numbers` and `weights` have the axes of the plates, and one over draws or over what the subjects read.
    if isinstance(source, DrawsResult):
        solution = None
        numbers = np.moveaxis(in_each_draw(problem, source, number, question), 0, -1)
        weights = np.where(np.isnan(numbers), np.nan, 1 / numbers.shape[-1])  # an impossible case has no draws
        numbers = np.nan_to_num(numbers)
    else:
        solution = source.run()
        weights, (numbers,) = solution.probe(0)

    rows = np.arange(math.prod(plate_shape)).reshape(*plate_shape, 1)
    entries = rows * count + numbers.astype(np.intp)
    probs = np.bincount(entries.ravel(), weights.ravel(), rows.size * count)
    probs = probs.reshape(*plate_shape, count)
    probs[np.isnan(probs).any(axis=-1)] = np.nan
    return blank_rows(probs, Node("", "random", plates, None), solution)


def _plan_or_draws(problem: Problem, query: Query, posterior: MarginalsResult) -> Plan | DrawsResult:
    """The posterior's draws serve, unless a query reads only parts that were solved exactly, and is exact too."""
    sampled = posterior.joint_draws
    if sampled is None:
        return planner.plan(problem, query, EXACT)
    if posterior.exact_names and posterior.exact_names >= unknowns_read(problem, query.names):
        exact = unless_refused(planner.plan, problem, query, EXACT)
        if isinstance(exact, Plan):
            return exact
    return sampled


def _require_room(problem: Problem, question: Question, entries: int) -> None:
    arrays = 3 + len(question.domains)
    size = 8.0 * arrays * entries
    if size > problem.memory:
        message = f"this joint needs about {show_bytes(size)}, past the budget of {show_bytes(problem.memory)}"
        raise TooLarge(message, question.span, "ask about fewer cells, or raise `memory`")


def _moments(
    problem: Problem, question: Question, exists: ir.Expr, time: ir.Index | None, posterior: MarginalsResult
) -> tuple[np.ndarray, np.ndarray]:
    """The mean and the covariance, with the axes of the plates and then one or two over the subjects."""
    longer, of_cells = _with_lines(problem, question, exists)
    if posterior.moments and posterior.joint_draws is None:
        at_hand = posterior.moments(of_cells, longer)
        if at_hand is not None:
            return at_hand

    read: set[str] = set().union(*[subject.names for subject in of_cells.subjects])
    names = sorted(read.difference(problem.graph.constants))
    source = _plan_or_draws(longer, MomentsQuery(tuple(names), of_cells, time), posterior)
    if isinstance(source, Plan):
        return source.run()

    subjects = [ir.select(exists, subject, 0) for subject in question.subjects]
    draws = np.stack([in_each_draw(problem, source, subject, question) for subject in subjects], axis=-1)
    mean = draws.mean(axis=0)
    centred = draws - mean
    return mean, np.einsum("n...a,n...b->...ab", centred, centred) / (len(draws) - 1)


def _with_lines(problem: Problem, question: Question, exists: ir.Expr) -> tuple[Problem, Question]:
    """The model with a line for each subject that is an expression, and the question about cells that this makes."""
    lines: list[Node] = []
    cells = []
    for subject in question.subjects:
        if isinstance(subject, ir.Read):
            cells.append(subject)
        else:
            line = Node(f"`subject {len(lines)}", "deterministic", question.plates, question.span, subject, exists)
            lines.append(line)
            cells.append(line.cell)
    return with_lines(problem, lines), question._replace(subjects=tuple(cells))


def _as_shown(
    problem: Problem, question: Question, exists: ir.Expr, arrays: Sequence[np.ndarray]
) -> tuple[Sequence[ir.Index], Sequence[np.ndarray]]:
    """The plates as the user knows them, and some arrays over those."""
    present = Scope(problem.graph.constants).over(question.plates).full(exists) == 1
    layout = question.layout
    if layout is None:
        return _trimmed(question.plates, present, arrays)
    if layout.is_vast:
        axis, kept = listed_cells(layout, present)
        return [axis], [array[kept] for array in arrays]
    present = layout.spread(present, problem.memory) == 1
    return _trimmed(layout.shown_axes, present, [layout.spread(array, problem.memory) for array in arrays])


def _trimmed(
    plates: Sequence[ir.Index], present: np.ndarray, arrays: Sequence[np.ndarray]
) -> tuple[Sequence[ir.Index], Sequence[np.ndarray]]:
    """Arrays with NaN where no cell is `present`, and without the ends of the plates that have none."""
    if present.all():
        return plates, arrays
    axes = []
    box = []
    for index, positions in zip(plates, np.nonzero(present) if plates else (), strict=True):
        if positions.size:
            run = slice(positions.min(), positions.max() + 1)
            axes.append(ir.Index(index.name, Domain(index.domain.labels[run])))
            box.append(run)
        else:
            axes.append(index)
            box.append(slice(None))

    trimmed = []
    for array in arrays:
        mask = np.expand_dims(present, tuple(range(len(plates), array.ndim)))
        trimmed.append(np.where(mask, array, np.nan)[tuple(box)])
    return axes, trimmed
