"""Sub-tasks: the operations that share links. Each operation holds its links until it has drained."""

from falconsim.decompose.milestones import forget_after
from falconsim.decompose.numbering import number_subtask
from falconsim.decompose.pools import leave_pools
from falconsim.decompose.state import Footprint, Running, SubTask, Sweep, epoch_at
from falconsim.kernels.fields import counter_adder, resetter
from falconsim.kernels.jit import compiled, inlined
from falconsim.kernels.layout import LAST_PS, LONG_AGO, NEVER, NONE, Counts
from falconsim.tree.walk import reaction_ps

SMALL_HOPS = 4000
_reset_subtask, _add_counts = resetter(SubTask), counter_adder(Counts)


@inlined
def _new_running(sweep: Sweep) -> int:
    r = sweep.unused.running
    if r != NONE:
        sweep.unused.running = sweep.running[r].next
        return r
    sweep.used.running += 1
    sweep.cursor.spare_rows -= 1
    return sweep.used.running - 1


@inlined
def _free_running(sweep: Sweep, r: int) -> int:
    """Returns the next of its sub-task."""
    running = sweep.running[r]
    following, running.next, sweep.unused.running = running.next, sweep.unused.running, r
    return following


@inlined
def _new_subtask(sweep: Sweep) -> int:
    t = sweep.unused.subtasks
    if t == NONE:
        t, sweep.used.subtasks = sweep.used.subtasks, sweep.used.subtasks + 1
        sweep.cursor.spare_rows -= 1
    else:
        sweep.unused.subtasks = sweep.subtasks[t].first
    subtask = sweep.subtasks[t]
    _reset_subtask(subtask)
    subtask.first = subtask.first_milestone = subtask.first_use = NONE
    subtask.execution = subtask.entry = subtask.result = NONE
    subtask.known_ps, subtask.start_bound_ps, subtask.reaction_ps = sweep.cursor.now_ps, NEVER, NEVER
    subtask.fresh_bound_ps, subtask.lookahead_ps = NEVER, LAST_PS
    subtask.alive = subtask.reusable = True
    return t


@compiled
def _free_subtask(sweep: Sweep, t: int) -> None:
    subtask = sweep.subtasks[t]
    leave_pools(sweep, t)
    forget_after(sweep, t, LONG_AGO)
    r = subtask.first
    while r != NONE:
        r = _free_running(sweep, r)
    subtask.alive, subtask.changed, subtask.ticket = False, False, NONE
    subtask.first, sweep.unused.subtasks = sweep.unused.subtasks, t


@inlined
def _hand_to_execution(sweep: Sweep, execution: int, running: Running) -> None:
    start = sweep.starts[sweep.used.starts]
    start.at_ps, start.serial, start.reaction_ps = running.start_ps, running.serial, running.reaction_ps
    start.operation, start.shape = running.operation, running.shape
    sweep.joiners[sweep.used.starts].execution = execution
    sweep.used.starts += 1
    sweep.cursor.spare_rows -= 1


@compiled
def new_execution(sweep: Sweep, t: int) -> int:
    execution = sweep.used.executions
    sweep.used.executions += 1
    sweep.cursor.spare_rows -= 1
    sweep.executions[execution].subtask, sweep.executions[execution].result = t, NONE
    return execution


@compiled
def execute(sweep: Sweep, t: int) -> None:
    """Give the sub-task a kernel of its own, which runs it from its beginning."""
    subtask = sweep.subtasks[t]
    subtask.execution, subtask.entry, subtask.hashed, r = new_execution(sweep, t), NONE, False, subtask.first
    while r != NONE:
        _hand_to_execution(sweep, subtask.execution, sweep.running[r])
        r = sweep.running[r].next


@compiled
def abandon_result(sweep: Sweep, execution: int) -> None:
    """What it holds stays true of its key, but nothing will be added."""
    result, sweep.executions[execution].result = sweep.executions[execution].result, NONE
    if result != NONE:
        sweep.results[result].execution = NONE


@compiled
def _change(sweep: Sweep, t: int, at_ps: int) -> None:
    subtask = sweep.subtasks[t]
    forget_after(sweep, t, at_ps)
    subtask.entry, subtask.hashed, subtask.asked = NONE, False, False
    if subtask.execution != NONE:
        abandon_result(sweep, subtask.execution)
    if not subtask.changed:
        subtask.changed, sweep.changed[sweep.used.changed] = True, t
        sweep.used.changed += 1
        sweep.cursor.spare_rows -= 1


@compiled
def _hold_links(sweep: Sweep, footprint: Footprint, holder: int, users: int) -> None:
    for i in range(footprint.first_port, footprint.first_port + footprint.links):
        link = sweep.links[sweep.footprint_ports[i] >> 1]
        link.users += users
        link.holder = holder if link.users else NONE


@inlined
def _append(sweep: Sweep, t: int, r: int) -> None:
    subtask = sweep.subtasks[t]
    if subtask.first == NONE:
        subtask.first = r
    else:
        sweep.running[subtask.last].next = r
    subtask.last, sweep.running[r].subtask, sweep.running[r].next = r, t, NONE


