"""Loss, recovery and acknowledgements."""

import pytest
from fabrics import ACK_BYTES, BYTE_PS, FRAME_BYTES, clos, fcts_ps, flows, incast, lone_fct_ps, outage, port, run, star

from falconsim import SimulationError
from falconsim.units import MS, US

both_recoveries = pytest.mark.parametrize("recovery", ["go-back-n", "selective"])


def losing_packet(number):
    sent_ps = number * FRAME_BYTES * BYTE_PS
    return outage(["gpu0", "leaf0"], sent_ps - 1, sent_ps + 1)


@both_recoveries
def test_loss_on_every_link_is_recovered_and_counted(recovery):
    result = run(
        clos(2, 2, 2),
        flows((0, 2, "10MB"), (1, 3, "10MB")),
        loss_rate=1e-3,
        recovery=recovery,
        ack_every=1,
        window="fixed",
    )
    summary, ports = result.summary, result.ports()
    assert summary["bytes_delivered"] == 20 * 10**6
    assert ports[ports["source"].isin(["gpu0", "gpu1"])]["packets"].sum() == 20_000 + summary["retransmissions"]
    frames = ports["packets"].sum() + (ports["bytes"].sum() - ports["packets"].sum() * FRAME_BYTES) / ACK_BYTES
    assert summary["drops"] == pytest.approx(frames * 1e-3, rel=0.25)
    if recovery == "selective":
        assert summary["retransmissions"] == pytest.approx(20_000 * 4e-3, rel=0.4)


def test_selective_recovery_resends_just_the_lost_packet():
    result = run(star(2), flows((0, 1, "1MB")), recovery="selective", link_events=losing_packet(10))
    assert (result.summary["drops"], result.summary["retransmissions"]) == (1, 1)
    assert fcts_ps(result) == [lone_fct_ps(1001, 1)]


