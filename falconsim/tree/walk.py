"""Walking the tree in simulated time: told when members leave operations, it finds when the next ones start."""

from falconsim.kernels.agenda import Agenda, first_ps, pop, push
from falconsim.kernels.hashing import mix, uniform
from falconsim.kernels.jit import I8, I32, Record, Table, Tables, compiled, entry, inlined
from falconsim.kernels.jit.intrinsics import widen
from falconsim.kernels.layout import LAST_PS, NEVER, NONE


class Moment(Record):
    """A time, and the leave that decided it. Following causes backward gives the critical path."""

    at_ps: int
    cause_ps: int
    cause: I32 = NONE
    count: I32  # of what must come first: still missing for an operation, seen so far for a join


class Step(Record):
    compute_ps: int
    reaction_ps: int  # the least time from its end to the start of an operation
    first_next: I32
    end_next: I32
    needs: I32
    join: I32  # its row among the lane's joins, if it needs more than one thing
    first_operation: I32  # of the call that it makes and waits for, or NONE
    first_group: I32  # in Walk.lane_groups


class JobState(Record):
    start_ps: int  # from the end of the last job that it waits for
    reaction_ps: int = LAST_PS  # the least time from its end to the start of another job
    unfinished: int = 1  # its beginning, the last steps of its lanes, and the leaves of members that have no lane
    needs: I32  # jobs that must still end before it begins
    first_next: I32  # in Walk.next_jobs
    end_next: I32
    first_lane: I32
    end_lane: I32


class Lane(Record):
    start_ps: int  # from its job's
    first_join: int
    jitter: float
    seed: int
    first_step: I32
    index: I32  # in its program
    job: I32
    busy: I32


class Call(Record):
    first_seat: int
    first_operation: I32
    number: I32
    members: I32
    queued: I32


class Seat(Record):
    lane: I32 = NONE
    first_call: I32  # in Walk.call_steps
    job: I32


class Outline(Record):
    """What the walk needs of a shape."""

    first_member: int  # in Walk.idle
    idle_members: I32
    streams: I32


class Place(Record):
    waiting: int
    recheck_ps: int = NEVER
    started: int
    released_jobs: int


class Pending(Record):
    step: int
    at_ps: int
    cause: int
    cause_ps: int


class Walk(Tables):
    place: Place
    steps: Table[Step]
    next_steps: Table[I32]
    lanes: Table[Lane]
    lane_groups: Table[I32]
    calls: Table[Call]
    call_steps: Table[I32]
    receives: Table[I8]  # for each step
    seats: Table[Seat]
    outlines: Table[Outline]
    idle: Table[I8]
    operation_call: Table[I32]
    operation_shape: Table[I32]
    starts: Table[Moment]
    joins: Table[Moment]
    jobs: Table[JobState]
    next_jobs: Table[I32]
    released_jobs: Table[I32]
    job_ends: Table[Moment]  # of a job that has not begun, its start
    stack: Table[Pending]
    waiting: Table[I32]
    upcoming: Agenda
    batch: Agenda


STARTED = -1  # Moment.count


@inlined
def _later(moment: Moment, at_ps: int, cause: int, cause_ps: int) -> None:
    """Ties go to the greater cause, so that the order of calls is immaterial."""
    if (at_ps, cause, cause_ps) > (moment.at_ps, moment.cause, moment.cause_ps):
        moment.at_ps, moment.cause, moment.cause_ps = at_ps, cause, cause_ps


@inlined
def _stack(walk: Walk, depth: int, step: int, at_ps: int, cause: int, cause_ps: int) -> int:
    top = walk.stack[depth]
    top.step, top.at_ps, top.cause, top.cause_ps = step, at_ps, cause, cause_ps
    return depth + 1