@compiled
def _take_operations(sweep: Sweep, t: int, u: int) -> None:
    subtask, other = sweep.subtasks[t], sweep.subtasks[u]
    a, b, last, subtask.first, other.first = subtask.first, other.first, subtask.last, NONE, NONE
    while b != NONE:
        if a != NONE and sweep.running[a].serial < sweep.running[b].serial:
            r, a = a, sweep.running[a].next
        else:
            r, b = b, sweep.running[b].next
            if not sweep.running[r].drained:
                _hold_links(sweep, sweep.footprints[sweep.running[r].shape], t, 0)
        _append(sweep, t, r)
    if a != NONE:
        sweep.running[subtask.last].next, subtask.last = a, last
    for link in range(len(sweep.links) if other.keeps_links else 0):
        if sweep.links[link].holder == u:
            sweep.links[link].holder = t


@compiled
def _adopt(sweep: Sweep, t: int, u: int, at_ps: int) -> None:
    for each in (t, u):
        if sweep.subtasks[each].execution == NONE:
            execute(sweep, each)
    adoption = sweep.adoptions[sweep.used.adoptions]
    adoption.at_ps, adoption.host, adoption.guest = at_ps, sweep.subtasks[t].execution, sweep.subtasks[u].execution
    sweep.used.adoptions += 1
    sweep.cursor.spare_rows -= 1
    abandon_result(sweep, adoption.guest)
    sweep.executions[adoption.guest].subtask = NONE


@inlined
def _is_finished(subtask: SubTask) -> bool:
    return subtask.open == 0 and subtask.known_ps == NEVER


@compiled
def merge(sweep: Sweep, t: int, u: int) -> int:
    """Returns the one that is left: the larger, unless only the other has a kernel.

    The two were independent up to now, or on the fabric up to the time that has been verified.
    """
    if (sweep.subtasks[t].execution != NONE, sweep.subtasks[t].hops) < (
        sweep.subtasks[u].execution != NONE,
        sweep.subtasks[u].hops,
    ):
        t, u = u, t
    subtask, other, cursor = sweep.subtasks[t], sweep.subtasks[u], sweep.cursor
    at_ps = cursor.verified_ps if subtask.pooled or other.pooled else cursor.now_ps
    if subtask.execution != NONE:
        _adopt(sweep, t, u, at_ps)
    cursor.unfinished += _is_finished(subtask) + _is_finished(other) - 1
    cursor.commons = t if cursor.commons == u else cursor.commons
    _change(sweep, t, min(at_ps, other.known_ps))
    _take_operations(sweep, t, u)
    subtask.size, subtask.open, subtask.hops = (
        subtask.size + other.size,
        subtask.open + other.open,
        subtask.hops + other.hops,
    )
    subtask.key_cost, subtask.key_spending = (
        subtask.key_cost + other.key_cost,
        subtask.key_spending + other.key_spending,
    )
    subtask.busy_ps, subtask.reaction_ps = (
        max(subtask.busy_ps, other.busy_ps),
        min(subtask.reaction_ps, other.reaction_ps),
    )
    subtask.start_bound_ps = min(subtask.start_bound_ps, other.start_bound_ps)
    subtask.lookahead_ps = 0
    subtask.pooled, subtask.exposed = subtask.pooled or other.pooled, subtask.exposed or other.exposed
    subtask.watched, subtask.keeps_links = subtask.watched or other.watched, subtask.keeps_links or other.keeps_links
    subtask.reusable &= other.reusable
    leave_pools(sweep, t)
    _free_subtask(sweep, u)
    return t


@inlined
def _merge_holders(sweep: Sweep, footprint: Footprint) -> int:
    t = NONE
    for i in range(footprint.first_port, footprint.first_port + footprint.links):
        holder = sweep.links[sweep.footprint_ports[i] >> 1].holder
        if holder != NONE and holder != t:
            t = holder if t == NONE else merge(sweep, t, holder)
    return t


@inlined
def _note_bounds(sweep: Sweep, subtask: SubTask, running: Running) -> None:
    bound_ps = running.start_ps + sweep.footprints[running.shape].bound_ps
    subtask.busy_ps, subtask.reaction_ps = max(subtask.busy_ps, bound_ps), min(subtask.reaction_ps, running.reaction_ps)
    subtask.start_bound_ps = min(subtask.start_bound_ps, bound_ps + running.reaction_ps)
    if running.start_ps >= subtask.known_ps:
        subtask.fresh_bound_ps = min(subtask.fresh_bound_ps, bound_ps + running.reaction_ps)


