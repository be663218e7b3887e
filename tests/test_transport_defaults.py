"""What the defaults put on the wire, each beside what NCCL, a NIC or a switch does."""

import random
import warnings

import numpy as np
import pytest
from fabrics import clos, flows, incast, outage, port, sampled, star

import falconsim
from falconsim.errors import InputWarning, SimulationError
from falconsim.units import KIB, MIB, MS, SECOND, US

H100 = {"kind": "leaf-spine", "gpu": "h100", "oversubscription": 1}
EXPERTS = {"layers": 3, "hidden": 2048, "heads": 16, "experts": 8, "top_k": 2, "expert_hidden": 2048, "vocab": 8192}
SMALL_JOB = {"kind": "training", "model": {"layers": 2, "hidden": 1024, "heads": 8, "vocab": 1024}, "tp": 4, "dp": 4}
SMALL_JOB |= {"global_batch": 16, "sequence": 2048, "iterations": 3}
SMALL_FABRIC = H100 | {"servers": 4, "gpus_per_server": 4, "servers_per_leaf": 2}


def run(topology, *jobs, top=None, **network):
    tables = {"topology": topology, "jobs": jobs, "network": network, **(top or {})}
    return falconsim.simulate(falconsim.make_scenario(tables))


def collective(op, size, **keys):
    return {"kind": "collective", "op": op, "size": size, **keys}


def between_servers(result, gpus_per_server=8):
    return result.messages().query(f"src // {gpus_per_server} != dst // {gpus_per_server}")


