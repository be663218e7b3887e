"""DCQCN (Zhu et al., SIGCOMM 2015). By default it cuts on a timer, as NICs do, and not at each notice.

The state comes to rest, so that a quiet flow can be fast-forwarded and its repeats reused: alpha is in fixed point and
reaches zero, the rate reaches its target, and a timer that would change nothing is parked.
"""

from pydantic import Field

from falconsim.kernels.congestion.api import NEVER, Ack, Instant, Record, Sender, Traits, compiled
from falconsim.units import GBPS, MIB, NS, US, Bytes, Index, Rate, Section, Time

TRAITS = Traits(window="none", acks_pausable=False, each_ack=False, wake_gap_ps=100 * US, shifts=True, marks_only=True)
ALPHA_ONE = 2**24


class Parameters(Section):
    notice_gap_ps: Time = Field(4 * US, description="The least time between two notices of marks for one flow.")
    gain: float = Field(1 / 256, ge=0, le=1, description="Weight of the latest period in alpha.")
    alpha_period_ps: Time = Field(US, ge=NS, description="Between updates of alpha.")
    decrease_period_ps: Time = Field(4 * US, description="Between cuts; 0 cuts at each notice, as in the paper.")
    increase_period_ps: Time = Field(300 * US, ge=NS, description="Between increases of the rate by time.")
    byte_counter_bytes: Bytes = Field(2 * MIB, description="Between increases of the rate by volume; 0 for none.")
    recovery_steps: Index = Field(1, lt=2**32, description="Increases toward the old target before the target grows.")
    additive_increase_bps: Rate | None = Field(None, description="First growth of the target; line rate / 5,000.")
    hyper_increase_bps: Rate | None = Field(None, description="Later growth of the target; line rate / 500.")
    min_rate_bps: Rate = Field(GBPS, description="Floor of the rate.")
    clamp_target: bool = Field(False, description="Every timed cut lowers the target, not only the first of a series.")


class State(Record):
    target_bps: int
    alpha: int
    timer_steps: int
    byte_steps: int
    counted_bytes: int
    notice_for_alpha: int
    notice_for_cut: int
    alpha_ps: Instant
    decrease_ps: Instant
    increase_ps: Instant


def start(flow: Sender, state: State, parameters: Parameters) -> None:
    state.target_bps = flow.line_rate_bps
    state.alpha = ALPHA_ONE
    state.alpha_ps = state.decrease_ps = state.increase_ps = NEVER


@compiled
def _cut(flow: Sender, state: State, parameters: Parameters, lowers_target: bool) -> None:
    """Lower the rate by half of alpha, and begin to recover."""
    if lowers_target:
        state.target_bps = flow.rate_bps
    flow.rate_bps = max(parameters.min_rate_bps, int(flow.rate_bps * (1 - state.alpha / ALPHA_ONE / 2)))
    state.timer_steps = state.byte_steps = state.counted_bytes = 0
    state.increase_ps = flow.now_ps + parameters.increase_period_ps


@compiled
def _move_alpha(state: State, parameters: Parameters, noticed: int) -> None:
    """Move alpha toward 1 after a notice, and toward 0 otherwise."""
    state.alpha = int((1 - parameters.gain) * state.alpha + parameters.gain * ALPHA_ONE * noticed)


@compiled
def _raise_rate(flow: Sender, state: State, parameters: Parameters) -> None:
    """Go half way to the target, which grows after the steps of recovery, and then faster.

    The steps of both counters add up. Under the paper's rule, faster growth needs each of them to have ended recovery.
    """
    most = least = state.timer_steps + state.byte_steps
    if parameters.decrease_period_ps == 0:
        most, least = max(state.timer_steps, state.byte_steps), min(state.timer_steps, state.byte_steps)
    if least > parameters.recovery_steps:
        state.target_bps += parameters.hyper_increase_bps or flow.line_rate_bps // 500
    elif most >= parameters.recovery_steps:
        state.target_bps += parameters.additive_increase_bps or flow.line_rate_bps // 5000
    state.target_bps = min(state.target_bps, flow.line_rate_bps)
    flow.rate_bps = (flow.rate_bps + state.target_bps + 1) // 2


