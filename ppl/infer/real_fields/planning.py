"""Plan a query about a model with real fields, by planning it for the model in which they are vectors."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from ppl.errors import Error, Unsupported
from ppl.infer.elimination.partition import directed
from ppl.infer.plan import Description, Plan
from ppl.infer.problem import Problem, real_fields, unknowns
from ppl.infer.query import ModeQuery, Query
from ppl.infer.real_fields.cells import VECTOR
from ppl.infer.real_fields.directing import Vectors, with_vectors
from ppl.infer.result import ModeResult
from ppl.ir.graph import Field

PlanQuery = Callable[[Problem, Query], Plan]


def plan_with_vectors(problem: Problem, query: Query, fields: Sequence[Field], plan_query: PlanQuery) -> Plan | None:
    """Give the plan, or None if none of these fields is Gaussian."""
    is_mode = isinstance(query, ModeQuery)
    names = query.names or (tuple(unknowns(problem)) if is_mode else ())
    rewritten = with_vectors(problem, fields, names)
    if not rewritten.vectors:
        return None
    with _in_users_terms():
        plan = _plan_mode(problem, rewritten, names, plan_query) if is_mode else plan_query(rewritten.problem, query)

    def run() -> object:
        with _in_users_terms():
            return plan.run()

    def describe() -> Description:
        description = plan.describe()
        of_fields = [vector.distribution.describe() for vector in rewritten.vectors.values()]
        return description._replace(reason="; ".join([*of_fields, description.reason]))

    declined = {method: _as_written(reason) for method, reason in plan.declined.items()}
    return Plan(plan.method, run, describe, declined)


def with_density(problem: Problem) -> Problem:
    """Give the model in which every real field has a density. That of one which is not Gaussian is not normalised."""
    names = problem.graph.visible
    problem = with_vectors(problem, real_fields(problem.graph), names).problem
    return directed(problem, names).problem if real_fields(problem.graph) else problem


def _plan_mode(problem: Problem, rewritten: Vectors, names: tuple[str, ...], plan_query: PlanQuery) -> Plan:
    """To maximise over a field's `var`s is to maximise over its vector."""
    vectors = []
    for field, vector in rewritten.vectors.items():
        open_names = [name for name in unknowns(problem) if name in field.names]
        left_out = [name for name in open_names if name not in names]
        if len(left_out) == len(open_names):
            continue
        if left_out:
            message = f"`{left_out[0]}` is continuous, so `map` cannot sum it out"
            raise Unsupported(message, vector.span, "name all the `var`s of its field, or use `infer`")
        vectors.append(vector.name)
    plan = plan_query(rewritten.problem, ModeQuery((*names, *vectors)))

    def run() -> ModeResult:
        mode: ModeResult = plan.run()
        values = {name: value for name, value in mode.values.items() if name not in vectors}
        return mode._replace(values=values, warnings=[_as_written(warning) for warning in mode.warnings])

    return plan._replace(run=run)


def _as_written(text: str) -> str:
    return text.replace(VECTOR + "`", "`") if VECTOR in text else text


@contextmanager
def _in_users_terms() -> Iterator[None]:
    """Have an error that names a field's vector name the field's first `var`."""
    try:
        yield
    except Error as error:
        if VECTOR not in error.message:
            raise
        hint = error.hint and _as_written(error.hint)
        raise type(error)(_as_written(error.message), error.span, hint, error.also) from None
