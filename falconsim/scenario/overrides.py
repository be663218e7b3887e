"""`--set KEY=VALUE`: changes to a scenario's tables, made before they are validated."""

import reprlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from falconsim.errors import InputError
from falconsim.scenario.tables import parse_toml

Overrides = Mapping[str, object] | Sequence[str]
"""Values by dotted key, or "KEY=VALUE" texts."""

MAX_KEY_PARTS = 16


def apply_overrides(tables: Mapping[str, Any], overrides: Overrides) -> dict[str, Any]:
    """A changed copy of `tables`."""
    if isinstance(overrides, str):
        overrides = [overrides]
    changed = dict(tables)
    for key, value in overrides.items() if isinstance(overrides, Mapping) else map(parse_override, overrides):
        parts = [part.strip() for part in key.split(".")]
        if not all(parts) or len(parts) > MAX_KEY_PARTS:
            raise InputError(f"cannot set {reprlib.repr(key)}: write a dotted key, such as jobs.0.size")
        changed = _set(changed, parts, 0, value)
    return changed


def parse_override(text: str) -> tuple[str, object]:
    """The value is TOML if it reads as such, and otherwise bare text."""
    key, equals, value = text.partition("=")
    if not equals:
        raise InputError(f"cannot set {text!r}: write KEY=VALUE, such as jobs.0.size=64MiB")
    try:
        parsed = parse_toml(f"value = {value}")
    except (ValueError, RecursionError):
        return key, value.strip()
    is_toml = len(parsed) == 1 and not hasattr(parsed["value"], "isoformat")  # No key holds a date.
    return key, parsed["value"] if is_toml else value.strip()


def _set(holder: Any, parts: list[str], depth: int, value: object) -> Any:
    if depth == len(parts):
        return value
    part, key, above = parts[depth], ".".join(parts), ".".join(parts[:depth])
    is_number = part.isdecimal() and len(part) < 10
    if holder is None:
        holder = [] if is_number else {}
    if isinstance(holder, str | Path) and parts[depth - 1] in ("gpu", "model"):
        holder = {"name": holder}
    if isinstance(holder, Mapping):
        return {**holder, part: _set(holder.get(part), parts, depth + 1, value)}
    if not isinstance(holder, list | tuple):
        raise InputError(f"cannot set {key}: {above} is {holder!r}, not a table; set all of {above}")
    if not is_number or int(part) > len(holder):
        raise InputError(f"cannot set {key}: {above} is a list of {len(holder)}; number its items from {above}.0")
    index = int(part)
    item = holder[index] if index < len(holder) else None
    return [*holder[:index], _set(item, parts, depth + 1, value), *holder[index + 1 :]]
