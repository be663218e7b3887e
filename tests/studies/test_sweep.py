import shutil
import signal
import statistics
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
from runs import CUT_OFF

import falconsim
from falconsim import files, pipeline
from falconsim.results import result
from falconsim.results.report.effects import effects
from falconsim.results.report.ranking import Ranking
from falconsim.results.settings import read_study
from falconsim.studies import sweep_points, sweep_table
from falconsim.studies.sweep_points import find_points
from falconsim.units import Section

INCAST = "examples/incast.toml"
BASE = '[topology]\nkind = "leaf-spine"\nservers = 3\ngpus_per_server = 1\n[[jobs]]\nkind = "flows"\n'

pytestmark = pytest.mark.usefixtures("workdir")


def study(table, job='pattern = "incast"\nsize = "10kB"'):
    Path("study.toml").write_text(f"{BASE}{job}\n[sweep]\n{table}\n")
    return Path("study.toml")


@pytest.fixture
def runs(monkeypatch):
    seen, run = [], pipeline.run
    monkeypatch.setattr(pipeline, "run", lambda *given: seen.append(given[0].scenario.seed) or run(*given))
    return seen


def test_every_combination_equals_its_own_run(cli):
    path = study("seed = [1, 2, 3]\njobs.0.load = [0.2, 0.9]", 'size = "20kB"\nduration = "20us"')
    status, out, _ = cli("sweep", path, "-o", "a/b")
    rows, means = pd.read_csv("a/b/summary.csv", dtype={"digest": str}), pd.read_csv("a/b/means.csv")
    assert (status, len(rows), means.finished.tolist()) == (0, 6, [3, 3]) and "±" in out
    for row in rows.to_dict("records"):
        own = falconsim.simulate(falconsim.load_scenario(path, {key: row[key] for key in ("seed", "jobs.0.load")}))
        assert own.summary["digest"] == row["digest"] == falconsim.open_result(f"a/b/{row['file']}").summary["digest"]
    messages = rows.messages[rows["jobs.0.load"] == 0.2].tolist()
    assert means.messages[0] == pytest.approx(statistics.mean(messages))
    assert means.messages_ci95[0] == pytest.approx(4.3027 * statistics.stdev(messages) / 3**0.5, rel=1e-4) != 0


def test_a_folder_becomes_a_priced_report(cli):
    path = study('topology.link_rate = ["100Gbps", "400Gbps", "fast"]\nseed = [1, 2]')
    means = falconsim.sweep(path, "out").dropna(subset="file").iloc[0]
    assert (means["fabric.links.gpu-leaf.100Gbps"], means["fabric.switches.radix_35"], means.fidelity) == (
        3,
        1,
        "exact",
    )
    assert cli("report", "out", "-o", "page.html", "--prices", "examples/prices.toml").status == 0
    page = Path("page.html").read_text()
    assert "link_rate 400Gbps has the lowest FCT p99" in page and "2 of 6 runs did not finish" in page
    assert f"{30_000 + 32 * 8000 + 3 * 250 + 32 * 400:,} USD" in page and "is not a number with a unit" in page
    assert "is also an input" in cli("report", "out", "-o", "out/summary.csv").err
    Path("out/points.json").write_text("[1]")
    assert "points.json: is damaged" in cli("report", "out", "-o", "page.html").err
    Path("out/points.json").unlink()
    assert [setting.label for setting in read_study(Path("out")).settings] == ["link_rate 100Gbps", "link_rate 400Gbps"]


def test_a_draft_is_named(cli, monkeypatch):
    summarise = result.summarise
    draft = lambda record: {"fidelity": "draft"} if record.ports.source.size == 8 else {}  # noqa: E731
    monkeypatch.setattr(result, "summarise", lambda record: summarise(record) | draft(record))
    assert "mixes drafts with exact runs" in cli("sweep", study("topology.spines = [1, 2]"), "-o", "out").out
    assert all(pd.read_csv(f"out/{name}.csv").fidelity.tolist() == ["draft", "exact"] for name in ("summary", "means"))


def test_a_signal_leaves_the_tables_of_what_finished():
    command = [sys.executable, "-m", "falconsim", "sweep", study('jobs.0.size = ["1kB", "1TB"]'), "-o", "out"]
    with subprocess.Popen([*command, "--monolithic"], stderr=subprocess.PIPE, text=True) as process:
        assert any("[1/2]" in line for line in process.stderr)
        process.terminate()
        process.communicate()
    assert process.returncode == 128 + signal.SIGTERM
    assert pd.read_csv("out/summary.csv").status.tolist() == ["finished", "not run"]
    assert pd.read_csv("out/means.csv").finished.tolist() == [1, 0]


