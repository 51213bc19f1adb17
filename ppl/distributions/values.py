"""Distributions as Python values. They evaluate the same formulas that models are compiled from."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial
from typing import Any, ClassVar, NamedTuple

import numpy as np

from ppl.data.scalars import as_count
from ppl.distributions.densities import FAMILIES, arguments, constrained, dist, log_density, log_probability
from ppl.distributions.family import Family, Moments, Parameter, Spelling
from ppl.distributions.predictive import BETA_BINOMIAL, beta_binomial
from ppl.errors import DataError, ModelError, TooLarge, Unsupported, did_you_mean
from ppl.ir import expr as ir
from ppl.ir.domain import Domain
from ppl.ir.evaluate import Scope
from ppl.ir.faults import checked
from ppl.ir.traversal import walk

_MOST_SHOWN = 12  # numbers in one argument
_MOST_DRAWN = 1 << 31

Shape = tuple[int, ...]


class _Operand(NamedTuple):
    """An array of numbers, of vectors or of matrices, which have the `rank` 0, 1 or 2."""

    array: np.ndarray
    rank: int

    @property
    def batch_shape(self) -> Shape:
        return self.array.shape[: max(0, self.array.ndim - self.rank)]

    @property
    def event_shape(self) -> Shape:
        return self.array.shape[len(self.batch_shape) :]


class _Given(NamedTuple):
    """An argument as the caller wrote it."""

    position: int
    spelling: Parameter | Spelling
    value: Any


class Distribution:
    """One distribution, or an array of them. Arguments are as in the language, and broadcast as NumPy's do.

    >>> from ppl.distributions import Poisson
    >>> Poisson(3), float(Poisson(3).mean), Poisson(log_rate=2).natural_parameters
    (Poisson(3), 3.0, array([2.]))
    """

    _family: ClassVar[Family]
    #: The shape of the array of distributions.
    shape: Shape

    def __init__(self, *args: Any, **named: Any) -> None:
        family = self._family
        given = _match_arguments(family, args, named)
        self._set_arguments([_numbers(argument.value, _name_of(family, argument)) for argument in given])
        self._set_arguments([self._evaluate(partial(_as_parameter, family, argument)) for argument in given])
        self._evaluate(lambda *args: arguments(dist(family, args))[0])  # this checks what the family requires

    def _set_arguments(self, arrays: Sequence[np.ndarray]) -> None:
        """Broadcast the arguments against each other. One number can stand for a vector, beside another vector."""
        operands = self._with_ranks(arrays)
        sizes = {size for operand in operands for size in operand.event_shape}
        has_axes = any(operand.rank for operand in operands)
        lacks_matrix = any(operand.rank == 2 and operand.array.ndim < 2 for operand in operands)
        shape = _batch_shape(operands)
        if shape is None or lacks_matrix or (has_axes and len(sizes) != 1):
            shapes = " and ".join(str(array.shape) for array in arrays)
            raise DataError(f"the arguments of {self._family.name} cannot have the shapes {shapes}")
        size = max(sizes, default=1)
        self.shape = shape
        self._domain = Domain(range(size))  # of every axis of a vector or a matrix
        self._args = [np.broadcast_to(array, shape + (size,) * rank) for array, rank in operands]

    def _with_ranks(self, arrays: Sequence[np.ndarray]) -> list[_Operand]:
        pairs = zip(arrays, self._family.parameters, strict=True)
        return [_Operand(array, parameter.constraint.rank) for array, parameter in pairs]

    # Evaluating formulas

    def _evaluate(self, formula: Callable[..., ir.Expr]) -> Any:
        """Evaluate a formula of the arguments. A check in it that fails raises its error."""
        expr, cells = self._expression(formula, self._with_ranks(self._args), self.shape)
        return _values_of(expr, cells, raises=True)

    def _evaluate_at(self, x: np.ndarray, formula: Callable[..., ir.Expr]) -> Any:
        """Evaluate a formula of a value and then the arguments."""
        value = _Operand(x, self._family.event_rank)
        operands = [value, *self._with_ranks(self._args)]
        shape = _batch_shape(operands)
        if shape is None or value.event_shape != self._event_shape:
            raise DataError(f"a value of {self} cannot have the shape {x.shape}")
        expr, cells = self._expression(formula, operands, shape)
        return _values_of(expr, cells, raises=False)

    def _expression(
        self, formula: Callable[..., ir.Expr], operands: Sequence[_Operand], shape: Shape
    ) -> tuple[ir.Expr, list[ir.Index]]:
        """Give a formula's expression for one cell of an array of some shape, and the indexes of that cell."""
        cells = [ir.counter(length) for length in shape]

        def as_expression(operand: _Operand) -> ir.Expr:
            array = np.broadcast_to(operand.array, shape + (self._domain.size,) * operand.rank)
            if operand.rank == 0:
                return ir.Lookup(array, cells)
            return ir.array([self._domain] * operand.rank, lambda *element: ir.Lookup(array, [*cells, *element]))

        return formula(*map(as_expression, operands)), cells

    @property
    def _event_shape(self) -> Shape:
        return (self._domain.size,) * self._family.event_rank

    # Densities, moments and draws

    @property
    def parameters(self) -> dict[str, Any]:
        pairs = zip(self._family.parameters, self._args, strict=True)
        return {parameter.name: value[()] for parameter, value in pairs}

    def log_prob(self, x: Any) -> Any:
        """The log of the density, or of the probability."""
        x = _numbers(x, "the value")
        logs = self._evaluate_at(x, lambda x, *args: log_density(dist(self._family, args), x))
        # No support holds an infinity, and a formula may come to inf - inf there.
        event_axes = tuple(range(-self._family.event_rank, 0))
        is_infinite = np.isinf(x).any(axis=event_axes)
        return np.where(is_infinite, -np.inf, logs)[()]

    def cdf(self, x: Any) -> Any:
        family = self._family
        if family is BETA_BINOMIAL:
            family = beta_binomial(int(self.parameters["n"].max(initial=0)))

        def log_cdf(x: ir.Expr, *args: ir.Expr) -> ir.Expr:
            return log_probability(dist(family, args), ir.NEVER, x)

        return np.exp(self._evaluate_at(_numbers(x, "the value"), log_cdf))

    @property
    def mean(self) -> Any:
        return self._moment(lambda mean, variance: mean)

    @property
    def variance(self) -> Any:
        """For a vector or a matrix, this is the variance of each element."""
        return self._moment(lambda mean, variance: variance)

    def _moment(self, pick: Callable[[ir.Expr, ir.Expr], ir.Expr]) -> Any:
        family = self._family

        def formula(*args: ir.Expr) -> ir.Expr:
            axes = [self._domain] * family.event_rank
            return ir.array(axes, lambda *element: pick(*_element_moments(family, element, args)))

        return self._evaluate(formula)

    def sample(self, n: int = 1, seed: int | None = None) -> np.ndarray:
        """Give an array whose first axis is the n draws."""
        family = self._family
        n = as_count(n, 0)
        try:
            rng = np.random.default_rng(seed)
        except (TypeError, ValueError):
            raise ModelError(f"a seed is a whole number, zero or more, but this is {seed!r}") from None
        shape = (n, *self.shape, *self._event_shape)
        if math.prod(shape) > _MOST_DRAWN:
            message = f"these draws hold more numbers than the limit of {_MOST_DRAWN:,}"
            raise TooLarge(message, hint="ask for fewer at a time")
        if family.draw is None:
            raise Unsupported(f"{family.name} cannot be drawn from by itself", hint="use the model's `sample`")
        if family.event_rank:
            return family.draw(rng, shape, *self._args)

        expr, cells = self._expression(family.draw, self._with_ranks(self._args), shape)
        draws = _values_of(expr, cells, raises=True, noise=partial(_draw_noise, rng, shape))
        if family.discrete and np.all(draws < 2.0**63):
            return draws.astype(int)
        return draws

    # As an exponential family

    def _form(self, part: str, *first: Any) -> Any:
        """Evaluate one of the methods of `NaturalForm`. A first argument of None is the natural parameters."""
        from ppl.distributions.exponential import FORMS  # this loads SciPy

        name = self._family.name
        if name not in FORMS:
            raise Unsupported(f"ppl has no exponential form of {name}", hint=f"it has {', '.join(FORMS)}")
        with np.errstate(divide="ignore"):
            values = [self.natural_parameters if x is None else _numbers(x, "this") for x in first]
            formula = getattr(FORMS[name](*self._args), part)
            return np.asarray(formula(*values))[()]

    @property
    def natural_parameters(self) -> np.ndarray:
        """The eta of p(x) = h(x) exp(eta . T(x) - A(eta)), as a last axis."""
        return self._form("natural_parameters")

    def sufficient_statistics(self, x: Any) -> np.ndarray:
        """T(x), as a last axis."""
        return self._form("statistics", x)

    def log_base_measure(self, x: Any) -> Any:
        """log h(x), for an x in the support."""
        return self._form("log_base_measure", x)

    def log_normaliser(self, eta: Any = None) -> Any:
        """A(eta), by default at this distribution's own natural parameters."""
        return self._form("log_normaliser", eta)

    def log_normaliser_gradient(self, eta: Any = None) -> np.ndarray:
        """The mean of T(x)."""
        return self._form("gradient", eta)

    def log_normaliser_hessian(self, eta: Any = None) -> np.ndarray:
        """The covariance of T(x)."""
        return self._form("hessian", eta)

    def link(self, mean: Any) -> Any:
        """The canonical link of a generalised linear model."""
        return self._form("link", mean)

    def inverse_link(self, score: Any) -> Any:
        return self._form("inverse_link", score)

    # As a Python value

    def __getitem__(self, cell: Any) -> Distribution:
        """Give some of an array of distributions. No subscript reaches into a vector or a matrix."""
        subscripts = cell if isinstance(cell, tuple) else (cell,)
        np.broadcast_to(0, self.shape)[subscripts]  # an error then counts the axes of `shape` alone
        args = []
        for array, rank in self._with_ranks(self._args):
            whole_event = (slice(None),) * rank
            args.append(array[subscripts + whole_event])
        return value_of(self._family, args)

    def __reduce__(self) -> tuple[Any, ...]:
        return _restore, (self._family.name, self._args)

    def __repr__(self) -> str:
        return f"{self._family.name}({', '.join(map(_shown, self._args))})"


