"""Jobs that are too large are refused before their arrays are made."""

import tracemalloc
from contextlib import contextmanager

import numpy as np
import pytest
from inputs import jobs_of

import falconsim
from falconsim.errors import InputError

GPUS = np.arange(60_000)
SQUARE = np.broadcast_to(GPUS, (len(GPUS), len(GPUS)))


@contextmanager
def refused_in_little_memory(message):
    tracemalloc.start()
    try:
        with pytest.raises(InputError, match=message):
            yield
        assert tracemalloc.get_traced_memory()[1] < 50e6
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    "add",
    [
        lambda traffic: traffic.send(GPUS[:, None], GPUS + len(GPUS), 1000),
        lambda traffic: traffic.send(0, 1, SQUARE),
        lambda traffic: traffic.compute(SQUARE, 1),
        lambda traffic: traffic.compute([GPUS] * len(GPUS), 1),
        lambda traffic: traffic.compute(range(10**10), 1),
        lambda traffic: traffic.collective("all-reduce", SQUARE, 1),
        lambda traffic: traffic.compute(GPUS[:, None], 1, after=traffic.compute(GPUS, 1)),
        lambda traffic: traffic.join(np.broadcast_to(traffic.compute(GPUS, 1), SQUARE.shape)),
    ],
)
def test_traffic(add):
    with refused_in_little_memory("above the limit"):
        add(falconsim.Traffic())


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"experts": 65_536, "top_k": 4096, "top_groups": 128}, "comparisons"),
        ({"experts": 65_536, "mode": "low-latency"}, "queue pairs"),
        ({"channels": 64}, "queue pairs"),
        ({"tokens": 2**24}, "messages"),
    ],
)
def test_a_dispatch(keys, message):
    with refused_in_little_memory(f"{message}, above the limit"):
        jobs_of({"kind": "rail", "servers": 128}, {"kind": "dispatch", "tokens": 4096, "experts": 1024} | keys)
