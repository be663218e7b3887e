"""Flows and textbook rings give the digests that release b23fd3b gave, with every kind of network.

The keys are set as for HPCC's ns-3, which that release followed. No two jobs send between the same GPUs,
and none draws random numbers on a route that a failure changes.
"""

import json
from pathlib import Path

import pytest

import falconsim
from falconsim.scenario.simai_config import AS_IN_NS3

RECORDED = [json.loads(line) for line in Path(__file__).with_name("released_digests.jsonl").read_text().splitlines()]
NS3_ECN = [{"rate": f"{gbps}Gbps", "kmin": 4000 * gbps, "kmax": 16_000 * gbps} for gbps in (25, 40, 100)]


@pytest.mark.filterwarnings("ignore::falconsim.errors.InputWarning")
@pytest.mark.parametrize("number", range(len(RECORDED)))
def test_the_digest_is_as_released(number):
    recorded = RECORDED[number]
    network = AS_IN_NS3 | recorded["scenario"]["network"]
    if network["congestion_control"] not in ("dctcp", "nscc"):
        network.setdefault("ecn", NS3_ECN)
    scenario = falconsim.make_scenario(recorded["scenario"] | {"network": network})
    assert falconsim.simulate(scenario).summary["digest"] == recorded["digest"]
