"""Real processes: pipes, signals and MPI ranks."""

import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from runs import ROOT

import falconsim

FALCONSIM, LAUNCH = [sys.executable, "-m", "falconsim"], [str(ROOT / "mpi_launch.sh"), "-n", "2"]
PIPES = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}

pytestmark = pytest.mark.usefixtures("workdir")


def finish(*words, **options):
    return subprocess.run(words, **(PIPES | options), timeout=600, check=False)


def test_help_does_not_load_the_simulator():
    ended = finish(sys.executable, "-X", "importtime", "-m", "falconsim", "--help")
    assert "sweep" in ended.stdout and not any(name in ended.stderr for name in ("numpy", "pydantic", "mpi4py"))


def test_a_run_loads_only_what_it_needs_and_warns_in_one_line():
    Path("examples/own-files/topology.txt").write_text(
        Path("examples/own-files/topology.txt").read_text() + "0 10 1Gbps 1us 0\n"
    )
    lines = finish(
        sys.executable, "-X", "importtime", "-m", "falconsim", "run", "examples/own-files/scenario.toml"
    ).stderr.splitlines()
    modules = {line.rpartition("|")[2].strip() for line in lines}
    assert "numba" in modules and not modules & {"h5py", "pandas", "rich", "matplotlib", "mpi4py"}
    (warning,) = (line for line in lines if not line.startswith(("import time", "Compiling", "Simulating")))
    assert warning.startswith("warning: ") and "17" in warning


def test_a_closed_pipe_is_quiet_and_a_full_disk_is_one_line():
    words = [*FALCONSIM, "export", str(ROOT / "tests/results/format-1.h5"), "messages"]
    reader, writer = os.pipe()
    os.close(reader)
    with os.fdopen(writer, "w") as closed, Path("/dev/full").open("w") as full:
        assert finish(*words, stdout=closed).stderr == ""
        ended = finish(*words, stdout=full)
    assert (ended.returncode, ended.stderr) == (1, "error: output: No space left on device\n")


@pytest.mark.parametrize(("launcher", "number"), [(FALCONSIM, signal.SIGINT), (LAUNCH, signal.SIGTERM)])
def test_a_signal_stops_every_rank_and_keeps_finished_points(launcher, number, mpiexec):
    sizes = "sweep={'jobs.0.size' = ['1kB', '2kB', '1TB', '2TB']}"
    words = [*launcher, "sweep", "examples/incast.toml", "--monolithic", "--set", sizes, "-o", "out"]
    default = lambda: signal.signal(number, signal.SIG_DFL)  # noqa: E731
    with subprocess.Popen(words, **PIPES, preexec_fn=default) as process:
        try:
            assert any(line.startswith("[2/4]") for line in process.stderr)
            process.send_signal(number)
            _, err = process.communicate(timeout=60)  # The pipes close when the last rank ends.
        finally:
            process.kill()
    assert process.returncode != 0 and "Traceback" not in err
    assert [falconsim.open_result(path).summary["messages"] for path in Path("out").glob("*.h5")] == [15, 15]


@pytest.mark.parametrize(("launcher", "number"), [(FALCONSIM, signal.SIGINT), (LAUNCH, signal.SIGTERM)])
def test_a_signal_keeps_the_results_so_far(launcher, number, mpiexec):
    words = [*launcher, "run", "examples/incast.toml", "--set", "jobs.0.size=1TB", "--no-fast-forward", "-o", "out.h5"]
    default = lambda: signal.signal(number, signal.SIG_DFL)  # noqa: E731
    with subprocess.Popen(words, **PIPES, preexec_fn=default) as process:
        try:
            assert any("packet-hops/s" in line for line in process.stderr)
            process.send_signal(number)
            _, err = process.communicate(timeout=60)
        finally:
            process.kill()
    assert "The results so far are in" in err and "Traceback" not in err
    assert launcher == LAUNCH or process.returncode == 128 + number
    (kept,) = Path().glob("out*.h5")
    summary = falconsim.open_result(kept).summary
    assert summary["failure"] == f"stopped by {number.name}" and summary["packet_hops"] > 0


