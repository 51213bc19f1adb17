"""Find what the densities of a model's defs integrate to.

A def's factors make a distribution only if the integral is the same whatever the unknowns are. Else they are evidence
about those. So each density is integrated numerically in some of its cells, with the unknowns and the parameters set to
random values of many sizes.
"""

from __future__ import annotations

import math
from collections import ChainMap
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ppl.distributions.bijectors import JOINT_TYPES, Interval
from ppl.distributions.continuous import FLAT
from ppl.distributions.own import OwnFamily
from ppl.distributions.polygons import polygons
from ppl.distributions.rows import Rows, joined, rows_in
from ppl.elaborate.context import Context, Integral
from ppl.elaborate.domains.cell_types import read_type
from ppl.elaborate.text.factors import Findings
from ppl.elaborate.text.right_sides import Density, Kind, family_of, leaves
from ppl.ir import expr as ir
from ppl.ir.branching import branches
from ppl.ir.evaluate import Scope
from ppl.ir.expr import Dist, Expr
from ppl.ir.graph import Node
from ppl.ir.order import components, order_cells
from ppl.native.generate import compute

#: The size of the unknowns in each trial. Small ones keep `exp(b * x)` in range where the data is large.
_SIZES = (1e-6, 1e-3, 0.1, 0.3, 0.5, 1, 1, 1, 1, 2, 2, 3, 3, 10, 30, 100)
_MOST_CELLS = 20_000
_RANDOM_ROWS = 32
_TOLERANCE = 1e-4
_ROUNDING = 1e-13
_LARGEST_COUNT = 50


def integrate_densities(context: Context, observed: Mapping[str, np.ndarray]) -> Findings:
    """Find the densities whose integrals are not 1, those with several peaks, and those that are normal."""
    doubtful = [integral for integral in context.integrals if not integral.density.is_normalised]
    findings = Findings({}, set(), set())
    if not doubtful:
        return findings
    rng = np.random.default_rng(0)
    names = {name for integral in doubtful if integral.integrand for name in integral.integrand.names}
    with np.errstate(all="ignore"):
        trials = [_trial(context, names, size, rng) for size in _SIZES]
        for integral in doubtful:
            density = integral.density
            log_mass = _integral_of_normal(integral.bell, trials, rng)
            if log_mass is not None:
                findings.normal.add(density.key)
                findings.log_masses[density.key] = log_mass
                continue
            samples, has_valley = _sample_integrals(integral.integrand, trials, rng)
            log_mass = _constant_among(samples)
            if not _may_stay(context, integral, log_mass, observed):
                findings.log_masses[density.key] = log_mass
            if has_valley and density.kind is Kind.REAL and not density.has_valley:
                findings.with_valleys.add(density.key)
    return findings


def _integral_of_normal(
    bell: Sequence[Expr] | None, trials: Sequence[Mapping[str, Any]], rng: np.random.Generator
) -> float | None:
    """The log of a normal density's integral, in closed form, if that is one constant wherever the normal is valid."""
    if bell is None:
        return None
    mean, sd, log_mass = bell
    samples = []
    for arrays in trials:
        scope = _some_cells(log_mass, arrays, rng)
        is_valid = np.isfinite(scope.full(mean + sd))
        samples.append(scope.full(log_mass)[is_valid])
    constant = _constant_among(np.concatenate(samples))
    if constant is not None and abs(constant) < _ROUNDING:
        return 0.0
    return constant


def _constant_among(log_masses: np.ndarray) -> float | None:
    if not len(log_masses) or not np.ptp(log_masses) < _TOLERANCE:
        return None
    return float(np.median(log_masses))


def _may_stay(context: Context, integral: Integral, log_mass: float | None, observed: Mapping[str, np.ndarray]) -> bool:
    density = integral.density
    if density.kind is Kind.ARRAY:  # which cannot be integrated, but has no need of it if no cell is unknown
        owners = _drawn_from(context, density)
        return all(name in observed and not np.isnan(observed[name]).any() for name in owners)
    if log_mass is None:
        return False
    if isinstance(integral.integrand, ir.Array) and family_of(density.base) is FLAT:
        of_factors_alone = log_mass + math.log(integral.integrand.domain.size)  # which may be the probabilities
        log_mass = min(log_mass, of_factors_alone, key=abs)
    return abs(log_mass) < _TOLERANCE


def needing_all_data(context: Context) -> Iterator[str]:
    """The variables whose densities stand only because all their cells are observed."""
    for density, *_ in context.integrals:
        if density.kind is Kind.ARRAY:
            yield from _drawn_from(context, density)


def _drawn_from(context: Context, density: Density) -> Iterator[str]:
    """The variables that have a density as a branch."""
    for name, lines in context.outline.lines.items():
        if any(leaf is density for line in lines for leaf in leaves(line.value)):
            yield name


class _Samples(NamedTuple):
    """What a density showed in the cells and trials where its arguments are valid, and it could be integrated."""

    log_masses: np.ndarray
    has_valley: bool = False


