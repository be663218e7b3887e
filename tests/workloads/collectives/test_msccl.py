import pytest
from inputs import samples
from msccl_files import OPS, ring_xml, step
from training import collective_job, rail, summary, training_job

from falconsim.errors import InputError, InputWarning
from falconsim.workloads.collectives.registry import find_algorithm

RING = ring_xml(3)


@pytest.fixture
def xml(tmp_path):
    def write(text):
        (tmp_path / "ring.xml").write_text(text)
        return str(tmp_path / "ring.xml")

    return write


@pytest.mark.parametrize("coll", OPS)
def test_a_ring_takes_the_time_of_the_built_in_one(xml, coll):
    job = {"kind": "collective", "op": OPS[coll], "size": 4_000_003, "protocol": "none"}
    own = summary(rail(4, 1), job | {"algorithm": xml(ring_xml(4, coll))})
    built_in = summary(rail(4, 1), job | {"algorithm": "ring", "channels": 1})
    assert own["jobs"][0]["algorithm"] == "ring.xml"
    assert own["bytes_delivered"] == built_in["bytes_delivered"]
    assert own["simulated_time_ps"] == pytest.approx(built_in["simulated_time_ps"], rel=1e-3)


def test_a_large_buffer_goes_round_in_loops_of_the_files_protocol(xml):
    result = summary(
        rail(3, 1), {"kind": "collective", "size": 3 * 5 * 2**15, "algorithm": xml(ring_xml(3, proto="LL"))}
    )
    assert (result["jobs"][0]["protocol"], result["messages"]) == ("ll", 3 * 4 * 5)
    # A thread block ends one loop before it begins the next, so all 20 steps of 2.7 us and two links are in series.
    assert result["simulated_time_ps"] > 20 * 4.7e6


@pytest.mark.parametrize("coll", OPS)
def test_a_custom_program_is_checked_against_the_jobs_operation(xml, coll):
    path = xml(ring_xml(3, coll).replace(f'coll="{coll}"', 'coll="custom"'))
    assert collective_job(rail(1, 3), op=OPS[coll], size=300, algorithm=path).facts["algorithm"] == "ring.xml"
    with pytest.raises(InputError, match=r"does not compute the job's all-to-all: .*ring.xml"):
        collective_job(rail(1, 3), op="all-to-all", size=300, algorithm=path)


def broadcast_xml(blocks, steps):
    """GPU 0 sends to GPU 1 from so many thread blocks, each with so many steps."""
    lines = [f'<algo proto="Simple" nchunksperloop="{blocks * steps}" ngpus="2" coll="broadcast" inplace="1">']
    for gpu, (kind, peers) in enumerate([("s", 'send="1" recv="-1"'), ("r", 'send="-1" recv="0"')]):
        lines.append(f'<gpu id="{gpu}">')
        for block in range(blocks):
            lines.append(f'<tb id="{block}" {peers} chan="{block}">')
            lines += [step(number, kind, ("i", block * steps + number)) for number in range(steps)]
            lines.append("</tb>")
        lines.append("</gpu>")
    return "\n".join([*lines, "</algo>"])


@pytest.mark.parametrize(("blocks", "steps", "most"), [(1, 1, 38.7), (1, 16, 38.7), (4, 2, 4 * 38.7), (16, 1, 375)])
def test_a_thread_block_sends_at_its_own_rate(xml, blocks, steps, most):
    job = {"kind": "collective", "op": "broadcast", "size": "64MiB", "algorithm": xml(broadcast_xml(blocks, steps))}
    assert 0.7 * most < summary(rail(1, 2), job)["jobs"][0]["algbw_GBps"] < most


def test_other_sizes_are_left_to_auto(xml):
    path = xml(ring_xml(3, sizes='minBytes="100" maxBytes="200"'))
    assert collective_job(rail(1, 3), size=200, algorithm=path).facts["algorithm"] == "ring.xml"
    with pytest.warns(InputWarning, match="100 to 200 bytes"):
        assert collective_job(rail(1, 3), size=201, algorithm=path).facts["algorithm"] == "ring"


def test_training_uses_it_for_the_groups_that_it_fits(xml):
    job = training_job(rail(2, 4), tp=4, algorithm=xml(ring_xml(4)))
    streams = {each.name: max(len(call.patterns.streams) for call in each.calls) for each in job.communicators}
    assert streams["tp"] == 4 * 6 > streams["dp"]
    with pytest.raises(InputError, match='ngpus="3", but the group has'):
        training_job(rail(2, 4), tp=4, algorithm=xml(RING))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("</tb>", "", r"ring.xml:10: is not valid XML: mismatched tag"),
        ('coll="allreduce"', 'coll="gather"', r":1: coll=\"gather\" is not supported"),
        ('coll="allreduce"', 'coll="allgather"', r":4: reads chunk 2 of buffer i, which is unset"),
        ('inplace="1"', 'inplace="0"', "is no all-reduce: output chunk 0 of GPU 0 ends as nothing"),
        ('ngpus="3"', 'ngpus="4"', "lists 3; add GPU 3"),
        ('<gpu id="1"', '<gpu id="0"', ":11: GPU 0 is listed twice"),
        (' cnt="1"', "", ":4: <step> has no `cnt`"),
        ('cnt="1"', 'cnt="one"', ':4: cnt="one" should be a whole number'),
        ('cnt="1"', 'cnt="2"', ":4: reaches chunk 3 of buffer i"),
        ('type="rrcs"', 'type="rcs"', "is no all-reduce"),
        ('type="rcs"', 'type="rrcs"', ":7: adds chunk 2 of GPU 0 a second time"),
        ('type="r"', 'type="nop"', "GPU 0 never receives this"),
        ('srcoff="2"', 'srcoff="1"', "which is another chunk"),
        ('send="1"', 'send="-1"', ":4: the step needs a peer"),
        ('depid="-1" deps="-1"', 'depid="5" deps="0"', ":4: waits for step 0 of thread block 5"),
        ('depid="-1" deps="-1"', 'depid="0" deps="1"', ":4: waits for ever for line 5"),
        ('depid="-1" deps="-1" hasdep="0"', 'depid="0" deps="0" hasdep="1"', "cycle: line 4 waits for line 4"),
        ("</tb>", f'</tb><tb id="1" send="-1" recv="-1" chan="0">{step(0, "cpy", "i0", "s0")}</tb>', "races with line"),
    ],
)
def test_a_mistake_is_named_with_its_line(xml, old, new, message):
    with pytest.raises(InputError, match=message):
        collective_job(rail(1, 3), size=3, algorithm=xml(RING.replace(old, new, 1)))


@pytest.mark.parametrize(
    ("keys", "message"), [({"gpus": 4}, 'ngpus="3", but the group has 4'), ({"op": "all-gather"}, "is for all-reduce")]
)
def test_a_file_for_another_job_is_refused(xml, keys, message):
    with pytest.raises(InputError, match=message):
        collective_job(rail(1), **{"size": 3, "gpus": 3, "algorithm": xml(RING), **keys})


@pytest.mark.parametrize("path", samples("samples/msccl/*.xml"))
def test_real_files_run(path):
    algorithm, gpus = find_algorithm(path), path.read_text().count("<gpu ")
    size, (op,) = max(algorithm.sizes.start, 2**15), algorithm.ops
    result = summary(rail(4), {"kind": "collective", "op": op, "size": size, "gpus": gpus, "algorithm": str(path)})
    assert result["jobs"][0]["algorithm"] == path.name
    assert result["bytes_delivered"] == (gpus - 1) * size * (2 if op == "all-reduce" else 1)