def test_two_ranks_print_one_summary(mpiexec):
    summary = json.loads(finish(*LAUNCH, "run", "examples/all-reduce.toml", "--json", "-o", "a b.h5").stdout)
    alone = falconsim.simulate(falconsim.load_scenario("examples/all-reduce.toml"))
    assert (summary["ranks"], summary["digest"]) == (2, alone.summary["digest"])
    assert falconsim.open_result("a b.h5").messages().equals(alone.messages())


def test_bad_input_on_two_ranks_is_one_line(mpiexec):
    ended = finish(*LAUNCH, "run", "examples/all-reduce.toml", "--set", "jobs.0.gpus=99")
    assert (ended.returncode, ended.stderr.count("error:")) == (2, 1)
    assert finish(LAUNCH[0], "-n", "two", "run").returncode == 2


SCRIPT = """
import falconsim, json, os, pathlib
found = []
for overrides in ({"jobs.0.size": "1MB"}, {"jobs.0.gpus": 99}):
    try:
        scenario = falconsim.load_scenario("examples/all-reduce.toml", overrides)
        found.append(falconsim.simulate(scenario).summary["digest"])
    except falconsim.InputError as error:
        found.append(str(error))
paths = ["examples/own-files/scenario.toml", "examples/incast.toml"]
found.append(falconsim.sweep(paths, "out", {"sweep": {"seed": [1, 2]}}).digest.tolist())
pathlib.Path(f"{os.getpid()}.json").write_text(json.dumps(found))
"""


def test_every_rank_of_a_script_gets_what_one_process_would(mpiexec):
    assert finish(mpiexec, "-n", "2", sys.executable, "-c", SCRIPT).returncode == 0
    Path("out").rename("spread")
    exec(SCRIPT, {})
    answers = [path.read_text() for path in Path().glob("*.json")]
    assert len(answers) == 3 and len(set(answers)) == 1 and "needs 99 GPUs" in answers[0]


@pytest.mark.parametrize(("by_hand", "number"), [(False, signal.SIGINT), (True, signal.SIGTERM)])
def test_a_signal_keeps_the_results_and_a_checkpoint_under_open_mpi(by_hand, number, monkeypatch):
    mpirun = shutil.which("mpirun.openmpi") or pytest.skip("Debian's openmpi-bin is not installed")
    monkeypatch.setenv("MPI4PY_MPIABI", "openmpi")
    monkeypatch.setenv("MPI4PY_LIBMPI", "libmpi.so.40")
    for name in ("OMPI_ALLOW_RUN_AS_ROOT", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM"):
        monkeypatch.setenv(name, "1")
    for name, value in {"pml": "ob1", "btl": "self,vader", "oob_tcp_if_include": "lo"}.items():
        monkeypatch.setenv(f"OMPI_MCA_{name}", value)
    launcher = [mpirun, "--oversubscribe", "-n", "2", *FALCONSIM] if by_hand else LAUNCH
    words = [*launcher, "run", "examples/incast.toml", "--set", "jobs.0.size=1TB", "--no-fast-forward", "-o", "out.h5"]
    default = lambda: signal.signal(number, signal.SIG_DFL)  # noqa: E731
    with subprocess.Popen([*words, "--cache", "kept"], **PIPES, preexec_fn=default) as process:
        try:
            assert any("packet-hops/s" in line for line in process.stderr)
            process.send_signal(number)
            _, err = process.communicate(timeout=60)
        finally:
            process.kill()
    assert "The results so far are in" in err and "Traceback" not in err
    assert by_hand or process.returncode == 128 + number
    assert falconsim.open_result("out.partial.h5").summary["failure"].startswith("stopped by")
    assert list(Path("kept").glob("*.run"))
