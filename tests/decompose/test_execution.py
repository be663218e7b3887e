"""Sub-tasks that gain joiners, with none of their work thrown away."""

import pytest
from cuts import durations_ps, effort, exact, goal, scenario_of
from fabrics import clos, flows, star
from tunings import SHORT_SLICES

from falconsim import Traffic, pipeline, simulate


def chain(count):
    """Three GPUs send to a fourth, each a new size as soon as its last has arrived. No start can be foreseen."""
    return [(1 + n % 3, 0, 60_000 + 1000 * (n % 37) + n, [n - 3] if n >= 3 else 0) for n in range(count)]


def executed_share(result):
    return result.summary["packet_hops_executed"] / result.summary["packet_hops"]


def test_a_sub_task_that_keeps_growing_goes_on_from_where_it_was(tmp_path):
    result = exact(star(4), goal(tmp_path, *chain(300)))
    assert effort(result)["largest_subtask"] == 300
    assert executed_share(result) <= 1


def test_joiners_whose_starts_are_known_cost_no_rollback():
    listed = flows(*((1 + n % 3, 0, 60_000 + 1000 * (n % 37) + n, f"{6 * n}us") for n in range(300)))
    result = exact(star(4), listed, congestion_control="none")
    assert (effort(result)["rollbacks"], executed_share(result)) == (0, 1)


def test_a_kernel_waits_for_a_joiner_that_another_may_bring(tmp_path):
    """GPU 5 sends to GPU 0 once it has heard from GPU 4, which the long message's kernel cannot know."""
    result = exact(star(6), goal(tmp_path, (3, 0, 3_000_000, 0), (4, 5, 700_000, 0), (5, 0, 9000, [1])), loss_rate=1e-9)
    assert (effort(result)["rollbacks"], executed_share(result)) == (0, 1)


def test_a_joiner_that_bridges_two_running_kernels_makes_one_of_them(tmp_path):
    sends = (0, 1, 3_000_000, 0), (2, 3, 3_100_000, 0), (4, 1, 900_000, 0), (5, 3, 800_000, 0), (1, 3, 50_000, [2])
    result = exact(star(6), goal(tmp_path, *sends), loss_rate=1e-9)
    assert (effort(result)["kernel_merges"], effort(result)["rollbacks"], executed_share(result)) == (1, 0, 1)


def test_equal_sub_tasks_that_grow_alike_are_executed_once():
    listed = [(first + 1 + n % 2, first, 400_000, f"{20 * n}us") for first in (0, 3, 6) for n in range(5)]
    result = exact(star(9), flows(*listed), congestion_control="none", ecn=False)
    assert (result.summary["subtasks"], result.summary["subtasks_executed"]) == (3, 1)


def repeats_of(send, gap):
    traffic = Traffic()
    with traffic.repeat(8):
        traffic.compute([0, 1, 2, 3], gap, after=traffic.join([send(traffic)]))
    return {"kind": "custom", "traffic": traffic}


def test_state_that_is_never_marked_costs_one_more_execution():
    job = repeats_of(lambda traffic: traffic.send(0, 1, "2MB"), "1ms")
    fresh, carried = (exact(star(4), job, congestion_state=state) for state in ("per-operation", "per-connection"))
    assert (fresh.summary["subtasks_executed"], carried.summary["subtasks_executed"]) == (1, 2)


def test_state_that_comes_to_rest_is_reused_and_state_that_does_not_is_carried():
    marking = {"congestion_state": "per-connection", "ecn": [{"kmin": "4kB", "kmax": "20kB"}]}
    rested, hurried = (
        exact(
            clos(2, 2, 1),
            repeats_of(lambda traffic: traffic.collective("all-to-all", [0, 1, 2, 3], "8MB"), gap),
            **marking,
        )
        for gap in ("1s", "20us")
    )
    assert rested.summary["ecn_marks"] and rested.summary["subtasks_executed"] <= 3
    assert hurried.summary["subtasks"] == 8 and hurried.summary["subtasks_executed"] > 3


def test_an_nvlink_operation_that_joins_a_waiting_sub_task_leaves_in_time():
    """The broadcast uses both NVLink and the fabric, and nothing of it can end before the short flow does."""
    broadcast = {"kind": "collective", "op": "broadcast", "size": "8MB", "protocol": "none", "channels": 1}
    jobs = broadcast | {"group": [0, 1, 2]}, flows((0, 1, 1000, "1us"), (0, 1, 1000, "3us"))
    assert min(durations_ps(exact(clos(1, 2, 0, gpus_per_server=2), *jobs))) > 0


def test_progress_never_goes_back(tmp_path):
    seen, model = [], pipeline.prepare(scenario_of(star(4), goal(tmp_path, *chain(60))))
    pipeline.run(model, pipeline.Shortcuts(tuning=SHORT_SLICES), seen.append)
    times_ps = [status.now_ps for status in seen]
    assert times_ps == sorted(times_ps) and len(set(times_ps)) > 10


CRASHES_LATE = """
def on_ack(flow, state, parameters, ack):
    flow.rate_bps = flow.line_rate_bps // (ack.rtt_ps > 4_300_000 or ack.acked_packets < 900)
"""


def test_a_plug_ins_error_counts_only_if_the_run_gets_there(tmp_path):
    """The hook fails once a long flow has a short round trip, and a joiner keeps the queue full."""
    (tmp_path / "late.py").write_text(CRASHES_LATE)
    lone, joiners = (3, 0, 1_000_000, 0), [(4, 5, 7000, 0), (5, 0, 800_000, [1])]
    plug_in = {"congestion_control": str(tmp_path / "late.py")}
    assert exact(star(6), goal(tmp_path, lone, *joiners), **plug_in).summary["messages"] == 3
    with pytest.raises(ValueError, match=r"late\.py:3: ZeroDivisionError"):
        simulate(scenario_of(star(6), goal(tmp_path, lone), **plug_in))


def test_short_slices_cost_a_ring_none_of_its_skips():
    """The small flows end one after the other, and each could start another that joins the ring."""
    ring = {"kind": "collective", "op": "all-reduce", "size": "400MB", "algorithm": "ring", "group": [0, 1, 2, 3]}
    chained = [
        {"src": 4, "dst": 5, "size": 500_000 + n, "name": f"f{n}", "after": [f"f{n - 1}"] * (n > 0)} for n in range(400)
    ]
    alone, beside = (
        simulate(scenario_of(star(6), ring | {"protocol": "none"}, *more)).summary["packet_hops_executed"]
        for more in ([], [{"kind": "flows", "flows": chained}])
    )
    assert beside < 2 * alone + 2 * 501 * len(chained)
