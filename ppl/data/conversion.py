"""Turn numbers, labels, lists, dicts and the arrays of other libraries into `Data`.

None of those libraries is imported here: a value can be one of theirs only if the user has imported it already.
"""

from __future__ import annotations

import math
import sys
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from types import ModuleType
from typing import Any

import numpy as np

from ppl.data.arrays import MOST_AXES, Data, check_cells, greatest, least, library
from ppl.data.estimators import as_estimator, is_estimator
from ppl.data.labels import (
    Labels,
    as_label,
    axis_labels,
    factorise,
    from_codes,
    is_ordered,
    time_label,
    with_categories,
)
from ppl.data.masks import without_masks
from ppl.data.narrow import has_narrow_part, is_narrow, items_of, widened, widened_lists, widened_pandas, widened_series
from ppl.data.nested import is_list, numbered_items, uneven_level
from ppl.data.sparse import from_sparse, from_sparse_list, has_sparse_item, is_sparse
from ppl.data.words import EXACT, cleaned
from ppl.errors import DataError, TooLarge

_PIECE = 1 << 18  # words


def as_data(name: str, value: Any) -> Data:
    """A copy of a number, label, list, dict, or an array of NumPy, SciPy, pandas, polars or xarray."""
    if isinstance(value, Data):
        return value
    if type(value) is np.ndarray:
        return _from_array_like(name, value)
    if is_estimator(value):
        return as_estimator(name, value)
    pandas = sys.modules.get("pandas")
    if pandas is not None:
        data = _from_pandas(name, value, pandas)
        if data is not None:
            return data
    package = library(value)
    if package == "polars":
        return _from_polars(name, value)
    if package == "xarray":
        return _from_xarray(name, value)
    if is_sparse(value):
        return from_sparse(name, value)
    if isinstance(value, list | tuple) and has_sparse_item(value):
        return from_sparse_list(name, value)
    if isinstance(value, list | tuple | dict):
        value = without_masks(value)
    if isinstance(value, Mapping):
        return _from_mapping(name, value)
    if isinstance(value, list | tuple) and value and all(hasattr(row, "keys") for row in value):
        return _from_keyed_rows(name, value)
    masked = sys.modules.get("numpy.ma")
    if masked is not None and isinstance(value, masked.MaskedArray):
        data = as_data(name, value.data)
        return replace(data, values=np.where(value.mask, data.missing_value, data.values))
    return _from_array_like(name, value)


def floats(words: Sequence[str]) -> np.ndarray:
    """The numbers that some words spell. They are read a piece at a time, so that Ctrl-C is heard."""
    pieces = []
    for start in range(0, len(words), _PIECE):
        pieces.append(np.array(words[start : start + _PIECE], dtype=float))
    return np.concatenate(pieces)


def from_words(words: Sequence[str], shape: tuple[int, ...], others: Collection[str] = ()) -> Data:
    """Cells as they were typed in a file or on the command line. The `others` are labels that they need not have."""
    typed, codes = factorise("", words)
    labels, positions = factorise("", [*others, *map(cleaned, typed)])
    typed_positions = positions[len(others) :]
    return Data(typed_positions[codes].reshape(shape), tuple(labels), raw=True)


def _dtypes(rows: Iterable[Any]) -> list[Any]:
    return [getattr(row, "dtype", None) for row in rows]


# Lists, dicts and NumPy's arrays


def _from_array_like(name: str, value: Any) -> Data:
    """Whatever NumPy can make an array of, and lists whose lengths differ."""
    try:
        array = np.asarray(value)
    except (ValueError, RecursionError):
        return _from_uneven_lists(name, value)
    if array is value and array.dtype == np.float64:
        return Data.of_floats(array.copy("K"))
    if array.dtype.kind in "iu" and array.size:
        low = least(array)
        high = greatest(array)
        if max(-low, high) < EXACT:
            return Data.of_integers(array, range(low, high + 1))
    if array.dtype == object and array.ndim == 1 and array.size and all(map(is_list, array)):
        return as_data(name, list(array))
    if array.dtype.kind in "fO" and not is_narrow(array.dtype) and has_narrow_part(value, array.ndim):
        array = np.asarray(widened_lists(value, array.ndim))
    kind = array.dtype.kind
    if kind == "b":
        return Data(array.astype(np.int8), (False, True))
    if kind == "f" or (kind in "iu" and not array.size):
        return Data(widened(array))
    if kind == "U" and not isinstance(value, np.ndarray):
        array = np.asarray(value, dtype=object)  # a list may hold NaN among its text
    data = _from_labels(name, array)
    if isinstance(value, list | tuple) and array.ndim > 1:
        return with_categories(name, data, _dtypes(value))
    return data