@compiled
def review_bounds(sweep: Sweep, subtask: SubTask, lookahead_ps: int, work_ps: int) -> None:
    """More is known of it. Drained operations no longer bound anything, and are listed only for the sake of a key."""
    subtask.start_bound_ps = subtask.fresh_bound_ps = subtask.reaction_ps = NEVER
    subtask.lookahead_ps, subtask.work_ps = lookahead_ps, work_ps
    before, r = NONE, subtask.first + 0
    while r != NONE:
        running = sweep.running[r]
        if not running.drained:
            _note_bounds(sweep, subtask, running)
        if not running.drained or subtask.reusable or subtask.execution == NONE or r == subtask.last:
            before, r = r, running.next
        elif before == NONE:
            r = subtask.first = _free_running(sweep, r)
        else:
            r = sweep.running[before].next = _free_running(sweep, r)


@inlined
def is_small(footprint: Footprint) -> bool:
    """Whether the commons is for it. A repeat on NVLink needs no slice at all, so that stays out."""
    return footprint.frame_hops <= SMALL_HOPS and (footprint.pooled or footprint.lone_result == NONE)


@compiled
def start(sweep: Sweep, operation: int) -> None:
    """On free links it opens a sub-task, or joins the commons. Otherwise it joins those that hold them."""
    cursor, r = sweep.cursor, _new_running(sweep)
    running, shape = sweep.running[r], sweep.network.shapes[sweep.walk.operation_shape[operation]]
    running.operation, running.shape, running.drained = operation, sweep.walk.operation_shape[operation], False
    running.start_ps, running.committed_ps, running.serial = cursor.now_ps, cursor.now_ps, cursor.serial
    running.reaction_ps, sweep.running_of[operation] = reaction_ps(sweep.walk, operation), r + 1
    cursor.serial += shape.streams
    footprint = sweep.footprints[running.shape]
    t = _merge_holders(sweep, footprint)
    in_commons = t == NONE and cursor.uses_commons and is_small(footprint)
    t = cursor.commons if in_commons else t
    sweep.tally.small_hops += footprint.frame_hops * (is_small(footprint) and not cursor.uses_commons)
    sweep.tally.started += footprint.pooled
    sweep.tally.started_hops += footprint.hops * footprint.pooled
    sweep.tally.joins += t != NONE
    cursor.unfinished += t == NONE or _is_finished(sweep.subtasks[t])
    t = _new_subtask(sweep) if t == NONE else t
    subtask = sweep.subtasks[t]
    if in_commons:
        cursor.commons, subtask.reusable = t, False
    _change(sweep, t, cursor.now_ps)
    _append(sweep, t, r)
    _hold_links(sweep, footprint, t, 1)
    _note_bounds(sweep, subtask, running)
    subtask.size, subtask.open, subtask.hops = subtask.size + 1, subtask.open + 1, subtask.hops + footprint.hops
    subtask.key_cost += 2 * footprint.links + shape.members + 1
    subtask.pooled, subtask.exposed = subtask.pooled or footprint.pooled, subtask.exposed or footprint.exposed
    subtask.watched, subtask.reusable = (
        subtask.watched or footprint.watched,
        subtask.reusable and not footprint.remembers,
    )
    if subtask.execution != NONE:
        _hand_to_execution(sweep, subtask.execution, running)


@compiled
def drain(sweep: Sweep, t: int, r: int, at_ps: int) -> None:
    """A link whose port or connection remembers the operation stays with its sub-task for good."""
    subtask, running = sweep.subtasks[t], sweep.running[r]
    footprint = sweep.footprints[running.shape]
    running.drained, sweep.running_of[running.operation] = True, 0
    subtask.open -= 1
    sweep.tally.drained += footprint.pooled
    sweep.tally.drained_hops += footprint.hops * footprint.pooled
    if footprint.remembers or (footprint.watched and sweep.network.epochs[epoch_at(sweep.network, at_ps - 1)].watching):
        subtask.keeps_links = True
    else:
        _hold_links(sweep, footprint, t, -1)


@compiled
def finish_if_done(sweep: Sweep, t: int) -> None:
    """Its port counters come from the result that it relied on, or else from its own kernel."""
    subtask, numbers = sweep.subtasks[t], sweep.numbers
    if not _is_finished(subtask):
        return
    sweep.cursor.unfinished -= 1
    sweep.tally.largest = max(sweep.tally.largest, subtask.size)
    if subtask.keeps_links or t == sweep.cursor.commons:
        forget_after(sweep, t, NEVER)
        return
    if subtask.execution == NONE:
        number_subtask(sweep, subtask)
        first = sweep.results[subtask.result].first_count
        for port in range(2 * numbers.size.links):
            _add_counts(sweep.counts[numbers.port_order[port >> 1] ^ port & 1], sweep.result_counts[first + port])
    else:
        sweep.ended[sweep.used.ended], sweep.executions[subtask.execution].subtask = subtask.execution, NONE
        sweep.used.ended += 1
        sweep.cursor.spare_rows -= 1
    sweep.tally.subtasks += 1
    _free_subtask(sweep, t)


@compiled
def close_commons(sweep: Sweep) -> None:
    """It becomes an ordinary sub-task, which ends once it has drained."""
    t, sweep.cursor.commons = sweep.cursor.commons + 0, NONE
    sweep.cursor.unfinished += _is_finished(sweep.subtasks[t])
    finish_if_done(sweep, t)
