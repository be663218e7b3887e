"""MPI from compiled code, through the addresses of its functions in the library that mpi4py has loaded.

MPICH's handles are integers and Open MPI's are pointers, and either fits a word. Nothing here blocks inside MPI, whose
own wait would spin on a core that another rank may need.
"""

import ctypes
from typing import Annotated, Any

import numpy as np

from falconsim.kernels.jit import Record, Table, Tables, compiled, inlined
from falconsim.kernels.jit.buffers import Buffer, clear, reserve
from falconsim.kernels.jit.memory import (
    WORD_BYTES,
    c_library_function,
    call_c,
    load_half_word,
    location,
    row_location,
)
from falconsim.ranks.world import World

_TAG = 0
_SPINS, _YIELDS = 20, 20_000
"""A rank that waits asks so often at once, then so often giving way to others, and from then on naps."""
_NAP_US = 100
_FUNCTIONS = {"send": "Isend", "receive": "Irecv", "probe": "Iprobe", "test": "Test", "count": "Get_count"}

_yield_core, _nap = c_library_function("sched_yield"), c_library_function("usleep")


class Library(Record):
    send: int  # These five are the addresses of functions.
    receive: int
    probe: int
    test: int
    count: int
    communicator: int
    word: int  # MPI's type for one


class Place(Record):
    """This rank among all."""

    rank: int
    ranks: int = 1
    sending: int  # requests that have not been waited for


class Slot(Record):
    """Room for MPI to write a flag, a count, a request or a status."""

    words: Annotated[Any, ("i8", 8)]


class Transport(Tables):
    library: Library
    place: Place
    answer: Slot
    request: Slot
    status: Slot
    sends: Table[int]


def make_transport(world: World) -> Transport:
    """Return the transport among these ranks. One rank needs no MPI."""
    if world.size == 1:
        return Transport()
    from mpi4py import MPI

    loaded = ctypes.CDLL(MPI.__file__)
    functions = {field: ctypes.cast(loaded[f"MPI_{name}"], ctypes.c_void_p).value for field, name in _FUNCTIONS.items()}
    communicator, word = (ctypes.c_int64(each.handle).value for each in (world.comm, MPI.INT64_T))
    return Transport(
        library=Library.rows(1, **functions, communicator=communicator, word=word),
        place=Place.rows(1, rank=world.rank, ranks=world.size),
        sends=np.zeros(world.size, int),
    )


@inlined
def _give_way(tries: int) -> None:
    """Let other processes run, the more the longer the wait has been."""
    if tries > _YIELDS:
        _nap((_NAP_US,))
    elif tries > _SPINS:
        _yield_core((0,))


@compiled
def _wait(transport: Transport, request: int) -> None:
    """Return once the request at an address is complete."""
    flag, tries = location(transport.answer), 0
    while True:
        call_c(transport.library.test, (request, flag, location(transport.status)))
        if load_half_word(flag):
            return
        tries += 1
        _give_way(tries)


@compiled
def start_sending(transport: Transport, address: int, size_bytes: int, rank: int) -> None:
    """Begin to send some words, which must stay as they are until `finish_sending`."""
    library, request = transport.library, row_location(transport.sends, transport.place.sending)
    call_c(library.send, (address, size_bytes // WORD_BYTES, library.word, rank, _TAG, library.communicator, request))
    transport.place.sending += 1


@compiled
def finish_sending(transport: Transport) -> None:
    """Wait for all that is being sent."""
    for i in range(transport.place.sending):
        _wait(transport, row_location(transport.sends, i))
    transport.place.sending = 0


@compiled
def await_message(transport: Transport, rank: int) -> int:
    """Wait for a rank's next message, and return its size in bytes."""
    library, answer, status, tries = transport.library, location(transport.answer), location(transport.status), 0
    while True:
        call_c(library.probe, (rank, _TAG, library.communicator, answer, status))
        if load_half_word(answer):
            call_c(library.count, (status, library.word, answer))
            return load_half_word(answer) * WORD_BYTES
        tries += 1
        _give_way(tries)


@compiled
def receive_at(transport: Transport, address: int, size_bytes: int, rank: int) -> None:
    """Receive the message that `await_message` has found."""
    library, request = transport.library, location(transport.request)
    words = size_bytes // WORD_BYTES
    call_c(library.receive, (address, words, library.word, rank, _TAG, library.communicator, request))
    _wait(transport, request)


@compiled
def receive(transport: Transport, buffer: Buffer, rank: int) -> None:
    """Put a rank's next message in a buffer, in place of what that held."""
    size_bytes = await_message(transport, rank)
    clear(buffer)
    receive_at(transport, reserve(buffer, size_bytes), size_bytes, rank)