@inlined
def _satisfy(walk: Walk, lane: Lane, depth: int, s: int, at_ps: int, cause: int, cause_ps: int) -> int:
    """One thing that step s needs is done. If the step then ends by itself, it goes on the stack."""
    step = walk.steps[s]
    if step.needs > 1:
        join = walk.joins[lane.first_join + step.join]
        _later(join, at_ps, cause, cause_ps)
        join.count += 1
        if join.count < step.needs:
            return depth
        at_ps, cause, cause_ps = join.at_ps, join.cause, join.cause_ps
    at_ps += step.compute_ps
    if lane.jitter:
        at_ps += int(step.compute_ps * lane.jitter * (2 * uniform(mix(lane.seed, s - lane.first_step)) - 1))
    at_ps = min(at_ps, LAST_PS + 1)  # The run ends there, and later times could overflow.
    if step.first_operation == NONE:
        return _stack(walk, depth, s, at_ps, cause, cause_ps)
    operation = step.first_operation + walk.lane_groups[step.first_group + lane.index]
    start = walk.starts[operation]
    _later(start, at_ps, cause, cause_ps)
    start.count -= 1
    if start.count == 0:
        push(walk.upcoming, start.at_ps, operation)
    return depth


@compiled
def _release_jobs(walk: Walk, j: int) -> None:
    """Job j has ended. The critical path of a job that follows it begins with that job's own start."""
    for n in range(walk.jobs[j].first_next, walk.jobs[j].end_next):
        following = walk.jobs[walk.next_jobs[n]]
        start_ps = min(walk.job_ends[j].at_ps + following.start_ps, LAST_PS + 1)
        _later(walk.job_ends[walk.next_jobs[n]], start_ps, NONE, start_ps)
        following.needs -= 1
        if following.needs == 0:
            walk.released_jobs[walk.place.released_jobs] = walk.next_jobs[n]
            walk.place.released_jobs += 1


@inlined
def _finish_part(walk: Walk, j: int, at_ps: int, cause: int, cause_ps: int) -> None:
    _later(walk.job_ends[j], at_ps, cause, cause_ps)
    walk.jobs[j].unfinished -= 1
    if walk.jobs[j].unfinished == 0:
        _release_jobs(walk, j)


@compiled
def _run_on(walk: Walk, lane: Lane, depth: int) -> None:
    while depth:
        depth -= 1
        top = walk.stack[depth]
        step, at_ps, cause, cause_ps = walk.steps[top.step], top.at_ps, top.cause, top.cause_ps
        if step.first_next == step.end_next:
            _finish_part(walk, lane.job, at_ps, cause, cause_ps)
        for n in range(step.first_next, step.end_next):
            depth = _satisfy(walk, lane, depth, walk.next_steps[n], at_ps, cause, cause_ps)


@compiled
def _begin_jobs(walk: Walk) -> None:
    """Those that are released. One that only computes ends at once, and may release more."""
    while walk.place.released_jobs:
        walk.place.released_jobs -= 1
        j = widen(walk.released_jobs[walk.place.released_jobs])
        start_ps = walk.job_ends[j].at_ps
        for index in range(walk.jobs[j].first_lane, walk.jobs[j].end_lane):
            lane = walk.lanes[index]
            at_ps = start_ps + lane.start_ps
            _run_on(walk, lane, _stack(walk, 0, lane.first_step, at_ps, NONE, at_ps))
        _finish_part(walk, j, start_ps, NONE, start_ps)


@inlined
def _seat(walk: Walk, operation: int, member: int) -> Seat:
    call = walk.calls[walk.operation_call[operation]]
    return walk.seats[call.first_seat + (operation - call.first_operation) * call.members + member]


@compiled
def _receive(walk: Walk, lane: Lane, s: int, at_ps: int, operation: int) -> int:
    return _satisfy(walk, lane, 0, s, at_ps, operation, at_ps)


@compiled
def leave(walk: Walk, operation: int, member: int, at_ps: int) -> None:
    call, seat = walk.calls[walk.operation_call[operation]], _seat(walk, operation, member)
    if seat.lane == NONE:
        _finish_part(walk, seat.job, at_ps, operation, at_ps)
    else:
        lane, s = walk.lanes[seat.lane], walk.call_steps[seat.first_call + call.number]
        if call.queued:
            lane.busy, walk.place.recheck_ps = 0, at_ps
        if walk.receives[s]:
            _run_on(walk, lane, _receive(walk, lane, s, at_ps, operation))
        else:
            _run_on(walk, lane, _stack(walk, 0, s, at_ps, operation, at_ps))
    if walk.place.released_jobs:
        _begin_jobs(walk)


@compiled
def _start(walk: Walk, operation: int, now_ps: int) -> None:
    walk.starts[operation].at_ps, walk.starts[operation].count = now_ps, STARTED
    walk.place.started += 1
    outline = walk.outlines[walk.operation_shape[operation]]
    if outline.streams:
        push(walk.batch, now_ps, operation)
    if outline.idle_members:
        for member in range(walk.calls[walk.operation_call[operation]].members):
            if walk.idle[outline.first_member + member]:
                leave(walk, operation, member, now_ps)


