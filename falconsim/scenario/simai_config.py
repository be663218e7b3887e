"""SimAI's configuration file, as defaults for `[network]`.

It is read with the scenario, so that a stored scenario holds the values and not the file's name.
"""

import math
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from falconsim.errors import InputError, warn
from falconsim.files import read_text
from falconsim.scenario.messages import describe
from falconsim.scenario.network import Network
from falconsim.units import MIB, parse_bytes, parse_rate, parse_time, suggest

Words = list[str]

AS_IN_NS3: dict[str, Any] = {
    "congestion_state": "per-operation",
    "ack_every": 1,
    "convergence": 0,
    "dcqcn": {"notice_gap": 0, "byte_counter": 0},
}
"""The keys of [network] under which a NIC acts as in HPCC's ns-3 program, which SimAI is built on."""

_ALGORITHMS = {"0": "none", "1": "dcqcn", "3": "hpcc", "7": "timely", "8": "dctcp"}
# Outputs, monitors, and settings that no packet of ours depends on.
_UNUSED_ENDINGS = ("_FILE", "MON_START", "MON_END", "_MON_INTERVAL")
_UNUSED = (
    *("SIMULATOR_STOP_TIME", "ENABLE_TRACE", "USE_DYNAMIC_PFC_THRESHOLD", "PAUSE_TIME", "DATA_RATE", "LINK_DELAY"),
    *("L2_CHUNK_SIZE", "INT_MULTI", "PINT_LOG_BASE", "PINT_PROB"),
    *("NIC_TOTAL_PAUSE_TIME", "TRACE_NODE"),
    "GLOBAL_T",  # SimAI reads it, then sets it to 1, which is our default.
)


def _one(words: Words) -> str:
    if len(words) != 1:
        raise ValueError("should have one value")
    return words[0]


def _flag(words: Words) -> bool:
    if _one(words) not in ("0", "1"):
        raise ValueError("should be 0 or 1")
    return words == ["1"]


def _number(words: Words) -> float:
    try:
        return float(_one(words))
    except ValueError:
        raise ValueError("should be one number") from None


def _count(words: Words) -> int:
    if not _number(words).is_integer():
        raise ValueError("should be a whole number")
    return int(_number(words))


def _microseconds(words: Words) -> str:
    return f"{parse_time(_one(words) + 'us')}ps"


def _rate(words: Words) -> str:
    text = "".join(words)
    return f"{parse_rate(text + 'bps' if text[-1:].isdigit() else text)}bps"


def _algorithm(words: Words) -> str:
    if _one(words) not in _ALGORITHMS:
        raise ValueError(f"should be one of {', '.join(f'{mode} ({name})' for mode, name in _ALGORITHMS.items())}")
    return _ALGORITHMS[words[0]]


def _off(words: Words) -> None:
    if _number(words[:1]):
        raise ValueError("is not supported here; set it to 0")


def _by_rate(words: Words) -> dict[str, str]:
    if len(words) != 2 * _count(words[:1]) + 1:
        raise ValueError("should have a count, then that many pairs of a rate and a value")
    return {_rate([rate]): value for rate, value in zip(words[1::2], words[2::2], strict=True)}


