"""Which executions must go on once the coordinator has reached its deadline, and how far.

Executing is put off until then, since by then more joiners and results are known. All sub-tasks on the fabric go on
together, because the buffer check needs them all.
"""

from falconsim.decompose.executions import begin_execution, has_reached
from falconsim.decompose.following import follow
from falconsim.decompose.keys import origin_ps, valid_until_ps
from falconsim.decompose.lookahead import deadline_ps, safe_time_ps
from falconsim.decompose.memo import hope_ps, look_up, register
from falconsim.decompose.state import Coordinator, SubTask
from falconsim.decompose.subtasks import finish_if_done
from falconsim.kernels.jit import compiled, inlined
from falconsim.kernels.jit.growing import append
from falconsim.kernels.jit.intrinsics import call_python
from falconsim.kernels.layout import LAST_PS, NEVER, NONE


@compiled
def _make_due(coordinator: Coordinator, e: int) -> None:
    """List an execution for the next round, once."""
    execution = coordinator.executions[e]
    if not (execution.is_due or execution.has_failed):
        execution.is_due = True
        append(coordinator.due, e)


@compiled
def _has_hope(coordinator: Coordinator, subtask: SubTask) -> bool:
    """Return whether a sub-task's entry has more to tell, now or once that result's execution has gone on."""
    if subtask.entry == NONE or subtask.known_ps >= valid_until_ps(coordinator, subtask):
        return False
    first_ps = origin_ps(coordinator, subtask)
    return hope_ps(coordinator, subtask.entry, first_ps) > subtask.known_ps - first_ps


@compiled
def _seek_result(coordinator: Coordinator, subtask: SubTask) -> bool:
    """Return whether a sub-task can follow a result, after looking in the memo and then in the store."""
    if _has_hope(coordinator, subtask):
        return True
    if not subtask.reusable:
        return False
    look_up(coordinator, subtask)
    if not _has_hope(coordinator, subtask) and coordinator.process.search_store and not subtask.searched:
        subtask.searched = True
        if call_python(coordinator.process.search_store, 0):
            look_up(coordinator, subtask)
    return _has_hope(coordinator, subtask)


@compiled
def _learn_more(coordinator: Coordinator, t: int) -> None:
    """Have more found out about a sub-task: from a result, by an equal sub-task's execution, or by its own."""
    subtask = coordinator.subtasks[t]
    if subtask.execution != NONE:
        _make_due(coordinator, subtask.execution)
    elif not _seek_result(coordinator, subtask):
        begin_execution(coordinator, t)
        register(coordinator, subtask)
        _make_due(coordinator, subtask.execution)
    elif follow(coordinator, t):
        coordinator.cursor.is_stale = True
        finish_if_done(coordinator, t)
    else:
        _make_due(coordinator, coordinator.results[coordinator.entries[subtask.entry].result].execution)


@inlined
def _is_awaited(coordinator: Coordinator, subtask: SubTask, safe_ps: int, fabric_is_awaited: bool) -> bool:
    """Return whether a sub-task would hold the coordinator up before the safe time."""
    return fabric_is_awaited if subtask.on_fabric else deadline_ps(coordinator, subtask) <= safe_ps


@compiled
def list_due(coordinator: Coordinator, span_ps: int) -> tuple[int, int]:
    """List the executions of the next round, and return its stretch: up to the safe time, but at most a span."""
    safe_ps, unsettled = safe_time_ps(coordinator), coordinator.unsettled
    fabric_is_awaited, least_ps = False, NEVER
    for place in range(len(unsettled)):
        subtask = coordinator.subtasks[unsettled[place]]
        if deadline_ps(coordinator, subtask) <= safe_ps:
            fabric_is_awaited |= subtask.on_fabric
            least_ps = min(least_ps, coordinator.cursor.fabric_known_ps if subtask.on_fabric else subtask.known_ps)
        # Executions file their new keys first, so that equal sub-tasks which changed alike find them.
        if subtask.execution != NONE and not subtask.registered and subtask.known_ps < NEVER:
            register(coordinator, subtask)
    from_ps = min(least_ps, LAST_PS)
    until_ps = min(safe_ps, from_ps + span_ps)
    for place in range(len(unsettled)):
        subtask = coordinator.subtasks[unsettled[place]]
        if subtask.known_ps < until_ps and _is_awaited(coordinator, subtask, safe_ps, fabric_is_awaited):
            _learn_more(coordinator, unsettled[place])
    return from_ps, until_ps


@compiled
def list_if_behind(coordinator: Coordinator, e: int, at_ps: int) -> None:
    """List an execution whose kernel must stand at a time, and does not yet."""
    if not has_reached(coordinator, coordinator.executions[e], at_ps):
        _make_due(coordinator, e)
