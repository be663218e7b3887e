import json
import os
import subprocess
import sys

import pytest

import falconsim

RUN = [sys.executable, "-m", "falconsim", "run"]

SABOTAGE = """
import os, sys, threading
from falconsim.cli import main
from falconsim.ranks.world import world
from falconsim.schedule import service

serve = service.serve
def on_this_rank(*arguments):
    {statement}
    return serve(*arguments)
service.serve = on_this_rank
sys.argv = ["falconsim", "run", *{arguments}]
main()
"""


ONE_TANGLE = ["examples/incast.toml", "--set", "topology.servers=256", "--set", "topology.spines=4"]
ONE_TANGLE += ["--set", "jobs=[{kind = 'flows', pattern = 'permutation', size = '4MB'}]"]
ONE_TANGLE += ["--set", "network={routing = 'spray', recovery = 'selective'}"]
ENDLESS_TANGLE = [*ONE_TANGLE, "--set", "jobs.0.size=1TB"]
MANY_SUBTASKS = ["examples/llm-iteration.toml", "--no-reuse", "--no-fast-forward"]


def sabotaged(mpiexec, statement, arguments):
    program = SABOTAGE.format(statement=statement, arguments=arguments)
    return subprocess.run(
        [mpiexec, "-n", "2", sys.executable, "-c", program], capture_output=True, text=True, timeout=300
    )


def test_a_failure_on_another_rank_ends_the_job_with_its_message(workdir, mpiexec):
    ended = sabotaged(mpiexec, "raise ValueError('the reason')", MANY_SUBTASKS)
    assert ended.returncode == 1
    assert "rank 1" in ended.stderr and "the reason" in ended.stderr


@pytest.mark.parametrize("arguments", [MANY_SUBTASKS, ENDLESS_TANGLE], ids=["whole", "split"])
def test_a_killed_rank_ends_the_job(workdir, mpiexec, arguments):
    assert sabotaged(mpiexec, "threading.Timer(1, os.kill, (os.getpid(), 9)).start()", arguments).returncode != 0


def test_a_plug_ins_error_in_a_split_kernel_names_its_line(workdir, mpiexec):
    (workdir / "late.py").write_text(
        "def on_ack(flow, state, parameters, ack):\n    flow.rate_bps //= ack.acked_packets < 700"
    )
    command = [mpiexec, "-n", "2", *RUN, *ONE_TANGLE, "--set", f"network.congestion_control={workdir}/late.py"]
    ended = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert ended.returncode == 2 and "late.py:2: ZeroDivisionError" in ended.stderr


def test_one_rank_loads_no_mpi(workdir):
    script = "import sys, falconsim as f; f.simulate(f.load_scenario('examples/incast.toml'))"
    script += "; print('mpi4py' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "False"


def test_a_launcher_of_another_mpi_is_refused(workdir, mpiexec):
    ended = subprocess.run(
        [*RUN, "examples/incast.toml"], env=os.environ | {"OMPI_COMM_WORLD_SIZE": "4"}, capture_output=True, text=True
    )
    assert ended.returncode != 0
    assert "launcher" in ended.stderr or "Open MPI" in ended.stderr


def test_a_monolithic_run_releases_the_other_ranks(workdir, mpiexec):
    command = [*RUN, "examples/incast.toml", "--json"]
    whole = json.loads(subprocess.check_output([mpiexec, "-n", "2", *command, "--monolithic"], timeout=300))
    assert whole["digest"] == json.loads(subprocess.check_output(command))["digest"]


def test_one_tangle_is_projected_to_gain_from_ranks_but_never_more_than_their_number(workdir):
    scenario = falconsim.load_scenario(ONE_TANGLE[0], ONE_TANGLE[2::2])
    rows = falconsim.explain(scenario)["effort"]["details"]["projection"]
    assert [row["ranks"] for row in rows] == [1, 2, 8, 32, 128, 1024]
    assert all(1 < rows[0]["seconds"] / row["seconds"] <= row["ranks"] for row in rows[1:])
