import pytest
from fabrics import BYTE_PS, fcts_ps, flows, incast, run_ultra, sampled, star

from falconsim.units import US

ALONE = {"receiver_credits": True, "congestion_control": "none"}
WIRE_PS_PER_MB = 1_064_000 * BYTE_PS


@pytest.mark.parametrize(("table", "load"), [({}, 0.99), ({"load": 0.5}, 0.5)])
def test_a_receiver_paces_its_senders_at_its_share_of_the_line_rate(table, load):
    result = run_ultra(star(5), incast(4, "10MB"), rccc=table, **ALONE)
    assert fcts_ps(result) == pytest.approx([40 * WIRE_PS_PER_MB / load] * 4, rel=0.015)


def test_only_the_first_credit_overloads_the_receiver_and_its_port_does_not_mark():
    watch = {"telemetry": {"ports": [["leaf0", "gpu0"]], "throughput": True}}
    result = run_ultra(star(9), incast(8, "2MB"), top=watch, **ALONE)
    assert 0 < sampled(result, "trims")["at_ps"].max() < 30 * US
    assert result.summary["ecn_marks"] == 0


def test_a_sender_spends_one_and_a_half_round_trips_of_credit_before_any_grant():
    bdp_bytes = (4 * US + 2 * (1064 + 64) * BYTE_PS) / BYTE_PS
    watch = {"stop_time": "100us"}
    cut = [{"at": 0, "link": ["leaf0", "gpu0"], "state": "down"}]
    result = run_ultra(star(2), incast(1, "1MB"), top=watch, link_events=cut, timeout="1ms", **ALONE)
    assert result.ports()["packets"].max() == -(-1.5 * bdp_bytes // 1064)


def test_flows_get_equal_shares_while_they_last():
    result = run_ultra(star(3), flows((1, 0, "5MB"), (2, 0, "15MB")), **ALONE)
    assert fcts_ps(result) == pytest.approx([10 * WIRE_PS_PER_MB, 20 * WIRE_PS_PER_MB], rel=0.03)


@pytest.mark.parametrize("control", ["none", "nscc", "dcqcn"])
def test_lost_grants_stop_no_flow(control):
    result = run_ultra(star(4), incast(3, "300kB"), loss_rate=0.05, receiver_credits=True, congestion_control=control)
    assert result.summary["bytes_delivered"] == 900_000
