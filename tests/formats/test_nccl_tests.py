import json

import pytest
from inputs import samples
from nccl_logs import log

from falconsim.errors import InputError, InputWarning
from falconsim.formats.nccl_tests import read_nccl_tests

TIMES_US = {1024: 20.5, 2**20: 100, 2**30: 16562}
TIMES_PS = {size: round(time_us * 10**6) for size, time_us in TIMES_US.items()}
LOG = log(TIMES_US)


def read(folder, text, name="run.log"):
    (folder / name).write_text(text)
    return read_nccl_tests(folder / name)


@pytest.mark.parametrize("old", [False, True])
@pytest.mark.parametrize(
    "op", ["all-reduce", "all-gather", "reduce-scatter", "all-to-all", "broadcast", "send-receive"]
)
def test_the_columns_tell_the_operation(tmp_path, op, old):
    (curve,) = read(tmp_path, log(TIMES_US, op=op, old=old))
    assert (curve.op, curve.hosts, curve.times_ps) == (op, (0, 0, 1, 1), TIMES_PS)


@pytest.mark.parametrize("prefix", ["[1,0]<stdout>:", " 0: ", "2025-03-01T10:00:00.5Z ", "node-1 | ", "[pod/a] 12 "])
def test_prefixes_are_passed_over(tmp_path, prefix):
    assert read(tmp_path, log(TIMES_US, prefix=prefix))[0].times_ps == TIMES_PS


@pytest.mark.parametrize("word", ["host1", "100.00", "float"])
def test_a_tag_of_mpirun_may_split_a_word(tmp_path, word):
    assert word in LOG
    (curve,) = read(tmp_path, LOG.replace(word, f"{word[:2]}[1,0]<stdout>:{word[2:]}", 1))
    assert (curve.hosts, curve.times_ps) == ((0, 0, 1, 1), TIMES_PS)


def test_a_file_may_hold_several_runs(tmp_path):
    curves = read(tmp_path, LOG + "some words\n" + log(TIMES_US, 3, 1, "all-gather"))
    assert [(curve.op, curve.hosts) for curve in curves] == [("all-reduce", (0, 0, 1, 1)), ("all-gather", (0, 1, 2))]


def test_the_faster_placement_counts(tmp_path):
    assert read(tmp_path, LOG.replace("100.00  10.49  15.73", "200.00  5.24  7.86", 1))[0].times_ps == TIMES_PS


def test_names_settle_what_the_columns_leave_open(tmp_path):
    text = log(TIMES_US, op="all-to-all").replace("  0  ", "  N/A  ")
    with pytest.raises(InputError, match="all-gather or all-to-all"):
        read(tmp_path, text)
    assert read(tmp_path, text, "alltoall_4.log")[0].op == "all-to-all"
    assert read(tmp_path, "$ mpirun build/all_gather_perf -b 8\n" + text)[0].op == "all-gather"


def test_a_row_that_debug_output_breaks_is_left_out(tmp_path):
    with pytest.warns(InputWarning, match="run.log:9"):
        (curve,) = read(tmp_path, LOG.replace("-1  20.50", "-1host0:77:77 [0] NCCL INFO Launch mode Parallel\n20.50"))
    assert list(curve.times_ps) == [2**20, 2**30]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("100.00", "1OO.00", "run.log:10: the time should be a number"),
        ("100.00", "10.00", "run.log:10: 1048576 bytes in 10.00 us is not 10.49 GB/s"),
        ("  1048576", "  1,048,576", "run.log:10: the size"),
        ("10.49  15.73  0  100.00  10.49  15.73  0", "", "run.log:10: expected"),
        ("262144  float", "262144  flaot", "run.log:10: expected a row"),
    ],
    ids=range(5),
)
def test_a_damaged_row_is_named_and_left_out(tmp_path, old, new, message):
    with pytest.warns(InputWarning, match=message):
        (curve,) = read(tmp_path, LOG.replace(old, new, 1))
    assert list(curve.times_ps) == [1024, 2**30]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("Rank  2", "Rnk", "run.log:9: no line above names the host of rank 2"),
        ("Rank  3 Group  0", "Rank  3 Group  1", "run.log:7: the run is split"),
        ("# Using", "# Collective test starting: scatter_perf", "run.log:3: scatter_perf is not simulated"),
        (LOG, "hello", "is it a log of nccl-tests"),
    ],
    ids=range(4),
)
def test_a_mistake_is_named_with_its_line(tmp_path, old, new, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, LOG.replace(old, new, 1))


