"""The posterior of one variable, cell by cell: as a table or as draws. And the joint table of several."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from ppl.data.tidy import Variable, distribution_column, long_frame
from ppl.distributions.values import Distribution
from ppl.elaborate.plates.matching import match_label
from ppl.errors import ModelError, Unsupported, as_written
from ppl.infer.empirical import quantiles_of, shares_of, variances_of
from ppl.ir import expr as ir
from ppl.ir.domain import Domain
from ppl.ir.graph import Node
from ppl.ir.layout import Listed
from ppl.runtime.guards import guarded
from ppl.runtime.pickling import Recorded
from ppl.syntax.printer import show_label

if TYPE_CHECKING:
    from ppl.infer.diagnostics import Diagnostics

#: Takes some cells from an array over a variable's axes and one more, and keeps that last axis.
Pick = Callable[[np.ndarray], np.ndarray]


def coords_of(axes: Sequence[ir.Index]) -> dict[Any, list[Any]]:
    """Each axis's labels, under the name of its index. A list of cells has tuples of labels, under a tuple of names."""
    if axes and isinstance(axes[0].domain, Listed):
        listed = axes[0].domain
        return {tuple(_axis_names(listed.axes)): list(listed.labels)}
    return {name: list(index.domain.labels) for name, index in zip(_axis_names(axes), axes, strict=True)}


def _axis_names(axes: Sequence[ir.Index]) -> list[str]:
    names: list[str] = []
    for index in axes:
        name = as_written(index.name)
        if name == "_" or index.name.endswith("`axis"):  # the user gave it no name
            name = f"axis{len(names)}"
        while name in names:
            name += "'"
        names.append(name)
    return names


def label_place(domain: Domain, label: Any, name: str) -> int:
    """The position of a label, as a user gives it, among those of a variable."""
    plain = label.item() if isinstance(label, np.generic) else label
    position = match_label(domain, plain)
    if position is None:
        raise ModelError(f"{show_label(label)} is not a label of `{name}`", hint=domain.suggest(label))
    return position


def as_labels(node: Node, values: Any, copy: bool = True) -> np.ndarray:
    """Values as users see them. Cells with no value are NaN, or None among text."""
    values = np.asarray(values)
    domain = node.domain
    if domain is not None and not domain.numeric:
        return _as_text(domain, values)
    is_whole = node.discrete and (domain is None or domain.values.dtype != float)
    if is_whole and _fits_integers(values):
        return values.astype(np.int64, copy=copy)
    return values.astype(float, copy=copy)


def _fits_integers(values: np.ndarray) -> bool:
    if values.dtype != float:
        return True
    return bool(values.min(initial=0) > -(2**63) and values.max(initial=0) < 2**63)  # which is false if one is NaN


def _as_text(domain: Domain, positions: np.ndarray) -> np.ndarray:
    labels = list(domain.labels)
    if positions.dtype == float:
        absent = np.isnan(positions)
        if absent.any():
            labels.append(None)
        positions = np.where(absent, domain.size, positions).astype(np.intp)
    return _taken(np.array(labels, dtype=object), positions.reshape(-1)).reshape(positions.shape)


def _taken(labels: np.ndarray, positions: np.ndarray) -> np.ndarray:
    """`labels[positions]`. NumPy copies objects faster by rows, so this looks up four at a time if it can."""
    count = len(labels)
    if count > 8 or len(positions) < 16 * count**4:
        return labels.take(positions)
    every_four = np.indices([count] * 4).reshape(4, -1).T
    table = np.ascontiguousarray(labels[every_four])

    padding = positions[: -len(positions) % 4]
    first, second, third, fourth = np.append(positions, padding).reshape(-1, 4).T
    rows = ((first.astype(np.int16) * count + second) * count + third) * count + fourth
    return table.take(rows, axis=0).ravel()[: len(positions)]