def test_a_large_sweep_that_is_interrupted_writes_what_it_had_put_off(monkeypatch):
    run = pipeline.run

    def interrupted(model, *rest):
        if model.scenario.seed == 3:
            raise KeyboardInterrupt
        return run(model, *rest)

    monkeypatch.setattr(pipeline, "run", interrupted)
    monkeypatch.setattr(sweep_table, "_POINTS_WRITTEN_AT_ONCE", 0)
    with pytest.raises(KeyboardInterrupt):
        falconsim.sweep(study("seed = [1, 2, 3]"), "out")
    assert pd.read_csv("out/summary.csv").status.tolist() == ["finished", "finished", "not run"]


def test_listed_points_vary_together_and_set_pins_a_key():
    path = study('seed = [1, 2]\npoints = [{ "jobs.0.senders" = 1, topology.servers = 2 }, { "jobs.0.senders" = 2 }]')
    found = [
        (p.scenario.jobs[0].senders, p.scenario.topology.servers, p.scenario.seed) for p in find_points([path], ())
    ]
    assert found == [(1, 2, 1), (1, 2, 2), (2, 3, 1), (2, 3, 2)]
    assert [point.scenario.seed for point in find_points([path], ["seed=7"])] == [7, 7]


def test_only_what_is_missing_damaged_or_changed_runs_again(runs):
    first = falconsim.sweep(study("seed = [1, 2, 3, 3]"), "out")
    Path("out", first.file[1]).write_bytes(b"torn")
    again = falconsim.sweep(study('seed = [4, 3, 2, 1]\n"network.pfc" = [true]'), "out")
    assert runs == [1, 2, 3, 4, 2] and again.digest[3] == first.digest[0]


def test_a_changed_input_file_runs_again(runs):
    scenario, workload = "examples/own-files/scenario.toml", Path("examples/own-files/workload.txt")
    before = falconsim.sweep(scenario, "out").simulated_time_ps[0]
    assert falconsim.sweep(scenario, "out").simulated_time_ps[0] == before and len(runs) == 1
    workload.write_text(workload.read_text().replace("400000", "500000"))
    assert falconsim.sweep(scenario, "out").simulated_time_ps[0] > before


def test_a_changed_plug_in_is_a_new_point():
    (before,) = find_points([Path("examples/plugin.toml")], {"sweep": {}})
    with before.scenario.network.congestion_control.open("a") as file:
        file.write("# changed\n")
    assert find_points([Path("examples/plugin.toml")], {"sweep": {}})[0].name != before.name


def test_it_survives_points_that_do_not_finish(cli):
    cut_off = ", ".join(f'"{key}" = {value}' for key, _, value in (change.partition("=") for change in CUT_OFF[::2]))
    points = f'{{{cut_off}}}, {{"jobs.0.size" = "=1"}}, {{"jobs.0.senders" = 99}}, {{"jobs.0.size" = "1kB"}}'
    status, _, err = cli("sweep", INCAST, "-o", "out", "--set", f"sweep={{points = [{points}]}}")
    rows = pd.read_csv("out/summary.csv")
    assert rows.status.tolist() == ["failed", "bad input", "bad input", "finished"] and rows["jobs.0.size"][1] == "'=1"
    assert status == 1 and "gave up" in rows.message[0] and "3 of 4 points did not finish" in err
    assert len(list(Path("out").glob("*.partial.h5"))) == 1


@pytest.mark.parametrize("flag", ["--monolithic", "--no-fast-forward"])
def test_an_endless_point_times_out(cli, flag):
    assert cli("sweep", study('jobs.0.size = ["1TB"]'), "-o", "out", flag, "--time-limit", "50ms").status == 1
    assert pd.read_csv("out/summary.csv").status.tolist() == ["timed out"]


