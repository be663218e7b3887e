"""From HPCC's config to a scenario's settings. What has no counterpart is refused by name."""

from copy import deepcopy
from typing import Any

import networkx as nx

from falconsim.errors import InputError, warn
from falconsim.formats.hpcc_config import HpccConfig
from falconsim.scenario.load import make_scenario
from falconsim.scenario.scenario import Scenario
from falconsim.scenario.simai_config import AS_IN_NS3
from falconsim.topologies.graph import Kind
from falconsim.units import GBPS, MAX_PS, SECOND, US, show_rate

_ALGORITHMS = {1: "dcqcn", 3: "hpcc", 7: "timely", 8: "dctcp"}
_PINT = 10
_DCQCN_TIMERS = ("ALPHA_RESUME_INTERVAL", "RATE_DECREASE_INTERVAL", "RP_TIMER")
_STAMPED_RATES_BPS = {gbps * GBPS for gbps in (25, 50, 100, 200, 400)}

# For each key of a scenario, the config's key and the unit of its value.
_SHARED = {
    "payload": ("PACKET_PAYLOAD_SIZE", ""),
    "buffer": ("BUFFER_SIZE", "MiB"),
    "pfc": ("ENABLE_PFC", ""),
    "pacing": ("RATE_BOUND", ""),
    "loss_rate": ("ERROR_RATE_PER_LINK", ""),
}
_OWN = {
    "dcqcn": {
        "dcqcn.gain": ("EWMA_GAIN", ""),
        "dcqcn.alpha_period": ("ALPHA_RESUME_INTERVAL", "us"),
        "dcqcn.decrease_period": ("RATE_DECREASE_INTERVAL", "us"),
        "dcqcn.increase_period": ("RP_TIMER", "us"),
        "dcqcn.recovery_steps": ("FAST_RECOVERY_TIMES", ""),
        "dcqcn.additive_increase": ("RATE_AI", "bps"),
        "dcqcn.hyper_increase": ("RATE_HAI", "bps"),
        "dcqcn.min_rate": ("MIN_RATE", "bps"),
        "dcqcn.clamp_target": ("CLAMP_TARGET_RATE", ""),
    },
    "hpcc": {
        "stamp_rounding": ("INT_MULTI", ""),
        "hpcc.target_load": ("U_TARGET", ""),
        "hpcc.additive_rounds": ("MI_THRESH", ""),
        "hpcc.additive_increase": ("RATE_AI", "bps"),
        "hpcc.min_rate": ("MIN_RATE", "bps"),
        "hpcc.fast_react": ("FAST_REACT", ""),
        "hpcc.per_hop": ("MULTI_RATE", ""),
        "hpcc.sample_feedback": ("SAMPLE_FEEDBACK", ""),
    },
    "timely": {
        "timely.additive_increase": ("RATE_AI", "bps"),
        "timely.hyper_increase": ("RATE_HAI", "bps"),
        "timely.min_rate": ("MIN_RATE", "bps"),
    },
    "dctcp": {
        "dctcp.gain": ("EWMA_GAIN", ""),
        "dctcp.additive_increase": ("DCTCP_RATE_AI", "bps"),
        "dctcp.min_rate": ("MIN_RATE", "bps"),
    },
    "none": {},
}


def scenario_of(config: HpccConfig, graph: nx.MultiGraph, queues: bool) -> Scenario:
    """It has no jobs, since a flow file says more than a job can. Pauses are recorded, and queues if asked."""
    algorithm = _ALGORITHMS.get(config["CC_MODE"], "none")
    _warn_of_surprises(config, graph, algorithm)
    levels = _ecn_levels(config, graph) if config["ENABLE_QCN"] else False
    stop_ps = int(config["SIMULATOR_STOP_TIME"] * SECOND)
    tables = {
        "seed": config["RANDOM_SEED"],
        "topology": {"kind": "hpcc", "path": str(config["TOPOLOGY_FILE"])},
        "stop_time": f"{min(stop_ps, MAX_PS)}ps",
        "telemetry": {"ports": "all", "interval": 0, "queues": queues},
        "network": {
            **deepcopy(AS_IN_NS3),
            "congestion_control": algorithm,
            "hash_seed": 0,
            "window": ("variable" if config["VAR_WIN"] else "fixed") if config["HAS_WIN"] else "none",
            "base_rtt": "network" if config["GLOBAL_T"] else "path",
            "acks_pausable": not config["ACK_HIGH_PRIO"],
            "ecn": algorithm in ("dcqcn", "dctcp") and levels,
            "link_events": _link_events(config, graph),
        },
    }
    values = {
        f"network.{key}": f"{int(config[name])}{unit}" if unit else config[name]
        for key, (name, unit) in (_SHARED | _OWN[algorithm]).items()
        if config[name] is not None and (name not in _DCQCN_TIMERS or config[name] >= 1)
    }
    try:
        return make_scenario(tables, overrides=values)
    except InputError as error:
        raise in_config_terms(config, error) from None


