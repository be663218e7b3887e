"""Memory by address, for what compiled code allocates: kernels, messages between ranks, and growing tables.

Each operation has an uncompiled twin, which reaches the same memory through ctypes.
"""

import ctypes
import mmap
import time
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic
from numpy.typing import NDArray

from falconsim.kernels.jit.decorators import compiled, entry, inlined
from falconsim.kernels.jit.intrinsics import pick
from falconsim.kernels.jit.lowering import WORD, locate, numba_type
from falconsim.kernels.jit.tables import LINE_BYTES, Tables, address_of_rows, dtype_of

T = TypeVar("T")

WORD_BYTES = 8
_HUGE_PAGES_FROM_BYTES = 1 << 22
_HUGE_PAGE_ADVICE = getattr(mmap, "MADV_HUGEPAGE", mmap.MADV_NORMAL)
_PAGE_BYTES = mmap.PAGESIZE
_WRITABLE = 0x200  # Python's PyBUF_WRITE
_memory_view = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.c_ssize_t, ctypes.c_int)(
    ("PyMemoryView_FromMemory", ctypes.pythonapi)
)


def bytes_at(address: int, size_bytes: int) -> NDArray[np.uint8]:
    """Show memory to Python. The array does not keep the memory alive."""
    if not size_bytes:
        return np.zeros(0, np.uint8)
    return np.frombuffer(_memory_view(int(address), int(size_bytes), _WRITABLE), np.uint8)


def _call_through_ctypes(address: int, arguments: tuple[int, ...]) -> int:
    prototype = ctypes.CFUNCTYPE(ctypes.c_int64, *[ctypes.c_int64] * len(arguments))
    return int(prototype(int(address))(*map(int, arguments)))


def _lower_c_call(context: Any, builder: Any, find: Callable[[Any], Any], kinds: Any, packed: Any) -> Any:
    values = cgutils.unpack_tuple(builder, packed)
    words = [context.cast(builder, value, kind, types.int64) for value, kind in zip(values, kinds, strict=True)]
    return builder.call(find(ir.FunctionType(WORD, [WORD] * len(words))), words)


@intrinsic
def _call_c(_: Any, address: Any, arguments: Any) -> Any:
    def lower(context: Any, builder: Any, sig: Any, args: Any) -> Any:
        def find(kind: Any) -> Any:
            return builder.inttoptr(args[0], kind.as_pointer())

        return _lower_c_call(context, builder, find, sig.args[1], args[1])

    return types.int64(types.int64, arguments), lower


call_c = pick(_call_c, _call_through_ctypes)
"""Call the C function at an address with a tuple of integers and pointers."""


def c_library_function(name: str) -> Callable[[tuple[int, ...]], int]:
    """Make a function of the C library callable with a tuple of integers and pointers."""

    @intrinsic
    def native(_: Any, arguments: Any) -> Any:
        def lower(context: Any, builder: Any, sig: Any, args: Any) -> Any:
            def find(kind: Any) -> Any:
                return cgutils.get_or_insert_function(builder.module, kind, name)

            return _lower_c_call(context, builder, find, sig.args[0], args[0])

        return types.int64(arguments), lower

    address = ctypes.cast(getattr(ctypes.CDLL(None), name), ctypes.c_void_p).value or 0
    return pick(native, lambda arguments: _call_through_ctypes(address, arguments))


def _integer_access(bits: int) -> tuple[Callable[[int], int], Callable[[int, int], None]]:
    kind, c_type = ir.IntType(bits), getattr(ctypes, f"c_int{bits}")

    @intrinsic
    def load(_: Any, address: Any) -> Any:
        def lower(context: Any, builder: Any, sig: Any, args: Any) -> Any:
            return builder.sext(builder.load(builder.inttoptr(args[0], kind.as_pointer())), WORD)

        return types.int64(types.int64), lower

    @intrinsic
    def store(_: Any, address: Any, value: Any) -> Any:
        def lower(context: Any, builder: Any, sig: Any, args: Any) -> Any:
            builder.store(builder.trunc(args[1], kind), builder.inttoptr(args[0], kind.as_pointer()))
            return context.get_dummy_value()

        return types.none(types.int64, types.int64), lower

    def store_uncompiled(address: int, value: int) -> None:
        c_type.from_address(int(address)).value = int(value)

    return pick(load, lambda address: c_type.from_address(int(address)).value), pick(store, store_uncompiled)


load_word, store_word = _integer_access(64)
load_half_word, store_half_word = _integer_access(32)


