"""The scheduler writes the orders of a round."""

from falconsim.decompose.connections import fetch_words
from falconsim.decompose.executions import next_joiner_ps, note_checkpoint, note_merge
from falconsim.decompose.state import Coordinator, Execution, Joiner
from falconsim.kernels.fields import resetter
from falconsim.kernels.jit import compiled, inlined
from falconsim.kernels.jit.buffers import Buffer, reserve, write, write_word
from falconsim.kernels.jit.growing import add_row, add_rows
from falconsim.kernels.jit.memory import WORD_BYTES, copy_bytes, location, viewer
from falconsim.kernels.layout import LONG_AGO, NONE, Start
from falconsim.schedule.messages import CLOSE, MERGE, MOVE, ORDER_BYTES, RESTORE, RUN, Order
from falconsim.schedule.placement import assignment_of, place_new
from falconsim.schedule.state import Load, Scheduler

_START_BYTES = Start.dtype.itemsize
_start_at = viewer(Start)
_reset_load = resetter(Load)


@compiled
def load_of(scheduler: Scheduler, e: int) -> Load:
    """Return what has been seen of an execution."""
    add_rows(scheduler.loads, max(0, e + 1 - len(scheduler.loads)))
    return scheduler.loads[e]


@compiled
def _new_order(scheduler: Scheduler, kind: int, e: int) -> Order:
    """Return an order for the ranks that hold an execution. It is not sent until it is posted."""
    order, assignment = scheduler.orders[add_row(scheduler.orders)], assignment_of(scheduler.layout, e)
    order.kind = kind
    order.execution = e
    order.first_rank = assignment.first_rank
    order.partitions = assignment.partitions
    return order


@inlined
def concerns(order: Order, rank: int) -> bool:
    """Return whether a rank takes part in an order."""
    holds = order.first_rank <= rank < order.first_rank + order.partitions
    return holds or order.host_rank <= rank < order.host_rank + order.host_partitions


@inlined
def rank_range(order: Order) -> tuple[int, int]:
    """Return the first rank that may take part in an order, and the one after the last."""
    if order.host == NONE:
        return order.first_rank, order.first_rank + order.partitions
    end = max(order.first_rank + order.partitions, order.host_rank + order.host_partitions)
    return min(order.first_rank, order.host_rank), end


@compiled
def _post(scheduler: Scheduler, order: Order) -> None:
    """Add an order to the message of each rank that takes part in it."""
    first, end = rank_range(order)
    for rank in range(first, end):
        if concerns(order, rank):
            write(scheduler.outgoing[rank], location(order), ORDER_BYTES)


@compiled
def _restore_if_due(scheduler: Scheduler, e: int) -> None:
    """Order the rollback that the coordinator has decided on, if any. A kernel with no checkpoint is dropped."""
    execution, load = scheduler.coordinator.executions[e], load_of(scheduler, e)
    if not execution.must_restore:
        return
    execution.must_restore = False
    scheduler.spent.discarded_hops += load.unsaved_hops
    load.unsaved_events = 0
    load.unsaved_hops = 0
    _post(scheduler, _new_order(scheduler, RESTORE, e))
    if execution.now_ps == LONG_AGO:
        scheduler.layout.assignments[e].partitions = 0


@compiled
def prepare(scheduler: Scheduler, e: int) -> None:
    """Make an execution ready for an order: restored if it was rolled back, and placed if it is new."""
    coordinator, assignment = scheduler.coordinator, assignment_of(scheduler.layout, e)
    _restore_if_due(scheduler, e)
    if assignment.partitions == 0:
        t, load = coordinator.executions[e].subtask, scheduler.loads[e]
        _reset_load(load)
        load.search_events = coordinator.tuning.search_events
        load.expected_hops = coordinator.tuning.remote_hops if t == NONE else coordinator.subtasks[t].frame_hops
        place_new(scheduler.layout, coordinator.tuning, assignment, load.expected_hops)


@compiled
def _owe_checkpoint(scheduler: Scheduler, e: int) -> None:
    """Take the execution's present state for its checkpoint. Its ranks copy that before they next run it."""
    load = scheduler.loads[e]
    note_checkpoint(scheduler.coordinator, scheduler.coordinator.executions[e])
    load.owes_checkpoint = True
    load.checkpoint_bytes = load.size_bytes
    load.unsaved_events = 0
    load.unsaved_hops = 0


@compiled
def order_move(scheduler: Scheduler, e: int, first_rank: int, partitions: int) -> None:
    """Move a kernel that is not past the verified time to other ranks, or share its LPs anew among the same ones."""
    assignment = scheduler.layout.assignments[e]
    if scheduler.coordinator.executions[e].now_ps != LONG_AGO:
        order = _new_order(scheduler, MOVE, e)
        order.host = e
        order.host_rank = first_rank
        order.host_partitions = partitions
        _post(scheduler, order)
        _owe_checkpoint(scheduler, e)
    scheduler.loads[e].uneven_events = 0
    scheduler.spent.splits += partitions > 1
    assignment.first_rank = first_rank
    assignment.partitions = partitions


