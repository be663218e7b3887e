"""A switch port's marking levels and queue limit, which depend on its rate."""

import math
from typing import Any, NamedTuple

import numpy as np

from falconsim.errors import InputError
from falconsim.kernels.congestion.api import Traits
from falconsim.kernels.layout import NEVER
from falconsim.scenario.network import Network
from falconsim.units import GBPS, MIB, SECOND, US, show_rate

LEAST_BUFFER_BYTES = 32 * MIB
_SWITCH_MARKING = MIB, 2 * MIB, 0.05
"""As in SONiC's template for lossless queues, whatever the port's rate."""
_MARKING_SHARES = 0.2, 0.8
_LEAST_TIMEOUT_PS, _TIMEOUT_QUEUES = 15 * US, 6


class Levels(NamedTuple):
    """Under Ultra Ethernet, a port queues what it sends in the longest round trip, and marks at shares of that."""

    network: Network
    traits: Traits
    frame_bytes: int
    rtt_ps: int

    def fill(self, ports: Any, chosen: Any) -> None:
        """Set the levels in these rows of ports or of link states, by their rates."""
        for rate_bps in np.unique(ports["rate_bps"][chosen]).tolist():
            alike = chosen[ports["rate_bps"][chosen] == rate_bps]
            ports["kmin_bytes"][alike], ports["kmax_bytes"][alike], ports["pmax"][alike] = self._marking(rate_bps)
            ports["queue_limit_bytes"][alike] = self._queue_limit_bytes(rate_bps)

    def has_levels_for(self, rates_bps: Any) -> Any:
        """Return for each rate whether the scenario gives marking levels."""
        listed = [None] if isinstance(self.network.ecn, bool) else [entry.rate_bps for entry in self.network.ecn]
        return np.isin(rates_bps, [rate_bps or 0 for rate_bps in listed]) | (None in listed)

    def timeout_ps(self, rate_bps: int) -> int:
        """Return the retransmission timeout. By default it outlasts a full queue at every hop."""
        deepest_bytes = max([self.network.buffer_bytes or LEAST_BUFFER_BYTES, *self.network.buffers.values()])
        queue_bytes = min(self._queue_limit_bytes(rate_bps), deepest_bytes)
        return self.network.timeout_ps or _LEAST_TIMEOUT_PS + _TIMEOUT_QUEUES * queue_bytes * 8 * SECOND // rate_bps

    def _packets_in_flight(self, rate_bps: int) -> int:
        """Return what a port sends in the fabric's longest round trip."""
        return max(1, math.ceil(self.rtt_ps * rate_bps / (8 * SECOND * self.frame_bytes)))

    def _queue_limit_bytes(self, rate_bps: int) -> int:
        """Return the fixed limit of a port's queue, or NEVER."""
        if self.network.queue_limit_bytes is not None:
            return self.network.queue_limit_bytes
        return self._packets_in_flight(rate_bps) * self.frame_bytes if self.network.is_ultra_ethernet else NEVER

    def _marking(self, rate_bps: int) -> tuple[int, int, float]:
        """Return a port's two marking levels, and the chance of a mark at the upper one."""
        ecn, traits = self.network.ecn, self.traits
        if ecn is False:
            return NEVER, 0, 0
        if ecn is True and self.network.is_ultra_ethernet:
            low, high = (math.ceil(share * self._packets_in_flight(rate_bps)) for share in _MARKING_SHARES)
            return low * self.frame_bytes, high * self.frame_bytes, 1
        if ecn is True and traits.marking:
            low, high, pmax = traits.marking
            return low * rate_bps // GBPS, high * rate_bps // GBPS, pmax
        if ecn is True:
            return _SWITCH_MARKING
        listed = {entry.rate_bps: entry for entry in ecn}
        if not (entry := listed.get(rate_bps) or listed.get(None)):
            raise InputError(f"network.ecn has no levels for ports of {show_rate(rate_bps)}; add an entry")
        return entry.kmin_bytes, entry.kmax_bytes, entry.pmax
