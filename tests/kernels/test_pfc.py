import pytest
from fabrics import BYTE_PS, fcts_ps, flows, incast, lone_fct_ps, outage, port, run, star

from falconsim import InputError, SimulationError
from falconsim.kernels.layout import PFC_BYTES
from falconsim.units import US

RING = 5


def ring():
    """Two steps clockwise is the only shortest path, so each link waits for the next."""
    links = [(f"gpu{n}", f"s{n}") for n in range(RING)] + [(f"s{n}", f"s{(n + 1) % RING}") for n in range(RING)]
    nodes = [
        {"name": f"{prefix}{n}", "kind": kind}
        for prefix, kind in (("gpu", "gpu"), ("s", "switch"))
        for n in range(RING)
    ]
    return {"kind": "graph", "nodes": nodes, "links": [{"ends": ends} for ends in links], "link_rate": "100Gbps"}


def test_pauses_keep_an_incast_lossless_and_the_link_full():
    result = run(star(9), incast(8, "1MB"), congestion_control="none", buffer="1MiB")
    assert result.summary["drops"] == 0 < result.summary["pauses"]
    assert result.summary["peak_queue_bytes"] < 2**20
    assert fcts_ps(result).max() == pytest.approx(lone_fct_ps(8000, 1), rel=1e-3)


@pytest.mark.parametrize("senders", [2, 8])
def test_a_port_buffer_holds_its_size_and_what_was_on_the_wire(senders):
    result = run(star(9), incast(senders, "1MB"), congestion_control="none", port_buffer="64KiB")
    round_trip_bytes = 2 * US // BYTE_PS
    assert result.summary["drops"] == 0 < result.summary["pauses"]
    assert 2**16 <= result.summary["peak_queue_bytes"] / senders <= 2**16 + round_trip_bytes
    assert fcts_ps(result).max() == pytest.approx(lone_fct_ps(1000 * senders, 1), rel=1e-3)


def test_only_a_shared_buffer_lets_one_incast_pause_another_sooner():
    own, other = flows((1, 0, "1MB"), (2, 0, "1MB")), flows(*((n, 3, "2MB") for n in range(4, 12)))

    def held_bytes(*jobs, **keys):
        return port(run(star(12), *jobs, congestion_control="none", **keys), "leaf0", "gpu0")["peak_queue_bytes"]

    assert held_bytes(own, other, buffer="2MiB") < 0.7 * held_bytes(own, buffer="2MiB")
    assert held_bytes(own, other, port_buffer="128KiB") == held_bytes(own, port_buffer="128KiB")


@pytest.mark.parametrize("keys", [{"pfc": False}, {"buffers": {"leaf": "1MiB"}}])
def test_a_port_buffer_is_lossless_and_never_shared(keys):
    with pytest.raises(InputError, match="port_buffer"):
        run(star(3), incast(2, "1MB"), port_buffer="64KiB", **keys)


def test_a_pause_whose_resume_is_lost_expires():
    def pauses_ps(**keys):
        top = {"telemetry": {"ports": [["gpu1", "leaf0"]], "queues": False}}
        result = run(star(3), incast(2, "1MB"), top=top, congestion_control="none", buffer="512KiB", **keys)
        assert result.summary["bytes_delivered"] == 2 * 10**6
        return list(result.telemetry()["at_ps"])

    paused_ps, resumed_ps, *_ = pauses_ps()
    sent_ps = resumed_ps - US - PFC_BYTES * BYTE_PS
    events = outage(["gpu1", "leaf0"], sent_ps - 1, sent_ps + 1)
    assert pauses_ps(link_events=events)[:2] == [paused_ps, paused_ps + 65_535 * 64 * BYTE_PS]


@pytest.mark.parametrize("monolithic", [False, True])
def test_a_deadlock_names_its_cycle_and_keeps_what_had_finished(monolithic):
    job = flows((0, 4, "1kB"), *((n, (n + 2) % RING, "50MB") for n in range(RING)))
    with pytest.raises(SimulationError, match="PFC deadlock") as caught:
        run(ring(), job, congestion_control="none", buffer="256KiB", monolithic=monolithic)
    assert all(f"s{n}>s{(n + 1) % RING}" in str(caught.value) for n in range(RING))
    assert list(fcts_ps(caught.value.partial) > 0) == [True] + [False] * RING


def test_a_pause_holds_only_its_own_class():
    ends_ps = []
    for priority in 0, 1:
        victim = flows((1, 9, "1MB", "100us"), priority=priority)
        result = run(star(10), incast(8, "2MB"), victim, congestion_control="none", buffer="1MiB")
        assert port(result, "gpu1", "leaf0")["pauses"] > 0
        ends_ps.append(fcts_ps(result)[-1])
    assert ends_ps[0] > 3 * lone_fct_ps(1000, 1)
    assert ends_ps[1] < 1.3 * lone_fct_ps(1000, 1)


@pytest.mark.parametrize(("scheduling", "packets"), [("round-robin", 2000), ("strict", 1000)])
def test_classes_take_turns_or_the_highest_goes_first(scheduling, packets):
    low, high = flows((1, 0, "1MB"), (2, 0, "1MB")), flows((3, 0, "1MB"), priority=5)
    result = run(star(4), low, high, congestion_control="none", class_scheduling=scheduling)
    assert fcts_ps(result)[-1] == pytest.approx(lone_fct_ps(packets, 1), rel=2e-3)
    assert fcts_ps(result).max() == lone_fct_ps(3000, 1)
