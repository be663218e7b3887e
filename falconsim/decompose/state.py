"""The sweep's tables. docs/exactness.md explains the words."""

from falconsim.kernels.agenda import Agenda
from falconsim.kernels.core.net import Network
from falconsim.kernels.jit import I32, Record, Table, Tables, inlined
from falconsim.kernels.layout import LONG_AGO, NEVER, NONE, Counts, Report, Start, Use
from falconsim.tree.walk import Walk

FAILS = -2  # Milestone.member, beside DRAINED


class Footprint(Record):
    """Of a shape."""

    first_port: int  # in Sweep.footprint_ports: one for each link, in the direction of its first use
    links: int
    low: int  # a hash of all that a kernel reads, numbered by first use
    high: int
    names: int  # a hash of the connections' identities
    hops: int
    frame_hops: int  # fewer in a draft, where a frame may be a train
    bound_ps: int  # no member can leave sooner after the start
    lone_result: int = NONE  # once one operation of this shape has run alone to its end
    pooled: bool  # crosses the fabric, whose switches share their buffers among ports
    exposed: bool  # to a change of epoch
    watched: bool
    remembers: bool  # leaves state behind on its links, so there is no cut in time


class Link(Record):
    holder: I32 = NONE  # a sub-task
    users: I32  # its operations that have not drained


class Running(Record):
    """An operation in a sub-task. Those of one sub-task are chained in the order of their starts."""

    start_ps: int
    serial: int
    reaction_ps: int  # the least time from a member's leave to the start of another operation
    committed_ps: int  # the time of its last committed leave
    operation: I32
    shape: I32
    subtask: I32
    next: I32
    drained: bool


class SubTask(Record):
    known_ps: int  # its milestones and its use of buffers are known up to here; NEVER once they all are
    busy_ps: int  # it cannot have drained before this
    start_bound_ps: int  # no leave of its members can start an operation before this
    reaction_ps: int  # the least of its open operations'
    fresh_bound_ps: int  # like `start_bound_ps`, for the operations that start at `known_ps` or later
    lookahead_ps: int  # the others have so much left to send that they can start nothing sooner
    work_ps: int  # or drain
    latest_ps: int  # of its milestones
    needed_ps: int  # an operation that starts then waits to know whether it has drained
    hops: int
    key_cost: int  # of hashing it once, and also a bound on the rows that its result takes
    key_spending: int  # of all the times that it was hashed
    ticket: int  # of its one valid entry in an agenda
    first: I32
    last: I32
    size: I32
    open: I32  # operations that have not drained
    first_milestone: I32
    last_milestone: I32
    first_use: I32
    execution: I32  # NONE while it relies on the result of an equal sub-task
    entry: I32  # of the memo, under its present key
    result: I32  # that its milestones came from
    alive: bool
    changed: bool  # it is on the list to be reviewed
    hashed: bool  # it has been looked up, or its result registered, since it last changed
    asked: bool  # the cache folder has been searched for its present key
    reusable: bool
    pooled: bool
    exposed: bool
    watched: bool
    keeps_links: bool


class Milestone(Record):
    """A leave, a drain or a failure that is known and not yet committed."""

    at_ps: int
    operation: I32
    member: I32
    outcome: I32
    next: I32


class Execution(Record):
    """Whom a running kernel works for."""

    subtask: I32  # NONE if it runs an operation ahead of the sweep, or has been adopted
    result: I32  # that it fills, or NONE


class Joiner(Record):
    """Tells Python that the row of the same number in Sweep.starts belongs to an execution."""

    execution: int


class Adoption(Record):
    """Two executions become one from this time on."""

    at_ps: int
    host: I32
    guest: I32


class Demand(Record):
    """An execution that is to go on."""

    safe_ps: int  # no other sub-task can give it a joiner before this
    known_ps: int
    hops: int
    reaction_ps: int
    execution: I32  # NONE asks for a search of the cache folder
    subtask: I32
    has_joiner: bool  # that waits to start then


class Keys(Record):
    """A hash of some operations, without and with the identities of their connections."""

    low: int
    high: int
    named_low: int
    named_high: int


class Prefix(Record):
    """An operation of a result, and the keys of the sub-task that ends with it."""

    offset_ps: int
    operation: int
    low: int
    high: int
    named_low: int
    named_high: int


class Result(Record):
    """What an execution has found so far. Times count from the first start, and ports are numbered by first use."""

    origin_ps: int  # when that start was for the sub-task that is executed
    end_ps: int  # a change of epoch makes the rest differ from what its key says
    known_ps: int
    undrawn_ps: int  # up to here it drew no random number, so it holds for any connections
    lookahead_ps: int  # these two are as in a sub-task, at `known_ps`
    work_ps: int
    first_prefix: int
    size: int
    first_report: int
    reports: int
    first_use: int
    switches: int
    first_count: int
    ports: int
    execution: int  # that is still filling it, or NONE


class Entry(Record):
    """A key of the memo."""

    low: int
    high: int
    limit_ps: int  # the result's next operation starts then, and so it holds no further for this key
    result: I32
    next: I32  # in the same hash bucket
    named: bool


