"""Keep a long plate foldable when something reads single cells of it, such as `z[last]`.

A factor that reads only around one place moves into the plate, and is 1 at every other place. Any
other such read goes through a copy of the cell, which stands outside the plate.
"""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from dataclasses import replace
from typing import NamedTuple

from ppl.infer.elimination.lowering.factors import Factor, FactorGraph, Variable, map_factor, variable_reads
from ppl.ir import expr as ir
from ppl.ir.expr import Expr, Index
from ppl.ir.placeholders import whole
from ppl.ir.ranges import from_nearer_end
from ppl.ir.traversal import replace_reads

SHORTEST_ANCHORED = 64  # a shorter plate is as well unrolled
_WIDEST_WINDOW = 2  # steps between the first and the last cell that a moved factor reads


class _Place(NamedTuple):
    """A fixed subscript: a number of steps, or a lookup of each sequence's own end."""

    step: int
    #: The identity of the array that is looked up, and the indexes that it is looked up by.
    array: int | None = None
    indexes: tuple[Expr, ...] = ()


def anchor_cells(model: FactorGraph, also: Index | None = None) -> None:
    """Anchor the reads of each long plate, and of `also`, in place. Indexes must be those of `share_indexes`."""
    plates = dict.fromkeys(index for variable in model.variables.values() for index in variable.axes)
    for plate in plates:
        is_long = plate.size >= SHORTEST_ANCHORED and plate is not model.graph.case
        if is_long or plate is also:
            originals = model.factors
            model.factors = []
            for factor in originals:
                anchored = _anchored(model, factor, plate)  # this may add the factors of some copies first
                model.factors.append(anchored)


def _anchored(model: FactorGraph, factor: Factor, plate: Index) -> Factor:
    """The factor, with no read of a fixed cell of the plate left where that can be helped."""
    reads = [read for read in variable_reads(factor, model.variables) if plate in model.variables[read.name].axes]
    fixed = {}
    for read in reads:
        place = _place(read.args[_axis(model, read, plate)])
        # An end may vary only with the read's other subscripts, as the `last` of `z[s, last]` does.
        if place is not None and all(index in read.args for index in place.indexes):
            fixed[read] = place
    if not fixed:
        return factor

    steps = [place.step for place in fixed.values()]
    ends = {(place.array, place.indexes) for place in fixed.values()}
    in_one_window = len(fixed) == len(reads) and len(ends) == 1 and max(steps) - min(steps) <= _WIDEST_WINDOW
    if in_one_window and plate not in factor.plates and factor.probe is None:
        offsets = {read: place.step - max(steps) for read, place in fixed.items()}
        return _move_in(model, factor, plate, offsets)
    return _through_copies(model, factor, plate, {read.name for read in fixed})


def _axis(model: FactorGraph, read: ir.Read, plate: Index) -> int:
    """Which of a read's subscripts runs along the plate."""
    return model.variables[read.name].axes.index(plate)


def _place(subscript: Expr) -> _Place | None:
    if isinstance(subscript, ir.Const):
        return _Place(whole(subscript.value))
    if isinstance(subscript, ir.Lookup) and all(isinstance(arg, Index) for arg in subscript.args):
        return _Place(0, id(subscript.array), subscript.args)
    return None


def _move_in(model: FactorGraph, factor: Factor, plate: Index, offsets: Mapping[ir.Read, int]) -> Factor:
    """The factor with a cell at each position of the plate. Only that at its latest read, of offset 0, is not 1."""

    def moved(read: ir.Read) -> Expr:
        if read not in offsets:
            return read
        position: Expr = plate
        if offsets[read]:
            position = ir.Within(plate + offsets[read], plate.domain, read.name, read.span)
        subscripts = list(read.args)
        subscripts[_axis(model, read, plate)] = position
        return read.with_args(subscripts)

    latest = next(read for read, offset in offsets.items() if offset == 0)
    is_here = ir.equal(plate, latest.args[_axis(model, latest, plate)])
    expr = replace_reads(factor.expr, {read.name for read in offsets}, moved)
    return replace(factor, plates=(*factor.plates, plate), expr=ir.select(is_here, expr, 0.0), owner=None)


def _through_copies(model: FactorGraph, factor: Factor, plate: Index, names: set[str]) -> Factor:
    """The factor, reading a copy of each fixed cell of these variables."""
    copies: dict[Hashable, Expr] = {}

    def copied(read: ir.Read) -> Expr:
        others = list(read.args)
        place = _place(others.pop(_axis(model, read, plate)))
        others_are_plates = all(subscript in factor.plates for subscript in others) and read.free <= set(others)
        if place is None or plate in read.free or not others_are_plates:
            return read
        key = (read.name, from_nearer_end(place.step, plate), place.array, place.indexes, *others)
        if key not in copies:
            axes = tuple(index for index in factor.plates if index in read.free)
            copies[key] = _new_copy(model, read, axes, plate)
        return copies[key]

    return map_factor(factor, lambda expr: replace_reads(expr, names, copied))


def _new_copy(model: FactorGraph, read: ir.Read, axes: tuple[Index, ...], plate: Index) -> ir.Read:
    """Add a variable outside the plate, and a factor inside it that makes the variable equal to the read."""
    original = model.variables[read.name]
    name = f"{read.name}`copy{len(model.variables)}"
    model.variables[name] = Variable(name, axes, original.domain, original.maximised)
    copy = ir.Read(name, axes)
    equality = Factor(axes, ir.log_indicator(ir.equal(copy, read)), read.span)
    model.factors.append(_move_in(model, equality, plate, {read: 0}))
    return copy