def _from_labels(name: str, array: np.ndarray) -> Data:
    """An array of text, dates or Python objects."""
    if array.dtype.kind == "m":
        raise DataError(f"`{name}` holds lengths of time", hint='divide it by a unit, as in `/ np.timedelta64(1, "D")`')
    if array.dtype.kind == "M":
        try:
            array = _python_times(name, array)
        except OverflowError:
            raise DataError(f"`{name}` holds a date that lies far outside the calendar") from None
    try:
        distinct, codes = factorise(name, array.ravel().tolist())
    except SystemError:  # NumPy's, for a number past the end of Unicode
        raise DataError(f"`{name}` holds damaged text", hint="save its array again") from None
    return from_codes(name, distinct, codes.reshape(array.shape))


def _python_times(name: str, array: np.ndarray) -> np.ndarray:
    """NumPy's times as Python's. Those have no nanoseconds, so a time that has some becomes its label."""
    in_microseconds = array.astype("datetime64[us]")
    times = in_microseconds.astype(object)
    if not np.can_cast(array.dtype, in_microseconds.dtype):
        is_finer = array > in_microseconds
        times[is_finer] = [as_label(name, time) for time in array[is_finer]]
    return times


def _from_uneven_lists(name: str, value: Any) -> Data:
    """Nested lists whose lengths differ at one level. They are stored by rows."""
    uneven = uneven_level(widened_lists(value, depth=1), MOST_AXES)
    if uneven is None:
        hint = "write each row as a list, even one of one value"
        raise DataError(f"`{name}` has lists beside single values", hint=hint)
    rows = as_data(name, uneven.items)
    if rows.places:
        hint = "give it as one long table, with a `data ... by` line"
        raise DataError(f"the lists of `{name}` differ in length at two levels", hint=hint)
    rows = with_categories(name, rows, _dtypes(uneven.lists))
    axes = rows.axes
    if axes:
        axes = (None,) * len(uneven.sizes) + axes[1:]
    return replace(rows, axes=axes, sizes=uneven.sizes, places=uneven.places)


def _from_keyed_rows(name: str, rows: Sequence[Any]) -> Data:
    """A list of dicts or of series, whose keys label the second axis."""
    data = _from_mapping(name, {n: dict(row) for n, row in enumerate(rows)})
    data = with_categories(name, data, _dtypes(rows))
    return replace(data, axes=(None, *data.axes[1:]))


def _from_mapping(name: str, mapping: Mapping[Any, Any]) -> Data:
    """Nested dicts, with a labelled axis for each level. If some lack a key of the others, it is stored by rows."""
    axes: list[Labels] = []
    places: list[np.ndarray] = []  # for each level so far, the position of each item along it
    items: list[Any] = [mapping]
    while items and all(isinstance(item, Mapping) for item in items):
        keys, positions = factorise(name, [key for item in items for key in item])
        check_cells(f"`{name}`", len(positions))
        _check_rank(name, len(axes) + 1)
        axes.append(axis_labels(name, keys))
        lengths = [len(item) for item in items]
        places = [np.repeat(place, lengths) for place in places]
        places.append(positions)
        items = [inner for item in items for inner in item.values()]
    data = _with_first_axis_split(name, as_data(name, items), axes, places)
    has_every_key = len(data.values) == math.prod(data.sizes)
    return data.dense() if has_every_key else data


