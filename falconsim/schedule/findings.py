"""The scheduler reads the findings of one order, from all the ranks that took part in it."""

from falconsim.decompose.connections import number_state
from falconsim.decompose.executions import free_execution, next_joiner_ps, roll_back
from falconsim.decompose.learning import learn_progress, learn_reports
from falconsim.decompose.state import Execution, Findings
from falconsim.kernels.fields import counter_adder, resetter
from falconsim.kernels.jit import compiled
from falconsim.kernels.jit.buffers import Buffer, read, read_word, write
from falconsim.kernels.jit.growing import add_row, add_rows, append, truncate
from falconsim.kernels.jit.memory import WORD_BYTES, copy_bytes, location, row_location, viewer
from falconsim.kernels.layout import DRAINED, LAST_PS, NEVER, NONE, Counts, Report
from falconsim.schedule.messages import (
    BOUND_BYTES,
    CLOSE,
    FINDING_BYTES,
    MERGE,
    OUTCOME_BYTES,
    OUTPUT_BYTES,
    RUN,
    Finding,
    Order,
    bound_at,
    finding_at,
    outcome_at,
    output_at,
)
from falconsim.schedule.orders import concerns, rank_range
from falconsim.schedule.reporting import COUNTS_BYTES, REPORT_BYTES, SAMPLE_BYTES, USE_BYTES, use_at
from falconsim.schedule.state import Load, Scheduler

_report_at, _counts_at = viewer(Report), viewer(Counts)
_add_counts, _reset_finding = counter_adder(Counts), resetter(Finding)


@compiled
def _read_reports(findings: Findings, message: Buffer, count: int) -> None:
    """Take in reports, and sort them by time. A kernel makes them window by window, so few are out of place."""
    reports = findings.reports
    for _ in range(count):
        report, i = _report_at(read(message, REPORT_BYTES)), add_row(reports)
        while i > 0 and reports[i - 1].at_ps > report.at_ps:
            reports[i] = reports[i - 1]
            i -= 1
        reports[i] = report


@compiled
def _read_outcome(scheduler: Scheduler, message: Buffer) -> None:
    """Number an operation's outcome, and keep its times for Python."""
    coordinator, head = scheduler.coordinator, outcome_at(read(message, OUTCOME_BYTES))
    times_bytes = (head.messages + head.flows) * WORD_BYTES
    read(message, times_bytes)
    write(scheduler.outcomes, location(head), OUTCOME_BYTES + times_bytes)
    coordinator.outcome_of[head.operation] = len(coordinator.first_outputs)
    carries = coordinator.footprints[coordinator.walk.operation_shape[head.operation]].carries
    append(coordinator.first_outputs, add_rows(coordinator.outputs, head.flows) if carries else NONE)


@compiled
def _read_output(scheduler: Scheduler, message: Buffer) -> None:
    """Keep the congestion state that a flow has left, with its operation's outcome."""
    coordinator, head = scheduler.coordinator, output_at(read(message, OUTPUT_BYTES))
    size_bytes = len(coordinator.words) * WORD_BYTES
    copy_bytes(row_location(coordinator.words, 0), read(message, size_bytes), size_bytes)
    output = coordinator.outputs[coordinator.first_outputs[coordinator.outcome_of[head.operation]] + head.flow]
    output.offset_ps = head.offset_ps
    output.state = number_state(coordinator)


@compiled
def _read_bounds(scheduler: Scheduler, message: Buffer, count: int) -> None:
    """Take in the members' lookaheads. Each partition knows some of a member's work, and the greatest figure holds."""
    add_rows(scheduler.bounds, max(0, count - len(scheduler.bounds)))
    for m in range(count):
        bound, joint = bound_at(read(message, BOUND_BYTES)), scheduler.bounds[m]
        joint.work_ps = max(joint.work_ps, bound.work_ps)
        joint.wait_ps = max(joint.wait_ps, bound.wait_ps)
        joint.reaction_ps = bound.reaction_ps


