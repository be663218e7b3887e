"""Following a result: a sub-task with no execution takes its milestones and its use of buffers from the memo."""

from falconsim.decompose.buffers import enter_use, withdraw_uses
from falconsim.decompose.keys import can_afford_keys, origin_ps, valid_until_ps
from falconsim.decompose.lookahead import review_bounds
from falconsim.decompose.memo import look_up, reach_ps
from falconsim.decompose.milestones import add_milestone, is_uncommitted, new_milestone, schedule_first
from falconsim.decompose.numbering import number_subtask
from falconsim.decompose.state import Coordinator, Result, SubTask
from falconsim.decompose.subtasks import finish_if_done
from falconsim.kernels.jit import compiled
from falconsim.kernels.jit.growing import append, truncate
from falconsim.kernels.layout import NEVER, NONE
from falconsim.tree.walk import reaction_ps


@compiled
def _take_reports(coordinator: Coordinator, subtask: SubTask, result: Result, known_ps: int) -> None:
    """Make milestones of the result's reports up to a time, but for those that the sub-task has had."""
    operations, first_ps = coordinator.scratch, origin_ps(coordinator, subtask)
    truncate(operations, 0)
    r = subtask.first
    while r != NONE:
        append(operations, coordinator.running[r].operation)
        r = coordinator.running[r].next
    while subtask.reports_taken < result.reports:
        report = coordinator.reports[result.first_report + subtask.reports_taken]
        at_ps = first_ps + report.at_ps
        if at_ps > known_ps:
            return
        subtask.reports_taken += 1
        operation = operations[report.operation]
        if at_ps > subtask.known_ps and is_uncommitted(coordinator, operation, report.member, at_ps):
            m = new_milestone(coordinator, at_ps, operation, report.member, report.subject)
            add_milestone(coordinator, subtask, m)


@compiled
def _take_lookahead(coordinator: Coordinator, subtask: SubTask, result: Result) -> None:
    """Take the result's lookahead. What follows an operation is no part of its key, and may follow sooner here."""
    sooner_ps, p, r = 0, result.first_prefix, subtask.first
    while r != NONE:
        their_ps = reaction_ps(coordinator.walk, coordinator.prefixes[p].operation)
        sooner_ps = max(sooner_ps, their_ps - coordinator.running[r].reaction_ps)
        p += 1
        r = coordinator.running[r].next
    subtask.work_ps = max(0, result.work_ps - sooner_ps)
    subtask.wait_ps = max(0, result.wait_ps - sooner_ps)
    subtask.drain_ps = result.drain_ps


@compiled
def _take_uses(coordinator: Coordinator, t: int, result: Result) -> None:
    """Enter the result's use of buffers at the sub-task's own switches."""
    subtask, numbers = coordinator.subtasks[t], coordinator.numbers
    withdraw_uses(coordinator, t)
    number_subtask(coordinator, subtask)
    for switch in range(numbers.size.switches):
        enter_use(coordinator, t, numbers.switch_order[switch], coordinator.uses[result.first_use + switch])
    subtask.uses_hash = result.uses_hash


@compiled
def _take_result(coordinator: Coordinator, t: int, number: int, known_ps: int) -> None:
    """Learn from a result what a sub-task does up to a time."""
    subtask, result = coordinator.subtasks[t], coordinator.results[number]
    if subtask.result != number:
        subtask.result = number
        subtask.reports_taken = 0
        subtask.uses_hash = NONE
    _take_reports(coordinator, subtask, result, known_ps)
    subtask.known_ps = known_ps
    subtask.work_ps = 0
    subtask.wait_ps = 0
    subtask.drain_ps = 0
    if known_ps < NEVER:
        if result.execution != NONE and known_ps == origin_ps(coordinator, subtask) + result.known_ps:
            _take_lookahead(coordinator, subtask, result)
        review_bounds(coordinator, subtask)
    schedule_first(coordinator, t)
    if subtask.on_fabric and subtask.uses_hash != result.uses_hash:
        _take_uses(coordinator, t, result)


@compiled
def follow(coordinator: Coordinator, t: int) -> bool:
    """Take from a sub-task's entry whatever is new. Return whether there was any."""
    subtask = coordinator.subtasks[t]
    if subtask.entry == NONE or subtask.known_ps == NEVER:
        return False
    row = coordinator.entries[subtask.entry]
    first_ps, known_ps = origin_ps(coordinator, subtask), valid_until_ps(coordinator, subtask)
    result = coordinator.results[row.result]
    if reach_ps(coordinator, row) < NEVER:
        known_ps = min(known_ps, first_ps + reach_ps(coordinator, row))
    elif first_ps + coordinator.reports[result.first_report + result.reports - 1].at_ps <= known_ps:
        known_ps = NEVER
    if known_ps <= subtask.known_ps:
        return False
    _take_result(coordinator, t, row.result, known_ps)
    return True


@compiled
def follow_all(coordinator: Coordinator) -> None:
    """Let every sub-task learn what the executions of equal ones have found."""
    for place in range(len(coordinator.unsettled)):
        t = coordinator.unsettled[place]
        if coordinator.subtasks[t].place == place and follow(coordinator, t):
            finish_if_done(coordinator, t)


@compiled
def recall(coordinator: Coordinator, t: int) -> None:
    """Look up a sub-task that has no execution and has just changed.

    Most are one operation of a shape that has run alone before, with the same inputs. Those need no key.
    """
    subtask = coordinator.subtasks[t]
    running = coordinator.running[subtask.first]
    footprint = coordinator.footprints[running.shape]
    is_lone = subtask.size == 1 and not footprint.sees_epochs and valid_until_ps(coordinator, subtask) == NEVER
    if is_lone and footprint.lone_result != NONE and footprint.lone_inputs == running.first_input:
        _take_result(coordinator, t, footprint.lone_result, NEVER)
    elif can_afford_keys(coordinator, subtask):
        subtask.key_spending += subtask.key_cost
        look_up(coordinator, subtask)
        follow(coordinator, t)
        repeats_alike = coordinator.cursor.reuse and not coordinator.network.rules.draws_per_operation
        if is_lone and repeats_alike and subtask.known_ps == NEVER:
            footprint.lone_result = subtask.result
            footprint.lone_inputs = running.first_input
