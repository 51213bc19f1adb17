"""Write each continuous unknown as a function of unconstrained numbers, by the bijector of its type.

If x = f(u), then log p(u) = log p(x) + log |det f'(u)|. Only the free cells of a node get numbers: those that a
distribution gives and that are not observed.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from ppl.distributions.bijectors import JOINT_TYPES, Change, Correlation, Covariance, Interval, Numbers, Ordered
from ppl.distributions.circular import wound
from ppl.distributions.densities import arguments, is_continuous
from ppl.distributions.draws import BELOW_ONE, HUGE, TINY, clipped
from ppl.distributions.saddle import LOG_ROOT_2PI
from ppl.errors import Unsupported
from ppl.infer.density.centring import Cells
from ppl.infer.density.location_scale import location_scale
from ppl.infer.density.vectors import LONGEST_TUNED, Vector
from ppl.infer.density.walls import within_walls
from ppl.infer.log_joint import cell_density
from ppl.infer.real_fields.cells import FieldVector, FlatDirection
from ppl.infer.sites import Tunable
from ppl.ir import expr as ir
from ppl.ir.branching import branches, map_branches
from ppl.ir.evaluate import Scope
from ppl.ir.expr import Dist, Expr, apply, select
from ppl.ir.graph import Event, Evidence, Graph, Node

#: Tells whether an expression is free of finite unknowns.
IsSmooth = Callable[[Expr], bool]

RAW = "`raw"
_PILED_AT_AN_END = ("Beta", "Dirichlet", "Gamma", "InverseGamma", "LogNormal", "Weibull")


class Unknown(NamedTuple):
    """A continuous unknown after its change of variables."""

    #: The unconstrained numbers, as an input.
    raw: Node
    #: The node as a deterministic function of those.
    node: Node
    #: Its log density given its parents, as a soft factor.
    density: Event
    #: The log of the Jacobian, as a term for each cell of the node.
    jacobian: Expr
    #: Deterministic nodes that hold steps on the way from the numbers to the node.
    helpers: tuple[Node, ...] = ()
    #: For an intrinsic field: the directions among the numbers in which its density is flat.
    flat: tuple[FlatDirection, ...] = ()
    #: For a covariance or a correlation matrix: its Cholesky factor.
    factor: Node | None = None
    #: What a chain may change of its coordinates.
    tunable: Tunable | None = None
    #: Whether its numbers are wound round the circle.
    is_wound: bool = False


class _End(NamedTuple):
    """The lower or the upper end of an interval."""

    #: Its place in a pair of bounds.
    place: int
    unbounded: Expr
    #: The operations that give the tighter, and the looser, of several such ends.
    tightest: str
    loosest: str


_LOW = _End(0, ir.NEVER, "max", "min")
_HIGH = _End(1, ir.INF, "min", "max")


def transformed(graph: Graph, evidence: Evidence, node: Node, is_smooth: IsSmooth, sampling: bool) -> Unknown:
    """Change a node's variables. With `sampling`, the map may be chosen to suit the prior."""
    if isinstance(node, FieldVector):
        return _transformed_field(graph, evidence, node, is_smooth, sampling)
    distribution = node.body or ir.FAULT
    observed = evidence.values.get(node.name)
    type_name = type_of(node)
    is_drawn = _is_drawn(graph, node, distribution)
    free = _free_cells(graph, node, type_name, is_drawn, observed)
    raw, numbers = _unconstrained_numbers(node, type_name, free)
    density = select(node.defined, _prior_density(graph, node, node.cell), 0.0)
    may_suit_prior = sampling and bool(free.all())
    factor = None

    if type_name in JOINT_TYPES:
        bijector = JOINT_TYPES[type_name]
        value, jacobian = bijector.expression(node.axes, numbers)
        if issubclass(bijector, Covariance | Correlation) and free.all():
            factor = Node(node.name, "deterministic", node.axes, node.span, bijector.factor(node.axes, numbers))
            density = _given_its_type(density)
    elif may_suit_prior and _needs_noncentring(graph, node, is_smooth):
        value, density = _noncentred(node, numbers)
        jacobian = ir.ZERO
    elif _goes_round(evidence, node):
        start = _support_end(node, distribution, _LOW, is_smooth)
        value, jacobian = wound(numbers(*node.axes), start)
    else:
        value, jacobian = _between_bounds(graph, evidence, node, numbers, is_smooth, sampling)

    if may_suit_prior and _piles_up_at_an_end(distribution, value):
        # Much of the mass may lie beyond the last float, so the density reads the value's logarithm.
        density = _prior_density(graph, node, value)
        value = _just_inside(value)

    computed, jacobian = _with_fixed_cells(graph, evidence, node, free, Change(value, jacobian), is_smooth)
    return Unknown(
        raw, computed, _soft_factor(node, density), jacobian, factor=factor, is_wound=_goes_round(evidence, node)
    )