@cache
def class_of(family: Family) -> type[Distribution]:
    """Make the class of a family, such as `Beta`. Its docstring shows how to call it."""
    usages = []
    for parameter in family.parameters:
        keywords = [f"{spelling.name}=" for spelling in parameter.spellings]
        usages.append(" | ".join([parameter.name, *keywords]))
    members = {"_family": family, "__doc__": f"{family.name}({', '.join(usages)})", "__module__": "ppl.distributions"}
    return type(family.name, (Distribution,), members)


def value_of(family: Family, args: Sequence[Any]) -> Distribution:
    """Make a distribution from arguments that need no checking."""
    value = object.__new__(class_of(family))
    value._set_arguments([np.asarray(arg, dtype=float) for arg in args])
    return value


def element_covariances(family: Family, args: Sequence[Any]) -> np.ndarray:
    """Give the covariance matrix of each of an array of distributions over vectors, as the last two axes."""
    value = value_of(family, args)
    covariance = family.covariance
    assert covariance is not None

    def matrix(*args: ir.Expr) -> ir.Expr:
        return ir.array([value._domain] * 2, lambda i, j: covariance(i, j, *args))

    return value._evaluate(matrix)


def _restore(name: str, args: Sequence[Any]) -> Distribution:
    return value_of(FAMILIES[name], args)


