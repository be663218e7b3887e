"""How the process starts and stops."""

import gc
import io
import os
import select
import signal
import sys
import threading
import time

from falconsim.cli import terminal
from falconsim.errors import Interrupted
from falconsim.ranks import stand_in
from falconsim.ranks.relay import CARRIERS, RELAY_VARIABLE
from falconsim.ranks.world import World, under_open_mpi
from falconsim.results.output import WRITING

_ALLOCATIONS_BETWEEN_COLLECTIONS = 200_000
_GRACE_S = 60.0
_ECHO_S = 0.5
"""A launcher passes on a signal that the terminal has already sent, so one this soon after is not a second one."""
_listening, _signals = threading.Event(), list[signal.Signals]()


def outlast_launcher() -> None:
    """Under Open MPI's launcher, arrange to keep the results after it has been told to stop. Call this first."""
    if under_open_mpi() and RELAY_VARIABLE not in os.environ:
        stand_in.fork_rank(_GRACE_S)


def prepare(ranks: World) -> None:
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # Its threads cost start-up time, and nothing uses them.
    gc.set_threshold(_ALLOCATIONS_BETWEEN_COLLECTIONS)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
    if ranks.size == 1:
        signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # As other tools do, end quietly once `head` has had enough.
    stand_in.meet_neighbours(ranks)
    _stop_on_signals(is_leader=ranks.rank == 0, is_relayed=ranks.size > 1 and under_open_mpi())


def finish() -> None:
    """Spare the interpreter a last search for garbage, and a second try at output that could not be written."""
    if _signals:
        stand_in.exit_if_detached(128 + _signals[0])
    gc.freeze()
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)


def raise_if_signalled() -> None:
    """A run that calls this often gets time to end by itself after a signal."""
    _listening.set()
    if _signals:
        raise Interrupted(f"stopped by {_signals[0].name}")


def stop_listening() -> None:
    _listening.clear()


def exit_status(status: int | None) -> int | None:
    return 128 + _signals[0] if _signals and status else status


def _stop_on_signals(is_leader: bool, is_relayed: bool) -> None:
    """A thread does it, since the main one runs no handler while it waits for the compiler or for another rank."""
    heard, told = os.pipe()
    os.set_blocking(told, False)
    signal.set_wakeup_fd(told)
    meanings: dict[int, signal.Signals] = {number: number for number in CARRIERS}
    if is_relayed:
        meanings |= {carrier: number for number, carrier in CARRIERS.items()}
    for number in meanings:
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, lambda *_: None)

    def stop() -> None:
        while (number := os.read(heard, 1)[0]) not in meanings:
            pass
        if number == signal.SIGTERM:
            stand_in.detach()
        waits = _listening.is_set() or not is_leader  # Rank 0 needs the others until it has kept its results.
        _signals.append(meanings[number])
        if waits:
            time.sleep(_ECHO_S)
            while select.select([heard], [], [], 0)[0]:
                os.read(heard, 1)
            select.select([heard], [], [], _GRACE_S)  # A second signal ends the wait.
        with WRITING:
            try:
                if is_leader:
                    terminal.say(f"stopped by {_signals[0].name}")
            finally:
                os._exit(128 + _signals[0])

    threading.Thread(target=stop, daemon=True).start()