def _with_first_axis_split(name: str, items: Data, axes: Sequence[Labels], places: Sequence[np.ndarray]) -> Data:
    """An array whose first axis is replaced by several. `places` has each item's position along each of those."""
    _check_rank(name, len(axes) + len(items.shape) - 1)
    if items.places:
        item_of_row, *inner_places = items.places
        places = [place[item_of_row] for place in places] + inner_places
    ordered_keys = items.ordered_keys
    if ordered_keys:
        ordered_keys = (False,) * len(axes) + ordered_keys[1:]
    unnamed_axis = items.unnamed_axis
    if unnamed_axis is not None:
        unnamed_axis += len(axes) - 1
    return replace(
        items,
        axes=(*axes, *items.later_axes),
        sizes=(*map(len, axes), *items.sizes[1:]),
        places=tuple(places),
        ordered_keys=ordered_keys,
        unnamed_axis=unnamed_axis,
    )


def _check_rank(name: str, rank: int) -> None:
    if rank > MOST_AXES:
        raise TooLarge(f"`{name}` has more axes than the limit of {MOST_AXES}")


# pandas


def _from_pandas(name: str, value: Any, pandas: ModuleType) -> Data | None:
    """A frame, a series or the like, or a list of frames or of series. Any other value gives None."""
    if isinstance(value, pandas.DataFrame):
        return _from_frame(name, value)
    if isinstance(value, pandas.Series):
        data = series_values(name, value)
        labels = _index_labels(name, value.index)
        data = replace(data, axes=(labels, *data.later_axes), numbered=labels is None)
        return _with_index(data, 0, value.index)
    if isinstance(value, pandas.Categorical | pandas.Index):
        return series_values(name, pandas.Series(value))
    if not isinstance(value, list | tuple) or not value:
        return None
    first = value[0]
    if isinstance(first, pandas.Series | pandas.DataFrame) and all(type(row) is type(first) for row in value):
        return _from_sequences(name, value, pandas)
    if isinstance(first, pandas.DataFrame):
        raise DataError(f"`{name}` has data frames beside other values", hint="give them all in one way")
    return None


def _from_frame(name: str, frame: Any) -> Data:
    rows = _index_labels(name, frame.index)
    columns = _index_labels(name, frame.columns)
    data = as_data(name, widened_pandas(frame).to_numpy())
    data = with_categories(name, data, frame.dtypes)
    data = replace(data, axes=(rows, columns), numbered=rows is None)
    return _with_index(data, 0, frame.index)


def series_values(name: str, series: Any) -> Data:
    """The values of a series, without its index."""
    dtype = series.dtype
    if dtype == "category":
        categories = items_of(series.array.categories)
        data = from_codes(name, categories, series.array.codes.copy(), categorical=True)
        return replace(data, ordered=is_ordered(dtype))
    if is_narrow(dtype):
        return Data(widened_series(series))
    if isinstance(dtype, np.dtype) and dtype.kind in "biuf":
        return as_data(name, series.to_numpy())
    try:
        codes, distinct = series.array.factorize()
    except TypeError:  # its items are lists or the like
        return as_data(name, series.tolist())
    data = from_codes(name, list(distinct), codes)
    return replace(data, time_zone=getattr(dtype, "tz", None))


def _index_labels(name: str, index: Any) -> Labels | None:
    """The labels of an index. pandas's default row numbers are none, nor are they once stacking has repeated them."""
    if is_default_index(index) or (index.dtype.kind == "i" and not index.is_unique):
        return None
    return axis_labels(name, items_of(index))


def is_default_index(index: Any) -> bool:
    """Whether a pandas index is only the row numbers 0, 1, 2 and so on."""
    return index.dtype.kind == "i" and np.array_equal(index, np.arange(len(index)))


def _with_index(data: Data, axis: int, index: Any) -> Data:
    """Data with what else there is to know of the pandas index that labels one of its axes."""
    if data.axis(axis) is not None and index.dtype.kind in "iu" and index.name is None:
        data = replace(data, unnamed_axis=axis)
    return replace(data, time_zone=getattr(index, "tz", data.time_zone))


