import numpy as np
import pytest
from fabrics import LINE_BPS, clos, flows, incast, lone_fct_ps, port, run, star

from falconsim.units import US

ALL = {"ports": "all", "connections": "all", "interval": 0}


def watch(telemetry, **keys):
    return run(clos(2, 4, 2), incast(7, "1MB"), top={"telemetry": telemetry}, buffer="1MiB", **keys)


@pytest.mark.parametrize("algorithm", ["dcqcn", "hpcc", "swift"])
def test_watching_changes_no_result(algorithm):
    choices = {}, ALL, {"ports": [["leaf0", "gpu0"]], "start": "30us", "end": "70us"}
    assert len({watch(chosen, congestion_control=algorithm).summary["digest"] for chosen in choices}) == 1


def test_samples_agree_with_the_counters():
    result = watch(ALL)
    samples = result.telemetry()
    queue = samples.query("quantity == 'queue_bytes' and target == 'gpu0'")["value"]
    assert (queue.max(), queue.iloc[-1]) == (port(result, "leaf0", "gpu0")["peak_queue_bytes"], 0)
    paused = samples.query("quantity == 'paused'")
    assert paused["value"].sum() == result.summary["pauses"] > 0
    assert (paused["at_ps"] * (1 - 2 * paused["value"])).sum() == result.ports()["paused_ps"].sum()


def test_a_lone_flow_shows_line_rate_and_the_idle_round_trip():
    result = run(star(2), flows((0, 1, "100kB")), top={"telemetry": ALL}, ack_every=1)
    samples = result.telemetry().groupby("quantity")["value"]
    assert list(samples.get_group("rtt_ps")) == [lone_fct_ps(1, 1)] * 100
    assert set(samples.get_group("rate_bps")) == {LINE_BPS}


def test_only_what_is_asked_for_is_recorded():
    samples = watch({"connections": [[5, 0]], "start": "100us", "end": "300us", "interval": "20us"}).telemetry()
    times_ps = samples["at_ps"].unique()
    assert set(samples["source"]) == {"gpu5"}
    assert 100 * US <= times_ps.min() < times_ps.max() <= 300 * US
    assert np.diff(times_ps).min() >= 20 * US
    assert set(watch({"ports": "all", "queues": False}).telemetry()["quantity"]) == {"paused"}
