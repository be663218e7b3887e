"""One operation that sends the messages of many equal ones, one after another.

A step of a large model has over a hundred all-reduces, and a few minutes of serving have tens of thousands of steps.
Folding keeps every message and packet, and spares the tree those millions of operations.
"""

from itertools import accumulate

from falconsim.tree.pattern import Pattern, Stream

MAX_MESSAGES = 1024
"""Of a pattern that is worth folding."""


def can_fold(pattern: Pattern) -> bool:
    """Each message gets a stream of its own, which changes nothing only if no stream had two in flight."""
    if pattern.merging or pattern.messages > MAX_MESSAGES:
        return False
    waiting = sorted((stream, lag) for stream, _, lag in pattern.needs.tolist())
    is_ring = waiting == [(stream, 1) for stream in range(len(pattern.streams))]
    return is_ring or (pattern.messages == len(pattern.streams) and not len(pattern.needs))


def folded(pattern: Pattern, repeats: int, gap_ps: int) -> Pattern:
    """Each repeat begins `gap_ps` after all of the one before has arrived, and the first so long after the start."""
    owners, sizes = pattern.message_streams.tolist(), pattern.message_bytes.tolist()
    first = [0, *accumulate(owners.count(stream) for stream in range(len(pattern.streams)))]
    upstreams = {stream: upstream for stream, upstream, _ in pattern.needs.tolist()}
    awaited = {
        message: min(first[upstreams[stream]] + message - first[stream], first[upstreams[stream] + 1]) - 1
        for message, stream in enumerate(owners)
        if message > first[stream]
    }
    lasts = [(message, 1) for message in sorted(set(range(len(owners))) - set(awaited.values()))]
    streams = []
    for message, (stream, size_bytes) in enumerate(zip(owners, sizes, strict=True)):
        src, dst, channel, delay_ps, window_bytes = pattern.streams[stream].tolist()
        needs, wait_ps = ([(awaited[message], 0)], 0) if message in awaited else (lasts, gap_ps)
        streams.append(Stream(src, dst, [(repeats, size_bytes)], needs, channel, wait_ps + delay_ps, window_bytes))
    return Pattern.of(pattern.kind, repeats * pattern.size_bytes, pattern.members, streams)
