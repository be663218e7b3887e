"""A GPU with parallel links is as fast as one with a single link of their summed rate, and loads them alike."""

import itertools

import numpy as np
import pytest
from fabrics import flows, lone_fct_ps
from random_scenarios import Run

import falconsim
from falconsim.pipeline import prepare

GPUS = [f"gpu{number}" for number in range(4)]


def graph(links, **keys):
    """Each link is (a, b) or (a, b, Gbps). A node's kind shows in its name."""
    names = sorted({name for link in links for name in link[:2]})
    kinds = {"gp": "gpu", "nv": "nvswitch"}
    return {
        "kind": "graph",
        "link_rate": "100Gbps",
        "nodes": [{"name": name, "kind": kinds.get(name[:2], "switch")} for name in names],
        "links": [{"ends": link[:2]} | ({"rate": f"{link[2]}Gbps"} if link[2:] else {}) for link in links],
        **keys,
    }


def star(*switches, rates=None):
    """Every GPU has a link to each switch named."""
    return graph([(gpu, *link) for gpu in GPUS for link in zip(switches, rates or [100] * len(switches), strict=True)])


def planes(count, rate):
    return {"kind": "rail", "servers": 4, "gpus_per_server": 1, "spines": 0, "planes": count, "link_rate": rate}


def mesh(copies, rate, *more):
    return graph([(a, b, rate) for a, b in itertools.combinations(GPUS, 2)] * copies + list(more))


DUAL_LEAVES = graph(
    [(gpu, f"leaf{number // 2}{side}") for number, gpu in enumerate(GPUS) for side in "ab"]
    + [(f"leaf{rack}{side}", "spine", 400) for rack in "01" for side in "ab"]
)
ONE_LEAF_EACH = graph(
    [(gpu, f"leaf{number // 2}", 200) for number, gpu in enumerate(GPUS)] + [(f"leaf{n}", "spine", 800) for n in "01"]
)
SPARE = ("gpu0", "unused")  # With a switch in the graph, GPUs get no routers.
FABRICS = {
    "two planes": (planes(2, "100Gbps"), planes(1, "200Gbps")),
    "three planes": (planes(3, "100Gbps"), planes(1, "300Gbps")),
    "two links to one leaf": (star("leaf", "leaf"), star("leaf", rates=[200])),
    "two links to each of two planes": (star("a", "b", "a", "b"), star("leaf", rates=[400])),
    "two leaves under one spine": (DUAL_LEAVES, ONE_LEAF_EACH),
}
NVLINKS = {
    "three NVSwitches": (star("nv0", "nv1", "nv2"), star("nv0", rates=[300])),
    "two links to one NVSwitch": (star("nv0", "nv0"), star("nv0", rates=[200])),
    "NVSwitches with two links and one": (star("nv0", "nv1", "nv0"), star("nv0", rates=[300])),
}
OTHERS = {
    "unequal links": (star("leaf", "leaf", rates=[50, 200]), star("leaf", rates=[250])),
    "direct links": (mesh(2, 100, SPARE), mesh(1, 200, SPARE)),
    "direct links and nothing else": (mesh(2, 100), mesh(1, 200)),
}
SHAPES = FABRICS | NVLINKS | OTHERS


def collective(algorithm, op="all-reduce", size="12MiB"):
    return {"kind": "collective", "algorithm": algorithm, "op": op, "size": size, "protocol": "none"}


def training(**keys):
    model = {"layers": 1, "hidden": 1024, "heads": 4, "vocab": 256}
    return {"kind": "training", "model": model, "sequence": 1024, "protocol": "none", **keys}


JOBS = {
    "flow": flows((0, 3, "12MiB")),
    "ring": collective("ring") | {"channels": 1},
    "broadcast": collective("ring", "broadcast"),
    "tree": collective("tree"),
    "halving-doubling": collective("halving-doubling"),
    "all-to-all": collective("direct", "all-to-all"),
    "send-receive": collective("direct", "send-receive"),
    "training": training(dp=2, pp=2, global_batch=2, model={"layers": 2, "hidden": 512, "heads": 4, "vocab": 256}),
}
CASES = [
    *itertools.product(SHAPES, JOBS),
    *itertools.product(FABRICS, ["sharp"]),
    *itertools.product(NVLINKS, ["nvls", "cais"]),
]
JOBS |= {
    "sharp": collective("sharp"),
    "nvls": collective("nvls"),
    "cais": training(tp=4, sequence_parallel=True, cais={}),
}


def tables(topology, *jobs, **network):
    return {"topology": topology, "jobs": jobs, "network": {"congestion_control": "none", **network}}


def run(topology, *jobs, **network):
    return falconsim.simulate(falconsim.make_scenario(tables(topology, *jobs, **network)))


def bytes_by_link(result, node, end="source"):
    ports = result.ports()
    return ports[ports[end] == node]["bytes"].tolist()


@pytest.mark.parametrize(("shape", "job"), CASES)
def test_parallel_links_are_as_fast_as_one_of_their_summed_rate(shape, job):
    several, one = (run(topology, JOBS[job]).summary for topology in SHAPES[shape])
    assert several["simulated_time_ps"] == pytest.approx(one["simulated_time_ps"], rel=0.05)
    if job not in ("sharp", "cais"):  # There, what is sent depends on the switches.
        assert several["bytes_delivered"] == one["bytes_delivered"]


@pytest.mark.parametrize("routing", ["ecmp", "spray", "flowlet", "adaptive"])
@pytest.mark.parametrize("shape", [*FABRICS, *NVLINKS])
def test_each_link_of_both_ends_carries_the_same(shape, routing):
    result = run(SHAPES[shape][0], flows((0, 3, 1_200_000)), routing=routing, recovery="selective")
    for loads in bytes_by_link(result, "gpu0"), bytes_by_link(result, "gpu3", "target"):
        assert len(loads) > 1
        assert len(set(loads)) == 1


