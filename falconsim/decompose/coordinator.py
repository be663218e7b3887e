"""The coordinator walks the tree in simulated time. It starts operations and commits milestones, and runs no packet."""

from falconsim.decompose.buffers import list_conflict, suspect
from falconsim.decompose.following import follow_all, recall
from falconsim.decompose.lookahead import deadline_ps, list_if_unsettled, must_wait, renew_deadline
from falconsim.decompose.milestones import next_milestone_ps, schedule_first, take_subtask
from falconsim.decompose.state import FAILS, Coordinator
from falconsim.decompose.subtasks import drain, finish_if_done, merge, start
from falconsim.kernels.agenda import Agenda, pop
from falconsim.kernels.jit import compiled, inlined
from falconsim.kernels.jit.growing import give_back, truncate
from falconsim.kernels.layout import DRAINED, NEVER, NONE
from falconsim.tree.walk import gather, leave, next_start_ps

GOING, WAITING, MERGING, DONE, STOPPED, FAILED, LATE = range(7)
"""What a step found. There is more to do; it is at its deadline; kernels are to be merged; all has run; it is at the
stop time; it has committed a failure; or a wrong lookahead has let it pass a start."""


@compiled
def _review(coordinator: Coordinator, t: int) -> None:
    """Look up a sub-task that has changed, and let it bring the deadline forward."""
    subtask, cursor = coordinator.subtasks[t], coordinator.cursor
    subtask.changed = False
    schedule_first(coordinator, t)
    if subtask.execution == NONE:
        recall(coordinator, t)
    list_if_unsettled(coordinator, t)
    if subtask.on_fabric and subtask.known_ps < cursor.fabric_known_ps:
        renew_deadline(coordinator)
    if subtask.place != NONE:
        cursor.deadline_ps = min(cursor.deadline_ps, deadline_ps(coordinator, subtask))
        cursor.is_stale = True


@compiled
def _check_buffer(coordinator: Coordinator, switch: int) -> None:
    """Merge the sub-tasks that may have changed each other in a switch's buffer."""
    coordinator.buffers[switch].unchecked = False
    list_conflict(coordinator, switch)
    if len(coordinator.scratch) < 2:
        return
    t = coordinator.scratch[0]
    for i in range(1, len(coordinator.scratch)):
        t = merge(coordinator, t, coordinator.scratch[i])
        coordinator.tally.buffer_merges += 1
    suspect(coordinator, switch)


@compiled
def _settle(coordinator: Coordinator) -> None:
    """Review the sub-tasks that have changed, and check the buffers whose use has, until none is left."""
    changed, unchecked = coordinator.changed, coordinator.unchecked
    while len(changed) or len(unchecked):
        for i in range(len(changed)):
            if coordinator.subtasks[changed[i]].changed:
                _review(coordinator, changed[i])
        truncate(changed, 0)
        while len(unchecked):
            switch = unchecked[len(unchecked) - 1]
            truncate(unchecked, len(unchecked) - 1)
            _check_buffer(coordinator, switch)


@compiled
def _commit(coordinator: Coordinator, t: int) -> None:
    """Pass a sub-task's first milestone, and its others of that picosecond."""
    subtask, milestones, cursor = coordinator.subtasks[t], coordinator.milestones, coordinator.cursor
    at_ps = milestones[subtask.first_milestone].at_ps
    cursor.undisturbed_ps = max(cursor.undisturbed_ps, at_ps)
    while subtask.first_milestone != NONE and milestones[subtask.first_milestone].at_ps == at_ps:
        m = subtask.first_milestone
        milestone = milestones[m]
        if milestone.member == FAILS:
            cursor.failed = milestone.operation
        elif coordinator.running_of[milestone.operation]:
            r = coordinator.running_of[milestone.operation] - 1
            if milestone.member == DRAINED:
                drain(coordinator, t, r, at_ps, milestone.outcome)
            else:
                coordinator.running[r].committed_ps = at_ps
                leave(coordinator.walk, milestone.operation, milestone.member, at_ps)
        subtask.first_milestone = milestone.next
        give_back(milestones, m)
    schedule_first(coordinator, t)
    finish_if_done(coordinator, t)


@inlined
def _commit_next(coordinator: Coordinator, agenda: Agenda, until_ps: int) -> bool:
    """Commit an agenda's next milestone if it is no later than a time. Return whether it was."""
    if next_milestone_ps(coordinator, agenda) > until_ps:
        return False
    _commit(coordinator, take_subtask(agenda))
    return True


@inlined
def _next_ps(coordinator: Coordinator) -> int:
    """Return the time of the next thing that is known to happen."""
    cursor, fabric_ps = coordinator.cursor, next_milestone_ps(coordinator, coordinator.fabric_agenda)
    if coordinator.walk.batch.size.entries:
        return cursor.now_ps
    next_ps = min(next_start_ps(coordinator.walk), next_milestone_ps(coordinator, coordinator.agenda), cursor.stop_ps)
    return min(next_ps, fabric_ps if fabric_ps <= cursor.fabric_known_ps else NEVER)


@compiled
def _meet_deadline(coordinator: Coordinator) -> int:
    """Go up to the deadline and wait there, unless more has become known since it was worked out."""
    cursor = coordinator.cursor
    if cursor.is_stale:
        follow_all(coordinator)
        renew_deadline(coordinator)
        cursor.is_stale = False
        return GOING
    if cursor.now_ps < cursor.deadline_ps - 1:
        cursor.now_ps = cursor.deadline_ps - 1
        return GOING
    return WAITING


@compiled
def _start_batch(coordinator: Coordinator) -> None:
    """Start the operations of this picosecond, unless one of them must first know whether its links are free."""
    batch, waits = coordinator.walk.batch, False
    for i in range(batch.size.entries):
        waits |= must_wait(coordinator, batch.entries[i].subject)
    while batch.size.entries and not waits:
        start(coordinator, pop(batch))


@compiled
def step(coordinator: Coordinator) -> int:
    """Do the next thing. In each picosecond the milestones come first, and then the starts.

    A milestone on the fabric is committed only once its time is verified, which may be after the coordinator passed it.
    """
    cursor, walk = coordinator.cursor, coordinator.walk
    _settle(coordinator)
    if len(coordinator.merges):
        return MERGING
    cursor.verified_ps = max(cursor.verified_ps, min(cursor.now_ps, cursor.fabric_known_ps))
    if _commit_next(coordinator, coordinator.agenda, cursor.now_ps):
        return GOING if cursor.failed == NONE else FAILED
    if _commit_next(coordinator, coordinator.fabric_agenda, cursor.verified_ps):
        return GOING if cursor.failed == NONE else FAILED
    if cursor.unfinished == 0 and next_start_ps(walk) == NEVER and walk.batch.size.entries == 0:
        return DONE
    if next_start_ps(walk) < cursor.now_ps:
        return LATE
    next_ps = _next_ps(coordinator)
    if cursor.deadline_ps <= next_ps:
        return _meet_deadline(coordinator)
    if cursor.now_ps < next_ps:
        cursor.now_ps = next_ps
    elif cursor.now_ps == cursor.stop_ps:
        return STOPPED
    elif walk.batch.size.entries:
        _start_batch(coordinator)
    else:
        gather(walk, next_ps)
        cursor.undisturbed_ps = next_ps + 1
    return GOING