def _match_arguments(family: Family, args: Sequence[Any], named: Mapping[str, Any]) -> list[_Given]:
    """Give exactly one argument for each parameter, in their order."""
    keywords: dict[str, tuple[int, Parameter | Spelling]] = {}
    for position, parameter in enumerate(family.parameters):
        keywords[parameter.name] = position, parameter
        for spelling in parameter.spellings:
            keywords[spelling.name] = position, spelling

    given = []
    for position, (parameter, value) in enumerate(zip(family.parameters, args, strict=False)):
        given.append(_Given(position, parameter, value))
    for name, value in named.items():
        if name not in keywords:
            raise ModelError(f"{family.name} has no argument `{name}`", hint=did_you_mean(name, keywords))
        given.append(_Given(*keywords[name], value))
    given.sort(key=lambda argument: argument.position)

    count = len(family.parameters)
    if len(args) > count or [argument.position for argument in given] != list(range(count)):
        names = ", ".join(parameter.name for parameter in family.parameters)
        raise ModelError(f"write `{family.name}({names})`")
    return given


def _name_of(family: Family, argument: _Given) -> str:
    return f"{family.name}'s `{argument.spelling.name}`"


def _as_parameter(family: Family, argument: _Given, *args: ir.Expr) -> ir.Expr:
    """The formula that checks an argument, and converts it if it has another spelling, such as `variance=`."""
    spelling = argument.spelling
    value = constrained(args[argument.position], spelling.constraint, _name_of(family, argument), None)
    if isinstance(spelling, Spelling):
        return spelling.convert(value)
    return value


