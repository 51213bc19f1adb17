"""Turn arrays into xarrays, with names and labels that ArviZ and netCDF files can hold."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ppl.errors import as_written, optional
from ppl.infer.marginals import as_labels, coords_of
from ppl.infer.ragged import is_vast
from ppl.ir.domain import Domain, Label
from ppl.ir.expr import Index
from ppl.ir.graph import Node
from ppl.ir.layout import Slots, shown_domain

_SAMPLE_DIMENSIONS = ("chain", "draw", "sample")
#: ArviZ 1.3's `plot_ppc_dist` takes each letter of this word for a dimension to split its panels by, and then fails.
_MISREAD_DIMENSIONS = set("__variable__")


class Cells(NamedTuple):
    """Some values, whose last axes are as the user knows them."""

    values: np.ndarray
    axes: Sequence[Index]
    #: The text that the values 0, 1, ... stand for, if they do.
    labels: Sequence[Label] | None = None


def all_cells(node: Node, values: Any, memory: float) -> Cells:
    """A variable's values as an array or, if that would be vast and nearly empty, as a list."""
    values = np.asarray(values)
    if node.layout is None:
        return _typed(node, Cells(values, node.axes))
    if is_vast(node):
        exists = np.zeros(node.shape, dtype=bool)
        exists[node.layout.cells()[1]] = True
        return node_cells(node, values, exists)
    leading = values.ndim - len(node.axes)
    return _typed(node, Cells(node.layout.spread(values, memory, leading), node.shown_axes))


def node_cells(node: Node, values: Any, mask: np.ndarray) -> Cells:
    """A variable's values in the cells of a mask, which is over its first axes."""
    return _typed(node, chosen_cells(node.name, np.asarray(values), node.axes, mask))


def chosen_cells(name: str, values: np.ndarray, axes: Sequence[Index], mask: np.ndarray) -> Cells:
    """The values in the cells of a mask, which is over the first of some axes.

    If it leaves any out, the rest form one axis. They are in the order of their labels, however they were kept.
    """
    masked = axes[: mask.ndim]
    if mask.all() and not any(isinstance(index.domain, Slots) for index in masked):
        return Cells(values, axes)
    kept = np.nonzero(mask)
    shown = _shown_positions(masked, kept)
    order = np.lexsort(shown[::-1])
    columns = []
    for index, positions in zip(masked, shown, strict=True):
        labels = shown_domain(index).labels
        columns.append([labels[position] for position in positions[order].tolist()])
    titles = columns[0] if len(columns) == 1 else [", ".join(map(str, cell)) for cell in zip(*columns, strict=True)]

    others = axes[mask.ndim :]
    leading: tuple[Any, ...] = (slice(None),) * (values.ndim - len(axes))
    in_order = tuple(positions[order] for positions in kept)
    return Cells(values[leading + in_order], [Index(f"{name}_cell", Domain(titles)), *others])


def _shown_positions(axes: Sequence[Index], kept: Sequence[np.ndarray]) -> list[np.ndarray]:
    """Where some cells lie along the axes that the user knows, from where they are kept."""
    by_domain = {id(index.domain): positions for index, positions in zip(axes, kept, strict=True)}
    shown = []
    for index, positions in zip(axes, kept, strict=True):
        if isinstance(index.domain, Slots):
            slots = tuple(by_domain[id(domain)] for domain in index.domain.among)
            positions = index.domain.positions[slots]
        shown.append(positions)
    return shown


def _typed(node: Node, cells: Cells) -> Cells:
    """ArviZ tells counts from measurements by their type, and can take no text for either."""
    if node.domain is None or node.domain.numeric:
        return cells._replace(values=as_labels(node, cells.values))
    is_complete = not np.isnan(cells.values).any()
    return Cells(cells.values.astype(np.int64 if is_complete else float), cells.axes, node.domain.labels)


def as_text(cells: Cells) -> Cells:
    """The same with text in the place of its codes. A missing cell is empty."""
    if cells.labels is None:
        return cells
    texts = np.array([*map(str, cells.labels), ""])
    codes = np.nan_to_num(cells.values, nan=len(cells.labels)).astype(np.intp)
    return Cells(texts[codes], cells.axes)


class Labeller:
    """Makes xarrays. Among them all, a dimension's name must stand for one list of labels, and for no variable."""

    def __init__(self, variables: Iterable[str], plates_of_data: Iterable[Index]) -> None:
        self._arviz = optional("arviz", "arviz", "`to_arviz`")
        self._xarray = optional("xarray", "arviz", "`to_arviz`")
        self._takes_trees = not self._arviz.__version__.startswith("0.")
        self._reserved = {*variables, *_SAMPLE_DIMENSIONS}
        if self._takes_trees:
            self._reserved |= _MISREAD_DIMENSIONS & {as_written(index.name) for index in plates_of_data}
        self._labels: dict[str, list[Any]] = {}

    def data(self, cells: Cells) -> Any:
        return self._array(cells, cells.values, {})

    def draws(self, cells: Cells, chains: int) -> Any:
        """Its first axis has the chains end to end."""
        values = cells.values.reshape(chains, len(cells.values) // chains, *cells.values.shape[1:])
        return self._array(cells, values, {"chain": np.arange(chains), "draw": np.arange(values.shape[1])})

    def container(self, groups: Mapping[str, Mapping[str, Any]]) -> Any:
        """Some groups of xarrays, in the form that the installed ArviZ takes."""
        datasets = {name: self._dataset(arrays) for name, arrays in groups.items()}
        if self._takes_trees:
            return self._xarray.DataTree.from_dict(datasets)
        return self._arviz.InferenceData(**datasets)

    def _dataset(self, arrays: Mapping[str, Any]) -> Any:
        named = {_storable_name(name): array for name, array in arrays.items()}
        return self._xarray.Dataset(named, attrs={"inference_library": "ppl"})

    def _array(self, cells: Cells, values: np.ndarray, leading: dict[str, Any]) -> Any:
        coords = dict(leading)
        for name, labels in coords_of(cells.axes).items():
            name = _storable_name(name)
            while self._labels.setdefault(name, labels) != labels or name in coords or name in self._reserved:
                name += "_"
            coords[name] = np.array(labels)
        attrs = {} if cells.labels is None else {"labels": list(map(str, cells.labels))}
        return self._xarray.DataArray(values, coords, list(coords), attrs=attrs)


def _storable_name(name: str) -> str:
    """A slash would start a new group in a file, and ArviZ keeps some names for its own dimensions."""
    if name in _SAMPLE_DIMENSIONS:
        return name + "_"
    return name.replace("/", "÷")
