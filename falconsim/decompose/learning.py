"""What an execution has found goes to its sub-task, and to the result that equal sub-tasks follow."""

from falconsim.decompose.buffers import enter_use, withdraw_uses
from falconsim.decompose.executions import abandon_result
from falconsim.decompose.lookahead import review_bounds
from falconsim.decompose.memo import add_report
from falconsim.decompose.milestones import add_milestone, is_uncommitted, new_milestone, schedule_first
from falconsim.decompose.numbering import number_subtask, number_switch, port_number, restart
from falconsim.decompose.state import FAILS, Coordinator, Execution, Findings, Result, SubTask
from falconsim.decompose.subtasks import finish_if_done
from falconsim.kernels.fields import counter_adder
from falconsim.kernels.hashing import mix
from falconsim.kernels.jit import compiled
from falconsim.kernels.jit.growing import add_rows, append
from falconsim.kernels.layout import NEVER, NONE, Counts, Report

_add_counts = counter_adder(Counts)


@compiled
def _add_to_history(coordinator: Coordinator, execution: Execution, report: Report) -> None:
    """Keep a report for the results that the execution may fill later, and add it to the one that it fills now."""
    m = new_milestone(coordinator, report.at_ps, report.operation, report.member, report.subject)
    if execution.first_report == NONE:
        execution.first_report = m
    else:
        coordinator.milestones[execution.last_report].next = m
    execution.last_report = m
    if execution.result != NONE:
        add_report(coordinator, coordinator.results[execution.result], m)


@compiled
def learn_reports(coordinator: Coordinator, findings: Findings, execution: Execution) -> None:
    """Make milestones of the reports that are new, and add all to the execution's history."""
    keeps_history = execution.subtask == NONE or coordinator.subtasks[execution.subtask].reusable
    t = NONE
    for i in range(len(findings.reports)):
        report = findings.reports[i]
        if keeps_history:
            _add_to_history(coordinator, execution, report)
        is_new = report.at_ps > execution.told_ps
        if is_new and is_uncommitted(coordinator, report.operation, report.member, report.at_ps):
            t = coordinator.running[coordinator.running_of[report.operation] - 1].subtask
            m = new_milestone(coordinator, report.at_ps, report.operation, report.member, report.subject)
            add_milestone(coordinator, coordinator.subtasks[t], m)
    execution.told_ps = max(execution.told_ps, execution.now_ps)
    if t != NONE:
        schedule_first(coordinator, t)


@compiled
def _hash_uses(findings: Findings) -> int:
    """Return a number that tells whether the uses of buffers have changed. In most slices they have not."""
    hashed = 0
    for i in range(len(findings.uses)):
        use = findings.uses[i]
        hashed ^= mix(mix(use.switch, use.peak_bytes), use.slack_bytes)
    return hashed


@compiled
def _fill_uses(coordinator: Coordinator, findings: Findings, result: Result) -> None:
    """Copy the uses of buffers to a result, by the numbers of their switches."""
    numbers = coordinator.numbers
    restart(numbers)
    for u in range(result.first_use, result.first_use + result.switches):
        number_switch(numbers, coordinator.uses[u].switch)
        coordinator.uses[u].slack_bytes = NEVER
    for i in range(len(findings.uses)):
        visit = numbers.switch_visits[findings.uses[i].switch]
        if visit.stamp == numbers.size.stamp:
            coordinator.uses[result.first_use + visit.number] = findings.uses[i]


@compiled
def _fill_counts(coordinator: Coordinator, findings: Findings, result: Result, subtask: SubTask) -> None:
    """Copy the port counters to a result, by the numbers of their ports. Each partition has given a share of them."""
    numbers = coordinator.numbers
    number_subtask(coordinator, subtask)
    result.first_count = add_rows(coordinator.result_counts, result.ports)
    for i in range(len(findings.ports)):
        if numbers.link_visits[findings.ports[i] >> 1].stamp == numbers.size.stamp:
            total = coordinator.result_counts[result.first_count + port_number(numbers, findings.ports[i])]
            _add_counts(total, findings.counts[i])


@compiled
def _fill_result(coordinator: Coordinator, findings: Findings, execution: Execution, known_ps: int, drew: bool) -> None:
    """Bring the execution's result up to a time, or as far as its key holds."""
    result, subtask = coordinator.results[execution.result], coordinator.subtasks[execution.subtask]
    uses_hash = _hash_uses(findings)
    if result.uses_hash != uses_hash:
        _fill_uses(coordinator, findings, result)
        result.uses_hash = uses_hash
    if known_ps == NEVER and coordinator.reports[result.first_report + result.reports - 1].at_ps <= result.end_ps:
        result.known_ps = NEVER
        _fill_counts(coordinator, findings, result, subtask)
        append(coordinator.finished, execution.result)
    else:
        result.known_ps = max(result.known_ps, min(known_ps - result.origin_ps, result.end_ps))
    result.work_ps = findings.lookahead.work_ps
    result.wait_ps = findings.lookahead.wait_ps
    result.drain_ps = findings.lookahead.drain_ps
    if not drew:
        result.undrawn_ps = result.known_ps
    if result.known_ps >= result.end_ps or known_ps == NEVER:
        abandon_result(coordinator, execution)


@compiled
def _tell_subtask(coordinator: Coordinator, findings: Findings, t: int, known_ps: int) -> None:
    """Give a sub-task its new lookahead and its use of buffers."""
    subtask, uses_hash = coordinator.subtasks[t], _hash_uses(findings)
    subtask.known_ps = known_ps
    subtask.work_ps = findings.lookahead.work_ps
    subtask.wait_ps = findings.lookahead.wait_ps
    subtask.drain_ps = findings.lookahead.drain_ps
    review_bounds(coordinator, subtask)
    if subtask.uses_hash != uses_hash:
        withdraw_uses(coordinator, t)
        for i in range(len(findings.uses)):
            enter_use(coordinator, t, findings.uses[i].switch, findings.uses[i])
        subtask.uses_hash = uses_hash
    finish_if_done(coordinator, t)


@compiled
def learn_progress(coordinator: Coordinator, findings: Findings, e: int, known_ps: int, drew: bool) -> None:
    """Note that an execution has no more reports up to a time, or that it fails then."""
    execution = coordinator.executions[e]
    subtask = coordinator.subtasks[execution.subtask]
    coordinator.cursor.is_stale = True
    if execution.has_failed:
        abandon_result(coordinator, execution)
        add_milestone(coordinator, subtask, new_milestone(coordinator, known_ps, e, FAILS, NONE))
        schedule_first(coordinator, execution.subtask)
    if execution.result != NONE:
        _fill_result(coordinator, findings, execution, known_ps, drew)
    if subtask.known_ps <= known_ps and subtask.known_ps < NEVER:  # Otherwise it is going over old ground.
        _tell_subtask(coordinator, findings, execution.subtask, known_ps)
