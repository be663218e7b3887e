"""Where compiled code is kept.

Numba notices edits only in the file of the cached function. So each module gets a folder named by a hash of its
source, of every falconsim module that it imports, and of the settings that change the machine code.
"""

import contextlib
import functools
import hashlib
import itertools
import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numba
from filelock import FileLock
from numba.core import caching

from falconsim.errors import warn

_ROOTS = tuple(sys.modules["falconsim"].__path__)
_IMPORT = re.compile(rb"^\s*from falconsim\.([\w.]+) import \(?([\w, ]*)", re.MULTILINE)


@functools.cache
def _read(path: str) -> tuple[bytes, frozenset[str]]:
    """A file's hash, and the files that it imports. Paths are plain text, since every start reads a hundred."""
    with open(path, "rb") as file:  # noqa: PTH123
        source, stems = file.read(), []
    for root, (module, names) in itertools.product(_ROOTS, _IMPORT.findall(source)):
        stem = "/".join([root, *module.decode().split(".")])
        stems += [stem, *(f"{stem}/{name.strip()}" for name in names.decode().split(",") if name.strip())]
    files = (file for stem in stems for file in (f"{stem}.py", f"{stem}/__init__.py"))
    return hashlib.sha256(source).digest(), frozenset(filter(os.path.isfile, files))


@functools.cache
def source_hash(path: Path) -> str:
    found, fresh = set(), {str(path)}
    while fresh:
        found |= fresh
        fresh = {imported for file in fresh for imported in _read(file)[1]} - found
    settings = (numba.__version__, sys.version, bool(numba.config.BOUNDSCHECK))
    return hashlib.sha256(repr(settings).encode() + b"".join(sorted(_read(file)[0] for file in found))).hexdigest()[:20]


def folder_for(path: Path) -> Path | None:
    """Return a module's folder, which may be read-only. If there is none, every process compiles for itself."""
    try:
        home = os.environ.get("FALCONSIM_CACHE") or Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
        folder = Path(home, "falconsim", f"{path.stem}-{source_hash(path)}")
        folder.mkdir(parents=True, exist_ok=True)
    except (OSError, RuntimeError):
        return None
    return folder


@contextlib.contextmanager
def locked(folder: Path | None, name: str) -> Iterator[None]:
    """So that a host's first rank compiles and the others load. Where a file system has no locks, each compiles."""
    with contextlib.ExitStack() as stack:
        if folder:
            with contextlib.suppress(OSError, NotImplementedError):
                stack.enter_context(FileLock(folder / f"{name}.lock"))
        yield


@functools.cache
def _warn_of_unwritable(folder: Path, reason: str | None) -> None:
    """Say, once, that the next run will compile again."""
    warn(f"{folder}: cannot keep compiled code ({reason}); set FALCONSIM_CACHE to another folder")


def cache_in(folder: Path, function: Any) -> Any:
    """Numba's cache, but found by content, so that all checkouts and installs of one source share it."""

    class Locator(caching._CacheLocator):
        def get_cache_path(self) -> str:
            return str(folder)

        def get_source_stamp(self) -> str:
            return folder.name

        def get_disambiguator(self) -> str:
            return "0"

        @classmethod
        def from_function(cls, *_: Any) -> "Locator":
            return cls()

    class Implementation(caching.CompileResultCacheImpl):
        _locator_classes = (Locator,)

    class Cache(caching.FunctionCache):
        _impl_class = Implementation

        def load_overload(self, sig: Any, target_context: Any) -> Any:
            # Numba would first import all that it can compile, which doubles the start-up of a run.
            with self._guard_against_spurious_io_errors():
                return self._load_overload(sig, target_context)

        def save_overload(self, sig: Any, data: Any) -> None:
            try:
                super().save_overload(sig, data)
            except OSError as error:
                _warn_of_unwritable(folder.parent, error.strerror)

    return Cache(function)
