"""Reviewing where the executions run, each time that they have run an eighth of a slice's events."""

from falconsim.kernels.jit import compiled
from falconsim.kernels.jit.growing import truncate
from falconsim.kernels.layout import NONE
from falconsim.schedule.orders import order_move
from falconsim.schedule.placement import is_time_to_move, is_to_move
from falconsim.schedule.projection import review_projections
from falconsim.schedule.state import Scheduler


@compiled
def _sort_active(scheduler: Scheduler) -> None:
    """Keep on the list of active executions those that still run, once each and the heaviest first."""
    active, loads, listed = scheduler.active, scheduler.loads, 0
    for i in range(len(active)):
        e = active[i]
        execution = scheduler.coordinator.executions[e]
        if loads[e].is_listed:
            continue
        if not (execution.alive and loads[e].events and scheduler.layout.assignments[e].partitions):
            loads[e].slices = 0
            continue
        loads[e].is_listed = True
        place = listed
        while place > 0 and loads[active[place - 1]].events < loads[e].events:
            active[place] = active[place - 1]
            place -= 1
        active[place] = e
        listed += 1
    truncate(active, listed)


@compiled
def _can_move(scheduler: Scheduler, e: int) -> bool:
    """Return whether a kernel may move. That discards its checkpoint, so it must not be past the verified time."""
    coordinator = scheduler.coordinator
    execution = coordinator.executions[e]
    is_usual = execution.subtask != NONE and not execution.must_restore and execution.careful_ps <= execution.now_ps
    return is_usual and not execution.has_failed and execution.now_ps <= coordinator.cursor.verified_ps


@compiled
def _needs_new_deal(scheduler: Scheduler, e: int) -> bool:
    """Return whether a split kernel's uneven partitions have lost as much as dealing them anew would cost."""
    load, partitions = scheduler.loads[e], scheduler.layout.assignments[e].partitions
    tuning = scheduler.coordinator.tuning
    # A new deal would not be even either, and is counted on only to halve the difference.
    load.uneven_events += (load.busiest_events - load.events // partitions) // 2
    return partitions > 1 and load.uneven_events * tuning.moved_bytes_per_event > 4 * load.size_bytes


@compiled
def review_placement(scheduler: Scheduler) -> None:
    """Move the kernels that a better plan puts elsewhere, and begin to count their loads anew."""
    layout = scheduler.layout
    _sort_active(scheduler)
    review_projections(scheduler)
    has_ranks = len(layout.busy_until) > 1
    follows_plan = has_ranks and len(scheduler.active) > 0 and is_time_to_move(scheduler, layout)
    for i in range(len(scheduler.active)):
        e = scheduler.active[i]
        load, assignment = scheduler.loads[e], layout.assignments[e]
        if has_ranks and _can_move(scheduler, e):
            must_be_whole = load.search_events > 0 and assignment.partitions > 1
            if (follows_plan and is_to_move(assignment)) or must_be_whole:
                order_move(scheduler, e, assignment.next_rank, assignment.next_partitions)
            elif _needs_new_deal(scheduler, e):
                order_move(scheduler, e, assignment.first_rank, assignment.partitions)
        load.events = 0
        load.busiest_events = 0
        load.windows = 0
        load.slices = 0
        load.is_listed = False
    truncate(scheduler.active, 0)
    scheduler.pace.unreviewed_events = 0
