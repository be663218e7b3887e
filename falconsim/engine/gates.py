"""The gates and sessions of patterns that merge, in packets, as the kernel reads them."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from falconsim.kernels.innetwork.merge import TO_EXTRA, TO_INPUTS
from falconsim.kernels.layout import EXTRA, INPUT, LOAD, REDUCTION, Need
from falconsim.kernels.ragged import offsets
from falconsim.tree.merging import Session
from falconsim.tree.pattern import Pattern


def pack_merging(
    patterns: Sequence[Pattern], first_stream: Any, streams: Any, runs: Any, payload_bytes: int
) -> dict[str, Any]:
    """Complete `streams` and `runs`, and return the tables of gates and taps."""
    listed = []
    for number, pattern in enumerate(patterns):
        if plan := pattern.merging:
            first = int(first_stream[number])
            own = streams[first : first + len(pattern.streams)]
            own["merging"] = True
            own["framing_bytes"] = pattern.meets_a_unit * round(payload_bytes * (1 / plan.payload_share - 1))
            for session in plan.sessions:
                _pack_session(session, own, runs, payload_bytes, plan.spread_ps)
            listed += [(first, stream, up, -(-ahead // payload_bytes)) for stream, up, ahead in plan.gates]
    if not listed:
        return {}
    firsts, stream, upstream, lag = np.array(listed).T
    for name, owner in (("gate", firsts + stream), ("tap", firsts + upstream)):
        bounds = offsets(np.bincount(owner, minlength=len(streams)))
        streams[f"first_{name}"], streams[f"end_{name}"] = bounds[:-1], bounds[1:]
    by_stream, by_upstream = (np.argsort(firsts + each, kind="stable") for each in (stream, upstream))
    return {"gates": Need.rows(len(lag), upstream=upstream, lag=lag)[by_stream], "taps": stream[by_upstream]}


def _pack_session(session: Session, streams: Any, runs: Any, payload_bytes: int, spread_ps: int) -> None:
    """Give the streams of one session their roles and their room in the merge table."""
    lead, count, loads = session
    own = streams[lead : lead + TO_INPUTS + count * (1 + loads)]
    packets = int(own["packets"][0])
    extra = own[TO_EXTRA:TO_INPUTS]
    inputs = own[TO_INPUTS:][:count]
    own["lead"], own["held"] = lead, True
    own["role"][0], own["inputs"][0] = LOAD if loads else REDUCTION, count
    own["entries"][0], own["tickets"][0] = packets, packets * count * loads
    inputs["role"], inputs["pace_ps"], extra["role"] = INPUT, max(1, spread_ps // packets), EXTRA
    # At worst all inputs but one miss. The kernel ends the stream when it knows how many did.
    _lengthen(extra, runs, packets * (count - 1) + 1, packets * (count - 1) * payload_bytes)
    if loads:  # A request for each packet, with nothing after its header.
        _lengthen(inputs, runs, packets, packets * payload_bytes)
        inputs["framing_bytes"] = -payload_bytes


def _lengthen(streams: Any, runs: Any, packets: int, size_bytes: int) -> None:
    """Make each of these streams one message of so many packets."""
    rows = streams["first_run"]
    streams["packets"] = runs["end_packet"][rows] = runs["packets_each"][rows] = packets
    runs["bytes_each"][rows] = size_bytes
