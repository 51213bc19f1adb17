"""What each part of a model reads, and through which subscripts, as far as its text tells."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Any, Literal, NamedTuple

from ppl.elaborate.text.lines import At
from ppl.elaborate.text.outline import Outline, mentions
from ppl.syntax import tree as t

Role = Literal["random", "var", "deterministic", "param", "input", "potential", "event"]


class Read(NamedTuple):
    """A name where it is read, with its subscripts."""

    name: str
    items: tuple[t.Expr, ...]
    #: The indexes that stand at a constant on the line that reads it, as time does on the line for `z[0]`.
    pinned: frozenset[str] = frozenset()


class Part(NamedTuple):
    """What gets a shape in a plate diagram, with the indexes of its plates."""

    role: Role
    indexes: tuple[str, ...]
    reads: tuple[Read, ...] = ()


class Stepped(NamedTuple):
    """A subscript as the name that it starts from and the signed terms of its offset: `t` and one term for `t-1`."""

    start: str | None
    terms: tuple[tuple[str, t.Expr], ...] = ()


def parts_of(outline: Outline, numbers: Collection[str] = ()) -> dict[str, Part]:
    """Every variable and parameter by its name, the potentials and events under names of their own, and the inputs.

    `numbers` are names such as `pi`, which stand for a number and get no shape.
    """
    parts: dict[str, Part] = {}
    for name in outline.lines:
        if not name.startswith("`"):  # That would be a query's.
            parts[name] = _variable(outline, name)
    for name, line in outline.params.items():
        parts[name] = Part("param", _free_indexes(outline, *line.target.subscripts))
    for n, potential in enumerate(outline.potentials):
        parts[f"`{potential.word} {n}"] = _factor(outline, "potential", potential.value, potential.where)
    for n, (event, where) in enumerate(_events(outline)):
        parts[f"`observe {n}"] = _factor(outline, "event", event, where)
    for name, part in parts.items():
        parts[name] = part._replace(reads=tuple(read for read in part.reads if read.name not in numbers))
    parts |= _inputs(parts, outline)
    synonyms = _synonymous_indexes(parts)
    if not synonyms:
        return parts
    return {name: _renamed(part, synonyms) for name, part in parts.items()}


def observations(outline: Outline) -> Iterator[tuple[str, bool]]:
    """The names that `observe` lines give values, each with whether that is for all of its cells."""
    for line in outline.of_kind(t.Observe):
        if line.soft:
            continue
        for event in line.events:
            read = _equated(event, outline)
            if read is not None:
                runs_over_plates = all(mentions(item) & outline.indexes.keys() for item in read.items)
                yield read.name, runs_over_plates and line.where is None


def stepped(item: t.Expr) -> Stepped:
    """A subscript taken apart. It has no start unless it is a name, or a sum that begins with one."""
    match item:
        case t.Name():
            return Stepped(item.id)
        case t.Chain(operands=(t.Name(id=index), *terms), operators=signs) if signs[0] in "+-":
            return Stepped(index, tuple(zip(signs, terms, strict=True)))
    return Stepped(None)


def _variable(outline: Outline, name: str) -> Part:
    lines = outline.lines[name]
    role: Role = "deterministic"
    if lines[0].undirected:
        role = "var"
    elif any(line.random for line in lines):
        role = "random"
    reads: list[Read] = []
    for line in lines:
        pinned = frozenset(_pinned_indexes(line.where))
        for read in _reads(outline, line.value, line.where):
            reads.append(read._replace(pinned=pinned))
    return Part(role, _free_indexes(outline, *lines[0].target.subscripts), tuple(reads))


def _factor(outline: Outline, role: Role, value: t.Expr, where: t.Expr | None) -> Part:
    return Part(role, _free_indexes(outline, value, where), _reads(outline, value, where))


def _free_indexes(outline: Outline, *roots: t.Node | None) -> tuple[str, ...]:
    """The indexes in some expressions that no sum or the like binds."""
    nodes = list(t.walk(*roots))
    bound = {node.index.id for node in nodes if isinstance(node, t.Binder)}
    names = dict.fromkeys(node.id for node in nodes if isinstance(node, t.Name))
    return tuple(name for name in names if name in outline.indexes and name not in bound)


def _reads(outline: Outline, *roots: t.Node | None) -> tuple[Read, ...]:
    """The reads of variables, parameters and inputs in some expressions."""
    return tuple(read for read in _subscripted_names(*roots) if outline.accepts(read.name))


def _subscripted_names(*roots: t.Node | None) -> Iterator[Read]:
    """Each name with its subscripts, but for those that only say what an index runs over. `x[i][j]` is `x[i, j]`."""
    handled: set[int] = set()
    for node in t.walk(*roots):
        if isinstance(node, t.Binder):
            handled |= {id(inner) for inner in t.walk(node)}
        elif isinstance(node, t.Name | t.Subscript) and id(node) not in handled:
            items: tuple[t.Expr, ...] = ()
            base: t.Expr = node
            while isinstance(base, t.Subscript):
                items = base.items + items
                base = base.base
                handled.add(id(base))
            if isinstance(base, t.Name):
                yield Read(base.id, items)


def _pinned_indexes(where: t.Expr | None) -> Iterator[str]:
    match where:
        case At(index=t.Name(id=index)):
            yield index
        case t.Chain(operators=("and", *_)):
            for operand in where.operands:
                yield from _pinned_indexes(operand)


def _equated(event: t.Expr, outline: Outline) -> Read | None:
    """The cells of a variable that an event sets equal to something known."""
    match event:
        case t.Chain(operands=(t.Name() | t.Subscript() as left, right), operators=("=" | "==",)):
            read = next(_subscripted_names(left), None)
            if read is None or read.name not in outline.lines:
                return None
            unknowns = outline.descendants(outline.random)
            if not mentions(right, *read.items) & unknowns:
                return read
    return None


def _events(outline: Outline) -> Iterator[tuple[t.Expr, t.Expr | None]]:
    """The observed events that are drawn as factors, each with its condition. The others just shade a variable."""
    for line in outline.of_kind(t.Observe):
        for event in line.events:
            if line.soft or _equated(event, outline) is None:
                yield event, line.where


def all_reads(parts: Mapping[str, Part]) -> Iterator[tuple[Part, Read]]:
    """Each read, after the part that makes it."""
    for part in parts.values():
        for read in part.reads:
            yield part, read


def _inputs(parts: Mapping[str, Part], outline: Outline) -> dict[str, Part]:
    """The other names that are read. One that no `data` line describes lies in the plates that its fullest read has."""
    inputs: dict[str, Part] = {}
    for _, read in all_reads(parts):
        if read.name in parts:
            continue
        items: Iterable[t.Expr] = read.items
        line = outline.data.get(read.name)
        if line and line.target.subscripts:
            items = line.target.subscripts
        starts = dict.fromkeys(stepped(item).start for item in items)
        indexes = tuple(start for start in starts if start is not None and start in outline.indexes)
        if read.name not in inputs or len(indexes) > len(inputs[read.name].indexes):
            inputs[read.name] = Part("input", indexes)
    return inputs


def _synonymous_indexes(parts: Mapping[str, Part]) -> dict[str, str]:
    """Indexes that are other names for a plate, each with the name to keep.

    `t` and a template's own time are one plate in `x[t] ~ Normal(z[t], 1)`. Two indexes are merged if the one is only
    ever read by the other, and no part has both.
    """
    synonyms: dict[str, str] = {}
    for declared, stand_ins in _stand_ins(parts).items():
        if len(stand_ins) > 1:
            continue
        pair = [synonyms.get(index, index) for index in (declared, *stand_ins)]
        if any(set(pair) <= set(_renamed_indexes(part.indexes, synonyms)) for part in parts.values()):
            continue
        kept, dropped = sorted(pair, key=lambda index: "`" in index)  # The user's name wins over a def's.
        for index in synonyms:
            if synonyms[index] == dropped:
                synonyms[index] = kept
        synonyms[dropped] = kept
    return synonyms


def _stand_ins(parts: Mapping[str, Part]) -> dict[str, set[str]]:
    """For each index of a variable, the other indexes that its readers put in its place."""
    stand_ins: dict[str, set[str]] = {}
    for reader, read in all_reads(parts):
        source = parts[read.name]
        if source.role == "input":
            continue
        for declared, item in zip(source.indexes, read.items, strict=False):
            used = stepped(item).start
            if used in reader.indexes and used != declared:
                stand_ins.setdefault(declared, set()).add(used)
    return stand_ins


def _renamed_indexes(indexes: Iterable[str], synonyms: Mapping[str, str]) -> tuple[str, ...]:
    return tuple(synonyms.get(index, index) for index in indexes)


def _renamed(part: Part, synonyms: Mapping[str, str]) -> Part:
    def rename(node: t.Node) -> Any:
        if isinstance(node, t.Name):
            return t.Name(node.span, synonyms.get(node.id, node.id))
        return t.map_children(node, rename)

    reads = []
    for read in part.reads:
        items = tuple(rename(item) for item in read.items)
        pinned = frozenset(_renamed_indexes(read.pinned, synonyms))
        reads.append(Read(read.name, items, pinned))
    return Part(part.role, _renamed_indexes(part.indexes, synonyms), tuple(reads))