def _numbers(value: Any, what: str) -> np.ndarray:
    try:
        return np.array(value, dtype=float)
    except (TypeError, ValueError):
        raise DataError(f"{what} must be a number or an array of numbers, but it is {value!r}") from None


def _batch_shape(operands: Sequence[_Operand]) -> Shape | None:
    """The shape that some operands broadcast to, or None if they do not."""
    try:
        return np.broadcast_shapes(*[operand.batch_shape for operand in operands])
    except ValueError:
        return None


def _values_of(expr: ir.Expr, cells: Sequence[ir.Index], raises: bool, noise: Any = None) -> Any:
    """Evaluate an expression at every cell. A vector or a matrix adds its own axes last."""
    if isinstance(expr, ir.Array):
        cells = [*cells, *expr.binds]
        (expr,) = expr.args
    scope = Scope({}, noise=noise).over(cells)
    if raises and any(isinstance(part, ir.Check) for part in walk(expr)):
        values = checked(expr, scope, {}, None)
    else:
        values = scope.evaluate(expr)
    return np.array(np.broadcast_to(values, scope.shape), dtype=float)[()]


def _draw_noise(rng: np.random.Generator, shape: Shape, noise: ir.Noise, scope: Scope) -> np.ndarray:
    if noise.kind == "categorical":
        (p,) = noise.args
        assert isinstance(p, ir.Array)
        weights = scope.stack(p)
        indicators = rng.multinomial(1, weights / weights.sum(axis=-1, keepdims=True), shape)
        return indicators.argmax(axis=-1)
    args = [scope.evaluate(arg) for arg in noise.args]
    if noise.kind == "binomial":
        args[0] = np.asarray(args[0]).astype(int)
    return getattr(rng, noise.kind)(*args, size=shape)


def _element_moments(family: Family, element: Sequence[ir.Expr], args: Sequence[ir.Expr]) -> Moments:
    """The moments of a number, or of the element of a vector or a matrix at some position."""
    if family.entry_moments:
        return family.entry_moments(*element, *args)
    marginal = family
    if family.element:
        marginal, args = family.element(*element, *args)
    if marginal.moments is None:
        raise Unsupported(f"ppl has no formula for the moments of {family.name}", hint="use `sample`")
    return marginal.moments(*args)


def _shown(array: np.ndarray) -> str:
    if array.ndim == 0:
        return f"{array:.6g}"
    items = [_shown(item) for item in array[:_MOST_SHOWN]]
    if len(array) > _MOST_SHOWN:
        items.append(f"... {len(array) - _MOST_SHOWN:,} more")
    return f"[{', '.join(items)}]"