@compiled
def _occupy_lanes(walk: Walk, operation: int) -> bool:
    """All or none, so that members never disagree about which operation is next."""
    members = walk.calls[walk.operation_call[operation]].members
    for member in range(members):
        lane = _seat(walk, operation, member).lane
        if lane != NONE and walk.lanes[lane].busy:
            return False
    for member in range(members):
        lane = _seat(walk, operation, member).lane
        if lane != NONE:
            walk.lanes[lane].busy = 1
    return True


@compiled
def _start_waiting(walk: Walk, now_ps: int) -> None:
    place, kept = walk.place, 0
    place.recheck_ps = NEVER
    for i in range(place.waiting - 1, -1, -1):
        if _occupy_lanes(walk, walk.waiting[i]):
            _start(walk, walk.waiting[i], now_ps)
            walk.waiting[i] = NONE
    for i in range(place.waiting):
        walk.waiting[kept] = walk.waiting[i]
        kept += walk.waiting[i] != NONE
    place.waiting = kept


@inlined
def next_start_ps(walk: Walk) -> int:
    return min(first_ps(walk.upcoming), walk.place.recheck_ps)


@compiled
def gather(walk: Walk, now_ps: int) -> None:
    """Put every operation of this picosecond in `batch`, those released by empty ones included.

    All leaves up to and including now have been told.
    """
    while next_start_ps(walk) == now_ps:
        if first_ps(walk.upcoming) != now_ps:
            _start_waiting(walk, now_ps)
            continue
        operation = pop(walk.upcoming)
        if walk.calls[walk.operation_call[operation]].queued:
            walk.waiting[walk.place.waiting] = operation
            walk.place.waiting, walk.place.recheck_ps = walk.place.waiting + 1, now_ps
        else:
            _start(walk, operation, now_ps)


@compiled
def reaction_ps(walk: Walk, operation: int) -> int:
    """The least time from a leave of this operation to the start of any other. LAST_PS if none can follow."""
    call, least_ps = walk.calls[walk.operation_call[operation]], LAST_PS
    for member in range(call.members):
        seat = _seat(walk, operation, member)
        if seat.lane == NONE:
            least_ps = min(least_ps, walk.jobs[seat.job].reaction_ps)
        else:
            least_ps = min(least_ps, walk.steps[walk.call_steps[seat.first_call + call.number]].reaction_ps)
    return 0 if call.queued else least_ps


@compiled
def _find_reactions(walk: Walk, lane: Lane, end: int) -> None:
    """For the steps of one program, each of which comes after all that it waits for."""
    jitter = lane.jitter
    for s in range(end - 1, lane.first_step - 1, -1):
        step = walk.steps[s]
        step.reaction_ps = walk.jobs[lane.job].reaction_ps if step.first_next == step.end_next else LAST_PS
        for n in range(step.first_next, step.end_next):
            following = walk.steps[walk.next_steps[n]]
            after_ps = following.reaction_ps if following.first_operation == NONE else 0
            least_ps = following.compute_ps - (int(following.compute_ps * jitter) + 1 if jitter else 0)
            step.reaction_ps = min(step.reaction_ps, max(0, least_ps) + after_ps)


@entry
def begin(walk: Walk) -> None:
    end = len(walk.steps)
    for index in range(len(walk.lanes) - 1, -1, -1):
        lane = walk.lanes[index]
        if lane.first_step < end:
            _find_reactions(walk, lane, end)
            end = lane.first_step
    for j in range(len(walk.jobs)):
        if walk.jobs[j].needs == 0:
            walk.released_jobs[walk.place.released_jobs] = j
            walk.place.released_jobs += 1
    _begin_jobs(walk)


@entry
def tell_leave(walk: Walk, operation: int, member: int, at_ps: int) -> None:
    leave(walk, operation, member, at_ps)


@entry
def peek_ps(walk: Walk) -> int:
    return next_start_ps(walk)


@entry
def take_start(walk: Walk, now_ps: int) -> int:
    """The next operation that starts now and sends something, or NONE."""
    gather(walk, now_ps)
    return pop(walk.batch) if walk.batch.size.entries else NONE