def test_a_flow_on_two_planes_takes_exactly_the_time_of_half_of_it_on_one():
    result = run(planes(2, "100Gbps"), flows((0, 1, 200_000)), payload=1000)
    assert result.flows()["fct_ps"].tolist() == [lone_fct_ps(100, 1)]


def test_two_planes_give_the_rate_of_one_link_twice_as_fast():
    job = {"kind": "collective", "size": "128MiB", "algorithm": "ring"}
    for topology in planes(2, "200Gbps"), planes(1, "400Gbps"):
        (figures,) = run(topology, job, congestion_control="dcqcn").summary["jobs"]
        assert figures["busbw_GBps"] == pytest.approx(48.2, abs=1)


@pytest.mark.parametrize(("out", "into"), [(1, 2), (2, 1), (2, 3), (4, 2)])
def test_the_ends_may_have_different_numbers_of_links(out, into):
    result = run(
        graph([("gpu0", "leaf", 120 // out)] * out + [("gpu1", "leaf", 120 // into)] * into), flows((0, 1, "6MB"))
    )
    for loads in bytes_by_link(result, "gpu0"), bytes_by_link(result, "gpu1", "target"):
        assert loads == pytest.approx([np.mean(loads)] * len(loads), rel=0.001)


def test_a_gpu_with_a_router_uses_both_ways_round_a_ring():
    ring = graph([(gpu, GPUS[number - 1]) for number, gpu in enumerate(GPUS)])
    ports = run(ring, flows((0, 2, 800_000)), payload=1000).ports().set_index(["source", "target"])["bytes"]
    assert ports["gpu0", "gpu1"] == ports["gpu0", "gpu3"] == 400 * 1048


def test_sharp_runs_on_planes_of_different_shapes():
    two_tiers = [(gpu, f"a{number // 2}") for number, gpu in enumerate(GPUS)] + [("a0", "top"), ("a1", "top")]
    result = run(graph(two_tiers + [(gpu, "b") for gpu in GPUS]), collective("sharp", size=200_000), payload=1000)
    assert bytes_by_link(result, "gpu0") == [100 * 1048 + 2 * 60] * 2  # Its part, and acknowledgements of the sum.


def test_gpus_on_the_same_nvswitches_share_a_server_in_any_order_of_links():
    links = [("gpu0", "nv0"), ("gpu0", "nv1"), ("gpu1", "nv1"), ("gpu1", "nv0")]
    assert run(graph(links), collective("nvls")).summary["jobs"][0]["algorithm"] == "nvls"


def test_tree_packing_keeps_the_routes_that_it_chose():
    job = collective("tree-packing")
    (several,), (one,) = (run(topology, job).summary["jobs"] for topology in SHAPES["two links to one leaf"])
    assert several["packing_GBps"] == pytest.approx(one["packing_GBps"])
    assert several["algbw_GBps"] == pytest.approx(one["algbw_GBps"], rel=0.1)


@pytest.mark.parametrize("size", [0, 1, 2, 1001, 2**33 + 1])
def test_no_byte_is_lost_to_rounding(size):
    scenario = falconsim.make_scenario(
        tables(star("a", "b", "b", rates=[7, 100, 33]), flows((0, 1, size)), queue_pairs=2)
    )
    (pattern,) = prepare(scenario).tree.patterns
    assert len(set(pattern.streams["channel"])) == 6
    assert pattern.message_bytes.sum() == size
    assert pattern.message_bytes == pytest.approx(np.array([100, 33, 7] * 2) * size / 280, rel=1e-4, abs=1)


def test_without_striping_a_connection_takes_one_link():
    result = run(planes(2, "100Gbps"), flows((0, 1, 200_000)), payload=1000, striping=False)
    assert sorted(bytes_by_link(result, "gpu0")) == [0, 200 * 1048]


def test_packets_come_in_by_the_other_leaf_when_theirs_has_lost_its_uplink():
    links = [("gpu0", "spine"), ("gpu1", "a"), ("gpu1", "b"), ("a", "spine"), ("b", "spine"), ("a", "b")]
    down = [{"at": 0, "link": ["a", "spine"], "state": "down"}]
    result = run(graph(links), flows((0, 1, 200_000)), payload=1000, link_events=down)
    assert bytes_by_link(result, "gpu1", "target") == [0, 200 * 1048]


@pytest.mark.parametrize("shape", SHAPES)
def test_short_cuts_change_nothing(shape):
    merging = "sharp" if shape in FABRICS else "nvls" if shape in NVLINKS else "tree"
    jobs = [
        collective("ring", size=300_001) | {"group": [0, 1, 2, 3], "iterations": 3},
        collective(merging, size=100_003) | {"group": [3, 2, 1, 0], "start": "9us", "iterations": 2},
        flows((1, 0, 400_000, "3us"), (2, 0, 400_000), (3, 0, 7)),
    ]
    scenario = tables(SHAPES[shape][0], *jobs, congestion_control="dcqcn", ecn=[{"kmin": "8KB", "kmax": "60KB"}])
    assert Run.of(scenario).difference(Run.of(scenario, monolithic=True)) is None


@pytest.mark.parametrize("queue_pairs", [1, 2])
@pytest.mark.parametrize("shape", ["three planes", "two links to one leaf", "unequal links", "three NVSwitches"])
def test_a_striped_flow_alone_has_no_slowdown(shape, queue_pairs):
    result = run(SHAPES[shape][0], flows((0, 1, "3MB")), queue_pairs=queue_pairs)
    assert result.flows()["slowdown"].tolist() == pytest.approx([1], abs=0.02)
