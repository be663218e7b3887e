from fabrics import LINE_BPS, Bottleneck
from hooks import Hooks

from falconsim.kernels.layout import NEVER
from falconsim.units import MBPS, MS, NS, US


def test_late_flows_reach_fair_shares_with_a_queue_below_kmax_and_no_pause():
    link = Bottleneck("dcqcn", [0, "200us", "400us", "600us"], 30 * MS)
    assert link.fairness > 0.97
    assert link.load > 0.95
    assert link.queue_bytes < 2 * 2**20
    assert link.result.summary["pauses"] == 0


def test_defaults_cut_and_recover_as_the_launchers_values_do():
    hooks, rates = Hooks("dcqcn", byte_counter=0), []
    for _ in range(2):
        hooks.ack(marked=True)
        hooks.wait(4 * US + NS)
        rates.append(hooks.flow.rate_bps)
        hooks.wait(300 * US)
        rates.append(hooks.flow.rate_bps)
    assert abs(rates[0] / LINE_BPS - (1 - (255 / 256) ** 4 / 2)) < 1e-6
    assert rates[1] == (rates[0] + LINE_BPS + 1) // 2
    assert hooks.state.target_bps == rates[1]
    hooks.wait(600 * US)
    assert hooks.state.target_bps == rates[1] + 20 * MBPS + 200 * MBPS


def test_state_comes_to_rest():
    hooks = Hooks("dcqcn")
    hooks.ack(marked=True)
    hooks.wait(20 * MS)
    assert (hooks.flow.rate_bps, hooks.flow.timer_ps) == (LINE_BPS, NEVER)


def test_the_byte_counter_raises_the_rate_as_the_timer_does():
    hooks = Hooks("dcqcn", byte_counter="1MB", clamp_target=True)
    for _ in range(2):
        hooks.ack(marked=True)
        hooks.wait(4 * US + NS)
    rate_bps, target_bps = hooks.flow.rate_bps, hooks.state.target_bps
    hooks.ack(new_bytes=999_999)
    assert hooks.flow.rate_bps == rate_bps
    hooks.ack(new_bytes=1)
    assert hooks.flow.rate_bps == (rate_bps + target_bps + 1) // 2
    hooks.ack(new_bytes=1_000_000)
    hooks.wait(900 * US)
    assert hooks.state.target_bps == target_bps + 20 * MBPS + 3 * 200 * MBPS


def test_with_no_decrease_period_each_notice_cuts_at_once():
    hooks = Hooks("dcqcn", decrease_period=0)
    for share in 2, 4:
        hooks.ack(marked=True)
        assert (hooks.flow.rate_bps, hooks.state.target_bps) == (LINE_BPS // share, 2 * LINE_BPS // share)