def _from_sequences(name: str, sequences: Sequence[Any], pandas: ModuleType) -> Data:
    """Series or frames, each of which is one sequence. Those with different indexes are the rows of a long table."""
    rows = _stacked(name, sequences, pandas)
    lengths = np.array([len(sequence) for sequence in sequences])
    which_sequence, step = numbered_items(lengths)
    indexes = [_index_labels(name, sequence.index) for sequence in sequences]
    is_one_index = all(labels == indexes[0] for labels in indexes)
    if is_one_index:
        step_labels = indexes[0]
        step_count = int(lengths.max())
    else:
        keys: list[Any] = []
        for sequence in sequences:
            keys += axis_labels(name, items_of(sequence.index))
        distinct, step = factorise(name, keys)
        step_labels = tuple(distinct)
        step_count = len(distinct)
    data = replace(
        rows,
        axes=(None, step_labels, *rows.later_axes),
        sizes=(len(sequences), step_count),
        places=(which_sequence, step),
    )
    if not is_one_index:
        data = replace(data, ordered_keys=(False, False))
    elif lengths.min() == step_count:
        data = data.dense()
    return _with_index(data, 1, sequences[0].index)


def _stacked(name: str, sequences: Sequence[Any], pandas: ModuleType) -> Data:
    """The rows of several series or frames, end to end."""
    rows = as_data(name, pandas.concat(map(widened_pandas, sequences), ignore_index=True))
    dtypes = []
    for sequence in sequences:
        if sequence.ndim > 1:
            dtypes.extend(sequence.dtypes)
        else:
            dtypes.append(sequence.dtype)
    return replace(with_categories(name, rows.dense(), dtypes), numbered=False)


# polars and xarray


def _from_polars(name: str, value: Any) -> Data:
    """A frame or a series. An `Enum` has all its labels, in order. A `Categorical` has not, so it is plain text."""
    if hasattr(value, "collect"):  # a lazy frame
        value = value.collect()
    if hasattr(value, "columns"):
        return _from_polars_frame(name, value)
    if not hasattr(value, "dtype"):
        raise DataError(f"`{name}` is a {type(value).__name__}, which holds no values", hint="give a series")
    dtype = value.dtype
    if type(dtype).__name__ == "Enum":
        codes = value.to_physical().cast(int).fill_null(-1).to_numpy().copy()
        data = from_codes(name, dtype.categories.to_list(), codes, categorical=True)
        return replace(data, ordered=True)
    if dtype.is_nested() and is_narrow(getattr(dtype, "inner", None)):
        return as_data(name, [None if row is None else row.to_numpy() for row in value])
    if type(dtype).__name__ == "Datetime" and dtype.time_unit == "ns":  # whose `to_list` drops the nanoseconds
        times = zip(value.dt.truncate("1us").to_list(), (value.dt.nanosecond() % 1000).to_list(), strict=True)
        return as_data(name, [time and time_label(time, nanoseconds) for time, nanoseconds in times])
    if dtype.is_float() or (dtype.is_integer() and not value.null_count()):
        return as_data(name, value.to_numpy())
    return as_data(name, value.to_list())


def _from_polars_frame(name: str, frame: Any) -> Data:
    narrow = [column for column in frame if is_narrow(column.dtype)]
    frame = frame.with_columns(type(column)(column.name, widened_series(column)) for column in narrow)
    data = with_categories(name, as_data(name, frame.to_numpy()), frame.dtypes)
    return replace(data, axes=(None, axis_labels(name, frame.columns)))


def _from_xarray(name: str, array: Any) -> Data:
    """A `DataArray`, whose coordinates label its axes."""
    if hasattr(array, "data_vars"):
        raise DataError(f"`{name}` is a whole dataset", hint="give one of its arrays, or the dataset with no name")
    indexes = getattr(array, "indexes", {})
    labels = {dim: axis_labels(name, items_of(indexes[dim])) for dim in array.dims if dim in indexes}
    axes = tuple(map(labels.get, array.dims))
    return replace(as_data(name, array.values), axes=axes if any(axes) else ())
