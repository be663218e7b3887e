"""The constants that steer the engine. They change a run's speed and memory, and never its result.

Costs are counted in events, of which a core runs about twenty million a second. Each comment says what the constant was
measured to gain, on two cores with a noise of 10%; benchmarks/tuning.py repeats those measurements.
"""

from typing import Any

import numpy as np
from pydantic import BaseModel

from falconsim.kernels.jit.tables import dtype_of


class Tuning(BaseModel, frozen=True):
    slice_events: int = 800_000
    """The most that a partition runs in one slice. Rounds, placement and polling all follow this pace.
    At 20,000, a draft of llama70b-256-overlap takes 1.1x the time on two ranks."""

    checkpoint_bytes_per_event: int = 16
    """A kernel runs one event for so many of its bytes between two checkpoints.
    It bounds what a rollback loses. At 1,000, a draft of poisson-256 showed no loss beyond the noise."""

    moved_bytes_per_event: int = 100
    """Moving so many bytes of a kernel to other ranks costs as much as one event.
    If moving counts as free, a draft of poisson-256 takes 1.1x the time on two ranks."""

    exchange_events: int = 30
    """What one message between two ranks costs. At 3,000, wave-1024 with 256 servers takes 1.3x the time on two."""

    crossing_share: float = 0.5
    """What an event costs more if every link joins two partitions. At 8, that run takes 1.4x the time."""

    remote_hops: int = 2000
    """A new execution with fewer packet-hops stays on the coordinator's rank.
    It spares messages between hosts. On one host, 0 showed no loss on a draft of gpt175b-1024."""

    dense_events: int = 100
    """With fewer in a window, a whole kernel runs as one logical process.
    It spares sparse kernels their windows. At 0, gpt13b-128 showed no loss."""

    search_events: int = 1_000_000
    """A kernel that could recur stays whole for so long, since only a whole one can find a period.
    At 0, gpt13b-128 showed no loss on two ranks."""

    least_key_rows: int = 1 << 12
    """Any sub-task may hash and store so many rows for the memo.
    This and the next two keep hashing from growing with the square of the joiners. Lowering each in turn showed no loss
    on drafts of gpt175b-1024 and deepseek-v3-256."""

    hops_per_key_row: int = 16
    """It may spend one more row for so many of its packet-hops."""

    most_key_rows: int = 1 << 20
    """No sub-task spends more rows."""

    growth: float = 1.5
    """A kernel's table that is full grows by this factor. At 1.05, a draft of poisson-256 showed no loss."""

    def row(self) -> Any:
        """Return the record as compiled code reads it."""
        return np.array([tuple(value for _, value in self)], dtype_of(Tuning))
