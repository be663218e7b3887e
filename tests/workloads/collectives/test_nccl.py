from collections import Counter

import pytest
from inputs import operations
from training import collective_job, message_sizes, rail, total_bytes

from falconsim.errors import InputError
from falconsim.units import MIB, US


def pattern_of(topology, **keys):
    [(_, pattern)] = operations(collective_job(topology, **keys))
    return pattern


@pytest.mark.parametrize(("servers", "gpus"), [(2, 8), (3, 8), (4, 2), (5, 3), (4, 1)])
def test_rings_cross_once_a_server_on_rails_and_load_every_nic_alike(servers, gpus):
    streams = pattern_of(rail(servers, gpus), size="1GiB", algorithm="ring").streams
    remote = streams[streams["src"] // gpus != streams["dst"] // gpus]
    assert (remote["src"] % gpus == remote["dst"] % gpus).all()
    for end in ("src", "dst"):
        assert Counter(remote[end].tolist()) == dict.fromkeys(range(servers * gpus), 2 if gpus == 8 else 4)


def test_an_uneven_group_gets_whole_rings():
    streams = pattern_of(rail(3), size="1GiB", algorithm="ring", group=[9, 0, 1, 2, 17, 12, 20]).streams
    for channel in range(4):
        own = streams[streams["channel"] == channel]
        assert sorted(own["src"]) == sorted(own["dst"]) == list(range(7))


def test_simple_slices_are_one_mib_with_two_in_flight():
    pattern = pattern_of(rail(4, 1), size="1GiB", algorithm="ring", protocol="simple")
    assert {size for sizes in message_sizes(pattern) for size in sizes} == {MIB}
    assert set(pattern.needs["lag"]) == {2}
    assert set(pattern.streams["delay_ps"]) == {14 * US}


@pytest.mark.parametrize(
    ("topology", "op", "size", "algorithm", "protocol"),
    [
        (rail(1), "all-reduce", "1KiB", "ring", "ll"),
        (rail(1, gpu="a100"), "all-reduce", "16MiB", "ring", "ll128"),
        (rail(1, gpu="a100"), "all-reduce", "1GiB", "ring", "simple"),
        (rail(1), "all-reduce", "1GiB", "nvls", "simple"),
        (rail(16), "all-reduce", "1KiB", "tree", "ll"),
        (rail(16), "all-reduce", "8GiB", "ring", "simple"),
        (rail(2, gpu="a100", link_rate="200Gbps"), "all-reduce", "4GiB", "tree", "simple"),
        (rail(16), "all-gather", "1KiB", "ring", "ll"),
        (rail(16, 1), "all-gather", "1MiB", "pat", "simple"),
        (rail(16, 1), "reduce-scatter", "1KiB", "pat", "simple"),
        (rail(16, 1), "all-gather", "1GiB", "ring", "simple"),
        (rail(4, gpu={"network_ll128": True}), "all-reduce", "8MiB", "tree", "ll128"),
        (rail(1, 72, gpu="gb200"), "all-reduce", "1GiB", "nvls", "simple"),
        (rail(3, 72, gpu="gb200"), "all-reduce", "1GiB", "nvls-tree", "simple"),
        (rail(2), "all-to-all", "1GiB", "direct", "simple"),
    ],
)
def test_auto_chooses(topology, op, size, algorithm, protocol):
    facts = collective_job(topology, op=op, size=size).facts
    assert (facts["algorithm"], facts["protocol"]) == (algorithm, protocol)


@pytest.mark.parametrize("protocol", ["ll", "ll128", "simple", "none"])
@pytest.mark.parametrize("algorithm", ["ring", "tree", "halving-doubling"])
def test_flags_are_not_counted_as_bytes(algorithm, protocol):
    assert total_bytes(pattern_of(rail(2, 4), size=10**7 + 1, algorithm=algorithm, protocol=protocol)) == 14 * (
        10**7 + 1
    )


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"op": "all-gather", "algorithm": "tree"}, "has no all-gather"),
        ({"group": [0, 8]}, "names GPU 8"),
        ({"group": [1, 1]}, "twice"),
        ({"group": [0, 1], "gpus": 2}, "leave out"),
        ({"gpus": 9}, "needs 9 GPUs"),
        ({"size": "1000TiB"}, "above the limit"),
    ],
)
def test_refusals(keys, message):
    with pytest.raises(InputError, match=message):
        collective_job(rail(1), **{"size": 1, **keys})
