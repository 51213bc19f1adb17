"""Kernels' machine code on disk, safe against stale code, damaged files and folders that cannot be written.

A file is a *key*, a checksum and the code. The key is a digest of all that the code was made from: its sources, and
the versions of the compilers. It can be checked without importing those. The checksum covers the code and the
processor that it is for. A file that fails either counts as absent, and is replaced whole.
"""

from __future__ import annotations

import contextlib
import hashlib
import importlib.util
import os
import re
import sys
from collections.abc import Callable
from functools import cache, cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ppl.native.arithmetic import FEATURES

_IMPORT = re.compile(r"\n(?:from ([\w.]+) )?import (\([^)]*\)|.*)")  # `^` would be tried at every character
_DIGEST_BYTES = hashlib.sha256().digest_size
_NATIVE = Path(__file__).parent
_READ_BY_COMPILER = ("arithmetic.py", "parts.py", "signatures.py")
_CHOOSER_OF_TIERS = "ppl.native.kernels"  # nothing in it bears on what the machine code is
_IDLE_OPTIONS = ("NUMBA_CACHE_DIR", "NUMBA_DISABLE_JIT", "NUMBA_NUM_THREADS", "NUMBA_THREADING_LAYER")
_TICK = 0.01  # seconds


class ObjectCode(NamedTuple):
    content: bytes
    #: Whether it calls some part of Numba's runtime that `compiler/runtime.py` does not stand in for.
    needs_numba: bool


class CodeFile:
    """The place of one function's machine code, and a tally of the time that was lost for want of it.

    The tally outlives the process, so a command that is run again and again is compiled in the end. It is a file
    with a byte for each tick, to which any number of processes can append at once.
    """

    def __init__(self, function: Callable[..., Any], *options: object) -> None:
        self._function = function
        self._options = options
        self._sources = _sources_of(function)  # read on import, since an upgrade may come before the first call
        self._untallied = 0.0

    def exists(self) -> bool:
        """Say whether there is a file with the right key. It may yet prove to be damaged."""
        return any(_content(path, _DIGEST_BYTES) == self._key for path in self._paths)

    def read(self, processor: str) -> ObjectCode | None:
        for path in self._paths:
            content = _content(path)
            body = content[2 * _DIGEST_BYTES :]
            if content.startswith(self._header(processor, body)):
                return ObjectCode(body[1:], needs_numba=bool(body[0]))
        return None

    def write(self, processor: str, code: ObjectCode) -> None:
        """Another process sees the old file or the new one, and never a part."""
        body = bytes([code.needs_numba]) + code.content
        for path in self._paths[-1:]:
            draft = path.with_suffix(f".{os.urandom(8).hex()}")
            with contextlib.suppress(OSError):  # such as a full disk
                try:
                    draft.write_bytes(self._header(processor, body) + body)
                    draft.replace(path)
                finally:
                    draft.unlink(missing_ok=True)
                path.with_suffix(".tally").unlink()

    def time_lost(self) -> float:
        ticks = sum(len(_content(path.with_suffix(".tally"))) for path in self._paths[-1:])
        return ticks * _TICK + self._untallied

    def add_time_lost(self, seconds: float) -> None:
        self._untallied += seconds
        ticks = int(self._untallied / _TICK)
        if ticks and self._paths:
            with contextlib.suppress(OSError), self._paths[-1].with_suffix(".tally").open("ab", buffering=0) as tally:
                self._untallied -= tally.write(b"." * ticks) * _TICK

    def _header(self, processor: str, body: bytes) -> bytes:
        return self._key + _digest(processor.encode() + body)

    @cached_property
    def _key(self) -> bytes:
        return _digest(repr((self._options, _toolchain())).encode() + "".join(self._sources).encode())

    @cached_property
    def _paths(self) -> list[Path]:
        """Where the file may be. Only the last of these is written to."""
        function = self._function
        if not self._sources[0]:  # with no source, a change could not be seen
            return []
        source = Path(function.__code__.co_filename)
        enclosed = [cell.cell_contents for cell in function.__closure__ or ()]
        constants = [value.__qualname__ if callable(value) else value for value in enclosed]
        variant = _short_digest((function.__qualname__, constants, sys.implementation.cache_tag, FEATURES))
        return [folder / f"{source.stem}.{function.__name__}.{variant}.kernel" for folder in _folders(source.parent)]


def _folders(home: Path) -> list[Path]:
    """The folders for the code of the sources in `home`, as far as the first that can be written."""
    name = f"{home.name}-{_short_digest(str(home))}"
    folders = [home / "__pycache__"]
    of_user = os.environ.get("XDG_CACHE_HOME") or os.environ.get("LOCALAPPDATA") or os.path.expanduser("~/.cache")
    if os.path.isabs(of_user):  # a user may have no home
        folders.append(Path(of_user, "ppl", name))
    if chosen := os.environ.get("NUMBA_CACHE_DIR"):
        folders.insert(0, Path(chosen, "ppl", name).absolute())
    for n, folder in enumerate(folders):
        with contextlib.suppress(OSError):
            folder.mkdir(parents=True, exist_ok=True)
            if os.access(folder, os.W_OK):
                return folders[: n + 1]
    return folders


@cache
def _toolchain() -> tuple[object, ...]:
    """The versions and options of all that makes or calls machine code. Numba's and llvmlite's are in their files."""
    versions = []
    for package in ("numba", "llvmlite"):
        spec = importlib.util.find_spec(package)
        if spec and spec.origin:
            versions.append(_content(Path(spec.origin).with_name("_version.py")))
    options = {name: x for name, x in os.environ.items() if name.startswith("NUMBA_") and name not in _IDLE_OPTIONS}
    return sys.version, np.__version__, versions, sorted(options.items())


def _digest(content: bytes) -> bytes:
    return hashlib.sha256(content).digest()


def _short_digest(value: object) -> str:
    return _digest(ascii(value).encode())[:6].hex()


def _content(path: Path, most: int = -1) -> bytes:
    try:
        with path.open("rb") as file:
            return file.read(most)
    except OSError:
        return b""


def _sources_of(function: Callable[..., Any]) -> list[str]:
    """A function's file, all in its package that this imports, directly or through others, and the compiler's."""
    package = function.__module__.partition(".")[0]
    paths = [function.__code__.co_filename]
    for path in paths:  # the list grows as it is walked
        paths += [other for other in _imported_files(path, package) if other not in paths]
    return [_source(path) for path in paths + _compiler_files()]


@cache
def _compiler_files() -> list[str]:
    own = sorted(path for path in (_NATIVE / "compiler").iterdir() if path.suffix == ".py")
    return [str(path) for path in (*own, *(_NATIVE / name for name in _READ_BY_COMPILER))]


@cache
def _source(path: str) -> str:
    return _content(Path(path)).decode(errors="replace")


@cache
def _imported_files(path: str, package: str) -> list[str]:
    """The files of the package that a file imports at its top level."""
    files = set()
    for name in _imported_names(_source(path)):
        module = sys.modules.get(name)
        if name.partition(".")[0] == package and name != _CHOOSER_OF_TIERS and module and module.__file__:
            files.add(module.__file__)
    return sorted(files)


def _imported_names(source: str) -> list[str]:
    """Every dotted name that may be a module. They are read from the text, since a number forgets its origin."""
    names = []
    for parent, items in _IMPORT.findall("\n" + source):
        words = re.findall(r"[\w.]+", items)
        if parent:
            names.append(parent)
            names += [f"{parent}.{word}" for word in words]
        else:
            names += words
    return names