@compiled
def _read_counts(scheduler: Scheduler, order: Order, message: Buffer, count: int) -> None:
    """Take in port counters. Those of a kernel that is closed are final, and others are for its result."""
    findings = scheduler.findings
    for _ in range(count):
        port = read_word(message)
        counts = _counts_at(read(message, COUNTS_BYTES))
        if order.kind == CLOSE:
            _add_counts(scheduler.coordinator.counts[port], counts)
        else:
            append(findings.ports, port)
            findings.counts[add_row(findings.counts)] = counts


@compiled
def _add_figures(joint: Finding, finding: Finding) -> None:
    """Let the first partition's figures cover another's."""
    joint.error_ps = min(joint.error_ps, finding.error_ps)
    joint.open_hops += finding.open_hops
    joint.events += finding.events
    joint.hops += finding.hops
    joint.draws += finding.draws
    joint.frames += finding.frames
    joint.nanoseconds += finding.nanoseconds
    joint.has_drawn |= finding.has_drawn
    joint.may_recur &= finding.may_recur


@compiled
def _read_finding(scheduler: Scheduler, order: Order, rank: int) -> int:
    """Take in one rank's finding, and return the events that it ran."""
    message, findings = scheduler.incoming[rank], scheduler.findings
    finding = finding_at(read(message, FINDING_BYTES))
    if rank == order.first_rank:
        copy_bytes(location(scheduler.finding), location(finding), FINDING_BYTES)
    else:
        _add_figures(scheduler.finding, finding)
    write(scheduler.samples, read(message, finding.samples * SAMPLE_BYTES), finding.samples * SAMPLE_BYTES)
    _read_reports(findings, message, finding.reports)
    for _ in range(finding.outcomes):
        _read_outcome(scheduler, message)
    for _ in range(finding.outputs):
        _read_output(scheduler, message)
    _read_bounds(scheduler, message, finding.members)
    for _ in range(finding.uses):
        findings.uses[add_row(findings.uses)] = use_at(read(message, USE_BYTES))
    _read_counts(scheduler, order, message, finding.ports)
    scheduler.rank_events[rank] += finding.events
    scheduler.rank_ns[rank] += finding.nanoseconds
    return finding.events


