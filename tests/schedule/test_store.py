import json
import subprocess
import sys
import time

import pytest
from cuts import scenario_of
from fabrics import flows, star
from tunings import SHORT_SLICES

from falconsim import pipeline, simulate
from falconsim.errors import InputError, Interrupted
from falconsim.schedule.store import Store

SIZES = flows(*((0, 1, 1000 * n, f"{n}ms") for n in range(1, 9)))


def executed(folder, scenario=None, **options):
    scenario = scenario or scenario_of(star(2), SIZES)
    summary = simulate(scenario, cache=folder, **options).summary
    assert summary["digest"] == simulate(scenario, monolithic=True).summary["digest"]
    return summary["subtasks_executed"]


def test_only_what_is_missing_or_torn_is_executed(tmp_path):
    assert (executed(tmp_path), executed(tmp_path)) == (8, 0)
    gone, cut, flipped, swapped, other, *_ = sorted(tmp_path.iterdir())
    gone.unlink()
    cut.write_bytes(cut.read_bytes()[:100])
    flipped.write_bytes(flipped.read_bytes()[:200] + bytes(40) + flipped.read_bytes()[240:])
    swapped.write_bytes(other.read_bytes())
    assert (executed(tmp_path), executed(tmp_path)) == (4, 0)


def test_an_entry_with_any_byte_flipped_is_not_believed(tmp_path):
    scenario = scenario_of(star(2), flows((0, 1, "9kB")))
    executed(tmp_path, scenario)
    (entry,), store = tmp_path.iterdir(), Store(tmp_path, pipeline.prepare(scenario))
    whole = entry.read_bytes()
    assert store._read(entry)
    for place in range(len(whole)):
        entry.write_bytes(whole[:place] + bytes([whole[place] ^ 1 << place % 8]) + whole[place + 1 :])
        assert store._read(entry) is None
    assert executed(tmp_path, scenario) == 1


def test_one_tangle_that_is_stopped_again_and_again_resumes_each_time(tmp_path):
    model = pipeline.prepare(scenario_of(star(9), flows(*((n, 0, "4MB", f"{9 * n}us") for n in range(1, 9)))))
    whole, stops = pipeline.run(model, pipeline.Shortcuts(monolithic=True)), 0
    while True:
        calls = iter(range(6))

        def stop_soon(_, calls=calls):
            if next(calls, None) is None:
                raise Interrupted("stopped")

        timeline = pipeline.run(model, pipeline.Shortcuts(cache=tmp_path, tuning=SHORT_SLICES), stop_soon)
        if not timeline.failure:
            break
        stops += 1
    assert stops > 1 and timeline.digest() == whole.digest()
    assert timeline.effort.packet_hops_executed < 1.1 * whole.effort.packet_hops_executed
    assert not list(tmp_path.glob("*.run"))


INTERRUPTED = """
import itertools, sys, warnings
from pathlib import Path
from random_scenarios import draw_scenario
from tunings import EAGER_SPLITS
from falconsim import make_scenario, pipeline
from falconsim.errors import Interrupted
from falconsim.ranks import together
warnings.simplefilter("ignore")

def stop_often():
    stops = 0
    for seed in (0, 1, 2, 3, 6, 9, 1001, 1002, 1005):
        model = pipeline.prepare(make_scenario(draw_scenario(seed)))
        whole, calls = pipeline.run(model, pipeline.Shortcuts(monolithic=True)), itertools.count(1)
        def stop_soon(_):
            if next(calls) % 41 == 0:
                raise Interrupted("stopped")
        shortcuts = pipeline.Shortcuts(cache=Path("kept"), tuning=EAGER_SPLITS)
        while (timeline := pipeline.run(model, shortcuts, stop_soon)).failure == "stopped":
            stops += 1
        assert timeline.digest() == whole.digest(), seed
    assert stops > 20

together(stop_often)
"""


def test_runs_that_are_stopped_on_three_ranks_resume_to_the_same_digest(workdir, mpiexec, monkeypatch, request):
    monkeypatch.setenv("PYTHONPATH", str(request.path.parents[1]), prepend=":")
    ended = subprocess.run([mpiexec, "-n", "3", sys.executable, "-c", INTERRUPTED], capture_output=True, text=True)
    assert ended.returncode == 0, ended.stderr


@pytest.mark.parametrize("change", [{"ack_every": 2}, {"dcqcn": {"gain": 0.5}}, {"payload": 999}, {"buffer": "9MB"}])
def test_other_settings_find_nothing(tmp_path, change):
    executed(tmp_path)
    assert executed(tmp_path, scenario_of(star(2), SIZES, **change)) == 8


def test_the_folder_keeps_to_its_limit_and_to_its_own_files(tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    executed(tmp_path, cache_limit_bytes=4000)
    assert 0 < sum(path.stat().st_size for path in tmp_path.glob("*.subtask")) <= 4000
    assert (tmp_path / "notes.txt").read_text() == "mine"


def test_a_folder_that_cannot_be_made_is_bad_input(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(InputError, match="cannot keep sub-tasks"):
        executed(tmp_path / "file")


@pytest.mark.parametrize("ranks", [1, 2])
def test_a_killed_run_resumes_to_the_same_digest(workdir, mpiexec, ranks):
    listed = ", ".join(f'{{src = 0, dst = 1, size = {200_000_000 + n}, start = "{n}s"}}' for n in range(30))
    topology = 'topology = {kind = "leaf-spine", servers = 2, gpus_per_server = 1, spines = 0}'
    (workdir / "long.toml").write_text(f'{topology}\njobs = [{{kind = "flows", flows = [{listed}]}}]')
    run = [sys.executable, "-m", "falconsim", "run", "long.toml", "--json"]
    resumable = [*[mpiexec, "-n", "2"] * (ranks > 1), *run, "--no-fast-forward", "--cache", "kept"]
    with subprocess.Popen(resumable, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as victim:
        while victim.poll() is None and len(list(workdir.glob("kept/" + "?" * 32 + ".subtask"))) < 3:
            time.sleep(0.005)
        victim.kill()
    resumed, whole = (json.loads(subprocess.check_output(command)) for command in (resumable, run))
    assert resumed["digest"] == whole["digest"]
    assert resumed["subtasks_executed"] <= 27