class PoolUse(Record):
    """A sub-task's use of a pool, chained both among those of the pool and among those of the sub-task."""

    peak_bytes: int
    slack_bytes: int
    subtask: I32
    switch: I32
    before: I32
    after: I32
    next: I32


class Pool(Record):
    first_use: I32 = NONE
    unchecked: bool


class Visit(Record):
    stamp: int
    number: int


class Numbering(Record):
    stamp: int
    links: int
    switches: int


class Numbers(Tables):
    """Numbers links and switches by first use."""

    size: Numbering
    network: Network
    link_visits: Table[Visit]
    switch_visits: Table[Visit]
    port_order: Table[I32]
    switch_order: Table[I32]


class Used(Record):
    """Rows of each table that grows."""

    running: int
    subtasks: int
    milestones: int
    pool_uses: int
    executions: int
    results: int
    entries: int
    prefixes: int
    reports: int
    uses: int
    result_counts: int
    starts: int
    adoptions: int
    ended: int
    changed: int
    demands: int


class Unused(Record):
    """The first of a chain of rows that can be used again."""

    running: int = NONE
    subtasks: int = NONE
    milestones: int = NONE
    pool_uses: int = NONE


class Cursor(Record):
    now_ps: int = LONG_AGO
    verified_ps: int = LONG_AGO  # up to here, no sub-task has changed another through a shared buffer
    known_ps: int = NEVER  # about the least of all sub-tasks, for showing progress
    fabric_known_ps: int = NEVER  # at most the least `known_ps` on the fabric
    deadline_ps: int = NEVER  # the sweep must know more before it moves to this time
    stop_ps: int
    undisturbed_ps: int = LONG_AGO  # the run could still be cut short here, since nothing later has been committed
    serial: int
    tickets: int
    unfinished: int  # sub-tasks
    unchecked: int  # pools
    spare_rows: int  # that every table has
    wanted_rows: int
    failed: int = NONE  # the execution whose failure has been committed
    commons: int = NONE  # the sub-task that small operations join
    awaited: int  # how many of the demands the sweep waits for
    may_start: bool  # the operations that have been gathered
    lists_all: bool  # the other executions follow those, for ranks that would idle
    reuse: bool
    uses_commons: bool
    has_cache: bool
    large_hops: int  # A sub-task with so many has its checkpoints far apart.


class Tally(Record):
    subtasks: int
    joins: int
    buffer_merges: int
    largest: int
    started: int  # This and the next three count only operations on the fabric.
    started_hops: int
    drained: int
    drained_hops: int
    small_hops: int  # of the operations that the commons is for, while it is not used


class Sweep(Tables):
    cursor: Cursor
    tally: Tally
    keys: Keys
    used: Used
    unused: Unused
    walk: Walk
    network: Network
    numbers: Numbers
    agenda: Agenda  # the next milestone of each sub-task that stays on NVLink
    fabric_agenda: Agenda  # and of each other one
    footprints: Table[Footprint]
    footprint_ports: Table[I32]
    links: Table[Link]
    running_of: Table[I32]  # for each operation, its row in `running` plus one
    running: Table[Running]
    subtasks: Table[SubTask]
    changed: Table[I32]
    milestones: Table[Milestone]
    pools: Table[Pool]
    unchecked: Table[I32]
    pool_uses: Table[PoolUse]
    scratch: Table[I32]
    buckets: Table[I32]
    entries: Table[Entry]
    results: Table[Result]
    prefixes: Table[Prefix]
    position_of: Table[I32]  # for each operation, its place in the result that is being filled
    reports: Table[Report]
    uses: Table[Use]
    result_counts: Table[Counts]
    executions: Table[Execution]
    starts: Table[Start]
    joiners: Table[Joiner]
    adoptions: Table[Adoption]
    ended: Table[I32]  # executions whose sub-tasks have finished
    demands: Table[Demand]
    counts: Table[Counts]
    outcome_of: Table[I32]


class Standing(Record):
    known_ps: int  # NEVER once all has drained
    lookahead_ps: int
    work_ps: int
    drew: bool
    fails: bool  # at `known_ps`


class News(Tables):
    """What an execution has found since it last told the sweep."""

    standing: Standing
    reports: Table[Report]
    history: Table[Report]  # all of its reports, if it fills a result
    uses: Table[Use]
    ports: Table[I32]  # these two only once it has drained
    counts: Table[Counts]


@inlined
def has_room(sweep: Sweep, rows: int) -> bool:
    """Only Python allocates. It keeps a number of rows spare in every table, and all new rows count against that."""
    sweep.cursor.wanted_rows = rows
    return rows <= sweep.cursor.spare_rows


@inlined
def epoch_at(network: Network, at_ps: int) -> int:
    """The one in which an operation that starts then begins."""
    low, high = 0, len(network.epochs) - 1
    while low < high:
        middle = (low + high) >> 1
        low, high = (middle + 1, high) if network.epochs[middle].end_ps <= at_ps else (low, middle)
    return low
