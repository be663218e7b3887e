"""Merge units: each is an end node on one fast link inside its switch, added only where a job uses it.

Operations that share a unit share that link, so cutting, pruning and reuse need know nothing about merging.
"""

from dataclasses import replace
from functools import cache

import networkx as nx
import numpy as np

from falconsim.errors import InputError
from falconsim.kernels.layout import INNER_DELAY_PS
from falconsim.kernels.ragged import joined
from falconsim.topologies.fabric import Fabric
from falconsim.topologies.graph import Kind
from falconsim.tree.merging import Unit
from falconsim.tree.tree import Tree

SPEED_UP = 4  # over all of the switch's ports together, so that the link is never what limits

Place = tuple[int, bool]
"""A switch, and whether the unit is the root over other switches' units."""


def attach_units(graph: nx.MultiGraph, fabric: Fabric, tree: Tree) -> tuple[Fabric, Tree]:
    """Add the merge units that the tree uses. They are numbered on from the last GPU, and follow a shape's GPUs."""
    merging = np.array([pattern.merging is not None for pattern in tree.patterns], bool)
    if not merging.any():
        return fabric, tree
    finder, numbers = _Finder(graph, fabric), dict[Place, int]()
    first_gpu = tree.shapes.first_gpu.copy()
    parts = [tree.shapes.gpus]
    end = len(tree.shapes.gpus)
    for shape in np.flatnonzero(merging[tree.shapes.pattern]).tolist():
        gpus = tree.gpus_of(shape)
        plan = tree.patterns[tree.shapes.pattern[shape]].merging
        assert plan
        places = [finder.place(unit, fabric.gpu_nodes[gpus[list(unit.members)]].tolist()) for unit in plan.units]
        units = [len(fabric.gpu_nodes) + numbers.setdefault(place, len(numbers)) for place in places]
        parts.append(np.concatenate([gpus, units]))
        first_gpu[shape] = end
        end = end + len(parts[-1])
    shapes = replace(tree.shapes, first_gpu=first_gpu, gpus=joined(parts))
    return _extend(fabric, list(numbers)), replace(tree, shapes=shapes)


class _Finder:
    def __init__(self, graph: nx.MultiGraph, fabric: Fabric) -> None:
        self._graph = graph
        self._fabric = fabric
        switches = graph.subgraph(np.flatnonzero(fabric.kinds == Kind.SWITCH).tolist())
        self._distances = cache(lambda leaf: nx.single_source_shortest_path_length(switches, leaf))

    def place(self, unit: Unit, nodes: list[int]) -> Place:
        """Return the switch in which a unit merges for these nodes."""
        leaves = sorted({self._first_switch(node, unit) for node in nodes})
        if unit.nvlink and len(leaves) > 1:
            first, second = (self._fabric.names[switch] for switch in leaves[:2])
            raise InputError(f"jobs: a group that merges spans {first} and {second}; keep `tp` within a server")
        if len(leaves) == 1:
            return leaves[0], unit.root
        reaches = [self._distances(leaf) for leaf in leaves]
        depths = {node: max(reach[node] for reach in reaches) for node in set(reaches[0]).intersection(*reaches)}
        if not depths:
            raise InputError(
                f"jobs: no switch joins all of {self._fabric.names[nodes[0]]}'s group; use another algorithm"
            )
        least = min(depths.values())
        roots = sorted(node for node, depth in depths.items() if depth == least)
        return roots[nodes[0] % len(roots)], unit.root

    def _first_switch(self, node: int, unit: Unit) -> int:
        """Return the switch that a node reaches by the unit's link."""
        kind = Kind.NVSWITCH if unit.nvlink else Kind.SWITCH
        switches = sorted(peer for _, peer in self._graph.edges(node) if self._fabric.kinds[peer] == kind)
        if not switches:
            name = self._fabric.names[node]
            raise InputError(f"jobs: {name} has no link to a {kind.name.lower()} to merge in; use another algorithm")
        return int(switches[unit.link % len(switches)])


def _extend(fabric: Fabric, places: list[Place]) -> Fabric:
    """Return the fabric with a unit in each of these places."""
    switches = np.array([switch for switch, _ in places])
    ends = np.stack([switches, len(fabric.kinds) + np.arange(len(places))], axis=1)
    rate_bps = SPEED_UP * np.bincount(fabric.source, fabric.rate_bps)[switches].astype(int)
    return replace(
        fabric,
        names=(*fabric.names, *(f"{fabric.names[switch]}.{'root' if root else 'merge'}" for switch, root in places)),
        kinds=np.concatenate([fabric.kinds, np.full(len(places), Kind.GPU, np.int8)]),
        gateways=np.concatenate([fabric.gateways, ends[:, 1]]),
        source=np.concatenate([fabric.source, ends.ravel()]),
        target=np.concatenate([fabric.target, ends[:, ::-1].ravel()]),
        rate_bps=np.concatenate([fabric.rate_bps, rate_bps.repeat(2)]),
        delay_ps=np.concatenate([fabric.delay_ps, np.full(ends.size, INNER_DELAY_PS)]),
        loss_rate=np.concatenate([fabric.loss_rate, np.zeros(ends.size)]),
        bare=fabric,
    )