@compiled
def _rest_at_line_rate(flow: Sender, state: State) -> None:
    """Stop counting once there is nothing left to recover."""
    if flow.rate_bps == flow.line_rate_bps:
        state.timer_steps = state.byte_steps = state.counted_bytes = 0
        state.increase_ps = NEVER


@compiled
def _count_bytes(flow: Sender, state: State, parameters: Parameters, new_bytes: int) -> None:
    """Raise the rate each time that the byte counter fills."""
    state.counted_bytes += new_bytes
    while state.counted_bytes >= parameters.byte_counter_bytes:
        state.counted_bytes -= parameters.byte_counter_bytes
        _raise_rate(flow, state, parameters)
        state.byte_steps = min(state.byte_steps, parameters.recovery_steps) + 1
        _rest_at_line_rate(flow, state)


@compiled
def _take_notice(flow: Sender, state: State, parameters: Parameters) -> None:
    """Cut the rate at once, or note the mark for the timers."""
    if parameters.decrease_period_ps == 0:
        _cut(flow, state, parameters, True)
        _move_alpha(state, parameters, 1)
        state.alpha_ps = flow.now_ps + parameters.alpha_period_ps
        return
    state.notice_for_cut = 1
    if state.alpha_ps == NEVER:
        state.notice_for_alpha = state.alpha < ALPHA_ONE  # The very first notice leaves it clear.
        state.alpha_ps = flow.now_ps + parameters.alpha_period_ps
        state.decrease_ps = flow.now_ps + parameters.decrease_period_ps + NS
    else:
        state.notice_for_alpha = 1


def on_ack(flow: Sender, state: State, parameters: Parameters, ack: Ack) -> None:
    if parameters.byte_counter_bytes and state.increase_ps != NEVER:
        _count_bytes(flow, state, parameters, ack.new_bytes)
    if ack.marked:
        _take_notice(flow, state, parameters)
    flow.timer_ps = min(state.alpha_ps, state.decrease_ps, state.increase_ps)


@compiled
def _update_alpha(state: State, parameters: Parameters) -> None:
    """End one of alpha's periods."""
    _move_alpha(state, parameters, state.notice_for_alpha)
    state.notice_for_alpha = 0
    state.alpha_ps += parameters.alpha_period_ps
    if (state.alpha == 0 or parameters.gain == 0) and not state.notice_for_cut:
        state.alpha_ps = state.decrease_ps = NEVER


@compiled
def _decrease(flow: Sender, state: State, parameters: Parameters) -> None:
    """Cut the rate if a notice has come in this period."""
    state.decrease_ps += parameters.decrease_period_ps
    if state.notice_for_cut:
        state.notice_for_cut = 0
        has_risen = state.timer_steps + state.byte_steps > 0
        _cut(flow, state, parameters, has_risen or parameters.clamp_target)


@compiled
def _increase(flow: Sender, state: State, parameters: Parameters) -> None:
    """Raise the rate, since a period has passed without a cut."""
    _raise_rate(flow, state, parameters)
    state.timer_steps = min(state.timer_steps, parameters.recovery_steps) + 1
    state.increase_ps = flow.now_ps + parameters.increase_period_ps
    _rest_at_line_rate(flow, state)


def on_timer(flow: Sender, state: State, parameters: Parameters) -> None:
    if state.alpha_ps == flow.now_ps:
        _update_alpha(state, parameters)
    if state.decrease_ps == flow.now_ps:
        _decrease(flow, state, parameters)
    if state.increase_ps == flow.now_ps:
        _increase(flow, state, parameters)
    flow.timer_ps = min(state.alpha_ps, state.decrease_ps, state.increase_ps)
