"""A posterior's file: its record as an .npz, which holds no pickle.

The array "manifest" is the record as JSON, and the record's own arrays lie beside it. A value that JSON has no word
for is an object with one key that starts with `$`, such as `{"$tuple": [1, 2]}`.
"""

from __future__ import annotations

import contextlib
import io
import json
import math
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from ppl.api import stored
from ppl.api.inferred import Inferred
from ppl.api.records.posteriors import posterior_record
from ppl.api.state import State
from ppl.api.stored import Damaged, Record
from ppl.data.estimators import estimators_in
from ppl.errors import DataError, Error, Unsupported
from ppl.formats.extensions import FORMATS
from ppl.runtime.resources import as_path, extension, read_bytes, write_bytes

_FORMAT = "ppl posterior"
_MANIFEST = "manifest"
_PLAIN_TYPES = {type(None), bool, int, str}
_MOST_DEFLATION = 1100  # no stream of zlib's is more than 1032 times smaller than what it holds
#: The first entry of a zip file has its name here.
_FIRST_NAME = slice(30, 30 + len(_MANIFEST))


# Writing


def save_posterior(inferred: Inferred, path: object) -> None:
    file = as_path(path)
    refuse_estimators(inferred.state if inferred.source is None else inferred.source.state)
    write(file, posterior_record(inferred))


def refuse_estimators(state: State) -> None:
    for name in estimators_in(state.values):
        message = f"a posterior's file runs no Python, so it cannot hold the estimator `{name}`"
        raise Unsupported(message, hint="keep the posterior with `pickle`")


def write(path: Path, record: Record) -> None:
    arrays: dict[str, np.ndarray] = {}
    manifest = {"format": _FORMAT, "version": stored.VERSION, "posterior": _encoded(record, arrays)}
    text = json.dumps(manifest, allow_nan=False, separators=(",", ":"))

    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        for name, array in {_MANIFEST: np.array(text.encode("ascii")), **arrays}.items():
            _add_array(archive, name, array)
    write_bytes(path, content.getvalue())


def _add_array(archive: zipfile.ZipFile, name: str, array: np.ndarray) -> None:
    """Real numbers are not compressed, since that takes long and gains little."""
    entry = zipfile.ZipInfo(f"{name}.npy")
    entry.compress_type = zipfile.ZIP_STORED if array.dtype.kind == "f" else zipfile.ZIP_DEFLATED
    entry._compresslevel = 1  # type: ignore[attr-defined]
    with archive.open(entry, "w", force_zip64=True) as file:
        np.lib.format.write_array(file, array, allow_pickle=False)


def _encoded(value: Any, arrays: dict[str, np.ndarray]) -> Any:
    """A value as JSON has it. Its arrays are added to `arrays`."""
    if type(value) in _PLAIN_TYPES:
        return value
    if isinstance(value, np.ndarray):
        return _encoded_array(value, arrays)
    if isinstance(value, np.generic):
        return {"$scalar": [value.dtype.str, _encoded(value.item(), arrays)]}
    if isinstance(value, float):
        return value if math.isfinite(value) else {"$float": repr(value)}
    if isinstance(value, str):
        return str(value)
    if isinstance(value, list):
        return [_encoded(item, arrays) for item in value]
    if isinstance(value, tuple):
        return {"$tuple": _encoded(list(value), arrays)}
    if isinstance(value, dict):
        if all(isinstance(key, str) and not key.startswith("$") for key in value):
            return {key: _encoded(item, arrays) for key, item in value.items()}
        return {"$dict": _encoded([list(pair) for pair in value.items()], arrays)}
    message = f"a posterior's file runs no Python, so it cannot hold this model's {type(value).__name__}"
    raise Unsupported(message, hint="keep the posterior with `pickle`")


def _encoded_array(array: np.ndarray, arrays: dict[str, np.ndarray]) -> Any:
    if array.dtype == object:
        return {"$labels": [list(array.shape), _encoded(array.ravel().tolist(), arrays)]}
    name = f"array_{len(arrays)}"
    arrays[name] = array
    return {"$array": [name, array.dtype.str, list(array.shape)]}


# Reading


def is_archive(path: Path) -> bool:
    """Whether a file starts as a posterior's does, whatever its name."""
    try:
        if not path.is_file():  # a look at a pipe would use it up
            return False
        with _opened(path) as file:
            start = file.read(_FIRST_NAME.stop)
    except (Error, OSError, ValueError):
        return False
    return start.startswith(b"PK") and start[_FIRST_NAME] == _MANIFEST.encode()


@contextlib.contextmanager
def reading(path: Path) -> Iterator[None]:
    """Report as damage whatever goes wrong while a file is turned into a posterior. It may go wrong in any way."""
    try:
        yield
    except (Error, MemoryError):
        raise
    except Exception as error:
        cause = f": {error}" if isinstance(error, Damaged | zipfile.BadZipFile) else ""
        hint = "copy it again from where it was made, or save the posterior again"
        raise DataError(f"{path} is damaged{cause}", hint=hint) from None


