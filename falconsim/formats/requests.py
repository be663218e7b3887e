"""Traces of inference requests, as CSV tables or JSON lines, in the layouts of the public traces."""

import difflib
import json
import re
from collections.abc import Collection, Iterator
from datetime import UTC, datetime, timedelta
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from falconsim.errors import InputError, warn
from falconsim.files import MAX_FILE_BYTES, read_text
from falconsim.formats.columns import Row, find_table, refuse_repeats
from falconsim.formats.lines import Line, quote
from falconsim.formats.request_blocks import TOKEN_BLOCK, chain, find_block_tokens, hash_tokens
from falconsim.scenario.serving import MAX_REQUESTS, MAX_TOKENS, TraceColumns
from falconsim.units import MS, NS, SECOND, US
from falconsim.workloads.serving.requests import Request

_UNITS = {"s": SECOND, "ms": MS, "us": US, "ns": NS}
_NAMED_UNITS = {
    **{f"{stem}_{name}": unit for stem in ("arrival", "arrival_time", "timestamp") for name, unit in _UNITS.items()},
    "arrived_at": SECOND,
}
"""The columns of arrivals whose names tell their unit."""
_SPELLINGS = {
    "arrival": (*_NAMED_UNITS, "timestamp", "arrival_time", "arrival"),
    "prompt_tokens": (
        *("prompt_tokens", "contexttokens", "context_tokens", "input_tokens"),
        *("input_length", "request_tokens", "num_prefill_tokens", "input_toks"),
    ),
    "output_tokens": (
        *("output_tokens", "generatedtokens", "generated_tokens"),
        *("output_length", "response_tokens", "num_decode_tokens", "output_toks"),
    ),
    "cached_tokens": ("cached_tokens",),
}
_HEADER = "arrival_s,prompt_tokens,output_tokens"
_MAX_PS = 10**10 * SECOND
_CLOCK_PS = 10**8 * SECOND
"""An arrival after this is a date or a Unix time, and not a time from the start of the trace."""
_UNIX_SECONDS = range(15 * 10**8, 25 * 10**8)
"""The Unix times of the years 2017 to 2049."""
_LONG_GAP_PS = 100 * MS
"""Read in seconds, a mean gap of this many milliseconds would be longer than that of any serving trace."""
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_GIVE_UNIT = 'set the job\'s `time_unit` to "s", "ms", "us" or "ns"'


class _Names(NamedTuple):
    """What a trace calls each of its columns. `cached_tokens` is empty if it has none."""

    arrival: str
    prompt_tokens: str
    output_tokens: str
    cached_tokens: str


def read_requests(
    path: Path,
    skip: int = 0,
    count: int | None = None,
    *,
    time_unit: str | None = None,
    columns: TraceColumns | None = None,
    block_tokens: int | None = None,
) -> list[Request]:
    """Times count from the first request that is kept, if any is skipped or they are those of a clock.

    What follows the last one that is kept is not looked at.
    """
    reader = _Reader(path, time_unit, columns)
    listed = reader.read(read_text(path, 8 * MAX_FILE_BYTES))
    requests = list(islice(listed, skip, skip + (count or MAX_REQUESTS + 1)))
    if not requests:
        raise InputError(f"{path}: has no requests" + (f" after the first {skip:,}; lower `skip`" if skip else ""))
    if len(requests) > MAX_REQUESTS:
        raise InputError(f"{path}: has more than the limit of {MAX_REQUESTS:,} requests; set `count`")
    if count and len(requests) < count:
        warn(f"{path}: has only {len(requests):,} of the {count:,} requests that `count` asks for")
    reader.check_unit(requests)
    if reader.hashes_tokens:
        block_tokens = TOKEN_BLOCK
    block_tokens = block_tokens or find_block_tokens(path, requests)
    first_ps = min(each.arrival_ps for each in requests)
    origin_ps = first_ps if skip or first_ps > _CLOCK_PS else 0
    return [
        each._replace(
            arrival_ps=each.arrival_ps - origin_ps,
            block_tokens=block_tokens,
            follows=None if each.follows is None or each.follows < skip else each.follows - skip,
        )
        for each in requests
    ]