@pytest.mark.parametrize(
    ("table", "words"),
    [
        ("seed = 3", "sweep.seed: should be a list"),
        ("seed = []", "sweep.seed: should be a list"),
        ("points = [1]", "list of tables"),
        ("seed = [1]\npoints = [{ seed = 2 }]", "both a list and in `points`"),
        ("points = [{ name = 1 }]", "should be some text"),
        ('points = [{ name = "a" }, { name = "a", seed = 1 }]', "two points are named 'a'"),
        ("sead = [1, 2]", "did you mean `seed`"),
        ("\n".join(f"key{n} = [1, 2]" for n in range(40)), "limit of 100,000"),
    ],
)
def test_bad_tables(cli, table, words):
    status, _, err = cli("sweep", study(table), "-o", "out")
    assert status == 2 and words in err and not Path("out").exists()


def set_rate(gbps):
    Path("rate.py").write_text(f"def start(flow, state, parameters):\n    flow.rate_bps = {gbps} * 10**9\n")


def edit_at_each_run(monkeypatch, edit):
    run = pipeline.run
    monkeypatch.setattr(pipeline, "run", lambda *given: (edit(), run(*given))[1])


def test_a_plug_in_edited_in_mid_sweep_changes_no_point(cli, monkeypatch):
    set_rate(10)
    path = study('seed = [1, 2, 3]\n"network.congestion_control" = ["rate.py"]')
    edit_at_each_run(monkeypatch, lambda: set_rate(20))
    slow = falconsim.sweep(path, "out").simulated_time_ps
    assert "3 of 3 points run again, since rate.py has changed" in cli("sweep", path, "-o", "out").err
    assert slow.nunique() == 1 and pd.read_csv("out/summary.csv").simulated_time_ps.max() < slow[0]


@pytest.mark.parametrize(("held_bytes", "second"), [(2**20, "finished"), (0, "bad input")])
def test_a_trace_edited_in_mid_sweep_leaves_no_wrong_point(monkeypatch, held_bytes, second):
    scenario, workload = "examples/own-files/scenario.toml", Path("examples/own-files/workload.txt")
    text, seeds = workload.read_text(), {"sweep": {"seed": [1, 2]}}
    right = falconsim.sweep(scenario, "right", seeds).digest.tolist()
    with monkeypatch.context() as patch:
        patch.setattr(files, "_HELD_BYTES", held_bytes)
        edit_at_each_run(patch, lambda: workload.write_text(text.replace("400000", "500000")))
        assert falconsim.sweep(scenario, "out", seeds).status.tolist() == ["finished", second]
    workload.write_text(text)
    assert falconsim.sweep(scenario, "out", seeds).digest.tolist() == right


def test_a_project_that_has_moved_keeps_its_points(runs):
    falconsim.sweep("examples/own-files/scenario.toml", "out")
    Path("examples/own-files").rename("moved")
    assert falconsim.sweep("moved/scenario.toml", "out").status.tolist() == ["finished"] and len(runs) == 1


def test_a_name_leaves_out_the_keys_that_have_their_defaults():
    class Before(Section):
        size: int = 1

    class After(Before):
        added: int = 2

    chosen = [
        sweep_points._without_defaults(each, each.model_dump(), Path()) for each in (Before(size=3), After(size=3))
    ]
    assert chosen == [{"size": 3}, {"size": 3}]


def test_the_points_of_an_earlier_release_run_again_and_it_says_why(cli):
    Path("out").mkdir()
    shutil.copy(Path(__file__).parents[1] / "results/format-2.h5", "out/study-1-0123456789abcdef.h5")
    assert cli("report", "out", "-o", "page.html").status == 0
    err = cli("sweep", study("seed = [1, 2]"), "-o", "out").err
    assert "1 of 2 points run again, since the stored result is from another release" in err
    assert "2 of 2 points are in out already" in cli("sweep", "study.toml", "-o", "out").err


def test_listed_points_are_labelled_by_their_names_or_their_own_keys(cli):
    points = """points = [
        { "network.routing" = "ecmp" },
        { "network.routing" = "spray" },
        { "network.profile" = "ultra-ethernet" },
        { name = "Slow links", "topology.link_rate" = "10Gbps" },
    ]"""
    assert "Slow links" in cli("sweep", study(f"topology.spines = [1, 2]\n{points}"), "-o", "out").out
    found = read_study(Path("out"))
    labels = [setting.label for setting in found.settings[::2]]
    assert [set(label.split(", ")) - {"spines 1"} for label in labels] == [
        {"ecmp"},
        {"spray"},
        {"ultra-ethernet"},
        {"Slow links"},
    ]
    table = effects(Ranking(found))[1]
    assert all(f">{key}<" in table for key in ("routing", "profile", "link_rate", "spines"))
    assert "default" not in table
