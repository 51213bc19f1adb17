"""Which working a question gets.

    a continuous unknown, Gaussian or conjugate    the Kalman filter, or the conjugate update
    a chain of finite states, with no `order`      forward-backward and Viterbi
    one finite variable                            variable elimination
    several, or all                                the junction tree

The user may name a kind instead. A question that is answered by an estimate has no working.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

import networkx as nx
import numpy as np

from ppl.errors import TooLarge, Unsupported, quoted
from ppl.infer.conjugate.posterior import Conjugates
from ppl.infer.continuous import integrated_names
from ppl.infer.elimination.partition import directed
from ppl.infer.elimination.queries import to_decode
from ppl.infer.integration.integrated import Integrated
from ppl.infer.plan import Plan
from ppl.infer.problem import Problem, count_cells, unknowns
from ppl.ir.expr import Index
from ppl.working import cliques, elimination
from ppl.working.chains import ChainWorking, as_chain
from ppl.working.conjugate import conjugate_updates
from ppl.working.kalman import LOST_DIGITS, KalmanWorking
from ppl.working.network import Network, finite_unknowns
from ppl.working.sheet import NoWorking, Section, abridged


class Request(NamedTuple):
    problem: Problem
    #: The nodes that were asked about. There are none if the question is about all the unknowns.
    names: tuple[str, ...]
    #: "elimination", "junction-tree" or "map", or None to go by the rule.
    kind: str | None
    order: tuple[str, ...]
    #: The plate along which each step is given only its past.
    time: Index | None
    #: Makes the graph of the model's cells.
    cell_graph: Callable[[], nx.Graph]


def sections_of(request: Request, plan: Plan) -> list[Section]:
    """The working of a question, or a sentence that says why it has none. `plan` is how it is really answered."""
    try:
        with np.errstate(all="ignore"):  # what leaves the range of numbers is caught by its result
            return _sections(request, plan)
    except (Unsupported, TooLarge) as why:
        advice = f"; {why.hint}" if why.hint and isinstance(why, NoWorking) else ""
        return [Section("", [f"There is no working to show: {why.message}{advice}."])]


def _sections(request: Request, plan: Plan) -> list[Section]:
    problem = request.problem
    if not plan.method.exact:
        raise NoWorking(f"the answer is an estimate, by {plan.method}, and only exact methods have steps to follow")
    if problem.graph.case is not None:
        raise NoWorking("each of the cases has its own", hint="pass one row to `given`")
    if request.kind is None and integrated_names(problem, request.names or problem.graph.visible):
        plan.run()  # which raises if the evidence is impossible
        return _closed_forms(request)

    names = request.names or finite_unknowns(problem)
    if request.kind == "map":
        names = to_decode(problem, request.names)
    network = Network(problem, names, request.order)
    network.require_finite(network.asked)
    if not network.unknowns(network.asked):
        raise NoWorking("nothing that is asked about has to be summed out or integrated")
    plan.run()
    if request.kind == "map":
        return _mode(request, network, names)
    return _posterior(request, network)


def _posterior(request: Request, network: Network) -> list[Section]:
    chain = None if request.kind or request.order else as_chain(network, request.time, request.names)
    if chain is not None:
        work = ChainWorking(network, chain)
        if request.time is not None:
            return [*work.opening(), work.forward()]
        return [*work.opening(), work.forward(), work.backward(), work.smoothed(), work.viterbi()]
    if request.time is not None:
        raise NoWorking("filtering is shown only as the forward table of a plain chain, with no order or kind named")

    asked = network.unknowns(network.asked)
    if request.kind == "elimination":
        return elimination.sum_product(network, asked if request.names else ())
    if request.kind is None and len(asked) == 1:
        return elimination.sum_product(network, asked)
    count = count_cells(request.problem.graph, request.problem.graph.visible)
    if count > cliques.MOST_VARIABLES:
        message = f"this model has {count:,} cells, and a junction tree is written out for {cliques.MOST_VARIABLES}"
        raise NoWorking(f"{message} at most", hint="ask about one of them")
    return cliques.message_passing(network, request.cell_graph())


def _mode(request: Request, network: Network, names: Sequence[str]) -> list[Section]:
    """Viterbi's algorithm serves where all of a chain's state is maximised, and nothing else."""
    chain = None if request.order else as_chain(network, None, names)
    if chain is not None and set(network.unknowns(network.asked)) == set(network.unknowns(chain.states.flat)):
        work = ChainWorking(network, chain)
        return [*work.opening(), work.viterbi()]
    return elimination.max_product(network, names)


def _closed_forms(request: Request) -> list[Section]:
    problem = request.problem
    if request.order:
        raise NoWorking("an order is for finite variables, and these are integrated out", hint="leave it out")
    hidden = integrated_names(problem, request.names or problem.graph.visible)
    names = [*hidden, *_variables_in(problem, request.names)]
    if not request.names:  # a variable that nothing reads is shown too, unless it is data with gaps
        names += [name for name in unknowns(problem) if name not in problem.evidence.values]
    model = Integrated(directed(problem, names).problem, names, hidden, request.time)
    for solved in model.parts:
        if solved.part.switches:
            raise NoWorking(f"its closed form is worked out once for each value of {quoted(solved.part.switches)}")

    def write(position: int) -> list[Section]:
        solved = model.parts[position]
        if isinstance(solved, Conjugates):
            return conjugate_updates(solved)
        try:
            return KalmanWorking(solved).sections(is_filtered=request.time is not None)
        except np.linalg.LinAlgError:
            raise NoWorking(LOST_DIGITS) from None

    parts = abridged(len(model.parts), write, "part", lambda gap: [Section("", [gap])])
    sections = [section for part in parts for section in part]
    apart = [name for name in finite_unknowns(problem) if name in model.relevant and name not in model.owners]
    if apart:
        sections.append(Section("", [f"This leaves out {quoted(apart)}, which elimination deals with separately."]))
    return sections


def _variables_in(problem: Problem, names: Sequence[str]) -> list[str]:
    """Some names, with the variables that a cell or an expression reads in its place."""
    graph = problem.graph
    variables = []
    for name in names:
        variables += sorted(graph.nodes[name].parents - graph.constants.keys()) if "`" in name else [name]
    return variables
