"""Keeping the groups of a job within NVLink domains, at the price of some idle GPUs."""

from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from falconsim.scenario.base import JobSection
from falconsim.scenario.dispatch import DispatchJob
from falconsim.scenario.serving import ServingJob
from falconsim.scenario.training import TrainingJob

Bonds = NDArray[np.bool_]
"""For each rank, whether it belongs in the same NVLink domain as the rank before it."""


def find_bonds(job: JobSection, ranks: int, domain_gpus: int) -> dict[str, Bonds]:
    """Return the bonds of each kind of group, the busiest first. A group that is larger than a domain has none."""
    found = {}
    for name, spans in _group_spans(job, ranks).items():
        sizes = np.array(spans, np.int64)
        bonds = np.repeat(sizes <= domain_gpus, sizes)
        bonds[sizes.cumsum() - sizes] = False
        found[name] = bonds[:ranks]
    return found


def align(domains: Sequence[Sequence[int]], ranks: int, bonds: Mapping[str, Bonds]) -> list[int]:
    """Return a GPU for each rank from these domains, which have enough. As many kinds of group as can stay whole."""
    for kinds in range(len(bonds), 0, -1):
        gpus = _fill(domains, np.logical_or.reduce(list(bonds.values())[:kinds]))
        if len(gpus) == ranks:
            return gpus
    return [gpu for domain in domains for gpu in domain][:ranks]


def find_split(domain_of_rank: Sequence[int], bonds: Mapping[str, Bonds]) -> list[str]:
    """Return the kinds of group of which one lies in two domains, though it would fit in one."""
    crosses = np.diff(domain_of_rank, prepend=-1) != 0
    return [name for name, own in bonds.items() if (own & crosses).any()]


def _fill(domains: Sequence[Sequence[int]], bonds: Bonds) -> list[int]:
    """Give each domain in turn the most ranks that break no bond. Ranks that find no room are left out."""
    ends = np.append(np.flatnonzero(~bonds), len(bonds))
    gpus: list[int] = []
    for domain in domains:
        if len(gpus) == len(bonds):
            break
        end = ends[ends.searchsorted(len(gpus) + len(domain), "right") - 1]
        gpus += domain[: end - len(gpus)]
    return gpus


def _group_spans(job: JobSection, ranks: int) -> dict[str, list[int]]:
    """For each kind of group, cut the ranks into the runs that hold whole groups, and return their lengths."""
    match job:
        case TrainingJob():
            degrees = {"tp": job.tp, "ep": job.ep, "cp": job.cp}
            spans = {"tp": job.tp, "ep": job.tp * job.ep, "cp": job.tp * job.cp}
            return {name: [span] * -(-ranks // span) for name, span in spans.items() if degrees[name] > 1}
        case ServingJob():
            replicas = [pool for pool in job.pools.values() for _ in range(pool.replicas)]
            tensor = [pool.tp for pool in replicas for _ in range(pool.replica_gpus // pool.tp)]
            if any(pool.ep > 1 for pool in replicas):
                return {"tp": tensor, "ep": [pool.replica_gpus for pool in replicas]}
            return {"tp": tensor}
        case DispatchJob():
            return {"ep": [ranks]}
    return {}
