"""Sharing the bytes of patterns among more queue pairs."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from falconsim.errors import InputError
from falconsim.kernels.ragged import joined, offsets, ranges
from falconsim.tree.pattern import NEED, RUN, STREAM, Pattern

MAX_ROWS = 200_000_000


def split_evenly(patterns: Sequence[Pattern], parts: int) -> list[Pattern]:
    """Patterns that merge stay as they are."""
    if parts == 1:
        return list(patterns)
    counts = np.repeat([1 if each.merging else parts for each in patterns], [len(each.streams) for each in patterns])
    return split_streams(patterns, counts.astype(np.int64), np.ones(int(counts.sum()), np.int64))


def split_streams(patterns: Sequence[Pattern], counts: NDArray[np.int64], weights: NDArray[np.int64]) -> list[Pattern]:
    """Each stream becomes several, which share its messages and window. Part p of n takes channel n x channel + p.

    `counts` has the number of parts for each stream of each pattern, and `weights` an entry for each part. A message
    that needed another needs all of its parts. There may be a pattern for every flow, so all are split at once.
    """
    first_stream, first_part = offsets([len(each.streams) for each in patterns]), offsets(counts)
    runs, needs = joined([each.runs for each in patterns], RUN), joined([each.needs for each in patterns], NEED)
    runs["stream"] += first_stream[:-1].repeat([len(each.runs) for each in patterns])
    for name in ("stream", "upstream"):
        needs[name] += first_stream[:-1].repeat([len(each.needs) for each in patterns])
    if (rows := counts[runs["stream"]].sum() + (counts[needs["stream"]] * counts[needs["upstream"]]).sum()) > MAX_ROWS:
        raise InputError(
            f"jobs: split over queue pairs and parallel links, distinct operations have {rows:,} sends and waits; the "
            f"limit is {MAX_ROWS:,}. Lower `network.queue_pairs`, or model parallel links as one faster link"
        )
    streams = joined([each.streams for each in patterns], STREAM).repeat(counts)
    streams["channel"] = streams["channel"] * counts.repeat(counts) + _places(counts)
    shares = weights / np.diff(offsets(weights)[first_part]).repeat(counts)
    streams["window_bytes"] = np.ceil(streams["window_bytes"] * shares)
    bounds = first_part[first_stream]
    all_streams = [streams[first:end] for first, end in pairwise(bounds.tolist())]
    all_runs = _by_pattern(_split_runs(runs, counts, weights), bounds, ("stream",))
    all_needs = _by_pattern(_split_needs(needs, counts), bounds, ("stream", "upstream"))
    return [
        Pattern(each.kind, each.size_bytes, each.members, own_streams, own_runs, own_needs, each.merging, each.routed)
        for each, own_streams, own_runs, own_needs in zip(patterns, all_streams, all_runs, all_needs, strict=True)
    ]


def split_whole(pattern: Pattern, copies: int) -> Pattern:
    """Copies of a pattern that merges, each with units of its own and an equal share of the bytes.

    A sum cannot span switches that no link joins, so each plane or NVSwitch must carry a whole copy.
    """
    plan, count = pattern.merging, len(pattern.streams)
    assert plan
    streams, runs, copy = (
        np.tile(pattern.streams, copies),
        np.tile(pattern.runs, copies),
        np.arange(copies).repeat(count),
    )
    streams["channel"] = streams["channel"] * copies + copy
    for end in ("src", "dst"):
        streams[end] += (streams[end] >= pattern.members) * copy * len(plan.units)
    runs["stream"], runs["bytes"] = np.arange(len(runs)), (runs["bytes"] + copies - 1 - copy) // copies
    firsts = range(0, len(streams), count)
    merging = plan._replace(
        units=tuple(unit._replace(link=link) for link in range(copies) for unit in plan.units),
        gates=tuple(g._replace(stream=g.stream + n, upstream=g.upstream + n) for n in firsts for g in plan.gates),
        sessions=tuple(session._replace(lead=session.lead + n) for n in firsts for session in plan.sessions),
    )
    return replace(pattern, streams=streams, runs=runs, merging=merging)


def _places(counts: NDArray[np.int64]) -> NDArray[np.int64]:
    """0 to count - 1, for each count."""
    return ranges(np.zeros_like(counts), counts)


def _split_runs(runs: Any, counts: NDArray[np.int64], weights: NDArray[np.int64]) -> Any:
    """Shares are rounded down, and the first parts get a byte each of what that leaves."""
    parts = counts[runs["stream"]]
    bounds, place, split = offsets(parts), _places(parts), runs.repeat(parts)
    split["stream"] = offsets(counts)[split["stream"]] + place
    weight = weights[split["stream"]]
    total = np.diff(offsets(weight)[bounds]).repeat(parts)
    whole, rest = np.divmod(split["bytes"], total)  # The plain product could overflow.
    shares = whole * weight + rest * weight // total
    spare = runs["bytes"] - np.diff(offsets(shares)[bounds])
    split["bytes"] = shares + (place < spare.repeat(parts))
    return split


def _split_needs(needs: Any, counts: NDArray[np.int64]) -> Any:
    pairs, first_part = counts[needs["stream"]] * counts[needs["upstream"]], offsets(counts)
    split = needs.repeat(pairs)
    part, upstream_part = np.divmod(_places(pairs), counts[split["upstream"]])
    split["stream"], split["upstream"] = (
        first_part[split["stream"]] + part,
        first_part[split["upstream"]] + upstream_part,
    )
    return split


def _by_pattern(rows: Any, bounds: NDArray[np.int64], numbers: Sequence[str]) -> list[Any]:
    """Sorted by stream, and with streams numbered within each pattern again. `bounds` are the patterns' first."""
    rows = rows[np.argsort(rows["stream"], kind="stable")]
    firsts = np.searchsorted(rows["stream"], bounds)
    for name in numbers:
        rows[name] -= bounds[:-1].repeat(np.diff(firsts))
    return [rows[first:end] for first, end in pairwise(firsts.tolist())]