def test_go_back_n_resends_a_round_trip():
    result = run(star(2), flows((0, 1, "1MB")), link_events=losing_packet(10))
    resent = 1 + -(-lone_fct_ps(1, 1) // (FRAME_BYTES * BYTE_PS))
    assert (result.summary["drops"], result.summary["retransmissions"]) == (1, resent)
    assert fcts_ps(result) == [lone_fct_ps(1000 + resent, 1)]


@both_recoveries
@pytest.mark.parametrize("lost", ["packet", "acknowledgement"])
def test_a_lost_ending_waits_for_the_timer(recovery, lost):
    answered_ps = (10 + 1) * FRAME_BYTES * BYTE_PS + 2 * US
    events = losing_packet(9) if lost == "packet" else outage(["gpu1", "leaf0"], answered_ps - 1, answered_ps + 1)
    result = run(star(2), flows((0, 1, "10kB")), recovery=recovery, link_events=events, ack_every=1)
    assert (result.summary["drops"], result.summary["retransmissions"]) == (1, 1)
    assert fcts_ps(result) == [lone_fct_ps(9, 1) + MS + lone_fct_ps(1, 1)]


@both_recoveries
def test_tail_drop_conserves_packets_and_keeps_to_the_limit(recovery):
    result = run(star(5), incast(4, "1MB"), pfc=False, queue_limit="50kB", recovery=recovery, timeout="50us")
    summary, last = result.summary, port(result, "leaf0", "gpu0")
    assert summary["bytes_delivered"] == 4 * 10**6
    assert summary["pauses"] == 0 < last["drops"]
    assert 4000 + summary["retransmissions"] == last["packets"] + last["drops"]
    assert 50_000 - FRAME_BYTES < last["peak_queue_bytes"] <= 50_000


def test_trimming_repairs_every_drop_without_a_timeout():
    lossy = {"pfc": False, "queue_limit": "50kB", "recovery": "selective", "window": "fixed"}
    result = run(star(9), incast(8, "500kB"), trimming=True, **lossy)
    assert result.summary["retransmissions"] == result.summary["drops"] > 0
    assert port(result, "leaf0", "gpu0")["packets"] == 4000
    headers_ps = result.summary["drops"] * 48 * BYTE_PS
    assert fcts_ps(result).max() == pytest.approx(lone_fct_ps(4000, 1) + headers_ps, rel=0.01)


def test_a_loss_found_by_selective_recovery_reaches_the_congestion_control():
    watch = {"telemetry": {"connections": "all", "interval": 0}}
    keys = {"congestion_control": "swift", "recovery": "selective", "loss_rate": 0.002}
    windows = run(star(2), flows((0, 1, "2MB")), top=watch, **keys).telemetry().query("quantity == 'window_bytes'")
    assert (windows["value"] / windows["value"].shift()).min() == pytest.approx(0.5, abs=0.01)


@pytest.mark.parametrize("packets", [1, 19, 20, 1001])
def test_thinned_acknowledgements_still_answer_the_last_packet(packets):
    result = run(star(2), flows((0, 1, 1000 * packets)), ack_every=20)
    assert port(result, "gpu1", "leaf0")["bytes"] == ACK_BYTES * -(-packets // 20)
    assert fcts_ps(result) == [lone_fct_ps(packets, 1)]


@pytest.mark.parametrize("algorithm", ["hpcc", "dctcp", "swift", "nscc"])
def test_a_window_smaller_than_the_thinning_draws_an_acknowledgement(algorithm):
    result = run(star(17), incast(16, "500kB"), ack_every=200, congestion_control=algorithm)
    assert result.summary["retransmissions"] == 0
    assert fcts_ps(result).max() < 1.5 * lone_fct_ps(8000, 1)


def test_a_failed_link_is_routed_around():
    topology, job = clos(2, 1, 2), flows((0, 1, "4MB"))
    used = "spine0" if port(run(topology, job), "leaf0", "spine0")["packets"] else "spine1"
    result = run(topology, job, link_events=[{"at": "100us", "link": [used, "leaf1"], "state": "down"}], convergence=0)
    assert port(result, "leaf0", used)["packets"] == pytest.approx(99 * US / (FRAME_BYTES * BYTE_PS), abs=1)
    assert lone_fct_ps(4000, 3) < fcts_ps(result)[0] < lone_fct_ps(4200, 3)


def test_a_slowed_link_sets_the_pace_until_it_returns():
    events = [{"at": 0, "link": ["leaf0", "gpu1"], "rate": "25Gbps"}, {"at": "200us", "link": ["leaf0", "gpu1"]}]
    result = run(star(2), flows((0, 1, "2MB")), congestion_control="none", link_events=events)
    assert fcts_ps(result)[0] == pytest.approx(lone_fct_ps(2000, 1) + 0.75 * 199 * US, abs=US)


def test_a_flow_backs_off_until_an_outage_ends():
    result = run(star(2), flows((0, 1, "1MB")), link_events=outage(["leaf0", "gpu1"], 10 * US, 5000 * MS))
    assert fcts_ps(result)[0] == pytest.approx((2**13 - 1) * MS, rel=1e-3)


@pytest.mark.parametrize("monolithic", [False, True])
def test_a_pair_that_is_cut_off_is_named_and_the_rest_is_kept(monolithic):
    down = [{"at": "10us", "link": ["leaf0", "gpu1"], "state": "down"}]
    with pytest.raises(SimulationError, match=r"gpu0 gave up on gpu1.*cut them off") as caught:
        run(star(4), flows((0, 1, "1MB"), (2, 3, "1MB")), link_events=down, monolithic=monolithic)
    assert list(fcts_ps(caught.value.partial)) == [-1, lone_fct_ps(1000, 1)]


def test_a_fabric_that_trims_the_needed_packet_for_ever_is_given_up():
    ends = [[f"gpu{gpu}", "left" if gpu < 3 else "right"] for gpu in range(8)]
    links = [{"ends": pair} for pair in [*ends, ["left", "right"]]]
    links.append({"ends": ["left", "right"], "rate": "40Gbps", "delay": "401ns"})
    nodes = [*({"name": f"gpu{gpu}", "kind": "gpu"} for gpu in range(8)), {"name": "left"}, {"name": "right"}]
    topology = {"kind": "graph", "nodes": nodes, "links": links, "link_rate": "100Gbps", "link_delay": "200ns"}
    ring = {"kind": "collective", "op": "all-gather", "size": "4MiB", "iterations": 3}
    ring["placement"] = [6, 2, 5, 4, 3, 7, 1, 0]
    poisson = {"kind": "flows", "load": 0.3, "duration": "200us", "size": 32889, "placement": [6, 4, 0, 1]}
    network = {"payload": 4096, "buffer": "300KB", "pfc": False, "trimming": True, "timeout": "200us"}
    with pytest.raises(SimulationError, match="resending one packet"):
        run(topology, ring, poisson, top={"seed": 1529}, congestion_control="none", **network)
