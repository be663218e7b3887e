"""The buffer check. A shared buffer couples links that are disjoint.

Sub-tasks on one switch stand apart only while the slack of each, in every decision against a threshold, covers the
summed peaks of the others.
"""

from falconsim.decompose.state import Coordinator
from falconsim.kernels.jit import compiled
from falconsim.kernels.jit.growing import add_row, append, give_back, truncate
from falconsim.kernels.layout import NEVER, NONE, Use


@compiled
def suspect(coordinator: Coordinator, switch: int) -> None:
    """Put a switch's buffer on the list of those to check."""
    if not coordinator.buffers[switch].unchecked:
        coordinator.buffers[switch].unchecked = True
        append(coordinator.unchecked, switch)


@compiled
def enter_use(coordinator: Coordinator, t: int, switch: int, use: Use) -> None:
    """Note how a sub-task has used a switch's buffer, and have that checked if others use it too."""
    if coordinator.network.switches[switch].pool_bytes == 0 or (use.peak_bytes == 0 and use.slack_bytes == NEVER):
        return
    subtask, buffer = coordinator.subtasks[t], coordinator.buffers[switch]
    u = add_row(coordinator.buffer_uses)
    row = coordinator.buffer_uses[u]
    row.peak_bytes = use.peak_bytes
    row.slack_bytes = use.slack_bytes
    row.subtask = t
    row.switch = switch
    row.after = buffer.first_use
    row.next = subtask.first_use
    if buffer.first_use != NONE:
        coordinator.buffer_uses[buffer.first_use].before = u
        suspect(coordinator, switch)
    buffer.first_use = u
    subtask.first_use = u


@compiled
def withdraw_uses(coordinator: Coordinator, t: int) -> None:
    """Forget how a sub-task has used any buffer."""
    subtask, uses = coordinator.subtasks[t], coordinator.buffer_uses
    subtask.uses_hash = NONE
    while subtask.first_use != NONE:
        u = subtask.first_use
        row = uses[u]
        if row.before == NONE:
            coordinator.buffers[row.switch].first_use = row.after
        else:
            uses[row.before].after = row.after
        if row.after != NONE:
            uses[row.after].before = row.before
        subtask.first_use = row.next
        give_back(uses, u)


@compiled
def list_conflict(coordinator: Coordinator, switch: int) -> None:
    """List in `scratch` the sub-tasks that may have changed each other at this switch."""
    uses, first = coordinator.buffer_uses, coordinator.buffers[switch].first_use
    truncate(coordinator.scratch, 0)
    peaks_bytes, tolerated_bytes, u = 0, NEVER, first
    while u != NONE:
        peaks_bytes += uses[u].peak_bytes
        tolerated_bytes = min(tolerated_bytes, uses[u].slack_bytes + uses[u].peak_bytes)
        u = uses[u].after
    if peaks_bytes <= tolerated_bytes:
        return
    u = first
    while u != NONE:
        if uses[u].peak_bytes or uses[u].slack_bytes < peaks_bytes:
            append(coordinator.scratch, uses[u].subtask)
        u = uses[u].after
