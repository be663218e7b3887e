"""Reading a user's file, with a size limit and one-line errors. A command sees one version of each file."""

import hashlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path

from falconsim.errors import InputError
from falconsim.units import MIB, show_bytes

MAX_FILE_BYTES = 256 * MIB

_LARGEST_INPUT_BYTES = 8 * MAX_FILE_BYTES
_HELD_BYTES = 256 * MIB
_SHARED_BYTES = 16 * MIB


class Inputs:
    """The files that a command has read, as they were when it first read them.

    Their bytes are held while there is room. Any other file is read again, and refused if it has changed.
    """

    def __init__(self) -> None:
        self._contents: dict[Path, bytes] = {}
        self._digests: dict[Path, str] = {}
        self._room_bytes = _HELD_BYTES
        self._noted: dict[Path, str] | None = None

    def read(self, path: Path, limit_bytes: int) -> bytes:
        """Return the bytes that the file had when it was first read."""
        key = path.absolute()
        content = self._contents.get(key)
        if content is None:
            content = _read_from_disk(path, limit_bytes)
            self._take(key, content)
        if len(content) > limit_bytes:
            raise _too_large(path, limit_bytes)
        if self._noted is not None:
            self._noted[key] = self._digests[key]
        return content

    def digest(self, path: Path) -> str:
        """Return the hash of the bytes that `read` gives. It is empty for all but a plain file that can be read."""
        key = path.absolute()
        if key not in self._digests:
            try:
                if path.is_file():
                    self._take(key, _read_from_disk(path, _LARGEST_INPUT_BYTES))
            except (InputError, OSError):
                return ""
        return self._digests.get(key, "")

    @contextmanager
    def noting(self) -> Iterator[dict[Path, str]]:
        """Collect the hash of each file that is read meanwhile."""
        self._noted = {}
        try:
            yield self._noted
        finally:
            self._noted = None

    def to_share(self) -> dict[Path, bytes]:
        """Return the files that other ranks may need: plug-ins first, and then the smallest."""
        shared = {}
        room_bytes = _SHARED_BYTES
        for path in sorted(self._contents, key=lambda path: (path.suffix != ".py", len(self._contents[path]))):
            if len(self._contents[path]) <= room_bytes:
                shared[path] = self._contents[path]
                room_bytes -= len(shared[path])
        return shared

    def adopt(self, contents: Mapping[Path, bytes]) -> None:
        """Use the bytes that another rank has read, in place of this host's files."""
        for path, content in contents.items():
            self._contents[path] = content
            self._digests[path] = hashlib.sha256(content).hexdigest()

    def _take(self, path: Path, content: bytes) -> None:
        """Keep what has just come from the disk, after checking it against any earlier reading."""
        digest = hashlib.sha256(content).hexdigest()
        if self._digests.setdefault(path, digest) != digest:
            raise InputError(f"{path}: has changed since this command first read it; run the command again")
        if len(content) <= self._room_bytes:
            self._contents[path] = content
            self._room_bytes -= len(content)


_inputs = ContextVar[Inputs | None]("inputs", default=None)


@contextmanager
def reading_once() -> Iterator[Inputs]:
    """Give every reader the same bytes of a file until the outermost such block ends."""
    inputs = _inputs.get() or Inputs()
    token = _inputs.set(inputs)
    try:
        yield inputs
    finally:
        _inputs.reset(token)


def read_bytes(path: Path, limit_bytes: int = MAX_FILE_BYTES) -> bytes:
    inputs = _inputs.get()
    return inputs.read(path, limit_bytes) if inputs else _read_from_disk(path, limit_bytes)


def read_text(path: Path, limit_bytes: int = MAX_FILE_BYTES) -> str:
    """UTF-8 text, with every line end as a line feed."""
    try:
        text = read_bytes(path, limit_bytes).decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise InputError(f"{path}:{line}: is not UTF-8 text; save it as UTF-8") from None
    if "\0" in text:
        raise InputError(f"{path}: holds NUL bytes, so is not UTF-8 text; save it as UTF-8")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def _read_from_disk(path: Path, limit_bytes: int) -> bytes:
    try:
        size_bytes = path.stat().st_size
        if size_bytes <= limit_bytes:
            with path.open("rb") as file:
                content = file.read(size_bytes + 1)
                if len(content) > size_bytes:  # A pipe or a device has no size to check beforehand.
                    content += file.read(limit_bytes - size_bytes)
            if len(content) <= limit_bytes:
                return content
    except OSError as error:
        raise InputError(f"{path}: cannot be read ({error.strerror}); check the path") from None
    raise _too_large(path, limit_bytes)


def _too_large(path: Path, limit_bytes: int) -> InputError:
    return InputError(f"{path}: is above the limit of {show_bytes(limit_bytes)}")
