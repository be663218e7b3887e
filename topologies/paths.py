"""The hops of each connection, in compiled code. The ECMP hash is that of HPCC's ns-3."""

from falconsim.kernels.hashing import mix
from falconsim.kernels.jit import I32, Record, Table, Tables, compiled, entry
from falconsim.kernels.layout import BY_EPOCH, NONE, Hop
from falconsim.topologies.search import (
    NVSWITCH,
    PARTS,
    Search,
    aim,
    can_arrive_by,
    choice,
    is_nvlink,
    list_exits,
    part_of,
    reach_of,
)

_WORD = 2**32 - 1


class Request(Record):
    source: I32
    destination: I32
    leaves_by: I32  # a port of the source's gateway, or NONE to leave that to the hash
    arrives_by: I32  # the same for the destination
    ports: int  # source port + 65536 x destination port
    multipath: bool
    switches: I32  # the rest is the answer
    hops: I32  # 0 if there is no way
    first_hop: int
    rtt_ps: int  # by the first choice at each switch, with all links up
    bottleneck_bps: int


class Visit(Record):
    """The last request that came to a node, and where its choices there are."""

    request: int = NONE
    first_hop: int
    fan: int


class Progress(Record):
    hash_seed: int
    hops: int
    done: int


class Paths(Tables):
    progress: Progress
    search: Search
    requests: Table[Request]
    order: Table[I32]  # of the requests, by destination
    visits: Table[Visit]
    candidates: Table[I32]
    hops: Table[Hop]


@compiled
def _rotate(word: int, bits: int) -> int:
    return (word << bits | word >> (32 - bits)) & _WORD


@compiled
def _times(word: int, factor: int) -> int:
    """Modulo 2^32, in halves that cannot overflow."""
    return (word * (factor & 0xFFFF) + ((word * (factor >> 16) & 0xFFFF) << 16)) & _WORD


@compiled
def _absorb(state: int, word: int) -> int:
    word = _times(_rotate(_times(word, 0xCC9E2D51), 15), 0x1B873593)
    return (_rotate(state ^ word, 13) * 5 + 0xE6546B64) & _WORD


@compiled
def _ecmp_hash(paths: Paths, request: Request, node: int) -> int:
    """MurmurHash3 of the addresses and ports. Each node has its own seed, which in ns-3 is its number."""
    state = mix(paths.progress.hash_seed, node) & _WORD if paths.progress.hash_seed else node + 0
    state = _absorb(state, 0x0B000001 + 256 * request.source)
    state = _absorb(_absorb(state, 0x0B000001 + 256 * request.destination), request.ports) ^ 12
    state = _times(state ^ state >> 16, 0x85EBCA6B)
    state = _times(state ^ state >> 13, 0xC2B2AE35)
    return state ^ state >> 16


@compiled
def _pick_nic(paths: Paths, request: Request, exits: int) -> int:
    """NVLink wins a tie."""
    search = paths.search
    port = search.exits[_ecmp_hash(paths, request, request.source) % exits]
    for i in range(exits):
        if search.exits[i] == request.leaves_by:
            return request.leaves_by
        if is_nvlink(search, search.exits[i]) and not is_nvlink(search, port):
            port = search.exits[i]
    return port


@compiled
def _keeps_to_its_way(search: Search, request: Request, epoch: int, node: int, port: int) -> bool:
    if node == search.nodes[request.source].gateway:
        return port == request.leaves_by
    return can_arrive_by(search, epoch, port, request.arrives_by)


@compiled
def _list_candidates(paths: Paths, request: Request, epoch: int, node: int) -> int:
    """A switch's next hops on the request's way, or all of them if it has none or a failure has closed it."""
    search, count = paths.search, 0
    part = part_of(search, epoch, node)
    if part == NONE:
        return 0
    choices = reach_of(search, part, node).choices + 0
    for i in range(choices if request.arrives_by != NONE else 0):
        if _keeps_to_its_way(search, request, epoch, node, choice(search, part, node, i)):
            paths.candidates[count] = choice(search, part, node, i)
            count += 1
    if count:
        return count
    for i in range(choices):
        paths.candidates[i] = choice(search, part, node, i)
    return choices


