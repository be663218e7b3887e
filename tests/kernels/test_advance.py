"""Closed forms to the picosecond, and the kernel run without its compiler's help."""

import json
import subprocess
import sys

import numba
import numpy as np
import pytest
from cuts import durations_ps, exact
from fabrics import BYTE_PS, FRAME_BYTES, PAYLOAD_BYTES, clos, fcts_ps, flows, lone_fct_ps, run, star
from random_scenarios import Run, draw_scenario

from falconsim.errors import InputError
from falconsim.kernels.jit import compiled
from falconsim.units import MS, SECOND, US

FRAME_PS = FRAME_BYTES * BYTE_PS


@pytest.mark.parametrize(("topology", "switches"), [(star(2), 1), (clos(2, 1, 1), 3)])
@pytest.mark.parametrize("packets", [1, 2, 1000])
def test_a_lone_flow_of_whole_packets(topology, switches, packets):
    result = exact(topology, flows((0, 1, packets * PAYLOAD_BYTES)))
    assert durations_ps(result) == [(packets + switches) * FRAME_PS + (switches + 1) * US]
    assert fcts_ps(result) == [lone_fct_ps(packets, switches)]
    assert result.summary["packet_hops"] == packets * (switches + 1)


def test_a_short_last_packet_waits_behind_the_one_before():
    assert durations_ps(exact(star(2), flows((0, 1, 5001)))) == [6 * FRAME_PS + 49 * BYTE_PS + 2 * US]


def test_serialisation_is_rounded_up_to_a_picosecond():
    assert durations_ps(exact(star(2) | {"link_rate": "3Gbps"}, flows((0, 1, 1)))) == [2 * (130_667 + US)]


def test_a_ring_step_is_a_packet_behind_the_acknowledgement_of_the_last():
    job = {"kind": "collective", "op": "all-reduce", "size": 5 * PAYLOAD_BYTES, "algorithm": "ring", "channels": 1}
    result = exact(star(5), job | {"protocol": "none"})
    assert result.summary["simulated_time_ps"] == 8 * 2 * (FRAME_PS + US) + 7 * 60 * BYTE_PS


def test_one_long_link_and_a_late_start_cost_no_work():
    links = [{"ends": ["a", "left"]}, {"ends": ["left", "right"], "delay": "10ms"}, {"ends": ["right", "b"]}]
    nodes = [{"name": "a", "kind": "gpu"}, {"name": "b", "kind": "gpu"}, {"name": "left"}, {"name": "right"}]
    topology = {"kind": "graph", "nodes": nodes, "links": links, "link_rate": "100Gbps", "link_delay": "1us"}
    result = exact(topology, flows((0, 1, "100kB", "2s"), (0, 1, "100kB", "100h")), buffer="1GiB")
    assert durations_ps(result) == [102 * FRAME_PS + 10 * MS + 2 * US] * 2
    assert result.messages()["start_ps"].tolist() == [2 * SECOND, 360_000 * SECOND]


def test_a_thousand_senders_lose_nothing_or_are_refused_at_the_start():
    job = {"kind": "flows", "pattern": "incast", "senders": 1000, "size": "100kB"}
    with pytest.raises(InputError, match="headroom of leaf0"):
        run(star(1001), job, buffer="8MB")
    summary = exact(clos(16, 64, 2), job, buffer="8MB").summary
    assert (summary["drops"], summary["bytes_delivered"]) == (0, 10**8)
    assert summary["pauses"]


def test_compiled_code_counts_no_references():
    """`_nrt=False` is private to Numba, so a new release could drop it unnoticed."""

    @compiled
    def allocate(count: int) -> int:
        return len(np.zeros(count))

    assert numba.njit(allocate.__wrapped__)(3) == 3
    with pytest.raises(numba.errors.NumbaError):
        _ = allocate.dispatcher


ELSEWHERE = """
import json, sys, warnings
from random_scenarios import Run, draw_scenario
warnings.simplefilter("ignore")
print(json.dumps([Run.of(draw_scenario(seed)).rows for seed in json.loads(sys.argv[1])]))
"""


@pytest.mark.filterwarnings("ignore::falconsim.errors.InputWarning")
@pytest.mark.parametrize(("setting", "most_hops", "count"), [("BOUNDSCHECK", 10**7, 60), ("DISABLE_JIT", 5000, 10)])
def test_checked_and_uncompiled_kernels_agree(setting, most_hops, count, workdir, monkeypatch, request):
    runs = {seed: Run.of(draw_scenario(seed)) for seed in range(60)}
    seeds = [seed for seed, each in runs.items() if each.summary["packet_hops"] < most_hops][:count]
    monkeypatch.setenv(f"NUMBA_{setting}", "1")
    monkeypatch.setenv("PYTHONPATH", str(request.path.parents[1]), prepend=":")
    ended = subprocess.run([sys.executable, "-c", ELSEWHERE, json.dumps(seeds)], capture_output=True, text=True)
    assert ended.returncode == 0, ended.stderr
    assert seeds and json.loads(ended.stdout) == [runs[seed].rows for seed in seeds]
