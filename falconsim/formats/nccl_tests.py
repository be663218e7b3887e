"""The output of nccl-tests, as launchers and terminals save it."""

import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from falconsim.errors import InputError, warn
from falconsim.files import read_text
from falconsim.formats.lines import Line, is_number
from falconsim.formats.nccl_environment import ASSIGNED, REPORTED
from falconsim.formats.nccl_json import json_runs
from falconsim.formats.nccl_runs import PROGRAM, Curve, Row, Run, Timing
from falconsim.units import MAX_BYTES

# mpirun tags each piece of output that reaches it, so its tag can also land within a line, and even within a word.
_TAG = re.compile(r"\[\d+,\d+\]<std(?:out|err)>:")
# Each is searched for anywhere in a line, since a launcher or a logger may put anything before it.
_START = re.compile(r"\bnThread\s+\d+\s+nGpus\b")
_RANK = re.compile(r"\bRank\s+(\d{1,9})\s+(?:Group\s+(\d{1,9})\s+)?Pid\s+\d+\s+on\s+(\S+)\s+device\b")
_TITLES = re.compile(r"\bsize\s+count\s+type\b.*time\b")
_ROW = re.compile(r"(?<![^\s:>\]|])(\S+?)\s+\S+\s+(?:u?int\d+|half|float|double|bfloat16|f8e\dm\d)\s+(.*)")
_JSON = re.compile(r'\s*(\[\s*)?\{\s*"')
_UNSET = re.compile(r"\bunset\s+(.*)")
_PLACEMENT_COLUMNS = 4  # time, algbw, busbw and the errors; first out of place, then in place
_ITERATION_COLUMNS = 4  # `-I 1` adds these to each placement.


class _Columns(NamedTuple):
    has_root: bool
    per_placement: int


def read_nccl_tests(path: Path) -> list[Curve]:
    """A file may hold several runs. Those that cannot be used draw a warning, or an error if none is left."""
    curves, unusable = read_runs(path)
    leave_out(unusable, any_left=bool(curves))
    return curves


def read_runs(path: Path) -> tuple[list[Curve], list[InputError]]:
    """Return the runs that can be used, and what is wrong with each of the others."""
    text = read_text(path)
    runs = list(_text_runs(path, text))
    if not runs and _JSON.match(text):
        runs = list(json_runs(path, text))
    if not runs:
        raise InputError(f"{path}: has no row `size count type ... time algbw busbw`; is it a log of nccl-tests?")
    curves, unusable = [], []
    for run in runs:
        try:
            curves.append(run.curve())
        except InputError as error:
            unusable.append(error)
            continue
        for bad_row in run.bad_rows:
            warn(f"{bad_row}; the row is left out")
    return curves, unusable


def leave_out(unusable: Sequence[InputError], *, any_left: bool) -> None:
    """Warn of each run that cannot be used. If no run is left, the first is raised instead."""
    for error in unusable if any_left else unusable[1:]:
        warn(f"{str(error).rstrip('?')}; the run is left out")
    if not any_left:
        raise unusable[0]


def _text_runs(path: Path, text: str) -> Iterator[Run]:
    exported: dict[str, str] = {}
    for lines in _split_runs(path, text):
        environment = _environment(lines, exported)
        if run := _read_run(lines, environment):
            yield run


def _split_runs(path: Path, whole: str) -> Iterator[list[tuple[Line, str]]]:
    """A run ends where the next one's command or heading begins, even if it failed before its first row."""
    run: list[tuple[Line, str]] = []
    timed = has_first_rank = False
    for number, text in enumerate(_TAG.sub("", whole).split("\n"), 1):
        first_rank = bool((rank := _RANK.search(text)) and not int(rank[1]))
        named = PROGRAM.search(text) and ("starting" in text or " -" in text)
        heading = first_rank or named or _START.search(text)
        command = ASSIGNED.search(text) or _UNSET.search(text)
        if (timed and (heading or command)) or (has_first_rank and heading):
            yield run
            run = []
            timed = has_first_rank = False
        run.append((Line(path, number, text.split()), text))
        timed = timed or bool(_row_in(text))
        has_first_rank = has_first_rank or first_rank
    yield run


