"""What the algorithms share: cutting a buffer into messages without losing a byte, and the size of an operation."""

from collections.abc import Callable, Iterable

import numpy as np
from numpy.typing import NDArray

from falconsim.errors import InputError

MAX_STREAMS = 1_100_000
MAX_MESSAGES = 100_000_000

Runs = list[tuple[int, int]]
Delay = int | Callable[[int, int, int], int]
"""Picoseconds before each message: fixed, or a function of (source, destination, bytes)."""


def delay_of(delay_ps: Delay, src: int, dst: int, size_bytes: int) -> int:
    return delay_ps if isinstance(delay_ps, int) else delay_ps(src, dst, size_bytes)


def split(total: int, parts: int) -> list[int]:
    """Parts that differ by at most one, the larger first."""
    each, spare = divmod(total, parts)
    return [each + 1] * spare + [each] * (parts - spare)


def count_pieces(size_bytes: int, most_bytes: int | None) -> int:
    return max(1, -(-size_bytes // most_bytes)) if most_bytes else 1


def cut(size_bytes: int, chunk_bytes: int | None) -> Runs:
    """Equal messages of about `chunk_bytes` at most. The last takes the remainder, so that the rest are one run."""
    count = count_pieces(size_bytes, chunk_bytes)
    each, spare = divmod(size_bytes, count)
    return join([(count - 1, each), (1, each + spare)])


def join(runs: Iterable[tuple[int, int]]) -> Runs:
    """The same messages in the fewest runs."""
    joined: Runs = []
    for count, size_bytes in runs:
        if joined and joined[-1][1] == size_bytes:
            joined[-1] = (joined[-1][0] + count, size_bytes)
        elif count:
            joined.append((count, size_bytes))
    return joined


def check_size(op: str, members: int, streams: int, messages: int) -> None:
    for count, limit, what in ((streams, MAX_STREAMS, "queue pairs"), (messages, MAX_MESSAGES, "messages")):
        if count > limit:
            raise InputError(
                f"one {op} among {members:,} GPUs needs {count:,} {what}, above the limit of {limit:,}; "
                "use a smaller group or `size`, fewer `channels` or another `algorithm`"
            )


def all_pairs(members: int) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Return the sources and destinations of an all-to-all.

    Each member starts with its successor, so that they do not all turn to one destination at once.
    """
    src = np.repeat(np.arange(members), members - 1)
    return src, (src + np.tile(np.arange(1, members), members)) % members
