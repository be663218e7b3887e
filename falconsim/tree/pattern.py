"""The messages of one operation, among members 0..n-1, without naming GPUs."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from falconsim.kernels.ragged import offsets
from falconsim.tree.merging import Merging

STREAM = np.dtype([("src", "i4"), ("dst", "i4"), ("channel", "i4"), ("delay_ps", "i8"), ("window_bytes", "i8")])
RUN = np.dtype([("stream", "i4"), ("count", "i8"), ("bytes", "i8")])
NEED = np.dtype([("stream", "i4"), ("upstream", "i4"), ("lag", "i8")])

WHOLE = -(2**40)
"""The lag that waits for all of the upstream's messages."""

_NO_NEEDS = np.empty(0, NEED)


class Stream(NamedTuple):
    """Messages that one queue pair sends in order, on the connection (src, dst, channel).

    Message k starts `delay_ps` after message k - lag of every upstream has arrived. Numbers below 0 wait for the
    operation's start, and numbers past the upstream's end wait for its last message. So a ring is one stream for
    each member with lag 1, a pipelined chain has lag 0, and a stream that needs itself with lag d keeps at most d
    messages in flight. A message of 0 bytes is a bare header.
    """

    src: int
    dst: int
    runs: Sequence[tuple[int, int]]
    """(count, bytes of each), in sending order. Long runs of equal messages are what fast-forward skips."""
    needs: Sequence[tuple[int, int]] = ()
    """(index of the upstream in the pattern, lag)."""
    channel: int = 0
    delay_ps: int = 0
    window_bytes: int = 0
    """The most that it may have unacknowledged, or 0 for no limit."""


@dataclass(frozen=True, eq=False)
class Pattern:
    """Streams as arrays. `runs` and `needs` are sorted by stream, and every stream has a message."""

    kind: str
    """For people: "all-reduce", "send", ..."""
    size_bytes: int
    """For people: the whole buffer, as nccl-tests counts it."""
    members: int
    streams: NDArray[np.void]
    runs: NDArray[np.void]
    needs: NDArray[np.void]
    merging: Merging | None = None
    routed: bool = False
    """Whether its channels were chosen for the links that they take, which striping would undo."""

    @classmethod
    def of(
        cls, kind: str, size_bytes: int, members: int, streams: Iterable[Stream], merging: Merging | None = None
    ) -> "Pattern":
        listed = list(streams)
        heads = [(s.src, s.dst, s.channel, s.delay_ps, s.window_bytes) for s in listed]
        runs = [(i, count, size) for i, s in enumerate(listed) for count, size in s.runs if count]
        needs = [(i, upstream, lag) for i, s in enumerate(listed) for upstream, lag in s.needs]
        return cls(
            kind, size_bytes, members, np.array(heads, STREAM), np.array(runs, RUN), np.array(needs, NEED), merging
        )

    @classmethod
    def send(cls, size_bytes: int, channel: int = 0, delay_ps: int = 0) -> "Pattern":
        """One message from member 0 to member 1."""
        return cls(
            "send", size_bytes, 2, _one_stream(channel, delay_ps), np.array([(0, 1, size_bytes)], RUN), _NO_NEEDS
        )

    @cached_property
    def content(self) -> tuple[object, ...]:
        """Equal for equal patterns, which the tree stores once."""
        return (
            self.kind,
            self.size_bytes,
            self.members,
            self.merging,
            self.routed,
            self.streams.tobytes(),
            self.runs.tobytes(),
            self.needs.tobytes(),
        )

    @property
    def ends(self) -> int:
        """Its members and merge units."""
        return self.members + (len(self.merging.units) if self.merging else 0)

    @property
    def meets_a_unit(self) -> NDArray[np.bool_]:
        """For each stream, whether one of its ends is a merge unit."""
        return np.maximum(self.streams["src"], self.streams["dst"]) >= self.members

    @cached_property
    def messages(self) -> int:
        return sum(self.runs["count"].tolist())

    @property
    def message_streams(self) -> NDArray[np.int32]:
        """Messages are numbered stream by stream."""
        return np.repeat(self.runs["stream"], self.runs["count"])

    @property
    def message_bytes(self) -> NDArray[np.int64]:
        return np.repeat(self.runs["bytes"], self.runs["count"])

    def starts_ps(self, ends_ps: NDArray[np.int64]) -> NDArray[np.int64]:
        """When each message started, given when each arrived. Both count from the operation's start; -1 is never."""
        first = offsets(np.bincount(self.message_streams, minlength=len(self.streams)))
        ready_ps, blocked = np.zeros_like(ends_ps), np.zeros(len(ends_ps), bool)
        for stream, upstream, lag in self.needs.tolist():
            own = slice(min(first[stream] + max(lag, 0), first[stream + 1]), first[stream + 1])
            needed = np.arange(own.start, own.stop) - first[stream] - lag + first[upstream]
            arrivals_ps = ends_ps[np.minimum(needed, first[upstream + 1] - 1)]
            ready_ps[own] = np.maximum(ready_ps[own], arrivals_ps)
            blocked[own] |= arrivals_ps < 0
        return np.where(blocked, -1, ready_ps + self.streams["delay_ps"][self.message_streams])


@lru_cache(maxsize=1024)
def _one_stream(channel: int, delay_ps: int) -> NDArray[np.void]:
    """Shared, since a job of flows has a pattern for each of its many sizes."""
    return np.array([(0, 1, channel, delay_ps, 0)], STREAM)
