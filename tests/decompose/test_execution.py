"""Sub-tasks that gain joiners, and how little of their work is thrown away."""

import pytest
from cuts import durations_ps, effort, exact, goal, scenario_of
from fabrics import clos, flows, star
from falconsim.decompose.execution import MOST_CREDIT, Execution
from falconsim.decompose.slices import Finding, Work
from short_slices import lower_limits

from falconsim import simulate
from falconsim.kernels.layout import NEVER, Start


def chain(count):
    """Three GPUs send to a fourth, each a new size as soon as its last has arrived. No start can be foreseen."""
    return [(1 + n % 3, 0, 60_000 + 1000 * (n % 37) + n, [n - 3] if n >= 3 else 0) for n in range(count)]


def executed_share(result):
    return result.summary["packet_hops_executed"] / result.summary["packet_hops"]


def test_a_sub_task_that_keeps_growing_goes_on_from_where_it_was(tmp_path):
    result = exact(star(4), goal(tmp_path, *chain(300)))
    assert effort(result)["largest_subtask"] == 300
    assert executed_share(result) < 1.1


def test_joiners_whose_starts_are_known_cost_no_rollback():
    listed = flows(*((1 + n % 3, 0, 60_000 + 1000 * (n % 37) + n, f"{6 * n}us") for n in range(300)))
    result = exact(star(4), listed, congestion_control="none")
    assert (effort(result)["rollbacks"], executed_share(result)) == (0, 1)


def test_a_joiner_in_the_past_of_a_kernel_rolls_it_back(tmp_path):
    """GPU 5 sends to GPU 0 once it has heard from GPU 4, which the long message's kernel cannot know."""
    result = exact(star(6), goal(tmp_path, (3, 0, 3_000_000, 0), (4, 5, 700_000, 0), (5, 0, 9000, [1])), loss_rate=1e-9)
    found = effort(result)
    assert found["rollbacks"] >= 1
    assert found["packet_hops_executed"] - found["packet_hops_discarded"] == result.summary["packet_hops"]


def test_a_joiner_that_bridges_two_running_kernels_makes_one_of_them(monkeypatch, tmp_path):
    lower_limits(monkeypatch)
    sends = (0, 1, 3_000_000, 0), (2, 3, 3_100_000, 0), (4, 1, 900_000, 0), (5, 3, 800_000, 0), (1, 3, 50_000, [2])
    result = exact(star(6), goal(tmp_path, *sends), loss_rate=1e-9)
    assert effort(result)["adoptions"] == 1
    assert executed_share(result) < 1.3


def test_equal_sub_tasks_that_grow_alike_are_executed_once():
    listed = [(first + 1 + n % 2, first, 400_000, f"{20 * n}us") for first in (0, 3, 6) for n in range(5)]
    result = exact(star(9), flows(*listed), congestion_control="none", ecn=False)
    assert (result.summary["subtasks"], result.summary["subtasks_executed"]) == (3, 1)


def test_state_kept_by_a_connection_forbids_cuts_in_time():
    jobs = flows((0, 1, "9kB"), (0, 1, "9kB", "1ms"), (2, 3, "9kB", "1ms"))
    assert exact(star(4), jobs, congestion_state="per-connection").summary["subtasks"] == 2


def test_an_nvlink_operation_that_joins_a_waiting_sub_task_leaves_in_time():
    """The broadcast uses both NVLink and the fabric, and nothing of it can end before the short flow does."""
    broadcast = {"kind": "collective", "op": "broadcast", "size": "8MB", "protocol": "none", "channels": 1}
    jobs = broadcast | {"group": [0, 1, 2]}, flows((0, 1, 1000, "1us"), (0, 1, 1000, "3us"))
    assert min(durations_ps(exact(clos(1, 2, 0, gpus_per_server=2), *jobs))) > 0


def test_progress_never_goes_back(monkeypatch, tmp_path):
    lower_limits(monkeypatch)
    monkeypatch.setattr("falconsim.decompose.run._STATUS_S", 0)
    seen = []
    simulate(scenario_of(star(4), goal(tmp_path, *chain(60))), progress=lambda *figures: seen.append(figures))
    times_ps = [now_ps for *_, now_ps in seen]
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


def test_a_kernel_goes_back_to_an_adoption_even_if_its_guest_starts_later():
    """The sweep forgets the milestones after that time, so the kernel must find them again."""
    host, guest = Execution(0), Execution(1)
    host.join(Start.rows(1))
    guest.join(Start.rows(1, at_ps=150, serial=1))
    host.now_ps = 100
    host.adopt(guest, 50)
    assert host.now_ps <= 50 and len(host.starts) == 2


def test_a_large_kernel_does_not_creep_from_one_safe_picosecond_to_the_next():
    execution = Execution(0)
    execution.join(Start.rows(1))
    execution.now_ps, execution.safe_ps, execution.ranks = 100, 101, (0, 1)
    execution.events, execution.size_bytes, execution.credit = 10**9, 2**30, MOST_CREDIT
    assert execution.next_slice((0, 1), parts=2, checkpoint=False).until_ps == NEVER


@pytest.mark.parametrize(("skips", "until_ps"), [(0, 200), (1, NEVER)])
def test_a_large_kernel_leaves_its_safe_stretch_once_it_has_found_a_period(skips, until_ps):
    execution = Execution(0)
    execution.join(Start.rows(1))
    found = {"now_ps": 100, "reports": [], "samples": [], "size_bytes": 2**24, "may_recur": True}
    finding = Finding(**dict.fromkeys(Finding._fields) | found | {"work": Work(events=10**5, skips=skips)})
    execution.take(execution.next_slice((0,), parts=1, checkpoint=False), finding)
    execution.safe_ps = 200
    assert execution.next_slice((0,), parts=1, checkpoint=False).until_ps == until_ps