@compiled
def _emit(paths: Paths, port: int) -> None:
    hop = paths.hops[paths.progress.hops]
    hop.port, hop.step, hop.fan = port, 0, 0
    paths.progress.hops += 1


@compiled
def _emit_choices(paths: Paths, request: Request, epoch: int, node: int) -> int:
    """Returns a hash of them."""
    first, end, hashed = 0, _list_candidates(paths, request, epoch, node), 0
    if end > 1 and not (request.multipath and paths.search.nodes[node].kind != NVSWITCH):
        first = _ecmp_hash(paths, request, node) % end
        end = first + 1
    for i in range(first, end):
        _emit(paths, paths.candidates[i])
        hashed = mix(hashed, paths.candidates[i])
    return hashed


@compiled
def _expand(paths: Paths, request: Request, node: int) -> None:
    progress, here, epochs = paths.progress, paths.visits[node], len(paths.search.parts) // PARTS
    here.request, here.first_hop = progress.done, progress.hops
    usual, varies = _emit_choices(paths, request, 0, node), False
    here.fan = progress.hops - here.first_hop
    for epoch in range(1, epochs):
        varies |= _emit_choices(paths, request, epoch, node) != usual
        progress.hops = here.first_hop + here.fan
    if not varies:
        return
    progress.hops, here.fan = here.first_hop, BY_EPOCH
    for _ in range(epochs):
        _emit(paths, NONE)
    first = usual_first = progress.hops
    before = usual
    for epoch in range(epochs):
        end = progress.hops
        hashed = _emit_choices(paths, request, epoch, node)
        count = progress.hops - end
        # An epoch shares the rows of the first one or of the one before, so an event costs only what it changes.
        if epoch and (hashed == usual or hashed == before):  # noqa: SIM109  Numba would loop over a tuple.
            progress.hops = end
            first = usual_first if hashed == usual else first
        else:
            first = end
        before = hashed
        junction = paths.hops[here.first_hop + epoch]
        junction.step = first - here.first_hop - epoch
        junction.fan = count


@compiled
def _measure(paths: Paths, request: Request, port: int) -> None:
    link = paths.search.links[port]
    request.rtt_ps, request.bottleneck_bps = link.rtt_ps, link.rate_bps
    while link.target != request.destination:
        _list_candidates(paths, request, 0, link.target)
        link = paths.search.links[paths.candidates[0]]
        request.switches += 1
        request.rtt_ps += link.rtt_ps
        request.bottleneck_bps = min(request.bottleneck_bps, link.rate_bps)


@compiled
def _route(paths: Paths, request: Request) -> None:
    progress, search = paths.progress, paths.search
    request.first_hop = at = progress.hops
    exits = list_exits(search, request.source)
    if exits == 0:
        return
    _emit(paths, _pick_nic(paths, request, exits))
    _measure(paths, request, paths.hops[at].port)
    while at < progress.hops:
        hop = paths.hops[at]
        if hop.port != NONE and search.links[hop.port].target != request.destination:
            node = search.links[hop.port].target
            if paths.visits[node].request != progress.done:
                _expand(paths, request, node)
            hop.step, hop.fan = paths.visits[node].first_hop - at, paths.visits[node].fan
        at += 1
    request.hops = progress.hops - request.first_hop


@entry
def route_requests(paths: Paths, end: int, longest: int) -> None:
    """Go on until `end` are done, or `hops` has no room for a route of `longest` rows."""
    progress = paths.progress
    while progress.done < end and progress.hops + longest <= len(paths.hops):
        request = paths.requests[paths.order[progress.done]]
        aim(paths.search, request.destination)
        _route(paths, request)
        progress.done += 1
