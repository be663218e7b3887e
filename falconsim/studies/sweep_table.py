"""A sweep's two tables: a row for each point, and one for each set of points that differ only in their seed."""

import csv
import io
import json
import statistics
import threading
import time
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from falconsim.results.fabric import Wiring
from falconsim.results.fidelity import fidelity_of
from falconsim.results.output import write_whole
from falconsim.results.result import Result
from falconsim.results.seeds import SEED_KEYS, half_interval
from falconsim.results.spreadsheet import as_text
from falconsim.results.sweep_index import FINISHED, NAME, NOT_RUN, REFUSED, Entry, write_index
from falconsim.studies.sweep_points import Point

Row = dict[str, Any]

_JOBS_LISTED = 16
_POINTS_WRITTEN_AT_ONCE = 100
"""A sweep of so few points writes its tables after each. A larger one would spend most of its time on that."""
_REST_PER_WRITE = 20
"""So a larger one waits this many times as long as the last writing took."""


class Tables(NamedTuple):
    keys: list[str]
    points: list[Row]
    means: list[Row]


class TableWriter:
    """The tables are on disk from the start and follow the runs, since a signal leaves no time to write them."""

    def __init__(self, folder: Path, points: Sequence[Point]) -> None:
        self._folder, self._points = folder, points
        keys = dict.fromkeys(key for point in points for key in point.values)
        self._keys = sorted(keys, key=lambda key: key != NAME)
        self.ended: dict[str, tuple[str, str, Row | None]] = {}
        self._lock, self._due_s = threading.Lock(), 0.0
        self._timer: threading.Timer | None = None

    def enter(self, name: str, status: str, message: str, columns: Row | None) -> None:
        with self._lock:
            self.ended[name] = status, message, columns

    def write_soon(self) -> None:
        if len(self._points) <= _POINTS_WRITTEN_AT_ONCE:
            self.write()
            return
        with self._lock:
            if self._timer is None:
                self._timer = threading.Timer(self._due_s - time.monotonic(), self.write)
                self._timer.start()

    def write(self) -> Tables:
        with self._lock:
            if self._timer:
                self._timer.cancel()
            began_s, self._timer = time.monotonic(), None
            rows = [self._row(point) for point in self._points]
            means = _means_over_seeds(rows, self._keys)
            write_whole(self._folder / "summary.csv", _to_csv(rows))
            write_whole(self._folder / "means.csv", _to_csv(means))
            pairs = zip(self._points, rows, strict=True)
            write_index(
                self._folder, (Entry(r["scenario"], p.values, p.name, r["status"], r["message"]) for p, r in pairs)
            )
            self._due_s = time.monotonic() + _REST_PER_WRITE * (time.monotonic() - began_s)
        return Tables(self._keys, rows, means)

    def _row(self, point: Point) -> Row:
        unknown = (NOT_RUN, "", None) if point.name else (REFUSED, str(point.scenario), None)
        status, message, columns = self.ended.get(point.name, unknown)
        values = {key: _cell(point.values.get(key, "")) for key in self._keys}
        # A swept key keeps its column, except that a run knows its own fidelity best.
        figures = {key: cell for key, cell in (columns or {}).items() if key not in values or key == "fidelity"}
        file = {"file": point.name} if columns else {}
        return {"scenario": str(point.path), **values, "status": status, **figures, **file, "message": message}


def result_columns(result: Result) -> Row:
    summary, figures = result.summary, dict(result.summary)
    for number, job in enumerate(summary["jobs"][:_JOBS_LISTED]):
        figures |= {f"jobs.{number}.{key}": value for key, value in job.items()}
    return {
        **{key: value for key, value in figures.items() if _is_number(value)},
        **Wiring(result._record).inventory().columns(),
        "fidelity": fidelity_of(summary),
        "digest": summary["digest"],
    }


def _means_over_seeds(rows: Sequence[Row], keys: Sequence[str]) -> list[Row]:
    """Of the finished points. `X_ci95` is half the width of Student's 95% interval for the mean of X."""
    names = ["scenario", *(key for key in keys if key not in SEED_KEYS)]
    groups: defaultdict[tuple[object, ...], list[Row]] = defaultdict(list)
    for row in rows:
        groups[tuple(row[name] for name in names)].append(row)
    means = []
    for values, group in groups.items():
        finished = [row for row in group if row["status"] == FINISHED]
        mean: Row = dict(zip(names, values, strict=True)) | {"points": len(group), "finished": len(finished)}
        for key in dict.fromkeys(key for row in finished for key in row if key not in keys and _is_number(row[key])):
            samples = [row[key] for row in finished if key in row]
            mean |= {key: statistics.fmean(samples), f"{key}_ci95": half_interval(samples)}
        means.append(mean | ({"fidelity": finished[0]["fidelity"]} if finished else {}))
    return means


def _to_csv(rows: Sequence[Row]) -> bytes:
    columns = sorted(dict.fromkeys(key for row in rows for key in row), key=lambda key: key == "message")
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(map(as_text, columns))
    for row in rows:
        writer.writerow([as_text(cell) if isinstance(cell, str) else cell for cell in map(row.get, columns)])
    return text.getvalue().encode(errors="backslashreplace")


def _is_number(value: object) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)


def _cell(value: object) -> object:
    return value if isinstance(value, str) or _is_number(value) else json.dumps(value, default=str)