@compiled
def order_merge(scheduler: Scheduler, h: int, g: int) -> None:
    """Have a guest's kernel merged into its host's. Both have reached the verified time."""
    coordinator = scheduler.coordinator
    prepare(scheduler, h)
    prepare(scheduler, g)
    order = _new_order(scheduler, MERGE, g)
    order.host = h
    order.host_rank = scheduler.layout.assignments[h].first_rank
    order.host_partitions = scheduler.layout.assignments[h].partitions
    order.from_ps = coordinator.cursor.verified_ps
    _post(scheduler, order)
    note_merge(coordinator, coordinator.executions[h], coordinator.executions[g])
    scheduler.loads[h].size_bytes += scheduler.loads[g].size_bytes
    _owe_checkpoint(scheduler, h)
    scheduler.spent.merges += 1


@compiled
def order_close(scheduler: Scheduler, e: int, is_cut_short: bool) -> None:
    """Have an execution's kernel hand in its counters, and be dropped."""
    _restore_if_due(scheduler, e)
    order = _new_order(scheduler, CLOSE, e)
    order.is_cut_short = is_cut_short
    _post(scheduler, order)


@compiled
def _write_inputs(coordinator: Coordinator, message: Buffer, joiner: Joiner) -> None:
    """Append the congestion states that an operation brings, in the form that `read_inputs` takes."""
    for flow in range(coordinator.network.shapes[joiner.shape].streams):
        state = coordinator.inputs[joiner.first_input + flow]
        write_word(message, int(state >= 0))
        if state >= 0:
            write(message, fetch_words(coordinator, state), len(coordinator.words) * WORD_BYTES)


@compiled
def _write_starts(coordinator: Coordinator, message: Buffer, execution: Execution, order: Order) -> None:
    """Append the operations that start within the slice, then their inputs, and count both in the order."""
    starts_offset, j = message.size_bytes, execution.next_joiner
    while j != NONE and coordinator.joiners[j].at_ps < order.until_ps:
        joiner, start = coordinator.joiners[j], _start_at(reserve(message, _START_BYTES))
        start.at_ps = joiner.at_ps
        start.serial = joiner.serial
        start.reaction_ps = joiner.reaction_ps
        start.first_input = NONE
        start.operation = joiner.operation
        start.shape = joiner.shape
        order.starts += 1
        j = joiner.next
    inputs_offset, j = message.size_bytes, execution.next_joiner
    for i in range(order.starts):
        joiner = coordinator.joiners[j]
        if joiner.first_input != NONE:
            _start_at(message.address + starts_offset + i * _START_BYTES).first_input = order.input_words
            _write_inputs(coordinator, message, joiner)
            order.input_words = (message.size_bytes - inputs_offset) // WORD_BYTES
        j = joiner.next


@compiled
def _is_checkpoint_due(scheduler: Scheduler, e: int) -> bool:
    """Return whether a kernel stands at a verified time, and has run long enough since the last to pay for a copy."""
    coordinator, load = scheduler.coordinator, scheduler.loads[e]
    is_verified = LONG_AGO < coordinator.executions[e].now_ps <= coordinator.cursor.verified_ps
    paid_bytes = load.unsaved_events * coordinator.tuning.checkpoint_bytes_per_event
    return is_verified and paid_bytes >= min(load.size_bytes, 2 * load.checkpoint_bytes + 1)


@compiled
def order_run(scheduler: Scheduler, e: int, until_ps: int, may_park: bool) -> None:
    """Have an execution run up to a time, or for one slice's events."""
    coordinator, load = scheduler.coordinator, scheduler.loads[e]
    execution, assignment = coordinator.executions[e], scheduler.layout.assignments[e]
    is_careful = execution.now_ps < execution.careful_ps
    if is_careful and (assignment.first_rank > 0 or assignment.partitions > 1):
        order_move(scheduler, e, 0, 1)
    if _is_checkpoint_due(scheduler, e):
        _owe_checkpoint(scheduler, e)
    order = _new_order(scheduler, RUN, e)
    order.from_ps = min(until_ps, next_joiner_ps(coordinator, execution))
    order.until_ps = until_ps
    order.events = coordinator.tuning.slice_events * order.partitions
    order.takes_checkpoint = load.owes_checkpoint
    order.is_first = execution.now_ps == LONG_AGO
    order.may_park = may_park
    order.is_careful = is_careful
    order.wants_counts = execution.result != NONE
    load.owes_checkpoint = False
    message = scheduler.outgoing[order.first_rank]
    offset = message.size_bytes
    reserve(message, ORDER_BYTES)
    _write_starts(coordinator, message, execution, order)
    copy_bytes(message.address + offset, location(order), ORDER_BYTES)
    for rank in range(order.first_rank + 1, order.first_rank + order.partitions):
        write(scheduler.outgoing[rank], message.address + offset, message.size_bytes - offset)