def one_hot(values: Any, domain: Domain) -> np.ndarray:
    """The probabilities of cells that surely have some values. They are NaN where the value is."""
    values = np.asarray(values, dtype=float)[..., None]
    return np.where(np.isnan(values), np.nan, values == domain.values)


class Marginal(Recorded):
    """What is known of one variable. Arrays run over its axes, and observed cells hold their value."""

    __slots__ = ("_draws", "_node", "_probs")
    #: Where one distribution of a known family says it all: that, as a value of `ppl.distributions`.
    distribution: Distribution | None = None

    def __init__(self, node: Node, probs: np.ndarray | None = None) -> None:
        self._node = node
        self._probs = probs
        self._draws: Any = None  # or a function that makes them

    @property
    @guarded
    def draws(self) -> Any:
        """When sampled, and in a prediction: the draws, with the axes (chain, draw) and then the variable's."""
        if callable(self._draws):
            self._draws = self._draws()
        return self._draws

    @property
    def rhat(self) -> Any:
        """For each cell, R-hat: near 1 if the chains agree."""
        return self._diagnostics.rhat[()]

    @property
    def ess_bulk(self) -> Any:
        """For each cell, how many independent draws would tell as much of the centre of its distribution."""
        return self._diagnostics.ess_bulk[()]

    @property
    def ess_tail(self) -> Any:
        """The same for the tails."""
        return self._diagnostics.ess_tail[()]

    @property
    def mcse(self) -> Any:
        """For each cell, the Monte Carlo standard error of the mean."""
        return self._diagnostics.mcse[()]

    @property
    def _diagnostics(self) -> Diagnostics:
        """An exact marginal has no Monte Carlo error. It may stand beside sampled ones, where a model has parts."""
        from ppl.infer.diagnostics import Diagnostics

        shape = self._node.shape
        return Diagnostics(
            rhat=np.ones(shape), ess_bulk=np.full(shape, np.inf), ess_tail=np.full(shape, np.inf), mcse=np.zeros(shape)
        )

    @property
    def name(self) -> str:
        return self._node.name.removeprefix("`")

    @property
    def coords(self) -> dict[str, list[Any]]:
        """The labels along each axis."""
        return coords_of(self._node.axes)

    @property
    def finite(self) -> bool:
        """Whether it has `labels` and `probs`."""
        return self._node.domain is not None

    def _domain(self) -> Domain:
        if self._node.domain is None:
            hint = f'use `.mean`, `.sd` and `.quantile`, or ask `query("P({self.name} > 0)")`'
            raise Unsupported(f"`{self.name}` does not have finitely many labels", hint=hint)
        return self._node.domain

    @property
    def labels(self) -> list[Any]:
        return list(self._domain().labels)

    @property
    def probs(self) -> np.ndarray:
        """The probability of each label, which is the last axis."""
        if self._probs is None:
            self._probs = self._worked_out_probs()
        return self._probs

    @guarded
    def _worked_out_probs(self) -> np.ndarray:
        """It stands apart from `probs`, which each query reads for each variable, to spare that the guard."""
        return self._tabulate(self._domain())

    def prob(self, label: Any) -> Any:
        """The probability of one label, in each cell."""
        position = label_place(self._domain(), label, self.name)
        return self.probs[..., position][()]

    def _cut(self, node: Node, pick: Pick) -> Marginal:
        """The marginal of `node`, whose cells `pick` takes from an array over this one's axes and one more."""

        def draws() -> np.ndarray:
            chains = len(self.draws)
            picked = pick_from_draws(pick, self.draws.reshape(-1, *self._node.shape))
            return picked.reshape(chains, len(picked) // chains, *node.shape)

        part = self._part(node, pick)
        if self._draws is not None:
            part._draws = draws
        return part

    def _part(self, node: Node, pick: Pick) -> Marginal:
        """As `_cut`, but for draws that have yet to be made. Each subclass cuts what it holds."""
        return Marginal(node, pick(self.probs))

    def _tabulate(self, domain: Domain) -> np.ndarray:
        """The `probs` of a subclass that was made without them."""
        raise NotImplementedError

    def _numbers(self) -> np.ndarray:
        if not self._domain().numeric:
            raise Unsupported(f"the labels of `{self.name}` are not numbers", hint="use `.probs` or `.prob(label)`")
        return self._domain().values

    def _moments(self) -> tuple[Any, Any]:
        """The mean and the variance of each cell."""
        numbers = self._numbers()
        mean = self.probs @ numbers
        deviations = numbers - mean[..., None]
        return mean, (self.probs * deviations**2).sum(axis=-1)

    def _mean(self) -> Any:
        mean, _ = self._moments()
        return mean

    @property
    @guarded
    def mean(self) -> Any:
        return np.asarray(self._mean())[()]

    @property
    @guarded
    def sd(self) -> Any:
        _, variance = self._moments()
        return np.sqrt(variance)[()]

    @property
    @guarded
    def cov(self) -> Any:
        """Between every two cells: the variable's axes, twice over."""
        if self._node.axes:
            hint = "take two cells' joint with `.joint`, or estimate it from `sample`"
            raise Unsupported(f"exact inference gives `{self.name}` one cell at a time, with no covariance", hint=hint)
        return self.sd**2

    @guarded
    def quantile(self, q: Any) -> Any:
        """The least value at or below which lies a share `q` of the probability. Several `q` add a first axis."""
        levels = np.asarray(q)
        if levels.dtype.kind not in "iuf" or not np.all((levels >= 0) & (levels <= 1)):
            raise ModelError("a quantile is between 0 and 1", hint="for the 95th percentile, write 0.95")
        return self._quantiles(levels.astype(float).ravel()).reshape(levels.shape + self._node.shape)[()]

    def _quantiles(self, levels: np.ndarray) -> np.ndarray:
        """The quantiles, with an axis over some levels and then the variable's."""
        numbers = self._numbers()
        order = np.argsort(numbers)
        cumulative = np.cumsum(self.probs[..., order], axis=-1)
        quantiles = []
        for level in levels:
            reached = cumulative >= max(level - 1e-12, 1e-300)  # allow for rounding, and pass over impossible labels
            first = order[reached.argmax(axis=-1)]
            quantiles.append(np.where(reached.any(axis=-1), numbers[first], np.nan))
        return np.array(quantiles)

    def _record(self) -> dict[str, Any]:
        """What a file or a table says of it."""
        record = {"labels": self.labels, "probs": self.probs} if self.finite else {"mean": self.mean, "sd": self.sd}
        if self.distribution is not None:
            record["distribution"] = {"family": type(self.distribution).__name__, **self.distribution.parameters}
        return record

    def _as_tidy(self, name: str) -> Variable:
        """Its part of a tidy table."""
        record = self._record()
        if "distribution" in record:
            shape = np.shape(record["probs"])[:-1] if self.finite else np.shape(self.mean)
            record["distribution"] = distribution_column(self.distribution, shape)
        if not self.finite:
            return Variable(name, self.coords, record)
        labels = np.array(record.pop("labels"), dtype=object)
        probs = record.pop("probs")
        measures = {"label": np.broadcast_to(labels, probs.shape), "prob": probs}
        for heading, of_cells in record.items():  # A cell's diagnostics are repeated for each of its labels.
            measures[heading] = np.broadcast_to(np.asarray(of_cells)[..., None], probs.shape)
        return Variable(name, self.coords, measures)

    @guarded
    def to_frame(self) -> Any:
        """A tidy pandas table: a row for each label of each cell if it is finite, and otherwise one for each cell."""
        return long_frame([self._as_tidy(self.name)])

    def __repr__(self) -> str:
        with np.printoptions(precision=4, suppress=True, threshold=40):
            if self.finite:
                return f"<{self.name}: labels {self._node.domain}, probs {self.probs}>"
            if self.distribution is not None:
                return f"<{self.name}: {self.distribution}>"
            return f"<{self.name}: mean {np.asarray(self.mean)}, sd {np.asarray(self.sd)}>"


def pick_from_draws(pick: Pick, draws: np.ndarray) -> np.ndarray:
    """Draws have their own axis first, where `pick` wants it last."""
    return np.moveaxis(pick(np.moveaxis(draws, 0, -1)), -1, 0)


class Sampled(Marginal):
    """A marginal that is estimated from draws, whose first axis has the chains end to end. It shares their memory."""

    def __init__(self, node: Node, values: np.ndarray, chains: int = 1) -> None:
        super().__init__(node)
        self._values = np.asarray(values)
        self._chains = chains

    @cached_property
    @guarded
    def draws(self) -> Any:
        """They cannot be written to, since every other answer of the posterior rests on them."""
        draws = as_labels(self._node, self._values, copy=False).reshape(self._chains, -1, *self._node.shape)
        draws.flags.writeable = False
        return draws

    @cached_property
    @guarded
    def _diagnostics(self) -> Diagnostics:
        from ppl.infer.diagnostics import diagnose  # whose kernels an exact query starts without

        return diagnose(self._values.reshape(self._chains, -1, *self._node.shape))

    def _part(self, node: Node, pick: Pick) -> Marginal:
        return Sampled(node, pick_from_draws(pick, self._values), self._chains)

    def _tabulate(self, domain: Domain) -> np.ndarray:
        has_no_value = np.isnan(self._values[0])
        return np.where(has_no_value[..., None], np.nan, shares_of(self._values, domain))

    def _mean(self) -> Any:
        if self.finite:
            self._numbers()  # which refuses labels that are text
        with np.errstate(over="ignore", invalid="ignore"):  # a vague prior's draws reach the greatest float
            return self._values.mean(axis=0)

    def _moments(self) -> tuple[Any, Any]:
        if self.finite:
            return super()._moments()
        with np.errstate(over="ignore", invalid="ignore"):
            return self._mean(), variances_of(self._values)

    def _quantiles(self, levels: np.ndarray) -> np.ndarray:
        if self.finite:
            return super()._quantiles(levels)
        return quantiles_of(self._values, levels)

    def _record(self) -> dict[str, Any]:
        return super()._record() | {name: getattr(self, name) for name in self._diagnostics._fields}

    @property
    @guarded
    def cov(self) -> Any:
        centred = (self._values - self.mean).reshape(len(self._values), -1)
        products = np.matmul(centred.T, centred)
        return (products / (len(centred) - 1)).reshape(self._node.shape * 2)[()]


class Joint(Recorded):
    """The joint distribution of some cells: `probs` has the axes of `coords`, and then one for each cell."""

    def __init__(
        self, names: Sequence[str], domains: Sequence[Domain], plates: Sequence[ir.Index], probs: np.ndarray
    ) -> None:
        self.names = list(names)
        self.coords = coords_of(plates)
        self.probs = probs
        self._domains = domains
        self._plates = plates

    @property
    def labels(self) -> list[list[Any]]:
        return [list(domain.labels) for domain in self._domains]

    def prob(self, *labels: Any) -> Any:
        if len(labels) != len(self._domains):
            raise ModelError(f"this joint needs {len(self._domains)} labels, one for each of {', '.join(self.names)}")
        cell: Any = (..., *map(label_place, self._domains, labels, self.names))
        return self.probs[cell][()]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self.probs, dtype=dtype, copy=copy)

    def __repr__(self) -> str:
        names = ", ".join(self.names)
        labels = ", ".join(map(str, self._domains))
        with np.printoptions(precision=4, suppress=True, threshold=100):
            return f"<joint of {names}: labels {labels}, probs\n{self.probs}>"
