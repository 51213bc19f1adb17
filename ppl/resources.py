"""Reading text files: the user's, and the grammar and library that ship with the package."""

from __future__ import annotations

import contextlib
import gc
import gzip
import zlib
from collections.abc import Iterator
from pathlib import Path

from ppl.errors import DataError, Source, TooLarge

LONGEST_FILE = 1 << 29  # characters, once decompressed


@contextlib.contextmanager
def without_collecting() -> Iterator[None]:
    """Loading makes many small objects that all stay alive, so looking for garbage meanwhile only wastes time."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()


def shipped(folder: str) -> Path:
    """grammar/ and stdlib/ lie inside the package in a wheel, and beside it in a checkout."""
    package = Path(__file__).parent
    return package / folder if (package / folder).is_dir() else package.parent / folder


def extension(path: Path) -> str:
    """The extension that tells a file's format, looking past `.gz`."""
    return Path(path.name.lower().removesuffix(".gz")).suffix


def read_source(path: Path) -> Source:
    opener = gzip.open if path.suffix.lower() == ".gz" else open
    try:
        with opener(path, "rt", encoding="utf-8-sig") as file:
            text = file.read(LONGEST_FILE + 1)
    except UnicodeDecodeError:
        raise DataError(f"{path} is not UTF-8 text", hint="save it again with the encoding UTF-8") from None
    except (OSError, EOFError, zlib.error) as error:
        raise DataError(f"cannot read {path}: {getattr(error, 'strerror', None) or error}") from None
    if len(text) > LONGEST_FILE:
        raise TooLarge(f"{path} holds more than the limit of {LONGEST_FILE:,} characters")
    return Source(str(path), text)


def write_text(path: Path, text: str) -> None:
    """Write a whole file or none of it."""
    content = text.encode()
    draft = path.with_name(f".{path.name}.part")
    try:
        draft.write_bytes(gzip.compress(content, mtime=0) if path.suffix.lower() == ".gz" else content)
        draft.replace(path)
    except OSError as error:
        if draft.exists():
            draft.unlink()
        raise DataError(f"cannot write {path}: {error.strerror}") from None