def tuned(graph: Graph, evidence: Evidence, node: Node, is_smooth: IsSmooth) -> Unknown | None:
    """Change a node's variables so that a chain can choose how far to centre it, if that can be done and may pay."""
    distribution = node.body or ir.FAULT
    if graph.is_constant(distribution) or not is_smooth(distribution):
        return None
    if isinstance(node, FieldVector):
        return _transformed_field(graph, evidence, node, is_smooth, sampling=True, tuning=True)
    if node.ordered or type_of(node) in JOINT_TYPES or _is_hemmed_in(graph, evidence, node):
        return None
    observed = evidence.values.get(node.name)
    free = _free_cells(graph, node, type_of(node), _is_drawn(graph, node, distribution), observed)
    if not _is_mostly_free(node, free, observed):
        return None

    if free.all() and _needs_noncentring(graph, node, is_smooth):
        return _tuned_vector(node, free)
    cells = Cells(node, free)
    prior = location_scale(node, cells.residual, cells.location)
    if prior is None:
        return None
    raw, numbers = _unconstrained_numbers(node, type_of(node), free)
    value, jacobian = cells.change(numbers(*node.axes), prior)
    if prior.of_logarithm:
        value = _just_inside(value)
    computed, jacobian = _with_fixed_cells(graph, evidence, node, free, Change(value, jacobian), is_smooth)

    density = prior.log_density
    if node.event_rank:
        density = ir.Reduce("add", node.axes[-1], ir.TRUE, density)
    if not free.all():
        is_free = ir.lookup(free[..., 0] if node.event_rank else free, *node.plates)
        of_fixed = ir.ZERO if observed is None else select(node.defined, _prior_density(graph, node, node.cell), 0.0)
        density = select(is_free, density, of_fixed)
    return Unknown(raw, computed, _soft_factor(node, density), jacobian, tuple(cells.helpers), tunable=cells)


def _tuned_vector(node: Node, free: np.ndarray) -> Unknown | None:
    if len(free) > LONGEST_TUNED:
        return None
    raw, numbers = _unconstrained_numbers(node, node.type, free)
    vector = Vector(node)
    value, jacobian = vector.change(numbers(*node.axes))
    density = ir.Reduce("add", node.axes[0], ir.TRUE, -(vector.residual**2) / 2 - LOG_ROOT_2PI)
    computed = replace(node, role="deterministic", body=value, event_rank=0)
    return Unknown(raw, computed, _soft_factor(node, density), jacobian, tuple(vector.helpers), tunable=vector)


def _is_hemmed_in(graph: Graph, evidence: Evidence, node: Node) -> bool:
    """Tell whether the evidence bounds a node."""
    unbounded = (ir.NEVER, ir.INF)
    return node.name in evidence.bounds or within_walls(graph, evidence, node, *unbounded) != unbounded


def _is_mostly_free(node: Node, free: np.ndarray, observed: Any) -> bool:
    """A few missing cells among many observed ones make no funnel. A vector must be free whole or not at all."""
    if node.event_rank and np.any(free.any(axis=-1) != free.all(axis=-1)):
        return False
    observed_count = 0 if observed is None else np.count_nonzero(~np.isnan(observed))
    return bool(free.any() and free.sum() >= observed_count)


def _soft_factor(node: Node, density: Expr) -> Event:
    return Event(density, node.plates, ir.TRUE, node.span, soft=True)  # type: ignore[arg-type]


def _given_its_type(density: Expr) -> Expr:
    """Drop a density's test that a matrix has its type. One that is made from its factor always has."""
    match density:
        case ir.Select(args=(ir.Apply(op="and"), inside, ir.NEVER)):
            return inside
    return density


def _with_fixed_cells(
    graph: Graph, evidence: Evidence, node: Node, free: np.ndarray, change: Change, is_smooth: IsSmooth
) -> tuple[Node, Expr]:
    """Give the node as a deterministic one, whose free cells follow a change of variables, and the log Jacobian."""
    value, jacobian = change
    observed = evidence.values.get(node.name)
    fixed_value = _fixed_value(node, _is_drawn(graph, node, node.body or ir.FAULT), observed, is_smooth)
    has_value: Expr = ir.TRUE
    if not free.all():
        is_free = ir.lookup(free, *node.axes)
        value = select(is_free, value, fixed_value)
        jacobian = select(is_free, jacobian, 0.0)
        has_value = ir.lookup(_cells_with_values(graph, node, observed), *node.axes)
    computed = replace(node, role="deterministic", body=value, defined=has_value, event_rank=0, ordered=False)
    return computed, jacobian


