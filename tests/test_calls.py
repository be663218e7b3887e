"""Arguments are checked at the call, and a result opens whoever else has it open."""

import subprocess
import sys

import h5py
import pytest
from inputs import hosts
from runs import flows, run

import falconsim


@pytest.mark.parametrize(
    "given",
    [
        {"progress": False},
        {"progress": True},
        {"progress": lambda share: None},
        {"cache": True},
        {"cache_limit_bytes": "1GiB"},
        {"monolithic": "no"},
    ],
)
def test_a_bad_argument_is_named_before_anything_runs(given):
    scenario = falconsim.make_scenario({"topology": {"kind": "fat-tree", "k": 4}})
    with pytest.raises(falconsim.InputError, match=f"`{next(iter(given))}` should be"):
        falconsim.simulate(scenario, **given)


@pytest.fixture
def saved(tmp_path):
    run(hosts(2), flows((0, 1, "1kB"))).save(tmp_path / "out.h5")
    return tmp_path / "out.h5"


@pytest.mark.parametrize("mode", ["r", "r+"])
def test_a_result_opens_while_h5py_has_it_open(saved, mode):
    before = falconsim.open_result(saved)
    with h5py.File(saved, mode):
        assert falconsim.open_result(saved).summary == before.summary


def test_a_result_opens_while_another_program_has_it_open(saved):
    program = f"import h5py; file = h5py.File({str(saved)!r}, 'r+'); print(flush=True); input()"
    with subprocess.Popen([sys.executable, "-c", program], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as other:
        other.stdout.readline()
        assert falconsim.open_result(saved).summary["messages"] == 1
        other.communicate(b"\n")
