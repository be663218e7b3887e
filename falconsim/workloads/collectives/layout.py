"""Where the members of a group sit, and the rail-aligned rings through them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from falconsim.scenario.gpus import MAX_NVLS_HEADS, NVLS_SHARE, THREAD_BLOCK_RATE_BPS
from falconsim.workloads.servers import Site


class Nvls(NamedTuple):
    """The `nvls` keys of a GPU."""

    in_server: bool = False
    across_servers: bool = False
    share: float = NVLS_SHARE
    heads: int = MAX_NVLS_HEADS
    channels: int = 1


_NO_NVLS = Nvls()


@dataclass(frozen=True)
class Layout:
    """Names no GPU, so groups that are laid out alike are equal and share their patterns."""

    islands: tuple[tuple[int, ...], ...]
    """The members that NVLink joins, each island in rail order."""
    rails: tuple[int, ...]
    """Of each member, numbered by first use; all 0 where a server's GPUs share a leaf."""
    nvlink_rate_bps: int
    nic_rate_bps: int
    latency_scale: float
    network_latency_scale: float = 1.0
    network_ll128: bool = False
    tree_share: float = 1.0
    nvls: Nvls = _NO_NVLS
    leaves: tuple[int, ...] = ()
    """Of each member, numbered by first use. Left out unless they matter, since they make groups differ."""
    nic_share: float = 1.0
    """Of the NIC's own rate, that `nic_rate_bps` is."""
    thread_block_rate_bps: int = THREAD_BLOCK_RATE_BPS

    @classmethod
    def of(cls, gpus: Sequence[int], site: Site, *, with_leaves: bool = False) -> "Layout":
        """A group of unlike servers is tuned for its slowest parts."""
        servers = [site.server_of[gpu] for gpu in gpus]
        islands: dict[int, list[int]] = {}
        rails: dict[int, int] = {}
        rail_of = []
        for member, (gpu, server) in enumerate(zip(gpus, servers, strict=True)):
            islands.setdefault(server.gpus[0] if server.nvlink_rate_bps else gpu, []).append(member)
            rail_of.append(rails.setdefault(server.gpus.index(gpu) if server.railed else 0, len(rails)))
        leaves: dict[int, int] = {}
        placed = zip(gpus, servers, strict=True) if with_leaves else ()
        makes = [server.gpu for server in servers]
        nvls = {(g.nvls, g.nvls and g.nvls_tree, g.nvls_share, g.nvls_heads, g.nvls_channels) for g in makes}
        return cls(
            tuple(tuple(sorted(island, key=rail_of.__getitem__)) for island in islands.values()),
            tuple(rail_of),
            min(server.nvlink_rate_bps or server.gpu.nvlink_rate_bps for server in servers),
            # Without a NIC there is no route, which routing reports.
            min(server.nic_rate_bps or server.gpu.nvlink_rate_bps for server in servers),
            max(gpu.latency_scale for gpu in makes),
            max(gpu.network_latency_scale for gpu in makes),
            all(gpu.network_ll128 for gpu in makes),
            min(gpu.tree_share for gpu in makes),
            Nvls(*map(min, zip(*nvls, strict=True))),
            tuple(leaves.setdefault(server.leaves[server.gpus.index(gpu)], len(leaves)) for gpu, server in placed),
            min(gpu.nic_share for gpu in makes),
            min(gpu.thread_block_rate_bps for gpu in makes),
        )

    @property
    def members(self) -> int:
        return len(self.rails)

    @property
    def local(self) -> bool:
        return len(self.islands) == 1

    @property
    def spread(self) -> bool:
        """Whether no two members share NVLink."""
        return len(self.islands) == self.members

    @cached_property
    def nics(self) -> int:
        """How many each island can use at once."""
        return min(map(len, self.islands))

    @cached_property
    def island_of(self) -> dict[int, int]:
        return {member: number for number, island in enumerate(self.islands) for member in island}

    @cached_property
    def island_numbers(self) -> NDArray[np.int64]:
        """Of each member."""
        return np.array([self.island_of[member] for member in range(self.members)])

    @property
    def network_bps(self) -> float:
        """What a ring or a chain can send out of an island."""
        return math.inf if self.local else self.nics * self.nic_rate_bps

    @property
    def nvlink_bps(self) -> float:
        """What NVLink allows a ring or a chain, some of whose hops are on the network."""
        share = 1 if self.local else 1 - len(self.islands) / self.members
        return self.nvlink_rate_bps / share if share else math.inf

    def remote(self, src: int, dst: int) -> bool:
        return self.island_of[src] != self.island_of[dst]

    def ring_order(self, channel: int) -> list[int]:
        """A ring that leaves each island on the rail by which it enters the next.

        It enters and leaves by different GPUs, so it alternates between two rails, and uses a third to close an odd
        number of islands. Each channel is one rail further on, which loads all NICs equally.
        """
        if self.local:
            return list(self.islands[0])
        count = len(self.islands)
        rails = [channel + number % 2 for number in range(count)]
        rails[-1] += 2 * (count % 2)
        order: list[int] = []
        for number, island in enumerate(self.islands):
            entry, leave = (island[rails[at % count] % len(island)] for at in (number, number + 1))
            between = [member for member in island if member not in (entry, leave)]
            order += [entry, *between] if entry == leave else [entry, *between, leave]
        return order

    def relays(self) -> NDArray[np.int64]:
        """PXN: for each (source, destination), the member beside the source on the destination's rail, if any."""
        rails = np.array(self.rails)
        relays = np.repeat(np.arange(self.members), self.members).reshape(self.members, -1)
        for island in self.islands:
            on_rail = {self.rails[member]: member for member in island}
            for dst in set(range(self.members)) - set(island):
                if self.rails[dst] in on_rail:
                    relays[[src for src in island if rails[src] != rails[dst]], dst] = on_rail[self.rails[dst]]
        return relays
