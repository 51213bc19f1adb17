"""Give each name its symbol when it is first used, so that lines may come in any order.

The shape of `y = x + 1` rests on that of `x`. So names are declared by a depth-first search, which keeps a stack of its
own, since a chain of definitions may be far longer than Python's stack allows.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from ppl.elaborate.context import Context, Symbol
from ppl.elaborate.statements.inputs import declare_input, default_of
from ppl.elaborate.statements.variables import Variable
from ppl.errors import ModelError
from ppl.syntax import tree as t


class _Pending(NamedTuple):
    use: t.Name
    #: The uses of names that its shape rests on, as far as those have not been looked at.
    parents: Iterator[t.Name]


class Names:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._variables: dict[str, Variable] = {}
        #: The names whose shapes are being worked out.
        self._open: set[str] = set()

    def read(self, name: str) -> None:
        """Read the declaration of a name, or all of its lines."""
        outline = self._context.outline
        span = outline.inputs.get(name) or outline.defined[name]
        self.symbol(t.Name(span, name))
        if name in outline.lines:
            self._variables[name].read_lines()

    def symbol(self, use: t.Name) -> Symbol:
        symbols = self._context.symbols
        if use.id in symbols:
            return symbols[use.id]
        if use.id not in self._open:
            self._declare_with_ancestors(use)
        elif use.id in self._variables:
            self._variables[use.id].register((), None)  # it reads itself before anything has shown its shape
        else:
            raise ModelError(f"`{use.id}` is defined by itself", use.span, "give it a value that does not read it")
        return symbols[use.id]

    def _declare_with_ancestors(self, use: t.Name) -> None:
        outer_scope = self._context.scope
        opened = [use.id]
        try:
            stack = [self._begin(use)]
            while stack:
                parent = next(filter(self._is_undeclared, stack[-1].parents), None)
                if parent is None:
                    self._finish(stack.pop().use)
                else:
                    opened.append(parent.id)
                    stack.append(self._begin(parent))
        finally:
            self._open.difference_update(opened)
            self._context.scope = outer_scope

    def _is_undeclared(self, use: t.Name) -> bool:
        has_a_line = use.id in self._context.outline.parents
        return has_a_line and use.id not in self._context.symbols and use.id not in self._open

    def _begin(self, use: t.Name) -> _Pending:
        self._open.add(use.id)
        if use.id in self._context.outline.lines:
            variable = Variable(self._context, use.id)
            self._variables[use.id] = variable
            shape_giver = variable.read_left_side(self._open)
        else:
            shape_giver = default_of(self._context, use.id)
        return _Pending(use, (node for node in t.walk(shape_giver) if isinstance(node, t.Name)))

    def _finish(self, use: t.Name) -> None:
        if use.id in self._variables:
            self._variables[use.id].declare()
        else:
            declare_input(self._context, use)
        self._open.remove(use.id)
