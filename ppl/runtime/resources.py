"""Reading and writing files: the user's, and the grammar and library that ship with the package."""

from __future__ import annotations

import contextlib
import errno
import gc
import io
import os
import stat
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import BinaryIO

from ppl.errors import DataError, Source, TooLarge

LARGEST_FILE = 1 << 29  # bytes, once unpacked
MOST_EXPANSION = 200  # of a packed file, unless it stays small
BYTE_ORDER_MARK = "\ufeff"
_SMALL_FILE = 1 << 25
_PIECE = 1 << 20  # read at a time, so that a small file asks for little memory and Ctrl-C is heard


@contextlib.contextmanager
def without_collecting() -> Iterator[None]:
    """Pause the garbage collector. Loading makes many small objects that all stay alive, so it would find nothing."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()


def age_objects() -> None:
    """Move all objects to the collector's oldest generation at once, where it would walk them twice on the way."""
    if not gc.get_freeze_count():  # what the program has frozen stays so
        gc.freeze()
        gc.unfreeze()


def shipped(folder: str) -> Path:
    """The folder grammar/ or stdlib/. They lie inside the package in a wheel, and beside it in a checkout."""
    package = Path(__file__).parent.parent
    if (package / folder).is_dir():
        return package / folder
    return package.parent / folder


def as_path(path: object) -> Path:
    """What the user gave as a path."""
    if not isinstance(path, str | os.PathLike):
        raise DataError(f"a file is named by its path, and this is a {type(path).__name__}")
    return Path(path)


def extension(path: Path) -> str:
    """The extension that tells a file's format, looking past `.gz`."""
    return Path(path.name.lower().removesuffix(".gz")).suffix


def read_bytes(path: Path) -> bytes:
    """The content of a file, unpacked if its name ends in `.gz`."""
    try:
        with path.open("rb") as file:
            return _read_within_limits(path, file)
    except (OSError, EOFError, ValueError, zlib.error) as error:
        raise DataError(f"cannot read {path}: {_reason(error)}") from None


def _read_within_limits(path: Path, file: BinaryIO) -> bytes:
    stored = os.fstat(file.fileno()).st_size
    _check_size(path, stored)
    is_packed = _is_packed(path)
    content = io.BytesIO()
    with _unpacked(file) if is_packed else file as reader:
        while content.write(reader.read(_PIECE)):
            size = content.tell()
            if is_packed and size > _SMALL_FILE:
                _check_growth(path, size / file.tell(), stored)
            _check_size(path, size)
    return content.getvalue()


def _unpacked(file: BinaryIO) -> io.BufferedIOBase:
    import gzip  # few files need it

    return gzip.open(file)


def _is_packed(path: Path) -> bool:
    return path.suffix.lower() == ".gz"


def _reason(error: Exception) -> str:
    """The system's own words for an error, without its number and its path."""
    return str(getattr(error, "strerror", None) or error)


def _check_size(path: Path, size: int) -> None:
    if size > LARGEST_FILE:
        raise TooLarge(f"{path} holds more than the limit of {LARGEST_FILE:,} bytes")


def _check_growth(path: Path, growth: float, stored: int) -> None:
    """A packed file is judged by its start, since unpacking it as far as the limit would take seconds."""
    if growth > MOST_EXPANSION:
        raise expands_too_much(path)
    if growth * stored > LARGEST_FILE:
        message = f"{path} expands past the limit of {LARGEST_FILE:,} bytes, if it goes on as it starts"
        raise TooLarge(message, hint="if it is smaller than that, unpack it first")


def expands_too_much(path: Path) -> TooLarge:
    """The error for a packed file that grows more than honest data does."""
    hint = "if it is meant to be that large, unpack it first"
    return TooLarge(f"{path} expands past the limit of {MOST_EXPANSION} times its size", hint=hint)


def read_source(path: Path, encoding: str | None = None) -> Source:
    """The text of a file. Only a data file has an `encoding` that the user can state, and all else is UTF-8."""
    content = io.BytesIO(read_bytes(path))
    try:
        text = io.TextIOWrapper(content, encoding or "utf-8").read()  # which also evens out the ends of lines
    except UnicodeError:
        raise not_decoded(path, encoding) from None
    return Source(str(path), text.removeprefix(BYTE_ORDER_MARK))


def not_decoded(path: Path, encoding: str | None) -> DataError:
    """The error for a file that is not text in its encoding."""
    hint = "save it again with the encoding UTF-8"
    if encoding is not None:
        hint += ", or name its own, as in `--encoding cp1252` or `--encoding utf-16`"
        hint += '; in Python, as in `ppl.read_table(path, encoding="cp1252")`'
    return DataError(f"{path} is not {(encoding or 'utf-8').upper()} text", hint=hint)


def write_text(path: Path, text: str) -> None:
    write_bytes(path, text.encode())


def write_bytes(path: Path, content: bytes | Iterable[bytes]) -> None:
    """Write a whole file or none of it. A link is followed, and a device or a pipe is written to as it stands."""
    pieces = [content] if isinstance(content, bytes) else content
    if _is_packed(path):
        pieces = _packed(pieces)
    try:
        if _is_stream(path):
            with path.open("ab") as stream:
                stream.writelines(pieces)
        else:
            _replace(Path(os.path.realpath(path)), pieces)
    except BrokenPipeError:
        raise
    except (OSError, ValueError) as error:
        raise DataError(f"cannot write {path}: {_reason(error)}") from None


def _packed(pieces: Iterable[bytes]) -> Iterator[bytes]:
    packer = zlib.compressobj(9, wbits=31)  # gzip's format, with no time in it
    yield from map(packer.compress, pieces)
    yield packer.flush()


def _is_stream(path: Path) -> bool:
    """Whether it is a device or a pipe. /dev/stdout counts even if it leads to a file, which the shell holds open."""
    try:
        mode = path.stat().st_mode
    except FileNotFoundError:
        return False
    is_descriptor = os.path.abspath(path).startswith(("/dev/std", "/dev/fd/", "/proc/self/fd/"))
    return is_descriptor or not stat.S_ISREG(mode)


def _replace(path: Path, pieces: Iterable[bytes]) -> None:
    """Write a draft, and then rename it. Each writer has its own draft, so of two at once the later wins whole."""
    old = path.stat() if path.exists() else None
    if old and not os.access(path, os.W_OK):
        raise PermissionError(errno.EACCES, os.strerror(errno.EACCES))
    draft = path.with_name(f".ppl-{os.urandom(8).hex()}.part")
    try:
        with draft.open("xb") as file:
            if old:
                _copy_permissions(old, draft)
            file.writelines(pieces)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def _copy_permissions(old: os.stat_result, draft: Path) -> None:
    with contextlib.suppress(OSError, AttributeError):  # only some may give a file away, and none on Windows
        os.chown(draft, old.st_uid, old.st_gid)
    draft.chmod(stat.S_IMODE(old.st_mode))
