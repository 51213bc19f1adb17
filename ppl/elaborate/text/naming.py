"""Tell which of a text's names are indexes, and make up names that it does not use."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property

from ppl.elaborate.text.calls import target_names
from ppl.elaborate.text.lines import bare_subscripts, is_hidden, is_index
from ppl.syntax import tree as t


def index_names(nodes: Iterable[t.Node]) -> Iterator[t.Name]:
    """The names that are indexes by standing on a left side, or after `plate` or `for`."""
    for node in nodes:
        if isinstance(node, t.Binder):
            yield node.index
        elif isinstance(node, t.Target):
            yield from filter(is_index, node.subscripts)


def group_names(roots: Iterable[t.Node]) -> Iterator[t.Name]:
    """The `c` of each `for e where key[e] == c`."""
    reductions = (node for node in t.walk(*roots) if isinstance(node, t.Reduction))
    for reduction in reductions:
        for test in t.walk(reduction.where):
            if isinstance(test, t.Chain) and test.operators in (("==",), ("=",)):
                left, right = test.operands
                if isinstance(left, t.Subscript) and is_index(right):
                    yield right
                elif isinstance(right, t.Subscript) and is_index(left):
                    yield left


class Namer:
    """The names of one model, to which the expansion of its defs adds more."""

    def __init__(self, model: Sequence[t.Statement]) -> None:
        self._model = model
        self._taken_names = target_names(model)
        #: For each name that was wanted, the number at which the search for a fresh one left off.
        self._last_numbers: dict[str, int] = defaultdict(lambda: 1)

    def fresh(self, wanted: str) -> str:
        """Take a name for a new variable, with a number after it if need be."""
        name = wanted
        while name in self._taken_names:
            self._last_numbers[wanted] += 1
            name = f"{wanted}.{self._last_numbers[wanted]}"
        self._taken_names.add(name)
        return name

    def is_index(self, name: str) -> bool:
        """Whether a name is an index of the model, or of a def that has been expanded."""
        return name in self._outer_indexes or (is_hidden(name) and name not in self._taken_names)

    def indexes_in(self, definition: t.Def, body: Sequence[t.Statement]) -> list[str]:
        """The names that a def uses as indexes."""
        nodes = list(t.walk(*body, definition.result))
        local = target_names(body).union(definition.parameters)
        names = [name.id for name in index_names(nodes)]
        for node in nodes:
            if isinstance(node, t.Name) and node.id in self._model_indexes and node.id not in local:
                names.append(node.id)
            elif isinstance(node, t.Observe | t.Potential):  # with no left side to bind their indexes
                unbound = list(bare_subscripts(node))
                if isinstance(node, t.Potential):
                    unbound += group_names([node])
                names += [name.id for name in unbound if name.id not in local and name.id not in self._taken_names]
        return names

    def free_indexes(self, roots: Iterable[t.Node]) -> list[t.Name]:
        """The model's indexes that some trees read and do not bind, each once."""
        nodes = list(t.walk(*roots))
        free = self._outer_indexes - {node.index.id for node in nodes if isinstance(node, t.Binder)}
        by_name = {node.id: node for node in nodes if isinstance(node, t.Name) and node.id in free}
        return list(by_name.values())

    @cached_property
    def _model_indexes(self) -> set[str]:
        return {name.id for name in index_names(t.walk(*self._model))}

    @cached_property
    def _outer_indexes(self) -> set[str]:
        """The model's indexes, with those that only an `observe` or a potential has."""
        unbound = bare_subscripts(*[line for line in self._model if isinstance(line, t.Observe | t.Potential)])
        return self._model_indexes | ({name.id for name in unbound} - target_names(self._model))
