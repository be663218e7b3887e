"""How many channels NCCL 2.27 connects over the network, and how much each may have in flight.

The counts are those that its search finds for servers with a PCIe switch and a NIC for each GPU.
"""

from dataclasses import replace

import numpy as np

from falconsim.tree.pattern import Pattern
from falconsim.units import GBPS, KIB
from falconsim.workloads.collectives.layout import Layout

MAX_CHANNELS = 64
SLOTS = 8
"""Of a connection. The sender fills one only after the receiver has freed it."""
SEND_SLOT_BYTES = 128 * KIB
LEAST_CHANNEL_BYTES = 32 * KIB
_SEARCHED_CHANNELS = 16


def collective_channels(layout: Layout, nics: int) -> int:
    """Return the channels of a collective that leaves each server by so many NICs."""
    nic_bps = layout.nic_rate_bps / layout.nic_share
    most = 2 if nic_bps < 300 * GBPS else 4 if nic_bps < 600 * GBPS else 8
    each = min(most, max(_SEARCHED_CHANNELS // nics, most // 2, 2))
    return min(MAX_CHANNELS, each * nics)


def send_channels(ranks: int, channels: int) -> int:
    """Return the channels to one peer, in a communicator of so many ranks and channels."""
    return 2 if ranks <= 2 * (1 << (channels - 1).bit_length()) else 1


def with_windows(pattern: Pattern, layout: Layout, buffer_bytes: int) -> Pattern:
    """Limit each stream that crosses the network to its connection's buffer. A small message takes a whole slot."""
    streams, island = pattern.streams.copy(), layout.island_numbers
    slot_bytes = np.full(len(streams), LEAST_CHANNEL_BYTES)
    np.maximum.at(slot_bytes, pattern.runs["stream"], np.minimum(pattern.runs["bytes"], buffer_bytes))
    is_remote = island[streams["src"]] != island[streams["dst"]]
    streams["window_bytes"] = is_remote * np.minimum(SLOTS * slot_bytes, buffer_bytes)
    return replace(pattern, streams=streams)
