"""The working of variable elimination: sum-product for a posterior, and max-product with its traceback for a mode."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence

import numpy as np

from ppl.errors import ModelError, quoted
from ppl.graphs.ordering import InStages, greedy_order, interaction_graph
from ppl.infer.elimination.kernels.tree import SumProduct
from ppl.infer.elimination.textbook.variable_elimination import Factor, Step, trace_back, variable_elimination
from ppl.working import notation as n
from ppl.working.factors import Factors
from ppl.working.network import SMALLER, Network
from ppl.working.notation import NOTHING, Math
from ppl.working.sheet import Block, NoWorking, Section, blocks_for, quantity, sections_for, table
from ppl.working.tabulation import require_room

_MOST_FACTORS = 5000
_MOST_NUMBERS_IN_EXAMPLE = 16


def sum_product(network: Network, query: Sequence[int]) -> list[Section]:
    """The joint posterior of some variables or, of none, the probability of the evidence."""
    _refuse_to_eliminate(network, query)
    work = _Elimination(network, kept=query, maximised=())
    work.factors.confirm(np.log(work.result.values.sum()))
    return [*work.opening("Variable elimination"), *work.step_sections(), work.posterior()]


def max_product(network: Network, names: Sequence[str]) -> list[Section]:
    """The most probable values of the network's asked variables, which are those of some names."""
    work = _Elimination(network, kept=(), maximised=network.unknowns(network.asked))
    work.factors.confirm(np.log(work.result.values), maximised=names)
    return [*work.opening("Max-product elimination"), *work.step_sections(), work.traceback()]


def _refuse_to_eliminate(network: Network, query: Sequence[int]) -> None:
    """An order may end with what is asked about, as a list of all the variables would."""
    first = list(network.unknowns(network.first))
    while first and first[-1] in query:
        first.pop()
    for variable in query:
        cell = network.variables[variable]
        if variable in first and cell.node.name in network.order and cell.labels:
            continue  # the order names its whole plate, and so means the other cells
        if variable in first:
            message = f"`order` has `{cell.title}`, which is asked about, and so is not summed out"
            raise ModelError(message, hint="leave it out, or put it last")


