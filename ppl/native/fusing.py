"""Put loop nests of one length together, so that each cell is fetched once and what they share is computed once.

Two nests can share a loop if, of any array that one writes and the other uses, both touch only the cells at the loop's
own position. Each nest is given the earliest *level* that those before it allow, and those of one level and one length
share a loop. Additions to an array may come in any order.
"""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from ppl.autodiff.statements import Nest, Statement, Storage, arrays_used
from ppl.ir import expr as ir
from ppl.ir.expr import Expr, Index
from ppl.ir.ops import OPS, CFunction, SciPyFunction
from ppl.ir.traversal import walk

#: Nests with further indexes share a loop of this length or more, in tiles, so that a matrix stays in the cache.
SHORTEST_TILED = 1024
_MOST_FUSED = 32
_VECTOR_FUNCTIONS = ("sqrt", "abs", "floor", "ceil", "round")


class Fused(NamedTuple):
    """Nests whose longest indexes have one length. At each position of those, they run in this order."""

    nests: Sequence[Nest]


class _Access(NamedTuple):
    """One way in which a nest uses an array."""

    #: "read", "write" or "add".
    mode: str
    #: Equal for the nests that could share a loop.
    loop: Hashable
    #: The axis whose subscript is the loop's index, if there is one.
    axis: int | None


def longest(nest: Nest) -> Index | None:
    """The index of the innermost loop. Of equally long ones it is the last."""
    return max(reversed(nest.indexes), key=lambda index: index.size, default=None)


def parts_of(nest: Nest) -> Iterator[Expr]:
    """Each subexpression of a nest's values and of its targets' subscripts."""
    subscripts = [subscript for assign in nest.assigns for subscript in assign.target.args]
    return walk(Expr().with_args([*[assign.value for assign in nest.assigns], *subscripts]))


def is_vectorisable(nest: Nest) -> bool:
    """Whether its innermost loop is plain arithmetic on consecutive cells, with no reduction but sums."""
    index = longest(nest)
    for target, _, op in nest.assigns:
        if _is_irregular(target, index) or (op != "add" and index not in target.free):
            return False
    for part in parts_of(nest):
        if isinstance(part, ir.Read | ir.Lookup) and _is_irregular(part, index):
            return False
        if isinstance(part, ir.Apply) and _is_one_at_a_time(part.op):
            return False
    return True


def _is_irregular(read: Expr, index: Index | None) -> bool:
    return any(index in subscript.free and subscript is not index for subscript in read.args)


def _is_one_at_a_time(op: str) -> bool:
    is_call = isinstance(OPS[op].native, CFunction | SciPyFunction) and op not in _VECTOR_FUNCTIONS
    return is_call or op in ("rarely", "pow", "digamma", "beta_cdf", "log_fraction")


def fused(statements: Iterable[Statement]) -> Iterator[Statement | Fused]:
    """Give statements that do the same. Nothing moves past one that is no nest."""
    for are_nests, run in itertools.groupby(statements, lambda statement: isinstance(statement, Nest)):
        if are_nests:
            yield from _fused_nests([nest for nest in run if isinstance(nest, Nest)])
        else:
            yield from run


def _fused_nests(nests: Sequence[Nest]) -> Iterator[Nest | Fused]:
    last_levels: dict[str, dict[_Access, int]] = defaultdict(dict)
    groups: dict[tuple[int, Hashable], list[Nest]] = defaultdict(list)
    for nest in nests:
        loop = _loop_of(nest)
        accesses = list(_accesses(nest, loop))
        level = 0
        for name, access in accesses:
            for earlier, its_level in last_levels[name].items():
                if access.mode != earlier.mode or access.mode == "write":
                    level = max(level, its_level if _can_share(access, earlier) else its_level + 1)
        for name, access in accesses:
            last_levels[name][access] = max(level, last_levels[name].get(access, 0))
        groups[level, loop].append(nest)

    for (_, loop), group in sorted(groups.items(), key=lambda item: item[0][0]):
        if isinstance(loop, int):
            yield from (Fused(group[start : start + _MOST_FUSED]) for start in range(0, len(group), _MOST_FUSED))
        else:
            yield from group


def _loop_of(nest: Nest) -> Hashable:
    """The length of the loop that a nest can share. The others are "alone", and keep their order within a level."""
    index = longest(nest)
    if index is None or index.size == 1 or not is_vectorisable(nest):
        return "alone"
    return index.size if len(nest.indexes) == 1 or index.size >= SHORTEST_TILED else "alone"


def _can_share(access: _Access, earlier: _Access) -> bool:
    if access.loop != earlier.loop:
        return False
    return access.loop == "alone" or (access.axis is not None and access.axis == earlier.axis)


def _accesses(nest: Nest, loop: Hashable) -> Iterator[tuple[str, _Access]]:
    index = longest(nest)
    uses = [(part, "read") for part in parts_of(nest) if isinstance(part, ir.Read)]
    uses += [(target, "add" if op == "add" else "write") for target, _, op in nest.assigns]
    for read, mode in uses:
        axis = next((axis for axis, subscript in enumerate(read.args) if subscript is index), None)
        yield read.name, _Access(mode, loop, axis)


def without_zeroing(
    statements: Sequence[Statement], storage: Mapping[str, Storage]
) -> tuple[list[Statement], set[str]]:
    """Where the first use of an array of zeros is to add to each cell once, store instead. Give those arrays too."""
    untouched = {name for name, array in storage.items() if array.initial == 0}
    stored = set()
    rewritten = []
    for statement in statements:
        if isinstance(statement, Nest):
            assigns = list(statement.assigns)
            for n, assign in enumerate(assigns):
                name = assign.target.name
                if name in untouched and assign.op == "add" and _covers(statement, assign.target, storage[name]):
                    assigns[n] = assign._replace(op=None)
                    stored.add(name)
                untouched.discard(name)
            statement = statement._replace(assigns=assigns)
        untouched -= arrays_used(statement)
        rewritten.append(statement)
    return rewritten, stored


def _covers(nest: Nest, target: ir.Read, array: Storage) -> bool:
    """Whether a nest comes to each cell of an array once, at this target, and uses the array nowhere else."""
    if len(target.args) != len(nest.indexes) or set(target.args) != set(nest.indexes):
        return False
    if tuple(index.size for index in target.args if isinstance(index, Index)) != array.shape:
        return False
    is_read = any(target.name in assign.value.names for assign in nest.assigns)
    others = [assign.target for assign in nest.assigns if assign.target.name == target.name]
    return not is_read and all(other.args == target.args for other in others)
