"""Tables that compiled code can lengthen.

A growing table is a row of chunks, each twice as long as the one before. No row ever moves, so code may hold one while
it appends another. Compiled code indexes the table and takes its length as it would a `Table`'s.
"""

import operator
import weakref
from collections.abc import Iterator
from typing import Annotated, Any, Generic, TypeVar

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils, types
from numba.core.imputils import lower_builtin, lower_cast
from numba.core.typeconv import Conversion
from numba.extending import models, register_model
from numpy.typing import NDArray

from falconsim.kernels.jit.decorators import compiled, inlined
from falconsim.kernels.jit.intrinsics import bit_length
from falconsim.kernels.jit.lowering import WORD, RowsType
from falconsim.kernels.jit.memory import (
    WORD_BYTES,
    allocate,
    allocate_for_python,
    bytes_at,
    copy_bytes,
    load_word,
    location,
    release_from_python,
    store_half_word,
    store_word,
    viewer,
)
from falconsim.kernels.jit.tables import Record, SelfDescribing, address_of_rows, blank_rows, dtype_of

Row = TypeVar("Row")

_FIRST_CHUNK_BITS = 6
_FIRST_CHUNK_ROWS = 1 << _FIRST_CHUNK_BITS
_NO_ROW = -1


class _Header(Record):
    length: int
    row_bytes: int
    blank: int  # the address of a row with the values that new ones get
    unused: int = _NO_ROW  # the row that was last given back, whose first word names the one before
    chunks: Annotated[Any, ("i8", 40)]


_CHUNKS_WORD = 4
_header_at = viewer(_Header)


class GrowingType(RowsType):
    """A pointer to the header. With no type of row, it stands for any growing table."""

    def can_convert_to(self, _: Any, other: Any) -> Any:
        return Conversion.safe if isinstance(other, GrowingType) and other.row is None else None


class Growing(SelfDescribing, Generic[Row]):
    """Python's side of a growing table, which owns its memory."""

    def __init__(self, row: Any) -> None:
        self._blank = blank_rows(row, 1)
        self.dtype = self._blank.dtype
        header = _Header.rows(1, row_bytes=self.dtype.itemsize, blank=address_of_rows(self._blank))
        self._header, self._address = header[0], address_of_rows(header)
        weakref.finalize(self, _release_chunks, header).atexit = False

    @classmethod
    def numba_type_for(cls, row: Any) -> Any:
        return GrowingType(None if row is Any else numba.from_dtype(dtype_of(row)))

    def __len__(self) -> int:
        return int(self._header.length)

    def __getitem__(self, index: int) -> Row:
        return next(self._pieces(index, index + 1))[0]  # type: ignore[no-any-return]

    def __setitem__(self, index: int, value: Row) -> None:
        next(self._pieces(index, index + 1))[0] = value

    def __reduce__(self) -> tuple[Any, ...]:
        return Growing, (self.dtype,), (self._blank, self.copy(), int(self._header.unused))

    def __setstate__(self, state: tuple[Any, Any, int]) -> None:
        self._blank[:], rows, self._header.unused = state
        self.extend(rows)

    def copy(self, first: int = 0, count: int | None = None) -> NDArray[Any]:
        """Return some rows, or all, as an array."""
        pieces = self._pieces(first, len(self) if count is None else first + count)
        return np.frombuffer(bytearray().join(piece.view(np.uint8).data for piece in pieces), self.dtype)

    def extend(self, rows: NDArray[Any]) -> int:
        """Append rows, and return the index of the first."""
        first, done = len(self), 0
        self._header.length += len(rows)
        for piece in self._pieces(first, len(self)):
            piece.view(np.uint8)[:] = np.ascontiguousarray(rows[done : done + len(piece)], self.dtype).view(np.uint8)
            done += len(piece)
        return first

    def clear(self) -> None:
        self._header.length, self._header.unused = 0, _NO_ROW

    def _pieces(self, first: int, end: int) -> Iterator[NDArray[Any]]:
        """Yield a range of rows chunk by chunk, and allocate the chunks that are missing."""
        if not 0 <= first <= end <= len(self):
            raise IndexError("index is out of bounds")
        first, end, row_bytes, chunks = int(first), int(end), self.dtype.itemsize, self._header.chunks
        while first < end:
            chunk = (first + _FIRST_CHUNK_ROWS).bit_length() - 1 - _FIRST_CHUNK_BITS
            size = _FIRST_CHUNK_ROWS << chunk
            offset = first + _FIRST_CHUNK_ROWS - size
            count = min(end - first, size - offset)
            if not chunks[chunk]:
                chunks[chunk] = allocate_for_python(size * row_bytes)
            yield bytes_at(chunks[chunk] + offset * row_bytes, count * row_bytes).view(self.dtype)
            first += count