def read(path: Path) -> Record:
    """The record in a file. Call it inside `reading`."""
    with _opened(path) as file, _as_zip(path, file) as archive:
        manifest = _manifest(path, archive)
        return _decoded(manifest["posterior"], archive)


def _opened(path: Path) -> BinaryIO:
    if path.suffix.lower() == ".gz":
        return io.BytesIO(read_bytes(path))
    try:
        return path.open("rb")
    except (OSError, ValueError) as error:
        raise DataError(f"cannot read {path}: {getattr(error, 'strerror', None) or error}") from None


def _as_zip(path: Path, file: BinaryIO) -> zipfile.ZipFile:
    if not file.seekable():
        raise DataError(f"cannot read a posterior from {path}, which is a pipe", hint="write it to a file first")
    start = file.read(2)
    if not start:
        raise DataError(f"{path} is empty")
    if start != b"PK":
        raise _not_a_posterior(path)
    try:
        archive = zipfile.ZipFile(file)
    except zipfile.BadZipFile:
        raise Damaged("it is cut short, or its table of contents is") from None

    size = file.seek(0, io.SEEK_END)
    for entry in archive.infolist():
        if entry.compress_size > size or entry.file_size > _MOST_DEFLATION * (entry.compress_size + 1):
            raise Damaged(f"{entry.filename} claims more bytes than the file holds")
    return archive


def _not_a_posterior(path: Path) -> DataError:
    if extension(path) in FORMATS:
        return DataError(f"{path} is a model's file, and holds no posterior", hint="open it with `ppl.load`")
    hint = "a posterior's file is written by `post.save(path)`, or by `ppl run --save`"
    return DataError(f"{path} is not a posterior's file", hint=hint)


def _manifest(path: Path, archive: zipfile.ZipFile) -> Record:
    if f"{_MANIFEST}.npy" not in archive.namelist():
        raise _not_a_posterior(path)
    text = _array(archive, _MANIFEST)
    try:
        manifest = json.loads(text.item())
    except (TypeError, ValueError):
        raise _not_a_posterior(path) from None
    if not isinstance(manifest, dict) or manifest.get("format") != _FORMAT:
        raise _not_a_posterior(path)

    version = manifest["version"]
    if version > stored.VERSION:
        formats = f"its format is {version}, and this ppl reads up to {stored.VERSION}"
        raise Unsupported(f"{path} was written by a later ppl: {formats}", hint="upgrade ppl")
    return manifest


def _array(archive: zipfile.ZipFile, name: str) -> np.ndarray:
    """One array, whose checksum is tested. Its header is believed only as far as its bytes bear it out."""
    try:
        content = archive.read(f"{name}.npy")
    except KeyError:
        raise Damaged(f"it lacks the array `{name}`") from None
    header = io.BytesIO(content)
    np.lib.format.read_magic(header)
    shape, is_fortran, dtype = np.lib.format.read_array_header_1_0(header)
    if dtype.hasobject or math.prod(shape) * dtype.itemsize != len(content) - header.tell():
        raise Damaged(f"the array `{name}` does not hold the numbers that its header says")
    values = np.frombuffer(content, dtype, offset=header.tell())
    return values.reshape(shape, order="F" if is_fortran else "C")


def _decoded(value: Any, archive: zipfile.ZipFile) -> Any:
    match value:
        case list():
            return [item if type(item) in _PLAIN_TYPES else _decoded(item, archive) for item in value]
        case {"$array": [name, dtype, shape]}:
            return _expected_array(archive, name, np.dtype(dtype), tuple(shape))
        case {"$labels": [shape, items]}:
            return np.fromiter(_decoded(items, archive), dtype=object).reshape(shape)
        case {"$scalar": [dtype, item]}:
            return np.dtype(dtype).type(_decoded(item, archive))
        case {"$float": text}:
            return float(text)
        case {"$tuple": items}:
            return tuple(_decoded(items, archive))
        case {"$dict": pairs}:
            return dict(_decoded(pairs, archive))
        case dict():
            return {key: _decoded(item, archive) for key, item in value.items()}
    return value


def _expected_array(archive: zipfile.ZipFile, name: str, dtype: np.dtype, shape: tuple[int, ...]) -> np.ndarray:
    array = _array(archive, name)
    if (array.dtype, array.shape) != (dtype, shape):
        raise Damaged(f"the array `{name}` is {array.dtype} of shape {array.shape}, and not {dtype} of shape {shape}")
    return array.astype(dtype.newbyteorder("="))  # a copy that can be written to, in this machine's order of bytes
