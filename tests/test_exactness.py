"""Every short cut gives exactly the results of the monolithic run. benchmarks/exactness.py tries far more seeds."""

import json
import subprocess
import sys
from collections import Counter
from functools import cache

import numpy as np
import pytest
from falconsim.kernels.core.mail import Bulletin
from falconsim.kernels.core.split import LocalPost
from random_scenarios import FIRST_OPEN_SEED, SHORTCUTS, Run, draw_scenario
from short_slices import lower_limits, split_kernels

import falconsim
from falconsim.kernels import paths
from falconsim.kernels.congestion import NAMES
from falconsim.kernels.core.rows import ARRIVAL, CONTROL, Notice, Packet
from falconsim.scenario.collective import SERVES

SEEDS = [*range(120), *range(FIRST_OPEN_SEED, FIRST_OPEN_SEED + 48)]
pytestmark = pytest.mark.filterwarnings("ignore::falconsim.errors.InputWarning")


@cache
def run(seed, mode):
    return Run.of(draw_scenario(seed), **SHORTCUTS[mode])


def modes_of(seed):
    """All get the default, and take turns with the others."""
    others = [mode for mode in SHORTCUTS if mode not in ("monolithic", "default")]
    return ["default", others[seed // 3 % len(others)]]


@pytest.mark.parametrize("seed", SEEDS)
def test_short_cuts_change_nothing(seed):
    for mode in modes_of(seed):
        assert run(seed, mode).difference(run(seed, "monolithic")) is None, mode


@pytest.mark.parametrize("seed", SEEDS[::5])
def test_all_that_is_sent_is_delivered_and_pfc_drops_nothing(seed):
    outcome, network = run(seed, "default"), draw_scenario(seed)["network"]
    if outcome.finished:
        assert outcome.sent_bytes == outcome.summary["bytes_delivered"]
    if network.get("pfc", "profile" not in network) and not network.keys() & {"loss_rate", "link_events"}:
        assert outcome.summary["drops"] == 0


def test_the_cases_reach_what_could_go_wrong():
    reached = Counter()
    for seed in SEEDS:
        outcome = run(seed, "default")
        reached.update(
            key for key in ("pauses", "ecn_marks", "drops", "retransmissions", "trims") if outcome.summary[key]
        )
        reached.update(key for key, value in outcome.effort.items() if value)
        reached["reuse"] += outcome.summary["subtasks_executed"] < outcome.summary["subtasks"]
    wanted = ["pauses", "ecn_marks", "drops", "retransmissions", "joins", "buffer_merges", "reuse"]
    wanted += ["trims", "periods_skipped", "rollbacks", "adoptions"]
    assert min(reached[key] for key in wanted) >= 3, reached


def small_seeds(most_hops):
    return [seed for seed in SEEDS if run(seed, "monolithic").summary["packet_hops_executed"] < most_hops]


def test_short_slices_and_many_checkpoints_change_nothing(monkeypatch):
    lower_limits(monkeypatch)
    for seed in small_seeds(100_000)[::2]:
        assert Run.of(draw_scenario(seed)).difference(run(seed, "monolithic")) is None, seed


@pytest.mark.parametrize(("parts", "count"), [(2, 24), (3, 16), (7, 8), (16, 2)])
def test_any_number_of_parts_changes_nothing(parts, count, monkeypatch):
    crossed, exchange = Counter(), LocalPost.exchange

    def watched(post, bags):
        for letter in (letter for bag in bags for letter in bag.letters()):
            (bulletin,) = np.frombuffer(letter, Bulletin.dtype, 1)
            notices = np.frombuffer(letter, Notice.dtype, bulletin["notices"], bulletin.nbytes)
            rest = letter[bulletin.nbytes + notices.nbytes :]
            first_frame = np.frombuffer(rest, Packet.dtype, min(1, bulletin["frames"]))
            crossed.update(pauses=any(first_frame["key"] & CONTROL), arrivals=ARRIVAL in notices["kind"])
        exchange(post, bags)

    monkeypatch.setattr(LocalPost, "exchange", watched)
    split_kernels(monkeypatch, parts)
    seeds = small_seeds(30_000 if parts < 7 else 10_000)
    pausing = [seed for seed in small_seeds(30_000) if run(seed, "monolithic").summary["fabric_pauses"]]
    pausing.sort(key=lambda seed: run(seed, "monolithic").summary["simulated_time_ps"])
    for seed in [*seeds[parts :: len(seeds) // count], *pausing]:
        assert Run.of(draw_scenario(seed)).difference(run(seed, "monolithic")) is None, seed
        if seed in pausing[1:] and crossed["pauses"]:
            break
    assert crossed["pauses"] and crossed["arrivals"], "no pause, or no message that others wait for, crossed parts"


def test_splitting_a_kernel_in_mid_run_changes_nothing(monkeypatch):
    seeds = small_seeds(10_000)[::4]
    lower_limits(monkeypatch)
    split_kernels(monkeypatch, 3, gathers=True)
    for seed in seeds:
        assert Run.of(draw_scenario(seed)).difference(run(seed, "monolithic")) is None, seed


def test_the_cases_cover_every_feature():
    drawn = [draw_scenario(seed) for seed in SEEDS]
    networks, jobs = [tables["network"] for tables in drawn], [job for tables in drawn for job in tables["jobs"]]
    assert {network["congestion_control"] for network in networks} >= set(NAMES)
    assert {network.get("routing") for network in networks} >= {"spray", "flowlet", "adaptive"}
    assert {job.get("algorithm") for job in jobs} >= set(SERVES)
    assert {job["kind"] for job in jobs} >= {"training", "collective", "flows", "simai", "goal", "htsim", "chakra"}
    assert {job.get("mode") for job in jobs} >= {"normal", "low-latency"}
    assert {job.get("schedule") for job in jobs} >= {"zero-bubble", "dualpipe", "dualpipe-v"}
    assert {job["kind"] for job in jobs} >= {"serving", "custom"} and any("after" in job for job in jobs)
    assert {network.get("path_selection") for network in networks} >= set(paths.NAMES)
    assert set().union(*networks) >= {"profile", "receiver_credits", "convergence", "retries", "marking", "buffers"}
    assert sum("port_buffer" in network for network in networks) >= 3
    assert any(tables["network"].get("path_selection") and "planes" in tables["topology"] for tables in drawn)
    assert sum(run(seed, "default").summary["fidelity"] == "draft" for seed in SEEDS) >= 5
    assert "deepep" in {job.get("dispatcher") for job in jobs}
    kinds = {"rail", "leaf-spine", "fat-tree", "torus", "dragonfly", "graph"}
    assert {tables["topology"]["kind"] for tables in drawn} >= kinds


ON_RANKS = """
import json, sys, warnings
from random_scenarios import Run, draw_scenario
from falconsim.ranks.world import world
warnings.simplefilter("ignore")
runs = [Run.of(draw_scenario(seed)) for seed in json.loads(sys.argv[1])]
if world().rank == 0:
    print(json.dumps([[run.summary["ranks"], run.rows] for run in runs]))
"""


WITH_SHORT_SLICES = f"""
import pytest, short_slices
short_slices.lower_limits(pytest.MonkeyPatch())
{ON_RANKS}
assert sum(run.effort["splits"] > 0 for run in runs) >= 5
"""


@pytest.mark.parametrize(
    ("program", "most_hops"), [(ON_RANKS, 10**9), (WITH_SHORT_SLICES, 30_000)], ids=["default", "split"]
)
def test_three_ranks_change_nothing(program, most_hops, mpiexec, workdir, monkeypatch, request):
    monkeypatch.setenv("PYTHONPATH", str(request.path.parent), prepend=":")
    seeds = [seed for seed in small_seeds(most_hops)[::2] if run(seed, "monolithic").finished]
    command = [mpiexec, "-n", "3", sys.executable, "-c", program, json.dumps(seeds)]
    found = json.loads(subprocess.run(command, capture_output=True, text=True, check=True, timeout=600).stdout)
    assert found == [[3, run(seed, "monolithic").rows] for seed in seeds]


def test_a_stored_sub_task_is_as_good_as_an_executed_one(tmp_path):
    for seed in SEEDS[::6]:
        for _ in range(2):
            assert Run.of(draw_scenario(seed), cache=tmp_path).difference(run(seed, "monolithic")) is None


def test_another_seed_is_another_result():
    tables = draw_scenario(1) | {"network": {"routing": "spray", "recovery": "selective"}}
    tables["jobs"] = [{"kind": "flows", "pattern": "incast", "size": "100kB"}]
    tables["topology"] = {"kind": "fat-tree", "k": 4}
    digests = {falconsim.simulate(falconsim.make_scenario(tables | {"seed": n})).summary["digest"] for n in (1, 1, 2)}
    assert len(digests) == 2