def _release_chunks(header: Any) -> None:
    for address in header["chunks"][0].tolist():
        release_from_python(address)


@inlined
def _row_address(header: _Header, index: int) -> int:
    """Return the address of a row, and allocate its chunk if that is missing."""
    chunk = bit_length(index + _FIRST_CHUNK_ROWS) - 1 - _FIRST_CHUNK_BITS
    size = _FIRST_CHUNK_ROWS << chunk
    if header.chunks[chunk] == 0:
        header.chunks[chunk] = allocate(size * header.row_bytes)
    return int(header.chunks[chunk]) + (index + _FIRST_CHUNK_ROWS - size) * header.row_bytes


@compiled
def add_row(rows: Growing[Any]) -> int:
    """Return the index of a blank row: one that was given back, or else a new last one."""
    header = _header_at(location(rows))
    index = header.unused
    if index == _NO_ROW:
        index = header.length
        header.length += 1
    else:
        header.unused = load_word(_row_address(header, index))
    copy_bytes(_row_address(header, index), header.blank, header.row_bytes)
    return index


@compiled
def add_rows(rows: Growing[Any], count: int) -> int:
    """Append so many blank rows to a table in which none is given back, and return the index of the first."""
    for _ in range(count):
        add_row(rows)
    return len(rows) - count


@inlined
def append(numbers: Growing[Any], value: int) -> None:
    """Append a number to a table of integers."""
    header = _header_at(location(numbers))
    address = _row_address(header, header.length)
    header.length += 1
    if header.row_bytes == WORD_BYTES:
        store_word(address, value)
    else:
        store_half_word(address, value)


@compiled
def give_back(rows: Growing[Any], index: int) -> None:
    """Let `add_row` use a row again. This overwrites its first eight bytes."""
    header = _header_at(location(rows))
    store_word(_row_address(header, index), header.unused)
    header.unused = index


@inlined
def truncate(rows: Growing[Any], length: int) -> None:
    """Drop the rows from this index on. It is for tables in which no row is given back."""
    _header_at(location(rows)).length = length


register_model(GrowingType)(models.OpaqueModel)


def _header_word(builder: Any, header: Any, word: Any) -> Any:
    return builder.load(builder.gep(builder.bitcast(header, WORD.as_pointer()), [word]))


def _locate(context: Any, builder: Any, sig: Any, args: Any) -> Any:
    index = context.cast(builder, args[1], sig.args[1], types.int64)
    if numba.config.BOUNDSCHECK:
        with cgutils.if_unlikely(builder, builder.icmp_unsigned(">=", index, _header_word(builder, args[0], WORD(0)))):
            context.call_conv.return_user_exc(builder, IndexError, ("index is out of bounds",))
    shifted = builder.add(index, WORD(_FIRST_CHUNK_ROWS))
    top_bit = builder.sub(WORD(63), builder.ctlz(shifted, ir.IntType(1)(1)))
    chunk = _header_word(builder, args[0], builder.add(top_bit, WORD(_CHUNKS_WORD - _FIRST_CHUNK_BITS)))
    offset = builder.sub(shifted, builder.shl(WORD(1), top_bit))
    return builder.gep(builder.inttoptr(chunk, context.get_data_type(sig.args[0].row).as_pointer()), [offset])


@lower_builtin(operator.getitem, GrowingType, types.Integer)
def _get_item(context: Any, builder: Any, sig: Any, args: Any) -> Any:
    return context.unpack_value(builder, sig.args[0].row, _locate(context, builder, sig, args))


@lower_builtin(operator.setitem, GrowingType, types.Integer, types.Any)
def _set_item(context: Any, builder: Any, sig: Any, args: Any) -> Any:
    context.pack_value(builder, sig.args[0].row, args[2], _locate(context, builder, sig, args))
    return context.get_dummy_value()


@lower_builtin(len, GrowingType)
def _length(context: Any, builder: Any, sig: Any, args: Any) -> Any:
    return _header_word(builder, args[0], WORD(0))


@lower_cast(GrowingType, GrowingType)
def _forget_row_type(context: Any, builder: Any, source: Any, target: Any, value: Any) -> Any:
    return value
