import json
import os
from pathlib import Path

import pytest
from runs import CUT_OFF, HOSTILE, ROOT

import falconsim
from falconsim import api, pipeline

INCAST, RING = "examples/incast.toml", "examples/all-reduce.toml"
SMALL = ("--set", "jobs.0.size=100kB")


def test_run_prints_the_summary_of_the_file_that_it_writes(cli):
    status, out, _ = cli("run", RING, *SMALL, "-o", "out.h5", "--json")
    assert status == 0 and json.loads(out) == falconsim.open_result("out.h5").summary


@pytest.mark.parametrize("flag", ["--monolithic", "--no-reuse", "--no-prune", "--no-fast-forward"])
def test_each_flag_turns_its_own_short_cut_off(cli, monkeypatch, flag):
    seen, run = [], pipeline.run
    monkeypatch.setattr(pipeline, "run", lambda *given: seen.append(given[1]) or run(*given))
    assert cli("run", RING, *SMALL, flag).status == 0
    changed = {flag.removeprefix("--").removeprefix("no-").replace("-", "_"): flag == "--monolithic"}
    assert seen == [pipeline.Shortcuts(**changed)]


def test_the_readable_summary(cli):
    out = cli("run", INCAST, *SMALL, "--set", f"jobs.0.name={json.dumps(HOSTILE)}").out
    assert "Slowdown p50" in out and "15 messages" in out and "\x1b" not in out
    assert "15 of 15 flows did not finish" in cli("run", INCAST, "--set", "stop_time=10us").out


@pytest.mark.parametrize(
    ("output", "words"),
    [
        ("absent/out.h5", "does not exist"),
        ("examples", "is a folder"),
        (RING, "also an input"),
        ("x" * 300, "too long"),
    ],
)
def test_a_bad_output_is_one_line_before_simulating(cli, monkeypatch, output, words):
    monkeypatch.delattr(pipeline, "prepare")
    status, out, err = cli("run", RING, "-o", output)
    assert (status, out, err.count("\n")) == (2, "", 1) and words in err


def test_a_read_only_folder_is_one_line_before_simulating(cli, monkeypatch):
    monkeypatch.delattr(pipeline, "prepare")
    Path("locked").mkdir(mode=0o500)
    status, _, err = cli("run", RING, "-o", "/proc/out.h5" if os.geteuid() == 0 else "locked/out.h5")
    assert (status, err.count("\n")) == (2, 1) and "cannot be written" in err


@pytest.mark.parametrize(
    ("words", "named"),
    [
        (("run", "absent.toml"), "absent.toml: cannot be read"),
        (("run", RING, "--set", "jobs.0.sise=1MB"), "jobs.0.sise: unknown key; did you mean `size`"),
        (("explain", RING, "--set", "jobs.0.gpus=99"), f"{RING}: jobs.0: needs 99 GPUs"),
        (("run", RING, "--cache-limit", "much"), "--cache-limit: 'much'"),
        (("export", RING, "ports"), "is not a falconsim result"),
        (("export", "out.h5", "messages", "--from", "5"), "--from: '5' is not a number with a unit"),
        (("keys", "xyzzy"), "no key or preset"),
    ],
)
def test_bad_input(cli, words, named):
    status, out, err = cli(*words)
    assert (status, out, err.count("\n")) == (2, "", 1) and named in err


def test_a_failed_run_keeps_its_results_beside_earlier_files(cli):
    Path("out.h5").write_text("earlier")
    for name in ("out.partial.h5", "out.partial-2.h5"):
        status, out, err = cli("run", INCAST, "-o", "out.h5", *(f"--set={change}" for change in CUT_OFF))
        assert (status, out) == (1, "") and "gave up on gpu0" in err and name in err
    partial = falconsim.open_result("out.partial.h5")
    assert "gave up" in partial.summary["failure"] and partial.messages().end_ps.tolist() == [-1, -1]
    assert Path("out.h5").read_text() == "earlier"
    assert cli("report", "out.partial.h5", "-o", "report.html").status == 0


def test_verify(cli, monkeypatch):
    status, out, _ = cli("verify", INCAST, *SMALL)
    assert status == 0 and "Identical" in out
    other, run = falconsim.load_scenario(INCAST, {"jobs.0.size": "101kB"}), api.run_on_all
    monkeypatch.setattr(api, "run_on_all", lambda own, how, show: run(own if how.monolithic else other, how, show))
    status, out, _ = cli("verify", INCAST, *SMALL)
    assert status == 1 and "differ, first in end_ps of message 0" in out


def test_explain_accounts_for_every_operation(cli):
    words = ("explain", "examples/parallel-plans.toml", "--set", "jobs.0.tp=8", "--set", "jobs.0.pp=2")
    found = json.loads(cli(*words, "--json").out)
    totals = [sum(call[key] for call in found["calls"]) for key in ("operations", "messages", "bytes")]
    assert totals == [found["summary"][key] for key in ("operations", "messages", "bytes_delivered")]
    phases = {phase["name"]: phase for phase in found["jobs"][0]["phases"]}
    assert phases["forward"]["count"] == 2 * 16 and sum(p["operations"] for p in phases.values()) == totals[0]
    assert all(text in cli("explain", RING, *SMALL).out for text in ("all-reduce", "Pruning", "projection"))


def test_the_key_reference_is_current(cli):
    page = (ROOT / "docs/keys.md").read_text()
    assert cli("keys", "--markdown").out == page, "run: falconsim keys --markdown > docs/keys.md"
    assert (
        "nvlink_buffer = 256KiB" in cli("keys", "network.nvlink_buffer").out
        and "gpt3-175b" in cli("keys", "presets").out
    )
