"""How far the sweep may go on what is known, and which executions must go on when it gets there.

Executing is put off for as long as possible, since by then more joiners are known. Through shared buffers any sub-task
on the fabric could change any other, so there all count as known only as far as the least known one.
"""

from falconsim.decompose.memo import (
    add_prefix,
    best_entry,
    clear_keys,
    extend_keys,
    follow,
    hope_ps,
    key_subtask,
    look_up,
    open_result,
    reach_ps,
    register,
    valid_until_ps,
)
from falconsim.decompose.state import Footprint, SubTask, Sweep, epoch_at, has_room
from falconsim.decompose.subtasks import execute, finish_if_done, is_small, new_execution
from falconsim.kernels.jit import compiled, entry, inlined
from falconsim.kernels.layout import LAST_PS, NEVER, NONE


@inlined
def _unknown_ps(sweep: Sweep, subtask: SubTask) -> int:
    """The first time at which it may have a milestone that the sweep cannot commit."""
    return min(sweep.cursor.fabric_known_ps if subtask.pooled else subtask.known_ps, LAST_PS) + 1


@inlined
def _start_bound_ps(sweep: Sweep, subtask: SubTask) -> int:
    """The earliest start that could follow from such a milestone."""
    unknown_ps = _unknown_ps(sweep, subtask)
    bound_ps = max(unknown_ps + min(subtask.reaction_ps, LAST_PS), subtask.start_bound_ps)
    if subtask.latest_ps >= unknown_ps:  # The lookahead leaves out a member that has left, but it may yet leave sooner.
        return bound_ps
    return max(bound_ps, min(unknown_ps - 1 + subtask.lookahead_ps, subtask.fresh_bound_ps))


@inlined
def deadline_ps(sweep: Sweep, subtask: SubTask) -> int:
    if subtask.open == 0 and subtask.known_ps == NEVER:
        return NEVER
    unknown_ps = _unknown_ps(sweep, subtask)
    needed_ps = subtask.needed_ps if subtask.needed_ps >= unknown_ps else max(unknown_ps, sweep.cursor.stop_ps)
    return min(_start_bound_ps(sweep, subtask), needed_ps)


@compiled
def _would_roll_back(sweep: Sweep, footprint: Footprint) -> bool:
    """Whether it bridges sub-tasks of which a large one has run beyond the verified time, at which they would merge."""
    cursor, last, bridges, is_ahead = sweep.cursor, NONE, False, False
    for i in range(footprint.first_port, footprint.first_port + footprint.links):
        holder = sweep.links[sweep.footprint_ports[i] >> 1].holder + 0
        if holder not in (NONE, last):
            subtask, bridges, last = sweep.subtasks[holder], last != NONE, holder
            is_large = subtask.pooled and subtask.execution != NONE and subtask.hops >= cursor.large_hops
            is_ahead |= is_large and cursor.fabric_known_ps < subtask.known_ps <= cursor.now_ps
    return bridges and is_ahead


@compiled
def must_wait(sweep: Sweep, operation: int) -> bool:
    """Whether starting it now would join a holder of its links that may have drained, or roll one back needlessly."""
    footprint, cursor, waits = sweep.footprints[sweep.walk.operation_shape[operation]], sweep.cursor, False
    would_roll_back = _would_roll_back(sweep, footprint)
    for i in range(footprint.first_port, footprint.first_port + footprint.links):
        holder = sweep.links[sweep.footprint_ports[i] >> 1].holder
        if holder != NONE and not (holder == cursor.commons and is_small(footprint)):
            subtask = sweep.subtasks[holder]
            free_ps = _unknown_ps(sweep, subtask)
            if holder != cursor.commons:  # The commons gives up its links one operation at a time.
                free_ps = max(subtask.busy_ps, free_ps + subtask.work_ps)
            if (free_ps <= cursor.now_ps or (would_roll_back and subtask.pooled)) and subtask.open:
                subtask.needed_ps, cursor.deadline_ps, waits = cursor.now_ps, cursor.now_ps, True
    return waits


