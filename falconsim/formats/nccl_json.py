"""The JSON report that nccl-tests writes with `-J`."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from falconsim.errors import InputError
from falconsim.formats.lines import Line
from falconsim.formats.nccl_runs import PROGRAM, Row, Run, Timing
from falconsim.units import MAX_BYTES

MAX_PROCESS_GPUS = 1024
_NEXT_VALUE = re.compile(r"\S")
_MALFORMED = (KeyError, TypeError, AttributeError)


def json_runs(path: Path, text: str) -> Iterator[Run]:
    """A file may hold several reports, one after another or in a list."""
    decoder, end = json.JSONDecoder(), 0
    while found := _NEXT_VALUE.search(text, end):
        line = Line(path, text.count("\n", 0, found.start()) + 1, [])
        try:
            value, end = decoder.raw_decode(text, found.start())
        except (ValueError, RecursionError) as error:
            yield Run(line, bad_rows=[line.error(f"is not whole JSON ({error}); did the run finish?")])
            return
        for report in value if isinstance(value, list) else [value]:
            try:
                yield _read_report(line, report)
            except InputError as error:
                yield Run(line, bad_rows=[error])
            except _MALFORMED:
                misfit = line.error("expected `config.devices` and `results`; is it a report of nccl-tests?")
                yield Run(line, bad_rows=[misfit])


def _read_report(line: Line, report: Any) -> Run:
    config = report["config"]
    run = Run(line, _hosts(line, config))
    if any(str(device.get("group", 0)) != "0" for device in config["devices"]):
        run.split = line
    if named := PROGRAM.search(" ".join(report.get("args", [])[:1])):
        run.program = line, named[1]
    for assignment in report.get("env", []):
        name, _, value = assignment.partition("=")
        run.environment[name] = value
    for number, result in enumerate(report["results"], 1):
        try:
            run.rows.append(_read_result(line, result))
        except InputError as error:
            run.bad_rows.append(InputError(f"{error} (result {number})"))
        except _MALFORMED:
            run.bad_rows.append(line.error(f"result {number} lacks its `size`, `time`, `alg_bw` or `bus_bw`"))
    return run


def _hosts(line: Line, config: Any) -> dict[int, str]:
    """A report lists only the first GPU of each process, so the others are given the same host."""
    listed = {line.whole(str(each["rank"]), "a rank"): str(each["hostname"]) for each in config["devices"]}
    threads = line.whole(str(config.get("nthreads", 1)), "`nthreads`", MAX_PROCESS_GPUS)
    gpus = line.whole(str(config.get("ngpus", 1)), "`ngpus`", MAX_PROCESS_GPUS // max(threads, 1))
    per_process = max(threads * gpus, 1)
    if any(rank % per_process for rank in listed):
        return listed
    return {first + offset: host for first, host in listed.items() for offset in range(per_process)}


def _read_result(line: Line, result: Any) -> Row:
    size_bytes = line.whole(str(result["size"]), "the size", MAX_BYTES)
    placements = [result[name] for name in ("out_of_place", "in_place") if result.get(name)]
    if not placements:
        raise line.error(f"{size_bytes} bytes have no time")
    timings = [
        Timing.read(line, size_bytes, str(each["time"]), str(each["alg_bw"]), str(each["bus_bw"]))
        for each in placements
    ]
    reduces = result.get("redop", "none") not in ("none", "")
    rooted = str(result.get("root", -1)).strip() != "-1"
    return Row(size_bytes, *min(timings), reduces, rooted, tuple(each.get("nwrong") is None for each in placements))