def viewer(hint: type[T]) -> Callable[[int], T]:
    """Make a function that takes an address for that of a record, or of the directory of some tables."""
    kind = numba_type(hint)

    @intrinsic
    def view(_: Any, address: Any) -> Any:
        def lower(context: Any, builder: Any, sig: Any, args: Any) -> Any:
            address = args[0]
            if issubclass(hint, Tables):
                # LLVM takes a directory to be constant, and could otherwise read it before it has been written.
                address = builder.asm(ir.FunctionType(WORD, [WORD]), "", "=r,0,~{memory}", [address], True)
            return builder.inttoptr(address, context.get_value_type(kind))

        return kind(types.int64), lower

    def view_uncompiled(address: int) -> Any:
        if issubclass(hint, Tables):
            return hint.at(int(address))
        return bytes_at(address, dtype_of(hint).itemsize).view(dtype_of(hint))[0]

    return pick(view, view_uncompiled)


@intrinsic
def _location(_: Any, value: Any) -> Any:
    return types.int64(value), lambda context, builder, sig, args: builder.ptrtoint(args[0], WORD)


def _location_uncompiled(value: Any) -> int:
    return int(value.__array_interface__["data"][0] if isinstance(value, np.void) else value._address)


location = pick(_location, _location_uncompiled)
"""The address of a record, or of the directory of some tables."""


@intrinsic
def _row_location(_: Any, table: Any, index: Any) -> Any:
    def lower(context: Any, builder: Any, sig: Any, args: Any) -> Any:
        return builder.ptrtoint(locate(context, builder, sig, args, checked=False), WORD)

    return types.int64(table, types.int64), lower


row_location = pick(_row_location, lambda table, index: address_of_rows(table) + int(index) * table.itemsize)
"""The address of a row of a table, which may be just past its end."""


@intrinsic
def _copy_bytes(_: Any, target: Any, source: Any, size_bytes: Any) -> Any:
    def lower(context: Any, builder: Any, sig: Any, args: Any) -> Any:
        ends = (builder.inttoptr(address, cgutils.voidptr_t) for address in args[:2])
        cgutils.raw_memcpy(builder, *ends, args[2], 1)
        return context.get_dummy_value()

    return types.none(types.int64, types.int64, types.int64), lower


copy_bytes = pick(_copy_bytes, lambda target, source, size: ctypes.memmove(int(target), int(source), int(size)))
"""Copy so many bytes to one address from another. The two stretches must not overlap."""


@intrinsic
def _now_ns(_: Any) -> Any:
    def lower(context: Any, builder: Any, sig: Any, args: Any) -> Any:
        timespec = cgutils.alloca_once(builder, WORD, size=2)
        function = cgutils.get_or_insert_function(builder.module, ir.FunctionType(WORD, [WORD, WORD]), "clock_gettime")
        builder.call(function, [WORD(time.CLOCK_MONOTONIC), builder.ptrtoint(timespec, WORD)])
        seconds, nanoseconds = (builder.load(builder.gep(timespec, [WORD(word)])) for word in range(2))
        return builder.add(builder.mul(seconds, WORD(10**9)), nanoseconds)

    return types.int64(), lower


now_ns = pick(_now_ns, time.monotonic_ns)
"""The time on a clock that never goes back."""

_calloc, _free, _madvise = map(c_library_function, ("calloc", "free", "madvise"))


@compiled
def allocate(size_bytes: int) -> int:
    """Return the address of so many zeros, at the start of a cache line. They take no memory until they are used."""
    base = _calloc((1, size_bytes + 2 * LINE_BYTES))
    if base == 0:
        raise MemoryError
    if size_bytes >= _HUGE_PAGES_FROM_BYTES:
        _madvise((base & -_PAGE_BYTES, size_bytes, _HUGE_PAGE_ADVICE))
    address = (base + 2 * LINE_BYTES) & -LINE_BYTES
    store_word(address - WORD_BYTES, base)
    store_word(address - 2 * WORD_BYTES, size_bytes)
    return address


@inlined
def allocated_bytes(address: int) -> int:
    """Return the size that was asked of `allocate`, or 0 for the address 0."""
    return load_word(address - 2 * WORD_BYTES) if address else 0


@compiled
def release(address: int) -> None:
    """Give back what `allocate` returned. The address 0 stands for nothing."""
    if address:
        _free((load_word(address - WORD_BYTES),))


@entry
def allocate_for_python(size_bytes: int) -> int:
    """Offer `allocate` to Python."""
    return allocate(size_bytes)


def size_from_python(address: int) -> int:
    """Do what `allocated_bytes` does."""
    return ctypes.c_int64.from_address(int(address) - 2 * WORD_BYTES).value if address else 0


def release_from_python(address: int) -> None:
    """Do what `release` does. It loads no compiled code, so a finaliser may call it at any time."""
    if address:
        _c_free(ctypes.c_void_p.from_address(int(address) - WORD_BYTES))


_c_free = ctypes.CDLL(None).free