@compiled
def renew_deadline(sweep: Sweep) -> None:
    cursor = sweep.cursor
    cursor.known_ps = cursor.fabric_known_ps = cursor.deadline_ps = NEVER
    for t in range(sweep.used.subtasks):
        if sweep.subtasks[t].alive and sweep.subtasks[t].pooled:
            cursor.fabric_known_ps = min(cursor.fabric_known_ps, sweep.subtasks[t].known_ps)
    for t in range(sweep.used.subtasks):
        if sweep.subtasks[t].alive:
            cursor.known_ps = min(cursor.known_ps, sweep.subtasks[t].known_ps)
            cursor.deadline_ps = min(cursor.deadline_ps, deadline_ps(sweep, sweep.subtasks[t]))


@inlined
def _lacks_result(subtask: SubTask) -> bool:
    return subtask.alive and subtask.known_ps < NEVER


@inlined
def _rows_needed(sweep: Sweep, subtask: SubTask) -> int:
    return (
        4 * subtask.key_cost * subtask.reusable
        + 4 * subtask.size * (subtask.execution == NONE)
        + sweep.used.subtasks
        + 8
    )


@compiled
def follow_all(sweep: Sweep) -> int:
    """Returns how many sub-tasks have learnt more from the results of equal ones, or NONE if there is no room."""
    learnt = 0
    for t in range(sweep.used.subtasks):
        subtask = sweep.subtasks[t]
        if _lacks_result(subtask) and subtask.entry != NONE:
            if not has_room(sweep, _rows_needed(sweep, subtask)):
                return NONE
            if follow(sweep, t):
                learnt += 1
                finish_if_done(sweep, t)
    return learnt


@compiled
def _is_awaited(sweep: Sweep, subtask: SubTask, fabric_ps: int) -> bool:
    if subtask.pooled:
        return subtask.known_ps < fabric_ps
    return deadline_ps(sweep, subtask) <= sweep.cursor.deadline_ps


@compiled
def _hopes(sweep: Sweep, subtask: SubTask) -> bool:
    """Whether its entry has more to tell, now or once that result's execution has gone on."""
    if subtask.entry == NONE or subtask.known_ps >= valid_until_ps(sweep, subtask):
        return False
    return hope_ps(sweep, subtask.entry) > subtask.known_ps - sweep.running[subtask.first].start_ps


@compiled
def _execution_for(sweep: Sweep, t: int) -> int:
    """Its own, or that of an equal sub-task. NONE if the memo or the cache folder may have more to tell first."""
    subtask = sweep.subtasks[t]
    if subtask.execution != NONE:
        return subtask.execution
    if subtask.reusable and not _hopes(sweep, subtask):
        look_up(sweep, t)
    if _hopes(sweep, subtask):
        row = sweep.entries[subtask.entry]
        is_ahead = reach_ps(sweep, row) > subtask.known_ps - sweep.running[subtask.first].start_ps
        return NONE if is_ahead else sweep.results[row.result].execution
    if sweep.cursor.has_cache and subtask.reusable and not subtask.asked:
        return NONE
    execute(sweep, t)
    register(sweep, t)
    return subtask.execution


@compiled
def _own_safe_ps(sweep: Sweep, subtask: SubTask, safe_ps: int) -> int:
    """Its own leaves can bring it a joiner too. The kernel stops for new ones, but not for those that it has told."""
    m = subtask.first_milestone + 0
    while m != NONE and sweep.milestones[m].at_ps < safe_ps:
        milestone = sweep.milestones[m]
        if milestone.member >= 0 and sweep.running_of[milestone.operation]:
            reaction_ps = sweep.running[sweep.running_of[milestone.operation] - 1].reaction_ps
            safe_ps = min(safe_ps, max(milestone.at_ps + reaction_ps, sweep.cursor.deadline_ps))
        m = milestone.next
    return safe_ps


@compiled
def _list_demand(sweep: Sweep, t: int, safe_ps: int) -> None:
    subtask, execution = sweep.subtasks[t], _execution_for(sweep, t)
    if execution != NONE or not _hopes(sweep, subtask):
        demand = sweep.demands[sweep.used.demands]
        demand.execution, demand.subtask = execution, t
        demand.safe_ps = _own_safe_ps(sweep, subtask, safe_ps) if execution == subtask.execution else NONE
        demand.known_ps, demand.hops, demand.reaction_ps = subtask.known_ps, subtask.hops, subtask.reaction_ps
        demand.has_joiner = subtask.needed_ps == sweep.cursor.now_ps and sweep.walk.batch.size.entries > 0
        sweep.used.demands += 1


