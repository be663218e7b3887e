"""What DeepEP's first version sends to take tokens to their experts (dispatch) and to bring them back (combine).

visits = Gate(experts, top_k).draw(tokens_of_each_gpu, random)
patterns, launch_ps = DeepEp("normal", hidden).plan(visits, communicator.groups, site)["dispatch"]
program.operate(communicator, patterns, compute_ps=launch_ps)
"""

from collections import defaultdict
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from falconsim.errors import InputError
from falconsim.scenario.dispatch import Mode
from falconsim.tree.pattern import NEED, RUN, STREAM, Pattern, Stream
from falconsim.tree.tree import MAX_MESSAGES
from falconsim.units import US
from falconsim.workloads.collectives.layout import Layout
from falconsim.workloads.collectives.nccl import Planned
from falconsim.workloads.collectives.pieces import Runs, all_pairs, split
from falconsim.workloads.collectives.tuning import wire_ps
from falconsim.workloads.dispatch.gate import Visits
from falconsim.workloads.servers import Site

OPS = ("dispatch", "combine")
MAX_MEMBERS = 1024
MAX_QUEUE_PAIRS = 2**22
CHANNELS = 10  # The normal kernels take 20 SMs, and each two of them drive one queue pair to each peer.
SCALED_VALUES = 128  # So many FP8 values share one 4-byte scale.
NOTIFY_PS = 50 * US

# docs/experts.md says which measurements these were fitted on.
LAUNCH_PS = {"normal": 28 * US, "low-latency": 13 * US}
POST_PS = 5 * US
"""From a GPU's request to its NIC until the first packet leaves."""
ROUND_TOKENS = 256
"""Of a GPU's batch, that the normal kernels move in one step of their pipeline."""
NVLINK_SHARE = 0.8
"""Of NVLink's rate, that the normal kernels sustain."""
FORWARD_RATE_BPS = {"dispatch": 8 * 225 * 10**9, "combine": 8 * 185 * 10**9}
"""The most that they move over NVLink when they also serve the NIC. Combining is slower, since it adds."""


class _Planned(NamedTuple):
    """One operation on one group."""

    pattern: Pattern
    launch_ps: int


