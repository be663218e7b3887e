"""Each sub-task's milestones that are known and not yet committed, and the agendas that order them all."""

from falconsim.decompose.state import Coordinator, SubTask
from falconsim.kernels.agenda import Agenda, first_ps, pop, push
from falconsim.kernels.jit import compiled, inlined
from falconsim.kernels.jit.growing import add_row, give_back
from falconsim.kernels.layout import DRAINED, NEVER, NONE

_SUBTASK_BITS = 27
_SUBTASK_MASK = (1 << _SUBTASK_BITS) - 1


@compiled
def new_milestone(coordinator: Coordinator, at_ps: int, operation: int, member: int, outcome: int) -> int:
    """Return a milestone that is in no chain yet."""
    m = add_row(coordinator.milestones)
    milestone = coordinator.milestones[m]
    milestone.at_ps = at_ps
    milestone.operation = operation
    milestone.member = member
    milestone.outcome = outcome
    return m


@compiled
def cut_chain(coordinator: Coordinator, first: int, at_ps: int) -> tuple[int, int]:
    """Drop a chain's milestones after a time. Return the first and the last of those that are left."""
    milestones, last, m = coordinator.milestones, NONE, first
    while m != NONE and milestones[m].at_ps <= at_ps:
        last = m
        m = milestones[m].next
    while m != NONE:
        dropped = m
        m = milestones[m].next
        give_back(milestones, dropped)
    if last == NONE:
        return NONE, NONE
    milestones[last].next = NONE
    return first, last


@compiled
def merge_chains(coordinator: Coordinator, a: int, b: int) -> tuple[int, int]:
    """Make one chain of two, in order of time. Return its first and its last milestone."""
    milestones, first, last = coordinator.milestones, NONE, NONE
    while a != NONE or b != NONE:
        if a == NONE or (b != NONE and milestones[b].at_ps < milestones[a].at_ps):
            a, b = b, a
        if last == NONE:
            first = a
        else:
            milestones[last].next = a
        last = a
        a = milestones[a].next
    return first, last


@compiled
def add_milestone(coordinator: Coordinator, subtask: SubTask, m: int) -> None:
    """Put a new milestone in a sub-task's chain."""
    milestones = coordinator.milestones
    subtask.latest_ps = max(subtask.latest_ps, milestones[m].at_ps)
    if subtask.first_milestone != NONE and milestones[subtask.last_milestone].at_ps <= milestones[m].at_ps:
        milestones[subtask.last_milestone].next = m
        subtask.last_milestone = m
    else:
        subtask.first_milestone, subtask.last_milestone = merge_chains(coordinator, subtask.first_milestone, m)


@inlined
def is_uncommitted(coordinator: Coordinator, operation: int, member: int, at_ps: int) -> bool:
    """Return whether a leave or a drain is still to be committed. A kernel that goes over old ground repeats some."""
    r = coordinator.running_of[operation] - 1
    return r != NONE and (member == DRAINED or at_ps > coordinator.running[r].committed_ps)


@compiled
def forget_after(coordinator: Coordinator, subtask: SubTask, at_ps: int) -> None:
    """Drop what is known of a sub-task after a time. A change at that time alters nothing before it."""
    subtask.known_ps = min(subtask.known_ps, at_ps)
    if subtask.execution != NONE:
        execution = coordinator.executions[subtask.execution]
        execution.told_ps = min(execution.told_ps, at_ps)
    if subtask.latest_ps > at_ps:
        # The lookahead leaves out the members that had left, and they are open again.
        subtask.latest_ps = at_ps
        subtask.work_ps = 0
        subtask.wait_ps = 0
        subtask.first_milestone, subtask.last_milestone = cut_chain(coordinator, subtask.first_milestone, at_ps)


@inlined
def _is_valid(coordinator: Coordinator, ticket: int) -> bool:
    """Return whether an agenda's entry is the latest of its sub-task."""
    return coordinator.subtasks[ticket & _SUBTASK_MASK].ticket == ticket


@compiled
def _drop_stale_entries(coordinator: Coordinator, agenda: Agenda) -> None:
    """Build a full agenda anew from its valid entries."""
    count = agenda.size.entries
    agenda.size.entries = 0
    for i in range(count):
        if _is_valid(coordinator, agenda.entries[i].subject):
            push(agenda, agenda.entries[i].at_ps, agenda.entries[i].subject)


@compiled
def schedule_first(coordinator: Coordinator, t: int) -> None:
    """Put a sub-task's first milestone on the agenda, in place of any earlier entry."""
    subtask = coordinator.subtasks[t]
    coordinator.cursor.tickets += 1
    subtask.ticket = coordinator.cursor.tickets << _SUBTASK_BITS | t
    if subtask.first_milestone != NONE:
        agenda = coordinator.fabric_agenda if subtask.on_fabric else coordinator.agenda
        if agenda.size.entries == len(agenda.entries):
            _drop_stale_entries(coordinator, agenda)
        push(agenda, coordinator.milestones[subtask.first_milestone].at_ps, subtask.ticket)


@inlined
def next_milestone_ps(coordinator: Coordinator, agenda: Agenda) -> int:
    """Return the time of an agenda's first milestone, or NEVER."""
    while agenda.size.entries:
        if _is_valid(coordinator, agenda.entries[0].subject):
            return first_ps(agenda)
        pop(agenda)
    return NEVER


@inlined
def take_subtask(agenda: Agenda) -> int:
    """Return the sub-task whose milestone `next_milestone_ps` has just found, and take it off the agenda."""
    return pop(agenda) & _SUBTASK_MASK
