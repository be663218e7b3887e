"""Reading MSCCL's XML: for each GPU, thread blocks of steps that send, receive, add and copy chunks."""

from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from itertools import zip_longest
from pathlib import Path
from typing import NamedTuple
from xml.parsers import expat

from falconsim.errors import InputError
from falconsim.scenario.base import MAX_GPUS
from falconsim.units import MAX_BYTES, MIB, suggest
from falconsim.workloads.collectives.custom.sums import Goal, has_blocks

MAX_CHUNKS = 5_000_000  # over all GPUs
DEFAULT_MAX_BYTES = 128 * MIB  # MSCCL's
CUSTOM = "custom"
"""The `op` of a program that does not say which collective it computes."""
_OPS = {"allreduce": "all-reduce", "allgather": "all-gather", "reducescatter": "reduce-scatter"}
_OPS |= {"reduce_scatter": "reduce-scatter", "alltoall": "all-to-all", "broadcast": "broadcast", "custom": CUSTOM}


class Kind(NamedTuple):
    """A step adds up what it receives and reads, and then writes or sends the sum."""

    receives: bool = False
    reads: tuple[str, ...] = ()
    writes: bool = False
    sends: bool = False


KINDS = {
    "s": Kind(reads=("src",), sends=True),
    "r": Kind(receives=True, writes=True),
    "rcs": Kind(receives=True, writes=True, sends=True),
    "rrs": Kind(receives=True, reads=("src",), sends=True),
    "rrc": Kind(receives=True, reads=("src",), writes=True),
    "rrcs": Kind(receives=True, reads=("src",), writes=True, sends=True),
    "cpy": Kind(reads=("src",), writes=True),
    "re": Kind(reads=("src", "dst"), writes=True),
    "nop": Kind(),
}

Place = tuple[str, int]
"""A buffer (i, o or s, for input, output and scratch) and a chunk of it."""
Connection = tuple[int, int, int]
"""Source, destination and channel."""


@dataclass
class Step:
    line: int
    gpu: int
    count: int
    reads: list[Place]
    write: Place | None
    receives: Connection | None
    sends: Connection | None
    previous: int | None
    """In its thread block."""
    dependency: int | None = None
    sender: int | None = None
    """The step whose message it receives."""

    @property
    def waits(self) -> list[int]:
        return [step for step in (self.previous, self.dependency, self.sender) if step is not None]


class Program(NamedTuple):
    path: Path
    goal: Goal
    protocol: str
    sizes: range
    in_place: bool
    steps: list[Step]
    copies: list[tuple[int, int, int]]
    """(GPU, input chunk, output chunk), made before the first step."""


@dataclass
class _Element:
    path: Path
    line: int
    tag: str
    attributes: dict[str, str]
    children: list["_Element"] = field(default_factory=list)

    def error(self, message: str) -> InputError:
        return InputError(f"{self.path}:{self.line}: {message}")

    def all(self, tag: str) -> Iterator["_Element"]:
        return (child for child in self.children if child.tag == tag)

    def text(self, key: str) -> str:
        if key not in self.attributes:
            raise self.error(f"<{self.tag}> has no `{key}`; add it")
        return self.attributes[key].strip()

    def choice(self, key: str, choices: Collection[str]) -> str:
        if (text := self.text(key).lower()) not in choices:
            raise self.error(f'{key}="{text[:40]}" is not supported; {suggest(text, choices)}')
        return text

    def whole(self, key: str, least: int, most: int, default: int | None = None) -> int:
        text = self.text(key) if key in self.attributes or default is None else str(default)
        if not (text.removeprefix("-").isdecimal() and len(text) < 30 and least <= int(text) <= most):
            raise self.error(f'{key}="{text[:40]}" should be a whole number from {least} to {most:,}')
        return int(text)


