"""Keeping a run's results when the user's own `mpirun` of Open MPI is told to stop.

That launcher sends SIGTERM to each rank's process group, and SIGKILL a second later, which is too soon for a
checkpoint. So the process that it started only stands in for the rank, which runs in a child. On SIGTERM the child
leaves the group, keeps its results and ends by itself.
"""

import os
import select
import signal
import socket
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

from falconsim.ranks.world import World

_LAST_WORDS_S = 1.0
_LAUNCHERS = ("mpirun", "mpiexec", "orterun", "prterun")
_PASSED_ON = (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2)

_detached = threading.Event()
_launcher_ids: list[int] = []
"""The launcher's process, if this rank has a stand-in."""
_neighbour_ids: list[int] = []
"""The processes of the other ranks on this host."""


def fork_rank(grace_s: float) -> None:
    """Return in a child, while this process stands in for it. Call this before MPI or any thread starts."""
    # PMIx ends a rank once it has reported the loss of the launcher, and holds that report back for this long.
    os.environ.setdefault("PMIX_MCA_pmix_event_caching_window", str(int(grace_s)))
    _launcher_ids.append(os.getppid())
    watched, held = os.pipe()
    if child := os.fork():
        os.close(watched)
        _stand_in_for(child)
    os.close(held)
    threading.Thread(target=_end_with_stand_in, args=(watched,), daemon=True).start()


def meet_neighbours(ranks: World) -> None:
    """Learn the processes of this host's other ranks. Every rank must call this."""
    if _launcher_ids and ranks.size > 1:
        own = socket.gethostname(), os.getpid()
        _neighbour_ids.extend(pid for host, pid in ranks.comm.allgather(own) if host == own[0] and pid != own[1])


def detach() -> None:
    """Leave the process group that the launcher is about to kill, and print where the launcher itself does."""
    if not _launcher_ids:
        return
    _detached.set()
    os.setpgid(0, 0)
    threading.Thread(target=_end_with_neighbour, daemon=True).start()
    launcher = Path("/proc", str(_launcher_ids[0]))
    with suppress(OSError):  # On another host, or without /proc, only the last message is lost.
        if (launcher / "comm").read_text().startswith(_LAUNCHERS):
            os.dup2(os.open(launcher / "fd/2", os.O_WRONLY | os.O_APPEND | os.O_NOCTTY | os.O_NONBLOCK), 2)


def exit_if_detached(status: int) -> None:
    """End without MPI's farewell, which would wait for a launcher that may be gone."""
    if _detached.is_set():
        with suppress(OSError):
            sys.stderr.flush()
        os._exit(status)


def _stand_in_for(child: int) -> NoReturn:
    """Pass signals on to the child, and end as it does."""

    def pass_on(number: int, _: object) -> None:
        with suppress(ProcessLookupError):
            os.kill(child, number)

    for number in _PASSED_ON:
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, pass_on)
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    if status < 0:
        with suppress(OSError):  # SIGKILL has no handler to reset.
            signal.signal(-status, signal.SIG_DFL)
        os.kill(os.getpid(), -status)
    os._exit(status)


def _end_with_stand_in(watched: int) -> None:
    """End this rank if its stand-in dies before any request to stop."""
    os.read(watched, 1)
    if not _detached.is_set():
        os._exit(1)


def _end_with_neighbour() -> None:
    """End this rank soon after another has ended. Either the results are kept by then, or they never can be."""
    try:
        processes = [os.pidfd_open(pid) for pid in _neighbour_ids]
    except ProcessLookupError:
        pass
    except (OSError, AttributeError):  # This system cannot watch a process, so the rank waits out its time.
        return
    else:
        watcher = select.poll()
        for process in processes:
            watcher.register(process, select.POLLIN)
        watcher.poll()
    time.sleep(_LAST_WORDS_S)
    os._exit(128 + signal.SIGTERM)