@dataclass(frozen=True)
class DeepEp:
    mode: Mode
    hidden: int
    fp8: bool = True
    """Whether tokens go out in FP8. They always come back in BF16."""
    channels: int | None = None
    notifies: bool = True
    """Whether to count the time in which the normal kernels of several servers first agree on sizes."""

    def plan(self, visits: Visits, groups: ArrayLike, site: Site) -> dict[str, Planned]:
        """The dispatch and the combine of each row of GPUs, whose members all route their tokens as in `visits`."""
        rows = np.atleast_2d(np.asarray(groups))
        layouts = [Layout.of(row, site, with_leaves=True) for row in rows.tolist()]
        for layout in set(layouts):
            self.check_size(layout, visits.hosted, max(visits.tokens))
        memory_rate_bps = min(site.server_of[gpu].gpu.memory_rate_bps for gpu in rows.ravel().tolist())
        planned = {}
        for op in OPS:
            found = {layout: self._plan(op, visits, layout, memory_rate_bps) for layout in set(layouts)}
            patterns = [found[layout].pattern for layout in layouts]
            launch_ps = max(each.launch_ps for each in found.values())
            planned[op] = Planned(patterns if len(found) > 1 else patterns[0], launch_ps)
        return planned

    def check_size(self, layout: Layout, hosted: int, tokens: int) -> None:
        """Refuse too large a dispatch before it is planned. Each member has `hosted` experts and so many tokens."""
        members = layout.members
        local_pairs = sum(len(island) * (len(island) - 1) for island in layout.islands)
        if self.mode == "low-latency":
            queue_pairs = local_pairs + (members * (members - 1) - local_pairs) * hosted
            messages = queue_pairs
            keys = "`experts`"
        else:
            queue_pairs = local_pairs + self._count_forwarding(layout)
            messages = queue_pairs * -(-tokens // ROUND_TOKENS)
            keys = "`channels` or tokens"
        for count, limit, what in (queue_pairs, MAX_QUEUE_PAIRS, "queue pairs"), (messages, MAX_MESSAGES, "messages"):
            if count > limit:
                raise InputError(
                    f"a dispatch among {members:,} GPUs needs {count:,} {what}, above the limit of {limit:,}; "
                    f"use fewer GPUs, or fewer {keys}"
                )

    def _count_forwarding(self, layout: Layout) -> int:
        """Return the queue pairs from sources to their forwarders on other servers."""
        total = 0
        for island in layout.islands:
            for place, src in enumerate(island):
                forwarders = [other[place % len(other)] for other in layout.islands if other is not island]
                total += sum(_channels(self.channels, layout, src, dst) for dst in forwarders)
        return total

    def token_bytes(self, op: str, top_k: int) -> int:
        """Of one copy of a token on the wire."""
        in_fp8 = self.fp8 and op == "dispatch"
        value_bytes = self.hidden + 4 * -(-self.hidden // SCALED_VALUES) if in_fp8 else 2 * self.hidden
        if self.mode == "low-latency":
            return value_bytes + 16 * (op == "dispatch")
        # Its source and its experts' weights go with it, and on the way out their numbers too.
        size_bytes = value_bytes + 8 + top_k * (8 if op == "dispatch" else 4)
        return size_bytes + -size_bytes % 16

    def _plan(self, op: str, visits: Visits, layout: Layout, memory_rate_bps: int) -> _Planned:
        top_k = visits.experts.shape[1]
        token_bytes, launch_ps = self.token_bytes(op, top_k), LAUNCH_PS[self.mode]
        size_bytes = max(visits.tokens) * token_bytes
        if self.mode == "normal":
            streams = _Forwarding(op, visits, layout, token_bytes, self.channels).streams()
            launch_ps += NOTIFY_PS if self.notifies and not layout.local else 0
            return _Planned(Pattern.of(op, size_bytes, layout.members, streams), launch_ps)
        # An expert's GPU reads and writes each token once more, between its own buffer and the one that peers see.
        copy_ps = wire_ps(2 * token_bytes * int(visits.to_experts.sum(axis=0).max()), memory_rate_bps)
        return _Planned(
            _direct(op, size_bytes, visits.to_each_expert * token_bytes, layout), launch_ps + round(copy_ps)
        )


def _direct(op: str, size_bytes: int, expert_bytes: NDArray[np.int64], layout: Layout) -> Pattern:
    """Return what the low-latency kernels send. Over the network, each of a host's experts has its own queue pair."""
    members, hosted = layout.members, expert_bytes.shape[2]
    src, dst = all_pairs(members)
    sizes_bytes = expert_bytes[src, dst] if op == "dispatch" else expert_bytes[dst, src]
    is_remote = layout.island_numbers[src] != layout.island_numbers[dst]
    sizes_bytes[~is_remote, 0] = sizes_bytes[~is_remote].sum(axis=1)
    pair, expert = np.nonzero(is_remote[:, None] | (np.arange(hosted) == 0))
    streams, runs = np.zeros(len(pair), STREAM), np.ones(len(pair), RUN)
    streams["src"], streams["dst"], streams["channel"] = src[pair], dst[pair], expert
    streams["delay_ps"] = POST_PS * is_remote[pair]
    runs["stream"], runs["bytes"] = np.arange(len(pair)), sizes_bytes[pair, expert]
    return Pattern(op, size_bytes, members, streams, runs, np.empty(0, NEED))


def _channels(given: int | None, layout: Layout, src: int, dst: int) -> int:
    """Return the queue pairs to a forwarder. Those within a leaf would share one path, so one carries them all."""
    return given or (1 if layout.leaves[src] == layout.leaves[dst] else CHANNELS)


def check_members(members: int) -> None:
    if members > MAX_MEMBERS:
        raise InputError(f"a dispatch among {members:,} GPUs is above the limit of {MAX_MEMBERS:,}; use fewer")


def kernel_rate_bps(op: str, layout: Layout) -> float:
    """At which one GPU's normal kernel moves tokens over NVLink."""
    rate_bps = NVLINK_SHARE * layout.nvlink_rate_bps
    return rate_bps if layout.local else min(rate_bps, FORWARD_RATE_BPS[op])


class _Forwarding:
    """The normal kernels. A token crosses the network once for each server, to the GPU on its own rail.

    That GPU forwards it over NVLink to each GPU with one of its experts. The combine takes the same links backward,
    and the forwarder adds up what its server returns. Each stream sends one message in each round.
    """

    def __init__(self, op: str, visits: Visits, layout: Layout, token_bytes: int, channels: int | None) -> None:
        self._op, self._layout, self._channels = op, layout, channels
        self._rounds = max(1, -(-max(visits.tokens) // ROUND_TOKENS))
        members, island = np.arange(layout.members), layout.island_numbers
        rail = [layout.islands[number].index(member) for member, number in enumerate(island.tolist())]
        self._forwarders = np.array([[own[place % len(own)] for own in layout.islands] for place in rail])
        """For each (source, server)."""
        self._network_bytes = visits.to_places(island) * token_bytes
        """For each (source, server)."""
        self._nvlink_bytes = np.zeros((layout.members, layout.members), np.int64)
        """For each (forwarder, host)."""
        np.add.at(self._nvlink_bytes, (self._forwarders[:, island], members), visits.to_places(members) * token_bytes)
        np.fill_diagonal(self._nvlink_bytes, 0)

    def streams(self) -> list[Stream]:
        streams, credits = self._credits()
        network = self._network()
        nvlink = [
            Stream(*ends, self._runs(int(self._nvlink_bytes[ends])), [(credits[end], 0) for end in ends])
            for own in self._layout.islands
            for place, forwarder in enumerate(own)
            for ends in [(forwarder, host) for host in own[place + 1 :] + own[:place]]
        ]
        first, second = (network, nvlink) if self._op == "dispatch" else (_reversed(nvlink), _reversed(network))
        arriving = defaultdict(list)
        for number, stream in enumerate(first, len(streams)):
            arriving[stream.dst].append((number, 0))
        return streams + first + [stream._replace(needs=[*stream.needs, *arriving[stream.src]]) for stream in second]

    def _network(self) -> list[Stream]:
        """From sources to forwarders."""
        layout, streams = self._layout, []
        for src, forwarders in enumerate(self._forwarders.tolist()):
            for shift in range(1, len(forwarders)):
                server = (layout.island_of[src] + shift) % len(forwarders)
                dst = forwarders[server]
                channels = _channels(self._channels, layout, src, dst)
                streams += [
                    Stream(src, dst, self._runs(share), (), channel, POST_PS)
                    for channel, share in enumerate(split(int(self._network_bytes[src, server]), channels))
                ]
        return streams

    def _credits(self) -> tuple[list[Stream], dict[int, int]]:
        """Streams of bare headers that hold NVLink to the kernels' rate, and the number of each member's.

        A member gives a credit each time that its kernel could have copied a round's tokens.
        """
        busy_bytes = np.maximum(self._nvlink_bytes.sum(axis=0), self._nvlink_bytes.sum(axis=1)).tolist()
        rate_bps = kernel_rate_bps(self._op, self._layout)
        streams: list[Stream] = []
        for own in self._layout.islands:
            for member, neighbour in zip(own, own[1:] + own[:1], strict=True) if len(own) > 1 else ():
                round_ps = round(wire_ps(busy_bytes[member] / self._rounds, rate_bps))
                streams.append(Stream(member, neighbour, [(self._rounds, 0)], [(len(streams), 1)], 0, round_ps))
        return streams, {stream.src: number for number, stream in enumerate(streams)}

    def _runs(self, size_bytes: int) -> Runs:
        each, spare = divmod(size_bytes, self._rounds)
        return [(self._rounds - 1, each), (1, each + spare)]


def _reversed(streams: list[Stream]) -> list[Stream]:
    return [stream._replace(src=stream.dst, dst=stream.src) for stream in streams]
