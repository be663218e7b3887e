import pytest
from cuts import effort, exact, scenario_of
from fabrics import clos, flows, star

from falconsim import simulate

LONG = (0, 1, "40MB")  # 3.4 ms


def executed_share(result):
    return result.summary["packet_hops_executed"] / result.summary["packet_hops"]


def ring(size, **keys):
    return {"kind": "collective", "op": "all-reduce", "algorithm": "ring", "protocol": "ll", "size": size, **keys}


@pytest.mark.parametrize(
    "network", [{}, {"ack_every": 7}, {"window": "fixed"}, {"recovery": "selective", "pfc": False}]
)
def test_a_long_message_is_skipped(network):
    assert executed_share(exact(star(2), flows(LONG), **network)) < 0.1


@pytest.mark.parametrize(
    ("topology", "job"),
    [
        (clos(1, 1, 0, gpus_per_server=4), ring("256MiB", channels=2)),
        (star(4), ring("32MiB")),
        (clos(2, 3, 2), ring("96MiB", channels=1)),
    ],
    ids=["nvlink", "one leaf", "across leaves"],
)
def test_periods_span_the_messages_of_a_ring(topology, job):
    """The messages are too short for a period of their own."""
    assert executed_share(exact(topology, job, payload=4096)) < 0.4


def test_the_flag_turns_it_off():
    assert executed_share(simulate(scenario_of(star(2), flows(LONG)), fast_forward=False)) == 1


def test_a_joiner_lands_inside_a_skipped_stretch():
    result = exact(star(3), flows(LONG, (2, 1, "30kB", "1700000001ps")))
    assert effort(result)["joins"] == 1
    assert executed_share(result) < 0.2


def test_a_failure_lands_inside_a_skipped_stretch():
    events = [{"at": "1700000001ps", "link": ["leaf0", f"spine{n}"], "state": "down"} for n in (0, 1)]
    results = [exact(clos(2, 1, 2), flows(LONG), link_events=[event], convergence=0) for event in events]
    assert {len(result.ports().query("packets > 0")) for result in results} == {4, 6}
    assert all(executed_share(result) < 0.2 for result in results)


def test_a_probe_lands_inside_a_skipped_stretch():
    watch = {"connections": "all", "interval": 0, "start": "1700us", "end": "1710us"}
    result = exact(star(2), flows(LONG), top={"telemetry": watch}, ack_every=1)
    assert len(result.telemetry()) > 100
    assert executed_share(result) < 0.2


def test_dcqcn_comes_to_rest_after_congestion():
    tuning = {"gain": 0.25, "increase_period": "5us", "hyper_increase": "20Gbps"}
    result = exact(star(3), flows(LONG, (2, 1, "600kB")), dcqcn=tuning, ecn=[{"kmin": "10kB", "kmax": "50kB"}])
    assert result.summary["ecn_marks"]
    assert executed_share(result) < 0.5


def test_nothing_is_skipped_while_numbers_are_drawn():
    assert effort(exact(star(2), flows((0, 1, "4MB")), loss_rate=1e-12))["periods_skipped"] == 0