@compiled
def _note_search(load: Load, finding: Finding, search_events: int) -> None:
    """Decide how long a kernel stays whole, to look for a period.

    It does while it skips, and not while it draws random numbers or a congestion control acts. One that has been calm
    for long tries again whenever that time has doubled.
    """
    load.search_events -= finding.events
    if finding.skips or finding.is_parked:
        load.search_events = search_events
        load.calm_events = 0
    elif finding.draws or not finding.may_recur:
        load.search_events = 0
        load.calm_events = 0
    elif finding.started:
        load.calm_events = 0
    else:
        calm_events = load.calm_events + finding.events
        has_doubled = calm_events ^ load.calm_events > load.calm_events
        if has_doubled and calm_events > 4 * search_events:
            load.search_events = max(load.search_events, calm_events // 8)
        load.calm_events = calm_events


@compiled
def _note_load(scheduler: Scheduler, e: int, busiest_events: int) -> None:
    """Count a slice's work, for the execution's placement and checkpoints and for the whole run."""
    finding, load, spent = scheduler.finding, scheduler.loads[e], scheduler.spent
    if load.slices == 0:
        append(scheduler.active, e)
    load.events += finding.events
    load.busiest_events += busiest_events
    load.windows += finding.windows
    load.slices += 1
    load.slice_ns = finding.nanoseconds
    load.slice_windows = finding.windows
    load.size_bytes = finding.size_bytes
    load.lps = finding.lps
    load.open_hops = finding.open_hops
    load.unsaved_events += finding.events
    load.unsaved_hops += finding.hops
    _note_search(load, finding, scheduler.coordinator.tuning.search_events)
    spent.events += finding.events
    spent.drawing_events += finding.events * finding.has_drawn
    spent.hops += finding.hops
    spent.skips += finding.skips
    spent.frames += finding.frames
    spent.slices += 1
    spent.slice_ns += finding.nanoseconds


@compiled
def _find_lookahead(scheduler: Scheduler, known_ps: int) -> None:
    """Work out the execution's lookahead from its members', counted from the time up to which it is known."""
    lookahead, elapsed_ps = scheduler.findings.lookahead, max(0, min(known_ps, LAST_PS) - scheduler.finding.quiet_ps)
    lookahead.work_ps = LAST_PS
    lookahead.wait_ps = LAST_PS
    lookahead.drain_ps = 0
    for m in range(len(scheduler.bounds)):
        bound = scheduler.bounds[m]
        work_ps, wait_ps = max(0, bound.work_ps - elapsed_ps), max(0, bound.wait_ps - elapsed_ps)
        lookahead.work_ps = min(lookahead.work_ps, work_ps + bound.reaction_ps)
        lookahead.wait_ps = min(lookahead.wait_ps, max(work_ps, wait_ps) + bound.reaction_ps)
        lookahead.drain_ps = max(lookahead.drain_ps, work_ps)


@compiled
def _note_position(scheduler: Scheduler, execution: Execution) -> int:
    """Note where a slice has left its execution, and return the time up to which that has no more reports."""
    coordinator, finding = scheduler.coordinator, scheduler.finding
    execution.has_failed = finding.error_ps < NEVER
    execution.now_ps = finding.error_ps if execution.has_failed else finding.now_ps
    execution.is_drained = finding.is_drained
    for _ in range(finding.started):
        execution.next_joiner = coordinator.joiners[execution.next_joiner].next
    if execution.has_failed:
        return execution.now_ps
    known_ps = NEVER if finding.is_drained else finding.known_ps
    return min(known_ps, next_joiner_ps(coordinator, execution))


@compiled
def _take_slice(scheduler: Scheduler, order: Order) -> None:
    """Tell the coordinator what a slice has found.

    Several LPs may have run past an error, or hidden an earlier one. So such a slice is run again, carefully.
    """
    coordinator, findings, finding = scheduler.coordinator, scheduler.findings, scheduler.finding
    execution = coordinator.executions[order.execution]
    if finding.error_ps < NEVER and not order.is_careful:
        execution.careful_ps = finding.error_ps
        roll_back(coordinator, execution)
        return
    known_ps = _note_position(scheduler, execution)
    if finding.events >= order.events and known_ps < order.until_ps:
        scheduler.pace.least_reached_ps = min(scheduler.pace.least_reached_ps, execution.now_ps)
    for i in range(len(findings.reports)):
        if findings.reports[i].member == DRAINED:
            findings.reports[i].subject = coordinator.outcome_of[findings.reports[i].operation]
    learn_reports(coordinator, findings, execution)
    if order.may_park:
        _find_lookahead(scheduler, known_ps)
        learn_progress(coordinator, findings, order.execution, known_ps, finding.has_drawn)


@compiled
def _forget_execution(scheduler: Scheduler, e: int) -> None:
    """Free the rows of an execution that has been closed or merged into another."""
    scheduler.layout.assignments[e].partitions = 0
    scheduler.loads[e].events = 0
    scheduler.loads[e].open_hops = 0
    free_execution(scheduler.coordinator, e)


@compiled
def take_findings(scheduler: Scheduler, order: Order) -> None:
    """Read what each rank says of an order, and act on it."""
    findings, busiest_events = scheduler.findings, 0
    truncate(findings.reports, 0)
    truncate(findings.uses, 0)
    truncate(findings.ports, 0)
    truncate(findings.counts, 0)
    truncate(scheduler.bounds, 0)
    _reset_finding(scheduler.finding)
    first, end = rank_range(order)
    for rank in range(first, end):
        if concerns(order, rank):
            busiest_events = max(busiest_events, _read_finding(scheduler, order, rank))
    if order.kind == RUN:
        _note_load(scheduler, order.execution, busiest_events)
        _take_slice(scheduler, order)
    elif order.kind == CLOSE:
        scheduler.spent.closed += scheduler.finding.ports > 0
        scheduler.spent.ports += scheduler.finding.ports
        _forget_execution(scheduler, order.execution)
    elif order.kind == MERGE:
        _forget_execution(scheduler, order.execution)