class _Reader:
    """Reads one trace, and keeps what its earlier rows tell about later ones."""

    def __init__(self, path: Path, time_unit: str | None, columns: TraceColumns | None) -> None:
        self._path = path
        self._unit_ps = _UNITS[time_unit] if time_unit else None
        self._given: dict[str, str] = columns.model_dump(exclude_none=True) if columns else {}
        self._assumes_ms = False
        self._count = 0
        self._sessions: dict[str, tuple[int, int]] = {}
        """The number and the earliest arrival of each session's latest turn."""
        self.hashes_tokens = False
        """Whether the blocks were made here, from the trace's token ids."""

    def read(self, text: str) -> Iterator[Request]:
        """Yield the requests, which must be in order of time unless they are listed by session."""
        before = Request(0, 0, 0)
        is_json = re.match(r"(\s*#.*\n)*\s*[{\[]", text)
        for request in self._read_json_lines(text) if is_json else self._read_table(text):
            if request.arrival_ps < before.arrival_ps and not self._sessions:
                raise InputError(
                    f"{self._path}:{request.line}: its time goes backwards from that of line {before.line}; "
                    "sort the rows by time"
                )
            before = request
            self._count += 1
            yield request

    def check_unit(self, requests: list[Request]) -> None:
        """Refuse times that have Mooncake's name for milliseconds, but look like seconds."""
        fractional = next((each for each in requests if each.arrival_ps % MS), None)
        span_ps = max(each.arrival_ps for each in requests) - min(each.arrival_ps for each in requests)
        if self._assumes_ms and fractional and span_ps < _LONG_GAP_PS * (len(requests) - 1):
            raise InputError(
                f"{self._path}:{fractional.line}: its timestamp has a fraction, so the times could be seconds "
                f"or Mooncake's milliseconds; {_GIVE_UNIT}"
            )

    def _read_table(self, text: str) -> Iterator[Request]:
        known = {name for names in _SPELLINGS.values() for name in names} | set(map(_plain, self._given.values()))
        header, rows = find_table(self._path, text, lambda names: sum(name in known for name in names) > 1)
        if not text.strip():
            return
        if header is None:
            lines = enumerate(text.split("\n", 100), 1)
            number, first = next(((n, line) for n, line in lines if line.strip()), (1, ""))
            raise InputError(
                f"{self._path}:{number}: the columns {quote(first)} are not those of a trace of requests; "
                f"name them `{_HEADER}`, or give their names in the job's `columns`"
            )
        names = self._find_names(header, header.fields)
        refuse_repeats(header, tuple(filter(None, names)))
        if not names.cached_tokens and (near := difflib.get_close_matches("cached_tokens", header.fields, 1, 0.85)):
            warn(f"{self._path}:{header.number}: the column {quote(near[0])} is not read; is it `cached_tokens`?")
        for row in rows:
            if request := _request(row, names):
                yield request._replace(arrival_ps=self._arrival_ps(row, names))

    def _read_json_lines(self, text: str) -> Iterator[Request]:
        layouts: dict[tuple[str, ...], tuple[list[str], _Names]] = {}
        for number, raw in enumerate(text.split("\n"), 1):
            if not raw.strip() or raw.lstrip().startswith("#"):
                continue
            line = Line(self._path, number, [raw])
            for record in _turns(line, raw):
                keys = tuple(record)
                if keys not in layouts:
                    plain = [_plain(key) for key in keys]
                    layouts[keys] = plain, self._find_names(line, plain, needs_arrival="session_id" not in plain)
                plain, names = layouts[keys]
                values = zip(plain, record.values(), strict=True)
                cells = {key: "" if isinstance(value, list | None) else str(value) for key, value in values}
                if request := _request(Row(line, cells), names, is_json=True):
                    yield self._timed(request._replace(blocks=self._blocks(line, record)), Row(line, cells), names)

    def _blocks(self, line: Line, record: dict[str, Any]) -> tuple[int, ...]:
        key = "hash_ids" if record.get("hash_ids") else "input_tok_ids"
        numbers = record.get(key) or []
        if not isinstance(numbers, list) or any(type(number) is not int for number in numbers):
            raise line.error(f"{key} should be a list of whole numbers")
        if numbers and key == "input_tok_ids":
            self.hashes_tokens = True
            numbers = hash_tokens(numbers)
        return chain(numbers)

    def _timed(self, request: Request, row: Row, names: _Names) -> Request:
        """Give a request its time. A turn of a session that has none follows the turn before it."""
        session = row.cells.get("session_id", "")
        if row.cells.get(names.arrival) or (names.arrival and session not in self._sessions):
            request = request._replace(arrival_ps=self._arrival_ps(row, names, is_json=True))
        elif session in self._sessions:
            follows, earliest_ps = self._sessions[session]
            delay_ps = self._delay_ps(row)
            request = request._replace(arrival_ps=earliest_ps + delay_ps, follows=follows, delay_ps=delay_ps)
        else:
            raise row.line.error("begins a session, and has no `timestamp`; add one")
        if session:
            self._sessions[session] = self._count, request.arrival_ps
        return request

    def _delay_ps(self, row: Row) -> int:
        for column, unit_ps in ("delay_ns", NS), ("delay_ms", MS), ("delay", self._unit_ps or MS):
            if row.cells.get(column):
                return row.time_ps(column, unit_ps, _MAX_PS)
        return 0

    def _find_names(self, line: Line, present: Collection[str], *, needs_arrival: bool = True) -> _Names:
        names = {}
        for role, usual in _SPELLINGS.items():
            spellings = (_plain(self._given[role]),) if role in self._given else usual
            found = [name for name in spellings if name in present]
            is_optional = (role == "cached_tokens" and role not in self._given) or (
                role == "arrival" and not needs_arrival
            )
            if len(found) > 1 or not (found or is_optional):
                raise line.error(
                    f"needs one column named {spellings[0]}, but has {quote(', '.join(present))}; "
                    f"name the right one in the job's `columns.{role}`"
                )
            names[role] = found[0] if found else ""
        return _Names(**names)

    def _arrival_ps(self, row: Row, names: _Names, *, is_json: bool = False) -> int:
        if re.match(r"\d+[-/:]|\d+\.\d+\.", row.cells[names.arrival]):
            return _date_ps(row, names.arrival)
        self._unit_ps = self._unit_ps or self._find_unit_ps(row, names, is_json)
        return row.time_ps(names.arrival, self._unit_ps, _MAX_PS)

    def _find_unit_ps(self, row: Row, names: _Names, is_json: bool) -> int:
        """Tell the unit from the first time's name, from its size if it is a Unix time, or from the trace's layout."""
        if names.arrival in _NAMED_UNITS:
            return _NAMED_UNITS[names.arrival]
        value = row.time_ps(names.arrival, 1, _MAX_PS)
        for unit_ps in _UNITS.values():
            if value * unit_ps // SECOND in _UNIX_SECONDS:
                return unit_ps
        is_burstgpt = names[:3] == ("timestamp", "request_tokens", "response_tokens")
        is_mooncake = is_json and names[:3] == ("timestamp", "input_length", "output_length")
        is_bailian = is_mooncake and "chat_id" in row.cells
        if is_burstgpt or is_bailian:
            return SECOND
        if is_mooncake:
            self._assumes_ms = True
            return MS
        raise row.line.error(
            f"nothing tells the unit of {names.arrival}; {_GIVE_UNIT}, or name the column arrival_s or arrival_ms"
        )


