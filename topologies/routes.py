"""Routes for the connections in use: a search for each destination, never a table of all pairs."""

from collections import defaultdict
from typing import Any

import numpy as np
from numpy.typing import NDArray

from falconsim.errors import InputError
from falconsim.kernels.layout import NONE, Connection
from falconsim.kernels.ragged import offsets, ranges
from falconsim.topologies.fabric import Fabric
from falconsim.topologies.graph import Kind
from falconsim.topologies.paths import Paths, Request, Visit, route_requests
from falconsim.topologies.search import PARTS, Link, Node, Part, Reach, Search, Survey, farthest
from falconsim.topologies.ways import Pair, Way, Ways, find_ways
from falconsim.units import SECOND

SOURCE_PORT, DESTINATION_PORT = 10_000, 100
"""A connection's channel is added to the first, and the number of its owner to the second."""
_BATCH = 2000  # Compiled code returns after so many, so that an interrupt is soon heard.


class Router:
    def __init__(self, fabric: Fabric, payload_bytes: int, up: NDArray[np.bool_]) -> None:
        """`up` has a row for each epoch, a state of the links, and a column for each port. In the first, all are."""
        self._fabric = fabric
        nodes, ports, parts = len(fabric.kinds), len(fabric.source), PARTS * len(up)
        self._degrees = np.bincount(fabric.source, minlength=nodes)
        starts, to_gpu = offsets(self._degrees), fabric.kinds[fabric.target] == Kind.GPU
        self._slot_ports = np.lexsort((-fabric.rate_bps, fabric.source))
        links = Link.rows(
            ports,
            target=fabric.target,
            rate_bps=fabric.rate_bps,
            rtt_ps=2 * fabric.delay_ps + 8 * SECOND * payload_bytes // fabric.rate_bps,
        )
        links["slot"][self._slot_ports] = np.arange(ports) - starts[:-1].repeat(self._degrees)
        self._search = Search(
            nodes=Node.rows(
                nodes,
                kind=fabric.kinds,
                gateway=fabric.gateways,
                first_port=starts[:-1],
                first_gpu_port=starts[1:] - np.bincount(fabric.source[to_gpu], minlength=nodes),
                end_port=starts[1:],
                is_nic=fabric.is_nic,
            ),
            links=links,
            node_ports=np.lexsort((-fabric.target, to_gpu, fabric.source)),
            exits=np.zeros(ports, np.int32),
            up=up.ravel(),
            parts=Part.rows(parts),
            reach=Reach.rows(parts * nodes),
            choices=np.zeros(parts * ports, np.int32),
            frontier=np.zeros(parts * nodes, np.int32),
        )

    def ways(self, src: Any, dst: Any) -> tuple[Any, Any]:
        """The distinct ways between nodes: rows of `Pair`, each of which names a stretch of the rows of `Way`."""
        links = self._degrees[self._fabric.gateways]
        found = Ways(
            search=self._search,
            pairs=Pair.rows(len(src), source=src, destination=dst),
            order=np.argsort(dst, kind="stable"),
            slot_ports=self._slot_ports,
            leaving=np.zeros(links.max()),
            arriving=np.zeros(links.max()),
            ways=Way.rows(int((links[src] + links[dst] + 1).sum())),
        )
        for first in range(0, len(src), _BATCH):
            find_ways(found, first, min(first + _BATCH, len(src)))
        return found.pairs, found.ways[: found.progress.ways]

    def connect(
        self, src: Any, dst: Any, channel: Any, multipath: bool, echoed: bool = False, owner: Any = 0
    ) -> tuple[Any, Any]:
        """Connections between nodes, and their hops.

        In a striped fabric, channel c of a pair with n ways takes way c mod n, and is acknowledged over the same two
        links. Between those, acknowledgements hash their own header and keep to one path, unless they follow the
        entropy that they have `echoed`.
        """
        count, requests = len(src), Request.rows(2 * len(src), leaves_by=NONE, arrives_by=NONE)
        forward, back = requests[0::2], requests[1::2]
        ports = (SOURCE_PORT + (np.int64(DESTINATION_PORT + owner) << 16) + channel.astype(np.int64)) % 2**32
        forward["source"], forward["destination"], forward["ports"], forward["multipath"] = src, dst, ports, multipath
        back["source"], back["destination"], back["ports"] = dst, src, ports >> 16 | (ports & 0xFFFF) << 16
        back["multipath"] = echoed
        if self._fabric.striped:
            pairs, ways = self.ways(src, dst)
            taken = ways[pairs["first_way"] + channel % pairs["ways"]]
            forward["leaves_by"] = back["arrives_by"] = taken["leaves_by"]
            forward["arrives_by"] = back["leaves_by"] = taken["arrives_by"]
        hops = self._route(requests)
        if not forward["hops"].all():
            cut = forward[forward["hops"] == 0][0]
            names = self._fabric.names
            raise InputError(f"no path leads from {names[cut.source]} to {names[cut.destination]}; GPUs do not forward")
        first_hop = offsets(requests["hops"])[:-1:2]
        nic = hops["port"][first_hop]
        from_unit = self._fabric.is_internal[nic] & ~self._fabric.is_nic[self._fabric.target[nic]]
        connections = Connection.rows(
            count,
            first_hop=first_hop,
            ack_hop=forward["hops"],
            hops=forward["hops"] + back["hops"],
            switches=forward["switches"],
            line_rate_bps=np.where(from_unit, forward["bottleneck_bps"], self._fabric.rate_bps[nic]),
            base_rtt_ps=forward["rtt_ps"],
            one_way_ps=forward["rtt_ps"] // 2,
            bdp_bytes=forward["rtt_ps"] * (forward["bottleneck_bps"] / 1e9) / 8000,
            on_fabric=self._fabric.kinds[self._fabric.target[nic]] == Kind.SWITCH,
        )
        return connections, hops

    def widest(self) -> tuple[int, int]:
        """The longest base round trip over the fabric, and the largest bandwidth-delay product."""
        fabric = self._fabric
        nics = np.flatnonzero((fabric.kinds[fabric.source] == Kind.GPU) & ~fabric.is_nvlink)
        attachments, alike = defaultdict(list), defaultdict(list)
        columns = (column[nics].tolist() for column in (fabric.source, fabric.target, fabric.rate_bps, fabric.delay_ps))
        for gpu, *link in zip(*columns, strict=True):
            attachments[gpu].append(tuple(link))
        for gpu, links in attachments.items():
            alike[tuple(links)].append(gpu)
        survey = Survey(
            search=self._search,
            gpus=[gpu for group in alike.values() for gpu in group],
            first_gpu=offsets([len(group) for group in alike.values()]),
        )
        destinations = sorted(group[-1] for group in alike.values())
        found = [farthest(survey, gpu) for gpu in destinations[: 1 if fabric.symmetric else None]]
        return max((rtt for rtt, _ in found), default=0), max((bdp for _, bdp in found), default=0)

    def _route(self, requests: Any) -> Any:
        """Answers the requests in place, and returns their hops, one request after the other."""
        search = self._search
        paths = Paths(
            search=search,
            requests=requests,
            order=np.argsort(requests["destination"], kind="stable"),
            visits=Visit.rows(len(search.nodes)),
            candidates=np.zeros(len(search.links), np.int32),
        )
        progress, longest = paths.progress, (len(search.parts) // PARTS + 1) * (len(search.links) + len(search.nodes))
        progress.hash_seed = self._fabric.hash_seed
        while progress.done < len(requests):
            paths.reserve("hops", int(progress.hops) + 2 * longest)
            route_requests(paths, min(int(progress.done) + _BATCH, len(requests)), longest)
        return paths.hops[ranges(requests["first_hop"], requests["hops"])]
