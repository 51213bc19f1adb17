"""Read off a model's structure what would have to be permuted together.

In `y[i] ~ Normal(mu[z[i]], 1)`, the axis of `mu` runs over the values of `z`. In `z[i] ~ Categorical(w)`, so does the
axis of `w`. Following such links joins axes, indexes and values into sets that run over the same labels. A set is a
candidate only if some line *mixes* over it: by a hidden subscript, or by a sum over the components. The cells of a
plain plate are exchangeable too, but they are not components, and sorting them would be wrong.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from ppl.infer.relabelling.lines import Line, Lines, is_simplex
from ppl.ir import expr as ir
from ppl.ir.branching import branches
from ppl.ir.graph import Node
from ppl.ir.order import linked
from ppl.ir.traversal import walk


@dataclass
class Candidate:
    """All that changes when some labels are permuted."""

    size: int
    #: The axes that run over the labels, for each hidden node that has any.
    axes: dict[str, list[int]] = field(default_factory=dict)
    #: The hidden nodes whose values are the labels.
    valued: list[str] = field(default_factory=list)
    #: With two labels: the probabilities that become their complements, as `p` does in `z ~ Bernoulli(p)`.
    mirrored: list[str] = field(default_factory=list)
    #: With two labels: the nodes that change places, as `a` and `b` do in `if z then a else b`.
    partners: dict[str, str] = field(default_factory=dict)
    #: The indexes that run over the labels, each with the number of its line.
    indexes: set[tuple[int, ir.Index]] = field(default_factory=set)
    #: The numbers of the lines that mix over the labels.
    mixing: set[int] = field(default_factory=set)

    @property
    def members(self) -> list[str]:
        return list(dict.fromkeys([*self.axes, *self.partners, *self.mirrored, *self.valued]))


class _Axis(NamedTuple):
    name: str
    axis: int


class _Value(NamedTuple):
    name: str


class _Index(NamedTuple):
    line: int
    index: ir.Index  # type: ignore[assignment]


#: Something that runs over labels.
_Slot = _Axis | _Value | _Index


def candidates(lines: Lines) -> list[Candidate]:
    """Find the sets of labels that some line mixes over, and that have a continuous unknown for each label."""
    links = _Links(lines)
    slots = dict.fromkeys(slot for link in links.links for slot in link)
    proposed = [
        links.candidate(part) for part in linked(slots, links.links) if not links.mixing.keys().isdisjoint(part)
    ]
    return [candidate for candidate in proposed if candidate is not None]


class _Links:
    """The links between slots that all the lines make."""

    def __init__(self, lines: Lines) -> None:
        self._lines = lines
        self.links: list[Sequence[Hashable]] = []
        #: The lines that mix over each slot.
        self.mixing: dict[_Slot, set[int]] = defaultdict(set)
        self._mirrored: dict[_Slot, list[str]] = defaultdict(list)
        self._partners: dict[_Slot, list[tuple[str, str]]] = defaultdict(list)
        for number, line in enumerate(lines.all):
            if line.node is not None and line.node.name in lines.hidden:
                self._link_own(number, line.node)
            for part in walk(line.expr):
                self._link_part(number, line, part)

    def _link_own(self, number: int, node: Node) -> None:
        """Link a hidden node's axes and values to the indexes of its own line."""
        for axis, index in enumerate(node.plates):
            self.links.append([_Axis(node.name, axis), _Index(number, index)])
        event = [_Axis(node.name, axis) for axis in range(len(node.plates), len(node.axes))]
        value = _Value(node.name)
        for branch in branches(node.expr):
            args = branch.args if isinstance(branch, ir.Dist) else [branch]
            elements = [_Index(number, index) for arg in args if isinstance(arg, ir.Array) for index in arg.binds]
            if event:
                self.links.append([*event, *elements])
            elif node.domain is None:
                continue
            elif not isinstance(branch, ir.Dist):
                self.links.append([value, *self._sources(number, branch, node.domain.size)])
            elif branch.family.name == "Categorical":
                self.links.append([value, *elements])
            elif branch.family.name == "Bernoulli":
                reads = [read for read in branches(args[0]) if isinstance(read, ir.Read)]
                self._mirrored[value] += [read.name for read in reads if self._lines.is_continuous(read.name)]

    def _link_part(self, number: int, line: Line, part: ir.Expr) -> None:
        match part:
            case ir.Read() if part.name in self._lines.hidden:
                shape = self._lines.hidden[part.name].shape
                for axis, subscript in enumerate(part.args):
                    self._link(number, [_Axis(part.name, axis), *self._sources(number, subscript, shape[axis])])
            case ir.Apply(op="eq" | "ne", args=(left, right)):
                self._link_comparison(number, [*self._sources(number, left), *self._sources(number, right)])
            case ir.Select(args=(condition, if_true, if_false)):
                self._link_choice(number, condition, if_true, if_false)
            case ir.Reduce() if self._is_sum_over_components(part):
                self.mixing[_Index(number, part.index)].add(number)

    def _link(self, number: int, slots: list[_Slot]) -> None:
        """Link some slots. If one is the value of a hidden node, then that picks among the others."""
        self.links.append(slots)
        for slot in slots:
            if isinstance(slot, _Value):
                self.mixing[slot].add(number)

    def _link_comparison(self, number: int, slots: list[_Slot]) -> None:
        """`z[i] == k` picks a component as a subscript does."""
        if len(slots) == 2 and self._size(slots[0]) == self._size(slots[1]):
            is_picking = any(isinstance(slot, _Index) for slot in slots)
            if is_picking:
                self._link(number, slots)
            else:
                self.links.append(slots)

    def _link_choice(self, number: int, condition: ir.Expr, if_true: ir.Expr, if_false: ir.Expr) -> None:
        """Pair off what the two branches read, if a hidden node with two values chooses between them."""
        hidden = self._lines.hidden
        choosers = [hidden[name] for name in condition.names if name in hidden]
        if len(choosers) != 1 or choosers[0].domain is None or choosers[0].domain.size != 2:
            return
        value = _Value(choosers[0].name)
        for first, second in zip(self._continuous_reads(if_true), self._continuous_reads(if_false), strict=False):
            if first.name != second.name:
                self._partners[value].append((first.name, second.name))
                self._link(number, [value])
                continue
            for axis, (a, b) in enumerate(zip(first.args, second.args, strict=True)):
                if isinstance(a, ir.Const) and isinstance(b, ir.Const) and a.value != b.value:
                    self._link(number, [value, _Axis(first.name, axis)])

    def _continuous_reads(self, expr: ir.Expr) -> Iterator[ir.Read]:
        for part in walk(expr):
            if isinstance(part, ir.Read) and self._lines.is_continuous(part.name):
                yield part

    def _sources(self, number: int, position: ir.Expr, size: int | None = None) -> list[_Slot]:
        """Find the indexes and the hidden values that a position is, but for a change from values to positions."""
        slots: list[_Slot] = []
        stack = [position]
        while stack:
            match part := stack.pop():
                case ir.Index():
                    slots.append(_Index(number, part))
                case ir.Read() if part.name in self._lines.hidden and self._lines.hidden[part.name].domain:
                    slots.append(_Value(part.name))
                case ir.Within() | ir.Find() | ir.Check() | ir.Lookup(args=(_,)):
                    stack.append(part.args[0])
                case ir.Apply(op="add", args=(inner, ir.Const())) | ir.Apply(op="after", args=(_, inner)):
                    stack.append(inner)
                case ir.Select():
                    stack += part.values
        return [slot for slot in slots if size in (None, self._size(slot))]

    def _is_sum_over_components(self, total: ir.Reduce) -> bool:
        """Tell whether a sum is a mixture with its labels summed out by hand.

        Its terms differ from row to row, and are exponentials, as densities are, or have the weights of a simplex.
        """
        body = total.args[1]
        if total.op not in ("add", "logaddexp") or body.free <= {total.index} or self._lines.is_known(body):
            return False
        if total.op == "logaddexp":
            return True
        factors = body.args if isinstance(body, ir.Apply) and body.op == "mul" else (body,)
        for factor in factors:
            if total.index not in factor.free:
                continue
            if isinstance(factor, ir.Apply) and factor.op == "exp" and len(factor.free) > 1:
                return True
            if len(factors) > 1 and self._is_weight(factor, total.index):
                return True
        return False

    def _is_weight(self, factor: ir.Expr, index: ir.Index) -> bool:
        if not isinstance(factor, ir.Read) or factor.name not in self._lines.hidden:
            return False
        return is_simplex(self._lines.hidden[factor.name]) and factor.args[-1] is index

    def _size(self, slot: _Slot) -> int:
        if isinstance(slot, _Index):
            return slot.index.size
        node = self._lines.hidden[slot.name]
        if isinstance(slot, _Axis):
            return node.shape[slot.axis]
        assert node.domain is not None
        return node.domain.size

    def candidate(self, slots: Sequence[_Slot]) -> Candidate | None:
        """Gather some linked slots, unless their structure already rules a symmetry out."""
        size, *other_sizes = {self._size(slot) for slot in slots}
        if other_sizes or size < 2:
            return None
        candidate = Candidate(size)
        for slot in slots:
            candidate.mixing |= self.mixing.get(slot, set())
            if isinstance(slot, _Axis):
                candidate.axes.setdefault(slot.name, []).append(slot.axis)
            elif isinstance(slot, _Index):
                candidate.indexes.add(slot)
            else:
                candidate.valued.append(slot.name)
        candidate.mirrored = list(dict.fromkeys(name for slot in slots for name in self._mirrored.get(slot, ())))
        for slot in slots:
            for first, second in self._partners.get(slot, ()):
                if candidate.partners.setdefault(first, second) != second:
                    return None
                if candidate.partners.setdefault(second, first) != first:
                    return None
        return candidate if self._can_be_permuted(candidate) else None

    def _can_be_permuted(self, candidate: Candidate) -> bool:
        hidden = self._lines.hidden
        evidence = self._lines.evidence
        for name, axes in candidate.axes.items():
            if hidden[name].ordered and len(hidden[name].axes) - 1 in axes:
                return False
        for name, partner in candidate.partners.items():
            forms = [(hidden[each].shape, hidden[each].ordered, candidate.axes.get(each)) for each in (name, partner)]
            if forms[0] != forms[1]:
                return False
        if any(name in evidence.bounds for name in (*candidate.valued, *candidate.mirrored)):
            return False
        if any(name in evidence.values for name in candidate.mirrored):
            return False
        return any(self._lines.is_continuous(name) for name in (*candidate.axes, *candidate.partners))
