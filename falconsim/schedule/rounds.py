"""The main loop. The coordinator goes as far as it can, and then a round of slices tells it more.

In a round, rank 0 sends each rank its orders, carries out its own, and reads all findings. No kernel runs between
rounds.
"""

from falconsim.decompose.coordinator import FAILED, GOING, MERGING, WAITING, step
from falconsim.decompose.due import list_due, list_if_behind
from falconsim.decompose.executions import begin_execution, keep_before, roll_back
from falconsim.decompose.subtasks import note_change
from falconsim.kernels.jit import compiled, long_entry
from falconsim.kernels.jit.buffers import clear, swap
from falconsim.kernels.jit.growing import truncate
from falconsim.kernels.jit.intrinsics import call
from falconsim.kernels.layout import LAST_PS, NEVER, NONE
from falconsim.schedule.balancing import review_placement
from falconsim.schedule.findings import take_findings
from falconsim.schedule.orders import order_close, order_merge, order_move, order_run, prepare
from falconsim.schedule.projection import project_round
from falconsim.schedule.state import Scheduler
from falconsim.schedule.transport import finish_sending, receive, start_sending

STEER, CATCH_UP, GATHER, CLOSE_ALL = range(4)
"""What Python asks for. Go on with the run; bring every sub-task to the stop time; bring every kernel to rank 0; or
close every kernel."""

_STEP_EVENTS, _ORDER_EVENTS = 4, 40
"""What a step and an order cost, as far as Python's next turn is concerned."""


@compiled
def _play_round(scheduler: Scheduler) -> None:
    """Have all ranks carry out the orders that have been posted, and take in their findings."""
    worker, transport, outgoing = scheduler.worker, scheduler.worker.transport, scheduler.outgoing
    scheduler.pace.is_in_round = True
    for rank in range(1, len(outgoing)):
        if outgoing[rank].size_bytes:
            start_sending(transport, outgoing[rank].address, outgoing[rank].size_bytes, rank)
    finish_sending(transport)
    swap(worker.orders, outgoing[0])
    call(scheduler.pace.carry_out, (worker,))
    swap(worker.findings, scheduler.incoming[0])
    for rank in range(len(outgoing)):
        if rank and outgoing[rank].size_bytes:
            receive(transport, scheduler.incoming[rank], rank)
        clear(outgoing[rank])
        scheduler.rank_events[rank] = 0
        scheduler.rank_ns[rank] = 0
    scheduler.pace.is_in_round = False
    for i in range(len(scheduler.orders)):
        take_findings(scheduler, scheduler.orders[i])
    if len(scheduler.projections):
        project_round(scheduler)
    scheduler.pace.spent_events += _ORDER_EVENTS * len(scheduler.orders)
    scheduler.spent.rounds += 1
    truncate(scheduler.orders, 0)


@compiled
def _close_ended(scheduler: Scheduler) -> None:
    """Order the executions closed whose sub-tasks have finished."""
    ended = scheduler.coordinator.ended
    for i in range(len(ended)):
        order_close(scheduler, ended[i], False)
    truncate(ended, 0)


@compiled
def _run_due(scheduler: Scheduler, until_ps: int, may_park: bool) -> int:
    """Run a slice of each execution that is due, and return the events of the busiest rank.

    Split kernels go first, so that no partition waits while another's rank runs a whole kernel.
    """
    coordinator, due, pace = scheduler.coordinator, scheduler.coordinator.due, scheduler.pace
    _close_ended(scheduler)
    if pace.unreviewed_events >= coordinator.tuning.slice_events // 8:
        review_placement(scheduler)
    for i in range(len(due)):
        prepare(scheduler, due[i])
    for takes_split in (True, False):
        for i in range(len(due)):
            execution = coordinator.executions[due[i]]
            if execution.is_due and (scheduler.layout.assignments[due[i]].partitions > 1) == takes_split:
                execution.is_due = False
                order_run(scheduler, due[i], until_ps, may_park)
    truncate(due, 0)
    pace.least_reached_ps = NEVER
    _play_round(scheduler)
    busiest_events, busiest_ns = 0, 0
    for rank in range(len(scheduler.rank_events)):
        busiest_events = max(busiest_events, scheduler.rank_events[rank])
        busiest_ns = max(busiest_ns, scheduler.rank_ns[rank])
    pace.spent_events += busiest_events
    pace.unreviewed_events += busiest_events
    scheduler.spent.busiest_ns += busiest_ns
    return busiest_events


