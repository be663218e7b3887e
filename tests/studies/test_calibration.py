import json
import tomllib
from pathlib import Path

import pytest
from nccl_logs import log

import falconsim
from falconsim.errors import InputError, InputWarning
from falconsim.formats.nccl_tests import read_nccl_tests
from falconsim.studies.calibration import bench, calibrate
from falconsim.studies.calibration.points import points_of
from falconsim.studies.plan.writing import to_toml

SCENARIO = '[topology]\nkind = "rail"\ngpu = "a100"\nservers = 5\ngpus_per_server = 2\nspines = 1\n'
TRUE_GPU = {"name": "a100", "latency_scale": 2.2, "nvlink_rate": "1400Gbps", "nic_share": 0.6, "tree_share": 0.8}
SIZES = [2**power for power in range(19, 26)]


def time_us(path, size, servers, overrides=()):
    job = {"kind": "collective", "size": size, "gpus": 2 * servers}
    scenario = falconsim.load_scenario(path, {"jobs": [job], **dict(overrides)})
    return falconsim.simulate(scenario).summary["simulated_time_ps"] / 10**6


@pytest.fixture
def logs(workdir):
    Path("cluster.toml").write_text(SCENARIO)
    for servers in 1, 3:
        times_us = {size: time_us("cluster.toml", size, servers, {"topology.gpu": TRUE_GPU}) for size in SIZES}
        times_us[2**22] *= 3 if servers == 1 else 1
        Path(f"{servers}.log").write_text(log(times_us, servers))
    return "1.log", "3.log"


def test_it_recovers_a_cluster_and_predicts_a_larger_group(cli, logs):
    status, out, _ = cli("calibrate", "cluster.toml", *logs, "-o", "fitted.toml", "--json")
    found = json.loads(out)
    assert status == 0
    assert found["keys"]["nic_share"] == {"before": 1, "after": pytest.approx(0.6, rel=0.08)}
    assert found["keys"]["latency_scale"]["after"] == pytest.approx(2.2, rel=0.15)
    assert found["errors"]["left_out"]["before"] > 0.2 > 0.06 > found["errors"]["left_out"]["after"]
    assert [(row["curve"], row["size_bytes"]) for row in found["points"] if row["role"] == "outlier"] == [(0, 2**22)]
    true_us = time_us("cluster.toml", 2**25, 5, {"topology.gpu": TRUE_GPU})
    assert time_us("fitted.toml", 2**25, 5) == pytest.approx(true_us, rel=0.08)
    assert "tree_share" in found["unfixed"] and "tree_share" not in Path("fitted.toml").read_text()
    assert "jobs" not in Path("fitted.toml").read_text()


def test_one_server_says_nothing_of_the_network(cli, logs):
    status, out, _ = cli("calibrate", "cluster.toml", "1.log")
    assert status == 0
    assert "nvlink_rate" in out and "4 MiB is an outlier" in out and "nic_share" not in out


def two_servers(heading="", **job):
    """Write a cluster, and a log of two of its servers whose NICs sustain 0.76 of their rate."""
    Path("cluster.toml").write_text(f'{SCENARIO}link_rate = "50Gbps"\n')
    true = {"topology.gpu": {"name": "a100", "nic_share": 0.76}}
    times_us = {
        size: time_us("cluster.toml", size, 2, true | {"jobs": [{"kind": "collective", "size": size, "gpus": 4} | job]})
        for size in (2**25, 2**26, 2**27)
    }
    Path("2.log").write_text(heading + log(times_us))
    return times_us


def test_a_ring_is_not_taken_for_a_tree_on_slow_nics(workdir):
    times_us = two_servers(algorithm="ring")
    jobs = [{"kind": "collective", "size": 2**27, "gpus": 4}]
    with pytest.warns(InputWarning, match="fit as well with other algorithms and nic_share = 0.[45]"):
        found = calibrate("cluster.toml", "2.log", "fitted.toml", {"jobs": jobs})
    assert found["keys"]["nic_share"]["after"] == pytest.approx(0.76, rel=0.03)
    assert found["curves"][0]["departure"] == {"algorithm": "ring", "least_bytes": 2**25}
    assert {"tree_share", "nvlink_rate"} <= set(found["unfixed"])
    summary = falconsim.simulate(falconsim.load_scenario("fitted.toml")).summary
    assert summary["simulated_time_ps"] / 10**6 == pytest.approx(times_us[2**27], rel=0.03)


@pytest.mark.parametrize(("algorithm", "protocol"), [("ring", "simple"), ("tree", "simple"), ("ring", "ll")])
def test_the_algorithm_and_protocol_in_a_log_are_obeyed(workdir, algorithm, protocol):
    two_servers(f"NCCL_ALGO={algorithm} NCCL_PROTO={protocol}\n", algorithm=algorithm, protocol=protocol)
    found = calibrate("cluster.toml", "2.log")
    assert found["keys"]["nic_share"]["after"] == pytest.approx(0.76, rel=0.04)
    assert {row["algorithm"] for row in found["points"]} == {algorithm}
    assert not found["rival"]


