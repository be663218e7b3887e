"""Helpers for the tests of collectives and training."""

import random
import warnings
from collections import Counter

import numpy as np
from inputs import jobs_of

import falconsim
from falconsim.errors import InputWarning
from falconsim.tree.job import Action
from falconsim.tree.pattern import Pattern

TINY = {"layers": 4, "hidden": 256, "heads": 8, "vocab": 1024}
TINY_MOE = TINY | {"experts": 8, "top_k": 2, "expert_hidden": 128}


def rail(servers, gpus_per_server=8, **keys):
    return {"kind": "rail", "servers": servers, "gpus_per_server": gpus_per_server, "spines": 2, **keys}


def training(**keys):
    return {"kind": "training", "model": TINY, "sequence": 128, **keys}


def training_job(topology, **keys):
    with warnings.catch_warnings(action="ignore", category=InputWarning):
        return jobs_of(topology, training(**keys))[0]


def collective_job(topology, **keys):
    return jobs_of(topology, {"kind": "collective", **keys})[0]


def summary(topology, job, **network):
    tables = {"topology": topology, "jobs": [job], "network": network}
    return falconsim.simulate(falconsim.make_scenario(tables)).summary


def calls(job, gpu):
    """How often a GPU takes part in each (communicator, kind, size)."""
    table = Counter()
    for program in job.programs:
        for step in program.steps if gpu in program.gpus else ():
            if step.action != Action.COMPUTE:
                communicator = step.seating.communicator
                patterns = communicator.calls[step.call].patterns
                pattern = patterns if isinstance(patterns, Pattern) else patterns[0]
                table[communicator.name, pattern.kind, pattern.size_bytes] += 1
    return table


def groups(job, name):
    return sorted(row for each in job.communicators if each.name == name for row in each.groups.tolist())


def message_sizes(pattern):
    """Of each stream."""
    sizes = [[] for _ in pattern.streams]
    for stream, count, size in pattern.runs.tolist():
        sizes[stream] += [size] * count
    return sizes


def total_bytes(pattern):
    return int(pattern.runs["count"] @ pattern.runs["bytes"])


def random_buffers(members, size):
    """One value for each byte."""
    return np.random.default_rng(0).integers(1, 2**40, (members, size))


def carry(pattern, buffers, cargo, seed=0):
    """Move values through a pattern's messages, in a random order that its needs allow.

    `cargo(stream, k)` gives the places that a message carries, and whether the receiver adds or overwrites. A message
    takes its values when it starts, so a missing need shows as a wrong sum.
    """
    buffers, sizes, choose = buffers.copy(), message_sizes(pattern), random.Random(seed).choice
    needs, flying, started, arrived = [[] for _ in sizes], [[] for _ in sizes], [0] * len(sizes), [0] * len(sizes)
    for stream, upstream, lag in pattern.needs.tolist():
        needs[stream].append((upstream, lag))

    def can_start(stream):
        k = started[stream]
        return k < len(sizes[stream]) and all(
            arrived[up] > min(k - lag, len(sizes[up]) - 1) for up, lag in needs[stream]
        )

    while True:
        for stream in range(len(sizes)):
            while can_start(stream):
                places, adds = cargo(stream, started[stream])
                assert len(places) == sizes[stream][started[stream]]
                flying[stream].append((places, adds, buffers[pattern.streams["src"][stream], places]))
                started[stream] += 1
        if not any(flying):
            assert started == [len(each) for each in sizes], "deadlock"
            return buffers
        stream = choose([stream for stream, messages in enumerate(flying) if messages])
        places, adds, values = flying[stream].pop(0)
        receiver = buffers[pattern.streams["dst"][stream]]
        receiver[places] = values + (receiver[places] if adds else 0)
        arrived[stream] += 1


def assert_collective(op, before, after, owned):
    """`owned` lists each member's places."""
    assert sorted(place for places in owned for place in places) == list(range(before.shape[1]))
    assert max(map(len, owned)) - min(map(len, owned)) <= 2  # A byte for each slice.
    for member, places in enumerate(owned):
        if op == "all-gather":
            assert (after[:, places] == before[member, places]).all()
        else:
            assert (after[slice(None) if op == "all-reduce" else member, places] == before[:, places].sum(axis=0)).all()
