"""Rank 0 gives tasks, and the other ranks carry them out one after the other. A task is any function."""

import os
import time
import traceback
from collections import deque
from collections.abc import Callable
from typing import Any

from falconsim.errors import InputError, SimulationError
from falconsim.ranks.world import World

_EAGER_S, _NAP_S = 0.005, 0.0003
Done = Callable[[Any], None]


def wait_until(is_ready: Callable[[], Any]) -> None:
    """Poll until a condition holds. A blocking call would spin on a core that another rank may need."""
    began_s = time.perf_counter()
    while not is_ready():
        if time.perf_counter() < began_s + _EAGER_S:
            os.sched_yield()
        else:
            time.sleep(_NAP_S)


class Workers:
    """The other ranks, as rank 0 sees them."""

    def __init__(self, world: World) -> None:
        self.world = world
        self._pending = {rank: deque[Done | None]() for rank in range(1, world.size)}
        self._sends: list[Any] = []

    @property
    def size(self) -> int:
        """The number of ranks, with rank 0."""
        return self.world.size

    def idle(self) -> list[int]:
        """Return the ranks that have no task."""
        return [rank for rank, pending in self._pending.items() if not pending]

    @property
    def is_busy(self) -> bool:
        """Whether any rank has a task that it has not reported on."""
        return any(self._pending.values())

    def assign(self, rank: int, task: Callable[[], Any], done: Done | None = None) -> None:
        """Send a rank a task. `done` gets what that returns, during a later `poll`."""
        self._pending[rank].append(done)
        self._sends.append(self.world.objects.isend(task, rank))

    def poll(self) -> bool:
        """Take in reports, and return whether there was any. Another rank's error is raised here."""
        heard = False
        self._sends = [send for send in self._sends if not send.test()[0]]
        while self.is_busy and self.world.objects.iprobe():
            rank, value, error = self.world.objects.recv()
            heard, done = True, self._pending[rank].popleft()
            if error:
                raise error
            if done:
                done(value)
        return heard

    def forget(self) -> None:
        """Ignore the outcome of the tasks that are still out."""
        for rank, pending in self._pending.items():
            self._pending[rank] = deque([None] * len(pending))

    def dismiss(self) -> None:
        """Wait for all tasks, and let the ranks go."""
        self.forget()
        while self.is_busy:
            try:
                wait_until(self.poll)
            except Exception:  # Rank 0 has an outcome of its own by now.
                continue
        for rank in self._pending:
            self.world.objects.send(None, rank)


def has_task(world: World) -> bool:
    """Return whether rank 0 has sent this rank something."""
    return bool(world.objects.iprobe(0))


def obey(world: World) -> None:
    """Carry out tasks until rank 0 dismisses this rank.

    The next begins even if rank 0 has yet to read the last report.
    """
    sends: list[Any] = []
    while True:
        wait_until(lambda: has_task(world))
        if (task := world.objects.recv(source=0)) is None:
            for send in sends:
                send.wait()
            return
        value: Any = None
        error: Exception | None = None
        try:
            value = task()
        except (InputError, SimulationError, OSError, MemoryError) as caught:
            error = caught
        except Exception:
            error = RuntimeError(f"rank {world.rank}: {traceback.format_exc()}")
        sends = [send for send in sends if not send.test()[0]]
        sends.append(world.objects.isend((world.rank, value, error), 0))