def _transformed_field(
    graph: Graph, evidence: Evidence, node: FieldVector, is_smooth: IsSmooth, sampling: bool, tuning: bool = False
) -> Unknown:
    from ppl.infer.real_fields.coordinates import Coordinates  # it loads SciPy

    assert isinstance(node.body, Dist)
    (weights,) = arguments(node.body)
    is_noncentred = sampling and is_smooth(weights)
    name = node.name + RAW
    coordinates = Coordinates(node, evidence.values.get(node.name), name, weights if is_noncentred else None, tuning)
    return Unknown(
        raw=Node(name, "random", (ir.counter(coordinates.count),), node.span),
        node=replace(node, role="deterministic", body=coordinates.value, event_rank=0),
        density=_soft_factor(node, _prior_density(graph, node, coordinates.for_prior)),
        jacobian=coordinates.jacobian,
        helpers=tuple(coordinates.helpers),
        flat=tuple(coordinates.flat),
        tunable=coordinates.tunable,
    )


def type_of(node: Node) -> str:
    """A family such as the Dirichlet gives a node its type, whatever was declared."""
    for branch in branches(node.body or ir.FAULT):
        if isinstance(branch, Dist) and branch.family.event_type in JOINT_TYPES:
            return branch.family.event_type
    return node.type


def _is_drawn(graph: Graph, node: Node, distribution: Expr) -> Expr:
    """Tell whether a cell takes a branch that is a distribution, and not a sure value. The data must settle that."""
    if all(map(is_continuous, branches(distribution))):
        return ir.TRUE
    if isinstance(distribution, Dist):
        raise Unsupported(f"`{node.name}` is unknown, and is a count in some cells but continuous in others", node.span)
    if not isinstance(distribution, ir.Select):
        return ir.FALSE
    if not all(graph.is_constant(condition) for condition, _ in distribution.cases):
        message = f"`{node.name}` is unknown, and is continuous in one branch but not in another"
        raise Unsupported(message, node.span, "draw a continuous value and a finite switch, and multiply them")
    return _by_case(distribution, [_is_drawn(graph, node, branch) for branch in distribution.values])


def _by_case(choice: ir.Select, values: list[Expr]) -> Expr:
    """Give the same choice between other values."""
    parts = []
    for (condition, _), value in zip(choice.cases, values[:-1], strict=True):
        parts += [condition, value]
    return select(*parts, values[-1])


def _free_cells(graph: Graph, node: Node, type_name: str, is_drawn: Expr, observed: Any) -> np.ndarray:
    """Mark the cells that a distribution gives, and that are not observed."""
    free = Scope(graph.constants).over(node.axes).full(node.defined & is_drawn) == 1
    if observed is not None:
        free = free & np.isnan(observed)
    if type_name in JOINT_TYPES and not node.ordered:
        event_axes = tuple(range(-JOINT_TYPES[type_name].rank, 0))
        if np.any(free.any(axis=event_axes) != free.all(axis=event_axes)):
            raise Unsupported(f"each {type_name} in `{node.name}` must be observed whole or not at all", node.span)
    return free


def _unconstrained_numbers(node: Node, type_name: str, free: np.ndarray) -> tuple[Node, Numbers]:
    """Make the input that holds a node's numbers, and the function that reads them. Only those needed are stored."""
    name = node.name + RAW
    if type_name in JOINT_TYPES:
        free = free & JOINT_TYPES[type_name].free_elements(node.shape[-1])
    if free.all():
        return Node(name, "random", node.axes, node.span), lambda *positions: ir.Read(name, positions)
    count = int(free.sum())
    places = np.maximum(np.cumsum(free).reshape(free.shape) - 1, 0)

    def numbers(*positions: Expr) -> Expr:
        if count == 0:
            return ir.ZERO
        place = ir.lookup(places, *positions)
        return select(ir.lookup(free, *positions), ir.Read(name, [place]), 0.0)

    return Node(name, "random", (ir.counter(count),), node.span), numbers


def _prior_density(graph: Graph, node: Node, cell: Expr) -> Expr:
    """Give the log density of a node's distribution at `cell`. A sure branch adds nothing, since it holds anyway."""
    distribution = node.body or ir.FAULT

    def of_branch(branch: Expr) -> Expr:
        return cell_density(node, branch, cell) if isinstance(branch, Dist) else ir.ZERO

    density = map_branches(distribution, of_branch)
    if not node.ordered:
        return density
    k = node.axes[-1]
    if k not in distribution.free:  # like draws fall in order one time in K!
        return density + apply("log", k + 1)
    if not graph.is_constant(distribution):
        message = f"how often `{node.name}` falls in order depends on unknowns, and is not known"
        raise Unsupported(message, node.span, "give its elements one distribution, or constant arguments")
    return density


def _needs_noncentring(graph: Graph, node: Node, is_smooth: IsSmooth) -> bool:
    """Tell whether a node is one normal vector with an unknown covariance, as a Gaussian process is."""
    dist = node.body
    if not isinstance(dist, Dist) or dist.family.from_normals is None or node.plates:
        return False
    covariance = dist.args[1]
    return is_smooth(dist) and not graph.is_constant(covariance)


