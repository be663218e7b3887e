"""The variables that limit NCCL's choices in a run of nccl-tests."""

import re
from collections.abc import Mapping
from typing import NamedTuple

_VARIABLE = r"\b(NCCL_(?:ALGO|PROTO|NVLS_ENABLE|MNNVL_ENABLE))"
ASSIGNED = re.compile(rf"""{_VARIABLE}=["']?([\w^,:;]*)""")
"""As a command line or a list of the environment has it."""
REPORTED = re.compile(rf"{_VARIABLE} set by environment to ([\w^,:;]+)")
"""As NCCL's debug output has it."""

_ALGORITHMS = {
    "ring": "ring",
    "tree": "tree",
    "nvls": "nvls",
    "nvlstree": "nvls-tree",
    "pat": "pat",
    "collnet": "sharp",
    "collnetdirect": "sharp",
    "collnetchain": "sharp",
}
_PROTOCOLS = {"ll": "ll", "ll128": "ll128", "simple": "simple"}


class Limits(NamedTuple):
    """What a run's environment allowed. None stands for NCCL's default."""

    algorithms: tuple[str, ...] | None = None
    protocols: tuple[str, ...] | None = None
    nvlink_between_hosts: bool = True


def limits_of(environment: Mapping[str, str], op: str) -> Limits:
    """Return the limits on one operation. A name that NCCL does not know raises a ValueError."""
    algorithms = _allowed(environment, "NCCL_ALGO", op, _ALGORITHMS)
    if environment.get("NCCL_NVLS_ENABLE") == "0":
        names = algorithms or sorted(set(_ALGORITHMS.values()))
        algorithms = tuple(name for name in names if not name.startswith("nvls"))
    protocols = _allowed(environment, "NCCL_PROTO", op, _PROTOCOLS)
    return Limits(algorithms, protocols, environment.get("NCCL_MNNVL_ENABLE") != "0")


def _allowed(
    environment: Mapping[str, str], variable: str, op: str, known: Mapping[str, str]
) -> tuple[str, ...] | None:
    """Read lists such as `Ring,Tree`, `^NVLS` and `ring;allreduce:tree`. The last one for the operation counts."""
    allowed = None
    for entry in environment.get(variable, "").lower().split(";"):
        function, _, listed = entry.strip().rpartition(":")
        if not listed or function not in ("", op.replace("-", "")):
            continue
        words = re.findall(r"\w+", listed.replace("_", ""))
        if unknown := [word for word in words if word not in known]:
            raise ValueError(f"{variable} names {unknown[0]}, which is not simulated")
        named = {known[word] for word in words}
        if listed.startswith("^"):
            named = set(known.values()) - named
        allowed = tuple(sorted(named))
    return allowed
