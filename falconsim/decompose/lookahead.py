"""How far the coordinator may go on what is known, and how far kernels may.

Through shared buffers any sub-task on the fabric could change any other. What the coordinator commits is final, so its
*deadline* takes them all as known only as far as the least known one. A kernel can be rolled back if the buffer check
fails, so the *safe time* takes each sub-task at its word.
"""

from falconsim.decompose.milestones import next_milestone_ps
from falconsim.decompose.state import Coordinator, Running, SubTask
from falconsim.kernels.jit import compiled, inlined
from falconsim.kernels.jit.growing import append, give_back, truncate
from falconsim.kernels.layout import LAST_PS, NEVER, NONE
from falconsim.tree.walk import next_start_ps


@compiled
def note_bounds(coordinator: Coordinator, subtask: SubTask, running: Running) -> None:
    """Let an open operation's footprint bound what its sub-task can do, and when."""
    bound_ps = running.start_ps + coordinator.footprints[running.shape].bound_ps
    subtask.busy_ps = max(subtask.busy_ps, bound_ps)
    subtask.reaction_ps = min(subtask.reaction_ps, running.reaction_ps)
    subtask.start_bound_ps = min(subtask.start_bound_ps, bound_ps + running.reaction_ps)
    if running.start_ps >= subtask.known_ps:  # No kernel's lookahead covers it yet.
        subtask.work_ps = min(subtask.work_ps, bound_ps + running.reaction_ps - subtask.known_ps)
        subtask.wait_ps = min(subtask.wait_ps, bound_ps + running.reaction_ps - subtask.known_ps)


@compiled
def review_bounds(coordinator: Coordinator, subtask: SubTask) -> None:
    """Work out a sub-task's bounds anew, after it has got a new lookahead.

    Drained operations no longer bound anything, and are dropped unless a key or a new execution needs them.
    """
    subtask.start_bound_ps = NEVER
    subtask.reaction_ps = NEVER
    keeps_drained = subtask.reusable or subtask.execution == NONE
    before, r = NONE, subtask.first
    while r != NONE:
        running = coordinator.running[r]
        following = running.next
        if not running.drained:
            note_bounds(coordinator, subtask, running)
        if keeps_drained or not running.drained or r == subtask.last:
            before = r
        else:
            if before == NONE:
                subtask.first = following
            else:
                coordinator.running[before].next = following
            give_back(coordinator.running, r)
        r = following


@inlined
def is_finished(subtask: SubTask) -> bool:
    """Return whether all of a sub-task is known and committed."""
    return subtask.open == 0 and subtask.known_ps == NEVER


@inlined
def _unknown_ps(coordinator: Coordinator, subtask: SubTask) -> int:
    """Return the first time at which a sub-task may have a milestone that the coordinator cannot commit."""
    return min(coordinator.cursor.fabric_known_ps if subtask.on_fabric else subtask.known_ps, LAST_PS) + 1


@inlined
def _certain_start_ps(coordinator: Coordinator, subtask: SubTask) -> int:
    """Return the earliest start that could follow from such a milestone, whatever happens in shared buffers."""
    unknown_ps = _unknown_ps(coordinator, subtask)
    start_ps = max(unknown_ps + min(subtask.reaction_ps, LAST_PS), subtask.start_bound_ps)
    if subtask.latest_ps >= unknown_ps:
        return start_ps  # The lookahead leaves out a member that has left, but it may yet leave sooner.
    return max(start_ps, unknown_ps - 1 + subtask.work_ps)


@inlined
def _expected_start_ps(coordinator: Coordinator, subtask: SubTask) -> int:
    """Return the earliest start that could follow from a sub-task's leaves, if the buffer check passes."""
    reaction_ps = min(subtask.reaction_ps, LAST_PS)
    start_ps = min(subtask.known_ps, LAST_PS) + max(subtask.wait_ps, reaction_ps + 1)
    if subtask.first_milestone != NONE:
        start_ps = min(start_ps, coordinator.milestones[subtask.first_milestone].at_ps + reaction_ps)
    return max(start_ps, _certain_start_ps(coordinator, subtask))


