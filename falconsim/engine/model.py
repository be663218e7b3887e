"""A scenario made ready to run."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import networkx as nx
import numpy as np

from falconsim.engine.catalog import Catalog, make_catalog
from falconsim.engine.striping import chooses_links, stripe
from falconsim.engine.units import attach_units
from falconsim.kernels.ragged import ranges
from falconsim.scenario.scenario import Scenario
from falconsim.topologies.fabric import Fabric
from falconsim.topologies.planes import join_planes
from falconsim.tree.job import Job
from falconsim.tree.tree import Tree, grow_tree


class Status(NamedTuple):
    """How far a run has come. No figure ever falls."""

    started: int
    operations: int
    now_ps: int
    hops_executed: int = 0
    share: float = 0.0
    """Of the traffic on the fabric, which takes nearly all the time."""
    congested: bool = False
    """Most of the work so far drew random numbers, and so could be neither reused nor skipped."""
    is_typical: bool = True
    """The traffic that is left repeats earlier traffic about as much as that which is done did."""


Progress = Callable[[Status], None]
"""Called every few milliseconds. It may raise `Interrupted`, and the run then ends with its results so far."""


@dataclass(frozen=True)
class Model:
    scenario: Scenario
    fabric: Fabric
    tree: Tree
    catalog: Catalog

    @classmethod
    def of(cls, scenario: Scenario, graph: nx.MultiGraph, jobs: Sequence[Job], fabric: Fabric | None = None) -> "Model":
        """Grow the tree and lay out the network. A caller that makes many models of one graph may pass its `fabric`."""
        fabric = fabric or Fabric.of(graph)
        tree = grow_tree(jobs, scenario.network.queue_pairs)
        spans_planes = scenario.network.sprays and scenario.network.striping and not chooses_links(tree)
        fabric, tree = attach_units(graph, fabric, stripe(join_planes(fabric) if spans_planes else fabric, tree))
        return cls(scenario, fabric, tree, make_catalog(scenario, fabric, tree, spans_planes))

    def packet_hops(self) -> float:
        """Return the packet-hops of the whole run, if nothing is sent twice."""
        network = self.catalog.network
        shapes, repeats = network.shapes, np.bincount(self.tree.operation_shape, minlength=len(network.shapes))
        packets = network.messages.streams["packets"][ranges(shapes["first_stream"], shapes["streams"])]
        links = network.connections["switches"][network.shape_connections] + 1.0
        return float((packets * links) @ repeats.repeat(shapes["streams"]))