def _plain(name: str) -> str:
    """Spell a name as those of a table's header are spelt once it is read."""
    return re.sub(r"\W+", "_", name.casefold()).strip("_")


def _turns(line: Line, raw: str) -> Iterator[dict[str, Any]]:
    """Yield a line's requests. LLMServingSim puts a whole session on one line, with the pause after each turn."""
    try:
        record = json.loads(raw)
    except (ValueError, RecursionError):
        record = None
    if not isinstance(record, dict):
        raise line.misfit("one whole JSON object on each line")
    if "sub_requests" not in record:
        yield record
        return
    turns = record.pop("sub_requests")
    if not isinstance(turns, list) or not all(isinstance(turn, dict) for turn in turns):
        raise line.error("sub_requests should be a list of objects")
    timing = record
    for turn in turns:
        yield turn | timing | {"session_id": f"line {line.number}"}
        timing = {"delay_ns": turn.get("tool_duration_ns", 0)}


def _date_ps(row: Row, column: str) -> int:
    """To the microsecond. A time without a zone is taken as UTC, which has no change of clocks."""
    text = row.cells[column]
    try:
        if not re.match(r"\d{4}[-/]\d\d[-/]\d\d.", text):
            raise ValueError
        moment = datetime.fromisoformat(text.replace("/", "-"))
    except ValueError:
        raise row.line.error(f"{column} {quote(text)} should be like 2023-11-16 18:15:46.68, or a number") from None
    return (moment.replace(tzinfo=moment.tzinfo or UTC) - _EPOCH) // timedelta(microseconds=1) * US


def _request(row: Row, names: _Names, *, is_json: bool = False) -> Request | None:
    """Return a row's request without its time, or None for a call that failed.

    Reading a prompt always makes one token, even if the trace counts none.
    """

    def tokens(column: str) -> int:
        return row.line.whole(row.cells[column], column, MAX_TOKENS) if is_json else row.whole(column, MAX_TOKENS)

    prompt = tokens(names.prompt_tokens)
    output = tokens(names.output_tokens)
    cached = tokens(names.cached_tokens) if names.cached_tokens and row.cells[names.cached_tokens] else 0
    is_burstgpt = names.output_tokens == "response_tokens"
    if not (prompt or output) or (is_burstgpt and not (prompt and output)):
        return None
    if not prompt:
        raise row.line.error("has a prompt of 0 tokens; remove the row")
    if cached > prompt:
        raise row.line.error(f"has {cached:,} cached tokens in a prompt of {prompt:,}; correct one of them")
    return Request(0, prompt, max(1, output), cached, line=row.line.number)
