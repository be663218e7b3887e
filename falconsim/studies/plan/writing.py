"""A plan as a scenario: the user's own tables, with the plan's keys in the first job."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from falconsim.scenario.models import ChangedConfig
from falconsim.scenario.scenario import Scenario

Tables = Mapping[str, Any]


def with_plan(tables: Tables, keys: Mapping[str, Any]) -> dict[str, Any]:
    first, *others = tables["jobs"]
    job = {key: value for key, value in {**first, **keys}.items() if value is not None}
    return {key: value for key, value in tables.items() if key != "sweep"} | {"jobs": [job, *others]}


def to_toml(tables: Tables, scenario: Scenario, old_folder: Path, new_folder: Path) -> bytes:
    """`scenario` is what `tables` give in `old_folder`, and shows which values are paths."""
    import tomli_w

    def moved(table: Tables, keys: list[str]) -> dict[str, Any]:
        paths = {key: old_folder.resolve() / table[key] for key in keys if not str(table.get(key, "~")).startswith("~")}
        return {**table, **{key: os.path.relpath(path, new_folder.resolve()) for key, path in paths.items()}}

    def paths_of(section: object) -> list[str]:
        return [key for key, value in vars(section).items() if isinstance(value, Path)]

    written = dict(tables)
    written["topology"] = moved(tables["topology"], paths_of(scenario.topology))
    written["jobs"] = [moved(table, paths_of(job)) for table, job in zip(tables["jobs"], scenario.jobs, strict=True)]
    for table, job in zip(written["jobs"], scenario.jobs, strict=True):
        if isinstance(getattr(job, "model", None), ChangedConfig):
            table["model"] = moved(table["model"], ["name"])
    if "network" in tables:
        written["network"] = moved(tables["network"], ["simai_config", *paths_of(scenario.network)])
    return tomli_w.dumps(written).encode()
