"""A limit on retries, and the time that routing takes to converge."""

import pytest
from cuts import scenario_of
from fabrics import clos, fcts_ps, flows, lone_fct_ps, outage, port, run, star

from falconsim import SimulationError, pipeline
from falconsim.units import US

ONE_FLOW = flows((0, 1, "100kB"))


@pytest.mark.parametrize("recovery", ["go-back-n", "selective"])
def test_the_job_fails_at_the_timeout_after_its_last_retry_though_the_link_will_return(recovery):
    keys = {
        "timeout": "100us",
        "ack_every": 1,
        "recovery": recovery,
        "link_events": outage(["gpu0", "leaf0"], 0, 450 * US),
    }
    with pytest.raises(SimulationError, match="at 400 us, gpu0 gave up on gpu1 after 3 retries"):
        run(star(2), ONE_FLOW, retries=3, **keys)
    assert run(star(2), ONE_FLOW, retries=5, **keys).summary["bytes_delivered"] == 10**5


def test_progress_gives_the_retries_back():
    events = [*outage(["gpu0", "leaf0"], 0, 150 * US), *outage(["gpu0", "leaf0"], 400 * US, 550 * US)]
    result = run(star(2), flows((0, 1, "5MB")), timeout="100us", retries=2, link_events=events)
    assert result.summary["bytes_delivered"] == 5 * 10**6


@pytest.mark.parametrize(("convergence_us", "resumes_us"), [(0, 0), (250, 300), (450, 500)])
def test_a_flow_resumes_at_its_first_retry_after_routing_has_converged(convergence_us, resumes_us):
    spine = "spine0" if port(run(clos(2, 1, 2), ONE_FLOW), "leaf0", "spine0")["packets"] else "spine1"
    keys = {"link_events": [{"at": 0, "link": ["leaf0", spine], "state": "down"}], "timeout": "100us", "retries": 9}
    result = run(clos(2, 1, 2), ONE_FLOW, convergence=f"{convergence_us}us", ack_every=1, **keys)
    assert fcts_ps(result) == [resumes_us * US + lone_fct_ps(100, 3)]


def test_a_link_that_returns_is_used_only_after_routing_has_converged():
    keys = {"link_events": outage(["leaf0", "spine0"], 0, 100 * US), "convergence": "200us", "routing": "spray"}
    used = [
        port(run(clos(2, 1, 2), flows((0, 1, "100kB", start)), recovery="selective", **keys), "leaf0", "spine0")
        for start in ("250us", "300us")
    ]
    assert used[0]["packets"] == 0 < used[1]["packets"]


def test_a_link_that_flaps_again_adds_few_hops():
    def hops(flaps):
        events = [
            event for n in range(flaps) for event in outage([f"leaf{n % 2}", "spine0"], 2 * n * US, (2 * n + 1) * US)
        ]
        scenario = scenario_of(clos(8, 1, 16), ONE_FLOW, routing="spray", link_events=events, convergence=0)
        return len(pipeline.prepare(scenario).catalog.network.hops)

    assert hops(20) - hops(10) < 20 * 8 * 16 / 2
