"""Swift (Kumar et al., SIGCOMM 2020): AIMD on a window, against a target round trip.

Hosts take no time here, so the paper's second window, for delay at the endpoints, would never bind.
"""

import math
from typing import Self

from pydantic import Field, model_validator

from falconsim.kernels.congestion.api import NEVER, Ack, Instant, Record, Sender, Traits, compiled
from falconsim.units import NS, SECOND, US, Count, Section, Time

TRAITS = Traits(data_option_bytes=8, retimed=True, acks_pausable=False, reads_marks=False, shifts=True)


class Parameters(Section):
    base_target_ps: Time | None = Field(None, ge=NS, description="Fixed part of the target; the base round trip.")
    hop_target_ps: Time = Field(US, le=SECOND, description="Added to the target for each switch on the path.")
    scaling_range: float = Field(5, ge=0, le=1000, description="Most that a small window adds, in base targets.")
    scaling_min_window: float = Field(0.1, ge=1e-6, description="The window, in packets, that adds all of that.")
    scaling_max_window: float = Field(100, gt=0, description="The window that adds nothing.")
    additive_increase: float = Field(1, gt=0, le=10**6, description="Packets a round trip, below the target.")
    beta: float = Field(0.8, ge=0, le=1, description="Strength of a decrease.")
    max_decrease: float = Field(0.5, ge=0, lt=1, description="Largest share of the window lost in a round trip.")
    min_window: float = Field(0.001, ge=1e-6, le=10**6, description="In packets. Below 1, packets are paced.")
    reset_timeouts: Count = Field(5, lt=2**32, description="Timeouts in a row that set the window to its minimum.")

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.scaling_min_window * 1.001 > self.scaling_max_window:
            raise ValueError("scaling_max_window must be above scaling_min_window")
        return self


class State(Record):
    window: float  # in packets
    max_window: float
    fixed_target_ps: float
    range_ps: float
    slope_ps: float  # of the target against 1 / sqrt(window)
    offset_ps: float
    rtt_ps: int
    decreased_ps: Instant
    timeouts: int


@compiled
def _apply(flow: Sender, state: State, parameters: Parameters) -> None:
    state.window = max(min(state.window, state.max_window), parameters.min_window)
    flow.window_bytes, flow.rate_bps = int(state.window * flow.payload_bytes), flow.line_rate_bps
    if state.window < 1:
        flow.rate_bps = int(state.window * flow.payload_bytes * 8.0 * SECOND / state.rtt_ps)


def start(flow: Sender, state: State, parameters: Parameters) -> None:
    base_ps = parameters.base_target_ps or flow.base_rtt_ps
    state.fixed_target_ps = base_ps + flow.switches * parameters.hop_target_ps
    state.range_ps = parameters.scaling_range * base_ps
    high, low = 1 / math.sqrt(parameters.scaling_min_window), 1 / math.sqrt(parameters.scaling_max_window)
    state.slope_ps = state.range_ps / (high - low)
    state.offset_ps = -state.slope_ps * low
    state.window = max(1.0, flow.bdp_bytes / flow.payload_bytes)
    # No larger window could stay within the target.
    state.max_window = max(state.window, state.fixed_target_ps / SECOND * flow.line_rate_bps / 8 / flow.payload_bytes)
    state.rtt_ps, state.decreased_ps = max(flow.base_rtt_ps, 1), NEVER
    _apply(flow, state, parameters)


@compiled
def _decrease(flow: Sender, state: State, parameters: Parameters, share: float) -> None:
    if state.decreased_ps == NEVER:
        state.window *= 1 - min(share, parameters.max_decrease)
        state.decreased_ps = flow.now_ps


@compiled
def _target_ps(state: State) -> float:
    """A small window suggests many flows, whose queue grows with the square root of their number."""
    scaled_ps = state.slope_ps / math.sqrt(state.window) + state.offset_ps
    return state.fixed_target_ps + min(max(0.0, scaled_ps), state.range_ps)


def on_ack(flow: Sender, state: State, parameters: Parameters, ack: Ack) -> None:
    state.rtt_ps = ack.rtt_ps or state.rtt_ps
    state.timeouts = state.timeouts + 1 if ack.timeout else 0
    if state.decreased_ps != NEVER and flow.now_ps - state.decreased_ps >= state.rtt_ps:
        state.decreased_ps = NEVER
    target_ps = _target_ps(state)
    if state.timeouts >= parameters.reset_timeouts:
        state.window = parameters.min_window
    elif ack.timeout or ack.nack or ack.trimmed:
        _decrease(flow, state, parameters, 1.0)
    elif ack.rtt_ps < target_ps:
        state.window += parameters.additive_increase * ack.new_bytes / flow.payload_bytes / max(state.window, 1.0)
    else:
        _decrease(flow, state, parameters, parameters.beta * (ack.rtt_ps - target_ps) / ack.rtt_ps)
    _apply(flow, state, parameters)
