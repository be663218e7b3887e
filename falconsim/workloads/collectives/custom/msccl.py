"""An MSCCL file as an algorithm.

MSCCL runs the whole program in loops, each on a slice of every chunk. A step that sends therefore becomes a stream
with one message for each loop, which waits for the messages that its thread block has received by then.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from falconsim.errors import InputError
from falconsim.tree.pattern import Pattern, Stream
from falconsim.units import SECOND
from falconsim.workloads.collectives.algorithm import Algorithm
from falconsim.workloads.collectives.custom.msccl_check import check_program
from falconsim.workloads.collectives.custom.msccl_file import CUSTOM, Connection, Program, Step, read_msccl
from falconsim.workloads.collectives.custom.ordering import in_order
from falconsim.workloads.collectives.custom.sums import OPS, chunk_bytes, has_blocks
from falconsim.workloads.collectives.layout import Layout
from falconsim.workloads.collectives.pieces import check_size, count_pieces, join

if TYPE_CHECKING:
    from falconsim.workloads.collectives.nccl import Tuned

Arrivals = dict[tuple[Connection, int], int]
"""The last send of each size on each connection. Earlier ones of that size are ahead of it on the same path."""


def from_msccl(path: Path, text: str) -> Algorithm:
    program = read_msccl(path, text)
    steps, members = program.steps, program.goal.members
    try:
        order = in_order([step.waits for step in steps], lambda number: f"line {steps[number].line}")
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    needs = _needs(steps, order)
    is_custom = program.goal.op == CUSTOM

    def computing(op: str) -> Program:
        return program._replace(goal=replace(program.goal, op=op))

    @cache
    def cargo(op: str) -> list[list[int]]:
        return check_program(computing(op), order)

    @cache
    def fault(op: str) -> str | None:
        """Return why the program does not compute this operation, if it does not."""
        if has_blocks(op) and program.goal.chunks % members:
            return f"`nchunksperloop` is not a multiple of {members}"
        try:
            cargo(op)
        except InputError as error:
            return str(error)
        return None

    def misfit(op: str, size_bytes: int, layout: Layout) -> str | None:
        if layout.members != members:
            return f'has ngpus="{members}", but the group has {layout.members} GPUs'
        if is_custom and fault(op):
            return f'has coll="custom", and does not compute the job\'s {op}: {fault(op)}'
        return None

    if not is_custom:
        cargo(program.goal.op)  # A file that names its collective is checked at once.
    return Algorithm(
        path.name,
        OPS if is_custom else (program.goal.op,),
        lambda tuned: _pattern(program, cargo(tuned.op), needs, tuned),
        misfit=misfit,
        sizes=program.sizes,
        protocols=lambda op, size_bytes, layout: [program.protocol],
    )


def _needs(steps: Sequence[Step], order: Sequence[int]) -> dict[int, list[tuple[int, int]]]:
    """For each step that sends: the sends that must have arrived, each with a lag of 0 or 1 loop."""
    this_loop = _arrivals(steps, order, {})
    first_of: dict[int, int] = {}
    for number, step in enumerate(steps):
        first_of[number] = number if step.previous is None else first_of[step.previous]
    # A thread block begins a loop when it has ended the one before.
    ends = {first: this_loop[number] for number, first in first_of.items()}
    last_loop = _arrivals(steps, order, ends, receiving=False)
    return {
        number: [(send, 0) for send in this_loop[number].values()]
        + [(send, 1) for key, send in last_loop[number].items() if key not in this_loop[number]]
        for number, step in enumerate(steps)
        if step.sends
    }


def _arrivals(
    steps: Sequence[Step], order: Sequence[int], at_start: dict[int, Arrivals], *, receiving: bool = True
) -> dict[int, Arrivals]:
    """What each step has waited for, itself or through the earlier steps of its GPU."""
    found: dict[int, Arrivals] = {}
    for number in order:
        step = steps[number]
        arrivals = at_start.get(number, {}) if step.previous is None else found[step.previous]
        further = {} if step.dependency is None else found[step.dependency]
        if receiving and step.receives and step.sender is not None:
            further = further | {(step.receives, step.count): step.sender}
        newer = {key: send for key, send in further.items() if send > arrivals.get(key, -1)}
        found[number] = arrivals | newer if newer else arrivals
    return found


def _pattern(
    program: Program, cargo: list[list[int]], needs: dict[int, list[tuple[int, int]]], tuned: "Tuned"
) -> Pattern:
    size_bytes, goal, protocol, remote = tuned.size_bytes, program.goal, tuned.protocol, tuned.layout.remote
    loops = count_pieces(size_bytes // goal.chunks, protocol.chunk_bytes)
    check_size(tuned.op, goal.members, len(needs), len(needs) * loops)
    slice_bytes = size_bytes // goal.chunks // loops
    connections = {number: sends for number, step in enumerate(program.steps) if (sends := step.sends)}
    stream_of = {number: stream for stream, number in enumerate(connections)}
    sharing = Counter(connections.values())
    abreast = Counter((src, remote(src, dst)) for src, dst, _ in sharing)
    # One thread block makes all the sends of a connection, one after another.
    sends_on: dict[Connection, list[int]] = {connection: [] for connection in sharing}
    turn_of = {}
    for number, connection in connections.items():
        turn_of[number] = len(sends_on[connection])
        sends_on[connection].append(stream_of[number])
    streams = []
    for number, (src, dst, channel) in connections.items():
        each = slice_bytes * len(cargo[number])
        total = sum(chunk_bytes(size_bytes, goal.chunks, chunk) for chunk in cargo[number])
        runs = join([(loops - 1, each), (1, total - (loops - 1) * each)])
        waits = [(stream_of[send], lag) for send, lag in needs[number] if lag < loops]
        if protocol.fifo_chunks and loops > 1:  # The sends of a connection share its FIFO.
            waits.append((stream_of[number], max(1, protocol.fifo_chunks // sharing[src, dst, channel])))
        delay_ps = tuned.hop_ps(remote(src, dst), each * abreast[src, remote(src, dst)])
        if protocol.name != "none" and each:
            copy_ps, sent_ps = _copy_and_wire_ps(tuned, each, remote(src, dst), abreast[src, remote(src, dst)])
            # The thread block runs ahead of its messages only by as many copies as one step's latency hides.
            ahead = 1 + int(tuned.hop_ps(remote(src, dst), 0) / copy_ps)
            loop, turn = divmod(turn_of[number] - ahead, sharing[src, dst, channel])
            if copy_ps > sent_ps and -loop < loops:
                waits.append((sends_on[src, dst, channel][turn], -loop))
            delay_ps += round(max(0, copy_ps - sent_ps))
        streams.append(Stream(src, dst, runs, waits, channel, delay_ps))
    return Pattern.of(tuned.op, size_bytes, goal.members, streams)


def _copy_and_wire_ps(tuned: "Tuned", size_bytes: int, remote: bool, abreast: int) -> tuple[float, float]:
    """Return how long a thread block copies a message, and how long it takes on a link that `abreast` blocks share.

    The two overlap, so a message is late only by what the copy takes longer.
    """
    layout = tuned.layout
    bits = 8 * size_bytes / tuned.protocol.payload_share
    link_rate_bps = layout.nic_rate_bps if remote else layout.nvlink_rate_bps
    return bits * SECOND / layout.thread_block_rate_bps, abreast * bits * SECOND / link_rate_bps