def _noncentred(node: Node, numbers: Numbers) -> tuple[Expr, Expr]:
    """Write a vector as its mean plus a Cholesky factor times standard normals. Give that, and the normals' density."""
    dist = node.body
    assert isinstance(dist, Dist)
    k = node.axes[0]
    normals = ir.array([k.domain], numbers)
    value = dist.family.from_normals(k, normals, *arguments(dist))
    density = ir.reduce("add", k.domain, lambda m: -(normals[m] ** 2) / 2 - LOG_ROOT_2PI)
    return value, density


def _goes_round(evidence: Evidence, node: Node) -> bool:
    """Tell whether a node is an angle that nothing keeps from any part of the circle."""
    if node.ordered or node.name in evidence.bounds:
        return False
    return all(
        isinstance(branch, Dist) and branch.family.circular and not branch.truncated for branch in branches(node.expr)
    )


def _between_bounds(
    graph: Graph, evidence: Evidence, node: Node, numbers: Numbers, is_smooth: IsSmooth, sampling: bool
) -> Change:
    """Map each cell's number into its distribution's support, narrowed by any censoring."""
    low = _support_end(node, node.body or ir.FAULT, _LOW, is_smooth)
    high = _support_end(node, node.body or ir.FAULT, _HIGH, is_smooth)
    if node.name in evidence.bounds:
        least, greatest = evidence.bounds[node.name]
        low = apply("max", low, ir.lookup(least, *node.axes))
        high = apply("min", high, ir.lookup(greatest, *node.axes))
    number = numbers(*node.axes)
    if not node.ordered:
        if sampling:
            low, high = within_walls(graph, evidence, node, low, high)
        return Interval.expression(number, low, high)
    *plates, k = node.axes
    previous = ir.Read(node.name, [*plates, ir.Within(k - 1, k.domain, node.name, node.span)])
    return Ordered.expression(number, low, high, k, previous)


def _support_end(node: Node, distribution: Expr, end: _End, is_smooth: IsSmooth) -> Expr:
    """Give one end of a distribution's support. Where a finite unknown picks the branch, it holds for all branches."""
    if isinstance(distribution, ir.Select):
        ends = [_support_end(node, branch, end, is_smooth) for branch in distribution.values]
        are_alike = all(isinstance(other, ir.Const) and ir.is_const(ends[0], other.value) for other in ends)
        if are_alike or not all(is_smooth(condition) for condition, _ in distribution.cases):
            return apply(end.loosest, *ends)
        return _by_case(distribution, ends)
    if not isinstance(distribution, Dist) or node.event_rank:
        return end.unbounded
    support = distribution.family.support(*distribution.args[:-2])
    truncation = distribution.args[-2:]
    limits = [support[end.place], truncation[end.place]]
    return apply(end.tightest, *filter(is_smooth, limits))


def _piles_up_at_an_end(distribution: Expr, value: Expr) -> bool:
    """Tell whether a prior can have mass nearer an end than floats reach, and the value's logarithm is exact there."""
    families = [branch.family.name for branch in branches(distribution) if isinstance(branch, Dist)]
    has_exact_log = isinstance(value, ir.Apply) and value.op in ("exp", "sigmoid")
    return has_exact_log and any(family in _PILED_AT_AN_END for family in families)


def _just_inside(value: Expr) -> Expr:
    """Give the nearest float inside the support, for the lines that read an `exp` or a `sigmoid`."""
    is_probability = isinstance(value, ir.Apply) and value.op == "sigmoid"
    return clipped(value, TINY, BELOW_ONE if is_probability else HUGE)


def _fixed_value(node: Node, is_drawn: Expr, observed: Any, is_smooth: IsSmooth) -> Expr:
    """Give the value of a cell that is not free: its observation, or else that of its sure branch."""

    def sure_value(branch: Expr) -> Expr:
        if isinstance(branch, ir.Array):
            return branch[node.axes[len(node.plates) :]]
        return ir.FAULT if isinstance(branch, Dist) else branch

    value = select(is_drawn, ir.FAULT, map_branches(node.body or ir.FAULT, sure_value))
    if not is_smooth(value):
        raise Unsupported(f"some cells of `{node.name}` are set by a finite unknown, and not drawn", node.span)
    if observed is None:
        return value
    observation = ir.lookup(np.asarray(observed), *node.axes)
    return select(apply("missing", observation), value, observation)


def _cells_with_values(graph: Graph, node: Node, observed: Any) -> np.ndarray:
    is_defined = Scope(graph.constants).over(node.axes).full(node.defined) == 1
    if observed is None:
        return is_defined
    return is_defined | ~np.isnan(observed)
