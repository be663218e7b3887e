"""A CSV of training jobs: `arrival_s,model,gpus`, then `iterations` or `duration_s`, and optional columns."""

from pathlib import Path
from typing import NamedTuple

from falconsim.errors import InputError, warn
from falconsim.formats.columns import Row, read_table, refuse_repeats
from falconsim.formats.lines import Line, quote
from falconsim.scenario.base import MAX_GPUS
from falconsim.scenario.cluster import MAX_ARRIVALS, MAX_BATCH, MAX_SEQUENCE
from falconsim.scenario.models import MODELS, ChangedConfig, Model
from falconsim.units import MIB, SECOND, suggest

_UNITS = {"s": SECOND, "min": 60 * SECOND, "h": 3600 * SECOND}
_LIMITS = {"gpus": MAX_GPUS, "iterations": 10**10, "global_batch": MAX_BATCH, "sequence": MAX_SEQUENCE}
_COLUMNS = ("name", "model", *_LIMITS, *(f"{time}_{unit}" for time in ("arrival", "duration") for unit in _UNITS))
_MAX_PS = 10**10 * SECOND  # Arrivals may be Unix times.
_HEADER = "arrival_s,model,gpus,iterations"


class Request(NamedTuple):
    """0 stands for a value that is not given."""

    source: str
    """For messages: the file and line, or the key."""
    name: str
    at_ps: int
    model: Model | ChangedConfig | Path
    gpus: int
    iterations: int = 0
    duration_ps: int = 0
    global_batch: int = 0
    sequence: int = 0


def read_job_trace(path: Path) -> list[Request]:
    header, rows = read_table(path, 64 * MIB, ("model", "gpus"), _HEADER)
    _check_header(header)
    requests: list[Request] = []
    for row in rows:
        line, cells = row
        if len(requests) == MAX_ARRIVALS:
            raise line.error(f"is past the limit of {MAX_ARRIVALS:,} jobs; split the trace")
        counts = {column: _count(row, column) for column in _LIMITS if cells.get(column)}
        at_ps, duration_ps = _time_ps(row, "arrival"), _time_ps(row, "duration")
        if at_ps is None or "gpus" not in counts:
            raise line.error(f"has no {'arrival time' if at_ps is None else 'gpus'}; fill it in")
        if ("iterations" in counts) == bool(duration_ps):
            raise line.error("needs either iterations or a duration above 0; give one of them")
        name, model = cells.get("name") or f"job{len(requests)}", _model(line, cells["model"])
        requests.append(Request(f"{path}:{line.number}", name, at_ps, model, duration_ps=duration_ps or 0, **counts))
    if not requests:
        raise InputError(f"{path}: has no jobs; add a row for each")
    return requests


def _check_header(line: Line) -> None:
    for time, least in (("arrival", 1), ("duration", "iterations" not in line.fields)):
        if not least <= sum(f"{time}_{unit}" in line.fields for unit in _UNITS) <= 1:
            other = ", or `iterations`" if time == "duration" else ""
            raise line.error(f"needs one column named {time}_s, {time}_min or {time}_h{other}")
    refuse_repeats(line, _COLUMNS)
    if unknown := [name for name in line.fields if name and name not in _COLUMNS]:
        names = ", ".join(map(quote, unknown[:10]))
        warn(f"{line.path}:{line.number}: leaving out the columns {names}; {suggest(unknown[0], _COLUMNS)}")


def _model(line: Line, text: str) -> Model | Path:
    if text.casefold() in MODELS:
        return MODELS[text.casefold()]
    if text.casefold().endswith(".json"):
        return line.path.parent / text
    raise line.error(f"model {quote(text)} is neither a preset nor a config.json; {suggest(text, MODELS)}")


def _time_ps(row: Row, time: str) -> int | None:
    for unit, unit_ps in _UNITS.items():
        if row.cells.get(column := f"{time}_{unit}"):
            return row.time_ps(column, unit_ps, _MAX_PS)
    return None


def _count(row: Row, column: str) -> int:
    if not (count := row.whole(column, _LIMITS[column])):
        raise row.line.error(f"{column} should be 1 or more")
    return count