@compiled
def _advance_round(scheduler: Scheduler) -> None:
    """Advance the executions that the coordinator waits for, and fit the next round's span to half a slice's events.

    So all reach the end of a round together, where they are verified and can be checkpointed or moved.
    """
    coordinator, pace = scheduler.coordinator, scheduler.pace
    from_ps, until_ps = list_due(coordinator, pace.span_ps)
    events = _run_due(scheduler, until_ps, True)
    span_ps, wanted_events = min(until_ps, pace.least_reached_ps) - from_ps, coordinator.tuning.slice_events / 2
    if span_ps > 0 and (events > wanted_events or span_ps == pace.span_ps):
        fitted_ps = int(min(span_ps * min(2.0, wanted_events / max(1, events)), LAST_PS))
        pace.span_ps = max(fitted_ps, coordinator.network.limits.lookahead_ps)


@compiled
def _merge_round(scheduler: Scheduler) -> int:
    """Bring the kernels that are to be merged nearer to the verified time, or merge them once all are there."""
    coordinator, merges = scheduler.coordinator, scheduler.coordinator.merges
    for i in range(len(merges)):
        for e in (merges[i].host, merges[i].guest):
            if coordinator.executions[e].has_failed:
                coordinator.cursor.failed = e
                return FAILED
            list_if_behind(coordinator, e, coordinator.cursor.verified_ps)
    if len(coordinator.due):
        _run_due(scheduler, coordinator.cursor.verified_ps, False)
        return GOING
    for i in range(len(merges)):
        order_merge(scheduler, merges[i].host, merges[i].guest)
    truncate(merges, 0)
    _play_round(scheduler)
    return GOING


@compiled
def _steer(scheduler: Scheduler) -> int:
    """Go on for about one slice's events, or until the run ends. Return GOING, or why it has ended.

    It returns before a round, not after one, since kernels then stand at a verified time and a save loses no work.
    """
    coordinator, pace = scheduler.coordinator, scheduler.pace
    pace.spent_events = 0
    step_events = 0
    while True:
        status = step(coordinator)
        spent_events = step_events if status == GOING else step_events + pace.spent_events
        if spent_events >= coordinator.tuning.slice_events and status <= MERGING:
            return GOING
        step_events += _STEP_EVENTS
        if status == WAITING:
            _advance_round(scheduler)
        elif status == MERGING:
            status = _merge_round(scheduler)
        if status > MERGING:
            return status


@compiled
def _catch_up(scheduler: Scheduler) -> int:
    """Bring every sub-task one slice nearer to the stop time, in a kernel of its own. Return whether any was behind."""
    coordinator, stop_ps = scheduler.coordinator, scheduler.coordinator.cursor.stop_ps
    for t in range(len(coordinator.subtasks)):
        subtask = coordinator.subtasks[t]
        if subtask.alive:
            if subtask.execution == NONE:
                begin_execution(coordinator, t)
            keep_before(coordinator, coordinator.executions[subtask.execution], stop_ps)
            list_if_behind(coordinator, subtask.execution, stop_ps)
    is_behind = len(coordinator.due) > 0
    _run_due(scheduler, stop_ps, False)
    return is_behind


@compiled
def _gather_all(scheduler: Scheduler) -> None:
    """Bring every kernel to rank 0, whole and at a verified time, so that the run can be saved."""
    coordinator, verified_ps = scheduler.coordinator, scheduler.coordinator.cursor.verified_ps
    _close_ended(scheduler)
    _play_round(scheduler)
    for e in range(len(coordinator.executions)):
        execution = coordinator.executions[e]
        if execution.alive:
            if execution.now_ps > verified_ps or execution.has_failed:
                if execution.subtask != NONE:
                    note_change(coordinator, execution.subtask, min(verified_ps, execution.now_ps - 1))
                roll_back(coordinator, execution)
            prepare(scheduler, e)
            order_move(scheduler, e, 0, 1)
    _play_round(scheduler)


@compiled
def _close_all(scheduler: Scheduler) -> None:
    """Close every kernel, however far it has come."""
    coordinator = scheduler.coordinator
    _close_ended(scheduler)
    _play_round(scheduler)
    for e in range(len(coordinator.executions)):
        if coordinator.executions[e].alive:
            order_close(scheduler, e, True)
    _play_round(scheduler)


@long_entry
def work(scheduler: Scheduler, goal: int) -> int:
    """Do what Python asks for. One entry serves all four goals, since each entry compiles all that it calls anew."""
    if goal == STEER:
        return _steer(scheduler)
    if goal == CATCH_UP:
        return _catch_up(scheduler)
    if goal == GATHER:
        _gather_all(scheduler)
    else:
        _close_all(scheduler)
    return 0
