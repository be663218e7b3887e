"""Executions: the kernels of sub-tasks that cannot follow a known result.

Each has a log of the operations that have joined it since its checkpoint. So it can be rolled back: after a failed
buffer check or an error, or when the run is cut short. A checkpoint is never later than the verified time.
"""

from falconsim.decompose.milestones import cut_chain, merge_chains
from falconsim.decompose.state import Coordinator, Execution, Running
from falconsim.kernels.jit import compiled, inlined
from falconsim.kernels.jit.growing import add_row, append, give_back
from falconsim.kernels.layout import LONG_AGO, NEVER, NONE


@inlined
def next_joiner_ps(coordinator: Coordinator, execution: Execution) -> int:
    """Return the start of the first operation that the execution's kernel has yet to take, or NEVER."""
    return NEVER if execution.next_joiner == NONE else coordinator.joiners[execution.next_joiner].at_ps


@inlined
def has_reached(coordinator: Coordinator, execution: Execution, at_ps: int) -> bool:
    """Return whether the execution's kernel has nothing left to run up to a time."""
    return execution.now_ps >= at_ps or (execution.is_drained and next_joiner_ps(coordinator, execution) >= at_ps)


@compiled
def abandon_result(coordinator: Coordinator, execution: Execution) -> None:
    """Stop filling the execution's result. What that holds stays true of its key."""
    if execution.result != NONE:
        coordinator.results[execution.result].execution = NONE
        execution.result = NONE


@compiled
def cut_history(coordinator: Coordinator, execution: Execution, at_ps: int) -> None:
    """Drop the execution's reports after a time."""
    execution.first_report, execution.last_report = cut_chain(coordinator, execution.first_report, at_ps)


@compiled
def roll_back(coordinator: Coordinator, execution: Execution) -> None:
    """Have the execution go on from its checkpoint, or from its beginning if it has none."""
    coordinator.tally.rollbacks += 1
    execution.must_restore = True
    execution.now_ps = execution.checkpoint_ps
    execution.next_joiner = execution.first_joiner
    execution.is_drained = execution.checkpoint_ps == LONG_AGO
    execution.has_failed = False
    cut_history(coordinator, execution, execution.checkpoint_ps)
    abandon_result(coordinator, execution)
    if execution.subtask != NONE:
        coordinator.subtasks[execution.subtask].registered = False


@inlined
def keep_before(coordinator: Coordinator, execution: Execution, at_ps: int) -> None:
    """Roll the execution back if it has run beyond a time at which something changes."""
    if execution.now_ps > at_ps:
        roll_back(coordinator, execution)


@compiled
def note_checkpoint(coordinator: Coordinator, execution: Execution) -> None:
    """Make the present state the checkpoint, and drop from the log the operations that have started."""
    execution.checkpoint_ps = execution.now_ps
    while execution.first_joiner != execution.next_joiner:
        started = execution.first_joiner
        execution.first_joiner = coordinator.joiners[started].next
        give_back(coordinator.joiners, started)


@compiled
def _append_joiner(coordinator: Coordinator, execution: Execution, j: int) -> None:
    """Put an operation at the end of the execution's log."""
    coordinator.joiners[j].next = NONE
    if execution.first_joiner == NONE:
        execution.first_joiner = j
    else:
        coordinator.joiners[execution.last_joiner].next = j
    execution.last_joiner = j
    if execution.next_joiner == NONE:
        execution.next_joiner = j


@compiled
def add_joiner(coordinator: Coordinator, execution: Execution, running: Running) -> None:
    """Give the execution an operation that starts no sooner than any of its others."""
    keep_before(coordinator, execution, running.start_ps)
    j = add_row(coordinator.joiners)
    joiner = coordinator.joiners[j]
    joiner.at_ps = running.start_ps
    joiner.serial = running.serial
    joiner.reaction_ps = running.reaction_ps
    joiner.first_input = running.first_input
    joiner.operation = running.operation
    joiner.shape = running.shape
    _append_joiner(coordinator, execution, j)


@compiled
def begin_execution(coordinator: Coordinator, t: int) -> None:
    """Give a sub-task an execution of its own, which runs it from its beginning."""
    subtask = coordinator.subtasks[t]
    subtask.execution = add_row(coordinator.executions)
    subtask.entry = NONE
    subtask.registered = False
    subtask.uses_hash = NONE
    execution = coordinator.executions[subtask.execution]
    execution.subtask = t
    execution.told_ps = subtask.known_ps
    r = subtask.first
    while r != NONE:
        add_joiner(coordinator, execution, coordinator.running[r])
        r = coordinator.running[r].next


@compiled
def end_execution(coordinator: Coordinator, e: int) -> None:
    """List an execution to be closed, which brings in its kernel's counters and samples."""
    abandon_result(coordinator, coordinator.executions[e])
    coordinator.executions[e].subtask = NONE
    append(coordinator.ended, e)


@compiled
def free_execution(coordinator: Coordinator, e: int) -> None:
    """Give back the rows of an execution whose kernel is gone."""
    execution = coordinator.executions[e]
    execution.alive = False
    execution.next_joiner = NONE
    note_checkpoint(coordinator, execution)
    cut_history(coordinator, execution, LONG_AGO)
    give_back(coordinator.executions, e)


@compiled
def _detach_joiners(coordinator: Coordinator, execution: Execution, from_ps: int) -> int:
    """Cut from the log the operations that start at a time or later, and return the first of them."""
    last, j = NONE, execution.first_joiner
    while j != NONE and coordinator.joiners[j].at_ps < from_ps:
        last = j
        j = coordinator.joiners[j].next
    if last == NONE:
        execution.first_joiner = NONE
    else:
        coordinator.joiners[last].next = NONE
    execution.last_joiner = last
    if execution.next_joiner == j:
        execution.next_joiner = NONE
    return j


@compiled
def plan_merge(coordinator: Coordinator, h: int, g: int) -> None:
    """Make the guest's operations the host's from the verified time on.

    Those that start then or later move to the host's log. If the guest has earlier ones, it runs alone up to that time,
    and its kernel is then merged into the host's.
    """
    host, guest, at_ps = coordinator.executions[h], coordinator.executions[g], coordinator.cursor.verified_ps
    keep_before(coordinator, host, at_ps)
    keep_before(coordinator, guest, at_ps)
    a, b = _detach_joiners(coordinator, host, at_ps), _detach_joiners(coordinator, guest, at_ps)
    while a != NONE or b != NONE:
        if a == NONE or (b != NONE and coordinator.joiners[b].serial < coordinator.joiners[a].serial):
            a, b = b, a
        following = coordinator.joiners[a].next
        _append_joiner(coordinator, host, a)
        a = following
    if guest.now_ps == LONG_AGO and guest.first_joiner == NONE and not guest.is_host:
        end_execution(coordinator, g)
        return
    abandon_result(coordinator, guest)
    guest.subtask = NONE
    host.is_host = True
    merge = coordinator.merges[add_row(coordinator.merges)]
    merge.host = h
    merge.guest = g


@compiled
def note_merge(coordinator: Coordinator, host: Execution, guest: Execution) -> None:
    """Record that the guest's kernel has been merged into the host's, whose state is then its checkpoint."""
    at_ps = coordinator.cursor.verified_ps
    host.now_ps = at_ps
    host.told_ps = at_ps
    host.is_host = False
    host.is_drained &= guest.is_drained
    host.first_report, host.last_report = merge_chains(coordinator, host.first_report, guest.first_report)
    guest.first_report = NONE
    note_checkpoint(coordinator, host)