def _environment(lines: Sequence[tuple[Line, str]], exported: dict[str, str]) -> dict[str, str]:
    """Return a run's variables. Those that a shell exports are kept in `exported` for the runs that follow."""
    own: dict[str, str] = {}
    for _, text in lines:
        if unset := _UNSET.search(text):
            for name in unset[1].split():
                exported.pop(name, None)
        target = exported if re.search(r"\bexport\s", text) else own
        target.update(ASSIGNED.findall(text))
        own.update(REPORTED.findall(text))
    return exported | own


def _row_in(text: str) -> re.Match[str] | None:
    found = _ROW.search(text) if len(text) < 1000 else None
    return found if found and (is_number(found[1]) or sum(map(is_number, found[2].split())) >= 2) else None


def _read_run(lines: Sequence[tuple[Line, str]], environment: Mapping[str, str]) -> Run | None:
    row_lines = [line for line, text in lines if _row_in(text)]
    if not row_lines:
        ranks = [line for line, text in lines if _RANK.search(text)]
        return Run(ranks[0]) if ranks else None
    run = Run(row_lines[0], environment=dict(environment))
    columns, in_table = None, False
    for line, text in lines:
        if rank := _RANK.search(text):
            run.hosts[int(rank[1])] = rank[3]
            if int(rank[2] or 0):
                run.split = run.split or line
        elif _TITLES.search(text):
            columns, in_table = _read_titles(line.fields), True
        elif (found := _row_in(text)) and "NCCL " in found[2]:
            run.bad_rows.append(line.error("NCCL's debug output breaks into this row"))
            in_table = False  # The rest of the row follows on a line of its own.
        elif found:
            in_table = True
            try:
                run.rows.append(_read_row(line, found[1], found[2].split(), columns))
            except InputError as error:
                run.bad_rows.append(error)
        elif line.number < run.line.number and (named := PROGRAM.search(text)):
            run.program = line, named[1]
        elif "Avg bus bandwidth" in text:
            in_table = False
        elif in_table and "NCCL " not in text and sum(map(is_number, line.fields)) >= 2 * _PLACEMENT_COLUMNS:
            run.bad_rows.append(line.misfit("a row that begins `size count type`"))
    return run


def _read_titles(titles: Sequence[str]) -> _Columns:
    starts = [place for place, title in enumerate(titles) if title == "algbw"]
    per_placement = starts[1] - starts[0] if len(starts) > 1 else 0
    return _Columns("root" in titles, max(per_placement, _PLACEMENT_COLUMNS))


def _guess_columns(fields: Sequence[str]) -> _Columns:
    """Tell the columns of a table without titles from the number of fields after `redop`."""
    longer = _PLACEMENT_COLUMNS + _ITERATION_COLUMNS
    per_placement = longer if len(fields) >= 2 * longer else _PLACEMENT_COLUMNS
    return _Columns(len(fields) > 2 * per_placement, per_placement)


def _read_row(line: Line, size: str, fields: list[str], columns: _Columns | None) -> Row:
    """Before version 2.13, a program printed `redop` and `root` only if it used them."""
    size_bytes = line.whole(re.split(r"[:>\]|]", size)[-1], "the size", MAX_BYTES)
    redop = fields.pop(0) if fields and fields[0].isalpha() else "none"
    columns = columns or _guess_columns(fields)
    root = fields.pop(0) if fields and columns.has_root else "-1"
    placements = [fields[start : start + _PLACEMENT_COLUMNS] for start in (0, columns.per_placement)]
    placements = [each for each in placements if len(each) == _PLACEMENT_COLUMNS]
    if not placements:
        raise line.misfit("`time algbw busbw` and the errors after the type")
    timings = [Timing.read(line, size_bytes, time, algbw, busbw) for time, algbw, busbw, _ in placements]
    unchecked = tuple(errors == "N/A" for *_, errors in placements)
    return Row(size_bytes, *min(timings), redop != "none", root != "-1", unchecked)