def test_a_log_that_cannot_be_used_is_left_out(logs):
    Path("9.log").write_text(log({2**20: 100}, 9))
    with pytest.warns(InputWarning, match="ran on 9 servers.* the run is left out"):
        assert [curve["gpus"] for curve in calibrate("cluster.toml", ["9.log", "1.log"])["curves"]] == [2]


def test_an_all_to_all_too_large_to_simulate_is_estimated_or_left_out(logs, monkeypatch):
    monkeypatch.setattr(bench, "MAX_EXCHANGE_GPUS", 8)
    Path("5.log").write_text(log({2**26: 2200, 2**27: 4350}, 5, op="all-to-all"))
    with pytest.warns(InputWarning, match="too large to simulate; the run is left out"):
        assert len(calibrate("cluster.toml", ["5.log", "1.log"])["curves"]) == 1
    with pytest.warns(InputWarning, match="fitted by an estimate"):
        assert calibrate("cluster.toml", "5.log")["errors"]["fitted"]["after"] < 0.03


@pytest.mark.parametrize(
    ("gpu", "gpus_per_server", "hosts", "servers"),
    [("gb200", 72, 18, [72]), ("gb200", 72, 32, [64, 64]), ("gb200", 4, 2, [4, 4]), ("h100", 8, 2, [4, 4])],
)
def test_the_trays_of_a_rack_are_one_server(workdir, gpu, gpus_per_server, hosts, servers):
    topology = {"kind": "rail", "gpu": gpu, "servers": 2, "gpus_per_server": gpus_per_server}
    cluster = bench.Bench({"topology": topology}, Path())
    Path("rack.log").write_text(log({2**30: 3000}, hosts, 4))
    (point,) = points_of(0, read_nccl_tests(Path("rack.log"))[0], cluster.servers, 1)
    assert list(map(len, cluster.layout(point).islands)) == servers


def test_a_rack_is_fitted_as_one_nvlink_domain(workdir):
    Path("rack.toml").write_text('[topology]\nkind = "rail"\ngpu = "gb200"\nservers = 1\ngpus_per_server = 72\n')
    times_us = {size: 500 + size * (2 - 2 / 72) / 850_000 for size in (2**30, 2**31, 2**32)}
    Path("rack.log").write_text("NCCL_ALGO=NVLS\n" + log(times_us, 18, 4))
    found = calibrate("rack.toml", "rack.log")
    assert "nic_share" not in found["keys"]
    assert found["errors"]["fitted"]["after"] < 0.03


def test_another_algorithm_does_not_excuse_an_nvlink_above_its_data_sheet(workdir):
    Path("one.toml").write_text('[topology]\nkind = "rail"\ngpu = "h100"\nservers = 1\n')
    Path("1.log").write_text(log({size: 40 + size * 1.75 / 470_000 for size in (2**26, 2**27)}, 1, 8))
    assert {row["algorithm"] for row in calibrate("one.toml", "1.log")["points"]} == {"nvls"}


def test_large_sizes_are_drafted_or_projected(logs, monkeypatch):
    monkeypatch.setattr(bench, "PASS_PACKETS", 6 * 512)
    monkeypatch.setattr(bench, "DRAFT_REACH", 16)
    rows = calibrate("cluster.toml", "1.log")["points"]
    assert [row["basis"] for row in rows] == ["simulated", *["draft"] * 4, "projected"]
    for row in rows:
        assert row["before_ps"] / 10**6 == pytest.approx(time_us("cluster.toml", row["size_bytes"], 1), rel=0.1)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"overrides": {"topology.servers": 2}}, "3.log:11: ran on 3 servers, but the scenario has 2"),
        ({"overrides": {"topology.gpus_per_server": 1}}, "raise `gpus_per_server`"),
        ({"min_size_bytes": 2**30}, "has no size of 1 GiB or more"),
        ({"output": "3.log"}, "is also an input"),
    ],
)
def test_refusals(workdir, keys, message):
    Path("cluster.toml").write_text(SCENARIO)
    Path("3.log").write_text(log({2**20: 100}, 3))
    with pytest.raises(InputError, match=message):
        calibrate("cluster.toml", ["3.log"], **keys)


def test_a_scenario_written_to_another_folder_still_finds_its_files(workdir):
    Path("hop.py").write_text("def on_arrival(packet, state, parameters):\n    packet.choice = 0\n")
    job = {"kind": "collective", "size": 1, "algorithm": "examples/two_level.py"}
    tables = {"topology": {"kind": "rail", "servers": 2}, "network": {"routing": "hop.py"}, "jobs": [job]}
    written = tomllib.loads(to_toml(tables, falconsim.make_scenario(tables), Path(), Path("out")).decode())
    assert written["network"]["routing"] == "../hop.py"
    assert Path("out", written["jobs"][0]["algorithm"]).resolve() == Path(job["algorithm"]).resolve()