# The file's key: the key of [network] that it sets, or None if it is combined with others; and how to read it.
_SETTINGS: dict[str, tuple[str | None, Callable[[Words], Any]]] = {
    "PACKET_PAYLOAD_SIZE": ("payload", _count),
    "BUFFER_SIZE": ("buffer", lambda words: parse_bytes(_one(words) + "MiB")),
    "CC_MODE": ("congestion_control", _algorithm),
    "ERROR_RATE_PER_LINK": ("loss_rate", _number),
    "RATE_BOUND": ("pacing", _flag),
    "ACK_HIGH_PRIO": ("acks_pausable", lambda words: not _flag(words)),
    **dict.fromkeys(("ENABLE_QCN", "HAS_WIN", "VAR_WIN"), (None, _flag)),
    **dict.fromkeys(("KMIN_MAP", "KMAX_MAP", "PMAX_MAP"), (None, _by_rate)),
    **dict.fromkeys(("LINK_DOWN", "L2_BACK_TO_ZERO"), (None, _off)),
    **dict.fromkeys(("L2_ACK_INTERVAL", "FAST_RECOVERY_TIMES", "MI_THRESH"), (None, _count)),
    **dict.fromkeys(("EWMA_GAIN", "U_TARGET"), (None, _number)),
    **dict.fromkeys(("ALPHA_RESUME_INTERVAL", "RATE_DECREASE_INTERVAL", "RP_TIMER"), (None, _microseconds)),
    **dict.fromkeys(("RATE_AI", "RATE_HAI", "MIN_RATE", "DCTCP_RATE_AI"), (None, _rate)),
    **dict.fromkeys(("CLAMP_TARGET_RATE", "FAST_REACT", "MULTI_RATE", "SAMPLE_FEEDBACK"), (None, _flag)),
}
_STEPS = {"RATE_AI": "additive_increase", "RATE_HAI": "hyper_increase", "MIN_RATE": "min_rate"}
_PARAMETERS = {
    "dcqcn": {
        "EWMA_GAIN": "gain",
        "ALPHA_RESUME_INTERVAL": "alpha_period",
        "RATE_DECREASE_INTERVAL": "decrease_period",
        "RP_TIMER": "increase_period",
        "FAST_RECOVERY_TIMES": "recovery_steps",
        "CLAMP_TARGET_RATE": "clamp_target",
        **_STEPS,
    },
    "hpcc": {
        "U_TARGET": "target_load",
        "MI_THRESH": "additive_rounds",
        "FAST_REACT": "fast_react",
        "MULTI_RATE": "per_hop",
        "SAMPLE_FEEDBACK": "sample_feedback",
        "RATE_AI": "additive_increase",
        "MIN_RATE": "min_rate",
    },
    "timely": _STEPS,
    "dctcp": {"EWMA_GAIN": "gain", "DCTCP_RATE_AI": "additive_increase", "MIN_RATE": "min_rate"},
    "none": {},
}


def with_defaults(table: Mapping[str, Any], path: Path) -> dict[str, Any]:
    """The `[network]` table, with the file's value for each key that it leaves out."""
    defaults = _translate(_read_settings(path), path)
    try:
        Network.model_validate(defaults)
    except ValidationError as error:
        raise InputError(f"{path}: {describe(error, defaults)}") from None
    both = [key for key in table if isinstance(table[key], Mapping) and isinstance(defaults.get(key), Mapping)]
    return defaults | dict(table) | {key: defaults[key] | dict(table[key]) for key in both}


def _read_settings(path: Path) -> dict[str, Any]:
    settings = {}
    for number, line in enumerate(read_text(path, MIB).split("\n"), 1):
        name, *words = line.partition("#")[0].partition("{")[0].replace("=", " ").split() or [""]
        key = name.upper()
        if key in _SETTINGS:
            try:
                settings[key] = _SETTINGS[key][1](words)
            except ValueError as error:
                raise InputError(f"{path}:{number}: {key}: {error}") from None
        elif key and key not in _UNUSED and not key.endswith(_UNUSED_ENDINGS):
            warn(f"{path}:{number}: skipping the unknown key {name[:40]!r}; {suggest(name, _SETTINGS)}")
    if not settings:
        raise InputError(f"{path}: sets nothing; it should have lines such as `PACKET_PAYLOAD_SIZE 9000`")
    return settings


def _translate(settings: Mapping[str, Any], path: Path) -> dict[str, Any]:
    table = AS_IN_NS3 | {key: settings[name] for name, (key, _) in _SETTINGS.items() if key and name in settings}
    if settings.keys() & {"HAS_WIN", "VAR_WIN"}:
        table["window"] = ("variable" if settings.get("VAR_WIN") else "fixed") if settings.get("HAS_WIN", 1) else "none"
    if settings.get("L2_ACK_INTERVAL", 0) > table.get("payload", math.inf) > 0:
        table["ack_every"] = -(-settings["L2_ACK_INTERVAL"] // table["payload"])
    if not settings.get("ENABLE_QCN", True):
        table["ecn"] = False
    elif settings.keys() & {"KMIN_MAP", "KMAX_MAP", "PMAX_MAP"}:
        table["ecn"] = _ecn_levels(settings, path)
    algorithm = table.get("congestion_control", "dcqcn")
    if parameters := {key: settings[name] for name, key in _PARAMETERS[algorithm].items() if name in settings}:
        table[algorithm] = table.get(algorithm, {}) | parameters
    return table


def _ecn_levels(settings: Mapping[str, Any], path: Path) -> list[dict[str, str]]:
    kmin, kmax, pmax = (settings.get(f"{level}_MAP", {}) for level in ("KMIN", "KMAX", "PMAX"))
    if not kmin.keys() == kmax.keys() == pmax.keys():
        raise InputError(f"{path}: KMIN_MAP, KMAX_MAP and PMAX_MAP should list the same rates")
    return [{"rate": rate, "kmin": f"{kmin[rate]}kB", "kmax": f"{kmax[rate]}kB", "pmax": pmax[rate]} for rate in kmin]
