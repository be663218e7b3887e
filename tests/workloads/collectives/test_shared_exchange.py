import numpy as np
import pytest
from training import message_sizes

from falconsim.workloads.collectives.layout import Layout
from falconsim.workloads.collectives.shared_exchange import SharedExchange

UNEVEN = Layout(((0, 1, 2), (3, 4, 5), (6, 7)), (0, 1, 2, 0, 1, 2, 0, 1), 1, 1, 1.0)


@pytest.mark.parametrize("channels", [1, 2])
@pytest.mark.parametrize("pxn", [False, True])
def test_each_member_gets_its_bytes_and_no_relay_sends_what_it_lacks(pxn, channels):
    pair_bytes = np.random.default_rng(1).integers(0, 3, (8, 8)) * np.random.default_rng(2).integers(10**6, size=(8, 8))
    np.fill_diagonal(pair_bytes, 0)
    pattern = SharedExchange(UNEVEN, UNEVEN.relays() if pxn else None, channels, 1000, 0, 0).pattern(0, pair_bytes)
    sizes, ends = message_sizes(pattern), pattern.streams[["src", "dst"]].tolist()
    brings = {upstream: ends[stream] for stream, upstream, _ in pattern.needs.tolist()}
    received = np.zeros(8, int)
    for stream, (_, dst) in enumerate(ends):
        received[dst] += 0 if stream in brings else sum(sizes[stream])
    assert (received == pair_bytes.sum(axis=0)).all() and bool(brings) == pxn
    for link in set(brings.values()):
        sent = np.sum([sizes[stream] for stream, pair in enumerate(ends) if pair == link], axis=0)
        brought = np.sum([sizes[stream] for stream, pair in brings.items() if pair == link], axis=0)
        assert sent[0] == pair_bytes[link] and sent[1:].sum() == brought.sum()
        assert sent[1:] == pytest.approx(brought, abs=2 * len(brought))
