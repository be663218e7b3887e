"""vLLM's own all-reduce kernels, in which each GPU of an NVLink domain exchanges data directly with all the others."""

from itertools import permutations

from falconsim.tree.pattern import Pattern, Stream
from falconsim.units import KIB, MIB, NS
from falconsim.workloads.collectives.layout import Layout

SHOT_PS = 4_850 * NS
"""The time that the GPUs take to meet before each exchange.

It was fitted on aiconfigurator's times for vLLM 0.24.0 on 8 H100, at 16 KiB, 128 KiB, 512 KiB and 2 MiB.
"""
_MAX_BYTES = 8 * MIB
_ONE_SHOT_BYTES = {2: _MAX_BYTES, 4: 512 * KIB, 6: 256 * KIB, 8: 256 * KIB}
"""For each size of group that the kernels serve, the buffer from which they take two shots."""


def own_all_reduce(size_bytes: int, layout: Layout) -> Pattern | None:
    """Return None where vLLM leaves the operation to NCCL.

    In one shot, each GPU gets the whole buffer of every other. In two, it sums one slice and then hands that out.
    """
    members = layout.members
    if not layout.local or members not in _ONE_SHOT_BYTES or size_bytes >= _MAX_BYTES:
        return None
    pairs = list(permutations(range(members), 2))
    if size_bytes < _ONE_SHOT_BYTES[members]:
        streams = [Stream(src, dst, [(1, size_bytes)], delay_ps=SHOT_PS) for src, dst in pairs]
    else:
        runs = [(2, -(-size_bytes // members))]
        streams = [Stream(src, dst, runs, [(pairs.index((dst, src)), 1)], delay_ps=SHOT_PS) for src, dst in pairs]
    return Pattern.of("all-reduce", size_bytes, members, streams)