@inlined
def deadline_ps(coordinator: Coordinator, subtask: SubTask) -> int:
    """Return the time that the coordinator cannot reach without knowing more of a sub-task."""
    if is_finished(subtask):
        return NEVER
    unknown_ps = _unknown_ps(coordinator, subtask)
    needed_ps = max(subtask.needed_ps, coordinator.cursor.needed_ps) if subtask.on_fabric else subtask.needed_ps
    if needed_ps < unknown_ps:
        needed_ps = max(unknown_ps, coordinator.cursor.stop_ps)
    return min(_certain_start_ps(coordinator, subtask), needed_ps)


@inlined
def _is_unsettled(subtask: SubTask) -> bool:
    """Return whether a sub-task can hold the coordinator up."""
    return subtask.on_fabric or subtask.known_ps < NEVER


@inlined
def list_if_unsettled(coordinator: Coordinator, t: int) -> None:
    """Put a sub-task on the list of those that the deadline follows from, if it belongs there."""
    subtask = coordinator.subtasks[t]
    if subtask.place == NONE and _is_unsettled(subtask):
        subtask.place = len(coordinator.unsettled)
        append(coordinator.unsettled, t)


@compiled
def renew_deadline(coordinator: Coordinator) -> None:
    """Work out the deadline, and strike from the list the sub-tasks that have ended or are settled."""
    cursor, unsettled, listed = coordinator.cursor, coordinator.unsettled, 0
    cursor.known_ps = NEVER
    cursor.fabric_known_ps = NEVER
    for place in range(len(unsettled)):
        subtask = coordinator.subtasks[unsettled[place]]
        if subtask.place != place:
            continue
        if not _is_unsettled(subtask):
            subtask.place = NONE
            continue
        unsettled[listed] = unsettled[place]
        subtask.place = listed
        listed += 1
        cursor.known_ps = min(cursor.known_ps, subtask.known_ps)
        if subtask.on_fabric:
            cursor.fabric_known_ps = min(cursor.fabric_known_ps, subtask.known_ps)
    truncate(unsettled, listed)
    cursor.deadline_ps = NEVER
    for place in range(listed):
        cursor.deadline_ps = min(cursor.deadline_ps, deadline_ps(coordinator, coordinator.subtasks[unsettled[place]]))


@compiled
def must_wait(coordinator: Coordinator, operation: int) -> bool:
    """Return whether an operation must know more before it starts now.

    It must not join a sub-task that may have drained, since it could then stand alone and be reused. Nor may it meet a
    kernel that has run beyond the verified time, since a merge would roll that back.
    """
    footprint, cursor = coordinator.footprints[coordinator.walk.operation_shape[operation]], coordinator.cursor
    waits = False
    for i in range(footprint.first_port, footprint.first_port + footprint.links):
        holder = coordinator.links[coordinator.footprint_ports[i] >> 1].holder
        if holder == NONE:
            continue
        subtask = coordinator.subtasks[holder]
        free_ps = max(subtask.busy_ps, _unknown_ps(coordinator, subtask) + subtask.drain_ps)
        if subtask.open and free_ps <= cursor.now_ps:
            subtask.needed_ps = cursor.now_ps
            waits = True
        if subtask.execution != NONE and coordinator.executions[subtask.execution].now_ps > cursor.verified_ps:
            cursor.needed_ps = cursor.now_ps
            waits |= cursor.verified_ps < cursor.now_ps
    if waits:
        cursor.deadline_ps = cursor.now_ps
        cursor.is_stale = True
    return waits


@compiled
def safe_time_ps(coordinator: Coordinator) -> int:
    """Return the earliest time at which an operation could start that no execution has been given yet."""
    walk, cursor = coordinator.walk, coordinator.cursor
    if walk.batch.size.entries:
        return cursor.now_ps
    safe_ps = min(next_start_ps(walk), next_milestone_ps(coordinator, coordinator.agenda), cursor.stop_ps)
    for place in range(len(coordinator.unsettled)):
        subtask = coordinator.subtasks[coordinator.unsettled[place]]
        if subtask.open:
            safe_ps = min(safe_ps, _expected_start_ps(coordinator, subtask))
    return safe_ps
