"""How the factors of a network are named and written, and what every finite working opens and closes with."""

from __future__ import annotations

import contextlib
import math
from collections import Counter
from collections.abc import Iterable, Sequence

import numpy as np

from ppl.errors import TooLarge, Unsupported, listing
from ppl.infer import planner
from ppl.infer.elimination.lowering.fields import log_volume
from ppl.infer.elimination.partition import log_mean_weight
from ppl.infer.elimination.textbook.variable_elimination import Factor
from ppl.infer.query import EvidenceQuery, ModeQuery
from ppl.working import notation as n
from ppl.working.network import Line, Network
from ppl.working.notation import NOTHING, Math
from ppl.working.sheet import Axis, Block, NoWorking, Quantity, Section, axis_of, blocks_for, quantity, table
from ppl.working.tabulation import tabulate

_MOST_FACTS = 3  # of the evidence, that are written out in each formula
_LETTERS = {"potential": "phi", "support": "phi", "event": "lambda", "normaliser": "Z"}


class Factors:
    """The factors that matter to some variables, each with its name and its table."""

    def __init__(self, network: Network, variables: Iterable[int]) -> None:
        self.network = network
        self.tables = tabulate(network, network.lines_for(variables))
        counts: Counter[str] = Counter()
        #: For each factor that is no conditional, its letter and its number.
        self._symbols = {}
        for line in self.tables:
            if line.kind != "conditional":
                letter = _LETTERS[line.kind]
                counts[letter] += 1
                self._symbols[line] = n.symbol(letter, counts[letter])
        self.evidence = self._evidence()
        #: Whether the product of the factors is a weight that lacks its 1 / Z.
        self.is_unnormalised = bool(network.directed.constant)

    # Names

    def variable(self, variable: int) -> Math:
        cell = self.network.variables[variable]
        return n.cell(cell.node.name, cell.labels)

    def variables(self, variables: Iterable[int]) -> list[Math]:
        return [self.variable(variable) for variable in variables]

    def axis(self, variable: int) -> Axis:
        return axis_of(self.variable(variable), self.network.domain(variable))

    def assigned(self, variable: int, position: int) -> Math:
        return n.equation(self.variable(variable), self.axis(variable).label(position))

    def reduced(self, variable: int) -> Math:
        """A variable, with its value if it is observed."""
        if variable not in self.network.observed:
            return self.variable(variable)
        node = self.network.variables[variable].node
        value = self.observation(variable)
        if value.ndim:
            return self.variable(variable)
        shown = n.number(value.item()) if node.domain is None else n.label(node.domain.label_of(value.item()))
        return n.equation(self.variable(variable), shown)

    def observation(self, variable: int) -> np.ndarray:
        cell = self.network.variables[variable]
        values = np.broadcast_to(self.network.evidence.values[cell.node.name], cell.node.shape)
        return np.asarray(values[cell.position])

    def name(self, line: Line) -> Math:
        arguments = [self.reduced(variable) for variable in line.cells]
        if line.kind == "normaliser":
            inverse = Math(f"1/{self._symbols[line].text}", f"{self._symbols[line].tex}^{{-1}}")
            return n.applied(inverse, arguments)
        if line.kind != "conditional":
            return n.applied(self._symbols[line], arguments)
        *parents, child = arguments
        if line.cells[-1] in self.network.censored:
            return n.probability([n.phrase(child, n.words("within its bounds"))], parents)
        is_density = not self.network.variables[line.cells[-1]].node.discrete
        return n.probability([child], parents, "p" if is_density else "P")

    def _evidence(self) -> list[Math]:
        """What follows the bar in a posterior."""
        network = self.network
        has_others = network.censored or network.original.evidence.events
        if has_others or len(network.observed) > _MOST_FACTS:
            return [n.words("evidence")]
        return [self.reduced(variable) for variable in sorted(network.observed)]

    def joint(self, subjects: Sequence[Math]) -> Math:
        """The name of the product of the factors, once all but some variables are summed out."""
        if self.is_unnormalised:
            return n.applied(n.symbol("Z"), [*subjects, *self.evidence])
        return n.probability([*subjects, *self.evidence] or [n.words("anything")])

    # Tables

    def written(self, name: Math, formula: Math, factor: Factor) -> Block:
        """A factor with a column for each value of its last variable."""
        if not factor.scope:
            return quantity(name, formula, factor.values)
        *rows, columns = map(self.axis, factor.scope)
        return table(name, formula, rows, columns, factor.values)

    def section(self, lines: Sequence[Line] | None = None, title: str = "The factors") -> Section:
        """The tables that the working starts from."""
        shown = list(self.tables) if lines is None else lines

        def write(position: int) -> Block:
            line = shown[position]
            return self.written(self.name(line), NOTHING, self.tables[line])

        blocks: list[Block] = [*self._sources(shown), *blocks_for(len(shown), write, "factor")]
        observed = self.network.observed.intersection(variable for line in shown for variable in line.cells)
        if observed:
            facts = n.listed(self.reduced(variable) for variable in sorted(observed))
            blocks.insert(0, n.phrase(n.words("Each is reduced to the evidence:"), facts))
        return Section(title, blocks)

    def _sources(self, lines: Sequence[Line]) -> list[Block]:
        """Which line of the text each potential and each event comes from."""
        by_text: dict[str, list[str]] = {}
        for line in lines:
            if line.kind in ("potential", "event") and line.span is not None:
                by_text.setdefault(" ".join(line.span.text.split()), []).append(self._symbols[line].text)
        sentences = [f"`{text}` gives {listing(symbols, 4)}." for text, symbols in by_text.items()]
        return blocks_for(len(sentences), lambda position: sentences[position], "line")

    # The total

    def normalisation(self, formula: Math, total: float) -> list[Quantity]:
        """The sum of the product of the factors and, for a field with evidence, the probability that this gives."""
        if not self.evidence and not self.is_unnormalised:
            return []
        lines = [quantity(self.joint([]), formula, total)]
        if self.evidence and self.is_unnormalised:
            with contextlib.suppress(TooLarge, Unsupported):
                z = np.exp(self._log_partition())
                lines.append(quantity(n.symbol("Z"), n.words("the same sum without the evidence"), z))
                lines.append(quantity(n.probability(self.evidence), n.ratio(self.joint([]), n.symbol("Z")), total / z))
        return lines

    def _log_partition(self) -> float:
        problem = self.network.original
        return self._log_volume() + sum(log_mean_weight(problem, field) for field in self.network.directed.constant)

    def _log_volume(self) -> float:
        return sum(log_volume(self.network.original.graph, field) for field in self.network.directed.constant)

    def confirm(self, log_total: float, maximised: Sequence[str] = ()) -> None:
        """The book multiplies plain numbers, so make sure that none which mattered has underflowed or overflowed."""
        flat = self.network.directed.problem
        if maximised:
            expected = planner.answer(flat, ModeQuery(tuple(maximised))).log_prob
        else:
            expected = planner.answer(flat, EvidenceQuery()).value
        if not math.isclose(log_total, float(expected) + self._log_volume(), rel_tol=1e-9, abs_tol=1e-6):
            message = "its products are too small or too large for plain numbers, which the book's form multiplies"
            raise NoWorking(message, hint="`infer` rescales them, and is not affected")
