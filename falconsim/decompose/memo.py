"""The memo: the results of sub-tasks by their keys, so that equal ones are executed once.

A result is filed under the key of each beginning of its sub-task too, since a joiner changes nothing before its start.
So an equal sub-task can follow it from its first operation on, for as long as it gains the same joiners.
"""

from falconsim.decompose.executions import cut_history
from falconsim.decompose.keys import can_afford_keys, clear_keys, compute_keys, extend_keys, origin_ps, valid_until_ps
from falconsim.decompose.state import Coordinator, Entry, Result, Running, SubTask
from falconsim.kernels.jit import compiled, entry, inlined
from falconsim.kernels.jit.growing import add_row, add_rows
from falconsim.kernels.layout import LONG_AGO, NEVER, NONE


@inlined
def _find(coordinator: Coordinator, low: int, high: int) -> int:
    """Return the entry for a key, or NONE."""
    e = coordinator.buckets[low % len(coordinator.buckets)] - 1
    while e != NONE and (coordinator.entries[e].low != low or coordinator.entries[e].high != high):
        e = coordinator.entries[e].next
    return e


@inlined
def reach_ps(coordinator: Coordinator, row: Entry) -> int:
    """Return how long after its start the entry's result holds for a sub-task with that key."""
    result = coordinator.results[row.result]
    return min(row.limit_ps, result.known_ps if row.named else result.undrawn_ps)


@compiled
def hope_ps(coordinator: Coordinator, e: int, start_ps: int) -> int:
    """Return how long an entry may come to hold for a sub-task that starts at this time.

    An execution that started later is no help, since it would have to run past its safe time.
    """
    if e == NONE:
        return NONE
    row = coordinator.entries[e]
    result = coordinator.results[row.result]
    grows = result.execution != NONE and result.origin_ps <= start_ps
    if grows and (row.named or result.undrawn_ps == result.known_ps):
        return min(row.limit_ps, result.end_ps)
    return reach_ps(coordinator, row)


@compiled
def look_up(coordinator: Coordinator, subtask: SubTask) -> None:
    """Give a sub-task the most promising entry for its keys, or NONE."""
    compute_keys(coordinator, subtask)
    keys, start_ps = coordinator.keys, origin_ps(coordinator, subtask)
    named, plain = _find(coordinator, keys.named_low, keys.named_high), _find(coordinator, keys.low, keys.high)
    is_whole = plain != NONE and reach_ps(coordinator, coordinator.entries[plain]) == NEVER
    prefers_plain = is_whole or hope_ps(coordinator, plain, start_ps) > hope_ps(coordinator, named, start_ps)
    subtask.entry = plain if prefers_plain else named


@compiled
def _file(coordinator: Coordinator, low: int, high: int, number: int, limit_ps: int, named: bool) -> None:
    """File a result under a key, unless the one that is there promises as much."""
    result, e = coordinator.results[number], _find(coordinator, low, high)
    if e == NONE:
        bucket = low % len(coordinator.buckets)
        e = add_row(coordinator.entries)
        coordinator.entries[e].next = coordinator.buckets[bucket] - 1
        coordinator.buckets[bucket] = e + 1
    elif hope_ps(coordinator, e, result.origin_ps) >= limit_ps or (not named and result.undrawn_ps < result.known_ps):
        return
    row = coordinator.entries[e]
    row.low = low
    row.high = high
    row.result = number
    row.limit_ps = limit_ps
    row.named = named


@entry
def file_result(coordinator: Coordinator, number: int) -> None:
    """File a result under the keys of its sub-task and of all its beginnings."""
    result = coordinator.results[number]
    end = result.first_prefix + result.size
    for p in range(result.first_prefix, end):
        prefix = coordinator.prefixes[p]
        limit_ps = NEVER if p + 1 == end else coordinator.prefixes[p + 1].offset_ps
        if limit_ps > prefix.offset_ps:
            _file(coordinator, prefix.low, prefix.high, number, limit_ps, False)
            _file(coordinator, prefix.named_low, prefix.named_high, number, limit_ps, True)


@compiled
def _add_prefix(coordinator: Coordinator, result: Result, running: Running) -> None:
    """Append an operation to a new result, with the keys of the sub-task that ends with it."""
    keys, prefix = coordinator.keys, coordinator.prefixes[add_row(coordinator.prefixes)]
    prefix.operation = running.operation
    prefix.offset_ps = running.start_ps - result.origin_ps
    extend_keys(coordinator, running, prefix.offset_ps)
    prefix.low = keys.low
    prefix.high = keys.high
    prefix.named_low = keys.named_low
    prefix.named_high = keys.named_high
    coordinator.position_of[running.operation] = result.size
    result.size += 1


@compiled
def add_report(coordinator: Coordinator, result: Result, m: int) -> None:
    """Append a milestone of the executed sub-task to its result."""
    milestone, report = coordinator.milestones[m], coordinator.reports[result.first_report + result.reports]
    report.at_ps = milestone.at_ps - result.origin_ps
    report.operation = coordinator.position_of[milestone.operation]
    report.member = milestone.member
    report.subject = milestone.outcome
    result.reports += 1


@compiled
def _open_result(coordinator: Coordinator, subtask: SubTask) -> int:
    """Return a result for a sub-task as it is now, with room for all its reports and uses."""
    number, end_ps = add_row(coordinator.results), valid_until_ps(coordinator, subtask)
    result = coordinator.results[number]
    result.execution = subtask.execution
    result.origin_ps = origin_ps(coordinator, subtask)
    result.end_ps = NEVER if end_ps == NEVER else end_ps - result.origin_ps
    result.first_prefix = len(coordinator.prefixes)
    clear_keys(coordinator, result.origin_ps)
    reports, r = 0, subtask.first
    while r != NONE:
        running = coordinator.running[r]
        _add_prefix(coordinator, result, running)
        reports += coordinator.network.shapes[running.shape].members + 1
        r = running.next
    result.switches = coordinator.numbers.size.switches
    result.ports = 2 * coordinator.numbers.size.links
    result.first_report = add_rows(coordinator.reports, reports)
    result.first_use = add_rows(coordinator.uses, result.switches)
    for switch in range(result.switches):
        coordinator.uses[result.first_use + switch].switch = coordinator.numbers.switch_order[switch]
    return number


@compiled
def register(coordinator: Coordinator, subtask: SubTask) -> None:
    """Let equal sub-tasks follow this one's execution, if it is still worth hashing."""
    execution = coordinator.executions[subtask.execution]
    subtask.registered = True
    subtask.reusable = can_afford_keys(coordinator, subtask)
    subtask.reusable &= valid_until_ps(coordinator, subtask) > coordinator.running[subtask.last].start_ps
    if not subtask.reusable:
        cut_history(coordinator, execution, LONG_AGO)
        return
    subtask.key_spending += subtask.key_cost
    execution.result = _open_result(coordinator, subtask)
    m = execution.first_report
    while m != NONE:
        add_report(coordinator, coordinator.results[execution.result], m)
        m = coordinator.milestones[m].next
    file_result(coordinator, execution.result)
