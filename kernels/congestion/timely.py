"""TIMELY (Mittal et al., SIGCOMM 2015): follow the gradient of the round-trip time, once a round trip."""

from typing import Self

from pydantic import Field, model_validator

from falconsim.kernels.congestion.api import Ack, PacketNumber, Record, Sender, Traits, compiled
from falconsim.units import GBPS, NS, US, Index, Rate, Section, Time

TRAITS = Traits(window="none", data_option_bytes=8, acks_pausable=False, reads_marks=False, shifts=True)


class Parameters(Section):
    gain: float = Field(0.875, gt=0, le=1, description="Weight of the latest change of the round trip.")
    beta: float = Field(0.8, ge=0, le=1, description="Strength of a decrease.")
    low_rtt_ps: Time = Field(50 * US, description="Below this the rate always rises.")
    high_rtt_ps: Time = Field(500 * US, description="Above this it always falls.")
    min_rtt_ps: Time = Field(20 * US, ge=NS, description="The change of the round trip that is a gradient of 1.")
    additive_increase_bps: Rate | None = Field(None, description="An increase; line rate / 1,000.")
    hyper_increase_bps: Rate | None = Field(None, description="An increase late in a series; line rate / 200.")
    additive_rounds: Index = Field(5, lt=2**32, description="Increases in a row before they become hyper.")
    min_rate_bps: Rate = Field(GBPS, description="Floor of the rate.")

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.low_rtt_ps > self.high_rtt_ps:
            raise ValueError("low_rtt is above high_rtt")
        return self


class State(Record):
    mark: PacketNumber
    rtt_ps: int
    trend_ps: int  # whole, so that it reaches zero
    increases: int


@compiled
def _adjust(flow: Sender, state: State, parameters: Parameters, rtt_ps: int) -> None:
    state.trend_ps = int((1 - parameters.gain) * state.trend_ps + parameters.gain * (rtt_ps - state.rtt_ps))
    too_long = rtt_ps > parameters.high_rtt_ps
    if too_long or (rtt_ps >= parameters.low_rtt_ps and state.trend_ps > 0):
        excess = 1 - parameters.high_rtt_ps / rtt_ps if too_long else state.trend_ps / parameters.min_rtt_ps
        flow.rate_bps = max(parameters.min_rate_bps, int(flow.rate_bps * max(0.0, 1 - parameters.beta * excess)))
        state.increases = 0
    elif state.increases < parameters.additive_rounds:
        flow.rate_bps += parameters.additive_increase_bps or flow.line_rate_bps // 1000
        state.increases += 1
    else:
        flow.rate_bps += parameters.hyper_increase_bps or flow.line_rate_bps // 200


def on_ack(flow: Sender, state: State, parameters: Parameters, ack: Ack) -> None:
    if ack.timeout or ack.acked_packets <= state.mark:
        return
    if state.rtt_ps:
        _adjust(flow, state, parameters, ack.rtt_ps)
    if flow.next_packet > state.mark:
        state.mark, state.rtt_ps = flow.next_packet, ack.rtt_ps
