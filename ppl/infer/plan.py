"""What passes between the planner and a method: the planner asks, and the method gives a `Plan` or has `Declined`."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

from ppl.errors import Error, ModelError, TooLarge, Unsupported, as_written, listing
from ppl.infer.options import EXACT, Option, Options
from ppl.infer.problem import Problem
from ppl.infer.query import Query
from ppl.infer.result import MethodName


class Description(NamedTuple):
    """What `explain` shows of a plan."""

    reason: str
    #: About how much memory the run takes.
    bytes: float = 0
    #: The maximal cliques of what is summed or integrated out.
    cliques: tuple[tuple[str, ...], ...] = ()
    #: The size of the largest clique, less one.
    width: int = 0
    #: The cells of all the cliques' tables, repeats included.
    cells: int = 0


class Plan(NamedTuple):
    """A way to answer one query. Its two functions keep what planning built."""

    method: MethodName
    #: Does the work, and returns the kind of result that the query asks for.
    run: Callable[[], Any]
    #: Only `explain` calls this, so `infer` does not pay for the words.
    describe: Callable[[], Description]
    #: The planner fills this in: by its title, why each method that was asked earlier declined.
    declined: Mapping[str, str] = {}
    #: For chains: about how many cells they will compute, and the memory that their first round takes.
    #: Past the budget of either, "auto" first tries the deterministic approximations.
    work: float = 0
    bytes: float = 0
    #: For an elimination that is still to be run: its arithmetic, which another exact method may be able to beat.
    multiply_adds: float = 0
    #: Whether its run may find that a further elimination is past the budget.
    may_refuse: bool = False


class Declined(NamedTuple):
    """Why a method gives no plan."""

    reason: str
    #: What to tell a user who has asked for this method by name.
    hint: str | None = None
    #: The error to raise if no method answers. There is none where the method is simply not meant for the problem.
    error: Error | None = None
    #: If the method could run but would do badly: makes its plan, for when every other method has declined too.
    last_resort: Callable[[], Plan | Declined | None] | None = None
    #: The plan that it would have run, if that is only past the budget.
    too_large: Plan | None = None


def declined_by(error: Error) -> Declined:
    return Declined(error.message, error.hint, error)


def unless_refused(make_plan: Callable[..., Plan | Declined | None], *args: Any) -> Plan | Declined | None:
    """Turn a refusal into a value. Deep in its lowering, a method refuses by raising `Unsupported` or `TooLarge`."""
    try:
        return make_plan(*args)
    except (Unsupported, TooLarge) as error:
        return declined_by(error)


def tried(result: Any, describe: Callable[[], Description] | None = None) -> Plan:
    """The plan of a method that can tell whether it applies only by doing the arithmetic, and so has its `result`."""
    description = Description("the arithmetic was tried, and went through")
    method = getattr(result, "method", MethodName((), exact=True))
    return Plan(method, lambda: result, describe or (lambda: description))


class Context(NamedTuple):
    """What the planner tells a method besides the problem and the query."""

    options: Options
    #: The planner itself, to which a method may put a smaller question.
    plan: Callable[[Problem, Query, Options], Plan]
    #: Asks the methods that have one key what they make of a question.
    ask: Callable[[str, Problem, Query, Options], Plan | Declined | None]
    #: What kept the answer from being exact, once the exact methods have declined.
    refusal: Error | None = None
    #: The method that was chosen first, if that has run and failed its checks.
    failed: Method | None = None
    #: For the methods that are asked after elimination: its multiply-adds, if it got as far as a plan.
    elimination_work: float | None = None

    def exactly(self, problem: Problem, query: Query) -> Any:
        """The exact result of a smaller question. It raises `Unsupported` or `TooLarge` if there is none."""
        return self.plan(problem, query, EXACT).run()


class Method:
    """One way of answering. To add one, write a subclass in a folder of its own, and list it in the planner."""

    #: How `explain` speaks of it, when it has declined.
    title: str
    options: tuple[Option, ...] = ()
    #: Whether its options may be given only with its key, and not under "auto".
    options_need_key = False
    #: Among the methods that offer a last resort, the lowest rank is taken.
    last_resort_rank = 0
    #: Whether it runs Markov chains, so that `draws` counts those of each.
    runs_chains = False
    #: Whether it has an error that no longer run would remove, and follows just one peak.
    is_approximation = False

    def plan(self, problem: Problem, query: Query, context: Context) -> Plan | Declined | None:
        """A plan, or the reason for none. It is None for a kind of query that the method never answers.

        Raising `Unsupported` or `TooLarge` declines too. Once a plan is given, no other is made unless its run fails.
        """
        raise NotImplementedError

    def could_take_over(self, problem: Problem, query: Query) -> bool:
        """Whether "auto" should ask it when another method has failed its checks. This must take no time to tell."""
        return False

    def without_option(self, key: str, name: str) -> ModelError:
        """The error for an option of another method, when this one is asked for by its key."""
        own = listing(f"`{option.name}`" for option in self.options) or "no options"
        return ModelError(f'the method "{key}" has no option `{name}`', hint=f"it takes {own}")


def shown(names: Iterable[str]) -> str:
    """Some names as the user wrote them, for a reason."""
    return listing(dict.fromkeys(f"`{as_written(name)}`" for name in names), 5)