@compiled
def _earliest_starts(sweep: Sweep, next_ps: int) -> tuple[int, int, int]:
    """The earliest start that could follow from any sub-task, which one that is, and the earliest from any other."""
    least_ps, first, second_ps = next_ps, NONE, next_ps
    for t in range(sweep.used.subtasks):
        if sweep.subtasks[t].alive and sweep.subtasks[t].open:
            bound_ps = _start_bound_ps(sweep, sweep.subtasks[t])
            if bound_ps < least_ps:
                least_ps, first, second_ps = bound_ps, t, least_ps
            else:
                second_ps = min(second_ps, bound_ps)
    return least_ps, first, second_ps


@compiled
def _fabric_deadline_ps(sweep: Sweep) -> int:
    """The sweep's deadline if a sub-task on the fabric has set it, or else NONE."""
    for t in range(sweep.used.subtasks):
        subtask = sweep.subtasks[t]
        if subtask.alive and subtask.pooled and deadline_ps(sweep, subtask) <= sweep.cursor.deadline_ps:
            return sweep.cursor.deadline_ps
    return NONE


@compiled
def _register_changed(sweep: Sweep) -> bool:
    """Executions file their new keys first, so that equal sub-tasks which changed alike find them."""
    for t in range(sweep.used.subtasks):
        subtask = sweep.subtasks[t]
        if _lacks_result(subtask) and subtask.execution != NONE and not subtask.hashed:
            if not has_room(sweep, _rows_needed(sweep, subtask)):
                return False
            register(sweep, t)
    return True


@compiled
def list_demands(sweep: Sweep, next_ps: int) -> bool:
    """Those that the sweep waits for come first. Returns False if there is no room."""
    if not _register_changed(sweep):
        return False
    fabric_ps, (least_ps, first, second_ps) = _fabric_deadline_ps(sweep), _earliest_starts(sweep, next_ps)
    sweep.used.demands = 0
    for awaited in (True, False):
        for t in range(sweep.used.subtasks if awaited or sweep.cursor.lists_all else 0):
            subtask = sweep.subtasks[t]
            if _lacks_result(subtask) and _is_awaited(sweep, subtask, fabric_ps) == awaited:
                if not has_room(sweep, _rows_needed(sweep, subtask)):
                    return False
                if awaited or subtask.execution != NONE:
                    _list_demand(sweep, t, second_ps if t == first else least_ps)
        if awaited:
            sweep.cursor.awaited = sweep.used.demands
    return True


@entry
def leave_keys(sweep: Sweep, t: int) -> None:
    """In `sweep.keys`, for a search of the cache folder."""
    key_subtask(sweep, sweep.subtasks[t])
    sweep.subtasks[t].asked = True


@entry
def is_new(sweep: Sweep, operation: int) -> bool:
    """Whether the operation, run alone from now on, would give a result that the memo lacks. It leaves its keys."""
    now_ps = sweep.cursor.now_ps
    clear_keys(sweep, now_ps)
    extend_keys(sweep, operation, now_ps, 0)
    settled = not sweep.network.epochs[epoch_at(sweep.network, now_ps)].outage_may_end
    return settled and hope_ps(sweep, best_entry(sweep)) < NEVER


@entry
def execute_ahead(sweep: Sweep, operation: int) -> int:
    """Returns an execution of the operation alone, for a rank that would idle. There is room."""
    execution, now_ps = new_execution(sweep, NONE), sweep.cursor.now_ps
    clear_keys(sweep, now_ps)
    open_result(sweep, execution, now_ps, NEVER, 1, add_prefix(sweep, operation, now_ps, 0))
    return execution


@entry
def execute_all(sweep: Sweep) -> None:
    """When the run is cut short, only a kernel can say how far a sub-task has come. There is room."""
    for t in range(sweep.used.subtasks):
        if sweep.subtasks[t].alive and sweep.subtasks[t].execution == NONE:
            execute(sweep, t)
