"""Which ranks run each execution. This changes a run's speed, never its result.

All executions keep pace in simulated time, so the events that each has run lately are its load. A plan gives the
heaviest first the consecutive ranks that are free soonest. Plans that split more and more finely are tried, and kernels
move once the best would have saved what moving costs.
"""

import math

from falconsim.kernels.jit import compiled, inlined
from falconsim.kernels.jit.growing import add_rows
from falconsim.kernels.tuning import Tuning
from falconsim.schedule.state import Assignment, Layout, Load, Scheduler


@compiled
def assignment_of(layout: Layout, e: int) -> Assignment:
    """Return where an execution runs."""
    add_rows(layout.assignments, max(0, e + 1 - len(layout.assignments)))
    return layout.assignments[e]


@compiled
def place_new(layout: Layout, tuning: Tuning, assignment: Assignment, hops: int) -> None:
    """Give a new execution of so many packet-hops one rank: the least busy, unless it is too small to send away."""
    rank = 0
    for other in range(len(layout.expected) if hops >= tuning.remote_hops else 0):
        if layout.expected[other] <= layout.expected[rank]:
            rank = other
    layout.expected[rank] += min(hops, tuning.slice_events)
    assignment.first_rank = rank
    assignment.partitions = 1
    assignment.share = 1.0


@inlined
def _messages_cost(tuning: Tuning, load: Load, first_rank: int, partitions: int) -> float:
    """Return what an execution's orders, findings and exchanges cost each of its ranks."""
    is_remote = first_rank > 0 or partitions > 1
    return float(tuning.exchange_events * (2 * load.slices * is_remote + load.windows * (partitions - 1)))


@inlined
def usual_share(tuning: Tuning, partitions: int) -> float:
    """Return the share of a kernel's time that each partition takes, if only half of its links can cross."""
    return (1 + tuning.crossing_share * (1 - 1 / partitions) / 2) / partitions


@compiled
def _cost(tuning: Tuning, load: Load, first_rank: int, partitions: int) -> float:
    """Return the events that an execution's recent load would have cost each of these ranks."""
    return load.events * usual_share(tuning, partitions) + _messages_cost(tuning, load, first_rank, partitions)


@compiled
def _most_partitions(tuning: Tuning, load: Load, ranks: int) -> int:
    """Return the number of partitions beyond which an execution gains nothing, or loses its chance to skip."""
    if load.search_events > 0:
        return 1
    balanced = math.sqrt(load.events / max(1, load.windows * tuning.exchange_events))
    return max(1, min(ranks, load.lps // 2, int(balanced + 0.5)))


@compiled
def occupy(layout: Layout, first_rank: int, partitions: int, cost: float) -> float:
    """Let some ranks work together for so long, from when the last of them is free. Return when they finish."""
    end = _free_at(layout, first_rank, partitions) + cost
    for rank in range(first_rank, first_rank + partitions):
        layout.busy_until[rank] = end
    return end


@inlined
def _free_at(layout: Layout, first_rank: int, partitions: int) -> float:
    """Return when the last of some ranks is free."""
    free = 0.0
    for rank in range(first_rank, first_rank + partitions):
        free = max(free, layout.busy_until[rank])
    return free


@compiled
def free_ranks(layout: Layout) -> None:
    """Begin a plan, in which no rank has work yet."""
    for rank in range(len(layout.busy_until)):
        layout.busy_until[rank] = 0.0


@compiled
def _soonest_ranks(layout: Layout, assignment: Assignment, partitions: int) -> int:
    """Return the first of the consecutive ranks that are free soonest. Among equals, the present ones stay."""
    last_first = len(layout.busy_until) - partitions
    best = min(assignment.first_rank, last_first)
    best_free = _free_at(layout, best, partitions)
    for first in range(last_first + 1):
        begins_a_run = first == 0 or layout.busy_until[first] != layout.busy_until[first - 1]
        if begins_a_run and _free_at(layout, first, partitions) < best_free:
            best = first
            best_free = _free_at(layout, first, partitions)
    return best


@compiled
def _draft_plan(scheduler: Scheduler, layout: Layout, grain_events: float) -> float:
    """Plan partitions of at most so many events, where that is possible. Return when the busiest rank finishes."""
    tuning, end = scheduler.coordinator.tuning, 0.0
    free_ranks(layout)
    for i in range(len(scheduler.active)):
        load, assignment = scheduler.loads[scheduler.active[i]], layout.assignments[scheduler.active[i]]
        most = _most_partitions(tuning, load, len(layout.busy_until))
        assignment.next_partitions = max(1, min(most, math.ceil(load.events / grain_events)))
        assignment.next_rank = _soonest_ranks(layout, assignment, assignment.next_partitions)
        cost = _cost(tuning, load, assignment.next_rank, assignment.next_partitions)
        end = max(end, occupy(layout, assignment.next_rank, assignment.next_partitions, cost))
    return end


@compiled
def _best_plan(scheduler: Scheduler, layout: Layout) -> float:
    """Leave the best plan in the assignments, and return when its busiest rank finishes."""
    ranks, events = len(layout.busy_until), 1.0
    for i in range(len(scheduler.active)):
        events += scheduler.loads[scheduler.active[i]].events
    best_pieces, best_end, pieces = 1, math.inf, 1
    while pieces <= ranks * min(4, len(scheduler.active)):
        end = _draft_plan(scheduler, layout, events / pieces)
        if end < best_end:
            best_pieces = pieces
            best_end = end
        pieces = ranks if pieces < ranks < 2 * pieces else 2 * pieces
    return _draft_plan(scheduler, layout, events / best_pieces)


@inlined
def is_to_move(assignment: Assignment) -> bool:
    """Return whether the plan at hand gives an execution other ranks."""
    return assignment.next_rank != assignment.first_rank or assignment.next_partitions != assignment.partitions


@compiled
def _present_end(scheduler: Scheduler, layout: Layout) -> float:
    """Return when the busiest rank finishes the recent load where it is now."""
    tuning, end = scheduler.coordinator.tuning, 0.0
    free_ranks(layout)
    for i in range(len(scheduler.active)):
        load, assignment = scheduler.loads[scheduler.active[i]], layout.assignments[scheduler.active[i]]
        cost = _cost(tuning, load, assignment.first_rank, assignment.partitions)
        end = max(end, occupy(layout, assignment.first_rank, assignment.partitions, cost))
    for rank in range(len(layout.expected)):
        layout.expected[rank] = layout.busy_until[rank]
    return end


@compiled
def is_time_to_move(scheduler: Scheduler, layout: Layout) -> bool:
    """Return whether the executions should follow the plan that this leaves in their assignments."""
    present_end = _present_end(scheduler, layout)
    layout.regret.events = max(0.0, layout.regret.events + present_end - _best_plan(scheduler, layout))
    moved_bytes = 0
    for i in range(len(scheduler.active)):
        if is_to_move(layout.assignments[scheduler.active[i]]):
            moved_bytes += scheduler.loads[scheduler.active[i]].size_bytes
    # Ranks move their kernels side by side.
    lanes = max(1, min(len(layout.busy_until) // 2, len(scheduler.active)))
    if (
        moved_bytes == 0
        or layout.regret.events * scheduler.coordinator.tuning.moved_bytes_per_event * lanes < moved_bytes
    ):
        return False
    layout.regret.events = 0.0
    for rank in range(len(layout.expected)):
        layout.expected[rank] = layout.busy_until[rank]
    return True
