import runpy
import sys
from pathlib import Path

import pytest

from falconsim import sweep
from falconsim.units import US

EXAMPLES = Path(__file__).parents[2] / "examples"


def test_a_small_version_runs_from_scenario_to_plot(tmp_path, monkeypatch):
    pytest.importorskip("matplotlib")
    smaller = {"jobs.0.duration": "0.2ms", "jobs.1.size": "1MB", "seed": 1}
    points = sweep(EXAMPLES / "congestion-study.toml", tmp_path, smaller).set_index("network.congestion_control")
    assert points["jobs.0.slowdown_p99"].idxmin() == "hpcc"
    monkeypatch.setenv("MPLBACKEND", "agg")
    monkeypatch.setattr(sys, "argv", ["plot_study.py", str(tmp_path)])
    runpy.run_path(str(EXAMPLES / "plot_study.py"))
    assert (tmp_path / "study.png").read_bytes().startswith(b"\x89PNG")


def test_reps_copes_best_with_the_degraded_link(tmp_path):
    smaller = {"jobs.0.model": {"layers": 4, "hidden": 1024, "heads": 8, "vocab": 1024}, "jobs.0.sequence": 128}
    ecmp, spray, reps = sweep(EXAMPLES / "degraded-link.toml", tmp_path, smaller | {"seed": 1})["jobs.0.step_ps"]
    assert reps < 0.8 * min(ecmp, spray)


def test_training_across_two_sites_waits_for_at_least_a_round_trip(tmp_path):
    smaller = {"jobs.0.model": {"layers": 2, "hidden": 1024, "heads": 8, "vocab": 1024}, "jobs.0.sequence": 64}
    smaller |= {"jobs.0.global_batch": 2}
    steps_ps = sweep(EXAMPLES / "two-sites.toml", tmp_path, smaller)["jobs.0.step_ps"].to_numpy()
    assert min(steps_ps[1::2]) >= 2000 * US and min(steps_ps[1::2] - steps_ps[::2]) >= 990 * US