def _sample_integrals(
    integrand: Expr | None, trials: Sequence[Mapping[str, Any]], rng: np.random.Generator
) -> _Samples:
    if integrand is None:
        return _Samples(np.zeros(0))
    scopes = [_some_cells(integrand, arrays, rng) for arrays in trials]
    if isinstance(integrand, Dist):
        return _by_quadrature(integrand, scopes, rng)
    assert isinstance(integrand, ir.Array)
    sums = np.concatenate([np.logaddexp.reduce(scope.stack(integrand), axis=-1).ravel() for scope in scopes])
    return _Samples(sums[~np.isnan(sums)])


def _some_cells(integrand: Expr, arrays: Mapping[str, Any], rng: np.random.Generator) -> Scope:
    indexes = sorted(integrand.free, key=lambda index: (index.name, index.size))
    if math.prod(index.size for index in indexes) <= _MOST_CELLS:
        return Scope(arrays).over(indexes)
    positions = {index: rng.integers(index.size, size=_MOST_CELLS) for index in indexes}
    return Scope(arrays, positions, (_MOST_CELLS,))


def _by_quadrature(own: Dist, scopes: Sequence[Scope], rng: np.random.Generator) -> _Samples:
    assert isinstance(own.family, OwnFamily)
    samples: list[Rows] = []
    for scope in scopes:
        rows, _ = rows_in(scope, own.family.formula, own.args[:-2])
        if rows.count:
            samples.append(rows.take(rows.sample(rng, _RANDOM_ROWS // len(scopes))))
    if not samples:
        return _Samples(np.zeros(1))
    outlines = polygons(joined(samples))
    resolved = np.flatnonzero(outlines.is_resolved)
    return _Samples(outlines.log_mass[resolved], any(map(outlines.has_valley, resolved.tolist())))


# Values for the unknowns


def _trial(context: Context, names: set[str], size: float, rng: np.random.Generator) -> Mapping[str, Any]:
    """Values for some names, which follow from the inputs and from random values of the nearest unknowns."""
    arrays: ChainMap[str, Any] = ChainMap({}, context.constants)
    is_open = context.varying | context.outline.descendants(context.outline.params)
    parents: dict[str, frozenset[str]] = {}
    stack = sorted(names)
    while stack:
        name = stack.pop()
        if name in parents or name in arrays.maps[0] or (name in context.constants and name not in is_open):
            continue
        if name in context.drawn:  # the value of a density in whose factor this one stands
            arrays[name] = size * rng.standard_normal([axis.domain.size for axis in context.drawn[name].axes])
        elif context.nodes[name].role == "deterministic":
            parents[name] = context.nodes[name].parents
            stack += sorted(parents[name])
        else:
            arrays[name] = _random_values(context, context.nodes[name], size, rng)
    for group in components(parents):
        step = order_cells([context.nodes[name] for name in group], context.constants)
        compute(step, context.nodes, arrays, lenient=True)
    return arrays


def _random_values(context: Context, node: Node, size: float, rng: np.random.Generator) -> np.ndarray:
    """Values of a node's type, and within its distribution's support as far as constants say what that is."""
    if node.domain is not None:
        return rng.choice(node.domain.values, node.shape)
    noise = size * rng.standard_normal(node.shape)
    dists = [branch for branch in branches(node.expr) if isinstance(branch, Dist)]
    word = dists[0].family.event_type if dists and node.event_rank else node.type
    scope = Scope(context.constants).over(node.axes)
    if word in JOINT_TYPES:
        tame = np.clip(noise, -3, 3)
        return scope.full(JOINT_TYPES[word].expression(node.axes, lambda *cell: ir.lookup(tame, *cell)).value)

    def known(expr: Expr, otherwise: float) -> np.ndarray:
        is_known = context.constants.keys() >= expr.names and expr.free <= set(node.axes)
        return scope.full(expr if is_known else ir.Const(otherwise))

    low, high = _bounds(context, node, dists)
    least = known(low, -np.inf)
    greatest = known(high, np.inf)
    if word == "count" or any(one.family.discrete for one in dists):
        count = np.minimum(np.floor(np.abs(3 * noise)), _LARGEST_COUNT)
        return np.minimum(np.where(least > -np.inf, least, 0) + count, greatest)
    if dists and dists[0].family.moments and not node.event_rank and np.isinf([least, greatest]).all():
        mean, variance = dists[0].family.moments(*dists[0].args[:-2])
        if size >= 1:  # where its prior puts it
            noise = np.nan_to_num(known(mean, 0)) + np.sqrt(np.nan_to_num(known(variance, 1), nan=1)) * noise
    else:
        noise = np.clip(noise, -8, 8) if np.isfinite([least, greatest]).any() else noise
    number, lower, upper = [ir.lookup(np.asarray(array), *node.axes) for array in (noise, least, greatest)]
    values = scope.full(Interval.expression(number, lower, upper).value)
    return np.sort(values) if word == "ordered" else values


def _bounds(context: Context, node: Node, dists: Sequence[Dist]) -> tuple[Expr, Expr]:
    if node.name in context.outline.params:
        written = context.outline.params[node.name].target.type
        return read_type(context, written, node.name).bounds()
    if not dists:
        return ir.NEVER, ir.INF
    *parameters, low, high = dists[0].args
    least, greatest = dists[0].family.support(*parameters)
    return ir.apply("max", low, least), ir.apply("min", high, greatest)
