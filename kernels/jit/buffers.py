"""A buffer of bytes that is written at its end and read from its beginning, such as a message between two ranks."""

from falconsim.kernels.jit.decorators import compiled, inlined
from falconsim.kernels.jit.memory import WORD_BYTES, allocate, copy_bytes, load_word, release, store_word
from falconsim.kernels.jit.tables import Record


class Buffer(Record):
    address: int  # from `allocate`; whoever owns the record releases it
    room_bytes: int
    size_bytes: int
    read_bytes: int


@compiled
def _enlarge(buffer: Buffer, size_bytes: int) -> None:
    """Move the buffer to a place that has twice the room that it needs."""
    address = allocate(2 * size_bytes)
    copy_bytes(address, buffer.address, buffer.size_bytes)
    release(buffer.address)
    buffer.address = address
    buffer.room_bytes = 2 * size_bytes


@inlined
def clear(buffer: Buffer) -> None:
    """Empty the buffer, and keep its room."""
    buffer.size_bytes = 0
    buffer.read_bytes = 0


@inlined
def swap(a: Buffer, b: Buffer) -> None:
    """Let two buffers trade their contents, which are then read from the beginning."""
    a.address, b.address = b.address, a.address
    a.room_bytes, b.room_bytes = b.room_bytes, a.room_bytes
    a.size_bytes, b.size_bytes = b.size_bytes, a.size_bytes
    a.read_bytes = 0
    b.read_bytes = 0


@inlined
def reserve(buffer: Buffer, size_bytes: int) -> int:
    """Lengthen the buffer, and return the address of the new bytes. The next write may move them."""
    end = buffer.size_bytes + size_bytes
    if end > buffer.room_bytes:
        _enlarge(buffer, end)
    buffer.size_bytes = end
    return buffer.address + end - size_bytes


@inlined
def write(buffer: Buffer, source: int, size_bytes: int) -> None:
    """Append the bytes at an address."""
    copy_bytes(reserve(buffer, size_bytes), source, size_bytes)


@compiled
def write_word(buffer: Buffer, value: int) -> None:
    """Append a number."""
    store_word(reserve(buffer, WORD_BYTES), value)


@inlined
def read(buffer: Buffer, size_bytes: int) -> int:
    """Pass over so many bytes, and return their address."""
    buffer.read_bytes += size_bytes
    return buffer.address + buffer.read_bytes - size_bytes


@inlined
def read_word(buffer: Buffer) -> int:
    """Return the next number."""
    return load_word(read(buffer, WORD_BYTES))


@inlined
def is_read(buffer: Buffer) -> bool:
    """Return whether nothing is left to read."""
    return buffer.read_bytes == buffer.size_bytes