def two_sites(delay, gpus_per_server=1, servers=2):
    shape = {"servers": servers, "gpus_per_server": gpus_per_server, "servers_per_leaf": servers // 2, "spines": 1}
    return {"kind": "rail", "gpu": "h100", "sites": 2, "site_delay": delay, **shape}


@pytest.mark.parametrize(("keys", "round_trips"), [({}, 32), ({"buffer_size": "512KiB"}, 64), ({"channels": 4}, 16)])
def test_a_send_moves_one_window_on_each_channel_in_a_round_trip(keys, round_trips):
    result = run(two_sites("1ms"), collective("send-receive", "64MiB", **keys), buffers={"border": "512MiB"})
    assert result.summary["simulated_time_ps"] == pytest.approx(2 * round_trips * MS, rel=0.02)


@pytest.mark.parametrize("seed", range(24))
def test_no_connection_has_more_in_flight_than_nccl_allows(seed):
    """What arrives within one round trip was all in flight at once."""
    draw = random.Random(seed)
    algorithm, op = [
        *(("ring", "all-reduce"), ("ring", "broadcast"), ("tree", "all-reduce"), ("pat", "all-gather")),
        *(("halving-doubling", "reduce-scatter"), ("direct", "send-receive"), ("direct", "all-to-all")),
        ("ring", "all-gather"),
    ][seed % 8]
    gpus, buffer_bytes = 1 if algorithm == "pat" else draw.choice([1, 2]), draw.choice([128 * KIB, MIB, 4 * MIB])
    job = collective(op, 48 * buffer_bytes, algorithm=algorithm, protocol="simple", buffer_size=buffer_bytes)
    network = {"congestion_control": draw.choice(["dcqcn", "none", "hpcc"]), "buffer": "512MiB"}
    network |= draw.choice([{}, {"recovery": "selective"}, {"ack_every": 1000}, {"profile": "ultra-ethernet"}])
    top = {"telemetry": {"connections": "all", "throughput": True, "interval": "10us"}}
    top["fidelity"] = draw.choice(["exact", "exact", "draft"])
    result = run(two_sites("250us", gpus), job, top=top, **network)
    window_bytes = min(buffer_bytes, MIB) if algorithm == "direct" else buffer_bytes
    window_bytes *= gpus if op == "all-to-all" else 1
    most_bytes = 0
    for _, rows in sampled(result, "goodput_bytes").groupby(["source", "target", "channel"], observed=True):
        totals = np.r_[0, rows.value.cumsum()]
        ends = np.searchsorted(rows.at_ps, rows.at_ps + 480 * US)
        most_bytes = max(most_bytes, (totals[ends] - totals[:-1]).max())
    assert window_bytes / 8 <= most_bytes <= window_bytes


@pytest.mark.parametrize(
    ("rate", "channels"), [("200Gbps", [2, 2, 2, 2]), ("400Gbps", [4, 4, 4, 2]), ("800Gbps", [8, 8, 4, 4])]
)
def test_a_ring_has_the_channels_that_nccl_finds_for_each_nic(rate, channels):
    for nics, each in zip((1, 2, 4, 8), channels, strict=True):
        ring = collective("all-gather", "8MiB", algorithm="ring", group=[*range(nics), *range(8, 8 + nics)])
        assert run(H100 | {"servers": 2, "link_rate": rate}, ring).messages().channel.nunique() == nics * each


def test_a_communicator_has_64_channels_at_most():
    result = run(H100 | {"servers": 2, "gpus_per_server": 64}, collective("broadcast", "4MiB", algorithm="ring"))
    assert result.messages().channel.nunique() == 64


@pytest.mark.parametrize(("servers", "channels"), [(2, 2), (16, 1)])
def test_a_send_has_fewer_channels_in_a_large_communicator(servers, channels):
    result = run(H100 | {"servers": servers, "gpus_per_server": 1}, collective("send-receive", "1MiB"))
    assert result.messages().channel.nunique() == channels


@pytest.mark.parametrize(("servers", "channels"), [(4, 2), (6, 1)])
def test_under_pxn_a_server_shares_one_connection_for_each_remote_gpu_and_channel(servers, channels):
    topology = {"kind": "rail", "gpu": "h100", "servers": servers, "servers_per_leaf": 3, "oversubscription": 3}
    top = {"telemetry": {"connections": "all"}}
    result = run(topology, collective("all-to-all", servers * MIB), top=top)
    remote = between_servers(result)
    assert len(remote.groupby(["src", "dst", "channel"])) == 8 * servers * (servers - 1) * channels
    assert remote.bytes.sum() == 8 * servers * (servers - 1) * MIB
    assert result.summary["fabric_pauses"] == 0


def test_a_gpu_serves_128_peers_at_once():
    messages = run(H100 | {"servers": 140, "gpus_per_server": 1}, collective("all-to-all", "140kB")).messages()
    own = messages.query("src == 5")
    assert len(own) == 139 and (own.start_ps < own.end_ps.min()).sum() == 128


def test_each_communicator_has_its_own_queue_pairs():
    rings = [collective("all-gather", "1MiB", algorithm="ring", channels=1, group=[0, 1]) for _ in range(8)]
    result = run(clos(2, 1, 8), *rings)
    assert sum(port(result, "leaf0", f"spine{spine}").packets > 0 for spine in range(8)) > 2


def test_deepep_has_a_queue_pair_for_each_local_expert():
    topology = H100 | {"gpu": "h800", "servers": 2, "servers_per_leaf": 1}
    result = run(topology, {"kind": "dispatch", "mode": "low-latency", "tokens": 128})
    assert set(between_servers(result).groupby(["src", "dst"]).channel.nunique()) == {256 // 16}
    assert result.summary["jobs"][0]["combine_ps"] == pytest.approx(210 * US, rel=0.15)


def test_deepep_dispatches_over_tp_and_ep_with_no_gather():
    job = {"kind": "training", "model": EXPERTS | {"layers": 1}, "tp": 2, "ep": 4, "dp": 4, "global_batch": 4}
    job |= {"sequence": 256, "sequence_parallel": True, "dispatcher": "deepep"}
    operations = run(H100 | {"servers": 1}, job).operations()
    assert set(operations.query("name == 'dispatch'").gpus) == {8}
    assert "experts" not in set(operations.name)


def test_a_connection_keeps_its_rate_from_one_operation_to_the_next():
    def later_fct_ps(connection):
        first = [{"src": src, "dst": 0, "size": "8MB", "connection": "a"} for src in (1, 2, 3, 4)]
        later = {"src": 1, "dst": 0, "size": "1MB", "start": "4ms", "connection": connection}
        return run(star(5), {"kind": "flows", "flows": [*first, later]}).flows().fct_ps.iloc[-1]

    fresh_ps = run(star(5), flows((1, 0, "1MB"))).flows().fct_ps[0]
    assert later_fct_ps("b") == later_fct_ps(None) == fresh_ps < later_fct_ps("a") / 1.2


@pytest.mark.parametrize(("control", "acks"), [("dcqcn", 16), ("none", 16), ("dctcp", 1000)])
def test_acknowledgements_are_coalesced_unless_the_algorithm_needs_each(control, acks):
    result = run(star(2), flows((0, 1, 1000 * 4096)), congestion_control=control)
    assert port(result, "gpu1", "leaf0").bytes == 60 * acks
    nvlink = run(H100 | {"servers": 1}, flows((0, 1, 1000 * 4096)), congestion_control=control).ports()
    assert nvlink.query("source == 'gpu1'").bytes.sum() == 60 * 16


@pytest.mark.parametrize("gap_us", [4, 50])
def test_a_receiver_reports_one_mark_in_each_gap(gap_us):
    keys = {"ecn": [{"kmin": 0, "kmax": 0}], "dcqcn": {"notice_gap": f"{gap_us}us", "min_rate": "100Gbps"}}
    result = run(star(3), incast(2, "4MB"), ack_every=10**6, **keys)
    notices = port(result, "gpu0", "leaf0").bytes / 60 / 2
    assert notices == pytest.approx(result.summary["simulated_time_ps"] / (gap_us * US), rel=0.15, abs=2)


@pytest.mark.parametrize("senders", [2, 7, 13, 19])
def test_the_dcqcn_papers_incast_fills_its_link(senders):
    dcqcn = {"notice_gap": "50us", "decrease_period": 0, "alpha_period": "55us", "increase_period": "55us"}
    dcqcn |= {"byte_counter": "10MB", "recovery_steps": 5, "additive_increase": "40Mbps"}
    keys = {"payload": 1452, "buffer": "12MB", "ecn": [{"kmin": "5kB", "kmax": "200kB", "pmax": 0.01}], "dcqcn": dcqcn}
    top = {"stop_time": "100ms", "telemetry": {"ports": [["leaf0", "gpu0"]], "throughput": True, "start": "50ms"}}
    result = run(star(20) | {"link_rate": "40Gbps"}, incast(senders, "1GB"), top=top, **keys)
    assert sampled(result, "sent_bytes").value.sum() * 8.0 * SECOND / (50 * MS) > 38.5e9


@pytest.mark.parametrize(
    ("slow", "fast"), [("rate_bps = 10**6", "rate_bps = 10**11"), ("window_bytes = 1", "window_bytes = 10**9")]
)
def test_a_timer_that_raises_the_rate_or_opens_the_window_wakes_the_flow(slow, fast, tmp_path):
    start = f"def start(flow, state, parameters):\n    flow.{slow}\n    flow.timer_ps = {10 * US}\n"
    (tmp_path / "late.py").write_text(f"{start}def on_timer(flow, state, parameters):\n    flow.{fast}\n")
    topology = star(2) | {"link_delay": "100us"}
    late = run(topology, flows((0, 1, "1MB")), congestion_control=str(tmp_path / "late.py"))
    assert late.flows().fct_ps[0] == pytest.approx(late.flows().ideal_ps[0] + 10 * US, abs=US)


@pytest.mark.parametrize("gbps", [25, 100, 400, 800, 1600])
@pytest.mark.parametrize("control", ["dcqcn", "dctcp", "nscc"])
def test_a_switch_marks_before_it_pauses(gbps, control):
    topology = {"kind": "leaf-spine", "servers": 32, "gpus_per_server": 1, "link_rate": f"{gbps}Gbps"}
    top = {"telemetry": {"ports": [["gpu1", "leaf0"]]}}
    with warnings.catch_warnings():
        warnings.simplefilter("error", InputWarning)
        summary = run(topology, incast(2, "32MiB"), top=top, congestion_control=control).summary
    assert summary["fabric_pauses"] == 0 and (summary["ecn_marks"] > 0 or control != "dcqcn")


@pytest.mark.parametrize(
    "keys", [{"ecn": [{"kmin": "20MB", "kmax": "30MB"}]}, {"buffer": "1MiB"}, {"port_buffer": "32KiB"}]
)
def test_levels_that_cannot_mark_draw_a_warning(keys):
    with pytest.warns(InputWarning, match="leaf0 pauses before"):
        assert run(star(3), incast(2, "8MB"), **keys).summary["ecn_marks"] == 0


def test_a_reordering_allowance_that_is_given_is_obeyed():
    def resent(**keys):
        jobs = flows(*((src, src + 4, "2MB") for src in range(4)))
        return run(clos(2, 4, 2), jobs, routing="spray", recovery="selective", **keys).summary["retransmissions"]

    assert resent() == resent(reorder_window="1ms") == 0 < resent(reorder_window="0us")


def cut_off(*later_events):
    events = [{"at": "5ms", "link": ["gpu5", "leaf0"], "state": "down"}, *later_events]
    return run(SMALL_FABRIC, SMALL_JOB, recovery="selective", link_events=events)


def test_a_sender_gives_up_when_nccls_nic_would_whatever_is_to_come():
    unrelated = {"at": "100s", "link": ["leaf1", "spine0"], "state": "down"}
    failures = set()
    for later_events in [], [{"at": "60s", "link": ["gpu5", "leaf0"]}], [unrelated]:
        with pytest.raises(SimulationError, match=r"at 34\.36 s, .* gave up") as failure:
            cut_off(*later_events)
        failures.add(str(failure.value))
    assert len(failures) == 1


def test_a_job_outlasts_a_shorter_outage():
    assert 20 * SECOND < cut_off({"at": "20s", "link": ["gpu5", "leaf0"]}).summary["simulated_time_ps"] < 25 * SECOND


@pytest.mark.parametrize("keys", [{}, {"recovery": "selective", "routing": "spray"}])
def test_a_failure_that_is_still_to_come_changes_nothing(keys):
    """The incast holds packets for longer than the timeout, and spraying reorders them."""
    topology, jobs, keys = clos(2, 16, 4), incast(31, "2MB"), keys | {"congestion_control": "none"}
    events = outage(["leaf1", "spine0"], 10 * SECOND, 11 * SECOND)
    assert run(topology, jobs, link_events=events, **keys).messages().equals(run(topology, jobs, **keys).messages())


def test_routes_take_time_to_mend():
    events = [{"at": "10us", "link": ["leaf0", "spine0"], "state": "down"}]
    result = run(clos(2, 8, 2), flows(*((src, src + 8, "1MB") for src in range(8))), link_events=events)
    assert 30 * MS < result.summary["simulated_time_ps"] < 70 * MS