def read_msccl(path: Path, text: str) -> Program:
    root = _parse(path, text)
    op, members = _OPS[root.choice("coll", _OPS)], root.whole("ngpus", 1, MAX_GPUS)
    goal = Goal(op, members, root.whole("nchunksperloop", 1, MAX_CHUNKS // members))
    if has_blocks(op) and goal.chunks % members:
        raise root.error(f"{op} has a block for each GPU, so `nchunksperloop` should be a multiple of {members}")
    least_bytes = root.whole("minBytes", 0, 2**64, 0)
    most_bytes = root.whole("maxBytes", 0, 2**64, DEFAULT_MAX_BYTES) or MAX_BYTES  # MSCCL's tools write 0 for no limit.
    if least_bytes > most_bytes:
        raise root.error(f"`minBytes` is above `maxBytes`, which is {most_bytes:,}; correct one of them")
    steps: list[Step] = []
    copies, seen = [], set()
    for element in root.all("gpu"):
        if (gpu := element.whole("id", 0, members - 1)) in seen:
            raise element.error(f"GPU {gpu} is listed twice; give each its own `id`")
        seen.add(gpu)
        _read_gpu(element, gpu, goal, steps)
        for copy in element.all("copy"):
            copies.append((gpu, copy.whole("i_off", 0, goal.chunks - 1), copy.whole("o_off", 0, goal.chunks - 1)))
    if len(seen) < members:
        raise root.error(f'has ngpus="{members}", but lists {len(seen)}; add GPU {min(set(range(members)) - seen)}')
    _match(path, steps)
    protocol, in_place = root.choice("proto", ("simple", "ll", "ll128")), bool(root.whole("inplace", 0, 1, 0))
    return Program(path, goal, protocol, range(least_bytes, most_bytes + 1), in_place, steps, copies)


def _parse(path: Path, text: str) -> _Element:
    """ElementTree would lose the line numbers."""
    parser, open_elements = expat.ParserCreate(), [_Element(path, 1, "", {})]

    def start(tag: str, attributes: dict[str, str]) -> None:
        element = _Element(path, parser.CurrentLineNumber, tag, attributes)
        open_elements[-1].children.append(element)
        open_elements.append(element)

    parser.StartElementHandler, parser.EndElementHandler = start, lambda _: open_elements.pop()
    try:
        parser.Parse(text, True)
    except expat.ExpatError as error:
        raise InputError(f"{path}:{error.lineno}: is not valid XML: {expat.ErrorString(error.code)}") from None
    (root,) = open_elements[0].children
    if root.tag != "algo":
        raise root.error(f"begins with <{root.tag[:40]}>, not <algo>; is it an MSCCL algorithm?")
    return root


def _read_gpu(element: _Element, gpu: int, goal: Goal, steps: list[Step]) -> None:
    lengths = {"i": goal.chunks, "o": goal.chunks, "s": element.whole("s_chunks", 0, MAX_CHUNKS, 0)}
    numbered: dict[tuple[int, int], tuple[int, _Element]] = {}
    taken: set[tuple[str, Connection]] = set()
    for block in element.all("tb"):
        block_id, channel = block.whole("id", 0, 2**16), block.whole("chan", 0, 255)
        dst, src = (block.whole(key, -1, goal.members - 1) for key in ("send", "recv"))
        if gpu in (src, dst):
            raise block.error(f"GPU {gpu} is its own peer; name another in `send` and `recv`, or -1")
        peers = {"send": (gpu, dst, channel) if dst >= 0 else None, "recv": (src, gpu, channel) if src >= 0 else None}
        for key, connection in peers.items():
            if (key, connection) in taken:
                raise block.error(f"another thread block has the same `{key}` and `chan`; give each its own channel")
            taken |= {(key, connection)} if connection else set()
        for place, child in enumerate(sorted(block.all("step"), key=lambda each: each.whole("s", 0, 2**31))):
            if child.whole("s", 0, 2**31) != place or (block_id, place) in numbered:
                raise child.error("each thread block needs its own `id`, and steps numbered 0, 1, 2, ... in `s`")
            numbered[block_id, place] = len(steps), child
            steps.append(_read_step(child, gpu, lengths, peers, len(steps) - 1 if place else None))
    for number, child in numbered.values():
        if child.whole("depid", -1, 2**16, -1) >= 0:
            steps[number].dependency = _dependency(child, numbered)


def _dependency(element: _Element, numbered: dict[tuple[int, int], tuple[int, _Element]]) -> int:
    """A thread block announces only the steps that are marked `hasdep`, so a wait lasts until the next of those."""
    block_id, first = element.whole("depid", 0, 2**16), element.whole("deps", 0, 2**31)
    if (block_id, first) not in numbered:
        raise element.error(f"waits for step {first} of thread block {block_id}, which its GPU does not have")
    place = first
    while (block_id, place) in numbered:
        number, awaited = numbered[block_id, place]
        if awaited.whole("hasdep", 0, 1, 1):
            return number
        place += 1
    raise element.error(f'waits for ever for line {numbered[block_id, first][1].line}; set hasdep="1" there')


def _read_step(
    element: _Element, gpu: int, lengths: dict[str, int], peers: dict[str, Connection | None], previous: int | None
) -> Step:
    kind = KINDS[element.choice("type", KINDS)]
    for key, used in (("send", kind.sends), ("recv", kind.receives)):
        if used and not peers[key]:
            raise element.error(f'the step needs a peer, but its thread block has {key}="-1"')
    count = element.whole("cnt", 1, max(lengths.values())) if any(kind) else 0

    def place(side: str) -> Place:
        buffer, first = element.choice(f"{side}buf", lengths), element.whole(f"{side}off", 0, MAX_CHUNKS)
        if first + count > lengths[buffer]:
            raise element.error(f"reaches chunk {first + count - 1} of buffer {buffer}, which has {lengths[buffer]}")
        return buffer, first

    reads, write = list(map(place, kind.reads)), place("dst") if kind.writes else None
    receives, sends = peers["recv"] if kind.receives else None, peers["send"] if kind.sends else None
    return Step(element.line, gpu, count, reads, write, receives, sends, previous)


def _match(path: Path, steps: list[Step]) -> None:
    """A connection delivers in order, so its k-th receive takes its k-th send."""
    ends: dict[Connection, tuple[list[int], list[int]]] = defaultdict(lambda: ([], []))
    for number, step in enumerate(steps):
        for side, connection in enumerate((step.sends, step.receives)):
            if connection:
                ends[connection][side].append(number)
    for (src, dst, channel), pairs in ends.items():
        for sender, receiver in zip_longest(*pairs):
            if receiver is None:
                raise InputError(f"{path}:{steps[sender].line}: GPU {dst} never receives this on channel {channel}")
            if sender is None:
                raise InputError(f"{path}:{steps[receiver].line}: GPU {src} never sends this on channel {channel}")
            if steps[sender].count != steps[receiver].count:
                raise InputError(
                    f"{path}:{steps[receiver].line}: receives {steps[receiver].count} chunks, but line "
                    f"{steps[sender].line} sends {steps[sender].count}; give both the same `cnt`"
                )
            steps[receiver].sender = sender
