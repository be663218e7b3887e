"""HPCC (Li et al., SIGCOMM 2019): set the rate from the load that switches stamp into packets."""

from pydantic import Field

from falconsim.kernels.congestion.api import (
    Ack,
    FloatPerHop,
    IntPerHop,
    PacketNumber,
    Record,
    Sender,
    Traits,
    compiled,
)
from falconsim.units import GBPS, SECOND, Index, Rate, Section

TRAITS = Traits(window="variable", data_option_bytes=42, ack_bytes=88, stamps=True, retimed=True, reads_marks=False)


class Parameters(Section):
    target_load: float = Field(0.95, gt=0, le=10, description="Share of the busiest link to aim for; the paper's eta.")
    additive_rounds: Index = Field(0, lt=2**32, description="Additive rounds before a multiplicative increase.")
    additive_increase_bps: Rate | None = Field(None, description="Added to each new rate; line rate / 2,500.")
    min_rate_bps: Rate = Field(GBPS, description="Floor of the rate.")
    fast_react: bool = Field(True, description="React to every acknowledgement, not only to one in a round trip.")
    per_hop: bool = Field(False, description="Keep a rate for each hop and use the lowest, not one for the path.")
    sample_feedback: bool = Field(False, description="Within a round trip, heed only hops that have a queue.")


class State(Record):
    mark: PacketNumber
    # Since the last stamp of each hop that was heeded:
    interval_ps: IntPerHop
    sent_bytes: IntPerHop
    queue_bytes: IntPerHop
    # Unless `per_hop`, the first of each stands for the whole path.
    load: FloatPerHop
    reference_bps: IntPerHop
    stage: IntPerHop


def start(flow: Sender, state: State, parameters: Parameters) -> None:
    for hop in range(len(state.load)):
        state.load[hop], state.reference_bps[hop] = 1, flow.line_rate_bps


@compiled
def _gather(state: State, ack: Ack, hop: int) -> bool:
    """False for a port's first stamp, which has nothing to be compared with."""
    if ack.hop_interval_ps[hop] == 0:
        state.interval_ps[hop], state.sent_bytes[hop], state.queue_bytes[hop] = 0, 0, ack.hop_queue_bytes[hop]
        return False
    state.interval_ps[hop] += ack.hop_interval_ps[hop]
    state.sent_bytes[hop] += ack.hop_sent_bytes[hop]
    return True


@compiled
def _measure(flow: Sender, state: State, ack: Ack, hop: int) -> tuple[float, int]:
    """The hop's load, and the time that it covers."""
    interval_ps, standing_bytes = state.interval_ps[hop], min(state.queue_bytes[hop], ack.hop_queue_bytes[hop])
    sent_bps = 8.0 * SECOND * state.sent_bytes[hop] / interval_ps
    queued_bps = standing_bytes / max(flow.bdp_bytes, 1) * flow.line_rate_bps
    state.interval_ps[hop], state.sent_bytes[hop], state.queue_bytes[hop] = 0, 0, ack.hop_queue_bytes[hop]
    return (sent_bps + queued_bps) / ack.hop_rate_bps[hop], interval_ps


@compiled
def _average(flow: Sender, state: State, slot: int, load: float, interval_ps: int) -> None:
    state.load[slot] += (load - state.load[slot]) * min(interval_ps / max(flow.base_rtt_ps, 1), 1.0)


@compiled
def _next_rate(flow: Sender, state: State, parameters: Parameters, slot: int, new_round: bool) -> int:
    excess = max(state.load[slot] / parameters.target_load, 1e-9)
    scales = excess >= 1 or state.stage[slot] >= parameters.additive_rounds
    step_bps = parameters.additive_increase_bps or flow.line_rate_bps // 2500
    wanted_bps = state.reference_bps[slot] / (excess if scales else 1.0) + step_bps
    rate_bps = int(min(max(wanted_bps, parameters.min_rate_bps), flow.line_rate_bps))
    if new_round:
        state.reference_bps[slot], state.stage[slot] = rate_bps, 0 if scales else state.stage[slot] + 1
    return rate_bps


def on_ack(flow: Sender, state: State, parameters: Parameters, ack: Ack) -> None:
    new_round = ack.acked_packets > state.mark
    heeded, lowest_bps, peak_load, peak_interval_ps = False, flow.line_rate_bps, 0.0, 0
    for hop in range(ack.hops):
        urgent = parameters.fast_react and (ack.hop_queue_bytes[hop] > 0 or not parameters.sample_feedback)
        if _gather(state, ack, hop) and (new_round or urgent):
            heeded = True
            load, interval_ps = _measure(flow, state, ack, hop)
            if parameters.per_hop:
                _average(flow, state, hop, load, interval_ps)
                lowest_bps = min(lowest_bps, _next_rate(flow, state, parameters, hop, new_round))
            elif load > peak_load:
                peak_load, peak_interval_ps = load, interval_ps
        else:
            lowest_bps = min(lowest_bps, state.reference_bps[hop])
    if heeded and parameters.per_hop:
        flow.rate_bps = lowest_bps
    elif heeded:
        _average(flow, state, 0, peak_load, peak_interval_ps)
        flow.rate_bps = _next_rate(flow, state, parameters, 0, new_round)
    if new_round:
        state.mark = max(state.mark, flow.next_packet)