def in_config_terms(config: HpccConfig, error: InputError) -> InputError:
    key, _, problem = str(error).removeprefix("network.").partition(": ")
    known = _SHARED | _OWN[_ALGORITHMS.get(config["CC_MODE"], "none")]
    return config.error(known[key][0], problem) if key in known else error


def unsupported(config: HpccConfig) -> list[str]:
    """A message for each value that cannot be honoured."""
    algorithm = _ALGORITHMS.get(config["CC_MODE"], "none")
    acks_all = 1 <= config["L2_ACK_INTERVAL"] <= max(config["PACKET_PAYLOAD_SIZE"], 1)
    refusals = [
        ("CC_MODE", config["CC_MODE"] == _PINT, "HPCC-PINT is not supported; use 1, 3, 7 or 8"),
        ("LB_MODE", config["LB_MODE"], "DRILL, CONGA, LetFlow and ConWeave are not supported; set it to 0 for ECMP"),
        ("ENABLE_IRN", config["ENABLE_IRN"], "IRN is not supported; set it to 0"),
        ("L2_BACK_TO_ZERO", config["L2_BACK_TO_ZERO"], "going back to a chunk's start is not supported; set it to 0"),
        ("L2_ACK_INTERVAL", not acks_all, "withholding acknowledgements is not supported; set it to 1"),
        ("PAUSE_TIME", config["PAUSE_TIME"] < 1, "pauses of no length are not supported; set it to 5"),
        ("HAS_WIN", algorithm == "hpcc" and not config["HAS_WIN"], "HPCC divides by its window; set it to 1"),
        ("INT_MULTI", algorithm == "hpcc" and not config["INT_MULTI"], "must be 1 or more"),
    ]
    if algorithm == "dcqcn" and config["ENABLE_QCN"]:  # Without marks, no timer ever starts.
        refusals += [(key, config[key] < 1, "is cut to whole us, so must be 1 or more") for key in _DCQCN_TIMERS]
    return [config.about(key, why) for key, refused, why in refusals if refused]


def _warn_of_surprises(config: HpccConfig, graph: nx.MultiGraph, algorithm: str) -> None:
    if algorithm == "none":
        warn(config.about("CC_MODE", f"{config['CC_MODE']} is none of 1, 3, 7 and 8, so flows stay at line rate"))
    if algorithm in ("dcqcn", "dctcp") and config["ENABLE_QCN"] and "EWMA_GAIN" not in config.values:
        warn(config.about("EWMA_GAIN", "is 0, as in HPCC's program, so alpha stays 1"))
    if algorithm == "hpcc" and (odd := _switch_rates(graph) - _STAMPED_RATES_BPS):
        warn(config.about("CC_MODE", f"HPCC's program misreads ports of {show_rate(min(odd))}, so its results differ"))
    if graph.number_of_edges() > len(set(graph.edges())):
        warn(f"{config['TOPOLOGY_FILE']}: parallel links all carry traffic; HPCC's program uses only the last")


def _switch_rates(graph: nx.MultiGraph) -> set[int]:
    switches = [node for node, kind in graph.nodes(data="kind") if kind == Kind.SWITCH]
    return {rate_bps for _, _, rate_bps in graph.edges(switches, data="rate_bps")}


def _ecn_levels(config: HpccConfig, graph: nx.MultiGraph) -> list[dict[str, Any]]:
    levels = []
    for rate_bps in sorted(_switch_rates(graph)):
        for key in "KMIN_MAP", "KMAX_MAP", "PMAX_MAP":
            if rate_bps not in config[key]:
                raise config.error(key, f"has no entry for ports of {show_rate(rate_bps)}; add one for {rate_bps}")
        kmin, kmax, pmax = (config[key][rate_bps] for key in ("KMIN_MAP", "KMAX_MAP", "PMAX_MAP"))
        levels.append({"rate": f"{rate_bps}bps", "kmin": 1000 * min(kmin, kmax), "kmax": 1000 * kmax, "pmax": pmax})
    return levels


def _link_events(config: HpccConfig, graph: nx.MultiGraph) -> list[dict[str, Any]]:
    after_us, *ends = config["LINK_DOWN"]
    if not after_us:
        return []
    if not graph.has_edge(*ends):
        raise config.error("LINK_DOWN", f"no link joins nodes {ends[0]} and {ends[1]}")
    names = [graph.nodes[node]["name"] for node in ends]
    return [{"at": f"{int(config['FLOWGEN_START_TIME'] * SECOND) + after_us * US}ps", "link": names, "state": "down"}]