@pytest.mark.parametrize(
    "bad",
    [
        "# Collective test starting: reduce_perf\n" + LOG,
        LOG.replace("Rank  3 Group  0", "Rank  3 Group  1"),
        log({}, 4),
        "NCCL_ALGO=Spiral\n" + LOG,
    ],
    ids=["reduce", "split", "crashed", "unknown algorithm"],
)
def test_a_run_that_cannot_be_used_is_left_out(tmp_path, bad):
    with pytest.warns(InputWarning, match="the run is left out"):
        curves = read(tmp_path, LOG + bad + log(TIMES_US, op="all-gather"))
    assert [(curve.op, len(curve.hosts)) for curve in curves] == [("all-reduce", 4), ("all-gather", 4)]


@pytest.mark.parametrize("titled", [True, False])
def test_the_columns_of_each_iteration_are_passed_over(tmp_path, titled):
    titles = "# size count type redop root" + " time algbw busbw #wrong i_min i_max i_p99 i_cv%" * 2 + " timestamp\n"
    row = "1048576 262144 float sum -1 200.0 5.24 7.86 0 190 210 210 1.4 100.0 10.49 15.73 0 98 105 105 1.4"
    heading = LOG[: LOG.index("#  size")] + (titles if titled else "")
    (curve,) = read(tmp_path, f"{heading}{row} 2025-03-01 10:00:00\n")
    assert (curve.op, curve.times_ps) == ("all-reduce", {2**20: 10**8})


def report(ranks):
    timing = {"time": 100.0, "alg_bw": 10.48576, "bus_bw": 15.72864, "nwrong": None}
    result = {"size": 2**20, "redop": "sum", "root": "    -1", "out_of_place": None, "in_place": timing}
    devices = [{"rank": rank, "group": 0, "hostname": f"host{rank // 2}"} for rank in ranks]
    config = {"nthreads": 1, "ngpus": 2, "devices": devices}
    return {"args": ["./all_reduce_perf"], "env": ["NCCL_ALGO=Tree"], "config": config, "results": [result]}


@pytest.mark.parametrize("ranks", [[0, 1, 2, 3], [0, 2]])
def test_a_json_report_lists_each_gpu_or_each_process(tmp_path, ranks):
    (curve,) = read(tmp_path, json.dumps(report(ranks), indent=1))
    assert (curve.op, curve.hosts, curve.times_ps) == ("all-reduce", (0, 0, 1, 1), {2**20: 10**8})
    assert curve.limits.algorithms == ("tree",)


@pytest.mark.parametrize("bad", ['{"config": {"devi', '{"config": 3}'])
def test_a_damaged_json_report_is_left_out(tmp_path, bad):
    with pytest.warns(InputWarning, match="run.log:2: .* the run is left out"):
        assert len(read(tmp_path, f"{json.dumps(report([0, 2]))}\n{bad}")) == 1


@pytest.mark.parametrize(
    ("line", "first", "second"),
    [
        ("$ mpirun -x NCCL_ALGO=Ring ./all_reduce_perf -b 8", ("ring",), None),
        ("export NCCL_ALGO='Tree,Ring'", ("ring", "tree"), ("ring", "tree")),
        ("host0:7:7 [0] NCCL INFO NCCL_ALGO set by environment to NVLSTree", ("nvls-tree",), None),
        ('NCCL_ALGO="ring;allreduce:tree;broadcast:ring"', ("tree",), None),
        ("NCCL_ALGO=^Tree,CollnetDirect NCCL_NVLS_ENABLE=0", ("pat", "ring"), None),
    ],
)
def test_the_environment_limits_the_algorithms(tmp_path, line, first, second):
    assert [curve.limits.algorithms for curve in read(tmp_path, f"{line}\n{LOG}{LOG}")] == [first, second]


@pytest.mark.parametrize("path", samples("samples/nccl-tests/*.log"))
def test_real_logs(path):
    (curve,) = read_nccl_tests(path)
    assert (curve.op, f"nccl_{len(curve.hosts)}") == ("all-reduce", path.stem)
    assert len(curve.times_ps) == path.read_text().count("float")