class _Elimination:
    """One run of the textbook's algorithm, with a name for each factor that it reads or makes."""

    def __init__(self, network: Network, kept: Sequence[int], maximised: Collection[int]) -> None:
        self._network = network
        self._maximised = set(maximised)
        self.factors = Factors(network, [*kept, *maximised, *network.first])
        leaves = list(self.factors.tables.values())
        if len(leaves) > _MOST_FACTORS:
            raise NoWorking(f"this model has {len(leaves):,} factors, too many to write out", hint=SMALLER)

        scopes = [factor.scope for factor in leaves]
        self._order = self._completed_order(scopes, kept)
        sizes = [cell.node.domain.size if cell.node.domain else 1 for cell in network.variables]
        problem = SumProduct(sizes, [scopes], tuple(kept), maximised=self._maximised)
        self._steps, self.result = variable_elimination(problem, [factor.values for factor in leaves], self._order)

        # A factor is known by its array, which the algorithm passes on as it is.
        self._lines = {id(factor.values): line for line, factor in self.factors.tables.items()}
        self._numbers = {id(step.tau.values): number for number, step in enumerate(self._steps, 1)}
        used = {id(factor.values) for step in self._steps for factor in step.factors}
        made = [step.tau for step in self._steps]
        self._left = [factor for factor in (*leaves, *made) if id(factor.values) not in used]

    def _completed_order(self, scopes: Sequence[Sequence[int]], kept: Sequence[int]) -> list[int]:
        """The user's order, and then that of min-fill, with the sums before the maxima."""
        graph = interaction_graph((), scopes)
        first = [variable for variable in self._network.first if variable in graph and variable not in kept]
        summed = graph.keys() - {*first, *kept, *self._maximised}
        stages = [*[[variable] for variable in first], summed, self._maximised.difference(first), kept]
        order = []

        def cliques() -> Iterator[list[int]]:
            for variable, neighbours in greedy_order(InStages(graph, stages)):
                order.append(variable)
                yield [variable, *neighbours]

        require_room(self._network, cliques())
        require_room(self._network, [kept])
        order = [variable for variable in order if variable not in kept]
        self._require_sums_first(order)
        return order

    def _require_sums_first(self, order: Sequence[int]) -> None:
        for earlier, later in zip(order, order[1:], strict=False):
            if earlier in self._maximised and later not in self._maximised:
                a, b = (self._network.variables[variable].title for variable in (earlier, later))
                message = f"`order` maximises over `{a}` before `{b}` is summed out, and the two cannot change places"
                raise ModelError(message, hint=f"put `{b}` before `{a}`")

    def _name(self, factor: Factor) -> Math:
        if id(factor.values) in self._lines:
            return self.factors.name(self._lines[id(factor.values)])
        return n.applied(n.symbol("tau", self._numbers[id(factor.values)]), self.factors.variables(factor.scope))

    def _product(self, factors: Sequence[Factor]) -> Math:
        return n.product([self._name(factor) for factor in factors])

    def opening(self, title: str) -> list[Section]:
        factors = self.factors
        summed = [variable for variable in self._order if variable not in self._maximised]
        body = n.over("sum", factors.variables(summed), self._product(list(factors.tables.values())))
        subjects = factors.variables([*self.result.scope, *sorted(self._maximised)])
        blocks: list[Block] = [n.equation(factors.joint(subjects), body)]
        if self._order:
            blocks.append(n.phrase(n.words("The order:"), n.listed(factors.variables(self._order))))
        return [Section(title, [*blocks, *self._remarks()]), factors.section()]

    def _remarks(self) -> list[str]:
        """What is said of the variables that are not eliminated."""
        network = self._network
        remarks = []
        if self.factors.is_unnormalised:
            remarks.append("Z of some values is the total weight of the assignments that have them.")
        observed = [network.variables[variable].title for variable in network.first if variable in network.observed]
        if observed:
            remarks.append(f"What is observed needs no eliminating: {quoted(observed)}.")
        present = {variable for line in self.factors.tables for variable in line.cells}
        present |= network.observed
        barren = [cell.title for variable, cell in enumerate(network.variables) if variable not in present]
        graph = network.original.graph
        pruned = [name for name in graph.visible if name not in network.graph.nodes]
        barren += [name for name in pruned if graph.nodes[name].role == "random"]
        if barren:
            remarks.append(f"What is barren sums to 1, and is left out unless the order names it: {quoted(barren)}.")
        return remarks

    def step_sections(self) -> list[Section]:
        return sections_for(len(self._steps), self._step_section, "step")

    def _step_section(self, position: int) -> Section:
        step = self._steps[position]
        factors = self.factors
        is_maximised = step.variable in self._maximised
        variable = [factors.variable(step.variable)]
        product = self._product(step.factors)
        formula = n.over("max" if is_maximised else "sum", variable, product)
        blocks = [factors.written(self._name(step.tau), formula, step.tau), *self._example(position)]
        if is_maximised and step.tau.scope:
            blocks.append(self._best_values(step, n.over("argmax", variable, product)))
        verb = "maximise over" if is_maximised else "sum out"
        return Section(f"Step {position + 1}: {verb} {variable[0].text}", blocks)

    def _example(self, position: int) -> list[Math]:
        """The arithmetic of a new table's first entry, if that fits a line."""
        step = self._steps[position]
        size = self._network.domain(step.variable).size
        if size * len(step.factors) > _MOST_NUMBERS_IN_EXAMPLE:
            return []
        terms = []
        for value in range(size):
            at = dict.fromkeys(step.tau.scope, 0) | {step.variable: value}
            terms.append(n.times(phi.values[tuple(at[variable] for variable in phi.scope)] for phi in step.factors))
        arithmetic = n.joined(terms, " + ")
        if step.variable in self._maximised:
            arithmetic = n.applied(Math("max", r"\max"), terms)
        arguments = [self.factors.assigned(variable, 0) for variable in step.tau.scope]
        entry = n.applied(n.symbol("tau", position + 1), arguments)
        worked = n.equation(entry, arithmetic, n.number(np.ravel(step.tau.values)[0]))
        return [n.phrase(n.words("For example," if arguments else "That is,"), worked)]

    def _best_values(self, step: Step, formula: Math) -> Block:
        """The back-pointers: the value that gives each entry of tau."""
        axis = self.factors.axis(step.variable)
        best = step.psi.values.argmax(step.psi.scope.index(step.variable))
        *rows, columns = map(self.factors.axis, step.tau.scope)
        name = n.applied(n.phrase(n.words("best"), axis.name), self.factors.variables(step.tau.scope))
        positions = table(name, formula, rows, columns, best)
        return positions._replace(values=[[axis.label(entry) for entry in row] for row in positions.values])

    def posterior(self) -> Section:
        factors = self.factors
        query = factors.variables(self.result.scope)
        total = float(self.result.values.sum())
        if not query:
            lines = factors.normalisation(self._product(self._left), total)
            return Section("The answer", lines or [quantity(factors.joint([]), self._product(self._left), total)])
        blocks = [factors.written(factors.joint(query), self._product(self._left), self.result)]
        normalisation = factors.normalisation(n.over("sum", query, factors.joint(query)), total)
        if not normalisation:
            return Section("The answer", blocks)
        normalised = Factor(self.result.scope, self.result.values / total)
        formula = n.ratio(factors.joint(query), factors.joint([]))
        answer = factors.written(n.probability(query, factors.evidence), formula, normalised)
        return Section("Multiply what is left, and normalise", [*blocks, *normalisation, answer])

    def traceback(self) -> Section:
        factors = self.factors
        steps = [step for step in self._steps if step.variable in self._maximised]
        best = trace_back(steps)

        def write(position: int) -> Block:
            step = steps[-1 - position]
            known = n.listed(factors.assigned(variable, best[variable]) for variable in step.tau.scope)
            reason = n.phrase(n.words("at"), known) if known.text else NOTHING
            return n.phrase(factors.assigned(step.variable, best[step.variable]), reason)

        values = [factors.assigned(variable, best[variable]) for variable in sorted(best)]
        highest = quantity(factors.joint(values), self._product(self._left), self.result.values)
        return Section("Trace back, from the last step to the first", [*blocks_for(len(steps), write, "step"), highest])
